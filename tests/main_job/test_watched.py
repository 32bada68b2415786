"""Exporter and handler together: watch, event, patch, new ReplicaSet."""

import json

import pytest

from tests.support.manifests import AUTO
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def shared(module_ns, module_launch):
    return module_launch.pair(module_ns, "--log-format=json", in_pod=True)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
@pytest.mark.parametrize("source_kind", ["configmap", "secret"])
def test_an_edit_rolls_once(module_ns, shared, kind, source_kind):
    source = getattr(module_ns, source_kind)()
    workload = module_ns.workload(kind, uses=[source], annotations=AUTO)
    workload.wait_recorded()
    assert workload.rolls == 0

    edited = source.edit()

    workload.wait_rolls(1)
    entry = workload.record["sources"][f"{source_kind}/{source.name}"]
    assert entry["rv"] == edited["metadata"]["resourceVersion"]
    assert workload.record["uid"] == workload.get()["metadata"]["uid"]
    assert "rollcall" in {field["manager"] for field in workload.get()["metadata"]["managedFields"]}


def test_a_roll_makes_one_new_replica_set_with_reloaders_marker(module_ns, shared):
    config = module_ns.configmap("my-app--x.v2", {"a": "0"})
    web = module_ns.deployment(uses=[config], annotations=AUTO)
    web.wait_recorded()

    config.edit({"b": "2", "a": "1"})

    wait_for(lambda: len(web.owned("ReplicaSet")) == 2)
    shared.barrier()
    old, new = (rs["spec"]["template"]["spec"]["containers"][0] for rs in web.replica_sets())
    assert "env" not in old
    assert new["env"] == [
        {
            "name": "STAKATER_MY_APP_X_V2_CONFIGMAP",
            "value": "f83e99e324ba68ccc373a58ef1eb42f8ab88646a",
        }
    ]


def test_content_whose_reloader_hash_collides_still_rolls(module_ns, shared):
    config = module_ns.configmap(data={"a": "0"})
    web = module_ns.deployment(uses=[config], annotations=AUTO)
    web.wait_recorded()
    config.edit({"a": "1", "b": "2"})
    web.wait_rolls(1)

    config.edit({"a": "1;b=2", "b": None})

    web.wait_rolls(2)


def test_opting_in_and_out_rolls_nothing_and_leaves_no_record(module_ns, shared):
    first, second = module_ns.configmap(), module_ns.configmap()
    web = module_ns.deployment(uses=[first, second])
    first.edit()

    web.annotate(AUTO)
    wait_for(lambda: len((web.record or {}).get("sources", ())) == 2)
    web.annotate({"configmaps.exclude.reloader.stakater.com/reload": second.name})
    wait_for(lambda: list(web.record["sources"]) == [f"configmap/{first.name}"])
    web.annotate(dict.fromkeys(AUTO))
    wait_for(lambda: web.record is None)

    shared.barrier()
    assert web.rolls == 0


def test_label_edits_and_unfollowed_sources_send_no_event(module_ns, shared):
    followed, unfollowed = module_ns.configmap(), module_ns.secret()
    web = module_ns.deployment(uses=[followed], annotations=AUTO)
    web.wait_recorded()

    for count in range(12):
        followed.label({"edit": str(count)})
    unfollowed.edit()

    shared.barrier()
    subjects = {line["subject"] for line in shared.exporter.logged(msg="event sent")}
    assert web.subject in subjects
    assert not subjects & {followed.subject, unfollowed.subject}


def test_a_source_that_comes_back_rolls_only_with_other_content(module_ns, shared):
    config = module_ns.configmap(data={"key": "one"})
    web = module_ns.deployment(uses=[config], annotations=AUTO)
    web.wait_recorded()

    for value, rolls in (("one", 0), ("two", 1)):
        config.delete()
        wait_for(lambda: web.record["sources"][f"configmap/{config.name}"]["rv"] == "absent")
        module_ns.configmap(config.name, {"key": value})
        wait_for(lambda: web.record["sources"][f"configmap/{config.name}"]["rv"] != "absent")
        assert web.rolls == rolls


def test_a_copy_of_a_workload_is_adopted_whatever_its_record_says(module_ns, shared):
    config = module_ns.configmap()
    web = module_ns.deployment(uses=[config], annotations=AUTO)
    copied = {**AUTO, "rollcall/record": json.dumps(web.wait_recorded())}
    config.edit()
    web.wait_rolls(1)

    copy = module_ns.deployment(uses=[config], annotations=copied)

    wait_for(lambda: copy.record["uid"] == copy.get()["metadata"]["uid"])
    assert copy.rolls == 0


def test_a_change_during_downtime_rolls_its_consumers_once_and_nothing_else(ns, launch):
    secrets = [ns.secret() for _ in range(4)]
    workloads = [ns.deployment(uses=[secret], annotations=AUTO) for secret in secrets]
    pair = launch.pair(ns, in_pod=True)
    for workload in workloads:
        workload.wait_recorded()
    assert (pair.exporter.stop(), pair.handler.stop()) == (0, 0)

    secrets[0].edit()
    secrets[1].label({"only": "a-label"})
    pair.restart()

    workloads[0].wait_rolls(1)
    pair.barrier()
    assert [workload.rolls for workload in workloads] == [1, 0, 0, 0]


def test_changes_within_the_quiet_period_cost_one_rollout(ns, launch):
    sources = [ns.configmap(), ns.configmap(), ns.secret()]
    web = ns.deployment(uses=sources, annotations=AUTO)
    deployed = ns.deployment(uses=sources, annotations=AUTO)
    pair = launch.pair(ns, "--quiet-period=2s", "--reload-strategy=annotations", in_pod=True)
    before = web.wait_recorded()["sources"]
    deployed.wait_recorded()

    for source in sources:
        source.edit()
    deployed.deploy()

    web.wait_rolls(1)
    pair.settled()
    for workload in (web, deployed):
        after = workload.record["sources"]
        assert all(after[name]["digest"] != before[name]["digest"] for name in before)
        assert workload.rolls == 1
    assert "reloader.stakater.com/last-reloaded-from" in web.template_annotations
    assert not deployed.template_annotations


def test_an_event_that_is_acknowledged_and_lost_is_sent_again(ns, launch, receiver):
    config = ns.configmap()
    web = ns.deployment(uses=[config], annotations=AUTO)
    exporter = launch.exporter(ns, sink=receiver, in_pod=True)

    first, second = (request.event for request in receiver.wait_requests(2)[:2])

    assert first["type"] == second["type"] == "dev.rollcall.workload.changed"
    assert first["subject"] == second["subject"] == web.subject
    assert first["id"] != second["id"]
    assert exporter.metric("rollcall_unsettled_consumers") == 1
