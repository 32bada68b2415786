"""The real API server behind a stand-in proxy that refuses, loses answers and goes silent."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from core.config.settings import Settings
from core.kube.api import JSON, Api, ApiError
from core.model.sources import ABSENT
from tests.faults.common import consumer, recorded, warning
from tests.support.admission import REFUSED, refusing
from tests.support.launcher import HOME
from tests.support.manifests import AUTO
from tests.support.proxy import EXPIRED, LOST_ANSWER, SILENCE, Proxy, Refusal
from tests.support.waiting import wait_for

PAUSE = "deployment.reloader.stakater.com/pause-period"


@pytest.fixture(scope="module")
def shared(cluster, module_ns, module_launch):
    with closing(Proxy(cluster)) as proxy:
        options = {"server": proxy.url, "in_pod": True}
        yield proxy, module_launch.pair(module_ns, "--watch-timeout=2s", **options)


@pytest.fixture
def setup(module_ns, shared):
    proxy, pair = shared
    yield module_ns, proxy, pair
    proxy.rule = None


def is_configmap_watch(call):
    return call.is_watch and call.path.endswith("/configmaps")


def test_each_fault_at_a_read_or_a_patch_still_gives_one_roll(setup):
    ns, proxy, pair = setup
    faults = [Refusal(409), Refusal(429), Refusal(429, 1), Refusal(500), Refusal(503), LOST_ANSWER]
    cases = {case: consumer(ns) for case in itertools.product(faults, ("GET", "PATCH"))}
    pairs, plan = list(cases.values()), {}
    recorded(*(workload for _, workload in pairs))

    def fail_once(call):
        name = call.path.rpartition("/")[2]
        if name == "configmaps" and not call.is_watch:  # a burst is read with one list
            name = next((source for method, source in plan.copy() if method == "GET"), "")
        return plan.pop((call.method, name), None)

    proxy.rule = fail_once

    for (fault, method), (source, workload) in cases.items():
        plan[method, source.name if method == "GET" else workload.name] = fault
        source.edit()
        wait_for(lambda: not plan)

    for _, workload in pairs:
        workload.wait_rolls(1)
    pair.barrier(kinds=["configmap"])
    assert {workload.rolls for _, workload in pairs} == {1}


def test_retry_after_is_obeyed_by_requests_and_by_watches(setup):
    ns, proxy, _ = setup
    config, web = consumer(ns)
    web.wait_recorded()
    times = {"patch": [], "watch": []}

    def throttle(call):
        is_secret_watch = call.is_watch and call.path.endswith("/secrets")
        if kind := "patch" if call.is_patch else "watch" if is_secret_watch else None:
            times[kind].append(time.monotonic())
            return Refusal(429, retry_after=3) if len(times[kind]) == 1 else None
        return None

    proxy.rule = throttle
    config.edit()

    web.wait_rolls(1)
    wait_for(lambda: len(times["watch"]) > 1)
    assert all(second - first >= 3 for first, second, *_ in times.values())


def test_a_watch_that_goes_silent_is_resumed_where_it_was(setup):
    ns, proxy, pair = setup
    config, web = consumer(ns)
    web.wait_recorded()
    silenced = []

    def go_silent(call):
        if is_configmap_watch(call) and not silenced:
            silenced.append(call)
            return SILENCE
        return None

    proxy.rule = go_silent
    proxy.silence(is_configmap_watch)
    proxy.calls.clear()
    config.edit()

    web.wait_rolls(1)
    assert silenced
    assert not [c for c in proxy.calls.copy() if c.path.endswith("/configmaps") and not c.is_watch]
    assert pair.exporter.request("GET", "/live").status == 200


@pytest.mark.parametrize("expiry", [EXPIRED, Refusal(410)], ids=["error event", "http status"])
def test_an_expired_watch_lists_again_and_finds_edits_and_deletions(setup, expiry):
    ns, proxy, pair = setup
    (edited, web), (deleted, api), (relabelled, idle) = (consumer(ns) for _ in range(3))
    recorded(web, api, idle)
    proxy.rule = lambda call: expiry if is_configmap_watch(call) else None
    proxy.cut()

    edited.edit()
    deleted.delete()
    relabelled.label({"edited": "but-not-its-data"})

    web.wait_rolls(1)  # no watch of ConfigMaps has worked since the edit
    wait_for(lambda: api.record["sources"][f"configmap/{deleted.name}"]["rv"] == ABSENT)
    proxy.rule = None
    pair.barrier(kinds=["configmap"])
    assert [w.rolls for w in (web, api, idle)] == [1, 0, 0]


def test_a_rotated_token_is_picked_up_at_once(setup, cluster, launch):
    ns, proxy, pair = setup
    config, web = consumer(ns)
    web.wait_recorded()
    accounts, revoked = launch.accounts(), set()
    for program, account in ((pair.handler, accounts.handler), (pair.exporter, accounts.exporter)):
        file = program.account_dir / "token"
        revoked.add(f"Bearer {file.read_text()}")
        file.write_text(cluster.token_for(account, HOME))
    proxy.rule = lambda call: Refusal(401) if call.headers["authorization"] in revoked else None
    proxy.cut()

    config.edit()

    web.wait_rolls(1)
    assert pair.exporter.metric("rest_client_requests_total", code="401")


def test_a_pause_that_ends_during_an_outage_still_rolls_after_everything_was_killed(setup):
    ns, proxy, pair = setup
    config = ns.configmap()
    web, paused_by_a_person = (
        ns.deployment(uses=[config], annotations={**AUTO, PAUSE: "2s"}, spec={"paused": paused})
        for paused in (None, True)
    )
    recorded(web, paused_by_a_person)
    proxy.rule = lambda call: Refusal(503) if b"STAKATER" in call.body else None
    config.edit()
    wait_for(lambda: "pending" in web.record and "pending" in paused_by_a_person.record)

    pair.restart()
    warning(web, "ReloadFail")
    assert web.rolls == 0
    proxy.rule = None

    web.wait_rolls(1)
    paused_by_a_person.wait_rolls(1)
    assert not any(version["spec"].get("paused") for version in web.history)
    assert all(version["spec"]["paused"] for version in paused_by_a_person.history)


def test_of_many_consumers_amid_conflicts_only_the_refused_one_waits(ns, launch, proxy):
    config = ns.configmap()
    workloads = {
        name: ns.statefulset(name, uses=[config], annotations=AUTO)
        for name in (f"app-{number}" for number in range(30))
    }
    launch.pair(ns, server=proxy.url, in_pod=True)
    recorded(*workloads.values())
    refused, chance, scaled = workloads.pop("app-12"), random.Random(1), set()

    def interfere(call):
        name = call.path.rpartition("/")[2]
        if not call.is_patch or name not in workloads:
            return None
        if name.endswith("7") and name not in scaled:
            scaled.add(name)  # between the handler's read and its write
            workloads[name].patch({"spec": {"minReadySeconds": 7}})
        return Refusal(409) if chance.random() < 0.2 else None

    with refusing(ns):
        refused.label({REFUSED: "yes"})
        proxy.rule = interfere
        config.edit()

        assert "closed for stocktaking" in warning(refused, "ReloadFail")
        for workload in workloads.values():
            workload.wait_rolls(1)
        assert refused.rolls == 0
        refused.label({REFUSED: None})
        refused.wait_rolls(1)

    assert {workload.rolls for workload in workloads.values()} == {1}
    assert [workloads[name].get()["spec"]["minReadySeconds"] for name in scaled] == [7] * 3


def test_one_timeout_is_enough_to_give_up_all_idle_connections(cluster, proxy, tmp_path):
    kubeconfig = cluster.write_kubeconfig(tmp_path / "config", cluster.token, server=proxy.url)
    api = Api.connect(Settings(kubeconfig=str(kubeconfig)))
    path, query = "/api/v1/namespaces/default/configmaps", {"watch": "1", "resourceVersion": "0"}
    together = threading.Barrier(3)
    proxy.rule = lambda call: together.wait(45) and None
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: api.request("GET", "/version"), range(3)))
    proxy.rule = None
    proxy.silence()

    with pytest.raises(ApiError, match="timed out"):
        list(api.watch(path, query, JSON, silence=0.2))

    assert b"gitVersion" in api.request("GET", "/version")
