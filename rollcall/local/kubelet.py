"""A stand-in for the scheduler and the kubelet. No container runs.

A pod reads its ConfigMaps and Secrets once, as it starts. If a value is `crash`, it shows a crash
loop; if one is `hang`, it runs and is never Ready.
"""

import base64
import contextlib
import threading
import time
from collections.abc import Callable
from functools import cache

import urllib3

from core.base import values
from core.kube import kinds
from core.kube.kinds import Json
from core.model.references import uses_of
from rollcall.local.controlplane import ApiError, ControlPlane

CRASH = "crash"
HANG = "hang"
# Admission mounts it in every pod, and the controller that would publish it does not run.
_ROOT_CA = "kube-root-ca.crt"

Content = dict[str, dict[str, str]]
"""By `kind/name`."""
_Read = Callable[[str, str, str], dict[str, str] | None]


class Kubelet:
    """Binds the pods of one namespace, or of all, to a node, starts them, and ends deleted ones."""

    def __init__(self, cluster: ControlPlane, node: str, namespace: str = "") -> None:
        self.node = node
        self.started_with: dict[str, Content] = {}
        """By pod uid."""
        self.is_held: Callable[[Json], bool] = lambda _: False
        self.clock_error = 0.0
        """How many seconds the node's clock is ahead."""
        self.working = threading.RLock()
        self._cluster, self._namespace = cluster, namespace
        self._closed = threading.Event()
        cluster.request("POST", "/api/v1/nodes", {"metadata": {"name": node}})
        # Admission taints a new node as not ready, which keeps DaemonSets off it.
        cluster.request("PATCH", f"/api/v1/nodes/{node}", {"spec": {"taints": None}})
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._cluster.request("DELETE", f"/api/v1/nodes/{self.node}")

    def crash(self, pod: Json) -> None:
        """As when its app keeps exiting."""
        exited = {
            "exitCode": 1,
            "reason": "Error",
            "startedAt": self._now(),
            "message": "its own words",
        }
        state = {"waiting": {"reason": "CrashLoopBackOff", "message": "its own words"}}
        self._set_status(pod, "Running", state, restartCount=2, lastState={"terminated": exited})

    def fail_probe(self, pod: Json) -> None:
        """Its containers keep running."""
        self._set_status(pod, "Running", pod["status"]["containerStatuses"][0]["state"])

    def recover(self, pod: Json) -> None:
        self._set_status(pod, "Running", {"running": {"startedAt": self._now()}}, ready=True)

    def finish(self, pod: Json, phase: str = "Succeeded") -> None:
        """As when a Job's command exits."""
        self._set_status(pod, phase, {"terminated": {"exitCode": int(phase != "Succeeded")}})

    def _now(self) -> str:
        return values.rfc3339(time.time() + self.clock_error)

    def _run(self) -> None:
        pause = 0.05
        while not self._closed.wait(pause):
            with self.working, contextlib.suppress(ApiError, urllib3.exceptions.HTTPError):
                began = time.monotonic()
                pods = self._cluster.request("GET", kinds.PODS.path(self._namespace))["items"]
                pause = max(0.05, 4 * (time.monotonic() - began))
                read = cache(self._read)
                for pod in (pod for pod in pods if not self.is_held(pod)):
                    with contextlib.suppress(ApiError):  # it changed; the next round sees how
                        self._advance(pod, read)

    def _advance(self, pod: Json, read: _Read) -> None:
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        if pod["metadata"].get("deletionTimestamp"):
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
            self._cluster.request("DELETE", _path(pod), options)
        elif pod["status"]["phase"] == "Pending":
            if not pod["spec"].get("nodeName"):
                binding = {"metadata": {"name": name, "uid": uid}, "target": {"name": self.node}}
                self._cluster.request("POST", f"{_path(pod)}/binding", binding)
            self._start(pod, read)

    def _start(self, pod: Json, read: _Read) -> None:
        content: Content = {}
        for (kind, name), use in uses_of(pod["spec"]).items():
            if kind == kinds.PROVIDER_CLASS or name == _ROOT_CA:
                continue
            data = read(kind, pod["metadata"]["namespace"], name)
            if use.required and (data is None or set(use.required_keys) - data.keys()):
                if not pod["status"].get("containerStatuses"):
                    waiting = {"waiting": {"reason": "CreateContainerConfigError"}}
                    self._set_status(pod, "Pending", waiting)
                return
            content[f"{kind}/{name}"] = data or {}
        self.started_with[pod["metadata"]["uid"]] = content
        words = {word for data in content.values() for word in data.values()}
        if CRASH in words:
            self.crash(pod)
        else:
            running = {"running": {"startedAt": self._now()}}
            self._set_status(pod, "Running", running, ready=HANG not in words)

    def _read(self, kind: str, namespace: str, name: str) -> dict[str, str] | None:
        try:
            found = self._cluster.request("GET", kinds.SOURCES[kind].path(namespace, name))
        except ApiError as error:
            if error.status != 404:
                raise
            return None
        data = kinds.strings_in(found, "data")
        if kind == kinds.SECRET:
            return {k: base64.b64decode(text).decode(errors="replace") for k, text in data.items()}
        return data

    def _set_status(
        self, pod: Json, phase: str, state: Json, ready: bool = False, **more: object
    ) -> None:
        known = kinds.condition(pod, "Ready")
        is_same = known.get("status") == str(ready)
        since = known["lastTransitionTime"] if is_same else self._now()
        conditions = [
            {"type": kind, "status": str(ready), "lastTransitionTime": since}
            for kind in ("ContainersReady", "Ready")
        ]
        containers = [
            {"name": one["name"], "image": one["image"], "state": state, "ready": ready, **more}
            for one in pod["spec"]["containers"]
        ]
        taken_on = kinds.dig(pod, "status", "startTime") or self._now()
        status = {"phase": phase, "startTime": taken_on, "conditions": conditions}
        patch = {
            "metadata": {"uid": pod["metadata"]["uid"]},
            "status": status | {"containerStatuses": containers},
        }
        with self.working:
            self._cluster.request("PATCH", f"{_path(pod)}/status", patch)


def _path(pod: Json) -> str:
    return kinds.PODS.path(pod["metadata"]["namespace"], pod["metadata"]["name"])
