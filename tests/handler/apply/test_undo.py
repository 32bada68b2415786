"""`rollcall/on-failure: undo`, on a real API server with a stand-in kubelet."""

import json
import re
from contextlib import closing

import pytest

from core.model import history
from rollcall.local.controlplane import ApiError
from tests.support import manifests
from tests.support.guard import guarding
from tests.support.kubelet import Kubelet
from tests.support.manifests import AUTO
from tests.support.objects import RECORD, Source
from tests.support.proxy import LOST_ANSWER, Proxy, Refusal
from tests.support.receiver import Receiver
from tests.support.waiting import next_second, wait_for

FLAGS = ("--healthy-period=0.5s", "--bake=0.5s")
UNDO = {"rollcall/on-failure": "undo"}
SAVES_STATE = AUTO | {"rollcall/ignore-keys": "state"}


@pytest.fixture(scope="module")
def ns(module_ns):
    return module_ns


@pytest.fixture(scope="module")
def kubelet(ns):
    with closing(Kubelet(ns)) as kubelet:
        yield kubelet


@pytest.fixture(scope="module")
def chat():
    with closing(Receiver()) as receiver:
        yield receiver


@pytest.fixture(scope="module")
def proxy(cluster):
    with closing(Proxy(cluster)) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def pair(ns, module_launch, kubelet, chat, proxy):
    alerts = {"ALERT_ON_RELOAD": "true", "ALERT_WEBHOOK_URL": f"{chat.url}/alerts"}
    results = ("--emit-results", f"--results-sink={chat.url}/results")
    return module_launch.pair(ns, *FLAGS, *results, env=alerts, in_pod=True, server=proxy.url)


@pytest.fixture(autouse=True)
def tidy(ns, pair, proxy, kubelet):
    yield
    kubelet.release()
    proxy.rule = None
    ns.cluster.delete("Deployment", "", ns.name)


class Shop:
    """A ConfigMap that a deploy tool applies with force, and its running consumers."""

    def __init__(self, ns, annotations=UNDO, apps=1, replicas=1, also=(), asking=AUTO):
        self.ns, self._annotations = ns, annotations
        self.config = Source(ns, "ConfigMap", ns.cluster.unique("config"))
        self.apply("good")
        uses = [self.config, *also]
        self.apps = [
            ns.deployment(uses=uses, annotations=asking, replicas=replicas) for _ in range(apps)
        ]
        self.app = self.apps[0]
        for app in self.apps:
            app.wait_recorded()
            wait_for(lambda app=app: app.get()["status"].get("availableReplicas") == replicas)

    def apply(self, value):
        name = self.config.name
        self.ns.apply(
            manifests.source("ConfigMap", name, {"key": value}, annotations=self._annotations)
        )

    @property
    def value(self):
        return self.config.get()["data"]["key"]

    def wait_undone(self, value="good"):
        wait_for(lambda: self.value == value, lambda: [app.record for app in self.apps])
        return wait_for(lambda: self.config.events(reason="ChangeUndone"))

    def wait_refused(self, value="crash"):
        refusal = wait_for(
            lambda: self.app.record.get("roll", {}).get("refusal"), lambda: self.app.record
        )
        (event,) = self.config.events(reason="ChangeNotUndone")
        assert refusal in event["message"]
        assert self.value == value
        return refusal

    def wait_stored(self):
        version, label = self.config.get()["metadata"]["resourceVersion"], self.label
        for app in self.apps:
            wait_for(
                lambda app=app: (
                    (entry := app.record["sources"][label])["rv"] == version
                    and entry.get("history")
                )
            )

    @property
    def label(self):
        return f"configmap/{self.config.name}"

    def wait_running(self, kubelet, value):
        def running():
            return [kubelet.running(app, self.config) for app in self.apps]

        wait_for(lambda: all(set(one) == {value} for one in running()), running)


