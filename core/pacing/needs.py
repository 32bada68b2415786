"""What a workload needs, and when to look again. The handler, the exporter and the commands all ask
here, so that whatever the exporter wakes the handler for, the handler settles."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from msgspec import structs

from core.config.settings import Settings
from core.kube import kinds
from core.model import record
from core.model.record import Halt, Pending, Record
from core.model.sources import ABSENT
from core.model.workload import Workload
from core.pacing import halts, holds, last_roll, loops, outcomes, owed, ranks, undoing
from core.pacing.facts import UNKNOWN, Facts, Turn, Unknown
from core.pacing.holds import Hold
from core.pacing.policy import Policy
from core.pacing.restarts import restart_of


@dataclass(frozen=True)
class Need:
    record: Record
    """As it should be, before the step is taken."""
    step: Literal["", "restart", "notify", "evict", "reload"] = ""
    hold: Hold | None = None
    is_unknown: bool = False
    """The step may have to wait for something that the caller cannot see happen."""
    is_forced: bool = False
    """A person has asked for the step, so no hold applies."""
    bakes: Mapping[str, float] = field(default_factory=dict)
    """For each source whose content this restart tries out, how long it has to stay healthy."""
    halts: Mapping[str, Halt] = field(default_factory=dict)
    """Those that hold it, with all that is known of them. Its record may say less."""
    due_at: float | None = None
    """When the answer changes with nothing but time."""
    look_at: float | None = None
    """When the pods are worth a look, for a caller that cannot see them."""


@dataclass(frozen=True)
class _Question:
    workload: Workload
    policy: Policy
    facts: Facts
    settings: Settings
    now: float


def need_of(
    workload: Workload,
    policy: Policy,
    written: Record,
    facts: Facts,
    settings: Settings,
    now: float,
) -> Need:
    """`written` describes the live sources, and its `pending` has all changes that are owed."""
    asked = _Question(workload, policy, facts, settings, now)
    judged = outcomes.judge(workload, written, facts, settings, now)
    written = owed.without_replaced_pods(workload, judged.record, facts, now)
    if is_deployed_over(workload, written):
        written = _without_trials(written)
    if policy.restart not in ("", written.restart):
        need = _on_request(asked, structs.replace(written, restart=policy.restart))
    elif written.pending:
        need = _for_pending(asked, written, written.pending)
    elif written.is_reloading:
        need = _for_reload(asked, written)
    else:
        need = _for_evictions(asked, written)
    looks = (judged.look_at, owed.worth_a_look_at(workload, need.record, facts))
    return replace(
        need,
        due_at=min(filter(None, (judged.due_at, need.hold and need.hold.until)), default=None),
        look_at=None
        if written.goes_pod_by_pod and need.hold
        else min(filter(None, looks), default=None),
    )


def is_deployed_over(workload: Workload, written: Record) -> bool:
    """Whether someone's pod template has replaced that of a roll on trial, before it failed."""
    if written.roll is None or written.roll.outcome == record.FAILED:
        return False
    return outcomes.is_baking(written) and not last_roll.own_roll(workload, written)


def _without_trials(written: Record) -> Record:
    """The handler has found that the new template does not carry the trial on."""
    ended = {k: structs.replace(e, stage="") for k, e in written.sources.items() if e.is_on_trial}
    return structs.replace(written, sources=written.sources | ended)


def _for_evictions(asked: _Question, written: Record) -> Need:
    if not written.evicting:
        return Need(written)
    policy, roll = asked.policy, written.roll
    if not (policy.evicts or policy.malformed):
        # The pods that are left still owe the change, which now has to come another way.
        pending = owed.lacking(written)
        if remaining := pending.only(written.sources):
            return _for_pending(asked, structs.replace(written, evicting=()), remaining)
    if not (roll and roll.forced) and (hold := holds.blocking_hold(policy, asked.now)):
        return Need(written, hold=hold)
    progress = asked.workload.progress
    # Beside old pods that still serve, a new one that never came up stops the evictions too.
    is_stuck = not progress.is_available or progress.phase in ("rolling", "failed")
    is_broken = roll and roll.outcome == record.FAILED and is_stuck
    return Need(written) if is_broken else Need(written, "evict", is_unknown=True)


