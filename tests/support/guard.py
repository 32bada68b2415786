"""The chart's guard, in force in one namespace."""

from contextlib import contextmanager

from core.pacing import undone
from rollcall.local.controlplane import ApiError
from tests.deploy.charts import template
from tests.support import manifests
from tests.support.waiting import wait_for

KINDS = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")


@contextmanager
def guarding(ns):
    cluster = ns.cluster
    objects = template({"rollcall": {"allowUndo": True}}, namespace=ns.name)
    policy, binding = (objects.of(kind)[0] for kind in KINDS)
    only_here = {"matchLabels": {"kubernetes.io/metadata.name": ns.name}}
    cluster.apply(policy)
    cluster.apply(
        manifests.merged(binding, {"spec": {"matchResources": {"namespaceSelector": only_here}}})
    )
    marks = {undone.REJECTED_KEYS: "key", undone.REJECTED_VALUES: "-", undone.REJECTED_IGNORED: ""}
    probe = ns.configmap(
        annotations=marks | {undone.REJECTED_CAUSE: "x"}, labels={undone.REJECTED: "true"}
    )

    def is_in_force():
        try:
            cluster.replace(probe.get() | {"data": {}}, ns.name, dryRun="All")
        except ApiError as error:
            return "rollcall resume" in str(error)
        return False

    try:
        wait_for(is_in_force)
        probe.delete()
        yield
    finally:
        for kind in KINDS:
            cluster.delete(kind, policy["metadata"]["name"])
