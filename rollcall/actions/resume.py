"""`rollcall resume`: lets a source's current content go on past whatever holds its stages."""

from collections.abc import Sequence

import click

from core.base.errors import RollcallError
from core.config.stages import Stages
from core.kube import kinds
from core.kube.kinds import Json
from core.model.record import Halt
from core.model.sources import SourceRef
from core.pacing import halts, undoing, undone
from core.pacing.change import StagedChange
from core.pacing.staging import Staging
from rollcall import flags, targets, terminal
from rollcall.actions import writing
from rollcall.views import session
from rollcall.views.source import SourceStatus, source_status


@click.command(cls=flags.Command)
@click.argument("words", metavar="KIND/NAME", nargs=-1, required=True)
@terminal.namespace_option
@terminal.output_option
@session.home_option
@click.pass_context
def resume(
    ctx: click.Context, words: Sequence[str], namespace: str | None, output: str, home: str | None
) -> None:
    """Let a staged change of a ConfigMap or Secret go on.

    In a halt, it excuses the restarts that have failed so far, and the next one to fail halts the
    change again. Otherwise it passes over the workloads that the rest are waiting for. After an
    automatic undo, it lets the rejected content in again.
    """
    kind, name = targets.source(words)
    survey, namespace = session.begin(ctx, home, namespace, writes=True)
    ref = SourceRef(kind, namespace, name)
    label = ref.label(namespace)
    status = source_status(survey, ref)
    source = survey.source(ref)
    if source is None:
        raise RollcallError(
            f"you may not read {label}" if ref in survey.hidden else f"{label} is gone"
        )
    change = status.change or StagedChange(Staging(Stages(), 0))
    live = survey.source_metadata(ref) or {}
    stopped, ids = [*change.halts], [*change.resume_ids]
    for halt in _rejected(status, live):
        if halt.roll not in ids:
            stopped.append(halt)
            ids.append(halt.roll)
    if ids:
        patch = {"metadata": undone.resumed(live, ids, len(change.members)) | {"uid": source.uid}}
        writing.merge(survey.api, kinds.SOURCES[kind], namespace, name, patch, "resume")
    failed = [
        {
            "workload": one.workload and targets.name_of(one.workload, namespace),
            "roll": one.roll,
            "cause": one.cause,
        }
        for one in stopped
    ]
    passed = [targets.name_of(member.key, namespace) for member in change.waits_for]
    if output == "json":
        report = {"resumed": bool(ids), "failed": failed, "passed": passed}
        terminal.show_json(ref._asdict() | report | session.report(survey))
        return
    terminal.say(f"{label} goes on, past:" if ids else f"{label} is not halted.")
    for halt, one in zip(stopped, failed, strict=True):
        terminal.say(f"  {halts.culprit(halt, one['workload'])}")
    for workload in passed:
        terminal.say(f"  {workload}, which the rest were waiting for")
    session.show_notes(survey)


flags.add_to(resume, hidden=True)


def _rejected(status: SourceStatus, found: Json) -> list[Halt]:
    """The failures for which Rollcall undid a content, and still keeps it out or holds it."""
    mark = undone.mark_in(found) if undone.is_guarded(found) else None
    held = (
        undoing.rejections(one.record).get(status.ref.label(one.live.workload.key.namespace))
        for one in status.consumers
        if one.record
    )
    return list(filter(None, (mark.halt if mark else None, *held)))
