"""Consumers whose pods say what content they started with."""

import re
import time
from functools import partial

import yaml

from core.model.record import CLOCK_SLACK
from rollcall.local.controlplane import ApiError
from tests.support import manifests, waiting
from tests.support.cluster import ROOT
from tests.support.manifests import AUTO, merged
from tests.support.namespace import Namespace
from tests.support.objects import Workload

PATIENCE = 180
"""Seconds for anything that pods do. A node may have to pull an image first."""

# Reading a pod's log is costly, and the cluster may share this machine's cores.
wait_for = partial(waiting.wait_for, timeout=PATIENCE, longest_pause=0.5)

_SAID = "started with: "
_SCRIPT = f"""
echo "{_SAID}$CONTENT"
[ "$CONTENT" != crash ] || exit 1
eval "$BEFORE_SERVING"
trap exit TERM
httpd -f -p 8080 -h /etc & wait
"""


class AppNamespace(Namespace):
    def app(self, source, kind="Deployment", *, wait=True, **options):
        """A workload that follows the source, and that Rollcall has seen. See `unseen_app`."""
        annotations = AUTO | options.pop("annotations", {})
        app = self.unseen_app(source, kind, wait=wait, annotations=annotations, **options)
        if wait:
            wait_for(lambda: app.record)
        return app

    def unseen_app(self, source, kind="Deployment", *, replicas=1, wait=True, **options):
        """A workload that runs. See `app_manifest`."""
        app, manifest = self.app_manifest(source, kind, replicas=replicas, **options)
        self.create(manifest)
        if wait:
            # A pod that has yet to start would get the test's next content.
            wait_for(lambda: sum(one is not None for one in app.running()) == replicas)
        return app

    def app_manifest(self, source, kind="Deployment", *, replicas=1, container=None, **options):
        """A handle and a manifest for a workload that reads the key CONTENT. On "crash" it exits.

        The kind "Service" is Knative's. `container` gives more fields of its container, which runs
        the script in $BEFORE_SERVING first. `options` are those of `manifests.workload`.
        """
        name = self.cluster.unique("app")
        manifest = manifests.workload(kind, name, uses=[source], replicas=replicas, **options)
        template = manifest["spec"]["template"]
        template["spec"]["containers"][0] |= {
            "image": self.cluster.options.app_image,
            "command": ["sh", "-c", _SCRIPT],
            "ports": [{"containerPort": 8080}],
            "resources": {"requests": {"cpu": "10m"}},  # With none, a busy node starves it.
            **(container or {}),
        }
        if kind == "Service":
            manifest["metadata"]["labels"]["networking.knative.dev/visibility"] = "cluster-local"
            scale = {"autoscaling.knative.dev/min-scale": str(replicas)}
            template["metadata"] = merged(template["metadata"], {"annotations": scale})
        return App(self, f"{manifest['apiVersion']}/{kind}", name), manifest

    def example(self, name):
        """The manifests of a file in examples/rotation, with this run's images."""
        text = (ROOT / "examples/rotation" / f"{name}.yaml").read_text()
        image = getattr(self.cluster.options, f"{name}_image")
        return list(yaml.safe_load_all(re.sub(r"image: .*", f"image: {image}", text)))

    def started(self, manifest):
        """Creates a workload, and returns once it is available and Rollcall has seen it."""
        app = App(self, manifest["kind"], manifest["metadata"]["name"])
        self.create(manifest)
        wanted = manifest["spec"].get("replicas", 1)
        wait_for(lambda: app.record and app.get()["status"].get("availableReplicas") == wanted)
        return app

    def fill_quota(self):
        """Admit no more pods than there are now."""
        self.kubectl("create", "quota", "pods", f"--hard=pods={len(self.list('Pod'))}")
        wait_for(lambda: self.get("ResourceQuota", "pods")["status"].get("used"))

    def shell(self):
        """Starts a pod with curl, and returns a function that runs a script there."""
        name, image = self.cluster.unique("shell"), self.cluster.options.curl_image
        idle = "trap exit TERM; sleep 3600 & wait"
        self.kubectl("run", name, f"--image={image}", "--command", "--", "sh", "-c", idle)
        self.kubectl("wait", f"pod/{name}", "--for=condition=Ready", f"--timeout={PATIENCE}s")
        return lambda script: self.kubectl("exec", name, "--", "sh", "-c", script)

    def close(self):
        for watch in self._watches:
            watch.close()
        self.cluster.delete("Namespace", self.name)


class App(Workload):
    def __init__(self, ns, kind, name):
        super().__init__(ns, kind, name)
        self._pod_versions = ns.versions("Pod")

    def running(self):
        """The content that each pod started with, or None for one that is not ready."""
        return [self._content(pod) for pod in self.pods() if not is_ending(pod)]

    def wait_running(self, *contents):
        """Wait for one ready pod for each of these contents, and no other."""
        __tracebackhide__ = True
        wait_for(
            lambda: sorted(self.running(), key=str) == sorted(contents),
            lambda: f"{self} to run {contents}, not {self.running()}; its record: {self.record}",
        )

    def wait_outcome(self, outcome):
        """Wait for its last roll to end that way, and give the roll."""

        def roll():
            found = self.record.get("roll", {})
            return found if found.get("outcome") == outcome else None

        found = wait_for(roll, lambda: f"{self} to have {outcome}: {self.record}")
        print(f"{self}: {outcome} after {found['ended'] - found['at']:.0f} s", found.get("cause"))
        return found

    def serving(self):
        """The uid and restart count of each pod that is ready."""
        return {
            pod["metadata"]["uid"]: pod["status"]["containerStatuses"][0]["restartCount"]
            for pod in self.pods()
            if is_ready(pod) and not is_ending(pod)
        }

    @property
    def pods_ever(self):
        """How many pods it has had."""
        watched = [pod for one in self._pod_versions.copy().values() for pod in one.copy().values()]
        found = [pod["metadata"] for pod in (*watched, *self.pods())]
        return len({one["uid"] for one in found if one["labels"].get("app") == self.name})

    def _content(self, pod):
        if not is_ready(pod):
            return None
        path = self.cluster.path("Pod", pod["metadata"]["name"], self.ns.name)
        try:
            return self.cluster.request("GET", f"{path}/log?container=app").strip().split(_SAID)[-1]
        except ApiError:  # it has just gone
            return None


def let_pods_age():
    """Return once Rollcall can tell that a write comes after the start of the present pods."""
    aged = time.time() + CLOCK_SLACK + 1
    wait_for(lambda: time.time() > aged, "the pods to be old enough")


def before_serving(script):
    """The `container` of an app that runs this script first, on any content but "old"."""
    value = f'[ "$CONTENT" = old ] || {{ {script}; }}'
    return {"env": [{"name": "BEFORE_SERVING", "value": value}]}


def is_ending(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_ready(pod):
    conditions = pod["status"].get("conditions", ())
    return any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)
