"""Decides what to do about one workload: a function of the objects, event, settings and time."""

import dataclasses

from msgspec.structs import replace

from core.config.settings import Settings
from core.kube.kinds import Json
from core.model import past, record
from core.model.record import Pending, Record, Roll
from core.pacing import standing
from core.pacing.holds import Hold
from core.pacing.needs import Need, need_of
from handler.plan import carried, deferral, redeployed, undoing
from handler.plan.decision import Decision, Halted
from handler.plan.notices import notices_for
from handler.plan.question import Question
from handler.plan.roll import plan_roll
from handler.read.compare import describe
from handler.read.snapshot import Lookups, Snapshot

_MOVED_ON = Decision("superseded", "a source has changed again; another event will follow")


def decide(
    snapshot: Snapshot, lookups: Lookups, settings: Settings, now: float, limit: Hold | None = None
) -> Decision:
    """`limit` is why the limits that all workloads share refuse this one a roll, if they do."""
    workload = snapshot.workload
    if not snapshot.following and not snapshot.only_pods:
        if workload.record_text is None:
            return Decision("skipped", workload.exempt or "it follows nothing")
        if workload.awaits_template:
            return Decision("skipped", "the Deployment that holds its pod template does not exist")
        return Decision("released", "it follows nothing any more", writes=True)
    hint = None if settings.dry_run else snapshot.hint
    if hint and hint.quiet and snapshot.has_moved_on:
        return _MOVED_ON
    asked = Question(snapshot, lookups, settings, round(now, 3), limit)
    problems = snapshot.following.problems + snapshot.policy.problems
    compared = asked.old if snapshot.only_pods else brought_up_to_date(asked)
    if hint and hint.admitted and compared.roll:
        compared = replace(compared, roll=replace(compared.roll, template=workload.template))
    need = need_of(workload, snapshot.policy, compared, asked, settings, asked.now)
    decision = _for_need(asked, need, was_owed=compared.pending is not None)
    # A deploy may have come and gone unseen, and started pods on content that came and went too.
    if hint and hint.state != workload.state_id and not decision.restart and snapshot.has_moved_on:
        return _MOVED_ON
    new = decision.record or need.record
    ended = _ended(asked.old.roll, need.record.roll, new.roll, asked.now)
    if (last := asked.old.roll) and new.roll and new.roll.id != last.id:
        last = next((roll for roll in ended if roll.id == last.id), last)
        if answer := snapshot.answer:
            last = replace(last, undo=answer.undo)
        new = replace(new, past=past.with_ended(new.past, last))
    return dataclasses.replace(
        _with_record(asked, decision, new),
        notices=tuple(notices_for(asked, problems, new)),
        ended=ended,
    )


def brought_up_to_date(asked: Question) -> Record:
    """The record as it describes the live sources, with all that is owed for them."""
    snapshot, changes = asked.snapshot, asked.found.changes
    written = replace(
        asked.old,
        uid=snapshot.workload.uid,
        sources=asked.found.entries,
        patterns=snapshot.following.patterns,
        warned=record.warned_of(snapshot.following.problems + snapshot.policy.problems),
    )
    written = undoing.with_stores(snapshot, written)
    written = carried.without_proven_doubts(asked, written)
    deployed = [change for change in changes if carried.is_carried(asked, change)]
    written = deferral.with_changes(asked, written, [c for c in changes if c not in deployed])
    return redeployed.with_deploy(asked, written, deployed)


def _for_need(asked: Question, need: Need, was_owed: bool) -> Decision:
    pending = need.record.pending
    if pending is None:
        return _without_roll(asked, need, was_owed)
    if need.hold:
        return _deferred(asked, need, need.hold, pending)
    if need.step == "restart":
        return plan_roll(asked, need, pending)
    changes = deferral.changes_in(asked, pending)
    has_pods = standing.has_pods(asked.snapshot.workload)
    written = replace(
        need.record,
        sources={
            label: replace(entry, outdated=has_pods) if label in pending.sources else entry
            for label, entry in need.record.sources.items()
        },
        pending=None,
        notified=replace(pending, reason="", detail="", until=None, rank=""),
        before=asked.snapshot.workload.template,
        stale=record.NOTIFIED,
    )
    reason = f"{describe(asked.snapshot, changes)}; its action is notify"
    return Decision("notified", reason, record=written, changes=changes)


