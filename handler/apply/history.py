"""Keeps the last contents of followed ConfigMaps, for `rollcall history` and `rollcall undo`."""

import functools
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace

from core.base.errors import RollcallError
from core.config.settings import Settings
from core.kube import kinds
from core.kube.api import Api, ApiError
from core.model import sources
from core.model.sources import Source
from handler.apply.kept import Kept
from handler.read.snapshot import Keys, Snapshot

_REQUEST_SECONDS = 10
_PAUSES = (0, 1, 2, 4, 8, 16)
"""Before each further attempt. They end before Knative would take an idle handler away."""
_PASSING = (0, 409, 429, 500, 502, 503, 504)
_RETRY_SECONDS = 30
_MOST_REMEMBERED = 10_000
_MOST_BYTES_WAITING = 32 * 1024 * 1024


class History:
    """`later` runs a store in the background, one at a time, and reports why it failed."""

    def __init__(
        self, api: Api, settings: Settings, later: Callable[[Callable[[], str]], None]
    ) -> None:
        # Its own client, so that a slow store takes no turn from a roll.
        self._api = api.hurried(_REQUEST_SECONDS)
        self._settings, self._later = settings, later
        self._lock = threading.Lock()
        self._offered: OrderedDict[tuple[str, str], float] = OrderedDict()
        """By uid and version: from when on it may be offered again."""
        self._bytes_waiting = 0

    def offer(self, snapshot: Snapshot) -> None:
        """Returns at once. All consumers of one content share one store."""
        recorded = snapshot.record.sources if snapshot.record and snapshot.record.history else {}
        for ref in snapshot.following.follows:
            source, entry = snapshot.sources[ref], recorded.get(snapshot.label(ref))
            if source and ref.kind == kinds.CONFIGMAP:
                self._offer(source, is_known=bool(entry and entry.version == source.version))

    def _offer(self, source: Source, is_known: bool) -> None:
        """`is_known`: some handler was offered it before, so only a failure calls for more."""
        key, size = (source.uid, source.version), sum(map(len, source.data.values()))
        with self._lock:
            again_at = self._offered.get(key, float("inf") if is_known else 0)
            if time.monotonic() < again_at:
                return
            self._offered[key] = float("inf")
            if len(self._offered) > _MOST_REMEMBERED:
                self._offered.popitem(last=False)
            if self._bytes_waiting + size > _MOST_BYTES_WAITING:
                source, size = replace(source, version="", data={}), 0  # it is read again
            self._bytes_waiting += size
        self._later(functools.partial(self._store_offered, key, source, size, 0))

    def _store_offered(self, key: tuple[str, str], source: Source, size: int, tries: int) -> str:
        is_over = True
        try:
            self._store(source)
        except RollcallError as error:
            if isinstance(error, ApiError) and error.status in _PASSING and tries < len(_PAUSES):
                # Not by sleeping, which would hold up the stores of other namespaces.
                again = functools.partial(self._store_offered, key, source, size, tries + 1)
                timer = threading.Timer(_PAUSES[tries], self._later, [again])
                timer.daemon, is_over = True, False
                timer.start()
                return ""
            with self._lock:
                self._offered[key] = time.monotonic() + _RETRY_SECONDS
            return f"{source.ref.label('')}: {error}"
        finally:
            with self._lock:
                self._bytes_waiting -= size if is_over else 0
        return ""

    def _store(self, source: Source) -> None:
        ref = source.ref
        kept = Kept.read(self._api, ref, source.uid)
        if live := self._api.get(kinds.SOURCES[ref.kind], ref.namespace, ref.name):
            current = sources.from_object(ref, live, self._settings)
            kept.store(current, (), live, Keys(), time.time())
            kept.trim(self._settings.history)
