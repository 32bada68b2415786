"""Who does the rolling: Rollcall, Reloader, or the benchmark itself with the bare writes."""

import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bench.speed.arena import Arena, in_parallel
from rollcall.local.process import Process
from tests.support.cluster import Cluster
from tests.support.launcher import Launcher

Fanout = Mapping[str, Sequence[str]]
"""The consumers of each ConfigMap."""


class Contender(ABC):
    name: str

    def __init__(self, arena: Arena) -> None:
        self.arena = arena

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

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

    def start(self) -> None:
        self.pair = self.launcher.pair(None, "--quiet-period=0", in_pod=True)
        self.arena.wait_recorded()
        self.pair.settled()

    def close(self) -> None:
        self.launcher.close()

    @property
    def events_sent(self) -> int:
        return int(self.pair.exporter.metric("rollcall_events_sent_total") or 0)


class Reloader(Contender):
    name = "Reloader"

    def __init__(self, arena: Arena, binary: Path) -> None:
        super().__init__(arena)
        cluster = arena.cluster
        cluster.service_account("reloader", "default")
        role = ("--clusterrole=cluster-admin", "--serviceaccount=default:reloader")
        cluster.kubectl("create", "clusterrolebinding", "reloader", *role)
        variables = {"KUBECONFIG": str(cluster.kubeconfig_for("reloader", "default"))}
        log = cluster.directory / "reloader.log"
        self.process = Process(self.name, [binary], log, cluster.environment() | variables)

    def start(self) -> None:
        """It has no sign of being ready, so a canary is edited until that rolls."""
        self.arena.add_sources("configmap", ["canary"])
        self.arena.add_consumers({"canary": "canary"})
        self.process.start()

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
def side_by_side(peer: Path | None, bare: bool = True) -> Iterator[list[Contender]]:
    """All are up at once, so that turns can alternate and a noisy spell hits each alike."""
    with contextlib.ExitStack() as stack:

        def arena() -> Arena:
            return stack.enter_context(new_arena())

        contenders: list[Contender] = [Bare(arena())] if bare else []
        contenders += [Reloader(arena(), peer)] if peer else []
        contenders.append(Rollcall(arena()))
        for contender in contenders:
            stack.callback(contender.close)
        yield contenders


def peak_megabytes(pid: int) -> float:
    """The peak resident set of a process, plus those of its children."""
    status = Path(f"/proc/{pid}/status").read_text()
    own = int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / 1e6
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return own + sum(peak_megabytes(int(child)) for child in children)
