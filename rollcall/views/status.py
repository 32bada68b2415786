"""`rollcall status`: each consumer, what it follows, and whether its pods have that content."""

from collections import Counter
from collections.abc import Sequence

import click

from core.errors import RollcallError
from core.interest import interest_of
from core.state import STATES
from handler.reader import Live
from rollcall import flags, targets, terminal
from rollcall.views import session
from rollcall.views.standing import Standing, standing_of
from rollcall.views.survey import Survey

_MOST_SOURCES_SHOWN = 3
_UNVERIFIED_EXIT = 3


@click.command(cls=flags.Command)
@click.argument("names", metavar="[KIND/NAME]...", nargs=-1)
@terminal.namespace_option
@click.option("-A", "--all-namespaces", is_flag=True, help="Every namespace in Rollcall's scope.")
@click.option("--check", is_flag=True, help="Exit with 1 unless all are current; 3 if unverified.")
@terminal.output_option
@session.home_option
@click.pass_context
def status(
    ctx: click.Context,
    names: Sequence[str],
    namespace: str | None,
    all_namespaces: bool,
    check: bool,
    output: str,
    home: str | None,
) -> int:
    """Show whether workloads run with their current configuration.

    \b
      current   its pods were started with the content that its sources have now
      waiting   a restart is owed; it says why, and until when
      rolling   the restart is under way
      failed    the restart was refused, is stuck, or cannot begin
      stale     old pods still run, and nothing is going to replace them

    It judges with the installed Rollcall's settings. Any flag of `rollcall run` overrides them.
    """
    if names and all_namespaces:
        raise click.UsageError("a workload cannot be named together with --all-namespaces")
    pairs = [names] if len(names) == 2 and "/" not in "".join(names) else [[n] for n in names]
    wanted = list(map(targets.split, pairs))
    survey, namespace = session.begin(ctx, home, namespace, all_namespaces)
    standings = _named(survey, namespace, wanted) if wanted else _all(survey, namespace)
    if output == "json":
        consumers = [standing.report() for standing in standings]
        terminal.show_json({"consumers": consumers, **session.report(survey)})
    else:
        _show(standings, namespace)
        session.show_footer(survey)
    if not check:
        return 0
    if any(standing.state.name != "current" for standing in standings):
        return 1
    verified = survey.complete and not any(standing.unverified for standing in standings)
    return 0 if verified else _UNVERIFIED_EXIT


flags.add_to(status, hidden=True)


def _all(survey: Survey, namespace: str) -> list[Standing]:
    def standing(live: Live) -> Standing | None:
        if why := survey.out_of_scope(live.workload.key.namespace):
            survey.notes.add(why)
            return None
        return standing_of(survey, live)

    listed = survey.all_workloads(namespace)
    if namespace:
        survey.namespace(namespace)  # a mistyped name must not pass --check
        if why := survey.out_of_scope(namespace):
            raise RollcallError(why)
    opted_in = (live for live in listed if interest_of(live.workload, survey.settings))
    return list(filter(None, survey.each(standing, opted_in)))


def _named(survey: Survey, namespace: str, wanted: list[tuple[str, str]]) -> list[Standing]:
    standings = []
    for word, name in wanted:
        kind = targets.workload_kind(word, survey.settings)
        live = survey.one_workload(kind, namespace, name)
        in_scope = kind.slug in survey.settings.workload_kinds and not survey.out_of_scope(
            namespace
        )
        standing = standing_of(survey, live) if in_scope else None
        if standing is None:
            label = live.workload.key.label
            raise RollcallError(
                f"{label} follows nothing; `rollcall explain {label} -n {namespace}` says why"
            )
        standings.append(standing)
    return standings


def _show(standings: list[Standing], namespace: str) -> None:
    if not standings:
        where = f"the namespace {namespace}" if namespace else "any namespace"
        terminal.say(f"No workload in {where} follows a ConfigMap or Secret.", err=True)
        return
    rows = [["NAMESPACE", "WORKLOAD", "STATE", "FOLLOWS", "DETAIL"], *map(_row, standings)]
    terminal.show_table([row[1:] for row in rows] if namespace else rows)
    counts = Counter(standing.state.name for standing in standings)
    total = ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])
    doubted = sum(bool(standing.unverified) for standing in standings)
    terminal.say(err=True)
    terminal.say(total + (f"; {doubted} not fully verified" if doubted else ""), err=True)


def _row(standing: Standing) -> list[str]:
    key, labels = standing.live.workload.key, list(standing.followed)
    follows = ",".join(labels[:_MOST_SOURCES_SHOWN]) or "<none>"
    if len(labels) > _MOST_SOURCES_SHOWN:
        follows += f",+{len(labels) - _MOST_SOURCES_SHOWN}"
    details = [standing.detail]
    for title, texts in (("not verified", standing.unverified), ("warning", standing.problems)):
        more = f" (and {len(texts) - 1} more)" if len(texts) > 1 else ""
        details += [f"{title}: {texts[0]}{more}"] if texts else []
    return [key.namespace, key.label, standing.word, follows, "; ".join(filter(None, details))]
