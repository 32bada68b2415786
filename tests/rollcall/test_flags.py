"""Reloader's flags and variables in its own spelling, and what --help says of all flags."""

import os
import re
from operator import attrgetter

import click
import pytest

from core.base import selectors
from core.base.errors import RollcallError
from core.config.settings import Settings
from core.following.interest import interest_of
from core.model.sources import SourceRef
from rollcall import flags, serve
from rollcall.flag_table import FLAGS
from tests.support.cluster import ROOT
from tests.support.manifests import AUTO, Use
from tests.support.offline import Offline, given, settings_of

URL = "http://127.0.0.1:1/hook"
SWITCHES = [
    "auto-reload-all",
    "enable-ha",
    "enable-csi-integration",
    "reload-on-create",
    "reload-on-delete",
    "is-Argo-Rollouts",
]


@pytest.fixture(autouse=True)
def _no_inherited_variables(monkeypatch):
    for name in {name for flag in FLAGS for name in (flag.own_variable, flag.variable)}:
        if name in os.environ:
            monkeypatch.delenv(name)


def test_the_defaults_are_reloaders():
    settings = settings_of()
    assert settings == Settings()
    assert settings.reload_strategy == "env-vars"
    assert settings.source_kinds == ("configmap", "secret")
    assert settings.covers("anywhere")


@pytest.mark.parametrize("name", SWITCHES)
def test_a_switch_in_every_spelling(name):
    def value(*args):
        return getattr(settings_of(*args), name.lower().replace("-", "_"))

    on = [[f"--{name}"], [f"--{name}", "true"], [f"--{name}", "--log-level=info"]]
    on += [[f"--{name}={word}"] for word in ("1", "t", "T", "true", "True", "TRUE")]
    off = [[], [f"--{name}", "false"], [f"--{name}", f"--{name}=false"]]
    off += [[f"--{name}={word}"] for word in ("0", "f", "F", "false", "False", "FALSE", "")]
    assert [args for args in on if not value(*args)] == []
    assert [args for args in off if value(*args)] == []


@pytest.mark.parametrize(
    ("line", "field", "expected"),
    [
        ("--reload-strategy annotations", "reload_strategy", "annotations"),
        ("--resources-to-ignore=configMaps", "source_kinds", ("secret",)),
        ("--resources-to-ignore=Secrets", "source_kinds", ("configmap",)),
        ("--ignored-workload-types=jobs,cronjobs", "ignored_workload_types", ("jobs", "cronjobs")),
        ("--namespaces=a,b --namespaces c", "namespaces", ("a", "b", "c")),
        ('--namespaces="a",b,,a', "namespaces", ("a", "b")),
        ("--namespaces-to-ignore=a,b", "namespaces_to_ignore", ("a", "b")),
        ("--namespace-selector=a:1,b:*", "namespace_selector.text", "a=1,b"),
        ('--resource-label-selector="a=1,b"', "resource_label_selector.text", "a=1,b"),
        (f"--webhook-url={URL}", "webhook_url", URL),
        ("--webhook-url= --log-format=", "log_format", "text"),
        (f"--alert-proxy={URL}", "alert_webhook_proxy", URL),
        ("--leader-election-lease-duration=1m", "lease_duration", 60),
        ("--as=al --as-group=a,b --as-group c", "as_groups", ("a,b", "c")),
        ("--log-format=json", "log_format", "json"),
        *(
            (f"--log-level={level.upper()}", "log_level", level)
            for level in ("trace", "debug", "info", "warn", "warning", "error", "fatal", "panic")
        ),
    ],
)
def test_a_flag_with_a_value(line, field, expected):
    assert attrgetter(field)(settings_of(*line.split())) == expected


@pytest.mark.parametrize(
    ("name", "text", "field", "expected"),
    [
        ("KUBERNETES_NAMESPACE", "shop", "namespaces", ("shop",)),
        ("KUBERNETES_NAMESPACE", "", "namespaces", ()),
        ("METRICS_COUNT_BY_NAMESPACE", "enabled", "metrics_count_by_namespace", True),
        ("METRICS_COUNT_BY_NAMESPACE", "disabled", "metrics_count_by_namespace", False),
        ("ALERT_ON_RELOAD", "true", "alert_on_reload", True),
        ("ALERT_ON_RELOAD", "no", "alert_on_reload", False),
        ("ALERT_WEBHOOK_URL", f"{URL}\n", "alert_webhook_url", URL),
        ("ALERT_WEBHOOK_PROXY", URL, "alert_webhook_proxy", URL),
        ("ALERT_SINK", "slack", "alert_sink", "slack"),
        ("ALERT_ADDITIONAL_INFO", "a, b", "alert_additional_info", "a, b"),
        ("ROLLCALL_IS_ARGO_ROLLOUTS", "true", "is_argo_rollouts", True),
    ],
)
def test_a_variable(monkeypatch, name, text, field, expected):
    monkeypatch.setenv(name, text)
    assert getattr(settings_of(), field) == expected


@pytest.mark.parametrize(("word", "rolled"), [("false", False), ("true", True), ("Auto", True)])
def test_deploymentconfigs_are_left_alone_only_on_request(word, rolled):
    assert ("deploymentconfig" in settings_of("--is-openshift", word).workload_kinds) == rolled


