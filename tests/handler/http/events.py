"""Events as other senders write them."""

import json
import os
import uuid

from hypothesis import HealthCheck, settings

from tests.support.manifests import AUTO

STRUCTURED = {"Content-Type": "application/cloudevents+json"}
LONG_RUN = int(os.environ.get("ROLLCALL_FUZZ_EXAMPLES", "0"))
SEEDED = settings(
    max_examples=LONG_RUN or 150,
    derandomize=not LONG_RUN,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def api_server_source(handler, found, verb, mode, query=""):
    """Posts what Knative's ApiServerSource sends about an object, in mode `ref` or `resource`."""
    metadata, kind, version = found["metadata"], found["kind"], found["apiVersion"]
    namespace, name = metadata["namespace"], metadata["name"]
    reference = {"kind": kind, "namespace": namespace, "name": name, "apiVersion": version}
    headers = {f"Ce-{field.capitalize()}": value for field, value in reference.items()} | {
        "Ce-Specversion": "1.0",
        "Ce-Id": str(uuid.uuid4()),
        "Ce-Source": "https://kubernetes.example:443",
        "Ce-Type": f"dev.knative.apiserver.{mode}.{verb}",
        "Ce-Subject": f"/apis/{version}/namespaces/{namespace}/{kind.lower()}s/{name}",
        "Ce-Time": "2026-01-02T03:04:05.123456789Z",
        "Ce-Knativearrivaltime": "2026-01-02T03:04:05.2Z",
        "Content-Type": "application/json",
    }
    body = json.dumps(reference if mode == "ref" else found)
    return handler.request("POST", f"/?{query}", body=body, headers=headers)


def look_at(handler, workload, hint=None):
    """Has the handler look at one workload, and returns its line of the report."""
    data = None if hint is None else {"consumers": [{"workload": workload.subject, **hint}]}
    answer = handler.post("dev.rollcall.workload.changed", workload.subject, data, query="report")
    assert answer.status == 200, answer.data
    return answer.json()["workloads"][0]


def recorded_consumer(handler, source, annotations=()):
    workload = source.ns.deployment(uses=[source], annotations=AUTO | dict(annotations))
    assert look_at(handler, workload)["action"] == "adopted"
    return workload


def watcher_rules(namespace, label):
    """Resource watcher's file: Secrets with this label restart the Deployments that have it."""
    action = {
        "actionType": "ANNOTATE_WITH_TIMESTAMP",
        "annotatedResourceKind": "DEPLOYMENT_POD_TEMPLATE",
        "annotatedResourceNamespace": namespace,
        "annotatedResourceLabelsSelectors": [label],
    }
    rule = {"kind": "Secret", "namespace": namespace, "labelSelectors": [label]}
    return {"watchedResourceList": [rule | {"watchDelete": True, "actionList": [action]}]}
