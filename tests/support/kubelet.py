"""The stand-in kubelet, for one test's namespace."""

from rollcall.local import kubelet


class Kubelet(kubelet.Kubelet):
    def __init__(self, ns):
        super().__init__(ns.cluster, ns.cluster.unique("node"), ns.name)

    def hold(self, *workloads):
        """Start and end no more pods of these workloads, or of any, until `release()`."""
        names = {workload.name for workload in workloads}
        with self.working:
            self.is_held = lambda pod: (
                not names or pod["metadata"].get("labels", {}).get("app") in names
            )

    def release(self):
        self.is_held = lambda pod: False

    def running(self, workload, source, key="key"):
        """What each of its pods started with. None for one that has not started."""
        label = f"{source.kind.lower()}/{source.name}"
        pods = workload.pods()
        with self.working:  # A pod has started only once its status says so.
            contents = [self.started_with.get(pod["metadata"]["uid"]) for pod in pods]
        return [content and content[label].get(key) for content in contents]
