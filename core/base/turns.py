"""Shares a number of turns among namespaces, so that a busy or slow one delays no other.

A plain semaphore serves callers in order, so one namespace with a thousand requests, or with an
admission webhook that hangs, would make all others wait. Here each namespace has a queue of its
own, and a free turn goes to the one that holds the fewest.

With a limit of 2, say `shop` holds both turns and has 100 requests waiting. A request of `blog`
gets the next turn that is given back. If the two of `shop` hang, `blog` gets a third after 0.25 s.
"""

import itertools
import math
import threading
import time
from collections import deque
from dataclasses import dataclass, field

# Well above a healthy request, and far below what a person notices.
_SLOW_SECONDS = 0.25


@dataclass(eq=False, slots=True)
class Turn:
    namespace: str
    since: float = math.inf
    granted: "threading.Lock" = field(default_factory=threading.Lock)


class Turns:
    """Safe to share between threads.

    A turn cannot be taken back. So while all are held and some are slow, a namespace that holds
    none gets one more, up to twice the limit in all.
    """

    def __init__(self, limit: int, per_namespace: int | None = None) -> None:
        self._limit, self._share = limit, per_namespace or limit
        self._lock = threading.Lock()
        self._held: dict[str, list[Turn]] = {}
        self._count = 0
        self._waiting: dict[str, deque[Turn]] = {}

    def take(self, namespace: str, patience: float = math.inf) -> Turn | None:
        """None if there was no turn within `patience` seconds."""
        turn, deadline = Turn(namespace), time.monotonic() + patience
        turn.granted.acquire()
        with self._lock:
            self._waiting.setdefault(namespace, deque()).append(turn)
            self._grant()
        while not turn.granted.acquire(timeout=min(_SLOW_SECONDS, patience)):
            with self._lock:
                self._grant()
                if turn.since == math.inf and time.monotonic() >= deadline:
                    self._waiting[namespace].remove(turn)
                    if not self._waiting[namespace]:
                        del self._waiting[namespace]
                    return None
        return turn

    def give_back(self, turn: Turn | None) -> None:
        if turn is None:
            return
        with self._lock:
            self._held[turn.namespace].remove(turn)
            self._count -= 1
            if not self._held[turn.namespace]:
                del self._held[turn.namespace]
            self._grant()

    def _grant(self) -> None:
        while self._waiting and self._count < 2 * self._limit:
            namespace, now = min(self._waiting, key=self._holds), time.monotonic()
            if not self._has_room(self._holds(namespace), now):
                return
            queue = self._waiting.pop(namespace)
            turn = queue.popleft()
            if queue:
                self._waiting[namespace] = queue  # behind the others
            turn.since = now
            self._held.setdefault(namespace, []).append(turn)
            self._count += 1
            turn.granted.release()

    def _holds(self, namespace: str) -> int:
        return len(self._held.get(namespace, ()))

    def _has_room(self, holds: int, now: float) -> bool:
        if self._count < self._limit:
            return holds < self._share
        held = itertools.chain.from_iterable(self._held.values())
        return not holds and sum(now - turn.since < _SLOW_SECONDS for turn in held) < self._limit
