"""rollcall/after and --max-concurrent-rollouts, with a stand-in kubelet."""

from tests.support.manifests import AUTO
from tests.support.waiting import wait_for


def is_complete(deployment):
    status, generation = deployment.get("status", {}), deployment["metadata"]["generation"]
    counts = {status.get(name) for name in ("replicas", "updatedReplicas", "availableReplicas")}
    return status.get("observedGeneration") == generation and counts == {1}


def most_at_once(workloads):
    """From the watch's history, in etcd's order: a rollout lasts from a new template to its end."""
    versions = [version for workload in workloads for version in workload.history]
    templates, rolling, most = {}, set(), 0
    for version in sorted(versions, key=lambda v: int(v["metadata"]["resourceVersion"])):
        uid, template = version["metadata"]["uid"], version["spec"]["template"]
        if templates.setdefault(uid, template) != template:
            rolling.add(uid)
        elif is_complete(version):
            rolling.discard(uid)
        templates[uid], most = template, max(most, len(rolling))
    return most


def warned(workload, text):
    return wait_for(lambda: [e for e in workload.events(type="Warning") if text in e["message"]])


def test_a_successor_waits_until_its_predecessor_has_rolled_and_is_healthy(
    ns, launch, kubelet, consumer, waiting
):
    pair = launch.pair(ns, in_pod=True)
    config = ns.configmap()
    db = consumer(ns, config, kind="StatefulSet", replicas=1)
    api = consumer(ns, config, {"rollcall/after": f"sts/{db.name}"}, replicas=1)
    web = consumer(ns, config, {"rollcall/after": f"deployment/{api.name}"}, replicas=1)
    wait_for(lambda: all(is_complete(workload.get()) for workload in (db, api, web)))
    kubelet.hold(db, api)

    config.edit()

    db.wait_rolls(1)
    waiting(api, "after")
    waiting(web, "after")
    pair.barrier()
    assert (api.rolls, web.rolls) == (0, 0)
    kubelet.hold(api)
    api.wait_rolls(1)
    pair.barrier()
    assert web.rolls == 0
    kubelet.release()
    web.wait_rolls(1)


def test_a_cycle_is_reported_and_breaking_it_releases_both(module_ns, shared, consumer, waiting):
    config = module_ns.configmap()
    hen = consumer(module_ns, config, {"rollcall/after": "deployment/egg"}, name="hen")
    egg = consumer(module_ns, config, {"rollcall/after": "deployment/hen"}, name="egg")

    config.edit()

    waiting(hen, "after-cycle")
    waiting(egg, "after-cycle")
    warned(hen, "deployment/hen after deployment/egg after deployment/hen")
    egg.annotate({"rollcall/after": None})
    egg.wait_rolls(1)
    hen.wait_rolls(1)


def test_a_missing_or_failed_predecessor_is_reported(module_ns, shared, consumer, waiting):
    config = module_ns.configmap()
    web = consumer(module_ns, config, {"rollcall/after": "deployment/db"})

    config.edit()

    warned(web, "deployment/db does not exist")
    db = module_ns.deployment("db", replicas=1, spec={"progressDeadlineSeconds": 1})
    warned(web, "deployment/db has failed")
    wait_for(
        lambda: shared.exporter.metric("rollcall_consumer_state", name=web.name, state="failed")
    )
    assert web.rolls == 0
    db.patch({"spec": {"replicas": 0}})
    web.wait_rolls(1)


def test_no_more_rollouts_than_the_cap_also_across_restarts(ns, launch, kubelet, consumer, waiting):
    pair = launch.pair(ns, "--max-concurrent-rollouts=2", home=ns, in_pod=True)
    other_handler = launch.handler(ns, "--max-concurrent-rollouts=2", home=ns, in_pod=True)
    secret = ns.secret()
    workloads = [consumer(ns, secret, replicas=1) for _ in range(7)]
    wait_for(lambda: all(is_complete(workload.get()) for workload in workloads))
    kubelet.hold()

    secret.edit()
    assert other_handler.announce(secret).status == 204

    wait_for(lambda: sum("pending" in workload.record for workload in workloads) == 5)
    pair.restart()
    pair.settled()
    assert sum(workload.rolls for workload in workloads) == 2
    assert pair.exporter.metric("rollcall_consumers", state="rolling") == 2
    kubelet.release()
    for workload in workloads:
        workload.wait_rolls(1)
    assert most_at_once(workloads) == 2


def test_a_stuck_rollout_gives_up_its_place_with_a_warning(ns, launch, consumer):
    launch.pair(ns, "--max-concurrent-rollouts=1", home=ns, in_pod=True)
    first, second = ns.configmap(), ns.configmap()
    stuck = consumer(ns, first, replicas=1, spec={"progressDeadlineSeconds": 2})
    behind = consumer(ns, second)
    first.edit()
    stuck.wait_rolls(1)

    second.edit()

    behind.wait_rolls(1)
    warned(stuck, "past its progress deadline")


def test_rolling_again_and_again_keeps_no_place_and_those_that_wait_are_told(
    ns, make_ns, launch, consumer
):
    other = make_ns()
    flags = ("--max-concurrent-rollouts=1", "--flap-limit=0")
    launch.pair([ns, other], *flags, home=ns, in_pod=True)
    busy, near, far = ns.configmap(), ns.configmap(), other.configmap()
    never_ready = consumer(ns, busy, replicas=1, spec={"progressDeadlineSeconds": 4})
    neighbour, stranger = consumer(ns, near), consumer(other, far)
    busy.edit()
    never_ready.wait_rolls(1)
    near.edit()
    far.edit()

    wait_for(lambda: busy.edit() and neighbour.rolls and stranger.rolls)

    assert never_ready.rolls > 2
    [told_near], [told_far] = (
        wait_for(lambda w=w: w.events(reason="ReloadDeferred")) for w in (neighbour, stranger)
    )
    assert f"held by deployment/{never_ready.name}" in told_near["message"]
    assert "held by 1 in other namespaces" in told_far["message"]


def test_only_this_installations_own_rolls_take_a_place(ns, make_ns, launch, consumer):
    theirs, mine = make_ns(), make_ns(labels={"installation": ns.name})
    their_handler = launch.handler(theirs, in_pod=True)
    config = theirs.configmap()
    foreign = theirs.deployment(uses=[config], annotations=AUTO, replicas=1)
    their_handler.sync(theirs)
    config.edit()
    their_handler.sync(theirs)
    foreign.wait_rolls(1)
    flags = ("--max-concurrent-rollouts=1", f"--namespace-selector=installation={ns.name}")
    launch.pair(None, *flags, home=ns, in_pod=True)
    first, second = mine.configmap(), mine.configmap()
    deployed, behind = consumer(mine, first, replicas=1), consumer(mine, second)
    first.edit()
    deployed.wait_rolls(1)
    second.edit()
    wait_for(lambda: "pending" in behind.record)

    deployed.deploy()  # with no kubelet, neither it nor the other installation's ever ends

    behind.wait_rolls(1)


def test_a_recreate_rollout_is_rolling_while_it_has_no_pods(ns, launch, kubelet, consumer):
    pair = launch.pair(ns, in_pod=True)
    config = ns.configmap()
    web = consumer(ns, config, replicas=1, spec={"strategy": {"type": "Recreate"}})
    wait_for(lambda: is_complete(web.get()))
    kubelet.hold()

    config.edit()

    wait_for(lambda: "replicas" not in web.get()["status"])
    pair.barrier(kinds=["configmap"])
    assert pair.exporter.metric("rollcall_consumer_state", name=web.name, state="rolling") == 1
