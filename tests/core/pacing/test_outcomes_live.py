"""How rolls end, on a real API server, with a stand-in kubelet, Broker and chat webhook."""

import itertools
import time
from collections import Counter
from contextlib import closing

import pytest

from core.model.record import CLOCK_SLACK
from tests.support import admission
from tests.support.broker import Broker
from tests.support.kubelet import Kubelet
from tests.support.manifests import AUTO
from tests.support.proxy import Proxy, Refusal
from tests.support.receiver import Receiver
from tests.support.waiting import wait_for

QUICK = "--healthy-period=0.5s"
FROZEN = {"rollcall/freeze": "true"}


@pytest.fixture(scope="module")
def ns(module_ns):
    return module_ns


@pytest.fixture(scope="module")
def kubelet(ns):
    with closing(Kubelet(ns)) as kubelet:
        yield kubelet


@pytest.fixture(scope="module")
def receiver():
    with closing(Receiver()) as receiver:
        yield receiver


@pytest.fixture(scope="module")
def pair(ns, module_launch, receiver):
    alerts = ("--alert-on-reload", f"--alert-webhook-url={receiver.url}/chat")
    results = ("--emit-results", f"--results-sink={receiver.url}/results")
    return module_launch.pair(ns, QUICK, *alerts, *results, in_pod=True)


@pytest.fixture(scope="module")
def app(ns, pair, kubelet):
    """Makes a ConfigMap and a consumer, and waits until its pods run."""

    def make(kind="Deployment", annotations=(), replicas=1, how="envFrom", **options):
        config = ns.configmap(data={"key": "1"})
        workload = ns.workload(
            kind,
            uses=[config.use(how)],
            annotations=AUTO | dict(annotations),
            replicas=replicas,
            **options,
        )
        workload.wait_recorded()
        wait_for(lambda: kubelet.running(workload, config) == ["1"] * replicas)
        return config, workload

    return make


def ended(workload, outcome):
    def roll():
        found = workload.record.get("roll", {})
        return found if found.get("outcome") == outcome else None

    return wait_for(roll, lambda: f"{workload} to have {outcome}: {workload.record}")


def said(receiver, path, workload):
    bodies = (r for r in receiver.requests if r.path == path)
    return [r for r in bodies if workload.subject.encode() in r.body]


def results(receiver, workload):
    return [r.event["type"].rpartition(".")[2] for r in said(receiver, "/results", workload)]


def test_a_good_roll_succeeds(app, pair, receiver):
    config, workload = app(replicas=2)

    config.edit({"key": "2"})

    roll = ended(workload, "succeeded")
    assert (roll["pods"], roll["keys"]) == (2, {f"configmap/{config.name}": ["key"]})
    wait_for(lambda: results(receiver, workload) == ["rolled", "succeeded"])
    wait_for(lambda: pair.exporter.metric("rollcall_change_to_ready_seconds_count"))
    assert pair.exporter.metric("rollcall_rolls_total", outcome="succeeded") >= 1


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
def test_a_crash_fails_once_with_its_cause_and_a_fix_repairs_it(app, pair, kubelet, receiver, kind):
    config, workload = app(kind)

    config.edit({"key": "crash"})

    cause, blame = map(ended(workload, "failed").get, ("cause", "blame"))
    assert blame == "content"
    (pod,) = [pod for pod in workload.pods() if pod["metadata"]["name"] in cause]
    assert cause.endswith("container app: CrashLoopBackOff, exit code 1, 2 restarts")
    wait_for(lambda: results(receiver, workload) == ["rolled", "rollout-failed"])

    kubelet.recover(pod)
    ended(workload, "succeeded")
    config.edit({"key": "crash", "other": "too"})
    workload.wait_rolls(2)
    ended(workload, "failed")
    config.edit({"key": "fixed"})

    wait_for(lambda: kubelet.running(workload, config) == ["fixed"])
    assert ended(workload, "succeeded")["repairs"]
    events = workload.events(reason="RolloutFailed")
    assert [event["type"] for event in events] == ["Warning"] * 2
    wait_for(lambda: len(said(receiver, "/chat", workload)) == 2)
    told = (events, workload.record, pair.log, [r.body for r in receiver.requests])
    assert "its own words" not in str(told)


def blocked(workload, words):
    """Waits for the cause in the open roll, and for its one Event."""
    wait_for(
        lambda: words in workload.record.get("roll", {}).get("cause", ""), lambda: workload.record
    )
    assert "outcome" not in workload.record["roll"]
    (event,) = wait_for(lambda: workload.events(reason="RolloutBlocked"))
    assert words in event["message"]


