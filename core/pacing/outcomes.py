"""How a roll is going, and whose doing it is if it fails.

A roll is open until its pods have been available for the healthy period, or have failed. The
handler asks with the pods, and writes the answer into the record. The exporter asks with the pods
unknown: it wakes the handler when its answer differs from the record, and for each look.

For example, a quota refuses the new pod. The exporter sees that in the Deployment's status, and the
handler notes it as the open roll's cause. The quota is raised, and the pod crashes. At the next
look the roll is `failed` by the content's doing, unless the workload was broken before the change.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from core.base.lazy import cached_property
from core.config.settings import Settings
from core.kube import kinds
from core.model import record
from core.model.pods import Pod
from core.model.progress import DEGRADED
from core.model.record import BY_CLUSTER, BY_CONTENT, BY_OTHER, BY_UNKNOWN, Pending, Record, Roll
from core.model.troubles import Sort
from core.model.workload import Workload, WorkloadKey, run_name
from core.pacing import causes, harm, looks, loops, reloads
from core.pacing.causes import Cause
from core.pacing.facts import UNKNOWN, Facts, Unknown, Watched
from core.pacing.last_roll import is_of_roll, own_roll

# The handler works out again the moment for which the exporter woke it.
_ROUNDING = 0.01
# For how long to keep looking at a roll that the cluster failed, whose pods may yet get to run.
_BLOCKED_FOR = 86400
# For how long a CronJob's new Job may be missing from the exporter's cache.
_JOB_LAG = 60


class Judgement(NamedTuple):
    record: Record
    due_at: float | None = None
    """When it will have been healthy for long enough."""
    look_at: float | None = None
    """When to look at its pods next."""


def has_failed(workload: Workload, written: Record | None) -> bool:
    """Whether its next roll is a repair. One that repairs counts until it has succeeded."""
    if written is None or workload.kind.runs_jobs:
        return False
    if written.pending and written.pending.harm and not harm_of(written):
        return True
    roll = own_roll(workload, written)
    return roll is not None and (roll.outcome == record.FAILED or (roll.repairs and roll.is_open))


def harm_of(written: Record | None) -> str:
    """What the live content has done to a workload that still waits for its roll."""
    pending = written.pending if written else None
    return pending.harm if pending and pending.harmed_at >= pending.last else ""


def doubt_of(workload: Workload, written: Record) -> str:
    """Whose doing it would be if pods failed on the change that is owed. Empty: the content's."""
    pending, last = written.pending, own_roll(workload, written)
    if pending is None:
        return ""
    if last is None or not _is_unproven(workload, last):
        return pending.doubt
    if last.sources.keys() <= pending.sources.keys() or last.doubt == BY_OTHER:
        return _doubt(last)
    # Its pods also get a change of another source, which they have not shown to be good.
    is_broken = last.outcome == record.FAILED and last.blame != BY_CLUSTER
    # A canary that is in trouble must still halt its own change, if this roll fails as well.
    is_on_trial = last.is_open and is_baking(written)
    is_broken = is_broken or (pending.doubt == BY_OTHER and not is_on_trial)
    return BY_OTHER if is_broken and last.sources.keys().isdisjoint(pending.sources) else BY_UNKNOWN


def begun(workload: Workload, old: Record, roll: Roll, settings: Settings) -> Roll:
    """A new roll, with what it takes over from `old`: the record that still owes its change."""
    if workload.kind.runs_jobs:
        is_seen = kinds.JOB.slug in settings.workload_kinds
        return roll if is_seen else replace(roll, outcome=record.STARTED, ended=roll.at)
    doubt, last = doubt_of(workload, old), old.roll
    # After someone's deploy, a roll that did not succeed matters only if pods are still in trouble.
    is_left_over = bool(doubt and last and last.outcome != record.SUCCEEDED)
    roll = replace(
        roll,
        repairs=has_failed(workload, old),
        doubt=doubt,
        interrupts=is_left_over or _is_unproven(workload, own_roll(workload, old)),
        loops=old.pending.loops if old.pending else 0,
        pods=workload.progress.wanted,
    )
    if not workload.progress.wanted:  # There is no pod to wait for.
        return replace(
            roll, reload=roll.reload and record.RELOADED, outcome=record.SUCCEEDED, ended=roll.at
        )
    return roll


