"""Resource watcher: all the objects that one rule selects make one source."""

from collections.abc import Iterable

import msgspec

from core.base.hashes import short_uid
from core.config.rules import WatchRule
from core.following.dialects import resource_watcher
from core.kube.api import METADATA, METADATA_LIST
from core.model import sources
from core.model.sources import Traits, Verb
from exporter.cache.observations import Observation
from exporter.cache.source_writes import Write
from exporter.queue.shared import SharedState, steady_time
from exporter.queue.workqueue import WorkQueue
from exporter.watching.decoding import SOURCE
from exporter.watching.feeds.base import Arrival, BaseFeed


class SelectionFeed(BaseFeed[str, str]):
    list_accept, watch_accept = METADATA_LIST, METADATA

    def __init__(self, shared: SharedState, rule: WatchRule) -> None:
        super().__init__(shared, rule.namespace)
        self.query, self._ref = rule.query, resource_watcher.source_of(rule)
        self._members: dict[str, str] = {}
        with shared.updating() as queue:
            self._publish(queue, steady_time(), [])

    def missed_deletions(self, identities: Iterable[str]) -> None:
        """Ends every list. The first is published whole, since each version hashes all members."""
        super().missed_deletions(identities)
        with self._shared.updating() as queue:
            self._publish(queue, steady_time(), [])

    def _known(self, queue: WorkQueue) -> Iterable[str]:
        return self._members

    def _read(self, item: msgspec.Raw, accept: str) -> tuple[str, str, str]:
        metadata = SOURCE.decode(item).metadata
        return short_uid(metadata.uid), "", metadata.resource_version

    def _apply(self, queue: WorkQueue, identity: str, value: str | None, arrival: Arrival) -> None:
        old = self._members.pop(identity, None)
        if value:
            self._members[identity] = value
        if old != value and not arrival.is_first:
            verb: Verb = "deleted" if value is None else "updated" if old else "created"
            self._publish(queue, arrival.seen.at, [verb])

    def _publish(self, queue: WorkQueue, now: float, verbs: list[Verb]) -> None:
        version = sources.members_version(self._members)
        write = Write(Observation(now, version), Traits.NONE, version.encode(), verbs)
        queue.index.put_source(self._ref, write)
