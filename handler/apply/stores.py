"""Stores the contents of ConfigMaps, and notes what became of each, without holding up a roll.

A content must be stored before a record says so, or a handler that scales to zero would lose it.
But a store can be slow, as behind an admission webhook. So each runs in a thread of its own, all
consumers of a content share it, and they wait for it only briefly. If it is not done by then the
roll goes ahead, its record does not say `stored`, and the exporter asks again.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent import futures
from concurrent.futures import Future
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar

from core.base.errors import RollcallError
from core.base.lazy import cached_property
from core.base.logs import fields, log
from core.base.values import is_later
from core.config.settings import Settings
from core.following.source_lists import ignored_keys
from core.kube.api import METADATA, Api, ApiError
from core.kube.kinds import Json
from core.model import history, sources
from core.model.record import Halt
from core.model.sources import Source
from core.pacing import undoing, undone
from handler.apply import kept
from handler.apply.kept import ATTEMPTS, CONFIG_MAPS, Kept, News, Tell
from handler.plan.undoing import Note
from handler.read.snapshot import Keys

_KEPT_BY_DEFAULT = 10
_REQUEST_SECONDS = 40
_WAIT_SECONDS = 2
_SHARED_SECONDS = 30
_MOST_UNDER_WAY = 32
"""In one namespace. Each holds a content in memory."""
_PASSING = (0, 401, 409, 429, 500, 502, 503, 504)

T = TypeVar("T")


class _Job(NamedTuple):
    started: float
    result: Future[Any]


class Stores:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._shared_api, self._settings = api, settings
        self._lock = threading.Lock()
        self._jobs: dict[Hashable, _Job] = {}
        self._under_way: Counter[str] = Counter()

    @cached_property
    def _api(self) -> Api:
        """Its own client, so that a slow store takes no turn from a roll."""
        return self._shared_api.hurried(_REQUEST_SECONDS, self._settings.concurrency)

    def store(
        self, source: Source, is_whole: bool, keys: Keys, tell: Tell
    ) -> tuple[str, Halt | None]:
        """`Entry.history` and `Entry.rejected`. A source that is not whole is read again."""

        def work() -> tuple[str, Halt | None]:
            try:
                return retried(lambda: self._store(source, is_whole, keys, tell))
            except RollcallError as error:
                tell(News("ContentNotKept", source.ref, source.uid, detail=str(error)))
                if may_pass(error):
                    raise
                return undoing.NOT_STORED, None

        return self._shared((source.uid, source.version), source.ref.namespace, work) or ("", None)

    def note(self, note: Note) -> None:
        ref = note.source

        def work() -> None:
            if found := self._api.get(CONFIG_MAPS, ref.namespace, ref.name, METADATA):
                Kept.read(self._api, ref, found["metadata"]["uid"]).note(note.content, note.applied)

        self._shared(note, ref.namespace, lambda: retried(work))

    def close(self, seconds: float) -> None:
        with self._lock:
            results = [job.result for job in self._jobs.values()]
        futures.wait(results, seconds)

    def _store(
        self, source: Source, is_whole: bool, keys: Keys, tell: Tell
    ) -> tuple[str, Halt | None]:
        # The ConfigMap is read second, so that it is no older than the last revision.
        contents = Kept.read(self._api, source.ref, source.uid)
        contents.repack()
        live = self._api.get(CONFIG_MAPS, source.ref.namespace, source.ref.name)
        if live is None or live["metadata"]["uid"] != source.uid:
            return undoing.NOT_STORED, None
        # A slow handler must not put an older content after a newer one.
        last = contents.revisions[-1].change.version if contents.revisions else ""
        newest = live["metadata"]["resourceVersion"]
        is_between = is_later(source.version, last or "0") and is_later(newest, source.version)
        if is_whole and is_between and undone.content_id(source) != undone.content_of(live).id:
            contents.store(source, ignored_keys(source.annotations), {}, keys, self.now())
        self.bring_up_to_date(contents, live, keys, tell)
        own = undone.content_id(source) if is_whole else contents.revisions[-1].id
        if any(one.id == own and one.change.too_large for one in contents.revisions):
            detail = "it is too large for a ControllerRevision, even when compressed"
            tell(News("ContentNotKept", source.ref, source.uid, detail=detail))
            return undoing.NOT_STORED, None
        return undoing.STORED, history.rejection(contents.revisions, own)

    def bring_up_to_date(self, contents: Kept, live: Json, keys: Keys, tell: Tell) -> None:
        """Stores the live content, and does whatever an undo has left to do."""
        source = sources.from_object(contents.ref, live, self._settings)
        contents.store(source, undone.ignored_in(live), live, keys, self.now())
        if mark := undone.mark_in(live):
            contents.finish_undo(live, mark, tell)
            is_other = contents.revisions[-1].id not in (mark.restored, mark.rejected)
            if is_other and undone.is_guarded(live):
                unchanged = {"resourceVersion": source.version}
                kept.merge(contents.api, live, {"metadata": undone.without_guard() | unchanged})
        contents.trim(self._settings.history or _KEPT_BY_DEFAULT)

    def now(self) -> float:
        return time.time()

    def _shared(self, what: Hashable, namespace: str, work: Callable[[], T]) -> T | None:
        """None if it has failed, or is not done yet."""
        now = time.monotonic()
        with self._lock:
            self._forget_older(now - _SHARED_SECONDS)
            job = self._jobs.get(what)
            if job is None and self._under_way[namespace] < _MOST_UNDER_WAY:
                job = self._jobs[what] = _Job(now, Future())
                self._under_way[namespace] += 1
                threading.Thread(
                    target=self._run, args=(what, namespace, work, job), daemon=True
                ).start()
        if job is None or futures.wait([job.result], job.started + _WAIT_SECONDS - now).not_done:
            return None
        result: T | None = job.result.result()
        return result

    def _run(self, what: Hashable, namespace: str, work: Callable[[], object], job: _Job) -> None:
        result, has_failed = None, True
        try:
            result, has_failed = work(), False
        except RollcallError as error:
            log.warning("history was not written: %s", error, extra=fields(namespace=namespace))
        finally:
            with self._lock:
                self._under_way -= Counter([namespace])
                if has_failed:
                    self._jobs.pop(what, None)
            job.result.set_result(result)

    def _forget_older(self, moment: float) -> None:
        old = takewhile(lambda item: item[1].started < moment, self._jobs.items())
        for what in [what for what, job in old if job.result.done()]:
            del self._jobs[what]


def may_pass(error: RollcallError) -> bool:
    cause = error if isinstance(error, ApiError) else error.__cause__
    return isinstance(cause, ApiError) and cause.status in _PASSING


def retried(work: Callable[[], T]) -> T:
    """Starts over after a conflict."""
    for _ in range(ATTEMPTS - 1):
        try:
            return work()
        except ApiError as error:
            if error.status != 409:
                raise
    return work()
