"""Whether the cost of a staged change grows with its consumers, or with their square."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from bench.pods import Pods
from bench.speed.arena import NAMESPACE, Arena
from bench.speed.contenders import cpu_seconds, rollcall_alone
from bench.stages.fleet import Fleet
from bench.stages.harm import SIZES
from bench.stages.report import Report
from core.kube.kinds import Json
from core.model import record
from core.model.sources import STAGES
from rollcall.local.controlplane import ApiError
from tests.support.cluster import Cluster
from tests.support.launcher import Launcher
from tests.support.programs import Pair
from tests.support.watching import Watch

_FACTOR = 10
# The cost for each consumer would be ten times as high if the whole grew with the square.
_MOST_GROWTH = 2


class _Cost(NamedTuple):
    requests: float
    handler_ms: float
    exporter_ms: float


def growth(report: Report, consumers: int) -> None:
    few, many = (_costs(count) for count in (consumers, consumers * _FACTOR))
    report.heading(f"For each consumer, of {consumers} and of {consumers * _FACTOR}")
    for change in few:
        _compare(report, change, few[change], many[change])


def own_sources(report: Report) -> None:
    few, many = (_cost_with_own_sources(count) for count in (15, 15 * _FACTOR))
    report.heading(
        f"For each workload with a staged ConfigMap of its own, of 15 and of {15 * _FACTOR}"
    )
    _compare(report, "All edited", few, many)


def _compare(report: Report, change: str, few: _Cost, many: _Cost) -> None:
    titles = ("API requests", "handler CPU, ms", "exporter CPU, ms")
    for title, small, large in zip(titles, few, many, strict=True):
        result, is_met = f"{small:.1f} and {large:.1f}", large <= small * _MOST_GROWTH
        report.row(f"{change}: {title}", result, f"at most {_MOST_GROWTH}x", is_met)


def _cost_with_own_sources(count: int) -> _Cost:
    with rollcall_alone() as rollcall:
        arena = rollcall.arena
        edits = {name: [name] for name in arena.add_pairs(count)}
        rollcall.start(f"--stages={SIZES}")

        def change() -> None:
            rollcall.time(edits)
            rollcall.make_healthy(edits)

        return _cost_of(change, arena, rollcall.pair, count)


def _cost_of(change: Callable[[], None], arena: Arena, pair: Pair, count: int) -> _Cost:
    def totals() -> list[float]:
        return [1000 * cpu_seconds(each.pid) for each in (pair.handler, pair.exporter)]

    position, before = arena.audit_position(), totals()
    change()
    spent = [now - then for now, then in zip(totals(), before, strict=True)]
    requests = arena.requests_since(position).total()
    return _Cost(*(each / count for each in (requests, *spent)))


def _costs(count: int) -> dict[str, _Cost]:
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(controller_manager=False, audit=True))
        names = [(NAMESPACE, f"app-{number:04}") for number in range(count)]
        arena, fleet = (
            Arena(cluster),
            Fleet(stack, cluster, Pods(stack, cluster), names, "ConfigMap"),
        )
        controller = _Controller(cluster)
        stack.enter_context(closing(Watch(cluster, "Deployment", NAMESPACE, controller.saw)))
        fleet.create({STAGES: SIZES})
        launch = stack.enter_context(closing(Launcher(cluster)))
        pair = launch.pair(None, "--bake=5s", in_pod=True)
        fleet.wait_at_rest()
        controller.wait_idle()

        def cost_of(value: str, wait: Callable[[float], object]) -> _Cost:
            def change() -> None:
                wait(fleet.edit(value))
                controller.wait_idle()

            return _cost_of(change, arena, pair, count)

        good = cost_of("good", lambda began: fleet.wait_for(record.SUCCEEDED, count, began))
        controller.fails = True
        halted = cost_of("bad", lambda began: fleet.wait_for("halted", count - 1, began))
        return {"Good change": good, "Halted change": halted}


class _Controller:
    """Stands in for the controller and all pods: each rollout ends at once."""

    def __init__(self, cluster: Cluster) -> None:
        self.fails = False
        self._cluster, self._busy_at = cluster, time.time()
        self._last: dict[str, tuple[Json, bool]] = {}

    def saw(self, found: Json) -> None:
        name, generation = found["metadata"]["name"], found["metadata"]["generation"]
        self._busy_at = time.time()
        if found["status"].get("observedGeneration") == generation:
            return
        template, has_failed = self._last.get(name, (None, False))
        has_failed = has_failed if template == found["spec"]["template"] else self.fails
        self._last[name] = found["spec"]["template"], has_failed
        reason = "ProgressDeadlineExceeded" if has_failed else "NewReplicaSetAvailable"
        status = {
            **dict.fromkeys(("updatedReplicas", "readyReplicas", "availableReplicas"), 1),
            "replicas": 1 + has_failed,
            "observedGeneration": generation,
            "conditions": [
                {"type": "Progressing", "status": str(not has_failed), "reason": reason}
            ],
        }
        with suppress(ApiError):  # the cluster is going
            patch = {"status": status}
            self._cluster.patch("Deployment", name, patch, NAMESPACE, subresource="status")

    def wait_idle(self) -> None:
        while time.time() < self._busy_at + 3:
            time.sleep(0.5)
