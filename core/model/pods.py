"""What the rules need to know of a pod. Nothing that a container wrote is read.

A kubelet stamps a pod's status with its node's clock, which may be minutes off. So every time here
is the API server's. The kubelet takes a pod on as soon as it is scheduled, and calls that moment
`status.startTime`: a container that started 7 s after that, by the node's clock, started 7 s after
the API server bound the pod.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from core.base import values
from core.base.hashes import short_uid
from core.base.lazy import cached_property
from core.kube import kinds
from core.kube.kinds import Json, dig, objects_in, strings_in
from core.model.record import CLOCK_SLACK
from core.model.references import Uses, containers_by_source, uses_of
from core.model.troubles import Sort, Trouble, containers_of, restarts_of, trouble_of
from core.model.workload import Workload

HASH_LABELS = ("pod-template-hash", "rollouts-pod-template-hash")

_REVISION_LABELS = (*HASH_LABELS, "controller-revision-hash")
_STEPS = ("PodReadyToStartContainers", "Initialized")
# A waiting container has no time of its own, so its trouble dates from the last write of the pod's
# status. This bounds that, for a runtime that words its error anew at each try.
_LONGEST_SETTLING = 60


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
    starts: Mapping[str, tuple[float, ...]] = field(default_factory=dict, hash=False)
    """By container, its last start. Both bounds of that, if the node's clock has been set since."""
    has_started: bool = False
    ready: bool = False
    ready_changed: float = 0.0
    restarts: int = 0
    deleted_at: float | None = None
    """Of a Terminating pod: when its grace period is over."""
    annotations: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Those under `rollcall/`."""
    trouble: Trouble = Trouble()  # noqa: RUF009 - frozen
    """Why it is not Ready."""
    troubled_at: float = 0.0
    """The trouble has lasted at least since then."""
    object: Json = field(default_factory=dict, repr=False, compare=False)

    @property
    def deleting(self) -> bool:
        return self.deleted_at is not None

    @property
    def started(self) -> float:
        return self.started_at if self.has_started else 0.0

    @property
    def revision(self) -> str:
        """The hash of its ReplicaSet or ControllerRevision."""
        labels = strings_in(self.object, "metadata", "labels")
        return next((hash_in(labels[name]) for name in _REVISION_LABELS if name in labels), "")

    @cached_property
    def uses(self) -> Uses:
        """By its own spec, which may differ from any pod template."""
        return uses_of(self.object.get("spec"))

    def starts_for(self, source: tuple[str, str]) -> set[float]:
        """Of the containers that use the source of that kind and name. If none does, of all."""
        users = self._users.get(source) or self.starts
        return {moment for name in users for moment in self.starts.get(name, ())}

    @cached_property
    def _users(self) -> dict[tuple[str, str], list[str]]:
        return containers_by_source(self.object.get("spec"))

    @property
    def has_failed(self) -> bool:
        return self.trouble.sort >= Sort.CRASHED

    @property
    def was_never_ready(self) -> bool:
        """Times are whole seconds."""
        is_unchanged = not self.has_started or self.ready_changed <= self.first_started_at + 1
        return not self.ready and is_unchanged

    def is_lost(self, now: float) -> bool:
        """It is Terminating past its grace period, as on a node that does not answer."""
        return self.deleted_at is not None and now > self.deleted_at + CLOCK_SLACK


def project(found: Json) -> Pod:
    metadata = found["metadata"]
    containers = containers_of(found)
    created = values.timestamp(metadata.get("creationTimestamp"))
    clock = _clock(found, created)
    scheduled, server_time = clock.scheduled, clock.server_time
    starts = [server_time(moment) for container in containers for moment in _starts(container)]
    has_hidden_starts = any(len(_starts(c)) <= restarts_of(c) > 0 for c in containers)
    readiness = kinds.condition(found, "Ready")
    ready = readiness.get("status") == "True"
    steps = (kinds.condition(found, name).get("lastTransitionTime") for name in _STEPS)
    set_up = max(server_time(values.timestamp(moment)) for moment in steps)
    deletion = metadata.get("deletionTimestamp")
    annotations = strings_in(metadata, "annotations").items()
    return Pod(
        name=metadata["name"],
        uid=short_uid(metadata["uid"]),
        created=created,
        started_at=max(starts, default=created),
        first_started_at=scheduled if has_hidden_starts else min(starts, default=created),
        starts={
            c.get("name", ""): clock.bounds(max(own)) for c in containers if (own := _starts(c))
        },
        has_started=bool(starts) or has_hidden_starts,
        ready=ready,
        ready_changed=server_time(values.timestamp(readiness.get("lastTransitionTime"))),
        restarts=sum(map(restarts_of, containers)),
        deleted_at=values.timestamp(deletion) if deletion else None,
        annotations={name: text for name, text in annotations if name.startswith("rollcall/")},
        trouble=Trouble() if ready else trouble_of(found),
        troubled_at=min(_reported_at(found) or set_up, set_up + _LONGEST_SETTLING),
        object=found,
    )


def hash_in(revision_name: str) -> str:
    return revision_name.rpartition("-")[2]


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
    return not has_ended(found) and _is_owned(workload, found)


def has_ended(found: Json) -> bool:
    return dig(found, "status", "phase") in ("Succeeded", "Failed")


def failed_among(workload: Workload, selected: Iterable[Json]) -> list[Pod]:
    """Its pods in the phase Failed, which a ReplicaSet leaves behind as it makes others."""
    failed = (found for found in selected if dig(found, "status", "phase") == "Failed")
    return [project(found) for found in failed if _is_owned(workload, found)]


def _is_owned(workload: Workload, found: Json) -> bool:
    owners = objects_in(found, "metadata", "ownerReferences")
    if workload.kind.pod_label or any(owner.get("uid") == workload.uid for owner in owners):
        return True
    # A ReplicaSet is named after its owner and its pods' hash, which saves listing them.
    labels = strings_in(found, "metadata", "labels")
    hashes = (labels[label] for label in HASH_LABELS if label in labels)
    names = {f"{workload.key.name[: 252 - len(each)]}-{each}" for each in hashes}
    has_replica_sets = workload.kind.history == kinds.REPLICA_SETS
    return has_replica_sets and any(owner.get("name") in names for owner in owners)


class _Clock(NamedTuple):
    """Turns a time of a pod's node into the API server's."""

    scheduled: float
    reported: float
    """When its status was last written. Nothing in that can have happened later."""
    taken_on: float
    """When it was scheduled, by the node's clock."""

    def server_time(self, moment: float) -> float:
        return max(self.scheduled, min(self.scheduled + moment - self.taken_on, self.reported))

    def bounds(self, moment: float) -> tuple[float, ...]:
        """A time that cannot be true shows that the node's clock was set in the pod's life."""
        at = self.server_time(moment)
        if abs(self.scheduled + moment - self.taken_on - at) <= CLOCK_SLACK:
            return (at,)
        return tuple(filter(math.isfinite, (self.scheduled, self.reported)))


