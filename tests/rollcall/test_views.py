"""One Rollcall settles a namespace and is stopped, so each state stays as it was left."""

import os
import pty
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from core.kube.api import Api
from tests.rollcall.users import WORKLOADS, user
from tests.support.cluster import ROOT
from tests.support.kubelet import Kubelet
from tests.support.manifests import AUTO
from tests.support.namespace import Namespace
from tests.support.waiting import wait_for

R = "reloader.stakater.com"
VALUE = "hunter2"
STATES = {
    "deployment/web": "current",
    "deployment/keyed": "current",
    "deployment/pattern": "current",
    "deployment/search": "current",
    "deployment/frozen": "waiting",
    "deployment/delayed": "waiting",
    "deployment/slow": "rolling",
    "deployment/orphan": "failed",
    "deployment/notify": "stale",
    "statefulset/ondelete": "stale",
}


@pytest.fixture(scope="module")
def shop(cluster, module_ns, module_launch):
    ns, home = module_ns, cluster.unique("home")
    for earlier in cluster.list("ConfigMap", fieldSelector="metadata.name=reloader-meta-info"):
        cluster.delete("ConfigMap", "reloader-meta-info", earlier["metadata"]["namespace"])
    app, db = ns.configmap("app", {"a": "1", "b": "1"}), ns.secret("db", {"key": "first"})
    ignored = ns.configmap("ignored", annotations={f"{R}/ignore": "true"})
    quiet = ns.configmap("quiet")

    def consumer(name, annotations=(), kind="Deployment", uses=(app,), **options):
        return ns.workload(kind, name, uses=uses, annotations=AUTO | dict(annotations), **options)

    on_delete = {"updateStrategy": {"type": "OnDelete"}}
    consumers = [
        consumer("web", uses=[app, db, ignored]),
        consumer("keyed", {"rollcall/track-keys": "true"}, uses=[app.use("env", key="b")]),
        consumer("frozen", {"rollcall/freeze": "true"}),
        consumer("delayed", {"rollcall/delay": "1h"}),
        consumer("orphan", {"rollcall/after": "deployment/gone"}),
        consumer("notify", {"rollcall/action": "notify"}),
        slow := consumer("slow", replicas=1),
        ondelete := consumer("ondelete", kind="StatefulSet", replicas=1, spec=on_delete),
        ns.deployment("pattern", annotations={f"secret.{R}/reload": "d.*"}),
        ns.deployment("search", uses=[quiet], annotations={f"{R}/search": "true", **AUTO}),
    ]
    ns.deployment("typo", uses=[app], annotations={f"{R}/atuo": "true"})
    ns.deployment("plain", uses=[app])
    ns.deployment("wave", annotations={"wave.pusher.com/update-on-config-change": "true"})
    ns.deployment("unmatched", uses=[app], annotations={f"{R}/search": "true"})
    env = {"RELOADER_NAMESPACE": home}
    pair = module_launch.pair(ns, "--reload-strategy=annotations", home=home, env=env, in_pod=True)
    with closing(Kubelet(ns)):
        for one in (slow, ondelete):
            wait_for(lambda one=one: one.get()["status"].get("availableReplicas"))
    for one in consumers:
        one.wait_recorded()
    app.edit({"a": "2"})
    slow.wait_rolls(1)
    ondelete.wait_rolls(1)

    def gauges():
        return {
            label: state
            for label, state in STATES.items()
            if pair.exporter.metric(
                "rollcall_consumer_state", name=label.split("/")[1], state=state
            )
        }

    expected = {label: state for label, state in STATES.items() if state != "current"}
    wait_for(lambda: gauges() == expected, lambda: f"these gauges, not {gauges()}")
    pair.settled()
    wait_for(lambda: pair.exporter.metric("rollcall_consumers", state="current") == 4)
    pair.exporter.kill()
    yield SimpleNamespace(ns=ns, home=home, db=db, quiet=quiet, handler=pair.handler)
    cluster.delete("ConfigMap", "reloader-meta-info", home)


@pytest.fixture
def admin(cluster):
    return cluster.environment()["KUBECONFIG"]


@pytest.fixture
def view(rollcall, shop, admin):
    def run(*args, kubeconfig=admin, namespace=shop.ns):
        where = ["-n", namespace, "--rollcall-namespace", shop.home]
        ran = rollcall(*args, *where, "--kubeconfig", kubeconfig)
        assert VALUE not in ran.out + ran.err
        return ran

    return run


