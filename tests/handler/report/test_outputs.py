"""Kubernetes Events, logs, metrics and the meta-info ConfigMap, from one installation."""

import json
import re
from collections import Counter
from datetime import datetime

import pytest

from tests.core.following.catalog import MATCH, PAUSE, SEARCH, R
from tests.support.cluster import ROOT
from tests.support.manifests import AUTO
from tests.support.waiting import wait_for

SOURCE_LABELS = {"event_type", "resource_type"}
RELOADER_SERIES = {
    "reloader_reload_executed_total": {"success"},
    "reloader_reload_executed_total_by_namespace": {"success", "namespace"},
    "reloader_reconcile_total": {"result"},
    "reloader_reconcile_duration_seconds_bucket": {"result", "le"},
    "reloader_action_total": {"workload_kind", "result"},
    "reloader_action_latency_seconds_bucket": {"workload_kind", "le"},
    "reloader_skipped_total": {"reason"},
    "reloader_errors_total": {"type"},
    "reloader_retries_total": set(),
    "reloader_workqueue_adds_total": set(),
    "reloader_workqueue_depth": set(),
    "reloader_workqueue_latency_seconds_bucket": {"le"},
    "reloader_events_received_total": SOURCE_LABELS,
    "reloader_events_processed_total": {*SOURCE_LABELS, "result"},
    "reloader_workloads_scanned_total": {"kind"},
    "reloader_workloads_matched_total": {"kind"},
    "rest_client_requests_total": {"code", "method", "host"},
    "rest_client_request_duration_seconds_bucket": {"verb", "host", "le"},
}


@pytest.fixture(scope="module")
def pair(module_ns, module_launch):
    """Its own namespace is the one that it watches, and holds a ConfigMap that Reloader left."""
    module_ns.configmap("reloader-meta-info", {"buildInfo": "{}"})
    env = {
        "RELOADER_NAMESPACE": module_ns.name,
        "RELOADER_DEPLOYMENT_NAME": "reloader",
        "METRICS_COUNT_BY_NAMESPACE": "enabled",
    }
    flags = ["--log-format=json", "--sync-after-restart=true", "--reload-on-create=True"]
    pair = module_launch.pair(module_ns, *flags, env=env, home=module_ns, in_pod=True)
    pair.first_samples = pair.exporter.metrics()
    return pair


def test_both_reload_counters_start_at_zero(pair):
    samples = [s for s in pair.first_samples if s.name == "reloader_reload_executed_total"]
    assert {s.labels["success"]: s.value for s in samples} == {"true": 0, "false": 0}


def test_the_metrics_port_has_reloaders_probe_and_no_profiler(pair):
    answer = pair.exporter.request("GET", "/live")
    assert (answer.status, answer.data) == (200, b"alive")
    assert pair.exporter.request("GET", "/debug/pprof/").status == 404


def test_a_flag_with_no_effect_says_so_in_the_log(pair):
    assert "No effect" in pair.exporter.wait_log("--sync-after-restart")


def test_the_meta_info_configmap(pair, module_ns):
    found = module_ns.get("ConfigMap", "reloader-meta-info")
    build, options, deployment = (
        json.loads(found["data"][key]) for key in ("buildInfo", "reloaderOptions", "deploymentInfo")
    )
    assert found["metadata"]["labels"] == {f"{R}/meta-info": "reloader"}
    assert build.keys() >= {"goVersion", "releaseVersion", "commitHash", "commitTime", "edition"}
    assert datetime.fromisoformat(build["commitTime"]).tzinfo
    assert deployment == {"name": "reloader", "namespace": module_ns.name}
    assert (options["reloadOnCreate"], options["reloadOnDelete"]) == (True, False)
    assert options["reloaderAutoAnnotation"] == f"{R}/auto"


