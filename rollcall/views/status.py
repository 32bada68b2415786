"""`rollcall status`: each consumer, what it follows, and whether its pods have that content."""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import click

from core.base import selectors
from core.base.errors import RollcallError
from core.base.selectors import Selector
from core.following.interest import interest_of
from core.kube.kinds import strings_in
from core.pacing import holds
from core.pacing.cap import rollout_deadline
from core.pacing.state import STATES
from handler.read.reader import Live
from rollcall import flags, targets, terminal
from rollcall.views import session, staged
from rollcall.views.consumer import ConsumerStatus, status_of
from rollcall.views.other_pods import OtherPod
from rollcall.views.source import SourceStatus, named
from rollcall.views.survey import Survey

_MOST_SOURCES_SHOWN = 3
_UNVERIFIED_EXIT = 3


def _selector(_ctx: click.Context, _option: click.Parameter, text: str) -> Selector:
    try:
        return selectors.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command(cls=flags.Command)
@click.argument("names", metavar="[KIND/NAME]...", nargs=-1)
@terminal.namespace_option
@click.option("-A", "--all-namespaces", is_flag=True, help="Every namespace in Rollcall's scope.")
@click.option("--check", is_flag=True, help="Exit with 1 unless all are current; 3 if unverified.")
@click.option(
    "-l",
    "--selector",
    default="",
    callback=_selector,
    metavar="LABELS",
    help="Only workloads with these labels.",
)
@click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json", "wide"]),
    default="text",
    help="Text by default; wide names the old pods.",
)
@terminal.followers_only_option
@session.home_option
@click.pass_context
def status(
    ctx: click.Context,
    names: Sequence[str],
    namespace: str | None,
    all_namespaces: bool,
    check: bool,
    selector: Selector,
    output: str,
    followers_only: bool,
    home: str | None,
) -> int:
    """Show whether workloads run with their current configuration.

    Name a source, such as configmap/app, to see who runs which content, its stages, and the other
    pods that use it. With -A, that is every source of that name.

    \b
      current      no pod can have started on other content than its sources have now
      waiting      a restart is owed; it says why, and until when
      rolling      the restart is under way, or an old pod is still Terminating
      failed       its pods fail, or the restart was refused or cannot begin
      stale        old pods still run, and nothing is going to replace them
      unverified   its pods may be old, and Rollcall cannot tell; `rollcall restart` settles it

    It judges with the installed Rollcall's settings. Any flag of `rollcall run` overrides them.
    """
    wanted = targets.split_all(names)
    if all_namespaces and not all(targets.source_kind(word) for word, _ in wanted):
        raise click.UsageError("only sources can be named together with --all-namespaces")
    survey, namespace = session.begin(ctx, home, namespace, all_namespaces)
    workloads, sources = named(survey, namespace, wanted)
    workloads = _selected(workloads, selector) if wanted else _all(survey, namespace, selector)
    following = [_selected(source.consumers, selector) for source in sources]
    consumers = [*{one.key: one for one in chain(workloads, *following)}.values()]
    others = [() if followers_only else source.other_pods for source in sources]
    _note_places(survey, consumers)
    if output == "json":
        report = {
            "consumers": [consumer.report() for consumer in consumers],
            "sources": [source.report(not followers_only) for source in sources],
        }
        terminal.show_json(report | session.report(survey))
    else:
        for source, shown, pods in zip(sources, following, others, strict=True):
            _show_source(source, shown, pods or (), output == "wide")
            terminal.say(err=source is sources[-1] and not workloads)
        if workloads:
            _show(workloads, namespace, output == "wide")
            terminal.say(err=True)
        where = f"the namespace {namespace}" if namespace else "any namespace"
        which = f"with the labels {selector.text} " if selector else ""
        what = "it" if sources else "a ConfigMap or Secret"
        terminal.say(
            _total(consumers) or f"No workload {which}in {where} follows {what}.", err=True
        )
        session.show_footer(survey)
    return _exit_code(survey, consumers, others) if check else 0


flags.add_to(status, hidden=True)


def _exit_code(
    survey: Survey, consumers: Sequence[ConsumerStatus], others: Sequence[Sequence[OtherPod] | None]
) -> int:
    runs = {pod.runs for pods in others for pod in pods or ()}
    is_behind = any(c.state.name not in ("current", "unverified") or c.crashing for c in consumers)
    if is_behind or runs & {"older", "terminating"}:
        return 1
    has_doubts = any(one.doubts() or one.state.name == "unverified" for one in consumers)
    return _UNVERIFIED_EXIT if has_doubts or None in others or not survey.complete else 0


def _selected(consumers: Sequence[ConsumerStatus], selector: Selector) -> list[ConsumerStatus]:
    return [consumer for consumer in consumers if _matches(consumer.live, selector)]


