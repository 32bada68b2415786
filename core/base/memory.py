"""Keeps the programs small."""

import functools
import gc
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeVar, cast

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
_LARGE_BLOCK = 256 * 1024
_OBJECTS_PER_COLLECTION = 20_000


def tune_malloc() -> None:
    """Stops glibc from keeping, for each thread, as much memory as that thread ever used at once.

    Call it before the first thread starts.
    """
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BLOCK)
        mallopt(_M_ARENA_MAX, 1)


def collect_less_often() -> None:
    """Decoded JSON is many small objects with no cycles, and each 700 would start a collection."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)


def shared(value: V) -> V:
    """One copy of a value that the exporter keeps for every workload, where most are alike."""
    return cast(V, _first_copy(value))


def shared_mapping(pairs: Iterable[tuple[K, V]]) -> Mapping[K, V]:
    return _mapping(tuple(pairs))


@functools.lru_cache(maxsize=512, typed=True)
def _first_copy(value: Hashable) -> Hashable:
    return value


@functools.lru_cache(maxsize=128)
def _mapping(pairs: tuple[tuple[Any, Any], ...]) -> Mapping[Any, Any]:
    return dict(pairs)
