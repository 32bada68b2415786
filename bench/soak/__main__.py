"""Runs the soak, prints what it found, and fails unless that is 0, 0 and flat."""

import random
import shutil
import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import click

from bench.pods import Pods
from bench.soak import staged
from bench.soak.faults import Faults
from bench.soak.fleet import STAMPED, Fleet
from bench.soak.gaps import Gaps
from bench.soak.judge import Judge
from bench.soak.staged import StagedSource
from bench.soak.system import System, revive
from bench.soak.word import WordJudge
from bench.stages.fleet import Fleet as Consumers
from tests.support.admission import refusing, stamping
from tests.support.cluster import Cluster
from tests.support.namespace import Namespace
from tests.support.watching import Watch

Samples = dict[int, dict[str, float]]
"""Resident MiB of each program, by the number of changes made."""

# With no watch cache, watches are served from etcd's history, so the judge's own watch resumes
# after a restart of the API server with no version skipped.
_WATCHED = ("deployments.apps", "statefulsets.apps", "daemonsets.apps", "pods")
_APISERVER_ARGS = (f"--watch-cache-sizes={','.join(f'{each}#0' for each in _WATCHED)}",)
_NAMESPACES = 2
_STAGED_SOURCES, _STAGED_CONSUMERS = 4, 6
_MEASURED_FROM = 0.5
_FLAT_MIB = 4
_IDLE_SECONDS = 10
_MOST_STORIES = 10


@click.command()
@click.option("--changes", default=5000, type=click.IntRange(100), show_default=True)
@click.option("--workloads", default=200, type=click.IntRange(2), show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--limit", default=1800, show_default=True, help="Seconds for making the changes.")
# An event that is lost eight times in a row is next sent after 256 s.
@click.option("--patience", default=600, show_default=True, help="Seconds to wait for settling.")
@click.option("--logs", type=click.Path(path_type=Path), help="Keep all logs in this folder.")
def main(
    changes: int, workloads: int, seed: int, limit: int, patience: int, logs: Path | None
) -> None:
    """Make changes under faults, on a throwaway control plane, and count what went wrong."""
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(apiserver_args=_APISERVER_ARGS))
        spaces = [Namespace(cluster) for _ in range(_NAMESPACES)]
        for space in spaces:
            stack.enter_context(refusing(space))
            stack.enter_context(stamping(space, {STAMPED: "yes"}))
        names, gaps = [space.name for space in spaces], Gaps()
        judge, pods = Judge(gaps), Pods(stack, cluster)
        fleet = Fleet(cluster, judge, pods, names, workloads, seed)
        for kind, name in {(pair.kind, pair.namespace) for pair in fleet.pairs}:
            saw = partial(judge.saw, cluster.path(kind, "", name))
            stack.enter_context(closing(Watch(cluster, kind, name, saw)))
        fleet.create()
        undoing = [number % 2 == 1 for number in range(_STAGED_SOURCES)]
        groups = [_consumers(stack, cluster, pods, f"staged-{n}", u) for n, u in enumerate(undoing)]
        sources = [
            StagedSource(group, fleet, random.Random(f"{seed} {group.names}"), undoes)
            for group, undoes in zip(groups, undoing, strict=True)
        ]
        system = System(stack, cluster, [*names, *(g.names[0][0] for g in groups)], gaps, seed)
        if logs:
            stack.callback(_keep_logs, system, fleet, logs)
        fleet.edit_before_adoption()
        revive(*system.handlers)
        if not _wait(lambda: fleet.is_recorded() and all(map(_has_started, groups)), patience):
            raise click.ClickException(f"the workloads were not adopted within {patience} s")

        faults, started = Faults(cluster, system, fleet, seed), time.monotonic()
        samples = _drive(fleet, sources, system, faults, changes, started + limit)
        seconds = time.monotonic() - started
        settled = _wait(lambda: _has_ended(fleet, sources, system), patience)
        sent = system.broker.counts["received"]
        time.sleep(_IDLE_SECONDS)
        idle_events = system.broker.counts["received"] - sent
        if not _wait(lambda: all(map(judge.has_seen, fleet.live())), _IDLE_SECONDS):
            raise click.ClickException("the judge's own watch is behind")

        fleet.check_word_at_rest()
        click.echo(
            f"\n{fleet.changes} changes, {workloads} workloads, {seconds:.0f} s, seed {seed}"
        )
        _show("actions", fleet.done)
        _show("mishaps", faults.mishaps)
        _show("proxy", faults.answers)
        _show("broker", system.broker.counts)
        checks = {
            "too few changes were made in time": fleet.changes >= changes,
            "it did not settle": settled and not idle_events,
            "a handler answered 500": not system.broker.counts[500],
            **_report_rolls(judge, fleet.missed()),
            **_report_word(fleet.word),
            **_report_stages(sources),
            **_report_memory(samples, changes),
        }
        click.echo(f"events in {_IDLE_SECONDS} idle seconds: {idle_events}")
    if failures := [failure for failure, passed in checks.items() if not passed]:
        sys.exit(f"FAILED: {'; '.join(failures)}")


