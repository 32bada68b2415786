"""Workloads of one kind."""

from collections.abc import Iterable

import msgspec

from core.kinds import Kind
from core.workload import Workload, WorkloadKey, project
from exporter.agenda import Agenda
from exporter.decoding import workload_object
from exporter.desk import Desk
from exporter.feeds.base import Arrival, BaseFeed


class WorkloadFeed(BaseFeed[WorkloadKey, Workload]):
    def __init__(self, desk: Desk, namespace: str, kind: Kind) -> None:
        super().__init__(desk, namespace)
        self._kind = kind

    def _known(self, agenda: Agenda) -> Iterable[WorkloadKey]:
        slug, namespace = self._kind.slug, self._namespace
        return (
            k for k in agenda.index.progress if k.kind == slug and namespace in ("", k.namespace)
        )

    def _read(self, item: msgspec.Raw, accept: str) -> tuple[WorkloadKey, str, Workload] | None:
        found = workload_object(self._kind, item)
        namespace = found["metadata"].get("namespace")
        if not namespace or not self._settings.covers(namespace):
            return None
        workload = project(self._kind, found, self._settings)
        return workload.key, workload.version, workload

    def _apply(
        self, agenda: Agenda, identity: WorkloadKey, value: Workload | None, arrival: Arrival
    ) -> None:
        if value:
            agenda.index.put_workload(value, arrival.seen.at, arrival.live_since)
        else:
            agenda.index.remove_workload(identity, arrival.seen.at)
