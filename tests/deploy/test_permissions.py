"""What the accounts may not do, as the real authorizer sees it.

That they may do enough is shown by the end-to-end tests, which run under them.
"""

from functools import partial

from tests.deploy.charts import template
from tests.support.rbac import ALL_FEATURES, accounts, allowed

WRITES = ("create", "update", "patch", "delete", "deletecollection")
RELOADING = [
    ("patch", "pods"),
    ("get", "pods/exec"),
    ("create", "pods/exec"),
    ("create", "pods/proxy"),
]
WORKLOADS = {
    "deployments": "apps",
    "statefulsets": "apps",
    "daemonsets": "apps",
    "cronjobs": "batch",
    "jobs": "batch",
    "deploymentconfigs": "apps.openshift.io",
    "rollouts": "argoproj.io",
    "services": "serving.knative.dev",
    "clonesets": "apps.kruise.io",
}


def installed(cluster, home, values):
    made = accounts(cluster, home, values)
    return [partial(allowed, cluster, name, home) for name in (made.exporter, made.handler)]


def test_with_every_feature_on_each_program_keeps_to_its_part(cluster, ns):
    exporter, handler = installed(cluster, ns, None)

    for resource, group in WORKLOADS.items():
        assert exporter("watch", resource, group=group)
        assert handler("patch", resource, "shop", group=group)
        for where in ("shop", ns):
            assert not [verb for verb in WRITES if exporter(verb, resource, where, group=group)]
    assert not [verb for verb in WRITES if handler(verb, "secrets", "shop")]
    assert not [verb for verb in WRITES if exporter(verb, "secrets", ns)]
    assert [v for v in WRITES if handler(v, "secrets", ns, name="rollcall-key")] == ["create"]
    assert not exporter("update", "configmaps", ns, name="another")
    assert not handler("update", "leases", ns, group="coordination.k8s.io", name="another")
    assert handler("create", "pods/eviction", "shop")
    assert all(handler(*right, "shop") and not exporter(*right, "shop") for right in RELOADING)
    assert handler("patch", "configmaps", "shop")
    assert handler("create", "controllerrevisions", "shop", group="apps")


def test_what_is_optional_or_ignored_is_not_granted(cluster, ns):
    exporter, handler = installed(
        cluster, ns, {"reloader": {"ignoreSecrets": True, "ignoreJobs": True}}
    )

    assert not exporter("list", "secrets", "shop")
    assert not exporter("list", "pods", "shop")
    assert not handler("get", "secrets", "shop")
    assert not handler("create", "pods/eviction", "shop")
    assert not [right for right in RELOADING if handler(*right, "shop")]
    assert not handler("patch", "configmaps", "shop")
    assert handler("create", "controllerrevisions", "shop", group="apps"), "stages keep contents"
    assert handler("list", "pods", "shop")
    assert exporter("get", "secrets", ns, name="rollcall-key"), "it signs its events"
    assert not exporter("get", "secrets", ns, name="another")
    assert not handler("patch", "rollouts", "shop", group="argoproj.io")
    assert not handler("create", "tokenreviews", group="authentication.k8s.io")
    assert not handler("delete", "jobs", "shop", group="batch")
    assert handler("create", "jobs", "shop", group="batch"), "CronJobs still start Jobs"


def test_a_namespace_list_grants_nothing_elsewhere(cluster, ns, make_ns):
    listed = make_ns()
    values = {"reloader": {"namespaces": [listed.name]}, "rollcall": {"allowUndo": True}}
    exporter, handler = installed(cluster, ns, values)

    for where, expected in ((ns, True), (listed, True), ("shop", False), ("", False)):
        assert exporter("watch", "secrets", where) is expected
        assert handler("patch", "deployments", where, group="apps") is expected
        assert handler("list", "pods", where) is expected
        assert handler("patch", "configmaps", where) is expected
        assert handler("get", "namespaces", where, name=str(where)) is expected


def test_a_namespace_list_makes_no_cluster_role():
    objects = template(ALL_FEATURES, {"reloader": {"namespaces": "default, shop"}})

    assert objects.of("ClusterRole") == []
    bound = [binding["roleRef"]["name"] for binding in objects.of("ClusterRoleBinding")]
    assert bound == ["system:auth-delegator"]
    covered = {role["metadata"]["namespace"] for role in objects.of("Role")}
    assert covered == {"default", "shop", "rollcall"}
