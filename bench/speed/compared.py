"""The work that Reloader can do too."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from bench.speed import table
from bench.speed.arena import Arena
from bench.speed.contenders import (
    Contender,
    Fanout,
    Reloader,
    Rollcall,
    peak_megabytes,
    side_by_side,
)

_EDITS = 150  # over ten consumers, which stays under the default flap limit
_BURSTS = 3
_SECRETS, _CONFIG_MAPS, _BYTES = 5900, 3200, 200_000_000
_CONSUMERS = 15


def medians(
    contenders: Sequence[Contender], turns: Sequence[Fanout], rest: float
) -> dict[str, float]:
    """The rest lets each finish its Events, and refills Reloader's client-side rate limit."""
    samples: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    for fanout in turns:
        for contender in contenders:
            time.sleep(rest)
            samples[contender.name].append(contender.time(fanout))
    time.sleep(rest)
    return {name: statistics.median(times) for name, times in samples.items()}


def single_edits(names: Sequence[str]) -> list[Fanout]:
    return [{name: [name]} for name in (names[turn % len(names)] for turn in range(_EDITS))]


def few(peer: Path | None) -> None:
    _one_edit(peer, 10, goal=1)


def many(peer: Path | None) -> None:
    _one_edit(peer, 1000, goal=4)


def _one_edit(peer: Path | None, workloads: int, goal: float) -> None:
    with side_by_side(peer) as contenders:
        for contender in contenders:
            names = contender.arena.add_pairs(workloads)
            contender.start()
        medians(contenders, single_edits(names)[:10], rest=0.05)
        positions = {c.name: c.arena.audit_position() for c in contenders}
        times = medians(contenders, single_edits(names), rest=0.08)
        in_ms = {name: seconds * 1000 for name, seconds in times.items()}
        table.compared(
            f"One edit, {workloads:,} workloads in the namespace, median", in_ms, "ms", goal
        )
        if workloads == 10:
            counts = {c.name: c.arena.requests_since(positions[c.name]) for c in contenders[1:]}
            each = {name: count.total() / _EDITS for name, count in counts.items()}
            table.compared("API requests per reload, over the whole run", each, "", None)
            ours = ", ".join(
                f"{n / _EDITS:.2f} {what}" for what, n in counts["Rollcall"].most_common()
            )
            table.alone("Of which", ours, "4 or fewer", round(each["Rollcall"], 1) <= 4)


def fanout(peer: Path | None) -> None:
    names = [f"app-{number}" for number in range(200)]
    with side_by_side(peer) as contenders:
        for contender in contenders:
            contender.arena.add_sources("configmap", ["shared"])
            contender.arena.add_consumers(dict.fromkeys(names, "shared"))
            contender.start()
        times = medians(contenders, [{"shared": names}] * _BURSTS, rest=2)
        table.compared("One ConfigMap, 200 consumers, until all are patched", times, "s", 30)


def burst(peer: Path | None) -> None:
    with side_by_side(peer) as contenders:
        for contender in contenders:
            names = contender.arena.add_pairs(200)
            contender.start()
        times = medians(contenders, [{name: [name] for name in names}] * _BURSTS, rest=2)
        table.compared("200 ConfigMaps edited at once, one consumer each", times, "s", 3)


def fill(arena: Arena, size: int, scale: int = 1) -> None:
    """Sources that nobody follows."""
    arena.add_sources("secret", (f"idle-{n}" for n in range(_SECRETS * scale)), size)
    arena.add_sources("configmap", (f"idle-{n}" for n in range(_CONFIG_MAPS * scale)), size)


def memory(peer: Path | None) -> None:
    peaks = {}
    with side_by_side(peer, bare=False) as contenders:
        for contender in contenders:
            fill(contender.arena, _BYTES // (_SECRETS + _CONFIG_MAPS))
            names = contender.arena.add_pairs(_CONSUMERS)
            contender.start()
        medians(contenders, single_edits(names)[:30], rest=0.1)
        for contender in contenders:
            if isinstance(contender, Reloader):
                peaks[contender.name] = peak_megabytes(contender.process.pid)
            elif isinstance(contender, Rollcall):
                peaks[contender.name] = peak_megabytes(contender.pair.exporter.pid)
                handler = peak_megabytes(contender.pair.handler.pid)
    work = f"Peak memory of what is always on; {_SECRETS:,} Secrets and {_CONFIG_MAPS:,} ConfigMaps"
    table.compared(f"{work} (200 MB), {_CONSUMERS} consumers", peaks, "MB", 10)
    table.alone(
        "The handler there, both gunicorn processes, shared pages twice", f"{handler:.0f} MB"
    )
