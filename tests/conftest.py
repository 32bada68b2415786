"""Tests run against a real etcd, API server and controller manager, one set for each worker.

    from tests.support.manifests import AUTO

    def test_an_edit_rolls_only_its_consumer(ns, launch):
        config = ns.configmap("config", {"key": "old"})
        web = ns.deployment("web", uses=[config], annotations=AUTO)
        other = ns.statefulset("other", uses=[ns.secret().use("volume")], annotations=AUTO)
        pair = launch.pair(ns, "--reload-strategy=annotations")  # handler + exporter
        web.wait_recorded()

        config.edit({"key": "new"})

        web.wait_rolls(1)  # pod-template changes, counted by a watch
        pair.barrier()  # before asserting that something did not happen
        assert other.rolls == 0

Fixture     In tests/support
cluster     cluster.py: the administrator's client, kubectl, helm, CRDs, tokens
ns          namespace.py builds sources and workloads (manifests.py) and gives handles (objects.py)
make_ns     more namespaces: make_ns(labels={...})
launch      launcher.py starts a pair, handler, exporter, run or command; see also programs.py
pair        launch.pair(ns)
kubelet     kubelet.py: makes the pods of `ns` Ready; workloads have none without replicas=N
receiver    receiver.py: records HTTP requests

A pair costs half a second: share one in a file through `module_ns` and `module_launch`. Wait
with `wait_for` (waiting.py), never with a sleep. A failed test shows its programs' logs. A test
that needs other API server flags or an audit log uses its own `with ThriftyCluster(...)`.
Custom kinds get schemaless stand-in CRDs, or the real ones from the folder $ROLLCALL_TEST_CRDS.
"""

import os
import tempfile
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.cluster import ThriftyCluster  # noqa: E402
from tests.support.kubelet import Kubelet  # noqa: E402
from tests.support.launcher import Launcher  # noqa: E402
from tests.support.namespace import Namespace  # noqa: E402
from tests.support.receiver import Receiver  # noqa: E402

_launchers = []


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="only tests that need no control plane")


def pytest_collection_modifyitems(config, items):
    slow = [i for i in items if "cluster" in i.fixturenames or i.get_closest_marker("slow")]
    if config.getoption("fast"):
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]
    elif hasattr(config, "workerinput"):
        # The files that take longest go first, so that no worker is left with one at the end.
        weights = Counter(path for path, _ in {(i.path, i.originalname) for i in slow})
        items.sort(key=lambda item: (-weights[item.path], item.path))


def pytest_configure(config):
    # Not even a mistaken test may find the developer's own cluster.
    os.environ["KUBECONFIG"] = os.devnull
    os.environ.pop("KUBERNETES_SERVICE_HOST", None)
    if config.getoption("fast") and not hasattr(config, "workerinput"):
        os.environ["KUBEBUILDER_ASSETS"] = _without_control_plane(config)


def _without_control_plane(config):
    """A folder of programs that comes first, in the tests and in whatever they start."""
    folder = tempfile.TemporaryDirectory(prefix="rollcall-fast-")
    config.add_cleanup(folder.cleanup)
    for name in ("etcd", "kube-apiserver", "kube-controller-manager"):
        program = Path(folder.name, name)
        program.write_text(
            "#!/bin/sh\necho 'With --fast nothing may start a control plane."
            " Use the `cluster` fixture, or mark the test `slow`.'\nexit 1\n"
        )
        program.chmod(0o755)
    own = os.environ.get("KUBEBUILDER_ASSETS")
    return os.pathsep.join(filter(None, (folder.name, own)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for program in (program for launcher in _launchers for program in launcher.programs):
            tail = "\n".join(program.log.splitlines()[-60:])
            report.sections.append((f"log of {program.name}", tail))
    return report


@pytest.fixture(scope="session")
def cluster():
    with ThriftyCluster() as cluster:
        yield cluster


def _namespace(cluster):
    with closing(Namespace(cluster)) as namespace:
        yield namespace


def _launcher(cluster):
    with closing(Launcher(cluster, forks=True)) as launcher:
        _launchers.append(launcher)
        yield launcher
        _launchers.remove(launcher)


ns = pytest.fixture(_namespace, name="ns")
launch = pytest.fixture(_launcher, name="launch")
module_ns = pytest.fixture(_namespace, name="module_ns", scope="module")
module_launch = pytest.fixture(_launcher, name="module_launch", scope="module")


@pytest.fixture
def make_ns(cluster):
    with ExitStack() as stack:
        yield lambda name=None, **metadata: stack.enter_context(
            closing(Namespace(cluster, name, **metadata))
        )


@pytest.fixture
def pair(ns, launch):
    return launch.pair(ns)


@pytest.fixture
def kubelet(ns):
    with closing(Kubelet(ns)) as kubelet:
        yield kubelet


@pytest.fixture
def receiver():
    with closing(Receiver()) as receiver:
        yield receiver
