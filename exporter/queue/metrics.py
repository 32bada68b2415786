"""The exporter's counters, most under Reloader's names so that its dashboards keep working."""

from collections import Counter
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

import prometheus_client as prometheus
from prometheus_client.metrics_core import Metric, UnknownMetricFamily
from prometheus_client.registry import Collector

from core.cloudevents.events import Answer
from core.config.settings import Settings
from core.model import record
from core.model.record import Roll
from core.model.workload import Workload, WorkloadKey
from exporter.queue.workqueue import Announcement

# Reloader's, since a query may name one with `le`.
_QUICK = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)
_OUTCOMES = (record.SUCCEEDED, record.FAILED, record.SUPERSEDED, record.STARTED)
_BUCKETS = {
    "rollcall_change_to_ready_seconds": (2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 14400),
    "reloader_action_latency_seconds": (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
    "reloader_reconcile_duration_seconds": (*_QUICK, 10),
    "reloader_workqueue_latency_seconds": _QUICK,
    "rest_client_request_duration_seconds": (0.001, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30),
}


class _ByNamespace(Collector):
    """Reloader's name does not end in _total, which prometheus_client would add to a counter."""

    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()

    def collect(self) -> Iterator[Metric]:
        family = UnknownMetricFamily(
            "reloader_reload_executed_total_by_namespace",
            "Reloads by namespace.",
            labels=["success", "namespace"],
        )
        for labels, count in list(self.counts.items()):
            family.add_metric(labels, count)
        yield family


class Metrics:
    def __init__(self, settings: Settings, server: str) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        self._settings, self._host = settings, urlsplit(server).netloc.rpartition("@")[2]
        self._by_namespace = _ByNamespace()
        if settings.metrics_count_by_namespace:
            self.registry.register(self._by_namespace)
        counter, histogram = self._counter, self._histogram
        self._reloads = counter("reloader_reload_executed", "Rolls seen, or refused.", "success")
        for success in ("true", "false"):
            self._reloads.labels(success)
        self._actions = counter("reloader_action", "Rolls by kind.", "workload_kind", "result")
        self._action_time = histogram(
            "reloader_action_latency_seconds", "From an event to its roll.", "workload_kind"
        )
        self._reconciles = counter("reloader_reconcile", "Events sent.", "result")
        self._reconcile_time = histogram(
            "reloader_reconcile_duration_seconds", "From an event to its answer.", "result"
        )
        self._queue_time = histogram("reloader_workqueue_latency_seconds", "Wait before sending.")
        self._retries = counter("reloader_retries", "Events sent again.")
        self._errors = counter("reloader_errors", "Errors.", "type")
        self._skipped = counter("reloader_skipped", "Watch events that needed nothing.", "reason")
        source = ("event_type", "resource_type")
        self._received = counter("reloader_events_received", "Watch events of sources.", *source)
        self._processed = counter("reloader_events_processed", "Their fate.", *source, "result")
        self._scanned = counter("reloader_workloads_scanned", "Workloads looked at.", "kind")
        self._matched = counter("reloader_workloads_matched", "Workloads that follow.", "kind")
        self._requests = counter("rest_client_requests", "API requests.", "code", "method", "host")
        self._request_time = histogram(
            "rest_client_request_duration_seconds", "API request time.", "verb", "host"
        )
        self._sent = counter("rollcall_events_sent", "CloudEvents sent.", "type", "result")
        self._rolls = counter("rollcall_rolls", "Rolls by how they ended.", "outcome")
        for outcome in _OUTCOMES:
            self._rolls.labels(outcome)
        self._in_place = counter("rollcall_reloads", "Those that were in place.", "outcome")
        for outcome in _OUTCOMES[:3]:
            self._in_place.labels(outcome)
        self._ready_time = histogram(
            "rollcall_change_to_ready_seconds", "From a change until its new pods were available."
        )

    def request(self, method: str, status: str, seconds: float) -> None:
        self._requests.labels(status, method, self._host).inc()
        self._request_time.labels(method, self._host).observe(seconds)

    def source_event(
        self, change: str, plural: str, followers: Sequence[WorkloadKey] | None
    ) -> None:
        self._received.labels(change, plural).inc()
        self._processed.labels(change, plural, "success" if followers else "skipped").inc()
        if not followers:
            self._skipped.labels(
                "no_data_change" if followers is None else "ignored_or_not_selected"
            ).inc()
        for slug, count in Counter(key.kind for key in followers or ()).items():
            # The index goes straight to the followers, so no other workload is looked at.
            self._scanned.labels(self._kind(slug)).inc(count)
            self._matched.labels(self._kind(slug)).inc(count)

    def rolled(self, workload: Workload, seconds: float | None) -> None:
        self._count_reload(workload.key, success=True)
        if seconds is not None:
            self._action_time.labels(workload.kind.kind).observe(seconds)

    def ended(self, roll: Roll) -> None:
        if roll.outcome in _OUTCOMES:  # whoever may edit a workload may write its record
            self._rolls.labels(roll.outcome).inc()
            if roll.reload:
                self._in_place.labels(roll.outcome).inc()
        if roll.outcome == record.SUCCEEDED and roll.pods:
            ready_at = roll.ended - self._settings.healthy_period
            self._ready_time.observe(max(ready_at - roll.noticed, 0))

    def sent(self, announcement: Announcement, answer: Answer, seconds: float) -> None:
        fate = "accepted" if answer.accepted else "refused" if answer.status else "unreachable"
        self._sent.labels(announcement.event.type, fate).inc()
        result = "success" if answer.accepted else "error"
        self._reconciles.labels(result).inc()
        self._reconcile_time.labels(result).observe(seconds)
        if not answer.accepted:
            self._errors.labels(f"sink_{fate}").inc()
        if not announcement.is_repeat:
            self._queue_time.observe(announcement.waited)
            return
        self._retries.inc()
        # Only in a repeat are the consumers known to be those that failed.
        for key, *_ in announcement.about if fate == "refused" else ():
            self._count_reload(key, success=False)

    def _count_reload(self, key: WorkloadKey, success: bool) -> None:
        self._reloads.labels(str(success).lower()).inc()
        self._actions.labels(self._kind(key.kind), "success" if success else "error").inc()
        if self._settings.metrics_count_by_namespace:
            self._by_namespace.counts[str(success).lower(), key.namespace] += 1

    def _kind(self, slug: str) -> str:
        return self._settings.workload_kinds[slug].kind

    def _counter(self, name: str, description: str, *labels: str) -> prometheus.Counter:
        return prometheus.Counter(name, description, labels, registry=self.registry)

    def _histogram(self, name: str, description: str, *labels: str) -> prometheus.Histogram:
        return prometheus.Histogram(
            name, description, labels, registry=self.registry, buckets=_BUCKETS[name]
        )
