from contextlib import closing

import pytest

from core.config.settings import Settings
from core.kube.api import Api
from handler.app import create_app
from tests.support.launcher import Launcher
from tests.support.namespace import Namespace


@pytest.fixture(scope="session")
def open_ns(cluster):
    with closing(Namespace(cluster)) as namespace:
        yield namespace


@pytest.fixture(scope="session")
def open_handler(cluster, open_ns):
    """A handler that checks no token. With no exporter, only what a test posts has an effect."""
    with closing(Launcher(cluster, forks=True)) as launch:
        yield launch.handler(open_ns, "--log-level=debug", in_pod=True)


@pytest.fixture
def in_process(cluster, ns):
    """Gives a test client of the handler's app, on the real API server, for given settings."""
    kubeconfig = cluster.directory / cluster.unique("kubeconfig")
    cluster.write_kubeconfig(kubeconfig, cluster.token, namespace=ns.name)

    def client(**options):
        settings = Settings(kubeconfig=str(kubeconfig), namespaces=(ns.name,), **options)
        return create_app(settings, Api.connect(settings), is_private=True).test_client()

    return client
