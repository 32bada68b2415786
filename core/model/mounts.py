"""Where the containers of a pod find the keys of a source as files."""

import posixpath
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from core.kube import kinds
from core.kube.kinds import Json, objects_in, strings_in
from core.model.sources import SourceRef

_FIELDS = {kinds.CONFIGMAP: "configMap", kinds.SECRET: "secret"}


class Mount(NamedTuple):
    """One that the kubelet keeps up to date, so not a `subPath`."""

    container: str
    folder: str
    items: tuple[tuple[str, str], ...]
    """Each key with its path, if the volume names them."""
    is_alone: bool
    """The folder has the source's keys, and nothing else."""

    def files(self, keys: Collection[str]) -> dict[str, str]:
        """By path, the keys that are files here, of those that the source has."""
        paths = self.items or ((key, key) for key in sorted(keys))
        return {posixpath.join(self.folder, path): key for key, path in paths if key in keys}


def running_containers(pod_spec: Any) -> list[Json]:
    """An init container that restarts always is a sidecar."""
    sidecars = (c for c in objects_in(pod_spec, "initContainers") if c.get("restartPolicy"))
    return [*objects_in(pod_spec, "containers"), *sidecars]


def mounts_of(pod_spec: Any, ref: SourceRef) -> Iterator[Mount]:
    volumes = {strings_in(volume).get("name"): volume for volume in objects_in(pod_spec, "volumes")}
    for container in running_containers(pod_spec):
        for mount in map(strings_in, objects_in(container, "volumeMounts")):
            if mount.get("subPath") or mount.get("subPathExpr"):
                continue
            volume = volumes.get(mount.get("name"), {})
            holders = objects_in(volume, "projected", "sources") or [volume]
            for reference in (holder.get(_FIELDS.get(ref.kind, "")) for holder in holders):
                named = strings_in(reference)
                if ref.name == (named.get("name") or named.get("secretName")):
                    listed = map(strings_in, objects_in(reference, "items"))
                    items = tuple((one.get("key", ""), one.get("path", "")) for one in listed)
                    is_alone = len(holders) == 1 and not items
                    name, folder = str(container.get("name")), mount.get("mountPath", "")
                    yield Mount(name, posixpath.join("/", folder), items, is_alone)