def _consumers(
    stack: ExitStack, cluster: Cluster, pods: Pods, namespace: str, undoes: bool
) -> Consumers:
    names = [(namespace, f"web-{number}") for number in range(_STAGED_CONSUMERS)]
    consumers = Consumers(stack, cluster, pods, names, "ConfigMap")
    consumers.create(staged.ANNOTATIONS | (staged.UNDOES if undoes else {}))
    return consumers


def _has_started(consumers: Consumers) -> bool:
    return consumers.all_run("first") and not consumers.states()["unrecorded"]


def _drive(
    fleet: Fleet,
    sources: list[StagedSource],
    system: System,
    faults: Faults,
    changes: int,
    deadline: float,
) -> Samples:
    samples: Samples = {}
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        mishaps = pool.submit(faults.run, changes, stop)
        try:
            marks = [changes * percent // 100 for percent in range(100, 0, -2)]
            while marks and time.monotonic() < deadline and not mishaps.done():
                steps = (fleet.step(p, fleet.changes < faults.allowed_changes) for p in fleet.pairs)
                for source in sources:
                    source.step()
                if not sum(steps):
                    time.sleep(0.05)
                if fleet.changes >= marks[-1]:
                    marks = [mark for mark in marks if mark > fleet.changes]
                    samples[fleet.changes] = memory = system.memory()
                    sizes = ", ".join(f"{name} {size:.1f} MiB" for name, size in memory.items())
                    click.echo(f"{fleet.changes} changes; {sizes}", err=True)
                    system.broker.received.clear()
        finally:
            stop.set()
        mishaps.result()
    return samples


def _has_ended(fleet: Fleet, sources: list[StagedSource], system: System) -> bool:
    for pair in fleet.pairs:
        fleet.step(pair, may_edit=False)
    for source in sources:
        source.step(may_edit=False)
    is_owed = fleet.missed() or any(one.awaited for one in sources) or fleet.has_open_rolls()
    # Only once no pod lacks its content, so that no such deploy hides a miss.
    return not is_owed and system.is_settled() and fleet.deploy_over_doubts()


def _report_rolls(judge: Judge, missed: list[str]) -> dict[str, bool]:
    rolls = judge.rolls()
    verdicts = Counter(roll.verdict for roll in rolls)
    extra = [roll for roll in rolls if roll.verdict == "extra"]
    click.echo(
        f"rolls: {len(rolls)}; needed: {verdicts['needed']}, raced with an edit: "
        f"{verdicts['raced']}, in doubt: {verdicts['in doubt']}"
    )
    click.echo(f"missed rolls: {len(missed)}")
    for name in missed[:_MOST_STORIES]:
        click.echo(f"  {name}: {', '.join(judge.story(name))}")
    click.echo(f"extra rolls: {len(extra)}")
    for name, version, _ in extra[:_MOST_STORIES]:
        click.echo(f"  {name}: {', '.join(judge.story(name, version))}")
    return {"rolls were missed": not missed, "there were extra rolls": not extra}


def _report_word(word: WordJudge) -> dict[str, bool]:
    _show("status", word.said)
    click.echo(f"untrue words: {len(word.broken)}")
    for problem in word.broken[:_MOST_STORIES]:
        click.echo(f"  {problem}")
    return {"status was not true": not word.broken}


def _report_stages(sources: list[StagedSource]) -> dict[str, bool]:
    _show("stages", sum((source.done for source in sources), Counter()))
    problems = [problem for source in sources for problem in source.broken]
    problems += [f"still waiting for {source.awaited}" for source in sources if source.awaited]
    click.echo(f"staged changes that went wrong: {len(problems)}")
    for problem in problems[:_MOST_STORIES]:
        click.echo(f"  {problem}")
    return {"a staged change went wrong": not problems}


def _report_memory(samples: Samples, changes: int) -> dict[str, bool]:
    measured = [sizes for made, sizes in samples.items() if made >= changes * _MEASURED_FROM]
    if len(measured) < 2:
        return {"memory was not measured": False}
    checks, few = {}, max(1, len(measured) // 8)
    for name in measured[0]:
        first, last = (
            statistics.median(sizes[name] for sizes in part)
            for part in (measured[:few], measured[-few:])
        )
        click.echo(f"memory growth, {name}: {last - first:+.1f} MiB ({first:.1f} to {last:.1f})")
        checks[f"the {name} grew by more than {_FLAT_MIB} MiB"] = last - first <= _FLAT_MIB
    return checks


def _show(title: str, counts: Mapping[str, int]) -> None:
    listed = sorted(f"{name}: {count}" for name, count in counts.items())
    click.echo(f"{title:8} {', '.join(listed)}")


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


def _keep_logs(system: System, fleet: Fleet, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "actions.log").write_text("\n".join(fleet.log))
    for program in system.launch.programs:
        shutil.copy(program.log_file, folder / f"{program.name}.log")


if __name__ == "__main__":
    main()
