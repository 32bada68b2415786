"""Starting and stopping: one clear line for a mistake, and a clean exit on SIGTERM."""

import json

import pytest

from rollcall.local.controlplane import answers_ok
from rollcall.local.process import free_port
from tests.support.waiting import wait_for


def the_one_line(log):
    lines = log.splitlines()
    assert len(lines) == 1, log
    assert lines[0].startswith("rollcall: ")
    return lines[0]


@pytest.mark.parametrize(
    ("args", "env", "cause"),
    [
        (["run"], {"KUBECONFIG": "missing"}, "no kubeconfig at missing"),
        (["run", "--context=other"], {}, "other"),
        (["run", "--reload-strategy=both"], {}, "--reload-strategy: 'both' is not one of"),
        (["handler"], {"ROLLCALL_QUIET_PERIOD": "soon"}, "ROLLCALL_QUIET_PERIOD: 'soon'"),
        (["handler", "--auto-reload-al"], {}, "--auto-reload-all"),
        (["exporter"], {}, "pass --sink or set K_SINK"),
    ],
)
def test_a_mistake_gets_one_line(launch, args, env, cause):
    done = launch.command(*args, env=env)

    assert done.returncode != 0
    assert cause in the_one_line(done.stderr)


def test_an_unreachable_server_gets_one_line(ns, launch):
    server = f"https://127.0.0.1:{free_port()}"
    run = launch.run(ns, server=server, in_pod=True, wait=False)

    assert run.wait_exit() == 1
    assert the_one_line(run.log).endswith(f"API server at {server}: Connection refused")


def test_a_port_in_use_gets_one_line(ns, launch, receiver):
    handler = launch.handler(ns, port=receiver.url.rpartition(":")[2], in_pod=True, wait=False)

    assert handler.wait_exit() == 1
    assert "Address already in use" in the_one_line(handler.log)


def test_a_missing_permission_is_named(cluster, ns, launch, receiver):
    cluster.service_account("nobody", ns.name)
    options = {"home": ns, "account": "nobody", "in_pod": True}
    handler = launch.handler(ns, **options)
    exporter = launch.exporter(ns, sink=receiver, wait=False, **options)

    assert exporter.wait_exit() == 1
    assert 'cannot list resource "configmaps"' in exporter.log.splitlines()[-1]
    answer = handler.sync(ns)
    assert answer.status == 503
    assert "deployments.apps is forbidden" in handler.log
    assert "Traceback" not in exporter.log + handler.log


def test_run_logs_json_and_stops_both_halves_on_sigterm(ns, launch):
    run = launch.run(ns, "--log-format=json", in_pod=True, env={"ROLLCALL_PORT": "tcp://[::1]:80"})
    run.barrier(kinds=["configmap"])

    assert run.stop() == 0
    assert not answers_ok(f"{run.url}/healthz")
    lines = [json.loads(line) for line in run.log.splitlines()]
    assert {line["component"] for line in lines} == {"exporter", "handler"}
    assert {line["level"] for line in lines} == {"info"}


def test_the_handler_of_a_killed_run_does_not_linger(ns, launch):
    run = launch.run(ns, in_pod=True)
    assert answers_ok(f"{run.url}/healthz")

    run.kill()

    wait_for(lambda: not answers_ok(f"{run.url}/healthz"))
