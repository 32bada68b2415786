"""Rollouts, DeploymentConfigs, Knative Services and --workload-kind, without their controllers."""

import pytest

from tests.support import manifests
from tests.support.manifests import API_VERSIONS, AUTO
from tests.support.stepping import SteppedHandler
from tests.support.waiting import wait_for

RESTART = {"reloader.stakater.com/rollout-strategy": "restart"}
SEARCH = {"reloader.stakater.com/search": "true"}
CHANGED = "dev.rollcall.workload.changed"
KRUISE = "apps.kruise.io/v1alpha1"


@pytest.fixture(scope="module")
def ns(module_ns):
    for kind in ("Rollout", "DeploymentConfig", "Service"):
        module_ns.cluster.install_crd(API_VERSIONS[kind], kind)
    module_ns.cluster.install_crd(KRUISE, "CloneSet")
    return module_ns


@pytest.fixture(scope="module")
def pair(ns, module_launch):
    custom = f"--workload-kind=CloneSet={KRUISE}/clonesets"
    return module_launch.pair(
        ns, "--is-Argo-Rollouts=true", "--knative-services", custom, in_pod=True
    )


def restarts(rollout):
    return len({version["spec"].get("restartAt") for version in rollout.history} - {None})


def with_workload_ref(ns, config, annotations, referenced_annotations=None):
    referenced = ns.deployment(uses=[config], annotations=referenced_annotations)
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": referenced.name}
    spec = {"template": None, "workloadRef": reference}
    return referenced, ns.rollout(annotations=annotations, spec=spec)


@pytest.mark.parametrize(
    ("kind", "api_version"),
    [
        pytest.param("Rollout", None, id="56"),
        ("DeploymentConfig", None),
        ("Service", None),
        ("CloneSet", KRUISE),
    ],
)
def test_the_template_is_marked_once_for_each_change(ns, pair, kind, api_version):
    sources = [ns.configmap(), ns.secret()]
    uses = [sources[0], sources[1].use("volume")]
    workload = ns.workload(kind, uses=uses, annotations=AUTO, api_version=api_version)
    workload.wait_recorded()

    for count, source in enumerate(sources, 1):
        source.edit()
        workload.wait_rolls(count)
    assert pair.handler.post(CHANGED, workload.subject).status == 204

    assert (workload.rolls, len(workload.env())) == (2, 2 if kind == "DeploymentConfig" else 0)
    wait_for(lambda: len(workload.events(reason="Reloaded")) == 2)


def test_57_the_restart_strategy_sets_only_restart_at(ns, pair):
    config = ns.configmap()
    rollout = ns.rollout(uses=[config], annotations=AUTO | RESTART)
    rollout.wait_recorded()

    for count in (1, 2, 3):  # well within a second of each other
        config.edit()
        wait_for(lambda count=count: rollout.record.get("rolls") == count)
    pair.handler.post(CHANGED, rollout.subject)

    assert (restarts(rollout), rollout.rolls) == (3, 0)


@pytest.mark.parametrize(
    ("strategy", "referenced_asks", "marks", "restarted"),
    [
        pytest.param({}, {}, 1, 0, id="rollout"),
        pytest.param(RESTART, {}, 0, 1, id="restart"),
        pytest.param({}, AUTO, 1, 0, id="both annotated"),
        pytest.param(RESTART, AUTO, 1, 0, id="restart, both annotated"),
        pytest.param({}, SEARCH, 1, 0, id="the deployment searches in vain"),
        pytest.param({}, AUTO | {"rollcall/action": "notify"}, 1, 0, id="the deployment notifies"),
    ],
)
def test_workload_ref(ns, pair, strategy, referenced_asks, marks, restarted):
    config = ns.configmap()
    referenced, rollout = with_workload_ref(ns, config, AUTO | strategy, referenced_asks)
    rollout.wait_recorded()
    if AUTO.items() <= referenced_asks.items():
        referenced.wait_recorded()
    before = rollout.record

    config.edit()
    wait_for(lambda: rollout.record != before)
    referenced.wait_rolls(marks)
    pair.settled()

    assert (referenced.rolls, restarts(rollout)) == (marks, restarted)
    assert "template" not in rollout.get()["spec"]
    assert rollout.events(type="Warning") == []


@pytest.mark.parametrize("first", ["referenced", "rollout", "crash"])
def test_workload_ref_is_one_roll_in_any_order(make_ns, ns, module_launch, first):
    ns, handler = make_ns(), SteppedHandler(module_launch, is_argo_rollouts=True)
    config = ns.configmap()
    referenced, rollout = with_workload_ref(ns, config, AUTO, None if first == "crash" else AUTO)
    order = [referenced, rollout] if first == "referenced" else [rollout, rollout, referenced]
    for workload in order:
        handler.look_at(workload)

    config.edit()
    if first == "crash":
        assert handler.dies_before(2, rollout)
    reports = [handler.look_at(workload) for workload in (*order, rollout, rollout)]

    assert referenced.rolls == 1
    assert [report for report in reports if "warnings" in report] == []
    assert reports[-1]["action"] == "unchanged"


def test_a_fixed_revision_name_gives_way_and_the_child_deployment_is_untouched(ns, pair):
    config = ns.configmap()
    named = {"template": {"metadata": {"name": "shop-v1"}}}
    service = ns.knative_service("shop", uses=[config], template_annotations=AUTO, spec=named)
    # Knative copies the template's annotations to the Deployment of each Revision.
    ns.cluster.install_crd(API_VERSIONS["Service"], "Revision")
    header = {"apiVersion": API_VERSIONS["Service"], "kind": "Revision"}
    revision = ns.create({**header, "metadata": {"name": "shop-v1"}}).get()["metadata"]
    manifest = manifests.workload("Deployment", "shop-v1", uses=[config], annotations=AUTO)
    owner = {**header, "name": "shop-v1", "uid": revision["uid"], "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner]
    child = ns.track("Deployment", ns.create(manifest).name)
    service.wait_recorded()
    assert service.template["metadata"]["name"] == "shop-v1"

    config.edit()
    service.wait_rolls(1)
    pair.handler.announce(config)

    assert "name" not in service.template["metadata"]
    assert (service.rolls, child.rolls, child.record) == (1, 0, None)


def test_a_kind_is_left_alone_without_its_flag(make_ns, ns, module_launch):
    ns, handler = make_ns(), SteppedHandler(module_launch)
    config = ns.configmap()
    for workload in (
        ns.rollout(uses=[config], annotations=AUTO),
        ns.knative_service(uses=[config], annotations=AUTO),
    ):
        assert handler.look_at(workload)["reason"] == "its kind is not enabled"
        assert workload.record is None
