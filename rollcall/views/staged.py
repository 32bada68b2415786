"""How far a staged source's change has got, in words and as JSON. `home` is its namespace."""

from collections.abc import Iterable

from core.kube.kinds import Json
from core.model.sources import STAGES
from core.pacing import halts
from core.pacing.change import StagedChange
from core.pacing.members import Member, Place
from core.pacing.staging import Staging
from rollcall import targets, terminal


def describe(staging: Staging) -> str:
    kept = f' (kept, though a write dropped the annotation; {STAGES}: "off" ends them)'
    said = f"{staging.stages}, with a bake of {staging.bake:g}s"
    return staging.malformed or said + kept * staging.is_inherited


def stage(change: StagedChange) -> str:
    return f"{change.stage} of {len(change.limits)}"


def facts(change: StagedChange, home: str) -> list[list[str]]:
    rows = [["Stages:", describe(change.staging)]]
    if change.waiting and not change.staging.malformed:
        names = terminal.listed(sorted(_names(change.in_stage, home)))
        rows.append(["Stage:", stage(change) + (f": {names}" if names else "")])
        count = terminal.counted(len(change.waiting), "workload")
        rows.append(["Waiting:", f"{count}; {_waits_for(change, home)}"])
    return rows


def report(change: StagedChange, home: str) -> Json:
    halt, is_under_way = change.halt if change.is_halted else None, bool(change.waiting)
    culprit = halt and targets.name_of(halt.workload, home)
    return {
        "sizes": str(change.staging.stages),
        "bakeSeconds": change.staging.bake,
        "malformed": change.staging.malformed or None,
        "stage": change.stage if is_under_way else None,
        "limits": change.limits if is_under_way else (),
        "inStage": sorted(_names(change.in_stage, home)),
        "waiting": _names(change.waiting, home),
        "waitsFor": _waits_for(change, home) if is_under_way else None,
        "halt": halt and {"workload": culprit, "roll": halt.roll, "cause": halt.cause},
    }


def _waits_for(change: StagedChange, home: str) -> str:
    def listed(members: Iterable[Member]) -> str:
        return terminal.listed(_names(members, home))

    if change.staging.malformed:
        return change.staging.malformed
    if change.is_halted and (halt := change.halt):
        return f"halted, since it broke {halts.culprit(halt, targets.name_of(halt.workload, home))}"
    said = f"{listed(change.waits_for)} must come up, and stay healthy for {change.staging.bake:g}s"
    if delayed := [member for member in change.waits_for if member.place == Place.DELAYED]:
        said += f"; a delay or a window holds {listed(delayed)}"
    if change.unranked:
        said += f"; Rollcall has yet to record the change on {listed(change.unranked)}"
    return said


def _names(members: Iterable[Member], home: str) -> list[str]:
    return [targets.name_of(member.key, home) for member in members]
