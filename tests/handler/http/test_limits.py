"""Each limit lets through what is within it, and names itself to what is not."""

import json
import random

import pytest

from core.base import limits
from core.config import rules_file
from tests.handler.http.events import (
    STRUCTURED,
    api_server_source,
    look_at,
    recorded_consumer,
    watcher_rules,
)

RELOAD = "configmap.reloader.stakater.com/reload"


def refusal(answer, status):
    assert answer.status == status, answer.data
    assert len(answer.data) <= limits.ERROR_BYTES
    return answer.json()["error"]


@pytest.mark.parametrize("chunked", [False, True])
def test_the_size_of_a_body(open_handler, chunked):
    def post(size):
        event = b'{"specversion": "1.0", "id": "1", "source": "tests", "type": "other"}'
        body = event.ljust(size)
        return open_handler.request(
            "POST", "/", body=[body] if chunked else body, headers=STRUCTURED
        )

    assert post(limits.BODY_BYTES).status == 204
    assert str(limits.BODY_BYTES) in refusal(post(limits.BODY_BYTES + 1), 413)


def nested(depth):
    return {"other": json.loads("[" * (depth - 1) + "]" * (depth - 1))}


def consumers(count):
    return {"consumers": [{"workload": "elsewhere/deployment/a"}] * count}


def sources(count):
    seen = {f"secret/s{n}": {"version": "1"} for n in range(count)}
    return {"consumers": [{"workload": "elsewhere/deployment/a", "sources": seen}]}


@pytest.mark.parametrize(
    ("limit", "data", "status"),
    [
        (limits.NESTING, nested, 400),
        (limits.JSON_VALUES, lambda count: {"other": [0] * (count - 1)}, 413),
        (limits.CONSUMERS_PER_EVENT, consumers, 413),
        (limits.SOURCES_PER_WORKLOAD, sources, 413),
    ],
    ids=["nesting", "values", "consumers", "sources"],
)
def test_data_fits_up_to_a_limit_and_no_further(open_handler, limit, data, status):
    def post(size):
        return open_handler.post("dev.rollcall.secret.updated", "elsewhere/a", data(size))

    assert post(limit).status == 204
    error = refusal(post(limit + 1), status)
    assert "limit" in error
    assert str(limit) in error


def test_the_namespaces_of_a_ping(open_handler):
    def post(count):
        data = {"rollcall": "sync", "namespaces": [f"n{n}" for n in range(count)]}
        return open_handler.post("dev.knative.sources.ping", "any", data)

    limit = limits.NAMESPACES_PER_EVENT
    assert post(limit).status == 204
    assert f"the limit is {limit} namespaces" in refusal(post(limit + 1), 413)


@pytest.mark.parametrize(
    ("limit", "entries"),
    [
        (limits.PATTERNS_PER_WORKLOAD, lambda count: [f"p{n}-.*" for n in range(count)]),
        (limits.PATTERN_LENGTH, lambda length: ["a" * (length - 2) + ".*"]),
    ],
    ids=["patterns", "length"],
)
def test_an_annotation_past_a_limit_warns_and_keeps_its_names(
    open_handler, open_ns, limit, entries
):
    config = open_ns.configmap()
    within = open_ns.deployment(annotations={RELOAD: ",".join(entries(limit))})
    past = open_ns.deployment(annotations={RELOAD: ",".join([*entries(limit + 1), config.name])})
    assert "warnings" not in look_at(open_handler, within)
    [warning] = look_at(open_handler, past)["warnings"]
    assert "limit" in warning
    assert str(limit) in warning
    assert list(past.record["sources"]) == [f"configmap/{config.name}"]


def test_the_sources_of_a_workload(open_handler, open_ns):
    limit = limits.SOURCES_PER_WORKLOAD
    names = ",".join(f"s{n}" for n in range(limit + 1))
    workload = open_ns.deployment(annotations={RELOAD: names})
    assert f"the limit is {limit} sources" in look_at(open_handler, workload)["warnings"][0]
    assert len(workload.record["sources"]) == limit
    workload.delete()


def test_a_pattern_that_would_backtrack_for_ever_is_matched(open_handler, open_ns):
    open_ns.configmap("a" * 200)
    workload = open_ns.deployment(annotations={RELOAD: "(a+)+b"})
    look_at(open_handler, workload)
    assert "sources" not in workload.record


@pytest.mark.parametrize("kind", ["secret", "configmap"])
def test_the_largest_source_fits_as_apiserversource_sends_it(open_handler, open_ns, kind):
    source = getattr(open_ns, kind)()
    workload = recorded_consumer(open_handler, source)
    found = source.edit(
        {"key": random.Random(1).randbytes(2**20) if kind == "secret" else "<" * 2**20}
    )
    if kind == "configmap":
        found["data"]["key"] = "\x01" * 2**20  # six bytes each in JSON, as Go writes "<"
    assert api_server_source(open_handler, found, "update", "resource").status == 204
    assert workload.rolls == 1
    workload.delete()
    source.delete()


def test_an_error_stays_short_and_a_log_line_whole_whatever_the_event_holds(open_handler, open_ns):
    wide = "\U0001f600" * 5000
    changed = "dev.rollcall.workload.changed"
    refusal(open_handler.post(changed, wide, structured=True), 400)
    refusal(open_handler.post(changed, "a", structured=True, **{wide: "a"}), 400)

    workload = recorded_consumer(open_handler, open_ns.configmap())
    forged_id = "1\nforged line" + "x" * 100_000
    assert open_handler.post(changed, workload.subject, structured=True, id=forged_id).status == 204
    lines = [line for line in open_handler.log.splitlines() if "forged line" in line]
    assert lines
    assert all(len(line) < 1000 and " handler: " in line for line in lines)


def test_the_objects_of_a_watcher_rule(ns, in_process, monkeypatch):
    monkeypatch.setattr(limits, "OBJECTS_PER_WATCHER_RULE", 2)  # thousands take long to create
    rules = rules_file.parse(json.dumps(watcher_rules(ns.name, "app=a")).encode(), "rules")
    client = in_process(watcher_rules=rules)
    event = {"specversion": "1.0", "id": "1", "source": "tests"}
    event |= {"type": "dev.rollcall.workload.changed"}
    event |= {"subject": ns.deployment(labels={"app": "a"}).subject}
    for status in (204, 204, 503):
        ns.secret(labels={"app": "a"})
        answer = client.post("/", data=json.dumps(event), headers=STRUCTURED)
        assert answer.status_code == status, answer.text
    assert "the limit is 2 objects" in answer.json["error"]