def _matches(live: Live, selector: Selector) -> bool:
    return selector.matches(strings_in(live.object, "metadata", "labels"))


def _all(survey: Survey, namespace: str, selector: Selector) -> list[ConsumerStatus]:
    def consumer(live: Live) -> ConsumerStatus | None:
        if why := survey.out_of_scope(live.workload.key.namespace):
            survey.notes.add(why)
            return None
        return status_of(survey, live)

    listed = [live for live in survey.all_workloads(namespace) if _matches(live, selector)]
    if namespace:
        survey.namespace(namespace)  # a mistyped name must not pass --check
        if why := survey.out_of_scope(namespace):
            raise RollcallError(why)
    opted_in = (
        live
        for live in listed
        if live.workload.is_keeper or interest_of(live.workload, survey.settings)
    )
    return list(filter(None, survey.each(consumer, opted_in)))


def _note_places(survey: Survey, consumers: Sequence[ConsumerStatus]) -> None:
    """A record says that it waits for a place under the cap, but not who has them."""
    if not any(
        c.record and c.record.pending and c.record.pending.reason == holds.NO_ROOM
        for c in consumers
    ):
        return
    until_succeeded, now = bool(survey.settings.max_failed_rollouts), time.time()
    holders = [
        str(one.live.workload.key)
        for one in consumers
        if (rollout_deadline(one.live.workload, one.record, until_succeeded) or 0) > now
    ]
    if holders:
        survey.notes.add(
            f"places under --max-concurrent-rollouts are held by {terminal.listed(holders)}"
        )


def _show(consumers: Sequence[ConsumerStatus], namespace: str, is_wide: bool) -> None:
    rows = [["NAMESPACE", "WORKLOAD", "STATE", "FOLLOWS", *_last_titles(is_wide)]] + [
        [one.key.namespace, one.key.label, one.word, _follows(one, is_wide), *_last(one, is_wide)]
        for one in consumers
    ]
    terminal.show_table([row[1:] for row in rows] if namespace else rows)


def _show_source(
    source: SourceStatus, shown: Sequence[ConsumerStatus], others: Sequence[OtherPod], is_wide: bool
) -> None:
    home, version = (
        source.ref.namespace,
        source.version and f", at resourceVersion {source.version}",
    )
    facts = [["Source:", f"{source.label} in {home}{version}"]]
    facts += [["Undone:", source.undone]] if source.undone else []
    terminal.show_table(facts + (staged.facts(source.change, home) if source.change else []))
    followers = [
        [targets.name_of(one.key, home), one.word, source.runs(one), *_last(one, is_wide)]
        for one in shown
    ]
    tables = {
        ("WORKLOAD", "STATE", "RUNS", *_last_titles(is_wide)): followers,
        ("NOT RESTARTED FOR IT", "RUNS", "DETAIL"): [[str(p), p.runs, p.detail] for p in others],
    }
    for header, rows in tables.items():
        if rows:
            terminal.say()
            terminal.show_table([header, *rows])


def _total(consumers: Sequence[ConsumerStatus]) -> str:
    counts = Counter(consumer.state.name for consumer in consumers)
    down = sum(consumer.is_down for consumer in consumers)
    doubted = sum(bool(consumer.doubts()) for consumer in consumers)
    parts = (
        f"{down} down" if down else "",
        ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state]),
        f"{doubted} not fully verified" if doubted else "",
    )
    return "; ".join(filter(None, parts))


def _follows(consumer: ConsumerStatus, is_wide: bool) -> str:
    labels = consumer.labels
    shown = labels if is_wide else labels[:_MOST_SOURCES_SHOWN]
    more = f",+{len(labels) - len(shown)}" if shown != labels else ""
    return (",".join(shown) or "<none>") + more


def _last_titles(is_wide: bool) -> list[str]:
    return [*["OLD PODS"] * is_wide, "READY", "DETAIL"]


def _last(consumer: ConsumerStatus, is_wide: bool) -> list[str]:
    details, old = [consumer.detail], consumer.old_pods()
    if consumer.other_failure:
        details.append(f"failing: {consumer.other_failure}")
    details += (f"its certificate from {k} expires {at}" for k, at in consumer.certificates.items())
    for title, texts in (("not verified", consumer.doubts()), ("warning", consumer.problems)):
        more = f" (and {len(texts) - 1} more)" if len(texts) > 1 else ""
        details += [f"{title}: {texts[0]}{more}"] if texts else []
    pods = "<unknown>" if old is None else ",".join(old) or "<none>"
    wanted = consumer.live.workload.progress.wanted
    ready = "-" if consumer.ready is None else f"{consumer.ready}/{wanted}"
    return [*[pods] * is_wide, ready, "; ".join(filter(None, details))]
