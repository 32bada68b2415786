"""A person posts the event, with the exporter stopped so that nothing else can."""

import json
import re

import pytest

from tests.support.cluster import ROOT


def documented_curl(address, release, source):
    """The command of docs/events.md that posts to that address, with this test's names."""
    blocks = re.findall(r"(?s)```sh\n(curl .*?)```", (ROOT / "docs/events.md").read_text())
    (command,) = (block for block in blocks if address in block)
    command = command.replace(".rollcall.svc", f".{release.home}.svc")
    command = command.replace("/rollcall/rollcall", f"/{release.home}/rollcall")
    return command.replace("shop/app", source.subject).strip()


def test_send_reaches_the_installed_handler_with_only_a_kubeconfig(release, ns):
    config = ns.configmap(data={"CONTENT": "old"})
    web = ns.app(config)
    send = ("send", f"configmap/{config.name}", "-n", ns)
    with release.exporter_stopped():
        config.edit({"CONTENT": "new"})
        if release.mode == "knative":
            release.wait_at_zero()

        dry_run = release.rollcall(*send, "--dry-run")
        assert "nothing was written" in dry_run.stdout, dry_run
        assert web.rolls == 0
        done = release.rollcall(*send)

        assert done.returncode == 0, done
        assert [web.subject, "rolled"] in [line.split()[:2] for line in done.stdout.splitlines()]
        web.wait_running("new")


def test_the_documented_curl_for_the_service(release, ns):
    config = ns.configmap(data={"CONTENT": "old"})
    web, run = ns.app(config), ns.shell()
    with release.exporter_stopped():
        config.edit({"CONTENT": "new"})

        answers = [run(documented_curl("rollcall-handler", release, config)) for _ in range(2)]

        assert [json.loads(one)["counts"].get("rolled", 0) for one in answers] == [1, 0], answers
        assert web.name not in "".join(answers), "a sender with no credential learns no name"
        web.wait_running("new")
        assert web.rolls == 1


@pytest.mark.xdist_group("dispatcher")  # Never beside the test that deletes it.
def test_curl_and_send_through_the_broker_keep_a_dry_run_dry(knative):
    ns = knative.namespace()
    config = ns.configmap(data={"CONTENT": "old"})
    web, run = ns.app(config), ns.shell()
    curl = documented_curl("broker-ingress", knative, config)
    broker = knative.home.get("Broker", "rollcall")["status"]["address"]["url"]

    def send(*flags):
        pod = (ns.cluster.unique("send"), f"--image={ns.cluster.options.image}", "--restart=Never")
        args = ("send", f"configmap/{config.name}", "-n", ns.name, f"--sink={broker}", *flags)
        return ns.kubectl("run", *pod, "--attach", "--", *args)  # fails unless it exits with 0

    with knative.exporter_stopped():
        config.edit({"CONTENT": "new"})

        # The in-memory channel answers once the handler has.
        assert run(f"{curl} -H 'ce-rollcalldryrun: true'").startswith("HTTP/1.1 202")
        send("--dry-run")
        assert web.rolls == 0

        assert run(curl).startswith("HTTP/1.1 202")
        web.wait_running("new")
        config.edit({"CONTENT": "newer"})
        send()
        web.wait_running("newer")


def test_send_passes_a_token_on_to_a_handler_that_wants_one(install, tmp_path):
    release = install("standalone", {"auth": {"enabled": True}})
    audience = f"rollcall/{release.home}/rollcall-handler"
    token = tmp_path / "token"
    token.write_text(
        release.cluster.token_for("rollcall-exporter", release.home.name, audiences=[audience])
    )
    send = ("send", f"namespace/{release.namespace()}")

    assert "--token-file" in release.rollcall(*send).stderr
    assert release.rollcall(*send, f"--token-file={token}").returncode == 0
