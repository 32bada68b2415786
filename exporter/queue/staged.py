"""The change of each staged source, kept up to date from its consumers' records.

The exporter offers turns, and the handler checks each against the live records. That lets the
exporter pass over a consumer that stays silent without knowing why: it offers the next one a turn
as well, and the handler accepts that only if the silent one's patches really are refused.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from core.cloudevents.turn_hint import TurnHint
from core.model.sources import SourceRef
from core.model.workload import WorkloadKey
from core.pacing.change import StagedChange, change_of
from core.pacing.facts import UNKNOWN, Turn, Unknown
from core.pacing.members import Member

# Planning again for each record that arrives would cost the square of the consumers.
_PAUSE_PER_MEMBER = 0.0002
# Up to here, reading each member costs the handler less than listing every kind of workload.
_MOST_NAMED = 10


@dataclass(slots=True)
class _Source:
    members: dict[WorkloadKey, Member] = field(default_factory=dict)
    change: StagedChange | None = None
    offered: frozenset[WorkloadKey] = frozenset()
    is_halted: bool = False
    hint: TurnHint = TurnHint()  # noqa: RUF009 - frozen
    """What all its offers have in common."""
    plans_again_at: float = -math.inf

    def plan(self, ref: SourceRef) -> set[WorkloadKey]:
        """Returns the consumers for which that has changed something."""
        old, was_offered = self.change, self.offered
        new = self.change = change_of(ref, self.members.values())
        self.offered = new.turns
        if is_unsure := bool(new.unranked):
            # The order may still change, so only a turn that is on its way already stands.
            self.offered = frozenset(key for key in new.turns if self.members[key].is_offered)
        # A source that was made again looks like a new content, until the handler has compared it.
        self.is_halted = new.is_halted or (self.is_halted and is_unsure)
        is_few = len(self.members) <= _MOST_NAMED
        self.hint = TurnHint(
            members=tuple(sorted(map(str, self.members))) if is_few else (),
            namespaces=() if is_few else tuple(sorted({key.namespace for key in self.members})),
            unadopted=not all(member.has_entry for member in new.members),
        )
        is_for_all = old is None or old.halt != new.halt
        return set(self.members if is_for_all else was_offered ^ self.offered)


class StagedSources:
    def __init__(self) -> None:
        self._sources: dict[SourceRef, _Source] = {}
        self._memberships: dict[WorkloadKey, tuple[SourceRef, ...]] = {}
        self._outdated: set[SourceRef] = set()

    def note(self, key: WorkloadKey, members: Mapping[SourceRef, Member]) -> None:
        for ref in self._memberships.pop(key, ()):
            if ref not in members:
                del self._sources[ref].members[key]
                self._outdated.add(ref)
        for ref, member in members.items():
            source = self._sources.setdefault(ref, _Source())
            if source.members.get(key) != member:
                source.members[key] = member
                self._outdated.add(ref)
        if members:
            self._memberships[key] = tuple(members)

    def next_due(self) -> float:
        return min((self._sources[ref].plans_again_at for ref in self._outdated), default=math.inf)

    def plan_again(self, now: float) -> set[WorkloadKey]:
        """Returns the consumers for which that has changed something."""
        affected: set[WorkloadKey] = set()
        for ref in [ref for ref in self._outdated if self._sources[ref].plans_again_at <= now]:
            self._outdated.discard(ref)
            source = self._sources[ref]
            if source.members:
                affected |= source.plan(ref)
                source.plans_again_at = now + len(source.members) * _PAUSE_PER_MEMBER
            else:
                del self._sources[ref]
        return affected

    def turn(self, ref: SourceRef, key: WorkloadKey) -> Turn | Unknown:
        source = self._sources.get(ref)
        if source is None or source.change is None:
            return UNKNOWN
        return source.change.turn_of(key)._replace(may_roll=key in source.offered)

    def offer(self, ref: SourceRef, key: WorkloadKey) -> TurnHint | None:
        if key not in self._memberships or (turn := self.turn(ref, key)) is UNKNOWN:
            return None
        common, halted_by = self._sources[ref].hint, turn.halt.roll if turn.halt else ""
        return replace(common, may_roll=turn.may_roll, halted_by=halted_by)

    def halted(self) -> Iterator[SourceRef]:
        return (ref for ref, source in self._sources.items() if source.is_halted)
