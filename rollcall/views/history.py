"""`rollcall history`: each change of a source, and how its rolls ended."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import click

from core.base import values
from core.kube import kinds
from core.kube.kinds import Json
from core.model.sources import SourceRef
from rollcall import flags, targets, terminal
from rollcall.views import contents, session
from rollcall.views.changes import Change, changes_of
from rollcall.views.source import source_status


@click.command(cls=flags.Command)
@click.argument("words", metavar="KIND/NAME", nargs=-1, required=True)
@terminal.namespace_option
@click.option("--diff", is_flag=True, help="Show what each change of a ConfigMap changed.")
@terminal.output_option
@session.home_option
@click.pass_context
def history(
    ctx: click.Context,
    words: Sequence[str],
    namespace: str | None,
    diff: bool,
    output: str,
    home: str | None,
) -> None:
    """List the changes of a ConfigMap or Secret, and how their restarts ended.

    Each workload remembers only its last restart. Contents are kept only of ConfigMaps: of those
    that have stages or rollcall/on-failure: undo, and of all with --history.
    """
    kind, name = targets.source(words)
    if diff and kind != kinds.CONFIGMAP:
        raise click.UsageError(
            "--diff is for ConfigMaps; a Secret's content is never kept or shown"
        )
    survey, namespace = session.begin(ctx, home, namespace)
    ref = SourceRef(kind, namespace, name)
    changes = changes_of(survey, source_status(survey, ref))
    diffs = [[], *(_diff(*pair) for pair in pairwise(changes))] if diff else []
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
        terminal.say(f"No change of {kind}/{name} is on record.", err=True)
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
