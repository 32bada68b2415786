"""The handler with no exporter: a person posts events."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.manifests import AUTO

HEADERS = {
    "ce-specversion": "1.0",
    "ce-id": "1",
    "ce-source": "curl",
    "ce-type": "dev.rollcall.configmap.updated",
    "ce-subject": "shop/app",
}
STRUCTURED = {"content-type": "application/cloudevents+json"}


@pytest.fixture(scope="module")
def handler(module_ns, module_launch):
    return module_launch.handler(module_ns)


@pytest.fixture
def config(module_ns):
    return module_ns.configmap()


@pytest.fixture
def web(module_ns, config):
    return module_ns.deployment(uses=[config], annotations=AUTO)


def edit_by_hand(config):
    """Times are whole seconds, so this early an edit shows only by its other field manager."""
    config.ns.kubectl("patch", "configmap", config.name, "-p", '{"data": {"added": "1"}}')


def decided(answer, workload):
    assert answer.status == 200
    return next(one for one in answer.json()["workloads"] if one["workload"] == workload.subject)


@pytest.mark.parametrize("structured", [False, True])
def test_an_unrecorded_workload_rolls_once_however_often_it_is_posted(
    handler, config, web, structured
):
    edit_by_hand(config)

    with ThreadPoolExecutor(6) as pool:
        answers = list(
            pool.map(lambda _: handler.announce(config, structured=structured), range(6))
        )

    assert [(answer.status, answer.data) for answer in answers] == [(204, b"")] * 6
    assert web.rolls == 1


def test_a_workload_with_no_annotations_of_its_own_rolls_once(module_ns, handler, config):
    web = module_ns.statefulset(uses=[config], template_annotations=AUTO)
    edit_by_hand(config)

    with ThreadPoolExecutor(4) as pool:
        assert {a.status for a in pool.map(lambda _: handler.announce(config), range(4))} == {204}

    assert web.rolls == 1


def test_creation_is_no_evidence_of_a_change(handler, config, web):
    assert (
        decided(handler.announce(config, "created", query="report=true"), web)["action"]
        == "adopted"
    )
    assert decided(handler.announce(config, query="report=true"), web)["action"] == "unchanged"
    assert web.rolls == 0


def test_a_dry_run_reports_the_roll_and_writes_nothing(module_ns, handler, config, web):
    handler.sync(module_ns)
    config.edit({"key": "new", "other": "too"})
    record = web.record

    rehearsed = handler.announce(config, query="dry-run=true")

    assert rehearsed.json()["dryRun"] is True
    assert (web.record, web.rolls, web.events(reason="Reloaded")) == (record, 0, [])
    done = decided(handler.announce(config, query="report=true"), web)
    assert done == decided(rehearsed, web)
    assert done["action"] == "rolled"
    assert done["changes"] == [
        {"source": f"configmap/{config.name}", "change": "updated", "keys": ["key", "other"]}
    ]
    assert web.rolls == 1


def test_a_report_says_why_a_workload_does_not_follow(module_ns, handler, web):
    outcome = decided(handler.announce(module_ns.configmap(), query="report=true"), web)

    assert outcome["action"] == "skipped"
    assert "the pod template does not refer to it" in outcome["reason"]


def test_send_does_the_same_and_prints_it(module_ns, module_launch, handler, config, web):
    send = ("send", f"configmap/{config.name}", "-n", module_ns, "--sink", handler.url)
    edit_by_hand(config)

    assert "dry run" in module_launch.command(*send, "--dry-run").stdout
    assert web.rolls == 0
    done = module_launch.command(*send)

    assert done.returncode == 0
    line = next(line for line in done.stdout.splitlines() if f"{web.subject} " in line)
    assert line.split()[1:] == ["rolled", f"configmap/{config.name}", "was", "updated"]
    assert web.rolls == 1


@pytest.mark.parametrize(
    ("headers", "body", "status", "cause"),
    [
        ({}, b"", 400, "ce-specversion"),
        ({**HEADERS, "ce-id": ""}, b"", 400, "ce-id"),
        ({**HEADERS, "ce-specversion": "0.3"}, b"", 400, "specversion"),
        ({**HEADERS, "ce-subject": "app"}, b"", 400, "<namespace>/<name>"),
        ({**HEADERS, "ce-time": "noon"}, b"", 400, "time"),
        ({**HEADERS, "content-type": "text/plain"}, b"hello", 415, "application/json"),
        ({**HEADERS, "content-type": "application/json"}, b"{", 400, "not JSON"),
        ({"content-type": "application/cloudevents-batch+json"}, b"[]", 415, "one event"),
        (STRUCTURED, b"[]", 400, "not a JSON object"),
        (STRUCTURED, json.dumps({"specversion": "1.0", "id": "1"}), 400, "source, type"),
    ],
)
def test_a_malformed_event_is_refused_with_its_cause(handler, headers, body, status, cause):
    answer = handler.request("POST", "/", headers=headers, body=body)

    assert answer.status == status
    assert cause in answer.json()["error"]


def test_an_event_of_another_type_gets_an_empty_204(handler):
    answer = handler.post("com.example.order.placed", "42", {"consumers": "not ours"})

    assert (answer.status, answer.data) == (204, b"")


def test_metrics_count_every_event_whichever_connection_it_came_on(handler):
    before = handler.metric("rollcall_handler_events_total", code="204") or 0

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: handler.post("com.example.other", "x"), range(40)))

    assert handler.metric("rollcall_handler_events_total", code="204") == before + 40
