"""A pod on the event's way dies, and the change still rolls once."""

from contextlib import contextmanager

import pytest

from tests.e2e.apps import is_ready, wait_for


def kill(cluster, pods):
    assert pods
    for metadata in (pod["metadata"] for pod in pods):
        cluster.delete("Pod", metadata["name"], metadata["namespace"], gracePeriodSeconds=0)


def assert_one_roll(release, web):
    web.wait_running("new")
    release.wait_ready().barrier()
    assert (web.rolls, web.pods_ever) == (1, 2)


@contextmanager
def patches_held(ns):
    """An admission webhook that never answers, for this namespace's Deployments alone.

    Gives a function that tells whether a write is waiting for it.
    """
    listen = "trap exit TERM; nc -ll -p 8443 -e sh -c 'echo held >> /tmp/calls; sleep 60' & wait"
    image = f"--image={ns.cluster.options.app_image}"
    ns.kubectl(
        "run", "hold", image, "--port=8443", "--expose", "--command", "--", "sh", "-c", listen
    )
    wait_for(lambda: is_ready(ns.get("Pod", "hold")))
    rule = {"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"]}
    webhook = {
        "name": "hold.rollcall.example",
        "clientConfig": {"service": {"namespace": ns.name, "name": "hold", "port": 8443}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
        "rules": [rule | {"operations": ["UPDATE"]}],
        "timeoutSeconds": 30,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = "ValidatingWebhookConfiguration"
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind}
    ns.cluster.create(head | {"metadata": {"name": ns.name}, "webhooks": [webhook]})
    try:
        yield lambda: ns.kubectl("exec", "hold", "--", "sh", "-c", "cat /tmp/calls || true")
    finally:
        ns.cluster.delete(kind, ns.name)


def test_the_handler_is_killed_in_the_middle_of_a_request(cluster, release, ns):
    config = ns.configmap(data={"CONTENT": "old"})
    web = ns.app(config)
    web.wait_running("old")

    with patches_held(ns) as is_held:
        config.edit({"CONTENT": "new"})
        wait_for(is_held)
        kill(cluster, release.pods("handler"))
        assert web.rolls == 0

    assert_one_roll(release, web)


def test_the_exporter_is_deleted_before_it_can_announce(cluster, release, ns):
    config = ns.configmap(data={"CONTENT": "old"})
    web = ns.app(config)

    kill(cluster, release.pods("exporter"))
    config.edit({"CONTENT": "new"})

    assert_one_roll(release, web)


@pytest.mark.xdist_group("dispatcher")
def test_the_dispatcher_is_deleted(cluster, knative):
    selector = (
        "messaging.knative.dev/channel=in-memory-channel,messaging.knative.dev/role=dispatcher"
    )
    dispatchers = cluster.list("Pod", labelSelector=selector)
    if not dispatchers:
        pytest.skip("this cluster has no in-memory channel")
    ns = knative.namespace()
    config = ns.configmap(data={"CONTENT": "old"})
    web = ns.app(config)

    kill(cluster, dispatchers)
    config.edit({"CONTENT": "new"})

    assert_one_roll(knative, web)
