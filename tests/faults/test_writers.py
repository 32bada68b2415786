"""Other writers of the same workloads: real kubectl, a GitOps tool's habits and a real webhook."""

import json

import pytest

from tests.faults.common import consumer, recorded, wait_noted, warning
from tests.support import manifests
from tests.support.admission import stamping
from tests.support.manifests import AUTO
from tests.support.objects import RECORD
from tests.support.proxy import Refusal
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def ns(module_ns):
    return module_ns


@pytest.fixture(scope="module")
def pair(ns, module_launch):
    return module_launch.pair(ns, in_pod=True)


def applied(ns, *options):
    """A source, a Deployment made by kubectl apply, and its manifest."""
    source, name = ns.secret(), ns.cluster.unique("app")
    text = json.dumps(manifests.workload("Deployment", name, uses=[source], annotations=AUTO))
    web = ns.track("Deployment", name)
    ns.kubectl("apply", *options, "-f", "-", stdin=text)
    web.wait_recorded()
    return source, web, text


def wait_revisions(workload, count):
    wait_for(lambda: len(workload.owned("ReplicaSet")) == count)


@pytest.mark.parametrize("options", [(), ("--server-side",)], ids=["client-side", "server-side"])
def test_applying_the_same_manifest_again_keeps_marker_and_record(ns, pair, options):
    secret, web, text = applied(ns, *options)
    wait_revisions(web, 1)
    assert web.rolls == 0
    secret.edit()
    web.wait_rolls(1)
    record = web.record

    for _ in range(3):
        ns.kubectl("apply", *options, "-f", "-", stdin=text)

    assert ns.kubectl("diff", *options, "-f", "-", stdin=text) == ""
    pair.barrier(kinds=["secret"])
    assert (web.rolls, web.record) == (1, record)
    wait_revisions(web, 2)


def test_replace_gets_the_record_back_but_not_the_marker(ns, pair):
    secret, web, text = applied(ns)
    secret.edit()
    web.wait_rolls(1)
    pair.settled()

    ns.kubectl("replace", "-f", "-", stdin=text)

    assert "not rolled back" in warning(web, "RecordReverted")
    assert (web.rolls, web.env(), web.record["rolls"]) == (2, {}, 1)
    secret.edit()
    web.wait_rolls(3)


def test_rollout_undo_is_reported_and_not_fought(ns, pair):
    config, web = consumer(ns)
    web.wait_recorded()
    for count in (1, 2):
        wait_revisions(web, count)
        config.edit()
        web.wait_rolls(count)
    wait_revisions(web, 3)
    first_marker = web.replica_sets()[1]["spec"]["template"]["spec"]

    ns.kubectl("rollout", "undo", f"deployment/{web.name}")

    assert "ConfigMaps and Secrets were not rolled back" in warning(web, "MarkerReverted")
    pair.barrier(kinds=["configmap"])
    assert (web.rolls, web.template["spec"]) == (3, first_marker)
    config.edit()
    web.wait_rolls(4)


def test_applying_an_old_export_is_not_fought(ns, pair):
    config, web = consumer(ns)
    web.wait_recorded()
    config.edit({"key": "a"})
    web.wait_rolls(1)
    export = web.get()
    del export["metadata"]["resourceVersion"], export["metadata"]["managedFields"]
    config.edit({"key": "b"})
    web.wait_rolls(2)

    ns.kubectl("apply", "-f", "-", stdin=json.dumps(export))

    warning(web, "RecordReverted")
    assert web.rolls == 3
    # The marker names "a" again, while the pods have started with "b".
    config.edit({"key": "a"})
    web.wait_rolls(4)


