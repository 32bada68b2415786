"""`rollcall freeze` and `unfreeze`, and the annotations that they write."""

import time

import pytest

from core.base import values
from tests.rollcall.users import user
from tests.support import admission
from tests.support.manifests import AUTO
from tests.support.offline import Offline
from tests.support.waiting import wait_for

FREEZE, REASON = "rollcall/freeze", "rollcall/freeze-reason"


@pytest.fixture
def run(rollcall, cluster):
    return lambda *args: rollcall("--kubeconfig", cluster.kubeconfig, *args)


def annotations(ns):
    return ns.cluster.get("Namespace", ns.name)["metadata"].get("annotations", {})


def from_git(ns, annotations=None):
    """A stand-in for Flux, which takes over all that kubectl wrote, and then applies."""
    entries = ns.cluster.get("Namespace", ns.name)["metadata"].get("managedFields", ())
    kubectl = [one for one in entries if one["manager"].startswith("kubectl")]
    if kubectl:
        taken = kubectl[0] | {"manager": "kustomize-controller", "operation": "Apply"}
        others = [one for one in entries if one not in kubectl]
        ns.cluster.patch("Namespace", ns.name, {"metadata": {"managedFields": [*others, taken]}})
    metadata = {"name": ns.name, "annotations": annotations or {}}
    manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    ns.cluster.apply(manifest, fieldManager="kustomize-controller")


def test_a_change_waits_for_the_end_of_a_freeze_and_then_rolls_once(run, ns, launch):
    config = ns.configmap()
    web, api = (ns.deployment(uses=[config], annotations=AUTO) for _ in range(2))
    pair = launch.pair(ns)
    web.wait_recorded(), api.wait_recorded()
    assert run("freeze", "-n", ns, "--reason", "sale").out == f"namespace/{ns}: frozen (sale)\n"
    assert run("freeze", "-n", ns, f"deploy/{web.name}", "--for=1h").code == 0

    config.edit()
    for one in (web, api):
        pending = wait_for(lambda one=one: one.record.get("pending"))
        assert (pending["detail"], one.rolls) == (f"the namespace has {FREEZE} (sale)", 0)

    assert run("unfreeze", "-n", ns).out == f"namespace/{ns}: unfrozen\n"
    pair.handler.sync(ns)  # spares the wait for the exporter's next look at the namespace
    api.wait_rolls(1)
    until = wait_for(lambda: web.record["pending"].get("until"))
    assert (values.rfc3339(until), web.rolls) == (web.annotations[FREEZE], 0)

    run("freeze", "-n", ns, "deployment", web.name, "--for=1s")
    web.wait_rolls(1)
    assert not {FREEZE, REASON} & annotations(ns).keys()


def test_it_outlasts_a_deploy_tool_that_takes_over_kubectls_fields(run, make_ns):
    ns = make_ns(labels={"team": "shop"})
    ns.cluster.kubectl("annotate", "namespace", ns.name, f"{FREEZE}=true", "by=hand")
    assert run("freeze", "-n", ns).err == ""
    from_git(ns)
    assert annotations(ns) == {FREEZE: "true"}

    from_git(ns, {FREEZE: "false"})
    assert "kustomize-controller had set" in run("freeze", "-n", ns).err


def test_all_namespaces_shortens_no_freeze_and_ends_only_its_own(run, make_ns):
    plain, longer, in_git = make_ns(), make_ns(), make_ns()
    run("freeze", "-n", longer, "--reason=audit")
    from_git(in_git, {FREEZE: "true"})
    try:
        frozen = run("freeze", "-A", "--for=2h", "--reason=incident", "-o", "json").json["targets"]
        found = {one["namespace"]: (bool(one["until"]), one["reason"]) for one in frozen}
        assert [found[one.name] for one in (plain, longer, in_git)] == [
            (True, "incident"),
            (False, "audit"),
            (False, ""),
        ]
    finally:
        lifted = run("unfreeze", "-A")

    assert [annotations(one) for one in (plain, longer, in_git)] == [{}, {}, {FREEZE: "true"}]
    assert f"kustomize-controller set that; `rollcall unfreeze -n {in_git}`" in lifted.err
    assert "may put its value back" in run("unfreeze", "-n", in_git).err
    assert annotations(in_git) == {}


def test_unfreeze_names_what_still_holds_a_workload(run, ns):
    web = ns.statefulset("web", annotations={FREEZE: "yes"}, template_annotations={FREEZE: "true"})
    run("freeze", "-n", ns)
    ran = run("unfreeze", "-n", ns, "sts/web")
    assert (ran.code, ran.out) == (0, "statefulset/web: unfrozen\n")
    assert "its pod template is still" in ran.err
    assert "its namespace is still" in ran.err
    assert (FREEZE in web.annotations, web.rolls) == (False, 0)


def test_one_that_cannot_be_frozen_fails_alone_and_is_not_restarted(run, rollcall, ns):
    stamped, web = ns.deployment(labels={"stamped": "yes"}), ns.rollout()
    with admission.stamping(ns, {"stamped": "yes"}):
        ran = run("freeze", "-n", ns, f"deploy/{stamped.name}", f"rollout/{web.name}")
    assert (ran.code, "mutating webhook" in ran.err) == (1, True)
    assert (stamped.rolls, FREEZE in stamped.annotations) == (0, False)
    assert web.annotations[FREEZE] == "true"

    refused = rollcall("freeze", "--kubeconfig", user(ns, "namespaces"))
    assert (refused.code, "cannot patch" in refused.err) == (1, True)
    assert "there is no namespace nowhere" in run("freeze", "-n", "nowhere").err


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("--for=2", "not a duration"),
        ("--for=", "not a duration"),
        ("--for=0s", "not in the future"),
        ("--until=2001-01-01", "not in the future"),
        ("--until=friday", "not a time"),
        ("--for=1h --until=2999-01-01", "not both"),
        (f"--reason={'x' * 201}", "the limit is 200"),
        ("-A deploy/web", "takes no namespace and no workload"),
        ("-A -n shop", "takes no namespace and no workload"),
        ("cm/app", "is no workload"),
        ("shop", "is not KIND/NAME"),
    ],
)
def test_a_mistake_freezes_nothing(rollcall, args, words):
    ran = rollcall("freeze", *args.split())
    assert (ran.code, words in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("value", "waits_for", "has_end"),
    [
        (values.rfc3339(time.time() + 86400), "freeze", True),
        ("2001-01-01T00:00:00+02:00", None, False),
        ("9999-12-31T23:59:59Z", "freeze", False),
        ("2001-01-01T00:00:00", "malformed", False),
    ],
    ids=["ahead", "passed", "never", "no zone"],
)
def test_a_freeze_with_an_end(value, waits_for, has_end):
    config = {"configmap.reloader.stakater.com/reload": "app"}
    pending = (
        Offline(annotations=config | {FREEZE: value}).change("ConfigMap", "app").record.pending
    )
    assert (pending and pending.reason, bool(pending and pending.until)) == (waits_for, has_end)
