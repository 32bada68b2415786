"""An exporter, a Broker and two handlers.

Each public method is a step that can come at any time; one that cannot happen does nothing.
"""

import math
from abc import ABC, abstractmethod

from core.cloudevents import events
from core.cloudevents.events import Answer
from tests.model.programs import Exporter, Handling
from tests.model.promises import BrokenPromiseError
from tests.model.server import NAMESPACE, Server

_MOST_ROUNDS = 600
# Longer than the longest back-off, and than any wait but a window.
_LONG_QUIET = 4000


def _workloads_in(event):
    hints = event.data.consumers if event.data else ()
    return {hint.workload.rpartition("/")[2] for hint in hints}


class System(ABC):
    def __init__(self, settings):
        self.settings = settings
        self.now = 1_800_000_000.0
        self.server = Server(self._clock, self._note)
        self.exporter = None
        self.handling = None
        """The one that is making a request right now."""
        self._broker, self._handlers, self._memories = [], [None, None], [None, None]

    def sync(self):
        """A PingSource, or a person."""
        self._broker.append(events.Event(events.NAMESPACE_SYNC, NAMESPACE))

    def wait(self, seconds):
        self.now += seconds

    # The exporter

    def crash_exporter(self):
        self.exporter = None

    def start_exporter(self):
        self.exporter = self.exporter or Exporter(self.server, self.settings, self._clock)

    def watch(self, plural, count=None):
        if self.exporter and plural in self.exporter.watched:
            self.exporter.watch(plural, count)

    def relist(self, plural):
        """After a 410: what happened in between is never seen."""
        if self.exporter and plural in self.exporter.watched:
            self.exporter.list(plural)

    def catch_up(self):
        """All watches deliver, in the order of the writes."""
        if exporter := self.exporter:
            unseen = [
                (int(v), kind) for kind in exporter.watched for *_, v in exporter.unseen(kind)
            ]
            for _, plural in sorted(unseen):
                self.watch(plural, 1)
            exporter.prime()

    def send(self):
        """The Broker accepts all that is due."""
        while self.exporter and (announcement := self.exporter.queue.take(self.now)):
            self._broker.append(announcement.event)
            self.exporter.queue.answered(announcement, Answer("", 202), self.now)

    # The Broker and the handlers

    def lose(self):
        del self._broker[-1:]

    def duplicate(self):
        self._broker += self._broker[-1:]

    def deliver(self, position=-1):
        """To an idle handler, which has yet to make its first request."""
        if self._broker and None in self._handlers:
            event = self._broker.pop(position % len(self._broker))
            idle = self._handlers.index(None)
            memory = self._memories[idle]
            self._handlers[idle] = Handling(event, self.server, self.settings, self._clock, memory)
            return idle
        return None

    def read(self, handler):
        self._advance(handler, may_write=False)

    def step(self, handler, requests=math.inf):
        self._advance(handler, requests=requests)

    def crash_handler(self, handler):
        self._handlers[handler] = self._memories[handler] = None

    # Several steps in one, or chance would rarely get an event as far as a patch

    def announce(self):
        self.catch_up()
        self.wait(self.settings.quiet_period)
        self.send()

    def decide(self):
        """The newest event gets as far as the moment before the patch."""
        self.announce()
        if (handler := self.deliver()) is not None:
            self.read(handler)

    def handle(self):
        """The newest event overtakes all others."""
        self.announce()
        if (handler := self.deliver()) is not None:
            self.step(handler)

    def away(self, seconds):
        """No handler runs for that long. Then two take what the Broker has kept, side by side."""
        self.run(seconds, delivers=False)
        for _ in range(len(self._broker)):
            about = [_workloads_in(event) for event in self._broker]
            others = (place for place, named in enumerate(about) if not named & about[0])
            self.deliver(next(others, -1))
            self.deliver(0)
            for step in (self.read, self.step):
                step(0)
                step(1)
            self.announce()

    def run(self, seconds, delivers=True):
        """With no faults, for that long or until nothing more would ever be sent."""
        self.start_exporter()
        end, busy_at = self.now + seconds, self.now
        for _ in range(_MOST_ROUNDS):
            while delivers and (self._broker or any(self._handlers)):
                self.deliver(0)
                self.step(0)
                self.step(1)
            self.catch_up()
            cluster_due = self._move_cluster()
            self.catch_up()
            due = min(self.exporter.queue.next_due(), cluster_due)
            if due == math.inf and self.exporter.queue.unsettled:
                raise BrokenPromiseError("stuck: unsettled, and nothing is due")
            if due == math.inf or due > end:
                self.now = max(self.now, end) if end < math.inf else self.now
                return
            self.now = max(self.now, due)
            self.send()
            if not (self._broker and all(map(self._is_for_refused, self._broker))):
                busy_at = self.now
            elif self.now > busy_at + _LONG_QUIET and not self._waits_for_window():
                self._broker.clear()
                return
        raise BrokenPromiseError(f"restless: events do not stop, such as {self._broker[-1:]}")

    def settle(self):
        """The faults end. Returns once nothing more would ever be sent."""
        self.run(math.inf)

    def _is_for_refused(self, event):
        """A workload whose patch is refused is announced for ever, up to hourly."""
        return all(map(self._is_unwritable, _workloads_in(event)))

    def _is_unwritable(self, name):
        return False

    def _waits_for_window(self):
        return False

    def _move_cluster(self):
        """Lets controllers and kubelets take a step. Returns when they would take the next."""
        return math.inf

    @abstractmethod
    def _note(self, plural, old, new, by):
        """Of each write to the server."""

    def _advance(self, handler, **how_far):
        if handling := self._handlers[handler]:
            self.handling = handling
            if handling.advance(**how_far):
                self._handlers[handler], self._memories[handler] = None, handling.peers
            self.handling = None

    def _clock(self):
        self.now += 0.001
        return self.now
