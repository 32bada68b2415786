"""An edit reaches what runs in the pods, with one roll."""

import pytest

from tests.e2e.apps import is_ending, is_ready, let_pods_age, wait_for
from tests.e2e.releases import MODES


def test_edits_of_a_configmap_and_a_secret_reach_the_pods(release, ns):
    config, secret = ns.configmap(data={"CONTENT": "old"}), ns.secret(data={"CONTENT": "hidden"})
    web, api = ns.app(config), ns.app(secret)

    config.edit({"CONTENT": "new"})
    web.wait_running("new")
    assert (api.running(), api.pods_ever) == (["hidden"], 1)

    secret.edit({"CONTENT": "rotated"})
    api.wait_running("rotated")

    release.barrier()
    assert [(app.rolls, app.pods_ever) for app in (web, api)] == [(1, 2), (1, 2)]
    assert "rotated" not in release.logs()


def test_every_pod_of_a_statefulset_is_replaced_once(release, ns):
    config = ns.configmap(data={"CONTENT": "old"})
    database = ns.app(config, "StatefulSet", replicas=2)

    config.edit({"CONTENT": "new"})

    database.wait_running("new", "new")
    release.barrier()
    assert (database.rolls, database.pods_ever) == (1, 4)


def test_a_staged_change_goes_out_canary_first(release, ns):
    stages = {"rollcall/stages": "1", "rollcall/bake": "5s"}
    config = ns.configmap(data={"CONTENT": "old"}, annotations=stages)
    rest = [ns.app(config) for _ in range(2)]
    canary = ns.app(config, annotations={"rollcall/canary": "true"})
    let_pods_age()

    config.edit({"CONTENT": "new"})

    assert release.wait(config)[0] == 0
    assert [(app.running(), app.rolls) for app in (canary, *rest)] == [(["new"], 1)] * 3
    assert canary.wait_outcome("succeeded")["ended"] < min(app.record["roll"]["at"] for app in rest)


@pytest.mark.parametrize("mode", MODES)
def test_a_deploy_that_carries_a_change_is_its_only_roll(install, mode):
    """Only the exporter knows that the deploy came second, so its signature must arrive whole."""
    release = install(mode, {"rollcall": {"quietPeriod": "10s"}})
    ns = release.namespace()
    config = ns.configmap(data={"CONTENT": "old"})
    web = ns.app(config)
    release.barrier()  # By now the handler has made the key, and the exporter has read it.

    config.edit({"CONTENT": "new"})
    ns.kubectl("set", "env", f"deployment/{web.name}", "BUILD=2")

    web.wait_running("new")
    release.barrier()
    assert (web.rolls, web.pods_ever) == (1, 2)
    assert web.wait_outcome("succeeded")["carried"]


def test_eviction_waits_for_a_disruption_budget(release, ns):
    config = ns.configmap(data={"CONTENT": "old"})
    web = ns.app(config, replicas=2, annotations={"rollcall/action": "evict"})
    web.wait_running("old", "old")
    ns.kubectl("create", "pdb", "web", f"--selector=app={web.name}", "--min-available=2")
    wait_for(lambda: ns.get("PodDisruptionBudget", "web")["status"]["currentHealthy"] == 2)

    config.edit({"CONTENT": "new"})

    wait_for(lambda: web.record.get("evicting"))
    asked = release.rollcall("send", f"deployment/{web.name}", "-n", ns)
    assert "budget" in asked.stdout.lower(), asked
    assert (web.running(), web.pods_ever) == (["old", "old"], 2)

    ns.kubectl("patch", "pdb", "web", "--patch", '{"spec": {"minAvailable": 1}}')

    def replaced():
        assert any(is_ready(pod) and not is_ending(pod) for pod in web.pods())
        return web.running() == ["new", "new"]

    wait_for(replaced)
    release.barrier()
    assert (web.rolls, web.pods_ever) == (0, 4)


@pytest.mark.usefixtures("knative")
def test_a_knative_service_gets_one_new_revision(release, ns):
    config = ns.configmap(data={"CONTENT": "old"})
    service = ns.app(config, "Service")
    service.wait_running("old")

    config.edit({"CONTENT": "new"})

    wait_for(lambda: "new" in service.running())
    newest = f"{service.name}-00002"
    wait_for(lambda: service.get()["status"]["traffic"][0]["revisionName"] == newest)
    release.barrier()
    assert (service.rolls, len(ns.list("Revision"))) == (1, 2)


def test_the_handler_wakes_from_zero_for_one_roll_and_goes_back(knative):
    ns = knative.namespace()
    config = ns.configmap(data={"CONTENT": "old"})
    web = ns.app(config)
    wait_for(lambda: not knative.pods("handler"))

    config.edit({"CONTENT": "new"})

    web.wait_running("new")
    assert knative.pods("handler")
    wait_for(lambda: not knative.pods("handler"))
    assert knative.metric("rollcall_unsettled_consumers") == 0
    assert (web.rolls, web.pods_ever) == (1, 2)
