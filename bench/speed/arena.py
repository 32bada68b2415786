"""A control plane of its own for one contender, with the objects to work on and a stopwatch."""

import base64
import contextlib
import functools
import itertools
import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec

from core.kube import credentials, kinds
from core.kube.api import JSON, MERGE_PATCH, Api, ApiError
from core.kube.kinds import Json
from core.model import record
from tests.support import manifests
from tests.support.cluster import Cluster

T = TypeVar("T")

NAMESPACE = "bench"
WRITERS = 8
_PATIENCE = 600
_OPT_IN = manifests.AUTO | {"wave.pusher.com/update-on-config-change": "true"}


class Arena:
    """There is no controller manager: ReplicaSets would only add the same load to all.

    Each Deployment has two replicas. In its place, `heal` says between two turns that they are up.
    """

    def __init__(self, cluster: Cluster, namespace: str = NAMESPACE, replicas: int = 2) -> None:
        self.cluster, self.namespace, self.replicas = cluster, namespace, replicas
        self.api = Api(lambda: credentials.load(str(cluster.kubeconfig)), WRITERS)
        self._values = itertools.count()
        self._seen = threading.Condition()
        self._templates: dict[str, bytes] = {}
        self._rolled_at: dict[str, float] = {}
        self._consumers: set[str] = set()
        self._records: dict[str, str] = {}
        self._unobserved: dict[str, int] = {}
        """The generation of each Deployment whose status is behind."""
        if not cluster.find("Namespace", namespace):  # applying it again would drop its labels
            cluster.ensure_namespace(namespace)
        page = next(self.api.pages(kinds.DEPLOYMENT, self.namespace))
        version = page.metadata.resource_version
        threading.Thread(target=self._watch, args=(version,), daemon=True).start()

    def add_sources(self, kind: str, names: Iterable[str], size: int = 8) -> None:
        filler = "x" * size
        data = {
            "filler": base64.b64encode(filler.encode()).decode() if kind == "secret" else filler
        }
        in_parallel(
            lambda name: self.api.create(
                kinds.SOURCES[kind], self.namespace, {"metadata": {"name": name}, "data": data}
            ),
            names,
        )

    def add_consumers(self, config_maps: dict[str, str]) -> None:
        """A Deployment of each name, which follows that ConfigMap."""
        uses = {name: [manifests.Use("ConfigMap", used)] for name, used in config_maps.items()}
        self.add_workloads(uses, _OPT_IN)

    def add_workloads(self, uses: dict[str, list[manifests.Use]], annotations: Json) -> None:
        def add(name: str) -> None:
            options = {"uses": uses[name], "annotations": annotations, "replicas": self.replicas}
            found = manifests.workload("Deployment", name, **options)
            self.api.create(kinds.DEPLOYMENT, self.namespace, found)

        in_parallel(add, uses)
        self._consumers.update(uses)
        self._wait(lambda: self._templates.keys() >= uses.keys())
        self.heal()

    def heal(self) -> None:
        """Ends every rollout."""
        counts = ("replicas", "updatedReplicas", "readyReplicas", "availableReplicas")

        def end_rollout(behind: tuple[str, int]) -> None:
            status = dict.fromkeys(counts, self.replicas) | {"observedGeneration": behind[1]}
            path = kinds.DEPLOYMENT.path(self.namespace, behind[0]) + "/status"
            self.api.request("PATCH", path, None, {"status": status}, MERGE_PATCH)

        with self._seen:
            behind, self._unobserved = self._unobserved, {}
        in_parallel(end_rollout, behind.items() if self.replicas else ())

    def add_pairs(self, count: int) -> list[str]:
        """ConfigMaps, each with a consumer of the same name."""
        names = [f"app-{number}" for number in range(count)]
        self.add_sources("configmap", names)
        self.add_consumers({name: name for name in names})
        return names

    def edit(self, name: str, kind: str = "configmap") -> None:
        value = base64.b64encode(str(next(self._values)).encode()).decode()
        self.api.patch(kinds.SOURCES[kind], self.namespace, name, {"data": {"key": value}})

    def mark(self, name: str) -> None:
        """The write that any such tool must make."""
        template = {"metadata": {"annotations": {"marker": str(next(self._values))}}}
        self.api.patch(kinds.DEPLOYMENT, self.namespace, name, {"spec": {"template": template}})

    def time(
        self, act: Callable[[], object], consumers: Sequence[str], patience: float = _PATIENCE
    ) -> float:
        """Seconds from the start of `act` until the watch shows all these with a new template."""
        with self._seen:
            self._rolled_at.clear()
        started = time.perf_counter()
        act()
        self._wait(lambda: len(self._rolled_at) >= len(consumers), patience)
        return max(self._rolled_at[name] for name in consumers) - started

    def wait_recorded(self) -> None:
        self._wait(lambda: len(self._records) == len(self._consumers), 3 * _PATIENCE)

    def wait_rolls_ended(self, names: Iterable[str]) -> None:
        def has_ended(name: str) -> bool:
            written = record.read_any(self._records.get(name))
            return not (written and written.roll and written.roll.is_open)

        for name in names:
            self._wait(functools.partial(has_ended, name))

    def wait_marked(self, marker: str) -> None:
        """Until every pod template has this text in it."""
        self._wait(lambda: all(marker.encode() in each for each in self._templates.values()))

    def audit_position(self) -> int:
        return self.cluster.audit_log.stat().st_size

    def requests_since(self, position: int) -> Counter[str]:
        """By service accounts, which only the contender uses. Watches are not counted."""
        with self.cluster.audit_log.open("rb") as log:
            log.seek(position)
            entries = [json.loads(line) for line in log if line.endswith(b"\n")]
        return Counter(
            f"{entry['verb']} {kinds.dig(entry, 'objectRef', 'resource') or entry['requestURI']}"
            for entry in entries
            if entry["stage"] == "ResponseComplete"
            and entry["verb"] != "watch"
            and entry["user"]["username"].startswith("system:serviceaccount:")
        )

    def _wait(self, condition: Callable[[], bool], patience: float = _PATIENCE) -> None:
        with self._seen:
            if not self._seen.wait_for(condition, patience):
                raise TimeoutError(f"the Deployments did not get there in {patience:g} s")

    def _watch(self, version: str) -> None:
        decoder = msgspec.json.Decoder(_Event)
        with contextlib.suppress(ApiError):  # the cluster is gone
            while True:
                query = {"watch": "true", "resourceVersion": version}
                for line in self.api.watch(
                    kinds.DEPLOYMENT.path(self.namespace), query, JSON, 3600
                ):
                    if line:
                        version = self._note(decoder.decode(line).object, time.perf_counter())

    def _note(self, found: "_Deployment", now: float) -> str:
        name, template = found.metadata.name, bytes(found.spec.template)
        with self._seen:
            if self._templates.get(name, template) != template:
                self._rolled_at[name] = now
            self._templates[name] = template
            if found.status.observed_generation < found.metadata.generation:
                self._unobserved[name] = found.metadata.generation
            if text := found.metadata.annotations.get(record.ANNOTATION):
                self._records[name] = text
            self._seen.notify_all()
        return found.metadata.resource_version


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    resource_version: str
    generation: int
    annotations: Json = {}


class _Status(msgspec.Struct, rename="camel"):
    observed_generation: int = 0


class _Spec(msgspec.Struct):
    template: msgspec.Raw


class _Deployment(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status


class _Event(msgspec.Struct):
    object: _Deployment


def in_parallel(work: Callable[[T], Any], items: Iterable[T]) -> None:
    with ThreadPoolExecutor(WRITERS) as pool:
        for _ in pool.map(work, items):
            pass
