"""ConfigMaps and Secrets."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from core.base.logs import log
from core.config.settings import Settings
from core.kube import kinds
from core.kube.api import JSON, METADATA_LIST, Api, ApiError
from core.model.sources import SourceRef, Traits, Verb, settings_of_source, traits_of
from core.model.workload import WorkloadKey
from exporter.cache.observations import KeyPrints
from exporter.cache.source_writes import Write
from exporter.queue.shared import SharedState
from exporter.queue.workqueue import WorkQueue
from exporter.watching.decoding import SOURCE, SourceObject
from exporter.watching.feeds.base import Arrival, BaseFeed

_WHOLE_OBJECTS_PER_PAGE = "25"
_RETRY_SECONDS = 2
# Beyond this, getting the watch back matters more than sparing the handler a doubt.
_PAGE_SECONDS = 5


class Kept(NamedTuple):
    traits: Traits
    fingerprint: bytes | None
    annotations: Mapping[str, str]
    key_prints: Callable[[], KeyPrints] | None = None
    written_at: float = 0


class SourceFeed(BaseFeed[SourceRef, Kept]):
    def __init__(self, api: Api, shared: SharedState, namespace: str, kind: str) -> None:
        super().__init__(shared, namespace)
        self._api = api
        self._kind, self.counted_as = kind, kinds.SOURCES[kind].plural
        if self._settings.webhook_url:
            # No record will tell a label edit from a change, so each source needs a fingerprint.
            self.query = {"limit": _WHOLE_OBJECTS_PER_PAGE}
        else:
            self.list_accept = METADATA_LIST

    def _known(self, queue: WorkQueue) -> Iterable[SourceRef]:
        return queue.index.existing(self._kind, self._namespace)

    def _read(self, item: msgspec.Raw, accept: str) -> tuple[SourceRef, str, Kept] | None:
        return read_source(self._kind, item, accept, self._settings)

    def _read_page(self, items: Sequence[msgspec.Raw]) -> list[tuple[SourceRef, str, Kept]]:
        """A list has no content, so the few sources that need a fingerprint now are read."""
        found = super()._read_page(items)
        with self._shared.reading() as queue:
            unsure = [
                (number, ref, version, kept)
                for number, (ref, version, kept) in enumerate(found)
                if not kept.fingerprint and queue.index.needs_reading(ref, version)
            ]
        deadline = time.monotonic() + _PAGE_SECONDS
        for number, ref, version, kept in unsure:
            if time.monotonic() > deadline:
                break
            with contextlib.suppress(ApiError, msgspec.DecodeError):
                whole = _read_whole(self._api, ref)
                if whole.metadata.resource_version == version:
                    found[number] = (ref, version, kept._replace(fingerprint=whole.fingerprint()))
        return found

    def _apply(
        self, queue: WorkQueue, identity: SourceRef, value: Kept | None, arrival: Arrival
    ) -> Sequence[WorkloadKey] | None:
        return put(queue, identity, arrival, value)


def read_source(
    kind: str, item: msgspec.Raw, accept: str, settings: Settings
) -> tuple[SourceRef, str, Kept] | None:
    found = SOURCE.decode(item)
    metadata = found.metadata
    if not settings.covers(metadata.namespace):
        return None
    traits = traits_of(metadata.annotations or {}, metadata.labels or {}, settings)
    ref = SourceRef(kind, sys.intern(metadata.namespace), metadata.name)
    kept = Kept(traits, None, settings_of_source(metadata.annotations or {}))
    if accept == JSON:
        kept = Kept(
            traits, found.fingerprint(), kept.annotations, found.key_prints, found.written_at
        )
    return ref, metadata.resource_version, kept


def put(
    queue: WorkQueue,
    ref: SourceRef,
    arrival: Arrival,
    kept: Kept | None,
    verbs: Sequence[Verb] | None = None,
) -> Sequence[WorkloadKey] | None:
    """`kept` is None for a deletion. Returns the followers, if its content may have changed."""
    index, settings = queue.index, queue.index.settings
    last_traits = kept.traits if kept else index.source(ref).traits
    is_undo = index.put_annotations(ref, kept.annotations if kept else {})
    write = Write(
        arrival.seen,
        traits=kept.traits if kept else None,
        fingerprint=kept.fingerprint if kept else None,
        verbs=verbs,
        is_listed=arrival.live_since is None,
        is_live=arrival.live_since is not None and arrival.live_since <= arrival.seen.at,
        key_prints=kept.key_prints if kept else None,
        written_at=kept.written_at if kept else 0,
        is_undo=is_undo,
    )
    verb = index.put_source(ref, write)
    if verb is None or arrival.is_first or (verb == "updated" and verbs == []):
        return None
    followers = index.followers(ref)
    if settings.webhook_url:
        wanted = settings.calls_webhook_on(verb)
    else:
        wanted = settings.forward_all and not followers
    left_out = (last_traits or Traits.NONE) & (Traits.IGNORE | Traits.UNSELECTED)
    if wanted and not left_out and index.namespace(ref.namespace).selected:
        queue.forward(ref, verb, arrival.seen.at)
    return followers


def prime_for_ever(api: Api, shared: SharedState) -> None:
    """Fingerprints the listed sources whose label edits might otherwise count as changes."""
    while True:
        ref = shared.take_unprimed()
        with shared.reading() as queue:
            needed = queue.index.needs_priming(ref)
        if not needed:
            continue
        try:
            whole = _read_whole(api, ref)
        except (ApiError, msgspec.DecodeError) as error:
            log.debug("no fingerprint of %s: %s", "/".join(ref), error)
            if isinstance(error, ApiError) and not error.unavailable:
                time.sleep(max(_RETRY_SECONDS, min(error.retry_after, 60)))
                with shared.updating() as queue:
                    queue.index.unprimed[ref] = None
            continue
        version, fingerprint = whole.metadata.resource_version, whole.fingerprint()
        with shared.updating() as queue:
            queue.index.prime(ref, version, fingerprint, whole.key_prints)
        del whole  # no content is kept while this waits


def _read_whole(api: Api, ref: SourceRef) -> SourceObject:
    return SOURCE.decode(api.request("GET", kinds.SOURCES[ref.kind].path(ref.namespace, ref.name)))
