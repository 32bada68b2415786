"""The exporter's picture of the cluster, which its watches write to and its queue reads.

It holds no content and does no I/O, and times are passed in. `graph` has who follows what, and
`source_writes` what an edit means. This adds what a new version of a workload means: whether its
pod template is a roll's or a deploy's, and whether another writer has put its record back.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from core.config.settings import Settings
from core.following.interest import interest_of
from core.kube import kinds
from core.model.record import SUPERSEDED, Entry, Record, Roll
from core.model.sources import SourceRef, Verb
from core.model.workload import Workload, WorkloadKey
from core.pacing.policy import AFTER, policy_of
from exporter.cache import evidence, health, source_writes, tracked_keys
from exporter.cache.graph import Graph
from exporter.cache.observations import Consumer, KeyPrints, Observation, Position
from exporter.cache.source_writes import Write

_LASTING = ("key", "uid", "uses", "template", "record_text")


class _Origin(NamedTuple):
    """How a version of a workload became known."""

    seen: Observation
    is_watched: bool = False
    not_before: Position | None = None


class Index(Graph):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.predecessors: dict[WorkloadKey, tuple[WorkloadKey, ...]] = {}
        """Of those that are no consumers, since a cycle may go through them."""
        self.rolled: list[Workload] = []
        self.ended: list[Roll] = []
        self._referenced: dict[WorkloadKey, Workload] = {}
        self._referring: dict[WorkloadKey, Workload] = {}
        self._positions: dict[tuple[str, str], Position] = {}
        """The latest of each workload watch."""

    def put_source(self, ref: SourceRef, write: Write) -> Verb | None:
        return source_writes.note(self, ref, write)

    def needs_priming(self, ref: SourceRef) -> bool:
        """Whether a handler may be unable to tell a label edit of this source from a change.

        It needs an entry for that, and for a Secret also the key that the entry was made with.
        """
        state = self.source(ref)
        if state.traits is None:
            return False
        if ref not in self.key_prints and tracked_keys.trackers(self, ref):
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
            if key_prints and tracked_keys.trackers(self, ref):
                self.key_prints[ref] = key_prints()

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
        self.forget(key)
        self.progress.pop(key, None)
        self.predecessors.pop(key, None)
        self._referring.pop(key, None)
        if self._referenced.pop(key, None):
            self._update_referring(key, _Origin(Observation(now, "")))

    def _entries(self, ref: SourceRef) -> list[Entry | None]:
        return [self.consumers[key].entry(ref) for key in self.followers(ref)]

    def _update_referring(self, referenced: WorkloadKey, origin: _Origin) -> None:
        for rollout in self._referring.values():
            if rollout.template_from == referenced:
                self._put(rollout.with_template_of(self._referenced.get(referenced)), origin)

    def _put(self, workload: Workload, origin: _Origin) -> None:
        key = workload.key
        self.progress[key] = workload.progress
        if AFTER in workload.annotations:
            self.predecessors[key] = policy_of(workload, {}, self.settings).after
        else:
            self.predecessors.pop(key, None)
        self.dirty.add(key)
        if key in self.consumers and self.consumers[key].workload.uid != workload.uid:
            self.forget(key)
        if consumer := self.consumers.get(key):
            old = consumer.workload
            consumer.workload = _sharing(workload, old)
            self._note_version(consumer, old, origin)
        elif self._is_consumer(workload):
            consumer = self.consumers[key] = Consumer(workload, templates=(workload.template,))
            self._note_version(consumer, None, origin)

    def _is_consumer(self, workload: Workload) -> bool:
        has_traces = workload.record_text is not None or workload.is_keeper
        return has_traces or bool(interest_of(workload, self.settings))

    def _note_version(self, consumer: Consumer, old: Workload | None, origin: _Origin) -> None:
        workload, seen = consumer.workload, origin.seen
        has_new_record = old is None or old.record_text != workload.record_text
        has_rolled = has_new_record and self._note_record(consumer, old, origin)
        evidence.note_admission(consumer)
        _note_health(consumer, None if has_rolled else old, origin)
        if old and _has_new_template(old, workload, has_rolled):
            evidence.note_template(consumer, seen, origin.not_before, has_rolled)
        has_new_wishes = old is None or _wishes(old) != _wishes(workload)
        if has_new_wishes:
            self.read_wishes(consumer)
        if has_new_wishes or has_new_record:
            self._follow_anew(consumer, origin)

    def _note_record(self, consumer: Consumer, old: Workload | None, origin: _Origin) -> bool:
        """Returns whether it has come with a roll."""
        known = consumer.record
        evidence.note_record(consumer, origin.seen.at)
        if (written := consumer.record) is None:
            return False
        has_rolled = written.rolls > (known.rolls if known else 0)
        is_replacement_job = origin.is_watched and not written.uid
        if has_rolled and (old or is_replacement_job):
            self.rolled.append(consumer.workload)
        if old:
            self.ended += _ended(known, written)
        return has_rolled

    def _follow_anew(self, consumer: Consumer, origin: _Origin) -> None:
        workload, before = consumer.workload, consumer.following
        self.resolve(consumer, origin.seen)
        tracked_keys.note_other_keys(self, consumer, before, origin.seen, not origin.is_watched)
        for ref in consumer.links.keys() - before.follows.keys() if origin.is_watched else ():
            evidence.note_overtaking_edit(consumer, ref, self.source(ref))
        consumer.rewrites += bool(consumer.record) and not all(map(consumer.entry, consumer.links))
        has_opted_out = consumer.in_scope and not consumer.interest and not workload.exempt
        if has_opted_out and workload.record_text is None:
            self.forget(workload.key)


def _note_health(consumer: Consumer, old: Workload | None, origin: _Origin) -> None:
    """Only while the record has something open, so that most consumers keep no times."""
    workload, written = consumer.workload, consumer.record
    if written is None:
        return
    if written.roll or written.pending or any(e.outdated for e in written.sources.values()):
        is_unbroken = old and (origin.is_watched or old.version == workload.version)
        before = old.progress if old and is_unbroken else None
        consumer.watched = health.observe(
            consumer.watched, before, workload.progress, origin.seen.at
        )


def _has_new_template(old: Workload, new: Workload, has_rolled: bool) -> bool:
    # With the same generation, only the API server's defaults have changed.
    is_edited = old.generation != new.generation or new.template_from is not None
    is_respelled = not has_rolled and bool(new.meaning) and old.meaning == new.meaning
    return is_edited and old.template != new.template and not is_respelled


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


def _wishes(workload: Workload) -> object:
    return (
        workload.referenced_annotations,
        workload.annotations,
        workload.template_annotations,
        workload.uses,
        workload.labels,
        workload.exempt,
    )
