"""Counts missed and extra rolls from the order of writes. It never reads Rollcall's record.

One etcd numbers all writes, so resourceVersions put edits and pod templates in one order. Pods are
taken to start with the content that their sources had when their template was written.
"""

import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any


@dataclass
class _History:
    template: object = None
    version: int = 0
    """The latest that the watch has shown."""
    starts: list[int] = field(default_factory=list)
    """The writes that made or changed the pod template."""
    ours: set[int] = field(default_factory=set)
    """The soak's own writes of the workload."""
    edits: list[int] = field(default_factory=list)
    """The writes that changed the content of one of its sources."""


class Judge:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._histories: dict[str, _History] = {}

    def saw(self, workload: dict[str, Any]) -> None:
        """Takes every version of a workload, in order."""
        with self._lock:
            history = self._histories.setdefault(workload["metadata"]["name"], _History())
            history.version = _version(workload)
            if workload["spec"]["template"] != history.template:
                history.template = workload["spec"]["template"]
                history.starts.append(history.version)

    def wrote(self, workload: dict[str, Any]) -> None:
        with self._lock:
            history = self._histories.setdefault(workload["metadata"]["name"], _History())
            history.ours.add(_version(workload))

    def edited(self, source: dict[str, Any], consumers: list[str]) -> None:
        with self._lock:
            for name in consumers:
                self._histories[name].edits.append(_version(source))

    def has_seen(self, workload: dict[str, Any]) -> bool:
        with self._lock:
            return self._histories[workload["metadata"]["name"]].version >= _version(workload)

    def is_current(self, name: str) -> bool:
        with self._lock:
            return _is_current(self._histories[name])

    def missed(self) -> list[str]:
        with self._lock:
            return [name for name, history in self._histories.items() if not _is_current(history)]

    def rolls(self) -> dict[str, Counter[str]]:
        """For each workload, how many of Rollcall's rolls were `needed`, `raced` and `extra`."""
        with self._lock:
            return {name: _weigh(history) for name, history in self._histories.items()}


def _is_current(history: _History) -> bool:
    return max(history.starts, default=0) > max(history.edits, default=0)


def _weigh(history: _History) -> Counter[str]:
    """Each roll needs an edit of its own.

    That edit may have come just before the previous template, whose writer cannot be known to have
    seen it: the roll `raced`. An edit older than the template before that excuses nothing.
    """
    verdicts: Counter[str] = Counter()
    starts, spent = history.starts, 0
    for index, start in enumerate(starts[1:], 1):
        if start in history.ours:
            continue
        oldest = max(spent, starts[max(index - 2, 0)])
        usable = [edit for edit in history.edits if oldest < edit < start]
        fresh = [edit for edit in usable if edit > starts[index - 1]]
        verdicts["needed" if fresh else "raced" if usable else "extra"] += 1
        spent = (fresh or usable or [spent])[0]
    return verdicts


def _version(found: dict[str, Any]) -> int:
    return int(found["metadata"]["resourceVersion"])
