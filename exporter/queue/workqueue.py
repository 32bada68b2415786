"""When to announce what: the quiet period, back-off, deadlines and turns. No I/O, no clock."""

import itertools
import math
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field
from http import HTTPStatus

import msgspec

from core.cloudevents import events
from core.cloudevents.events import Answer, Data, Event, Hint
from core.model.sources import SourceRef, Verb
from core.model.workload import WorkloadKey
from core.pacing.state import State, state_of
from exporter.cache.index import Index
from exporter.cache.observations import NEVER, Consumer
from exporter.queue import settle
from exporter.queue.clock import WallClock
from exporter.queue.dependents import Dependents
from exporter.queue.facts import CachedFacts
from exporter.queue.limits import Limits
from exporter.queue.members import members_of
from exporter.queue.schedule import Flight, Rank, Schedule
from exporter.queue.settle import Assessment
from exporter.queue.staged import StagedSources
from exporter.queue.timetable import Timetable

MOST_QUIET_WAIT = 30.0
FAILING_AFTER = 4
_FIRST_RETRY = 2.0
_LONGEST_RETRY = 3600.0
# 32 s. For a sink that is down, or work that is merely slow, an hour would be too long.
_MOST_PATIENT_ATTEMPTS = 5
# Two installations that follow different sources of one workload would trade its record for ever.
_REWRITES_TOLERATED = 3
_CONSUMERS_PER_EVENT = 100
_MOST_CONSIDERED = 500
# So many that are due in a namespace share an event, even with no source in common.
_BURST = 8
# One being handled and one on its way. What comes due meanwhile goes into the next together.
_EVENTS_UNDER_WAY = 2
# Knative keeps a pod for at least a minute after its last request.
_AWAKE_SECONDS = 30
_BYTES_PER_EVENT = 60 * 1024  # a Broker only has to forward 64 KiB

_Change = tuple[SourceRef, Verb]


@dataclass(slots=True)
class _Item:
    """Something that is unsettled."""

    since: float
    assessment: Assessment = settle.SETTLED
    story: Hashable = None
    """All that makes it unsettled. When that changes, the back-off starts over."""
    unsent_since: float | None = None
    sent_at: float | None = None
    attempts: int = 0
    refusals: int = 0
    retry_at: float = NEVER
    offers: Hashable = ()
    has_turn: bool = False
    """An event has said that its deferred roll is due."""
    in_flight: str | None = None
    """The state of the workload that an unanswered event is about."""
    announced: tuple[str | None] | None = None
    """Its record when it was last announced, until that changes."""

    def is_about(self, consumer: Consumer) -> bool:
        return self.announced in (None, (consumer.workload.record_text,))

    def note_answer(self, answer: Answer, now: float) -> None:
        self.attempts += 1
        if self.assessment.polls or not answer.status:
            self.attempts = min(self.attempts, _MOST_PATIENT_ATTEMPTS)
        self.refusals = self.refusals + 1 if answer.status and not answer.accepted else 0
        self.retry_at = now + max(_back_off(self.attempts), min(answer.retry_after, _LONGEST_RETRY))

    @property
    def is_failing(self) -> bool:
        return (self.refusals if self.assessment.polls else self.attempts) >= FAILING_AFTER


@dataclass
class Announcement:
    event: Event
    about: list[tuple[WorkloadKey, _Item, Hashable, Assessment]] = field(default_factory=list)
    notice: tuple[SourceRef, _Item, Hashable] | None = None
    waited: float = 0.0
    is_repeat: bool = False
    flight: Flight | None = None


