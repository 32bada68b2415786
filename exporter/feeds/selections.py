"""Resource watcher: all the objects that one rule selects make one source."""

import time
from collections.abc import Iterable

import msgspec

from core import sources
from core.api import METADATA, METADATA_LIST
from core.dialects import watcher
from core.sources import Traits, Verb
from core.watcher_rules import WatchRule
from exporter.agenda import Agenda
from exporter.decoding import SOURCE
from exporter.desk import Desk
from exporter.feeds.base import Arrival, BaseFeed
from exporter.sightings import Sighting


class SelectionFeed(BaseFeed[str, str]):
    list_accept, watch_accept = METADATA_LIST, METADATA

    def __init__(self, desk: Desk, rule: WatchRule) -> None:
        super().__init__(desk, rule.namespace)
        self.query, self._ref = rule.query, watcher.source_of(rule)
        self._members: dict[str, str] = {}
        with desk.updating() as agenda:
            self._publish(agenda, time.time(), [])

    def missed_deletions(self, identities: Iterable[str]) -> None:
        """Ends every list. The first is published whole, since each version hashes all members."""
        super().missed_deletions(identities)
        with self._desk.updating() as agenda:
            self._publish(agenda, time.time(), [])

    def _known(self, agenda: Agenda) -> Iterable[str]:
        return self._members

    def _read(self, item: msgspec.Raw, accept: str) -> tuple[str, str, str]:
        metadata = SOURCE.decode(item).metadata
        return sources.short_uid(metadata.uid), "", metadata.resource_version

    def _apply(self, agenda: Agenda, identity: str, value: str | None, arrival: Arrival) -> None:
        old = self._members.pop(identity, None)
        if value:
            self._members[identity] = value
        if old != value and not arrival.is_first:
            verb: Verb = "deleted" if value is None else "updated" if old else "created"
            self._publish(agenda, arrival.seen.at, [verb])

    def _publish(self, agenda: Agenda, now: float, verbs: list[Verb]) -> None:
        version = sources.members_version(self._members)
        agenda.index.put_source(
            self._ref, Sighting(now, version), Traits.NONE, version.encode(), verbs
        )
