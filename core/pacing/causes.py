"""What keeps a rollout from being done, and whose doing that is.

Rollcall may take a change back on this verdict, so it blames the content only for a pod that got to
run, or whose configuration was refused. A pod that cannot be scheduled says nothing of a ConfigMap:
the roll stays open with that cause, and if it fails at its deadline, that is the cluster's doing.
"""

from collections.abc import Sequence
from typing import NamedTuple

from core.kube.kinds import APPS, dig, objects_in
from core.model.pods import Pod
from core.model.record import BY_CLUSTER, BY_CONTENT, BY_OTHER, BY_UNKNOWN, CLOCK_SLACK
from core.model.troubles import Sort
from core.model.workload import Workload

# A kubelet with a cold cache shows a configuration error for one retry, of about 12 s.
_NOT_CREATED_FOR = 30
_FAILED_PODS = 3
# After how many seconds a wait that every new pod has is worth a Warning.
_FOR_CONTROLLER = 5
_FOR_VOLUME = 30
_FOR_IMAGE = 120


class Cause(NamedTuple):
    text: str
    blame: str
    fails: bool = False
    """It fails a roll at once, and not only at the deadline."""
    blocks: bool = False
    """The cluster is in the way, and people should hear of it now."""
    since: float = 0
    """When the pod began to run, if it is one that runs and is not Ready."""


def cause_of(
    workload: Workload,
    pods: Sequence[Pod],
    now: float,
    judged: Sequence[Pod] | None = None,
    began: float = 0,
) -> Cause | None:
    """`judged` are those of its pods that speak for a rollout, which `began` then. Default: all."""
    running = [pod for pod in pods if not pod.deleting]
    judged = running if judged is None else judged
    troubled = sorted(
        (pod for pod in judged if not pod.ready),
        key=lambda pod: (-pod.trouble.sort, -pod.restarts, pod.created, pod.name),
    )
    causes = [_of_pod(pod, pods, now, began) for pod in troubled]
    if failure := next((cause for cause in causes if cause.fails), None):
        return failure
    if workload.progress.refusal:
        return blocked(workload.progress.refusal)
    return (
        next((cause for cause in causes if cause.blocks), None)
        or next(iter(causes), None)
        or _of_old_pods(workload, running, now)
        or _of_missing_pod(workload, pods, now, began)
    )


def blocked(text: str) -> Cause:
    return Cause(text, BY_CLUSTER, blocks=True)


def of_failed_pods(failed: Sequence[Pod]) -> Cause | None:
    """For a rollout's pods in the phase Failed."""
    own = [pod for pod in failed if pod.has_failed]
    if len(own) < _FAILED_PODS:
        return None
    first = min(own, key=lambda pod: (pod.created, pod.name))
    return Cause(f"{first.trouble.text}, as have {len(own) - 1} more", BY_CONTENT, fails=True)


def _of_pod(pod: Pod, pods: Sequence[Pod], now: float, began: float = 0) -> Cause:
    sort, text = pod.trouble
    # A pod that reloads may have had its three exits in the course of months.
    if sort == Sort.CRASHED and pod.started_at < began - CLOCK_SLACK:
        sort = Sort.UNREADY
    if sort >= Sort.NOT_CREATED:
        has_lasted = sort > Sort.NOT_CREATED or now >= pod.troubled_at + _NOT_CREATED_FOR
        return Cause(text, BY_CONTENT, fails=has_lasted, since=pod.troubled_at)
    if sort == Sort.UNREADY:
        return Cause(text, BY_CONTENT, since=pod.first_started_at)
    if sort == Sort.GATED:
        return Cause(text, BY_UNKNOWN)
    if sort == Sort.BLOCKED:
        return blocked(text)
    waited, claims = now - pod.started_at, _claims(pod)
    if not (claims and _node(pod)) or pod.has_started:
        return Cause(text, BY_CLUSTER, blocks=waited >= _FOR_IMAGE)
    for other in sorted(pods, key=lambda other: other.name):
        if other.has_started and _node(other) != _node(pod) and (both := claims & _claims(other)):
            text += f"; pod {other.name} has its volume claim {min(both)} on node {_node(other)}"
            return Cause(text, BY_CLUSTER, blocks=waited >= _FOR_CONTROLLER)
    text += f"; the volume of its claim {min(claims)} may not be attached"
    return Cause(text, BY_CLUSTER, blocks=waited >= _FOR_VOLUME)


def _of_old_pods(workload: Workload, running: Sequence[Pod], now: float) -> Cause | None:
    """A controller waits for those too, or counts them against `maxUnavailable`."""
    unready = (pod for pod in running if not pod.ready)
    worst = max(unready, key=lambda pod: (pod.trouble.sort, pod.name), default=None)
    if worst is None or workload.progress.healthy:
        return None
    cause = _of_pod(worst, running, now)
    blame = BY_CLUSTER if cause.blame == BY_CLUSTER else BY_OTHER
    return Cause(f"old {cause.text}", blame, blocks=cause.blocks)


def _of_missing_pod(
    workload: Workload, pods: Sequence[Pod], now: float, began: float
) -> Cause | None:
    """StatefulSets and DaemonSets say only in Events that a pod was refused."""
    progress, running = workload.progress, sum(not pod.deleting for pod in pods)
    if running >= progress.wanted or progress.is_available or not progress.is_observed:
        return None
    if lost := next((pod for pod in pods if pod.is_lost(now)), None):
        return blocked(f"pod {lost.name} stays Terminating on node {_node(lost)}")
    if running < len(pods) or workload.kind not in APPS:
        return None
    # A StatefulSet makes its next pod only once the last has been Ready for minReadySeconds.
    moved_at = max([began, *(pod.ready_changed + progress.min_ready for pod in pods)])
    text = (
        f"only {running} of its {progress.wanted} pods exist; if a quota or admission refuses "
        "the next, its Events say which"
    )
    return Cause(text, BY_CLUSTER, blocks=now >= moved_at + _FOR_CONTROLLER)


def _node(pod: Pod) -> str:
    return str(dig(pod.object, "spec", "nodeName") or "")


def _claims(pod: Pod) -> set[str]:
    volumes = objects_in(pod.object, "spec", "volumes")
    return {name for one in volumes if (name := dig(one, "persistentVolumeClaim", "claimName"))}
