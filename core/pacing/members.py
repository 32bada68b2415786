"""One consumer's part in a staged change, read from its workload and its record.

The exporter, the handler and the commands all build their members here, and `change.py` makes the
change out of them.
"""

import enum
from typing import Literal, NamedTuple

from core.base.hashes import short_hash
from core.config.settings import Settings
from core.model import record
from core.model.record import Entry, Halt, Pending, Record
from core.model.workload import Workload, WorkloadKey
from core.pacing import halts, holds, ranks
from core.pacing.policy import Policy
from core.pacing.staging import Staging


class Place(enum.IntEnum):
    """A consumer's rank and its hold together, in the order of the turns."""

    REPAIR = enum.auto()
    PROVES = enum.auto()
    LATE = enum.auto()
    DELAYED = enum.auto()
    """Its hold ends at a known time, so it can still prove the change."""
    UNREADY = enum.auto()
    """It lacks a pod already, so a roll is riskier and proves less."""
    HELD = enum.auto()
    """It is frozen, or nobody knows when its hold ends. From here on they prove nothing."""
    LAST = enum.auto()


_PLACES = {ranks.REPAIR: Place.REPAIR, ranks.PROVES: Place.PROVES, ranks.LATE: Place.LATE}
# A consumer that waits for one of these is only standing in line.
_QUEUES = ("", holds.STAGE, holds.NO_ROOM, holds.TOO_MANY_FAILED)


class Member(NamedTuple):
    """A consumer that owes the source's change, or has got it in a stage."""

    key: WorkloadKey
    state: Literal["unrecorded", "waiting", "rolling", "failed", "passed"]
    """Unrecorded: it owes the change, and its record does not say yet what it can prove."""
    staging: Staging
    place: Place = Place.PROVES
    """Of an unrecorded one: what its workload suggests."""
    is_canary: bool = False
    goes_down: bool = False
    """It would stop serving if its roll failed."""
    after: tuple[WorkloadKey, ...] = ()
    uid: str = ""
    """A hash of its uid."""
    has_entry: bool = True
    content: str = ""
    follows_all_keys: bool = True
    """If so, its content is the live one."""
    halt: Halt | None = None
    """One that it has recorded, or has caused."""
    roll: str = ""
    has_succeeded: bool = False
    """That roll has, with at least one pod."""
    wait_id: str = ""
    """What `rollcall resume` lists so that the others stop waiting for it."""
    is_refused: bool = False
    """Its patches are refused. The exporter can only suspect that, and the handler checks."""
    is_offered: bool = False
    """The exporter has sent it a turn, so its patch may be on its way."""

    @property
    def owes(self) -> bool:
        return self.state in ("unrecorded", "waiting")

    @property
    def order(self) -> tuple[int, bool, bool, str, WorkloadKey]:
        """The same for all sources, so that two never wait for each other in a circle."""
        return self.place, not self.is_canary, self.goes_down, self.key.name, self.key


def member_of(
    workload: Workload,
    policy: Policy,
    written: Record | None,
    label: str,
    staging: Staging | None,
    settings: Settings,
    now: float,
    is_behind: bool = False,
) -> Member | None:
    """None if it has no part. `is_behind`: the source has changed since its record was written."""
    written = written or record.blank(workload.uid)
    entry, pending = written.sources.get(label, Entry("")), written.pending
    is_owed = pending is not None and label in pending.sources and not ranks.is_way_back(entry)
    if not (staging and staging.has_turns and (is_behind or is_owed or entry.stage)):
        return None
    member = Member(
        workload.key,
        "unrecorded",
        staging,
        is_canary=policy.is_canary,
        goes_down=workload.progress.goes_down or (policy.evicts and workload.progress.wanted == 1),
        uid=short_hash(workload.uid),
        has_entry=label in written.sources,
        content="" if is_behind else entry.content,
        follows_all_keys=entry.follows_all_keys,
        wait_id=short_hash(f"{workload.uid} {entry.digest} {written.rolls}"),
    )
    if not (is_behind or is_owed):
        return _started(member, workload, policy, written, entry, now)
    halt = None if is_behind or pending is None else pending.halts.get(label)
    member = member._replace(halt=halt and halts.seen_from(workload.key.namespace, halt))
    # A deploy since its record was written may have taken the change to its pods.
    is_recorded = pending and not is_behind and pending.template in ("", workload.template)
    if pending and is_recorded and _is_ranked(pending, policy, written, settings, now):
        return member._replace(state="waiting", place=_place_of(pending))
    # Its record may never say more, if admission makes a rollout of every write.
    hold = holds.blocking_hold(policy, now)
    guess = Pending({label: "updated"}, now, now, *(hold or ()))
    guess = ranks.ranked(guess, workload, policy, written, settings, guess.reason)
    return member._replace(place=_place_of(guess), after=policy.after)


def _is_ranked(
    pending: Pending, policy: Policy, written: Record, settings: Settings, now: float
) -> bool:
    """A rank is out of date once the hold that it was given for has ended."""
    if pending.until and pending.until <= now:
        return False
    # What is malformed may be a source, which the policy does not show.
    if pending.reason not in holds.BY_POLICY or pending.reason == holds.MALFORMED:
        return bool(pending.rank)
    hold = holds.policy_hold(policy, pending, written.recent, settings.flap_limit, now)
    return bool(pending.rank and hold)


def _place_of(pending: Pending) -> Place:
    is_timed = pending.until and pending.reason != holds.FROZEN
    if pending.rank == ranks.HELD:
        return Place.DELAYED if is_timed else Place.HELD
    if pending.rank == ranks.REPAIR and not (is_timed or pending.reason in _QUEUES):
        return Place.HELD
    return _PLACES.get(pending.rank, Place.UNREADY if pending.unready else Place.LAST)


def _started(
    member: Member, workload: Workload, policy: Policy, written: Record, entry: Entry, now: float
) -> Member | None:
    """None for one that has stopped proving anything, so that the next takes its place."""
    roll, progress = written.roll, workload.progress
    if roll is None:
        return None
    member = member._replace(
        place=Place.REPAIR if entry.stage == record.REPAIRING else Place.PROVES,
        roll=halts.checked_id(roll.id),
        has_succeeded=roll.outcome == record.SUCCEEDED and roll.pods > 0,
    )
    if entry.stage == record.PASSED:
        return member._replace(state="passed")
    if roll.outcome == record.FAILED:
        halt = halts.caused_by(workload, roll)
        return None if ranks.is_blameless(roll) else member._replace(state="failed", halt=halt)
    hold = holds.blocking_hold(policy, now) if written.goes_pod_by_pod else None
    # Its update strategy does not stop Rollcall, and makes it look stale after each write.
    is_own_way = written.goes_pod_by_pod or (
        (policy.evicts or roll.reload) and not progress.is_observed
    )
    is_stale = progress.phase == "stale" and not is_own_way
    is_stopped = is_stale or (hold and hold.reason != holds.WINDOW and not roll.forced)
    return None if is_stopped or not progress.wanted else member._replace(state="rolling")
