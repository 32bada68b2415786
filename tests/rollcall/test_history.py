"""What the handler keeps, and `history`, `undo` and `forget` on it."""

import base64
import json
import random
import threading
from contextlib import closing
from pathlib import Path

import click
import pytest

from core.config.settings import Settings
from core.kube import kinds
from core.kube.api import Api
from core.model.history import LABEL
from tests.support import admission, manifests
from tests.support.kubelet import Kubelet
from tests.support.manifests import AUTO
from tests.support.objects import Source
from tests.support.proxy import Proxy, Refusal
from tests.support.waiting import wait_for

FLAGS = ("--history=3", "--healthy-period=0.5s")


@pytest.fixture(scope="module")
def keeping(module_ns, module_launch):
    return module_launch.pair(module_ns, *FLAGS, in_pod=True)


@pytest.fixture
def run(rollcall, cluster, module_ns):
    def run(*args, ns=module_ns, stdin=""):
        where = ["-n", ns, "--rollcall-namespace", ns]
        where += ["--kubeconfig", cluster.environment()["KUBECONFIG"]]
        return rollcall(*args, *where, stdin=stdin)

    return run


@pytest.fixture
def proxy(cluster):
    with closing(Proxy(cluster)) as proxy:
        yield proxy


def asked(proxy):
    """The requests for history. Those for a workload's own revisions select by its labels."""
    calls = (call for call in proxy.calls.copy() if "/controllerrevisions" in call.path)
    return [
        call.method for call in calls if not call.query.get("labelSelector", "").startswith("app")
    ]


def revisions(config):
    selector = f"{LABEL}={config.get()['metadata']['uid']}"
    found = config.ns.list("ControllerRevision", labelSelector=selector)
    return {one["revision"]: one for one in found}


def wait_kept(config, *numbers):
    wait_for(lambda: sorted(revisions(config)) == [*numbers], lambda: [*revisions(config)])


def followed(ns, *args, **options):
    config = ns.configmap(None, *args, **options)
    ns.deployment(uses=[config.use("volume")], annotations=AUTO)
    wait_kept(config, 1)
    return config, f"configmap/{config.name}"


def test_a_bad_change_is_listed_and_undone(module_ns, keeping, run):
    config = module_ns.configmap(data={"key": "good", "same": "x"})
    name = f"configmap/{config.name}"
    with closing(Kubelet(module_ns)):
        app = module_ns.deployment(uses=[config], annotations=AUTO, replicas=1)
        assert run("wait", name, *FLAGS).code == 0
        wait_kept(config, 1)
        assert "but the one that it has" in run("undo", name, "--yes").err
        patch = json.dumps({"data": {"key": "crash", "added": "1"}})
        module_ns.kubectl("patch", name, "-p", patch)
        assert run("wait", name, *FLAGS).code == 1
        wait_kept(config, 1, 2)

        first, second = run("history", name, "--diff", "-o", "json", *FLAGS).json["changes"]
        assert (first["rolls"], first["live"], second["live"]) == ([], False, True)
        assert (second["keys"], second["manager"]) == (["added", "key"], "kubectl-patch")
        assert [one["outcome"] for one in second["rolls"]] == ["failed"]
        assert second["diff"][-2:] == ["-good", "+crash"]

        for answer in ("n\n", ""):
            declined = run("undo", name, stdin=answer)
            assert (declined.code, config.get()["data"]["key"]) == (1, "crash")
        undone = run("undo", name, stdin="y\n")

        assert (undone.code, "-crash\n+good" in undone.out, "Warning" in undone.err) == (
            0,
            True,
            False,
        )
        assert config.get()["data"] == {"key": "good", "same": "x"}
        assert run("undo", name, "--yes", "-o", "json").json["written"] is False
        assert run("wait", name, *FLAGS).code == 0
    wait_kept(config, 1, 2, 3)
    assert "already has" in run("undo", name, "--yes").out
    *_, bad, _ = run("history", name, *FLAGS).out.splitlines()
    assert all(words in bad for words in ("undone", app.name, "exit code 1"))
    last = run("history", name, *FLAGS).out.splitlines()[-1]
    assert all(words in last for words in ("3 (live)", "rollcall-undo", "1 succeeded"))
    assert app.rolls == 2

    config.label({"only": "metadata"})
    config.edit({"key": "fourth"})
    wait_kept(config, 2, 3, 4)
    assert "those kept are 2, 3, 4" in run("undo", name, "--to=1", "--yes").err
    assert run("undo", name, "--to=4", "-o", "json").json["written"] is False
    assert run("undo", name, "--to=2", "--yes", "-o", "json").json["written"] is True
    assert config.get()["data"] == {"key": "crash", "same": "x", "added": "1"}


