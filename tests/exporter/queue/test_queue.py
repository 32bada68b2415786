"""What the exporter sends, and when: its cache and queue alone, on a clock that the test moves."""

import itertools
import json
import math

import msgspec
import pytest

from core.cloudevents import events
from core.cloudevents.events import Answer
from core.config.settings import Settings
from core.kube import kinds
from core.kube.api import JSON
from core.model import record
from core.model.record import Entry, Pending, Record
from core.model.workload import project
from core.pacing import holds
from exporter.cache.index import Index
from exporter.cache.observations import Observation
from exporter.queue import settle
from exporter.queue.workqueue import WorkQueue
from exporter.watching.feeds import sources
from exporter.watching.feeds.base import Arrival
from tests.support import manifests
from tests.support.manifests import AUTO, Use

START = 1_800_000_000.0


class Exporter:
    """A source is `namespace/name`, and each workload follows one."""

    def __init__(self, wakes=False, **options):
        self.settings = Settings(**{"quiet_period": 0, **options})
        self.queue = WorkQueue(Index(self.settings), wakes)
        self.now = START
        self.versions, self._numbers = {}, itertools.count(1)

    def write(self, source, annotations=None, **data):
        namespace, name = source.split("/")
        version = self.versions[source] = str(next(self._numbers))
        metadata = {"namespace": namespace, "name": name, "resourceVersion": version}
        metadata["annotations"] = annotations
        text = json.dumps({"metadata": metadata, "data": data}).encode()
        ref, _, kept = sources.read_source("configmap", msgspec.Raw(text), JSON, self.settings)
        arrival = Arrival(Observation(self.now, version), -math.inf)
        sources.put(self.queue, ref, arrival, kept)
        self.queue.review(self.now)

    def put(self, name, source, annotations=(), key=None, at=None, recorded=True, **fields):
        """With a record of the source's version `at`, by default its latest."""
        namespace, config = source.split("/")
        use = Use("ConfigMap", config, "env", key) if key else Use("ConfigMap", config)
        found = manifests.workload("Deployment", name, uses=[use])
        live_since = fields.pop("live_since", 0)
        keys = fields.pop("recorded_keys", (key,) if key else None)
        entry = Entry(at or self.versions[source], "sha256:0", keys)
        written = Record(1, name, next(self._numbers), {f"configmap/{config}": entry}, **fields)
        annotations = AUTO | dict(annotations)
        annotations |= {record.ANNOTATION: record.write(written)} if recorded else {}
        found["metadata"] |= {"namespace": namespace, "uid": name, "annotations": annotations}
        found["metadata"] |= {"resourceVersion": str(next(self._numbers))}
        workload = project(kinds.DEPLOYMENT, found, self.settings)
        self.queue.index.put_workload(workload, self.now, live_since)
        self.queue.review(self.now)

    def settled(self, source, count=1, **options):
        self.write(source, key="first")
        names = [f"{source.split('/')[1]}-{number}" for number in range(count)]
        for name in names:
            self.put(name, source, **options)
        return names

    def send(self, after=0, status=202):
        """All that is due, to a Broker. With no status, nothing is answered."""
        self.now += after
        sent = []
        while announcement := self.queue.take(self.now):
            sent.append(announcement.event)
            if status:
                self.queue.answered(announcement, Answer("", status), self.now)
        return sent


def subjects(sent):
    return [event.subject for event in sent]


def test_a_large_fan_out_waits_in_the_exporter_where_others_pass_it():
    exporter = Exporter()
    exporter.settled("big/config", 450)
    exporter.settled("small/config")
    exporter.write("big/config", key="new")
    first = exporter.send()
    exporter.write("small/config", key="new")

    assert subjects(first) == ["big/config"] * 2
    assert subjects(exporter.send()) == ["small/config"]

    for hint in first[0].data.consumers:
        exporter.put(hint.workload.split("/")[2], "big/config")
    assert subjects(exporter.send()) == ["big/config"]


def test_nothing_is_repeated_while_records_keep_arriving():
    exporter = Exporter()
    *names, last = exporter.settled("slow/config", 10)
    exporter.write("slow/config", key="new")
    exporter.send()

    for name in names:
        assert exporter.send(after=1.5) == []
        exporter.put(name, "slow/config")

    [repeat] = exporter.send(after=2)
    assert [hint.workload for hint in repeat.data.consumers] == [f"slow/deployment/{last}"]


def test_unanswered_posts_leave_one_for_each_other_namespace():
    exporter = Exporter(concurrency=2)
    configs = ["slow/a", "slow/b", "slow/c", "other/a"]
    for config in configs:
        exporter.settled(config)
    for config in configs[:3]:
        exporter.write(config, key="new")
    assert subjects(exporter.send(status=None)) == ["slow/a", "slow/b"]
    exporter.write("other/a", key="new")

    assert exporter.now < exporter.queue.next_due() < exporter.now + 1
    assert subjects(exporter.send(after=10, status=None)) == ["other/a"]


def test_a_roll_that_has_come_due_goes_before_adoptions():
    exporter = Exporter()
    exporter.write("shop/config")
    for number in range(450):
        exporter.put(f"new-{number}", "shop/config", recorded=False)
    delayed(exporter)
    exporter.now += 10

    assert exporter.send()[0].subject == "shop/deployment/web"


def delayed(exporter):
    hold = (holds.DELAY, "its sources must be quiet for 10s", START + 10)
    pending = Pending({"configmap/config": "updated"}, START, START, *hold)
    exporter.put("web", "shop/config", {"rollcall/delay": "10s"}, pending=pending)


