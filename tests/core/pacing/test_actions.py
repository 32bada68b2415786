"""Key tracking, notify, evict and the shadow mode."""

from tests.support.manifests import AUTO
from tests.support.waiting import wait_for

TRACK = {"rollcall/track-keys": "true"}
EVICT = {"rollcall/action": "evict"}
ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}


def uids(workload):
    return {pod["metadata"]["uid"] for pod in workload.pods()}


def wait_available(workload, count):
    wait_for(lambda: workload.get().get("status", {}).get("availableReplicas") == count)


def state_is(pair, workload, state):
    return pair.exporter.metric("rollcall_consumer_state", name=workload.name, state=state)


def test_only_the_users_of_a_changed_key_roll(module_ns, shared, consumer):
    secret = module_ns.secret(data={"a": "1", "b": "1"})
    users = {
        (how, key): consumer(module_ns, secret.use(how, key=key), TRACK)
        for how in ("env", "items", "subPath", "envFrom")
        for key in "ab"
    }

    secret.edit({"a": "2"})

    users["env", "a"].wait_rolls(1)
    shared.barrier()
    assert {use for use, workload in users.items() if not workload.rolls} == {
        (how, "b") for how in ("env", "items", "subPath")
    }
    (event,) = wait_for(lambda: users["envFrom", "b"].events(reason="Reloaded"))
    assert event["message"].endswith(f"secret/{secret.name} was updated (keys: a)")


def test_switching_key_tracking_on_or_off_rolls_nothing(module_ns, shared, consumer):
    config = module_ns.configmap(data={"used": "1", "unused": "1"})
    web = consumer(module_ns, config.use("env", key="used"))

    def entry():
        return web.record["sources"][f"configmap/{config.name}"]

    web.annotate(TRACK)
    wait_for(lambda: entry().get("keys") == ["used"])
    config.edit({"unused": "2"})
    shared.barrier()
    web.annotate(dict.fromkeys(TRACK))
    wait_for(lambda: "keys" not in entry())
    assert web.rolls == 0

    config.edit({"unused": "3"})
    web.wait_rolls(1)


def test_the_flag_tracks_keys_for_all_that_do_not_opt_out(ns, launch, consumer):
    pair = launch.pair(ns, "--track-keys", in_pod=True)
    config = ns.configmap()
    tracking = consumer(ns, config.use("env"))
    opted_out = consumer(ns, config.use("env"), {"rollcall/track-keys": "false"})

    config.edit({"unused": "1"})

    opted_out.wait_rolls(1)
    pair.barrier()
    assert tracking.rolls == 0


def test_notify_tells_once_and_is_stale_until_the_next_deploy(module_ns, shared, consumer):
    config = module_ns.configmap()
    told = consumer(module_ns, config, {"rollcall/action": "notify"})
    normal = consumer(module_ns, config)

    config.edit()

    normal.wait_rolls(1)
    shared.handler.announce(config)
    shared.barrier()
    assert (told.rolls, len(told.events(reason="ChangeDetected"))) == (0, 1)
    assert state_is(shared, told, "stale")
    told.deploy()
    wait_for(lambda: not state_is(shared, told, "stale"))


def test_a_patched_on_delete_workload_is_stale_until_its_pods_go(ns, launch, kubelet, consumer):
    pair = launch.pair(ns, in_pod=True)
    config = ns.configmap()
    db = consumer(ns, config, kind="StatefulSet", replicas=2, spec=ON_DELETE)
    wait_available(db, 2)

    config.edit()

    db.wait_rolls(1)
    wait_for(lambda: state_is(pair, db, "stale"))
    for pod in db.pods():
        ns.cluster.delete("Pod", pod["metadata"]["name"], ns.name)
    wait_for(lambda: pair.exporter.metric("rollcall_consumers", state="current") == 1)


def test_evict_replaces_pods_one_at_a_time_within_the_budget(ns, launch, kubelet, consumer):
    pair = launch.pair(ns, in_pod=True)
    config = ns.configmap()
    db = consumer(ns, config, EVICT, kind="StatefulSet", replicas=3, spec=ON_DELETE)
    wait_available(db, 3)
    old = uids(db)
    budget = ns.create(
        {
            "apiVersion": "policy/v1",
            "kind": "PodDisruptionBudget",
            "metadata": {"name": "db"},
            "spec": {"minAvailable": 3, "selector": {"matchLabels": {"app": db.name}}},
        }
    )
    wait_for(lambda: budget.get()["status"]["currentHealthy"] == 3)
    settled_at = len(db.history)

    config.edit()

    pair.handler.wait_log("a disruption budget does not allow")
    assert uids(db) == old
    wait_for(lambda: state_is(pair, db, "rolling"))
    budget.patch({"spec": {"minAvailable": 0}})
    wait_for(lambda: len(uids(db) - old) >= 1)
    pair.restart()
    wait_for(lambda: len(uids(db) - old) == 3 and "evicting" not in db.record)
    ready = [version["status"].get("readyReplicas", 0) for version in db.history[settled_at:]]
    assert min(ready) == 2
    assert db.rolls == 0


def test_evict_without_its_permission_is_reported_and_can_become_a_roll(
    ns, launch, kubelet, consumer
):
    launch.accounts(ns, values={})
    launch.pair(ns, home=ns, in_pod=True)
    config = ns.configmap()
    web = consumer(ns, config, EVICT, replicas=1)
    wait_available(web, 1)
    old = uids(web)

    config.edit()

    event = wait_for(lambda: web.events(reason="ReloadFail"))[0]
    assert "pods/eviction" in event["message"]
    assert (uids(web), web.rolls) == (old, 0)
    web.annotate(dict.fromkeys(EVICT))
    web.wait_rolls(1)


def test_a_shadow_run_logs_each_roll_once_and_writes_nothing(ns, launch):
    secret = ns.secret(labels={"from": "helm"})  # so its managedFields do not prove an edit
    web = ns.deployment(uses=[secret], annotations=AUTO)
    pair = launch.pair(ns, "--dry-run", "--log-format=json", home=ns, in_pod=True)
    wait_for(lambda: pair.handler.logged(action="adopted", workload=web.subject))

    for count in (1, 2):
        secret.edit()
        web.deploy()  # as the Reloader beside it would
        wait_for(lambda n=count: len(pair.handler.logged(action="rolled")) >= n)
        pair.settled()

    said = [line["msg"] for line in pair.handler.logged(workload=web.subject)]
    assert said == [f"dry run: would have {done}" for done in ("adopted", "rolled", "rolled")]
    pair.handler.announce(secret)
    assert len(pair.handler.logged(action="rolled")) == 2
    assert (web.record, web.rolls, web.events(reason="Reloaded")) == (None, 2, [])
    assert [found["metadata"]["name"] for found in ns.list("Secret")] == [secret.name]
