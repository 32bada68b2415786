"""The CloudEvents that Rollcall sends and receives.

An event's type and subject say where to look, and anyone may send those. Its data is private to the
exporter and the handler: it holds what only a watch can know, such as that a deploy came after a
change. The handler reads it only in a signed event, and checks it against the live objects.
"""

from typing import Annotated, Literal, NamedTuple

import msgspec

from core.cloudevents.turn_hint import TurnHint
from core.model.sources import SourceRef, Verb

PREFIX = "dev.rollcall."
WORKLOAD_CHANGED = f"{PREFIX}workload.changed"
NAMESPACE_SYNC = f"{PREFIX}namespace.sync"
WAKE = f"{PREFIX}handler.wake"
"""Asks for nothing. It lets a handler start from zero while the quiet period runs."""
DRY_RUN = "rollcalldryrun"
"""An extension that means ?dry-run=true. A Broker refuses a query, or drops it."""
RESULT = f"{PREFIX}result."


_Time = Annotated[float, msgspec.Meta(ge=0, le=2**35)]


class Seen(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """What the exporter saw of one source, on behalf of one consumer."""

    version: str
    change: Verb | Literal[""] = ""
    """What happened to the source after the exporter first saw this consumer."""
    adopted_late: bool = False
    """The record adopted the source only after that change."""
    carried: bool = False
    """Someone else's new pod template came after that change."""
    deployed_between: bool = False
    """A deploy came between two changes, so pods may have content that the source no longer has."""
    not_before: _Time = 0
    """The earliest moment at which that change can have been made. 0: a watch was not live."""
    turn: TurnHint | None = None
    only_other_keys: bool = False
    """Since its entry, only keys have changed that the consumer did not follow at the time."""
    edits: int | None = None
    """How often its content has changed since the entry. None: a watch did not show all of it."""
    written_at: _Time = 0
    """The API server's time of the first of those edits, or an earlier one."""


class Hint(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """What the exporter knows of one consumer."""

    workload: str
    state: str = ""
    """`Workload.state_id` as the exporter saw it. The rest is believed only while that holds."""
    sources: dict[str, Seen] = {}
    quiet: bool = False
    """The sources had been quiet. If one has changed since, another event will follow."""
    previous_template: str = ""
    """A fingerprint of the pod template before the deploy that carried a change."""
    baseline: str = ""
    """The last record, when another writer has removed or rewound it."""
    contested: bool = False
    """Another writer keeps reverting the record, so it is not put back for its own sake."""
    namespace_version: str = ""
    """Spares the handler a request, if it has just read that version of the Namespace."""
    only_pods: bool = False
    """Its sources are as recorded, so only its last roll needs a look."""
    steady_for: _Time | None = None
    """For how many seconds it has been healthy, or not, without a break."""
    resumed_for: _Time | None = None
    """For how many seconds its rollout has gone on, after it needed a person."""
    shape: str = ""
    """`Workload.shape_id`, which will do for `state` when only the generation has moved."""
    admitted: bool = False
    """Its pod template is what admission made of the open roll's, in the roll's own write."""


class Data(msgspec.Struct, frozen=True, omit_defaults=True):
    consumers: list[Hint] | None = None
    """None: the sender does not know them, and the handler has to look."""
    version: str = ""
    """Of the source in the subject."""


class Event(msgspec.Struct, frozen=True):
    type: str
    subject: str
    data: object = None


class Answer(NamedTuple):
    event_id: str
    status: int
    """0 when there was none."""
    body: bytes = b""
    cause: str = ""
    retry_after: float = 0

    @property
    def accepted(self) -> bool:
        return 200 <= self.status < 300


def about_source(ref: SourceRef, verb: Verb, data: Data | None = None) -> Event:
    return Event(f"{PREFIX}{ref.kind}.{verb}", f"{ref.namespace}/{ref.name}", data)
