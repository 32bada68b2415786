"""Which installation the commands believe in, and that `forget` never guesses there is none."""

import json

import pytest

from core.kube import kinds
from core.kube.api import Api, ApiError
from tests.rollcall.users import WORKLOADS, grant, user
from tests.support import rbac
from tests.support.manifests import AUTO
from tests.support.offline import settings_of
from tests.support.waiting import wait_for

NAME = "reloader-meta-info"
RBAC = "rbac.authorization.k8s.io/v1"
RECORDED = {"rollcall/record": "{}"}


@pytest.fixture
def publish(cluster):
    """Makes the ConfigMap that an exporter would. No other is in the cluster meanwhile."""

    def clear():
        for one in cluster.list("ConfigMap", fieldSelector=f"metadata.name={NAME}"):
            cluster.delete("ConfigMap", NAME, one["metadata"]["namespace"])

    def publish(ns, flags="{}", says=None):
        data = {
            "rollcallFlags": flags,
            "deploymentInfo": json.dumps({"namespace": str(says or ns)}),
        }
        return ns.configmap(NAME, data, labels={"reloader.stakater.com/meta-info": "reloader"})

    clear()
    yield publish
    clear()


def viewer(ns):
    """A kubeconfig with Kubernetes' `view` role everywhere, which reads no role bindings."""
    name = ns.cluster.unique("everywhere")
    ns.cluster.service_account(name, ns.name)
    common = {"apiVersion": RBAC, "metadata": {"name": name}}
    resources = ["configmaps", "namespaces", *WORKLOADS]
    rule = {"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]}
    subject = {"kind": "ServiceAccount", "name": name, "namespace": ns.name}
    ns.cluster.create(common | {"kind": "ClusterRole", "rules": [rule]})
    role = {"kind": "ClusterRole", "name": name}
    ns.cluster.create(
        common | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [subject]}
    )
    wait_for(lambda: rbac.allowed(ns.cluster, name, ns.name, "list", "configmaps"))
    return ns.cluster.kubeconfig_for(name, ns.name)


def test_what_a_tenant_publishes_changes_nothing_for_the_rest(rollcall, ns, make_ns, publish):
    # The tenant's name comes first, so that no order of listing can pass for the rule.
    home, tenant = make_ns(), make_ns(ns.cluster.unique("a-tenant"))
    grant(ns, "handler", home.name, {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]})
    born = publish(home).get()["metadata"]["creationTimestamp"]
    callers = (ns.cluster.kubeconfig, viewer(make_ns()))
    ns.configmap("app")

    def believed():
        ran = [rollcall("status", "-n", ns, "-o", "json", "--kubeconfig", one) for one in callers]
        doubts = [any("is assumed" in note for note in one.json["notes"]) for one in ran]
        return [one.json["settings"]["namespace"] for one in ran], doubts

    wait_for(lambda: tenant.configmap().get()["metadata"]["creationTimestamp"] > born)
    copy = publish(tenant, says=home)
    assert believed() == ([home.name] * 2, [False, False])
    copy.edit({"deploymentInfo": "[" * 100_000})
    assert believed() == ([home.name] * 2, [False, True])
    copy.edit({"rollcallFlags": "["})
    assert believed() == ([home.name] * 2, [False, False])


def test_two_installations_are_told_apart_by_their_scope(rollcall, cluster, make_ns, publish):
    shops, homes = (make_ns(), make_ns()), (make_ns(), make_ns())
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}
    infos = []
    for shop, home in zip(shops, homes, strict=True):
        infos.append(publish(home, json.dumps({"namespaces": [shop.name]})))
        for granting in shops:
            grant(granting, "handler", home.name, rule)

    def status(*where):
        return rollcall("status", *where, "--kubeconfig", cluster.kubeconfig, "-o", "json")

    believed = [status("-n", shop).json["settings"]["namespace"] for shop in shops]
    assert believed == [home.name for home in homes]
    assert "choose with --rollcall-namespace" in status("-A").err
    infos[0].edit({"rollcallFlags": "["})
    assert f"cannot use the ConfigMap {homes[0]}/" in status("--rollcall-namespace", homes[0]).err


def test_forget_refuses_unless_it_can_see_that_rollcall_has_gone(
    rollcall, ns, make_ns, publish, monkeypatch
):
    home, web = make_ns(), ns.deployment(annotations=RECORDED)
    info = publish(home)
    rights = ("configmaps", "controllerrevisions", *WORKLOADS, "services", "rollouts")
    tenant = user(ns, *rights, "deploymentconfigs", verbs=("get", "list", "patch", "delete"))

    def forget(kubeconfig, *more):
        return rollcall("forget", "--yes", "-n", ns, "--kubeconfig", kubeconfig, *more)

    assert "may still be installed" in forget(tenant).err
    assert "you may not read" in forget(tenant, "--rollcall-namespace", home).err
    monkeypatch.setenv("POD_NAMESPACE", ns.name)
    assert "may still be installed" in forget(tenant).err
    assert "is still installed" in forget(ns.cluster.kubeconfig, "--namespaces=other").err
    assert web.record is not None

    info.edit({"rollcallFlags": json.dumps({"namespaces": ["other"]})})
    assert (forget(ns.cluster.kubeconfig).code, web.record) == (0, None)


def test_pod_namespace_counts_only_if_a_rollcall_is_there(
    rollcall, ns, make_ns, publish, monkeypatch
):
    def found():
        ran = rollcall("status", "-n", ns, "-o", "json", "--kubeconfig", ns.cluster.kubeconfig)
        return json.loads(ran.out)["settings"]["namespace"]

    home = make_ns()
    publish(home)
    monkeypatch.setenv("POD_NAMESPACE", ns.name)
    assert found() == home.name

    key = ns.secret("rollcall-key")
    assert found() == ns.name
    key.delete()
    publish(ns)
    assert found() == ns.name


def test_a_refusal_is_an_absence_only_where_the_api_is_not_served(ns):
    ns.rollout()
    api = Api.connect(settings_of(f"--kubeconfig={user(ns, 'pods')}"))
    unserved = ("example.invalid/v1/things", "argoproj.io/v1alpha1/things")

    def is_absent(kind):
        with pytest.raises(ApiError, match="403") as refusal:
            list(api.items(kind, ns.name))
        return api.is_absent(kind, refusal.value)

    assert [is_absent(kind) for kind in map(kinds.parse_custom, unserved)] == [True, True]
    assert not is_absent(kinds.ROLLOUT)


def test_workloads_that_may_not_be_listed_are_not_taken_for_none(rollcall, ns):
    config = ns.configmap()
    ns.rollout(uses=[config], annotations=AUTO)
    kubeconfig = user(ns, "configmaps", "pods", *WORKLOADS)

    ran = rollcall("wait", f"cm/{config.name}", "--is-Argo-Rollouts", "--kubeconfig", kubeconfig)

    assert (ran.code, "you may not list rollouts" in ran.err) == (3, True)