def _for_reload(asked: _Question, written: Record) -> Need:
    policy, roll = asked.policy, last_roll.own_roll(asked.workload, written)
    if roll is None:
        return Need(written)
    has_failed = roll.outcome == record.FAILED and roll.blame != record.BY_CLUSTER
    is_same_way = policy.reload and not (has_failed and policy.reload.fingerprint != roll.command)
    if not (is_same_way or policy.malformed):
        # The pods that are left still owe the change, which now has to come another way.
        remaining = owed.lacking(written).only(written.sources)
        return _for_pending(asked, written, remaining) if remaining else Need(written)
    if has_failed:
        return Need(written)
    if not roll.forced and (hold := holds.blocking_hold(policy, asked.now)):
        return Need(written, hold=hold)
    # After its deadline it is tried again only with each look, so that the handler can sleep.
    is_given_up = not roll.is_open and asked.facts.pods() is UNKNOWN
    if is_given_up or asked.now < roll.reload_at or policy.malformed:
        return Need(written)
    return Need(written, "reload", is_unknown=True)


def _on_request(asked: _Question, written: Record) -> Need:
    """`rollcall restart`: what is owed happens now."""
    pending = written.pending or owed.on_request(asked.workload, written, asked.facts)
    if pending is None:
        if written.goes_pod_by_pod and written.roll:
            written = structs.replace(written, roll=structs.replace(written.roll, forced=True))
        return (_for_reload if written.is_reloading else _for_evictions)(asked, written)
    if asked.workload.is_suspended or not asked.workload.template:
        return _for_pending(asked, written, pending)
    # It passes the stages, but the others still wait to see how it ends.
    rolling = replace(asked.policy, action="roll") if asked.policy.notifies else asked.policy
    is_owed = written.pending or written.notified
    is_trial = is_owed and ranks.can_prove(asked.workload, rolling, asked.settings)
    bakes = {
        label: staging.bake
        for label in (pending.sources if is_trial else ())
        if (staging := asked.facts.staging(label))
        if not ranks.is_way_back(written.sources.get(label))
    }
    return Need(structs.replace(written, pending=pending), "restart", is_forced=True, bakes=bakes)


def _for_pending(asked: _Question, written: Record, pending: Pending) -> Need:
    workload, policy = asked.workload, asked.policy
    if workload.is_suspended and not policy.notifies:
        return Need(structs.replace(written, pending=None))
    unusable = asked.facts.unusable(written, asked.now)
    found = None if policy.notifies else _own_hold(asked, written, pending) or unusable
    hold, is_unknown = None if found is UNKNOWN else found, False
    pending, hold, turns = _in_stages(asked, written, pending, hold)
    # Whoever passes another hold with `rollcall restart` must know of a bad certificate.
    if isinstance(unusable, Hold) and unusable.reason == holds.INVALID and not pending.halts:
        hold = unusable
    if not (hold or policy.notifies):
        limited = _capacity_hold(asked, written, pending)
        hold, is_unknown = (None, True) if limited is UNKNOWN else (limited, False)
    if hold is None:
        step: Literal["notify", "restart"] = "notify" if policy.notifies else "restart"
        is_trial = pending.rank != ranks.LAST or pending.unready
        is_trial &= ranks.can_prove(workload, policy, asked.settings)
        bakes = {label: turn.bake for label, turn in turns.items() if is_trial}
        return Need(structs.replace(written, pending=pending), step, None, is_unknown, bakes=bakes)
    template = workload.template if hold.reason in holds.BY_CONTENT or pending.rank else ""
    pending = structs.replace(pending, **hold._asdict(), template=template)
    halted = {label: turn.halt for label, turn in turns.items() if turn.halt}
    return Need(structs.replace(written, pending=pending), hold=hold, halts=halted)


def _own_hold(asked: _Question, written: Record, pending: Pending) -> Hold | None:
    """The holds that come from the workload itself, in the order in which they are reported."""
    workload, policy, facts = asked.workload, asked.policy, asked.facts
    if _is_way_back(written, pending):
        by_policy = holds.blocking_hold(policy, asked.now)
    else:
        limit = asked.settings.flap_limit
        by_policy = holds.policy_hold(policy, pending, written.recent, limit, asked.now)
    return (
        by_policy
        or loops.loop_hold(pending, asked.now)
        or holds.order_hold(workload.key, policy, facts.peer)
        or holds.reference_hold(workload, facts.peer)
    )


def _capacity_hold(asked: _Question, written: Record, pending: Pending) -> Hold | Unknown | None:
    """Asked last, of a roll that could otherwise begin."""
    workload, facts = asked.workload, asked.facts
    if restart_of(workload, asked.policy, asked.settings).is_rollout:
        cap = asked.settings.max_concurrent_rollouts
        is_up = workload.progress.is_available and not outcomes.has_failed(workload, written)
        if cap and is_up and not pending.reason and _is_way_back(written, pending):
            return holds.no_room(cap)  # it joins the queue, where those that are down go first
        return facts.limit_hold(is_repair(workload, written, pending))
    active = facts.is_job_active()
    return UNKNOWN if active is UNKNOWN else holds.JOB_IS_ACTIVE if active else None


