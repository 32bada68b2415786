"""--max-concurrent-rollouts and --max-failed-rollouts, as far as the cache shows them.

It wakes as many as there seems to be room for. The handlers keep the counts that bind.
"""

from collections.abc import Callable

from core.config.settings import Settings
from core.model.workload import WorkloadKey
from core.pacing import holds, outcomes, ranks
from core.pacing.cap import rollout_deadline
from core.pacing.facts import UNKNOWN, Unknown
from core.pacing.holds import Hold
from core.pacing.needs import is_repair
from exporter.cache.observations import Consumer


class Limits:
    def __init__(self, settings: Settings) -> None:
        self._cap, self._most_failed = (
            settings.max_concurrent_rollouts,
            settings.max_failed_rollouts,
        )
        self._rolling: set[WorkloadKey] = set()
        self._failed: set[WorkloadKey] = set()
        self._queued: dict[WorkloadKey, tuple[bool, bool, float]] = {}
        self._turns: set[WorkloadKey] = set()
        self._stopped: set[WorkloadKey] = set()
        """Those that wait for fewer rolls to be failed."""
        self._was_reached = False

    def note(self, key: WorkloadKey, consumer: Consumer | None, now: float) -> float | None:
        """Returns when its rollout would give up its place."""
        if not (self._cap or self._most_failed):
            return None
        written = consumer.record if consumer and consumer.following else None
        pending = written.pending if written else None
        has_failed = consumer is not None and outcomes.has_failed(consumer.workload, written)
        _include(self._failed, key, has_failed and not ranks.waits_for_others(written))
        _include(
            self._stopped, key, pending is not None and pending.reason == holds.TOO_MANY_FAILED
        )
        if consumer and written and pending and pending.reason == holds.NO_ROOM:
            repairs = is_repair(consumer.workload, written, pending)
            is_down = repairs and not consumer.workload.progress.is_available
            self._queued[key] = (not (is_down or has_failed), not repairs, pending.since)
        else:
            self._queued.pop(key, None)
            self._turns.discard(key)
        self._rolling.discard(key)
        if not (consumer and written and self._cap):
            return None
        deadline = rollout_deadline(consumer.workload, written, bool(self._most_failed))
        if deadline is None or deadline <= now or consumer.finished_rolls == written.rolls:
            consumer.finished_rolls = written.rolls
            return None
        self._rolling.add(key)
        return deadline

    def hold(self, key: WorkloadKey, repairs: bool) -> Hold | Unknown | None:
        if self._is_reached and not repairs:
            return holds.too_many_failed(self._most_failed)
        if not self._cap:
            return None
        has_no_turn = key in self._queued and key not in self._turns
        return holds.no_room(self._cap) if has_no_turn else UNKNOWN

    def released(self, is_trying: Callable[[WorkloadKey], bool]) -> set[WorkloadKey]:
        """Those whose wait may have ended, or begun again, since the last call."""
        freed = set(self._stopped) if self._was_reached and not self._is_reached else set()
        self._was_reached = self._is_reached
        if self._turns and len(self._rolling) >= self._cap:
            freed.update(self._turns)  # others took the places, so they wait to be woken again
            self._turns.clear()
        if self._queued:
            room = self._cap - len(self._rolling.union(filter(is_trying, self._turns)))
            waiting = self._queued.keys() - self._turns if room > 0 else ()
            given = sorted(waiting, key=self._queued.__getitem__)[:room]
            self._turns.update(given)
            freed.update(given)
        return freed

    @property
    def _is_reached(self) -> bool:
        return 0 < self._most_failed <= len(self._failed)


def _include(keys: set[WorkloadKey], key: WorkloadKey, wanted: bool) -> None:
    (keys.add if wanted else keys.discard)(key)
