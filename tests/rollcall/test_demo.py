"""One run of the demo, followed as a newcomer would."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3

from rollcall.local.process import Process
from tests.support.cluster import ROOT
from tests.support.waiting import wait_for


@pytest.mark.slow
def test_the_demo_rolls_offers_working_commands_and_cleans_up(tmp_path, request):
    own_kubeconfig = tmp_path / "own-kubeconfig"
    own_kubeconfig.write_text("the demo must neither read nor write this")
    env = {**os.environ, "PYTHONPATH": str(ROOT), "KUBECONFIG": str(own_kubeconfig)}
    env["ROLLCALL_DRY_RUN"] = "true"  # the user's settings must not reach the demo's programs
    command = [sys.executable, "-m", "rollcall", "demo", "--keep"]
    demo = Process("the demo", command, tmp_path / "output", env)
    request.addfinalizer(demo.stop)
    demo.start()
    demo.wait_until(lambda: "Ctrl-C" in demo.log, timeout=150)

    story, offered = demo.log.split("Your turn")
    assert re.search(r"(?s)adopted.*dev\.rollcall\.configmap\.updated.*204.*rolled", story)
    assert "STAKATER_GREETING_CONFIGMAP=" in story
    assert "stand-in kubelet's" in story
    assert re.search(r"(?s)Failed: [^\n]*deployment/api.*exit code 1.*Undone:", story)
    assert re.search(r"deployment/api +undo +configmap/settings", story)
    assert "5 of the 5 pods that served before still do" in story

    export, edit, listing, curl, history = map(shlex.split, offered.splitlines()[1:6])
    kubeconfig = Path(export[1].removeprefix("KUBECONFIG="))

    def kubectl(*words):
        env = {"KUBECONFIG": str(kubeconfig), "HOME": str(tmp_path)}
        return subprocess.check_output(words, env=env, text=True)

    def replica_sets():
        items = json.loads(kubectl(*listing, "-o", "json"))["items"]
        return {item["metadata"]["name"] for item in items}

    assert replica_sets() == set(re.findall(r"(?:old|new) ReplicaSet +(\S+)", story))
    assert len(replica_sets()) == 2

    assert "rollcall-undo" in kubectl(*history)
    kubectl(*edit)
    headers = dict(word.split(": ") for word in curl if word.startswith("ce-"))
    report = urllib3.request("POST", curl[3], headers=headers)
    assert report.status == 200
    assert sum(report.json()["counts"].values()) == 1
    wait_for(lambda: len(replica_sets()) == 3)

    assert demo.stop() == 0
    assert not kubeconfig.parent.exists()
    assert own_kubeconfig.read_text() == "the demo must neither read nor write this"
    for port in re.findall(r"127\.0\.0\.1:(\d+)", story):
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", int(port))) != 0
