"""The handler's logic in this process, on the real API server, with a hook on each write."""

from contextlib import closing
from unittest import mock

from core.config.settings import Settings
from core.kube import credentials
from core.kube.api import Api
from core.model.workload import WorkloadKey
from handler.apply import jobs
from handler.http.receive import Task
from handler.process import Processor
from tests.support.launcher import HOME
from tests.support.waiting import TIMEOUT


class Died(BaseException):
    """Like SIGKILL, nothing catches it."""


class _HookedApi(Api):
    def request(self, method, path, query=None, *args, **options):
        if method != "GET" and not path.endswith(("/events", "/secrets")):
            self.writes += 1
            self.before_write(self.writes)
        return super().request(method, path, query, *args, **options)


class SteppedHandler:
    def __init__(self, launch, **settings):
        self._settings = Settings(**settings)
        kubeconfig = launch.cluster.kubeconfig_for(launch.accounts().handler, HOME)
        self._credentials = credentials.load(str(kubeconfig))

    def look_at(self, workload, before_write=lambda number: None):
        """Handles one event, and gives the report. Writes count from 1, dry runs included."""
        api = _HookedApi(lambda: self._credentials)
        api.writes, api.before_write, api.own_namespace = 0, before_write, HOME
        task = Task("test", "test", workload=WorkloadKey(*workload.subject.split("/")))
        with (
            # No exporter asks again here if Kubernetes is slow to remove a Job.
            mock.patch.object(jobs, "_DELETION_SECONDS", TIMEOUT),
            closing(Processor(api, self._settings)) as processor,
        ):
            (outcome,) = processor.process(task, dry_run=False)
        return outcome.report()

    def dies_before(self, write, workload):
        """False if it finished in fewer writes."""

        def die(number):
            if number == write:
                raise Died

        try:
            self.look_at(workload, die)
        except Died:
            return True
        return False