def test_a_roll_is_told_in_an_event_the_log_and_the_metrics(pair, module_ns):
    ns = module_ns
    secret = ns.secret("db", {"user": "app", "password": "old"})
    # Seen after its consumer, its creation would count as a match too.
    added = {"event_type": "add", "resource_type": "secrets"}
    wait_for(lambda: pair.exporter.metric("reloader_events_received_total", **added))
    web = ns.statefulset("web", uses=[secret], annotations=AUTO)
    web.wait_recorded()
    secret.edit({"password": "hunter2"})

    (event,) = wait_for(lambda: web.events(reason="Reloaded"))
    assert (event["type"], event["source"]["component"]) == ("Normal", "reloader-secrets")
    assert event["involvedObject"]["uid"] == web.get()["metadata"]["uid"]
    assert event["message"] == (
        f"Changes detected in 'db' of type 'SECRET' in namespace '{ns}', Updated 'web' of type "
        f"'StatefulSet' in namespace '{ns}': secret/db was updated (keys: password)"
    )
    (line,) = pair.handler.logged(workload=web.subject, action="rolled")
    assert line["reason"] == "secret/db was updated (keys: password)"
    assert "hunter2" not in pair.log

    metric = pair.exporter.metric
    pair.settled()
    assert metric("reloader_action_total", workload_kind="StatefulSet", result="success") == 1
    assert metric("reloader_action_latency_seconds_count", workload_kind="StatefulSet") == 1
    assert metric("reloader_workloads_matched_total", kind="StatefulSet") == 1
    assert metric("reloader_events_received_total", event_type="update", resource_type="secrets")
    by_namespace = "reloader_reload_executed_total_by_namespace"
    total = metric("reloader_reload_executed_total", success="true")
    assert metric(by_namespace, success="true", namespace=ns.name) == total >= 1


def test_of_two_users_of_a_source_only_the_one_that_searches_is_written_to(pair, module_ns):
    config = module_ns.configmap(annotations=MATCH)
    other = module_ns.deployment(uses=[config])
    searching = module_ns.deployment(uses=[config], annotations=SEARCH)
    searching.wait_recorded()
    config.edit()

    searching.wait_rolls(1)
    pair.settled()
    assert (other.rolls, other.record, other.events(reason="Reloaded")) == (0, None, [])
    for version in searching.history:
        assert "paused" not in version["spec"]
        assert f"deployment.{R}/paused-at" not in version["metadata"]["annotations"]


def test_bad_values_warn_on_their_own_workload_and_stop_no_roll(pair, module_ns):
    config = module_ns.configmap("good")
    pattern = module_ns.deployment(annotations={f"configmap.{R}/reload": "bad[,good"})
    pause = module_ns.deployment(uses=[config], annotations=AUTO | {PAUSE: "5 minutes"})
    sound = module_ns.deployment(uses=[config], annotations=AUTO)
    for workload in (pattern, pause, sound):
        workload.wait_recorded()
    config.edit()

    for workload in (pattern, pause, sound):
        workload.wait_rolls(1)
        wait_for(lambda workload=workload: workload.events(reason="Reloaded"))
    for workload, value in ((pattern, "'bad['"), (pause, "'5 minutes'")):
        (warning,) = wait_for(lambda workload=workload: workload.events(type="Warning"))
        assert warning["reason"] == "InvalidAnnotation"
        assert value in warning["message"]
    assert sound.events(type="Warning") == []


def test_a_refused_workload_stops_no_other_and_fills_the_failure_metrics(pair, module_ns):
    ns, metric = module_ns, pair.exporter.metric
    config = ns.configmap()
    first, refused, last = (ns.deployment(n, uses=[config], annotations=AUTO) for n in "abc")
    for workload in (first, refused, last):
        workload.wait_recorded()
    wait_for(lambda: "deployment.kubernetes.io/revision" in refused.annotations)
    # The API server allows an object 256 KiB of annotations, and the record grows with a roll.
    room = 256 * 1024 - sum(len(k) + len(v) for k, v in refused.annotations.items())
    refused.annotate({"x": "x" * (room - 1)})
    config.label({"team": "blue"})
    config.edit()

    event, *_ = wait_for(lambda: refused.events(reason="ReloadFail"))
    assert event["type"] == "Warning"
    assert "annotations" in event["message"]
    wait_for(lambda: metric("reloader_reload_executed_total", success="false"))
    assert metric("reloader_action_total", workload_kind="Deployment", result="error")
    assert (first.rolls, refused.rolls, last.rolls) == (1, 0, 1)

    samples = pair.exporter.metrics()
    refused.delete()
    assert {s.name: set(s.labels) for s in samples if s.name in RELOADER_SERIES} == RELOADER_SERIES
    sums = Counter()
    for sample in samples:
        sums[sample.name] += sample.value
    # A scrape can fall between the two counts of one event.
    assert abs(sums["reloader_reconcile_total"] - sums["rollcall_events_sent_total"]) <= 1
    latency = "reloader_action_latency_seconds_bucket"
    assert {float(s.labels["le"]) for s in samples if s.name == latency} >= {0.01, 2.5, 30, 60}
    page = (ROOT / "docs/monitoring.md").read_text()
    names = {
        re.sub("_(bucket|count|sum)$", "", s.name)
        for s in (*samples, *pair.handler.metrics())
        if not s.name.startswith("process_") and not s.name.endswith("_created")
    }
    assert {name for name in names if f"`{name}`" not in page} == set()
