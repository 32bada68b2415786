"""Secrets Store CSI rotation, on a stand-in for the driver. Numbers are Reloader's cases."""

import json

import pytest

from tests.support import csi
from tests.support.csi import ProviderClass
from tests.support.manifests import API_VERSIONS, AUTO

NAMED = "secretproviderclass.reloader.stakater.com/reload"
TYPED_AUTO = {"secretproviderclass.reloader.stakater.com/auto": "true"}
EXCLUDE = "secretproviderclasses.exclude.reloader.stakater.com/reload"
MARKER = "reloader.stakater.com/last-reloaded-from"
KINDS = ("Deployment", "DaemonSet", "StatefulSet", "Rollout", "DeploymentConfig")
VAULT_AT_V2 = "4eef9e88acd4dd16902b700f2d24f9692658b0a6"


def start(ns, launch, *flags):
    csi.install(ns.cluster)
    for kind in ("Rollout", "DeploymentConfig"):
        ns.cluster.install_crd(API_VERSIONS[kind], kind)
    flags = ("--enable-csi-integration", "--is-Argo-Rollouts=true", *flags)
    return launch.pair(ns, *flags, in_pod=True)


@pytest.fixture(scope="module")
def ns(module_ns):
    return module_ns


@pytest.fixture(scope="module")
def pair(ns, module_launch):
    return start(ns, module_launch, "--reload-strategy=annotations")


def recorded(*workloads):
    for workload in workloads:
        workload.wait_recorded()
    return workloads


def consumer(ns, vault):
    return recorded(ns.deployment(uses=[vault], annotations=AUTO))[0]


def barrier(ns, pair):
    """A watch is ordered, so a later rotation's roll proves that earlier ones were seen."""
    vault = ProviderClass(ns)
    canary = consumer(ns, vault)
    vault.show(a="v2")
    canary.wait_rolls(1)
    pair.settled()


def test_3_7_19_20_84_85_every_kind_rolls_for_each_rotation_and_not_for_labels(ns, pair):
    vault = ProviderClass(ns, "vault")
    ways = (
        {"annotations": {NAMED: "vault"}},
        {"template_annotations": {NAMED: "vault"}},
        {"template_annotations": TYPED_AUTO},
    )
    workloads = recorded(*(ns.workload(k, uses=[vault], **way) for k in KINDS for way in ways))

    vault.status("a").label({"only": "labels"})
    barrier(ns, pair)
    assert {workload.rolls for workload in workloads} == {0}

    vault.show(a="v2")
    for workload in workloads:
        workload.wait_rolls(1)
        marker = json.loads(workload.template_annotations[MARKER])
        assert (marker["type"], marker["hash"]) == ("SECRETPROVIDERCLASS", VAULT_AT_V2)
    vault.show(a="v3")
    for workload in workloads:
        workload.wait_rolls(2)


def test_25_28_29_30_31_the_variable(make_ns, launch):
    ns = make_ns()
    pair = start(ns, launch)
    vault, named = ProviderClass(ns, "vault"), {NAMED: "vault"}
    rolling = recorded(
        *(ns.workload(kind, uses=[vault], annotations=named) for kind in KINDS),
        ns.deployment(uses=[vault], annotations=TYPED_AUTO),
        ns.deployment(uses=[vault.use(container="init")], annotations=named),
    )
    excluded = ns.deployment(uses=[vault], annotations=TYPED_AUTO | {EXCLUDE: "vault"})

    vault.status("a").label({"only": "labels"})
    barrier(ns, pair)
    assert not any(workload.env() for workload in rolling)

    vault.show(a="v2")
    for workload in rolling:
        workload.wait_rolls(1)
        if workload.kind == "Rollout":
            assert VAULT_AT_V2 in str(workload.template_annotations)
        else:
            assert workload.env() == {"STAKATER_VAULT_SECRETPROVIDERCLASS": VAULT_AT_V2}
    pair.settled()
    assert excluded.env() == {}


