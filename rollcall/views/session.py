"""What the commands that look at a cluster all do first, and all say last."""

import click

from core.kube.api import Api
from core.kube.kinds import Json
from rollcall import flags, targets, terminal
from rollcall.views import installation
from rollcall.views.survey import ReadOnlyApi, Survey

home_option = click.option(
    "--rollcall-namespace",
    "home",
    metavar="NAME",
    help="Where Rollcall is installed. By default it is searched for.",
)


def begin(
    ctx: click.Context,
    home: str | None,
    namespace: str | None,
    everywhere: bool = False,
    *,
    writes: bool = False,
) -> tuple[Survey, str]:
    """Also gives the namespace to look at, which is empty for all."""
    given = flags.given(ctx)
    api = (Api if writes else ReadOnlyApi).connect(flags.connection(ctx))
    where = "" if everywhere else targets.namespace(namespace or api.default_namespace)
    found = installation.find(api, given, home and targets.namespace(home), where)
    survey = Survey(api, found)
    survey.notes.update(filter(None, (found.doubt, found.undelivered)))
    if found.only_calls_webhook:
        survey.notes.add("with --webhook-url, Rollcall calls that URL, and restarts nothing")
    if found.settings.dry_run:
        survey.notes.add("with --dry-run, Rollcall records and restarts nothing")
    return survey, where


def report(survey: Survey) -> Json:
    return {"settings": survey.installation.report(), "notes": sorted(survey.notes)}


def show_footer(survey: Survey) -> None:
    """On stderr, so that the table alone goes down a pipe."""
    show_notes(survey)
    terminal.say(survey.installation.describe(), err=True)


def show_notes(survey: Survey) -> None:
    for note in sorted(survey.notes):
        terminal.say(f"Note: {note}", err=True)
