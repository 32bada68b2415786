"""Where the containers of a pod find the keys of a source as files."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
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
    covered: frozenset[str] = frozenset()
    """The names in the folder that have other volumes mounted on them."""

    def shows(self, key: str) -> bool:
        return not self.items or key in dict(self.items)

    def files(self, keys: Collection[str]) -> dict[str, str]:
        """By path, the keys that are files here, of those that the source has."""
        paths = self.items or ((key, key) for key in sorted(keys))
        return {
            posixpath.join(self.folder, path): key
            for key, path in paths
            if key in keys and path.partition("/")[0] not in self.covered
        }


def running_containers(pod_spec: Any) -> list[Json]:
    """An init container that restarts always is a sidecar."""
    sidecars = (c for c in objects_in(pod_spec, "initContainers") if c.get("restartPolicy"))
    return [*objects_in(pod_spec, "containers"), *sidecars]


def mounts_of(pod_spec: Any, ref: SourceRef) -> Iterator[Mount]:
    volumes = {strings_in(volume).get("name"): volume for volume in objects_in(pod_spec, "volumes")}
    for container in running_containers(pod_spec):
        mounts = list(map(strings_in, objects_in(container, "volumeMounts")))
        for mount in mounts:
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
                    name, folder = str(container.get("name")), _folder(mount)
                    yield Mount(name, folder, items, is_alone, _covered(folder, mounts))


def of_container(mounts: Sequence[Mount], name: str) -> list[Mount]:
    """Those of the container that reloads: the named one, or else the first that has any."""
    named = [mount for mount in mounts if mount.container == name]
    return named or [mount for mount in mounts if mount.container == mounts[0].container]


def _folder(mount: Mapping[str, str]) -> str:
    return posixpath.normpath(posixpath.join("/", mount.get("mountPath", "")))


def _covered(folder: str, mounts: Iterable[Mapping[str, str]]) -> frozenset[str]:
    prefix = posixpath.join(folder, "")
    inside = (path for path in map(_folder, mounts) if path.startswith(prefix))
    return frozenset(path.removeprefix(prefix).partition("/")[0] for path in inside)
