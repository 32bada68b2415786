"""Which workloads are announced next: the most urgent, with namespaces taking turns.

A Broker takes any number of events at once, and delivers them in order. So each namespace has only
a few under way, and the rest of its work waits here, where others can pass it.
"""

import enum
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from core.model.workload import WorkloadKey
from exporter.queue.timetable import Timetable

# With no record written for this long, an event is taken to be lost or stuck.
_STALLED_SECONDS = 2.0
# Well above a healthy answer, and far below what a person notices.
_SLOW_SECONDS = 0.25


class Rank(enum.IntEnum):
    ADOPTED_LATE = enum.auto()
    """Perhaps no other exporter saw this change, so even a standby announces it."""
    ROLL = enum.auto()
    """A fresh change, or a deferred roll that has come due."""
    ROUTINE = enum.auto()
    """Adoptions, looks at pods and repeats, however many of those there are."""


@dataclass(eq=False, slots=True)
class Flight:
    """An event that is under way."""

    rank: Rank
    namespace: str
    sent_at: float
    stalls_at: float
    awaited: set[WorkloadKey]
    """Those of its workloads whose records have yet to change."""


class Schedule:
    def __init__(self, concurrency: int, window: int) -> None:
        """`window` is how many events of one rank a namespace may have under way."""
        self._concurrency, self._window = concurrency, window
        self._timers: Timetable[WorkloadKey] = Timetable()
        self._ranks: dict[WorkloadKey, Rank] = {}
        self._ready: dict[Rank, dict[str, dict[WorkloadKey, None]]] = {rank: {} for rank in Rank}
        self._flights: dict[str, list[Flight]] = {}
        self._unanswered: list[Flight] = []

    def review_at(self, key: WorkloadKey, moment: float) -> None:
        self.discard(key)
        if moment < math.inf:
            self._timers.set(key, moment)

    def to_review(self, now: float) -> Iterator[WorkloadKey]:
        while key := self._timers.pop(now):
            yield key

    def add(self, key: WorkloadKey, rank: Rank) -> None:
        """One that is due already keeps its place."""
        if self._ranks.get(key) != rank:
            self.discard(key)
            self._ranks[key] = rank
            self._ready[rank].setdefault(key.namespace, {})[key] = None

    def discard(self, key: WorkloadKey) -> None:
        self._timers.discard(key)
        if rank := self._ranks.pop(key, None):
            namespaces = self._ready[rank]
            del namespaces[key.namespace][key]
            if not namespaces[key.namespace]:
                del namespaces[key.namespace]

    def next_due(self) -> float:
        due = self._timers.next_due()
        for rank, namespaces in self._ready.items():
            for namespace in namespaces:
                if (due := min(due, self._may_send_at(rank, namespace))) == 0:
                    return due
        return due

    def next_turn(self, now: float, leads: bool) -> Collection[WorkloadKey]:
        """All that are due in the namespace whose turn it is, the earliest first."""
        for rank in Rank if leads else (Rank.ADOPTED_LATE,):
            namespaces = self._ready[rank]
            for namespace in namespaces:
                if self._may_send_at(rank, namespace) <= now:
                    keys = namespaces[namespace] = namespaces.pop(namespace)  # behind the others
                    return keys
        return ()

    def sent(self, keys: Iterable[WorkloadKey], now: float) -> Flight:
        awaited = set(keys)
        one = next(iter(awaited))
        flight = Flight(self._ranks[one], one.namespace, now, now + _STALLED_SECONDS, awaited)
        for key in awaited:
            self.discard(key)
        self._flights[one.namespace] = [
            *(other for other in self._flights.get(one.namespace, ()) if other.stalls_at > now),
            flight,
        ]
        self._unanswered.append(flight)
        return flight

    def answered(self, flight: Flight, still_awaited: Iterable[WorkloadKey]) -> None:
        self._unanswered.remove(flight)
        flight.awaited.intersection_update(still_awaited)
        self._drop_finished(flight.namespace)

    def acknowledged(self, key: WorkloadKey, now: float) -> None:
        """Its record has changed. Events sent after its own are still waiting their turn."""
        is_moving = False
        for flight in self._flights.get(key.namespace, ()):
            is_moving |= key in flight.awaited
            flight.awaited.discard(key)
            if is_moving and flight.stalls_at > now:
                flight.stalls_at = now + _STALLED_SECONDS
        if is_moving:
            self._drop_finished(key.namespace)

    def under_way_until(self, key: WorkloadKey) -> float:
        flights = self._flights.get(key.namespace, ())
        return max((each.stalls_at for each in flights if key in each.awaited), default=-math.inf)

    def _drop_finished(self, namespace: str) -> None:
        if flights := [each for each in self._flights.pop(namespace, ()) if each.awaited]:
            self._flights[namespace] = flights

    def _may_send_at(self, rank: Rank, namespace: str) -> float:
        """0 for at once. As in `Turns`, slow posts leave one more for each other namespace."""
        moment, posts = 0.0, self._unanswered
        if len(posts) >= self._concurrency:
            if len(posts) >= 2 * self._concurrency or any(p.namespace == namespace for p in posts):
                return math.inf
            moment = posts[-self._concurrency].sent_at + _SLOW_SECONDS
        stalls = sorted(f.stalls_at for f in self._flights.get(namespace, ()) if f.rank == rank)
        return max(moment, stalls[-self._window]) if len(stalls) >= self._window else moment
