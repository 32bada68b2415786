"""The Knative objects: what Knative's webhooks would check, and the examples.

A CRD alone admits fields that Serving's webhook refuses, so those are checked here against a
list of what Serving admits with every feature flag at its default.
"""

import pytest

from tests.deploy.charts import EVERYTHING, EXAMPLES, kustomize, parse, template
from tests.support.cluster import ROOT

ADMITTED = {
    "pod": "containers volumes serviceAccountName imagePullSecrets enableServiceLinks "
    "containerConcurrency timeoutSeconds",
    "container": "name image imagePullPolicy command args env envFrom ports resources "
    "readinessProbe livenessProbe startupProbe securityContext volumeMounts workingDir",
    "securityContext": "runAsUser runAsGroup runAsNonRoot readOnlyRootFilesystem "
    "allowPrivilegeEscalation seccompProfile capabilities",
    "capabilities": "drop",
    "valueFrom": "secretKeyRef configMapKeyRef",
    "volume": "name emptyDir secret configMap projected",
}
RESERVED_VARIABLES = {"PORT", "K_SERVICE", "K_CONFIGURATION", "K_REVISION"}
RESERVED_PORTS = {8008, 8012, 8013, 8022, 8112, 9090, 9091}


def refused_by_serving(revision):
    pod = revision["spec"]
    (container,) = pod["containers"]
    (port,) = container["ports"]
    env = container.get("env", ())
    parts = [
        ("pod", pod),
        ("container", container),
        ("securityContext", container["securityContext"]),
        ("capabilities", container["securityContext"]["capabilities"]),
        *(("valueFrom", variable.get("valueFrom", {})) for variable in env),
        *(("volume", volume) for volume in pod["volumes"]),
    ]
    mounted = {mount["name"] for mount in container["volumeMounts"]}
    return {
        *(field for part, value in parts for field in set(value) - set(ADMITTED[part].split())),
        *({variable["name"] for variable in env} & RESERVED_VARIABLES),
        *({volume["name"] for volume in pod["volumes"]} - mounted),
        *({port["containerPort"]} & RESERVED_PORTS),
        *({port["name"]} - {"http1", "h2c"}),
    }


def passes(trigger, event_type):
    def holds(expression):
        ((dialect, operand),) = expression.items()
        match dialect:
            case "any":
                return any(map(holds, operand))
            case "not":
                return not holds(operand)
            case "prefix":
                return event_type.startswith(operand["type"])
            case "exact":
                return event_type == operand["type"]
        raise AssertionError(f"unknown filter {dialect}")

    return all(map(holds, trigger["spec"]["filters"]))


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_the_handler_has_only_what_serving_admits_by_default(values):
    assert refused_by_serving(template(values).pod("handler")) == set()


def test_scheduling_fields_reach_the_handler_only_when_asked_for():
    handler = template(EVERYTHING, {"knative": {"schedulingFields": True}}).pod("handler")

    assert refused_by_serving(handler) == {"nodeSelector", "tolerations", "affinity", "dnsConfig"}


def test_the_handler_is_private_scales_to_zero_and_takes_one_request_for_each_thread():
    objects = template({"handler": {"threads": 5}})

    (service,) = objects.of("Service")
    revision = objects.pod("handler")
    assert service["metadata"]["labels"]["networking.knative.dev/visibility"] == "cluster-local"
    assert revision["metadata"]["annotations"]["autoscaling.knative.dev/min-scale"] == "0"
    assert revision["spec"]["containerConcurrency"] == 5
    assert "--threads=5" in objects.container("handler")["args"]


def test_the_trigger_passes_every_input_and_no_result():
    (trigger,) = template().of("Trigger")
    inputs = [
        "dev.rollcall.configmap.updated",
        "dev.rollcall.secret.deleted",
        "dev.rollcall.secretproviderclass.created",
        "dev.rollcall.workload.changed",
        "dev.rollcall.namespace.sync",
        "dev.knative.apiserver.ref.update",
        "dev.knative.sources.ping",
    ]
    results = [f"dev.rollcall.result.{end}" for end in ("rolled", "deferred", "failed", "notified")]

    assert [t for t in [*inputs, *results, "com.example.other"] if passes(trigger, t)] == inputs


def test_results_reach_a_guarded_broker_with_no_binding_on_the_handler():
    """A SinkBinding there would own the containers, and `helm upgrade` would fail on a conflict."""
    objects = template({"auth": {"enabled": True}, "rollcall": {"emitResults": True}})

    assert [b["spec"]["subject"]["kind"] for b in objects.of("SinkBinding")] == ["Deployment"]
    (projected,) = objects.pod("handler")["spec"]["volumes"][1]["projected"]["sources"]
    audience = projected["serviceAccountToken"]["audience"]
    assert audience == "eventing.knative.dev/broker/rollcall/rollcall"
    senders = objects.of("EventPolicy")[0]["spec"]["from"]
    assert {"sub": "system:serviceaccount:rollcall:rollcall-handler"} in senders
    assert refused_by_serving(objects.pod("handler")) == set()


def test_the_brokers_token_goes_to_no_other_results_sink():
    results = {"emitResults": True, "resultsSink": "https://results.example.invalid"}
    objects = template({"auth": {"enabled": True}, "rollcall": results})

    assert [v["name"] for v in objects.pod("handler")["spec"]["volumes"]] == ["rollcall-tmp"]


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_gives_the_same_by_kustomize_as_by_helm(example):
    folder = ROOT / "examples/knative" / example
    by_helm = template(*parse((folder / "values.yaml").read_text()))
    for extra in folder.glob("extra.yaml"):
        by_helm += parse(extra.read_text())

    assert essence(kustomize(folder)) == essence(by_helm)
    assert essence(by_helm) != essence(template())
    assert refused_by_serving(by_helm.pod("handler")) == set()


def essence(objects):
    """Without the Namespace, labels and the order of flags, in which the two ways may differ."""

    def plain(value):
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, dict):
            return {
                k: set(v) if k == "args" else plain(v) for k, v in value.items() if k != "labels"
            }
        return value

    kept = [item for item in objects if item["kind"] != "Namespace"]
    return {(item["kind"], item["metadata"]["name"]): plain(item) for item in kept}
