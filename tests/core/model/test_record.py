"""Whoever may edit a workload may write its record, so no record may stop Rollcall."""

import base64
import json
import math
import zlib

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec import inspect
from msgspec.structs import replace

from core.model import record
from core.model.sources import SourceRef, Traits
from core.pacing.cap import rollout_deadline
from core.pacing.state import state_of
from exporter.cache.index import Index
from exporter.cache.observations import Observation
from exporter.cache.source_writes import Write
from exporter.queue.workqueue import WorkQueue
from handler.report.result import Result
from tests.core.pacing import scenes
from tests.support.manifests import AUTO, Use
from tests.support.offline import KEY, Offline

NOW = scenes.AT
LABELS = st.sampled_from(["configmap/app"] * 6 + ["secret/db", "configmap/far/app", "", "a/b/c/d"])
CONSTANTS = [value for name, value in vars(record).items() if name.isupper() and type(value) is str]
WORDS = ["", "1", "2", "absent", "9" * 100, "\N{SUPERSCRIPT TWO}", "\0", "a b c", ";", "1;1s"]
WORDS += ["repair", "proves", "held", "halted", "stage", "missing-source", "undo", "sha256:0"]


def values_of(shape, template):
    """Values that the parser takes, so that they reach the code behind it."""
    match shape:
        case inspect.StructType(array_like=True):
            return st.tuples(*(values_of(field.type, template) for field in shape.fields))
        case inspect.StructType():
            by_need = {True: {}, False: {}}
            for field in (field for field in shape.fields if field.name != "packed"):
                by_need[field.required][field.encode_name] = values_of(field.type, template)
            return st.fixed_dictionaries(by_need[True], optional=by_need[False])
        case inspect.DictType():
            return st.dictionaries(LABELS, values_of(shape.value_type, template), max_size=2)
        case inspect.VarTupleType():
            return st.lists(values_of(shape.item_type, template), max_size=2)
        case inspect.UnionType():
            return st.one_of([values_of(one, template) for one in shape.types])
        case inspect.LiteralType():
            return st.sampled_from(shape.values)
        case inspect.IntType() | inspect.FloatType():
            return st.sampled_from([0, 1, NOW - 100, NOW, NOW + 100, shape.le or 2**62])
        case inspect.StrType():
            return st.sampled_from([*WORDS, *CONSTANTS, *[template] * 8])
        case inspect.BoolType():
            return st.booleans()
    return st.none()


def consumer(*flags, **options):
    web = Offline(*flags, uses=[Use("ConfigMap", "app")], annotations=AUTO, replicas=1, **options)
    web.now = NOW
    web.put("ConfigMap", "app", {"key": "1"})
    return web


def exported(web):
    """Takes the workload, and then an edit of its source, through the exporter's queue."""
    queue, ref = WorkQueue(Index(web.settings)), SourceRef("configmap", "ns", "app")
    for version in (1, 2):
        seen = Observation(NOW + version, str(version))
        queue.index.put_source(ref, Write(seen, Traits.NONE, bytes([version])))
        queue.index.put_workload(web.workload, NOW + version, -math.inf)
        queue.review(NOW + version)
        announcement = queue.take(NOW + 100 * version)
    assert len(list(queue.states())) == 1
    return announcement


RECORDS = values_of(inspect.type_info(record.Record), consumer().workload.template)


@settings(max_examples=150, phases=[Phase.generate], derandomize=True, deadline=None, database=None)
@given(RECORDS, st.sampled_from([(), ("--stages=1", "--max-concurrent-rollouts=1", "--history=3")]))
def test_no_record_stops_what_reads_it_or_gives_one_that_cannot_be_read(doctored, flags):
    web = consumer(*flags)
    text = json.dumps(doctored | {"v": 1, "uid": "uid-of-web"})
    web.object["metadata"]["annotations"] = AUTO | {record.ANNOTATION: text}
    written = record.read(text, "uid-of-web")
    assert written

    exported(web)
    state_of(web.workload, written, pods=[scenes.pod(ready=1)], now=NOW)
    rollout_deadline(web.workload, written)
    decision = web.look()

    assert Result(web.workload.key, decision).report()
    reread = record.read(web.workload.record_text, "uid-of-web")
    assert record.is_sealed(reread, KEY) if decision.writes else reread == written


def packed(text):
    return base64.b64encode(zlib.compress(text)).decode()


@pytest.mark.parametrize(
    "fields",
    [
        {"sources": {"configmap/app": {"rv": "9" * 5000}}},
        {"serial": 10**30},
        {"packed": "not base64"},
        {"packed": packed(b"[" * 100_000)},
        {"packed": packed(b'{"a": {"rv": "1", "digest": "' + b"0" * 10_000_000 + b'"}}')},
    ],
    ids=["a long version", "a large number", "not packed", "deep", "too large unpacked"],
)
def test_a_damaged_record_gives_a_warning_on_its_workload_and_restarts_nothing(fields):
    web = consumer()
    text = json.dumps({"v": 1, "uid": "uid-of-web", "serial": 1} | fields)
    web.object["metadata"]["annotations"] = AUTO | {record.ANNOTATION: text}

    exported(web)
    decision = web.look()

    assert decision.action == "adopted"
    assert [notice.reason for notice in decision.notices] == ["RecordDamaged"]
    assert web.look().notices == ()


def test_the_most_sources_with_the_most_ignored_keys_fit_and_still_roll():
    names = [f"settings-of-component-{number}" for number in range(500)]
    ignored = ",".join(f"a-key-that-is-refreshed-{number:04}" for number in range(20))
    uses = [Use("ConfigMap", name) for name in names]
    web = Offline(uses=uses, annotations=AUTO | {"rollcall/ignore-keys": ignored})
    for name in names:
        web.put("ConfigMap", name, {"key": name})
    web.look()

    web.put("ConfigMap", names[0], {"key": "new"})

    assert web.look().action == "rolled"
    assert len(web.workload.record_text) < 128 * 1024
    assert len(record.read(web.workload.record_text, "uid-of-web").sources) == 500


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"carried_at": NOW, "carrier": "template"}, "stale"),
        ({"recent": [NOW], "rolls": 1}, "stale"),
        (
            {
                "roll": {
                    "id": "1",
                    "at": NOW,
                    "noticed": NOW,
                    "sources": {"configmap/app": "updated"},
                }
            },
            "stale",
        ),
        ({}, "current"),
    ],
    ids=["carried", "a roll of 0.1.0", "a roll of 0.2.0", "adopted"],
)
def test_a_record_of_an_earlier_release_still_tells_old_pods_from_new(fields, state):
    web = consumer()
    web.object["status"] = scenes.DONE
    stored = {"v": 1, "uid": "", "serial": 1, "sources": {"configmap/app": {"rv": "1"}}} | fields
    written, workload = record.read_any(json.dumps(stored)), web.workload

    assert state_of(workload, written, pods=[scenes.pod(created=-60)]).name == state
    assert state_of(workload, written, pods=[scenes.pod(created=1)]).name == "current"
    assert record.read_any(record.write(written)) == replace(written, old_text="")