@pytest.mark.parametrize("kind", ["ConfigMap", "Secret", "SecretProviderClass"])
def test_a_renamed_exclude_list_is_read_instead_of_the_usual_one(kind):
    flags = ("--enable-csi-integration", f"--{kind.lower()}-exclude-annotation=example.com/skip")
    annotations = {
        **AUTO,
        "example.com/skip": "a",
        Settings().annotations.exclude(kind.lower()): "b",
    }
    how = "csi" if kind == "SecretProviderClass" else "envFrom"
    web = Offline(*flags, annotations=annotations, uses=[Use(kind, name, how) for name in "ab"])
    interest = interest_of(web.workload, web.settings)
    followed = [name for name in "ab" if interest.may_follow(SourceRef(kind.lower(), "ns", name))]
    assert followed == ["b"]


def test_a_flag_beats_our_variable_which_beats_reloaders(monkeypatch):
    monkeypatch.setenv("KUBERNETES_NAMESPACE", "theirs")
    monkeypatch.setenv("ROLLCALL_NAMESPACES", "ours")
    assert settings_of().namespaces == ("ours",)
    assert settings_of("--namespaces=typed").namespaces == ("typed",)


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--reload-strategy=restart", "env-vars, annotations"),
        ("--reload-on-create=yes", "neither true nor false"),
        ("--resources-to-ignore=pods", "configmaps, secrets"),
        ("--resources-to-ignore=configmaps,secrets", "not both"),
        ("--ignored-workload-types=deployments", "jobs, cronjobs"),
        ("--namespaces=Shop", "not the name of a namespace"),
        ('--namespaces="a', "not a list"),
        ("--namespace-selector=a in b", "not a selector"),
        ("--resource-label-selector==b", "not a selector"),
        ("--auto-annotation=a b", "not an annotation key"),
        ("--log-level=loud", "not one of"),
        ("--webhook-url=hooks/hunter2", "http://"),
        ('--alert-template={"a": "${nope}"}', "not one of action"),
        ('--alert-template={"a": ${workload}}', "inside quotes"),
        ('--alert-template={"a": "5$"}', "$$"),
    ],
)
def test_a_bad_value_is_refused_by_name(argument, cause):
    with pytest.raises(RollcallError) as refusal:
        settings_of(argument)
    assert str(refusal.value).startswith(argument.split("=")[0])
    assert cause in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_bad_variable_is_refused_by_its_own_name(monkeypatch):
    monkeypatch.setenv("ALERT_WEBHOOK_URL", "hooks")
    with pytest.raises(RollcallError, match=r"^ALERT_WEBHOOK_URL: "):
        settings_of()


def test_flag_names_are_case_sensitive():
    with pytest.raises(click.NoSuchOption):
        settings_of("--is-argo-rollouts=true")


@pytest.mark.parametrize(
    "line",
    [
        "--sync-after-restart=true",
        "--enable-pprof",
        "--pprof-addr=:6060",
        "--pause-deployment-time-annotation=example.com/paused",
        "--metrics-addr=:9090",
        "--health-addr=:8081",
        "--leader-election-id=lock",
        "--leader-election-namespace=ops",
        "--leader-election-renew-deadline=10s",
        "--leader-election-retry-period=2s",
        "--leader-election-release-on-cancel=false",
        "--log-format=xml",
        "--namespace-selector=a=b --namespaces=shop",
        "--namespaces-to-ignore=a --namespaces=shop",
    ],
)
def test_a_flag_with_no_effect_is_accepted_with_a_remark(line):
    (remark,) = flags.remarks(given(*line.split()), settings_of(*line.split()))
    assert line.split("=")[0] in remark


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("env=test", "T"),
        ("env==test", "T"),
        ("env:test", "T"),
        ("env!=test", "PN"),
        ("env", "TP"),
        ("env:*", "TP"),
        ("env=*", "TP"),
        ("!env", "N"),
        ("env in (test,prod)", "TP"),
        ("env notin (test, dev)", "PN"),
        ("env in (test,prod),example.com/tier>1", "P"),
        (" env = prod , example.com/tier<3", "P"),
        ("env=", ""),
    ],
)
def test_a_selector(selector, expected):
    objects = {"T": {"env": "test"}, "P": {"env": "prod", "example.com/tier": "2"}, "N": {}}
    parsed = settings_of(f"--namespace-selector={selector}").namespace_selector
    assert "".join(name for name, labels in objects.items() if parsed.matches(labels)) == expected


def test_an_empty_selector_matches_everything():
    assert selectors.parse(" ").matches({})


def test_help_describes_every_flag_and_the_reference_names_no_other():
    page = (ROOT / "docs/flags.md").read_text()
    options = [*serve.handler.params, *serve.exporter.params, *serve.run.params]
    assert [option.name for option in options if option.hidden or not option.help] == []
    real = {"--help", *(name for option in options for name in option.opts)}
    named = set(re.findall(r"`(--\w[\w-]+)", page))
    assert "--namespaces" in named
    assert named - real == set()


def test_the_reference_names_every_variable_that_is_read():
    page = (ROOT / "docs/flags.md").read_text()
    files = [
        path for top in ("core", "handler", "exporter") for path in ROOT.glob(f"{top}/**/*.py")
    ]
    code = "".join(path.read_text() for path in files)
    read = set(re.findall(r'environ(?:\.get\(|\[)"(\w+)"', code))
    read |= {flag.variable for flag in FLAGS if flag.variable}
    assert "RELOADER_NAMESPACE" in read
    assert {name for name in read if f"`{name}`" not in page} == set()