def _clock(pod: Json, created: float) -> _Clock:
    writes = objects_in(pod, "metadata", "managedFields")
    reported = _reported_at(pod) or math.inf
    binding = kinds.condition(pod, "PodScheduled")
    # A pod that names its node is never bound, so that condition is then the kubelet's own.
    names_node = any(dig(w, "fieldsV1", "f:spec", "f:nodeName") is not None for w in writes)
    is_bound = binding.get("status") == "True" and not names_node
    bound = values.timestamp(binding.get("lastTransitionTime")) if is_bound else 0.0
    scheduled = max(created, min(bound, reported))
    taken_on = values.timestamp(dig(pod, "status", "startTime")) or scheduled
    return _Clock(scheduled, reported, taken_on)


def _starts(container: Json) -> set[float]:
    """Of its current run and the one before, by the node's clock."""
    moments = (
        values.timestamp(dig(container, when, state, "startedAt"))
        for when in ("state", "lastState")
        for state in ("running", "terminated")
    )
    # A container that the runtime could not start is said to have started in 1970.
    return {moment for moment in moments if moment > 0}


def _reported_at(pod: Json) -> float:
    """When its status was last written. 0 if the API server does not say."""
    writes = objects_in(pod, "metadata", "managedFields")
    reports = (values.timestamp(w.get("time")) for w in writes if w.get("subresource") == "status")
    return max(reports, default=0.0)
