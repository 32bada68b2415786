"""`rollcall undo`: writes an earlier content back to a ConfigMap."""

import contextlib
from collections.abc import Sequence

import click

from core.base.errors import RollcallError
from core.kube import kinds
from core.kube.api import Api, ApiError
from core.kube.kinds import Json, objects_in, strings_in
from core.model import history, managers
from core.model.history import Content
from core.model.sources import SourceRef
from core.pacing import undone
from handler.apply import kept
from rollcall import flags, targets, terminal
from rollcall.actions import writing
from rollcall.views import contents, session
from rollcall.views.contents import Stored
from rollcall.views.question import followers
from rollcall.views.survey import Survey

# By the labels, annotations and field managers that each leaves. Flux runs Helm, so it is first.
_TOOLS = {
    "Flux": ("kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"),
    "Argo CD": (
        "argocd.argoproj.io/tracking-id",
        "argocd.argoproj.io/instance",
        "argocd-controller",
    ),
    "Helm": ("meta.helm.sh/release-name", "helm"),
}


@click.command(cls=flags.Command)
@click.argument("words", metavar="configmap/NAME", nargs=-1, required=True)
@terminal.namespace_option
@click.option("--to", type=int, metavar="N", help="A revision that `rollcall history` lists.")
@writing.yes_option
@terminal.output_option
@session.home_option
@click.pass_context
def undo(
    ctx: click.Context,
    words: Sequence[str],
    namespace: str | None,
    to: int | None,
    yes: bool,
    output: str,
    home: str | None,
) -> None:
    """Write back a ConfigMap's last content that neither failed nor was undone.

    It shows the difference and asks first. Running it twice does no more than once. Contents are
    kept for a ConfigMap that has stages or rollcall/on-failure: undo, and for all with --history.
    """
    kind, name = targets.source(words)
    if kind != kinds.CONFIGMAP:
        raise click.UsageError(
            f"only a ConfigMap's contents are kept; restore {kind}/{name} from where it came from"
        )
    survey, namespace = session.begin(ctx, home, namespace, writes=True)
    label, found = f"{kind}/{name}", survey.api.get(kept.CONFIG_MAPS, namespace, name)
    if found is None:
        raise RollcallError(f"there is no {label} in the namespace {namespace}")
    stored, live = contents.stored(survey.api, found), undone.content_of(found)
    target, content = _target(label, found, stored, to)
    wanted = undone.restored(found, target.revision, content, _unfollowed(survey, namespace, name))
    number, tool = target.revision.number, _managing_tool(found)
    diff = contents.diff(live, wanted, "live", f"revision {number}")
    if diff:
        if output == "text" or not yes:
            terminal.show_diff(diff, err=output == "json")
        if word := target.revision.outcome.word.replace("good", ""):
            terminal.say(f"Warning: revision {number} is marked as {word}.", err=True)
        if tool:
            warning = f"Warning: {tool} manages {label}, and will bring the present content back."
            terminal.say(f"{warning} Revert it there too.", err=True)
        writing.confirm(f"Write revision {number} back to {label}?", yes)
        try:
            written = _write(survey.api, found, stored, target, wanted)
        except ApiError as error:
            if error.status != 409:
                raise
            raise RollcallError(
                f"someone has written to {label} meanwhile, so nothing was changed"
            ) from None
        kept.give_back(survey.api, written, [target.owners, managers.owners_in(found)])
    elif (mark := undone.mark_in(found)) and mark.revision == number:
        kept.give_back(survey.api, found, [target.owners])  # if the last run was cut short
    if output == "json":
        report = {"kind": kind, "namespace": namespace, "name": name, "revision": number}
        report |= {"written": bool(diff), "diff": diff, "managedBy": tool or None}
        terminal.show_json(report)
    else:
        terminal.say(
            f"{label} {'is back at' if diff else 'already has'} the content of revision {number}."
        )


flags.add_to(undo, hidden=True)


def _target(
    label: str, found: Json, stored: Sequence[Stored], to: int | None
) -> tuple[Stored, Content]:
    if not stored:
        raise RollcallError(f"no content of {label} is kept; {contents.HOW_TO_KEEP}")
    number = _way_back(label, found, stored) if to is None else to
    target = next((one for one in stored if one.revision.number == number), None)
    if target is None:
        numbers = ", ".join(str(one.revision.number) for one in stored)
        raise RollcallError(f"{label} has no revision {to}; those kept are {numbers}")
    if target.content is None:
        is_large = target.revision.change.too_large
        why = "was too large to keep" if is_large else "holds no ConfigMap's content"
        raise RollcallError(f"revision {number} of {label} {why}; --to can name another")
    return target, target.content


def _way_back(label: str, found: Json, stored: Sequence[Stored]) -> int:
    revisions, live = [one.revision for one in stored], undone.content_of(found).id
    same = [one.number for one in revisions if one.id == live]
    mark = undone.mark_in(found)
    if history.is_undo(revisions, live, mark):
        is_marked = mark and mark.restored == live and (not same or mark.revision in same)
        return mark.revision if mark and is_marked else same[-1]
    if target := history.way_back(revisions, live):
        return target.number
    if len(same) == len(revisions):
        raise RollcallError(f"no content of {label} is kept but the one that it has")
    raise RollcallError(
        f"each earlier content of {label} has failed or was undone; --to can name any"
    )


def _unfollowed(survey: Survey, namespace: str, name: str) -> set[str]:
    """A caller who may not list the consumers still sees each key in the difference."""
    with contextlib.suppress(RollcallError):
        consumers = followers(survey, SourceRef(kinds.CONFIGMAP, namespace, name))
        return undone.unfollowed_keys(one.snapshot.workload for one in consumers)
    return set()


def _write(
    api: Api, found: Json, stored: Sequence[Stored], target: Stored, wanted: Content
) -> Json:
    revisions, mark = [one.revision for one in stored], undone.mark_in(found)
    if mark and mark.halt and mark.rejected == target.revision.id:
        # The guard goes by the ConfigMap as it is before a write, so it is lifted first.
        unchanged = {"resourceVersion": found["metadata"]["resourceVersion"]}
        found = kept.merge(api, found, {"metadata": undone.resumed(found) | unchanged})
    return kept.merge(api, found, undone.write_back(found, revisions, target.revision, wanted))


def _managing_tool(found: Json) -> str:
    marks = {
        *strings_in(found, "metadata", "labels"),
        *strings_in(found, "metadata", "annotations"),
    }
    marks.update(
        entry.get("manager", "") for entry in objects_in(found, "metadata", "managedFields")
    )
    return next((tool for tool, its_own in _TOOLS.items() if marks.intersection(its_own)), "")
