"""`wait` says Done, and `status` says current, only if no pod can have older content.

The pods are a stand-in kubelet's.
"""

import hashlib
import threading
from contextlib import closing

import pytest

from core.kube.api import Api, ApiError
from tests.support.kubelet import Kubelet
from tests.support.manifests import AUTO, Use, workload
from tests.support.waiting import next_second, wait_for

QUICK = "--healthy-period=0.3s"
FLAGS = (QUICK, "--is-Argo-Rollouts")
R = "reloader.stakater.com"


@pytest.fixture(scope="module")
def shop(cluster, module_ns, module_launch):
    """A namespace with Rollcall running."""
    cluster.install_crd("argoproj.io/v1alpha1", "Rollout")
    with closing(Kubelet(module_ns)) as module_ns.kubelet:
        module_ns.pair = module_launch.pair(module_ns, *FLAGS, in_pod=True)
        yield module_ns


@pytest.fixture
def run(rollcall, cluster):
    def run(command, handle, *args):
        words = [command, f"{handle.kind.lower()}/{handle.name}", "-n", handle.ns, *FLAGS, *args]
        words += ["--timeout=45s"] * (command == "wait" and "--timeout" not in str(args))
        kubeconfig = cluster.environment()["KUBECONFIG"]
        return rollcall(*words, "--rollcall-namespace", handle.ns, "--kubeconfig", kubeconfig)

    return run


def state(run, app):
    return run("status", app, "-o", "json").json["consumers"][0]


def names(app):
    return {pod["metadata"]["name"] for pod in app.pods()}


def serving(*apps):
    """Returns in a later second than their pods started in, as times are whole seconds."""
    wait_for(lambda: all(app.get()["status"].get("availableReplicas") for app in apps))
    next_second()


def consumer(ns, *uses, annotations=AUTO, **options):
    app = ns.deployment(uses=uses, replicas=1, annotations=annotations, **options)
    serving(app)
    return app


def bare_pod(ns, name, *uses):
    spec = workload("Deployment", "any", uses=uses)["spec"]["template"]["spec"]
    pod = ns.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
    wait_for(lambda: pod.get()["status"]["phase"] == "Running")


def recorded(app, expected):
    """The handler's answer, which the gauges show."""
    exporter = app.ns.pair.exporter
    wait_for(lambda: exporter.metric("rollcall_consumer_state", name=app.name, state=expected))


def test_pods_that_follow_nothing_are_named_and_give_3(shop, run):
    secret = shop.secret()
    password = secret.use("env")
    bare_pod(shop, "bare", password)
    options = {"uses": [password], "replicas": 1}
    apps = [
        shop.deployment("follower", annotations=AUTO, **options),
        shop.deployment("typo", annotations={f"{R}/atuo": "true"}, **options),
        shop.deployment("out", annotations={f"{R}/auto": "false"}, **options),
        shop.deployment("mounts", uses=[secret.use("volume")], replicas=1),
    ]
    serving(*apps)
    assert run("wait", secret).code == 0

    secret.edit()

    ended = run("wait", secret, "-o", "json")
    assert ended.code == 3
    assert all(name in ended.json["message"] for name in ("pod/bare", "deployment/typo"))
    assert {pod["owner"]: pod["runs"] for pod in ended.json["otherPods"]} == {
        **dict.fromkeys(["", "deployment/typo"], "older"),
        **dict.fromkeys(["deployment/out", "deployment/mounts"], "unknown"),
    }
    assert "pod/bare" in run("explain", secret).out
    assert run("status", secret, "--check").code == 1
    assert run("wait", secret, "--followers-only").code == 0
    assert run("status", secret, "--check", "--followers-only").code == 0

    next_second()
    for name in ("bare", *names(apps[1])):
        shop.cluster.delete("Pod", name, shop.name)
    assert run("wait", secret).code == 0


