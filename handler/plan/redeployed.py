"""A deploy that comes while a staged change is under way takes that change to the pods.

Its new pods start on the new content, whether the consumer was still waiting for its turn or was
the canary. If that went unrecorded, they could crash with nothing halted, and the next in line
would be a second victim. So it becomes a roll with no patch, which takes a place in the stage.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from core.model.record import Record
from core.pacing.needs import is_deployed_over
from handler.plan import carried, deferral
from handler.plan.question import Question
from handler.read.compare import SourceChange


def with_deploy(asked: Question, written: Record, found: Sequence[SourceChange]) -> Record:
    """`found` are the changes that this decision has found, and that a deploy carries."""
    known = _owed(asked, written, bool(found)) + _on_trial(asked, written)
    changes = list({change.source: change for change in (*known, *found)}.values())
    if not known:
        return carried.with_roll(asked, written, found) if found else written
    # The deploy's pods may be older than this decision, but not than what it has replaced.
    began = max(
        written.roll.at if written.roll else 0, asked.old.pending.since if asked.old.pending else 0
    )
    is_paid = written.pending and all(
        any(change.source == asked.refs[label] for change in changes)
        for label in written.pending.sources
    )
    new = carried.with_roll(asked, replace(written, pending=None) if is_paid else written, changes)
    if new.roll is None or new.roll is written.roll:
        return new
    return replace(new, roll=replace(new.roll, noticed=min(new.roll.noticed, began or asked.now)))


def _owed(asked: Question, written: Record, is_deployed: bool) -> list[SourceChange]:
    """All that it waits to roll for, if a deploy since has carried every one of them."""
    pending, before = written.pending, asked.old.pending
    if not (pending and before and any(map(asked.staging, written.sources))) or written.evicting:
        return []
    if not is_deployed and before.template in ("", asked.snapshot.workload.template):
        return []
    changes = list(deferral.changes_in(asked, pending))
    return changes if all(carried.is_carried(asked, change) for change in changes) else []


def _on_trial(asked: Question, written: Record) -> list[SourceChange]:
    """The contents that its last roll was trying out, if a deploy has replaced that roll."""
    workload, roll = asked.snapshot.workload, written.roll
    if not (roll and is_deployed_over(workload, written)):
        return []
    is_rollout = asked.restart.is_carried_by_deploy(workload.progress)
    if not (is_rollout and asked.lookups.is_new_revision(roll.at)):
        return []
    return [
        SourceChange(
            asked.refs[label], roll.sources.get(label, "updated"), roll.keys.get(label, ())
        )
        for label, entry in written.sources.items()
        if entry.is_on_trial
    ]
