"""The API server itself: restarted, forbidding a namespace, and holding much data."""

from contextlib import closing

import pytest

from tests.faults.common import consumer, recorded
from tests.support.cluster import ThriftyCluster
from tests.support.launcher import HOME, Launcher
from tests.support.namespace import Namespace
from tests.support.proxy import EXPIRED, Refusal
from tests.support.waiting import wait_for

MIB = 2**20


@pytest.mark.slow
def test_a_restart_of_the_api_server_loses_nothing_and_rolls_nothing_else():
    with (
        ThriftyCluster(controller_manager=False) as cluster,
        closing(Namespace(cluster)) as ns,
        closing(Launcher(cluster, forks=True)) as launch,
    ):
        (before, web), (after, api), (_, idle) = (consumer(ns, "secret") for _ in range(3))
        pair = launch.pair(ns, "--quiet-period=1s", "--watch-timeout=2s", in_pod=True)
        recorded(web, api, idle)

        before.edit()
        cluster.stop_apiserver()
        wait_for(lambda: pair.exporter.metric("rollcall_watch_up") == 0)
        assert pair.exporter.request("GET", "/live").status == 200
        cluster.start_apiserver()
        after.edit()

        web.wait_rolls(1)
        api.wait_rolls(1)
        pair.settled()
        assert [w.get()["metadata"]["generation"] for w in (web, api, idle)] == [3, 3, 2]


def test_a_forbidden_namespace_stops_no_other_and_is_picked_up_once_granted(
    cluster, ns, make_ns, launch
):
    closed, account = make_ns(), cluster.unique("account")
    (config, web), (closed_config, closed_web) = consumer(ns), consumer(closed)
    handler = launch.handler([ns, closed], in_pod=True)
    handler.sync(closed)
    cluster.service_account(account, HOME)
    grant(ns, account)

    exporter = launch.exporter(
        [ns, closed], "--watch-timeout=2s", sink=handler, account=account, in_pod=True
    )
    assert closed.name in exporter.wait_log("left out until they can be listed")
    web.wait_recorded()
    config.edit()
    closed_config.edit()
    web.wait_rolls(1)
    assert exporter.request("GET", "/live").status == 200
    assert closed_web.rolls == 0

    grant(closed, account)
    closed_web.wait_rolls(1)


def test_with_no_permission_at_all_it_exits_and_says_what_to_grant(ns, launch, receiver):
    launch.accounts()
    exporter = launch.exporter(ns, sink=receiver, account="default", in_pod=True, wait=False)

    assert exporter.wait_exit() != 0
    assert "cannot list configmaps" in exporter.log


def test_lists_hold_no_content_and_start_over_when_a_page_expires(ns, launch, proxy):
    pair = launch.pair(ns, "--watch-timeout=2s", server=proxy.url, in_pod=True, cold=True)
    empty = pair.exporter.metric("process_resident_memory_bytes")
    pair.exporter.kill()
    for size in [900_000] * 20 + [1] * 240:
        ns.secret(data={"key": "x" * size})
    last = ns.secret("z-on-the-second-page")
    web = ns.deployment(annotations={"secret.reloader.stakater.com/reload": last.name})
    expiries = [Refusal(410)]

    def expire(call):
        if "continue" in call.query and expiries:
            return expiries.pop()
        return EXPIRED if call.is_watch and call.path.endswith("/secrets") else None

    proxy.rule = expire
    pair.exporter.restart()
    web.wait_recorded()
    last.edit()

    web.wait_rolls(1)
    assert not expiries
    assert pair.exporter.metric("rollcall_sources", kind="secret") == 261
    assert pair.exporter.metric("process_resident_memory_bytes") < empty + 8 * MIB  # of 17
    ns.cluster.delete("Secret", "", ns.name)


def grant(ns, account):
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    named = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": account}}
    ns.create({**named, "kind": "Role", "rules": [rule]})
    subject = {"kind": "ServiceAccount", "name": account, "namespace": HOME}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": account}
    ns.create({**named, "kind": "RoleBinding", "roleRef": role, "subjects": [subject]})