def test_a_pod_that_follows_nothing_is_not_old_for_keys_that_it_cannot_have(shop, run):
    ignoring = shop.configmap(data={"ttl": "1"}, annotations={"rollcall/ignore-keys": "ttl"})
    tracked = shop.configmap(data={"key": "same", "ttl": "1"})
    uses = [ignoring, tracked.use("env")]
    bare_pod(shop, ignoring.name, *uses)
    consumer(shop, *uses, annotations=AUTO | {"rollcall/track-keys": "true"}).wait_recorded()

    for config in (ignoring, tracked):
        config.edit({"ttl": "2"})

        assert run("wait", config).code == 0


def test_an_init_container_never_reads_its_files_again(shop, run):
    secret = shop.secret()
    bare_pod(shop, secret.name, secret.use("volume", container="init-render"))
    next_second()

    secret.edit()

    ended = run("wait", secret)
    assert (ended.code, "in an init container" in ended.err) == (3, True)


def test_a_draining_pod_holds_wait_for_a_key_that_only_it_takes(shop, run):
    config = shop.configmap(data={"key": "1", "next": "1"})
    tracking = AUTO | {"rollcall/track-keys": "true"}
    slow = {"pod_spec": {"terminationGracePeriodSeconds": 1800}}
    app = consumer(shop, config.use("env"), annotations=tracking, **slow)
    (old,) = names(app)
    shop.kubelet.is_held = lambda pod: pod["metadata"]["name"] == old
    key = "/spec/template/spec/containers/0/env/0/valueFrom/configMapKeyRef/key"
    app.patch([{"op": "replace", "path": key, "value": "next"}], type="json")
    wait_for(lambda: any(pod["metadata"].get("deletionTimestamp") for pod in app.pods()))
    wait_for(lambda: app.wait_recorded()["sources"][f"configmap/{config.name}"]["keys"] == ["next"])

    config.edit({"key": "2"})

    ended = run("wait", config, "--timeout=0")
    shop.kubelet.release()
    assert (ended.code, old in ended.err) == (4, True)


def test_a_key_that_is_ignored_no_longer_may_differ_in_the_pods(shop, run):
    config = shop.configmap()
    app = consumer(shop, config, annotations=AUTO | {"rollcall/ignore-keys": "key"})
    app.wait_recorded()
    config.edit()
    shop.pair.barrier()

    app.annotate({"rollcall/ignore-keys": None})

    recorded(app, "unverified")
    assert (run("wait", config).code, app.rolls) == (3, 0)


def test_a_job_that_follows_by_name_holds_wait_while_it_is_replaced(shop, run):
    config = shop.configmap()
    job = shop.job(annotations={f"configmap.{R}/reload": config.name})
    job.wait_recorded()
    wait_for(lambda: [pod for pod in job.pods() if pod["status"]["phase"] == "Running"])
    shop.kubelet.hold(job)

    config.edit()

    wait_for(lambda: job.pods()[0]["metadata"].get("deletionTimestamp"))
    ended = run("wait", config, "--timeout=0")
    shop.kubelet.release()
    assert (ended.code, job.name in ended.err) == (4, True)


