"""What restarted, when and why: the rolls that the workloads' records remember."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from core.base import values
from core.kube.kinds import Json
from core.model import past, record
from core.model.record import Past
from core.model.workload import Workload, WorkloadKey
from rollcall import terminal

_HEADER = ["NAMESPACE", "WHEN", "WORKLOAD", "ACTION", "SOURCE", "KEYS", "BY", "OUTCOME"]


class Line(NamedTuple):
    workload: WorkloadKey
    roll: Past

    def report(self) -> Json:
        roll = self.roll
        return self.workload._asdict() | {
            "at": values.rfc3339(roll.at),
            "action": roll.action,
            "changes": [
                {"source": one.label, "keys": one.keys, "manager": one.writer or None}
                for one in roll.changes
            ],
            "outcome": roll.outcome,
            "cause": roll.cause or None,
        }


def lines_of(workloads: Iterable[Workload], since: float) -> list[Line]:
    """Oldest first."""
    lines: list[Line] = []
    for workload in workloads:
        with contextlib.suppress(record.NewerRecordError):
            written = record.read(workload.record_text, workload.uid)
            rolls = past.rolls_in(written) if written else ()
            lines += (Line(workload.key, roll) for roll in rolls if roll.at >= int(since))
    return sorted(lines, key=lambda line: (line.roll.at, line.workload))


def show(lines: Sequence[Line], with_namespaces: bool) -> None:
    rows = [
        [
            key.namespace,
            values.rfc3339(roll.at),
            key.label,
            roll.action,
            change.label,
            terminal.listed(change.keys) or "-",
            change.writer or "-",
            roll.outcome + (f": {roll.cause}" if roll.cause else ""),
        ]
        for key, roll in lines
        for change in roll.changes
    ]
    terminal.show_table([row[0 if with_namespaces else 1 :] for row in (_HEADER, *rows)])
