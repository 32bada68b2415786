"""Keys, each with one time at which it is due. Its size follows the keys, not the changes."""

import heapq
import math
from typing import Generic, TypeVar

K = TypeVar("K", bound=tuple[str, ...])


class Timetable(Generic[K]):
    def __init__(self) -> None:
        self._due: dict[K, float] = {}
        self._heap: list[tuple[float, K]] = []

    def __len__(self) -> int:
        return len(self._due)

    def set(self, key: K, due: float) -> None:
        if self._due.get(key) == due:
            return
        self._due[key] = due
        heapq.heappush(self._heap, (due, key))
        if len(self._heap) > 2 * len(self._due) + 64:
            self._heap = sorted((due, key) for key, due in self._due.items())

    def discard(self, key: K) -> None:
        self._due.pop(key, None)

    def next_due(self) -> float:
        while self._heap and self._due.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def pop(self, now: float) -> K | None:
        if self.next_due() > now:
            return None
        key = heapq.heappop(self._heap)[1]
        del self._due[key]
        return key
