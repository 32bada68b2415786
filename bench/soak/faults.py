"""Rollcall behind a lossy Broker and a faulty proxy, and the mishaps that befall it."""

import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from bench.soak.fleet import Fleet
from handler.keyring import NAME as KEY_SECRET
from tests.support.broker import Broker
from tests.support.cluster import Cluster
from tests.support.launcher import HOME, Launcher
from tests.support.programs import Program
from tests.support.proxy import EXPIRED, LOST_ANSWER, SILENCE, Call, Proxy, Refusal

_FLAGS = (
    "--quiet-period=200ms",
    "--flap-limit=0",
    "--enable-ha",
    "--lease-duration=6s",
    "--watch-timeout=8s",
)
# From here on the first exporter and handler are not killed, so that their memory can grow.
_SPARED_FROM = 0.3


class System:
    """Two exporters and two handlers, under the chart's service accounts."""

    def __init__(
        self, stack: ExitStack, cluster: Cluster, namespaces: list[str], seed: int
    ) -> None:
        self.proxy = stack.enter_context(closing(Proxy(cluster)))
        self.launch = stack.enter_context(closing(Launcher(cluster)))
        options = {"server": self.proxy.url, "in_pod": True}
        self.handlers = [self.launch.handler(namespaces, *_FLAGS, **options) for _ in range(2)]
        self.broker = stack.enter_context(closing(Broker(self.handlers, seed=seed)))
        self.exporters = [
            self.launch.exporter(namespaces, *_FLAGS, sink=self.broker, **options) for _ in range(2)
        ]

    def is_settled(self) -> bool:
        """A younger standby cannot know that an edit it did not see changed only labels."""
        return not self.leader().metric("rollcall_unsettled_consumers") and bool(
            self.broker.is_idle
        )

    def leader(self) -> Program:
        leader: Program = max(self.exporters, key=lambda each: each.metric("rollcall_leader"))
        return leader

    def memory(self) -> dict[str, float]:
        """Resident MiB of the exporter and the handler that are spared."""
        return {
            "exporter": _resident(self.exporters[0].pid),
            "handler": _resident(self.handlers[0].pid),
        }


class Faults:
    def __init__(self, cluster: Cluster, system: System, fleet: Fleet, seed: int) -> None:
        self.mishaps: Counter[str] = Counter()
        self.answers: Counter[str] = Counter()
        self.allowed_changes = 0.0
        """Changes wait here for the mishaps to catch up, so a fast machine skips none."""
        self._spares = False
        self._cluster, self._system, self._fleet = cluster, system, fleet
        self._chance, self._noise = random.Random(seed), random.Random(seed)
        self._revoked: set[str] = set()

    def run(self, changes: int, stop: threading.Event) -> None:
        """Two rounds of mishaps, spread over that many changes, on top of constant noise."""
        self._system.proxy.rule = self._disturb
        mishaps = [
            *(self._kill_the_leader, self._kill_a_handler) * 2,
            self._suspend_the_leader,
            self._restart_the_api_server,
            self._silence_watches,
            self._expire_watches,
            self._rotate_tokens,
            self._forbid_a_namespace,
            self._delete_the_key,
        ]
        plan = [each for _ in range(2) for each in self._chance.sample(mishaps, len(mishaps))]
        for place in (1, 4):  # before any program is spared
            plan.insert(place, self._kill_everything)
        for number, mishap in enumerate(plan, 1):
            progress = number / (len(plan) + 1)
            self.allowed_changes = changes * (number + 1) / (len(plan) + 1) - 1
            while self._fleet.changes < changes * progress and not stop.wait(0.05):
                pass
            if stop.is_set():
                break
            self._spares = progress >= _SPARED_FROM
            mishap()
            self.mishaps[mishap.__name__.strip("_").replace("_", " ")] += 1
        self.allowed_changes = changes
        stop.wait()
        self._system.proxy.rule = None
        self._system.broker.loss = 0

    def _disturb(self, call: Call) -> object:
        if call.headers.get("authorization") in self._revoked:
            return Refusal(401)
        faults = {
            "429": (0.005, Refusal(429, retry_after=1)),
            "500": (0.005, Refusal(500)),
            "503": (0.005, Refusal(503)),
            "silence": (0.0003, SILENCE),
            "409": (0.05 * call.is_patch, Refusal(409)),
            "lost answer": (0.02 * call.is_patch, LOST_ANSWER),
            "410": (0.03 * call.is_watch, EXPIRED),
        }
        for name, (share, fault) in faults.items():
            if self._noise.random() < share:
                self.answers[name] += 1
                return fault
        return None

    def _kill_the_leader(self) -> None:
        _revive(self._system.exporters[1] if self._spares else self._system.leader())

    def _kill_a_handler(self) -> None:
        _revive(self._system.handlers[1 if self._spares else self._chance.randrange(2)])

    def _kill_everything(self) -> None:
        _revive(*self._system.exporters, *self._system.handlers)

    def _suspend_the_leader(self) -> None:
        leader = self._system.leader()
        os.kill(leader.pid, signal.SIGSTOP)
        time.sleep(8)
        os.kill(leader.pid, signal.SIGCONT)

    def _restart_the_api_server(self) -> None:
        with self._fleet.writing:
            self._cluster.restart_apiserver()

    def _silence_watches(self) -> None:
        self._system.proxy.silence(lambda call: call.is_watch and self._noise.random() < 0.3)

    def _expire_watches(self) -> None:
        with self._also(lambda call: EXPIRED if call.is_watch else None):
            self._system.proxy.cut()
            time.sleep(2)

    def _forbid_a_namespace(self) -> None:
        path = f"/namespaces/{self._chance.choice(self._fleet.pairs).namespace}/"
        with self._also(lambda call: Refusal(403) if path in call.path else None):
            self._system.proxy.cut()
            time.sleep(3)

    def _rotate_tokens(self) -> None:
        system = self._system
        accounts = system.launch.accounts()
        roles = {accounts.exporter: system.exporters, accounts.handler: system.handlers}
        for account, programs in roles.items():
            for program in programs:
                file, fresh = program.account_dir / "token", program.account_dir / "token.new"
                old = file.read_text()
                fresh.write_text(self._cluster.token_for(account, HOME))
                fresh.replace(file)
                self._revoked.add(f"Bearer {old}")

    def _delete_the_key(self) -> None:
        self._cluster.delete("Secret", KEY_SECRET, HOME)

    @contextmanager
    def _also(self, rule: Callable[[Call], object]) -> Iterator[None]:
        self._system.proxy.rule = lambda call: rule(call) or self._disturb(call)
        yield
        self._system.proxy.rule = self._disturb


def _revive(*programs: Program) -> None:
    for program in programs:
        program.kill()
    for program in programs:
        program.start()
    for program in programs:
        program.wait_ready()


def _resident(pid: int) -> float:
    """Of a process and the others in its group."""
    table = subprocess.check_output(["ps", "-A", "-o", "pgid=,rss="], text=True)
    rows = (map(int, line.split()) for line in table.splitlines())
    return sum(kibibytes for group, kibibytes in rows if group == pid) / 1024
