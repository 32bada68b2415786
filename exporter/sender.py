"""Takes events from the queue, signs them and posts them.

The handler makes the key when it first writes a record, so the first events of a new installation
go unsigned. The handler drops what those say of consumers. The sender therefore looks for the key
after each, and once it is there the queue announces again whatever is still unsettled.
"""

import math
import threading
import time
from collections.abc import Callable

from core.base.errors import RollcallError
from core.base.logs import fields, log
from core.cloudevents import events
from core.cloudevents.events import Answer, Event
from core.cloudevents.sink import Sink
from core.kube.api import Api
from core.model import key_secret
from core.model.digests import Key
from exporter.delivery import Delivery
from exporter.queue.shared import SharedState
from exporter.queue.workqueue import Announcement

# A Broker holds a post for 30 s when a pod behind it has gone. The first wait allows a cold start.
_REPEAT_AFTER = (5, 10, 20)
_KEY_SECONDS = 60
# An event that had no effect may have been signed with a key that the handler no longer has.
_KEY_SECONDS_FOR_A_REPEAT = 1
_READ_SECONDS = 2


class SigningKey:
    """The exporter's copy of the key. It is read only around events, so idling costs nothing."""

    def __init__(self, api: Api, on_change: Callable[[bool], None]) -> None:
        """`on_change` is told whether the Secret now holds a key."""
        self._api, self._on_change = api.hurried(_READ_SECONDS), on_change
        self._namespace = api.own_namespace
        self._lock = threading.Lock()
        self._key: Key | None = None
        self.is_stored = False
        self._read_at = -math.inf
        self._problem = ""

    def get(self, max_age: float) -> Key | None:
        """An absent Secret is looked for at every call.

        After an error or a deletion this is the last key, which a running handler still accepts.
        """
        oldest = time.monotonic() - (max_age if self.is_stored or self._problem else 0)
        with self._lock:
            if self._read_at < oldest:
                self._read()
                self._read_at = time.monotonic()
            return self._key

    def _read(self) -> None:
        try:
            found = self._api.get(key_secret.RESOURCE, self._namespace, key_secret.NAME)
            key = key_secret.key_in(found) if found else None
        except RollcallError as error:
            if self._problem != str(error):
                log.warning("cannot read the key that events are signed with: %s", error)
            self._problem = str(error)
            return
        self._problem = ""
        if key != (self._key if self.is_stored else None):
            self._key, self.is_stored = key or self._key, key is not None
            self._on_change(self.is_stored)


class Sender:
    def __init__(self, api: Api, shared: SharedState, sink: Sink) -> None:
        self._shared, self._sink = shared, sink
        self._key = SigningKey(api, self._note_key)
        self.delivery = Delivery(api, shared.settings)

    def prepare(self) -> None:
        """Tells the queue, before it makes the first event, whether events will be signed."""
        self._note_key(self._key.get(_KEY_SECONDS) is not None)

    def run(self) -> None:
        """Several threads run this, until the queue is closed."""
        while announcement := self._shared.take():
            self._send(announcement)

    def _send(self, announcement: Announcement) -> None:
        shared, event = self._shared, announcement.event
        key = self._key.get(_KEY_SECONDS_FOR_A_REPEAT if announcement.is_repeat else _KEY_SECONDS)
        # A copy rolls nothing twice, but it would call a webhook or a subscriber twice.
        only_once = announcement.notice or shared.settings.webhook_url
        started = time.monotonic()
        answer = self._sink.send(event, repeat_after=() if only_once else _REPEAT_AFTER, key=key)
        shared.metrics.sent(announcement, answer, time.monotonic() - started)
        about = fields(
            type=event.type, subject=event.subject, id=answer.event_id, status=answer.status
        )
        if answer.accepted:
            log.info("event sent", extra=about)
        else:
            log.warning("event not delivered, will be sent again: %s", answer.cause, extra=about)
        if announcement.is_repeat and self._refuses_everything(event, answer):
            answer = answer._replace(status=0)
        self.delivery.note(answer)
        shared.answered(announcement, answer)
        if not self._key.is_stored:
            self._key.get(_KEY_SECONDS)

    def _refuses_everything(self, event: Event, answer: Answer) -> bool:
        """Whether the refusal is the sink's trouble, which must not lengthen the back-off.

        A Broker answers 500 both when the handler is down and when one workload fails. Only in the
        first case does it also refuse an event that asks for nothing.
        """
        if answer.accepted or not answer.status:
            return False
        return not self._sink.send(Event(events.WAKE, event.subject.partition("/")[0])).accepted

    def _note_key(self, is_signed: bool) -> None:
        with self._shared.updating() as queue:
            queue.note_key(is_signed)
