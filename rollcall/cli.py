"""The `rollcall` command. Subcommands are imported when used, to keep the handler's start short."""

import importlib
import sys

import click

from core import __version__
from core.errors import RollcallError
from core.logs import one_line

_COMMANDS = {
    "run": "rollcall.serve",
    "handler": "rollcall.serve",
    "exporter": "rollcall.serve",
    "demo": __name__,
    "send": "rollcall.send",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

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
    from rollcall.demo import run

    run(keep)


def main() -> None:
    """Exits with 2 for a mistake in the command line, and 1 for any other error."""
    try:
        sys.exit(rollcall.main(standalone_mode=False))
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
