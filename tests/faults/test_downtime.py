"""Restarts and SIGKILL of either program."""

import itertools
import threading
from contextlib import closing

from rollcall.local.process import free_port
from tests.faults.common import consumer, recorded, wait_noted
from tests.support.broker import Broker
from tests.support.manifests import AUTO
from tests.support.receiver import Request
from tests.support.waiting import wait_for


def test_installing_and_restarting_roll_nothing_and_downtime_misses_nothing(ns, launch):
    pairs = [consumer(ns, "secret") for _ in range(12)]
    handler = launch.handler(ns, in_pod=True)
    with closing(Broker([handler], loss=0, repeat=0, delay=0)) as broker:
        exporter = launch.exporter(ns, sink=broker, in_pod=True)
        recorded(*(workload for _, workload in pairs))
        exporter.settled()
        wait_for(lambda: broker.is_idle)
        exporter.stop()
        sent = broker.counts["received"]

        for end in ("stop", "kill"):
            getattr(exporter, end)()
            handler.restart()
            exporter.restart()
            assert exporter.metric("rollcall_consumers", state="current") == 12
        assert broker.counts["received"] == sent, "a restart woke the handler"

        exporter.kill()
        pairs[7][0].edit()
        pairs[8][0].label({"edited": "but-not-its-data"})
        exporter.restart()
        pairs[7][1].wait_rolls(1)
        exporter.barrier()
    assert [n for n, (_, workload) in enumerate(pairs) for _ in range(workload.rolls)] == [7]


def test_a_handler_that_comes_late_rolls_what_changed_after_its_deploy(ns, launch):
    port = free_port()
    old_config, relabelled = consumer(ns)
    exporter = launch.exporter(ns, sink=f"http://127.0.0.1:{port}", in_pod=True)
    (config, web), (secret, api) = consumer(ns), consumer(ns, "secret")
    earlier = ns.configmap()
    earlier.edit()
    deployed_after_the_edit = ns.deployment(uses=[earlier], annotations=AUTO)
    wait_for(lambda: exporter.metric("rollcall_unsettled_consumers") == 4)
    exporter.primed()
    config.edit()
    secret.edit()
    old_config.label({"edited": "but-not-its-data"})

    launch.handler(ns, port=port, in_pod=True)

    recorded(web, api, relabelled, deployed_after_the_edit)
    exporter.barrier()
    assert [w.rolls for w in (web, api, relabelled, deployed_after_the_edit)] == [1, 1, 0, 0]


def test_an_adoption_that_overtakes_an_edit_does_not_swallow_it(ns, launch, receiver):
    handler = launch.handler(ns, in_pod=True)
    exporter = launch.exporter(ns, sink=receiver, in_pod=True)
    config, web = consumer(ns)
    receiver.wait_requests(1)
    config.edit()
    wait_for(lambda: any(event["type"].endswith("updated") for event in receiver.events))
    handler.sync(ns)
    assert (bool(web.record), web.rolls) == (True, 0)

    with closing(Broker([handler])) as broker:
        receiver.answer = lambda request: broker.deliver(request, handler)
        web.wait_rolls(1)
        exporter.barrier()
    assert web.rolls == 1


def test_a_handler_killed_at_any_request_leaves_exactly_one_roll(ns, launch, proxy):
    secret, web = consumer(ns, "secret", replicas=1)
    handler = launch.handler(ns, server=proxy.url, in_pod=True)
    event = ("dev.rollcall.workload.changed", web.subject)
    handler.post(*event)
    successor, last_steps = launch.handler(ns, in_pod=True), []

    with closing(Broker([])) as broker:
        for step in itertools.count(1):
            handler.restart()
            secret.edit()
            numbers = itertools.count(1)

            def kill(call, step=step, numbers=numbers):
                if next(numbers) == step:
                    last_steps.append(call)
                    handler.kill()  # the request still arrives

            proxy.rule = kill
            status = broker.deliver(_event(*event), handler)
            assert successor.post(*event).status == 204
            web.wait_rolls(step)
            if status:
                break

    assert [call.method for call in last_steps[-3:]] == ["GET", "PATCH", "POST"]


def test_an_exporter_killed_at_any_step_leaves_exactly_one_roll(ns, launch, receiver):
    config, web = consumer(ns)
    handler = launch.handler(ns, in_pod=True)
    with closing(Broker([])) as broker:

        def forward(request):
            return broker.deliver(request, handler)

        receiver.answer = forward
        exporter = launch.exporter(ns, sink=receiver, in_pod=True)
        web.wait_recorded()
        for count, step in enumerate(("event lost", "event late", "answer unread"), 1):
            exporter.settled()
            held, killed = [], threading.Event()

            def kill(request, step=step, held=held, killed=killed):
                receiver.answer = forward
                if step == "answer unread":
                    forward(request)
                held += [request] * (step == "event late")
                exporter.kill()
                killed.set()
                return 202

            receiver.answer = kill
            config.edit()
            wait_for(killed.is_set)
            exporter.restart()
            web.wait_rolls(count)
            assert all(forward(request) == 204 for request in held)
        exporter.barrier()
    assert web.rolls == 3


def test_a_source_made_again_rolls_only_for_other_data(ns, launch):
    config, web = consumer(ns)
    pair = launch.pair(ns, in_pod=True)
    web.wait_recorded()
    for data, rolls in (({"key": "initial"}, 0), ({"key": "other"}, 1)):
        config.delete()
        pair.barrier(kinds=["configmap"])
        assert web.rolls == 0
        wait_noted(web, ns.configmap(config.name, data))
        assert web.rolls == rolls


def _event(type, subject):
    attributes = {"specversion": "1.0", "id": "1", "source": "t", "type": type, "subject": subject}
    return Request("POST", "/", {f"ce-{name}": value for name, value in attributes.items()}, b"")
