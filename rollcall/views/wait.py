"""`rollcall wait`: a pipeline's gate, which ends when the pods run the content or it has failed."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import BinaryIO

import click

from core.base import values
from core.base.errors import RollcallError
from core.kube.api import ApiError
from core.kube.kinds import Json
from rollcall import flags, targets, terminal
from rollcall.views import expected, session
from rollcall.views.look import Look
from rollcall.views.survey import Survey

_EXIT_CODES = {"done": 0, "failed": 1, "halted": 1, "unverified": 3, "timeout": 4}
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 2.0
# Without the key, a write to a Secret is verified only once the handler has recorded it.
_RECORDED_WITHIN = 30.0
# An API server that restarts refuses everything until it has loaded its roles.
_RESTARTS_WITHIN = 60.0


def _duration(_ctx: click.Context, _option: click.Parameter, text: str) -> float:
    try:
        return values.duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command(cls=flags.Command)
@click.argument("names", metavar="[KIND/NAME]...", nargs=-1)
@click.option(
    "-f",
    "--filename",
    "files",
    type=click.File("rb"),
    multiple=True,
    metavar="FILE",
    help="Wait for the very contents of its ConfigMaps and Secrets. - is standard input.",
)
@terminal.namespace_option
@click.option(
    "--timeout", default="5m", callback=_duration, metavar="DURATION", help="5m by default."
)
@terminal.followers_only_option
@terminal.output_option
@session.home_option
@click.pass_context
def wait(
    ctx: click.Context,
    names: Sequence[str],
    files: Sequence[BinaryIO],
    namespace: str | None,
    timeout: float,
    followers_only: bool,
    output: str,
    home: str | None,
) -> int:
    """Wait until no pod has older content of a source, or of a workload's sources.

    \b
      kubectl apply -f config.yaml && rollcall wait configmap/app
      git push && rollcall wait -f config.yaml

    \b
    Exit codes:
      0   all run the content
      1   a restart for this content failed, or its change is halted or was undone
      2   the command could not be carried out
      3   a pod that follows nothing has older content, or that cannot be verified
      4   the time ran out
    """
    if not (names or files):
        raise click.UsageError("name a source or a workload, such as configmap/app, or pass -f")
    wanted, contents = targets.split_all(names), list[expected.Expected]()

    def fill(look: Look) -> None:
        look.add_named(wanted, others=not followers_only)
        for one in contents:
            look.add_expected(one, others=not followers_only)

    watch = _Watch(lambda: session.begin(ctx, home, namespace), fill, timeout, output == "json")
    try:
        contents += (one for file in files for one in expected.read(file))
        look, result = watch.until_result()
    except RollcallError as error:
        raise click.UsageError(str(error)) from None  # 1 is kept for a content that failed
    message = _conclusion(look, result, timeout)
    if output == "json":
        terminal.show_json(_report(look, result, message) | session.report(look.survey))
    else:
        session.show_notes(look.survey)
        terminal.say(message, err=result != "done")
    return _EXIT_CODES[result]


flags.add_to(wait, hidden=True)


class _Watch:
    def __init__(
        self,
        begin: Callable[[], tuple[Survey, str]],
        fill: Callable[[Look], None],
        timeout: float,
        to_stderr: bool,
    ) -> None:
        self._begin, self._fill, self._progress = begin, fill, terminal.Progress(to_stderr)
        self._started = self._answered_at = time.monotonic()
        self._deadline = self._started + timeout
        self._last: Look | None = None

    def until_result(self) -> tuple[Look, str]:
        while True:
            began = time.monotonic()
            trouble, look = self._look_again(), self._last
            now = time.monotonic()
            if look:
                _show(self._progress, look, trouble)
                patience = self._started + _RECORDED_WITHIN + look.survey.settings.quiet_period
                if not trouble and (result := look.result(now < min(patience, self._deadline))):
                    return look, result
            if now >= self._deadline:
                if look is None:
                    raise RollcallError(trouble)
                return look, "timeout"
            pause = min(max((now - self._started) / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            time.sleep(min(max(pause, 2 * (now - began)), self._deadline - now))

    def _look_again(self) -> str:
        """Returns what kept it from that, if it may pass."""
        last = self._last
        look = Look(last.survey.afresh(), last.namespace) if last else Look(*self._begin())
        try:
            self._fill(look)
        except RollcallError as error:
            status = error.status if isinstance(error, ApiError) else None
            is_outage = last and status is not None and not 0 < status < 429
            if is_outage or self._is_restarting(look.survey, was_refused=status == 403):
                return f"trying again: {error}"
            raise
        if self._is_restarting(look.survey):
            return f"trying again: the API server refuses to show {min(look.survey.refused)}"
        self._last, self._answered_at = look, time.monotonic()
        return ""

    def _is_restarting(self, survey: Survey, was_refused: bool = False) -> bool:
        """Whether a refusal is not one that this user always gets."""
        usual = self._last.survey.refused if self._last else set()
        is_recent = time.monotonic() < self._answered_at + _RESTARTS_WITHIN
        if not (is_recent and (was_refused or survey.refused - usual)):
            return False
        return self._last is not None or survey.refuses_everything()


def _show(progress: terminal.Progress, look: Look, trouble: str) -> None:
    counts = Counter(verdict.word for verdict in look.verdicts.values())
    total = ", ".join(f"{count} {word}" for word, count in sorted(counts.items()))
    order = ("failed", "unready", "rolling")
    rows = [[name, verdict.word, verdict.detail] for name, verdict in look.verdicts.items()]
    if progress.is_live and len(rows) > progress.most_rows:
        rows.sort(key=lambda row: (row[1] not in order, row[1] == "current"))
    progress.show(rows, [*look.remarks, *filter(None, [trouble])], total)


def _conclusion(look: Look, result: str, timeout: float) -> str:
    count = terminal.counted(len(look.consumers), "workload")
    if result == "done":
        return f"Done: {count} on the current content." if look.consumers else "Nothing follows it."
    found = look.having("waiting" if result == "timeout" else result)
    name, detail = next(((name, one.detail) for name, one in found.items()), ("", look.doubt))
    if result == "timeout":
        left = sum(look.verdicts[name].result != "done" for name in look.consumers)
        to_go = f", with {left} of {count} to go" if look.consumers else ""
        return f"Timed out after {timeout:g}s{to_go}" + (f"; {name}: {detail}" if name else "")
    if result == "unverified":
        return f"Not verified: {terminal.listed(list(found))}{': ' * bool(found)}{detail}"
    is_restart = result == "failed" and name in look.consumers
    return f"Failed: the restart of {name}: {detail}" if is_restart else f"Failed: {detail}"


def _report(look: Look, result: str, message: str) -> Json:
    return {
        "result": result,
        "message": message,
        "consumers": [
            consumer.report() | {"result": look.verdicts[name].result}
            for name, consumer in look.consumers.items()
        ],
        "otherPods": [pod._asdict() for pod in look.other_pods],
    }
