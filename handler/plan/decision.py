"""What was decided for one workload."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from core.following.markers import Marker
from core.kube.kinds import Json
from core.model.record import Halt, Record, Roll
from core.model.sources import SourceRef
from core.pacing.holds import Hold
from core.pacing.restarts import Restart
from handler.read.compare import SourceChange

Action = Literal[
    "rolled",
    "deferred",
    "notified",
    "adopted",
    "recorded",
    "released",
    "evicting",
    "reloading",
    "unchanged",
    "superseded",
    "skipped",
    "failed",
]


class Notice(NamedTuple):
    """Becomes a Warning Event on the workload."""

    reason: str
    message: str


class Halted(NamedTuple):
    source: SourceRef
    uid: str
    halt: Halt


@dataclass(frozen=True)
class Decision:
    action: Action
    reason: str
    writes: bool = False
    record: Record | None = None
    """What to write. None removes the annotation."""
    changes: tuple[SourceChange, ...] = ()
    restart: Restart | None = None
    markers: tuple[Marker, ...] = ()
    template: Json | None = field(default=None, repr=False)
    roll_id: str = ""
    """The same for every handler that decides on this very roll."""
    hold: Hold | None = None
    """Set when a wait begins, or goes on for another reason."""
    evicts: bool = False
    reloads: bool = False
    notices: tuple[Notice, ...] = ()
    repairs: bool = False
    """The roll is for a workload whose last one failed."""
    ended: tuple[Roll, ...] = ()
    halted: tuple[Halted, ...] = ()
    """The halts that it records for the first time."""
