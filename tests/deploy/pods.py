"""The part of a kubelet that turns a pod into a container's variables and files."""

import base64
from pathlib import Path


def environment(cluster, pod):
    def value(variable):
        source = variable.get("valueFrom", {})
        if "fieldRef" in source:
            return pod["metadata"][source["fieldRef"]["fieldPath"].removeprefix("metadata.")]
        if reference := source.get("secretKeyRef"):
            secret = cluster.get("Secret", reference["name"], pod["metadata"]["namespace"])
            return base64.b64decode(secret["data"][reference["key"]]).decode()
        return variable["value"]

    return {v["name"]: value(v) for v in pod["spec"]["containers"][0].get("env", ())}


def write_volumes(cluster, pod, root):
    """Write each mounted volume at its path under `root`, and return those paths."""
    namespace, spec = pod["metadata"]["namespace"], pod["spec"]
    volumes = {volume["name"]: volume for volume in spec["volumes"]}

    def files(source):
        if "projected" in source:
            return {k: v for part in source["projected"]["sources"] for k, v in files(part).items()}
        if "configMap" in source:
            return cluster.get("ConfigMap", source["configMap"]["name"], namespace)["data"]
        if token := source.get("serviceAccountToken"):
            audiences = [token["audience"]] if "audience" in token else []
            account = spec["serviceAccountName"]
            return {token["path"]: cluster.token_for(account, namespace, audiences=audiences)}
        if "downwardAPI" in source:
            return {"namespace": namespace}
        assert "emptyDir" in source, source
        return {}

    mounts = spec["containers"][0]["volumeMounts"]
    for mount in mounts:
        folder = Path(f"{root}{mount['mountPath']}")
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files(volumes[mount["name"]]).items():
            (folder / name).write_text(text)
    return [mount["mountPath"] for mount in mounts]


def publish_ca(ns):
    """What a controller that does not run here puts in every namespace, for pods to mount."""
    ns.configmap("kube-root-ca.crt", {"ca.crt": ns.cluster.ca_file.read_text()})


def of_component(ns, component):
    return ns.list("Pod", labelSelector=f"app.kubernetes.io/component={component}")
