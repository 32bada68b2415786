"""`rollcall/action: reload`, through the real API server. The pods and their exec are stand-ins."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from core.config import reload
from core.model import record
from core.model.mounts import mounts_of
from core.model.sources import SourceRef
from core.pacing import reloads
from tests.core.pacing.scenes import pod as pod_with
from tests.support import manifests
from tests.support.containers import ENDLESS, OUTPUT, REFUSED, Containers
from tests.support.kubelet import Kubelet
from tests.support.manifests import AUTO, Use
from tests.support.offline import Offline
from tests.support.proxy import Proxy, Refusal
from tests.support.waiting import next_second, wait_for

QUICK = "--healthy-period=0.3s"
WATCHES = AUTO | {"rollcall/action": "reload"}
COMMAND = WATCHES | {"rollcall/reload-command": "reload --say 'two words' $HOME"}


@pytest.fixture(scope="module")
def shop(module_ns, module_launch):
    with closing(Kubelet(module_ns)) as kubelet, closing(Containers(module_ns, kubelet)) as pods:
        module_launch.accounts("reloads", {"rollcall": {"allowReload": True, "allowUndo": True}})
        module_ns.pair = module_launch.pair(module_ns, QUICK, home="reloads")
        module_ns.containers = pods
        yield module_ns


@pytest.fixture
def wait(module_launch):
    def wait(source, home="reloads"):
        name = f"{source.kind.lower()}/{source.name}"
        return module_launch.command("wait", name, "-n", source.ns, QUICK, home=home)

    return wait


def running(ns, uses, annotations=COMMAND, replicas=3, count=1, kind="Deployment"):
    apps = [
        ns.workload(kind, uses=uses, annotations=annotations, replicas=replicas)
        for _ in range(count)
    ]
    for app in apps:
        app.wait_recorded()
        wait_for(lambda app=app: app.get()["status"].get("availableReplicas") == replicas)
    next_second()
    return apps if count > 1 else apps[0]


def loaded(app):
    names = sorted(pod["metadata"]["name"] for pod in app.pods())
    return [app.ns.containers.reloads[name] for name in names]


def outcome(app):
    return app.record.get("roll", {}).get("outcome")


def test_every_pod_reloads_the_new_file_once_and_none_restarts(shop, wait, module_launch):
    secret = shop.secret()
    web = running(shop, [secret.use("volume")], kind="StatefulSet")
    shop.containers.lag = 1

    secret.edit({"key": "renewed"})

    assert wait(secret).returncode == 0
    assert (loaded(web), web.rolls) == ([["renewed"]] * 3, 0)
    assert (f"{web.name}-0", ["reload", "--say", "two words", "$HOME"]) in shop.containers.commands
    assert "reload in place" in web.events(reason="Reloaded")[0]["message"]
    assert "renewed" not in str(web.pods()) + str(web.get())
    assert wait_for(
        lambda: shop.pair.exporter.metric("rollcall_reloads_total", outcome="succeeded")
    )
    said = module_launch.command("explain", f"sts/{web.name}", "-n", shop, home="reloads").stdout
    assert "reloads: its pods reload in place" in said


def test_a_removed_key_is_gone_before_the_reload(shop, wait):
    config = shop.configmap(data={"key": "same", "extra": "1"})
    web = running(shop, [config.use("volume")], replicas=1)
    shop.containers.lag = 1

    config.edit({"extra": None})

    assert wait(config).returncode == 0
    name = web.pods()[0]["metadata"]["name"]
    programs = [command[0] for pod, command in shop.containers.commands if pod == name]
    assert programs == ["cat", "ls", "cat", "ls", "reload"]


def test_a_refused_config_stops_at_one_pod_and_its_fix_goes_there_first(shop, wait):
    config = shop.configmap(annotations={"rollcall/stages": "1", "rollcall/bake": "0.1s"})
    first, second = sorted(running(shop, [config.use("volume")], count=2), key=str)

    config.edit({"key": REFUSED})

    ended = wait(config)
    assert (ended.returncode, "exit code 1" in ended.stderr) == (1, True)
    wait_for(lambda: second.record.get("pending", {}).get("reason") == "halted")
    shop.pair.settled()
    assert (loaded(first), loaded(second)) == ([[REFUSED], [], []], [[], [], []])
    assert first.record["roll"]["blame"] == "content"
    assert OUTPUT not in shop.pair.log + str(first.events()) + str(first.pods()) + ended.stderr

    config.edit({"key": "fixed"})
    assert wait(config).returncode == 0
    assert loaded(first) == [[REFUSED, "fixed"], ["fixed"], ["fixed"]]
    assert (loaded(second), first.rolls, second.rolls) == ([["fixed"]] * 3, 0, 0)


def test_clients_keep_the_old_password_while_their_server_refuses_the_new(shop, wait):
    secret = shop.secret()
    server = running(shop, [secret.use("volume")], replicas=1)
    client = running(shop, [secret], AUTO | {"rollcall/after": f"deploy/{server.name}"}, 1)

    secret.edit({"key": REFUSED})

    wait_for(lambda: client.record.get("pending", {}).get("reason") == "after-failed")
    assert client.rolls == 0
    secret.edit({"key": "accepted"})
    client.wait_rolls(1)
    assert loaded(server) == [[REFUSED, "accepted"]]


def test_clients_go_on_once_someone_has_replaced_their_servers_pods(shop):
    secret = shop.secret()
    server = running(shop, [secret.use("volume")], replicas=1)
    client = running(shop, [secret], AUTO | {"rollcall/after": f"deploy/{server.name}"}, 1)
    secret.edit({"key": REFUSED})
    wait_for(lambda: client.record.get("pending", {}).get("reason") == "after-failed")
    next_second()

    shop.cluster.delete("Pod", server.pods()[0]["metadata"]["name"], shop.name)

    client.wait_rolls(1)


def test_stages_hold_for_pods_that_their_controller_would_never_replace(shop):
    config = shop.configmap(annotations={"rollcall/stages": "1"})
    on_delete = {"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": None}}}
    apps = running(shop, [config.use("volume")], replicas=1, count=2, kind="StatefulSet")
    for app in apps:
        app.patch(on_delete)

    config.edit({"key": REFUSED})

    wait_for(lambda: any(app.record.get("pending", {}).get("reason") == "halted" for app in apps))
    assert sorted(map(loaded, apps)) == [[[]], [[REFUSED]]]


def test_a_pod_that_is_added_just_after_a_reload_does_not_stay_old(shop, wait):
    config = shop.configmap(data={"key": "same", "extra": "1"})
    web = running(shop, [config.use("volume")], replicas=1)
    config.edit({"extra": None})  # No time tells when a key was removed.
    wait_for(lambda: web.record.get("roll", {}).get("reload") == "reloaded")

    web.patch({"spec": {"replicas": 2}})

    wait_for(lambda: web.get()["status"].get("availableReplicas") == 2)
    assert (wait(config).returncode, web.rolls) == (0, 0)


def test_text_that_moves_to_the_next_file_is_not_taken_for_unchanged(shop, wait):
    config = shop.configmap(data={"a": "one two ", "key": "three"})
    web = running(shop, [config.use("volume")], replicas=1)
    shop.containers.lag = 1

    config.edit({"a": "one ", "key": "two three"})

    assert (wait(config).returncode, loaded(web)) == (0, [["two three"]])


def test_a_refused_config_is_undone_and_only_its_pod_reloads_again(shop):
    config = shop.configmap(annotations={"rollcall/on-failure": "undo"})
    web = running(shop, [config.use("volume")])

    config.edit({"key": REFUSED})

    wait_for(lambda: config.events(reason="ChangeUndone") and outcome(web) == "succeeded")
    assert (loaded(web), web.rolls) == ([[REFUSED, "initial"], [], []], 0)


def test_with_no_cat_in_the_image_each_pod_reloads_twice(shop, wait, monkeypatch):
    config = shop.configmap()
    web = running(shop, [config.use("volume")], replicas=2)
    monkeypatch.setattr(shop.containers, "programs", {"reload"})

    config.edit({"key": "new"})

    assert (wait(config).returncode, loaded(web)) == (0, [["new", "new"]] * 2)


def test_an_app_that_watches_its_files_is_only_given_them(shop, wait):
    config = shop.configmap()
    web = running(shop, [config.use("volume")], WATCHES, replicas=1)

    config.edit({"key": "new"})

    assert (wait(config).returncode, loaded(web), web.rolls) == (0, [[]], 0)
    assert '"done"' in web.pods()[0]["metadata"]["annotations"]["rollcall/reloaded"]


@pytest.mark.parametrize("how", ["env", "subPath"])
def test_only_a_key_that_cannot_change_in_a_running_pod_restarts_it(shop, wait, how):
    config = shop.configmap(data={"key": "old", "fixed": "old"})
    web = running(shop, [config.use("volume"), config.use(how, key="fixed")], replicas=1)

    config.edit({"key": "new"})
    assert (wait(config).returncode, web.rolls) == (0, 0)
    config.edit({"fixed": "new"})

    web.wait_rolls(1)
    said = wait_for(lambda: [one for one in web.events() if "restarted, since" in one["message"]])
    assert "the key fixed" in said[0]["message"]


@pytest.mark.parametrize("mend", ["rollcall/reload-command", "rollcall/restart", "rollcall/action"])
def test_a_reload_that_could_not_be_run_is_tried_again(shop, wait, monkeypatch, mend):
    config = shop.configmap()
    web = running(shop, [config.use("volume")], replicas=1)
    with monkeypatch.context() as meanwhile:
        meanwhile.setattr(shop.containers, "programs", {"cat", "ls"})
        config.edit({"key": "new"})
        assert wait(config).returncode == 1
    restarts = mend == "rollcall/action"

    web.annotate({mend: "roll" if restarts else "reload"})

    wait_for(lambda: outcome(web) == "succeeded")
    assert (wait(config).returncode, web.rolls) == (0, restarts)
    assert restarts or loaded(web) == [["new"]]


def test_a_pod_that_cannot_be_reached_keeps_the_change_from_no_other(shop, module_launch):
    config = shop.configmap()
    web = running(shop, [config.use("volume")], kind="StatefulSet")
    shop.containers.unreachable.add(f"{web.name}-0")

    config.edit({"key": "new"})

    wait_for(lambda: loaded(web) == [[], ["new"], ["new"]])
    name = f"sts/{web.name}"
    wait_for(lambda: "1 pods have yet to reload" in status(module_launch, shop, name))
    web.delete()


def status(launch, ns, name):
    return launch.command("status", name, "-n", ns, home="reloads").stdout


NAMED = {"rollcall/reload-container": "app"}


@pytest.mark.parametrize(
    ("uses", "annotations", "in_place"),
    [
        ([("items", "x", "app"), ("items", "y", "init-render")], {}, False),
        ([("items", "x", "app"), ("items", "y", "shipper")], {}, False),
        ([("items", "y", "app"), ("items", "x", "shipper")], {}, True),
        ([("volume", "", "app"), ("volume", "", "shipper")], {}, True),
        ([("volume", "", "init-render")], {}, False),
        ([("volume", "", "shipper"), ("items", "x", "app")], NAMED, False),
        ([("volume", "", "shipper")], NAMED, True),  # It is there to signal the other.
        ([("items", "x", "app"), ("items", "y", "shipper")], {"rollcall/reload-command": ""}, True),
    ],
)
def test_a_key_for_a_container_that_is_not_told_restarts_the_pods(uses, annotations, in_place):
    uses = [Use("ConfigMap", "app", *use) for use in uses]
    web = Offline(uses=uses, annotations=COMMAND | annotations)
    web.put("ConfigMap", "app", {"x": "1", "y": "1"})
    web.look()

    web.put("ConfigMap", "app", {"x": "1", "y": "2"})

    decision = web.look()
    assert (decision.action, decision.reloads) == ("rolled", in_place)


def test_a_variable_in_a_container_that_a_webhook_injected_restarts_the_pods():
    mounted, injected = Use("Secret", "db", "volume"), Use("Secret", "db", "env", "key", "agent")
    web = Offline(uses=[mounted], annotations=COMMAND)
    spec = manifests.workload("Deployment", "web", uses=[mounted, injected])["spec"]["template"]
    web.pods = [pod_with(created=-(10**8), spec=spec["spec"])]

    decision = web.change("Secret", "db", {"key": "new"})

    assert (decision.action, decision.reloads) == ("rolled", False)
    assert "through a variable" in decision.reason


def test_a_source_that_is_deleted_during_its_reload_is_not_reloaded_again():
    entry = record.Entry("absent", "sha256:gone", since=1, changed=2, outdated=True)
    assert not reloads.labels_of(replace(record.blank("uid"), sources={"configmap/app": entry}))


def test_a_file_that_another_mount_covers_is_not_checked():
    uses = [Use("ConfigMap", "app", "volume"), Use("Secret", "db", "subPath", "auth")]
    spec = manifests.workload("Deployment", "web", uses=uses)["spec"]["template"]["spec"]
    folder, file = spec["containers"][0]["volumeMounts"]
    file["mountPath"] = f"{folder['mountPath']}/auth"

    (mount,) = mounts_of(spec, SourceRef("configmap", "ns", "app"))

    assert list(mount.files({"auth", "key"}).values()) == ["key"]


def test_no_command_runs_in_a_pod_that_the_workload_did_not_make(shop):
    config = shop.configmap()
    manifest = manifests.workload("StatefulSet", "grasping", uses=[config.use("volume")])
    # One has only the labels. The other also has a name by which the StatefulSet adopts it.
    for name in ("bystander", "grasping-0"):
        template = manifest["spec"]["template"]
        metadata = template["metadata"] | {"name": name}
        shop.create({"apiVersion": "v1", "kind": "Pod", **template, "metadata": metadata})
    spec = {"updateStrategy": {"type": "OnDelete"}}
    uses = [config.use("volume")]
    web = shop.statefulset("grasping", uses=uses, annotations=COMMAND, replicas=1, spec=spec)
    web.wait_recorded()
    wait_for(lambda: web.get()["status"].get("availableReplicas"))

    config.edit()

    assert "grasping-0" in wait_for(lambda: web.events(reason="RolloutBlocked"))[0]["message"]
    assert not {"bystander", "grasping-0"} & {name for name, _ in shop.containers.commands}
    assert not any(pod["metadata"].get("annotations") for pod in web.pods())


def test_a_pod_that_hangs_delays_no_other_workload(shop, wait):
    slow, quick = shop.configmap(), shop.configmap()
    stuck, web = (running(shop, [one.use("volume")], replicas=2) for one in (slow, quick))
    slow.edit({"key": ENDLESS})
    wait_for(lambda: any(loaded(stuck)))

    quick.edit({"key": "new"})

    assert (wait(quick).returncode, loaded(web)) == (0, [["new"]] * 2)
    assert (loaded(stuck), outcome(stuck)) == ([[ENDLESS], []], None)


def test_without_the_permission_a_warning_names_the_value_and_nothing_restarts(ns, launch, kubelet):
    launch.accounts("no-reloads", {})
    launch.pair(ns, home="no-reloads")
    config = ns.configmap()
    web = running(ns, [config.use("volume")], replicas=1)

    config.edit()

    (warning,) = wait_for(lambda: web.events(reason="RolloutBlocked"))
    assert ("rollcall.allowReload" in warning["message"], web.rolls) == (True, 0)


def test_a_url_is_posted_to_twice_and_a_bad_answer_fails(ns, launch, kubelet, wait):
    """The API server proxies to no pod on loopback, so a proxy before it answers for them."""
    with closing(Proxy(ns.cluster)) as proxy:
        answer = [200]
        proxy.rule = lambda call: Refusal(*answer) if "/proxy/" in call.path else None
        launch.pair(ns, QUICK, server=proxy.url)
        config = ns.configmap()
        url = WATCHES | {"rollcall/reload-url": ":9090/-/reload?all=1"}
        web = running(ns, [config.use("volume")], url, replicas=2)

        def posts():
            calls = (call for call in list(proxy.calls) if "/proxy/" in call.path)
            return [(call.method, call.path.rpartition("/pods/")[2], call.query) for call in calls]

        config.edit()
        assert wait(config).returncode == 0
        names = sorted(pod["metadata"]["name"] for pod in web.pods())
        expected = [("POST", f"{name}:9090/proxy/-/reload", {"all": "1"}) for name in names]
        assert sorted(posts(), key=str) == sorted(expected * 2, key=str)

        answer[0] = 500
        config.edit()
        ended = wait(config)
        assert (ended.returncode, "answered 500" in ended.stderr) == (1, True)
        assert (len(posts()), web.rolls) == (5, 0)


@pytest.mark.parametrize(
    "text",
    [
        *("http://example.com/x", "example.com:80/x", ":0/x", ":99999/x", ":80x", ":80/a b"),
        *(":80/../../secrets", ":80/%2e%2e/x", ":80/a/..%2fb", ":80/x#y", ":80/x\nHost: y"),
    ],
)
def test_a_url_names_no_host_and_cannot_leave_the_pods_path(text):
    with pytest.raises(ValueError, match="path"):
        reload.url(text)


@pytest.mark.parametrize("text", ["nginx 'unclosed", "nginx -t && nginx -s reload", "''"])
def test_a_command_that_needs_a_shell_is_refused(text):
    with pytest.raises(ValueError, match=r"shell|quotation|program"):
        reload.command(text)