class WorkQueue:
    def __init__(self, index: Index, wakes: bool = False) -> None:
        """`wakes`: the handler may have scaled to zero."""
        self.index = index
        self.opened = 0
        """How many items there have been."""
        self._settings = index.settings
        self._items: dict[WorkloadKey, _Item] = {}
        self._notices: dict[SourceRef, _Item] = {}
        window = index.settings.concurrency if index.settings.forward_all else _EVENTS_UNDER_WAY
        self._schedule = Schedule(index.settings.concurrency, window)
        self._forwards: Timetable[SourceRef] = Timetable()
        self._dependents = Dependents()
        self._wall = WallClock()
        self._wakes, self._wake_for, self._last_sent_at = wakes, "", NEVER
        self._limits = Limits(index.settings)
        self._is_signed = True
        self.staged = StagedSources()

    def __len__(self) -> int:
        return len(self._items) + len(self._notices)

    @property
    def unsettled(self) -> int:
        return len(self._items)

    def oldest(self, now: float) -> float:
        return now - min((item.since for item in self._items.values()), default=now)

    def sent_at(self, key: WorkloadKey) -> float | None:
        return self._items[key].sent_at if key in self._items else None

    def failing(self) -> set[WorkloadKey]:
        return {key for key, item in self._items.items() if item.is_failing}

    def states(self) -> Iterator[tuple[WorkloadKey, State]]:
        failing = self.failing()
        for key, consumer in self.index.consumers.items():
            if consumer.following:
                assessment = self._items[key].assessment if key in self._items else settle.SETTLED
                failure = "announced without effect" if key in failing or consumer.too_new else ""
                owed = "" if assessment.polls else assessment.owed
                yield key, state_of(consumer.workload, consumer.record, owed, failure)

    def forward(self, ref: SourceRef, verb: Verb, now: float) -> None:
        """Announces a source for its own sake, until a 2xx."""
        item = self._notices.setdefault(ref, _Item(now))
        if item.assessment.source and verb == "created" and item.assessment.source[1] != "created":
            verb = "updated"  # deleted and made again
        self._renew(item, Assessment("forwarded", (ref, verb)), self.index.source(ref).version, now)
        item.since = now
        self._forwards.set(ref, self._due(item, now))
        self._consider_waking(ref.namespace, item, now)

    def drop_forwards(self, before: float) -> None:
        """For a standby, which sees no acknowledgement of what the leader has forwarded."""
        for ref in [ref for ref, item in self._notices.items() if item.since < before]:
            del self._notices[ref]
            self._forwards.discard(ref)

    def note_key(self, is_signed: bool) -> None:
        """The key is new or gone, so the handler may not have believed what was sent so far."""
        self._is_signed = is_signed
        for key, item in self._items.items() if is_signed else ():
            item.attempts, item.retry_at = 0, NEVER
            self.index.dirty.add(key)

    def note_wall_clock(self, wall: float, now: float) -> None:
        if self._wall.note(wall, now):
            self.index.dirty.update(self.index.consumers)

    def review(self, now: float) -> None:
        """Takes in whatever has changed in the index."""
        dirty, self.index.dirty = self.index.dirty, set()
        for key in sorted(dirty | self._dependents.of(dirty)):
            self._review(key, now)
        for key in self.staged.plan_again(now):
            self._review(key, now)
        while released := self._limits.released(self._is_trying):
            for key in released:
                self._review(key, now)

    def next_due(self) -> float:
        if self._wake_for:
            return 0
        return min(table.next_due() for table in (self._schedule, self._forwards, self.staged))

    def take(self, now: float, leads: bool = True) -> Announcement | None:
        self.index.dirty.update(self._schedule.to_review(now))
        self.review(now)
        namespace, self._wake_for = self._wake_for, ""
        if due := self._schedule.next_turn(now, leads):
            announcement = self._announce(due, now)
        elif leads and (ref := self._forwards.pop(now)):
            item = self._notices[ref]
            verb = item.assessment.source[1] if item.assessment.source else "updated"
            event = events.about_source(ref, verb, Data([], self.index.source(ref).version))
            item.unsent_since = None
            announcement = Announcement(event, [], (ref, item, item.story), 0, item.attempts > 0)
        elif leads and namespace:
            announcement = Announcement(Event(events.WAKE, namespace))
        else:
            return None
        self._last_sent_at = now
        return announcement

    def answered(self, announcement: Announcement, answer: Answer, now: float) -> None:
        for key, item, story, assessment in announcement.about:
            if self._items.get(key) is not item:
                continue
            item.in_flight = None
            if item.story == story:
                item.note_answer(answer, now)
            if answer.accepted and assessment.once is not None:
                self._take_as_told(self.index.consumers[key], assessment.once)
            if answer.accepted and assessment.only_pods and item.sent_at:
                consumer = self.index.consumers[key]
                consumer.watched = consumer.watched._replace(looked_at=item.sent_at)
            self.index.dirty.add(key)
        if announcement.flight:
            self._schedule.answered(announcement.flight, _still_awaited(announcement, answer))
        if announcement.notice:
            ref, item, story = announcement.notice
            if self._notices.get(ref) is item and item.story == story:
                item.note_answer(answer, now)
                self._forwards.set(ref, item.retry_at)
                if answer.accepted:
                    del self._notices[ref]
                    self._forwards.discard(ref)
        self.review(now)

    def _take_as_told(self, consumer: Consumer, once: Hashable) -> None:
        consumer.told = once
        if self._settings.dry_run and once == self._items[consumer.workload.key].assessment.once:
            for link in consumer.links.values():
                link.drop_evidence()

    def _review(self, key: WorkloadKey, now: float) -> None:
        consumer, item = self.index.consumers.get(key), self._items.get(key)
        lead = self._wall.lead(consumer.record_seen_at if consumer else now)
        deadline = self._limits.note(key, consumer, now + lead)
        assessment, members, peers = settle.SETTLED, {}, set[WorkloadKey]()
        if consumer:
            facts = CachedFacts(self.index, consumer, self._limits, self.staged, lead, peers)
            assessment = settle.assess(facts, now + lead)
            # What was tried before its record or its sources last changed says nothing of it now.
            is_same = item is not None and item.story == self._story(consumer, assessment)
            tried = item if item and is_same else _Item(now)
            is_silent, is_offered = tried.attempts >= FAILING_AFTER, tried.has_turn
            members = members_of(
                self.index, consumer, assessment, now + lead, is_silent, is_offered
            )
        self._dependents.note(key, peers)
        if item and not (consumer and assessment.owed and item.is_about(consumer)):
            item.announced = None
            self._schedule.acknowledged(key, now)
        self.staged.note(key, members)
        if consumer is None or not assessment.owed:
            self._items.pop(key, None)
            wake_at = min(assessment.wake_at or math.inf, deadline or math.inf)
            self._schedule.review_at(key, wake_at - lead)
            return
        workload = consumer.workload
        item = self._items.setdefault(key, _Item(now))
        story = self._story(consumer, assessment)
        offers = tuple(self.staged.turn(ref, key) for ref in members)
        if item.story == story and item.offers != offers and item.attempts >= FAILING_AFTER:
            item.retry_at = now  # its turn has come, though its deferral could not be written
        item.offers = offers
        self._renew(item, assessment, story, now)
        if item.in_flight == workload.state_id:
            self._schedule.discard(key)
        else:
            self._schedule_item(consumer, item, now)

    def _story(self, consumer: Consumer, assessment: Assessment) -> Hashable:
        workload, epochs = consumer.workload, settle.epochs(self.index, consumer)
        progress = workload.progress if assessment.polls else None
        return workload.state_id, epochs, assessment.owed, progress

    def _schedule_item(self, consumer: Consumer, item: _Item, now: float) -> None:
        key, assessment = consumer.workload.key, item.assessment
        due = self._due(item, _touched_at(consumer))
        if consumer.rewrites > _REWRITES_TOLERATED:
            due = max(due, item.since + _back_off(consumer.rewrites - _REWRITES_TOLERATED))
        if item.attempts:
            due = max(due, self._schedule.under_way_until(key))
        if due > now:
            self._schedule.review_at(key, due)
            self._consider_waking(key.namespace, item, now)
        elif settle.has_adopted_over_change(consumer):
            self._schedule.add(key, Rank.ADOPTED_LATE)
        else:
            is_roll = (assessment.source or assessment.rolls) and not item.attempts
            self._schedule.add(key, Rank.ROLL if is_roll else Rank.ROUTINE)

    def _consider_waking(self, namespace: str, item: _Item, now: float) -> None:
        """A handler that has scaled to zero can start while the quiet period runs."""
        is_quiet_period = item.unsent_since is not None and self._settings.quiet_period > 0
        if self._wakes and is_quiet_period and now > self._last_sent_at + _AWAKE_SECONDS:
            self._wake_for = namespace

    def _renew(self, item: _Item, assessment: Assessment, story: Hashable, now: float) -> None:
        self.opened += item.story is None
        item.assessment = assessment
        if item.story != story:
            item.story, item.attempts, item.retry_at, item.has_turn = story, 0, NEVER, False
            item.unsent_since = now if item.unsent_since is None else item.unsent_since

    def _due(self, item: _Item, touched_at: float) -> float:
        if item.unsent_since is None:
            return item.retry_at
        quiet_at = max(item.unsent_since, touched_at + self._settings.quiet_period)
        return min(quiet_at, item.unsent_since + MOST_QUIET_WAIT)

    def _companions(self, due: Collection[WorkloadKey]) -> tuple[list[WorkloadKey], _Change | None]:
        """Those that share an event with the first, and the change if it is the same for all."""
        lead = self._items[next(iter(due))]
        # One that keeps failing would have a Broker repeat the event for all the others.
        alike = [
            key
            for key in itertools.islice(due, _MOST_CONSIDERED)
            if (self._items[key].attempts > 0) == (lead.attempts > 0)
        ]
        source = lead.assessment.source
        same = [key for key in alike if source and self._items[key].assessment.source == source]
        is_burst = len(same) < _BURST <= len(alike)
        # Subscribers that asked for every source's events get each under its own subject.
        # An unsigned event loses its consumers, so only its subject can say what has changed.
        if is_burst and self._is_signed and not self._settings.forward_all:
            return alike, None
        return same or alike[:1], source

    def _announce(self, due: Collection[WorkloadKey], now: float) -> Announcement:
        keys, source = self._companions(due)
        first, lead = keys[0], self._items[keys[0]]
        hints: list[Hint] = []
        data = Data(hints, self.index.source(source[0]).version if source else "")
        event = Event(events.WORKLOAD_CHANGED, str(first), data)
        if source:
            event = events.about_source(*source, data)
        elif len(keys) > 1:
            event = Event(events.NAMESPACE_SYNC, first.namespace, data)
        announcement = Announcement(
            event,
            waited=now - (now if lead.unsent_since is None else lead.unsent_since),
            is_repeat=lead.attempts > 0,
        )
        size = 0
        for key in keys[:_CONSUMERS_PER_EVENT]:
            consumer, item = self.index.consumers[key], self._items[key]
            hint = self._hint(consumer, item, now)
            size += len(msgspec.json.encode(hint))
            if size > _BYTES_PER_EVENT and key != first:
                break
            hints.append(hint)
            announcement.about.append((key, item, item.story, item.assessment))
            item.in_flight, item.unsent_since, item.sent_at = hint.state, None, now
            item.announced = (consumer.workload.record_text,)
            if item.assessment.rolls and not item.has_turn:
                item.has_turn = True
                self.index.dirty.add(key)
        announcement.flight = self._schedule.sent(keys[: len(hints)], now)
        return announcement

    def _hint(self, consumer: Consumer, item: _Item, now: float) -> Hint:
        # The handler takes any newer version for a change, and would wait for a quiet one for ever.
        is_noisy = any(
            now < link.rewritten_at + MOST_QUIET_WAIT for link in consumer.links.values()
        )
        quiet = self._settings.quiet_period > 0 and now < item.since + MOST_QUIET_WAIT
        only_pods, lead = item.assessment.only_pods, self._wall.lead(now)
        return settle.hint_for(
            self.index, consumer, quiet and not is_noisy, self.staged, only_pods, now, lead
        )

    def _is_trying(self, key: WorkloadKey) -> bool:
        return key in self._items and self._items[key].attempts < 2


def _still_awaited(announcement: Announcement, answer: Answer) -> Iterator[WorkloadKey]:
    """A Broker answers 202 at once. The handler's own answer comes when it is done."""
    if answer.status == HTTPStatus.ACCEPTED and not announcement.is_repeat:
        for key, _, _, assessment in announcement.about:
            if not assessment.polls and assessment.once is None:
                yield key


def _back_off(attempts: int) -> float:
    return min(_FIRST_RETRY * 2.0 ** min(attempts - 1, 20), _LONGEST_RETRY)


def _touched_at(consumer: Consumer) -> float:
    """An undo has no quiet period.

    Meanwhile a crashing pod could restart on the good content and turn Ready, and its controller
    would go on to replace the pods that serve.
    """
    links = consumer.links.values()
    return max((link.touched_at for link in links if not link.is_undone), default=NEVER)
