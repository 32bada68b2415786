"""The chart's own service accounts and roles, so that a verb missing there fails a test."""

import json
from dataclasses import dataclass

import yaml

from tests.support.waiting import wait_for

RELEASE = "rollcall"
RBAC_KINDS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")

ALL_FEATURES = {
    "reloader": {"isArgoRollouts": True, "enableCSIIntegration": True},
    "rollcall": {
        "dialects": ["reloader", "kubepkg", "wave"],
        "knativeServices": True,
        "workloadKinds": ["CloneSet=apps.kruise.io/v1alpha1/clonesets:spec.template"],
        "resourceWatcher": {
            "watchedResourceList": [
                {
                    "kind": "Pod",
                    "namespace": "default",
                    "labelSelectors": ["app=database"],
                    "actionList": [
                        {
                            "actionType": "ANNOTATE_WITH_TIMESTAMP",
                            "annotatedResourceKind": "DEPLOYMENT_POD_TEMPLATE",
                            "annotatedResourceNamespace": "default",
                        }
                    ],
                }
            ]
        },
        "history": 3,
        "allowEviction": True,
        "allowReload": True,
        "kubepkgWriteBack": True,
    },
    "auth": {"enabled": True},
}
"""The values that switch on every permission."""


@dataclass(frozen=True)
class Accounts:
    exporter: str
    handler: str


def accounts(cluster, namespace, values: dict | None = None) -> Accounts:
    """Install them in that namespace. `values` lie over the chart's defaults; None is ALL_FEATURES.

    Other values need another namespace, since what an earlier call granted is not taken back.
    """
    namespace = str(namespace)
    if not cluster.find("Namespace", namespace):
        cluster.ensure_namespace(namespace)
    output = cluster.helm(
        *("template", RELEASE, "chart", "--namespace", namespace, "--values", "-"),
        stdin=json.dumps(ALL_FEATURES if values is None else values),
    )
    rendered = yaml.load_all(output, yaml.CSafeLoader)
    objects = [item for item in rendered if item and item["kind"] in RBAC_KINDS]
    for item in objects:
        cluster.apply(item)
    wait_in_force(cluster, objects)
    names = {
        item["metadata"]["labels"]["app.kubernetes.io/component"]: item["metadata"]["name"]
        for item in objects
        if item["kind"] == "ServiceAccount"
    }
    return Accounts(names.get("exporter"), names["handler"])


def allowed(cluster, account, home, verb, resource, namespace="", *, group="", name=""):
    """Whether the API server lets the service account `account` of `home` do that."""
    resource, _, subresource = resource.partition("/")
    review = {
        "user": f"system:serviceaccount:{home}:{account}",
        "resourceAttributes": {
            "verb": verb,
            "group": group,
            "resource": resource,
            "subresource": subresource,
            "namespace": str(namespace),
            "name": name,
        },
    }
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return cluster.request("POST", path, {"spec": review})["status"]["allowed"]


def wait_in_force(cluster, objects):
    """The authorizer reads a cache, which learns of a role or a binding a moment late."""
    for binding in (item for item in objects if item["kind"].endswith("RoleBinding")):
        _wait_bound(cluster, binding)


def _wait_bound(cluster, binding):
    namespace, role = binding["metadata"].get("namespace", ""), binding["roleRef"]
    rule = cluster.get(role["kind"], role["name"], namespace)["rules"][-1]
    (subject,) = binding["subjects"]
    request = (subject["name"], subject["namespace"], rule["verbs"][0], rule["resources"][0])
    target = {"group": rule["apiGroups"][0], "name": rule.get("resourceNames", [""])[0]}
    wait_for(lambda: allowed(cluster, *request, namespace, **target), f"the role {role['name']}")
