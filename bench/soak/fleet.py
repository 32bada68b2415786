"""The workloads, and what people and pipelines do to them."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bench.soak.judge import Judge
from core.record import ANNOTATION
from tests.support import manifests
from tests.support.admission import REFUSED
from tests.support.cluster import Cluster
from tests.support.manifests import AUTO, Use

Json = dict[str, Any]
_KINDS = ("Deployment", "Deployment", "StatefulSet", "DaemonSet")


@dataclass
class Pair:
    """Two workloads. Each has a ConfigMap of its own name, and they share a Secret."""

    namespace: str
    kind: str
    secret: str
    names: list[str]
    chance: random.Random
    data: dict[str, str] = field(default_factory=dict)
    builds: Counter[str] = field(default_factory=Counter)
    was_replaced: bool = False
    rests_until: float = 0
    awaits_record: str = ""
    refused: str = ""


class Fleet:
    """A pair is left alone until it runs on its last edit, so no later roll can hide a miss."""

    def __init__(
        self, cluster: Cluster, judge: Judge, namespaces: list[str], workloads: int, seed: int
    ) -> None:
        self.changes = 0
        self.done: Counter[str] = Counter()
        self.pairs = [
            Pair(
                namespaces[number % len(namespaces)],
                _KINDS[number // len(namespaces) % len(_KINDS)],
                f"secret-{number}",
                [f"app-{number}-a", f"app-{number}-b"],
                random.Random(f"{seed} {number}"),
            )
            for number in range(workloads // 2)
        ]
        self.writing = threading.Lock()
        """Held during each action. Whoever stops the API server takes it, so no write is unsure."""
        self._cluster, self._judge = cluster, judge
        self._actions: dict[Callable[[Pair, str], None], int] = {
            self._edit_configmap: 50,
            self._edit_secret: 12,
            self._edit_in_a_burst: 12,
            self._recreate_with_new_data: 3,
            self._edit_then_deploy: 3,
            self._edit_while_refused: 2,
            self._edit_labels: 6,
            self._recreate_unchanged: 3,
            self._deploy: 3,
            self._apply_unchanged: 4,
            self._replace: 2,
        }

    def create(self) -> None:
        for pair in self.pairs:
            for name in (pair.secret, *pair.names):
                pair.data[name] = "initial"
                self._cluster.create(self._source(pair, name), pair.namespace)
            for name in pair.names:
                self._deploy(pair, name)

    def is_recorded(self) -> bool:
        return all(ANNOTATION in found["metadata"]["annotations"] for found in self.live())

    def live(self) -> list[Json]:
        places = {(pair.kind, pair.namespace) for pair in self.pairs}
        return [found for place in places for found in self._cluster.list(*place)]

    def step(self, pair: Pair, may_edit: bool = True) -> bool:
        """Does one thing to the pair, if it is ready for it."""
        if time.monotonic() < pair.rests_until:
            return False
        with self.writing:
            if pair.refused:
                self._label(pair, pair.refused, None)
                pair.refused = ""
            if not (may_edit and all(map(self._judge.is_current, pair.names))):
                return False
            pair.rests_until = time.monotonic() + pair.chance.uniform(0.2, 1)
            if name := pair.awaits_record:
                found = self._cluster.get(pair.kind, name, pair.namespace)
                if ANNOTATION not in found["metadata"]["annotations"]:
                    return False
                pair.awaits_record = ""
            (action,) = pair.chance.choices(list(self._actions), list(self._actions.values()))
            action(pair, pair.chance.choice(pair.names))
            self.done[action.__name__.strip("_").replace("_", " ")] += 1
            return True

    def _edit_configmap(self, pair: Pair, name: str) -> None:
        self._edit(pair, name, self._cluster.replace)

    def _edit_secret(self, pair: Pair, _: str) -> None:
        self._edit(pair, pair.secret, self._cluster.replace)

    def _edit_in_a_burst(self, pair: Pair, name: str) -> None:
        for _ in range(pair.chance.randint(2, 5)):
            self._edit(pair, pair.chance.choice((name, name, pair.secret)), self._cluster.replace)

    def _recreate_with_new_data(self, pair: Pair, name: str) -> None:
        self._cluster.delete("ConfigMap", name, pair.namespace)
        self._edit(pair, name, self._cluster.create)

    def _edit_then_deploy(self, pair: Pair, name: str) -> None:
        self._edit_configmap(pair, name)
        self._deploy(pair, name)

    def _edit_while_refused(self, pair: Pair, name: str) -> None:
        self._label(pair, name, "yes")
        self._edit_secret(pair, name)
        pair.refused, pair.rests_until = name, time.monotonic() + 3

    def _edit_labels(self, pair: Pair, name: str) -> None:
        source = self._source(pair, pair.chance.choice((name, pair.secret)))
        source["metadata"]["labels"] = {"edit": str(pair.chance.random())[2:]}
        self._cluster.replace(source, pair.namespace)

    def _recreate_unchanged(self, pair: Pair, name: str) -> None:
        self._cluster.delete("ConfigMap", name, pair.namespace)
        self._cluster.create(self._source(pair, name), pair.namespace)

    def _deploy(self, pair: Pair, name: str) -> None:
        pair.builds[name] += 1
        self._judge.wrote(self._cluster.apply(self._workload(pair, name), pair.namespace))

    def _apply_unchanged(self, pair: Pair, name: str) -> None:
        self._cluster.apply(self._workload(pair, name), pair.namespace)

    def _replace(self, pair: Pair, name: str) -> None:
        """Erases record and marker. Only once, or Rollcall would rightly stop restoring them."""
        if pair.was_replaced:
            self._apply_unchanged(pair, name)
        else:
            self._judge.wrote(self._cluster.replace(self._workload(pair, name), pair.namespace))
            pair.was_replaced, pair.awaits_record = True, name

    def _edit(self, pair: Pair, name: str, write: Callable[[Json, str], Json]) -> None:
        self.changes += 1
        pair.data[name] = f"value {self.changes}"
        written = write(self._source(pair, name), pair.namespace)
        self._judge.edited(written, pair.names if name == pair.secret else [name])

    def _workload(self, pair: Pair, name: str) -> Json:
        uses = [Use("ConfigMap", name), Use("Secret", pair.secret, "volume")]
        manifest: Json = manifests.workload(pair.kind, name, uses=uses, annotations=AUTO)
        container = manifest["spec"]["template"]["spec"]["containers"][0]
        container["image"] = f"example.invalid/app:{pair.builds[name]}"
        return manifest

    def _label(self, pair: Pair, name: str, value: str | None) -> None:
        patch = {"metadata": {"labels": {REFUSED: value}}}
        self._cluster.patch(pair.kind, name, patch, pair.namespace)

    def _source(self, pair: Pair, name: str) -> Json:
        kind = "Secret" if name == pair.secret else "ConfigMap"
        source: Json = manifests.source(kind, name, {"key": pair.data[name]})
        return source