def test_a_pod_that_started_on_a_change_that_was_taken_back_at_once_is_replaced(
    ns, launch, kubelet
):
    pair = launch.pair(ns, QUICK, in_pod=True)
    data = {"key": "good", "ttl": "1"}
    tracked, optional = (ns.configmap(name, data) for name in ("tracked", "optional"))
    tracking = AUTO | {"rollcall/track-keys": "true"}
    apps = [
        consumer(ns, tracked.use("env"), annotations=tracking),
        consumer(ns, optional.use("env", optional=True)),
    ]
    staged = ns.configmap("staged", data, annotations={"rollcall/stages": "1"})
    unconcerned = consumer(ns, staged, annotations=AUTO | {"rollcall/ignore-keys": "ttl"})
    for app in (*apps, unconcerned):
        app.wait_recorded()
    pair.handler.kill()
    staged.edit({"ttl": "2"})
    tracked.edit({"key": "bad", "ttl": "2"})
    optional.delete()
    ns.cluster.delete("Pod", "", ns.name)
    wait_for(lambda: kubelet.running(apps[0], tracked) == ["bad"])
    wait_for(lambda: [pod["status"]["phase"] for pod in apps[1].pods()] == ["Running"])
    wait_for(lambda: kubelet.running(apps[1], optional) == [None])
    next_second()
    tracked.edit({"key": "good"})
    ns.configmap("optional", data)
    staged.edit({"ttl": "3"})

    pair.handler.restart()

    for app, source in zip(apps, (tracked, optional), strict=True):
        wait_for(lambda app=app, source=source: kubelet.running(app, source) == ["good"])
    pair.barrier()
    assert unconcerned.rolls == 0


def test_a_source_that_nothing_follows_is_not_done(shop, run):
    secret = shop.secret()
    consumer(shop, secret, annotations={f"{R}/atuo": "true"})
    secret.edit()
    assert run("wait", secret).code == 3


def test_a_pod_that_follows_nothing_is_old_after_a_removed_key_and_not_after_a_label(shop, run):
    config, other = shop.configmap(data={"key": "1", "old": "1"}), shop.configmap()
    bare_pod(shop, config.name, config)
    app = consumer(shop, config, other)
    app.wait_recorded()

    shop.cluster.replace(
        config.get() | {"metadata": {"name": config.name, "labels": {"a": "b"}}}, shop.name
    )
    assert run("wait", config).code == 0

    for count, (source, change) in enumerate([(config, {"old": None}), (other, None)], 1):
        source.edit(change)
        app.wait_rolls(count)
        assert run("wait", config).code == 3


@pytest.mark.parametrize("is_older", [True, False], ids=["made before", "made with the deploy"])
def test_a_source_under_a_new_name_is_done_only_once_the_deploy_is(shop, run, is_older):
    early, first = shop.configmap(), shop.configmap()
    app = consumer(shop, first)
    second = early if is_older else shop.configmap()
    name = "/spec/template/spec/containers/0/envFrom/0/configMapRef/name"
    shop.kubelet.hold(app)
    try:
        app.patch([{"op": "replace", "path": name, "value": second.name}], type="json")
        wait_for(lambda: f"configmap/{second.name}" in (app.record or {}).get("sources", ()))

        assert [run("wait", one, "--timeout=0").code for one in (second, app)] == [4, 4]
        assert state(run, app)["state"] == "rolling"
    finally:
        shop.kubelet.release()
    assert (run("wait", second).code, app.rolls) == (0, 1)


def test_an_orphan_that_a_new_workload_adopts_is_unverified(shop, run):
    config = shop.configmap()
    options = {"uses": [config], "replicas": 1, "spec": {"updateStrategy": {"type": "OnDelete"}}}
    old = shop.statefulset(annotations=AUTO, **options)
    serving(old)
    shop.kubectl("delete", f"statefulset/{old.name}", "--cascade=orphan")
    config.edit()
    next_second()

    app = shop.statefulset(old.name, annotations=AUTO, **options)

    serving(app)
    assert (run("wait", app).code, shop.kubelet.running(app, config)) == (3, ["initial"])


@pytest.mark.parametrize("kind", ["Job", "CronJob"])
def test_a_job_that_started_on_older_content_holds_wait_until_it_ends(shop, run, kind):
    config = shop.configmap()
    app = shop.workload(kind, uses=[config])
    if kind == "CronJob":
        shop.kubectl("create", "job", f"by-hand-{app.name}", f"--from=cronjob/{app.name}")

    def started():
        pods = shop.list("Pod")
        return [p for p in pods if config.name in str(p) and p["status"]["phase"] == "Running"]

    (pod,) = wait_for(started)
    next_second()
    config.edit()
    app.annotate(AUTO)
    app.wait_recorded()

    held = run("wait", app, "--timeout=0")
    assert (held.code, "still runs" in held.err) == (4, True)
    with shop.kubelet.working:
        shop.kubelet.finish(pod)
    assert run("wait", config).code == 0


