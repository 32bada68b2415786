"""How rolls end with real pods, and a bad change that stops at its first victim."""

import time

from tests.e2e.apps import before_serving, let_pods_age, wait_for


def with_container(app, **fields):
    app.patch(
        {"spec": {"template": {"spec": {"containers": [{"name": "app", **fields}]}}}},
        type="strategic",
    )
    app.ns.kubectl("rollout", "status", f"deployment/{app.name}")
    return app


def test_a_crash_fails_with_its_cause_and_a_fix_repairs_it(release, ns):
    config = ns.configmap(data={"CONTENT": "old"})
    kinds = ["Deployment", "StatefulSet", "DaemonSet"]
    kinds += ["Service"] if release.mode == "knative" else []
    nodes = len(ns.cluster.list("Node"))
    apps = [ns.app(config, kind) for kind in kinds if kind != "DaemonSet" or nodes == 1]

    config.edit({"CONTENT": "crash"})

    gate = release.rollcall("wait", f"configmap/{config.name}", "-n", ns)
    assert (gate.returncode, "exit code 1" in gate.stdout + gate.stderr) == (1, True), gate
    for app in apps:
        cause = app.wait_outcome("failed")["cause"]
        assert "container app" in cause
        assert "exit code 1" in cause
        assert len(wait_for(lambda app=app: app.events(reason="RolloutFailed"))) == 1

    config.edit({"CONTENT": "fixed"})

    gate = release.rollcall("wait", f"configmap/{config.name}", "-n", ns)
    assert gate.returncode == 0, gate
    for app in apps:
        app.wait_outcome("succeeded")
        assert "fixed" in app.running()
    if release.mode == "knative":
        release.wait_at_zero()


def test_a_crash_is_the_contents_doing_and_gets_one_event(standalone, timed):
    config = standalone.namespace().configmap(data={"CONTENT": "old"})
    web, edited = config.ns.app(config), time.time()

    config.edit({"CONTENT": "crash"})

    (event,) = wait_for(lambda: web.events(reason="RolloutFailed"))
    timed("from the edit to RolloutFailed", edited)
    assert "exit code 1" in event["message"]
    assert web.wait_outcome("failed")["blame"] == "content"
    assert standalone.status(web)["state"] == "failed"


def test_a_full_quota_is_named_and_is_no_failure(standalone):
    ns = standalone.namespace()
    config = ns.configmap(data={"CONTENT": "old"})
    web = ns.app(config)
    ns.fill_quota()

    config.edit({"CONTENT": "new"})

    blocked = wait_for(lambda: web.events(reason="RolloutBlocked"))
    assert "quota" in blocked[0]["message"]
    shown = standalone.status(web)
    assert (shown["state"], "quota" in shown["detail"]) == ("rolling", True), shown
    code, said = standalone.wait(config, seconds=2)
    assert (code, "quota" in said) == (4, True)

    ns.kubectl("delete", "resourcequota", "--all")

    assert standalone.wait(config)[0] == 0
    assert (web.running(), web.rolls, web.events(reason="RolloutFailed")) == (["new"], 1, [])


def test_a_slow_start_is_no_failure(standalone):
    ns = standalone.namespace()
    config = ns.configmap(data={"CONTENT": "old"})
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 2, "failureThreshold": 60}
    slow = ns.app(
        config, "StatefulSet", container=before_serving("sleep 45") | {"startupProbe": probe}
    )
    # As behind a mesh whose proxy is late. A pod's /dev/shm outlives its containers.
    two_exits = "echo >> /dev/shm/starts; [ `wc -l < /dev/shm/starts` -gt 2 ] || exit 1"
    meshed = ns.app(config, container=before_serving(two_exits) | {"startupProbe": probe})

    config.edit({"CONTENT": "new"})

    assert standalone.wait(config)[0] == 0
    assert list(meshed.serving().values()) == [2]
    for app in (slow, meshed):
        assert app.running() == ["new"]
        assert "failures" not in app.wait_outcome("succeeded")
        assert not app.events(reason="RolloutFailed")


