"""What a forged event can and cannot do when no token is checked. docs/security.md lists it."""

import json

import pytest

from core.config.settings import Settings
from core.kube import kinds
from core.model.workload import project
from tests.handler.http.events import look_at, recorded_consumer
from tests.support.manifests import AUTO
from tests.support.objects import RECORD
from tests.support.waiting import wait_for


def state(workload):
    """Takes read access to the workload. The controller's first write must be over."""
    wait_for(lambda: "deployment.kubernetes.io/revision" in workload.annotations)
    return project(kinds.DEPLOYMENT, workload.get(), Settings()).state_id


def claim(workload, source, **seen):
    version = source.get()["metadata"]["resourceVersion"]
    label = f"{source.kind.lower()}/{source.name}"
    return {"state": state(workload), "sources": {label: {"version": version, **seen}}}


def with_other_digest(record):
    entries = {name: {"rv": "1", "digest": "sha256:0"} for name in record["sources"]}
    return json.dumps(record | {"sources": entries, "serial": record["serial"] + 1})


def test_it_cannot_roll_a_recorded_workload_whose_sources_are_unchanged(open_handler, open_ns):
    config = open_ns.configmap()
    workload = recorded_consumer(open_handler, config)
    for verb in ("created", "updated", "deleted"):
        assert open_handler.announce(config, verb).status == 204
    lie = claim(workload, config, change="updated", adoptedLate=True)
    assert look_at(open_handler, workload, lie | {"state": "0" * 12})["action"] == "superseded"
    assert look_at(open_handler, workload, lie | {"state": ""})["action"] == "unchanged"
    assert workload.rolls == 0


def test_it_cannot_touch_a_workload_that_has_not_opted_in(open_handler, open_ns):
    config = open_ns.configmap()
    workload = open_ns.deployment(uses=[config])
    open_handler.announce(config)
    lie = claim(workload, config, change="updated")
    assert look_at(open_handler, workload, lie)["action"] == "skipped"
    assert (workload.rolls, workload.record) == (0, None)


def test_it_cannot_reach_outside_the_scope(open_handler, ns):
    config = ns.configmap()
    workload = ns.deployment(uses=[config], annotations=AUTO)
    open_handler.announce(config)
    line = look_at(open_handler, workload, claim(workload, config, change="updated"))
    assert line["reason"] == "its namespace is out of scope"
    assert (workload.rolls, workload.record) == (0, None)


def test_it_cannot_make_a_workload_follow_another_source(open_handler, open_ns):
    config, other = open_ns.configmap(), open_ns.secret()
    workload = recorded_consumer(open_handler, config)
    lie = claim(workload, other, change="updated", adoptedLate=True)
    lie["sources"]["secret/../../rollcall-key"] = {"version": "1", "change": "updated"}
    assert look_at(open_handler, workload, lie)["action"] == "unchanged"
    assert list(workload.record["sources"]) == [f"configmap/{config.name}"]


def test_it_cannot_get_past_a_freeze(open_handler, open_ns):
    config = open_ns.configmap()
    workload = recorded_consumer(open_handler, config, {"rollcall/freeze": "true"})
    config.edit()
    lie = claim(workload, config, change="updated", adoptedLate=True)
    assert look_at(open_handler, workload, lie)["action"] == "deferred"
    assert workload.rolls == 0
    workload.delete()


def test_it_cannot_replace_a_record(open_handler, open_ns):
    workload = recorded_consumer(open_handler, open_ns.configmap())
    record = workload.record
    lie = {"state": state(workload), "baseline": with_other_digest(record)}
    assert look_at(open_handler, workload, lie)["action"] == "unchanged"
    assert (workload.rolls, workload.record) == (0, record)


def test_it_can_roll_an_unrecorded_workload_once(open_handler, open_ns):
    config = open_ns.configmap()
    workload = open_ns.deployment(uses=[config], annotations=AUTO)
    for _ in range(3):
        open_handler.announce(config)
    assert workload.rolls == 1


def test_it_can_learn_names(open_handler, open_ns):
    secret = open_ns.secret()
    workload = recorded_consumer(open_handler, secret)
    secret.edit({"password": "new"})
    assert look_at(open_handler, workload)["changes"] == [
        {"source": f"secret/{secret.name}", "change": "updated", "keys": ["password"]}
    ]


def test_with_the_state_it_can_roll_a_workload_that_was_never_rolled_once(open_handler, open_ns):
    config = open_ns.configmap()
    workload = recorded_consumer(open_handler, config)
    for _ in range(4):
        look_at(open_handler, workload, claim(workload, config, change="updated", adoptedLate=True))
    assert workload.rolls == 1


def test_with_the_state_it_can_roll_once_for_a_write_that_changed_no_content(open_handler, open_ns):
    config = open_ns.configmap()
    workload = recorded_consumer(open_handler, config)
    look_at(open_handler, workload, claim(workload, config, deployedBetween=True))
    assert workload.rolls == 0
    config.label({"team": "a"})
    for _ in range(4):
        look_at(open_handler, workload, claim(workload, config, deployedBetween=True))
    assert workload.rolls == 1


def test_with_the_state_it_can_pass_a_change_off_as_deployed(open_handler, open_ns):
    config = open_ns.configmap()
    workload = recorded_consumer(open_handler, config)
    config.edit()
    look_at(open_handler, workload, claim(workload, config, carried=True))
    assert look_at(open_handler, workload)["action"] == "unchanged"
    assert workload.rolls == 0


def test_with_the_state_it_can_give_an_unrecorded_workload_its_record(open_handler, open_ns):
    workload = recorded_consumer(open_handler, open_ns.configmap())
    record = workload.record
    state(workload)
    workload.annotate({RECORD: None})
    lie = {"state": state(workload), "baseline": json.dumps(record | {"rolls": 77})}
    look_at(open_handler, workload, lie)
    assert workload.record["rolls"] == 77


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-5],
        lambda text: "[" * 100_000,
        lambda text: text.replace('"v":1', '"v":0'),
        lambda text: text.replace('"uid":"', '"uid":"other-'),
        lambda text: text.replace('"serial":', '"serial":-'),
    ],
    ids=["cut off", "deep", "version 0", "another uid", "negative"],
)
def test_a_damaged_record_counts_as_none(open_handler, open_ns, damage):
    workload = recorded_consumer(open_handler, open_ns.configmap())
    entries = workload.record["sources"]
    misleading = workload.annotations[RECORD].replace("sha256:", "sha256:0")
    workload.annotate({RECORD: damage(misleading)})
    assert look_at(open_handler, workload)["action"] == "adopted"
    assert (workload.rolls, workload.record["sources"]) == (0, entries)


def test_a_newer_record_is_left_alone_with_a_warning(open_handler, open_ns):
    config = open_ns.configmap()
    newer = '{"v": 2, "sources": ["of another shape"]}'
    workload = open_ns.deployment(uses=[config], annotations=AUTO | {RECORD: newer})
    config.edit()
    assert open_handler.announce(config).status == 204
    assert (workload.rolls, workload.annotations[RECORD]) == (0, newer)
    [warning] = workload.events(type="Warning")
    assert warning["reason"] == "RecordTooNew"
    assert "format version 2" in warning["message"]
    open_handler.wait_log("format version 2")