def test_a_bad_change_is_undone_once_told_once_and_kept_out(ns, pair, kubelet, chat, module_launch):
    shop = Shop(ns, UNDO | {"rollcall/stages": "1"}, apps=4, replicas=2)
    name, undos = f"configmap/{shop.config.name}", pair.exporter.metric("rollcall_undos_total")
    with guarding(ns):
        shop.apply("crash")

        (event,) = shop.wait_undone()
        shop.wait_running(kubelet, "good")
        assert re.search(f"{shop.app.name}.*exit code 1.*rollcall resume {name}", event["message"])
        for named in (name, f"deployment/{shop.apps[1].name}"):
            late = module_launch.command("wait", named, "-n", ns)
            assert late.returncode == 1, late
            assert re.search(f"was undone.*{shop.app.name}.*exit code 1", late.stderr)
        for value, code in {"crash": 1, "other": 4}.items():
            text = json.dumps(manifests.source("ConfigMap", shop.config.name, {"key": value}))
            ran = module_launch.command("wait", "-f-", "-n", ns, "--timeout=0", stdin=text)
            assert ran.returncode == code, ran
        assert "Undone:" in module_launch.command("status", name, "-n", ns).stdout
        with pytest.raises(ApiError, match=r"exit code 1.*rollcall resume"):
            shop.apply("crash")
        pair.barrier()
        told = [
            one for one in chat.requests if name.encode() in one.body and b"exit code 1" in one.body
        ]
        assert [one.body.decode() for one in told if one.path == "/alerts"] == [event["message"]]
        events = [one.event for one in told if one.path != "/alerts"]
        (result,) = [event for event in events if event["type"].endswith(".undone")]
        assert (result["data"]["workload"], result["data"]["revision"]) == (shop.app.subject, 1)
        assert pair.exporter.metric("rollcall_undos_total") == undos + 1
        assert pair.exporter.metric("rollcall_undone_source", name=shop.config.name) == 1

        ran = module_launch.command("undo", name, "-n", ns, "--to=2", "--yes")

        assert (ran.returncode, shop.value) == (0, "crash"), ran
    assert "itself an undo" in shop.wait_refused()


def test_with_no_stages_all_fail_and_it_is_undone_once(ns, kubelet):
    shop = Shop(ns, apps=3)

    shop.apply("crash")

    shop.wait_undone()
    shop.wait_running(kubelet, "good")
    shop.apply("better")
    shop.wait_running(kubelet, "better")
    assert (
        len(shop.config.events(reason="ChangeUndone")),
        shop.config.events(reason="ChangeNotUndone"),
    ) == (1, [])


def test_a_crash_late_in_the_last_bake_is_undone(ns, kubelet, module_launch):
    shop = Shop(ns, UNDO | {"rollcall/bake": "1h"})
    shop.apply("leaks")
    wait_for(lambda: shop.app.record.get("roll", {}).get("outcome") == "succeeded")
    shop.wait_running(kubelet, "leaks")
    early = module_launch.command("wait", f"cm/{shop.config.name}", "-n", ns, "--timeout=0")
    assert (early.returncode, "would undo the change" in early.stderr) == (4, True)

    kubelet.crash(shop.app.pods()[0])

    shop.wait_undone()
    shop.wait_running(kubelet, "good")


def test_with_no_guard_a_content_that_returns_is_halted_before_any_victim(
    ns, pair, kubelet, module_launch
):
    shop = Shop(ns)
    shop.apply("crash")
    shop.wait_undone()
    shop.wait_running(kubelet, "good")
    pair.settled()
    rolls = shop.app.rolls

    shop.apply("crash")

    wait_for(
        lambda: shop.app.record.get("pending", {}).get("reason") == "halted",
        lambda: shop.app.record,
    )
    assert (shop.app.rolls, shop.value) == (rolls, "crash")
    assert module_launch.command("resume", f"cm/{shop.config.name}", "-n", ns).returncode == 0
    assert "let through by `rollcall resume`" in shop.wait_refused()


def test_kubectl_replace_does_not_drop_the_wish_with_the_change(ns):
    shop = Shop(ns)

    ns.cluster.replace(manifests.source("ConfigMap", shop.config.name, {"key": "crash"}), ns.name)

    shop.wait_undone()


