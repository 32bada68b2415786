"""`rollcall send`: posts one event, as a person would with curl, and prints what came of it."""

import functools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, cast, get_args
from urllib.parse import parse_qsl, urlencode

import click
import urllib3

from core.base import values
from core.base.errors import RollcallError
from core.base.logs import one_line
from core.cloudevents import events, served_cluster
from core.cloudevents.events import Answer, Event
from core.cloudevents.sink import Encoder, Sink, check_url
from core.config.settings import Settings
from core.kube import credentials, kinds
from core.kube.api import Api
from core.model.sources import SourceRef, Verb
from rollcall import flags, sealed_report, targets, terminal
from rollcall.service_proxy import REPORT, ProxyApi
from rollcall.views import installation

_SOURCE = "/rollcall/send"
_LOCAL_HANDLER = "http://127.0.0.1:8080"


@click.command()
@click.argument("target", metavar="KIND/NAME", nargs=-1, required=True)
@terminal.namespace_option
@click.option(
    "--rollcall-namespace",
    "home",
    metavar="NAME",
    help="Where Rollcall is installed. By default it is searched for.",
)
@click.option(
    "--sink",
    "--url",
    envvar=["ROLLCALL_SINK", "K_SINK"],
    metavar="URL",
    help=f"A handler, or a Broker. By default a handler at {_LOCAL_HANDLER} if one there "
    "serves this cluster, else the one that is installed in the cluster.",
)
@click.option("--change", type=click.Choice(get_args(Verb)), default="updated", help="Of a source.")
@click.option("--dry-run", is_flag=True, help="Say what would be done, and write nothing.")
@click.option("--token-file", type=click.Path(exists=True), help="For a handler with --audience.")
@terminal.output_option
@click.pass_context
def send(
    ctx: click.Context,
    target: Sequence[str],
    namespace: str | None,
    home: str | None,
    sink: str | None,
    change: Verb,
    dry_run: bool,
    token_file: str | None,
    output: str,
) -> int:
    """Post an event about a source, a workload or a namespace.

    \b
      rollcall send configmap/app -n shop
      rollcall send deployment/web -n shop --dry-run
      rollcall send namespace/shop
    """
    cluster = flags.connection(ctx)
    # With --sink and -n, no kubeconfig may be needed. One that is a pipe can be read only once.
    connect = functools.cache(lambda: cast(ProxyApi, ProxyApi.connect(cluster)))
    event = _event(target, lambda: namespace or _default_namespace(connect), change)
    # In the event, since a Broker passes on no query.
    extensions = {events.DRY_RUN: "true"} if dry_run or _asks_for_dry_run(sink or "") else {}
    where = event.subject.partition("/")[0]
    if sink or (not home and _local_handler_serves(cluster, connect)):
        body = _post_to_url(sink or _LOCAL_HANDLER, event, extensions, token_file or "")
    else:
        api = connect()
        message = Encoder(_SOURCE, token_file or "").encode(event, extensions)
        home = targets.namespace(home) if home else _home(api, where)
        body = api.post(api.handler_in(home), message)
        terminal.say(f"Sent to the Rollcall in {home}, through {api.server}", err=True)
    report = sealed_report.opened(_report(body, dry_run=bool(extensions)), connect, where)
    if output == "json":
        terminal.show_json(report)
    else:
        _show(event, report)
    actions = report.get("counts") or [outcome.get("action") for outcome in report["workloads"]]
    return int("failed" in actions)


flags.add_to(send, only=flags.CONNECTION)


def _event(target: Sequence[str], namespace: Callable[[], str], change: Verb) -> Event:
    word, name = targets.split(target)
    if word in ("namespace", "namespaces", "ns"):
        return Event(events.NAMESPACE_SYNC, name)
    home = targets.namespace(namespace())
    if kind := targets.source_kind(word):
        return events.about_source(SourceRef(kind, home, name), change)
    return Event(events.WORKLOAD_CHANGED, f"{home}/{word}/{name}")


