"""Handles on objects in the cluster. Every property reads the live object."""

import json
from itertools import pairwise

from tests.support.manifests import Use, encoded
from tests.support.waiting import wait_for

RECORD = "rollcall/record"


class Handle:
    def __init__(self, ns, kind, name):
        self.ns = ns
        self.cluster = ns.cluster
        self.name = name
        self.kind = self.cluster.resource(kind).kind
        self._lookup = kind

    def __repr__(self):
        return f"{self.kind} {self.ns.name}/{self.name}"

    def get(self):
        return self.cluster.get(self._lookup, self.name, self.ns.name)

    def patch(self, patch, **options):
        return self.cluster.patch(self._lookup, self.name, patch, self.ns.name, **options)

    def delete(self):
        self.cluster.delete(self._lookup, self.name, self.ns.name)

    def annotate(self, annotations):
        """A value of None removes that annotation."""
        return self.patch({"metadata": {"annotations": annotations}})

    def label(self, labels):
        return self.patch({"metadata": {"labels": labels}})

    @property
    def annotations(self):
        return self.get()["metadata"].get("annotations", {})

    def events(self, **fields):
        """Its Kubernetes Events, such as events(type="Warning") or events(reason="Reloaded")."""
        fields = {"involvedObject.kind": self.kind, "involvedObject.name": self.name, **fields}
        return self.ns.events(**fields)


class Source(Handle):
    """A ConfigMap or Secret."""

    @property
    def subject(self):
        return f"{self.ns.name}/{self.name}"

    def edit(self, data=None):
        """Merge in plain values, where None removes a key. By default, give "key" a new value."""
        data = {"key": self.cluster.unique("value")} if data is None else data
        return self.patch({"data": encoded(data) if self.kind == "Secret" else data})

    def use(self, how="envFrom", **options):
        return Use(self.kind, self.name, how, **options)


class Workload(Handle):
    def __init__(self, ns, kind, name, template_path=None):
        super().__init__(ns, kind, name)
        job = ("jobTemplate", "spec") if self.kind == "CronJob" else ()
        self._template_path = template_path or ("spec", *job, "template")
        self._versions = ns.versions(kind)[name]

    @property
    def subject(self):
        slug = "ksvc" if self.kind == "Service" else self.kind.lower()
        return f"{self.ns.name}/{slug}/{self.name}"

    @property
    def template(self):
        return self._template_of(self.get())

    @property
    def template_annotations(self):
        return self.template.get("metadata", {}).get("annotations", {})

    def env(self, container=None):
        """The literal variables of a container, by default the first."""
        pod = self.template["spec"]
        containers = [*pod["containers"], *pod.get("initContainers", ())]
        found = next(c for c in containers if container in (None, c["name"]))
        return {entry["name"]: entry["value"] for entry in found.get("env", ()) if "value" in entry}

    @property
    def record(self):
        """The parsed record, or None."""
        text = self.annotations.get(RECORD)
        return json.loads(text) if text else None

    @property
    def history(self):
        """Every version of it that a watch has shown, up to the present one."""
        live = self.cluster.find(self._lookup, self.name, self.ns.name)
        if live:
            wait_for(lambda: live["metadata"]["resourceVersion"] in self._versions)
        return list(self._versions.copy().values())

    @property
    def rolls(self):
        """How often its pod template has changed, by anyone. The record plays no part."""
        templates = [self._template_of(version) for version in self.history]
        return sum(old != new for old, new in pairwise(templates))

    def wait_rolls(self, count):
        """Wait for that many rolls in all, and fail if there are more."""
        __tracebackhide__ = True
        wait_for(lambda: self.rolls >= count, lambda: f"roll {count} of {self}: {self.record}")
        rolls = self.rolls
        assert rolls == count, f"{self} rolled {rolls} times, not {count}"

    def wait_recorded(self):
        __tracebackhide__ = True
        return wait_for(lambda: self.record, f"a record on {self}")

    def deploy(self, image=None):
        """Change the image, as a person or a pipeline would. It counts in `rolls`."""
        path = "/" + "/".join([*self._template_path, "spec/containers/0/image"])
        value = image or self.cluster.unique("example.invalid/app:build")
        return self.patch([{"op": "replace", "path": path, "value": value}], type="json")

    def owned(self, kind):
        uid = self.get()["metadata"]["uid"]
        return [
            item
            for item in self.ns.list(kind)
            if any(owner["uid"] == uid for owner in item["metadata"].get("ownerReferences", ()))
        ]

    def replica_sets(self):
        """Oldest revision first. The controller makes them a moment after a roll."""
        revision = "deployment.kubernetes.io/revision"
        return sorted(
            self.owned("ReplicaSet"), key=lambda rs: int(rs["metadata"]["annotations"][revision])
        )

    def pods(self):
        return self.ns.list("Pod", labelSelector=f"app={self.name}")

    def _template_of(self, value):
        for key in self._template_path:
            value = value.get(key, {})
        return value
