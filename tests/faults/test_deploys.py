"""Config and pod template changed together: by real Helm, and by hand in either order."""

import json

import pytest

from core.config.settings import Settings
from core.kube import kinds
from core.model.sources import SourceRef, Traits
from core.model.workload import project
from exporter.cache.index import Index
from exporter.cache.observations import Observation
from exporter.cache.source_writes import Write
from exporter.queue.workqueue import WorkQueue
from handler.read import revisions
from tests.faults.common import consumer, recorded, wait_noted
from tests.support import manifests
from tests.support.manifests import AUTO, IMAGE, Use
from tests.support.objects import Source
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def ns(module_ns):
    return module_ns


@pytest.fixture(scope="module", autouse=True)
def pair(ns, module_launch):
    return module_launch.pair(ns, "--quiet-period=2s", in_pod=True)


@pytest.fixture
def chart(tmp_path):
    config, secret = Use("ConfigMap", "shop"), Use("Secret", "shop")
    objects = [
        manifests.source("ConfigMap", "shop", {"key": "{{ .Values.config }}"}),
        manifests.source("Secret", "shop", {}, stringData={"key": "{{ .Values.config }}"}),
        manifests.workload("Deployment", "shop", uses=[config, secret], annotations=AUTO),
    ]
    text = "\n---\n".join(json.dumps(each, indent=1) for each in objects)
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/all.yaml").write_text(text.replace(IMAGE, "{{ .Values.image }}"))
    (tmp_path / "Chart.yaml").write_text("apiVersion: v2\nname: shop\nversion: 1.0.0\n")
    return str(tmp_path)


def test_helm_upgrade_is_one_rollout_and_rollback_ends_on_the_old_config(ns, chart):
    web, config = ns.track("Deployment", "shop"), Source(ns, "ConfigMap", "shop")

    def upgrade(value, image):
        ns.helm("upgrade", "--install", "shop", chart, f"--set=config={value},image=app:{image}")
        wait_noted(web, config)

    upgrade("a", 1)
    assert web.rolls == 0
    upgrade("b", 2)
    assert (web.rolls, web.env()) == (1, {})
    wait_for(lambda: len(web.owned("ReplicaSet")) == 2)

    ns.helm("rollback", "shop")

    # The first revision's pods may have outlived the upgrade, so the return to it proves nothing.
    wait_noted(web, config)
    assert (web.rolls, len(web.env())) == (3, 2)
    upgrade("c", 1)
    assert web.rolls == 4


def test_the_order_of_edit_and_deploy_decides_and_sources_changed_together_are_one_roll(ns):
    (first, edited_first), (second, deployed_first) = consumer(ns, "secret"), consumer(ns)
    three = [ns.configmap(), ns.secret(), ns.configmap()]
    many = ns.deployment(uses=three, annotations=AUTO)
    recorded(edited_first, deployed_first, many)
    wait_for(lambda: edited_first.get()["status"].get("observedGeneration") == 2)
    as_read = edited_first.get()

    first.edit()
    as_read["spec"]["template"]["spec"]["containers"][0]["image"] = "app:2"
    ns.cluster.replace(as_read)  # conditional, so any write of ours in between would fail it
    deployed_first.deploy()
    second.edit()
    for source in three:
        source.edit()

    for workload, source in ((edited_first, first), (deployed_first, second), (many, three[-1])):
        wait_noted(workload, source)
    assert (edited_first.rolls, edited_first.env()) == (1, {})
    assert deployed_first.rolls == 2
    assert (many.rolls, len(many.env())) == (1, 3)


def test_a_return_to_an_earlier_revision_does_not_carry_a_change(ns, pair):
    config = ns.configmap()
    history = {"Deployment": "ReplicaSet", "StatefulSet": "ControllerRevision"}
    workloads = [ns.workload(kind, uses=[config], annotations=AUTO) for kind in history]
    for count in (1, 2):
        for workload in workloads:
            wait_for(lambda w=workload, n=count: len(w.owned(history[w.kind])) == n)
            if count == 1:
                workload.deploy()
    recorded(*workloads)
    pair.exporter.restart()  # it has never seen the first template, so only the cluster can tell

    config.edit()
    for workload in workloads:
        workload.deploy(IMAGE)

    for workload in workloads:
        wait_noted(workload, config)
        assert (workload.rolls, len(workload.env())) == (3, 1)


def test_endless_changes_are_announced_by_the_longest_wait():
    settings = Settings()
    queue, ref = WorkQueue(Index(settings)), SourceRef("configmap", "shop", "config")
    found = manifests.workload("Deployment", "web", uses=[Use("ConfigMap", "config")])
    found["metadata"] |= {"namespace": "shop", "uid": "1", "annotations": AUTO}
    queue.index.put_workload(project(kinds.DEPLOYMENT, found, settings), 0)
    announced = []
    for second in range(40):
        write = Write(Observation(second, str(second)), Traits.NONE, bytes([second]))
        queue.index.put_source(ref, write)
        queue.review(second)
        announced += [second] if queue.take(second) else []

    assert announced == [30]


@pytest.mark.parametrize(
    ("made", "is_new"),
    [
        ({1: 0, 2: 0}, True),
        ({4: 0, 5: 1, 6: 1}, True),
        ({2: 0, 3: 0}, False),
        ({1: 0, 3: 1, 4: 1}, False),
        ({2: 1, 3: 0}, False),
    ],
)
def test_controller_revisions_of_one_second_are_told_apart_by_their_numbers(made, is_new):
    """`made` has the second in which each number was made. The workload is on the highest."""
    found = [
        {
            "metadata": {"creationTimestamp": f"2026-01-01T00:00:0{second}Z"},
            "revision": number,
            "data": {"spec": {"template": {"metadata": {"labels": {}}, "spec": number}}},
        }
        for number, second in made.items()
    ]
    template = found[-1]["data"]["spec"]["template"]

    assert revisions.is_new(kinds.STATEFUL_SET, template, found) == is_new
