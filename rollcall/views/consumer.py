"""Where one consumer stands. `status`, `explain` and `wait` all print this one answer."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec.structs import replace

from core.base import values
from core.kube import kinds
from core.kube.kinds import Json, dig
from core.model.pods import Pod
from core.model.record import FAILED, NewerRecordError, Record
from core.model.workload import REPLACES, WorkloadKey
from core.pacing import expiry, halts, holds, last_roll, outcomes, reloads, standing, undoing
from core.pacing.facts import UNKNOWN
from core.pacing.needs import Need, need_of
from core.pacing.policy import Policy
from core.pacing.state import State, state_of
from handler.plan.decide import brought_up_to_date
from handler.read.compare import describe
from handler.read.reader import Live
from handler.report import endings, kube_events
from rollcall import targets
from rollcall.views.question import Asked, ask
from rollcall.views.survey import Survey

_UNRECORDED = ("RecordNotWritten", "RecordContested")
_NOT_ACTED = "Rollcall has not acted on it yet"


class Verdict(NamedTuple):
    """What a state means for a pipeline that waits."""

    result: Literal["done", "waiting", "failed", "halted", "unverified"]
    word: str
    detail: str = ""


@dataclass(frozen=True)
class ConsumerStatus:
    live: Live
    state: State
    asked: Asked | None = None
    """None if it has no record that this Rollcall can judge it by."""
    record: Record | None = None
    """As the handler would bring it up to date."""
    pods: Sequence[Pod] | None = None
    """None when they may not be listed."""
    failure: str = ""
    """Why the handler could not act."""

    @property
    def key(self) -> WorkloadKey:
        workload = self.live.workload
        name = workload.annotations[REPLACES] if workload.is_keeper else workload.key.name
        return workload.key._replace(name=name)

    @property
    def labels(self) -> list[str]:
        return list(self.asked.refs) if self.asked else []

    @property
    def word(self) -> str:
        return "current?" if self.state.name == "current" and self.doubts() else self.state.name

    @property
    def detail(self) -> str:
        return _with_time(self.state)

    @property
    def problems(self) -> tuple[str, ...]:
        snapshot = self.asked.snapshot if self.asked else None
        return snapshot.following.problems + snapshot.policy.problems if snapshot else ()

    @property
    def certificates(self) -> dict[str, str]:
        """By source, when the one that its pods have expires."""
        return {one.label: values.rfc3339(one.expires) for one in expiry.served(self.record)}

    @property
    def ready(self) -> int | None:
        """None if that is unknown, or means nothing for its kind."""
        workload = self.live.workload
        is_hidden = not self.pods and workload.kind.optional
        if self.pods is None or is_hidden or workload.kind.runs_jobs:
            return None
        return sum(pod.ready and not pod.deleting for pod in self.pods)

    @property
    def is_down(self) -> bool:
        return self.ready == 0 and self.live.workload.progress.wanted > 0

    @property
    def crashing(self) -> str:
        """Why a pod keeps failing, whether or not a roll is to blame."""
        pods = () if self.live.workload.kind.runs_jobs else self.pods or ()
        return outcomes.cause_in([pod for pod in pods if pod.has_failed and not pod.deleting])

    @property
    def other_failure(self) -> str:
        """The same, where the state does not already name a pod that fails."""
        failing = (pod for pod in self.pods or () if pod.has_failed)
        return "" if any(f"pod {p.name}," in self.state.detail for p in failing) else self.crashing

    def doubts(self, labels: Collection[str] | None = None) -> list[str]:
        """What the caller may not read, of these sources or of all that it may follow."""
        if (asked := self.asked) is None:
            return []
        doubted = (k for k in labels or self.labels if asked.condition(k) == "unverified")
        found = [f"{label}: {self.condition_detail(label)}" for label in doubted]
        if self.pods is None and self.live.workload.kind.runs_jobs:
            found.append("you may not list Jobs and pods, so an earlier run may have older content")
        return found + [
            f"you may not list {kinds.SOURCES[kind].plural}, so a pattern may match more"
            for kind in sorted(asked.snapshot.interest.searched_kinds)
            if labels is None and (kind, self.key.namespace) in asked.survey.unlisted
        ]

    def condition_detail(self, label: str) -> str:
        if (asked := self.asked) is None or asked.condition(label) not in ("changed", "unverified"):
            return ""
        changes = [change for change in asked.found.changes if change.source == asked.refs[label]]
        replaced = "it was written to, and the key was replaced"
        return describe(asked.snapshot, changes) or asked.unreadable.get(label, replaced)

    def old_pods(self, labels: Collection[str] | None = None) -> list[str] | None:
        if self.pods is None or self.record is None:
            return None
        old = standing.old_pods(self.live.workload, self.record, self.pods, labels)
        return sorted(pod.name for pod in old)

    def state_for(self, labels: Collection[str]) -> State:
        """Leaving out what is owed or under way for its other sources."""
        if self.asked is None:
            return self.state
        return _state(self.asked, self.record, self.pods, self.failure, labels)

    def verdict(self, labels: Collection[str] | None = None) -> Verdict:
        """About the content that these sources, or all of its sources, have now."""
        doubts, labels = self.doubts(labels), self.labels if labels is None else labels
        unverified = Verdict("unverified", "unverified", "; ".join(doubts))
        if self.asked and (ending := self._bad_ending(labels)):
            # It may be that of an earlier content, which only the source can tell.
            about, verdict = ending
            is_unsure = all(self.asked.condition(label) == "unverified" for label in about)
            return unverified if is_unsure else verdict
        state, workload = self.state_for(labels), self.live.workload
        if state.name == "unverified":
            return Verdict("unverified", state.name, state.detail)
        if state.name != "current":
            details = filter(None, (_with_time(state), self.other_failure))
            return Verdict("waiting", state.name, "; ".join(details))
        if self.crashing or not workload.progress.is_available:
            cause = self.crashing or outcomes.cause_in(self.pods or ())
            return Verdict("waiting", "unready", cause or workload.progress.detail)
        if undoing.may_still_undo(self.record, labels):
            return Verdict("waiting", "baking", "a failure during its bake would undo the change")
        if self.asked and (label := next(filter(self.asked.is_yet_to_be_kept, labels), "")):
            return Verdict("waiting", "unkept", f"{label} has yet to be kept for an undo")
        return unverified if doubts else Verdict("done", state.name, state.detail)

    def _bad_ending(self, labels: Collection[str]) -> tuple[Collection[str], Verdict] | None:
        """With the sources that it is about."""
        written = self.record
        if written and written.pending and (owed := written.pending.only(labels)):
            if harm := outcomes.harm_of(written):
                return owed.sources, Verdict("failed", "failed", harm)
            if not owed.halts:
                return None  # An earlier content may have failed, but this one may be its fix.
            label, halt = min(owed.halts.items())
            broke = halts.culprit(halt, targets.name_of(halt.workload, self.key.namespace))
            cause = f"the change of {label} is halted, since it broke {broke}"
            return owed.halts, Verdict("halted", "halted", cause)
        roll = last_roll.own_roll(self.live.workload, written)
        if not (written and roll and roll.outcome == FAILED):
            return None
        # A reload also tries again what an earlier one has left.
        tried = {*roll.sources, *(reloads.labels_of(written) if roll.reload else ())}
        about = tried.intersection(labels)
        return (about, Verdict("failed", "failed", self.state_for(about).detail)) if about else None

    def report(self) -> Json:
        record, asked = self.record, self.asked
        follows = asked.snapshot.following.follows if asked else {}
        return {
            **self.key._asdict(),
            "state": self.state.name,
            "detail": self.state.detail,
            "until": values.rfc3339(self.state.until) if self.state.until else None,
            "ready": self.ready,
            "replicas": self.live.workload.progress.wanted,
            "unverified": self.doubts(),
            "rolls": record.rolls if record else 0,
            "lastRoll": values.rfc3339(record.rolled_at) if record and record.rolled_at else None,
            "roll": endings.roll_report(record.roll) if record and record.roll else None,
            "oldPods": self.old_pods(),
            "crashing": self.crashing or None,
            "follows": [
                {
                    "source": label,
                    "rule": follows[ref].rule,
                    "keys": follows[ref].keys,
                    "ignoredKeys": follows[ref].ignored,
                    "condition": asked and asked.condition(label),
                    "detail": self.condition_detail(label),
                    "certificateExpires": self.certificates.get(label),
                }
                for label, ref in (asked.refs if asked else {}).items()
            ],
            "warnings": self.problems,
        }


def status_of(survey: Survey, live: Live) -> ConsumerStatus | None:
    """None for a workload that is no consumer. The scope is for the caller to check."""
    if live.workload.is_keeper:
        return ConsumerStatus(live, State("rolling", "it runs again once its old pods have gone"))
    try:
        asked = ask(survey, live)
    except NewerRecordError as error:
        return ConsumerStatus(live, State("failed", str(error)))
    if asked is None:
        return None
    pods = None if (found := asked.pods()) is UNKNOWN else found
    if live.workload.kind.runs_jobs:
        pods = survey.pods_of_jobs(live.workload)
    record = asked.snapshot.record and _as_shown(asked, need_for(asked, asked.snapshot.policy))
    # A failure leaves its Event behind when a retry finds that there was nothing to write.
    is_as_recorded = all(asked.condition(k) in ("unchanged", "absent") for k in asked.refs)
    at_rest = record and is_as_recorded and not (record.pending or record.evicting)
    failure = "" if at_rest else _refusal(asked, pods or ())
    state = _state(asked, record, pods, failure, asked.refs)
    return ConsumerStatus(live, state, asked, record, pods, failure)


def need_for(asked: Asked, policy: Policy) -> Need:
    workload, written = asked.snapshot.workload, brought_up_to_date(asked)
    return need_of(workload, policy, written, asked, asked.settings, asked.now)


def _state(
    asked: Asked,
    record: Record | None,
    pods: Sequence[Pod] | None,
    failure: str,
    labels: Collection[str],
) -> State:
    new = [label for label in labels if asked.condition(label) == "unrecorded"]
    owed = f"{', '.join(new)}: not recorded yet" if record and new else ""
    workload = asked.snapshot.workload
    return state_of(workload, record, owed, failure, pods, labels=labels, now=time.time())


def _as_shown(asked: Asked, need: Need) -> Record:
    """What the handler has recorded stands wherever the caller cannot know better."""
    record, stored, hold = need.record, asked.old, need.hold
    if asked.pods() is UNKNOWN:
        record = replace(record, roll=stored.roll)
    if (pending := record.pending) is None:
        return record
    if asked.changed:
        hold = hold if hold and hold.reason != holds.STAGE else None
        detail = f"{describe(asked.snapshot, asked.found.changes)}; {_NOT_ACTED}"
        detail += f", and {hold.detail}" if hold else ""
        pending = replace(pending, detail=detail, reason="", until=hold and hold.until)
    elif not hold and stored.pending and not (_sees_all(asked, need) or need.is_forced):
        pending = stored.pending
    elif not hold:
        detail = f"its restart is due; {_NOT_ACTED}"
        pending = replace(pending, reason="", detail=detail, until=None, halts={})
    others = ", ".join(sorted(pending.sources.keys() - pending.halts.keys()))
    if pending.reason == holds.HALTED and others:
        pending = replace(
            pending, detail=f"{pending.detail}; that also holds the change of {others}"
        )
    return replace(record, pending=pending)


def _sees_all(asked: Asked, need: Need) -> bool:
    survey = asked.survey
    has_settings = survey.installation.published is not None
    has_namespace = survey.namespace_object(asked.snapshot.workload.key.namespace) is not None
    return has_settings and has_namespace and not (asked.unreadable or need.is_unknown)


def _refusal(asked: Asked, pods: Sequence[Pod]) -> str:
    """A write that failed is in no record, so only its Warning Event tells."""
    workload, record = asked.snapshot.workload, asked.snapshot.record
    for event in reversed(asked.survey.warnings(workload.key.namespace, workload.uid)):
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


def _with_time(state: State) -> str:
    return state.detail + (f", until {values.rfc3339(state.until)}" if state.until else "")
