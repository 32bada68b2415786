"""Spares the handler the edits of keys that a consumer does not follow.

For a source with such consumers the cache keeps a fingerprint of each key. An edit that leaves a
consumer's keys as they were sends no event, so its entry goes on naming an older version.
"""

from collections.abc import Callable

from core.following.follow import Follow
from core.following.interest import Following
from core.model.record import Entry
from core.model.sources import SourceRef
from core.model.workload import WorkloadKey
from exporter.cache import evidence
from exporter.cache.graph import Graph
from exporter.cache.observations import Consumer, KeyPrints, Observation, precedes

_ALL = (None, ())


def trackers(graph: Graph, ref: SourceRef) -> dict[WorkloadKey, Follow]:
    """The followers for which an edit of some keys needs no event."""
    follows = {key: graph.consumers[key].following.follows[ref] for key in graph.followers(ref)}
    tracked = {key: follow for key, follow in follows.items() if _counted(follow) != _ALL}
    if tracked and graph.staging(ref) and any(graph.owes(key, ref) for key in follows):
        return tracked  # or a key that is rewritten all the time would hold the stages
    is_wanted = graph.settings.forward_all or graph.wish(ref).on_failure
    return {} if not tracked or is_wanted or graph.staging(ref) else tracked


def unaffected(
    graph: Graph, ref: SourceRef, read: Callable[[], KeyPrints] | None
) -> dict[WorkloadKey, bool]:
    """Notes a new version's keys.

    Returns the trackers whose own are as they were, and for each whether its record has them.
    """
    old = graph.key_prints.pop(ref, None)
    if read is None or not (follows := trackers(graph, ref)):
        return {}
    new = graph.key_prints[ref] = read()
    if old is None:
        return {}
    changed = {name for name, _ in old.items() ^ new.items()}
    return {
        key: _is_recorded(graph, graph.consumers[key], follow)
        for key, follow in follows.items()
        if (changed if follow.keys is None else changed & set(follow.keys)) <= set(follow.ignored)
    }


def note_other_keys(
    graph: Graph, consumer: Consumer, before: Following, seen: Observation, is_listed: bool
) -> None:
    """It may now follow keys whose edits sent no event. A list does not show since when."""
    for ref, follow in consumer.following.follows.items():
        link, old = consumer.links[ref], before.follows.get(ref)
        if old and _counted(old) != _counted(follow) and link.same_since:
            link.same_since, link.edits, changed = "", None, graph.source(ref).changed
            if is_listed or not precedes(changed, seen):
                link.only_other_keys = False
                evidence.note_change(consumer, ref, changed, ["updated"], False, True)


def _is_recorded(graph: Graph, consumer: Consumer, follow: Follow) -> bool:
    entry = consumer.entry(follow.source)
    is_alike = entry is not None and _counted(entry) == _counted(follow)
    return is_alike and not graph.has_changed(consumer, follow.source)


def _counted(of: Follow | Entry) -> object:
    return of.keys, of.ignored