def _default_namespace(connect: Callable[[], Api]) -> str:
    try:
        return connect().default_namespace
    except RollcallError as error:
        raise RollcallError(f"pass -n, since {error}") from None


def _asks_for_dry_run(url: str) -> bool:
    """In any spelling, and by any value that is not plainly false."""
    return any(
        re.sub("[-_]", "", name.lower()) == "dryrun" and values.go_bool(value) is not False
        for name, value in parse_qsl(url.partition("?")[2], keep_blank_values=True)
    )


def _local_handler_serves(cluster: Settings, connect: Callable[[], Api]) -> bool:
    """Other programs listen on that port too, and a handler there may serve another cluster."""
    try:
        answer = urllib3.request("GET", f"{_LOCAL_HANDLER}/healthz", retries=False, timeout=2)
    except urllib3.exceptions.HTTPError:
        return False
    if not (served := answer.headers.get(served_cluster.HEADER)):
        return False
    try:
        server = connect().server
    except credentials.NoKubeconfigError:
        if cluster.kubeconfig or cluster.context:
            raise
        return True  # no other cluster can be meant
    return served == served_cluster.id_of(server)


def _home(api: ProxyApi, namespace: str) -> str:
    found = installation.find(api, {}, None, namespace)
    if found.published is None:
        raise RollcallError(
            f"no handler at {_LOCAL_HANDLER} serves {api.server}, and {found.missing}; "
            "name one with --rollcall-namespace or --sink"
        )
    if found.doubt:
        terminal.say(f"Warning: {found.doubt}", err=True)
    return found.namespace


def _post_to_url(sink: str, event: Event, extensions: dict[str, str], token_file: str) -> bytes:
    try:
        url = check_url(sink)
    except ValueError as error:
        raise RollcallError(f"--sink: {error}") from None
    with_report = url + ("&" if "?" in url else "?") + urlencode(REPORT)
    answer = Sink(with_report, _SOURCE, token_file).send(event, extensions)
    if _may_be_about_the_query(answer):
        answer = Sink(url, _SOURCE, token_file).send(event, extensions)
    if not answer.status:
        raise RollcallError(f"cannot reach the handler: {answer.cause}; is --sink right?")
    if not answer.accepted:
        hint = "; a Broker takes no query" * (_may_be_about_the_query(answer) and "?" in url)
        raise RollcallError(f"the event was refused with {answer.cause}{hint}")
    return answer.body


def _may_be_about_the_query(answer: Answer) -> bool:
    """Knative's Broker takes it for part of its name. A handler gives a cause for a refusal."""
    return answer.status in (400, 404) and not answer.body


def _report(body: bytes, dry_run: bool) -> dict[str, Any]:
    try:
        report = json.loads(body)
    except ValueError:
        report = None
    if isinstance(kinds.dig(report, "workloads"), list):
        return dict(report)
    note = "accepted, with no report: a Broker gives none"
    return {"dryRun": dry_run, "workloads": [], "note": note}


def _show(event: Event, report: dict[str, Any]) -> None:
    dry_run = " (dry run: nothing was written)" if report.get("dryRun") else ""
    click.echo(f"{event.type} {event.subject}{dry_run}")
    shown = report["workloads"]
    acted_on = [one for one in shown if one["action"] != "skipped" or one.get("warnings")]
    shown = acted_on or shown  # when nothing happened, the reasons are the answer
    width = max((len(outcome["workload"]) for outcome in shown), default=0)
    for outcome in shown:
        action = terminal.coloured(outcome["action"]) + " " * (10 - len(outcome["action"]))
        until = f", until {outcome['until']}" if "until" in outcome else ""
        click.echo(
            f"  {outcome['workload']:{width}}  {action} {one_line(outcome['reason'])}{until}"
        )
        for warning in outcome.get("warnings", ()):
            click.echo(f"    warning: {one_line(warning)}")
    if left_out := len(report["workloads"]) - len(shown):
        click.echo(f"  {terminal.counted(left_out, 'other')} skipped; -o json says why")
    if "note" in report:
        click.echo(f"  {one_line(report['note'])}")