def is_baking(written: Record) -> bool:
    return any(entry.is_on_trial for entry in written.sources.values())


def passes_at(roll: Roll, settings: Settings) -> float:
    """When the bake of a roll that has succeeded is over, if nothing disturbs it."""
    calm_at = roll.disturbed_at + settings.healthy_period if roll.disturbed_at else 0
    return max(roll.ended, calm_at) + roll.bake


def pods_of_roll(workload: Workload, written: Record, pods: Sequence[Pod]) -> list[Pod]:
    """Those that the last roll made, and that are not Terminating."""
    return [pod for pod in pods if not pod.deleting and is_of_roll(workload, written, pod)]


def crashing_pods(workload: Workload, written: Record, pods: Sequence[Pod]) -> list[Pod]:
    """Those of the last roll that would fail it, had a fix not come before the verdict."""
    # A pod that reloads may have had its restarts long before.
    since = written.roll.at - 1 if written.roll and written.roll.reload else 0
    return [
        pod
        for pod in pods_of_roll(workload, written, pods)
        if pod.started_at >= since and (pod.has_failed or (pod.restarts and not pod.ready))
    ]


def cause_in(pods: Sequence[Pod]) -> str:
    """What is wrong with the worst of these."""
    worst = max(pods, key=lambda pod: (pod.trouble.sort, pod.restarts), default=None)
    return worst.trouble.text if worst else ""


def cause_of(workload: Workload, written: Record, pods: Sequence[Pod], now: float) -> Cause | None:
    """What keeps the last roll from being done now. `pods` are all of the workload's."""
    roll = own_roll(workload, written)
    if roll is None:
        return causes.cause_of(workload, pods, now)
    judged = pods_of_roll(workload, written, pods)
    # An old pod that restarts gets the new content too, and keeps a StatefulSet from rolling.
    if not (roll.doubt or roll.repairs or roll.interrupts or any(pod.ready for pod in judged)):
        old = [pod for pod in pods if pod not in judged]
        judged += harm.exposed(old, roll.noticed - record.CLOCK_SLACK)
    cause = causes.cause_of(workload, pods, now, judged, roll.at)
    is_refused = any(_is_refused(written, roll, pod) for pod in pods)
    if is_refused and not (workload.progress.refusal or (cause and cause.fails)):
        return causes.blocked(roll.cause)
    return cause


def with_refusal(written: Record, pod: Pod, why: str) -> Record:
    """Notes an eviction or a reload that was refused, of which no pod shows a trace."""
    roll = written.roll
    if roll is None or not roll.is_open:
        return written
    return replace(written, roll=replace(roll, refused=pod.uid, cause=why, blame=BY_CLUSTER))


def judge(
    workload: Workload, written: Record, facts: Facts, settings: Settings, now: float
) -> Judgement:
    """With the pods unknown, the result is what they would have to confirm."""
    case = _Case(workload, facts, settings, now)
    written = _without_evicted(case, written)
    if written.pending and written.pending.last == now and not workload.kind.runs_jobs:
        written = replace(written, pending=_just_noticed(case, written, written.pending))
    of_roll = _judge_roll(case, written)
    if of_roll.record.pending is None or workload.kind.runs_jobs:
        return of_roll
    of_wait = _judge_wait(case, of_roll.record, of_roll.record.pending)
    return Judgement(
        of_wait.record,
        _first(of_roll.due_at, of_wait.due_at),
        _first(of_roll.look_at, of_wait.look_at),
    )


@dataclass(frozen=True)
class _Case:
    workload: Workload
    facts: Facts
    settings: Settings
    now: float

    @cached_property
    def watched(self) -> Watched:
        return self.facts.watched()

    def is_past(self, moment: float) -> bool:
        return self.now >= moment - _ROUNDING

    def healthy_at(self, since: float, pods: Sequence[Pod]) -> float:
        """When a workload that is healthy now will have been so for the healthy period."""
        moments = (max(pod.ready_changed, pod.started_at) for pod in pods)
        return max(since, self.watched.since, *moments) + self.settings.healthy_period

    def next_look(self, start: float, lasting: float = math.inf) -> float | None:
        return looks.next_look(start, self.watched.looked_at, self.settings, lasting)


