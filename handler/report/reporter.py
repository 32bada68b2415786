"""Tells people what happened: the log, Kubernetes Events, alerts and result events."""

import logging
import os
import threading
from collections import OrderedDict
from collections.abc import Hashable

from core.base.errors import RollcallError
from core.base.logs import fields, log
from core.cloudevents import events
from core.cloudevents.events import Event
from core.cloudevents.sink import Sink, check_url
from core.config.settings import UNDO, Settings
from core.kube.api import Api
from core.kube.kinds import Json
from core.model.record import Record
from core.model.sources import SourceRef
from core.model.workload import Workload, WorkloadKey
from core.pacing import undoing
from handler.apply.kept import News
from handler.http.receive import Task
from handler.plan.decision import Halted
from handler.report import alerts, endings, kube_events, undos
from handler.report.alerter import Alerter
from handler.report.alerts import Alert
from handler.report.kube_events import KubeEvent
from handler.report.outbox import Outbox
from handler.report.result import Result

_LEVELS = {"failed": logging.ERROR} | dict.fromkeys(
    ("unchanged", "superseded", "skipped"), logging.DEBUG
)
# Enough for a receiver nearby, so that its post is done before the answer. The rest go on in the
# background, and at shutdown.
_FLUSH_SECONDS = 0.25
_CLOSE_SECONDS = 10
_MOST_REMEMBERED = 20_000


class Reporter:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self._alerts, self._results = Alerter(settings), Outbox("a result event")
        self._sink = _results_sink(settings) if settings.emit_results else None
        self._said: OrderedDict[int, None] = OrderedDict()
        self._saying = threading.Lock()

    def report(self, result: Result, task: Task, dry_run: bool) -> None:
        decision, workload = result.decision, result.workload
        if dry_run and not self._is_news_in_shadow(result):
            return
        about = fields(workload=str(result.key), action=decision.action, event=task.id)
        for notice in decision.notices:
            log.warning("%s", notice.message, extra=about)
        level = _LEVELS.get(decision.action, logging.INFO)
        message = f"dry run: would have {decision.action}" if dry_run else decision.action
        log.log(level, message, extra=fields(**about["fields"], reason=decision.reason))
        if dry_run:
            return
        if workload:
            if decision.changes and decision.action != "deferred":
                self._alerts.put(alerts.of_change(workload, decision))
            for event in kube_events.events_for(workload, decision):
                kube_events.create(self._api, workload, event)
            self._report_endings(result, workload, task)
        if decision.action in ("rolled", "notified", "failed") or decision.hold:
            self._emit(decision.action, str(result.key), result.report(), task)
        for roll in decision.ended:
            if name := endings.RESULT_TYPES.get(roll.outcome):
                data = {"workload": str(result.key), "roll": endings.roll_report(roll)}
                self._emit(name, str(result.key), data, task)

    def report_news(self, news: News, task: Task) -> None:
        """Several handlers may bring the same. The Event's name settles who is first."""
        if not kube_events.create_for_news(self._api, news):
            return
        ref, message = news.source, undos.message(news)
        subject = f"{ref.namespace}/{ref.kind}/{ref.name}"
        log.warning("%s", message, extra=fields(source=subject))
        if news.halt:
            name = undos.RESULT_TYPES[news.reason]
            self._alert_of_source(name, ref, news.halt.workload, message)
            self._emit(name, subject, undos.report(news), task)

    def report_stuck(self, workload: Workload) -> None:
        message = "its rollout is past its progress deadline, and no longer holds up others"
        log.warning(message, extra=fields(workload=str(workload.key)))
        event = KubeEvent("Warning", "RolloutStuck", message, workload.state_id)
        kube_events.create(self._api, workload, event)

    def flush(self) -> None:
        for outbox in (self._alerts, self._results):
            outbox.flush(_FLUSH_SECONDS)

    def close(self) -> None:
        for outbox in (self._alerts, self._results):
            outbox.flush(_CLOSE_SECONDS, even_if_slow=True)

    def _report_endings(self, result: Result, workload: Workload, task: Task) -> None:
        """Under `on-failure: undo` one alert says what failed, and whether it was undone."""
        key, written = workload.key, result.decision.record
        unanswered = undoing.unanswered_failure(written)
        for roll in filter(endings.is_first_failure, result.decision.ended):
            message = endings.failure_message(key, roll)
            log.warning("%s", message, extra=fields(workload=str(key), roll=roll.id))
            source = SourceRef.from_label(next(iter(roll.sources), ""), key.namespace)
            is_unanswered = unanswered and unanswered.id == roll.id
            if not (is_unanswered and any(_may_be_undone(written, one) for one in roll.sources)):
                self._alerts.put(alerts.warning(workload, source, "failed", message))
        for halted in result.decision.halted:
            # Every consumer that waits records the halt. The Event's name settles who is first.
            if self._is_news(halted) and kube_events.create_for_halt(self._api, halted):
                is_told = _may_be_undone(written, halted.source.label(key.namespace))
                self._report_halt(halted, task, with_alert=not is_told)

    def _alert_of_source(self, action: str, ref: SourceRef, workload: str, message: str) -> None:
        key = WorkloadKey.parse(workload, self._settings) or WorkloadKey("", "", "")
        kind = self._settings.workload_kinds.get(key.kind)
        kind_name = kind.kind if kind else ""
        self._alerts.put(Alert(action, key.namespace, kind_name, key.name, ref, text=message))

    def _report_halt(self, halted: Halted, task: Task, with_alert: bool) -> None:
        ref, halt, message = halted.source, halted.halt, endings.halt_message(halted)
        log.warning("%s", message, extra=fields(workload=halt.workload, roll=halt.roll))
        if with_alert:
            self._alert_of_source("halted", ref, halt.workload, message)
        roll = {"id": halt.roll, "cause": halt.cause}
        data = {"source": f"{ref.kind}/{ref.name}", "workload": halt.workload, "roll": roll}
        self._emit("halted", f"{ref.namespace}/{ref.kind}/{ref.name}", data, task)

    def _emit(self, name: str, subject: str, data: Json, task: Task) -> None:
        if sink := self._sink:
            event = Event(events.RESULT + name, subject, data | {"cause": task.id})
            self._results.put(lambda: sink.send(event, task.trace).cause)

    def _is_news_in_shadow(self, result: Result) -> bool:
        """With no record to show that it was said, a repeated event would say it again."""
        if not self._settings.dry_run:
            return False  # one request's dry run is answered in its report
        written = result.decision.record
        versions = tuple(entry.version for entry in written.sources.values()) if written else ()
        return self._is_news((result.key, result.decision.action, result.decision.reason, versions))

    def _is_news(self, what: Hashable) -> bool:
        with self._saying:
            if hash(what) in self._said:
                return False
            self._said[hash(what)] = None
            if len(self._said) > _MOST_REMEMBERED:
                self._said.popitem(last=False)
            return True


def makes_events(result: Result) -> bool:
    """Whether its report takes requests to the API server."""
    workload, decision = result.workload, result.decision
    return bool(workload and (decision.halted or any(kube_events.events_for(workload, decision))))


def _may_be_undone(written: Record | None, label: str) -> bool:
    entry = written.sources.get(label) if written else None
    return entry is not None and entry.on_failure == UNDO and not entry.rejected


def _results_sink(settings: Settings) -> Sink:
    try:
        url = check_url(settings.results_sink or os.environ.get("K_SINK", ""))
    except ValueError as error:
        raise RollcallError(f"--emit-results needs --results-sink or K_SINK: {error}") from None
    return Sink(url, "/rollcall/handler", settings.token_file, timeout=10)
