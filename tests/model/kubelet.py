"""Pods that note what they started with. Content that begins with `crash` or `hang` does that."""

import itertools
import math
from dataclasses import dataclass, field

from core.base.values import rfc3339
from core.model.references import uses_of

# Seconds after its first start at which a container that exits at once is started again.
_RESTARTS = (4, 19)


@dataclass
class Pod:
    name: str
    workload: str
    revision: str
    sources: list
    created: float
    found: dict
    starts: list = field(default_factory=list)
    """(when, by source the version that was read) for each time that its container read them."""
    restarts: int = 0
    trouble: str = "new"
    ready_changed: float = 0

    @property
    def is_ready(self):
        return not self.trouble

    @property
    def readings(self):
        """Those of its init containers, which do not run again, and of the running container."""
        return [pair for _, read in (*self.starts[:1], *self.starts[1:][-1:]) for pair in read]


class Kubelet:
    def __init__(self, server, versions, clock):
        """`versions` has each source's versions so far, of which the last is the live one."""
        self.pods = {}
        self._server, self._versions, self._clock = server, versions, clock
        self._numbers = itertools.count(1)

    def pods_of(self, workload):
        return [pod for pod in self.pods.values() if pod.workload == workload]

    def create(self, workload, revision, name=""):
        """With a `name`, as a StatefulSet does."""
        number, now = next(self._numbers), self._clock()
        template, owner = revision["spec"]["template"], revision["metadata"]["name"]
        labels = {"controller-revision-hash": owner, "pod-template-hash": owner.partition("-")[2]}
        metadata = template["metadata"] | {
            "name": name or f"{owner}-{number}",
            "namespace": workload["metadata"]["namespace"],
            "uid": f"{number:08}-pod",
            "creationTimestamp": rfc3339(now),
            "labels": template["metadata"]["labels"] | labels,
            "ownerReferences": [{"uid": workload["metadata"]["uid"]} if name else {"name": owner}],
        }
        found = {"metadata": metadata, "spec": template["spec"]}
        sources = [source for _, source in uses_of(template["spec"])]
        pod = Pod(metadata["name"], workload["metadata"]["name"], owner, sources, now, found)
        self.pods[pod.name], self._server.objects["pods"][pod.name] = pod, found
        self._set(pod, "new")

    def delete(self, pod):
        self._server.delete("pods", pod.name, by="controller")

    def advance(self, pod):
        """Returns when it would change with nothing but time."""
        if pod.trouble in ("new", "no source"):
            self.start(pod)
        if pod.trouble != "crash" or pod.restarts >= len(_RESTARTS):
            return math.inf
        if self._clock() < (due := pod.starts[-1][0] + _RESTARTS[pod.restarts]):
            return due
        pod.restarts += 1
        self._set(pod, "crash")
        return self._clock()

    def start(self, pod):
        """Or start again, on what the sources hold now."""
        read = [(source, self._versions[source][-1]) for source in pod.sources]
        if any(version.value is None for _, version in read):
            if pod.trouble == "new":
                self._set(pod, "no source")
            return
        pod.restarts += bool(pod.starts)
        pod.starts.append((self._clock(), read))
        self._set(pod, min((version.harm for _, version in read if version.harm), default=""))

    def crash(self, pod):
        """Whatever its content, until it is started again."""
        if pod.starts:
            pod.restarts += len(_RESTARTS)
            self._set(pod, "crash")

    def _set(self, pod, trouble):
        if pod.is_ready or not trouble or not pod.ready_changed:
            pod.ready_changed = self._clock()
        pod.trouble = trouble
        started = {"startedAt": rfc3339(pod.starts[-1][0])} if pod.starts else {}
        waiting = {"new": "ContainerCreating", "no source": "CreateContainerConfigError"}
        container = {"name": "app", "ready": pod.is_ready, "restartCount": pod.restarts}
        if trouble == "crash":
            container["lastState"] = {"terminated": {"exitCode": 1, **started}}
        reason = "CrashLoopBackOff" if trouble == "crash" else waiting.get(trouble)
        container["state"] = {"waiting": {"reason": reason}} if reason else {"running": started}
        ready = {"type": "Ready", "status": str(pod.is_ready)}
        ready["lastTransitionTime"] = rfc3339(pod.ready_changed)
        pod.found["status"] = {"conditions": [ready], "containerStatuses": [container]}
        pod.found["status"]["startTime"] = rfc3339(pod.created)
        self._server.version += 1
