"""The `rollcall` command. Subcommands are imported when used, to keep the handler's start short."""

import importlib.util
import sys
from itertools import takewhile
from pathlib import Path

import click

from core import __version__
from core.base.errors import RollcallError
from core.base.logs import one_line

_COMMANDS = {
    "run": "rollcall.serve",
    "handler": "rollcall.serve",
    "exporter": "rollcall.serve",
    "demo": __name__,
    "send": "rollcall.send",
    "status": "rollcall.views.status",
    "explain": "rollcall.views.explain",
    "wait": "rollcall.views.wait",
    "restart": "rollcall.actions.restart",
    "resume": "rollcall.actions.resume",
    "freeze": "rollcall.actions.freeze",
    "unfreeze": "rollcall.actions.freeze",
    "history": "rollcall.views.history",
    "undo": "rollcall.actions.undo",
    "forget": "rollcall.actions.forget",
    "lint": "rollcall.lint.command",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As with kubectl, options may come before the command, and `-n=shop` is `-n shop`."""
        args = [
            word.replace("=", "", 1) if word[:3] in ("-n=", "-o=", "-f=") else word for word in args
        ]
        at = self._command_position(ctx, args)
        return super().parse_args(ctx, [*args[at : at + 1], *args[:at], *args[at + 1 :]])

    def _command_position(self, ctx: click.Context, args: list[str]) -> int:
        """In `-n run status`, only the options of `status` show that `run` is a value."""
        if not args or not args[0].startswith("-"):
            return 0
        words = list(takewhile(lambda word: word not in ("-h", "--help", "--version"), args))
        commands = {at: self.get_command(ctx, word) for at, word in enumerate(words)}
        take_a_value = {
            name
            for command in filter(None, commands.values())
            for option in command.params
            if isinstance(option, click.Option) and not option.is_flag and option.metavar != ""
            for name in option.opts
        }
        known = (at for at, found in commands.items() if found and args[at - 1] not in take_a_value)
        misspelled = (at for at in commands if "-" not in (args[at][:1], args[at - 1][:1]))
        return next(known, None) or next(misspelled, 0)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(_COMMANDS[cmd_name]), cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="rollcall %(version)s")
def rollcall() -> None:
    """Restart Kubernetes workloads when their ConfigMaps or Secrets change."""


@click.command()
@click.option("--keep", is_flag=True, help="Stay up to play with, until Ctrl-C.")
def demo(keep: bool) -> None:
    """Show the whole flow on a throwaway local control plane."""
    if importlib.util.find_spec("rollcall.demo") is None:
        raise RollcallError("the image has no demo; run `make demo` in a clone of the repository")
    from rollcall.demo import run

    run(keep)


def main() -> None:
    """Exits with 2 for a mistake in the command line, and 1 for any other error."""
    as_plugin = Path(sys.argv[0]).stem == "kubectl-rollcall"
    name = "kubectl rollcall" if as_plugin else "rollcall"
    try:
        sys.exit(rollcall.main(prog_name=name, standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except RollcallError as error:
        _fail(str(error), 1)
    except click.Abort:
        sys.exit(130)


def _fail(message: str, code: int) -> None:
    click.echo(f"rollcall: {one_line(message)}", err=True)
    sys.exit(code)