def by_label(ran):
    return {f"{one['kind']}/{one['name']}": one for one in ran.json["consumers"]}


def test_status_gives_the_states_of_the_exporters_gauges(view):
    found = by_label(view("status", "-o", "json"))
    assert {label: one["state"] for label, one in found.items()} == STATES
    assert not any(one["unverified"] for one in found.values())
    assert "rollcall/freeze" in found["deployment/frozen"]["detail"]
    assert found["deployment/delayed"]["until"]
    assert "OnDelete" in found["statefulset/ondelete"]["detail"]
    assert [one["source"] for one in found["deployment/pattern"]["follows"]] == ["secret/db"]


def test_the_table_and_the_check(view, shop):
    ran = view("status", "--check")
    rows = [line.split() for line in ran.out.splitlines()]
    assert rows[0] == ["WORKLOAD", "STATE", "FOLLOWS", "READY", "DETAIL"]
    assert ["deployment/web", "current", "configmap/app,secret/db", "0/0"] in rows
    assert "4 current, 2 waiting, 1 rolling, 1 failed, 2 stale" in ran.err
    assert f"Rollcall in {shop.home} (--namespaces={shop.ns} --reload-strategy=anno" in ran.err
    assert (ran.code, view("status").code) == (1, 0)
    assert view("status", "--check", "deploy/web", "deployment.apps/keyed").code == 0
    assert "rollcall explain deployment/typo" in view("status", "--check", "deploy", "typo").err
    assert "there is no namespace" in view("status", "--check", namespace="mistyped").err


def test_colour_is_only_for_a_terminal(view, shop, admin):
    assert "\x1b" not in view("status").out
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "rollcall", "status", "deploy/web", "-n", shop.ns.name]
    env = {"KUBECONFIG": admin, "POD_NAMESPACE": shop.home}
    try:
        subprocess.run(command, stdout=terminal, cwd=ROOT, env=env, check=True)
        assert b"\x1b[32mcurrent" in os.read(screen, 4096)
    finally:
        os.close(screen)
        os.close(terminal)


def test_the_installation_is_found_and_flags_override_it(rollcall, shop, admin):
    before = ["-n", shop.ns, "--kubeconfig", admin, "-o=json"]
    ran = rollcall(*before, "status", "--auto-reload-all")
    assert ran.json["settings"]["namespace"] == shop.home
    assert ran.json["settings"]["overrides"] == ["--auto-reload-all"]
    assert by_label(ran)["deployment/plain"]["detail"] == "not recorded yet"
    ran = rollcall(*before, "status", "--rollcall-namespace=default")
    assert ran.json["settings"]["origin"] == "defaults"
    ran = rollcall("status", "-A", "--kubeconfig", admin, "--rollcall-namespace", shop.home)
    assert {line.split()[0] for line in ran.out.splitlines()} == {"NAMESPACE", shop.ns.name}


def test_explain_a_workload(view):
    web = view("explain", "deployment/web", "-o", "json").json
    assert [(one["source"], one["rule"]) for one in web["follows"]] == [
        ("configmap/app", f"{R}/auto"),
        ("secret/db", f"{R}/auto"),
    ]
    assert web["notFollowed"] == [
        {"source": "configmap/ignored", "reason": f"the source has {R}/ignore"}
    ]
    assert (web["rolls"], web["onChange"]["outcome"], web["warnings"]) == (1, "restarts", [])
    assert f"did you mean {R}/auto?" in view("explain", "deploy", "typo").out
    assert "it has not opted in" in view("explain", "deploy/plain").out
    assert "only when --dialects has wave" in view("explain", "deploy/wave").out
    assert f'lacks {R}/match: "true"' in view("explain", "deploy/unmatched").out
    assert "has secrets" in view("explain", "deploy/web", "--resources-to-ignore=secrets").out
    missing = view("explain", "deploy/nope")
    assert (missing.code, "there is no deployment/nope" in missing.err) == (1, True)