def test_a_container_that_a_webhook_injected_counts_though_its_workload_is_a_consumer(shop, run):
    config, injected = shop.configmap(), shop.configmap()
    app = shop.statefulset(uses=[config], annotations=AUTO)
    spec = workload("Deployment", "any", uses=[config, injected.use(container="agent")])
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": app.name}
    metadata = {
        "name": "injected",
        "ownerReferences": [owner | {"uid": app.get()["metadata"]["uid"]}],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
    pod = shop.create(pod | {"spec": spec["spec"]["template"]["spec"]})
    wait_for(lambda: pod.get()["status"]["phase"] == "Running")
    next_second()

    injected.edit()

    assert f"pod/injected of statefulset/{app.name}" in run("explain", injected).out
    assert run("wait", injected).code == 3


def test_what_happened_before_the_install_is_unverified_until_a_restart(ns, launch, kubelet, run):
    sources = edited, recreated, untouched, early = [ns.configmap() for _ in range(4)]
    early.edit()
    next_second()
    apps = [ns.deployment(uses=[one], replicas=1, annotations=AUTO) for one in sources]
    serving(*apps)
    edited.edit()
    next_second(3)
    recreated.delete()
    ns.configmap(recreated.name, {"key": "other"})
    untouched.label({"only": "a-label"})

    ns.pair = launch.pair(ns, QUICK, in_pod=True)

    assert [run("wait", one).code for one in (edited, recreated, early)] == [3, 3, 0]
    assert [run("status", app, "--check").code for app in apps[:2]] == [3, 3]
    recorded(apps[0], "unverified")
    assert [app.rolls for app in apps] == [0] * 4
    assert "restart requested" in run("restart", apps[0]).out
    apps[0].wait_rolls(1)
    assert run("wait", edited).code == 0

    ns.cluster.delete("Pod", *names(apps[1]), ns.name)
    wait_for(lambda: not apps[1].record["sources"][f"configmap/{recreated.name}"].get("outdated"))
    assert (state(run, apps[1])["state"], apps[1].rolls) == ("current", 0)


def test_reloaders_marker_does_not_vouch_for_an_old_pod_that_drains(ns, launch, kubelet, run):
    config = ns.configmap("conf")
    app = consumer(ns, config, pod_spec={"terminationGracePeriodSeconds": 1800})
    (old,) = names(app)
    kubelet.is_held = lambda pod: pod["metadata"]["name"] == old
    config.edit({"key": "new"})
    next_second()
    env = [{"name": "STAKATER_CONF_CONFIGMAP", "value": hashlib.sha1(b"key=new").hexdigest()}]
    app.patch(
        [{"op": "add", "path": "/spec/template/spec/containers/0/env", "value": env}], type="json"
    )
    wait_for(lambda: any(pod["metadata"].get("deletionTimestamp") for pod in app.pods()))

    launch.pair(ns, QUICK, in_pod=True)

    app.wait_recorded()
    assert run("wait", config, "--timeout=0").code == 4
    kubelet.release()
    assert run("wait", config).code == 0


def test_pods_from_before_an_optional_source_are_stale(shop, run):
    name = shop.cluster.unique("optional")
    app = consumer(shop, Use("ConfigMap", name, optional=True))
    assert run("wait", app).code == 0

    config = shop.configmap(name)

    recorded(app, "stale")
    assert "before configmap/" in state(run, app)["detail"]
    assert (run("wait", config, "--timeout=0").code, app.rolls) == (4, 0)
    run("restart", app)
    assert (run("wait", config).code, shop.kubelet.running(app, config)) == (0, ["initial"])

    next_second()
    config.delete()
    assert "has been deleted" in state(run, app)["detail"]
    run("restart", app)
    app.wait_rolls(2)
    assert run("wait", app).code == 0


def test_a_return_to_the_first_pods_after_two_bad_edits_is_stale(shop, run):
    config = shop.configmap()
    app = consumer(shop, config)
    first = names(app)
    for count in (1, 2):
        config.edit({"key": "crash", "try": str(count)})
        app.wait_rolls(count)
        assert run("wait", config).code == 1

    shop.kubectl("rollout", "undo", f"deployment/{app.name}", "--to-revision=1")

    wait_for(lambda: names(app) == first)
    recorded(app, "stale")
    assert (state(run, app)["state"], state(run, app)["oldPods"]) == ("stale", [*first])
    assert run("wait", config, "--timeout=0").code == 4


@pytest.mark.parametrize("strategy", ["env-vars", "annotations", "restarted-at"])
def test_a_change_that_is_taken_back_leaves_the_pods_that_never_had_it(shop, run, strategy):
    config = shop.configmap(data={"key": "good"})
    app = consumer(shop, config, annotations=AUTO | {"rollcall/strategy": strategy})
    first, template = names(app), app.template
    config.edit({"key": "crash"})
    assert run("wait", config).code == 1

    config.edit({"key": "good"})

    assert run("wait", config).code == 0
    assert (names(app), app.template) == (first, template)


def test_a_pod_that_started_on_a_change_does_not_survive_the_way_back(shop, run):
    config = shop.configmap(data={"key": "good"})
    app = consumer(shop, config)
    (first,) = names(app)
    config.edit({"key": "crash"})
    assert run("wait", config).code == 1
    config.edit({"key": "wrong", "other": "hang"})
    app.wait_rolls(2)
    shop.kubelet.recover(shop.get("Pod", first))  # as when its container restarts

    config.edit({"key": "good", "other": None})

    assert run("wait", config).code == 0
    assert first not in names(app)


def test_an_old_pod_that_is_terminating_holds_wait(shop, run):
    secret = shop.secret()
    app = consumer(shop, secret, pod_spec={"terminationGracePeriodSeconds": 1800})
    (old,) = names(app)
    shop.kubelet.is_held = lambda pod: pod["metadata"]["name"] == old
    try:
        secret.edit()
        wait_for(lambda: app.record.get("roll", {}).get("outcome") == "succeeded")

        held = run("wait", secret, "--timeout=0")
        assert (held.code, f"{old} is Terminating" in held.err) == (4, True)
        assert state(run, app)["state"] == "rolling"
    finally:
        shop.kubelet.release()
    assert run("wait", secret).code == 0


def test_an_immutable_source_that_is_made_again_rolls_and_stays_in_doubt(shop, run):
    config = shop.configmap(immutable=True)
    app = consumer(shop, config)
    app.wait_recorded()

    config.delete()
    shop.configmap(config.name, {"key": "new"}, immutable=True)

    app.wait_rolls(1)
    assert wait_for(lambda: app.events(reason="ImmutableSourceReplaced"))[0]["type"] == "Warning"
    ended = run("wait", config)
    assert (ended.code, "scale to zero" in ended.err) == (3, True)
    recorded(app, "unverified")
    app.patch({"spec": {"replicas": 0}})
    wait_for(lambda: not app.record["sources"][f"configmap/{config.name}"].get("origin"))
    app.patch({"spec": {"replicas": 1}})
    assert run("wait", config).code == 0


def test_a_rotation_while_the_key_is_lost_is_unverified(ns, make_ns, launch, kubelet, run):
    home = make_ns().name
    # With a label, its `managedFields` cannot show that the write was to its data.
    rotated, quiet = ns.secret(labels={"team": "shop"}), ns.secret()
    apps = [consumer(ns, one) for one in (rotated, quiet)]
    ns.pair = launch.pair(ns, QUICK, home=home, in_pod=True)
    wait_for(lambda: all(app.record for app in apps))
    ns.pair.kill()
    ns.cluster.delete("Secret", "rollcall-key", home)
    rotated.edit()

    ns.pair.restart()

    recorded(apps[0], "unverified")
    assert [run("wait", one).code for one in (rotated, quiet)] == [3, 0]


def test_an_aborted_canary_that_carried_the_change_leaves_the_stable_pods_stale(shop, run):
    """The Rollout's status and pods are written here, in place of Argo's controller."""
    config = shop.configmap()
    app = shop.rollout(uses=[config], replicas=1, annotations=AUTO)
    pair = shop.pair

    def says(phase):
        generation = str(app.get()["metadata"]["generation"])
        status = {"phase": phase, "observedGeneration": generation, "availableReplicas": 1}
        app.patch({"status": status}, subresource="status")

    stable, labels = app.template, {"app": app.name, "rollouts-pod-template-hash": "stable"}
    owner = shop.configmap(f"{app.name}-stable").get()  # so that the pod is not collected
    owners = [{"apiVersion": "v1", "kind": "ConfigMap", **_identity(owner)}]
    metadata = {"name": f"{app.name}-stable-0", "labels": labels, "ownerReferences": owners}
    pod = shop.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": stable["spec"]}
    )
    wait_for(lambda: pod.get()["status"]["phase"] == "Running")
    says("Healthy")
    assert run("wait", config).code == 0
    next_second()

    pair.handler.kill()
    config.edit()
    app.deploy()
    pair.handler.restart()
    wait_for(lambda: app.record.get("roll", {}).get("carried"))
    resources = "/spec/template/spec/containers/0/resources"
    app.patch([{"op": "add", "path": resources, "value": {}}], type="json")
    says("Degraded")
    assert run("wait", config).code == 1

    app.patch([{"op": "replace", "path": "/spec/template", "value": stable}], type="json")
    says("Healthy")
    recorded(app, "stale")
    assert (state(run, app)["state"], run("wait", config, "--timeout=0").code) == ("stale", 4)


