"""What the chart renders, and what it refuses."""

import base64
import json
import shutil

import pytest

from chart import render
from core import __version__
from tests.deploy.charts import EVERYTHING, STANDALONE, Refused, parse, template
from tests.support.cluster import ROOT

MODES = pytest.mark.parametrize("mode", [{}, STANDALONE], ids=["knative", "standalone"])


def test_the_knative_folder_is_what_the_chart_renders():
    assert render.outdated() == [], "run `make manifests`"


def test_an_edited_missing_or_stray_manifest_is_noticed(tmp_path):
    folder = shutil.copytree(render.MANIFESTS, tmp_path / "knative")
    (folder / "rbac.yaml").write_text((folder / "rbac.yaml").read_text().replace("patch", "update"))
    (folder / "serving.yaml").rename(folder / "stray.yaml")

    assert render.outdated(folder) == ["rbac.yaml", "serving.yaml", "stray.yaml"]


def test_the_default_image_has_the_programs_version():
    assert template().container("handler")["image"] == f"dev.local/rollcall:{__version__}"


def test_a_releases_files_all_name_its_image(tmp_path):
    render.write_release(tmp_path, "example.invalid/owner/rollcall")

    package = tmp_path / f"rollcall-{__version__}.tgz"
    made = {file.name: parse(file.read_text()) for file in tmp_path.glob("*.yaml")}
    made["chart"] = template(chart=package)
    assert {name: len(objects.of("Broker")) for name, objects in made.items()} == {
        "install-knative.yaml": 1,
        "install-standalone.yaml": 0,
        "chart": 1,
    }
    images = {one.container(c)["image"] for one in made.values() for c in ("exporter", "handler")}
    assert images == {f"example.invalid/owner/rollcall:{__version__}"}


def test_a_digest_beats_the_tag():
    digest = "sha256:" + "a" * 64
    objects = template({"image": {"repository": "example.invalid/r", "tag": "1", "digest": digest}})

    assert objects.container("exporter")["image"] == f"example.invalid/r@{digest}"


def test_the_image_pins_the_versions_that_are_tested():
    def pins(name):
        lines = (ROOT / name).read_text().lower().replace("_", "-").splitlines()
        return {line.split(";")[0].strip() for line in lines if not line.startswith("#")}

    assert "flask" in {pin.split("==")[0] for pin in pins("requirements.txt")}
    assert pins("requirements.txt") - pins("constraints.txt") == set()


@MODES
def test_everything_names_the_release_namespace(mode):
    for item in template(EVERYTHING, mode, namespace="tools"):
        expected = None if item["kind"].startswith("ClusterRole") else "tools"
        assert item["metadata"].get("namespace") == expected, item["metadata"]
        assert {subject["namespace"] for subject in item.get("subjects", ())} <= {"tools"}


def test_releases_of_one_name_in_two_namespaces_share_no_object():
    def identities(namespace):
        metadata = [(o["kind"], o["metadata"]) for o in template(EVERYTHING, namespace=namespace)]
        return {(kind, m.get("namespace"), m["name"]) for kind, m in metadata}

    assert identities("tools") & identities("rollcall") == set()


def test_standalone_mode_needs_no_custom_resource():
    groups = {item["apiVersion"].rpartition("/")[0] for item in template(STANDALONE)}

    assert groups == {"", "apps", "rbac.authorization.k8s.io"}


@MODES
def test_credentials_are_in_the_secret_alone(mode):
    objects = template(EVERYTHING, mode)

    (secret,) = objects.of("Secret")
    assert [b"T0P-SECRET" in base64.b64decode(v) for v in secret["data"].values()] == [True, True]
    assert "T0P-SECRET" not in json.dumps(objects)


def test_no_workload_depends_on_the_content_of_the_secret():
    other = {"reloader": {"webhookUrl": "https://hooks.example.invalid/other"}}

    assert template(EVERYTHING, other).pod("handler") == template(EVERYTHING).pod("handler")


