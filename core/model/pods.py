"""What the rules need to know of a pod. Nothing that a container wrote is read.

A kubelet stamps a pod's status with its node's clock, which may be minutes off. So every time here
is the API server's. The kubelet takes a pod on as soon as it is scheduled, and calls that moment
`status.startTime`: a container that started 7 s after that, by the node's clock, started 7 s after
the API server bound the pod.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from core.base import values
from core.kube import kinds
from core.kube.kinds import Json, dig, objects_in, strings_in
from core.model.sources import short_uid
from core.model.workload import Workload

CLOCK_SLACK = 10.0
"""Covers clocks that disagree, and a kubelet whose copy of a source lags behind."""
HASH_LABELS = ("pod-template-hash", "rollouts-pod-template-hash")

_RESTARTS_THAT_FAIL = 2
_BAD_CONFIG = "CreateContainerConfigError"
_STARTING = ("", "ContainerCreating", "PodInitializing")


@dataclass(frozen=True)
class Pod:
    name: str
    uid: str
    """Short."""
    created: float
    started_at: float = 0.0
    """When a container last started, init containers included. `created` if none has."""
    first_started_at: float = 0.0
    """When the first one did. Where restarts have hidden that, the earliest that it can be."""
    has_started: bool = False
    ready: bool = False
    ready_changed: float = 0.0
    restarts: int = 0
    deleted_at: float | None = None
    """Of a Terminating pod: when its grace period is over."""
    annotations: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Those under `rollcall/`."""
    problem: str = ""
    """Why it is not ready."""
    has_failed: bool = False
    object: Json = field(default_factory=dict, repr=False, compare=False)

    @property
    def deleting(self) -> bool:
        return self.deleted_at is not None

    @property
    def started(self) -> float:
        return self.started_at if self.has_started else 0.0


def project(found: Json) -> Pod:
    metadata = found["metadata"]
    containers = [
        *objects_in(found, "status", "initContainerStatuses"),
        *objects_in(found, "status", "containerStatuses"),
    ]
    created = values.timestamp(metadata.get("creationTimestamp"))
    scheduled, server_time = _clock(found, created)
    starts = [server_time(moment) for container in containers for moment in _starts(container)]
    has_hidden_starts = any(len(_starts(c)) <= _restarts(c) > 0 for c in containers)
    readiness = kinds.condition(found, "Ready")
    ready = readiness.get("status") == "True"
    unready = [] if ready else [c for c in containers if not c.get("ready")]
    worst = max(unready, key=lambda c: (_has_failed(c), _reason(c) not in _STARTING), default=None)
    deletion = metadata.get("deletionTimestamp")
    annotations = strings_in(metadata, "annotations").items()
    return Pod(
        name=metadata["name"],
        uid=short_uid(metadata["uid"]),
        created=created,
        started_at=max(starts, default=created),
        first_started_at=scheduled if has_hidden_starts else min(starts, default=created),
        has_started=bool(starts) or has_hidden_starts,
        ready=ready,
        ready_changed=server_time(values.timestamp(readiness.get("lastTransitionTime"))),
        restarts=sum(map(_restarts, containers)),
        deleted_at=values.timestamp(deletion) if deletion else None,
        annotations={name: text for name, text in annotations if name.startswith("rollcall/")},
        problem="" if ready else f"pod {metadata['name']}{_problem(found, worst)}",
        has_failed=worst is not None and _has_failed(worst),
        object=found,
    )


def selector_query(selector: object) -> dict[str, str]:
    terms = [f"{name}={value}" for name, value in strings_in(selector, "matchLabels").items()]
    for term in objects_in(selector, "matchExpressions"):
        name, listed = term.get("key"), ",".join(map(str, term.get("values") or ()))
        spelled = {"In": f"{name} in ({listed})", "NotIn": f"{name} notin ({listed})"}
        spelled |= {"Exists": f"{name}", "DoesNotExist": f"!{name}"}
        terms.append(spelled.get(str(term.get("operator")), ""))
    return {"labelSelector": ",".join(filter(None, terms))} if terms else {}


def belongs_to(workload: Workload, found: Json) -> bool:
    """For a pod that the workload's selector matches, as another workload's may too."""
    if dig(found, "status", "phase") in ("Succeeded", "Failed"):
        return False
    owners = objects_in(found, "metadata", "ownerReferences")
    if workload.kind.pod_label or any(owner.get("uid") == workload.uid for owner in owners):
        return True
    # A ReplicaSet is named after its owner and its pods' hash, which saves listing them.
    labels = strings_in(found, "metadata", "labels")
    hashes = (labels[label] for label in HASH_LABELS if label in labels)
    names = {f"{workload.key.name[: 252 - len(each)]}-{each}" for each in hashes}
    has_replica_sets = workload.kind.history == kinds.REPLICA_SETS
    return has_replica_sets and any(owner.get("name") in names for owner in owners)


def _clock(pod: Json, created: float) -> tuple[float, Callable[[float], float]]:
    """When it was scheduled, and what turns a time of its node's into the API server's."""
    writes = objects_in(pod, "metadata", "managedFields")
    reports = (values.timestamp(w.get("time")) for w in writes if w.get("subresource") == "status")
    reported = max(reports, default=0.0) or math.inf
    binding = kinds.condition(pod, "PodScheduled")
    # A pod that names its node is never bound, so that condition is then the kubelet's own.
    names_node = any(dig(w, "fieldsV1", "f:spec", "f:nodeName") is not None for w in writes)
    is_bound = binding.get("status") == "True" and not names_node
    bound = values.timestamp(binding.get("lastTransitionTime")) if is_bound else 0.0
    scheduled = max(created, min(bound, reported))
    taken_on = values.timestamp(dig(pod, "status", "startTime")) or scheduled
    return scheduled, lambda moment: max(scheduled, min(scheduled + moment - taken_on, reported))


def _starts(container: Json) -> set[float]:
    """Of its current run and the one before, by the node's clock."""
    moments = (
        values.timestamp(dig(container, when, state, "startedAt"))
        for when in ("state", "lastState")
        for state in ("running", "terminated")
    )
    # A container that the runtime could not start is said to have started in 1970.
    return {moment for moment in moments if moment > 0}


def _restarts(container: Json) -> int:
    count: int = container.get("restartCount", 0)
    return count


def _has_failed(container: Json) -> bool:
    restarts: int = container.get("restartCount", 0)
    return restarts >= _RESTARTS_THAT_FAIL or _reason(container) == _BAD_CONFIG


def _reason(container: Json) -> str:
    state = dig(container, "state", "waiting") or dig(container, "state", "terminated")
    return values.reason(dig(state, "reason"))


def _problem(pod: Json, container: Json | None) -> str:
    scheduled = kinds.condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return f" cannot be scheduled ({values.reason(scheduled.get('reason')) or 'no reason'})"
    if container is None:
        return " is not ready"
    exited = dig(container, "state", "terminated") or dig(container, "lastState", "terminated")
    facts = [_reason(container) or "running but not ready"]
    if exited:
        why = values.reason(exited.get("reason"))
        facts += [why] if why not in (*facts, "", "Error") else []
        facts.append(f"exit code {exited.get('exitCode')}")
    if restarts := container.get("restartCount"):
        facts.append(f"{restarts} restart{'s' * (restarts > 1)}")
    return f", container {container.get('name')}: {', '.join(facts)}"