def _first(*moments: float | None) -> float | None:
    return min(filter(None, moments), default=None)


def _doubt(roll: Roll) -> str:
    return roll.doubt or (BY_UNKNOWN if roll.carried else "")


def _is_unproven(workload: Workload, roll: Roll | None) -> bool:
    return roll is not None and not workload.kind.runs_jobs and roll.is_unproven


def _is_refused(written: Record, roll: Roll, pod: Pod) -> bool:
    note = reloads.own_note(written, pod)
    is_to_reload = written.is_reloading and (note is None or note.state == "begun")
    is_next = pod.uid in written.evicting or not pod.ready or is_to_reload
    return pod.uid == roll.refused and is_next and not pod.deleting


def _without_evicted(case: _Case, written: Record) -> Record:
    pods = case.facts.pods() if written.evicting else UNKNOWN
    if pods is UNKNOWN or any(p.uid in written.evicting and not p.is_lost(case.now) for p in pods):
        return written
    return replace(written, evicting=())


def _just_noticed(case: _Case, written: Record, pending: Pending) -> Pending:
    """Notes what only the pods at the moment of a change can tell."""
    workload, progress = case.workload, case.workload.progress
    roll, count = own_roll(workload, written), 0
    if roll and loops.may_be_own_doing(roll, pending):
        if (pods := case.facts.pods()) is UNKNOWN:
            return pending
        new = pods_of_roll(workload, written, pods)
        # The record may call a roll open long after its end, if it could not be written since.
        if not (progress.healthy and case.is_past(case.healthy_at(roll.at, new))):
            count = loops.count(roll, pending, new)
    pending = replace(pending, loops=count)
    is_ailing = not progress.is_available or (progress.is_observed and not progress.healthy)
    if pending.since == case.now and is_ailing and (pods := case.facts.pods()) is not UNKNOWN:
        changed = harm.changed_at(pending, case.settings)
        return replace(pending, doubt=harm.doubt_in(workload, pods, changed, case.now))
    return pending


def _judge_wait(case: _Case, written: Record, pending: Pending) -> Judgement:
    workload, progress = case.workload, case.workload.progress
    if progress.healthy and (pending.doubt or pending.harm):
        pods = case.facts.pods()
        healthy_at = case.healthy_at(0, [] if pods is UNKNOWN else pods)
        if not case.is_past(healthy_at):
            return Judgement(written, healthy_at)
        mended = replace(pending, doubt="", harm="", harmed_at=0)
        return Judgement(replace(written, pending=mended))
    # While the last roll has not succeeded, that is what its pods speak of.
    is_explained = pending.doubt or _is_unproven(workload, own_roll(workload, written))
    if progress.is_available or is_explained or harm_of(written):
        return Judgement(written)
    if (pods := case.facts.pods()) is not UNKNOWN:
        changed = harm.changed_at(pending, case.settings)
        written = replace(
            written, pending=harm.with_harm(workload, pending, pods, changed, case.now)
        )
    start = max(pending.last, case.watched.since)
    return Judgement(written, look_at=case.next_look(start, 2 * progress.deadline_seconds))


