"""What a release has stored stays readable. Add a sample for each new format; never edit one."""

import hashlib
import hmac
import json

from tests.support.manifests import AUTO

KEY = b"0123456789abcdef0123456789abcdef"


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
    records = [version_1(workload.get()["metadata"]["uid"], ns.name) for workload in workloads]
    pending = {"sources": {"secret/db": "updated"}, "since": 1790000000.0, "last": 1790000000.0}
    records[2]["pending"] = pending | {"reason": "delay", "detail": "", "until": 1790000090.0}
    for workload, record in zip(workloads, records, strict=True):
        workload.annotate({"rollcall/record": json.dumps(record)})
    handler = launch.handler(ns, home=ns, in_pod=True)

    def look_at(workload):
        assert handler.post("dev.rollcall.workload.changed", workload.subject).status == 204
        return workload.rolls, workload.record["rolls"]

    assert look_at(workloads[0]) == (0, 3)
    assert look_at(workloads[2]) == (1, 4)
    secret.edit({"password": "new"})
    assert look_at(workloads[1]) == (1, 4)
