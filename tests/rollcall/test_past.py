"""`rollcall history` with no source says what restarted, when and why."""

import json

from core.model import past, record
from tests.support.manifests import AUTO, Use
from tests.support.offline import Offline
from tests.support.waiting import next_second, wait_for


def test_it_lists_rolls_and_undos_with_their_writers_and_no_value(ns, launch):
    launch.pair(ns, "--history=3")
    config, secret = ns.configmap("app"), ns.secret("db")
    web = ns.deployment("web", uses=[config, secret], annotations=AUTO)
    web.wait_recorded()
    applied = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}}
    applied = json.dumps(applied | {"stringData": {"key": "hunter2"}})
    next_second()
    ns.kubectl("apply", "--server-side", "--field-manager=writer-0", "-f-", stdin=applied)
    web.wait_rolls(1)
    ns.kubectl("patch", "cm/app", "-p", '{"data":{"key":"hunter2"}}', "--field-manager=writer-1")
    web.wait_rolls(2)
    wait_for(lambda: web.record["sources"]["configmap/app"].get("history"))
    assert launch.command("undo", "cm/app", "-n", ns, "--yes").returncode == 0
    web.wait_rolls(3)

    def history(*args):
        ran = launch.command("history", *args)
        assert (ran.returncode, "hunter2" in ran.stdout) == (0, False), ran
        return ran.stdout

    assert [line.split()[1:] for line in history("-n", ns).splitlines()[1:]] == [
        ["deployment/web", "roll", "secret/db", "key", "writer-0", "succeeded"],
        ["deployment/web", "roll", "configmap/app", "key", "writer-1", "succeeded"],
        ["deployment/web", "undo", "configmap/app", "key", "rollcall-undo", "succeeded"],
    ]
    everywhere = json.loads(history("-A", "--since=1h", "-o", "json"))["rolls"]
    first, _, _ = (one for one in everywhere if one["namespace"] == ns.name)
    assert first["changes"] == [{"source": "secret/db", "keys": ["key"], "manager": "writer-0"}]
    assert history("deploy/web", "-n", ns, "--since=2200-01-01T00:00:00Z") == ""
    assert "neither a duration" in launch.command("history", "--since=last night").stderr


def test_the_last_ten_are_kept_and_fewer_if_they_are_long():
    for key, kept in (("k", 10), ("k" * 250, 4)):
        web = Offline("--flap-limit=100/1s", uses=[Use("ConfigMap", "app")], annotations=AUTO)
        for number in range(15):
            web.put("ConfigMap", "app", {f"{key}{each}": str(number) for each in range(9)})
            web.now += 1
            web.look()

        rolls = past.rolls_in(record.read_any(web.workload.record_text))
        assert [int(web.now) - roll.at for roll in rolls] == list(reversed(range(kept)))