def test_a_way_back_that_fails_too_is_not_undone(ns, kubelet):
    shop = Shop(ns)
    shop.apply("second")
    shop.wait_running(kubelet, "second")
    wait_for(lambda: shop.app.record["sources"][shop.label].get("stage") == "passed")
    shop.apply("crash")
    shop.wait_undone("second")
    shop.wait_running(kubelet, "second")

    def crashes():
        for pod in shop.app.pods():
            kubelet.crash(pod)
        return shop.app.record["roll"].get("outcome") in ("failed", "succeeded")

    wait_for(crashes)
    if shop.app.record["roll"]["outcome"] == "failed":
        assert "itself an undo" in shop.wait_refused("second")
    assert shop.value == "second"


def test_it_is_not_undone_once_any_consumer_has_been_deployed(ns, kubelet):
    shop = Shop(ns, apps=2)
    kubelet.hold()
    shop.apply("crash")
    shop.apps[1].wait_rolls(1)
    shop.apps[1].deploy()
    kubelet.hold(shop.apps[1])

    assert f"{shop.apps[1].subject} has been deployed" in shop.wait_refused()


def test_it_does_not_go_back_past_a_deploy_that_came_with_a_content_in_between(ns, kubelet):
    shop = Shop(ns)
    frozen, label = shop.app, f"configmap/{shop.config.name}"
    frozen.annotate({"rollcall/freeze": "true"})
    shop.apply("fine")
    wait_for(
        lambda: frozen.record.get("pending") and frozen.record["sources"][label].get("history")
    )
    next_second()
    shop.app = ns.deployment(uses=[shop.config], annotations=AUTO, replicas=1)
    shop.app.wait_recorded()
    wait_for(lambda: shop.app.get()["status"].get("availableReplicas"))
    next_second()

    shop.apply("crash")

    assert f"{shop.app.subject} has been deployed" in shop.wait_refused()


def test_it_is_not_undone_for_a_roll_that_was_also_for_a_secret(ns):
    secret = ns.secret()
    shop = Shop(ns, also=[secret])
    shop.app.annotate({"rollcall/freeze": "true"})
    shop.apply("fine")
    secret.edit({"key": "crash"})
    wait_for(lambda: len(shop.app.record.get("pending", {}).get("sources", ())) == 2)

    shop.app.annotate({"rollcall/freeze": None})

    assert f"also for secret/{secret.name}" in shop.wait_refused("fine")


@pytest.mark.parametrize(("is_followed", "state"), [(False, "saved"), (True, None)])
def test_a_key_that_every_consumer_ignores_is_not_written_back(ns, is_followed, state):
    shop = Shop(ns, apps=2, asking=SAVES_STATE)
    if is_followed:
        shop.apps[1].annotate({"rollcall/ignore-keys": None})

    shop.config.edit({"key": "crash", "state": "saved"})

    shop.wait_undone()
    assert shop.config.get()["data"].get("state") == state


def test_an_undo_by_hand_leaves_such_a_key_too(ns, module_launch):
    shop = Shop(ns, asking=SAVES_STATE)
    shop.config.edit({"key": "fine", "state": "saved"})
    shop.wait_stored()

    for said in ("is back at", "already has"):
        ran = module_launch.command("undo", shop.label, "-n", ns, "--yes")

        assert said in ran.stdout, ran
        assert shop.config.get()["data"] == {"key": "good", "state": "saved"}


@pytest.mark.parametrize(
    ("is_before_the_roll", "refusal"),
    [(True, "differs only in keys that"), (False, "written other content meanwhile")],
)
def test_a_later_edit_that_mends_nothing_gives_a_warning_and_an_alert(
    ns, kubelet, chat, is_before_the_roll, refusal
):
    shop = Shop(ns, asking=SAVES_STATE | {"rollcall/freeze": str(is_before_the_roll)})
    kubelet.hold(shop.app)
    shop.apply("crash")
    shop.wait_stored()
    shop.config.edit({"state": "saved"})

    shop.app.annotate({"rollcall/freeze": None})
    kubelet.release()

    assert refusal in shop.wait_refused()
    wait_for(
        lambda: any(re.search(f"{shop.label} .*{refusal}".encode(), r.body) for r in chat.requests)
    )