def is_repair(workload: Workload, written: Record, pending: Pending) -> bool:
    """Whether its roll may mend a failure, so that --max-failed-rollouts does not stop it."""
    is_first = pending.rank == ranks.REPAIR or _is_way_back(written, pending)
    return is_first or outcomes.has_failed(workload, written)


def _is_way_back(written: Record, pending: Pending) -> bool:
    return all(ranks.is_way_back(written.sources.get(label)) for label in pending.sources)


def _in_stages(
    asked: _Question, written: Record, pending: Pending, hold: Hold | None
) -> tuple[Pending, Hold | None, dict[str, Turn]]:
    """The deferral with its rank and halts, what it waits for, and what each source allows it."""
    workload, facts = asked.workload, asked.facts
    owed_entries = {k: e for k in pending.sources if (e := written.sources.get(k))}
    onward = {label: entry for label, entry in owed_entries.items() if not ranks.is_way_back(entry)}
    stagings = {label: staging for label in onward if (staging := facts.staging(label))}
    staged = [label for label, staging in stagings.items() if staging.has_turns]
    # Deleting a source must not release its change. An entry from 0.2.0 has no copy of its stages.
    gone = [
        label
        for label, entry in onward.items()
        if entry.version == ABSENT and entry.content and entry.digest != record.DELETED
        if label in staged or label not in stagings
    ]
    if gone:
        hold = hold or holds.deleted_in_stages(min(gone))
    if problem := next(filter(None, (one.malformed for one in stagings.values())), ""):
        hold = Hold(holds.MALFORMED, problem)  # with a rank, or its other sources would wait

    turns = {k: Turn(True, bake=one.bake) for k, one in stagings.items() if not one.has_turns}
    asking = [k for k in (*staged, *gone) if hold or not _goes_with_server(asked, written, k)]
    for label in asking:
        turn = facts.turn(label) if label in staged else UNKNOWN
        turns[label] = Turn(halt=pending.halts.get(label)) if turn is UNKNOWN else turn
    for label, halt in undoing.rejections(structs.replace(written, pending=pending)).items():
        turns[label] = Turn(halt=halt)
    copies = {k: _copy(asked, t.halt, pending.halts.get(k)) for k, t in turns.items() if t.halt}
    held_for = hold.reason if hold else holds.HALTED if copies else ""
    new = structs.replace(pending, halts=copies)
    if staged or gone:
        is_failing = not pending.rank and _has_failing_pods(asked, written, pending)
        new = ranks.ranked(
            new, workload, asked.policy, written, asked.settings, held_for, is_failing
        )
    else:
        new = structs.replace(new, rank="", unready=False)
    # Every consumer says what it can prove before any takes a turn.
    is_reranked = (new.rank, new.unready) != (pending.rank, pending.unready)
    if copies:
        hold = holds.halted(*min(copies.items()))
    elif hold is None and any(is_reranked or not turns[label].may_roll for label in asking):
        hold = holds.not_its_turn(min(asking))
    return new, hold, turns


def _copy(asked: _Question, halt: Halt, recorded: Halt | None) -> Halt:
    """A copy stays as it was first written, though the failed roll may come to say more."""
    is_same = recorded is not None and recorded.roll == halt.roll
    return halts.seen_from(asked.workload.key.namespace, recorded if recorded and is_same else halt)


def _goes_with_server(asked: _Question, written: Record, label: str) -> bool:
    """Once a workload that it comes after has a Secret's new content, waiting only locks it out.

    A halt that it has recorded still stands, since a restart would do worse.
    """
    own, is_halted = written.sources[label], written.pending and label in written.pending.halts
    if is_halted or not (own.content and label.startswith(f"{kinds.SECRET}/")):
        return False
    servers = filter(None, map(asked.facts.peer, asked.policy.after))
    return any(
        # A server that follows every key and owes nothing has the live content, whatever its id.
        entry.content == own.content or (entry.follows_all_keys and not server.owes_roll)
        for server in servers
        if (entry := server.entries.get(label)) and entry.content
    )


def _has_failing_pods(asked: _Question, written: Record, pending: Pending) -> bool:
    """A fix may come before the failure has been recorded."""
    roll = last_roll.own_roll(asked.workload, written)
    is_for_same = roll and not roll.sources.keys().isdisjoint(pending.sources)
    pods = asked.facts.pods() if roll and is_for_same and (roll.is_open or roll.bake) else UNKNOWN
    return pods is not UNKNOWN and bool(outcomes.crashing_pods(asked.workload, written, pods))
