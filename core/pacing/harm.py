"""What the pods of a workload that waits for its roll say about the change.

Two things are noted in the deferral. If pods were in trouble before the change, a later failure is
not the content's doing: that is the *doubt*. If they were fine, and one then starts on the new
content and fails, the change has broken the workload with no roll: that is the *harm*. A deleted
pod's successor does that while a change is halted. Both are dropped once the workload is healthy.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from core.config.settings import Settings
from core.model.pods import Pod
from core.model.record import BY_CONTENT, BY_OTHER, BY_UNKNOWN, CLOCK_SLACK, Pending
from core.model.troubles import Sort
from core.model.workload import Workload
from core.pacing import causes

# A pod that has been not Ready for less than this may only be starting.
_STARTING_FOR = 60


def changed_at(pending: Pending, settings: Settings) -> float:
    """When the first of its changes was made, as near as the record tells."""
    return pending.not_before or pending.since - settings.quiet_period


def doubt_in(workload: Workload, pods: Sequence[Pod], changed: float, now: float) -> str:
    """For a change that has just been noticed."""
    progress = workload.progress
    running = [pod for pod in pods if not pod.deleting]
    # No container exits three times within seconds of a change.
    is_sudden = now - changed < CLOCK_SLACK
    troubled = [
        pod
        for pod in running
        if pod.trouble.sort >= Sort.UNREADY
        and (pod.ready_changed <= changed or (is_sudden and pod.has_failed))
    ]
    patience = min(_STARTING_FOR, progress.deadline_seconds)
    if any(pod.has_failed or now >= pod.ready_changed + patience for pod in troubled):
        return BY_OTHER
    is_unproven = progress.phase != "complete" or not any(pod.ready for pod in running)
    # A deploy whose image is still being pulled has yet to show whether it works.
    working = {pod.revision for pod in running if pod.ready}
    is_starting = any(pod.revision not in working and pod.created < changed for pod in running)
    return BY_UNKNOWN if (troubled or is_starting) and is_unproven else ""


def exposed(pods: Sequence[Pod], changed: float) -> list[Pod]:
    """Those that are not Ready, and that no roll made, but that may have started on the change."""
    return [
        pod
        for pod in pods
        if not (pod.ready or pod.deleting)
        and (pod.started_at >= changed - 1 or pod.trouble.sort == Sort.NOT_CREATED)
        # An old pod may have had its three exits in the course of months.
        and (pod.trouble.sort != Sort.CRASHED or pod.created >= changed - 1)
    ]


def with_harm(
    workload: Workload, pending: Pending, pods: Sequence[Pod], changed: float, now: float
) -> Pending:
    if pending.harm:
        # A pod that an earlier content broke says nothing of this one.
        judged = [pod for pod in exposed(pods, changed) if pod.created > pending.last]
    else:
        judged = exposed(pods, changed)
    cause = causes.cause_of(workload, pods, now, judged) if judged else None
    if cause is None or cause.blame != BY_CONTENT:
        return pending
    if not (cause.fails or now >= cause.since + workload.progress.deadline_seconds):
        return pending
    # If the change has only just followed another, it may be the fix for what that one did.
    is_earlier = pending.since < pending.last and all(p.created <= pending.last for p in judged)
    is_earlier = is_earlier and all(pod.ready_changed <= pending.last for pod in judged)
    return replace(pending, harm=cause.text, harmed_at=pending.since if is_earlier else now)
