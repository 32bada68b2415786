"""Restarts that only the order of events, or the pods' times, show to be owed."""

import math
import os
import signal
import time

import pytest

from core.config.settings import Settings
from core.kube import kinds
from core.model.sources import SourceRef, Traits
from core.model.workload import project
from exporter.cache.index import Index
from exporter.cache.observations import Observation
from exporter.cache.source_writes import Write
from exporter.queue.settle import hint_for
from tests.support import manifests
from tests.support.manifests import AUTO, Use
from tests.support.waiting import wait_for

RELOAD = "configmap.reloader.stakater.com/reload"


@pytest.mark.parametrize(("deployed_at", "change"), [("15", "updated"), ("25", "")])
def test_a_consumer_that_a_lagging_watch_shows_only_after_an_edit(deployed_at, change):
    index, ref = Index(Settings()), SourceRef("configmap", "shop", "app")
    for version in (10, 20):
        seen = Observation(version, str(version))
        index.put_source(ref, Write(seen, Traits.NONE, bytes([version]), is_live=True))
    found = manifests.workload(
        "Deployment", "web", uses=[Use("ConfigMap", "app")], annotations=AUTO
    )
    found["metadata"] |= {"namespace": "shop", "uid": "1", "resourceVersion": deployed_at}

    index.put_workload(project(kinds.DEPLOYMENT, found, index.settings), 60, -math.inf)

    (consumer,) = index.consumers.values()
    assert hint_for(index, consumer, quiet=True).sources["configmap/app"].change == change


def test_a_follower_in_another_namespace_remembers_a_source_that_is_gone(ns, make_ns, launch):
    far = make_ns()
    shared = {"annotations": {"rollcall/followers": ns.name}}
    changed, same = (far.configmap(**shared) for _ in range(2))
    web, api = (ns.deployment(annotations={RELOAD: one.subject}) for one in (changed, same))
    pair = launch.pair([ns, far], in_pod=True)

    def versions():
        return [
            e["rv"] for app in (web, api) for e in app.wait_recorded().get("sources", {}).values()
        ]

    wait_for(lambda: len(versions()) == 2)
    changed.delete()
    same.delete()
    wait_for(lambda: versions() == ["absent"] * 2)
    pair.exporter.restart()

    far.configmap(same.name, **shared)
    far.configmap(changed.name, {"key": "other"}, **shared)

    web.wait_rolls(1)
    wait_for(lambda: "absent" not in versions())
    assert api.rolls == 0


def test_a_forged_record_does_not_show_that_a_source_elsewhere_is_absent(ns, make_ns, launch):
    far = make_ns()
    web = ns.deployment(annotations={RELOAD: f"{far}/guessed"})
    launch.pair([ns, far], in_pod=True)
    honest = web.wait_recorded()
    entry = f'"configmap/{far}/guessed":{{"rv":"absent"}}'
    serial = honest["serial"] + 1

    doctored = f'{{"v":1,"uid":"{honest["uid"]}","serial":{serial},"sources":{{{entry}}}}}'
    web.annotate({"rollcall/record": doctored})

    wait_for(lambda: web.record["serial"] > serial)
    assert (web.record.get("sources"), web.record["warned"]) == (None, honest["warned"])


@pytest.mark.parametrize("trouble", ["down", "stalled"])
def test_a_pod_that_started_on_an_edit_that_was_taken_back_is_replaced(
    ns, launch, kubelet, trouble
):
    config = ns.configmap(data={"key": "good"})
    caught = ns.deployment(uses=[config], replicas=1, annotations=AUTO)
    idle = ns.deployment(uses=[config], annotations=AUTO)
    pair = launch.pair(ns, "--quiet-period=0.5s", in_pod=True)
    wait_for(lambda: caught.record and idle.record and kubelet.running(caught, config) == ["good"])
    pair.exporter.primed()
    pair.settled()
    os.killpg(pair.exporter.pid, signal.SIGKILL if trouble == "down" else signal.SIGSTOP)
    later = int(time.time()) + 1
    wait_for(lambda: time.time() >= later, "a later second")
    config.edit({"key": "wrong"})
    ns.cluster.delete("Pod", caught.pods()[0]["metadata"]["name"], ns.name)
    wait_for(lambda: kubelet.running(caught, config) == ["wrong"])
    version = config.edit({"key": "good"})["metadata"]["resourceVersion"]

    if trouble == "down":
        pair.exporter.restart()
    else:
        os.killpg(pair.exporter.pid, signal.SIGCONT)

    wait_for(lambda: kubelet.running(caught, config) == ["good"])
    wait_for(lambda: idle.record["sources"][f"configmap/{config.name}"]["rv"] == version)
    assert (caught.rolls, idle.rolls) == (1, 0)


def test_a_client_side_sync_keeps_a_rollouts_marker(ns, launch):
    config = ns.configmap()
    app = ns.rollout(uses=[config], annotations=AUTO)
    containers = app.template["spec"]["containers"]
    launch.pair(ns, "--is-Argo-Rollouts", in_pod=True)
    app.wait_recorded()
    config.edit()
    app.wait_rolls(1)

    app.patch({"spec": {"template": {"spec": {"containers": containers}}}})  # as kubectl sends it

    assert app.rolls == 1
