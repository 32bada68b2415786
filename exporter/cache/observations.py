"""What the exporter remembers of sources and consumers, and how it orders what it saw."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from core.following.interest import NO_INTEREST, Following, Interest
from core.model.record import Entry, Record
from core.model.sources import ABSENT, SourceRef, Traits, Verb
from core.model.workload import Workload
from core.pacing.facts import Watched
from core.pacing.policy import Policy

NEVER = float("-inf")
# Two watches deliver writes that were milliseconds apart in either order. No pod starts this fast.
_OVERTAKING_SECONDS = 0.25
_MOST_DIGITS = 40

KeyPrints = Mapping[str, bytes]
"""A fingerprint of each key of a source."""


class Observation(NamedTuple):
    at: float
    version: str


def precedes(source: Observation, workload: Observation) -> bool:
    """Whether the source was written before the workload.

    The order of arrival decides. Kubernetes promises no order between the resourceVersions of two
    kinds, though they have one wherever a single etcd holds both. So they only overrule it towards
    a restart, or to settle a near tie.
    """
    if not _are_numbered(source, workload):
        return source.at <= workload.at
    earlier = int(source.version) < int(workload.version)
    return earlier and source.at <= workload.at + _OVERTAKING_SECONDS


def surely_follows(source: Observation, workload: Observation) -> bool:
    """Whether the source came later by arrival and, if they are numbers, by resourceVersion."""
    is_older = _are_numbered(source, workload) and int(source.version) < int(workload.version)
    return source.at > workload.at and not is_older


def is_written_after(source: Observation, workload: Observation) -> bool:
    """By resourceVersion alone, for when the order of arrival says nothing."""
    return _are_numbered(source, workload) and int(source.version) > int(workload.version)


def _are_numbered(*observations: Observation) -> bool:
    return all(_is_number(observation.version) for observation in observations)


def _is_number(version: str) -> bool:
    """Whoever may edit a workload chooses the versions in its record."""
    return version.isascii() and version.isdecimal() and len(version) <= _MOST_DIGITS


@dataclass(slots=True)
class SourceState:
    """One for every source in scope, so it holds as little as it can."""

    version: str = ABSENT
    traits: Traits | None = None
    """None while it does not exist."""
    fingerprint: bytes | None = None
    epoch: int = 0
    """Changes whenever the content may have."""
    changed_at: float = NEVER
    changed_version: str = ""
    aliases: tuple[str, ...] = ()
    """Earlier versions that had this content."""
    last_life: tuple[Observation, Observation] | None = None
    """If it was deleted and made again as it was: when this content first came, and went."""
    was_edited: bool = False
    """Its last change was an edit that a watch showed."""

    @property
    def changed(self) -> Observation:
        return Observation(self.changed_at, self.changed_version)

    def is_same_as(self, version: str, since: str = "") -> bool:
        """Whether that version had today's content, or all of it that is unchanged `since`.

        However often it is rewritten: the resourceVersions of one kind rise with each write.
        """
        if version == self.version or version in self.aliases:
            return True
        versions = (since or self.changed_version, version, self.version)
        return all(map(_is_number, versions)) and sorted(versions, key=int) == list(versions)

    def note_change(self, seen: Observation, verb: Verb | None, is_return: bool) -> None:
        if verb == "deleted":
            self.last_life = (self.changed, seen) if seen.version else None
        elif not is_return:
            self.last_life = None
        self.changed_at, self.changed_version = seen


@dataclass(slots=True)
class Link:
    """One consumer following one source."""

    since: Observation
    had_content: bool
    touched_at: float = NEVER
    is_undone: bool = False
    """The source's last change was an automatic undo."""
    change: Verb | Literal[""] = ""
    """Evidence, kept until the record shows that it was weighed."""
    late: tuple[str, ...] = ()
    """The versions that came with or after that change."""
    changed: Observation | None = None
    """The first such change."""
    not_before: float = 0
    """The earliest moment at which that can have been made. 0: unknown."""
    written_at: float = 0
    """The same by the API server's clock."""
    edits: int | None = None
    """How often its content has changed since it was as recorded. None: unknown."""
    changed_again: bool = False
    is_sure: bool = False
    """The evidence is no mere doubt about content or order."""
    matched: tuple[str, int] | None = None
    """An entry's version, and the epoch in which it was known to be current."""
    rewritten_at: float = NEVER
    """When the source was last written with no change that matters to this consumer."""
    same_since: str = ""
    """With tracked keys: the first version that had them as they are, if others changed since."""
    only_other_keys: bool = False
    """Its entry was not brought up to date for those others."""

    def drop_evidence(self) -> None:
        self.change, self.late, self.changed, self.changed_again = "", (), None, False
        self.is_sure, self.not_before, self.written_at, self.edits = False, 0, 0, None


class Position(NamedTuple):
    """A write that a workload watch showed as it happened."""

    seen: Observation
    live_since: float
    """Since when that watch had been caught up."""

    def is_after(self, source: Observation) -> bool:
        return self.live_since <= source.at and precedes(source, self.seen)


class Deploy(NamedTuple):
    """Someone else's new pod template."""

    not_before: Position
    """Its own. If a list or a replay showed it, the last one before the gap."""
    replaced: str
    """The template before it."""


@dataclass(slots=True)
class Consumer:
    """A workload that asks for something, or still has a record."""

    workload: Workload
    interest: Interest = NO_INTEREST
    following: Following = Following({}, (), "")  # noqa: RUF009 - frozen
    policy: Policy = Policy()  # noqa: RUF009 - frozen
    in_scope: bool = True
    candidates: tuple[SourceRef, ...] = ()
    """The sources whose creation, deletion or labels can change what it follows."""
    links: dict[SourceRef, Link] = field(default_factory=dict)
    record: Record | None = None
    """The newest that was seen, whether or not the workload still has it."""
    record_lost: bool = False
    record_seen_at: float = NEVER
    reverts: float = 0
    contested_until: float | None = None
    """When to try again to restore a record that another writer keeps reverting."""
    too_new: bool = False
    templates: tuple[str, ...] = ()
    deploys: tuple[Deploy, ...] = ()
    """The last few, since a roll or a return to an earlier template."""
    retemplated: Observation | None = None
    """Someone else's last change of the pod template, new revision or not."""
    admitted: str = ""
    """What admission made of the open roll's pod template, until the record says so."""
    rewrites: int = 0
    """How often since its last edit a record has come without a source that it follows."""
    told: object = None
    """The last thing said that no record will acknowledge."""
    finished_rolls: int = 0
    watched: Watched = Watched()  # noqa: RUF009 - frozen

    def entry(self, ref: SourceRef) -> Entry | None:
        label = ref.label(self.workload.key.namespace)
        return self.record.sources.get(label) if self.record else None
