"""`wait`, `status`, `explain`, `restart` and `resume` beside a running Rollcall.

The pods are a stand-in kubelet's.
"""

import os
import pty
import select
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from tests.rollcall.users import WORKLOADS, grant, user
from tests.support.cluster import ROOT
from tests.support.kubelet import Kubelet
from tests.support.manifests import AUTO
from tests.support.waiting import wait_for

QUICK = ("--healthy-period=0.5s", "--bake=0.5s")
STAGES = {"rollcall/stages": "1,50%"}
FROZEN = {"rollcall/freeze": "true"}


@pytest.fixture(scope="module")
def world(cluster, module_ns, module_launch):
    """Its Rollcall may not evict."""
    home = cluster.unique("home")
    account = module_launch.accounts(home, {}).handler
    env = {"RELOADER_NAMESPACE": home}
    with closing(Kubelet(module_ns)) as kubelet:
        pair = module_launch.pair(module_ns, *QUICK, home=home, env=env, in_pod=True)
        wait_for(lambda: cluster.find("ConfigMap", "reloader-meta-info", home))
        yield SimpleNamespace(ns=module_ns, home=home, account=account, pair=pair, kubelet=kubelet)
        pair.kill()


@pytest.fixture
def run(rollcall, world, cluster):
    def run(*args, kubeconfig=None):
        words = [label(arg) if hasattr(arg, "kind") else arg for arg in args]
        words += ["--timeout=45s"] * (args[0] == "wait" and "--timeout" not in str(args))
        where = ["-n", world.ns, "--rollcall-namespace", world.home]
        kubeconfig = kubeconfig or cluster.environment()["KUBECONFIG"]
        return rollcall(*words, *where, "--kubeconfig", kubeconfig)

    return run


@pytest.fixture
def fleet(world, run):
    def fleet(source, *annotations, kind="Deployment", replicas=1):
        stem = world.ns.cluster.unique("app")
        apps = [
            world.ns.workload(
                kind, f"{stem}-{n}", uses=[source], replicas=replicas, annotations=AUTO | own
            )
            for n, own in enumerate(annotations)
        ]
        assert run("wait", source).code == 0
        assert all(app.record and app.get()["status"]["availableReplicas"] for app in apps)
        return apps

    return fleet


def label(handle):
    return f"{handle.kind.lower()}/{handle.name}"


def status(run, app, **who):
    return run("status", app, "-o", "json", **who).json["consumers"][0]


def running(world, app, source):
    """What its pods were started with, but for those that are shutting down."""
    pods = [pod["metadata"] for pod in app.pods() if "deletionTimestamp" not in pod["metadata"]]
    return [world.kubelet.started_with[pod["uid"]][label(source)]["key"] for pod in pods]