def test_who_follows_a_class(ns, pair):
    vault, config = ProviderClass(ns), ns.configmap()
    excluded = ProviderClass(ns)
    ignored = ProviderClass(ns, annotations={"reloader.stakater.com/ignore": "true"})
    in_init, excluding = vault.use(container="init"), TYPED_AUTO | {EXCLUDE: excluded.name}
    cases = {  # uses, annotations, rolls after the edit, rolls after the rotation too
        "case-45": ([in_init], {NAMED: vault.name}, 0, 1),
        "case-46": ([in_init], AUTO, 0, 1),
        "case-86": ([vault], TYPED_AUTO, 0, 1),
        "case-87": ([vault, config], TYPED_AUTO, 0, 1),
        "case-88": ([vault], AUTO, 0, 1),
        "case-89": ([vault, config], AUTO, 1, 2),
        "case-90-91": ([vault, excluded], excluding, 0, 1),
        "ignored": ([vault, ignored], AUTO, 0, 1),
    }
    workloads = recorded(
        *(ns.deployment(name, uses=case[0], annotations=case[1]) for name, case in cases.items())
    )

    config.edit()
    excluded.show(a="v2")
    ignored.show(a="v2")
    pair.barrier(kinds=["configmap"])
    barrier(ns, pair)
    assert {w.name: w.rolls for w in workloads} == {name: c[2] for name, c in cases.items()}

    vault.show(a="v2")
    for workload in workloads:
        workload.wait_rolls(cases[workload.name][3])


def test_55_a_job_is_replaced(ns, pair):
    vault = ProviderClass(ns)
    (job,) = recorded(ns.job(uses=[vault], annotations={NAMED: vault.name}))

    vault.show(a="v2")

    job.wait_rolls(1)
    pair.settled()
    assert len({version["metadata"]["uid"] for version in job.history}) == 2


def test_pods_that_disagree_and_the_pods_of_the_roll_cause_no_second_one(ns, pair):
    vault = ProviderClass(ns, pods="abc")
    web = consumer(ns, vault)

    vault.show_to(web, a="v2")
    pair.settled()
    vault.show_to(web, a=None)  # only old mounts are left for a moment
    vault.show_to(web, new="v2")
    vault.show(b="v2")
    vault.show_to(web, c=None)
    vault.show_to(web, b=None, new=None)  # scaled to zero
    vault.show_to(web, later="v2")

    assert web.rolls == 1


def test_a_rollback_rolls_once_all_pods_show_it(ns, pair):
    vault = ProviderClass(ns, pods="ab")
    web = consumer(ns, vault)
    vault.show_to(web, a="v2")
    vault.show_to(web, b="v2")

    vault.show_to(web, a="v1")
    assert web.rolls == 1
    vault.show_to(web, b="v1")
    assert web.rolls == 2


def test_a_rollback_before_the_pods_agreed_rolls_again(ns, pair):
    vault = ProviderClass(ns, pods="ab")
    web = consumer(ns, vault)
    vault.show_to(web, a="v2")

    vault.show_to(web, a="v1")

    assert web.rolls == 2


def test_the_first_pods_and_a_disagreement_at_first_sight_roll_nothing(ns, pair):
    unused, spreading = ProviderClass(ns, pods=""), ProviderClass(ns, pods="ab")
    spreading.show(b="v2")
    barrier(ns, pair)
    first, second = consumer(ns, unused), consumer(ns, spreading)

    unused.show_to(first, a="v1")
    spreading.show_to(second, a="v2")

    assert (first.rolls, second.rolls) == (0, 0)


def test_secrets_that_differ_for_each_pod_roll_only_for_a_change_within_one(ns, pair):
    vault = ProviderClass(ns, pods="")
    vault.show(a="lease-1", b="lease-2")
    web = consumer(ns, vault)

    vault.show_to(web, a=None, rescheduled="lease-3")
    vault.lives["b"] += 1
    vault.show_to(web, b="lease-4")
    barrier(ns, pair)
    assert web.rolls == 0

    vault.show_to(web, b="lease-5")
    vault.lives["b"] += 1
    vault.show_to(web, rescheduled=None, new="lease-6", b="lease-7")
    barrier(ns, pair)
    assert web.rolls == 1


def test_a_rotation_during_downtime_is_caught(ns, pair):
    vault = ProviderClass(ns)
    web = consumer(ns, vault)
    pair.exporter.kill()

    vault.show(a="v2")
    pair.exporter.restart()

    web.wait_rolls(1)
