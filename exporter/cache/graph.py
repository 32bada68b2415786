"""Who follows what, as the exporter's watches last showed it.

Matching every workload against every source at each event would cost their product. So each
consumer names its *candidates*, the sources that it follows or would follow if they existed or had
other labels, and a write to a source concerns only those that have it as a candidate. A consumer
with a pattern also hears of each new source in its namespace.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from core.config.settings import Settings
from core.following.interest import NO_INTEREST, interest_of, recorded_sources
from core.kube import kinds
from core.model.progress import Progress
from core.model.record import Entry
from core.model.sources import REJECTED_CAUSE, SourceRef
from core.model.workload import WorkloadKey
from core.pacing import namespaces
from core.pacing.namespaces import Namespace
from core.pacing.policy import policy_of
from core.pacing.staging import Staging, staging_of
from core.pacing.undoing import Wish, wish_of
from exporter.cache.observations import Consumer, KeyPrints, Link, Observation, SourceState
from exporter.cache.store import MISSING, SourceStore

K = TypeVar("K")


class Graph:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.consumers: dict[WorkloadKey, Consumer] = {}
        self.progress: dict[WorkloadKey, Progress] = {}
        """Of every workload, since any may be named in rollcall/after."""
        self.namespaces: dict[str, Namespace] = {}
        self.store = SourceStore()
        self.dirty: set[WorkloadKey] = set()
        """The workloads that the queue has to judge again."""
        self.unprimed: OrderedDict[SourceRef, None] = OrderedDict()
        """Sources that may need a fingerprint, the most pressing first."""
        self.key_prints: dict[SourceRef, KeyPrints] = {}
        """Of the sources whose keys are tracked."""
        self.undos = 0
        """How many changes it has seen Rollcall undo."""
        self._annotations: dict[SourceRef, Mapping[str, str]] = {}
        self._watchers: dict[SourceRef, list[WorkloadKey]] = {}
        """Those that have each source as a candidate."""
        self._searchers: dict[tuple[str, str], list[WorkloadKey]] = {}
        """Those with a pattern, by the kind of source and the namespace."""

    def source(self, ref: SourceRef) -> SourceState:
        return self.store.get(ref)

    def existing(self, kind: str, namespace: str = "") -> Iterator[SourceRef]:
        return self.store.existing(kind, namespace)

    def count(self, kind: str) -> int:
        return self.store.count(kind)

    def followers(self, ref: SourceRef) -> list[WorkloadKey]:
        return [key for key in self._watchers.get(ref, ()) if ref in self.consumers[key].links]

    def namespace(self, name: str) -> Namespace:
        return self.namespaces.get(name) or namespaces.unknown(self.settings)

    def annotations(self, ref: SourceRef) -> Mapping[str, str]:
        return self._annotations.get(ref, {})

    def staging(self, ref: SourceRef, entry: Entry | None = None) -> Staging | None:
        namespace = self.namespace(ref.namespace)
        return staging_of(ref, self.annotations(ref), namespace.annotations, self.settings, entry)

    def wish(self, ref: SourceRef) -> Wish:
        namespace = self.namespace(ref.namespace)
        return wish_of(ref, self.annotations(ref), namespace.annotations, self.settings)

    def undone(self) -> list[SourceRef]:
        """The ConfigMaps whose last change Rollcall has undone."""
        return [ref for ref, own in self._annotations.items() if REJECTED_CAUSE in own]

    def has_changed(self, consumer: Consumer, ref: SourceRef) -> bool:
        """Whether the source's content may differ from what the consumer's record says."""
        entry, state, link = consumer.entry(ref), self.source(ref), consumer.links[ref]
        if entry is None:
            return bool(link.change)
        if state.is_same_as(entry.version, link.same_since):
            return entry.adopted in link.late
        return link.matched != (entry.version, state.epoch)

    def put_annotations(self, ref: SourceRef, annotations: Mapping[str, str]) -> bool:
        """Those of `settings_of_source`, before `put_source`. True for an automatic undo."""
        cause, exists = annotations.get(REJECTED_CAUSE), self.source(ref).traits is not None
        is_undo = exists and cause not in (None, self.annotations(ref).get(REJECTED_CAUSE))
        self.undos += is_undo
        if annotations:
            self._annotations[ref] = annotations
        else:
            self._annotations.pop(ref, None)
        return is_undo

    def owes(self, key: WorkloadKey, ref: SourceRef) -> bool:
        """Whether a follower has yet to be rolled for the source's content."""
        consumer = self.consumers[key]
        pending = consumer.record.pending if consumer.record else None
        is_deferred = pending is not None and ref.label(key.namespace) in pending.sources
        return is_deferred or self.has_changed(consumer, ref)

    def is_candidate(self, ref: SourceRef) -> bool:
        return ref in self._watchers

    def put_namespace(self, name: str, found: Namespace | None, now: float) -> None:
        before = self.namespace(name)
        if found:
            self.namespaces[name] = found
        else:
            self.namespaces.pop(name, None)
        if before[1:] != self.namespace(name)[1:]:
            for consumer in [c for key, c in self.consumers.items() if key.namespace == name]:
                self.read_wishes(consumer)
                self.resolve(consumer, Observation(now, ""))
            for ref in [ref for ref in self._watchers if ref.namespace == name]:
                self.dirty.update(self._watchers[ref])  # it may say how they are staged

    def read_wishes(self, consumer: Consumer) -> None:
        """Reads what its annotations and its namespace ask for."""
        workload = consumer.workload
        home = workload.key.namespace
        namespace = self.namespace(home)
        self._search(consumer, on=False)
        consumer.rewrites = 0
        consumer.in_scope = namespace.has_consumers
        consumer.interest = (
            interest_of(workload, self.settings) if consumer.in_scope else NO_INTEREST
        )
        consumer.policy = policy_of(workload, namespace.annotations, self.settings)
        self._search(consumer, on=True)
        listed = (
            ref for kind in consumer.interest.searched_kinds for ref in self.existing(kind, home)
        )
        self._watch(
            consumer, filter(consumer.interest.may_follow, {*consumer.interest.named, *listed})
        )

    def resolve(self, consumer: Consumer, seen: Observation) -> None:
        """Works out what it follows now. A new link dates from `seen`."""
        key, entries = consumer.workload.key, consumer.record.sources if consumer.record else {}
        following = consumer.following = consumer.interest.resolve(
            consumer.candidates,
            recorded_sources(entries, key.namespace),
            lambda ref: self.source(ref).traits,
            lambda ref: self._annotations.get(ref, {}),
        )
        consumer.links = {
            ref: consumer.links.get(ref) or Link(seen, self.source(ref).traits is not None)
            for ref in following.follows
        }
        for ref, follow in following.follows.items():
            if not follow.follows_all_keys and ref not in self.key_prints:
                self.unprimed.setdefault(ref)
        if following.patterns:
            present = (ref for ref in consumer.candidates if self.source(ref).traits is not None)
            named = filter(consumer.interest.may_follow, consumer.interest.named)
            self._watch(consumer, {*named, *present, *following.follows})
        if not following and consumer.workload.record_text is None:
            consumer.record, consumer.record_lost, consumer.reverts = None, False, 0
        for ref in (ref for ref in following.follows if not self.source(ref).fingerprint):
            if consumer.entry(ref) is None:
                self.unprimed[ref] = None
                self.unprimed.move_to_end(ref, last=False)
            elif ref.kind == kinds.SECRET:
                self.unprimed[ref] = None
        self.dirty.add(key)

    def reconsider(self, ref: SourceRef, now: float) -> None:
        """A source came, went, or changed the labels or annotations that matching reads."""
        for key in self._searchers.get((ref.kind, ref.namespace), ()):
            consumer = self.consumers[key]
            if ref not in consumer.candidates and consumer.interest.may_follow(ref):
                self._watch(consumer, (*consumer.candidates, ref))
        for key in list(self._watchers.get(ref, ())):
            self.resolve(self.consumers[key], Observation(now, ""))

    def _watch(self, consumer: Consumer, refs: Iterable[SourceRef]) -> None:
        key, wanted, before = consumer.workload.key, set(refs), set(consumer.candidates)
        consumer.candidates = tuple(wanted)
        for ref in wanted - before:
            self._watchers.setdefault(ref, []).append(key)
            if self.source(ref) is not MISSING:
                self.store.keep(ref)
        for ref in before - wanted:
            _discard(self._watchers, ref, key)
            if ref not in self._watchers:
                self.key_prints.pop(ref, None)
            self.drop_if_unused(ref)

    def _search(self, consumer: Consumer, on: bool) -> None:
        key = consumer.workload.key
        for kind in consumer.interest.searched_kinds:
            if on:
                self._searchers.setdefault((kind, key.namespace), []).append(key)
            else:
                _discard(self._searchers, (kind, key.namespace), key)

    def forget(self, key: WorkloadKey) -> None:
        self.dirty.add(key)
        if consumer := self.consumers.pop(key, None):
            self._search(consumer, on=False)
            self._watch(consumer, ())

    def drop_if_unused(self, ref: SourceRef) -> None:
        state = self.source(ref)
        if state is not MISSING and state.traits is None and ref not in self._watchers:
            self.store.remove(ref)


def _discard(groups: dict[K, list[WorkloadKey]], name: K, key: WorkloadKey) -> None:
    groups[name].remove(key)
    if not groups[name]:
        del groups[name]