def undo(run, name, *more):
    ran = run("undo", name, "--yes", *more)
    assert ran.code == 0, ran.err


def test_undo_skips_a_failed_content_and_its_failed_fix(module_ns, keeping, run):
    config = module_ns.configmap(data={"key": "good"})
    with closing(Kubelet(module_ns)):
        app = module_ns.deployment(uses=[config], annotations=AUTO, replicas=1)
        assert run("wait", f"cm/{config.name}", *FLAGS).code == 0
        for rolls in (1, 2, 3):  # more than --history leaves room for
            config.edit({"key": "crash", "attempt": str(rolls)})
            app.wait_rolls(rolls)
            wait_for(lambda: app.record["roll"].get("undo") == "not-asked", lambda: app.record)

        undo(run, f"cm/{config.name}")

    assert config.get()["data"] == {"key": "good"}


def test_ignored_keys_make_no_revision_and_are_not_written_back(module_ns, keeping, run):
    ignoring = {"rollcall/ignore-keys": "stamp"}
    config, name = followed(module_ns, {"key": "good", "stamp": "1"}, annotations=ignoring)
    config.edit({"key": "bad"})
    wait_kept(config, 1, 2)
    config.edit({"stamp": "2"})
    keeping.barrier()

    assert sorted(revisions(config)) == [1, 2]
    undo(run, name)

    assert config.get()["data"] == {"key": "good", "stamp": "2"}


@pytest.mark.parametrize("stripped", ["annotations", "labels"])
def test_a_stripped_revision_keeps_no_later_one_from_being_stored(
    module_ns, keeping, run, stripped
):
    config, name = followed(module_ns)
    newest = revisions(config)[1]["metadata"]["name"]
    module_ns.cluster.patch(
        "ControllerRevision", newest, {"metadata": {stripped: None}}, module_ns.name
    )
    for number, value in enumerate(("second", "third"), 2):
        config.edit({"key": value})
        wait_for(lambda number=number: number in revisions(config))

    undo(run, name)

    assert config.get()["data"] == {"key": "second"}


def test_helm_upgrades_after_an_undo_without_a_conflict(module_ns, keeping, run, tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: shop, version: 1.0.0}")
    manifest = manifests.source("ConfigMap", "charted", {"key": "{{ .Values.key }}"})
    (tmp_path / "templates/config.yaml").write_text(json.dumps(manifest))

    def upgrade(value):
        module_ns.helm("upgrade", "--install", "shop", str(tmp_path), f"--set=key={value}")

    upgrade("good")
    config = Source(module_ns, "ConfigMap", "charted")
    module_ns.deployment(uses=[config], annotations=AUTO)
    wait_kept(config, 1)
    upgrade("bad")
    wait_kept(config, 1, 2)
    undo(run, "cm/charted")
    assert config.get()["data"] == {"key": "good"}

    upgrade("fixed")

    assert config.get()["data"] == {"key": "fixed"}


@pytest.mark.parametrize("how", [("--server-side", "--field-manager=kustomize-controller"), ()])
def test_the_deploy_tool_can_remove_a_key_that_an_undo_restored(module_ns, keeping, run, how):
    config = Source(module_ns, "ConfigMap", module_ns.cluster.unique("applied"))

    def apply(data):
        manifest = json.dumps(manifests.source("ConfigMap", config.name, data))
        module_ns.kubectl("apply", *how, "-f", "-", stdin=manifest)

    apply({"key": "good", "retired": "1"})
    module_ns.deployment(uses=[config], annotations=AUTO)
    wait_kept(config, 1)
    apply({"key": "bad"})
    undo(run, f"cm/{config.name}")
    assert config.get()["data"] == {"key": "good", "retired": "1"}

    apply({"key": "fixed"})

    assert config.get()["data"] == {"key": "fixed"}


def test_a_content_that_is_too_large_is_named_and_not_skipped(module_ns, keeping, run):
    noise = random.Random(0)
    config, name = followed(module_ns)
    blobs = {
        noise.randbytes(8).hex(): base64.b64encode(noise.randbytes(260)).decode()
        for _ in range(4000)
    }
    config.patch({"binaryData": blobs})
    wait_kept(config, 1, 2)
    config.edit({"key": "bad"})
    wait_kept(config, 1, 2, 3)

    ran = run("undo", name, "--yes")

    if ran.code:
        assert "too large to keep" in ran.err
        assert "too large" in wait_for(lambda: config.events(reason="ContentNotKept"))[0]["message"]
    assert config.get()["binaryData"] == blobs
    assert config.get()["data"] == {"key": "bad" if ran.code else "initial"}


