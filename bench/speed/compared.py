"""The work that the peers can do too."""

import statistics
import time
from collections import Counter
from collections.abc import Sequence

from bench.speed import table
from bench.speed.arena import Arena
from bench.speed.contenders import (
    Contender,
    Fanout,
    Peer,
    Peers,
    Rollcall,
    peak_megabytes,
    side_by_side,
)

_EDITS = 100  # over ten consumers, which stays under the default flap limit
_BURSTS = 7
# Reloader 1 limits its own requests, which makes its time for a burst long, and always the same.
_LONG_ENOUGH_SECONDS = 20
_SECRETS, _CONFIG_MAPS, _BYTES = 5900, 3200, 200_000_000
_CONSUMERS = 15


def medians(
    contenders: Sequence[Contender], turns: Sequence[Fanout], rest: float, heals: bool = True
) -> dict[str, float]:
    """The rest lets each finish its Events, and refills Reloader's client-side rate limit."""
    samples: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    for fanout in turns:
        for contender in (c for c in contenders if sum(samples[c.name]) < _LONG_ENOUGH_SECONDS):
            if heals:
                contender.make_healthy(fanout)
            time.sleep(rest)
            samples[contender.name].append(contender.time(fanout))
    time.sleep(rest)
    return {name: statistics.median(times) for name, times in samples.items()}


def single_edits(names: Sequence[str]) -> list[Fanout]:
    return [{name: [name]} for name in (names[turn % len(names)] for turn in range(_EDITS))]


def few(peers: Peers) -> None:
    _one_edit(peers, 10)


def many(peers: Peers) -> None:
    _one_edit(peers, 1000)


def _one_edit(peers: Peers, workloads: int) -> None:
    with side_by_side(peers) as contenders:
        for contender in contenders:
            names = contender.arena.add_pairs(workloads)
            contender.start()
        medians(contenders, single_edits(names)[:10], rest=0.03)
        times = medians(contenders, single_edits(names), rest=0.03)
        in_ms = {name: seconds * 1000 for name, seconds in times.items()}
        table.compared(
            f"One edit, {workloads:,} workloads in the namespace, median", in_ms, "ms", 0.8
        )
        if workloads == 10:
            _requests("API requests for one reload", contenders, single_edits(names)[:10], most=4)


def _requests(
    work: str, contenders: Sequence[Contender], turns: Sequence[Fanout], most: float
) -> None:
    """`turns` have no consumer in common. The first contender makes the bare writes."""
    edits = {source: names for turn in turns for source, names in turn.items()}
    counts, later = {}, {}
    for contender in contenders[1:]:
        arena = contender.arena
        contender.make_healthy(edits)
        start = arena.audit_position()
        for turn in turns:
            contender.time(turn)
        time.sleep(1.5)
        counts[contender.name], rolled = arena.requests_since(start), arena.audit_position()
        contender.make_healthy(edits)
        later[contender.name] = arena.requests_since(rolled)

    def listed(count: Counter[str]) -> str:
        return ", ".join(f"{n / len(edits):.2f} {what}" for what, n in count.most_common())

    each = {name: count.total() / len(edits) for name, count in counts.items()}
    table.compared(work, each, "", None)
    is_met = round(each["Rollcall"], 1) <= most
    table.alone("Of which", listed(counts["Rollcall"]), f"{most:g} or fewer", is_met)
    table.alone("Later, to see and record how the roll ended", listed(later["Rollcall"]))


def fanout(peers: Peers) -> None:
    names = [f"app-{number}" for number in range(200)]
    with side_by_side(peers) as contenders:
        for contender in contenders:
            contender.arena.add_sources("configmap", ["shared"])
            contender.arena.add_consumers(dict.fromkeys(names, "shared"))
            contender.start()
        times = medians(contenders, [{"shared": names}] * _BURSTS, rest=1.5)
        table.compared("One ConfigMap, 200 consumers, until all are patched", times, "s", 1.3)
        # One after the other, since Rollcall goes on looking at rollouts that do not end.
        for one in contenders:
            times |= medians([one], [{"shared": names}] * _BURSTS, rest=1.5, heals=False)
        table.compared("The same while all are in the middle of a rollout", times, "s", None)


def burst(peers: Peers) -> None:
    with side_by_side(peers) as contenders:
        for contender in contenders:
            names = contender.arena.add_pairs(200)
            contender.start()
        edits = {name: [name] for name in names}
        _requests("API requests for each reload in a burst", contenders, [edits], most=2.5)
        times = medians(contenders, [edits] * _BURSTS, rest=1.5)
        table.compared("200 ConfigMaps edited at once, one consumer each", times, "s", 1.2)


def fill(arena: Arena, size: int, scale: int = 1) -> None:
    """Sources that nobody follows."""
    arena.add_sources("secret", (f"idle-{n}" for n in range(_SECRETS * scale)), size)
    arena.add_sources("configmap", (f"idle-{n}" for n in range(_CONFIG_MAPS * scale)), size)


def memory(peers: Peers) -> None:
    peaks = {}
    with side_by_side(peers, bare=False) as contenders:
        for contender in contenders:
            fill(contender.arena, _BYTES // (_SECRETS + _CONFIG_MAPS))
            names = contender.arena.add_pairs(_CONSUMERS)
            contender.start()
        medians(contenders, single_edits(names)[:30], rest=0.1)
        for contender in contenders:
            if isinstance(contender, Peer):
                peaks[contender.name] = peak_megabytes(contender.process.pid)
            elif isinstance(contender, Rollcall):
                peaks[contender.name] = peak_megabytes(contender.pair.exporter.pid)
                handler = peak_megabytes(contender.pair.handler.pid)
    work = f"Peak memory of what is always on; {_SECRETS:,} Secrets and {_CONFIG_MAPS:,} ConfigMaps"
    table.compared(f"{work} (200 MB), {_CONSUMERS} consumers", peaks, "MB", 12)
    table.alone(
        "The handler there, both gunicorn processes, shared pages twice", f"{handler:.0f} MB"
    )