def test_a_record_that_was_rewound_or_erased_unseen_is_found_in_the_revisions(
    make_ns, launch, proxy
):
    ns = make_ns()
    config = ns.configmap()
    history = {"Deployment": "ReplicaSet", "StatefulSet": "ControllerRevision"}
    history["DaemonSet"] = "ControllerRevision"
    undone, *replaced = (
        ns.workload(kind, uses=[config], annotations=AUTO) for kind in ("Deployment", *history)
    )
    handler = launch.handler(ns, in_pod=True)
    exporter = launch.exporter(
        ns, "--watch-timeout=2s", sink=handler, server=proxy.url, in_pod=True
    )
    recorded(undone, *replaced)
    exporter.settled()
    wait_for(lambda: RECORD in str(undone.owned("ReplicaSet")))
    proxy.rule = lambda call: Refusal(500) if call.path.startswith("/apis/apps/") else None
    proxy.cut()

    config.edit()
    for workload in (undone, *replaced):
        wait_for(lambda w=workload: len(w.owned(history[w.kind])) == 2)
    ns.kubectl("rollout", "undo", f"deployment/{undone.name}")
    for each in replaced:
        manifest = manifests.workload(each.kind, each.name, uses=[config], annotations=AUTO)
        ns.cluster.replace(manifest, ns.name)
    proxy.rule = None

    for workload in (undone, *replaced):
        wait_noted(workload, config)
        assert (workload.rolls, workload.env(), workload.record["rolls"]) == (2, {}, 1)
    config.edit()
    undone.wait_rolls(3)


def test_content_that_goes_back_rolls_again(ns, pair):
    config, web = consumer(ns)
    web.wait_recorded()
    for count, value in enumerate("ABA", 1):
        config.edit({"key": value})
        web.wait_rolls(count)


def test_a_marker_that_is_stripped_is_not_put_back_and_old_pods_are_called_stale(ns, pair):
    config, web = consumer(ns, replicas=1)
    web.wait_recorded()
    wait_for(web.pods)
    strip = [{"op": "remove", "path": "/spec/template/spec/containers/0/env"}]
    for count in (1, 3):
        config.edit()
        web.wait_rolls(count)

        web.patch(strip, type="json")

        assert "stale" in warning(web, "MarkerReverted")
        wait_for(
            lambda: pair.exporter.metric("rollcall_consumer_state", name=web.name, state="stale")
        )
        pair.barrier(kinds=["configmap"])
        assert (web.rolls, web.env()) == (count + 1, {})


def test_a_record_that_keeps_being_removed_is_given_up_and_changes_still_roll(ns, pair):
    config, web = consumer(ns)
    for _ in range(3):
        web.wait_recorded()
        web.annotate({RECORD: None})

    warning(web, "RecordContested")
    for count in (1, 2):
        pair.barrier(kinds=["configmap"])
        assert (web.record, web.rolls) == (None, count - 1)
        config.edit()
        web.wait_rolls(count)
        web.annotate({RECORD: None})


def test_a_copy_of_a_workload_is_adopted_and_not_judged_by_the_record_it_came_with(ns, pair):
    config, web = consumer(ns)
    web.wait_recorded()
    old = web.annotations[RECORD]
    config.edit()
    web.wait_rolls(1)

    copy = ns.deployment(uses=[config], annotations={**AUTO, RECORD: old})

    wait_for(lambda: copy.record["uid"] == copy.get()["metadata"]["uid"])
    pair.barrier(kinds=["configmap"])
    assert copy.rolls == 0


def test_opting_in_and_out_rolls_nothing_and_leaves_nothing_behind(ns, pair):
    used, unmounted = ns.configmap(), ns.configmap()
    named = "configmap.reloader.stakater.com/reload"
    web = ns.deployment(uses=[used])
    used.edit()
    web.annotate({**AUTO, named: f"bad[,{unmounted.name}"})
    assert "bad[" in warning(web, "InvalidAnnotation")
    assert web.rolls == 0
    for count, source in enumerate((used, unmounted), 1):
        source.edit()
        web.wait_rolls(count)

    web.annotate({named: None})
    wait_for(lambda: list(web.record["sources"]) == [f"configmap/{used.name}"])
    web.annotate(dict.fromkeys(AUTO))
    wait_for(lambda: web.record is None)
    assert web.rolls == 2


def test_a_webhook_that_makes_every_write_a_rollout_gets_no_write_but_for_a_change(make_ns, launch):
    ns = make_ns()
    known_config, known = consumer(ns)
    launch.handler(ns, in_pod=True).sync(ns)
    recorded(known)
    config, web = consumer(ns)
    with stamping(ns):
        pair = launch.pair(ns, in_pod=True)
        assert "mutating webhook" in warning(web, "RecordNotWritten")
        known_config.label({"edited": "but-not-its-data"})
        warning(known, "RecordNotWritten")
        assert (web.record, web.rolls, known.rolls) == (None, 0, 0)

        config.edit()
        known_config.edit()

        wait_noted(web, config)
        wait_noted(known, known_config)
        pair.settled()
        assert (web.rolls, known.rolls) == (1, 1)
