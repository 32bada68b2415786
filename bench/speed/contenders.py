"""Who does the rolling: Rollcall, a peer, or the benchmark itself with the bare writes."""

import contextlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bench.speed.arena import Arena, in_parallel
from rollcall.local.process import Process
from tests.support.cluster import Cluster
from tests.support.launcher import Launcher
from tests.support.programs import Pair

Fanout = Mapping[str, Sequence[str]]
"""The consumers of each ConfigMap."""
Peers = Mapping[str, Path]
"""Their binaries, by the names below."""

RELOADER_1, RELOADER_2, WAVE = "Reloader 1", "Reloader 2", "Wave"
_FLAGS = {
    RELOADER_1: (),
    RELOADER_2: ("--metrics-addr=127.0.0.1:9091", "--health-addr=127.0.0.1:9092"),
    WAVE: ("--update-rate=1000000", "--update-burst=1000000"),
}
# It shortens the wait between two turns. A burst is still over before any look at its pods.
_SHORTER_REST = "--healthy-period=6s"


class Contender(ABC):
    name: str

    def __init__(self, arena: Arena) -> None:
        self.arena = arena

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def make_healthy(self, fanout: Fanout) -> None:
        """Returns once these consumers have rolled out, and Rollcall has seen that."""
        self.arena.heal()
        self.arena.wait_rolls_ended(name for names in fanout.values() for name in names)
        self.arena.heal()  # The record of the ending is a new generation, which a controller sees.

    def time(self, fanout: Fanout, patience: float = 600) -> float:
        consumers = [name for names in fanout.values() for name in names]
        return self.arena.time(lambda: self._change(fanout), consumers, patience)

    def _change(self, fanout: Fanout) -> None:
        if len(fanout) == 1:
            self._edit(*next(iter(fanout.items())))
        else:
            in_parallel(lambda item: self._edit(*item), fanout.items())

    def _edit(self, source: str, consumers: Sequence[str]) -> None:
        self.arena.edit(source)


class Bare(Contender):
    name = "bare writes"

    def start(self) -> None:
        """Nothing runs."""

    def close(self) -> None:
        """Nothing runs."""

    def _edit(self, source: str, consumers: Sequence[str]) -> None:
        self.arena.edit(source)
        if len(consumers) == 1:
            self.arena.mark(consumers[0])
        else:
            in_parallel(self.arena.mark, consumers)


class Rollcall(Contender):
    """As deployed: two programs, each with a pod's credentials and the chart's role."""

    name = "Rollcall"

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.launcher = Launcher(arena.cluster)

    def start(self, *flags: str, via: str = "") -> None:
        """`via` is the URL of a Broker. With no flag the quiet period is 0."""
        flags = (_SHORTER_REST, *flags)
        self.handler = handler = self.launcher.handler(None, *flags, in_pod=True)
        exporter = self.launcher.exporter(None, *flags, sink=via or handler, in_pod=True)
        self.pair = Pair(handler, exporter)
        self.arena.wait_recorded()
        self.pair.settled()

    def close(self) -> None:
        self.launcher.close()

    @property
    def events_sent(self) -> int:
        return int(self.pair.exporter.metric("rollcall_events_sent_total") or 0)


class Peer(Contender):
    def __init__(self, arena: Arena, name: str, binary: Path) -> None:
        super().__init__(arena)
        self.name, cluster = name, arena.cluster
        cluster.service_account("peer", "default")
        role = ("--clusterrole=cluster-admin", "--serviceaccount=default:peer")
        cluster.kubectl("create", "clusterrolebinding", "peer", *role)
        variables = {"KUBECONFIG": str(cluster.kubeconfig_for("peer", "default"))}
        log = cluster.directory / "peer.log"
        self.process = Process(
            name, [binary, *_FLAGS[name]], log, cluster.environment() | variables
        )

    def start(self) -> None:
        """It has no sign of being ready, so a canary is edited until that rolls."""
        self.arena.add_sources("configmap", ["canary"])
        self.arena.add_consumers({"canary": "canary"})
        self.process.start()
        if self.name == WAVE:
            self.arena.wait_marked("wave.pusher.com/config-hash")  # it rolls each at first sight

        def rolls() -> bool:
            with contextlib.suppress(TimeoutError):
                return bool(self.time({"canary": ["canary"]}, patience=3))
            return False

        self.process.wait_until(rolls)

    def close(self) -> None:
        self.process.kill()


@contextlib.contextmanager
def new_arena() -> Iterator[Arena]:
    with Cluster(controller_manager=False, audit=True) as cluster:
        yield Arena(cluster)


@contextlib.contextmanager
def rollcall_alone() -> Iterator[Rollcall]:
    with new_arena() as arena, contextlib.closing(Rollcall(arena)) as rollcall:
        yield rollcall


@contextlib.contextmanager
def side_by_side(peers: Peers, bare: bool = True) -> Iterator[list[Contender]]:
    """All are up at once, so that turns can alternate and a noisy spell hits each alike."""
    with contextlib.ExitStack() as stack:

        def arena() -> Arena:
            return stack.enter_context(new_arena())

        contenders: list[Contender] = [Bare(arena())] if bare else []
        contenders += [Peer(arena(), name, binary) for name, binary in peers.items()]
        contenders.append(Rollcall(arena()))
        for contender in contenders:
            stack.callback(contender.close)
        yield contenders


def cpu_seconds(pid: int) -> float:
    """Of a process and its children."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    own = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return own + sum(map(cpu_seconds, _children(pid)))


def _children(pid: int) -> list[int]:
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def peak_megabytes(pid: int) -> float:
    """The peak resident set of a process, plus those of its children."""
    status = Path(f"/proc/{pid}/status").read_text()
    own = int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / 1e6
    return own + sum(map(peak_megabytes, _children(pid)))
