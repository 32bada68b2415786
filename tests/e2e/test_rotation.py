"""The recipes of docs/rotation.md, with real nginx and Redis."""

import copy
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.apps import let_pods_age, wait_for
from tests.support import manifests
from tests.support.certificates import DAY, issued
from tests.support.objects import Source

SLOW = "location /slow { limit_rate 20k; alias /bin/busybox; } location / {"


@pytest.fixture
def nginx(ns):
    secret = ns.secret("web-tls", issued(), type="kubernetes.io/tls")
    config, deployment = ns.example("nginx")
    config["data"]["nginx.conf"] = config["data"]["nginx.conf"].replace("location / {", SLOW)
    ns.create(config)
    return ns.started(deployment), Source(ns, "ConfigMap", "web"), secret


def urls(web):
    return [f"https://{pod['status']['podIP']}:8443" for pod in web.pods()]


def test_a_renewed_certificate_is_served_by_the_same_pods(release, ns, nginx, timed):
    (web, _, secret), run = nginx, ns.shell()
    serving, targets = web.serving(), urls(web)
    expiries = f"for u in {' '.join(targets)}; do curl -skv $u 2>&1 | grep 'expire date'; done"
    old = run(expiries).splitlines()[0].rpartition(": ")[2]

    secret.edit(issued(until=-DAY, since=-2 * DAY))
    assert "expired" in wait_for(lambda: web.events(reason="ReloadHeld"))[0]["message"]
    with ThreadPoolExecutor() as pool:
        download = pool.submit(run, f"curl -sk -r 0-399999 {targets[0]}/slow | wc -c")
        renewed = pool.submit(run, f"while {expiries} | grep -q '{old}'; do sleep 0.05; done")
        wait_for(lambda: "curl" in run("ps"))
        edited = time.time()
        secret.edit(issued(until=90 * DAY))
        renewed.result()
        timed("from the renewal until every pod serves it, with a quiet period of 2 s", edited)
        assert not download.done()
        assert download.result().strip() == "400000"

    assert release.wait(secret)[0] == 0
    assert (web.serving(), web.rolls, len(run(expiries).splitlines())) == (serving, 0, 2)


@pytest.mark.parametrize("release", ["standalone"], indirect=True)
def test_a_config_that_nginx_refuses_asks_one_pod_and_is_undone(release, ns, nginx):
    (web, config, _), run = nginx, ns.shell()
    serving, good = web.serving(), config.get()["data"]["nginx.conf"]
    config.annotate({"rollcall/on-failure": "undo", "rollcall/bake": "1s"})
    wait_for(lambda: web.record["sources"]["configmap/web"].get("history"))

    config.edit({"nginx.conf": good.replace('return 200 "hello"', "nonsense")})

    code, said = release.wait(config)
    assert (code, "exit code 1" in said) == (1, True)
    wait_for(lambda: config.events(reason="ChangeUndone"))
    web.wait_outcome("succeeded")
    assert sum("rollcall/reloaded" in str(pod["metadata"]) for pod in web.pods()) == 1
    assert [run(f"curl -sk {url}") for url in urls(web)] == ["hello"] * 2

    config.edit({"nginx.conf": good.replace("hello", "goodbye")})
    assert release.wait(config)[0] == 0
    assert [run(f"curl -sk {url}") for url in urls(web)] == ["goodbye"] * 2
    assert (web.serving(), web.rolls) == (serving, 0)


def test_a_url_is_posted_to_at_once_and_wait_passes_after_the_second_time(standalone, timed):
    ns = standalone.namespace()
    config = ns.configmap(data={"CONTENT": "old"})
    # Each POST runs this script, which notes what the file holds.
    script = "#!/bin/sh\\ncat /etc/source-0/CONTENT >> /tmp/seen; echo >> /tmp/seen; echo; echo"
    serve = (
        f"mkdir /tmp/cgi-bin; touch /tmp/seen; printf '{script}' > /tmp/cgi-bin/reload;"
        "chmod +x /tmp/cgi-bin/reload; trap exit TERM; httpd -f -p 8080 -h /tmp & wait"
    )
    annotations = {"rollcall/action": "reload", "rollcall/reload-url": ":8080/cgi-bin/reload"}
    container = {"command": ["sh", "-c", serve]}
    web = ns.app(config.use("volume"), annotations=annotations, container=container)
    (pod,) = web.pods()

    def seen():
        path = ns.cluster.path("Pod", pod["metadata"]["name"], ns.name)
        return (ns.cluster.request("GET", f"{path}:8080/proxy/seen") or "").split()

    edited = time.time()
    config.edit({"CONTENT": "new"})

    assert wait_for(seen) == ["new"]
    timed("from the edit to the first POST, with a quiet period of 2 s", edited)
    assert standalone.wait(config, seconds=5)[0] == 4
    assert standalone.wait(config)[0] == 0
    assert (seen(), web.rolls) == (["new", "new"], 0)


@pytest.fixture
def redis(standalone):
    ns = standalone.namespace()
    secret, service, server, client = ns.example("redis")
    ns.create(secret)
    ns.create(service)
    started = [ns.started(server)]
    for name in ("a", "b", "c"):
        one = copy.deepcopy(client)
        labels = {"app": name}
        spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}
        started.append(
            ns.started(manifests.merged(one, {"metadata": {"name": name}, "spec": spec}))
        )
    let_pods_age()
    return Source(ns, "Secret", "redis"), *started


def said(app):
    return app.ns.kubectl("logs", f"deployment/{app.name}")


def test_clients_follow_their_server_at_once_with_one_password(standalone, redis, timed):
    secret, server, *clients = redis

    edited = time.time()
    secret.edit({"password": "second", "previous": "second"})

    wait_for(lambda: all(one.rolls and len(one.pods()) == 1 for one in clients))
    wait_for(lambda: all(said(one).strip().endswith("PONG") for one in clients))
    timed("from the edit until all clients are logged in again", edited)
    # The stage's bake would be a minute.
    began = server.record["roll"]["at"]
    assert all(0 < one.record["roll"]["at"] - began < 60 for one in clients)
    assert standalone.wait(secret)[0] == 0


def test_with_two_passwords_no_client_is_ever_refused(standalone, redis):
    secret, server, *clients = redis
    ask = ("exec", "redis-0", "--", "redis-cli", "--no-auth-warning", "-a", "first", "ping")

    secret.edit({"password": "second"})
    assert standalone.wait(secret)[0] == 0
    assert "PONG" in secret.ns.kubectl(*ask)
    secret.edit({"previous": "second"})
    assert standalone.wait(secret)[0] == 0

    assert "PONG" not in secret.ns.kubectl(*ask)
    wait_for(lambda: all(said(one).strip().endswith("PONG") for one in clients))
    assert not any("WRONGPASS" in said(one) for one in clients)
    assert (server.rolls, [one.rolls for one in clients]) == (2, [1, 1, 1])
