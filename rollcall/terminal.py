"""What the commands for people share: kubectl's options, tables and colour."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence

import click

from core.base.logs import one_line

_COLOURS = {
    **dict.fromkeys(("current", "rolled", "succeeded"), "green"),
    **dict.fromkeys(("current?", "waiting", "deferred", "unready", "unverified"), "yellow"),
    **dict.fromkeys(("failed", "stale", "halted"), "red"),
    "rolling": "cyan",
}
_DIFF_COLOURS = {"-": "red", "+": "green"}
_MOST_LISTED = 3

namespace_option = click.option(
    "-n", "--namespace", metavar="NAME", help="By default the kubeconfig context's."
)
output_option = click.option(
    "-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Text by default."
)
followers_only_option = click.option(
    "--followers-only",
    is_flag=True,
    help="Leave out pods that use a source but follow nothing.",
)


def coloured(word: str) -> str:
    """click.echo takes the colour out again unless it writes to a terminal."""
    plain = word not in _COLOURS or os.environ.get("NO_COLOR")
    return word if plain else click.style(word, fg=_COLOURS[word])


def say(line: str = "", err: bool = False) -> None:
    click.echo(one_line(line), err=err)


def show_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def show_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    for line in _table(rows):
        click.echo((indent + line).rstrip())


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            coloured(c) + " " * (width - len(c)) for c, width in zip(row, widths, strict=True)
        )
        yield "   ".join(padded).rstrip()


def show_diff(lines: Sequence[str], err: bool = False) -> None:
    for line in lines:
        colour = None if os.environ.get("NO_COLOR") else _DIFF_COLOURS.get(line[:1])
        click.secho(
            "\t".join(map(one_line, line.split("\t"))), fg=colour, err=err, reset=bool(colour)
        )


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


class Progress:
    """A table that is redrawn on a terminal. Elsewhere, a line for each row that has changed."""

    def __init__(self, err: bool = False) -> None:
        self._err = err
        is_terminal = (sys.stderr if err else sys.stdout).isatty()
        self.is_live = is_terminal and os.environ.get("TERM") != "dumb"
        self._height = 0
        self._said: set[str] = set()

    @property
    def most_rows(self) -> int:
        """What has scrolled off the screen cannot be redrawn."""
        return max(shutil.get_terminal_size().lines - 8, 1)

    def show(self, rows: Sequence[Sequence[str]], remarks: Sequence[str], total: str) -> None:
        if not self.is_live:
            lines = [*remarks, *(": ".join(filter(None, row)) for row in rows)]
            for line in (line for line in lines if line not in self._said):
                say(line, self._err)
            self._said = set(lines)
            return
        lines = [*_table(rows[: self.most_rows]), "", one_line("; ".join([total, *remarks]))]
        back = f"\x1b[{self._height}F\x1b[J" if self._height else ""
        # With wrapping off, each line takes one row of the screen.
        click.echo(back + "\x1b[?7l" + "\n".join(lines) + "\x1b[?7h", err=self._err)
        self._height = len(lines)