def orphan(config):
    config.cluster.delete("ConfigMap", config.name, config.ns.name, propagationPolicy="Orphan")
    wait_for(lambda: not config.cluster.find("ConfigMap", config.name, config.ns.name))


def test_a_config_map_with_history_can_be_deleted_as_an_orphan(module_ns, keeping):
    orphan(followed(module_ns, binaryData={"z": "AAAA", "a": "AAAA"})[0])


def test_what_0_2_0_kept_is_restored_and_continued(module_ns, keeping, run):
    """The handler and `undo` of 0.2.0 wrote that file: two edits, and an undo of the second."""
    text = Path(__file__).with_name("kept_by_0.2.0.json").read_text()
    old = json.loads(text)
    api = Api.connect(Settings(kubeconfig=str(module_ns.cluster.kubeconfig)))
    config = module_ns.configmap("settings", old["data"], binaryData=old["binaryData"])
    for revision in json.loads(text.replace(old["uid"], config.get()["metadata"]["uid"]))[
        "revisions"
    ]:
        api.create(kinds.CONTROLLER_REVISIONS, module_ns.name, revision)  # in the same bytes
    assert "already has" in run("undo", "cm/settings").out
    undo(run, "cm/settings", "--to=2")
    assert config.get()["data"] == {"key": "second", "other": "x", "large": "line\n" * 40000}
    undo(run, "cm/settings", "--to=1")
    assert config.get()["data"] == old["data"]

    app = module_ns.deployment(uses=[config.use("volume")], annotations=AUTO)
    wait_for(
        lambda: app.wait_recorded()["sources"]["configmap/settings"].get("history") == "stored"
    )
    assert max(revisions(config)) == 4
    config.edit({"key": "bad again"})
    wait_for(lambda: 5 in revisions(config))
    undo(run, "cm/settings")

    assert (config.get()["data"], config.get()["binaryData"]) == (old["data"], old["binaryData"])
    orphan(config)


def test_undo_warns_of_a_tool_and_gives_way_to_a_writer(module_ns, keeping, run, monkeypatch):
    config, name = followed(module_ns, annotations={"meta.helm.sh/release-name": "shop"})
    config.edit({"key": "second"})
    monkeypatch.setattr(click, "confirm", lambda *_, **__: config.edit({"key": "theirs"}))

    ran = run("undo", name)

    assert (ran.code, config.get()["data"]) == (1, {"key": "theirs"})
    assert "Helm manages" in ran.err
    assert "someone has written" in ran.err


@pytest.mark.parametrize("field", ["data", "binaryData"])
def test_a_content_near_the_limit_of_1_mib_comes_back_whole(module_ns, keeping, run, field):
    noise = random.Random(0).randbytes(1024 * 1024 - 100)
    letters = '<"\nabc'  # in JSON, more than etcd takes
    text = "".join(letters[byte % len(letters)] for byte in noise)
    value = text if field == "data" else base64.b64encode(noise).decode()
    config, name = followed(module_ns, {"other": "é"})
    config.patch({field: {"large": value}})
    wait_kept(config, 1, 2)
    before = config.get()
    other = {"data": "binaryData", "binaryData": "data"}[field]
    config.patch({field: {"large": None}, other: {"large": "AAAA"}})

    assert run("undo", name, "--yes", "-o", "json").json["revision"] == 2

    after = config.get()
    assert all(after.get(one) == before.get(one) for one in (field, other))


def test_no_workloads_controller_adopts_a_revision(module_ns, keeping):
    everything = [{"key": "none", "operator": "DoesNotExist"}]
    spec = {"selector": {"matchLabels": None, "matchExpressions": everything}}
    config, _ = followed(module_ns)
    greedy = [module_ns.workload(kind, spec=spec) for kind in ("StatefulSet", "DaemonSet")]
    for one in greedy:
        wait_for(lambda one=one: one.get().get("status", {}).get("observedGeneration"))
        one.delete()
    (owner,) = revisions(config)[1]["metadata"]["ownerReferences"]
    assert (owner["kind"], owner["name"]) == ("ConfigMap", config.name)


