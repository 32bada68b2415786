"""`rollcall explain`: what follows what, by which rule, and why not."""

from collections.abc import Sequence

import click

from core.base import values
from core.following.follow import Follow
from core.kube.kinds import Json
from core.model.sources import SourceRef
from core.model.workload import WorkloadKey
from core.pacing.members import Member, Place
from rollcall import flags, targets, terminal
from rollcall.views import reasons, session, staged
from rollcall.views.reasons import AboutSource, AboutWorkload

_ABSENT = "does not exist"
_EXISTENCE = {True: "", False: " (it does not exist)", None: " (you may not read it)"}
_PLACES = {
    Place.REPAIR: "its last restart failed, so it gets the change first",
    Place.DELAYED: "a delay or a window holds it",
    Place.UNREADY: "it lacks a pod already, so its restart would prove less",
    Place.HELD: "it waits for something else; its place is settled when that ends",
    Place.LAST: "its restart would prove nothing about the content",
}


@click.command(cls=flags.Command)
@click.argument("words", metavar="KIND/NAME", nargs=-1, required=True)
@terminal.namespace_option
@terminal.output_option
@session.home_option
@click.pass_context
def explain(
    ctx: click.Context, words: Sequence[str], namespace: str | None, output: str, home: str | None
) -> None:
    """Say what follows what, by which rule, and why not.

    \b
      rollcall explain deployment/web -n shop    what it follows
      rollcall explain secret/db -n shop         what a change would restart

    It judges with the installed Rollcall's settings. Any flag of `rollcall run` overrides them.
    """
    word, name = targets.split(words)
    survey, namespace = session.begin(ctx, home, namespace)
    if kind := targets.source_kind(word):
        ref = SourceRef(kind, namespace, name)
        source = reasons.about_source(survey, ref)
        report = _source_report(ref, source)
        if output == "text":
            _show_source(ref, source)
    else:
        live = survey.one_workload(targets.workload_kind(word, survey.settings), namespace, name)
        workload = reasons.about_workload(survey, live)
        report = _workload_report(live.workload.key, workload)
        if output == "text":
            _show_workload(live.workload.key, workload)
    if output == "json":
        terminal.show_json(report | session.report(survey))
    else:
        terminal.say(err=True)
        session.show_footer(survey)


flags.add_to(explain, hidden=True)


def _workload_report(key: WorkloadKey, about: AboutWorkload) -> Json:
    return {
        **(about.status.report() if about.status else key._asdict()),
        **({} if about.status else {"state": None, "follows": []}),
        "whyNot": about.why_not or None,
        "onChange": about.on_change.report() if about.on_change else None,
        "notFollowed": [{"source": k, "reason": why} for k, why in about.not_followed.items()],
        "warnings": about.problems,
    }


def _source_report(ref: SourceRef, about: AboutSource) -> Json:
    return {
        **ref._asdict(),
        "exists": about.exists,
        "whyNot": about.why_not or None,
        "consumers": [
            {
                "workload": label,
                "state": one.status.state.name,
                "unverified": one.status.doubts(),
                "rule": one.follow.rule,
                "keys": one.follow.keys,
                "ignoredKeys": one.follow.ignored,
                "onChange": one.on_change.report(),
            }
            for label, one in about.consumers.items()
        ],
        "stages": [[_name(ref, member) for member in stage] for stage in about.stages],
        "notFollowing": [{"workload": k, "reason": why} for k, why in about.not_following.items()],
        "otherPods": [pod._asdict() for pod in about.other_pods],
        "warnings": about.problems,
    }


def _show_workload(key: WorkloadKey, about: AboutWorkload) -> None:
    status = about.status
    facts = [["Workload:", f"{key.label} in {key.namespace}"]]
    if status is None:
        facts.append(["Follows:", f"nothing, since {about.why_not}"])
    else:
        facts.append(["State:", status.word])
        facts += [["Because:", status.detail]] if status.detail else []
        facts += [["Failing:", status.other_failure]] if status.other_failure else []
        record = status.record
        if record and record.rolled_at:
            last = values.rfc3339(record.rolled_at)
            facts.append(["Restarts:", f"{record.rolls}, the last at {last}"])
    facts += [["On a change:", str(about.on_change)]] if about.on_change else []
    terminal.show_table(facts)
    if status and (asked := status.asked):
        rows = [
            [label, follow.rule, _keys(follow), asked.condition(label).replace("absent", _ABSENT)]
            for label, ref in asked.refs.items()
            for follow in [asked.snapshot.following.follows[ref]]
        ]
        _section("Follows", rows, ["SOURCE", "RULE", "KEYS", "SINCE RECORDED"])
        _section("Not verified", [[text] for text in status.doubts()])
    _section("Does not follow", list(about.not_followed.items()))
    _section("Warnings", [[text] for text in about.problems])


def _show_source(ref: SourceRef, about: AboutSource) -> None:
    facts = [["Source:", f"{ref.kind}/{ref.name} in {ref.namespace}{_EXISTENCE[about.exists]}"]]
    if not about.consumers:
        facts.append(["Followed by:", "nothing" + (about.why_not and f", since {about.why_not}")])
    if about.staging:
        facts.append(["Stages:", staged.describe(about.staging)])
    terminal.show_table(facts)
    rows = [
        [label, one.status.word, one.follow.rule, _keys(one.follow), str(one.on_change)]
        for label, one in about.consumers.items()
    ]
    _section("Followed by", rows, ["WORKLOAD", "STATE", "RULE", "KEYS", "ON A CHANGE"])
    order = [
        [str(number), _name(ref, member), _place(member)]
        for number, stage in enumerate(about.stages, 1)
        for member in stage
    ]
    _section("Order of a change", order, ["STAGE", "WORKLOAD", "WHY"])
    _section("Not followed by", list(about.not_following.items()))
    _section("Also used by", [[str(pod), pod.detail] for pod in about.other_pods])
    _section("Warnings", [[text] for text in about.problems])


def _section(title: str, rows: Sequence[Sequence[str]], header: Sequence[str] = ()) -> None:
    if rows:
        terminal.say()
        terminal.say(f"{title}:")
        terminal.show_table([header, *rows] if header else rows, indent="  ")


def _name(ref: SourceRef, member: Member) -> str:
    return targets.name_of(member.key, ref.namespace)


def _place(member: Member) -> str:
    usual = "it would go down if it failed" if member.goes_down else "by name"
    return _PLACES.get(member.place, "it is a canary" if member.is_canary else usual)


def _keys(follow: Follow) -> str:
    if follow.ignored:
        return f"all but {','.join(follow.ignored)}"
    return "all" if follow.keys is None else ",".join(follow.keys) or "none"
