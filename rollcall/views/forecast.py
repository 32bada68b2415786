"""What a change would do: the handler's own decision, on a change that is made up."""

import dataclasses
from typing import NamedTuple

from msgspec.structs import replace

from core.base import values
from core.cloudevents.events import Hint, Seen
from core.kube.kinds import Json
from core.model.progress import progress_of
from core.model.sources import Source, SourceRef, Verb
from handler.plan.decide import decide
from handler.plan.decision import Decision
from rollcall.views.lookups import SurveyLookups
from rollcall.views.question import Asked, peer_of

_VERBS: tuple[Verb, ...] = ("updated", "created", "deleted")


class Forecast(NamedTuple):
    outcome: str
    """restarts, reloads, waits, goes stale, notifies or nothing."""
    detail: str
    until: float | None = None

    def __str__(self) -> str:
        until = f", until {values.rfc3339(self.until)}" if self.until else ""
        return f"{self.outcome}: {self.detail}{until}"

    def report(self) -> Json:
        return self._asdict() | {"until": values.rfc3339(self.until) if self.until else None}


def forecast(asked: Asked, ref: SourceRef) -> Forecast:
    """If the content that the workload follows in `ref` changed now, and its turn had come."""
    if asked.survey.installation.only_calls_webhook:
        return Forecast("notifies", "--webhook-url is called, and nothing restarts")
    live, decision = asked.live, _decide(asked, ref)
    if decision.hold:
        return Forecast("waits", decision.hold.detail, decision.hold.until)
    if decision.action == "notified":
        return Forecast("notifies", "its action is notify, so nothing restarts")
    if not decision.restart:
        return Forecast(
            "nothing", "it is suspended" if live.workload.is_suspended else decision.reason
        )
    if decision.reloads:
        return Forecast("reloads", decision.restart.description)
    if asked.snapshot.policy.reload:
        return Forecast("restarts", decision.reason.rpartition("; ")[2])
    metadata = live.object["metadata"] | {"generation": live.workload.generation + 1}
    patched = progress_of(live.workload.kind, live.object | {"metadata": metadata})
    if decision.restart.changes_template and patched.phase == "stale":
        return Forecast("goes stale", f"it is patched, but {patched.detail}")
    return Forecast("restarts", decision.restart.description)


def _decide(asked: Asked, ref: SourceRef) -> Decision:
    survey, snapshot = asked.survey, asked.snapshot
    made_up = {
        one: Source(one, "", data=dict.fromkeys(f.use.required_keys if f.use else (), b""))
        if one == ref or one in survey.hidden or snapshot.sources[one]
        else None
        for one, f in snapshot.following.follows.items()
    }
    verb = next(filter(snapshot.following.follows[ref].rolls_on, _VERBS), _VERBS[0])
    before = replace(asked.old, sources={}, pending=None, patterns="", before="")
    trial = dataclasses.replace(
        snapshot,
        sources=made_up,
        unread={},
        record=replace(before, restart=snapshot.policy.restart),
        hint=Hint(str(snapshot.workload.key), "", {snapshot.label(ref): Seen("", verb)}),
        stagings={one: staging for one, staging in snapshot.stagings.items() if staging.malformed},
    )
    lookups = SurveyLookups(survey, asked.live, lambda other: peer_of(survey, other, ref))
    return decide(trial, lookups, survey.settings, asked.now)
