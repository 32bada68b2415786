"""Why a pod is not Ready, in words, and what kind of trouble that is.

Only reasons, exit codes and the scheduler's message are copied. What a container or its runtime
wrote may quote a Secret.
"""

import enum
from typing import NamedTuple

from core.base import values
from core.kube.kinds import Json, condition, dig, objects_in

# Two exits and then a good start are common while a mesh's proxy comes up.
_EXITS_THAT_FAIL = 3
# A kubelet forgets a container's back-off after a run of this many seconds.
_LONG_RUN = 600
_LONGEST_MESSAGE = 160
_CREATING = ("ContainerCreating", "PodInitializing")
_NOT_CREATED = ("CreateContainerConfigError", "CreateContainerError")
_NO_IMAGE = (
    *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"),
    *("ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed"),
)


class Sort(enum.IntEnum):
    """The later one says more about a rollout."""

    NONE = enum.auto()
    CREATING = enum.auto()
    """It waits for a node, its volumes, its network or its image, as every new pod does."""
    GATED = enum.auto()
    """Its containers are ready, and some other controller has not passed it."""
    BLOCKED = enum.auto()
    """The cluster cannot run it."""
    UNREADY = enum.auto()
    NOT_CREATED = enum.auto()
    """The kubelet or the runtime refuses a container's configuration."""
    CRASHED = enum.auto()
    """A container has exited three times in the pod's life."""
    LOOPING = enum.auto()
    """It is also down now, after a short run."""


class Trouble(NamedTuple):
    sort: Sort = Sort.NONE
    text: str = ""


def containers_of(pod: Json) -> list[Json]:
    return [
        *objects_in(pod, "status", "initContainerStatuses"),
        *objects_in(pod, "status", "containerStatuses"),
    ]


def restarts_of(container: Json) -> int:
    count: int = container.get("restartCount", 0)
    return count


def trouble_of(pod: Json) -> Trouble:
    """For a pod that is not Ready."""
    sort, words = _of_pod(pod) or max(
        (_of_container(one) for one in containers_of(pod) if not one.get("ready")),
        # An app may well fail for want of a sidecar whose image cannot be pulled.
        key=lambda trouble: (trouble.sort == Sort.BLOCKED, trouble.sort),
        default=Trouble(Sort.CREATING, " is not ready"),
    )
    if sort == Sort.CREATING and (node := dig(pod, "spec", "nodeName")):
        words += f", on node {node}"
    return Trouble(sort, f"pod {pod['metadata']['name']}{words}")


def _of_pod(pod: Json) -> Trouble | None:
    node, reason = dig(pod, "spec", "nodeName"), values.reason(dig(pod, "status", "reason"))
    if dig(pod, "status", "phase") == "Failed":
        sort = Sort.CRASHED if _failed_by_itself(pod, reason) else Sort.BLOCKED
        return Trouble(sort, f" has failed ({reason or 'no reason'})")
    if (scheduled := condition(pod, "PodScheduled")).get("status") == "False":
        why = values.reason(scheduled.get("reason")) or "no reason"
        message = str(scheduled.get("message") or "").partition(" preemption:")[0]
        said = f": {message[:_LONGEST_MESSAGE].rstrip('. ')}" if message else ""
        return Trouble(Sort.BLOCKED, f" cannot be scheduled ({why}){said}")
    readiness, containers = condition(pod, "Ready"), objects_in(pod, "status", "containerStatuses")
    if readiness.get("reason") == "ReadinessGatesNotReady":
        return Trouble(Sort.GATED, " waits for a readiness gate")
    # The node controller takes Ready from the pods of a silent node, and leaves the rest as it was.
    is_overruled = containers and condition(pod, "ContainersReady").get("status") == "True"
    is_overruled = is_overruled and all(one.get("ready") for one in containers)
    if is_overruled or reason == "NodeLost" or readiness.get("reason") == "NodeNotReady":
        return Trouble(Sort.BLOCKED, f" is on node {node}, which does not answer")
    return None


def _failed_by_itself(pod: Json, reason: str) -> bool:
    """As when it is over its own storage limit. A node under pressure evicts pods as well."""
    is_disrupted = condition(pod, "DisruptionTarget").get("status") == "True"
    by_node = str(dig(pod, "status", "message")).startswith(("Pod was rejected", "The node"))
    return reason in ("", "Evicted", "DeadlineExceeded") and not (is_disrupted or by_node)


def _of_container(container: Json) -> Trouble:
    state = dig(container, "state", "waiting") or dig(container, "state", "terminated")
    reason = values.reason(dig(state, "reason"))
    exited = dig(container, "state", "terminated") or dig(container, "lastState", "terminated")
    is_down = bool(state and exited)
    restarts = restarts_of(container)
    facts = [reason or "running but not ready"]
    if exited:
        why = values.reason(exited.get("reason"))
        facts += [why] if why not in (*facts, "", "Error") else []
        facts.append(f"exit code {exited.get('exitCode')}")
    if restarts:
        facts.append(f"{restarts} restart{'s' * (restarts > 1)}")

    if restarts + (is_down or reason == "CrashLoopBackOff") >= _EXITS_THAT_FAIL:
        is_looping = reason == "CrashLoopBackOff" or (is_down and _run_time(exited) < _LONG_RUN)
        sort = Sort.LOOPING if is_looping else Sort.CRASHED
    elif reason in _NOT_CREATED:
        sort = Sort.NOT_CREATED
    elif reason in _NO_IMAGE:
        sort = Sort.BLOCKED
    else:
        sort = Sort.CREATING if reason in _CREATING else Sort.UNREADY
    return Trouble(sort, f", container {container.get('name')}: {', '.join(facts)}")


def _run_time(exited: Json) -> float:
    started = values.timestamp(exited.get("startedAt"))
    return values.timestamp(exited.get("finishedAt")) - started if started > 0 else 0
