"""One ConfigMap with many consumers: a bad change, its undoing, and a good change."""

import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from bench.pods import Pods
from bench.soak.system import revive
from bench.speed.arena import NAMESPACE, Arena
from bench.speed.contenders import RELOADER_1, Peer
from bench.stages.fleet import SOURCE, Fleet, seconds_until
from bench.stages.report import Report
from core.config import stages
from core.config.settings import Settings
from core.model.sources import STAGES
from rollcall.local.kubelet import CRASH
from tests.support.broker import Broker
from tests.support.cluster import Cluster
from tests.support.launcher import Launcher
from tests.support.receiver import Receiver

SIZES = "1,10%,50%"
_TOLD_WITHIN = 60
_IDLE_SECONDS = 60


def with_reloader(report: Report, consumers: int, binary: Path) -> None:
    report.heading(f"Reloader, {consumers} consumers")
    with ExitStack() as stack:
        fleet = _fleet(stack, consumers)
        stack.enter_context(closing(Peer(Arena(fleet.cluster), RELOADER_1, binary))).start()
        fleet.forget()
        began = fleet.edit(CRASH)
        harm = seconds_until(lambda: len(fleet.harmed()) == consumers, began, "all to be harmed")
        report.row("Bad change: workloads harmed", len(fleet.harmed()))
        report.seconds("Until the last was harmed", harm)
        fleet.forget()
        began = fleet.edit("first")
        report.seconds("Revert: until all pods are good", _recovery(fleet, began))
        report.row("Revert: workloads restarted", len(fleet.restarted()))


def with_rollcall(report: Report, consumers: int, with_faults: bool) -> None:
    report.heading(f"Rollcall, {consumers} consumers{', with faults' * with_faults}")
    with ExitStack() as stack:
        run = _Run(stack, report, _fleet(stack, consumers), with_faults)
        run.bad_change()
        run.take_back("`rollcall undo`", run.undo)
        run.second_bad_change()
        run.take_back("Revert", lambda: run.fleet.edit("first"))
        run.good_change()


def _fleet(stack: ExitStack, consumers: int) -> Fleet:
    names = [(NAMESPACE, f"app-{number:04}") for number in range(consumers)]
    cluster = stack.enter_context(Cluster())
    fleet = Fleet(stack, cluster, Pods(stack, cluster), names, "ConfigMap")
    fleet.create({STAGES: SIZES})
    fleet.wait_for_pods()
    return fleet


def _recovery(fleet: Fleet, began: float) -> float:
    return seconds_until(lambda: fleet.all_run("first"), began, "all pods to be good")


