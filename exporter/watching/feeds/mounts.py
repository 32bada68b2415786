"""Secrets Store CSI: a class and the statuses of the pods that mount it make one source."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from core.kube import kinds
from core.kube.api import METADATA, METADATA_LIST
from core.model import sources
from core.model.sources import SourceRef, Traits, Verb
from core.model.workload import WorkloadKey
from exporter.cache.observations import Observation
from exporter.queue.shared import SharedState
from exporter.queue.workqueue import WorkQueue
from exporter.watching.feeds.base import Arrival, BaseFeed
from exporter.watching.feeds.sources import Kept, put, read_source

_Status = tuple[str, str]
_Shown = tuple[SourceRef, str, str]
"""The class, the content and the mount."""


class Mounts:
    """Shared by the two feeds, under the shared state's lock."""

    def __init__(self) -> None:
        self.class_of: dict[_Status, SourceRef] = {}
        self.mount_of: dict[_Status, str] = {}
        self.shown: dict[SourceRef, dict[_Status, str]] = {}

    def is_rotation(self, status: _Status, ref: SourceRef, content: str, mount: str = "") -> bool:
        """The status still belongs to the same pod, and shows other content."""
        before = self.shown.get(ref, {}).get(status, content)
        return before != content and self.mount_of.get(status, "") == mount

    def publish(
        self,
        queue: WorkQueue,
        ref: SourceRef,
        traits: Traits | None,
        arrival: Arrival,
        rotated: bool,
    ) -> Sequence[WorkloadKey] | None:
        version = sources.mounts_version(self.shown.get(ref, {}).values())
        verbs: list[Verb] = ["updated"] if rotated else []
        arrival = arrival._replace(seen=Observation(arrival.seen.at, version))
        kept = None if traits is None else Kept(traits, version.encode(), {})
        return put(queue, ref, arrival, kept, verbs)


class ClassFeed(BaseFeed[SourceRef, Kept]):
    list_accept, watch_accept = METADATA_LIST, METADATA

    def __init__(self, shared: SharedState, namespace: str, mounts: Mounts) -> None:
        super().__init__(shared, namespace)
        self._mounts = mounts

    def _known(self, queue: WorkQueue) -> Iterable[SourceRef]:
        return queue.index.existing(kinds.PROVIDER_CLASS, self._namespace)

    def _read(self, item: msgspec.Raw, accept: str) -> tuple[SourceRef, str, Kept] | None:
        return read_source(kinds.PROVIDER_CLASS, item, accept, self._settings)

    def _apply(
        self, queue: WorkQueue, identity: SourceRef, value: Kept | None, arrival: Arrival
    ) -> Sequence[WorkloadKey] | None:
        return self._mounts.publish(queue, identity, value[0] if value else None, arrival, False)


class StatusFeed(BaseFeed[_Status, _Shown]):
    counted_as = kinds.MOUNT_STATUSES.plural

    def __init__(self, shared: SharedState, namespace: str, mounts: Mounts) -> None:
        super().__init__(shared, namespace)
        self._mounts = mounts

    def _known(self, queue: WorkQueue) -> Iterable[_Status]:
        return self._mounts.class_of

    def _read(self, item: msgspec.Raw, accept: str) -> tuple[_Status, str, _Shown] | None:
        found = msgspec.json.decode(item, type=dict[str, Any])
        namespace, name = found["metadata"]["namespace"], found["metadata"]["name"]
        if not self._settings.covers(namespace):
            return None
        owner, content = sources.mounted(found)
        ref = SourceRef(kinds.PROVIDER_CLASS, namespace, owner)
        uid, mount, _ = sources.mount_status(found)
        return (namespace, name), "", (ref, sources.mount_id(content), uid + mount)

    def _apply(
        self, queue: WorkQueue, identity: _Status, value: _Shown | None, arrival: Arrival
    ) -> Sequence[WorkloadKey] | None:
        mounts, result = self._mounts, None
        rotated = bool(value and not arrival.is_first and mounts.is_rotation(identity, *value))
        if old := mounts.class_of.pop(identity, None):
            del mounts.shown[old][identity], mounts.mount_of[identity]
            if not mounts.shown[old]:
                del mounts.shown[old]
        if value:
            mounts.class_of[identity], mounts.mount_of[identity] = value[0], value[2]
            mounts.shown.setdefault(value[0], {})[identity] = value[1]
        for ref in filter(None, {old, value[0] if value else None}):
            if (traits := queue.index.source(ref).traits) is not None:
                is_its_class = value is not None and ref == value[0]
                result = mounts.publish(queue, ref, traits, arrival, rotated and is_its_class)
        return result
