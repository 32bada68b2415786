"""Installing without Helm, upgrading and uninstalling."""

import json
import re
import subprocess

import pytest

from tests.e2e.apps import wait_for
from tests.e2e.releases import MODES
from tests.support.cluster import ROOT

# With these, Rollcall stores all that it can: both of its Leases, and the contents of ConfigMaps.
STORING = {"reloader": {"enableHA": True}, "rollcall": {"maxConcurrentRollouts": 5, "history": 5}}


@pytest.fixture(scope="module")
def previous(pytestconfig, tmp_path_factory):
    """The chart and image of the previous release."""
    options, folder = pytestconfig.option, tmp_path_factory.mktemp("previous")
    if not options.previous_image:
        pytest.skip(f"PREVIOUS_IMAGE names no image of {options.previous}")
    archive = subprocess.check_output(["git", "archive", options.previous, "chart"], cwd=ROOT)
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    return {"chart": folder / "chart", "image": options.previous_image}


def left_in(home):
    names = home.kubectl("get", "configmaps,secrets,leases", "--output=name").split()
    return [name for name in names if not name.endswith("-ca.crt")]  # the cluster's own


@pytest.mark.parametrize("mode", MODES)
def test_an_upgrade_and_an_uninstall_restart_no_consumer(previous, new_release, mode):
    release = new_release(mode).install(STORING, **previous)
    ns = release.namespace()
    sources = [make(data={"CONTENT": "first"}) for make in (ns.configmap, ns.secret)]
    apps = [ns.app(source) for source in sources]

    def edit(content):
        for source, app in zip(sources, apps, strict=True):
            source.edit({"CONTENT": content})
            app.wait_running(content)

    def restarts():
        return [(app.rolls, app.pods_ever) for app in apps]

    edit("second")

    # While its Deployment is paused, the old exporter goes on beside the new handler.
    release.home.kubectl("rollout", "pause", "deployment/rollcall-exporter")
    release.install(STORING, wait=False).wait_ready(["handler"])
    wait_for(lambda: previous["image"] not in release.images("handler"))

    assert restarts() == [(1, 2), (1, 2)]
    edit("third")
    assert release.images("exporter") == {previous["image"]}

    release.home.kubectl("rollout", "resume", "deployment/rollcall-exporter")
    wait_for(lambda: previous["image"] not in release.images("exporter"))
    release.wait_ready().barrier()

    assert restarts() == [(2, 3), (2, 3)]
    assert [release.wait(source)[0] for source in sources] == [0, 0]

    # The previous release kept the ConfigMap's first content.
    undone = release.rollcall("undo", f"configmap/{sources[0].name}", "--to=1", "--yes", "-n", ns)
    assert undone.returncode == 0, undone
    sources[1].edit({"CONTENT": "first"})
    for app in apps:
        app.wait_running("first")
    assert len([name for name in left_in(release.home) if name.startswith("lease")]) == 2

    release.uninstall()

    wait_for(lambda: not release.pods("exporter"))
    wait_for(lambda: left_in(release.home) == ["secret/rollcall-key"])
    assert restarts() == [(3, 4), (3, 4)]
    assert [app.running() for app in apps] == [["first"], ["first"]]
    status = release.rollcall("status", "-n", ns, "-o", "json")
    assert json.loads(status.stdout)["settings"]["origin"] == "defaults"


@pytest.mark.parametrize("mode", ["knative"])
def test_a_change_of_mode_takes_a_reinstall_and_loses_no_edit(install, mode):
    release = install(mode)
    ns = release.namespace()
    secret = ns.secret(data={"CONTENT": "old"})
    web = ns.app(secret)
    release.mode = "standalone"
    with pytest.raises(AssertionError, match="uninstall, then install again"):
        release.install()

    release.uninstall()
    wait_for(lambda: not release.pods("exporter"))
    wait_for(lambda: not release.home.list("v1/Service"))
    secret.edit({"CONTENT": "new"})
    release.install()

    web.wait_running("new")
    release.barrier()
    assert (web.rolls, web.pods_ever) == (1, 2)


@pytest.mark.parametrize("mode", ["knative"])
def test_kubectl_installs_the_knative_folder(cluster, new_release, tmp_path, mode):
    release = new_release(mode)
    (tmp_path / "knative").mkdir()
    for file in (ROOT / "knative").iterdir():
        # Its namespace, which also ends the names of its ClusterRoles, becomes the test's own.
        named = r'(?m)(namespace: "|\.|^  name: )rollcall(?="?$)'
        text = re.sub(named, rf"\g<1>{release.home}", file.read_text())
        scope = rf"\g<0>\1- --namespace-selector={release.selector}\n"
        text = re.sub(r'(?m)^( +)- "--log-level=info"\n', scope, text)
        (tmp_path / "knative" / file.name).write_text(text)
    name, _, tag = cluster.options.image.rpartition(":")
    image = {"name": "dev.local/rollcall", "newName": name, "newTag": tag}
    overlay = {"resources": ["knative"], "images": [image]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    rendered = cluster.kubectl("kustomize", tmp_path)
    assert rendered.count(release.selector) == 2
    assert all(release.home.name in document for document in rendered.split("\n---\n"))
    exporters = release.home.versions("Pod")

    try:
        cluster.kubectl("apply", "-k", tmp_path)
        ns = release.wait_ready().namespace()
        config = ns.configmap(data={"CONTENT": "old"})
        web = ns.app(config)
        config.edit({"CONTENT": "new"})
        web.wait_running("new")

        seen = [
            pod for name, one in exporters.items() if "exporter" in name for pod in one.values()
        ]
        statuses = [one for pod in seen for one in pod["status"].get("containerStatuses", ())]
        assert {one["restartCount"] for one in statuses} == {0}
    finally:
        cluster.kubectl("delete", "-k", tmp_path, "--ignore-not-found", "--wait=false")
