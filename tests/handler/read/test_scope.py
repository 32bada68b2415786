"""Namespaces and selectors, as the exporter follows them and as the handler enforces them."""

import pytest

from tests.support.manifests import AUTO
from tests.support.waiting import wait_for

CHOSEN = {"reload": "true"}


class App:
    def __init__(self, ns, labels=None):
        self.ns = ns
        self.config = ns.configmap("config", labels=labels)
        self.web = ns.deployment("web", uses=[self.config], annotations=AUTO)

    def post_by_hand(self, handler):
        answers = [
            handler.announce(self.config),
            handler.announce(self.config, "deleted"),
            handler.post("dev.rollcall.workload.changed", self.web.subject),
            handler.sync(self.ns),
        ]
        assert [answer.status for answer in answers] == [204] * 4


@pytest.mark.parametrize(
    ("flag", "variable", "covered"),
    [
        pytest.param("", "", "abc", id="everywhere by default"),
        pytest.param("--namespaces-to-ignore={b},{c}", "", "a", id="ignored namespaces"),
        pytest.param("", "{a}", "a", id="KUBERNETES_NAMESPACE"),
        pytest.param("--namespaces={a},{b}", "{c}", "ab", id="a list beats the variable"),
    ],
)
def test_only_namespaces_in_scope_are_touched(flag, variable, covered, make_ns, launch):
    apps = {name: App(make_ns()) for name in "abc"}
    names = {name: app.ns for name, app in apps.items()}
    env = {"KUBERNETES_NAMESPACE": variable.format(**names)}
    pair = launch.pair(None, *flag.format(**names).split(), env=env, in_pod=True)
    for name in covered:
        apps[name].web.wait_recorded()

    for app in apps.values():
        app.config.edit()
    for name in covered:
        apps[name].web.wait_rolls(1)
    pair.barrier(apps["a"].ns, kinds=["configmap"])

    for name in apps.keys() - set(covered):
        apps[name].post_by_hand(pair.handler)
        assert (apps[name].web.rolls, apps[name].web.record) == (0, None)


@pytest.fixture(scope="module")
def selecting(module_ns, module_launch):
    """A pair that wants a label on namespaces and on sources, and rolls on comings and goings."""
    module_ns.label({"env": module_ns.name})
    pair = module_launch.pair(
        None,
        f"--namespace-selector=env:{module_ns}",
        "--resource-label-selector=reload=true",
        "--reload-on-create=true",
        "--reload-on-delete=true",
        "--ignored-workload-types=cronjobs",
        "--resources-to-ignore=secrets",
        in_pod=True,
    )
    pair.labels = {"env": module_ns.name}
    pair.catch_up = lambda: pair.barrier(module_ns, kinds=["configmap"], labels=CHOSEN)
    return pair


def test_a_namespace_is_followed_while_it_matches(selecting, make_ns):
    app = App(make_ns(labels={"env": "other"}), CHOSEN)
    app.config.edit()
    selecting.catch_up()
    app.post_by_hand(selecting.handler)
    assert (app.web.rolls, app.web.record) == (0, None)

    app.ns.label(selecting.labels)
    app.web.wait_recorded()
    assert app.web.rolls == 0
    app.config.edit()
    app.web.wait_rolls(1)

    app.ns.label({"env": None})
    selecting.catch_up()
    assert app.web.rolls == 1, "leaving the selector is no deletion"
    app.config.edit()
    selecting.catch_up()
    app.post_by_hand(selecting.handler)
    assert app.web.rolls == 1

    app.ns.label(selecting.labels)
    app.web.wait_rolls(2)


def test_a_source_that_loses_or_gains_the_label_is_neither_deleted_nor_created(selecting, make_ns):
    app = App(make_ns(labels=selecting.labels), CHOSEN)
    app.web.wait_recorded()

    app.config.label({"reload": None})
    wait_for(lambda: app.web.record is None)
    app.config.edit()
    selecting.catch_up()
    app.post_by_hand(selecting.handler)
    app.config.label(CHOSEN)
    app.web.wait_recorded()
    selecting.catch_up()
    assert app.web.rolls == 0

    app.config.delete()
    app.web.wait_rolls(1)


def test_deleting_a_source_that_was_never_selected_rolls_nothing(selecting, make_ns):
    app = App(make_ns(labels=selecting.labels))
    selecting.catch_up()
    app.config.delete()
    selecting.catch_up()
    app.ns.configmap("config")
    selecting.catch_up()
    assert app.web.rolls == 0


def test_the_handler_leaves_ignored_kinds_alone_whoever_asks(selecting, make_ns):
    ns = make_ns(labels=selecting.labels)
    config, secret = ns.configmap(labels=CHOSEN), ns.secret(labels=CHOSEN)
    web = ns.deployment(uses=[secret], annotations=AUTO)
    nightly = ns.cronjob(uses=[config], annotations=AUTO)

    selecting.handler.announce(secret)
    selecting.handler.announce(config)
    selecting.handler.post("dev.rollcall.workload.changed", nightly.subject)

    assert (web.rolls, nightly.record, ns.list("Job")) == (0, None, [])


def test_a_refused_listing_is_a_failure_and_not_an_empty_namespace(ns, launch):
    app = App(ns)
    handler = launch.handler(ns, home=ns, account="default", in_pod=True)
    answer = handler.announce(app.config)
    assert answer.status == 503
    assert "deployments.apps is forbidden" in handler.log


def test_a_namespace_that_is_being_deleted_is_left_alone(make_ns, launch, cluster):
    ending, other = App(make_ns()), make_ns()
    pair = launch.pair(None, in_pod=True)
    ending.web.wait_recorded()
    ending.web.annotate({"rollcall/freeze": "true"})
    ending.config.edit()

    def waiting():
        return pair.exporter.metric("rollcall_consumers", state="waiting")

    wait_for(lambda: waiting() == 1)
    # Kubernetes removes nothing else until the pods have gone.
    containers = [{"name": "app", "image": "app"}]
    metadata = {"name": "slow", "finalizers": ["example.com/hold"]}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": containers},
    }
    ending.ns.create(pod)

    cluster.delete("Namespace", ending.ns.name)

    wait_for(lambda: waiting() == 0)
    ending.web.annotate({"rollcall/freeze": None})
    ending.post_by_hand(pair.handler)
    pair.barrier(other, kinds=["configmap"])
    assert ending.web.rolls == 0
    assert "is being deleted" in launch.command("status", "-n", ending.ns).stderr
