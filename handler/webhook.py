"""--webhook-url: Reloader's mode in which a change calls a URL and restarts nothing.

There is no record to acknowledge a call, so each change is told at least once.
"""

import threading
from collections import deque

from core import kinds
from core.settings import Settings
from core.sources import SourceRef, Traits
from core.workload import WorkloadKey
from handler.outbox import poster
from handler.outcome import Outcome
from handler.reader import Reader
from handler.receive import Task

_BODY = b'{"webhook":"update successful"}'
_MOST_REMEMBERED = 1000


class Webhook:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._post = poster(settings.webhook_url)
        self._lock = threading.Lock()
        self._told: deque[tuple[SourceRef, str]] = deque(maxlen=_MOST_REMEMBERED)

    def call(self, task: Task, reader: Reader, dry_run: bool) -> list[Outcome]:
        ref, settings = task.source, self._settings
        if ref is None:
            return []
        key = WorkloadKey(ref.namespace, ref.kind, ref.name)
        if not settings.calls_webhook_on(task.verb):
            return [Outcome.plain(key, "skipped", f"the webhook is not for sources {task.verb}")]
        if ref.kind not in settings.source_kinds or not reader.namespace(ref.namespace).selected:
            return [Outcome.plain(key, "skipped", "the source is out of scope")]
        source = reader.source(ref)
        if source is None and task.verb != "deleted":
            return [Outcome.plain(key, "skipped", "the source does not exist")]
        if source and source.traits & (Traits.IGNORE | Traits.UNSELECTED):
            return [Outcome.plain(key, "skipped", "the source is ignored or not selected")]
        told = (ref, source.version if source and ref.kind != kinds.PROVIDER_CLASS else task.id)
        with self._lock:
            if told in self._told:
                return [Outcome.plain(key, "unchanged", "the webhook was told of this version")]
            if not dry_run:
                if cause := self._post(_BODY, "application/json"):
                    return [Outcome.plain(key, "failed", f"the webhook failed: {cause}")]
                self._told.append(told)
        return [Outcome.plain(key, "notified", f"the source was {task.verb}; the webhook is told")]
