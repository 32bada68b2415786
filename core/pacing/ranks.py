"""What a consumer's roll could prove about a staged change, which decides when its turn comes.

Two handlers must pick the same canary, and live health differs from one moment to the next. So each
consumer first writes its rank into its record, and the turns follow from the records.

For example, `web` is available and free to roll, so it ranks `proves`. `batch` has no replicas and
ranks `last`. `api` is frozen and ranks `held`; once the freeze ends it ranks `late`, behind `web`.
"""

from collections.abc import Container

from msgspec.structs import replace

from core.config.settings import Settings
from core.model import record
from core.model.record import Entry, Pending, Record
from core.model.sources import ABSENT
from core.model.workload import Workload
from core.pacing import holds, last_roll, outcomes
from core.pacing.policy import Policy
from core.pacing.restarts import restart_of

# The values of `Pending.rank`.
REPAIR = "repair"
"""An earlier content of a source that it owes has broken it."""
PROVES = "proves"
LATE = "late"
"""It can prove the content, though it could not at first."""
HELD = "held"
LAST = "last"


def can_prove(workload: Workload, policy: Policy, settings: Settings) -> bool:
    """Whether a roll would reach its pods, so that they show what the content does."""
    is_rollout = restart_of(workload, policy, settings).is_rollout and not policy.notifies
    reaches_all = policy.asks_for_pod_by_pod or not workload.progress.keeps_old_pods
    return is_rollout and workload.progress.wanted > 0 and reaches_all


def is_way_back(entry: Entry | None) -> bool:
    """Whether the source has returned to what this consumer ran before the last change."""
    if entry is None or entry.version == ABSENT:
        return False
    return bool(entry.last_good) and entry.digest.endswith(entry.last_good)


def is_broken_by(workload: Workload, written: Record, labels: Container[str]) -> bool:
    """Whether its record says that a content of one of these sources has broken it."""
    if not outcomes.has_failed(workload, written):
        return False
    roll = last_roll.own_roll(workload, written)
    if roll is None or roll.outcome == record.SUCCEEDED:
        return True  # not a roll, but a pod that started ahead of one
    return not is_blameless(roll) and any(label in labels for label in roll.sources)


def is_blameless(roll: record.Roll) -> bool:
    """Whether it has failed for a cause that says nothing about the content."""
    return roll.outcome == record.FAILED and roll.blame in (record.BY_CLUSTER, record.BY_OTHER)


def ranked(
    pending: Pending,
    workload: Workload,
    policy: Policy,
    written: Record,
    settings: Settings,
    held_for: str = "",
    has_failing_pods: bool = False,
) -> Pending:
    """`held_for` is the reason of a hold, other than that it is not this consumer's turn.

    A repair or a prover keeps its rank while its pods come and go, so that turns do not move.
    """
    was, is_unready = pending.rank, False
    doubt = outcomes.doubt_of(workload, replace(written, pending=pending))
    is_broken_otherwise = doubt == record.BY_OTHER
    is_broken = has_failing_pods or is_broken_by(workload, written, pending.sources)
    repairs = was == REPAIR or (is_broken and not is_broken_otherwise)
    if not can_prove(workload, policy, settings):
        rank = LAST
    # The others wait for a repair, so it must not wait for them.
    elif repairs and held_for not in holds.BY_ORDER:
        rank = REPAIR
    elif held_for:
        rank = HELD
    elif is_broken_otherwise:
        rank = LAST
    elif was in (PROVES, LATE):
        rank = was
    elif workload.progress.is_available and not outcomes.has_failed(workload, written):
        rank = LATE if was else PROVES
    else:
        rank, is_unready = LAST, True
    return replace(pending, rank=rank, unready=is_unready)


def waits_for_others(written: Record | None) -> bool:
    """Whether it cannot roll until another workload has.

    If it has failed, it then does not count for --max-failed-rollouts, or neither would ever roll.
    """
    pending = written.pending if written else None
    if pending is None:
        return False
    return pending.reason == holds.AFTER or (
        pending.reason == holds.STAGE and pending.rank != REPAIR
    )