def _deferred(asked: Question, need: Need, hold: Hold, pending: Pending) -> Decision:
    changes, before = deferral.changes_in(asked, pending), asked.old.pending
    is_news = before is None or (before.reason, before.detail) != (hold.reason, hold.detail)
    known = {(label, halt.roll) for label, halt in before.halts.items()} if before else set()
    return Decision(
        "deferred",
        f"{describe(asked.snapshot, changes)}, but {hold.detail}",
        changes=changes,
        hold=hold if is_news else None,
        halted=tuple(
            Halted(ref, source.uid if source else "", halt)
            for label, halt in need.halts.items()
            if (label, halt.roll) not in known
            for ref in [asked.refs[label]]
            for source in [asked.snapshot.sources[ref]]
        ),
    )


def _without_roll(asked: Question, need: Need, was_owed: bool) -> Decision:
    snapshot, old, new = asked.snapshot, asked.old, need.record
    if new.evicting:
        reason = f"evictions wait: {need.hold.detail}" if need.hold else "old pods remain"
        return Decision("evicting", reason, evicts=need.step == "evict")
    if need.step == "reload":
        return Decision("reloading", "pods have yet to reload", reloads=not snapshot.only_pods)
    if old.evicting:
        return Decision("recorded", "all old pods have been evicted")
    changed = describe(snapshot, asked.found.changes) or "a change was owed"
    if was_owed and snapshot.workload.is_suspended:
        return Decision("recorded", f"{changed}, but it is suspended")
    if was_owed or (old.stale and not new.stale and not asked.found.changes):
        return Decision("recorded", f"{changed}, but its pods have the current content")
    if asked.found.changes:
        return Decision("recorded", f"{changed}, and the pod template already carries that")
    if adopted := [label for label in new.sources if label not in old.sources]:
        more = f" and {len(adopted) - 5} more" if len(adopted) > 5 else ""
        return Decision("adopted", f"first sight of {', '.join(adopted[:5])}{more}")
    if new.roll and old.roll and new.roll.outcome != old.roll.outcome:
        cause = f": {new.roll.cause}" if new.roll.cause else ""
        return Decision("recorded", f"its roll has ended as {new.roll.outcome}{cause}")
    return Decision("recorded", "nothing has changed that calls for a restart")


def _with_record(asked: Question, decision: Decision, new: Record) -> Decision:
    snapshot, old, hint = asked.snapshot, asked.old, asked.snapshot.hint
    new = undoing.with_outcome(snapshot, new, asked.now)
    # A contested record is not put back, unless the exporter has yet to see it to settle.
    is_given_up = hint and hint.contested and hint.baseline == record.write(old)
    if snapshot.record and new == old and (is_given_up or not snapshot.restored):
        if decision.action != "recorded":
            return dataclasses.replace(decision, record=new)
        reason = "its pods were started with the current content"
        if new.roll and new.roll.is_open:
            reason = "its roll has not ended yet"
        elif new.roll and new.roll.outcome == record.FAILED:
            reason = f"its roll has failed: {new.roll.cause}"
        return Decision("unchanged", reason, record=new)
    key = snapshot.keys.current
    stamped = replace(
        new,
        uid="" if decision.restart and decision.restart.recreates else new.uid,
        serial=max(old.serial + 1, int(asked.now * 1000)),
        marks=old.marks
        if snapshot.only_pods
        else carried.marks_of(_template(asked, decision), key),
    )
    return dataclasses.replace(decision, writes=True, record=record.sealed(stamped, key))


def _template(asked: Question, decision: Decision) -> Json:
    is_own = decision.restart and decision.restart.changes_template
    return decision.template if decision.template and is_own else asked.snapshot.template


def _ended(old: Roll | None, judged: Roll | None, new: Roll | None, now: float) -> tuple[Roll, ...]:
    """The rolls whose ending this decision writes: the last one, and one that ends as it begins."""
    if old and judged and old.id != judged.id:  # a deploy that carries a change has replaced it
        judged = old
    if judged and judged.is_open and new and new.id != judged.id:
        judged = replace(judged, outcome=record.SUPERSEDED, ended=now)
    known = {(old.id, old.outcome)} if old else set()
    rolls = {roll.id: roll for roll in (judged, new) if roll and roll.outcome}
    return tuple(roll for roll in rolls.values() if (roll.id, roll.outcome) not in known)
