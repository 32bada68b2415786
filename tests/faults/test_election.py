"""--enable-ha, and the Lease rules of client-go."""

import os
import re
import signal
import time
from contextlib import closing

import pytest

from core.config.settings import Settings
from core.kube.api import Api
from exporter.lease import NAME, Election
from tests.faults.common import consumer, recorded
from tests.support.launcher import HOME
from tests.support.proxy import SILENCE, Refusal
from tests.support.receiver import Receiver
from tests.support.waiting import wait_for

HA = ("--enable-ha", "--lease-duration=3s")


@pytest.fixture(autouse=True)
def _no_earlier_leader(cluster):
    cluster.delete("Lease", NAME, HOME)


def leads(exporter):
    return exporter.metric("rollcall_leader") == 1


def test_failover_misses_nothing_and_rolls_nothing_else(cluster, ns, launch):
    (secret, web), (_, idle) = consumer(ns, "secret"), consumer(ns, "secret")
    handler = launch.handler(ns, *HA, in_pod=True)
    first = launch.exporter(ns, *HA, sink=handler, in_pod=True)
    wait_for(lambda: leads(first))
    second = launch.exporter(ns, *HA, sink=handler, in_pod=True)  # a standby is Ready
    recorded(web, idle)
    assert not leads(second)
    assert second.metric("rollcall_events_sent_total") is None
    before = cluster.get("Lease", NAME, HOME)["spec"]

    first.kill()
    secret.edit()
    config, deployed_in_the_gap = consumer(ns)
    wait_for(lambda: second.metric("rollcall_consumers") == 3)
    config.edit()

    web.wait_rolls(1)
    deployed_in_the_gap.wait_rolls(1)
    after = cluster.get("Lease", NAME, HOME)["spec"]
    assert after["leaseTransitions"] == before["leaseTransitions"] + 1
    assert after["acquireTime"] > before["acquireTime"]

    first.restart()
    os.kill(second.pid, signal.SIGSTOP)
    secret.edit()
    web.wait_rolls(2)
    os.kill(second.pid, signal.SIGCONT)
    second.wait_log("no longer the leader")
    first.barrier()
    assert [w.rolls for w in (web, deployed_in_the_gap, idle)] == [2, 1, 0]


def test_a_leader_that_is_stopped_hands_over_and_one_that_cannot_list_does_not_stand(
    cluster, ns, launch, proxy, receiver
):
    flags = ("--enable-ha", "--lease-duration=600s")
    proxy.rule = lambda call: Refusal(500) if call.path.endswith("/secrets") else None
    launch.exporter(ns, *flags, sink=receiver, server=proxy.url, in_pod=True, wait=False)
    wait_for(lambda: sum(call.path.endswith("/secrets") for call in proxy.calls.copy()) > 1)
    assert not cluster.find("Lease", NAME, HOME)

    leader = launch.exporter(ns, *flags, sink=receiver, in_pod=True)
    wait_for(lambda: leads(leader))
    assert leader.stop() == 0

    released = cluster.get("Lease", NAME, HOME)["spec"]
    assert (released["holderIdentity"], released["leaseDurationSeconds"]) == ("", 1)
    leader.restart()
    wait_for(lambda: leads(leader))  # long before the 600 s are over


def test_a_label_edit_from_before_a_standby_started_rolls_nothing_when_it_takes_over(ns, launch):
    config, web = consumer(ns)
    pair = launch.pair(ns, *HA, in_pod=True)
    web.wait_recorded()
    config.edit()
    web.wait_rolls(1)
    config.label({"edited": "but-not-its-data"})
    standby = launch.exporter(ns, *HA, sink=pair.handler, in_pod=True)
    pair.settled()
    assert standby.metric("rollcall_unsettled_consumers") == 1  # only the leader saw that edit

    pair.exporter.stop()

    standby.settled()
    assert web.rolls == 1


def test_a_standby_speaks_up_for_a_change_that_was_adopted_over(cluster, ns, launch):
    spec = {"holderIdentity": "a younger exporter", "leaseDurationSeconds": 600}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": spec}
    (config, web), (_, idle) = consumer(ns), consumer(ns)
    handler = launch.handler(ns, in_pod=True)
    cluster.create({**lease, "metadata": {"name": NAME}}, HOME)
    standby = launch.exporter(ns, *HA, sink=handler, in_pod=True)
    standby.primed()
    config.edit()
    wait_for(lambda: standby.metric("reloader_events_received_total"))
    assert standby.metric("rollcall_events_sent_total") is None

    handler.sync(ns)  # like a leader that saw nothing, it brings no evidence

    web.wait_rolls(1)
    standby.settled()
    assert (leads(standby), idle.rolls) == (False, 0)


def test_a_failover_does_not_call_the_webhook_again_for_old_changes(ns, launch):
    old, new = ns.configmap(), ns.configmap()
    with closing(Receiver()) as sink:
        flags = ("--enable-ha", "--lease-duration=4s", f"--webhook-url={sink.url}")
        first = launch.exporter(ns, *flags, sink=sink, in_pod=True)
        wait_for(lambda: leads(first))
        second = launch.exporter(ns, *flags, sink=sink, in_pod=True)
        old.edit()
        sink.wait_requests(1)
        wait_for(lambda: second.metric("reloader_events_received_total"))
        wait_for(lambda: second.metric("reloader_workqueue_depth") == 0)

        first.kill()
        new.edit()

        sink.wait_requests(2)
        assert [event["subject"] for event in sink.events] == [old.subject, new.subject]


@pytest.fixture
def elect(ns, proxy, tmp_path, monkeypatch):
    """Starts an Election in this process, for a Lease in `ns`."""
    monkeypatch.setenv("POD_NAMESPACE", ns.name)
    config = ns.cluster.write_kubeconfig(tmp_path / "config", ns.cluster.token, server=proxy.url)
    api, started = Api.connect(Settings(kubeconfig=str(config))), []

    def elect(duration):
        started.append(Election(api, duration))
        started[-1].start()
        return started[-1]

    yield elect
    proxy.rule = None
    for election in started:
        election.resign()


def test_a_newcomer_waits_a_full_duration_whatever_the_clock_in_the_lease_says(ns, elect):
    spec = {"holderIdentity": "gone", "leaseDurationSeconds": 2}
    spec["renewTime"] = "2001-01-01T00:00:00.000000Z"
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": NAME}}
    ns.create({**lease, "spec": spec})
    started = time.monotonic()

    wait_for(elect(3).is_leader)

    assert time.monotonic() - started >= 2
    taken = ns.get("Lease", NAME)["spec"]
    assert re.fullmatch(r".+_[0-9a-f-]{36}", taken["holderIdentity"])
    wait_for(lambda: ns.get("Lease", NAME)["spec"]["renewTime"] > taken["renewTime"])
    assert ns.get("Lease", NAME)["spec"]["acquireTime"] == taken["acquireTime"]


def test_a_leader_that_cannot_renew_steps_down_and_keeps_trying(elect, proxy):
    election = elect(3)
    wait_for(election.is_leader)

    proxy.rule = lambda call: SILENCE
    proxy.calls.clear()

    wait_for(lambda: not election.is_leader())
    # Sooner than any other request would time out.
    wait_for(lambda: len(proxy.calls) >= 2, timeout=15)
    proxy.rule = None
    wait_for(election.is_leader)