def forbid_evictions(workload):
    spec = {"minAvailable": 9, "selector": {"matchLabels": {"app": workload.name}}}
    manifest = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "spec": spec}
    budget = workload.ns.create(manifest | {"metadata": {"name": workload.name}})
    wait_for(lambda: budget.get()["status"].get("expectedPods"))
    return budget


def test_a_quota_is_named_and_its_failure_is_the_cluster_s(ns, app):
    config, workload = app()
    storage = {"ephemeral-storage": "1Gi"}
    container = {"name": "app", "resources": {"requests": storage}}
    workload.patch({"spec": {"template": {"spec": {"containers": [container]}}}}, type="strategic")
    ns.kubectl("rollout", "status", f"deployment/{workload.name}")
    full = {"requests.ephemeral-storage": "1Gi"}
    manifest = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "disk"}}
    quota = ns.create(manifest | {"spec": {"hard": full}})
    status = ns.cluster.path("ResourceQuota", "disk", ns.name) + "/status"
    ns.cluster.request("PATCH", status, {"status": {"hard": full, "used": full}})

    config.edit({"key": "2"})

    blocked(workload, "the quota disk refuses its new pods")
    workload.annotate({"rollcall/deadline": "1s"})
    assert ended(workload, "failed")["blame"] == "cluster"
    quota.delete()
    assert "blame" not in ended(workload, "succeeded")


def test_pods_that_keep_being_evicted_fail_the_roll(app, kubelet):
    config, workload = app()
    config.edit({"key": "hang"})

    def hanging():
        pairs = zip(pods := workload.pods(), map(kubelet.started_with.get, uids(pods)), strict=True)
        return [p for p, had in pairs if "hang" in str(had) and p["status"]["phase"] == "Running"]

    for _ in range(3):
        kubelet.finish(wait_for(hanging)[0], "Failed")

    assert ended(workload, "failed")["cause"].endswith("as have 2 more")


def uids(pods):
    return [pod["metadata"]["uid"] for pod in pods]


def test_a_stateful_set_has_the_deadline_that_it_asks_for(app, kubelet):
    config, workload = app("StatefulSet")
    config.edit({"key": "hang"})
    wait_for(lambda: kubelet.running(workload, config) == ["hang"])

    workload.annotate({"rollcall/deadline": "2s"})

    assert "no progress for 2s: pod" in ended(workload, "failed")["cause"]


def test_a_budget_that_keeps_a_broken_pod_is_named(app, kubelet):
    config, workload = app("StatefulSet")
    budget = forbid_evictions(workload)
    config.edit({"key": "crash"})
    ended(workload, "failed")

    config.edit({"key": "fixed"})

    blocked(workload, f"a disruption budget does not allow evicting pod {workload.name}-0")
    budget.delete()
    ended(workload, "succeeded")


def test_a_pod_that_fails_a_probe_while_the_roll_waits_for_another_stays(app, pair, kubelet):
    config, workload = app("StatefulSet", replicas=2)
    config.edit({"key": "2"})
    ended(workload, "succeeded")
    config.edit({"key": "hang"})
    wait_for(lambda: kubelet.running(workload, config) == ["2", "hang"])
    first = workload.pods()[0]

    kubelet.fail_probe(first)

    workload.annotate({"rollcall/deadline": "1s"})
    ended(workload, "failed")
    pair.barrier(kinds=["configmap"])
    assert uids(workload.pods())[0] == first["metadata"]["uid"]


def test_evictions_name_a_budget_and_pass_a_pod_that_stays_terminating(app, kubelet):
    config, workload = app(annotations={"rollcall/action": "evict"}, replicas=2)
    budget = forbid_evictions(workload)
    lost = workload.pods()[0]
    kubelet.is_held = lambda pod: uids([pod]) == uids([lost])
    try:
        config.edit({"key": "2"})
        blocked(workload, "a disruption budget does not allow evicting pod")

        budget.delete()

        wait_for(lambda: sorted(map(str, kubelet.running(workload, config))) == ["1", "2", "2"])
    finally:
        kubelet.release()
    ended(workload, "succeeded")