@pytest.mark.parametrize(("forward_all", "count"), [(False, 1), (True, 20)])
def test_a_burst_is_one_event_unless_each_source_is_asked_for(forward_all, count):
    exporter = Exporter(forward_all=forward_all)
    configs = [f"shop/config{number}" for number in range(20)]
    for config in configs:
        exporter.settled(config)
    exporter.send(status=204)
    for config in configs:
        exporter.write(config, key="new")

    sent = exporter.send(status=204)

    assert len(sent) == count
    assert sum(len(event.data.consumers) for event in sent) == 20
    assert (sent[0].type == events.NAMESPACE_SYNC) is not forward_all


def test_a_wait_grows_no_longer_when_the_wall_clock_goes_back():
    exporter = Exporter()
    exporter.write("shop/config")
    delayed(exporter)
    exporter.now += 1
    exporter.queue.note_wall_clock(exporter.now - 3600, exporter.now)

    assert exporter.send(after=8) == []
    assert subjects(exporter.send(after=1)) == ["shop/deployment/web"]


def test_a_recorded_time_comes_when_the_wall_clock_is_set_past_it():
    exporter = Exporter()
    exporter.write("shop/config")
    delayed(exporter)
    exporter.queue.note_wall_clock(exporter.now + 3600, exporter.now)

    assert subjects(exporter.send()) == ["shop/deployment/web"]


def test_the_handler_is_woken_once_when_a_quiet_period_begins():
    exporter = Exporter(wakes=True, quiet_period=2)
    exporter.settled("shop/config")
    exporter.write("shop/config", key="first")
    exporter.write("shop/unfollowed", key="new")
    assert exporter.send(after=60) == []

    exporter.write("shop/config", key="new")
    assert [event.type for event in exporter.send()] == [events.WAKE]
    exporter.write("shop/config", key="newer")
    assert exporter.send(after=1) == []
    assert subjects(exporter.send(after=1)) == ["shop/config"]


def test_an_undo_has_no_quiet_period_but_the_next_change_has():
    exporter, marks = Exporter(quiet_period=2), {"rollcall/rejected-cause": "a pod crashed"}
    exporter.settled("shop/config")

    exporter.write("shop/config", marks, key="good")
    assert subjects(exporter.send()) == ["shop/config"]

    exporter.write("shop/config", marks, key="corrected")
    assert exporter.send(after=1) == []
    assert subjects(exporter.send(after=1)) == ["shop/config"]


def test_a_source_that_is_rewritten_all_the_time_rolls_and_settles():
    exporter = Exporter(quiet_period=2)
    [name] = exporter.settled("shop/config")
    exporter.write("shop/config", key="new")
    exporter.write("shop/config", key="new")
    [event] = exporter.send(after=2)
    assert not event.data.consumers[0].quiet  # or the handler would wait for the writes to stop

    exporter.write("shop/config", key="new")
    read_by_the_handler = exporter.versions["shop/config"]
    for _ in range(100):
        exporter.write("shop/config", key="new")
    exporter.put(name, "shop/config", at=read_by_the_handler)

    assert exporter.queue.unsettled == 0


def tracking(**options):
    exporter = Exporter(track_keys=True, **options)
    exporter.write("shop/config", a="1", b="1", c="1")
    exporter.put("web", "shop/config", key="a")
    exporter.write("shop/config", a="1", b="1", c="1")  # in place of the read after a start
    return exporter


def test_an_untracked_key_sends_nothing_and_a_tracked_one_does():
    exporter = tracking()
    for value in "234":
        exporter.write("shop/config", a="1", b=value)
        assert exporter.send() == []

    exporter.write("shop/config", a="2", b="4")
    exporter.write("shop/config", a="2", b="5")

    [event] = exporter.send()
    assert event.data.consumers[0].sources["configmap/config"].change == "updated"


@pytest.mark.parametrize("edits_it_again", [False, True])
def test_a_key_that_comes_to_be_followed_counts_only_from_then(edits_it_again):
    exporter = tracking()
    recorded = exporter.versions["shop/config"]
    exporter.write("shop/config", a="1", b="2", c="1")
    exporter.put("web", "shop/config", key="b", at=recorded, recorded_keys=("a",))
    if edits_it_again:
        exporter.write("shop/config", a="1", b="3", c="1")
        exporter.write("shop/config", a="1", b="3", c="2")

    [event] = exporter.send()

    assert event.data.consumers[0].sources["configmap/config"].only_other_keys is not edits_it_again


def test_a_list_does_not_show_that_a_key_was_edited_before_it_came_to_be_followed():
    exporter = tracking()
    recorded = exporter.versions["shop/config"]
    exporter.write("shop/config", a="1", b="2", c="1")
    exporter.put("web", "shop/config", key="b", at=recorded, recorded_keys=("a",), live_since=None)

    [event] = exporter.send()

    seen = event.data.consumers[0].sources["configmap/config"]
    assert (seen.only_other_keys, seen.change) == (False, "updated")


def test_a_record_is_reviewed_without_all_others_that_wait_for_the_same_workload(monkeypatch):
    exporter = Exporter()
    hold = (holds.AFTER, "deployment/db must have rolled and be healthy first")
    pending = Pending({"configmap/config": "updated"}, START, START, *hold)
    exporter.write("shop/config")
    exporter.put("db", "shop/config", pending=pending)
    after = {"annotations": {"rollcall/after": "deployment/db"}, "pending": pending}
    names = [f"web-{number}" for number in range(20)]
    for name in names:
        exporter.put(name, "shop/config", **after)
    reviewed, assess = [], settle.assess

    def counted(facts, now):
        reviewed.append(facts.consumer.workload.key.name)
        return assess(facts, now)

    monkeypatch.setattr(settle, "assess", counted)
    exporter.put("web-0", "shop/config", **after)
    assert reviewed == ["web-0"]
    exporter.put("db", "shop/config")
    assert set(reviewed) == {"db", *names}
