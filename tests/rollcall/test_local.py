"""The local control plane, and the instruments that the other tests trust."""

import platform
import socket
import subprocess
import sys

import pytest
import urllib3

from core.base.errors import RollcallError
from rollcall.local import binaries
from rollcall.local.controlplane import ApiError
from rollcall.local.process import Process, free_port
from tests.support.cluster import ROOT
from tests.support.manifests import API_VERSIONS
from tests.support.waiting import wait_for


@pytest.fixture
def bare_machine(monkeypatch, tmp_path):
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "rattler", None)


@pytest.mark.parametrize(
    ("system", "cause"), [("Plan9", "no download for Plan9"), ("Linux", "demo extra")]
)
def test_a_missing_program_says_what_to_do(bare_machine, monkeypatch, system, cause):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    with pytest.raises(RollcallError, match=f"etcd was not found.*{cause}.*KUBEBUILDER_ASSETS"):
        binaries.find("etcd")


@pytest.mark.parametrize("variable", ["KUBEBUILDER_ASSETS", "PATH"])
def test_the_users_own_programs_are_found(bare_machine, monkeypatch, tmp_path, variable):
    (tmp_path / "etcd").touch(mode=0o755)
    monkeypatch.setenv(variable, str(tmp_path))
    assert binaries.find("etcd") == tmp_path / "etcd"


def test_a_program_that_dies_is_reported_with_its_log(tmp_path):
    process = Process("doomed", ["sh", "-c", "echo no disk; exit 3"], tmp_path / "log")
    process.start()
    with pytest.raises(RollcallError, match=r"doomed exited with status 3.*\nno disk"):
        process.wait_until(lambda: False)
    process.kill()


def test_no_two_processes_are_given_the_same_port():
    script = (
        "from rollcall.local.process import free_port; print(*(free_port() for _ in range(500)))"
    )
    ours = {free_port() for _ in range(500)}
    theirs = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT).split()
    assert len(ours | set(map(int, theirs))) == 1000


def test_children_end_when_their_parent_is_killed(tmp_path):
    port = free_port()
    script = f"""
import pathlib, sys
from rollcall.local.process import Process
server = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "{port}"]
process = Process("server", ["sh", "-c", '"$@" & wait', "sh", *server], pathlib.Path(sys.argv[1]))
process.start()
input()
"""

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, "-c", script, tmp_path / "log"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=ROOT) as parent:
        wait_for(listening)
        parent.kill()
        wait_for(lambda: not listening())


def test_a_service_account_is_known_and_may_do_nothing(cluster, ns):
    token = cluster.token_for("default", ns.name)
    review = cluster.request("POST", cluster.path("TokenReview"), {"spec": {"token": token}})
    assert review["status"]["user"]["username"] == f"system:serviceaccount:{ns}:default"
    with pytest.raises(ApiError, match="403"):
        cluster.request("GET", "/api/v1/secrets", headers={"Authorization": f"Bearer {token}"})


@pytest.mark.parametrize("kind", [kind for kind in API_VERSIONS if kind != "Job"])
def test_rolls_count_template_changes_and_nothing_else(ns, kind):
    ways = ("envFrom", "env", "volume", "projected", "items", "subPath")
    uses = [source.use(how) for source in (ns.configmap(), ns.secret()) for how in ways]
    workload = ns.workload(kind, uses=uses)
    workload.annotate({"note": "not in the template"})
    assert workload.rolls == 0
    workload.deploy()
    workload.deploy()
    assert workload.rolls == 2


def test_the_stand_in_kubelet_completes_a_rollout_unless_held(ns, kubelet):
    def phases(workload):
        return sorted(pod["status"]["phase"] for pod in workload.pods())

    web, agent = ns.deployment(replicas=1), ns.daemonset()
    wait_for(lambda: phases(web) == phases(agent) == ["Running"])
    kubelet.hold(web)
    web.deploy()
    wait_for(lambda: len(web.pods()) == 2)
    later = ns.job()
    wait_for(lambda: phases(later) == ["Running"])
    assert phases(web) == ["Pending", "Running"]

    kubelet.release()
    wait_for(lambda: phases(web) == ["Running"])
    assert [rs["spec"]["replicas"] for rs in web.replica_sets()] == [0, 1]


def test_the_receiver_records_an_event(receiver):
    receiver.answer = 202
    answer = urllib3.request("POST", receiver.url, json={"a": 1}, headers={"Ce-Type": "t"})
    assert answer.status == 202
    assert receiver.events == [{"type": "t", "data": {"a": 1}}]