class _Run:
    """All periods have their defaults."""

    def __init__(self, stack: ExitStack, report: Report, fleet: Fleet, with_faults: bool) -> None:
        self.fleet, self._report, self._with_faults = fleet, report, with_faults
        self._others = len(fleet.names) - 1
        self._launch = launch = stack.enter_context(closing(Launcher(fleet.cluster)))
        self._chat = stack.enter_context(closing(Receiver()))
        flags = (f"--quiet-period={Settings().quiet_period}s", "--history=3")
        alerts = ("--alert-on-reload", f"--alert-webhook-url={self._chat.url}")
        handlers = [
            launch.handler(None, *flags, *alerts, in_pod=True) for _ in range(1 + with_faults)
        ]
        sink = stack.enter_context(closing(Broker(handlers))) if with_faults else handlers[0]
        self._exporter = launch.exporter(None, *flags, sink=sink, in_pod=True)
        fleet.wait_at_rest()
        time.sleep(3)  # until the exporter trusts its watches to be live

    def bad_change(self) -> None:
        fleet, report = self.fleet, self._report
        fleet.forget()
        began = fleet.edit(CRASH)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(self._command, began, "wait", "--timeout=20m")
            event = pool.submit(seconds_until, self._halt_events, began, "the Event")
            alert = pool.submit(seconds_until, self._halt_alerts, began, "the alert")
            self._kill_at(1)
            report.seconds("Bad change: Warning Event on the source", event.result(), _TOLD_WITHIN)
            report.seconds("Alert", alert.result(), _TOLD_WITHIN)
            self._kill_all()
            seconds, waited = waiting.result()
        report.seconds("`rollcall wait` ends", seconds, _TOLD_WITHIN)
        report.exactly("Its exit code", waited.returncode, 1)
        said = waited.stdout + waited.stderr
        is_named = all(name in said for _, name in fleet.harmed()) and "exit code 1" in said
        report.exactly("It names the workload and the cause", is_named, True)
        fleet.wait_for("halted", self._others, began)
        # A new exporter has the pods of each workload looked at whose status was behind.
        seconds_until(fleet.is_observed, time.time(), "the controller manager to catch up")
        self._exporter.settled()
        sent = self._events_sent()
        time.sleep(_IDLE_SECONDS)
        report.exactly(f"Events in {_IDLE_SECONDS} halted seconds", self._events_sent() - sent, 0)
        report.exactly("Halt Events and alerts", (self._halt_events(), self._halt_alerts()), (1, 1))
        report.exactly("Workloads restarted", len(fleet.restarted()), 1)
        report.exactly("Workloads harmed", len(fleet.harmed()), 1)

    def second_bad_change(self) -> None:
        self.fleet.forget()
        self.fleet.wait_for("halted", self._others, self.fleet.edit(CRASH))
        self._report.exactly("The bad change again: workloads harmed", len(self.fleet.harmed()), 1)

    def undo(self) -> float:
        began = time.time()
        _, done = self._command(began, "undo", "--yes")
        done.check_returncode()
        return began

    def take_back(self, how: str, act: Callable[[], float]) -> None:
        fleet, harmed = self.fleet, self.fleet.harmed()
        fleet.forget()
        self._report.seconds(f"{how}: until all pods are good", _recovery(fleet, act()))
        fleet.wait_at_rest()
        self._report.exactly(f"{how}: others restarted", len(fleet.restarted().keys() - harmed), 0)
        # A repair that is still baking would be the first stage of the next change.
        time.sleep(Settings().bake + 5)

    def good_change(self) -> None:
        fleet, report, count = self.fleet, self._report, len(self.fleet.names)
        fleet.forget()
        began = fleet.edit("second")
        limits = stages.parse(SIZES).limits(count)
        for restarts in (limits[1] // 2, limits[1] + 5):
            self._kill_at(restarts)
        seconds = seconds_until(lambda: fleet.all_run("second"), began, "the good change")
        fleet.wait_at_rest()
        report.seconds("Good change: until all pods have it", seconds)
        report.exactly("Restarted exactly once", [*fleet.restarted().values()].count(1), count)
        wanted = [after - before for before, after in zip([0, *limits], limits, strict=False)]
        report.exactly("Stages", fleet.stages(Settings().healthy_period + Settings().bake), wanted)

    def _kill_at(self, restarts: int) -> None:
        seconds_until(lambda: len(self.fleet.restarts) >= restarts, time.time(), "restarts")
        self._kill_all()

    def _kill_all(self) -> None:
        if self._with_faults:
            revive(*self._launch.programs)

    def _command(
        self, began: float, verb: str, *flags: str
    ) -> tuple[float, subprocess.CompletedProcess[str]]:
        arguments = [verb, f"configmap/{SOURCE}", f"--namespace={NAMESPACE}", *flags]
        done = subprocess.run(
            [sys.executable, "-m", "rollcall", *arguments],
            env=self.fleet.cluster.environment(),
            capture_output=True,
            text=True,
            check=False,
        )
        return time.time() - began, done

    def _halt_events(self) -> int:
        fields = f"type=Warning,reason=RolloutHalted,involvedObject.name={SOURCE}"
        return len(self.fleet.cluster.list("Event", NAMESPACE, fieldSelector=fields))

    def _halt_alerts(self) -> int:
        return sum(b"is halted" in request.body for request in self._chat.requests.copy())

    def _events_sent(self) -> int:
        return int(self._exporter.metric("rollcall_events_sent_total") or 0)
