"""Why a roll that is owed has to wait. `needs` puts them in order."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from core.config.settings import FlapLimit
from core.model.progress import Progress
from core.model.record import FAILED, RELOADING, Entry, Halt, Pending, Record
from core.model.workload import Workload, WorkloadKey
from core.pacing import halts, last_roll
from core.pacing.policy import Policy

MALFORMED = "malformed"
FROZEN = "freeze"
WINDOW = "window"
PAUSE = "pause-period"
DELAY = "delay"
FLAPPING = "flap-limit"
LOOP = "loop"
AFTER = "after"
AFTER_FAILED = "after-failed"
AFTER_CYCLE = "after-cycle"
MISSING = "missing-source"
INVALID = "invalid-source"
BUSY = "job-active"
NO_ROOM = "max-concurrent-rollouts"
TOO_MANY_FAILED = "max-failed-rollouts"
STAGE = "stage"
HALTED = "halted"

BY_POLICY = (MALFORMED, FROZEN, WINDOW, PAUSE, DELAY, FLAPPING)
BY_ORDER = (AFTER, AFTER_FAILED, AFTER_CYCLE)
BY_STAGES = (STAGE, HALTED)
BY_CONTENT = (MISSING, INVALID)
NEED_ATTENTION = (
    MALFORMED,
    FLAPPING,
    LOOP,
    AFTER_FAILED,
    AFTER_CYCLE,
    TOO_MANY_FAILED,
    *BY_CONTENT,
)
_LONGEST_CHAIN = 100


class Hold(NamedTuple):
    reason: str
    detail: str
    until: float | None = None


class Peer(NamedTuple):
    """A workload that another is ordered after."""

    progress: Progress
    after: Sequence[WorkloadKey] = ()
    owes_roll: bool = False
    entries: Mapping[str, Entry] = {}
    """Those of its record, if it has pods and Rollcall restarts them."""
    has_failed_reload: bool = False
    """Its pods are healthy, but still have the old content."""


Peers = Callable[[WorkloadKey], Peer | None]

JOB_IS_ACTIVE = Hold(BUSY, "a Job is active, and its concurrencyPolicy allows only one")


def peer_of(workload: Workload, policy: Policy, written: Record | None, changed: bool) -> Peer:
    """`changed`: a source has changed since its record was written."""
    progress, roll = workload.progress, last_roll.own_roll(workload, written)
    if written is None or policy.notifies:
        return Peer(progress, policy.after, changed and not policy.notifies)
    reload = roll if roll and roll.reload == RELOADING else None
    return Peer(
        progress,
        policy.after,
        owes_roll=changed or bool(written.pending or written.evicting or reload),
        entries=written.sources if progress.wanted else {},
        has_failed_reload=reload is not None and reload.outcome == FAILED,
    )


def policy_hold(
    policy: Policy, pending: Pending, recent: Sequence[float], limit: FlapLimit | None, now: float
) -> Hold | None:
    return blocking_hold(policy, now) or timed_hold(policy, pending, recent, limit, now)


def blocking_hold(policy: Policy, now: float) -> Hold | None:
    """The holds that also stop a series of evictions halfway."""
    if policy.malformed:
        return Hold(MALFORMED, f"{policy.malformed} is malformed")
    if policy.frozen_by and now < policy.frozen_by.end:
        return Hold(FROZEN, policy.frozen_by.detail, policy.frozen_by.until)
    if policy.window and (opening := policy.window.next_opening(now)):
        return Hold(WINDOW, f"outside the window {policy.window.text}", opening)
    return None


def timed_hold(
    policy: Policy, pending: Pending, recent: Sequence[float], limit: FlapLimit | None, now: float
) -> Hold | None:
    holds = []
    if policy.pause:
        detail = f"its pause-period is {policy.pause:g}s"
        holds.append(Hold(PAUSE, detail, pending.since + policy.pause))
    if policy.delay:
        until = min(pending.last + policy.delay, pending.since + policy.max_delay)
        holds.append(Hold(DELAY, f"its sources must be quiet for {policy.delay:g}s", until))
    if limit and len(recent) >= limit.rolls:
        detail = f"it reached the flap limit of {limit.rolls} rolls in {limit.seconds:g}s"
        holds.append(Hold(FLAPPING, detail, recent[-limit.rolls] + limit.seconds))
    waiting = [hold for hold in holds if hold.until and hold.until > now]
    return max(waiting, key=lambda hold: hold.until or 0, default=None)


def order_hold(key: WorkloadKey, policy: Policy, peers: Peers) -> Hold | None:
    if cycle := _cycle(key, policy.after, peers):
        return Hold(
            AFTER_CYCLE, "rollcall/after is a cycle: " + " after ".join(k.label for k in cycle)
        )
    for predecessor in policy.after:
        peer, name = peers(predecessor), predecessor.label
        if peer is None:
            return Hold(AFTER_FAILED, f"its predecessor {name} does not exist")
        if peer.progress.phase == "failed" or peer.has_failed_reload:
            return Hold(AFTER_FAILED, f"its predecessor {name} has failed")
        if peer.owes_roll or not peer.progress.healthy:
            return Hold(AFTER, f"{name} must have rolled and be healthy first")
    return None


def reference_hold(workload: Workload, peers: Peers) -> Hold | None:
    """A Rollout is restarted through the Deployment that its `workloadRef` names."""
    if workload.template_from is None:
        return None
    peer, name = peers(workload.template_from), workload.template_from.label
    if peer is None:
        return Hold(AFTER_FAILED, f"{name}, which holds its pod template, does not exist")
    return (
        Hold(AFTER, f"{name}, which holds its pod template, must roll first")
        if peer.owes_roll
        else None
    )


def missing(what: str) -> Hold:
    return Hold(MISSING, f"{what} is missing, and new pods need it")


def deleted_in_stages(source: str) -> Hold:
    return Hold(MISSING, f"{source} was deleted while its change went out in stages")


def no_room(limit: int) -> Hold:
    return Hold(NO_ROOM, f"the limit of {limit} concurrent rollouts is reached")


def too_many_failed(limit: int) -> Hold:
    return Hold(TOO_MANY_FAILED, f"the limit of {limit} failed rolls is reached")


def not_its_turn(source: str) -> Hold:
    """It names no stage, or each would rewrite the record of all that wait."""
    return Hold(STAGE, f"{source} goes out in stages, and it is not this workload's turn")


def halted(source: str, halt: Halt) -> Hold:
    broken = halt.workload or halts.culprit(halt)
    return Hold(HALTED, f"the change of {source} is halted, since it broke {broken}")


def _cycle(start: WorkloadKey, after: Sequence[WorkloadKey], peers: Peers) -> list[WorkloadKey]:
    paths = [[start, key] for key in after]
    visited: set[WorkloadKey] = set()
    while paths and len(visited) < _LONGEST_CHAIN:
        path = paths.pop()
        if path[-1] == start:
            return path
        if path[-1] not in visited and (peer := peers(path[-1])):
            paths += [[*path, key] for key in peer.after]
        visited.add(path[-1])
    return []
