"""What `need_of` may ask about beyond the workload and its record.

The handler answers from live objects, the exporter from its cache, and the commands from what they
may read. Each is asked only when the answer matters, since it may cost a request.
"""

import enum
from collections.abc import Sequence
from typing import Final, NamedTuple, Protocol

from core.model.pods import Pod
from core.model.record import Halt, Record
from core.model.workload import WorkloadKey
from core.pacing.holds import Hold, Peer
from core.pacing.staging import Staging


class Unknown(enum.Enum):
    UNKNOWN = enum.auto()


UNKNOWN: Final = Unknown.UNKNOWN


class Watched(NamedTuple):
    """What only a watch of the workload can tell. A time of 0 is unknown, or never."""

    is_healthy: bool = True
    since: float = 0
    """It has been that way without a break."""
    flipped_at: float = 0
    """When that was last seen to change."""
    resumed_at: float = 0
    """When its rollout last stopped needing a person."""
    looked_at: float = 0
    """When the handler was last asked to look at its pods."""


class Turn(NamedTuple):
    """What one staged source allows one of its consumers."""

    may_roll: bool = False
    halt: Halt | None = None
    bake: float = 0


class Facts(Protocol):
    def peer(self, key: WorkloadKey) -> Peer | None: ...

    def pods(self) -> Sequence[Pod] | Unknown: ...

    def failed_pods(self) -> Sequence[Pod]:
        """Those in the phase Failed, which `pods` leaves out."""

    def watched(self) -> Watched: ...

    def unusable(self, written: Record, now: float) -> Hold | Unknown | None:
        """For something that new pods need, and that is missing or invalid."""

    def is_job_active(self) -> bool | Unknown:
        """A CronJob's concurrency policy rules out another run for now."""

    def limit_hold(self, repairs: bool) -> Hold | Unknown | None:
        """From the limits that all workloads share."""

    def staging(self, label: str) -> Staging | None: ...

    def turn(self, label: str) -> Turn | Unknown: ...