@MODES
def test_selectors_pick_the_pods_they_are_named_for(mode):
    objects = template(EVERYTHING, mode)
    pods = {name: objects.pod(name)["metadata"]["labels"] for name in ("exporter", "handler")}
    selecting = [
        (item, spec.get("selector") or spec["podSelector"])
        for item in objects
        if {"selector", "podSelector"} & set(spec := item.get("spec", {}))
        and item["kind"] != "PodMonitor"
    ]

    assert {item["kind"] for item, _ in selecting} == {
        *("Deployment", "Service", "NetworkPolicy", "PodDisruptionBudget")
    }
    for item, selector in selecting:
        wanted = selector.get("matchLabels", selector).items()
        picked = [name for name, labels in pods.items() if wanted <= labels.items()]
        assert picked == [item["metadata"]["labels"]["app.kubernetes.io/component"]]


def test_a_users_own_tmp_volume_replaces_the_charts():
    mounts = [{"name": "scratch", "mountPath": "/tmp/"}]
    volumes = [{"name": "scratch", "emptyDir": {"medium": "Memory"}}]
    objects = template({"reloader": {"deployment": {"volumeMounts": mounts, "volumes": volumes}}})

    assert objects.container("handler")["volumeMounts"] == mounts
    assert objects.pod("handler")["spec"]["volumes"] == volumes


def test_a_service_monitor_is_served_by_a_pod_monitor_that_the_alerts_select():
    monitor = {"enabled": True, "namespace": "monitoring", "timeout": "5s"}
    objects = template({"reloader": {"serviceMonitor": monitor}, "alerts": {"enabled": True}})

    (made,) = objects.of("PodMonitor")
    assert (made["metadata"]["namespace"], made["metadata"]["name"]) == ("monitoring", "rollcall")
    assert made["spec"]["podMetricsEndpoints"] == [
        {"port": "http", "path": "/metrics", "honorLabels": True, "scrapeTimeout": "5s"}
    ]
    for rule in objects.of("PrometheusRule")[0]["spec"]["groups"][0]["rules"]:
        assert 'job="monitoring/rollcall"' in rule["expr"]


def test_a_shared_broker_gets_no_policy_that_would_shut_others_out():
    broker = {"knative": {"broker": {"create": False, "name": "default"}}}
    objects = template(broker, {"auth": {"enabled": True}})

    assert objects.of("Broker") == objects.of("EventPolicy") == []
    assert objects.of("Trigger")[0]["spec"]["broker"] == "default"
    assert objects.of("SinkBinding")[0]["spec"]["sink"]["ref"]["name"] == "default"


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ("mode: serverless", "mode"),
        ("rollcall: {dryrun: true}", "dryrun"),
        ("rollcall: {quietPeriod: 5}", "quietPeriod"),
        ("rollcall: {workloadKinds: [clonesets]}", "workloadKinds"),
        ("rollcall: {kubepkgWriteBack: true}", "needs kubepkg"),
        ("rollcall: {extraArgs: [--audience=rollcall]}", "--allowed-senders"),
        ("reloader: {deployment: {env: {open: {ROLLCALL_AUDIENCE: a}}}}", "--allowed-senders"),
        ("reloader: {ignoreSecrets: 'maybe'}", "ignoreSecrets"),
        ("reloader: {ignoreSecrets: true, ignoreConfigMaps: true}", "cannot both"),
        ("reloader: {deployment: {replicas: two}}", "replicas"),
        ("image: {repository: mirror.example.invalid/stakater/reloader}", "image: .* is Reloader"),
        ("{global: {imageRegistry: example.invalid}, image: {name: stakater/reloader}}", "image: "),
        ("reloader: {deployment: {env: {field: {NODE: spec.nodeName}}}}", "Knative refuses"),
        ("{mode: standalone, rollcall: {emitResults: true}}", "resultsSink"),
        (f"{{fullnameOverride: {'n' * 30}, auth: {{enabled: true}}}}", "29 characters"),
        (
            "{reloader: {watchGlobally: false},"
            " rollcall: {resourceWatcher: {watchedResourceList: [{kind: Pod, namespace: db}]}}}",
            "namespace db",
        ),
    ],
)
def test_values_that_cannot_work_are_refused_by_name(values, named):
    with pytest.raises(Refused, match=named):
        template(*parse(values))
