"""`python -m bench.stages`. README.md has the method."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import click

from bench.speed import isolation
from bench.stages import copies, cost, harm
from bench.stages.report import Report
from core.base.errors import RollcallError
from rollcall.local import binaries

_NAMES = ("reloader", "rollcall", "faults", "copies", "cost", "own-sources")
_BINARY = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(_NAMES))
@click.option("--consumers", default=200, type=click.IntRange(20), show_default=True)
@click.option("--peer", envvar="PEER", type=_BINARY, help="Reloader 1, to compare with.")
def main(names: tuple[str, ...], consumers: int, peer: Path | None) -> None:
    """Run these benchmarks, or all, and fail if a goal is missed. Linux only."""
    report = Report()
    benchmarks: dict[str, Callable[[], None]] = {
        **({"reloader": lambda: harm.with_reloader(report, consumers, peer)} if peer else {}),
        "rollcall": lambda: harm.with_rollcall(report, consumers, with_faults=False),
        "faults": lambda: harm.with_rollcall(report, consumers, with_faults=True),
        "copies": lambda: copies.copied_secret(report, consumers),
        "cost": lambda: cost.growth(report, consumers),
        "own-sources": lambda: cost.own_sources(report),
    }
    if "reloader" in names and not peer:
        raise click.UsageError("reloader needs --peer")
    try:
        binaries.find("kube-apiserver")  # while there is still a network to download from
        if peer:
            isolation.enter()
        for name in names or benchmarks:
            benchmarks[name]()
            print(f"\n{os.cpu_count()} cores, load {os.getloadavg()[1]:.1f}", flush=True)
    except RollcallError as error:
        raise click.ClickException(str(error)) from None
    sys.exit(f"MISSED: {'; '.join(report.missed)}" if report.missed else 0)


if __name__ == "__main__":
    main()
