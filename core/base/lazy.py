"""A property that is worked out once for each object.

In Python 3.11, `functools.cached_property` holds one lock for all objects of a class. A slow list
of one workload's pods would then stop the decisions for every other.
"""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached_property(Generic[T]):
    def __init__(self, work_out: Callable[[Any], T]) -> None:
        self._work_out, self._name = work_out, work_out.__name__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        """Of two threads that work it out at once, both get the first one's value."""
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._name, self._work_out(instance))
        return value
