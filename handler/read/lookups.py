"""Reads the facts about other objects that some decisions ask for."""

import contextlib
from collections.abc import Sequence

from core.base.lazy import cached_property
from core.cloudevents.turn_hint import TurnHint
from core.kube import kinds
from core.kube.kinds import Json, Resource, dig, objects_in
from core.model import pods as pod_model
from core.model import record
from core.model.pods import Pod
from core.model.progress import job_finished
from core.model.record import NewerRecordError, Record
from core.model.sources import SourceRef
from core.model.workload import WorkloadKey, run_name
from core.pacing import holds
from core.pacing.facts import Turn, Unknown
from core.pacing.holds import Peer
from core.pacing.policy import policy_of
from handler.read import revisions
from handler.read.compare import compare
from handler.read.peers import Peers
from handler.read.pod_index import PodIndex
from handler.read.reader import Live, Reader
from handler.read.snapshot import Snapshot


class LiveLookups:
    def __init__(
        self,
        reader: Reader,
        live: Live,
        peers: Peers | None = None,
        now: float = 0,
        *,
        shares: bool = False,
    ) -> None:
        """`shares`: its sources were written before the event, so any list since then will do."""
        self._shares = shares
        self._reader, self._live, self._now = reader, live, now
        self._stage_peers = peers or Peers()
        self._peers: dict[WorkloadKey, Peer | None] = {}

    def is_new_revision(self, since: float = 0) -> bool:
        kind = self._live.workload.kind
        if not isinstance(kind.history, Resource):
            return kind.history == "always-new"
        return revisions.is_new(kind, self._live.template, self._revisions, since)

    def has_revision(self, template: Json) -> bool:
        return revisions.find(self._live.workload.kind, template, self._revisions) is not None

    def revision(self) -> str:
        found = revisions.find(self._live.workload.kind, self._live.template, self._revisions)
        return str(found["metadata"]["name"]) if found else ""

    def rolled_revisions(self) -> set[str]:
        return revisions.made_by_rolls(self._revisions, self._live.workload.uid)

    def earlier_records(self) -> list[Record]:
        return revisions.records(self._revisions, self._live.workload.uid)

    def inherited_record(self) -> Record | None:
        """That of a workload that was deleted with --cascade=orphan, if this one has its pods."""
        workload = self._live.workload
        found = record.read_any(workload.record_text)
        if found is None or found.uid in (workload.uid, "") or workload.kind.runs_jobs:
            return None
        has_orphans = any(
            pod.created < self._live.created or not kinds.owner_uids(pod.object)
            for pod in map(pod_model.project, self._list_pods())
            if not pod.deleting and (self._is_own(pod.object) or not kinds.owner_uids(pod.object))
        )
        return found if has_orphans else None

    def peer(self, key: WorkloadKey) -> Peer | None:
        if key not in self._peers:
            is_referenced = key == self._live.workload.template_from
            live = self._live.referenced if is_referenced else self._reader.workload(key)
            self._peers[key] = self._peer_of(live) if live else None
        return self._peers[key]

    def turn(self, snapshot: Snapshot, ref: SourceRef, offer: TurnHint) -> Turn:
        return self._stage_peers.turn(self._reader, snapshot, ref, offer, self._now)

    def is_forbidden_to_start(self, roll_id: str) -> bool:
        if dig(self._live.object, "spec", "concurrencyPolicy") in (None, "Allow"):
            return False
        # status.active leaves out the Jobs that the CronJob's controller did not start itself.
        own_run = run_name(self._live.workload.key.name, roll_id)
        owned = {job["metadata"]["name"]: job for job in self._owned(kinds.JOB, {})}
        return own_run not in owned and not all(map(job_finished, owned.values()))

    def running_pods(self) -> Sequence[Pod] | Unknown:
        return self._projected_pods

    def own_pods(self) -> list[Pod]:
        return self._projected_pods

    def has_made(self, pod: Pod) -> bool:
        """Whether its controller made the pod, so that whoever edits the workload could change it.

        Anyone can give a workload the labels of another's pods, and it adopts those with no owner.
        """
        workload, metadata = self._live.workload, pod.object["metadata"]
        makers = {workload.uid: workload.key.name}
        if workload.kind.history == kinds.REPLICA_SETS:
            makers = {one["metadata"]["uid"]: one["metadata"]["name"] for one in self._revisions}
        return any(
            owner.get("controller") and metadata.get("generateName") == f"{makers[owner['uid']]}-"
            for owner in objects_in(metadata, "ownerReferences")
            if owner.get("uid") in makers
        )

    def failed_pods(self) -> list[Pod]:
        return pod_model.failed_among(self._live.workload, self._selected_pods)

    @cached_property
    def pods(self) -> list[Json]:
        return list(filter(self._is_own, self._selected_pods))

    @cached_property
    def _projected_pods(self) -> list[Pod]:
        return list(map(pod_model.project, self.pods))

    @cached_property
    def _selected_pods(self) -> list[Json]:
        workload = self._live.workload
        is_shared = self._shares and workload.kind in kinds.APPS
        index = self._reader.shared_list(kinds.PODS, workload, PodIndex) if is_shared else None
        return index.candidates(workload) if index else self._list_pods()

    def _list_pods(self) -> list[Json]:
        workload = self._live.workload
        label = workload.kind.pod_label
        query = {"labelSelector": f"{label}={workload.key.name}"} if label else self._selector
        if not query or workload.kind.runs_jobs:
            return []
        return list(self._reader.api.items(kinds.PODS, workload.key.namespace, query))

    def _is_own(self, pod: Json) -> bool:
        return pod_model.belongs_to(self._live.workload, pod)

    def _peer_of(self, live: Live) -> Peer:
        workload = live.workload
        with contextlib.suppress(NewerRecordError):
            snapshot = self._reader.snapshot(live)
            changed = bool(compare(snapshot).changes)
            return holds.peer_of(workload, snapshot.policy, snapshot.record, changed)
        policy = policy_of(workload, {}, self._reader.settings)
        return holds.peer_of(workload, policy, None, changed=False)

    @cached_property
    def _revisions(self) -> list[Json]:
        workload, history = self._live.workload, self._live.workload.kind.history
        if not isinstance(history, Resource):
            return []
        shared = self._reader.shared_list(history, workload, _by_owner) if self._shares else None
        return (
            self._owned(history, self._selector) if shared is None else shared.get(workload.uid, [])
        )

    @cached_property
    def _selector(self) -> dict[str, str]:
        selector = dig(self._live.object, "spec", "selector")
        if selector is None and self._live.referenced:
            selector = dig(self._live.referenced.object, "spec", "selector")
        return pod_model.selector_query(selector)

    def _owned(self, resource: Resource, query: dict[str, str]) -> list[Json]:
        workload = self._live.workload
        listed = self._reader.api.items(resource, workload.key.namespace, query)
        return [found for found in listed if workload.uid in kinds.owner_uids(found)]


def _by_owner(listed: list[Json]) -> dict[str, list[Json]]:
    found: dict[str, list[Json]] = {}
    for one in listed:
        for uid in kinds.owner_uids(one):
            found.setdefault(uid, []).append(one)
    return found
