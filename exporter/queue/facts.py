"""The exporter's answers to what `need_of` asks, from its cache. It has no pods and no content."""

from dataclasses import dataclass, field

from core.model.record import Record
from core.model.sources import SourceRef
from core.model.workload import WorkloadKey
from core.pacing import holds
from core.pacing.facts import UNKNOWN, Turn, Unknown, Watched
from core.pacing.holds import Hold, Peer
from core.pacing.staging import Staging
from exporter.cache.index import Index
from exporter.cache.observations import Consumer
from exporter.queue.limits import Limits
from exporter.queue.staged import StagedSources


@dataclass(frozen=True)
class CachedFacts:
    index: Index
    consumer: Consumer
    limits: Limits
    staged: StagedSources
    lead: float = 0
    """How far the wall clock is ahead of the one that the cache's times are on."""
    peers: set[WorkloadKey] = field(default_factory=set)
    """Collects those that were asked about."""

    def peer(self, key: WorkloadKey) -> Peer | None:
        index = self.index
        self.peers.add(key)
        if other := index.consumers.get(key):
            changed = any(index.has_changed(other, ref) for ref in other.links)
            return holds.peer_of(other.workload, other.policy, other.record, changed)
        if key not in index.progress:
            return None
        return Peer(index.progress[key], index.predecessors.get(key, ()))

    def pods(self) -> Unknown:
        return UNKNOWN

    def failed_pods(self) -> tuple[()]:
        return ()

    def watched(self) -> Watched:
        is_healthy, *times = watched = self.consumer.watched
        return (
            Watched(is_healthy, *(at and at + self.lead for at in times)) if self.lead else watched
        )

    def unusable(self, written: Record, now: float) -> Hold | Unknown:
        """What the handler found stays true until a source or the pod template changes."""
        pending = written.pending
        is_same = pending and pending.template == self.consumer.workload.template
        is_over = pending and pending.until and pending.until <= now
        if pending and is_same and pending.reason in holds.BY_CONTENT and not is_over:
            return Hold(pending.reason, pending.detail, pending.until)
        return UNKNOWN

    def is_job_active(self) -> Unknown:
        return UNKNOWN

    def limit_hold(self, repairs: bool) -> Hold | Unknown | None:
        return self.limits.hold(self.consumer.workload.key, repairs)

    def staging(self, label: str) -> Staging | None:
        ref = self._ref(label)
        return self.index.staging(ref, self.consumer.entry(ref)) if ref else None

    def turn(self, label: str) -> Turn | Unknown:
        ref = self._ref(label)
        return self.staged.turn(ref, self.consumer.workload.key) if ref else UNKNOWN

    def _ref(self, label: str) -> SourceRef | None:
        return SourceRef.from_label(label, self.consumer.workload.key.namespace)
