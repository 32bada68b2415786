"""Real Helm installs the chart, and the programs run with what the installed pods specify."""

import json
import re
from contextlib import contextmanager

import pytest

from tests.deploy import pods
from tests.deploy.charts import STANDALONE, Refused, flux_release, layered, template
from tests.support.certificates import issued
from tests.support.cluster import ROOT
from tests.support.manifests import AUTO
from tests.support.rbac import wait_in_force
from tests.support.waiting import wait_for

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def helm(ns, verb, values):
    return ns.helm(verb, "rollcall", "chart", "--values=-", stdin=json.dumps(values))


@contextmanager
def installed(ns, values):
    notes = helm(ns, "install", values)
    try:
        wait_in_force(ns.cluster, template(values, namespace=ns))
        yield notes
    finally:
        ns.helm("uninstall", "rollcall")


@pytest.fixture
def run_pod(cluster, launch, tmp_path):
    """Runs a pod's container as a process, on loopback and with its volumes in a folder."""

    def run(ns, component, **options):
        pod = wait_for(lambda: pods.of_component(ns, component))[0]
        root = tmp_path / component
        pods.write_volumes(cluster, pod, root)
        env = pods.environment(cluster, pod)
        if rules := env.get("RESOURCE_WATCHER_CONFIG_PATH"):
            env["RESOURCE_WATCHER_CONFIG_PATH"] = f"{root}{rules}"
        verb, *flags = pod["spec"]["containers"][0]["args"]
        flags = [flag for flag in flags if not flag.startswith("--sink=")]
        flags.append(f"--token-file={root}/oidc/token")
        account = pod["spec"]["serviceAccountName"]
        options |= {"env": env, "home": ns, "account": account, "in_pod": True}
        program = getattr(launch, verb)(None, *flags, **options)
        container = pod["spec"]["containers"][0]
        for probe in ("readinessProbe", "livenessProbe"):
            assert program.request("GET", container[probe]["httpGet"]["path"]).status == 200
        return program

    return run


def test_a_standalone_release_reloads_and_serves_what_the_dashboard_and_alerts_read(
    cluster, make_ns, run_pod, receiver, kubelet, ns
):
    cluster.install_crd("monitoring.coreos.com/v1", "PodMonitor")
    home = make_ns(labels=RESTRICTED)
    pods.publish_ca(home)
    alerts = {"ALERT_ON_RELOAD": True, "ALERT_WEBHOOK_URL": receiver.url}
    action = {
        "actionType": "ANNOTATE_WITH_TIMESTAMP",
        "annotatedResourceKind": "DEPLOYMENT_POD_TEMPLATE",
        "annotatedResourceNamespace": home.name,
        "annotatedResourceLabelsSelectors": ["app=nothing"],
    }
    rule = {"kind": "Pod", "namespace": ns.name, "actionList": [action]}
    values = layered(
        flux_release()["spec"]["values"],
        {"reloader": {"namespaces": [ns.name], "deployment": {"env": {"secret": alerts}}}},
        {"reloader": {"syncAfterRestart": True}, "auth": {"enabled": True}},
        {"rollcall": {"resourceWatcher": {"watchedResourceList": [rule]}}},
    )

    with installed(home, values) as notes:
        handler = run_pod(home, "handler")
        exporter = run_pod(home, "exporter", sink=handler)
        config = ns.configmap()
        web = ns.deployment(uses=[config, ns.secret()], annotations=AUTO, replicas=1)
        web.wait_recorded()
        kubelet.hold()

        config.edit()

        web.wait_rolls(1)
        assert "reloader.stakater.com/last-reloaded-from" in web.template_annotations
        assert web.name in receiver.wait_requests()[0].body.decode()
        assert handler.announce(config).status == 401
        assert home.get("Lease", "rollcall-exporter")["spec"]["holderIdentity"]
        assert (
            "reloader-exporter"
            in home.get("ConfigMap", "reloader-meta-info")["data"]["deploymentInfo"]
        )
        assert re.findall(r"(\S+) has no effect", notes) == ["reloader.syncAfterRestart"]

        tls = ns.secret(data=issued(), type="kubernetes.io/tls")
        ns.deployment(uses=[tls], annotations=AUTO)
        wait_for(lambda: exporter.metric("rollcall_certificate_expiry_timestamp_seconds"))
        wait_for(lambda: exporter.metric("rollcall_consumer_state", name=web.name))
        # A gauge with nothing to show, as of halted sources, is only declared.
        declared = re.findall(
            r"# TYPE (\w+) gauge", exporter.request("GET", "/metrics").data.decode()
        )
        served = {name: {"job"} for name in declared}
        for sample in (*exporter.metrics(), *handler.metrics()):
            served.setdefault(sample.name, {"job"}).update(sample.labels)
        for query in queries():
            names = re.findall(r"\b(?:rollcall|reloader)_\w+", query)
            assert names and set(names) <= set(served), query
            of_the_leader = query.replace("and on (job, instance) rollcall_leader == 1", "")
            for name in filter(of_the_leader.count, names):
                assert labels_in(of_the_leader) <= served[name], query


def queries():
    dashboard = json.loads((ROOT / "chart/files/dashboard.json").read_text())
    (rules,) = template({"alerts": {"enabled": True}}).of("PrometheusRule")
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    return [item["expr"] for item in (*targets, *rules["spec"]["groups"][0]["rules"])]


def labels_in(query):
    grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
    return {*grouped, *re.findall(r'(\w+)(?:=~|!=|=)"', query)}


@pytest.mark.parametrize("served", [[], ["serving.knative.dev/v1/Service"]])
def test_on_a_cluster_without_knative_the_error_names_the_other_mode(served):
    with pytest.raises(Refused, match=r"no Knative Eventing.*mode=standalone"):
        template(api_versions=["apps/v1/Deployment", *served])


def test_a_release_goes_from_knative_mode_to_standalone_and_away(cluster, ns):
    for item in template():
        if "knative" in item["apiVersion"]:
            cluster.install_crd(item["apiVersion"], item["kind"])

    with installed(ns, {}):
        (trigger,) = ns.list("Trigger")
        subscriber = trigger["spec"]["subscriber"]["ref"]
        assert ns.get(f"{subscriber['apiVersion']}/{subscriber['kind']}", subscriber["name"])
        assert ns.get("Broker", trigger["spec"]["broker"])
        assert ns.get("Deployment", ns.list("SinkBinding")[0]["spec"]["subject"]["name"])

        helm(ns, "upgrade", STANDALONE)

        assert ns.list("Trigger") == ns.list("services.serving.knative.dev") == []
        (service,) = ns.list("v1/Service")
        pod = ns.get("Deployment", "rollcall-exporter")["spec"]["template"]["spec"]
        assert (
            f"--sink=http://{service['metadata']['name']}.{ns}.svc" in pod["containers"][0]["args"]
        )
        assert service["spec"]["ports"][0]["port"] == 80

    assert ns.list("Deployment") == ns.list("RoleBinding") == []