def test_scaling_the_canary_does_not_start_its_bake_again(standalone):
    ns = standalone.namespace()
    stages = {"rollcall/stages": "1", "rollcall/bake": "20s"}
    config = ns.configmap(data={"CONTENT": "old"}, annotations=stages)
    canary, other = ns.app(config, annotations={"rollcall/canary": "true"}), ns.app(config)
    let_pods_age()
    config.edit({"CONTENT": "new"})
    canary.wait_running("new")
    began = time.time()

    def has_gone_on():
        # As an autoscaler would, this adds a pod three times in each bake.
        canary.patch({"spec": {"replicas": 2 + int((time.time() - began) / 6)}})
        return other.rolls

    wait_for(has_gone_on, "the second stage, while the canary grows", timeout=90)

    assert canary.pods_ever >= 4
    assert standalone.wait(config)[0] == 0
    assert (other.running(), canary.rolls, other.rolls) == (["new"], 1, 1)


def test_what_goes_wrong_in_other_ways(standalone):
    ns = standalone.namespace()
    late, unready, keyless = (ns.configmap(data={"CONTENT": "old"}) for _ in range(3))
    script = "trap exit TERM; if [ $CONTENT = old ]; then sleep 3600 & wait; fi; sleep 5; exit 3"
    crashes_late = with_container(ns.app(late), command=["sh", "-c", script])
    probe = {"exec": {"command": ["sh", "-c", "[ $CONTENT = old ]"]}, "periodSeconds": 1}
    never_ready = ns.app(unready, spec={"progressDeadlineSeconds": 45})
    with_container(never_ready, readinessProbe=probe)
    needs_key = ns.app(keyless.use("env", key="CONTENT"), wait=False)
    needs_key.wait_recorded()
    ns.kubectl("rollout", "status", f"deployment/{needs_key.name}")

    for config in (late, unready):
        config.edit({"CONTENT": "new"})
    keyless.edit({"CONTENT": None, "OTHER": "1"})

    wait_for(lambda: needs_key.record.get("pending", {}).get("reason") == "missing-source")
    assert needs_key.pods_ever == 1
    assert standalone.rollcall("restart", f"deployment/{needs_key.name}", "-n", ns).returncode == 0
    shown = ("status", f"deployment/{never_ready.name}", "-n", ns)
    wait_for(lambda: "running but not ready" in standalone.rollcall(*shown).stdout)
    assert "CreateContainerConfigError" in needs_key.wait_outcome("failed")["cause"]
    assert "exit code 3" in crashes_late.wait_outcome("failed")["cause"]
    assert "running but not ready" in never_ready.wait_outcome("failed")["cause"]
    assert standalone.rollcall("status", "--check", "-n", ns).returncode == 1

    keyless.edit({"CONTENT": "back"})

    needs_key.wait_outcome("succeeded")


def test_a_bad_change_stops_at_the_canary_and_undo_takes_it_back(release, ns):
    stages = {"rollcall/stages": "1,2", "rollcall/bake": "5s"}
    config = ns.configmap(data={"CONTENT": "old"}, annotations=stages)
    canary = ns.app(config, annotations={"rollcall/canary": "true"})
    rest = [ns.app(config) for _ in range(3)]
    source = f"configmap/{config.name}"
    let_pods_age()

    config.edit({"CONTENT": "crash"})

    gate = release.rollcall("wait", source, "-n", ns)
    assert (gate.returncode, canary.name in gate.stdout + gate.stderr) == (1, True), gate
    wait_for(lambda: config.events(reason="RolloutHalted"))

    undone = release.rollcall("undo", source, "--yes", "-n", ns)

    assert undone.returncode == 0, undone
    assert release.rollcall("wait", source, "-n", ns).returncode == 0
    assert [(app.running(), app.pods_ever) for app in rest] == [(["old"], 1)] * 3

    config.edit({"CONTENT": "new"})

    assert release.rollcall("wait", source, "-n", ns).returncode == 0
    assert [app.running() for app in (canary, *rest)] == [["new"]] * 4
    assert [app.rolls for app in rest] == [1, 1, 1]
    assert canary.wait_outcome("succeeded")["ended"] < min(app.record["roll"]["at"] for app in rest)
