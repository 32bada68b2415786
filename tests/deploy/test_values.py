"""Values as people bring them from Reloader's chart: each is used, or named in a warning."""

import json
import re
import shutil

import pytest
import yaml

from chart import render
from tests.deploy.charts import (
    EVERYTHING,
    STANDALONE,
    layered,
    template,
    template_text,
    template_with_nulls,
)

PROGRAMS = ("exporter", "handler")


def warned_of(*layers):
    return re.findall(r"(?m)^# WARNING: (\S+)", template_text(*layers))


def quoted(value):
    if isinstance(value, dict):
        return {key: quoted(inner) for key, inner in value.items()}
    return str(value).lower() if isinstance(value, int) else value


def left_empty(schema, given, depth):
    """The given values, and null for every other value or section at that depth."""
    if "properties" not in schema or (given is None and depth == 0):
        return given
    inner = schema["properties"].items()
    nulls = {key: left_empty(one, (given or {}).get(key), max(depth - 1, 0)) for key, one in inner}
    return (given or {}) | nulls


@pytest.mark.parametrize("given", [{}, EVERYTHING, layered(EVERYTHING, STANDALONE)])
def test_every_value_that_is_left_empty_gives_the_default(given, tmp_path):
    """This covers `helm upgrade --reuse-values` too, which leaves out the new chart's defaults."""
    schema = json.loads((render.CHART / "values.schema.json").read_text())
    for depth in (1, 2, 3, 9):
        assert template_with_nulls(left_empty(schema, given, depth)) == template(given), depth

    shutil.copytree(render.CHART, tmp_path / "charts/rollcall")
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: parent, version: 1.0.0}")
    nested = {"rollcall": left_empty(schema, given, 9), "global": given.get("global", {})}
    assert template_with_nulls(nested, tmp_path) == template(given)


def test_undo_without_the_right_to_write_gives_a_warning():
    asked = {"rollcall": {"onFailure": "undo"}}
    assert warned_of(asked) == ["rollcall.onFailure"]
    assert warned_of(asked, {"rollcall": {"allowUndo": True}}) == []


def test_the_list_of_defaults_has_all_of_values_yaml():
    text = (render.CHART / render.DEFAULTS).read_text()
    assert text == render.defaults(), "run `make manifests`"

    def paths(value, path=""):
        if path in listed or not value or not isinstance(value, dict):
            return [path]
        return [one for key in value for one in paths(value[key], f"{path}.{key}".lstrip("."))]

    listed = yaml.safe_load(text)
    written = paths(yaml.safe_load((render.CHART / "values.yaml").read_text()))
    assert set(written) - set(listed) == {"rollcall.resourceWatcher"}, "it is an empty section"


def test_null_still_removes_an_entry_from_a_map_of_the_users_own():
    values = {"reloader": {"deployment": {"resources": {"requests": {"cpu": None}}}}}

    resources = template_with_nulls(values).container("exporter")["resources"]
    assert resources == {"requests": {"memory": "64Mi"}}


def test_a_selector_that_spreads_none_of_the_pods_is_named():
    selectors = yaml.safe_load("""
        - matchLabels: {app: r-reloader}
        - matchExpressions: [{key: app.kubernetes.io/name, operator: In, values: [reloader]}]
        - matchExpressions: [{key: team, operator: DoesNotExist}]
        - null
        - matchLabels: {app.kubernetes.io/component: handler, team: a}
        - matchExpressions: [{key: team, operator: Exists}, {key: a, operator: NotIn, values: [b]}]
        - {}
    """)
    terms = [{"labelSelector": one} for one in selectors]
    preferred = "preferredDuringSchedulingIgnoredDuringExecution"
    database = {"labelSelector": {"matchLabels": {"app": "database"}}}
    deployment = {
        "labels": {"team": "a"},
        "topologySpreadConstraints": terms,
        "affinity": {
            "podAntiAffinity": {preferred: [{"podAffinityTerm": t} for t in (database, terms[0])]}
        },
    }

    assert warned_of(STANDALONE, {"reloader": {"deployment": deployment}}) == [
        f"reloader.deployment.affinity.podAntiAffinity.{preferred}[1]",
        *(f"reloader.deployment.topologySpreadConstraints[{at}]" for at in range(4)),
    ]


