"""Where one consumer stands: its state, and what is known of each source that it follows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from core import kinds, values
from core.follow import Follow
from core.interest import interest_of
from core.kinds import Json, dig
from core.record import Entry, NewerRecordError
from core.sources import SourceRef, version_of
from core.state import State, state_of
from handler import kube_events
from handler.case import Case
from handler.compare import Change, compare
from handler.decide import describe
from handler.reader import Live
from rollcall.views.survey import Survey

_UNRECORDED = ("RecordNotWritten", "RecordContested")


@dataclass(frozen=True)
class Followed:
    follow: Follow
    condition: str
    """unchanged, changed, absent, unrecorded or unverified."""
    detail: str = ""


@dataclass(frozen=True)
class Standing:
    live: Live
    state: State
    case: Case | None = None
    followed: Mapping[str, Followed] = field(default_factory=dict)
    """By the source's label."""
    unverified: tuple[str, ...] = ()

    @property
    def word(self) -> str:
        return "current?" if self.state.name == "current" and self.unverified else self.state.name

    @property
    def detail(self) -> str:
        until = f", until {values.rfc3339(self.state.until)}" if self.state.until else ""
        return self.state.detail + until

    @property
    def problems(self) -> tuple[str, ...]:
        return self.case.following.problems + self.case.policy.problems if self.case else ()

    def report(self) -> Json:
        key, record = self.live.workload.key, self.case.record if self.case else None
        return {
            **key._asdict(),
            "state": self.state.name,
            "detail": self.state.detail,
            "until": values.rfc3339(self.state.until) if self.state.until else None,
            "unverified": self.unverified,
            "rolls": record.rolls if record else 0,
            "lastRoll": values.rfc3339(record.rolled_at) if record and record.rolled_at else None,
            "follows": [
                {
                    "source": label,
                    "rule": one.follow.rule,
                    "keys": one.follow.keys,
                    "condition": one.condition,
                    "detail": one.detail,
                }
                for label, one in self.followed.items()
            ],
            "warnings": self.problems,
        }


def standing_of(survey: Survey, live: Live) -> Standing | None:
    """None for a workload that is no consumer. The scope is for the caller to check."""
    if not interest_of(live.workload, survey.settings):
        return None
    try:
        case = survey.case(live)
    except NewerRecordError as error:
        return Standing(live, state_of(live.workload, None, failure=str(error)))
    if not case.following:
        return None
    followed, changes = {}, []
    for ref, follow in case.following.follows.items():
        followed[case.label(ref)], change = _verify(survey, case, follow)
        changes += [change] if change else []
    unverified = [
        f"{label}: {one.detail}" for label, one in followed.items() if one.condition == "unverified"
    ]
    unverified += (
        f"you may not list {kinds.SOURCES[kind].plural}, so a pattern may match more"
        for kind in sorted(case.interest.searched_kinds)
        if (kind, live.workload.key.namespace) in survey.unlisted
    )
    owed = ""
    if changes:
        owed = f"{describe(case, changes)}; Rollcall has not acted on it yet"
    elif case.record and (new := [k for k, v in followed.items() if v.condition == "unrecorded"]):
        owed = f"{', '.join(new)}: not recorded yet"
    record = case.record
    # A failure leaves its Event behind when a retry finds that there was nothing to write.
    at_rest = record and not (owed or unverified or record.pending or record.evicting)
    failure = "" if at_rest else _failure(survey, case)
    state = state_of(live.workload, record, owed, failure)
    return Standing(live, state, case, followed, tuple(unverified))


def _verify(survey: Survey, case: Case, follow: Follow) -> tuple[Followed, Change | None]:
    ref, source = follow.source, case.sources[follow.source]
    entry = case.record.sources.get(case.label(ref)) if case.record else None
    if ref not in survey.hidden and entry and entry.version == version_of(source):
        return Followed(follow, "unchanged" if source else "absent"), None
    if source and entry:
        source = survey.content(ref)
    if ref in survey.hidden:
        # Its own annotations may be the reason why it has no entry.
        doubt = "" if entry else ", nor see whether it is followed at all"
        return Followed(follow, "unverified", f"you may not read it{doubt}"), None
    if source and entry and _needs_key(ref, entry):
        if isinstance(keys := survey.keys(), str):
            return Followed(follow, "unverified", f"it was written to, and {keys}"), None
        case = replace(case, keys=keys)
    alone = replace(case.following, follows={ref: follow})
    found = compare(replace(case, following=alone, sources={ref: source}))
    if found.changes:
        change = found.changes[0]
        return Followed(follow, "changed", describe(case, [change])), change
    if found.unverifiable:
        return Followed(follow, "unverified", "it was written to, and the key was replaced"), None
    if entry is None:
        return Followed(follow, "unrecorded"), None
    return Followed(follow, "unchanged" if source else "absent"), None


def _needs_key(ref: SourceRef, entry: Entry) -> bool:
    return ref.kind == kinds.SECRET and ":" in entry.digest


def _failure(survey: Survey, case: Case) -> str:
    workload = case.workload
    for event in reversed(survey.warnings(workload.key.namespace, workload.uid)):
        is_about_now = dig(event, "metadata", "annotations", kube_events.STATE) == workload.state_id
        if event.get("reason") == kube_events.FAILED and is_about_now:
            return str(event.get("message"))
        # These are said once, however often the workload changes afterwards.
        if event.get("reason") in _UNRECORDED and (is_about_now or case.record is None):
            return str(event.get("message"))
    return ""