def test_explain_a_source(view):
    app = view("explain", "cm/app", "-o", "json").json
    outcomes = {one["workload"]: one["onChange"]["outcome"] for one in app["consumers"]}
    assert outcomes == {
        **dict.fromkeys(["deployment/web", "deployment/keyed", "deployment/slow"], "restarts"),
        **dict.fromkeys(["deployment/frozen", "deployment/delayed", "deployment/orphan"], "waits"),
        "deployment/notify": "notifies",
        "statefulset/ondelete": "goes stale",
    }
    assert [one["keys"] for one in app["consumers"] if one["keys"]] == [["b"]]
    others = {one["workload"] for one in app["notFollowing"]}
    assert others == {"deployment/typo", "deployment/plain", "deployment/unmatched"}
    assert f"secret.{R}/reload: d.*" in view("explain", "secret/db").out
    future = view("explain", "secret/dns").out
    assert "(it does not exist)" in future
    assert f"once it does, secret.{R}/reload: d.* follows it" in future


def test_explain_warns_of_clients_that_do_not_come_after_their_server(rollcall, ns, admin):
    flags = ["-n", ns, "--kubeconfig", admin, "--rollcall-namespace", ns, "-o", "json"]

    def warnings(name, is_ordered=False, **options):
        secret = ns.secret(name, **options)
        ns.statefulset(f"{name}-server", uses=[secret], annotations=AUTO)
        order = {"rollcall/after": f"statefulset/{name}-server"} if is_ordered else {}
        ns.deployment(f"{name}-client", uses=[secret], annotations=AUTO | order)
        return rollcall("explain", f"secret/{name}", *flags).json["warnings"]

    staged = {"rollcall/stages": "1"}
    [warning] = warnings("db", annotations=staged)
    assert "give them rollcall/after: statefulset/db-server" in warning
    assert warnings("ordered", is_ordered=True, annotations=staged) == []
    assert warnings("unstaged") == []


def test_what_a_change_would_do_to_each_kind(rollcall, ns, make_ns, admin):
    app, afar = ns.configmap("app"), make_ns()
    wave = {"wave.pusher.com/update-on-config-change": "true"}
    ns.cronjob("nightly", uses=[app], annotations=AUTO)
    ns.cronjob("off", uses=[app], annotations=AUTO, spec={"suspend": True})
    ns.job("once", uses=[app], annotations=AUTO, spec={"suspend": True})
    ns.deployment("paused", uses=[app], annotations=AUTO, spec={"paused": True})
    ns.deployment("evict", uses=[app], annotations=AUTO | {"rollcall/action": "evict"})
    ns.deployment("next", uses=[app], annotations=AUTO | {"rollcall/after": "deploy/evict"})
    ns.deployment("wave", uses=[app.use("env")], annotations=wave)
    ns.deployment("newer", uses=[app], annotations=AUTO | {"rollcall/record": '{"v": 99}'})
    afar.deployment("far", annotations=wave | {"wave.pusher.com/extra-configmaps": app.subject})
    flags = ["--dialects=reloader,wave", "--wave-cross-namespace", f"--namespaces={ns},{afar}"]
    flags += ["-n", ns, "--kubeconfig", admin, "--rollcall-namespace", ns, "-o", "json"]
    about = rollcall("explain", "cm/app", *flags).json
    said = {
        c["workload"]: "{outcome}: {detail}".format(**c["onChange"]) for c in about["consumers"]
    }
    assert said == {
        "cronjob/nightly": "restarts: a Job is started from it",
        "cronjob/off": "nothing: it is suspended",
        "job/once": "restarts: the Job is deleted and created again",
        "deployment/paused": "goes stale: it is patched, but it is paused",
        "deployment/evict": "restarts: its pods are evicted one at a time",
        "deployment/next": "waits: deployment/evict must have rolled and be healthy first",
        "deployment/wave": "restarts: its pod template is patched",
        f"{afar}/deployment/far": "restarts: its pod template is patched",
    }
    assert by_label(rollcall("status", *flags))["deployment/newer"]["state"] == "failed"


def test_a_namespace_out_of_scope_is_named_as_the_reason(view, ns, shop):
    ns.deployment("web", uses=[ns.configmap("app")], annotations=AUTO)
    reason = f"out of scope: Rollcall watches only --namespaces={shop.ns}"
    assert reason in view("explain", "deploy/web", namespace=ns).out
    assert reason in view("explain", "cm/app", namespace=ns).out
    ran = view("status", "--check", namespace=ns)
    assert (ran.code, reason in ran.err) == (1, True)