def _judge_roll(case: _Case, written: Record) -> Judgement:
    workload, progress = case.workload, case.workload.progress
    roll = own_roll(workload, written)
    if roll is None:
        is_open = written.roll and written.roll.is_open
        return Judgement(_ended(written, record.SUPERSEDED, case.now) if is_open else written)
    if workload.kind.runs_jobs:
        return _judge_run(case, written, roll)
    if roll.is_open and roll.template != workload.template:
        roll = replace(roll, template=workload.template)  # Admission changed what was sent.
    if roll.cause.endswith(DEGRADED) and progress.is_observed and progress.phase == "rolling":
        roll = replace(roll, outcome="", ended=0, cause="", blame="")  # Someone has retried it.
    written = replace(written, roll=roll) if roll is not written.roll else written
    # A pod that is made just after the change may lack it too, so an open reload can go on again.
    may_reload = written.is_reloading or (roll.reload and roll.is_open and not written.pending)
    if may_reload and (running := case.facts.pods()) is not UNKNOWN:
        roll, refusal = reloads.judged(workload, written, roll, running, case.settings, case.now)
        written = replace(written, roll=roll)
        if refusal:
            return Judgement(_failed(written, roll, refusal, case.now))
    if roll.reload == record.RELOADING_AGAIN and roll.is_open and progress.healthy:
        return Judgement(written, None if case.is_past(roll.reload_at) else roll.reload_at)
    can_change = roll.outcome == record.FAILED or is_baking(written)
    if not (roll.is_open or (can_change and progress.wanted)):
        return Judgement(written)

    is_healthy = progress.healthy and not written.goes_pod_by_pod
    lasting = math.inf if is_healthy else _worth_looking_for(workload, roll)
    if not lasting:
        # Someone may have replaced the pods that refused a reload.
        watched = case.watched
        is_news = written.is_reloading and watched.flipped_at > watched.looked_at
        return Judgement(written, look_at=watched.flipped_at if is_news else None)
    is_early = not case.is_past(roll.at + looks.scaled(looks.FIRST, case.settings))
    found = UNKNOWN if is_early else case.facts.pods()
    pods = [] if found is UNKNOWN else pods_of_roll(case.workload, written, found)
    is_healthy = is_healthy and all(pod.ready for pod in pods)
    if roll.outcome == record.SUCCEEDED:
        return _judge_bake(case, written, roll, found, is_healthy)
    # An autoscaler may add pods so often that the workload as a whole is never healthy for long.
    is_scaled = 0 < roll.pods != progress.wanted
    if is_scaled and found is not UNKNOWN and _is_done_but_for_scaling(case, written, roll, found):
        count = sum(pod.ready for pod in pods)
    elif not is_healthy:
        return _judge_unhealthy(case, written, roll, found, lasting)
    elif not case.is_past(succeeds_at := case.healthy_at(max(roll.at, roll.reload_at), pods)):
        return Judgement(written, succeeds_at, case.next_look(roll.at) if is_scaled else None)
    else:
        # A Knative Revision can be Ready with no pod, which proves nothing.
        count = 0 if workload.kind == kinds.KNATIVE_SERVICE and not pods else progress.wanted
    written = _ended(replace(written, roll=replace(roll, pods=count)), record.SUCCEEDED, case.now)
    return _judge_bake(case, written, written.roll or roll, found, is_healthy)


def _is_done_but_for_scaling(
    case: _Case, written: Record, roll: Roll, found: Sequence[Pod]
) -> bool:
    progress, pods = case.workload.progress, pods_of_roll(case.workload, written, found)
    if (
        written.goes_pod_by_pod
        or progress.needs_a_person
        or len(pods) < sum(not p.deleting for p in found)
    ):
        return False
    period = case.settings.healthy_period + progress.min_ready
    steady = [
        p for p in pods if p.ready and case.is_past(max(p.ready_changed, p.started_at) + period)
    ]
    return bool(steady) and _are_rest_added(case.workload, roll, pods, steady)


def _are_rest_added(
    workload: Workload, roll: Roll, pods: Sequence[Pod], proven: Sequence[Pod]
) -> bool:
    """Whether enough pods are `proven`, and nothing is wrong with the others but their age."""
    are_starting = all(
        not pod.restarts
        and (pod.ready or (pod.was_never_ready and pod.trouble.sort <= Sort.UNREADY))
        for pod in pods
        if pod not in proven
    )
    has_enough = len(proven) >= min(roll.pods, workload.progress.wanted)
    return are_starting and has_enough and workload.progress.phase != "failed"


def _worth_looking_for(workload: Workload, roll: Roll) -> float:
    """For how long the pods of a workload that is not healthy can change the verdict."""
    progress = workload.progress
    if roll.outcome == record.FAILED:
        if roll.blame == BY_CLUSTER:
            return _BLOCKED_FOR
        return progress.deadline_seconds if roll.blame == BY_UNKNOWN and not _doubt(roll) else 0
    if progress.needs_a_person:
        return 0 if progress.is_available else progress.deadline_seconds
    return math.inf


