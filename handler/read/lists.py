"""Reads many objects of one kind with a list, where that costs less than a request for each."""

import contextlib
import math
import time
from collections.abc import Set

import msgspec

from core.kube.api import JSON, Api, ApiError, TooLargeError
from core.kube.kinds import Json, Resource

_FEWEST = 6
# A request costs the two ends about as much as this many more objects in a list.
_LISTED_PER_WANTED = 16
_MOST_BYTES = 4 * 1024 * 1024
_REMEMBER_SECONDS = 600


class _Name(msgspec.Struct):
    name: str


class _Named(msgspec.Struct):
    metadata: _Name


_NAMED = msgspec.json.Decoder(_Named)


class Lists:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._sizes: dict[tuple[Resource, str, str], tuple[float, float]] = {}
        """When a list was too long, and how many objects it had. Infinity for too many bytes."""

    def read(
        self, resource: Resource, namespace: str, names: Set[str], accept: str = JSON
    ) -> dict[str, bytes]:
        """Some, all or none of them. The caller gets the rest one by one, and their errors."""
        which, most = (resource, namespace, accept), len(names) * _LISTED_PER_WANTED
        found: dict[str, bytes] = {}
        if len(names) < _FEWEST or self._is_long(which, most):
            return found
        with contextlib.suppress(ApiError):
            try:
                size: float = self._collect(which, names, found)
            except TooLargeError:
                size = math.inf
            if size > most:
                self._remember(which, size)
        return found

    def whole(self, resource: Resource, namespace: str, owners: int) -> list[Json] | None:
        """All of them, or None where a list for each of that many owners costs less."""
        which, most = (resource, namespace, JSON), owners * _LISTED_PER_WANTED
        if owners < _FEWEST or self._is_long(which, most):
            return None
        with contextlib.suppress(ApiError):
            try:
                page = next(
                    self._api.pages(resource, namespace, {"limit": str(most)}, JSON, _MOST_BYTES)
                )
                if not page.metadata.next_page:
                    return list(map(msgspec.json.decode, page.items or ()))
                self._remember(which, most + max(page.metadata.remaining_item_count, 1))
            except TooLargeError:
                self._remember(which, math.inf)
        return None

    def _is_long(self, which: tuple[Resource, str, str], most: int) -> bool:
        noted_at, size = self._sizes.get(which, (-math.inf, 0))
        return size > most and time.monotonic() - noted_at < _REMEMBER_SECONDS

    def _collect(
        self, which: tuple[Resource, str, str], names: Set[str], found: dict[str, bytes]
    ) -> int:
        """Returns how many objects there are."""
        resource, namespace, accept = which
        count = size = 0
        for page in self._api.pages(resource, namespace, None, accept, _MOST_BYTES):
            items = page.items or ()
            found |= {
                name: bytes(item)
                for item in items
                if (name := _NAMED.decode(item).metadata.name) in names
            }
            count, size = count + len(items), size + sum(map(len, items))
            if size > _MOST_BYTES:
                raise TooLargeError
            total = count + page.metadata.remaining_item_count
            if len(found) == len(names) or total > len(names) * _LISTED_PER_WANTED:
                return total
        return count

    def _remember(self, which: tuple[Resource, str, str], size: float) -> None:
        now = time.monotonic()
        recent = {k: v for k, v in self._sizes.copy().items() if now - v[0] < _REMEMBER_SECONDS}
        self._sizes = recent | {which: (now, size)}
