"""A staged change as a whole: whether it is halted, whose turn it is, and what the rest wait for.

Nothing stores this. It is worked out from the consumers' records, by the exporter to give turns, by
the handler to check one, and by the commands to show it. Two rules hold:

1. Silence is no permission. A consumer that has not recorded the change still counts, and takes
   its turn in order like any other. It never makes a stage larger.
2. Nobody holds a change for good. The rest only ever wait for a halt or for `waits_for`, and the
   ids in `resume_ids` pass both.

For example, with the stages `1,3` and five consumers, `a` has the only turn. Once it has passed,
`b` and `c` have one. If `b` is frozen by then, `c` and `d` do. When three have passed, or nobody is
left who can prove anything, all the rest roll.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from core.model.record import Halt
from core.model.sources import SourceRef
from core.model.workload import WorkloadKey
from core.pacing.facts import Turn
from core.pacing.members import Member, Place
from core.pacing.staging import Staging


@dataclass(frozen=True)
class StagedChange:
    staging: Staging
    members: Sequence[Member] = ()
    """In the order of their turns."""
    stage: int = 1
    limits: tuple[int, ...] = ()
    """How many consumers have the change after each stage."""
    turns: frozenset[WorkloadKey] = frozenset()
    bake: float = 0
    """For those whose turn it is. Nothing waits for the last stage, so only undo gives it one."""
    waits_for: Sequence[Member] = ()
    """Those that have to pass before others get a turn. Empty in a halt."""
    halts: Sequence[Halt] = ()
    """All that stand, one for each failed roll."""

    @property
    def halt(self) -> Halt | None:
        """It may name a workload of any namespace. `halts.seen_from` says who may be told."""
        return self.halts[0] if self.halts else None

    @property
    def resume_ids(self) -> list[str]:
        """What `rollcall/resume` has to list for the change to go on."""
        return [halt.roll for halt in self.halts] or [one.wait_id for one in self.waits_for]

    @property
    def waiting(self) -> list[Member]:
        """Those that owe the change and have no turn."""
        return [one for one in self.members if one.owes and one.key not in self.turns]

    @property
    def in_stage(self) -> list[Member]:
        started = ("rolling", "failed")
        return [one for one in self.members if one.state in started or one.key in self.turns]

    @property
    def unranked(self) -> list[Member]:
        """Those that have yet to say what they can prove, which may change the order."""
        return [
            one
            for one in self.members
            if one.owes and not one.is_refused
            if one.state == "unrecorded" or (one.halt and not self.halt)
        ]

    @property
    def is_halted(self) -> bool:
        """A failure that nobody waits behind halts nothing."""
        return self.halt is not None and any(one.owes for one in self.members)

    def turn_of(self, key: WorkloadKey) -> Turn:
        return Turn(key in self.turns, self.halt, self.bake)


def change_of(ref: SourceRef, members: Collection[Member]) -> StagedChange:
    """There has to be at least one member."""
    # Where they go by their own copies of the annotations, the source's own tenant is believed.
    staging = min(
        members, key=lambda m: (m.staging.is_inherited, m.key.namespace != ref.namespace, m.key)
    ).staging
    owing = {member.key for member in members if member.owes}
    ordered = sorted(
        (m._replace(place=max(m.place, Place.HELD)) if owing & {*m.after} else m for m in members),
        key=lambda member: (not member.is_offered, member.order),
    )
    passed = _count_passed(ordered, staging)
    limits = tuple(staging.stages.limits(len(ordered)))
    stage = min(sum(limit <= passed for limit in limits), len(limits) - 1)
    if halting := _halts(ordered, staging):
        return StagedChange(staging, ordered, stage + 1, limits, halts=halting)

    room = limits[stage] - passed if limits[stage] < len(ordered) else None
    turns, awaited = _turns(ordered, staging, room)
    is_last = not awaited or owing <= {member.key for member in awaited}
    return StagedChange(
        staging,
        ordered,
        stage + 1,
        limits,
        turns=frozenset(member.key for member in turns),
        bake=0 if is_last and not staging.undoes else staging.bake,
        waits_for=() if is_last else awaited,
    )


def stages_ahead(ref: SourceRef, members: Collection[Member]) -> Iterator[list[Member]]:
    """Who would be in each stage from now on, if every stage passed."""
    left = {member.key: member for member in members}
    while left and (change := change_of(ref, left.values())).turns:
        yield [member for member in change.members if member.key in change.turns]
        left |= {key: left[key]._replace(state="passed") for key in change.turns}


def _counts(member: Member, staging: Staging) -> bool:
    """Whether the others wait for it. If not, it keeps its turn but takes no place in the stage."""
    return not (member.is_refused or staging.resumed & {member.wait_id, member.roll})


def _count_passed(members: Sequence[Member], staging: Staging) -> int:
    """How many have passed the content that the next in line owe."""
    passed = Counter(
        member.content
        for member in members
        if member.state == "passed"
        or member.roll in staging.resumed
        or (member.has_succeeded and member.wait_id in staging.resumed)
    )
    owing = [member for member in members if member.owes]
    # With tracked keys they may owe different contents, and the one least proved sets the pace.
    recorded = [member for member in owing if member.content]
    provers = [member for member in recorded if member.place < Place.HELD]
    if recorded:
        return min(passed[member.content] for member in provers or recorded)
    live = (m.content for m in members if m.follows_all_keys and not m.owes)
    return passed[next(live, "")] if owing else passed.total()


def _halts(members: Sequence[Member], staging: Staging) -> list[Halt]:
    """The failures that nothing has lifted, by their own records or by copies.

    The one with most copies comes first, so that a second failure rewrites no record.
    """
    # One that owes the change again is getting a fix, perhaps in keys that only it follows.
    mended = [member for member in members if member.has_succeeded or member.state == "waiting"]
    lifted = {name for m in mended for name in (m.uid, m.roll, str(m.key)) if name}
    found = [
        halt
        for member in members
        if (halt := member.halt) and halt.roll not in staging.resumed
        if lifted.isdisjoint((halt.uid or halt.workload, halt.roll))
    ]
    fullest = {halt.roll: halt for halt in sorted(found, key=lambda halt: bool(halt.workload))}
    copies = Counter(halt.roll for halt in found)
    return sorted(fullest.values(), key=lambda halt: (-copies[halt.roll], halt.roll))


def _turns(
    members: Sequence[Member], staging: Staging, room: int | None
) -> tuple[list[Member], list[Member]]:
    """Who may roll, and who has to pass before more may. `room` is None in the last stage."""
    owing = [member for member in members if member.owes]
    awaited = [m for m in members if m.state == "rolling" and _counts(m, staging)]
    turns = [member for member in owing if member.place == Place.REPAIR]
    awaited += [member for member in turns if _counts(member, staging)]
    # Repairs go alone, so that a fix that fails too harms nobody new.
    if any(member.place == Place.REPAIR for member in awaited):
        return turns, awaited
    if room is None:
        return owing, []
    for member in owing:
        if Place.REPAIR < member.place < Place.HELD and len(awaited) < room:
            turns.append(member)
            awaited += [member] if _counts(member, staging) else []
    return (turns, awaited) if awaited else (owing, [])