def test_a_waiting_consumer_whose_new_pod_crashes_is_harmed(ns, app, waiting):
    config, workload = app(annotations=FROZEN)
    config.edit({"key": "crash"})
    waiting(workload, "freeze")

    ns.cluster.delete("Pod", workload.pods()[0]["metadata"]["name"], ns.name)

    assert "CrashLoopBackOff" in wait_for(lambda: workload.record["pending"].get("harm"))
    wait_for(lambda: workload.events(reason="ConsumerHarmed"))


def test_an_old_pod_that_crashes_on_the_content_fails_a_stateful_set_s_roll(app, kubelet, waiting):
    config, workload = app("StatefulSet", FROZEN)
    config.edit({"key": "2"})
    noticed = waiting(workload, "freeze")["since"]
    wait_for(lambda: int(time.time()) > noticed + 1, "a later second than the change's")
    kubelet.crash(pod := workload.pods()[0])

    workload.annotate({"rollcall/freeze": None})

    assert ended(workload, "failed")["blame"] == "content"
    assert uids(workload.pods()) == uids([pod])
    config.edit({"key": "fixed"})
    wait_for(lambda: kubelet.running(workload, config) == ["fixed"])


def test_a_workload_that_crashed_before_the_change_does_not_blame_it(app, kubelet):
    config, workload = app()
    wait_for(lambda: workload.get()["status"].get("availableReplicas"))
    kubelet.crash(workload.pods()[0])
    wait_for(lambda: not workload.get()["status"].get("availableReplicas"))

    config.edit({"key": "crash"})

    assert ended(workload, "failed")["blame"] == "other"


def test_a_pod_that_writes_its_own_source_comes_to_rest(app, kubelet, waiting):
    config, workload = app()
    for state in range(5):
        # Each pod saves its state while it starts, and so before it is Ready.
        config.edit({"key": "hang", "state": str(state)})
        if state < 4:
            wait_for(lambda n=state: str(n) in kubelet.running(workload, config, "state"))

    assert f"the key state of configmap/{config.name}" in waiting(workload, "loop")["detail"]
    assert (
        "rollcall/ignore-keys"
        in wait_for(lambda: workload.events(reason="ReloadHeld"))[0]["message"]
    )
    assert workload.rolls == 4

    config.edit({"key": "2"})

    workload.wait_rolls(5)


@pytest.mark.parametrize("kind", ["Job", "CronJob"])
def test_a_run_that_fails_fails_its_roll(ns, pair, kubelet, module_launch, kind):
    config = ns.configmap()
    workload = ns.workload(kind, uses=[config], annotations=AUTO)
    workload.wait_recorded()
    wait_for(lambda: kind == "CronJob" or kubelet.running(workload, config) == ["initial"])

    config.edit({"key": "2"})

    def new_pods():
        contents = kubelet.started_with.copy().items()
        new = {uid for uid, had in contents if had.get(f"configmap/{config.name}") == {"key": "2"}}
        return [pod for pod in ns.list("Pod") if uids([pod])[0] in new]

    (pod,) = wait_for(new_pods)
    assert "outcome" not in wait_for(lambda: workload.record.get("roll"))
    job = pod["metadata"]["ownerReferences"][0]["name"]
    ns.cluster.patch("Job", job, {"spec": {"backoffLimit": 0}}, ns.name)
    with kubelet.working:
        kubelet.finish(pod, "Failed")
    assert ended(workload, "failed")["cause"] == f"job/{job}: the Job failed (BackoffLimitExceeded)"
    assert module_launch.command("wait", f"configmap/{config.name}", "-n", ns).returncode == 1


def test_a_later_bad_deploy_is_not_our_failure(app, pair, kubelet):
    config, workload = app()
    config.edit({"key": "hang"})
    workload.wait_rolls(1)
    wait_for(lambda: "hang" in kubelet.running(workload, config))
    old = {pod["metadata"]["uid"] for pod in workload.pods()}

    workload.deploy()

    (pod,) = wait_for(lambda: [p for p in workload.pods() if p["metadata"]["uid"] not in old])
    wait_for(lambda: pod["metadata"]["uid"] in kubelet.started_with)
    kubelet.crash(pod)
    ended(workload, "superseded")
    pair.barrier(kinds=["configmap"])
    assert workload.events(reason="RolloutFailed") == []
    assert not pair.exporter.metric("rollcall_consumer_state", name=workload.name, state="failed")


def test_a_template_that_admission_changed_is_still_our_own(ns, app):
    config, workload = app()
    with admission.stamping(ns, value="the same each time"):
        config.edit({"key": "2"})
        wait_for(lambda: workload.record.get("rolls"))
        workload.patch({"spec": {"replicas": 2}})

        ended(workload, "succeeded")
    assert admission.STAMP in workload.template_annotations


