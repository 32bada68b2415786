"""Rollcall, installed as docs/install.md says, but confined to namespaces of the test's own."""

import json
import subprocess
import sys
from contextlib import contextmanager, suppress
from typing import ClassVar

from core.base.errors import RollcallError
from tests.e2e.apps import PATIENCE, AppNamespace, is_ending, is_ready, wait_for
from tests.support.cluster import ROOT
from tests.support.manifests import merged

MODES = ("standalone", "knative")
TIMEOUT = f"--timeout={PATIENCE}s"
_LABEL = "rollcall-e2e"
# Knative's shortest, so that the handler reaches zero sooner.
_SHORT_WINDOW = {"autoscaling.knative.dev/window": "6s"}


class Release:
    open: ClassVar[list["Release"]] = []

    def __init__(self, cluster, mode):
        self.cluster, self.mode = cluster, mode
        self.home = AppNamespace(cluster, cluster.unique("rollcall-e2e"))
        self.selector = f"{_LABEL}={self.home}"
        self._namespaces = []
        self.open.append(self)

    def install(self, values=None, *, chart="chart", image=None, wait=True):
        """Install or upgrade, and by default wait until it is ready."""
        repository, _, tag = (image or self.cluster.options.image).rpartition(":")
        own = {
            "mode": self.mode,
            "image": {"repository": repository, "tag": tag},
            "reloader": {
                "namespaceSelector": self.selector,
                "deployment": {"pod": {"annotations": _SHORT_WINDOW}},
            },
        }
        values = json.dumps(merged(own, values or {}))
        self.home.helm("upgrade", "--install", "rollcall", str(chart), "--values=-", stdin=values)
        return self.wait_ready() if wait else self

    def wait_ready(self, components=("exporter", "handler")):
        if self.mode == "knative":
            kinds = "ksvc,broker,trigger,sinkbinding"
            self.home.kubectl("wait", "--for=condition=Ready", kinds, "--all", TIMEOUT)
        for name in components:
            if (self.mode, name) != ("knative", "handler"):
                self.home.kubectl("rollout", "status", f"deployment/rollcall-{name}", TIMEOUT)
        return self

    def uninstall(self):
        self.home.helm("uninstall", "rollcall", "--ignore-not-found")

    def namespace(self):
        """One that this release covers, and no other does. It goes when the test ends."""
        name = self.cluster.unique("rollcall-e2e")
        self._namespaces.append(AppNamespace(self.cluster, name, labels={_LABEL: self.home.name}))
        return self._namespaces[-1]

    def rollcall(self, verb, *args):
        """Run the command of this checkout against this release. Gives a CompletedProcess."""
        command = [verb, *args, f"--rollcall-namespace={self.home}"]
        return subprocess.run(
            [sys.executable, "-m", "rollcall", *map(str, command)],
            env=self.cluster.environment(),
            cwd=ROOT,
            capture_output=True,
            text=True,
            check=False,
        )

    def wait(self, source, *flags, seconds=PATIENCE):
        """The exit code of `rollcall wait` for a source, and all that it printed."""
        name = f"{source.kind.lower()}/{source.name}"
        done = self.rollcall("wait", name, "-n", source.ns, f"--timeout={seconds}s", *flags)
        print(done.stdout, done.stderr)
        return done.returncode, done.stdout + done.stderr

    def status(self, app):
        """What `rollcall status` says of a workload."""
        name = app.subject.partition("/")[2]
        done = self.rollcall("status", name, "-n", app.ns, "-o", "json")
        assert done.returncode == 0, done
        (consumer,) = json.loads(done.stdout)["consumers"]
        return consumer

    def images(self, component):
        """Those of Rollcall that its pods run, the ending ones too."""
        containers = (one for pod in self.pods(component) for one in pod["spec"]["containers"])
        return {one["image"] for one in containers if one["name"] == component}

    def pods(self, component):
        return self.home.list("Pod", labelSelector=f"app.kubernetes.io/component={component}")

    def wait_at_zero(self):
        """Knative has taken the handler's last pod out of service. It may still be draining."""
        wait_for(lambda: all(map(is_ending, self.pods("handler"))))

    def metric(self, name):
        """The sum of that series in the exporter."""
        (pod,) = (one for one in self.pods("exporter") if is_ready(one) and not is_ending(one))
        path = self.cluster.path("Pod", pod["metadata"]["name"], self.home.name)
        lines = self.cluster.request("GET", f"{path}:9090/proxy/metrics").splitlines()
        named = [line for line in lines if line.startswith((f"{name} ", f"{name}{{"))]
        assert named, f"the exporter has no {name}"
        return sum(float(line.split()[-1]) for line in named)

    def barrier(self):
        """Return once earlier changes have been dealt with, so that "no roll" can be asserted."""
        ns = self.namespace()
        sources = [ns.configmap(), ns.secret()]
        auto = {"reloader.stakater.com/auto": "true"}
        canary = ns.deployment(uses=sources, annotations=auto)
        wait_for(lambda: canary.record)
        for source in sources:
            source.edit()
        wait_for(lambda: canary.rolls)
        wait_for(lambda: self.metric("rollcall_unsettled_consumers") == 0)

    @contextmanager
    def exporter_stopped(self):
        self.home.kubectl("scale", "deployment/rollcall-exporter", "--replicas=0")
        try:
            wait_for(lambda: not self.pods("exporter"))
            yield
        finally:
            self.home.kubectl("scale", "deployment/rollcall-exporter", "--replicas=1")
            self.wait_ready()

    def logs(self):
        every_pod = ("--selector=app.kubernetes.io/name=rollcall", "--prefix", "--tail=40")
        with suppress(RollcallError):
            return self.home.kubectl("logs", *every_pod, "--ignore-errors")
        return "none could be read"

    def delete_namespaces(self):
        while self._namespaces:
            self._namespaces.pop().close()

    def close(self):
        self.open.remove(self)
        self.delete_namespaces()
        try:
            self.uninstall()
        finally:
            self.home.close()
