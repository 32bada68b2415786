"""Changes that a deploy, or a change of what is followed, could hide."""

from tests.support.manifests import AUTO
from tests.support.waiting import wait_for


def test_undoing_the_deploy_that_carried_a_change_leaves_it_stale(ns, launch, consumer):
    pair = launch.pair(ns, "--quiet-period=2s", in_pod=True)
    config = ns.configmap()
    web = consumer(ns, config, replicas=1)
    wait_for(web.pods)
    config.edit()
    web.deploy()
    wait_for(
        lambda: web.record.get("roll", {}).get("carried") and len(web.owned("ReplicaSet")) == 2
    )

    ns.kubectl("rollout", "undo", f"deployment/{web.name}")

    (warning,) = wait_for(lambda: web.events(reason="MarkerReverted"))
    assert "still run and are stale" in warning["message"]
    wait_for(lambda: pair.exporter.metric("rollcall_consumer_state", name=web.name, state="stale"))
    assert web.rolls == 2  # the deploy and the undo


def test_an_edit_of_a_key_that_a_deploy_has_just_begun_to_use_rolls(ns, launch):
    config = ns.configmap(data={"a": "1", "b": "1"})
    tracking = AUTO | {"rollcall/track-keys": "true"}
    web = ns.deployment(uses=[config.use("env", key="a")], annotations=tracking)
    handler = launch.handler(ns, in_pod=True)
    handler.sync(ns)
    key = "/spec/template/spec/containers/0/env/0/valueFrom/configMapKeyRef/key"
    web.patch([{"op": "replace", "path": key, "value": "b"}], type="json")

    config.edit({"b": "2"})

    assert handler.announce(config).status == 204
    assert web.rolls == 2  # the deploy and the roll


def test_two_installations_on_one_workload_do_not_trade_its_record_at_full_speed(ns, launch):
    web = ns.deployment(uses=[ns.configmap(), ns.secret()], annotations=AUTO)
    ignored = ("secrets", "configmaps")
    pairs = [launch.pair(ns, f"--resources-to-ignore={kind}", in_pod=True) for kind in ignored]

    wait_for(lambda: any(p.exporter.metric("rollcall_oldest_unsettled_seconds") > 1 for p in pairs))

    assert len(web.history) < 60
    assert web.rolls == 0