def test_switching_it_on_stores_each_content_once_and_forget_removes_all(ns, launch, run, proxy):
    config, secret = ns.configmap(), ns.secret()
    apps = [ns.deployment(uses=[config, secret], annotations=AUTO) for _ in range(6)]
    frozen = ns.statefulset(uses=[config], annotations=AUTO | {"rollcall/freeze": "true"})
    stamped = ns.deployment(uses=[config], annotations=AUTO, labels={"stamped": "yes"})
    off = launch.pair(ns, in_pod=True, server=proxy.url)
    for app in (*apps, frozen, stamped):
        app.wait_recorded()
    off.kill()
    assert not asked(proxy)
    assert "runs with --history" in run("undo", f"cm/{config.name}", ns=ns).err

    on = launch.pair(ns, *FLAGS, in_pod=True, server=proxy.url)
    wait_kept(config, 1)
    config.edit()
    for app in (*apps, stamped):
        app.wait_rolls(1)
    wait_kept(config, 1, 2)
    wait_for(lambda: frozen.record.get("pending"))
    on.settled()

    assert len(ns.list("ControllerRevision", labelSelector=LABEL)) == 2
    assert asked(proxy).count("POST") == 2
    info = ns.configmap("reloader-meta-info", {"rollcallFlags": "{}"})
    assert "still installed" in run("forget", "--yes", ns=ns).err
    on.kill()
    info.delete()
    assert (run("forget", ns=ns).code, bool(frozen.record)) == (1, True)

    with admission.stamping(ns, {"stamped": "yes"}):
        ran = run("forget", "--yes", "-o", "json", ns=ns)

    assert (ran.code, ran.json["records"], ran.json["revisions"]) == (1, 7, 2)
    assert ran.json["owed"] == [frozen.subject]
    assert ran.json["failures"] == [
        f"{stamped.subject}: a mutating webhook would restart it on any write"
    ]
    assert not revisions(config)
    assert not any(app.record for app in (*apps, frozen))
    assert [app.rolls for app in (*apps, stamped, frozen)] == [1] * 7 + [0]
    kinds = "deployments,statefulsets,daemonsets,cronjobs,jobs"
    ns.kubectl("annotate", kinds, "--all", "rollcall/record-")  # as docs/cli.md has it
    assert (stamped.record, stamped.rolls) == (None, 1)


def test_a_record_says_stored_only_once_the_content_is(ns, launch, proxy):
    """So neither an outage nor a handler that stops can lose one. Stages need no --history."""
    proxy.rule = lambda call: Refusal(500) if call.path.endswith("/controllerrevisions") else None
    ns.annotate({"rollcall/stages": "1"})
    configs = [ns.configmap() for _ in range(12)]
    apps = [ns.deployment(uses=[config], annotations=AUTO) for config in configs]
    pair = launch.pair(ns, in_pod=True, server=proxy.url)
    for app in apps:
        assert not any("history" in entry for entry in app.wait_recorded()["sources"].values())

    pair.handler.kill()
    proxy.rule = None
    pair.handler.restart()

    for config in configs:
        wait_kept(config, 1)
    pair.settled()


def test_stores_that_hang_hold_no_roll_and_no_other_tenant(ns, make_ns, launch, run, proxy):
    slow, released = make_ns(), threading.Event()

    def rule(call):
        if call.method == "POST" and call.path.endswith(f"{slow}/controllerrevisions"):
            released.wait()

    proxy.rule = rule
    held = [slow.configmap() for _ in range(10)]
    apps = [slow.deployment(uses=[one], annotations=AUTO) for one in held]
    launch.pair([ns, slow], *FLAGS, in_pod=True, server=proxy.url)
    try:
        apps[0].wait_recorded()
        held[0].edit()
        config, name = followed(ns)
        app = ns.track("Deployment", ns.list("Deployment")[0]["metadata"]["name"])
        for rolls, value in enumerate(("good", "bad"), 1):
            config.edit({"key": value})
            wait_for(lambda rolls=rolls: (app.record or {}).get("rolls") == rolls)

        assert run("undo", name, "--yes", ns=ns).code == 0

        assert config.get()["data"] == {"key": "good"}
        apps[0].wait_rolls(1)
        assert not revisions(held[0])
    finally:
        released.set()
    for one in held:
        wait_for(lambda one=one: revisions(one))


def test_a_refused_store_holds_no_roll_and_is_tried_once_for_all_consumers(ns, launch, proxy):
    proxy.rule = lambda call: Refusal(403) if call.path.endswith("/controllerrevisions") else None
    config = ns.configmap()
    apps = [ns.deployment(uses=[config], annotations=AUTO) for _ in range(5)]
    pair = launch.pair(ns, *FLAGS, in_pod=True, server=proxy.url)
    for app in apps:
        app.wait_recorded()

    config.edit()

    for app in apps:
        app.wait_rolls(1)
    pair.settled()
    assert len(asked(proxy)) == 2
    assert "is not kept" in wait_for(lambda: config.events(reason="ContentNotKept"))[0]["message"]
