"""Staged changes on a real API server, with a stand-in kubelet, Broker and chat webhook."""

import time
from contextlib import ExitStack, closing
from itertools import pairwise

import pytest

from core.config.settings import Settings
from core.kube import kinds
from core.model.record import CLOCK_SLACK
from core.model.workload import project
from tests.support.broker import Broker
from tests.support.kubelet import Kubelet
from tests.support.manifests import AUTO
from tests.support.waiting import wait_for

QUICK = ("--healthy-period=0.5s", "--bake=0.5s")
STAGES = {"rollcall/stages": "1,50%"}


@pytest.fixture(scope="module")
def quick(module_ns, module_launch):
    with closing(Kubelet(module_ns)) as kubelet:
        yield module_launch.pair(module_ns, *QUICK, in_pod=True), kubelet


def fleet(ns, source, count, annotations=(), use=None):
    """In the order of their names. Returns once all are recorded and available."""
    stem, annotations = ns.cluster.unique("app"), dict(annotations)
    apps = [
        ns.deployment(
            f"{stem}-{n}",
            uses=[use or source],
            replicas=1,
            annotations=AUTO | annotations.get(n, {}),
        )
        for n in range(count)
    ]
    for app in apps:
        app.wait_recorded()
        wait_for(lambda app=app: app.get()["status"].get("availableReplicas"))
    return apps


def roll(app):
    return app.record.get("roll", {})


def wait_halted(apps):
    for app in apps:
        wait_for(lambda app=app: app.record.get("pending", {}).get("reason") == "halted", app.name)


def wait_running(kubelet, apps, source, value):
    for app in apps:
        wait_for(lambda app=app: kubelet.running(app, source) == [value], app.name)


def test_a_good_change_reaches_each_once_stage_by_stage(module_ns, quick):
    pair, kubelet = quick
    config = module_ns.configmap(annotations=STAGES)
    apps = fleet(module_ns, config, 5, {3: {"rollcall/canary": "true"}})
    idle = module_ns.deployment("a-without-pods", uses=[config], annotations=AUTO)
    idle.wait_recorded()

    config.edit({"key": "good"})

    wait_running(kubelet, apps, config, "good")
    idle.wait_rolls(1)
    pair.settled()
    assert [app.rolls for app in apps] == [1] * 5
    stages = [[apps[3]], apps[:2], [apps[2], apps[4], idle]]
    for earlier, later in pairwise(stages):
        baked = max(roll(app)["ended"] for app in earlier) + 0.5
        assert min(roll(app)["at"] for app in later) >= baked - 0.02


def test_a_bad_change_harms_one_and_undoing_it_restarts_no_other(ns, launch, kubelet, receiver):
    alerts = ("--alert-on-reload", f"--alert-webhook-url={receiver.url}")
    handlers = [launch.handler(ns, *QUICK, *alerts, in_pod=True) for _ in range(2)]
    config = ns.configmap(data={"key": "good"}, annotations=STAGES)
    with closing(Broker(handlers, losses_in_a_row=1, delay=0.2)) as broker:
        exporter = launch.exporter(ns, *QUICK, sink=broker, in_pod=True)
        canary, *rest = fleet(ns, config, 4)
        started = time.time()
        wait_for(lambda: time.time() > started + CLOCK_SLACK + 1, "the pods to be old enough")

        config.edit({"key": "crash"})

        wait_halted(rest)
        (event,) = wait_for(lambda: config.events(reason="RolloutHalted"))
        assert (event["type"], event["involvedObject"]["uid"]) == (
            "Warning",
            config.get()["metadata"]["uid"],
        )
        assert canary.name in event["message"]
        assert "exit code 1" in event["message"]
        wait_for(lambda: any(b"is halted" in r.body for r in receiver.requests))
        wait_for(lambda: canary.record["roll"].get("undo"))
        exporter.settled()
        wait_for(lambda: broker.is_idle)
        for program in (*handlers, exporter):
            program.restart()
        wait_for(lambda: exporter.metric("rollcall_halted_source", name=config.name) == 1)
        assert exporter.metric("rollcall_events_sent_total") is None

        config.edit({"key": "good"})

        wait_running(kubelet, [canary], config, "good")
        wait_for(lambda: not any("pending" in app.record for app in rest))
        wait_for(lambda: exporter.metric("rollcall_halted_source") is None)
    assert [app.rolls for app in (canary, *rest)] == [2, 0, 0, 0]
    assert sum(b"is halted" in r.body for r in receiver.requests) == 1


