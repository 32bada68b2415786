"""Where one consumer stands: what it needs, what that is called, and which pods are old."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from core.base import values
from core.kube import kinds
from core.kube.kinds import Json, dig
from core.model.pods import Pod
from core.model.record import NewerRecordError, Pending, Record
from core.pacing import holds, outcomes
from core.pacing.facts import UNKNOWN
from core.pacing.needs import Need, need_of
from core.pacing.policy import Policy
from core.pacing.standing import old_pods
from core.pacing.state import State, state_of
from handler.plan import deferral
from handler.read.reader import Live
from handler.read.snapshot import Snapshot
from handler.report import endings, kube_events
from rollcall.views.facts import SurveyFacts
from rollcall.views.survey import Survey
from rollcall.views.verified import Followed, verify

_UNRECORDED = ("RecordNotWritten", "RecordContested")
_NOT_ACTED = "Rollcall has not acted on it yet"


@dataclass(frozen=True)
class ConsumerStatus:
    live: Live
    state: State
    snapshot: Snapshot | None = None
    followed: Mapping[str, Followed] = field(default_factory=dict)
    """By the source's label."""
    unverified: tuple[str, ...] = ()
    record: Record | None = None
    """As the handler would bring it up to date."""
    pods: Sequence[Pod] | None = None
    """None when they may not be listed."""

    @property
    def word(self) -> str:
        return "current?" if self.state.name == "current" and self.unverified else self.state.name

    @property
    def detail(self) -> str:
        until = f", until {values.rfc3339(self.state.until)}" if self.state.until else ""
        return self.state.detail + until

    @property
    def problems(self) -> tuple[str, ...]:
        return (
            self.snapshot.following.problems + self.snapshot.policy.problems
            if self.snapshot
            else ()
        )

    @property
    def crashing(self) -> str:
        """Why a pod keeps failing, whether or not a roll is to blame."""
        return outcomes.cause_in([p for p in self.pods or () if p.has_failed and not p.deleting])

    @property
    def other_failure(self) -> str:
        """The same, where the state does not already name a pod that fails."""
        is_named = any(
            p.has_failed and f"pod {p.name}," in self.state.detail for p in self.pods or ()
        )
        return "" if is_named else self.crashing

    @property
    def old_pods(self) -> list[str] | None:
        if self.pods is None or self.record is None:
            return None
        is_current = self.state.name == "current"
        old = [] if is_current else old_pods(self.live.workload, self.record, self.pods)
        return sorted(pod.name for pod in old)

    def state_for(self, labels: Collection[str]) -> State:
        """Leaving out what it is owed for other sources."""
        record = self.record
        owed = (record.pending or record.notified) if record else None
        is_unrecorded = any(self.followed[label].condition == "unrecorded" for label in labels)
        if record is None or owed is None or owed.only(labels) or is_unrecorded:
            return self.state
        return state_of(self.live.workload, record, pods=self.pods, labels=labels, now=time.time())

    def report(self) -> Json:
        key, record = self.live.workload.key, self.record
        return {
            **key._asdict(),
            "state": self.state.name,
            "detail": self.state.detail,
            "until": values.rfc3339(self.state.until) if self.state.until else None,
            "unverified": self.unverified,
            "rolls": record.rolls if record else 0,
            "lastRoll": values.rfc3339(record.rolled_at) if record and record.rolled_at else None,
            "roll": endings.roll_report(record.roll) if record and record.roll else None,
            "oldPods": self.old_pods,
            "crashing": self.crashing or None,
            "follows": [
                {
                    "source": label,
                    "rule": one.follow.rule,
                    "keys": one.follow.keys,
                    "ignoredKeys": one.follow.ignored,
                    "condition": one.condition,
                    "detail": one.detail,
                }
                for label, one in self.followed.items()
            ],
            "warnings": self.problems,
        }


