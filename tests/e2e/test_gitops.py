"""Beside real Argo CD, Flux and Argo Rollouts. A case is skipped if its controller is absent."""

import json
from contextlib import closing
from itertools import groupby

import pytest

from tests.e2e.apps import let_pods_age, wait_for
from tests.e2e.gitops import TOOLS, FluxKustomization, Repository
from tests.support import manifests
from tests.support.manifests import AUTO, Use
from tests.support.objects import Source

UNDO = {"rollcall/on-failure": "undo", "rollcall/bake": "5s"}
PROBE = {"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 2}}


@pytest.fixture(params=TOOLS)
def tool(request, standalone, tmp_path):
    with (
        closing(Repository(tmp_path / "repository")) as repository,
        closing(request.param(standalone.namespace(), repository)) as tool,
    ):
        yield tool


def config_with(content):
    return manifests.source("ConfigMap", "app", {"CONTENT": content}, annotations=UNDO)


def deployed(tool):
    use = Use("ConfigMap", "app")
    web, manifest = tool.ns.app_manifest(use, replicas=2, annotations=AUTO, container=PROBE)
    tool.deploy(config_with("old"), manifest)
    web.wait_running("old", "old")
    wait_for(lambda: web.record)
    return Source(tool.ns, "ConfigMap", "app"), web, manifest


def test_a_change_is_one_rollout_alone_or_with_a_new_template(standalone, tool):
    config, web, manifest = deployed(tool)

    tool.deploy(config_with("new"))
    assert standalone.wait(config)[0] == 0
    tool.look()
    tool.wait_green()
    assert (web.running(), web.rolls, web.pods_ever) == (["new"] * 2, 1, 4)

    manifest["spec"]["template"]["spec"]["containers"][0]["workingDir"] = "/tmp"
    tool.deploy(config_with("newer"), manifest)
    assert standalone.wait(config)[0] == 0
    tool.look()
    tool.wait_green()
    assert (web.running(), web.rolls, web.pods_ever) == (["newer"] * 2, 2, 6)
    assert not web.events(type="Warning")


def test_a_bad_commit_is_undone_and_kept_out_until_it_is_corrected(standalone, tool, tmp_path):
    versions = tool.ns.versions("ConfigMap")["app"]
    config, web, _ = deployed(tool)
    serving = web.serving()
    let_pods_age()

    def wait_for_file(content):
        (file := tmp_path / "config.json").write_text(json.dumps(config_with(content)))
        return standalone.rollcall("wait", "-f", file, "-n", tool.ns).returncode

    tool.push(config_with("crash"))
    assert wait_for_file("crash") == 1
    wait_for(lambda: config.events(reason="ChangeUndone"))
    wait_for(lambda: "rollcall resume" in tool.complaint(), lambda: tool.status)
    assert "exit code 1" in tool.complaint()
    wait_for(lambda: standalone.status(web)["state"] == "current")
    assert web.serving() == serving

    tool.push(config_with("new"))
    assert wait_for_file("new") == 0
    tool.wait_green()
    assert web.running() == ["new"] * 2
    contents = (version["data"]["CONTENT"] for version in versions.copy().values())
    assert [content for content, _ in groupby(contents)] == ["old", "crash", "old", "new"]


@pytest.mark.parametrize("tool", [FluxKustomization], indirect=True)
def test_flux_leaves_a_freeze_alone(standalone, tool):
    _, web, _ = deployed(tool)
    name = f"deployment/{web.name}"
    assert standalone.rollcall("freeze", name, "-n", tool.ns).returncode == 0

    tool.deploy(config_with("new"))
    tool.look()

    wait_for(lambda: web.record.get("pending", {}).get("reason") == "freeze")
    assert (web.annotations["rollcall/freeze"], web.rolls) == ("true", 0)
    assert standalone.rollcall("unfreeze", name, "-n", tool.ns).returncode == 0
    web.wait_running("new", "new")


def test_a_rollouts_canary_is_promoted_aborted_and_retried(cluster, install):
    if not cluster.serves("rollouts.argoproj.io"):
        pytest.skip("this cluster has no Argo Rollouts")
    release = install("standalone", {"reloader": {"isArgoRollouts": True}})
    ns = release.namespace()
    config = ns.configmap(data={"CONTENT": "old"})
    spec = {"strategy": {"canary": {"steps": [{"setWeight": 50}, {"pause": {}}]}}}
    web, manifest = ns.app_manifest(config, "Rollout", replicas=2, annotations=AUTO, spec=spec)

    def sync():
        ns.kubectl("apply", "-f", "-", stdin=json.dumps(manifest))  # as Argo CD's default does

    def tell_argo(**status):
        web.patch({"status": status}, subresource="status")

    def wait_paused(*contents):
        wait_for(lambda: web.get()["status"].get("pauseConditions"))
        wait_for(lambda: "pause step" in release.status(web)["detail"], lambda: release.status(web))
        web.wait_running(*contents)
        assert (release.status(web)["state"], release.wait(config, seconds=0)[0]) == ("rolling", 4)

    sync()
    web.wait_running("old", "old")
    wait_for(lambda: web.record)
    config.edit({"CONTENT": "new"})
    wait_paused("old", "new")
    sync()
    wait_paused("old", "new")
    tell_argo(pauseConditions=None)
    assert (release.wait(config)[0], web.running()) == (0, ["new"] * 2)

    config.edit({"CONTENT": "newer"})
    wait_paused("new", "newer")
    tell_argo(abort=True)
    assert (release.wait(config)[0], release.status(web)["state"]) == (1, "failed")

    tell_argo(abort=False)
    wait_for(lambda: web.get()["status"].get("pauseConditions"))
    wait_for(lambda: release.status(web)["state"] == "rolling", lambda: release.status(web))
    tell_argo(pauseConditions=None)
    assert (release.wait(config)[0], web.running()) == (0, ["newer"] * 2)
