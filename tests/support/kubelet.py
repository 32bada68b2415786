"""A stand-in for the scheduler and kubelet. No container runs."""

import threading
from contextlib import suppress
from datetime import UTC, datetime

import urllib3

from rollcall.local.controlplane import ApiError


class Kubelet:
    """Binds a namespace's pods to a node, marks them Running and Ready, and ends deleted ones."""

    def __init__(self, ns):
        self._ns = ns
        self._cluster = ns.cluster
        self.node = ns.cluster.unique("node")
        self._held = lambda pod: False
        self._closed = threading.Event()
        self._working = threading.Lock()
        self._cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.node}})
        # Admission taints a new node as not ready, which keeps DaemonSets off it.
        self._cluster.patch("Node", self.node, {"spec": {"taints": None}})
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def hold(self, *workloads):
        """Start and end no more pods of these workloads, or of any, until `release()`."""
        names = {workload.name for workload in workloads}
        with self._working:
            self._held = lambda pod: (
                not names or pod["metadata"].get("labels", {}).get("app") in names
            )

    def release(self):
        self._held = lambda pod: False

    def finish(self, pod, phase="Succeeded"):
        """End a pod, as when a Job's command exits."""
        with self._working:
            self._set_status(pod, phase)

    def close(self):
        self._closed.set()
        self._thread.join()
        self._cluster.delete("Node", self.node)

    def _run(self):
        while not self._closed.wait(0.05):
            with self._working, suppress(ApiError, urllib3.exceptions.HTTPError):
                for pod in self._ns.list("Pod"):
                    if not self._held(pod):
                        with suppress(ApiError):  # it changed meanwhile; the next round sees how
                            self._advance(pod)

    def _advance(self, pod):
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        if pod["metadata"].get("deletionTimestamp"):
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
            self._cluster.delete("Pod", name, self._ns.name, **options)
        elif pod["status"]["phase"] == "Pending":
            if not pod["spec"].get("nodeName"):
                binding = {"metadata": {"name": name, "uid": uid}, "target": {"name": self.node}}
                path = self._cluster.path("Pod", name, self._ns.name)
                self._cluster.request("POST", f"{path}/binding", binding)
            self._set_status(pod, "Running")

    def _set_status(self, pod, phase):
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        ready = str(phase == "Running")
        conditions = [
            {"type": kind, "status": ready, "lastTransitionTime": now}
            for kind in ("ContainersReady", "Ready")
        ]
        status = {"phase": phase, "startTime": now, "conditions": conditions}
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        name = pod["metadata"]["name"]
        self._cluster.patch("Pod", name, patch, self._ns.name, subresource="status")
