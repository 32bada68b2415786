"""The exporter's picture of the cluster: who follows what, and what has been seen to happen.

It holds no content and does no I/O. Times are passed in. `dirty` collects the workloads whose
standing may have changed.
"""

import dataclasses
import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from core.config.settings import Settings
from core.following.follow import Follow
from core.following.interest import NO_INTEREST, Following, interest_of, recorded_sources
from core.kube import kinds
from core.model.progress import Progress
from core.model.record import SUPERSEDED, Entry, Record, Roll
from core.model.sources import ABSENT, SourceRef, Traits, Verb
from core.model.workload import Workload, WorkloadKey
from core.pacing import namespaces
from core.pacing.namespaces import Namespace
from core.pacing.policy import AFTER, policy_of
from core.pacing.staging import Staging, staging_of
from exporter.cache import evidence, health
from exporter.cache.observations import Consumer, Link, Observation, Position, SourceState, precedes
from exporter.cache.store import MISSING, SourceStore

_MOST_VERSIONS = 8
_ALL = (None, ())
_LASTING = ("key", "uid", "uses", "template", "record_text")

K = TypeVar("K")
KeyPrints = Mapping[str, bytes]
"""A fingerprint of each key of a source."""


class _Origin(NamedTuple):
    """How a version of a workload became known."""

    seen: Observation
    is_watched: bool = False
    not_before: Position | None = None


