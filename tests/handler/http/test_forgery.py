"""An event with no good signature only says where to look, and is told no names."""

import json
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core.cloudevents.signatures import Signature, Signed
from core.config.settings import Settings
from core.kube import kinds
from core.model.digests import Key
from core.model.workload import project
from tests.handler.http.events import SEEDED, look_at, recorded_consumer
from tests.support.manifests import AUTO
from tests.support.objects import RECORD
from tests.support.proxy import Proxy, Refusal
from tests.support.waiting import wait_for

UPDATED, CHANGED = "dev.rollcall.configmap.updated", "dev.rollcall.workload.changed"
STRANGERS_KEY = Key(b"not the key of this cluster")


def state(workload):
    """Takes only the `view` role. The controller's write of the revision must be over."""

    def observed():
        found = workload.get()
        return (
            found["status"].get("observedGeneration") == found["metadata"]["generation"] and found
        )

    wait_for(lambda: "deployment.kubernetes.io/revision" in workload.annotations)
    return project(kinds.DEPLOYMENT, wait_for(observed), Settings()).state_id


def hint(workload, source, seen=(), **fields):
    seen = {"version": source.get()["metadata"]["resourceVersion"], **dict(seen)}
    sources = {f"{source.kind.lower()}/{source.name}": seen}
    return {"workload": workload.subject, "state": state(workload), "sources": sources, **fields}


class Case:
    """A source and a consumer in one of the situations in which a lie would do harm."""

    def __init__(self, handler, ns, situation):
        self.handler, self.situation = handler, situation
        name = ns.cluster.unique("source")
        stages = {"rollcall/stages": "1", "rollcall/bake": "1h"} if situation == "staged" else None
        self.source = ns.configmap(name, {"hidden-key": "old"}, annotations=stages)
        frozen = {"rollcall/freeze": "true"} if situation == "frozen" else {}
        self.workloads = [
            ns.deployment(f"hidden-{name}-{n}", uses=[self.source], annotations=AUTO | frozen)
            for n in range(2 if stages else 1)
        ]
        for workload in self.workloads if situation != "unrecorded" else ():
            state(workload)
            look_at(handler, workload)
        if situation == "relabelled":
            self.source.label({"team": "a"})
        elif situation in ("edited", "frozen", "staged"):
            self.source.edit({"hidden-key": "new"})

    def lies(self, seen, fields):
        others = [workload.subject for workload in self.workloads]
        seen = seen | ({"turn": {"mayRoll": True, "unwritable": others}} if "turn" in seen else {})
        consumers = [hint(workload, self.source, seen, **fields) for workload in self.workloads]
        for consumer, workload in zip(consumers, self.workloads, strict=True):
            if "baseline" in fields:
                uid = workload.get()["metadata"]["uid"]
                entries = {
                    label: {"rv": "1", "digest": "sha256:0"} for label in consumer["sources"]
                }
                record = {"v": 1, "uid": uid, "serial": 2**50, "rolls": 77, "sources": entries}
                consumer["baseline"] = json.dumps(record)
        return consumers

    def end(self):
        """What became of the consumers, without what differs from one case to the next."""
        ended = []
        for workload in self.workloads:
            record = workload.record or {}
            waits_for = record.get("pending", {}).get("reason", "")
            warnings = sorted(event["reason"] for event in workload.events(type="Warning"))
            ended.append(
                (workload.rolls, bool(record), record.get("rolls", 0), waits_for, warnings)
            )
            workload.delete()
        return sorted(ended)


def false_signature(how, key, event):
    if how == "none":
        return {}
    good_for_another = Signature.of(event._replace(data=None), key, time.time())
    by_stranger = Signature.of(event, STRANGERS_KEY, time.time())
    forms = {
        "of other data": good_for_another,
        "by another key": by_stranger,
        "in the key's name": by_stranger._replace(key_id=key.id),
        "noise": f"{key.id}.é",
    }
    return {"rollcallsig": str(forms[how])}


SITUATIONS = ["unchanged", "unrecorded", "relabelled", "edited", "frozen", "staged"]
FLAGS = ("adoptedLate", "carried", "deployedBetween", "onlyOtherKeys", "turn")
SEEN = st.fixed_dictionaries(
    {}, optional={"change": st.just("updated")} | {name: st.just(True) for name in FLAGS}
)
FIELDS = st.fixed_dictionaries(
    {},
    optional={name: st.just(True) for name in ("onlyPods", "contested", "admitted", "baseline")},
)
JUNK = st.sampled_from([[], 7, "text", [{"workload": "../.."}], [{"workload": 1}] * 501])
SIGNATURES = ["none", "of other data", "by another key", "in the key's name", "noise"]


