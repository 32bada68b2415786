from collections import defaultdict
from functools import partialmethod

from tests.support import manifests
from tests.support.cluster import kind_of
from tests.support.objects import Handle, Source, Workload
from tests.support.watching import Watch


class Namespace:
    """A fresh namespace. Its builders take the options of those in `manifests`.

    A name that is left out is made up.
    """

    def __init__(self, cluster, name=None, **metadata):
        self.cluster = cluster
        self.name = name or cluster.unique("test")
        self._versions = {}
        self._watches = []
        cluster.ensure_namespace(self.name, **metadata)

    def __str__(self):
        return self.name

    def configmap(self, name=None, data=None, **options):
        return self._source("ConfigMap", name, data, options)

    def secret(self, name=None, data=None, **options):
        return self._source("Secret", name, data, options)

    def workload(self, kind, name=None, **options):
        """Create a workload, and the CRD that it needs. It has no replicas unless asked."""
        manifest = manifests.workload(kind, name or self.cluster.unique("app"), **options)
        if "." in manifest["apiVersion"]:
            self.cluster.install_crd(manifest["apiVersion"], kind)
        workload = self.track(kind_of(manifest), manifest["metadata"]["name"])
        self.cluster.create(manifest, self.name)
        return workload

    deployment = partialmethod(workload, "Deployment")
    statefulset = partialmethod(workload, "StatefulSet")
    daemonset = partialmethod(workload, "DaemonSet")
    cronjob = partialmethod(workload, "CronJob")
    job = partialmethod(workload, "Job")
    rollout = partialmethod(workload, "Rollout")
    deploymentconfig = partialmethod(workload, "DeploymentConfig")
    knative_service = partialmethod(workload, "Service")

    def track(self, kind, name, template_path=None):
        """A handle on a workload that something else creates, before or after this call."""
        return Workload(self, kind, name, template_path)

    def create(self, manifest):
        created = self.cluster.create(manifest, self.name)
        return Handle(self, kind_of(manifest), created["metadata"]["name"])

    def apply(self, manifest):
        self.cluster.apply(manifest, self.name)
        return Handle(self, kind_of(manifest), manifest["metadata"]["name"])

    def get(self, kind, name):
        return self.cluster.get(kind, name, self.name)

    def list(self, kind, **query):
        return self.cluster.list(kind, self.name, **query)

    def events(self, **fields):
        return self.list("Event", fieldSelector=",".join(f"{k}={v}" for k, v in fields.items()))

    def kubectl(self, *args, stdin=""):
        return self.cluster.kubectl("--namespace", self.name, *args, stdin=stdin)

    def helm(self, *args, stdin=""):
        return self.cluster.helm("--namespace", self.name, *args, stdin=stdin)

    def annotate(self, annotations):
        self.cluster.patch("Namespace", self.name, {"metadata": {"annotations": annotations}})

    def label(self, labels):
        self.cluster.patch("Namespace", self.name, {"metadata": {"labels": labels}})

    def versions(self, kind):
        """name -> resourceVersion -> object, filled by a watch from the first call on."""
        resource = self.cluster.resource(kind)
        if resource not in self._versions:
            versions = self._versions[resource] = defaultdict(dict)

            def seen(item):
                versions[item["metadata"]["name"]][item["metadata"]["resourceVersion"]] = item

            self._watches.append(Watch(self.cluster, kind, self.name, seen))
        return self._versions[resource]

    def close(self):
        """Delete its workloads, so that a later cluster-wide Rollcall does not meet them.

        Deleting the namespace itself would cost a hundred requests.
        """
        for watch in self._watches:
            watch.close()
        if self.cluster.apiserver.running:
            for resource in self._versions:
                kind = f"{resource.api_version}/{resource.kind}"
                if self.cluster.serves(kind):
                    self.cluster.delete(kind, "", self.name)

    def _source(self, kind, name, data, options):
        name = name or self.cluster.unique(kind.lower())
        self.cluster.create(manifests.source(kind, name, data, **options), self.name)
        return Source(self, kind, name)
