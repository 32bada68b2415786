"""What a release has stored stays readable. Add a sample for each new format; never edit one."""

import copy
import hashlib
import hmac
import json
import time
from contextlib import closing
from pathlib import Path

import pytest

from core.base.hashes import short_hash
from core.model import record as records
from core.model.digests import Key
from tests.support.kubelet import Kubelet
from tests.support.manifests import AUTO
from tests.support.waiting import wait_for

KEY = b"0123456789abcdef0123456789abcdef"

# Release 0.2.0 wrote these records with KEY, after each source's "key" had gone from "old" to its
# `new` value at the time `edited`. Each workload is named for what that change did to it.
# The revisions are what it kept of one more ConfigMap, whose last content was "live".
STORED = json.loads(Path(__file__).with_name("stored-0.2.0.json").read_text())


def framed(*pieces):
    return b"".join(len(piece).to_bytes(8, "big") + piece for piece in pieces)


def keyed(*pieces):
    return hmac.new(KEY, framed(*pieces), "sha256").hexdigest()


def version_1(uid, namespace):
    """Made by the description in docs/record.md, with none of Rollcall's code."""
    plain = hashlib.sha256(framed(b"a", b"1", b"b", b"2")).hexdigest()
    secret = keyed(b"content", f"secret/{namespace}/db".encode(), b"password", b"old")
    return {
        "v": 1,
        "uid": uid,
        "serial": 1790000000000,
        "sources": {
            "configmap/app": {"rv": "1", "digest": f"sha256:{plain}", "adopted": "1"},
            "secret/db": {"rv": "1", "digest": f"hmac-sha256:{keyed(b'key id')[:8]}:{secret}"},
        },
        "rolls": 3,
        "recent": [1790000000.0],
        "before": "3f1c9a0be2d4",
    }


def test_version_1_rolls_nothing_and_still_shows_a_change(ns, launch):
    ns.secret("rollcall-key", {"key": KEY})
    config, secret = ns.configmap("app", {"b": "2", "a": "1"}), ns.secret("db", {"password": "old"})
    workloads = [ns.deployment(uses=[config, secret], annotations=AUTO) for _ in range(3)]
    stored = [version_1(workload.get()["metadata"]["uid"], ns.name) for workload in workloads]
    pending = {"sources": {"secret/db": "updated"}, "since": 1790000000.0, "last": 1790000000.0}
    stored[2]["pending"] = pending | {"reason": "delay", "detail": "", "until": 1790000090.0}
    for workload, record in zip(workloads, stored, strict=True):
        workload.annotate({"rollcall/record": json.dumps(record)})
    handler = launch.handler(ns, home=ns, in_pod=True)

    def look_at(workload):
        assert handler.post("dev.rollcall.workload.changed", workload.subject).status == 204
        return workload.rolls, workload.record["rolls"]

    assert look_at(workloads[0]) == (0, 3)
    assert look_at(workloads[2]) == (1, 4)
    secret.edit({"password": "new"})
    assert look_at(workloads[1]) == (1, 4)


def compact(record):
    return json.dumps(record, separators=(",", ":"))


@pytest.mark.parametrize("name", STORED["workloads"])
def test_a_record_of_0_2_0_opens_whole(name):
    stored = STORED["workloads"][name]["record"]

    opened = records.read(compact(stored), stored["uid"])

    written, stored = json.loads(records.write(opened)), copy.deepcopy(stored)
    # What 0.2.0 knew of the pods' contents has moved into the entries.
    if carried_at := stored.pop("carried_at", 0):
        del stored["carrier"]
        assert {entry.since for entry in opened.sources.values()} == {carried_at - 45}
    for owed in filter(None, map(stored.get, ("pending", "notified"))):
        for label, before in owed.pop("before", {}).items():
            assert opened.sources[label].earlier[0].content == before["digest"][-12:]
    # Each entry now says for itself whether its content is kept.
    stored.pop("history", None)
    for label, entry in stored.pop("sources").items():
        assert entry.items() <= written["sources"][label].items()
    assert stored.items() <= written.items()


@pytest.mark.parametrize("name", STORED["workloads"])
def test_a_seal_of_0_2_0_holds_for_that_very_record(name):
    stored, key = STORED["workloads"][name]["record"], Key(KEY)

    def is_sealed(**changes):
        return records.is_sealed(records.read_any(compact(stored | changes)), key)

    assert is_sealed()
    assert not is_sealed(rolls=99)
    assert not is_sealed(rolls=99, timed=True, old_text=compact(stored))


