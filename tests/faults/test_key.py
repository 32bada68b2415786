"""The key Secret lost or replaced."""

from contextlib import closing

import pytest

from tests.faults.common import consumer, recorded, wait_noted, warning
from tests.support.broker import Broker
from tests.support.objects import RECORD, Source
from tests.support.proxy import EXPIRED, Refusal
from tests.support.waiting import wait_for

HOME = "rollcall-key-tests"


@pytest.fixture
def key(ns, make_ns, launch):
    launch.accounts(HOME)
    key = Source(make_ns(HOME), "Secret", "rollcall-key")
    key.delete()
    return key


@pytest.mark.parametrize("fate", ["lost", "replaced"])
def test_another_key_rolls_nothing_and_hides_no_change(ns, launch, key, fate):
    (changed, web), (relabelled, api), (_, idle) = (consumer(ns, "secret") for _ in range(3))
    pair = launch.pair(ns, home=HOME, in_pod=True)
    recorded(web, api, idle)
    pair.exporter.primed()
    old = key.get()["data"]

    key.delete() if fate == "lost" else key.edit({"key": "another key of enough bytes"})
    pair.handler.restart()
    changed.edit()
    relabelled.label({"edited": "but-not-its-data"})

    web.wait_rolls(1)
    assert pair.handler.sync(ns).status == 204
    pair.barrier(kinds=["secret"])
    assert [w.rolls for w in (web, api, idle)] == [1, 0, 0]
    assert key.get()["data"] != old


def test_label_edits_roll_nothing_after_a_reinstall_even_across_a_gap(ns, launch, key, proxy):
    (changed, web), (relabelled, api) = consumer(ns, "secret"), consumer(ns, "secret")
    pair = launch.pair(ns, "--watch-timeout=2s", home=HOME, server=proxy.url, in_pod=True)
    recorded(web, api)
    pair.kill()
    key.delete()
    proxy.calls.clear()
    refusals = [Refusal(500)]

    def reads_it(call):
        return call.path.endswith(f"/secrets/{relabelled.name}")

    proxy.rule = lambda call: refusals.pop() if refusals and reads_it(call) else None
    pair.restart()
    wait_for(lambda: sum(map(reads_it, proxy.calls.copy())) == 2, "a second try at a fingerprint")
    pair.exporter.primed()
    pair.barrier(kinds=["secret"])

    relabelled.label({"edited": "while-watched"})
    pair.barrier(kinds=["secret"])
    assert api.rolls == 0

    proxy.rule = lambda call: EXPIRED if call.is_watch and call.path.endswith("secrets") else None
    proxy.cut()
    relabelled.label({"edited": "in-a-gap"})
    changed.edit()
    web.wait_rolls(1)
    pair.settled()
    assert api.rolls == 0


def test_a_rewound_record_is_restored_by_a_handler_that_had_the_old_key(ns, launch, key, receiver):
    config, web = consumer(ns)
    old_hand = launch.handler(ns, home=HOME, in_pod=True)
    old_hand.sync(ns)
    old_record = web.annotations[RECORD]
    key.edit({"key": "another key of enough bytes"})
    config.edit()
    launch.handler(ns, home=HOME, in_pod=True).announce(config)
    launch.exporter(ns, sink=receiver, home=HOME, in_pod=True)

    with closing(Broker([])) as broker:
        receiver.answer = lambda request: broker.deliver(request, old_hand)
        web.annotate({RECORD: old_record})
        wait_noted(web, config)

    assert web.rolls == 1


def test_a_change_that_nobody_saw_under_a_replaced_key_is_reported(ns, launch, key):
    secret, web = consumer(ns, "secret")
    pair = launch.pair(ns, home=HOME, in_pod=True)
    web.wait_recorded()
    pair.kill()
    key.edit({"key": "another key of enough bytes"})
    secret.edit()

    pair.restart()

    assert secret.name in warning(web, "RecordUnverifiable")
    wait_noted(web, secret)
    assert web.rolls == 0
    secret.edit()
    web.wait_rolls(1)


def test_a_useless_key_is_named_and_stops_only_the_followers_of_secrets(ns, launch, key):
    key.ns.secret(key.name, {"key": "short"})
    (_, web), (_, api) = consumer(ns), consumer(ns, "secret")
    handler = launch.handler(ns, home=HOME, in_pod=True)

    answer = handler.sync(ns)

    assert answer.status == 503
    assert handler.wait_log(f"{HOME}/rollcall-key needs an entry `key`")
    assert (bool(web.record), bool(api.record)) == (True, False)
    key.delete()
    wait_for(lambda: handler.sync(ns).status == 204)
    assert api.record
