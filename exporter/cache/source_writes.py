"""What a new version of a source means for each of its followers.

The handler can compare content with a record, but it cannot see what happened in between: that a
consumer with no record yet was there before the edit, or that an edit was taken back. So each link
between a consumer and a source keeps that as evidence, until the record shows that it was weighed.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from core.model.sources import ABSENT, SourceRef, Traits, Verb
from exporter.cache import evidence, tracked_keys
from exporter.cache.graph import Graph
from exporter.cache.observations import Consumer, KeyPrints, Link, Observation, SourceState
from exporter.cache.store import MISSING

_MOST_VERSIONS = 8
_EPOCHS = itertools.count(1)


@dataclass(frozen=True, slots=True)
class Write:
    """A version of a source, or its deletion."""

    seen: Observation
    traits: Traits | None
    """None for a deletion."""
    fingerprint: bytes | None = None
    verbs: Sequence[Verb] | None = None
    """Overrides the guess that other content means an update."""
    is_listed: bool = False
    is_live: bool = False
    """A watch showed it as it happened."""
    key_prints: Callable[[], KeyPrints] | None = None
    """Called only if its keys are tracked."""
    written_at: float = 0
    """The latest time in its `managedFields`."""
    is_undo: bool = False
    """Rollcall has taken a change back with it."""

    @property
    def version(self) -> str:
        return ABSENT if self.traits is None else self.seen.version


class _Difference(NamedTuple):
    """Between a write and the version before it."""

    verb: Verb | None
    """None: only its metadata has changed."""
    is_certain: bool
    """Both versions have a fingerprint."""
    is_same: bool
    same_since: str
    """The first version with the content that it had until now."""


def note(graph: Graph, ref: SourceRef, write: Write) -> Verb | None:
    """Returns what may have happened to its content."""
    state = graph.source(ref)
    if (state.version, state.traits) == (write.version, write.traits):
        state.fingerprint = state.fingerprint or write.fingerprint
        return None
    if state is MISSING and _is_stored_as_a_number(graph, ref, write):
        return "created"
    followed_before = set(graph.followers(ref))
    for consumer in (graph.consumers[key] for key in followed_before):
        if consumer.entry(ref) and not graph.has_changed(consumer, ref):
            _begin_count(consumer.links[ref], write)

    has_content = not write.is_listed and write.traits is not None
    had_key_prints = ref in graph.key_prints
    unaffected = tracked_keys.unaffected(graph, ref, write.key_prints if has_content else None)
    are_keys_compared = had_key_prints and ref in graph.key_prints
    state = graph.store.keep(ref)
    traits = write.traits or Traits.NONE
    may_match_others = write.traits != state.traits or Traits.HAS_LISTS in traits
    difference = _difference(state, write)
    _update(state, write, difference, keeps_versions=graph.is_candidate(ref))
    if may_match_others:
        trackers = tracked_keys.trackers(graph, ref)
        before = {key: graph.consumers[key].following for key in followed_before}
        graph.reconsider(ref, write.seen.at)
        for key, following in before.items():
            now = Observation(write.seen.at, "")
            tracked_keys.note_other_keys(graph, graph.consumers[key], following, now, False)
        unaffected = unaffected if tracked_keys.trackers(graph, ref) == trackers else {}

    for key in graph.followers(ref):
        consumer, link = graph.consumers[key], graph.consumers[key].links[ref]
        if difference.verb is None:
            _note_metadata_edit(link, write)
        elif key in unaffected:
            _note_edit_of_other_keys(link, write, difference, is_recorded=unaffected[key])
        else:
            _note_change(consumer, ref, write, difference, is_new=key not in followed_before)
            if not are_keys_compared:
                _doubt_count(consumer, ref)
        if link.change:
            link.late = (*link.late, write.version)[-_MOST_VERSIONS:]
        link.had_content |= write.traits is not None
        consumer.rewrites = 0
        graph.dirty.add(key)
    graph.drop_if_unused(ref)
    return difference.verb


def _is_stored_as_a_number(graph: Graph, ref: SourceRef, write: Write) -> bool:
    """Most sources of the first list are never followed, and then only their version is kept."""
    is_plain = write.is_listed and write.traits == Traits.NONE and not write.fingerprint
    return is_plain and not graph.progress and graph.store.add_listed(ref, write.seen)


def _difference(state: SourceState, write: Write) -> _Difference:
    is_certain = None not in (state.fingerprint, write.fingerprint)
    is_same = is_certain and state.fingerprint == write.fingerprint
    verb: Verb | None = "deleted" if write.traits is None else "created"
    if write.traits is not None and state.traits is not None:
        verb = None if is_same else "updated"
    return _Difference(verb, is_certain, is_same, state.changed_version)


def _update(
    state: SourceState, write: Write, difference: _Difference, keeps_versions: bool
) -> None:
    # In a gap between two lists, even the same content may have gone and come back.
    if difference.verb or write.is_listed:
        is_return = difference.is_same and not write.is_listed
        state.note_change(write.seen, difference.verb, is_return)
        state.was_edited = difference.verb == "updated" and not write.is_listed
    if difference.verb:
        state.epoch, state.aliases = next(_EPOCHS), ()
    elif keeps_versions:
        state.aliases = (*state.aliases, state.version)[-_MOST_VERSIONS:]
    state.version, state.traits = write.version, write.traits
    if write.traits is not None:
        state.fingerprint = write.fingerprint  # a deleted source keeps it, in case it comes back


# The steps of a link


def _begin_count(link: Link, write: Write) -> None:
    """Up to this write the source was as the consumer's entry says."""
    link.edits, link.written_at = 0, 0 if write.is_listed else write.written_at
    link.not_before = write.seen.at if write.is_live else 0


def _doubt_count(consumer: Consumer, ref: SourceRef) -> None:
    """Two edits mean a change and its return only if they were to keys that it follows."""
    link, follow = consumer.links[ref], consumer.following.follows[ref]
    if not follow.follows_all_keys and (link.edits or 0) > 1:
        link.edits = None


def _note_metadata_edit(link: Link, write: Write) -> None:
    link.rewritten_at = write.seen.at
    if write.is_listed:
        link.same_since, link.only_other_keys, link.edits = "", False, None


def _note_edit_of_other_keys(
    link: Link, write: Write, difference: _Difference, is_recorded: bool
) -> None:
    link.rewritten_at = write.seen.at
    link.same_since, link.only_other_keys = link.same_since or difference.same_since, is_recorded


def _note_change(
    consumer: Consumer, ref: SourceRef, write: Write, difference: _Difference, is_new: bool
) -> None:
    """`is_new`: this very write made the source followed."""
    link, verb = consumer.links[ref], difference.verb or "updated"
    link.same_since, link.only_other_keys, link.is_undone = "", False, write.is_undo
    has_other_content = verb != "deleted" and not difference.is_same
    link.edits = None if write.is_listed or link.edits is None else link.edits + has_other_content
    # A label that makes a source followed is evidence only if its content surely changed too.
    if is_new and verb != "created" and not difference.is_certain:
        return
    verbs = list(write.verbs) if verb == "updated" and write.verbs is not None else [verb]
    if verb == "created" and has_other_content and link.had_content and not is_new:
        verbs.insert(0, "updated")
    evidence.note_change(consumer, ref, write.seen, verbs, is_new, difference.is_certain)
