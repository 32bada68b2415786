"""The exporter's side of signing, and of a sink that refuses, through a stand-in Broker."""

import json
from types import SimpleNamespace
from unittest import mock

import pytest

from core.cloudevents import events
from core.cloudevents.events import Event
from core.cloudevents.sink import Sink
from core.config.settings import Settings
from exporter.queue.workqueue import Announcement
from exporter.sender import Sender
from tests.faults.common import consumer, recorded, wait_noted
from tests.handler.http.events import STRUCTURED
from tests.support.objects import Source
from tests.support.waiting import wait_for


def rewritten_for(handler, without=""):
    """Delivers each event in the other mode, with its keys reversed and 1.0 written as 1."""

    def number(text):
        return int(float(text)) if float(text).is_integer() else float(text)

    def deliver(request):
        event = {name: value for name, value in request.event.items() if name != without}
        event["data"] = json.loads(
            request.body or "null",
            parse_float=number,
            object_pairs_hook=lambda pairs: dict(reversed(pairs)),
        )
        answer = handler.request("POST", "/", json=event, headers=STRUCTURED)
        return 202 if answer.status == 204 else 500

    return deliver


def test_a_new_installation_signs_once_there_is_a_key_and_a_broker_breaks_no_signature(
    ns, make_ns, launch, receiver
):
    pairs = [consumer(ns) for _ in range(10)]
    options = {"home": make_ns(), "in_pod": True}
    handler = launch.handler(ns, "--quiet-period=1s", **options)
    receiver.answer = rewritten_for(handler)
    exporter = launch.exporter(ns, "--quiet-period=1s", sink=receiver, **options)
    recorded(*(workload for _, workload in pairs))
    exporter.settled()

    unsigned = [event["type"] for event in receiver.events if "rollcallsig" not in event]
    assert unsigned
    assert events.NAMESPACE_SYNC not in unsigned

    # Only the exporter's word tells the handler that this deploy came after the change.
    (config, web), sent = pairs[0], len(receiver.requests)
    receiver.answer = 202
    config.edit()
    wait_for(lambda: len(receiver.requests) > sent)
    web.deploy()
    wait_for(lambda: b'"carried":true' in receiver.requests[-1].body)
    receiver.answer = rewritten_for(handler)
    wait_noted(web, config)
    assert [workload.rolls for _, workload in pairs] == [1] + [0] * 9


def test_a_deleted_key_costs_no_roll_for_a_change_that_a_deploy_carries(
    ns, make_ns, launch, receiver
):
    (config, web), home = consumer(ns), make_ns()
    handler = launch.handler(ns, home=home, in_pod=True)
    handler.key()  # The exporter then reads it as it starts, and not after its first event.
    receiver.answer = rewritten_for(handler)
    exporter = launch.exporter(ns, sink=receiver, home=home, in_pod=True)
    recorded(web)
    exporter.settled()
    receiver.answer, sent = 202, len(receiver.requests)

    Source(home, "Secret", "rollcall-key").delete()
    config.edit()
    wait_for(lambda: len(receiver.requests) > sent + 1, "a repeat, for which the key is read again")
    web.deploy()
    wait_for(lambda: b'"carried":true' in receiver.requests[-1].body)
    receiver.answer = rewritten_for(handler)

    wait_noted(web, config)
    assert web.rolls == 1  # The deploy itself.


def test_an_exporter_that_does_not_sign_still_has_each_change_rolled_once(ns, launch, receiver):
    """As in an upgrade from 0.2.0, whose exporter also sends a burst as one event."""
    pairs = [consumer(ns, kind) for kind in ("configmap", "secret") * 5]
    handler = launch.handler(ns, in_pod=True)
    handler.sync(ns)
    for source, _ in pairs:
        source.edit()
    receiver.answer = rewritten_for(handler, without="rollcallsig")

    exporter = launch.exporter(ns, sink=receiver, in_pod=True)

    for _, workload in pairs:
        workload.wait_rolls(1)
    exporter.barrier(kinds=["configmap"])
    assert [workload.rolls for _, workload in pairs] == [1] * 10


@pytest.mark.parametrize(("is_down", "status"), [(True, 0), (False, 500)])
def test_a_broker_that_refuses_everything_counts_as_unreachable(receiver, is_down, status):
    """The queue repeats within 32 s for an unreachable sink, and up to an hour for a refusal."""
    receiver.answer = lambda sent: 500 if is_down or sent.event["type"] != events.WAKE else 202
    announcement = Announcement(Event(events.WORKLOAD_CHANGED, "a/deployment/b"), is_repeat=True)
    shared = mock.Mock(settings=Settings(), **{"take.side_effect": [announcement, None]})
    no_key = SimpleNamespace(get=lambda *_: None)
    api = SimpleNamespace(own_namespace="rollcall", hurried=lambda _: no_key)

    Sender(api, shared, Sink(receiver.url, "/tests")).run()

    assert shared.answered.call_args.args[1].status == status
