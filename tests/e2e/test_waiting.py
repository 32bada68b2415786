"""`rollcall wait` says Done only when no pod has the old content."""

from tests.e2e.apps import PATIENCE, is_ending, let_pods_age, wait_for
from tests.support.manifests import AUTO


def test_a_rotation_is_not_done_while_pods_that_follow_nothing_have_the_password(standalone):
    ns = standalone.namespace()
    secret = ns.secret(data={"CONTENT": "old"})
    follower, unannotated = ns.app(secret), ns.unseen_app(secret)
    spec = unannotated.template["spec"]
    head = {"apiVersion": "v1", "kind": "Pod"}
    bare = ns.create(
        head | {"metadata": {"name": "by-hand", "labels": {"app": "bare"}}, "spec": spec}
    )
    ns.kubectl("wait", "pod/by-hand", "--for=condition=Ready", f"--timeout={PATIENCE}s")
    let_pods_age()

    secret.edit({"CONTENT": "rotated"})

    code, said = standalone.wait(secret)
    assert (code, unannotated.name in said, bare.name in said) == (3, True, True)
    assert (follower.running(), unannotated.running()) == (["rotated"], ["old"])
    assert standalone.wait(secret, "--followers-only")[0] == 0
    check = standalone.rollcall("status", f"secret/{secret.name}", "--check", "-n", ns)
    assert check.returncode == 1, check

    ns.kubectl("delete", "pod", bare.name, unannotated.pods()[0]["metadata"]["name"])
    unannotated.wait_running("rotated")

    assert standalone.wait(secret)[0] == 0


def test_a_pod_that_is_still_draining_holds_wait(standalone):
    ns = standalone.namespace()
    secret = ns.secret(data={"CONTENT": "old"})
    job = "while [ $CONTENT = old ] && [ ! -e /dev/shm/finished ]; do sleep 1; done"
    worker = ns.app(
        secret,
        container={"lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", job]}}}},
        pod_spec={"terminationGracePeriodSeconds": 600},
    )

    secret.edit({"CONTENT": "rotated"})

    worker.wait_running("rotated")
    (draining,) = (pod["metadata"]["name"] for pod in worker.pods() if is_ending(pod))
    code, said = standalone.wait(secret, seconds=15)
    assert (code, draining in said) == (4, True)
    assert standalone.status(worker)["state"] != "current"

    ns.kubectl("exec", draining, "--", "touch", "/dev/shm/finished")

    assert standalone.wait(secret)[0] == 0
    assert standalone.status(worker)["state"] == "current"


def test_an_edit_before_the_install_is_unverified_until_a_restart(new_release):
    release = new_release("standalone")
    ns = release.namespace()
    edited, untouched = (ns.configmap(data={"CONTENT": "old"}) for _ in range(2))
    web, other = (ns.unseen_app(config, annotations=AUTO) for config in (edited, untouched))
    let_pods_age()
    edited.edit({"CONTENT": "new"})

    release.install()

    wait_for(lambda: web.record and other.record)
    assert [release.wait(config)[0] for config in (edited, untouched)] == [3, 0]
    assert (release.status(web)["state"], web.running()) == ("unverified", ["old"])

    restart = release.rollcall("restart", f"deployment/{web.name}", "-n", ns)

    assert restart.returncode == 0, restart
    web.wait_running("new")
    assert release.wait(edited)[0] == 0
    assert (web.pods_ever, other.pods_ever) == (2, 1)
