"""`rollcall history`: the rolls of workloads, or the changes of a source."""

import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import click

from core.base import values
from core.base.errors import quoted
from core.kube import kinds
from core.kube.kinds import Json
from core.model.sources import SourceRef
from rollcall import flags, targets, terminal
from rollcall.views import contents, past, session
from rollcall.views.changes import Change, changes_of
from rollcall.views.source import source_status
from rollcall.views.survey import Survey


def _since(_ctx: click.Context, _option: click.Parameter, text: str | None) -> float:
    if text is None:
        return 0
    with contextlib.suppress(ValueError):
        return time.time() - values.duration(text)
    if moment := values.timestamp(text):
        return moment
    raise click.BadParameter(
        f"{quoted(text)} is neither a duration such as 12h nor a time such as 2030-01-31T18:00:00Z"
    )


@click.command(cls=flags.Command)
@click.argument("words", metavar="[KIND/NAME]", nargs=-1)
@terminal.namespace_option
@click.option("-A", "--all-namespaces", is_flag=True, help="Every namespace in Rollcall's scope.")
@click.option("--since", callback=_since, metavar="TIME", help="Such as 12h, or an RFC 3339 time.")
@click.option("--diff", is_flag=True, help="Show what each change of a ConfigMap changed.")
@terminal.output_option
@session.home_option
@click.pass_context
def history(
    ctx: click.Context,
    words: Sequence[str],
    namespace: str | None,
    all_namespaces: bool,
    since: float,
    diff: bool,
    output: str,
    home: str | None,
) -> None:
    """List what restarted and why, or the changes of one ConfigMap or Secret.

    \b
      rollcall history -A --since 12h         the rolls, reloads and undos of last night
      rollcall history deployment/web         those of one workload
      rollcall history configmap/app --diff   what changed in it

    Each workload remembers about its last ten. Contents are kept only of ConfigMaps: of those that
    have stages or rollcall/on-failure: undo, and of all with --history.
    """
    word, name = targets.split(words) if words else ("", "")
    kind = targets.source_kind(word)
    if words and all_namespaces:
        raise click.UsageError("--all-namespaces takes no name")
    if diff and kind != kinds.CONFIGMAP:
        raise click.UsageError(
            "--diff is for one ConfigMap; a Secret's content is never kept or shown"
        )
    survey, namespace = session.begin(ctx, home, namespace, all_namespaces)
    if kind:
        _show_changes(survey, SourceRef(kind, namespace, name), since, diff, output)
        return
    if word:
        lives = [survey.one_workload(targets.workload_kind(word, survey.settings), namespace, name)]
    else:
        if namespace:
            survey.namespace(namespace)  # A mistyped name must not pass for a quiet night.
        lives = survey.all_workloads(namespace)
    lines = past.lines_of((live.workload for live in lives), since)
    if output == "json":
        terminal.show_json({"rolls": [line.report() for line in lines]} | session.report(survey))
        return
    if lines:
        past.show(lines, with_namespaces=not namespace)
    else:
        terminal.say("No restart is on record.", err=True)
    session.show_notes(survey)


def _show_changes(survey: Survey, ref: SourceRef, since: float, diff: bool, output: str) -> None:
    changes = changes_of(survey, source_status(survey, ref))
    diffs = [[], *(_diff(*pair) for pair in pairwise(changes))] if diff else []
    earlier = sum(0 < change.at < int(since) for change in changes)
    changes, diffs = changes[earlier:], diffs[earlier:]
    if output == "json":
        reports = list(map(_report, changes))
        for report, lines in zip(reports, diffs, strict=False):
            report["diff"] = lines
        terminal.show_json({**ref._asdict(), "changes": reports} | session.report(survey))
        return
    if changes:
        terminal.show_table(
            [["REVISION", "WHEN", "KEYS", "BY", "OUTCOME", "RESTARTS"], *map(_row, changes)]
        )
    else:
        terminal.say(f"No change of {ref.kind}/{ref.name} is on record.", err=True)
    for lines in filter(None, diffs):
        terminal.say()
        terminal.show_diff(lines)
    session.show_notes(survey)


flags.add_to(history, hidden=True)


def _diff(old: Change, new: Change) -> list[str]:
    if old.content is None or new.content is None:
        return []
    names = (f"revision {one.revision}" if one.revision else "live" for one in (old, new))
    return contents.diff(old.content, new.content, *names)


def _row(change: Change) -> list[str]:
    counts = Counter(roll.outcome for roll in change.rolls)
    rolls = ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
    noted = (change.outcome.rejected, *change.outcome.failed)
    failed = next((one for one in (*change.rolls, *noted) if one and one.cause), None)
    return [
        str(change.revision or "-") + " (live)" * change.is_live,
        values.rfc3339(change.at) if change.at else "-",
        terminal.listed(change.keys) or "-",
        change.manager or "-",
        "too large" if change.is_too_large else change.outcome.word or "-",
        (rolls or "-") + (f"; {failed.workload}: {failed.cause}" if failed else ""),
    ]


def _report(change: Change) -> Json:
    return {
        "revision": change.revision,
        "live": change.is_live,
        "at": values.rfc3339(change.at) if change.at else None,
        "keys": change.keys,
        "manager": change.manager or None,
        "outcome": change.outcome.word or None,
        "failed": [{"workload": one.workload, "cause": one.cause} for one in change.outcome.failed],
        "tooLarge": change.is_too_large,
        "rolls": [roll._asdict() for roll in change.rolls],
    }