class Index:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.consumers: dict[WorkloadKey, Consumer] = {}
        self.progress: dict[WorkloadKey, Progress] = {}
        """Of every workload, since any may be named in rollcall/after."""
        self.predecessors: dict[WorkloadKey, tuple[WorkloadKey, ...]] = {}
        """Of those that are no consumers, since a cycle may go through them."""
        self.namespaces: dict[str, Namespace] = {}
        self.dirty: set[WorkloadKey] = set()
        self.unprimed: OrderedDict[SourceRef, None] = OrderedDict()
        """Sources that may need a fingerprint, the most pressing first."""
        self.rolled: list[Workload] = []
        self.ended: list[Roll] = []
        self._annotations: dict[SourceRef, Mapping[str, str]] = {}
        self._key_prints: dict[SourceRef, KeyPrints] = {}
        """Of the sources whose keys are tracked."""
        self._owing: dict[SourceRef, set[WorkloadKey]] = {}
        """Of deleted sources: the followers that lacked their last content."""
        self._sources = SourceStore()
        self._watchers: dict[SourceRef, list[WorkloadKey]] = {}
        self._searchers: dict[tuple[str, str], list[WorkloadKey]] = {}
        self._referenced: dict[WorkloadKey, Workload] = {}
        self._referring: dict[WorkloadKey, Workload] = {}
        self._positions: dict[tuple[str, str], Position] = {}
        """The latest of each workload watch."""
        self._epochs = itertools.count(1)

    def source(self, ref: SourceRef) -> SourceState:
        return self._sources.get(ref)

    def existing(self, kind: str, namespace: str = "") -> Iterator[SourceRef]:
        return self._sources.existing(kind, namespace)

    def count(self, kind: str) -> int:
        return self._sources.count(kind)

    def followers(self, ref: SourceRef) -> list[WorkloadKey]:
        return [key for key in self._watchers.get(ref, ()) if ref in self.consumers[key].links]

    def namespace(self, name: str) -> Namespace:
        return self.namespaces.get(name) or namespaces.unknown(self.settings)

    def annotations(self, ref: SourceRef) -> Mapping[str, str]:
        return self._annotations.get(ref, {})

    def staging(self, ref: SourceRef, entry: Entry | None = None) -> Staging | None:
        namespace = self.namespace(ref.namespace)
        return staging_of(ref, self.annotations(ref), namespace.annotations, self.settings, entry)

    def has_changed(self, consumer: Consumer, ref: SourceRef) -> bool:
        """Whether the source's content may differ from what the consumer's record says."""
        entry, state, link = consumer.entry(ref), self.source(ref), consumer.links[ref]
        if entry is None:
            return bool(link.change)
        if state.is_same_as(entry.version, link.same_since):
            return entry.adopted in link.late
        return link.matched != (entry.version, state.epoch)

    def put_annotations(self, ref: SourceRef, annotations: Mapping[str, str]) -> None:
        """Those of `settings_of_source`. Call it before `put_source`."""
        if annotations:
            self._annotations[ref] = annotations
        else:
            self._annotations.pop(ref, None)

    def put_source(
        self,
        ref: SourceRef,
        seen: Observation,
        traits: Traits | None,
        fingerprint: bytes | None = None,
        verbs: Sequence[Verb] | None = None,
        is_listed: bool = False,
        is_live: bool = False,
        key_prints: Callable[[], KeyPrints] | None = None,
    ) -> Verb | None:
        """Notes a version, or with `traits` None a deletion. Returns what may have happened.

        `verbs` overrides the guess that other content means an update. `is_live`: a watch showed
        it as it happened. `key_prints` is called only if its keys are tracked.
        """
        state = self.source(ref)
        version = ABSENT if traits is None else seen.version
        if (state.version, state.traits) == (version, traits):
            state.fingerprint = state.fingerprint or fingerprint
            return None
        if is_live:
            self._note_first_change(ref, seen)
        owing = self._owing.pop(ref, ())
        if traits is None and (behind := {k for k in self.followers(ref) if self._owes(k, ref)}):
            self._owing[ref] = behind
        has_existed = state is not MISSING
        is_plain = is_listed and traits == Traits.NONE and not (has_existed or fingerprint)
        if is_plain and not self.progress and self._sources.add_listed(ref, seen):
            return "created"
        state = self._sources.keep(ref)
        spared = self._spared(ref, None if is_listed or traits is None else key_prints)
        same_since = state.changed_version
        old_traits, known = state.traits, None not in (state.fingerprint, fingerprint)
        same = known and state.fingerprint == fingerprint
        verb: Verb | None = "deleted" if traits is None else "created"
        if traits is not None and old_traits is not None:
            verb = None if same else "updated"
        if verb or is_listed:  # in a gap, even the same content may have gone and come back
            state.note_change(seen, verb, is_return=same and not is_listed)
        if verb:
            state.epoch, state.aliases = next(self._epochs), ()
        elif ref in self._watchers:
            state.aliases = (*state.aliases, state.version)[-_MOST_VERSIONS:]
        state.version, state.traits = version, traits
        if traits is not None:
            state.fingerprint = fingerprint  # a deleted source keeps it, in case it comes back

        followed_before = set(self.followers(ref))
        if traits != old_traits or (traits and Traits.HAS_LISTS in traits):
            trackers = self._trackers(ref)
            self._reconsider(ref, seen.at)
            spared = spared if self._trackers(ref) == trackers else {}
        for key in self.followers(ref):
            consumer = self.consumers[key]
            link = consumer.links[ref]
            is_new = key not in followed_before
            if not verb or key in spared:
                link.rewritten_at = seen.at
            if verb and key in spared:
                link.same_since, link.only_other_keys = link.same_since or same_since, spared[key]
            elif verb or is_listed:
                link.same_since, link.only_other_keys = "", False
            # An edit that makes a source followed is evidence only if its content surely changed.
            if verb and key not in spared and (not is_new or known or verb == "created"):
                happened = [verb] if verbs is None or verb != "updated" else list(verbs)
                # While a source in another namespace is gone, nothing consents to following it.
                is_back = has_existed and bool(consumer.following.follows[ref].asks_consent_for)
                is_other = not same or (is_back and key in owing)
                if verb == "created" and is_other and (is_back if is_new else link.had_content):
                    happened.insert(0, "updated")
                evidence.note_change(consumer, ref, seen, happened, is_new, certain=known)
            if link.change:
                link.late = (*link.late, version)[-_MOST_VERSIONS:]
            consumer.rewrites = 0
            link.had_content |= traits is not None
            self.dirty.add(key)
        self._drop_if_unused(ref)
        return verb

    def needs_priming(self, ref: SourceRef) -> bool:
        """Whether a handler may be unable to tell a label edit of this source from a change.

        It needs an entry for that, and for a Secret also the key that the entry was made with.
        """
        state = self.source(ref)
        if state.traits is None:
            return False
        if ref not in self._key_prints and self._trackers(ref):
            return True
        if state.fingerprint:
            return False
        return any(ref.kind == kinds.SECRET or entry is None for entry in self._entries(ref))

    def needs_reading(self, ref: SourceRef, listed_version: str) -> bool:
        """Whether to see if a Secret that was written to during a gap has the same content.

        Not for a consumer with no entry, which may have started on what it was in between.
        """
        state = self.source(ref)
        if ref.kind != kinds.SECRET or not state.fingerprint or state.version == listed_version:
            return False
        entries = self._entries(ref)
        return bool(entries) and None not in entries

    def prime(
        self,
        ref: SourceRef,
        version: str,
        fingerprint: bytes,
        key_prints: Callable[[], KeyPrints] | None = None,
    ) -> None:
        if (state := self.source(ref)).version == version:
            state.fingerprint = fingerprint
            if key_prints and self._trackers(ref):
                self._key_prints[ref] = key_prints()

    def put_namespace(self, name: str, found: Namespace | None, now: float) -> None:
        before = self.namespace(name)
        if found:
            self.namespaces[name] = found
        else:
            self.namespaces.pop(name, None)
        if before[1:] != self.namespace(name)[1:]:
            for consumer in [c for key, c in self.consumers.items() if key.namespace == name]:
                self._read_wishes(consumer)
                self._resolve(consumer, Observation(now, ""))
            for ref in [ref for ref in self._watchers if ref.namespace == name]:
                self.dirty.update(self._watchers[ref])  # it may say how they are staged

    def put_workload(self, workload: Workload, now: float, live_since: float | None = None) -> None:
        """`live_since` is None for a workload from a list."""
        key, seen = workload.key, Observation(now, workload.version)
        watch = (key.kind, key.namespace if self.settings.namespaces else "")
        if live_since is not None and live_since <= now:
            self._positions[watch] = Position(seen, live_since)
        origin = _Origin(seen, live_since is not None, self._positions.get(watch))
        if workload.template_from:
            self._referring[key] = workload
            workload = workload.with_template_of(self._referenced.get(workload.template_from))
        else:
            self._referring.pop(key, None)
        self._put(workload, origin)
        if self.settings.is_argo_rollouts and workload.kind == kinds.DEPLOYMENT:
            self._referenced[key] = workload
            self._update_referring(key, origin)

    def remove_workload(self, key: WorkloadKey, now: float) -> None:
        self._forget(key)
        self.progress.pop(key, None)
        self.predecessors.pop(key, None)
        self._referring.pop(key, None)
        if self._referenced.pop(key, None):
            self._update_referring(key, _Origin(Observation(now, "")))

    def _note_first_change(self, ref: SourceRef, seen: Observation) -> None:
        for consumer in (self.consumers[key] for key in self.followers(ref)):
            if consumer.entry(ref) and not self.has_changed(consumer, ref):
                consumer.links[ref].not_before = seen.at

    def _owes(self, key: WorkloadKey, ref: SourceRef) -> bool:
        consumer = self.consumers[key]
        pending = consumer.record.pending if consumer.record else None
        is_deferred = pending is not None and ref.label(key.namespace) in pending.sources
        return is_deferred or self.has_changed(consumer, ref)

    def _trackers(self, ref: SourceRef) -> dict[WorkloadKey, Follow]:
        """The followers for which an edit of some keys needs no event."""
        follows = {key: self.consumers[key].following.follows[ref] for key in self.followers(ref)}
        tracked = {key: follow for key, follow in follows.items() if _counted(follow) != _ALL}
        if tracked and self.staging(ref) and any(self._owes(key, ref) for key in follows):
            return tracked  # or a key that is rewritten all the time would hold the stages
        is_wanted = self.settings.forward_all or self.settings.history
        return {} if not tracked or is_wanted or self.staging(ref) else tracked

    def _spared(
        self, ref: SourceRef, read: Callable[[], KeyPrints] | None
    ) -> dict[WorkloadKey, bool]:
        """Notes a new version's keys.

        Returns the trackers whose own are as they were, and for each whether its record has them.
        """
        old = self._key_prints.pop(ref, None)
        if read is None or not (trackers := self._trackers(ref)):
            return {}
        new = self._key_prints[ref] = read()
        if old is None:
            return {}
        changed = {name for name, _ in old.items() ^ new.items()}
        return {
            key: self._is_recorded(self.consumers[key], follow)
            for key, follow in trackers.items()
            if changed.intersection(changed if follow.keys is None else follow.keys).issubset(
                follow.ignored
            )
        }

    def _is_recorded(self, consumer: Consumer, follow: Follow) -> bool:
        entry = consumer.entry(follow.source)
        is_alike = entry is not None and _counted(entry) == _counted(follow)
        return is_alike and not self.has_changed(consumer, follow.source)

    def _note_keys(
        self, consumer: Consumer, before: Following, seen: Observation, is_listed: bool
    ) -> None:
        """It may now follow keys whose edits it was spared. A list does not show since when."""
        for ref, follow in consumer.following.follows.items():
            link, old = consumer.links[ref], before.follows.get(ref)
            if _counted(follow) != _ALL and ref not in self._key_prints:
                self.unprimed.setdefault(ref)
            if old and _counted(old) != _counted(follow) and link.same_since:
                link.same_since, changed = "", self.source(ref).changed
                if is_listed or not precedes(changed, seen):
                    link.only_other_keys = False
                    evidence.note_change(consumer, ref, changed, ["updated"], False, True)

    def _entries(self, ref: SourceRef) -> list[Entry | None]:
        return [self.consumers[key].entry(ref) for key in self.followers(ref)]

    def _update_referring(self, referenced: WorkloadKey, origin: _Origin) -> None:
        for rollout in self._referring.values():
            if rollout.template_from == referenced:
                self._put(rollout.with_template_of(self._referenced.get(referenced)), origin)

    def _put(self, workload: Workload, origin: _Origin) -> None:
        key, seen = workload.key, origin.seen
        self.progress[key] = workload.progress
        if AFTER in workload.annotations:
            self.predecessors[key] = policy_of(workload, {}, self.settings).after
        else:
            self.predecessors.pop(key, None)
        self.dirty.add(key)
        consumer = self.consumers.get(key)
        if consumer and consumer.workload.uid != workload.uid:
            self._forget(key)
            consumer = None
        old = consumer.workload if consumer else None
        if consumer is None:
            if (
                workload.record_text is None
                and not workload.is_keeper
                and not interest_of(workload, self.settings)
            ):
                return
            consumer = self.consumers[key] = Consumer(workload, templates=(workload.template,))
        consumer.workload = workload = _sharing(workload, old) if old else workload
        known = consumer.record
        rolls_before = known.rolls if known else 0
        record_changed = old is None or old.record_text != workload.record_text
        if record_changed:
            evidence.note_record(consumer, seen.at)
        evidence.note_admission(consumer)
        written = consumer.record
        ours = written is not None and written.rolls > rolls_before
        if written and ours and (old is not None or (origin.is_watched and not written.uid)):
            self.rolled.append(workload)
        if old and written and record_changed:
            self.ended += _ended(known, written)
        if written and (written.roll or written.pending or written.stale):
            is_same = old and (origin.is_watched or old.version == workload.version) and not ours
            before = old.progress if old and is_same else None
            consumer.watched = health.observe(consumer.watched, before, workload.progress, seen.at)
        # With the same generation, only the API server's defaults have changed.
        edited = old and (old.generation != workload.generation or workload.template_from)
        is_respelled = old and workload.meaning and old.meaning == workload.meaning
        if old and edited and old.template != workload.template and (ours or not is_respelled):
            evidence.note_template(consumer, seen, origin.not_before, ours)
        if old is None or _wishes(old) != _wishes(workload):
            self._read_wishes(consumer)
        elif not record_changed:
            return
        self._resolve(consumer, seen, is_listed=not origin.is_watched)
        consumer.rewrites += bool(written) and not all(map(consumer.entry, consumer.links))
        opted_out = consumer.in_scope and not consumer.interest and not workload.exempt
        if opted_out and workload.record_text is None:
            self._forget(key)

    def _read_wishes(self, consumer: Consumer) -> None:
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

    def _resolve(self, consumer: Consumer, seen: Observation, is_listed: bool = False) -> None:
        key, entries = consumer.workload.key, consumer.record.sources if consumer.record else {}
        before = consumer.following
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
        self._note_keys(consumer, before, seen, is_listed)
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

    def _reconsider(self, ref: SourceRef, now: float) -> None:
        """A source came, went, or changed the labels or annotations that matching reads."""
        for key in self._searchers.get((ref.kind, ref.namespace), ()):
            consumer = self.consumers[key]
            if ref not in consumer.candidates and consumer.interest.may_follow(ref):
                self._watch(consumer, (*consumer.candidates, ref))
        for key in list(self._watchers.get(ref, ())):
            self._resolve(self.consumers[key], Observation(now, ""))

    def _watch(self, consumer: Consumer, refs: Iterable[SourceRef]) -> None:
        key, wanted, before = consumer.workload.key, set(refs), set(consumer.candidates)
        consumer.candidates = tuple(wanted)
        for ref in wanted - before:
            self._watchers.setdefault(ref, []).append(key)
            if self.source(ref) is not MISSING:
                self._sources.keep(ref)
        for ref in before - wanted:
            _discard(self._watchers, ref, key)
            if ref not in self._watchers:
                self._key_prints.pop(ref, None)
            self._drop_if_unused(ref)

    def _search(self, consumer: Consumer, on: bool) -> None:
        key = consumer.workload.key
        for kind in consumer.interest.searched_kinds:
            if on:
                self._searchers.setdefault((kind, key.namespace), []).append(key)
            else:
                _discard(self._searchers, (kind, key.namespace), key)

    def _forget(self, key: WorkloadKey) -> None:
        self.dirty.add(key)
        if consumer := self.consumers.pop(key, None):
            self._search(consumer, on=False)
            self._watch(consumer, ())

    def _drop_if_unused(self, ref: SourceRef) -> None:
        state = self.source(ref)
        if state is not MISSING and state.traits is None and ref not in self._watchers:
            self._sources.remove(ref)
            self._owing.pop(ref, None)


def _ended(old: Record | None, new: Record) -> Iterator[Roll]:
    before, roll = old.roll if old else None, new.roll
    if before and roll and before.is_open and before.id != roll.id:
        yield replace(before, outcome=SUPERSEDED)
    if (
        roll
        and roll.outcome
        and (not before or (before.id, before.outcome) != (roll.id, roll.outcome))
    ):
        yield roll


def _sharing(new: Workload, old: Workload) -> Workload:
    """With the old one's copy of all that is equal, since the cache still refers to those."""
    same = (name for name in _LASTING if getattr(new, name) == getattr(old, name))
    return dataclasses.replace(new, **{name: getattr(old, name) for name in same})


def _counted(of: Follow | Entry) -> object:
    return of.keys, of.ignored


def _wishes(workload: Workload) -> object:
    return (
        workload.referenced_annotations,
        workload.annotations,
        workload.template_annotations,
        workload.uses,
        workload.labels,
        workload.exempt,
    )


def _discard(groups: dict[K, list[WorkloadKey]], name: K, key: WorkloadKey) -> None:
    groups[name].remove(key)
    if not groups[name]:
        del groups[name]
