"""A record that is damaged, or that a newer Rollcall wrote."""

import pytest

from tests.handler.http.events import look_at, recorded_consumer
from tests.support.manifests import AUTO
from tests.support.objects import RECORD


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
