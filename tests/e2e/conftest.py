"""Tests with real pods, on a complete cluster that the user names: `make e2e CONTEXT=<name>`.

    def test_an_edit_reaches_the_pods(ns):  # runs once for each mode
        config = ns.configmap(data={"CONTENT": "old"})
        web = ns.app(config)                # is running, and Rollcall has seen it
        config.edit({"CONTENT": "new"})
        web.wait_running("new")             # what each pod started with
        assert web.rolls == 1

Fixture     Gives
release     a shared installation in each mode; `standalone` and `knative` are one of them
ns          a namespace that `release` covers (apps.py); any release makes one by `namespace()`
install     an installation of the test's own: install("standalone", {"rollcall": {...}})
timed       timed("what happened", since) prints a duration after the run, and asserts nothing

A release runs commands too: release.rollcall("status", "-n", ns).stdout, release.wait(config).

The tests mostly wait for pods, so several run at once, each worker with releases of its own.
`--mode=standalone` selects those that need no Knative, and `--mode=knative` the others.
"""

import os
import time
from contextlib import ExitStack, closing

import pytest

from tests.e2e.cluster import NamedCluster
from tests.e2e.releases import MODES, Release

_TEST_SECONDS = 600


def pytest_addoption(parser):
    group = parser.getgroup("e2e", "tests on a complete cluster; see `make e2e`")
    # Read now, as tests/conftest.py hides it before the tests run.
    group.addoption("--kubeconfig", default=os.environ.get("KUBECONFIG", ""))
    for name in ("context", "image", "app-image", "curl-image", "previous", "previous-image"):
        group.addoption(f"--{name}", default="")
    for name in ("nginx-image", "redis-image"):
        group.addoption(f"--{name}", default="")
    group.addoption("--mode", choices=MODES, help="only the tests of that mode")


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    # A worker starts after the variable has been hidden.
    node.workerinput["kubeconfig"] = node.config.option.kubeconfig


def pytest_configure(config):
    if "kubeconfig" in getattr(config, "workerinput", ()):
        config.option.kubeconfig = config.workerinput["kubeconfig"]


def pytest_ignore_collect(config):
    return None if config.getoption("context") else True


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.timeout(_TEST_SECONDS))


def _mode_of(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return "knative" if "knative" in (*item.fixturenames, *parameters) else "standalone"


def pytest_collection_modifyitems(config, items):
    if mode := config.getoption("mode", None):
        config.hook.pytest_deselected(items=[item for item in items if _mode_of(item) != mode])
        items[:] = [item for item in items if _mode_of(item) == mode]


def pytest_terminal_summary(terminalreporter):
    for report in (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")):
        if timing := dict(getattr(report, "user_properties", ())).get("e2e-timing"):
            terminalreporter.write_line(f"{report.head_line}: {timing}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections += [(f"logs in {one.home}", one.logs()) for one in Release.open]
    return report


@pytest.fixture(scope="session")
def cluster(pytestconfig):
    with NamedCluster(pytestconfig.option) as cluster:
        yield cluster


def _release(cluster, mode):
    if mode == "knative" and not cluster.has_knative:
        pytest.skip("this cluster has no Knative Serving and Eventing")
    return closing(Release(cluster, mode))


def _shared(cluster, mode):
    allowed = {
        "allowEviction": True,
        "allowUndo": True,
        "allowReload": True,
        "knativeServices": cluster.has_knative,
    }
    with _release(cluster, mode) as release:
        yield release.install({"rollcall": allowed})


@pytest.fixture(scope="session")
def standalone(cluster):
    yield from _shared(cluster, "standalone")


@pytest.fixture(scope="session")
def knative(cluster):
    yield from _shared(cluster, "knative")


@pytest.fixture(params=MODES)
def release(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def ns(release):
    return release.namespace()


@pytest.fixture
def new_release(cluster):
    """Makes a Release with nothing installed yet."""
    with ExitStack() as stack:
        yield lambda mode: stack.enter_context(_release(cluster, mode))


@pytest.fixture
def install(new_release):
    return lambda mode, values=None: new_release(mode).install(values)


@pytest.fixture
def timed(record_property):
    def timed(what, since):
        record_property("e2e-timing", f"{time.time() - since:.1f} s {what}")

    return timed


@pytest.fixture(autouse=True)
def _delete_the_tests_namespaces():
    yield
    for release in Release.open:
        release.delete_namespaces()