@pytest.mark.parametrize("on", [True, False])
def test_quotes_change_nothing(on):
    switches = ("watchGlobally", "enableHA", "ignoreCronJobs", "readOnlyRootFileSystem")
    values = {
        "reloader": {
            **dict.fromkeys(switches, on),
            "deployment": {"replicas": 3, "hostUsers": on, "livenessProbe": {"periodSeconds": 7}},
            "serviceAccount": {"create": on},
            "rbac": {"enabled": on},
            "serviceMonitor": {"enabled": on, "honorLabels": False},
            "netpol": {"enabled": on},
            "podDisruptionBudget": {"enabled": on, "minAvailable": 2},
        },
        "rollcall": {"dryRun": on, "history": int(on)},
        "auth": {"enabled": on},
    }

    assert template_text(STANDALONE, quoted(values)) == template_text(STANDALONE, values)


def test_a_runtime_class_and_a_scheduler_reach_both_pods():
    fields = {"runtimeClassName": "kata", "schedulerName": "second"}
    values = {"reloader": {"deployment": fields}}

    for layer in (STANDALONE, {"knative": {"schedulingFields": True}}):
        for program in PROGRAMS:
            assert fields.items() <= template(values, layer).pod(program)["spec"].items()
        assert warned_of(values, layer) == []
    assert warned_of(values) == [f"reloader.deployment.{field}" for field in fields]


def test_with_no_account_made_or_named_the_default_one_is_used():
    values = {"reloader": {"serviceAccount": {"create": False}}}
    objects = template(STANDALONE, values)

    assert {objects.pod(one)["spec"]["serviceAccountName"] for one in PROGRAMS} == {"default"}
    assert {one["subjects"][0]["name"] for one in objects.of("ClusterRoleBinding")} == {"default"}
    assert "every pod that uses it" in template_text(STANDALONE, values)


def test_a_memory_limit_too_low_for_the_handler_is_warned_of():
    shared = {"reloader": {"deployment": {"resources": {"limits": {"memory": "128Mi"}}}}}

    assert "memory limit is 128Mi" in template_text(shared)
    assert warned_of(shared, {"handler": {"resources": {"limits": {"memory": "1Gi"}}}}) == []


def test_each_value_that_is_not_used_is_named():
    values = yaml.safe_load("""
        mdoe: standalone
        image: {pullSecret: registry}
        reloader:
          namespaces: [shop]
          namespaceSelector: team=a
          enablePProf: true
          custom_annotations: {automatic: example.com/auto}
          verticalPodAutoscaler: {enabled: true}
          service: {type: NodePort}
          serviceMonitor: {enabled: true, bearerTokenFile: /token, targetLabels: [tier]}
          podDisruptionBudget: {enabled: true, minAvailable: 1, maxUnavailable: 1}
          deployment:
            gomemlimitOverride: 100MiB
            readinessProbe: {httpGet: {path: /}}
            pod: {labels: {a: b}}
    """)
    in_reloader = """
        namespaceSelector enablePProf custom_annotations.automatic verticalPodAutoscaler
        service.type serviceMonitor.bearerTokenFile serviceMonitor.targetLabels
        podDisruptionBudget.minAvailable deployment.gomemlimitOverride
        deployment.readinessProbe.httpGet deployment.pod.labels
    """

    assert set(warned_of(values)) == {
        *("mdoe", "image.pullSecret"),
        *(f"reloader.{path}" for path in in_reloader.split()),
    }


def test_what_is_used_or_switched_off_gets_no_warning():
    off = {
        "legacy": {"rbac": False},
        "syncAfterRestart": "false",
        "verticalPodAutoscaler": {"enabled": False, "updatePolicy": {"updateMode": "Auto"}},
    }

    assert warned_of(EVERYTHING, STANDALONE, {"reloader": off}) == []
