"""`rollcall resume`: lets a source's current content go on past whatever holds its stages."""

from collections.abc import Sequence

import click

from core.base import values
from core.base.errors import RollcallError
from core.config.stages import Stages
from core.kube import kinds
from core.model.sources import RESUME, SourceRef
from core.pacing import halts
from core.pacing.change import StagedChange
from core.pacing.staging import Staging
from rollcall import flags, targets, terminal
from rollcall.actions import writing
from rollcall.views import session
from rollcall.views.source import source_status

# Ids of changes long past are dropped, so that the annotation stays small.
_MOST_IDS = 100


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
    change again. Otherwise it passes over the workloads that the rest are waiting for.
    """
    kind, name = targets.source(words)
    survey, namespace = session.begin(ctx, home, namespace, writes=True)
    ref = SourceRef(kind, namespace, name)
    label = ref.label(namespace)
    found = source_status(survey, ref).change
    source = survey.source(ref)
    if source is None:
        raise RollcallError(
            f"you may not read {label}" if ref in survey.hidden else f"{label} is gone"
        )
    change = found or StagedChange(Staging(Stages(), 0))
    if change.resume_ids:
        ids = [*values.items(source.annotations.get(RESUME, "")), *change.resume_ids]
        listed = ",".join(ids[-max(_MOST_IDS, len(change.members)) :])
        patch = {"metadata": {"uid": source.uid, "annotations": {RESUME: listed}}}
        writing.merge(survey.api, kinds.SOURCES[kind], namespace, name, patch, "resume")
    failed = [
        {
            "workload": one.workload and targets.name_of(one.workload, namespace),
            "roll": one.roll,
            "cause": one.cause,
        }
        for one in change.halts
    ]
    passed = [targets.name_of(member.key, namespace) for member in change.waits_for]
    if output == "json":
        report = {"resumed": bool(change.resume_ids), "failed": failed, "passed": passed}
        terminal.show_json(ref._asdict() | report | session.report(survey))
        return
    terminal.say(f"{label} goes on, past:" if change.resume_ids else f"{label} is not halted.")
    for halt, one in zip(change.halts, failed, strict=True):
        terminal.say(f"  {halts.culprit(halt, one['workload'])}")
    for workload in passed:
        terminal.say(f"  {workload}, which the rest were waiting for")
    session.show_notes(survey)


flags.add_to(resume, hidden=True)
