"""Where `rollcall send` posts. tests/e2e follows an event all the way through the service proxy."""

from contextlib import closing

import pytest
import yaml

from rollcall import send
from tests.support.broker import Broker
from tests.support.manifests import AUTO
from tests.support.receiver import Receiver
from tests.support.waiting import wait_for

HANDLER = {"app.kubernetes.io/component": "handler"}


@pytest.fixture(scope="module")
def handler(module_ns, module_launch):
    return module_launch.handler(module_ns, in_pod=True)


@pytest.fixture
def owed(module_ns, handler):
    """A consumer that has not been rolled for a change, and the arguments that announce it."""
    config = module_ns.configmap()
    web = module_ns.deployment(uses=[config], annotations=AUTO)
    handler.announce(config, "created")
    config.edit()
    return web, ("send", f"configmap/{config.name}", "-n", module_ns)


@pytest.fixture(autouse=True)
def _another_program_on_the_local_port(monkeypatch, receiver):
    monkeypatch.setattr(send, "_LOCAL_HANDLER", receiver.url)


def test_a_broker_gets_the_event_once_and_a_dry_run_stays_dry(rollcall, handler, owed):
    web, command = owed
    with closing(Broker([handler], loss=0, repeat=0, delay=0)) as broker:
        dry_run = rollcall(*command, "--sink", broker.url, "--dry-run")
        wait_for(lambda: broker.counts[204] == 1)
        assert (dry_run.code, "dry run" in dry_run.out, web.rolls) == (0, True, 0)

        with_query = rollcall(*command, "--sink", f"{broker.url}?dry-run=true")
        assert (with_query.code, "a Broker takes no query" in with_query.err) == (1, True)

        assert rollcall(*command, "--sink", broker.url).code == 0
        web.wait_rolls(1)
        assert broker.counts["received"] == 2


@pytest.mark.parametrize(
    ("query", "is_dry"),
    [("dry-run=true", True), ("a=b&dryRun", True), ("dry_run=yes", True), ("dry-run=false", False)],
)
def test_a_dry_run_in_the_url_survives_a_broker_that_drops_queries(
    rollcall, receiver, query, is_dry
):
    rollcall("send", "namespace/shop", "--sink", f"{receiver.url}/?{query}")

    assert ["rollcalldryrun" in event for event in receiver.events] == [is_dry]


@pytest.mark.parametrize(("body", "paths"), [(b"", 2), (b'{"error": "a bad event"}', 1)])
def test_an_older_brokers_400_is_told_from_a_handlers(rollcall, receiver, body, paths):
    receiver.answer = lambda request: (400, {}, body) if "?" in request.path else 202

    ran = rollcall("send", "namespace/shop", "--sink", receiver.url)

    assert (len(receiver.requests), ran.code) == (paths, int(bool(body)))


@pytest.fixture
def local(monkeypatch, handler):
    monkeypatch.setattr(send, "_LOCAL_HANDLER", handler.url)


@pytest.mark.parametrize("has_kubeconfig", [True, False])
def test_a_handler_on_this_machine_comes_first(rollcall, cluster, local, owed, has_kubeconfig):
    web, command = owed

    ran = rollcall(*command, *["--kubeconfig", cluster.kubeconfig] * has_kubeconfig)

    assert (ran.code, web.rolls) == (0, 1)
    assert (web.subject in ran.out) == has_kubeconfig
    assert ("1 rolled" in ran.out and "no kubeconfig" in ran.out) != has_kubeconfig


@pytest.mark.parametrize("how", ["--context=prod", "current-context", "--context=missing"])
def test_it_gets_no_event_that_is_meant_for_another_cluster(
    rollcall, cluster, local, owed, monkeypatch, tmp_path, how
):
    web, command = owed
    with closing(Receiver(404, cert=cluster.server_cert)) as prod:
        cluster.write_kubeconfig(tmp_path / "config", "token", server=prod.url)
        config = yaml.safe_load((tmp_path / "config").read_text())
        config["contexts"][0]["name"] = config["current-context"] = "prod"
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))

        ran = rollcall(*command, *[how] * how.startswith("--"))

        assert (ran.code, web.rolls, bool(prod.requests)) == (1, 0, how != "--context=missing")


def test_the_report_names_what_the_caller_may_read_and_counts_the_rest(
    rollcall, cluster, ns, make_ns, launch
):
    other = make_ns()
    config = ns.configmap(annotations={"rollcall/followers": other.name})
    web, bystander = (ns.deployment(uses=[c], annotations=AUTO) for c in (config, ns.configmap()))
    far = other.statefulset(annotations={"configmap.reloader.stakater.com/reload": config.subject})
    handler = launch.handler([ns, other], in_pod=True)
    for each in (ns, other):
        handler.sync(each)
    config.edit()
    ns.kubectl("create", "role", "reader", "--verb=get,list", "--resource=deployments")
    ns.kubectl("create", "rolebinding", "reader", "--role=reader", "--user=tenant")
    command = ("send", f"configmap/{config.name}", "-n", ns, "--sink", handler.url, "--dry-run")

    def seen_by(*who):
        report = rollcall(*command, "--kubeconfig", cluster.kubeconfig, "-o", "json", *who).json
        assert report["counts"] == {"rolled": 2, "skipped": 1}
        return {line["workload"]: line for line in report["workloads"]}, report.get("note", "")

    in_full = handler.announce(config, query="dry-run", sign=True).json()["workloads"]
    assert seen_by() == ({line["workload"]: line for line in in_full}, "")
    assert far.subject in seen_by()[0]
    wait_for(lambda: seen_by("--as=tenant")[0].keys() == {web.subject, bystander.subject})
    assert seen_by("--as=nobody")[0] == {}
    assert "3 not named" in seen_by("--as=nobody")[1]


def test_a_mistyped_name_is_said_not_to_exist(rollcall, module_ns, handler):
    ran = rollcall("send", "deployment/typo", "-n", module_ns, "--sink", handler.url)

    assert "deployment/typo  skipped    it does not exist" in ran.out


def test_otherwise_it_is_the_installed_one(rollcall, cluster, ns, receiver):
    command = ("send", f"namespace/{ns}", "--kubeconfig", cluster.kubeconfig)
    published = {"rollcallFlags": f'{{"namespaces": ["{ns}"]}}'}
    labels = {"reloader.stakater.com/meta-info": "reloader"}
    info = ns.configmap("reloader-meta-info", published, labels=labels)
    try:
        assert f"{ns} has no Services" in rollcall(*command).err

        spec = {"ports": [{"name": "http", "port": 80}]}
        metadata = {"name": "renamed", "labels": HANDLER}
        ns.create({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
        ran = rollcall(*command)
        as_nobody = rollcall(*command, "--as=nobody", "--rollcall-namespace", ns)
    finally:
        info.delete()

    assert ran.code == 1
    assert f"the Service {ns}/renamed, the API server answered" in ran.err
    assert 'User "nobody" cannot list' in as_nobody.err
    assert {request.method for request in receiver.requests} == {"GET"}


def test_a_knative_handler_with_no_ready_revision_is_named(rollcall, cluster, ns):
    ns.knative_service("handler", labels=HANDLER)

    ran = rollcall("send", "ns/a", "--kubeconfig", cluster.kubeconfig, "--rollcall-namespace", ns)

    assert f"{ns}/handler has no Revision that is ready" in ran.err