def status_of(survey: Survey, live: Live) -> ConsumerStatus | None:
    """None for a workload that is no consumer. The scope is for the caller to check."""
    try:
        verified = verify(survey, live)
    except NewerRecordError as error:
        return ConsumerStatus(live, state_of(live.workload, None, failure=str(error)))
    if verified is None:
        return None
    snapshot, followed = verified.snapshot, verified.followed
    unverified = [
        f"{label}: {one.detail}" for label, one in followed.items() if one.condition == "unverified"
    ]
    unverified += (
        f"you may not list {kinds.SOURCES[kind].plural}, so a pattern may match more"
        for kind in sorted(snapshot.interest.searched_kinds)
        if (kind, live.workload.key.namespace) in survey.unlisted
    )
    facts = SurveyFacts.of(survey, verified, time.time())
    pods = None if (found := facts.pods()) is UNKNOWN else found
    record = snapshot.record and _as_shown(
        facts, need_for(facts, snapshot.policy), bool(unverified)
    )
    new = [label for label, one in followed.items() if one.condition == "unrecorded"]
    owed = f"{', '.join(new)}: not recorded yet" if record and new else ""
    # A failure leaves its Event behind when a retry finds that there was nothing to write.
    at_rest = record and not (owed or unverified or record.pending or record.evicting)
    failure = "" if at_rest else _refusal(survey, snapshot, pods or ())
    state = state_of(live.workload, record, owed, failure, pods, now=facts.now)
    if record and state.name in ("rolling", "failed") and not failure:
        blocked = _blockage(survey, live, record, pods or ())
        state = state._replace(detail=blocked or state.detail)
    return ConsumerStatus(live, state, snapshot, followed, tuple(unverified), record, pods)


def need_for(facts: SurveyFacts, policy: Policy) -> Need:
    return need_of(
        facts.snapshot.workload, policy, _compared(facts), facts, facts.settings, facts.now
    )


def _compared(facts: SurveyFacts) -> Record:
    written = replace(facts.old, sources=facts.found.entries)
    return deferral.with_changes(facts, written, facts.found.changes)


def _as_shown(facts: SurveyFacts, need: Need, is_unverified: bool) -> Record:
    """What the handler has recorded stands wherever the caller cannot know better."""
    record, stored, survey = need.record, facts.old, facts.survey
    if facts.pods() is UNKNOWN:
        record = replace(record, roll=stored.roll)
    if changed := [
        one.detail for one in facts.verified.followed.values() if one.condition == "changed"
    ]:
        hold = need.hold if need.hold and need.hold.reason != holds.STAGE else None
        detail = f"{', '.join(changed)}; {_NOT_ACTED}" + (f", and {hold.detail}" if hold else "")
        pending = record.pending or _compared(facts).pending
        return replace(
            record,
            pending=pending
            and replace(pending, detail=detail, reason="", until=hold and hold.until),
        )
    if record.pending is None:
        return record
    if need.hold:
        return replace(record, pending=_with_others_held(record.pending))
    sees_all = (
        survey.installation.published is not None
        and survey.namespace_object(facts.snapshot.workload.key.namespace)
        and not (is_unverified or need.is_unknown)
    )
    if stored.pending and not (sees_all or need.is_forced):
        return replace(record, pending=_with_others_held(stored.pending))
    detail = f"its restart is due; {_NOT_ACTED}"
    return replace(
        record, pending=replace(record.pending, reason="", detail=detail, until=None, halts={})
    )


def _with_others_held(pending: Pending) -> Pending:
    others = ", ".join(sorted(pending.sources.keys() - pending.halts.keys()))
    if pending.reason != holds.HALTED or not others:
        return pending
    return replace(pending, detail=f"{pending.detail}; that also holds the change of {others}")


def _refusal(survey: Survey, snapshot: Snapshot, pods: Sequence[Pod]) -> str:
    workload, record = snapshot.workload, snapshot.record
    for event in reversed(survey.warnings(workload.key.namespace, workload.uid)):
        is_about_now = dig(event, "metadata", "annotations", kube_events.STATE) == workload.state_id
        if event.get("reason") == kube_events.FAILED and is_about_now:
            return "" if record and _has_evicted_since(event, record, pods) else event["message"]
        # These are said once, however often the workload changes afterwards.
        if event.get("reason") in _UNRECORDED and (is_about_now or record is None):
            return str(event.get("message"))
    return ""


def _has_evicted_since(event: Json, record: Record, pods: Sequence[Pod]) -> bool:
    """The record stays the same all through a series of evictions."""
    at = values.timestamp(event.get("lastTimestamp"))
    return bool(record.evicting) and any(
        pod.deleting or (pod.uid not in record.evicting and pod.created >= at) for pod in pods
    )


def _blockage(survey: Survey, live: Live, record: Record, pods: Sequence[Pod]) -> str:
    """What the handler has said to do about an old pod that holds a StatefulSet up."""
    workload = live.workload
    if not workload.kind.waits_for_unready_pods:
        return ""
    stuck = tuple(f"pod {pod.name} " for pod in old_pods(workload, record, pods) if not pod.ready)
    events = survey.warnings(workload.key.namespace, workload.uid) if stuck else ()
    said = (
        str(event.get("message")) for event in events if event.get("reason") == "RolloutBlocked"
    )
    return next((message for message in said if message.startswith(stuck)), "")
