"""The plan of each staged source, kept up to date from its consumers' records."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from core.cloudevents.turn_hint import TurnHint
from core.model.sources import SourceRef
from core.model.workload import WorkloadKey
from core.pacing import stages
from core.pacing.facts import UNKNOWN, Turn, Unknown
from core.pacing.stages import Member, Plan
from core.pacing.staging import Staging

# Planning again for each record that arrives would cost the square of the consumers.
_PAUSE_PER_MEMBER = 0.0002
_MOST_NAMED = 50


@dataclass(slots=True)
class _Source:
    staging: Staging
    members: dict[WorkloadKey, Member] = field(default_factory=dict)
    plan: Plan | None = None
    offer: TurnHint = TurnHint()  # noqa: RUF009 - frozen
    """What all its offers have in common."""
    plans_again_at: float = -math.inf


class StagedSources:
    def __init__(self) -> None:
        self._sources: dict[SourceRef, _Source] = {}
        self._memberships: dict[WorkloadKey, tuple[SourceRef, ...]] = {}
        self._outdated: set[SourceRef] = set()

    def note(self, key: WorkloadKey, members: Mapping[SourceRef, tuple[Member, Staging]]) -> None:
        for ref in self._memberships.pop(key, ()):
            if ref not in members:
                del self._sources[ref].members[key]
                self._outdated.add(ref)
        for ref, (member, staging) in members.items():
            source = self._sources.setdefault(ref, _Source(staging))
            if (source.members.get(key), source.staging) != (member, staging):
                source.members[key], source.staging = member, staging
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
            if not source.members:
                del self._sources[ref]
                continue
            old, new = source.plan, stages.plan_of(source.members.values(), source.staging)
            source.plan, source.offer = new, _common_offer(source.members)
            source.plans_again_at = now + len(source.members) * _PAUSE_PER_MEMBER
            is_for_all = old is None or old.halt != new.halt
            affected.update(source.members if is_for_all or not old else old.turns ^ new.turns)
        return affected

    def turn(self, ref: SourceRef, key: WorkloadKey) -> Turn | Unknown:
        source = self._sources.get(ref)
        return source.plan.turn_of(key) if source and source.plan else UNKNOWN

    def offer(self, ref: SourceRef, key: WorkloadKey) -> TurnHint | None:
        if key not in self._memberships or (turn := self.turn(ref, key)) is UNKNOWN:
            return None
        common, halted_by = self._sources[ref].offer, turn.halt.roll if turn.halt else ""
        return TurnHint(turn.may_roll, halted_by, common.unwritable, common.namespaces)

    def halted(self) -> Iterator[SourceRef]:
        for ref, source in self._sources.items():
            if source.plan and source.plan.halt and source.plan.waiting:
                yield ref


def _common_offer(members: Mapping[WorkloadKey, Member]) -> TurnHint:
    unwritable = sorted(str(key) for key, member in members.items() if member.state == "unwritable")
    namespaces = sorted({key.namespace for key in members})
    return TurnHint(unwritable=tuple(unwritable[:_MOST_NAMED]), namespaces=tuple(namespaces))
