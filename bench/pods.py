"""The pods of a stand-in kubelet, and the content that each started with."""

import threading
from collections import defaultdict
from contextlib import ExitStack, closing

from core.kube.kinds import Json, condition
from rollcall.local.kubelet import CRASH, Kubelet
from tests.support.cluster import Cluster
from tests.support.watching import Watch

Name = tuple[str, str]
"""Of a workload, with its namespace first."""
Values = dict[str, str]
"""By the name of a source, what its key `key` holds."""


class Pods:
    def __init__(self, stack: ExitStack, cluster: Cluster) -> None:
        self._lock = threading.Lock()
        self._live: defaultdict[Name, dict[str, Json]] = defaultdict(dict)
        self._crashed: defaultdict[Name, set[str]] = defaultdict(set)
        self._kubelet = stack.enter_context(closing(Kubelet(cluster, "node")))
        stack.enter_context(closing(Watch(cluster, "Pod", "", self._saw)))

    def all_run(self, name: Name, wanted: Values) -> bool:
        """It has a pod, and each of its pods is Ready and started with that content."""
        with self._lock:
            pods = self._live[name].copy()
        return bool(pods) and all(
            self._values(uid) == wanted and condition(pod, "Ready").get("status") == "True"
            for uid, pod in pods.items()
        )

    def other_contents(self, name: Name, wanted: Values) -> list[Values]:
        """Those that its pods have started with, other than this."""
        with self._lock:
            started = list(map(self._values, self._live[name]))
        return [values for values in started if values and values != wanted]

    def crashes(self, name: Name) -> int:
        """How many of its pods have ever started with content that crashes."""
        with self._lock:
            return len(self._crashed[name])

    def _values(self, uid: str) -> Values:
        content = self._kubelet.started_with.get(uid, {})
        return {label.partition("/")[2]: data["key"] for label, data in content.items()}

    def _saw(self, pod: Json) -> None:
        metadata = pod["metadata"]
        name, uid = (metadata["namespace"], metadata["labels"]["app"]), metadata["uid"]
        with self._lock:
            self._live[name][uid] = pod
            if "deletionTimestamp" in metadata:
                del self._live[name][uid]
            if CRASH in self._values(uid).values():
                self._crashed[name].add(uid)
