"""The exporter's gauges, worked out from the work queue at each scrape."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from core.pacing import expiry
from core.pacing.outcomes import has_failed
from core.pacing.state import STATES
from exporter.queue.shared import SharedState, steady_time
from exporter.watching.reflectors import Reflectors


class Gauges(Collector):
    def __init__(
        self, shared: SharedState, reflectors: Reflectors, is_leader: Callable[[], bool]
    ) -> None:
        self._shared, self._reflectors, self._is_leader = shared, reflectors, is_leader

    def collect(self) -> Iterator[Metric]:
        with self._shared.reading() as queue:
            states = [(key, state.name) for key, state in queue.states()]
            sources = {
                (kind,): queue.index.count(kind) for kind in self._shared.settings.source_kinds
            }
            opened, halted = queue.opened, list(queue.staged.halted())
            undos, undone = queue.index.undos, queue.index.undone()
            consumers = queue.index.consumers.values()
            failed = sum(has_failed(one.workload, one.record) for one in consumers if one.following)
            certificates = {
                (*one.workload.key, served.label, str(served.is_renewed).lower()): served.expires
                for one in consumers
                for served in expiry.served(one.record if one.following else None)
            }
            plain = [
                ("rollcall_unsettled_consumers", "Consumers being announced.", queue.unsettled),
                (
                    "rollcall_failing_consumers",
                    "Announced often, to no effect.",
                    len(queue.failing()),
                ),
                (
                    "rollcall_oldest_unsettled_seconds",
                    "Age of the oldest.",
                    queue.oldest(steady_time()),
                ),
                ("rollcall_failed_rolls", "Workloads whose last roll has failed.", failed),
                ("rollcall_leader", "1 while this exporter may send.", self._is_leader()),
                ("reloader_workqueue_depth", "Things to announce.", len(queue)),
            ]
        yield from (GaugeMetricFamily(name, text, value) for name, text, value in plain)
        yield GaugeMetricFamily(
            "rollcall_unread_sources",
            "Listed sources that may yet be read for a fingerprint.",
            self._shared.count_unprimed(),
        )
        yield CounterMetricFamily(
            "reloader_workqueue_adds", "Things that became unsettled.", opened
        )
        counts = Counter(state for _, state in states)
        yield _family(
            "rollcall_consumers", "Consumers.", ["state"], {(s,): counts[s] for s in STATES}
        )
        yield _family(
            "rollcall_consumer_state",
            "1 for each consumer that is not current.",
            ["namespace", "kind", "name", "state"],
            {(*key, state): 1 for key, state in states if state != "current"},
        )
        yield _family(
            "rollcall_halted_source",
            "1 for each source whose change is halted.",
            ["namespace", "kind", "name"],
            {(ref.namespace, ref.kind, ref.name): 1 for ref in halted},
        )
        yield CounterMetricFamily("rollcall_undos", "Changes that Rollcall has undone.", undos)
        yield _family(
            "rollcall_undone_source",
            "1 for each ConfigMap whose last change Rollcall has undone.",
            ["namespace", "kind", "name"],
            {(ref.namespace, ref.kind, ref.name): 1 for ref in undone},
        )
        yield _family(
            "rollcall_certificate_expiry_timestamp_seconds",
            "When the pods' certificate expires, and whether its Secret has a newer one.",
            ["namespace", "kind", "name", "source", "renewed"],
            certificates,
        )
        yield _family("rollcall_sources", "Sources in scope.", ["kind"], sources)
        up: dict[tuple[str, ...], float] = {}
        for watch in self._reflectors.all:
            if not (watch.resource.optional and watch.refusal):
                labels = (watch.resource.plural, watch.namespace)
                up[labels] = min(up.get(labels, 1), watch.up)
        yield _family("rollcall_watch_up", "1 while a watch works.", ["resource", "namespace"], up)


def _family(
    name: str, text: str, labels: list[str], values: Mapping[Any, float]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, text, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family
