"""The API server takes every object under strict validation, and every pod as `restricted`."""

import pytest

from rollcall.local.controlplane import ApiError
from tests.deploy.charts import EVERYTHING, EXAMPLES, STANDALONE, kustomize, template
from tests.support.cluster import ROOT

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def validate(cluster, objects):
    assert objects
    for item in objects:
        if item["apiVersion"].split("/")[0].endswith(("knative.dev", "coreos.com")):
            plural = "eventpolicies" if item["kind"] == "EventPolicy" else None
            cluster.install_crd(item["apiVersion"], item["kind"], plural)
        cluster.apply(item, dryRun="All")


@pytest.mark.parametrize("folder", ["knative", *(f"examples/knative/{name}" for name in EXAMPLES)])
def test_a_kustomization_is_valid(cluster, folder):
    cluster.ensure_namespace("rollcall")

    validate(cluster, kustomize(ROOT / folder))


@pytest.mark.parametrize("mode", [{}, STANDALONE], ids=["knative", "standalone"])
def test_all_that_the_chart_can_make_is_valid(cluster, mode):
    cluster.ensure_namespace("tools")

    validate(cluster, template(EVERYTHING, mode, namespace="tools"))


def test_every_pod_meets_the_restricted_profile(cluster, make_ns):
    ns = make_ns(labels=RESTRICTED)

    def create(spec):
        # Serving keeps these two fields for itself, and gives the probes their port.
        spec = {
            k: v for k, v in spec.items() if k not in ("containerConcurrency", "timeoutSeconds")
        }
        for probe in ("livenessProbe", "readinessProbe"):
            spec["containers"][0][probe]["httpGet"].setdefault("port", 8080)
        cluster.service_account(spec["serviceAccountName"], ns.name)
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": spec}
        cluster.create(pod, ns.name, dryRun="All", fieldValidation="Strict")

    for objects in (template(), template(STANDALONE), template(EVERYTHING, namespace="tools")):
        create(objects.pod("exporter")["spec"])
        create(objects.pod("handler")["spec"])

    root = {"reloader": {"deployment": {"securityContext": {"runAsUser": 0}}}}
    with pytest.raises(ApiError, match="violates PodSecurity"):
        create(template(root).pod("handler")["spec"])