def test_so_it_is_when_an_autoscaler_writes_straight_after_the_roll(launch, cluster, make_ns):
    ns = make_ns()
    config = ns.configmap()
    workload = ns.deployment(uses=[config], annotations=AUTO, replicas=1)
    patches = itertools.count()

    def scale_before_the_second_patch(call):
        if call.is_patch and next(patches) == 1:
            workload.patch({"spec": {"replicas": 2}})

    with closing(Proxy(cluster)) as proxy, closing(Kubelet(ns)):
        launch.pair(ns, QUICK, server=proxy.url, in_pod=True)
        workload.wait_recorded()
        proxy.rule = scale_before_the_second_patch
        with admission.stamping(ns, value="the same each time"):
            config.edit()

            # It need not wait for the pod that the autoscaler has added.
            assert ended(workload, "succeeded")["pods"] in (1, 2)
            assert workload.get()["spec"]["replicas"] == 2


def test_so_it_is_when_the_second_patch_fails_and_a_broker_loses_the_next_event(
    launch, cluster, make_ns
):
    ns = make_ns()
    config = ns.configmap()
    workload = ns.deployment(uses=[config], annotations=AUTO, replicas=1)

    def refuse_once_rolled(call):
        return Refusal(403) if call.method == "PATCH" and workload.record.get("rolls") else None

    with closing(Proxy(cluster)) as proxy, closing(Kubelet(ns)):
        handler = launch.handler(ns, QUICK, server=proxy.url, in_pod=True)
        with closing(Broker([handler], loss=0, repeat=0, delay=0)) as broker:
            launch.exporter(ns, QUICK, sink=broker.url, in_pod=True)
            workload.wait_recorded()
            proxy.rule = refuse_once_rolled
            with admission.stamping(ns, value="the same each time"):
                config.edit({"key": "crash"})
                handler.wait_log("action=rolled")
                broker.loss = 1
                workload.patch({"spec": {"replicas": 2}})
                wait_for(lambda: broker.counts["lost"])
                proxy.rule, broker.loss = None, 0

                assert ended(workload, "failed")["blame"] == "content"


def test_going_back_mid_rollout_does_not_revive_a_pod_that_has_other_content(app, kubelet):
    config, workload = app(replicas=2)
    config.edit({"key": "2"})
    ended(workload, "succeeded")
    config.edit({"key": "hang"})
    wait_for(lambda: kubelet.running(workload, config).count("hang") == 1)
    pods = zip(workload.pods(), kubelet.running(workload, config), strict=True)
    old = next(pod for pod, content in pods if content == "2")
    workload.cluster.delete("Pod", old["metadata"]["name"], workload.ns.name)
    wait_for(lambda: sorted(map(str, kubelet.running(workload, config))) == ["2", "hang", "hang"])

    config.edit({"key": "2"})

    wait_for(lambda: kubelet.running(workload, config) == ["2", "2"])


def test_without_the_permission_to_evict_it_says_what_to_delete(make_ns, launch):
    ns = make_ns()
    launch.accounts(ns, values={})
    launch.pair(ns, QUICK, home=ns, in_pod=True)
    config = ns.configmap()
    with closing(Kubelet(ns)) as kubelet:
        workload = ns.statefulset("db", uses=[config], annotations=AUTO, replicas=1)
        workload.wait_recorded()
        wait_for(lambda: kubelet.running(workload, config) == ["initial"])
        config.edit({"key": "hang"})
        wait_for(lambda: kubelet.running(workload, config) == ["hang"])

        config.edit({"key": "fixed"})

        (event,) = wait_for(lambda: workload.events(reason="RolloutBlocked"))
    assert f"kubectl delete pod -n {ns} db-0" in event["message"]
    assert "pods/eviction" in event["message"]


def test_orphaned_pods_still_get_the_roll_that_was_owed(ns, app, kubelet, waiting):
    config, workload = app("StatefulSet", FROZEN)
    config.edit({"key": "2"})
    waiting(workload, "freeze")
    export = workload.get()
    born = export["metadata"]["creationTimestamp"]
    wait_for(lambda: time.strftime("%FT%TZ", time.gmtime(time.time() - 1)) > born)
    ns.kubectl("delete", f"statefulset/{workload.name}", "--cascade=orphan")
    export["metadata"] = {name: export["metadata"][name] for name in ("name", "annotations")}

    uid = ns.create(export).get()["metadata"]["uid"]

    wait_for(lambda: workload.record["uid"] == uid)
    waiting(workload, "freeze")
    workload.annotate({"rollcall/freeze": None})
    wait_for(lambda: kubelet.running(workload, config) == ["2"])


