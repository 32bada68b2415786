"""What `rollcall explain` finds out about a workload or a source."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from core.base import values
from core.following.follow import Follow
from core.following.interest import interest_of
from core.following.source_lists import consents, no_consent
from core.kube import kinds
from core.kube.kinds import Json
from core.model.sources import SourceRef, Traits
from core.pacing.change import stages_ahead
from core.pacing.members import Member
from core.pacing.staging import Staging
from handler.read.reader import Live
from rollcall.lint import checks, passwords
from rollcall.views.consumer import ConsumerStatus, status_of
from rollcall.views.forecast import Forecast, forecast
from rollcall.views.other_pods import OtherPod, other_pods
from rollcall.views.question import within_reach
from rollcall.views.survey import Survey


@dataclass(frozen=True)
class AboutWorkload:
    status: ConsumerStatus | None
    why_not: str
    """Why it is no consumer."""
    on_change: Forecast | None
    not_followed: dict[str, str]
    problems: list[str]


@dataclass(frozen=True)
class Consumer:
    status: ConsumerStatus
    follow: Follow
    on_change: Forecast


@dataclass(frozen=True)
class AboutSource:
    exists: bool | None
    """None when it may not be read."""
    why_not: str
    """Why nothing can follow it."""
    consumers: dict[str, Consumer]
    not_following: dict[str, str]
    problems: list[str]
    staging: Staging | None = None
    stages: Sequence[Sequence[Member]] = ()
    """Those that a change would take."""
    other_pods: Sequence[OtherPod] = ()


def about_workload(survey: Survey, live: Live) -> AboutWorkload:
    workload, home = live.workload, live.workload.key.namespace
    obstacle = _obstacle(survey, live)
    status = None if obstacle else status_of(survey, live)
    problems = [*_mistakes(survey, live), *(status.problems if status else ())]
    if namespace := survey.namespace_object(home):
        found = checks.findings(namespace, survey.settings)
        problems += (f"namespace/{home}: {finding.message}" for finding in found)
    related = {SourceRef(kind, home, name) for kind, name in workload.uses}
    related |= interest_of(workload, survey.settings).named
    asked = status.asked if status else None
    follows = asked.snapshot.following.follows if asked else {}
    not_followed = {}
    for ref in sorted(related | follows.keys()) if not obstacle else ():
        if ref not in follows and (asked or not status):
            not_followed[ref.label(home)] = _refusal(survey, live, ref)
        if ref.kind in kinds.SOURCES:
            problems += (f"{ref.label(home)}: {text}" for text in _source_mistakes(survey, ref))
    return AboutWorkload(
        status,
        "" if status else obstacle or _no_interest(survey, live) or "no source meets its rules",
        forecast(asked, next(iter(follows))) if asked and follows else None,
        not_followed,
        _distinct(problems),
    )


def about_source(survey: Survey, ref: SourceRef) -> AboutSource:
    settings = survey.settings
    listed = within_reach(survey, ref)
    survey.namespace(ref.namespace)
    exists = bool(survey.source_metadata(ref))
    if settings.watcher_rules:
        survey.notes.add(
            "Resource watcher rules may select it too; explain a workload to see those"
        )
    why_not = survey.out_of_scope(ref.namespace) or checks.source_switched_off(ref.kind, settings)
    consumers, not_following, problems = {}, {}, _source_mistakes(survey, ref)
    members: list[Member] = []
    for live in listed if not why_not else ():
        key, interest = live.workload.key, interest_of(live.workload, settings)
        at_home = key.namespace == ref.namespace
        uses = at_home and (ref.kind, ref.name) in live.workload.uses
        annotations = kinds.strings_in(live.object, "metadata", "annotations")
        mentions = at_home and any(ref.name in values.items(text) for text in annotations.values())
        if not (uses or mentions or ref in interest.named or interest.may_follow(ref)):
            continue
        label = key.label if at_home else str(key)
        obstacle = _obstacle(survey, live)
        status = None if obstacle else status_of(survey, live)
        asked = status.asked if status else None
        if status and asked and (follow := asked.snapshot.following.follows.get(ref)):
            consumers[label] = Consumer(status, follow, forecast(asked, ref))
            members += filter(None, [asked.member(ref, is_behind=True)])
        elif status and not asked:
            not_following[label] = status.detail
        else:
            not_following[label] = obstacle or _refusal(survey, live, ref)
        problems += (f"{label}: {text}" for text in _mistakes(survey, live))
    if ref.kind == kinds.SECRET and members:
        problems += filter(None, [_unordered(survey, ref, consumers.values())])
    known = None if ref in survey.hidden else exists
    return AboutSource(
        exists=known,
        why_not=why_not,
        consumers=consumers,
        not_following=not_following,
        problems=problems,
        staging=members[0].staging if members else None,
        stages=list(stages_ahead(ref, members)),
        other_pods=other_pods(survey, ref, [one.status for one in consumers.values()]) or (),
    )


def _unordered(survey: Survey, ref: SourceRef, consumers: Iterable[Consumer]) -> str:
    content = survey.content(ref)
    followers = (
        passwords.Follower(one.status.key, one.status.asked.snapshot.policy.after)
        for one in consumers
        if one.status.asked and one.status.key.namespace == ref.namespace
    )
    return "" if content and content.is_tls else passwords.unordered(ref.name, followers)


def _obstacle(survey: Survey, live: Live) -> str:
    """What keeps a workload from being restarted, whatever its annotations say."""
    workload = live.workload
    return (
        survey.out_of_scope(workload.key.namespace)
        or checks.switched_off(workload.kind, survey.settings)
        or workload.exempt
    )


def _no_interest(survey: Survey, live: Live) -> str:
    workload, settings = live.workload, survey.settings
    if interest_of(workload, settings):
        return ""
    auto = settings.annotations.auto
    if (workload.annotations.get(auto) or workload.template_annotations.get(auto)) == "false":
        return f'it has opted out with {auto}: "false"'
    if _mistakes(survey, live):
        return "none of its annotations takes effect"
    if settings.auto_reload_all and workload.kind.runs_jobs:
        return f'--auto-reload-all leaves out Jobs and CronJobs; add {auto}: "true"'
    return f'it has not opted in; add {auto}: "true"'


def _refusal(survey: Survey, live: Live, ref: SourceRef) -> str:
    settings = survey.settings
    if why := checks.source_switched_off(ref.kind, settings) or _no_interest(survey, live):
        return why
    source = survey.source(ref)
    traits: Traits | None = source.traits if source else None
    verdict = interest_of(live.workload, settings).judge(ref, traits)
    if isinstance(verdict, str):
        return verdict
    home, lists = verdict.asks_consent_for, source.annotations if source else {}
    if home and not consents(lists, home):
        return no_consent("it", home)
    if ref in survey.hidden:
        return "Rollcall has not recorded it, and you may not read it to see why"
    if source is None:
        return f"it does not exist; once it does, {verdict.rule} follows it"
    return "the workload is at its limit of sources"


def _mistakes(survey: Survey, live: Live) -> list[str]:
    kind = live.workload.kind
    typed = live.object | {"kind": kind.kind, "apiVersion": kind.api_version}
    return [finding.message for finding in checks.findings(typed, survey.settings)]


def _source_mistakes(survey: Survey, ref: SourceRef) -> list[str]:
    found: Json | None = survey.source_metadata(ref)
    if found is None:
        return []
    typed = found | {"kind": kinds.SOURCES[ref.kind].kind, "apiVersion": "v1"}
    return [finding.message for finding in checks.findings(typed, survey.settings)]


def _distinct(problems: list[str]) -> list[str]:
    """The handler and the checks word a namespace's malformed value a little differently."""
    return list(dict.fromkeys(text for text in problems if " on the namespace: " not in text))
