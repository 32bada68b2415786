"""How far a staged source's change has got, in words and as JSON."""

from collections.abc import Iterable
from dataclasses import dataclass

from core.base.errors import RollcallError
from core.kube.kinds import Json
from core.model.record import Halt
from core.model.sources import STAGES, SourceRef
from core.model.workload import WorkloadKey
from core.pacing import halts
from core.pacing.change import StagedChange, change_of
from core.pacing.members import Member, Place, member_of
from core.pacing.staging import Staging
from rollcall import targets, terminal
from rollcall.views.survey import Survey
from rollcall.views.verified import followers


@dataclass(frozen=True)
class Staged:
    ref: SourceRef
    change: StagedChange

    @property
    def plan(self) -> StagedChange:
        return self.change

    @property
    def staging(self) -> Staging:
        return self.change.staging

    @property
    def waiting(self) -> list[WorkloadKey]:
        return [member.key for member in self.change.waiting]

    @property
    def in_stage(self) -> list[WorkloadKey]:
        return sorted(member.key for member in self.change.in_stage)

    @property
    def halt(self) -> Halt | None:
        return self.change.halt if self.change.is_halted else None

    @property
    def stage(self) -> str:
        return f"{self.change.stage} of {len(self.change.limits)}"

    @property
    def waits_for(self) -> str:
        if self.staging.malformed:
            return self.staging.malformed
        if halt := self.halt:
            return f"halted, since it broke {halts.culprit(halt, self._culprit(halt))}"
        awaited = self.change.waits_for
        said = f"{self._names(awaited)} must come up, and stay healthy for {self.staging.bake:g}s"
        if delayed := [member for member in awaited if member.place == Place.DELAYED]:
            said += f"; a delay or a window holds {self._names(delayed)}"
        if unranked := self.change.unranked:
            said += f"; Rollcall has yet to record the change on {self._names(unranked)}"
        return said

    def name(self, key: WorkloadKey | str) -> str:
        return targets.name_of(key, self.ref.namespace)

    def report(self) -> Json:
        halt, is_under_way = self.halt, bool(self.waiting)
        return {
            "sizes": str(self.staging.stages),
            "bakeSeconds": self.staging.bake,
            "malformed": self.staging.malformed or None,
            "stage": self.change.stage if is_under_way else None,
            "limits": self.change.limits if is_under_way else (),
            "inStage": list(map(self.name, self.in_stage)),
            "waiting": list(map(self.name, self.waiting)),
            "waitsFor": self.waits_for if is_under_way else None,
            "halt": halt
            and {"workload": self._culprit(halt), "roll": halt.roll, "cause": halt.cause},
        }

    def _culprit(self, halt: Halt) -> str:
        return halt.workload and self.name(halt.workload)

    def _names(self, members: Iterable[Member]) -> str:
        return terminal.listed([self.name(member.key) for member in members])


def staged(survey: Survey, ref: SourceRef, now: float) -> Staged | None:
    """None when it is not staged, or the caller cannot see its consumers.

    It is made of the records that the caller may read, so it names nobody from other namespaces.
    """

    def read() -> Staged | None:
        staging = survey.staging(ref, survey.source(ref))
        try:
            found = members_of(survey, ref, now)
        except RollcallError as error:
            if staging:
                label = ref.label(ref.namespace)
                survey.notes.add(f"the stages of {label} are unknown: {error}")
            return None
        if found:
            return Staged(ref, change_of(ref, found))
        copies = (one.snapshot.stagings.get(ref) for one in followers(survey, ref))
        staging = next(filter(None, copies), staging)
        return Staged(ref, StagedChange(staging)) if staging and staging.has_turns else None

    return survey.once(("staged", ref), read)


def members_of(survey: Survey, ref: SourceRef, now: float) -> list[Member]:
    members = (
        member_of(
            one.live.workload,
            one.snapshot.policy,
            one.snapshot.record,
            one.snapshot.label(ref),
            one.snapshot.stagings.get(ref),
            survey.settings,
            now,
            is_behind=one.condition(ref) == "changed",
        )
        for one in followers(survey, ref)
    )
    return list(filter(None, members))


def describe(staging: Staging) -> str:
    kept = f' (kept, though a write dropped the annotation; {STAGES}: "off" ends them)'
    said = f"{staging.stages}, with a bake of {staging.bake:g}s"
    return staging.malformed or said + kept * staging.is_inherited