@pytest.mark.parametrize("fate", ["scaled to zero", "undone", "deleted"])
def test_getting_rid_of_the_canary_releases_nothing(module_ns, quick, fate):
    pair, kubelet = quick
    config = module_ns.configmap(annotations={"rollcall/stages": "1,2"})
    canary, *rest = fleet(module_ns, config, 3)
    config.edit({"key": "crash"})
    wait_halted(rest)
    failed = roll(canary)["id"]

    if fate == "undone":
        module_ns.kubectl("rollout", "undo", f"deployment/{canary.name}")
    elif fate == "deleted":
        canary.delete()
    else:
        canary.patch({"spec": {"replicas": 0}})
    wait_for(lambda: "crash" not in kubelet.running(canary, config))
    pair.barrier(kinds=["configmap"])
    pair.handler.sync(module_ns)

    assert [app.rolls for app in rest] == [0, 0]

    config.annotate({"rollcall/resume": failed})

    rest[0].wait_rolls(1)
    wait_for(lambda: rest[0].name in rest[1].record["pending"]["detail"])
    assert rest[1].rolls == 0


def test_deleting_a_halted_source_releases_nothing(module_ns, quick):
    pair, _ = quick
    config = module_ns.configmap(annotations=STAGES)
    canary, *rest = fleet(module_ns, config, 3, use=config.use(optional=True))
    config.edit({"key": "crash"})
    wait_halted(rest)
    canary.delete()

    for step in (
        config.delete,
        lambda: module_ns.configmap(config.name, {"key": "crash"}, annotations=STAGES),
    ):
        step()
        pair.barrier(kinds=["configmap"])
        pair.settled()
        assert [app.rolls for app in rest] == [0, 0]
        wait_halted(rest)


def test_a_source_that_is_deleted_between_two_stages_holds_the_rest(module_ns, quick, waiting):
    config = module_ns.configmap(annotations=STAGES | {"rollcall/bake": "1h"})
    canary, other = fleet(module_ns, config, 2, use=config.use(optional=True))
    config.edit({"key": "new"})
    canary.wait_rolls(1)

    config.delete()

    assert "was deleted" in waiting(other, "missing-source")["detail"]
    assert other.rolls == 0

    module_ns.configmap(config.name, {"key": "new"}, annotations={"rollcall/stages": "off"})

    other.wait_rolls(1)


def test_a_fix_in_a_key_that_only_the_canary_follows_lifts_the_halt(module_ns, quick):
    _, kubelet = quick
    config = module_ns.configmap(data={"key": "old", "own": "old"}, annotations=STAGES)
    canary, other = fleet(module_ns, config, 2, {1: {"rollcall/ignore-keys": "own"}})
    config.edit({"key": "new", "own": "crash"})
    wait_halted([other])

    config.edit({"own": "fixed"})

    wait_running(kubelet, [other], config, "new")
    assert (canary.rolls, other.rolls) == (2, 1)


def test_writes_that_change_nothing_for_the_consumers_cost_no_stage(module_ns, quick):
    config = module_ns.configmap(annotations={"rollcall/stages": "1", "rollcall/bake": "2s"})
    apps = fleet(module_ns, config, 3, {n: {"rollcall/ignore-keys": "ttl"} for n in range(3)})
    config.edit({"key": "new"})
    apps[0].wait_rolls(1)
    config.edit({"ttl": "1"})

    def all_rolled():
        config.annotate({"renewed": str(time.time())})
        return all(app.record.get("rolls") for app in apps)

    wait_for(all_rolled)
    assert [bool(roll(app).get("bake")) for app in apps] == [True, False, False]


def test_a_crash_during_the_bake_halts_and_a_recovery_goes_on(module_ns, quick):
    _, kubelet = quick
    config = module_ns.configmap(annotations=STAGES | {"rollcall/bake": "4s"})
    canary, other = fleet(module_ns, config, 2)
    config.edit({"key": "new"})
    wait_for(lambda: roll(canary).get("outcome") == "succeeded")

    kubelet.crash(*canary.pods())

    wait_halted([other])
    assert (roll(canary)["outcome"], other.rolls) == ("failed", 0)

    kubelet.recover(*canary.pods())

    other.wait_rolls(1)
    assert roll(other)["at"] >= roll(canary)["ended"] + 4 - 0.02


def test_a_fix_that_fails_harms_nobody_new(module_ns, quick):
    _, kubelet = quick
    config = module_ns.configmap(annotations=STAGES)
    first, second, third = fleet(module_ns, config, 3)
    config.edit({"key": "crash"})
    wait_halted([second, third])
    third.annotate({"rollcall/canary": "true"})

    config.edit({"other": "no fix"})

    first.wait_rolls(2)
    wait_for(lambda: roll(first)["id"] in str(third.record["pending"].get("halts")))
    assert (second.rolls, third.rolls) == (0, 0)

    config.edit({"key": "fixed"})

    wait_running(kubelet, [first, second, third], config, "fixed")
    assert [app.rolls for app in (first, second, third)] == [3, 1, 1]