def _judge_bake(
    case: _Case, written: Record, roll: Roll, found: Sequence[Pod] | Unknown, is_healthy: bool
) -> Judgement:
    """A restart of a container or a loss of readiness starts it again, and scaling does not."""
    if not (roll.pods and is_baking(written)):
        return Judgement(_with_stage(written, ""))
    if found is not UNKNOWN:
        pods = pods_of_roll(case.workload, written, found)
        moments = _disturbances(pods, roll.ended - case.settings.healthy_period)
        disturbed_at = max(moments, default=0) if pods else case.watched.since
        if disturbed_at > roll.ended and disturbed_at >= roll.disturbed_at + 1:
            roll = replace(roll, disturbed_at=round(disturbed_at, 3))
            written = replace(written, roll=roll)
        ready = [pod for pod in pods if pod.ready]
        is_healthy = is_healthy or _are_rest_added(case.workload, roll, pods, ready)
    over_at = passes_at(roll, case.settings)
    if is_healthy and case.is_past(over_at):
        return Judgement(_with_stage(written, record.PASSED))
    if is_healthy:
        return Judgement(written, over_at)
    judged = _judge_unhealthy(case, written, roll, found, _worth_looking_for(case.workload, roll))
    at_end = over_at if over_at > case.watched.looked_at else None
    return judged._replace(look_at=_first(judged.look_at, at_end))


def _disturbances(pods: Sequence[Pod], added_after: float) -> list[float]:
    """An added pod disturbs nothing by starting, or by turning Ready, unless no older is left."""
    added_after = max(added_after, min((pod.created for pod in pods), default=0))
    moments = [pod.started_at for pod in pods if pod.restarts]
    for pod in pods:
        was_ready = pod.created <= added_after or not (pod.ready or pod.was_never_ready)
        moments += [pod.ready_changed] if was_ready or pod.restarts else []
    return moments


def _with_stage(written: Record, stage: str) -> Record:
    sources = {
        label: replace(entry, stage=stage) if entry.is_on_trial else entry
        for label, entry in written.sources.items()
    }
    return replace(written, sources=sources)


def _judge_unhealthy(
    case: _Case, written: Record, roll: Roll, found: Sequence[Pod] | Unknown, lasting: float
) -> Judgement:
    workload, progress = case.workload, case.workload.progress
    if found is UNKNOWN:
        cause = causes.blocked(progress.refusal) if progress.refusal else None
    else:
        cause = cause_of(workload, written, found, case.now)
    if failure := _failure(case, written, roll, found, cause):
        failed = _failed(written, roll, failure, case.now)
        if failed is not written:
            return Judgement(failed)
    elif roll.is_open and (cause or found is not UNKNOWN):
        text = cause.text if cause and cause.blocks else ""
        if text != roll.cause:
            noted = replace(roll, cause=text, blame=text and BY_CLUSTER, refused="")
            written = replace(written, roll=noted)
    return Judgement(written, look_at=_next_look(case, roll, lasting))


def _failure(
    case: _Case, written: Record, roll: Roll, found: Sequence[Pod] | Unknown, cause: Cause | None
) -> Cause | None:
    progress = case.workload.progress
    # A controller's status may still be that of the rollout before.
    has_given_up = progress.phase == "failed" and case.is_past(
        roll.at + looks.scaled(looks.FIRST_CRASH, case.settings)
    )
    if found is UNKNOWN:
        is_final = has_given_up and not progress.may_go_on and roll.outcome != record.FAILED
        return Cause(progress.detail, BY_UNKNOWN) if is_final else None
    if cause and cause.fails:
        return cause
    if ended := causes.of_failed_pods(
        pods_of_roll(case.workload, written, case.facts.failed_pods())
    ):
        return ended
    pods = pods_of_roll(case.workload, written, found)
    if has_given_up and not (progress.may_go_on and pods):
        text = f"{cause.text}; {progress.detail}" if cause else progress.detail
    elif _is_past_deadline(case, written, roll, pods, cause):
        what = cause.text if cause else progress.detail or "its pods are not all ready"
        text = f"no progress for {progress.deadline_seconds:g}s: {what}"
    else:
        return None
    # A pod that got to run only late has not had its chance.
    is_late = cause and cause.blame == BY_CONTENT
    is_late = is_late and cause and case.now < cause.since + progress.deadline_seconds / 2
    return Cause(text, BY_UNKNOWN if cause is None or is_late else cause.blame)


