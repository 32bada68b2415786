"""The mishaps that befall Rollcall, on top of a proxy that fails now and then."""

import os
import random
import secrets
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager

from bench.soak.fleet import Fleet
from bench.soak.system import System, revive
from core.model.key_secret import NAME as KEY_SECRET
from tests.support import manifests
from tests.support.cluster import Cluster
from tests.support.launcher import HOME
from tests.support.programs import Program
from tests.support.proxy import EXPIRED, LOST_ANSWER, SILENCE, Call, Refusal

# From here on the first exporter and handler are not killed, so that their memory can grow.
_SPARED_FROM = 0.3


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
        ]
        plan = [each for _ in range(2) for each in self._chance.sample(mishaps, len(mishaps))]
        for place in (1, 4):  # before any program is spared
            plan.insert(place, self._kill_everything)
        # Not earlier: with the key gone, a change that no exporter saw is reported and not rolled.
        for mishap in (self._delete_the_key, self._replace_the_key):
            plan.insert(self._chance.randrange(len(plan) // 3, len(plan)), mishap)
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
        exporter = self._system.exporters[1] if self._spares else self._system.leader()
        with self._blinding(exporter):
            revive(exporter)

    def _kill_a_handler(self) -> None:
        revive(self._system.handlers[1 if self._spares else self._chance.randrange(2)])

    def _kill_everything(self) -> None:
        with self._blinding():
            revive(*self._system.exporters, *self._system.handlers)

    def _suspend_the_leader(self) -> None:
        leader = self._system.leader()
        with self._blinding(leader):
            os.kill(leader.pid, signal.SIGSTOP)
            time.sleep(8)
            os.kill(leader.pid, signal.SIGCONT)

    def _restart_the_api_server(self) -> None:
        with self._fleet.writing, self._blinding():
            self._cluster.restart_apiserver()

    def _silence_watches(self) -> None:
        with self._blinding():
            self._system.proxy.silence(lambda call: call.is_watch and self._noise.random() < 0.3)

    def _expire_watches(self) -> None:
        self._cut(2, lambda call: EXPIRED if call.is_watch else None)

    def _forbid_a_namespace(self) -> None:
        path = f"/namespaces/{self._chance.choice(self._fleet.pairs).namespace}/"
        self._cut(3, lambda call: Refusal(403) if path in call.path else None)

    def _rotate_tokens(self) -> None:
        for program in (*self._system.exporters, *self._system.handlers):
            self._revoked.add(self._system.rotate_token(program))

    def _delete_the_key(self) -> None:
        self._fleet.key_lost_at = time.monotonic()
        self._cluster.delete("Secret", KEY_SECRET, HOME)

    def _replace_the_key(self) -> None:
        key = manifests.source("Secret", KEY_SECRET, {"key": secrets.token_bytes(32)})
        self._fleet.key_lost_at = time.monotonic()
        self._cluster.apply(key, HOME)

    def _cut(self, seconds: float, rule: Callable[[Call], object]) -> None:
        """Closes all connections, and for a while meets new ones with that rule too."""
        proxy = self._system.proxy
        proxy.rule = lambda call: rule(call) or self._disturb(call)
        with self._blinding():
            proxy.cut()
        time.sleep(seconds)
        proxy.rule = self._disturb

    def _blinding(self, *exporters: Program) -> AbstractContextManager[None]:
        """Both, if none is named."""
        names = [exporter.name for exporter in exporters or self._system.exporters]
        return self._system.gaps.breaking(names)
