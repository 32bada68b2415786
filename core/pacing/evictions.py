"""Which pod to evict: for `action: evict`, and for a StatefulSet that a bad content has stopped.

A StatefulSet does not replace a pod that is not Ready, so after a bad change the fix never reaches
it. Rollcall evicts such a pod. One that has served and only fails a probe now is left alone, as
Kubernetes would have it.
"""

from collections.abc import Callable, Collection, Sequence

from core.kube.kinds import dig
from core.model.pods import Pod
from core.model.record import CLOCK_SLACK, Record, Roll
from core.model.troubles import Sort
from core.model.workload import Workload
from core.pacing import holds, last_roll, outcomes
from core.pacing.policy import Policy


def next_victim(
    pods: Sequence[Pod], old: Collection[str], wanted: int, now: float
) -> tuple[Pod | None, str]:
    """The next old pod if the last has been replaced, and a line for the log.

    Handlers that run at once pick the same pod.
    """
    running = [pod for pod in pods if not pod.deleting]
    victims = [pod for pod in running if pod.uid in old]
    if not victims:
        return None, "no old pod is left"
    is_stopping = any(pod.deleting and not pod.is_lost(now) for pod in pods)
    # A StatefulSet replaces no pod while an earlier one is not Ready, so that one goes anyway.
    if len(running) < wanted and (is_stopping or all(pod.ready for pod in victims)):
        return None, "waiting for the last pod to be replaced"
    if unready := [pod for pod in running if pod not in victims and not pod.ready]:
        return None, f"waiting for pod {unready[0].name} to be ready"
    # Broken pods first, as they cost no capacity; then the highest ordinal, as a StatefulSet does.
    victim = max(victims, key=lambda pod: (not pod.ready, len(pod.name), pod.name))
    return victim, f"evicted pod {victim.name}"


def may_be_stuck(workload: Workload, policy: Policy, written: Record, now: float) -> bool:
    """Whether `stuck_pods` is worth a list of its pods."""
    roll, progress = last_roll.own_roll(workload, written), workload.progress
    if not (workload.kind.waits_for_unready_pods and roll and roll.marker):
        return False
    # Until its controller has seen the new template, the pod would come back on the old one.
    if progress.phase != "rolling" or not progress.is_observed or progress.is_available:
        return False
    return roll.forced or not holds.blocking_hold(policy, now)


def stuck_pods(
    workload: Workload,
    written: Record,
    pods: Sequence[Pod],
    rolled_revisions: Callable[[], Collection[str]],
    now: float,
) -> list[Pod]:
    """`rolled_revisions` names the ControllerRevisions that Rollcall's rolls made."""
    roll, new = written.roll, outcomes.pods_of_roll(workload, written, pods)
    if roll is None:
        return []
    is_overdue = now >= roll.at + workload.progress.deadline_seconds
    return [
        pod
        for pod in pods
        if not (pod.ready or pod.deleting or pod in new)
        # One made later is below a partition, and would come back as it is.
        and pod.created <= roll.at + CLOCK_SLACK
        and _was_broken(roll, pod, is_overdue)
        and (
            (roll.repairs and not roll.doubt)
            or dig(pod.object, "metadata", "labels", "controller-revision-hash")
            in rolled_revisions()
        )
    ]


def _was_broken(roll: Roll, pod: Pod, is_overdue: bool) -> bool:
    """By an earlier content, for all that can be told."""
    is_dead = pod.trouble.sort in (Sort.LOOPING, Sort.NOT_CREATED)
    if roll.repairs or roll.interrupts:
        return is_dead or pod.was_never_ready or (pod.has_failed and pod.ready_changed <= roll.at)
    # After a roll that succeeded, a pod that has not been Ready yet may only be slow to start.
    # Times are whole seconds, so one that failed a probe just after the change must not count.
    is_unready_for_long = (
        is_overdue and pod.was_never_ready and pod.ready_changed + 1 <= roll.noticed
    )
    return is_unready_for_long or (is_dead and pod.ready_changed <= roll.noticed)
