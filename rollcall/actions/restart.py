"""`rollcall restart`: does now what a workload is owed, once, past any hold."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import click

from core.base.errors import RollcallError
from core.kube.kinds import Json
from core.pacing.policy import RESTART
from rollcall import flags, targets, terminal
from rollcall.actions import writing
from rollcall.views import session
from rollcall.views.consumer import ConsumerStatus, need_for
from rollcall.views.source import named
from rollcall.views.survey import Survey


@click.command(cls=flags.Command)
@click.argument("names", metavar="KIND/NAME...", nargs=-1, required=True)
@terminal.namespace_option
@terminal.output_option
@session.home_option
@click.pass_context
def restart(
    ctx: click.Context, names: Sequence[str], namespace: str | None, output: str, home: str | None
) -> int:
    """Do the restart that a workload is owed now, past any hold.

    It also approves a change for `rollcall/action: notify`, and replaces pods that are stale or
    unverified. A workload that is owed nothing is left alone;
    `kubectl rollout restart` restarts one regardless.
    """
    wanted = targets.split_all(names)
    if source := next((f"{word}/{name}" for word, name in wanted if targets.source_kind(word)), ""):
        raise click.UsageError(f"{source} is no workload; `rollcall resume` lifts a source's halt")
    survey, namespace = session.begin(ctx, home, namespace, writes=True)
    consumers, _ = named(survey, namespace, wanted)
    results = [_request(survey, consumer) for consumer in consumers]
    if output == "json":
        terminal.show_json({"workloads": results} | session.report(survey))
    else:
        for consumer, result in zip(consumers, results, strict=True):
            line = f"{consumer.live.workload.key.label}: {result['message']}"
            terminal.say(line, err=result["result"] == "failed")
        session.show_notes(survey)
    return int(any(result["result"] == "failed" for result in results))


flags.add_to(restart, hidden=True)


def _request(survey: Survey, consumer: ConsumerStatus) -> Json:
    workload = consumer.live.workload
    key, value = workload.key, datetime.now(UTC).isoformat()
    try:
        owed = _owed(consumer, value)
        # A request that lay unanswered would take a later change past its holds.
        if not (owed or consumer.doubts()):
            why = f"it is {consumer.state.name}" + (consumer.detail and f" ({consumer.detail})")
            return _result(consumer, "nothing-owed", f"no restart is owed; {why}")
        patch = {"metadata": {"uid": workload.uid, "annotations": {RESTART: value}}}
        writing.merge(survey.api, workload.kind, key.namespace, key.name, patch, "restart")
    except RollcallError as error:
        return _result(consumer, "failed", str(error))
    what = f"for {', '.join(owed)}" if owed else "if one is owed, which you may not verify"
    if owed and consumer.record and (held := consumer.record.pending) and held.reason:
        what += f", although {held.detail}"
    return _result(consumer, "requested", f"restart requested, {what}", owed)


def _owed(consumer: ConsumerStatus, request: str) -> list[str]:
    """The sources that the handler would restart it for, given this request."""
    if consumer.asked is None:
        return []
    need = need_for(consumer.asked, replace(consumer.asked.snapshot.policy, restart=request))
    cause = need.record.pending or need.record.roll
    return sorted(cause.sources) if cause and need.step in ("restart", "evict", "reload") else []


def _result(consumer: ConsumerStatus, result: str, message: str, owed: Sequence[str] = ()) -> Json:
    key = consumer.live.workload.key
    return {**key._asdict(), "result": result, "message": message, "sources": owed}
