"""For how long a rollout keeps its place under --max-concurrent-rollouts."""

import math

from core.model import record as records
from core.model.record import Record
from core.model.workload import Workload
from core.pacing import last_roll

LEASE = "rollcall-rollouts"
"""Where the handlers keep the counts."""


def rollout_deadline(
    workload: Workload, record: Record | None, until_succeeded: bool = False
) -> float | None:
    """When a rollout of ours gives up its place under the cap. None when it holds none."""
    if record is None or not record.rolls or workload.kind.runs_jobs:
        return None
    if record.roll and record.roll.carried:
        return None
    deadline = _own_deadline(workload, record, until_succeeded)
    if deadline and record.roll and record.roll.began:
        # Or one that never gets ready would keep its place for as long as its sources change.
        return min(deadline, record.roll.began + workload.progress.deadline_seconds)
    return deadline


def _own_deadline(workload: Workload, record: Record, until_succeeded: bool) -> float | None:
    progress, roll = workload.progress, last_roll.own_roll(workload, record)
    if record.roll and not (roll and roll.is_unproven):
        return None
    if (progress.phase == "failed" and not record.evicting) or (
        roll and roll.outcome == records.FAILED
    ):
        return math.inf if until_succeeded and roll and roll.is_open else record.rolled_at
    will_end = roll and roll.template == workload.template and not progress.needs_a_person
    if until_succeeded and will_end and not record.evicting:
        return math.inf
    # The controller takes the successor of the last evicted pod for no rollout.
    is_starting = roll and not roll.generation and not progress.is_available
    is_reloading = roll and roll.reload == records.RELOADING
    if progress.phase != "rolling" and not (record.evicting or is_starting or is_reloading):
        return None
    # A record that does not describe its roll cannot tell its progress from a later deploy's.
    return max(record.rolled_at, progress.moved_at if roll else 0) + progress.deadline_seconds