def _is_past_deadline(
    case: _Case, written: Record, roll: Roll, pods: Sequence[Pod], cause: Cause | None
) -> bool:
    progress, watched = case.workload.progress, case.watched
    if progress.needs_a_person or (progress.phase == "rolling" and progress.has_own_deadline):
        return False
    is_blocked = cause is not None and cause.blocks
    if written.goes_pod_by_pod and all(pod.ready for pod in pods) and not is_blocked:
        return False  # A freeze or a window holds the next pod.
    # A pod that keeps turning Ready after a restart is getting nowhere.
    moves = [pod.ready_changed for pod in pods if pod.ready and not pod.restarts]
    moves += [roll.at, watched.resumed_at]
    if roll.outcome == record.SUCCEEDED or written.evicting:
        moves += [watched.since, roll.ended if roll.outcome == record.SUCCEEDED else 0]
    # A new pod is progress too, but not one that takes the place of a failed pod time and again.
    latest = max(*moves, watched.since) + progress.deadline_seconds if watched.since else math.inf
    moves += (pod.created for pod in pods if pod.created <= latest)
    return case.is_past(max(moves) + progress.deadline_seconds)


def _next_look(case: _Case, roll: Roll, lasting: float) -> float | None:
    progress, watched = case.workload.progress, case.watched
    start = max(roll.at, watched.resumed_at, roll.ended)
    if roll.outcome == record.SUCCEEDED or progress.needs_a_person:
        start = max(start, watched.since)
    look_at = case.next_look(start, lasting)
    if lasting == math.inf and not progress.has_own_deadline:
        at_deadline = looks.for_deadline(start, progress.deadline_seconds, watched.looked_at)
        look_at = _first(look_at, at_deadline)
    if watched.flipped_at > watched.looked_at:  # It has just lost a pod.
        earliest = roll.at + looks.scaled(looks.FIRST_CRASH, case.settings)
        return _first(look_at, max(watched.flipped_at, earliest))
    return look_at


def _judge_run(case: _Case, written: Record, roll: Roll) -> Judgement:
    """A roll that starts a Job ends as that Job does. Why a Job fails, Rollcall cannot tell."""
    key, progress = case.workload.key, case.workload.progress
    is_scheduled = case.workload.kind.is_scheduled
    if roll.outcome == record.FAILED and is_scheduled and progress.moved_at > roll.ended:
        return Judgement(_ended(written, record.SUCCEEDED, case.now))  # A later run went well.
    if not roll.is_open:
        return Judgement(written)
    name = run_name(key.name, roll.id) if is_scheduled else key.name
    if is_scheduled:
        run = case.facts.peer(WorkloadKey(key.namespace, kinds.JOB.slug, name))
        if run is None:
            if not case.is_past(roll.at + _JOB_LAG):
                return Judgement(written, roll.at + _JOB_LAG)
            return Judgement(_ended(written, record.STARTED, case.now))
        progress = run.progress
    if progress.phase == "failed":
        failure = Cause(f"job/{name}: {progress.detail}", BY_UNKNOWN)
        return Judgement(_failed(written, roll, failure, case.now))
    return Judgement(_ended(written, record.SUCCEEDED, case.now) if progress.healthy else written)


def _failed(written: Record, roll: Roll, cause: Cause, now: float) -> Record:
    """Of a roll that has failed already, only pods that got to run at last change the cause."""
    blame = cause.blame
    if roll.doubt == BY_OTHER or blame == BY_CONTENT:
        blame = _doubt(roll) or blame
    roll = replace(roll, undo="", refusal="")  # Whether to undo it is a new question.
    if roll.outcome == record.FAILED:
        is_news = cause.blame == BY_CONTENT and blame != roll.blame
        known = replace(roll, cause=cause.text, blame=blame)
        return replace(written, roll=known) if is_news else written
    roll = replace(roll, cause=cause.text, blame=blame, failures=roll.failures + 1)
    return _ended(replace(written, roll=roll), record.FAILED, now)


def _ended(written: Record, outcome: str, now: float) -> Record:
    if written.roll is None:
        return written
    roll = replace(written.roll, outcome=outcome, ended=round(now, 3), refused="")
    return replace(
        written, roll=roll if outcome == record.FAILED else replace(roll, cause="", blame="")
    )
