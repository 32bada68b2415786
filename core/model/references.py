"""How a pod spec uses ConfigMaps, Secrets and SecretProviderClasses."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from core.base import memory
from core.kube import kinds
from core.kube.kinds import Json, dig, objects_in, strings_in


class Use(NamedTuple):
    container: int | None
    """Where a marker variable goes. None: only a volume that nothing mounts names the source."""
    keys: tuple[str, ...] | None
    """None for all."""
    required: bool
    required_keys: tuple[str, ...] = ()
    unmounted_keys: tuple[str, ...] | None = ()
    """Of volumes that nothing mounts, where the source is also used otherwise. None for all."""

    @property
    def named_keys(self) -> tuple[str, ...] | None:
        """All that the pod spec asks for, whether or not a container sees it."""
        return _union(self.keys, self.unmounted_keys)


Uses = dict[tuple[str, str], Use]
"""By the source's kind and name."""


def uses_of(pod_spec: Any) -> Uses:
    # Init containers count, but their marker goes on the first regular container.
    containers = list(enumerate(objects_in(pod_spec, "containers")))
    containers += [(0, container) for container in objects_in(pod_spec, "initContainers")]
    found: Uses = {}
    for kind, name, use in (*_volumes(pod_spec, containers), *_variables(containers)):
        if isinstance(name, str) and name:
            whole = _both(found[kind, name], use) if (kind, name) in found else use
            found[kind, name] = memory.shared(whole)
    return found


def fixed_uses_of(pod_spec: Any) -> Uses:
    """Those through a variable or a `subPath`, which a running container never sees change."""

    def fixed(container: Json) -> Json:
        mounts = objects_in(container, "volumeMounts")
        kept = [mount for mount in mounts if mount.get("subPath") or mount.get("subPathExpr")]
        return container | {"volumeMounts": kept}

    lists = {n: list(map(fixed, objects_in(pod_spec, n))) for n in ("containers", "initContainers")}
    uses = uses_of({"volumes": objects_in(pod_spec, "volumes"), **lists})
    return {source: use for source, use in uses.items() if use.container is not None}


def containers_by_source(pod_spec: Any) -> dict[tuple[str, str], list[str]]:
    """The names of the containers, init containers included, that use each source."""
    volumes = objects_in(pod_spec, "volumes")
    found: dict[tuple[str, str], list[str]] = {}
    for one in (*objects_in(pod_spec, "containers"), *objects_in(pod_spec, "initContainers")):
        for source, use in uses_of({"volumes": volumes, "containers": [one]}).items():
            if use.container is not None:
                found.setdefault(source, []).append(one.get("name", ""))
    return found


def _both(first: Use, second: Use) -> Use:
    if (first.container is None) != (second.container is None):
        used, unmounted = (second, first) if first.container is None else (first, second)
        return used._replace(unmounted_keys=_union(used.unmounted_keys, unmounted.keys))
    return Use(
        first.container,
        _union(first.keys, second.keys),
        first.required or second.required,
        tuple(sorted({*first.required_keys, *second.required_keys})),
        first.unmounted_keys,
    )


def _union(first: tuple[str, ...] | None, second: tuple[str, ...] | None) -> tuple[str, ...] | None:
    return None if first is None or second is None else tuple(sorted({*first, *second}))


def _use(container: int | None, keys: set[str] | None, reference: Json, named: set[str]) -> Use:
    required = not reference.get("optional")
    return Use(
        container,
        None if keys is None else tuple(sorted(keys)),
        required,
        tuple(sorted(named)) if required else (),
    )


def _volumes(pod_spec: Any, containers: list[tuple[int, Json]]) -> Iterator[tuple[str, Any, Use]]:
    for volume in objects_in(pod_spec, "volumes"):
        mounts = [
            (index, mount)
            for index, container in containers
            for mount in objects_in(container, "volumeMounts")
            if mount.get("name") == volume.get("name")
        ]
        target = mounts[0][0] if mounts else None
        paths = [strings_in(mount).get("subPath", "").removeprefix("./") for _, mount in mounts]
        projected = objects_in(volume, "projected", "sources")
        # For a `subPath` that names no file, the kubelet mounts an empty folder. In a volume of
        # several sources, there is no telling which of them has the file.
        files = {path for path in paths if len(projected) < 2 and _is_key(path)}
        for holder in (volume, *projected):
            for kind, field in ((kinds.CONFIGMAP, "configMap"), (kinds.SECRET, "secret")):
                if isinstance(reference := holder.get(field), dict):
                    items = [strings_in(item) for item in objects_in(reference, "items")]
                    named = {item.get("key", "") for item in items} or files
                    use = _use(target, _mounted_keys(items, paths), reference, named)
                    yield kind, reference.get("name") or reference.get("secretName"), use
        provider_class = dig(volume, "csi", "volumeAttributes", "secretProviderClass")
        yield kinds.PROVIDER_CLASS, provider_class, Use(target, None, required=True)


def _is_key(sub_path: str) -> bool:
    return sub_path not in ("", ".") and "/" not in sub_path and not sub_path.startswith("..")


def _mounted_keys(items: list[dict[str, str]], sub_paths: list[str]) -> set[str] | None:
    whole = not sub_paths or any(path in ("", ".") or path.startswith("..") for path in sub_paths)
    if not items:
        return None if whole else set(sub_paths)
    folders = tuple(path.rstrip("/") + "/" for path in sub_paths)
    return {
        item.get("key", "")
        for item in items
        if whole or (item.get("path", "").removeprefix("./") + "/").startswith(folders)
    }


def _variables(containers: list[tuple[int, Json]]) -> Iterator[tuple[str, Any, Use]]:
    for index, container in containers:
        for kind, prefix in ((kinds.CONFIGMAP, "configMap"), (kinds.SECRET, "secret")):
            for variable in objects_in(container, "env"):
                if isinstance(reference := dig(variable, "valueFrom", f"{prefix}KeyRef"), dict):
                    keys = {str(reference.get("key", ""))}
                    yield kind, reference.get("name"), _use(index, keys, reference, keys)
            for bundle in objects_in(container, "envFrom"):
                if isinstance(reference := bundle.get(f"{prefix}Ref"), dict):
                    yield kind, reference.get("name"), _use(index, None, reference, set())