def transplanted(record, metadata, versions, edited):
    """The record as 0.2.0 would have written it here: with this cluster's ids, times and seal."""
    shift, now = edited - STORED["edited"], time.time()

    def moved(text):
        is_time = float(text) >= STORED["edited"]
        return round(min(float(text) + shift, now), 3) if is_time else float(text)

    record = json.loads(compact(record), parse_float=moved)
    record |= {"uid": metadata["uid"], "serial": int(now * 1000)}
    for label, entry in record["sources"].items():
        entry["rv"] = versions[label]
    if "roll" in record:
        record["roll"]["generation"] = metadata["generation"] + 1
    unsealed = {field: value for field, value in record.items() if field != "seal"}
    return compact(record | {"seal": keyed(b"record", compact(unsealed).encode())[:24]})


def as_0_2_0_left_it(ns):
    """Start the pods on the old contents, edit those, and make the writes that 0.2.0 made."""
    ns.secret("rollcall-key", {"key": KEY})
    sources, workloads = {}, {}
    for label, stored in STORED["sources"].items():
        kind, name = label.split("/")
        sources[label] = getattr(ns, kind)(name, {"key": "old"}, annotations=stored["annotations"])
    for name, stored in STORED["workloads"].items():
        uses = [sources[label] for label in stored["record"]["sources"]]
        workloads[name] = ns.deployment(
            name, uses=uses, annotations=stored["annotations"], replicas=1
        )
    wait_for(lambda: all(one.get()["status"].get("readyReplicas") for one in workloads.values()))

    edited = time.time()
    versions = {
        label: sources[label].edit({"key": stored["new"]})["metadata"]["resourceVersion"]
        for label, stored in STORED["sources"].items()
    }
    for name, stored in STORED["workloads"].items():
        text = transplanted(stored["record"], workloads[name].get()["metadata"], versions, edited)
        template = {"spec": {"containers": [stored["container"]]}}
        patch = {"metadata": {"annotations": {"rollcall/record": text}}}
        workloads[name].patch(patch | {"spec": {"template": template}}, type="strategic")
    return sources, workloads


def test_an_upgrade_from_0_2_0_rolls_nothing_and_loses_nothing_owed(make_ns, launch):
    ns = make_ns(STORED["namespace"])  # A Secret's digest covers its namespace.
    with closing(Kubelet(ns)):
        sources, workloads = as_0_2_0_left_it(ns)
        before = {name: one.rolls for name, one in workloads.items()}

        def rolled():
            return {name for name, one in workloads.items() if one.rolls != before[name]}

        pair = launch.pair(ns, home=ns, in_pod=True)
        for one in workloads.values():
            assert pair.handler.post("dev.rollcall.workload.changed", one.subject).status == 204
        canary = ns.deployment(uses=[config := ns.configmap()], annotations=AUTO)
        canary.wait_recorded()
        config.edit()
        canary.wait_rolls(1)

        assert rolled() == set()
        assert workloads["deferred"].record["pending"]["reason"] == "stage"
        assert workloads["halted"].record["pending"]["reason"] == "halted"
        assert workloads["notified"].record["notified"]["sources"] == {
            "configmap/notified": "updated"
        }

        sources["secret/rolled"].edit()
        sources["configmap/carried"].edit()
        resumed = launch.command("resume", "configmap/halted", "-n", ns, home=ns.name)

        assert resumed.returncode == 0, resumed
        for name in ("rolled", "carried", "halted"):
            workloads[name].wait_rolls(before[name] + 1)
        assert rolled() == {"rolled", "carried", "halted"}


def test_contents_that_0_2_0_kept_can_be_restored(ns, launch):
    config = ns.configmap("kept", {"key": "live"})
    uid = config.get()["metadata"]["uid"]
    for stored in STORED["revisions"]:
        old_uid = stored["metadata"]["ownerReferences"][0]["uid"]
        text = json.dumps(stored).replace(old_uid, uid)
        text = text.replace(short_hash(old_uid)[:8], short_hash(uid)[:8])
        ns.create({"apiVersion": "apps/v1", "kind": "ControllerRevision"} | json.loads(text))

    def undo(*flags):
        done = launch.command("undo", "configmap/kept", "-n", ns, "--yes", *flags)
        assert done.returncode == 0, done
        return config.get()["data"], config.get().get("binaryData")

    assert undo() == ({"key": "x" * 140_000}, None)  # One this large is stored compressed.
    assert undo("--to=2") == ({"key": "second"}, {"blob": "AP8="})
    assert undo("--to=1") == ({"key": "first"}, None)
