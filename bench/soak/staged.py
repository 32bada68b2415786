"""A ConfigMap with stages gets good and bad changes in turn, and its pods say what they did."""

import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator

from bench.soak.fleet import Fleet as SoakFleet
from bench.stages.fleet import Fleet
from core.model import record
from core.pacing import holds
from rollcall.local.kubelet import CRASH

BAKE = 2
ANNOTATIONS = {"rollcall/stages": "1,50%", "rollcall/bake": f"{BAKE}s"}
UNDOES = {"rollcall/on-failure": "undo"}
# For this long a handler may go on sealing with a key that has been replaced.
_OLD_KEY_SECONDS = 60
_BY_KEY = re.compile("not sealed with Rollcall's key|so it is not believed")


class StagedSource:
    """It gets no change until the last has ended, so no later roll can hide a miss."""

    def __init__(self, fleet: Fleet, rest: SoakFleet, chance: random.Random, undoes: bool) -> None:
        self._bad = self._bad_change_that_is_undone if undoes else self._bad_change
        self.done: Counter[str] = Counter()
        self.broken: list[str] = []
        self.awaited = ""
        """Empty between two changes."""
        self._fleet, self._rest, self._chance = fleet, rest, chance
        self._value, self._good_since = "first", time.monotonic()
        self._steps = self._changes()

    def step(self, may_edit: bool = True) -> None:
        if may_edit or self.awaited:
            next(self._steps)

    def _changes(self) -> Iterator[None]:
        while True:
            yield from self._chance.choice((self._good_change, self._bad))()
            self.awaited = ""
            yield

    def _good_change(self) -> Iterator[None]:
        fleet = self._fleet
        fleet.forget()
        self._value = f"value {self.done.total()}"
        self._edit(self._value)
        yield from self._until_at_rest()
        self.done["good change"] += 1
        self._require(self._live() == self._value, "a good change was taken back")
        self._require(fleet.restarted() == Counter(fleet.names), f"restarts: {fleet.restarted()}")

    def _bad_change(self) -> Iterator[None]:
        fleet, others = self._fleet, len(self._fleet.names) - 1
        fleet.forget()
        self._edit(CRASH)
        yield from self._until(
            "a halt", lambda: fleet.states()[holds.HALTED] == others or len(fleet.harmed()) > 1
        )
        yield from self._pause(self._chance.uniform(0, 5))
        harmed = fleet.harmed()
        self._edit(self._value)
        yield from self._until_at_rest()
        self.done["bad change and its revert"] += 1
        self.done["restarts of others for a revert"] += len(fleet.restarted().keys() - harmed)
        self._require(len(fleet.harmed()) == 1, f"a bad change harmed {sorted(fleet.harmed())}")

    def _bad_change_that_is_undone(self) -> Iterator[None]:
        fleet = self._fleet
        fleet.forget()
        # With a key of its own, since a content that was undone once is halted at once.
        self._edit(CRASH, attempt=str(self.done.total()))
        yield from self._until("a crash", lambda: bool(fleet.harmed()))
        refusal = ""
        while self._live() == CRASH and not (refusal := fleet.refusal()):
            yield from self._pause(1, "an undo")
        if is_undone := self._live() != CRASH:
            self._good_since = time.monotonic()
        else:
            # The documented limit: nothing that a lost key has sealed is believed.
            is_excused = self._rest.key_lost_at > self._good_since - _OLD_KEY_SECONDS
            self._require(is_excused and _BY_KEY.search(refusal) is not None, refusal)
            self._edit(self._value)
        yield from self._until_at_rest()
        self.done["bad change and its undo" if is_undone else "undo refused for a lost key"] += 1
        self._require(len(fleet.harmed()) == 1, f"a bad change harmed {sorted(fleet.harmed())}")

    def _live(self) -> str:
        with self._rest.writing:
            return self._fleet.value()

    def _until_at_rest(self) -> Iterator[None]:
        fleet, at_rest = self._fleet, {"recorded", record.SUCCEEDED}
        yield from self._until(f"pods with {self._value!r}", lambda: fleet.all_run(self._value))
        yield from self._until("all rolls to end", lambda: fleet.states().keys() <= at_rest)
        yield from self._pause(self._chance.uniform(BAKE, 15))

    def _pause(self, seconds: float, what: str = "a pause") -> Iterator[None]:
        end = time.monotonic() + seconds
        yield from self._until(what, lambda: time.monotonic() > end)

    def _until(self, what: str, is_done: Callable[[], bool]) -> Iterator[None]:
        self.awaited = what
        while not is_done():
            yield

    def _edit(self, value: str, **more: str) -> None:
        with self._rest.writing:
            self._fleet.edit(value, **more)
        if value != CRASH:
            self._good_since = time.monotonic()

    def _require(self, is_kept: bool, problem: str) -> None:
        if not is_kept:
            self.broken.append(problem)
