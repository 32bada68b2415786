"""Values become the settings they name, as the programs' own parser reads the rendered flags."""

from dataclasses import replace

import pytest

from core.config import stages
from core.config.settings import AnnotationNames, FlapLimit, Settings
from core.kube import kinds
from rollcall import flags, serve
from tests.deploy.charts import STANDALONE, template

RENAMES = {
    "configmap": "configmap",
    "secret": "secret",
    "auto": "auto",
    "configmap_auto": "configmap_auto",
    "secret_auto": "secret_auto",
    "search": "search",
    "match": "match",
    "ignore": "ignore",
    "pausePeriod": "pause_period",
    "pauseTime": "paused_at",
}
CLONE_SETS = "CloneSet=apps.kruise.io/v1alpha1/clonesets:spec.template"


def settings(objects, component):
    container = objects.container(component)
    verb, *args = (arg.replace("$$", "$") for arg in container["args"])  # as a kubelet does
    with pytest.MonkeyPatch.context() as patch:
        for variable in container.get("env", ()):
            patch.setenv(variable["name"], variable.get("value", ""))
        return flags.settings_from(flags.given(getattr(serve, verb).make_context(verb, args)))


def shared(*layers):
    objects = template(*layers)
    assert settings(objects, "exporter") == settings(objects, "handler")
    return settings(objects, "handler")


def test_the_charts_defaults_are_the_programs():
    assert shared() == shared(STANDALONE) == Settings()


def test_reloaders_values():
    switches = "autoReloadAll isArgoRollouts enableCSIIntegration reloadOnCreate reloadOnDelete "
    switches += "ignoreSecrets ignoreJobs ignoreCronJobs enableMetricsByNamespace"
    values = dict.fromkeys(switches.split(), True) | {
        "reloadStrategy": "restarted-at",
        "ignoreNamespaces": "kube-system,tools",
        "namespaceSelector": "env in (test,prod),team",
        "resourceLabelSelector": "reload=true",
        "logFormat": "json",
        "logLevel": "debug",
        "custom_annotations": {key: f"example.com/{key}" for key in RENAMES},
        "deployment": {"env": {"open": {"ALERT_ON_RELOAD": True, "ALERT_SINK": "slack"}}},
    }

    found = shared({"reloader": values})

    assert found.namespace_selector.matches({"env": "prod", "team": "a"})
    assert not found.namespace_selector.matches({"env": "prod"})
    assert not found.resource_label_selector.matches({"reload": "false"})
    assert found == Settings(
        auto_reload_all=True,
        is_argo_rollouts=True,
        enable_csi_integration=True,
        reload_on_create=True,
        reload_on_delete=True,
        resources_to_ignore=("secrets",),
        ignored_workload_types=("jobs", "cronjobs"),
        metrics_count_by_namespace=True,
        reload_strategy="restarted-at",
        namespaces_to_ignore=("kube-system", "tools"),
        namespace_selector=found.namespace_selector,
        resource_label_selector=found.resource_label_selector,
        log_format="json",
        log_level="debug",
        annotations=AnnotationNames(**{v: f"example.com/{k}" for k, v in RENAMES.items()}),
        alert_on_reload=True,
        alert_sink="slack",
    )


def test_rollcalls_values():
    switches = "trackKeys waveCrossNamespace knativeServices plainSecretHash dryRun forwardAll "
    alert = '{"text": "${workload}: it\'s $$5"}'
    values = dict.fromkeys(f"{switches} emitResults".split(), True) | {
        "dialects": ["reloader", "wave"],
        "workloadKinds": [CLONE_SETS],
        "quietPeriod": 0,
        "maxConcurrentRollouts": 3,
        "maxFailedRollouts": 2,
        "healthyPeriod": "30s",
        "stages": "1,50%",
        "bake": 0,
        "history": 5,
        "onFailure": "undo",
        "flapLimit": "5/1m",
        "alertTemplate": alert,
        "resultsSink": "http://results.example.invalid",
        "extraArgs": ["--watch-timeout=5m"],
    }

    assert shared(STANDALONE, {"rollcall": values}) == Settings(
        track_keys=True,
        wave_cross_namespace=True,
        knative_services=True,
        plain_secret_hash=True,
        dry_run=True,
        forward_all=True,
        emit_results=True,
        dialects=("reloader", "wave"),
        workload_kind=(kinds.parse_custom(CLONE_SETS),),
        quiet_period=0,
        max_concurrent_rollouts=3,
        max_failed_rollouts=2,
        healthy_period=30,
        stages=stages.parse("1,50%"),
        bake=0,
        history=5,
        on_failure="undo",
        flap_limit=FlapLimit(5, 60),
        alert_template=alert,
        watch_timeout=300,
    )


@pytest.mark.parametrize(
    ("values", "namespaces"),
    [
        ({"watchGlobally": False, "ignoreNamespaces": "rollcall"}, ("rollcall",)),
        ({"watchGlobally": False, "namespaces": ["shop", "db"]}, ("db", "rollcall", "shop")),
        ({"namespaces": "shop, rollcall"}, ("rollcall", "shop")),
    ],
)
def test_a_scope_includes_the_releases_namespace(values, namespaces):
    assert shared({"reloader": values}) == Settings(namespaces=namespaces)


def test_a_second_replica_switches_leader_election_on():
    objects = template({"reloader": {"deployment": {"replicas": 2}}})

    assert settings(objects, "exporter") == replace(Settings(), enable_ha=True)
