"""When an exporter could not see writes in order, going by the requests that reach the proxy."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

# A watch that has run its time is asked for again at once. One that takes longer has a gap.
_PROMPT_SECONDS = 1
# The two seconds in which an exporter takes what comes for a replay, and one for a busy machine.
_CATCH_UP_SECONDS = 3


@dataclass
class _Watch:
    gaps: list[tuple[float, float]] = field(default_factory=list)
    closed_at: float = math.inf
    setbacks: int = 0
    """Requests and mishaps since it was last open."""


class Gaps:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._watches: dict[tuple[str, str], _Watch] = defaultdict(_Watch)
        """By exporter and path."""

    def asked(self, exporter: str, path: str) -> None:
        """For a list or a watch."""
        with self._lock:
            self._close(self._watches[exporter, path])

    def opened(self, exporter: str, path: str) -> None:
        with self._lock:
            watch, now = self._watches[exporter, path], self._clock()
            if watch.setbacks > 1 or now - watch.closed_at > _PROMPT_SECONDS:
                watch.gaps.append((watch.closed_at, now + _CATCH_UP_SECONDS))
            watch.closed_at, watch.setbacks = math.inf, 0

    @contextmanager
    def breaking(self, exporters: Collection[str]) -> Iterator[None]:
        """Around a mishap that may end or stall any of their watches."""
        self._close_all(exporters)
        yield
        self._close_all(exporters)

    def overlap(self, paths: Collection[str], start: float, end: float) -> bool:
        with self._lock:
            return any(
                since <= end and start <= until
                for (_, path), watch in self._watches.items()
                if path in paths
                for since, until in (*watch.gaps, (watch.closed_at, math.inf))
            )

    def _close_all(self, exporters: Collection[str]) -> None:
        with self._lock:
            for (exporter, _), watch in self._watches.items():
                if exporter in exporters:
                    self._close(watch)

    def _close(self, watch: _Watch) -> None:
        watch.closed_at = min(watch.closed_at, self._clock())
        watch.setbacks += 1
