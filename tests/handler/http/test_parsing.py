"""An event means the same however it is spelled. No cluster is needed to tell."""

import base64
import json

import pytest

from core.config.settings import Settings
from core.model.sources import SourceRef
from handler.http.parsing import RefusedError
from handler.http.receive import receive
from handler.http.trust import Trust

EVENT = {"specversion": "1.0", "id": "1", "source": "tests", "subject": "shop/app"}
EVENT |= {"type": "dev.rollcall.configmap.updated"}
DATA = {"consumers": [{"workload": "shop/deployment/web"}]}
BAD_NAMES = ["..", "a/../b", "a?b=c", "a#b", "a%2Fb", "A", "a b", "a\nb", "\u0430", "a" * 254]


def received(headers, body):
    return receive(headers, body, Settings(), lambda *_: Trust.SENDER)


def binary(body=b"", spell=str, **changes):
    return {f"ce-{name}": spell(value) for name, value in (EVENT | changes).items()}, body


def structured(encoding="utf-8", **changes):
    headers = {"content-type": "application/cloudevents+json; charset=utf-8"}
    return headers, json.dumps(EVENT | changes).encode(encoding)


@pytest.mark.parametrize(
    "request_",
    [
        binary(json.dumps(DATA).encode(), subject='"shop/app"'),
        binary(json.dumps(DATA).encode(), subject='"shop%2F\\app"'),
        binary(json.dumps(DATA).encode(), lambda value: f'"{value}"', time="2026-01-02T03:04:05Z"),
        structured(data=DATA, time="2026-01-02T03:04:05.123456789+01:00"),
        structured(data=DATA, time=None, dataschema=None, data_base64=None),
        structured(data_base64=base64.b64encode(json.dumps(DATA).encode()).decode()),
        structured("utf-8-sig", data=DATA),
        structured("utf-16", data=DATA),
    ],
    ids=["quotes", "escapes", "all quoted", "time", "nulls", "base64", "BOM", "UTF-16"],
)
def test_each_spelling_gives_the_same_task(request_):
    task = received(*request_)

    assert task == received(*binary(json.dumps(DATA).encode()))
    assert (task.source, len(task.hints)) == (SourceRef("configmap", "shop", "app"), 1)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (binary(id='""'), "ce-id"),
        (binary(time="2026-01-02T03:04:05"), "time"),
        (structured(id=None), "lacks id"),
        (structured(specversion=1.0), "specversion"),
        (structured(time=7), "time"),
        (structured(time="noon"), "time"),
        (structured(data_base64="a"), "data_base64"),
        (structured(data_base64=["a"]), "data_base64"),
    ],
)
def test_a_bad_attribute_is_named(request_, cause):
    with pytest.raises(RefusedError, match=cause) as refusal:
        received(*request_)
    assert refusal.value.status == 400


@pytest.mark.parametrize("bad", BAD_NAMES, ids=lambda name: ascii(name[:12]))
def test_a_name_that_kubernetes_would_refuse_is_refused(bad):
    changed = "dev.rollcall.workload.changed"
    reference = {"kind": "Secret", "apiVersion": "v1", "namespace": "shop", "name": "a"}
    for event_type, subject, data in [
        ("dev.rollcall.secret.updated", f"shop/{bad}", None),
        ("dev.rollcall.secret.updated", f"{bad}/a", None),
        ("dev.rollcall.namespace.sync", bad, None),
        (changed, f"shop/deployment/{bad}", None),
        (changed, f"{bad}/deployment/a", None),
        (changed, f"shop/{bad}/a", None),
        (changed, "shop/deployment/a", {"consumers": [{"workload": f"shop/deployment/{bad}"}]}),
        ("dev.knative.apiserver.ref.update", "any", reference | {"name": bad}),
        ("dev.knative.apiserver.ref.update", "any", reference | {"namespace": bad}),
        ("dev.knative.sources.ping", "any", {"rollcall": "sync", "namespaces": [bad]}),
    ]:
        with pytest.raises(RefusedError, match="must be") as refusal:
            received(*structured(type=event_type, subject=subject, data=data))
        assert refusal.value.status == 400
