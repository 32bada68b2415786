"""Builds manifests, with no cluster."""

import base64
from dataclasses import dataclass

AUTO = {"reloader.stakater.com/auto": "true"}
IMAGE = "example.invalid/app:1"

API_VERSIONS = {
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "DaemonSet": "apps/v1",
    "CronJob": "batch/v1",
    "Job": "batch/v1",
    "Rollout": "argoproj.io/v1alpha1",
    "DeploymentConfig": "apps.openshift.io/v1",
    "Service": "serving.knative.dev/v1",
}


@dataclass(frozen=True)
class Use:
    """How a pod refers to a source.

    `how` is envFrom, env, volume, projected, items, subPath or csi. `key` is for env, items and
    subPath. A `container` whose name starts with "init" is an init container.
    """

    kind: str
    name: str
    how: str = "envFrom"
    key: str = "key"
    container: str = "app"
    optional: bool = False


def merged(base, patch):
    """A JSON merge patch, applied."""
    if not isinstance(patch, dict):
        return patch
    result = dict(base) if isinstance(base, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result


def encoded(data):
    """A Secret's data, from text or bytes. None stays, to remove a key in a patch."""
    raw = {key: value.encode() if isinstance(value, str) else value for key, value in data.items()}
    return {key: None if v is None else base64.b64encode(v).decode() for key, v in raw.items()}


def source(kind, name, data=None, *, annotations=None, labels=None, **fields):
    data = {"key": "initial"} if data is None else data
    return {
        "apiVersion": "v1",
        "kind": kind,
        "metadata": {"name": name, "annotations": annotations or {}, "labels": labels or {}},
        "data": encoded(data) if kind == "Secret" else data,
        **fields,
    }


def workload(
    kind,
    name,
    *,
    uses=(),
    annotations=None,
    template_annotations=None,
    labels=None,
    containers=("app",),
    replicas=0,
    spec=None,
    pod_spec=None,
    api_version=None,
):
    """`spec` and `pod_spec` are merge patches. With `api_version`, any Deployment-like kind."""
    selector = {"app": name}
    pod = _pod_spec(containers, uses)
    if kind in ("Job", "CronJob"):
        pod["restartPolicy"] = "Never"
    template = {"metadata": {"labels": selector}, "spec": merged(pod, pod_spec or {})}
    if template_annotations:
        template["metadata"]["annotations"] = template_annotations
    selecting = {"selector": {"matchLabels": selector}, "template": template}
    specs = {
        "DaemonSet": selecting,
        "StatefulSet": {**selecting, "replicas": replicas, "serviceName": name},
        "CronJob": {"schedule": "0 0 29 2 *", "jobTemplate": {"spec": {"template": template}}},
        "Job": {"template": template},
        "Rollout": {**selecting, "replicas": replicas, "strategy": {"canary": {}}},
        "DeploymentConfig": {"selector": selector, "replicas": replicas, "template": template},
        "Service": {"template": template},
    }
    return {
        "apiVersion": api_version or API_VERSIONS[kind],
        "kind": kind,
        "metadata": {"name": name, "annotations": annotations or {}, "labels": labels or {}},
        "spec": merged(specs.get(kind, {**selecting, "replicas": replicas}), spec or {}),
    }


def _pod_spec(container_names, uses):
    uses = [use if isinstance(use, Use) else use.use() for use in uses]
    pod, containers = {}, {}
    for name in dict.fromkeys([*container_names, *(use.container for use in uses)]):
        containers[name] = {"name": name, "image": IMAGE}
        group = "initContainers" if name.startswith("init") else "containers"
        pod.setdefault(group, []).append(containers[name])
    for number, use in enumerate(uses):
        _refer(pod, containers[use.container], use, number)
    return pod


def _refer(pod, container, use, number):
    field = "secret" if use.kind == "Secret" else "configMap"
    reference = {"name": use.name, **({"optional": True} if use.optional else {})}
    if use.how == "envFrom":
        container.setdefault("envFrom", []).append({f"{field}Ref": reference})
        return
    if use.how == "env":
        value = {f"{field}KeyRef": {**reference, "key": use.key}}
        container.setdefault("env", []).append({"name": f"VALUE_{number}", "valueFrom": value})
        return

    mount = {"name": f"volume-{number}", "mountPath": f"/etc/source-{number}"}
    if use.how == "projected":
        volume = {"projected": {"sources": [{field: reference}]}}
    elif use.how == "csi":
        attributes = {"secretProviderClass": use.name}
        volume = {"csi": {"driver": "secrets-store.csi.k8s.io", "volumeAttributes": attributes}}
    else:
        assert use.how in ("volume", "items", "subPath"), f"no such way to refer: {use.how}"
        if field == "secret":
            reference["secretName"] = reference.pop("name")
        if use.how == "items":
            reference["items"] = [{"key": use.key, "path": use.key}]
        if use.how == "subPath":
            mount["subPath"] = use.key
        volume = {field: reference}
    pod.setdefault("volumes", []).append({"name": mount["name"], **volume})
    container.setdefault("volumeMounts", []).append(mount)
