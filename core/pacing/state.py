"""What to call a consumer's condition. Every command and the exporter's gauges ask here.

`standing` says which pods lack a content. This adds what is being done about them: a roll is owed,
under way or has failed, or nothing will replace them. A caller that cannot see the pods gets the
answer that the handler last wrote in the record.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from core.model import record as records
from core.model.pods import Pod
from core.model.record import Pending, Record, Roll
from core.model.sources import ABSENT
from core.model.workload import Workload
from core.pacing import holds, last_roll, outcomes, reloads, standing
from core.pacing.owed import is_on_old_template

STATES = ("current", "waiting", "rolling", "failed", "stale", "unverified")
_STUCK = (holds.MALFORMED, holds.AFTER_CYCLE, holds.AFTER_FAILED)


class State(NamedTuple):
    name: str
    detail: str = ""
    until: float | None = None


def state_of(
    workload: Workload,
    record: Record | None,
    owed: str = "",
    failure: str = "",
    pods: Sequence[Pod] | None = None,
    *,
    labels: Collection[str] | None = None,
    now: float = 0,
) -> State:
    """For the sources `labels`, or all of them.

    `owed` says what the handler has yet to act on, and `failure` why it could not.
    """
    if failure:
        return State("failed", failure)
    labels = (record.sources if record else ()) if labels is None else labels
    if record and record.pending and (pending := record.pending.only(labels)):
        return _of_pending(pending, outcomes.harm_of(record))
    if owed or record is None:
        return State("waiting", owed or "not recorded yet")
    outdated, roll = standing.outdated(workload, record, pods, labels), None
    # Pods that were replaced by other means have the content, whichever template they have.
    are_replaced = bool(pods) and not (outdated or workload.kind.runs_jobs)
    if record.notified and record.notified.only(labels) and not are_replaced:
        return State("stale", "a source changed, and its action is notify")
    if record.roll and (outdated or any(label in record.roll.sources for label in labels)):
        roll = last_roll.own_roll(workload, record)
    return (
        (roll and _of_roll(workload, record, roll, pods, now, are_replaced))
        or (outdated and _of_old_pods(workload, record, outdated, pods or ()))
        or _of_terminating(standing.old_pods(workload, record, pods or (), labels), now)
    )


def _of_pending(pending: Pending, harm: str) -> State:
    if harm:
        return State("failed", f"{harm}; its restart waits: {pending.detail}")
    return State("failed" if pending.reason in _STUCK else "waiting", pending.detail, pending.until)


def _of_roll(
    workload: Workload,
    record: Record,
    roll: Roll,
    pods: Sequence[Pod] | None,
    now: float,
    are_replaced: bool,
) -> State | None:
    """None once it has ended well."""
    progress = workload.progress
    if roll.outcome == records.FAILED:
        return State("failed", "; not undone: ".join(filter(None, (roll.cause, roll.refusal))))
    if not (roll.is_open or record.evicting):
        return None
    if workload.kind.runs_jobs:
        return State("rolling", "the Job that it runs for the change has not finished")
    if record.is_reloading:
        return _of_reload(workload, record, roll, pods)
    if progress.phase == "stale" and not record.evicting:
        return None if are_replaced else State("stale", progress.detail)
    running = [pod for pod in pods or () if not pod.deleting]
    new = [pod for pod in running if last_roll.is_of_roll(workload, record, pod)]
    found = outcomes.cause_of(workload, record, pods, now) if pods is not None else None
    cause = found.text if found else roll.cause
    if progress.healthy and not (cause or record.evicting):
        what = "pods have reloaded" if roll.reload else "new pods are available"
        return State("rolling", f"its {what}, and have yet to stay healthy")
    ready = sum(pod.ready for pod in new)
    counts = f"{ready} of {progress.wanted} new pods ready, {len(running) - len(new)} old"
    details = [
        "a deploy carries the change" * roll.carried,
        "its pods are being evicted one at a time" * bool(record.evicting),
        counts * bool(running),
        cause,
        progress.detail * (not running or progress.needs_a_person),
    ]
    return State("rolling", "; ".join(filter(None, details)))


def _of_reload(workload: Workload, record: Record, roll: Roll, pods: Sequence[Pod] | None) -> State:
    if roll.reload == records.RELOADING_AGAIN:
        detail = "its pods' files cannot be checked, so they reload a second time"
        return State("rolling", detail, roll.reload_at)
    left = "its" if pods is None else len(reloads.lacking(workload, record, pods))
    cause = roll.cause or outcomes.cause_in(pods or ())
    return State("rolling", "; ".join(filter(None, (f"{left} pods have yet to reload", cause))))


def _of_old_pods(
    workload: Workload, record: Record, outdated: Sequence[str], pods: Sequence[Pod]
) -> State:
    """No roll is under way for them."""
    if workload.kind.runs_jobs:
        return State("rolling", f"a Job that may have older content of {outdated[0]} still runs")
    if gone := [label for label in outdated if record.sources[label].version == ABSENT]:
        return State("stale", f"pods may have started on {gone[0]}, which has been deleted since")
    progress, origins = workload.progress, {k: record.sources[k].origin for k in outdated}
    sure = [
        label
        for label, origin in origins.items()
        if origin not in standing.DOUBTS
        or any(standing.is_from_before_use(workload, label, pod) for pod in pods)
    ]
    if is_on_old_template(workload, record) and sure:
        return State("stale", "another writer put the old pod template back")
    if progress.phase == "rolling" and (sure or progress.is_observed):
        return State("rolling", f"a deploy has yet to replace the old pods: {progress.detail}")
    if not sure:
        return State("unverified", f"{outdated[0]} {standing.DOUBTS[origins[outdated[0]]]}")
    if origins[sure[0]] == records.APPEARED:
        return State("stale", f"pods started before {sure[0]} existed")
    if workload.kind.optional and progress.phase == "complete":
        return State("rolling", "pods of an earlier revision still run")
    why = f": {progress.detail}" if progress.detail else ", and nothing replaces them"
    return State("stale", f"pods have older content of {sure[0]}{why}")


def _of_terminating(old: Sequence[Pod], now: float) -> State:
    """An old pod runs until its grace period is over. If it is there later, its node is lost."""
    last = max(old, key=lambda pod: pod.deleted_at or 0, default=None)
    if last is None or last.deleted_at is None:
        return State("current")
    more = f" (and {len(old) - 1} more)" if len(old) > 1 else ""
    detail = f"the old pod {last.name}{more} is Terminating"
    if not last.is_lost(now):
        return State("rolling", detail, last.deleted_at)
    return State("current", f"{detail} past its grace period; its node may be lost")
