"""CronJobs and Jobs. Numbers are those of Reloader's end-to-end cases."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import manifests
from tests.support.manifests import AUTO
from tests.support.waiting import wait_for

CHANGED = "dev.rollcall.workload.changed"
CONFIGMAP = "configmap.reloader.stakater.com/reload"
SECRET = "secret.reloader.stakater.com/reload"


@pytest.fixture(scope="module")
def ns(module_ns):
    return module_ns


@pytest.fixture(scope="module")
def pair(ns, module_launch):
    return module_launch.pair(ns, "--auto-reload-all", in_pod=True)


def runs(workload):
    if workload.kind == "CronJob":
        return len(workload.owned("Job"))
    return len({version["metadata"]["uid"] for version in workload.history}) - 1


def wait_runs(pair, workload, count):
    wait_for(lambda: runs(workload) >= count, f"run {count} of {workload}")
    pair.settled()
    assert runs(workload) == count


def changed_once(pair, kind, name=None, **options):
    ns = pair.exporter.scope[0]
    config = ns.configmap()
    workload = ns.workload(kind, name, uses=[config], annotations=AUTO, **options)
    workload.wait_recorded()
    config.edit()
    wait_runs(pair, workload, 1)
    return workload


@pytest.mark.parametrize(
    ("kind", "source_kind", "annotation", "how"),
    [
        pytest.param("CronJob", "configmap", CONFIGMAP, "envFrom", id="47"),
        pytest.param("CronJob", "secret", SECRET, "envFrom", id="48"),
        pytest.param("CronJob", "configmap", None, "envFrom", id="49"),
        pytest.param("Job", "configmap", CONFIGMAP, "envFrom", id="50"),
        pytest.param("Job", "secret", SECRET, "envFrom", id="51"),
        pytest.param("Job", "configmap", None, "envFrom", id="52"),
        pytest.param("Job", "configmap", None, "env", id="53"),
        pytest.param("Job", "secret", None, "env", id="54"),
    ],
)
def test_each_change_is_one_run(ns, pair, kind, source_kind, annotation, how):
    source = getattr(ns, source_kind)()
    annotations = {annotation: source.name} if annotation else AUTO
    workload = ns.workload(kind, uses=[source.use(how)], annotations=annotations)
    workload.wait_recorded()
    assert runs(workload) == 0

    for count, value in enumerate(("new", "initial"), 1):
        source.edit({"key": value})
        wait_runs(pair, workload, count)


def test_a_cronjobs_run_is_made_as_kubectl_makes_one_and_only_it_is_marked(pair):
    metadata = {"labels": {"team": "a"}, "annotations": {"note": "b"}}
    cron = changed_once(pair, "CronJob", spec={"jobTemplate": {"metadata": metadata}})

    (job,) = cron.owned("Job")
    assert job["metadata"]["name"].startswith(f"{cron.name}-")
    assert job["metadata"]["labels"]["team"] == "a"
    manual = {"cronjob.kubernetes.io/instantiate": "manual"}
    assert job["metadata"]["annotations"] == {"note": "b", **manual}
    assert job["metadata"]["ownerReferences"][0]["controller"] is True
    (marker,) = job["spec"]["template"]["spec"]["containers"][0]["env"]
    assert marker["name"].startswith("STAKATER_CONFIGMAP_")
    assert cron.rolls == 0


INDEXED = {"completionMode": "Indexed", "completions": 100_000}


@pytest.mark.parametrize(
    ("kind", "name", "spec"),
    [
        ("CronJob", "c" * 52, {"jobTemplate": {"spec": INDEXED}}),
        ("CronJob", "c" * 43 + ".daily", {}),
        ("Job", "i" * 57, INDEXED),
        ("Job", "j" * 39 + "." + "j" * 23, {}),
    ],
    ids=["indexed cronjob", "cronjob with a dot", "indexed job", "job with a dot"],
)
def test_the_longest_names(pair, kind, name, spec):
    assert changed_once(pair, kind, name, spec=spec).record["rolls"] == 1


def test_a_replacement_keeps_what_its_author_wrote(ns, pair):
    selector = {"matchLabels": {"app": "manual"}}
    spec = {"manualSelector": True, "selector": selector, "backoffLimit": 2}
    job = changed_once(pair, "Job", "manual", labels={"team": "a"}, spec=spec)

    new = job.get()
    assert spec.items() <= new["spec"].items()
    assert new["metadata"]["labels"] == {"team": "a"}
    assert job.record["uid"] == new["metadata"]["uid"]
    wait_for(lambda: job.owned("Pod"))
    assert not [j for j in ns.list("Job") if "-rollcall-" in j["metadata"]["name"]]


def test_a_job_with_a_finalizer_is_replaced_once_that_lets_go(ns, pair):
    config = ns.configmap()
    job = ns.job(uses=[config], template_annotations=AUTO)
    job.patch({"metadata": {"finalizers": ["example.com/archive"]}})
    job.wait_recorded()

    config.edit()
    wait_for(lambda: any("still being deleted" in e["message"] for e in ns.events(type="Warning")))
    assert runs(job) == 0
    job.patch({"metadata": {"finalizers": None}})

    wait_runs(pair, job, 1)
    assert job.get()["metadata"]["finalizers"] == ["example.com/archive"]
    job.patch({"metadata": {"finalizers": None}})


def test_the_new_run_starts_only_once_the_old_pod_has_gone(ns, pair, launch):
    config = ns.configmap()
    job = ns.job(uses=[config], annotations=AUTO)
    job.wait_recorded()
    (pod,) = wait_for(lambda: job.owned("Pod"))
    pod = pod["metadata"]["name"]
    # Bound to a node that has no kubelet, it stays Terminating until the test removes it.
    binding = {"metadata": {"name": pod}, "target": {"name": "slow"}}
    ns.cluster.request("POST", ns.cluster.path("Pod", pod, ns.name) + "/binding", binding)

    config.edit()
    pair.handler.wait_log(f"once the pods of job/{job.name} have stopped")
    waited = launch.command("wait", "-n", ns, f"cm/{config.name}", "--timeout=1s")
    assert (waited.returncode, f"job/{job.name}" in waited.stdout + waited.stderr) == (4, True)
    assert (runs(job), len(job.pods())) == (0, 1)
    ns.cluster.delete("Pod", pod, ns.name, gracePeriodSeconds=0)

    wait_runs(pair, job, 1)
    (event,) = wait_for(lambda: job.events(reason="Reloaded"))
    assert config.name in event["message"]
    assert not job.events(type="Warning", source="rollcall")


def test_duplicate_and_concurrent_events_start_one_run(ns, pair):
    config = ns.configmap()
    workloads = [ns.workload(kind, uses=[config], annotations=AUTO) for kind in ("CronJob", "Job")]
    for workload in workloads:
        workload.wait_recorded()

    for count in (1, 2):
        config.edit()
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda w: pair.handler.post(CHANGED, w.subject), workloads * 6))
        for workload in workloads:
            wait_runs(pair, workload, count)


def test_what_is_never_run(ns, pair):
    config = ns.configmap()
    suspended = ns.cronjob(uses=[config], annotations=AUTO, spec={"suspend": True})
    not_asked = [ns.cronjob(uses=[config]), ns.job(uses=[config])]
    inherits = {"jobTemplate": {"metadata": {"annotations": AUTO}}}
    parent = ns.cronjob(uses=[config], spec=inherits)
    owned = ns.track("Job", "owned")
    ns.kubectl("create", "job", "owned", f"--from=cronjob/{parent.name}")
    # KEDA copies a ScaledJob's annotations to its Jobs. One of them has finished, and one runs.
    ns.cluster.install_crd("keda.sh/v1alpha1", "ScaledJob")
    owner = {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledJob"}
    uid = ns.create(owner | {"metadata": {"name": "queue"}}).get()["metadata"]["uid"]
    for completions in (0, 1):
        spec = {"completions": completions}
        job = manifests.workload("Job", f"queue-{completions}", uses=[config], spec=spec)
        job["metadata"]["annotations"] = AUTO
        job["metadata"]["ownerReferences"] = [
            owner | {"name": "queue", "uid": uid, "controller": True}
        ]
        not_asked.append(ns.track("Job", job["metadata"]["name"]))
        ns.create(job)
    wait_for(lambda: not_asked[-2].get()["status"].get("completionTime"))
    deployment = ns.deployment(uses=[config])
    before = suspended.wait_recorded()
    deployment.wait_recorded()

    config.edit()
    deployment.wait_rolls(1)
    wait_for(lambda: suspended.record != before)
    suspended.patch({"spec": {"suspend": False}})
    assert pair.handler.announce(config).status == 204

    assert AUTO.items() <= owned.annotations.items()
    assert [runs(workload) for workload in (suspended, owned, *not_asked)] == [0] * 6
    assert not any(job.record for job in not_asked[-2:])


@pytest.mark.parametrize("policy", ["Forbid", "Replace"])
def test_a_run_waits_for_the_active_one(ns, pair, policy):
    config = ns.configmap()
    cron = ns.cronjob(uses=[config], annotations=AUTO, spec={"concurrencyPolicy": policy})
    cron.wait_recorded()
    config.edit()
    wait_runs(pair, cron, 1)
    active = ns.track("Job", cron.owned("Job")[0]["metadata"]["name"])

    config.edit()
    wait_for(lambda: "pending" in cron.record)
    assert runs(cron) == 1

    (pod,) = wait_for(lambda: active.owned("Pod"))
    succeeded = {"status": {"phase": "Succeeded"}}
    ns.cluster.patch("Pod", pod["metadata"]["name"], succeeded, ns.name, subresource="status")
    if policy == "Replace":  # spares the wait for the exporter's next look
        wait_for(lambda: "completionTime" in active.get()["status"])
        pair.handler.post(CHANGED, cron.subject)
    wait_runs(pair, cron, 2)


@pytest.mark.parametrize(
    ("ignored", "job_runs"),
    [pytest.param("cronjobs", 1, id="98-99"), pytest.param("jobs,cronjobs", 0, id="100")],
)
def test_ignored_workload_types(make_ns, launch, ignored, job_runs):
    ns = make_ns()
    config = ns.configmap()
    cron, job, deployment = (
        ns.workload(kind, uses=[config], annotations=AUTO)
        for kind in ("CronJob", "Job", "Deployment")
    )
    handler = launch.handler(ns, f"--ignored-workload-types={ignored}", in_pod=True)
    handler.sync(ns)

    config.edit()
    handler.announce(config)
    handler.post(CHANGED, cron.subject)

    assert (runs(cron), runs(job), deployment.rolls) == (0, job_runs, 1)
