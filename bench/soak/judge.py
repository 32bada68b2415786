"""Counts missed and extra rolls from the order of writes.

One etcd numbers all writes, so resourceVersions put edits and pod templates in one order. Pods are
taken to start with the content that their sources had when a new template was written. Rollcall's
record has no say in what was missed. It only shows which edits a handler had read.
"""

import json
import threading
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from bench.soak.gaps import Gaps
from core.base.hashes import short_hash
from core.kube.kinds import Json
from core.model.record import ANNOTATION
from core.model.sources import ABSENT

Verdict = Literal["needed", "raced", "in doubt", "extra"]
_DEPLOYS = {False: "deploy", True: "return"}
# The longest that a handler is believed to take from reading a source to its patch.
_RACE_SECONDS = 5
_STORY_STEPS = 8


class Edit(NamedTuple):
    version: int
    at: float
    source: str
    """As the record names it."""
    watch: str
    """The path that its kind is watched at."""


class Start(NamedTuple):
    """A write that made or changed the pod template."""

    version: int
    at: float
    is_return: bool
    has_other_image: bool


class Roll(NamedTuple):
    workload: str
    version: int
    verdict: Verdict


@dataclass
class _History:
    watch: str = ""
    templates: list[str] = field(default_factory=list)
    image: str = ""
    version: int = 0
    """The latest that the judge's watch has shown."""
    starts: list[Start] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    """The writes that changed the content of one of its sources."""
    record: str = ""
    readings: dict[int, dict[str, int]] = field(default_factory=dict)
    """For each write that changed the record, the versions of the sources in it."""
    writes: set[int] = field(default_factory=set)
    """The soak's own writes of the workload."""
    tool_runs: list[range] = field(default_factory=list)
    """The versions that went by during an action that may or may not have written one."""

    @property
    def deploys(self) -> set[int]:
        """A roll neither changes the image nor goes back, unless it follows someone who did."""
        unlike_rolls = [s.version for s in self.starts if s.is_return or s.has_other_image]
        by_tools = (next((v for v in unlike_rolls if v in run), 0) for run in self.tool_runs)
        return {*self.writes, *by_tools}

    @property
    def is_current(self) -> bool:
        """A return to an earlier template does not count, since its old pods may still run."""
        started = next((s.version for s in reversed(self.starts) if not s.is_return), 0)
        return started > max((edit.version for edit in self.edits[-1:]), default=0)


class Judge:
    def __init__(self, gaps: Gaps, clock: Callable[[], float] = time.time) -> None:
        self._gaps, self._clock, self._lock = gaps, clock, threading.Lock()
        self._histories: dict[str, _History] = {}

    def saw(self, watch: str, workload: Json) -> None:
        """Takes every version of a workload, in order."""
        template = workload["spec"]["template"]
        fingerprint = short_hash(json.dumps(template, sort_keys=True))
        image = template["spec"]["containers"][0]["image"]
        record = workload["metadata"].get("annotations", {}).get(ANNOTATION)
        with self._lock:
            history = self._of(workload)
            history.watch, history.version = watch, _version(workload)
            if record and record != history.record:
                entries = json.loads(record)["sources"].items()
                read = {name: int(entry["rv"]) for name, entry in entries if entry["rv"] != ABSENT}
                history.record, history.readings[history.version] = record, read
            if history.templates[-1:] != [fingerprint]:
                is_return, is_other = fingerprint in history.templates, image != history.image
                history.starts.append(Start(history.version, self._clock(), is_return, is_other))
                history.templates.append(fingerprint)
                history.image = image

    def wrote(self, workload: Json) -> None:
        with self._lock:
            self._of(workload).writes.add(_version(workload))

    def ran_tool(self, before: Json, after: Json) -> None:
        with self._lock:
            self._of(after).tool_runs.append(range(_version(before) + 1, _version(after) + 1))

    def edited(self, watch: str, source: Json, consumers: Collection[str], at: float) -> None:
        label = f"{source['kind'].lower()}/{source['metadata']['name']}"
        with self._lock:
            for name in consumers:
                self._histories[name].edits.append(Edit(_version(source), at, label, watch))

    def has_seen(self, workload: Json) -> bool:
        with self._lock:
            return self._of(workload).version >= _version(workload)

    def is_current(self, name: str) -> bool:
        with self._lock:
            return self._histories[name].is_current

    def missed(self) -> list[str]:
        with self._lock:
            return [name for name, history in self._histories.items() if not history.is_current]

    def rolls(self) -> list[Roll]:
        with self._lock:
            return [
                Roll(name, version, verdict)
                for name, history in self._histories.items()
                for version, verdict in _weigh(history, self._gaps)
            ]

    def story(self, name: str, until: float = float("inf")) -> list[str]:
        """The last writes up to that version."""
        with self._lock:
            steps = [step for step in _steps(self._histories[name]) if step[0] <= until]
        return [f"{clock_time(at)} {what}" for _, at, what in steps[-_STORY_STEPS:]]

    def _of(self, workload: Json) -> _History:
        return self._histories.setdefault(workload["metadata"]["name"], _History())


def clock_time(at: float) -> str:
    """As in the programs' logs."""
    return f"{time.strftime('%H:%M:%S', time.gmtime(at))}.{int(at % 1 * 1000):03}"


def _weigh(history: _History, gaps: Gaps) -> Iterator[tuple[int, Verdict]]:
    """Each roll needs an edit of its own, and an excuse if a new template has followed that."""
    deploys, starts = history.deploys, {start.version: start for start in history.starts[1:]}
    edits = {edit.version: edit for edit in history.edits}
    owed: list[Edit] = []
    previous = newest = history.starts[0]  # the last template, and the last that was no return
    for version in sorted({*edits, *starts, *history.readings}):
        start, read = starts.get(version), history.readings.get(version, {})
        known = [edit for edit in owed if edit.version <= read.get(edit.source, 0)]
        if version in edits:
            owed.append(edits[version])
        elif start is None:  # a record alone settles what a deploy has carried
            owed = [edit for edit in owed if edit not in known or edit.version > newest.version]
        elif version in deploys:
            previous, newest = start, newest if start.is_return else start
        else:
            watches = {history.watch, *(edit.watch for edit in known)}
            if not known:
                yield version, "extra"
            elif known[-1].version > newest.version:
                yield version, "needed"
            elif previous.version not in deploys:
                yield version, "raced"
            elif previous.is_return or gaps.overlap(watches, known[0].at, start.at):
                yield version, "in doubt"
            else:
                yield version, "extra"
            owed = [e for e in owed if e not in known and start.at - e.at < _RACE_SECONDS]
            previous = newest = start


def _steps(history: _History) -> list[tuple[int, float, str]]:
    deploys = history.deploys
    edits = [(edit.version, edit.at, "edit") for edit in history.edits]
    starts = [
        (s.version, s.at, "roll" if s.version not in deploys else _DEPLOYS[s.is_return])
        for s in history.starts
    ]
    return sorted(edits + starts)


def _version(found: Json) -> int:
    return int(found["metadata"]["resourceVersion"])