def test_a_fix_that_a_deploy_carries_to_one_consumer_lifts_the_halt_for_all(module_ns, quick):
    pair, kubelet = quick
    config = module_ns.configmap(annotations=STAGES)
    canary, deployed, other = fleet(module_ns, config, 3)
    config.edit({"key": "crash"})
    wait_halted([deployed, other])
    pair.handler.stop()  # or it might look before the deploy

    config.edit({"key": "fixed"})
    deployed.deploy()
    pair.handler.restart()

    wait_running(kubelet, [canary, deployed, other], config, "fixed")


@pytest.mark.parametrize(("name", "wrong"), [("stages", "1,half"), ("bake", "5 minutes")])
def test_a_malformed_setting_holds_the_rolls_until_it_is_corrected(
    module_ns, quick, waiting, name, wrong
):
    config = module_ns.configmap(annotations=STAGES | {f"rollcall/{name}": wrong})
    (app,) = fleet(module_ns, config, 1)

    config.edit()

    assert wrong in waiting(app, "malformed")["detail"]
    (event,) = wait_for(lambda: app.events(reason="ReloadHeld"))
    assert f"rollcall/{name} on configmap/{config.name}" in event["message"]

    config.annotate({f"rollcall/{name}": None})

    app.wait_rolls(1)


def test_a_malformed_canary_holds_its_roll_until_it_is_corrected(module_ns, quick, waiting):
    config = module_ns.configmap(annotations=STAGES)
    (app,) = fleet(module_ns, config, 1, {0: {"rollcall/canary": "first"}})

    config.edit()

    assert "rollcall/canary" in waiting(app, "malformed")["detail"]

    app.annotate({"rollcall/canary": "true"})

    app.wait_rolls(1)


def test_a_forged_turn_is_checked_against_the_other_records(module_ns, quick, waiting):
    pair, _ = quick
    config = module_ns.configmap(annotations=STAGES | {"rollcall/bake": "1h"})
    canary, other = fleet(module_ns, config, 2)
    version = config.edit()["metadata"]["resourceVersion"]
    canary.wait_rolls(1)
    waiting(other, "stage")
    live = project(kinds.DEPLOYMENT, other.get(), Settings())
    turn = {"mayRoll": True, "unwritable": [canary.subject, other.subject]}
    seen = {f"configmap/{config.name}": {"version": version, "turn": turn}}
    hint = {"workload": other.subject, "state": live.state_id, "sources": seen}

    answer = pair.handler.post(
        "dev.rollcall.workload.changed", other.subject, {"consumers": [hint]}, query="report=true"
    )

    assert answer.json()["workloads"][0]["waitingFor"] == "stage"
    assert other.rolls == 0


def test_a_secret_in_many_namespaces_harms_no_more_than_the_cap(make_ns, launch, waiting):
    spaces = [make_ns() for _ in range(5)]
    limits = ("--max-concurrent-rollouts=2", "--max-failed-rollouts=1")
    with ExitStack() as stack:
        kubelets = [stack.enter_context(closing(Kubelet(ns))) for ns in spaces]
        launch.pair(spaces, *QUICK, *limits, home=spaces[0], in_pod=True)
        secrets = [ns.secret("db") for ns in spaces]
        apps = [fleet(ns, secret, 1)[0] for ns, secret in zip(spaces, secrets, strict=True)]

        for secret in secrets:
            secret.edit({"key": "crash"})

        wait_for(lambda: all(app.rolls or "pending" in app.record for app in apps))
        wait_for(lambda: any(roll(app).get("outcome") == "failed" for app in apps))
        spared = [app for app in apps if not app.rolls]
        harmed = [app for app in apps if app not in spared]
        assert len(harmed) <= 2
        wait_for(lambda: all(roll(app).get("outcome") == "failed" for app in harmed))
        for app in spared:
            waiting(app, "max-failed-rollouts")

        for _, secret in sorted(zip(apps, secrets, strict=True), key=lambda p: p[0] in harmed):
            secret.edit({"key": "fixed"})

        for app, secret, kubelet in zip(apps, secrets, kubelets, strict=True):
            wait_running(kubelet, [app], secret, "fixed")
    assert [app.rolls for app in spared] == [1] * len(spared)
    assert max(roll(app)["at"] for app in harmed) < min(roll(app)["at"] for app in spared)
