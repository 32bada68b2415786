"""What a change would do: the handler's own decision, on a change that is made up."""

import dataclasses
import time
from typing import NamedTuple

from msgspec.structs import replace

from core.base import values
from core.cloudevents.events import Hint, Seen
from core.kube.kinds import Json
from core.model import record
from core.model.progress import progress_of
from core.model.sources import Source, SourceRef, Verb
from core.pacing import stages
from core.pacing.stages import Member
from core.pacing.staging import Staging
from handler.plan.decide import decide
from handler.plan.decision import Decision
from handler.read.reader import Live
from handler.read.snapshot import Snapshot
from rollcall.views.facts import SurveyLookups
from rollcall.views.survey import Survey
from rollcall.views.verified import followers

_VERBS: tuple[Verb, ...] = ("updated", "created", "deleted")


class Forecast(NamedTuple):
    outcome: str
    """restarts, waits, goes stale, notifies or nothing."""
    detail: str
    until: float | None = None

    def __str__(self) -> str:
        until = f", until {values.rfc3339(self.until)}" if self.until else ""
        return f"{self.outcome}: {self.detail}{until}"

    def report(self) -> Json:
        return self._asdict() | {"until": values.rfc3339(self.until) if self.until else None}


def forecast(survey: Survey, live: Live, snapshot: Snapshot, ref: SourceRef) -> Forecast:
    """If the content that the workload follows in `ref` changed now, and its turn had come."""
    if survey.installation.only_calls_webhook:
        return Forecast("notifies", "--webhook-url is called, and nothing restarts")
    malformed = {one: staging for one, staging in snapshot.stagings.items() if staging.malformed}
    decision = _decide(survey, live, dataclasses.replace(snapshot, stagings=malformed), ref)
    if decision.hold:
        return Forecast("waits", decision.hold.detail, decision.hold.until)
    if decision.action == "notified":
        return Forecast("notifies", "its action is notify, so nothing restarts")
    if not decision.restart:
        return Forecast(
            "nothing", "it is suspended" if live.workload.is_suspended else decision.reason
        )
    metadata = live.object["metadata"] | {"generation": live.workload.generation + 1}
    patched = progress_of(live.workload.kind, live.object | {"metadata": metadata})
    if decision.restart.changes_template and patched.phase == "stale":
        return Forecast("goes stale", f"it is patched, but {patched.detail}")
    return Forecast("restarts", decision.restart.description)


def stages_ahead(survey: Survey, ref: SourceRef, staging: Staging) -> list[list[Member]]:
    """Who would be in each stage if `ref` changed now, every stage passed, and no hold ended."""
    members = {}
    for one in followers(survey, ref):
        written, key = _decide(survey, one.live, one.snapshot, ref).record, one.live.workload.key
        if written and written.pending and written.pending.rank:
            members[key] = Member(
                key, "waiting", written.pending.rank, one.snapshot.policy.is_canary
            )
    ahead = []
    while members and (turns := stages.plan_of(members.values(), staging).turns):
        ahead.append(sorted((members[key] for key in turns), key=lambda member: member.order))
        members |= {key: members[key]._replace(state="passed", roll="made up") for key in turns}
    return ahead


def _decide(survey: Survey, live: Live, snapshot: Snapshot, ref: SourceRef) -> Decision:
    made_up = {
        one: Source(one, "", data=dict.fromkeys(f.use.required_keys if f.use else (), b""))
        if one == ref or one in survey.hidden or snapshot.sources[one]
        else None
        for one, f in snapshot.following.follows.items()
    }
    verb = next(filter(snapshot.following.follows[ref].rolls_on, _VERBS), _VERBS[0])
    before = snapshot.record or record.blank(snapshot.workload.uid)
    before = replace(before, restart=snapshot.policy.restart)
    trial = dataclasses.replace(
        snapshot,
        sources=made_up,
        record=replace(before, sources={}, pending=None, patterns="", before=""),
        hint=Hint(str(snapshot.workload.key), "", {snapshot.label(ref): Seen("", verb)}),
    )
    return decide(trial, SurveyLookups(survey, live, ref), survey.settings, time.time())
