"""The API server takes every object under strict validation, and every pod as `restricted`."""

import json

import pytest

from rollcall.local.controlplane import ApiError
from tests.deploy.charts import EVERYTHING, EXAMPLES, STANDALONE, kustomize, template
from tests.support.cluster import ROOT

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def validate(cluster, *releases):
    """Most objects are the same in each release, and are sent once."""
    assert all(releases)
    for item in {json.dumps(item): item for objects in releases for item in objects}.values():
        if item["apiVersion"].split("/")[0].endswith(("knative.dev", "coreos.com")):
            plural = "eventpolicies" if item["kind"] == "EventPolicy" else None
            cluster.install_crd(item["apiVersion"], item["kind"], plural)
        cluster.apply(item, dryRun="All")


def test_the_kustomizations_are_valid(cluster):
    cluster.ensure_namespace("rollcall")
    folders = ["knative", *(f"examples/knative/{name}" for name in EXAMPLES)]

    validate(cluster, *(kustomize(ROOT / folder) for folder in folders))


def test_all_that_the_chart_can_make_is_valid(cluster):
    cluster.ensure_namespace("tools")

    validate(cluster, *(template(EVERYTHING, one, namespace="tools") for one in ({}, STANDALONE)))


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
