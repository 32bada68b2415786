"""The pods of a namespace, indexed so that one list serves all its workloads."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from core.kube import kinds
from core.kube.kinds import Json, objects_in, strings_in
from core.model.workload import Workload

_POD_LABELS = {kind.pod_label for kind in kinds.BUILT_IN if kind.pod_label}
# A ReplicaSet's name is its owner's, cut short where it must be, and a hash.
_UNCUT = 200


class PodIndex:
    def __init__(self, pods: Iterable[Json]) -> None:
        self._pods: dict[Hashable, list[Json]] = defaultdict(list)
        self.all = list(pods)
        for pod in self.all:
            labels = strings_in(pod, "metadata", "labels")
            keys: set[Hashable] = {(name, labels[name]) for name in _POD_LABELS & labels.keys()}
            for owner in objects_in(pod, "metadata", "ownerReferences"):
                keys |= {owner["uid"], ("owner", owner["name"].rpartition("-")[0][:_UNCUT])}
            for key in keys:
                self._pods[key].append(pod)

    def owned_by(self, uid: str) -> list[Json]:
        return self._pods.get(uid, [])

    def candidates(self, workload: Workload) -> list[Json]:
        """All its pods, and perhaps a few of a workload with the same name."""
        label, name = workload.kind.pod_label, workload.key.name
        keys = [(label, name)] if label else [workload.uid, ("owner", name[:_UNCUT])]
        found = (pod for key in keys for pod in self._pods.get(key, ()))
        return list({pod["metadata"]["name"]: pod for pod in found}.values())