@pytest.mark.parametrize("situation", SITUATIONS)
def test_whatever_it_says_of_consumers_the_cluster_ends_as_without_and_no_name_is_told(
    open_handler, open_ns, situation
):
    def ending(consumers_of=None, signature="none", query="", structured=False):
        case = Case(open_handler, open_ns, situation)
        data = {"consumers": consumers_of(case)} if consumers_of else None
        event = Signed(str(uuid.uuid4()), UPDATED, case.source.subject, data)
        extension = false_signature(signature, open_handler.key(), event)
        options = {"id": event.id, "structured": structured, "sign": False, **extension}
        for asked in ("dry-run", query):
            answer = open_handler.post(*event[1:], query=asked, **options)
            assert answer.status in (200, 204), answer.data
            assert not re.search(rf"hidden|{open_ns}|source-\d", answer.data.decode())
        return case.end()

    expected = ending()
    # Each of these changes how some situation ends, if it is believed.
    lie = {"change": "updated"} | dict.fromkeys(FLAGS[:2], True)
    assert (
        ending(lambda case: case.lies(lie if situation != "staged" else {"turn": 1}, {}))
        == expected
    )

    @settings(SEEDED, max_examples=max(SEEDED.max_examples // 50, 3))
    @given(
        JUNK | st.tuples(SEEN, FIELDS),
        st.sampled_from(SIGNATURES),
        st.sampled_from(["", "report", "report&sealed"]),
        st.booleans(),
    )
    def check(said, signature, query, structured):
        def consumers_of(case):
            return case.lies(*said) if isinstance(said, tuple) else said

        assert ending(consumers_of, signature, query, structured) == expected

    check()


@pytest.mark.parametrize("sign", [True, False])
def test_that_a_deploy_carries_a_change_is_believed_only_if_signed(open_handler, open_ns, sign):
    config = open_ns.configmap()
    workload = recorded_consumer(open_handler, config)
    config.edit()
    data = {"consumers": [hint(workload, config, {"carried": True})]}

    assert open_handler.post(UPDATED, config.subject, data, sign=sign).status == 204

    assert workload.rolls == (0 if sign else 1)


def test_a_failure_names_nothing_and_the_log_has_its_cause(open_handler, open_ns):
    config = open_ns.configmap()
    # Its annotations have no room left for a record, so the API server refuses the patch.
    full = open_ns.deployment(uses=[config], annotations=AUTO | {"filler": "x" * (2**18 - 100)})

    refused, told = (open_handler.announce(config, sign=sign) for sign in (False, True))
    full.delete()

    assert (refused.status, told.status) == (503, 503)
    assert refused.json() == {"error": "1 of the workloads failed; the handler's log has the cause"}
    assert full.subject in told.json()["error"]
    assert "Too long" in open_handler.wait_log(full.subject)


@pytest.mark.parametrize("replay", ["copy", "old"])
def test_a_replay_passes_no_freeze_and_is_told_no_names(ns, launch, replay):
    handler, config = launch.handler(ns, in_pod=True), ns.configmap()
    workload = recorded_consumer(handler, config)
    version = ns.cluster.get("Namespace", ns.name)["metadata"]["resourceVersion"]
    data = {"consumers": [hint(workload, config, namespaceVersion=version)]}
    event = Signed("1", CHANGED, workload.subject, data)
    signature = Signature.of(event, handler.key(), time.time() - (3600 if replay == "old" else 0))
    options = {"id": "1", "rollcallsig": str(signature), "sign": False, "query": "report"}
    if replay == "copy":
        assert handler.post(*event[1:], **options).json()["workloads"][0]["action"] == "unchanged"

    ns.annotate({"rollcall/freeze": "true"})
    config.edit()
    report = handler.post(*event[1:], **options).json()

    assert (report["counts"], report["workloads"], workload.rolls) == ({"deferred": 1}, [], 0)


def test_false_key_ids_share_their_reads_and_do_not_hide_a_new_key(ns, make_ns, launch):
    home = make_ns()
    with closing(Proxy(ns.cluster)) as proxy:
        handler = launch.handler(ns, home=home, server=proxy.url, in_pod=True)
        workload = recorded_consumer(handler, ns.configmap())

        def forged(number):
            signature = f"{number:08x}.1.{'0' * 64}"
            return handler.post(CHANGED, "elsewhere/deployment/a", rollcallsig=signature).status

        proxy.calls.clear()
        began = time.monotonic()
        with ThreadPoolExecutor(20) as pool:
            flood = pool.map(forged, range(60))
            ns.cluster.delete("Secret", "rollcall-key", home.name)
            assert look_at(handler, workload)["action"] == "unchanged"  # signed with a new key
            assert set(flood) == {204}
        reads = [call for call in proxy.calls if call.path.endswith("/rollcall-key")]
        assert len(reads) <= 1 + 2 * (time.monotonic() - began)

        proxy.rule = lambda call: Refusal(500) if call.path.endswith("/rollcall-key") else None
        assert forged(0) == 503, "a true event must be sent again, not taken for a stranger's"


@pytest.mark.parametrize("in_pod", [False, True])
def test_run_on_loopback_answers_in_full_unless_a_sidecar_could_reach_it(ns, launch, in_pod):
    workload = ns.deployment(uses=[ns.configmap()], annotations=AUTO)

    report = launch.run(ns, in_pod=in_pod).sync(ns, query="dry-run", sign=False).json()

    assert sum(report["counts"].values()) == 1
    assert [line["workload"] for line in report["workloads"]] == [workload.subject] * (not in_pod)


def test_not_even_a_signed_event_widens_what_rollcall_may_touch(open_handler, open_ns, ns):
    def action(workload, source):
        lie = hint(workload, source, {"change": "updated", "adoptedLate": True})
        lie["sources"]["secret/../../rollcall-key"] = {"version": "1", "change": "updated"}
        return look_at(open_handler, workload, lie)["action"]

    config, outside = open_ns.configmap(), ns.configmap()
    not_opted_in = open_ns.deployment(uses=[config])
    out_of_scope = ns.deployment(uses=[outside], annotations=AUTO)
    follower = recorded_consumer(open_handler, config)
    record = follower.annotations[RECORD]

    assert (action(not_opted_in, config), not_opted_in.record) == ("skipped", None)
    assert (action(out_of_scope, outside), out_of_scope.record) == ("skipped", None)
    assert action(follower, open_ns.secret()) == "unchanged"
    assert follower.annotations[RECORD] == record
