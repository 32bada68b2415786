"""The consumers of one source, and what watches show of their restarts and pods."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from itertools import pairwise

from bench.pods import Name, Pods
from bench.speed.arena import in_parallel
from core.base.errors import RollcallError
from core.kube.kinds import Json
from core.model import record
from core.model.record import CLOCK_SLACK
from tests.support import manifests
from tests.support.cluster import Cluster
from tests.support.watching import Watch

SOURCE = "app"
_PATIENCE = 1500


def seconds_until(is_done: Callable[[], object], since: float, what: str) -> float:
    while not is_done():
        if time.time() > since + _PATIENCE:
            raise RollcallError(f"waited {_PATIENCE} s for {what}")
        time.sleep(0.1)
    return time.time() - since


class Fleet:
    """Deployments of one replica. Each namespace has its own copy of the source."""

    def __init__(
        self, stack: ExitStack, cluster: Cluster, pods: Pods, names: Sequence[Name], kind: str
    ) -> None:
        self.cluster, self.names, self.kind = cluster, names, kind
        self.restarts: list[tuple[float, Name]] = []
        """The changes of pod templates since the last `forget`."""
        self._pods, self._lock = pods, threading.Lock()
        self._namespaces = sorted({namespace for namespace, _ in names})
        self._live: dict[Name, Json] = {}
        self._records: dict[Name, record.Record | None] = {}
        self._old_crashes: dict[Name, int] = {}
        scope = self._namespaces[0] if len(self._namespaces) == 1 else ""
        stack.enter_context(closing(Watch(cluster, "Deployment", scope, self._saw)))

    def create(self, annotations: Json) -> None:
        """`annotations` are the source's."""
        source = manifests.source(self.kind, SOURCE, {"key": "first"}, annotations=annotations)
        uses = [manifests.Use(self.kind, SOURCE)]

        def add(name: Name) -> None:
            options = {"uses": uses, "replicas": 1, "annotations": manifests.AUTO}
            self.cluster.create(manifests.workload("Deployment", name[1], **options), name[0])

        in_parallel(self.cluster.ensure_namespace, self._namespaces)
        in_parallel(lambda namespace: self.cluster.create(source, namespace), self._namespaces)
        in_parallel(add, self.names)

    def wait_for_pods(self) -> None:
        """Returns once they are old enough for their times to show what they started with."""
        seconds_until(lambda: self.all_run("first"), time.time(), "the first pods")
        time.sleep(CLOCK_SLACK + 1)

    def edit(self, value: str, **more: str) -> float:
        """Returns when it began. The last namespace goes first, against the order of names."""
        began = time.time()
        data = manifests.source(self.kind, SOURCE, {"key": value, **more})["data"]
        for namespace in reversed(self._namespaces):
            self.cluster.patch(self.kind, SOURCE, {"data": data}, namespace)
        return began

    def value(self) -> str:
        """Of a ConfigMap."""
        return str(self.cluster.get(self.kind, SOURCE, self._namespaces[0])["data"]["key"])

    def forget(self) -> None:
        self.restarts, self._old_crashes = [], {one: self._pods.crashes(one) for one in self.names}

    def restarted(self) -> Counter[Name]:
        return Counter(name for _, name in self.restarts)

    def stages(self, gap: float) -> list[int]:
        """The sizes of the groups of restarts that are at least that many seconds apart."""
        sizes = [1] if self.restarts else []
        for (before, _), (after, _) in pairwise(self.restarts):
            sizes += [0] * (after - before >= gap)
            sizes[-1] += 1
        return sizes

    def harmed(self) -> set[Name]:
        """Those that have had a crashing pod since the last `forget`."""
        return {name for name, old in self._old_crashes.items() if self._pods.crashes(name) > old}

    def all_run(self, value: str) -> bool:
        return all(self._pods.all_run(name, {SOURCE: value}) for name in self.names)

    def states(self) -> Counter[str]:
        """By their records: why each waits, or else how its last roll stands."""
        with self._lock:
            return Counter(_state(self._records.get(name)) for name in self.names)

    def is_observed(self) -> bool:
        with self._lock:
            return all(
                one["status"].get("observedGeneration") == one["metadata"]["generation"]
                for one in self._live.values()
            )

    def refusal(self) -> str:
        """Why the change for which a roll has failed was not undone, if a record says so."""
        with self._lock:
            rolls = (written.roll for written in self._records.values() if written)
            return next((roll.refusal for roll in rolls if roll and roll.refusal), "")

    def wait_for(self, state: str, count: int, since: float) -> float:
        return seconds_until(lambda: self.states()[state] >= count, since, f"{count} {state}")

    def wait_at_rest(self) -> None:
        at_rest = {"recorded", record.SUCCEEDED}
        seconds_until(lambda: self.states().keys() <= at_rest, time.time(), "all to be at rest")

    def _saw(self, found: Json) -> None:
        metadata = found["metadata"]
        name = (metadata["namespace"], metadata["name"])
        with self._lock:
            old, self._live[name] = self._live.get(name, found), found
            text = metadata.get("annotations", {}).get(record.ANNOTATION)
            self._records[name] = record.read_any(text)
        if old["spec"]["template"] != found["spec"]["template"]:
            self.restarts.append((time.time(), name))


def _state(written: record.Record | None) -> str:
    if written is None:
        return "unrecorded"
    if written.pending:
        return written.pending.reason
    return (written.roll.outcome or "open") if written.roll else "recorded"