def test_wait_holds_until_there_is_a_content_to_go_back_to(ns, proxy, module_launch):
    shop = Shop(ns, {})
    proxy.rule = lambda call: Refusal(500) if "/controllerrevisions" in call.path else None

    shop.config.annotate(UNDO)

    early = module_launch.command("wait", shop.label, "-n", ns, "--timeout=0")
    assert (early.returncode, "yet to be kept" in early.stderr) == (4, True), early
    proxy.rule = None
    assert module_launch.command("wait", shop.label, "-n", ns).returncode == 0
    shop.config.edit({"key": "crash"})
    shop.wait_undone()


def test_a_mistyped_wish_gives_a_warning_before_anything_fails(ns):
    shop = Shop(ns, {"rollcall/on-failure": "rollback"})

    (event,) = wait_for(lambda: shop.config.events(type="Warning", reason="InvalidAnnotation"))

    assert "rollcall/on-failure is malformed: 'rollback' is not" in event["message"]


def test_without_the_right_a_warning_names_the_value(ns, make_ns, launch):
    other, home = make_ns(), make_ns()
    launch.accounts(home, {})
    with closing(Kubelet(other)):
        launch.pair(other, *FLAGS, home=home, in_pod=True)
        shop = Shop(other)

        shop.apply("crash")

        assert "rollcall.allowUndo" in shop.wait_refused()


@pytest.mark.parametrize("outcome", ["failed", ""])
def test_a_record_that_someone_else_wrote_undoes_nothing(ns, pair, kubelet, outcome):
    """Nor does it once the handler has sealed it anew, and has seen its pods crash."""
    shop = Shop(ns)
    shop.apply("fine")
    shop.wait_running(kubelet, "fine")
    wait_for(lambda: shop.app.record["sources"][shop.label].get("stage") == "passed")
    written = shop.app.record
    written["roll"] |= {"outcome": outcome, "blame": outcome and "content", "cause": "made up"}
    written |= {"serial": written["serial"] + 1, "warned": "so that it is written again"}

    kubelet.crash(shop.app.pods()[0])
    shop.app.annotate({RECORD: json.dumps(written)})

    assert "someone else has written" in shop.wait_refused("fine")


def test_a_revision_that_someone_else_made_is_not_written_back(ns):
    shop = Shop(ns)
    shop.wait_stored()
    (real,) = ns.list(
        "ControllerRevision",
        labelSelector=f"{history.LABEL}={shop.config.get()['metadata']['uid']}",
    )
    ns.cluster.delete("ControllerRevision", real["metadata"]["name"], ns.name)
    metadata = {
        name: real["metadata"][name]
        for name in ("name", "labels", "annotations", "ownerReferences")
    }
    ns.create(
        {
            "apiVersion": "apps/v1",
            "kind": "ControllerRevision",
            "metadata": metadata,
            "revision": 1,
            "data": {"data": {"key": "theirs"}},
        }
    )

    shop.apply("crash")

    assert "does not hold what Rollcall stored" in shop.wait_refused()


def test_it_happens_once_though_each_of_its_writes_is_cut_off_in_turn(ns, pair, proxy):
    """The first try of each write is refused, and the second loses its answer."""
    shop, tries = Shop(ns), {}

    def rule(call):
        if call.method == "GET" or not re.search(
            "/(configmaps|controllerrevisions|events)", call.path
        ):
            return None
        what = (call.path, b"managedFields" in call.body, b"undone" in call.body)
        tries[what] = tries.get(what, 0) + 1
        return {1: Refusal(500), 2: LOST_ANSWER}.get(tries[what])

    proxy.rule = rule
    shop.apply("crash")

    assert len(shop.wait_undone()) == 1
    pair.barrier()
    owners = [
        e["manager"]
        for e in shop.config.get()["metadata"]["managedFields"]
        if "f:data" in e["fieldsV1"]
    ]
    assert (shop.value, owners) == ("good", ["tests"])