@contextmanager
def stopped(program):
    """It does nothing, so the command sees the cluster as it is straight after an edit."""
    os.killpg(program.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.killpg(program.pid, signal.SIGCONT)


def test_a_bad_change_is_halted_shown_and_corrected(world, run, fleet):
    config = world.ns.configmap(annotations=STAGES)
    *rest, canary = apps = fleet(config, {}, {}, {}, {"rollcall/canary": "true"})
    idle = world.ns.deployment(uses=[config], annotations=AUTO)
    idle.wait_recorded()
    ahead = run("explain", config, "-o", "json").json
    names = [*map(label, (canary, *rest, idle))]
    assert ahead["stages"] == [names[:1], names[1:2], names[2:]]
    assert {one["onChange"]["outcome"] for one in ahead["consumers"]} == {"restarts"}
    assert "it is a canary" in run("explain", config).out

    config.edit({"key": "crash"})

    failed = run("wait", config)
    assert failed.code == 1
    assert all(words in failed.err for words in (label(canary), "CrashLoopBackOff", "exit code 1"))
    assert "\x1b" not in failed.out
    assert "its own words" not in failed.out + failed.err
    assert len(set(failed.out.splitlines())) > len(apps)
    wait_for(
        lambda: {a.record.get("pending", {}).get("reason") for a in (*rest, idle)} == {"halted"}
    )
    assert run("wait", rest[0], "-o", "json").json["result"] == "halted"
    (source,) = run("status", config, "-o", "json").json["sources"]
    assert source["runs"] == dict.fromkeys(names, "older") | {label(canary): "both"}
    stages = source["stages"]
    assert (stages["stage"], stages["limits"], stages["inStage"]) == (1, [1, 2, 5], names[:1])
    assert (stages["waiting"], stages["halt"]["workload"]) == (names[1:], label(canary))
    wide = run("status", config, "-o", "wide", "--check")
    assert (wide.code, f"1 of 3: {label(canary)}" in wide.out) == (1, True)
    assert rest[0].pods()[0]["metadata"]["name"] in wide.out

    with stopped(world.pair.handler):
        config.edit({"key": "fixed"})
        early = run("wait", config, "--timeout=0")
        assert (early.code, "has not acted on it yet" in early.err) == (4, True)
        assert "halted" not in run("status", config).out

    assert run("wait", config).code == 0
    assert [running(world, app, config) for app in apps] == [["fixed"]] * 4
    assert run("status", config, "--check").code == 0


def test_pods_that_fail_show_before_the_handler_has_recorded_it(world, run, fleet):
    config = world.ns.configmap()
    (app,) = fleet(config, {})
    blind = user(world.ns, *WORKLOADS, "configmaps")
    world.kubelet.hold(app)
    config.edit({"key": "crash"})
    app.wait_rolls(1)

    with stopped(world.pair.handler):
        world.kubelet.release()
        assert run("wait", app).code == 1
        assert "outcome" not in app.record["roll"]
        assert (status(run, app)["state"], run("status", app, "--check").code) == ("failed", 1)
        unseen = status(run, app, kubeconfig=blind)
        assert (unseen["state"], unseen["oldPods"]) == ("rolling", None)

    config.edit({"key": "hang"})
    app.wait_rolls(2)
    wait_for(lambda: "running but not ready" in status(run, app)["detail"])
    assert status(run, app)["detail"].startswith("0 of 1 new pods ready, 1 old")
    assert run("wait", app, "--timeout=0.3s").code == 4

    config.edit({"key": "good"})
    assert run("wait", app).code == 0
    wait_for(lambda: app.record["roll"].get("outcome") == "succeeded")
    world.kubelet.crash(*wait_for(lambda: len(app.pods()) == 1 and app.pods()))
    crashing = run("status", app, "--check")
    assert (crashing.code, "current" in crashing.out, "failing: pod" in crashing.out) == (
        1,
        True,
        True,
    )
    assert run("wait", app, "--timeout=0").code == 4


def test_a_wait_for_one_source_leaves_out_what_is_owed_for_another(world, run):
    config, other = world.ns.configmap(), world.ns.configmap()
    app = world.ns.deployment(uses=[config, other], annotations=AUTO | FROZEN, labels={"t": "a"})
    app.wait_recorded()
    other.edit()
    codes = [run("wait", what, "--timeout=0").code for what in (config, other, app)]
    assert codes == [0, 4, 4]
    chosen = run("status", "-l", "t in (a,b)", "-o", "json").json["consumers"]
    assert [one["name"] for one in chosen] == [app.name]
    assert [run("wait", what).code for what in ("cm/mistyped", "deploy/mistyped")] == [2, 2]


def test_a_failure_counts_while_another_source_is_owed(world, run):
    config, other = world.ns.configmap(), world.ns.configmap()
    app = world.ns.deployment(uses=[config, other], replicas=1, annotations=AUTO)
    assert run("wait", app).code == 0
    config.edit({"key": "crash"})
    wait_for(lambda: app.record.get("roll", {}).get("outcome") == "failed")
    app.annotate(FROZEN)
    other.edit()
    wait_for(lambda: app.record.get("pending"))

    assert [run("wait", what, "--timeout=0").code for what in (config, other)] == [1, 4]


def test_a_secret_that_cannot_be_verified_gives_3(world, run, fleet):
    secret = world.ns.secret()
    (app,) = fleet(secret, {})
    hidden = user(world.ns, *WORKLOADS, "pods", "configmaps")
    keyless = user(world.ns, *WORKLOADS, "pods", "configmaps", "secrets")
    assert [run("wait", what, kubeconfig=hidden).code for what in (secret, app)] == [3, 3]

    secret.edit({"key": "crash"})
    assert run("wait", secret, *QUICK, kubeconfig=keyless).code == 1
    assert run("wait", secret, kubeconfig=hidden).code == 3
    with stopped(world.pair.handler):
        secret.edit({"key": "hunter2"})
        assert run("wait", secret, "--timeout=0", kubeconfig=keyless).code == 3
    done = run("wait", secret, *QUICK, "-o", "json", kubeconfig=keyless)
    assert (done.code, running(world, app, secret)) == (0, ["hunter2"]), done.out
    assert "hunter2" not in done.out + done.err

    secret.label({"only": "metadata"})
    assert run("wait", secret, "--timeout=0", *QUICK, kubeconfig=keyless).code == 3
    assert run("wait", secret).code == 0


def test_a_stateful_set_that_an_old_pod_blocks_says_what_to_delete(world, run, fleet):
    config = world.ns.configmap()
    (app,) = fleet(config, {}, kind="StatefulSet")
    config.edit({"key": "crash"})
    assert run("wait", app).code == 1

    config.edit({"key": "good"})

    wait_for(lambda: f"kubectl delete pod -n {world.ns} {app.name}-0" in status(run, app)["detail"])
    world.ns.kubectl("delete", "pod", f"{app.name}-0", "--wait=false")
    assert run("wait", app).code == 0


def test_resume_excuses_the_failures_so_far_and_no_later_one(world, run, fleet):
    secret = world.ns.secret(annotations={"rollcall/stages": "1,2"})
    first, second, third = fleet(secret, {}, {}, {})
    assert "is not halted" in run("resume", secret).out
    assert "rollcall/resume" not in secret.annotations
    secret.edit({"key": "crash"})
    wait_for(lambda: third.record.get("pending", {}).get("halts"))
    first_roll = first.record["roll"]["id"]
    (change,) = run("history", secret, "-o", "json").json["changes"]
    assert (change["keys"], change["live"], change["revision"]) == (["key"], True, None)
    assert {one["workload"]: one["outcome"] for one in change["rolls"]}[label(first)] == "failed"
    shown = run("history", secret)
    assert "1 failed" in shown.out
    assert "crash" not in shown.out + shown.err
    assert [run(*words, secret).code for words in (["history", "--diff"], ["undo"])] == [2, 2]
    first.delete()

    assert label(first) in run("resume", secret).out

    assert secret.annotations["rollcall/resume"] == first_roll
    wait_for(lambda: second.name in third.record["pending"]["detail"])
    assert (second.rolls, third.rolls) == (1, 0)
    keyless = user(world.ns, *WORKLOADS, "secrets", verbs=("get", "list", "patch"))
    (failed,) = run("resume", secret, "-o", "json", kubeconfig=keyless).json["failed"]
    assert failed["workload"] == label(second)
    third.wait_rolls(1)


def test_restart_does_what_is_owed_once_and_nothing_else(world, run, fleet):
    config = world.ns.configmap()
    frozen, notify = apps = fleet(config, FROZEN, {"rollcall/action": "notify"})
    assert run("restart", *apps).out.count("no restart is owed") == 2
    assert "rollcall/restart" not in frozen.annotations
    config.edit({"key": "second"})
    wait_for(lambda: notify.record.get("stale") and frozen.record.get("pending"))
    refused = run("restart", frozen, kubeconfig=user(world.ns, *WORKLOADS, "configmaps"))
    assert (refused.code, "cannot patch" in refused.err) == (1, True)

    asked = run("restart", *apps, "-o", "json").json["workloads"]

    assert [(one["result"], one["sources"]) for one in asked] == [
        ("requested", [label(config)])
    ] * 2
    assert run("wait", *apps).code == 0
    assert [running(world, app, config) for app in apps] == [["second"]] * 2
    config.edit({"key": "third"})
    wait_for(lambda: notify.record.get("stale") and frozen.record.get("pending"))
    assert [app.rolls for app in apps] == [1, 1]


def test_pods_that_were_replaced_by_hand_owe_nothing(world, run, fleet, monkeypatch):
    monkeypatch.setattr("core.pacing.owed.CLOCK_SLACK", 0)  # only for the command
    config = world.ns.configmap()
    frozen, notify = apps = fleet(config, FROZEN, {"rollcall/action": "notify"})
    config.edit()
    wait_for(lambda: notify.record.get("stale") and frozen.record.get("pending"))
    noticed = time.time()
    assert [status(run, app)["state"] for app in apps] == ["waiting", "stale"]
    assert all(status(run, app)["oldPods"] == [app.pods()[0]["metadata"]["name"]] for app in apps)
    wait_for(lambda: time.time() > noticed + 1, "a later second")

    for app in apps:
        world.ns.cluster.delete("Pod", app.pods()[0]["metadata"]["name"], world.ns.name)

    wait_for(lambda: run("status", config, "--check").code == 0)
    assert [app.rolls for app in apps] == [0, 0]


def test_a_refused_eviction_shows_until_one_goes_through(world, run, fleet):
    config = world.ns.configmap()
    (app,) = fleet(config, {"rollcall/action": "evict"}, replicas=2)
    world.kubelet.hold(app)
    config.edit()
    wait_for(lambda: "pods/eviction" in status(run, app)["detail"])
    assert (status(run, app)["state"], run("wait", app, "--timeout=0").code) == ("failed", 4)
    names = [pod["metadata"]["name"] for pod in app.pods()]
    rule = {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]}

    grant(world.ns, world.account, world.home, rule | {"resourceNames": names})

    wait_for(lambda: status(run, app)["state"] == "rolling")
    assert app.events(reason="ReloadFail")
    world.kubelet.release()
    assert run("wait", app).code == 0


def test_a_terminal_gets_a_table_that_is_redrawn(world, cluster):
    config = world.ns.configmap()
    world.ns.deployment(uses=[config], annotations=AUTO | FROZEN).wait_recorded()
    config.edit()
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "rollcall", "wait", label(config), "-n", world.ns.name]
    env = {"KUBECONFIG": cluster.environment()["KUBECONFIG"], "POD_NAMESPACE": world.home}
    shown = bytearray()

    def is_redrawn():
        if select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 4096))
        return b"\x1b[3F\x1b[J" in shown

    options = {"stdout": terminal, "cwd": ROOT, "env": env}
    with subprocess.Popen(command, **options) as waiting:
        try:
            wait_for(is_redrawn, lambda: f"a second table after {shown}")
            waiting.kill()
            assert subprocess.call([*command, "--timeout=0"], **options) == 4
        finally:
            waiting.kill()
            os.close(screen)
            os.close(terminal)
