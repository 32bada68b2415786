"""Renders the chart and the kustomizations, with no cluster."""

import json
import os
import subprocess
from functools import cache

import yaml

from rollcall.local import binaries
from tests.support.cluster import ROOT
from tests.support.manifests import merged
from tests.support.rbac import ALL_FEATURES

EXAMPLES = sorted(path.name for path in (ROOT / "examples/knative").iterdir() if path.is_dir())
STANDALONE = {"mode": "standalone"}

EVERYTHING = merged(
    ALL_FEATURES,
    {
        "global": {"imagePullSecrets": ["by-name", {"name": "as-a-map"}]},
        "reloader": {
            "webhookUrl": "https://hooks.example.invalid/T0P-SECRET",
            "enableMetricsByNamespace": True,
            "matchLabels": {"team": "platform"},
            "deployment": {
                "replicas": 2,
                "labels": {"tier": 1, "app.kubernetes.io/component": "cannot-be-overridden"},
                "pod": {"annotations": {"owner": "{{ .Release.Name }}"}},
                "env": {
                    "open": {"ALERT_ON_RELOAD": True},
                    "secret": {"ALERT_WEBHOOK_URL": "https://chat.example.invalid/T0P-SECRET"},
                    "existing": {"chat": {"ALERT_SINK": "sink"}},
                },
                "securityContext": {"runAsUser": 65534, "fsGroup": 65534},
                "livenessProbe": {"timeoutSeconds": 3},
                "nodeSelector": {"pool": "system"},
                "tolerations": [{"key": "system", "operator": "Exists"}],
                "dnsConfig": {"options": [{"name": "ndots", "value": "1"}]},
            },
            "service": {"port": 9090},
            "podMonitor": {"enabled": True, "interval": "30s"},
            "podDisruptionBudget": {"enabled": True},
            "netpol": {"enabled": True, "to": [{"ipBlock": {"cidr": "192.0.2.1/32"}}]},
        },
        "knative": {"broker": {"class": "MTChannelBasedBroker"}},
        "alerts": {"enabled": True},
        "dashboard": {"enabled": True},
    },
)
"""Values with which every template makes something."""


class Refused(Exception):
    pass


class Objects(list):
    def of(self, kind):
        return [item for item in self if item["kind"] == kind]

    def pod(self, component):
        """The pod template of the exporter or the handler."""
        templates = [
            item["spec"]["template"] for item in self if "template" in item.get("spec", ())
        ]
        (found,) = [t for t in templates if t["spec"]["containers"][0]["name"] == component]
        return found

    def container(self, component):
        return self.pod(component)["spec"]["containers"][0]


def parse(text):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return Objects(item for item in yaml.load_all(text, loader) if item)


def template(*layers, **options):
    """What `helm template` gives for these values, each laid over the one before."""
    return parse(template_text(*layers, **options))


def template_text(
    *layers, chart="chart", release="rollcall", namespace="rollcall", api_versions=()
):
    command = ("template", release, chart, "--namespace", str(namespace), "--values", "-")
    command += tuple(f"--api-versions={one}" for one in api_versions)
    return _run("helm", command, json.dumps(layered(*layers)))


def template_with_nulls(values, chart="chart"):
    """`template` takes a None for the removal of an earlier layer's key. This passes it to Helm."""
    command = ("template", "rollcall", str(chart), "--namespace", "rollcall", "--values", "-")
    return parse(_run("helm", command, json.dumps(values)))


def kustomize(folder):
    return parse(_run("kubectl", ("kustomize", str(folder))))


def layered(*layers):
    values = {}
    for layer in layers:
        values = merged(values, layer)
    return values


def flux_release():
    (release,) = parse((ROOT / "examples/flux/helmrelease.yaml").read_text()).of("HelmRelease")
    return release


@cache
def _run(program, args, stdin=""):
    done = subprocess.run(
        [binaries.find(program), *args],
        input=stdin,
        cwd=ROOT,
        env={**os.environ, "KUBECONFIG": os.devnull},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise Refused(done.stderr)
    return done.stdout
