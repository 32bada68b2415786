"""Promises 1, 2 and 5 through a stand-in Broker that loses, repeats, delays and reorders."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.faults.common import consumer, recorded
from tests.support.broker import Broker
from tests.support.manifests import AUTO
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def handlers(module_ns, module_launch):
    # One is cold, so that the two cannot agree merely because they order their sets alike.
    return [
        module_launch.handler(module_ns, "--flap-limit=0", in_pod=True, cold=cold)
        for cold in (False, True)
    ]


def test_a_hundred_changes_each_roll_once_and_a_replay_of_all_events_rolls_nothing(
    module_ns, launch, handlers
):
    ns = module_ns
    pairs = [consumer(ns, kind) for kind in ("configmap", "secret") * 25]
    handlers[0].sync(ns)
    with closing(Broker(handlers, seed=4, delay=0.2, losses_in_a_row=1)) as broker:
        # First with an event for each source, then with those of a burst shared.
        for count, flags in enumerate((["--forward-all"], []), 1):
            exporter = launch.exporter(ns, "--flap-limit=0", *flags, sink=broker, in_pod=True)
            for source, _ in pairs:
                source.edit({"key": f"round {count}"})
            for _, workload in pairs:
                workload.wait_rolls(count)
            exporter.settled()
            if flags:
                exporter.kill()
        wait_for(lambda: broker.is_idle)
        assert broker.counts["lost"] >= 10
        assert broker.counts["repeated"] >= 10
        sent = broker.counts["received"]

        replay = random.Random(1).sample(broker.received, sent)
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(broker.deliver, replay, handlers * sent)) == {204}

        assert [workload.rolls for _, workload in pairs] == [2] * 50
        last = hashlib.sha1(b"key=round 2").hexdigest()
        assert all(list(workload.env().values()) == [last] for _, workload in pairs[::2])
        assert broker.counts["received"] == sent, "a settled cluster sent an event"


def test_the_same_event_at_two_handlers_at_once_is_one_roll(module_ns, handlers):
    config = module_ns.configmap()
    workloads = [module_ns.deployment(uses=[config], annotations=AUTO) for _ in range(3)]
    handlers[0].announce(config, "created")
    recorded(*workloads)
    with ThreadPoolExecutor(6) as pool:
        for count in (1, 2, 3):
            config.edit()
            answers = list(pool.map(lambda handler: handler.announce(config), handlers * 3))
            assert {(answer.status, answer.data) for answer in answers} == {(204, b"")}
            assert [workload.rolls for workload in workloads] == [count] * 3


def test_what_waits_for_a_dead_sink_is_bounded_by_objects_and_not_by_changes(ns, launch):
    pairs = [consumer(ns) for _ in range(3)]
    pair = launch.pair(ns, in_pod=True)
    recorded(*(workload for _, workload in pairs))
    pair.handler.kill()

    for source, _ in pairs * 20:
        source.edit()

    seen = lambda: pair.exporter.metric("reloader_events_received_total", event_type="update")  # noqa: E731
    wait_for(lambda: seen() == 60)
    assert pair.exporter.metric("reloader_workqueue_depth") == 3
    pair.handler.restart()
    for _, workload in pairs:
        workload.wait_rolls(1)
    wait_for(lambda: pair.exporter.metric("reloader_workqueue_depth") == 0)
