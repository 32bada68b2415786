"""`rollcall forget`: removes what an uninstalled Rollcall has left, and restarts nothing."""

import contextlib
import time

import click

from core.base.errors import RollcallError
from core.kube import kinds
from core.kube.api import METADATA, METADATA_LIST, Api, ApiError
from core.kube.kinds import Json, Kind, dig
from core.model import history, record, workload
from core.pacing import namespaces
from exporter import meta_info
from handler.apply.write import WouldRollError, patch_record
from handler.plan.decision import Decision
from handler.read.reader import Live
from rollcall import flags, terminal
from rollcall.actions import writing
from rollcall.views import installation, session
from rollcall.views.survey import Survey

_REVISIONS = kinds.CONTROLLER_REVISIONS
_REMOVAL = Decision("released", "it is forgotten", writes=True)


@click.command(cls=flags.Command)
@terminal.namespace_option
@click.option("-A", "--all-namespaces", is_flag=True, help="Every namespace.")
@writing.yes_option
@terminal.output_option
@session.home_option
@click.pass_context
def forget(
    ctx: click.Context,
    namespace: str | None,
    all_namespaces: bool,
    yes: bool,
    output: str,
    home: str | None,
) -> int:
    """After an uninstall, remove Rollcall's records and history. Nothing restarts.

    Pass the --workload-kind flags that the installation had, if any.
    """
    survey, namespace = session.begin(ctx, home, namespace, all_namespaces, writes=True)
    _check_uninstalled(survey.api, home, namespace)
    recorded = _recorded(survey, namespace)
    query = {"labelSelector": history.LABEL}
    revisions = [
        one["metadata"] for one in survey.api.items(_REVISIONS, namespace, query, METADATA_LIST)
    ]
    owed = [str(live.workload.key) for live in recorded if _is_owed(live)]
    if owed:
        terminal.say(
            f"Warning: the restart that is owed to {terminal.listed(owed)} is forgotten too.",
            err=True,
        )
    if recorded or revisions:
        where = f"the namespace {namespace}" if namespace else "all namespaces"
        writing.confirm(f"Remove {_counted(len(recorded), len(revisions))} from {where}?", yes)
    kept = [*filter(None, survey.each(lambda live: _remove_record(survey, live), recorded))]
    left = [*filter(None, survey.each(lambda metadata: _delete(survey, metadata), revisions))]
    counts = {"records": len(recorded) - len(kept), "revisions": len(revisions) - len(left)}
    if output == "json":
        terminal.show_json(counts | {"owed": owed, "failures": kept + left})
    else:
        terminal.say(f"Removed {_counted(*counts.values())}.")
        for failure in kept + left:
            terminal.say(f"Not removed: {failure}", err=True)
    return int(bool(kept or left))


flags.add_to(forget, hidden=True)


def _check_uninstalled(api: Api, home: str | None, namespace: str) -> None:
    """A running Rollcall would put the records back, but not the kept contents."""
    found, refusal = installation.search(api, home, namespace)
    found_namespace = _namespace(api, namespace) if namespace else None
    for published in found:
        (one,) = installation.usable([published], {})
        if namespace and not one.settings.covers(namespace):
            continue
        if found_namespace and not namespaces.project(found_namespace, one.settings).selected:
            continue
        raise RollcallError(
            f"Rollcall is still installed in {one.namespace}. Uninstall it first; if it is gone, "
            f"delete the ConfigMap {meta_info.NAME} there"
        )
    if refusal:
        raise RollcallError(f"nothing was changed. Rollcall may still be installed, but {refusal}")


def _namespace(api: Api, name: str) -> Json | None:
    """None if it may not be read."""
    try:
        found = api.get(kinds.NAMESPACES, "", name, METADATA)
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    if found is None:
        raise RollcallError(f"there is no namespace {name}")
    return found


def _listed(api: Api, kind: Kind, namespace: str) -> list[Json]:
    try:
        return list(api.items(kind, namespace))
    except ApiError as error:
        if not api.is_absent(kind, error):
            raise
        return []


def _recorded(survey: Survey, namespace: str) -> list[Live]:
    """Of every kind, since the settings have gone with the installation."""
    return [
        Live(workload.project(kind, found, survey.settings), found)
        for kind in (*kinds.BUILT_IN, *survey.settings.workload_kind)
        for found in _listed(survey.api, kind, namespace)
        if dig(found, "metadata", "annotations", record.ANNOTATION) is not None
    ]


def _is_owed(live: Live) -> bool:
    with contextlib.suppress(record.NewerRecordError):
        written = record.read(live.workload.record_text, live.workload.uid)
        return bool(written and (written.pending or written.notified or written.evicting))
    return False


def _remove_record(survey: Survey, live: Live) -> str:
    try:
        patch_record(survey.api, live, _REMOVAL, time.time())
    except WouldRollError:
        return f"{live.workload.key}: a mutating webhook would restart it on any write"
    except RollcallError as error:
        return f"{live.workload.key}: {error}"
    return ""


def _delete(survey: Survey, metadata: Json) -> str:
    try:
        survey.api.delete(_REVISIONS, metadata["namespace"], metadata["name"], metadata["uid"])
    except RollcallError as error:
        return f"{metadata['namespace']}/controllerrevision/{metadata['name']}: {error}"
    return ""


def _counted(records: int, revisions: int) -> str:
    return f"{terminal.counted(records, 'record')} and {terminal.counted(revisions, 'revision')}"
