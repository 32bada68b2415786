"""Does all that one event asks for.

It finds the workloads, brings each up to date on its namespace's threads, and reports only when all
are patched, so that no roll waits for another's Event or alert. One that fails becomes a result
like any other, and never stops the rest.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from core.base.errors import RollcallError
from core.base.logs import fields, log
from core.cloudevents import events
from core.cloudevents.events import Hint
from core.config.settings import Settings
from core.kube.api import Api
from core.model.workload import WorkloadKey
from handler import targets
from handler.apply.slots import Slots
from handler.apply.stores import Stores
from handler.apply.undo import Undoer
from handler.http.receive import Task
from handler.lanes import Lanes
from handler.read.keyring import Keyring
from handler.read.lists import Lists
from handler.read.peers import Peers
from handler.read.reader import Reader
from handler.read.scope import Scope
from handler.reconcile import Reconciler
from handler.report.reporter import Reporter, makes_events
from handler.report.result import Result, failure
from handler.report.webhook import Webhook
from handler.targets import Target

_BURST_SECONDS = 1
_REPEAT = "an earlier copy of this event is being handled"
_CLOSE_SECONDS = 5


class Processor:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self.keyring = Keyring(api)
        self._scope = Scope(api, settings)
        self._reporter = Reporter(api, settings)
        self._webhook = Webhook(settings) if settings.webhook_url else None
        limit = settings.max_concurrent_rollouts
        slots = Slots(api, limit, self._reporter.report_stuck, settings.max_failed_rollouts)
        self._slots = slots if limit or settings.max_failed_rollouts else None
        self._peers, self._lists = Peers(), Lists(api)
        self._stores = Stores(api, settings)
        self._lanes = Lanes(settings.concurrency)
        self._under_way = _UnderWay()

    def process(self, task: Task, dry_run: bool) -> list[Result]:
        reader = Reader(self._api, self._settings, self.keyring, self._scope, dry_run, self._lists)
        if task.type == events.WAKE:
            self.keyring.for_seals(create=False)  # which also opens a connection
        if self._webhook:
            results = self._webhook.call(task, reader, dry_run)
        else:
            updated = task.source if task.verb == "updated" else None
            undoer = Undoer(self._stores, functools.partial(self._reporter.report_news, task=task))
            reconciler = Reconciler(self._slots, dry_run, updated, self._peers, undoer=undoer)
            with self._under_way.without_repeats(task, dry_run) as (fresh, repeats):
                self._read_ahead(fresh, reader)
                found = targets.find(fresh, reader, self._scope, self._lanes)
                results = self._lanes.each(
                    lambda one: _settle(reconciler, reader, one),
                    ((one.key.namespace, one) for one in found),
                )
            results += (Result.plain(key, "superseded", _REPEAT) for key in repeats)
        if (
            task.is_conditional
            and sum(result.decision.action == "rolled" for result in results) > 1
        ):
            self._under_way.wait_for_others(task.namespace)
        report = functools.partial(self._reporter.report, task=task, dry_run=dry_run)
        # Only Events wait for the namespace's threads. Behind a long run of adoptions the answer
        # would be so late that the exporter posts again.
        with_events = []
        for result in results:
            if makes_events(result):
                with_events.append((result.key.namespace, result))
            else:
                report(result)
        self._lanes.each(report, with_events, last=True)
        self._reporter.flush()
        return results

    def close(self) -> None:
        self._stores.close(_CLOSE_SECONDS)
        self._reporter.close()

    def _read_ahead(self, task: Task, reader: Reader) -> None:
        """Saves a round trip by reading the source at the same time as the workloads.

        A source must normally be read after them (see `reader`). Here it need not be, since each is
        acted on only if it has not changed since before the event was sent.
        """
        ref, settings = task.source, self._settings
        in_scope = ref and ref.kind in settings.source_kinds and settings.covers(ref.namespace)
        if ref and in_scope and task.is_conditional:
            self._lanes.submit(ref.namespace, reader.source, ref)  # the reader keeps the result


class _UnderWay:
    """The hints that are being handled now.

    The exporter repeats an event while a namespace is slow. Handling the copies too would make that
    namespace slower still.
    """

    def __init__(self) -> None:
        self._lock = threading.Condition()
        self._hints: dict[WorkloadKey, Hint] = {}

    @contextlib.contextmanager
    def without_repeats(
        self, task: Task, dry_run: bool
    ) -> Iterator[tuple[Task, list[WorkloadKey]]]:
        """Splits off the workloads for which another event with the same hint is under way."""
        if dry_run or not (task.hints and task.is_conditional):
            yield task, []
            return
        with self._lock:
            fresh = {k: hint for k, hint in task.hints.items() if not self._has(k, hint)}
            self._hints |= fresh
        try:
            yield replace(task, hints=fresh), [key for key in task.hints if key not in fresh]
        finally:
            with self._lock:
                for key, hint in fresh.items():
                    if self._hints.get(key) is hint:
                        del self._hints[key]
                self._lock.notify_all()

    def _has(self, key: WorkloadKey, hint: Hint) -> bool:
        """The ages are left out of the comparison, since they grow between two copies."""
        known = self._hints.get(key)
        return known is not None and hint == structs.replace(
            known, steady_for=hint.steady_for, resumed_for=hint.resumed_for
        )

    def wait_for_others(self, namespace: str) -> None:
        """A burst is several events, and the rolls of all go before the Events of any."""
        with self._lock:
            self._lock.wait_for(
                lambda: all(key.namespace != namespace for key in self._hints), _BURST_SECONDS
            )


def _settle(reconciler: Reconciler, reader: Reader, target: Target | Result) -> Result:
    if isinstance(target, Result):
        return target
    workload = target.live.workload
    try:
        return reconciler.run(reader, target.live, target.hint)
    except RollcallError as error:
        return failure(workload.key, error, workload)
    except Exception as error:
        log.exception("unexpected error", extra=fields(workload=workload.key))
        cause = RollcallError(f"unexpected {type(error).__name__}; see the handler's log")
        return failure(workload.key, cause, workload)