def test_a_required_key_that_is_removed_holds_the_roll(app, kubelet, waiting):
    config, workload = app(how="env")

    config.edit({"key": None, "other": "1"})

    assert "the key key of" in waiting(workload, "missing-source")["detail"]

    config.edit({"key": "2"})

    wait_for(lambda: kubelet.running(workload, config) == ["2"])
    assert workload.rolls == 1
    assert workload.record["roll"]["keys"] == {f"configmap/{config.name}": ["key", "other"]}


def test_pods_that_were_all_replaced_owe_nothing_but_one_old_pod_does(ns, app, kubelet, waiting):
    cases = {
        "restarted": app(annotations=FROZEN, replicas=2),
        "half": app(annotations=FROZEN, replicas=2),
        "notified": app(annotations={"rollcall/action": "notify"}),
    }
    for config, workload in cases.values():
        config.edit({"key": "2"})
        wait_for(lambda workload=workload: {"pending", "stale"} & workload.record.keys())
    changed = time.time()
    wait_for(lambda: time.time() > changed + CLOCK_SLACK + 1, "the change to be old enough")
    restarted, half, notified = (workload for _, workload in cases.values())

    ns.kubectl("rollout", "restart", f"deployment/{restarted.name}")
    for workload in (half, notified):
        ns.cluster.delete("Pod", workload.pods()[0]["metadata"]["name"], ns.name)

    wait_for(lambda: "pending" not in restarted.record)
    wait_for(lambda: "stale" not in notified.record)
    wait_for(lambda: sorted(map(str, kubelet.running(half, cases["half"][0]))) == ["1", "2"])
    for workload in (restarted, half):
        workload.annotate({"rollcall/freeze": None})
    half.wait_rolls(1)
    assert "rolls" not in restarted.record


@pytest.mark.parametrize("hold", [FROZEN, {"rollcall/action": "notify"}], ids=["frozen", "notify"])
def test_a_request_to_restart_does_what_is_owed_once(app, pair, kubelet, hold):
    config, workload = app(annotations=hold)
    config.edit({"key": "2"})
    wait_for(lambda: {"pending", "stale"} & workload.record.keys())

    workload.annotate({"rollcall/restart": "now"})

    wait_for(lambda: kubelet.running(workload, config) == ["2"])
    acknowledged = workload.record["restart"]
    workload.annotate({"rollcall/restart": "again"})
    wait_for(lambda: workload.record["restart"] != acknowledged)
    config.edit({"key": "3"})
    wait_for(lambda: {"pending", "stale"} & workload.record.keys())
    assert workload.rolls == 1


def test_what_a_roll_costs_in_requests(make_ns, launch):
    ns = make_ns(labels={"counted": "yes"})
    flags = (QUICK, "--namespace-selector=counted")
    config = ns.configmap()
    with closing(Proxy(ns.cluster)) as proxy, closing(Kubelet(ns)) as kubelet:
        handler = launch.handler(None, *flags, server=proxy.url, in_pod=True)
        exporter = launch.exporter(None, *flags, sink=handler, in_pod=True)
        uses = [config, ns.configmap()]
        workload = ns.deployment(uses=uses, annotations=AUTO, replicas=1)
        workload.wait_recorded()
        wait_for(lambda: workload.get()["status"].get("availableReplicas"))
        wait_for(lambda: "NewReplicaSetAvailable" in str(workload.get()["status"]))
        exporter.settled()
        kubelet.hold()
        proxy.calls.clear()

        def calls():
            return [f"{call.method} {call.path.split('/')[-1]}" for call in proxy.calls.copy()]

        config.edit()
        wait_for(lambda: calls().count("GET pods") >= 3)
        kubelet.release()
        ended(workload, "succeeded")

    read, patch = f"GET {workload.name}", f"PATCH {workload.name}"
    counted = Counter(calls())
    looks = counted["GET pods"]
    sources = {f"GET {source.name}": 1 for source in uses}
    # A read and a patch to roll, and a Reloaded Event; two reads for a look; two patches to close.
    assert counted == {read: 1 + looks, "GET pods": looks, patch: 3, "POST events": 1, **sources}