def test_a_user_who_may_not_read_secrets_is_told_what_is_unverified(view, shop):
    viewer = user(shop.ns, *WORKLOADS, "configmaps")
    ran = view("status", "-o", "json", kubeconfig=viewer)
    found = by_label(ran)
    assert {label: one["state"] for label, one in found.items()} == STATES
    assert found["deployment/web"]["unverified"] == ["secret/db: you may not read it"]
    assert "a pattern may match more" in found["deployment/pattern"]["unverified"][-1]
    assert any("may not list Events" in note for note in ran.json["notes"])
    ran = view("status", "--check", "deploy/web", kubeconfig=viewer)
    assert (ran.code, "current?" in ran.out) == (3, True)
    assert f"the defaults, since you may not read the ConfigMap {shop.home}/" in ran.err
    assert view("status", "--check", "deploy/keyed", kubeconfig=viewer).code == 0
    secret = view("explain", "secret/db", "-o", "json", kubeconfig=viewer).json
    assert secret["exists"] is None
    assert [one["onChange"]["outcome"] for one in secret["consumers"]] == ["restarts"] * 2
    assert "you may not list workloads" in view("status", kubeconfig=user(shop.ns, "pods")).err


def test_a_change_that_rollcall_has_yet_to_see_and_then_send(view, shop):
    keyless = user(shop.ns, *WORKLOADS, "configmaps", "secrets")

    def web(**who):
        return by_label(view("status", "deploy/web", "-o", "json", **who))["deployment/web"]

    assert web(kubeconfig=keyless)["unverified"] == []
    shop.db.label({"only": "metadata"})
    assert (web()["state"], web()["unverified"]) == ("current", [])
    assert f"{shop.home}/rollcall-key" in web(kubeconfig=keyless)["unverified"][0]
    shop.db.edit({"key": VALUE})
    assert web()["state"] == "waiting"
    assert "secret/db was updated (keys: key)" in web()["detail"]

    send = ["send", "secret", "db", "--sink", shop.handler.url]
    assert "nothing was written" in view(*send, "--dry-run").out
    assert web()["state"] == "waiting"
    assert [f"{shop.ns}/deployment/web", "rolled"] in [
        r.split()[:2] for r in view(*send).out.split("\n")
    ]
    wait_for(lambda: view("status", "--check", "deploy/web", "deploy/pattern").code == 0)


def test_a_refused_restart_is_failed_until_it_succeeds(rollcall, view, shop, cluster):
    role = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": shop.home}}
    rule = {"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"]}
    only_here = {"matchLabels": {"kubernetes.io/metadata.name": shop.ns.name}}
    policy = {
        "matchConstraints": {
            "resourceRules": [rule | {"operations": ["UPDATE"], "resourceNames": ["search"]}],
            "namespaceSelector": only_here,
        },
        "validations": [{"expression": "false", "message": "not on a Friday"}],
    }
    binding = {"policyName": shop.home, "validationActions": ["Deny"]}
    cluster.create(role | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    cluster.create(role | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
    send = ["send", "cm/quiet", "-n", shop.ns, "--sink", shop.handler.url]

    def search():
        return by_label(view("status", "deploy/search", "-o", "json"))["deployment/search"]

    try:
        wait_for(lambda: shop.quiet.edit() and rollcall(*send).code == 1, "the policy")
        assert (search()["state"], "not on a Friday" in search()["detail"]) == ("failed", True)
    finally:
        cluster.delete("ValidatingAdmissionPolicyBinding", shop.home)
        cluster.delete("ValidatingAdmissionPolicy", shop.home)
    wait_for(lambda: rollcall(*send).code == 0)
    wait_for(lambda: search()["state"] == "current")


def test_more_workloads_cost_no_more_requests_and_none_writes(
    rollcall, cluster, admin, monkeypatch
):
    requests, send = [], Api._send

    def counting(api, method, path, *rest, **options):
        requests.append((method, path))
        return send(api, method, path, *rest, **options)

    monkeypatch.setattr(Api, "_send", counting)
    counts = []
    with closing(Namespace(cluster)) as ns:
        for more in (1, 15):
            for _ in range(more):
                ns.deployment(uses=[ns.configmap(), ns.secret()], annotations=AUTO)
            requests.clear()
            where = ["-n", ns, "--kubeconfig", admin, "--rollcall-namespace", ns]
            assert len(rollcall("status", *where, "-o", "json").json["consumers"]) >= more
            counts.append(len(requests))
        assert counts[0] == counts[1]
        assert {method for method, _ in requests} == {"GET"}
        assert not cluster.find("Secret", "rollcall-key", ns.name)