def _identity(found):
    return {name: found["metadata"][name] for name in ("name", "uid")}


def test_status_shows_a_name_in_all_namespaces(rollcall, cluster, make_ns):
    spaces, name = [make_ns() for _ in range(3)], cluster.unique("db")
    for one in spaces[:2]:
        one.deployment("web", uses=[one.secret(name)], annotations=AUTO)
    scope = f"--namespaces={','.join(map(str, spaces))}"
    where = ["--kubeconfig", cluster.environment()["KUBECONFIG"], "--rollcall-namespace=default"]

    found = rollcall("status", f"secret/{name}", "-A", scope, *where, "-o", "json").json

    assert {one["namespace"] for one in found["consumers"]} == {one.name for one in spaces[:2]}
    assert len(found["sources"]) == 2
    assert rollcall("status", "secret/mistyped", "-A", scope, *where).code == 1


@pytest.mark.parametrize("first", [0, 25], ids=["from the start", "in the middle"])
def test_wait_outlasts_an_api_server_that_refuses_everything(shop, run, monkeypatch, first):
    config = shop.configmap()
    app = consumer(shop, config, annotations=AUTO | {"rollcall/freeze": "true"})
    app.wait_recorded()
    config.edit()
    request, count, lock = Api.request, [0], threading.Lock()

    def restarting(api, *args, **options):
        with lock:
            number = count[0] = count[0] + 1
        if number == first + 60:
            app.annotate({"rollcall/freeze": None})
        if first < number < first + 60:
            raise ApiError(403, "the roles have not been loaded yet")
        return request(api, *args, **options)

    monkeypatch.setattr(Api, "request", restarting)

    assert run("wait", config).code == 0
    assert shop.kubelet.running(app, config) == [config.get()["data"]["key"]]
