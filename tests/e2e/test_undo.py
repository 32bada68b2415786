"""Under `rollcall/on-failure: undo`, a bad change undoes itself and cannot come back."""

import json
import time

import pytest

from rollcall.local.controlplane import ApiError
from tests.e2e.apps import let_pods_age, wait_for
from tests.support import manifests

UNDO = {"rollcall/on-failure": "undo", "rollcall/bake": "5s"}
STAGED = UNDO | {"rollcall/stages": "1"}


def content(config):
    return config.get()["data"]["CONTENT"]


@pytest.mark.parametrize(
    ("release", "annotations"),
    [
        pytest.param("standalone", STAGED, id="standalone-staged"),
        pytest.param("standalone", UNDO, id="standalone-unstaged"),
        pytest.param("knative", STAGED, id="knative-staged"),
    ],
    indirect=["release"],
)
def test_a_bad_change_is_taken_back_and_the_same_pods_serve(
    release, ns, annotations, tmp_path, timed
):
    config = ns.configmap(data={"CONTENT": "old"}, annotations=annotations)
    # The probe keeps a pod that exits at once from ever counting as ready.
    probe = {"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 2}}
    apps = [ns.app(config, replicas=2, container=probe) for _ in range(4)]
    serving = [app.serving() for app in apps]
    let_pods_age()
    if release.mode == "knative":
        wait_for(lambda: not release.pods("handler"))

    def deploy(value):
        manifest = manifests.source(
            "ConfigMap", config.name, {"CONTENT": value}, annotations=annotations
        )
        (tmp_path / "config.json").write_text(json.dumps(manifest))
        ns.apply(manifest)  # server-side and with force, as Flux does

    edited = time.time()
    deploy("crash")

    wait_for(lambda: content(config) == "old")
    timed("from the bad edit to the good content", edited)
    wait_for(lambda: all(release.status(app)["state"] == "current" for app in apps))
    assert [app.running() for app in apps] == [["old", "old"]] * 4
    assert [app.serving() for app in apps] == serving
    if annotations is STAGED:
        assert sorted(app.pods_ever for app in apps) == [2, 2, 2, 3]
    code, said = release.wait(config)
    assert (code, "exit code 1" in said) == (1, True)
    assert len(wait_for(lambda: config.events(reason="ChangeUndone"))) == 1

    if ns.cluster.serves("ValidatingAdmissionPolicy"):
        with pytest.raises(ApiError, match="rollcall resume") as refusal:
            deploy("crash")
        assert "exit code 1" in str(refusal.value)
        assert content(config) == "old"

    deploy("new")

    done = release.rollcall("wait", "-f", tmp_path / "config.json", "-n", ns)
    assert done.returncode == 0, done
    assert [app.running() for app in apps] == [["new", "new"]] * 4


def test_a_good_change_that_a_quota_blocks_is_not_taken_back(standalone):
    ns = standalone.namespace()
    config = ns.configmap(data={"CONTENT": "old"}, annotations=UNDO)
    web = ns.app(config, annotations={"rollcall/deadline": "15s"})
    ns.fill_quota()

    config.edit({"CONTENT": "new"})

    assert web.wait_outcome("failed")["blame"] == "cluster"
    ns.kubectl("delete", "resourcequota", "--all")
    web.wait_running("new")
    standalone.barrier()
    assert (content(config), config.events(reason="ChangeUndone")) == ("new", [])
