"""Does all that one event asks for. One failing workload never stops the others."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from core.api import Api
from core.errors import RollcallError
from core.logs import fields, log
from core.settings import Settings
from handler import targets
from handler.keyring import Keyring
from handler.outcome import Outcome, failure
from handler.reader import Reader
from handler.receive import Task
from handler.reconcile import Reconciler
from handler.scope import Scope
from handler.slots import Slots
from handler.targets import Target
from handler.tell import Teller
from handler.webhook import Webhook

T = TypeVar("T")
R = TypeVar("R")


class Processor:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self._keyring = Keyring(api)
        self._scope = Scope(api, settings)
        self._teller = Teller(api, settings)
        self._webhook = Webhook(settings) if settings.webhook_url else None
        limit = settings.max_concurrent_rollouts
        self._slots = Slots(api, limit, self._teller.tell_stuck) if limit else None
        self._pool = ThreadPoolExecutor(settings.concurrency, "work")

    def process(self, task: Task, dry_run: bool) -> list[Outcome]:
        reader = Reader(self._api, self._settings, self._keyring, self._scope, dry_run)
        if self._webhook:
            outcomes = self._webhook.call(task, reader, dry_run)
        else:
            updated = task.source if task.verb == "updated" else None
            reconciler = Reconciler(self._slots, dry_run, updated)
            self._read_ahead(task, reader)
            found = targets.find(task, reader, self._scope, self._each)
            outcomes = list(self._each(lambda one: _settle(reconciler, reader, one), found))
        # Only now, so that no roll waits for another's Event.
        list(self._each(lambda outcome: self._teller.tell(outcome, task, dry_run), outcomes))
        self._teller.flush()
        return outcomes

    def close(self) -> None:
        self._teller.close()

    def _read_ahead(self, task: Task, reader: Reader) -> None:
        """Reads the source while the workloads are being read, which is normally too early.

        Here each is acted on only if it is still as the exporter saw it before it sent the event.
        """
        ref, settings = task.source, self._settings
        vouched = task.hints and all(hint.state for hint in task.hints.values())
        if ref and vouched and ref.kind in settings.source_kinds and settings.covers(ref.namespace):
            self._pool.submit(reader.source, ref)  # the reader keeps the result, or the error

    def _each(self, work: Callable[[T], R], items: list[T]) -> Iterable[R]:
        return self._pool.map(work, items) if len(items) > 1 else map(work, items)


def _settle(reconciler: Reconciler, reader: Reader, target: Target | Outcome) -> Outcome:
    if isinstance(target, Outcome):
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
