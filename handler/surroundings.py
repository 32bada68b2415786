"""Reads the facts about other objects that some decisions ask for."""

from functools import cached_property
from typing import Any

from core import kinds, values
from core.holds import Peer
from core.kinds import Json, Resource, dig, objects_in, strings_in
from core.progress import job_finished
from core.record import NewerRecordError
from core.sources import short_uid
from core.workload import WorkloadKey
from handler import jobs
from handler.compare import compare
from handler.reader import Live, Reader

_HASH_LABELS = ("pod-template-hash", "rollouts-pod-template-hash")
_REVISION_PREFIXES = ("deployment.kubernetes.io", "rollout.argoproj.io")


class LiveSurroundings:
    def __init__(self, reader: Reader, live: Live) -> None:
        self._reader, self._live = reader, live
        self._peers: dict[WorkloadKey, Peer | None] = {}

    def is_new_revision(self) -> bool:
        return self._is_new_revision

    def peer(self, key: WorkloadKey) -> Peer | None:
        if key not in self._peers:
            live = self._reader.workload(key)
            self._peers[key] = self._peer_of(live) if live else None
        return self._peers[key]

    def is_forbidden_to_start(self, roll_id: str) -> bool:
        if dig(self._live.object, "spec", "concurrencyPolicy") in (None, "Allow"):
            return False
        # status.active leaves out the Jobs that the CronJob's controller did not start itself.
        own_run = jobs.run_name(self._live.workload.key.name, roll_id)
        owned = {job["metadata"]["name"]: job for job in self._owned(kinds.JOB, {})}
        return own_run not in owned and not all(map(job_finished, owned.values()))

    def pod_ages(self) -> dict[str, float]:
        return {
            short_uid(pod["metadata"]["uid"]): values.timestamp(
                pod["metadata"]["creationTimestamp"]
            )
            for pod in self.pods
        }

    @cached_property
    def pods(self) -> list[Json]:
        workload, query = self._live.workload, self._selector
        if not query:
            return []
        owners = {workload.uid}
        if workload.kind.history == kinds.REPLICA_SETS:
            owners = {found["metadata"]["uid"] for found in self._owned(kinds.REPLICA_SETS, query)}
        return [
            pod
            for pod in self._reader.api.items(kinds.PODS, workload.key.namespace, query)
            if _owners(pod) & owners and dig(pod, "status", "phase") not in ("Succeeded", "Failed")
        ]

    def _peer_of(self, live: Live) -> Peer:
        try:
            case = self._reader.case(live)
        except NewerRecordError:
            return Peer(live.workload.progress)
        under_way = case.record is not None and bool(case.record.pending or case.record.evicting)
        changed = case.policy.action != "notify" and bool(compare(case).changes)
        return Peer(live.workload.progress, case.policy.after, under_way or changed)

    @cached_property
    def _is_new_revision(self) -> bool:
        kind = self._live.workload.kind
        if not isinstance(kind.history, Resource):
            return kind.history == "always-new"
        revisions = self._owned(kind.history, self._selector)
        for revision in revisions:
            # A custom resource's template lacks the defaults that its ReplicaSets were given.
            same = _is_within if kind.optional else lambda a, b: bool(a == b)
            if same(self._live.template, _template_of(revision)):
                return not any(_came_after(other, revision) for other in revisions)
        return True

    @cached_property
    def _selector(self) -> dict[str, str]:
        selector = dig(self._live.object, "spec", "selector")
        if selector is None and self._live.lender:
            selector = dig(self._live.lender.object, "spec", "selector")
        terms = [f"{name}={value}" for name, value in strings_in(selector, "matchLabels").items()]
        for term in objects_in(selector, "matchExpressions"):
            name, listed = term.get("key"), ",".join(map(str, term.get("values") or ()))
            spelled = {"In": f"{name} in ({listed})", "NotIn": f"{name} notin ({listed})"}
            spelled |= {"Exists": f"{name}", "DoesNotExist": f"!{name}"}
            terms.append(spelled.get(str(term.get("operator")), ""))
        return {"labelSelector": ",".join(filter(None, terms))} if terms else {}

    def _owned(self, resource: Resource, query: dict[str, str]) -> list[Json]:
        workload = self._live.workload
        listed = self._reader.api.items(resource, workload.key.namespace, query)
        return [found for found in listed if workload.uid in _owners(found)]


def _owners(found: Json) -> set[Any]:
    return {owner.get("uid") for owner in objects_in(found, "metadata", "ownerReferences")}


def _template_of(revision: Json) -> Json:
    """From a ReplicaSet or a ControllerRevision, less what its controller adds."""
    template = dict(dig(revision.get("data") or revision, "spec", "template") or {})
    template.pop("$patch", None)
    labels = strings_in(template, "metadata", "labels")
    own = {name: value for name, value in labels.items() if name not in _HASH_LABELS}
    return template | {"metadata": {**(template.get("metadata") or {}), "labels": own}}


def _came_after(other: Json, revision: Json) -> bool:
    """A controller renumbers a revision that it returns to, but cannot make it younger."""
    theirs, ours = (dig(found, "metadata", "creationTimestamp") for found in (other, revision))
    # Times are whole seconds, and a ControllerRevision keeps no other trace of a return.
    tied = theirs == ours and other is not revision and "revision" in revision
    renumbered = any(
        f"{prefix}/revision-history" in strings_in(revision, "metadata", "annotations")
        for prefix in _REVISION_PREFIXES
    )
    return bool(renumbered or tied or theirs > ours or _number(other) > _number(revision))


def _number(revision: Json) -> int:
    annotations = strings_in(revision, "metadata", "annotations")
    texts = (annotations.get(f"{prefix}/revision", "") for prefix in _REVISION_PREFIXES)
    return int(revision.get("revision") or next(filter(str.isdecimal, texts), 0))


def _is_within(part: Any, whole: Any) -> bool:
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(not value or _is_within(value, whole.get(key)) for key, value in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(part) == len(whole) and all(map(_is_within, part, whole))
    # Quantities are respelled (0.5 becomes 500m), so a number is taken to be the same.
    return bool(part == whole) or (not isinstance(part, str) and isinstance(whole, str))
