"""A freeze, as the annotations of a workload or a namespace ask for it.

`rollcall/freeze` is "true", "false", or the time at which the freeze ends. The end is in the same
annotation so that one which has passed cannot cancel a later freeze. An older Rollcall takes a time
for a malformed value, which also holds restarts.
"""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from core.base import values
from core.base.errors import quoted

FREEZE = "rollcall/freeze"
REASON = "rollcall/freeze-reason"
REASON_LENGTH = 200

# An end after the year 2200 is somebody's way of saying "never".
_LATEST_END = 7_258_118_400


class Freeze(NamedTuple):
    place: str
    """Such as "the namespace"."""
    end: float
    reason: str

    @property
    def until(self) -> float | None:
        return None if self.end == math.inf else self.end

    @property
    def detail(self) -> str:
        return f"{self.place} has {FREEZE}" + (f" ({self.reason})" if self.reason else "")


def end_of(text: str) -> float:
    """When the freeze with this value ends: infinity for "true", and 0 for "false"."""
    if (is_frozen := values.go_bool(text)) is not None:
        return math.inf if is_frozen else 0
    # A time with no zone would end at one moment for the handler and at another for a person.
    if not (end := values.timestamp(text)) or datetime.fromisoformat(text).tzinfo is None:
        raise ValueError(
            f'{quoted(text)} is neither "true" nor "false", nor an end such as 2030-01-31T18:00:00Z'
        )
    return end if end < _LATEST_END else math.inf


def reason_in(annotations: Mapping[str, str]) -> str:
    return " ".join(annotations.get(REASON, "")[:REASON_LENGTH].split())
