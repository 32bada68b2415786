"""All that a decision about one workload rests on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from core.cloudevents.events import Hint, Seen
from core.cloudevents.turn_hint import TurnHint
from core.following.interest import Following, Interest
from core.kube.kinds import Json
from core.model.digests import Key
from core.model.ownership import Owners
from core.model.pods import Pod
from core.model.record import Entry, Record, is_sealed
from core.model.sources import Source, SourceRef, version_of
from core.model.workload import Workload, WorkloadKey
from core.pacing.facts import Turn, Unknown
from core.pacing.holds import Peer
from core.pacing.policy import Policy
from core.pacing.staging import Staging
from core.pacing.undoing import Answer, Stored


@dataclass(frozen=True)
class Keys:
    current: Key | None = None
    known: Sequence[Key] = ()
    """All that this process has read, so that entries survive a replacement of the key."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    workload: Workload
    template: Json = field(repr=False)
    created: float = 0
    """When the workload was created, so the earliest that one of its pods can have been."""
    interest: Interest
    following: Following
    policy: Policy
    sources: Mapping[SourceRef, Source | None]
    record: Record | None
    restored: bool = False
    """The record is a copy, since another writer removed or rewound the live one."""
    keys: Keys
    hint: Hint | None = None
    updated: SourceRef | None = None
    """What a sender that knows nothing of this workload says has changed."""
    stagings: Mapping[SourceRef, Staging] = field(default_factory=dict)
    only_pods: bool = False
    """No source was read, since only the last roll needs a look."""
    cannot_defer: bool = False
    """Its record can be written only together with a roll."""
    owners: Owners = field(default_factory=Owners)
    unread: Mapping[SourceRef, Entry] = field(default_factory=dict)
    """Sources that are here without their content, since they cause no roll, and their entries."""
    stored: Mapping[str, Stored] = field(default_factory=dict)
    """By label: the ConfigMaps whose contents are kept."""
    answer: Answer | None = None
    """What has just become of the change for which its last roll failed."""

    @property
    def is_sealed(self) -> bool:
        """Whether a handler wrote the record. Whoever may edit the workload can write one too."""
        return any(self.record and is_sealed(self.record, key) for key in self.keys.known)

    @property
    def has_moved_on(self) -> bool:
        """Whether a source that it follows has been written since the exporter sent its hint."""
        return any(
            (seen := self.seen(ref)) and seen.version != version_of(source)
            for ref, source in self.sources.items()
            if ref in self.following.follows
        )

    def label(self, ref: SourceRef) -> str:
        return ref.label(self.workload.key.namespace)

    def seen(self, ref: SourceRef) -> Seen | None:
        return self.hint.sources.get(self.label(ref)) if self.hint else None


class Lookups(Protocol):
    """Facts about other objects that few decisions need, read only when asked for."""

    def is_new_revision(self, since: float = 0) -> bool:
        """The pod template is not a return to one whose pods may still run."""

    def has_revision(self, template: Json) -> bool: ...

    def revision(self) -> str:
        """The name of the pod template's ReplicaSet or ControllerRevision, if it has one yet."""

    def turn(self, snapshot: Snapshot, ref: SourceRef, offer: TurnHint) -> Turn: ...

    def peer(self, key: WorkloadKey) -> Peer | None: ...

    def is_forbidden_to_start(self, roll_id: str) -> bool:
        """A CronJob's concurrency policy rules out this run for now."""

    def running_pods(self) -> Sequence[Pod] | Unknown: ...

    def failed_pods(self) -> Sequence[Pod]: ...
