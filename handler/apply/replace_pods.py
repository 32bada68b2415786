"""Evicts or reloads pods for a roll, and notes a refusal in the record, since no pod shows it."""

import contextlib
import dataclasses
import functools

from msgspec.structs import replace

from core.kube import kinds
from core.kube.api import Api, ApiError
from core.model import record
from core.model.pods import Pod
from core.model.record import Record
from core.pacing import evictions, outcomes, warnings
from core.pacing.facts import UNKNOWN
from handler.apply.write import WouldRollError, patch_record
from handler.plan.decision import Decision, Notice
from handler.read.lookups import LiveLookups
from handler.read.reader import Live, Reader
from handler.read.snapshot import Snapshot

# A budget's status trails its pods, so it may refuse an eviction just after one has turned Ready.
_BUDGET_LAG = 5


def replace_pods(
    reader: Reader,
    live: Live,
    snapshot: Snapshot,
    decision: Decision,
    lookups: LiveLookups,
    now: float,
) -> Decision:
    """The next of `action: evict` or `reload`, or those that keep a StatefulSet from rolling."""
    api, workload, written = reader.api, snapshot.workload, decision.record
    if written and decision.reloads:
        from handler.apply.reload_pods import reload_pods  # Its WebSockets would slow every start.

        look = functools.partial(LiveLookups, reader, live)
        refusals = reload_pods(api, reader.settings, snapshot, written, look)
        return _with_refusals(api, live, snapshot, decision, refusals, now)
    if written is None or (decision.restart and not decision.evicts):
        return decision
    if not (decision.evicts or evictions.may_be_stuck(workload, snapshot.policy, written, now)):
        return decision
    if (pods := lookups.running_pods()) is UNKNOWN:
        return decision
    if decision.evicts:
        victim, said = evictions.next_victim(pods, written.evicting, workload.progress.wanted, now)
        why = victim and _evict(api, victim)
        decision = dataclasses.replace(decision, reason=f"{decision.reason}; {why or said}")
        new = outcomes.pods_of_roll(workload, written, pods)
        ready_at = max((pod.ready_changed for pod in new), default=0)
        refusals = {victim: why} if victim and why and now > ready_at + _BUDGET_LAG else {}
    else:
        stuck = evictions.stuck_pods(workload, written, pods, lookups.rolled_revisions, now)
        refusals = {pod: why for pod in stuck if (why := _unstick(api, pod))}
    return _with_refusals(api, live, snapshot, decision, refusals, now)


def _with_refusals(
    api: Api,
    live: Live,
    snapshot: Snapshot,
    decision: Decision,
    refusals: dict[Pod, str],
    now: float,
) -> Decision:
    workload, written = snapshot.workload, decision.record
    if not (refusals and written and written.roll):
        return decision
    pod, why = min(refusals.items(), key=lambda refusal: refusal[0].name)
    if written.roll.cause.endswith(why):
        return decision
    # After a write of its own the workload has moved on, and the next look notes the refusal.
    if not decision.writes and (noted := outcomes.with_refusal(written, pod, why)) != written:
        _write(api, live, snapshot, noted, now)
    notice = Notice(*warnings.blocked(workload.key, written.roll, why))
    return dataclasses.replace(decision, notices=(*decision.notices, notice))


def _evict(api: Api, pod: Pod) -> str:
    """Why not, if a budget forbids it. The pod's uid is a precondition, so a repeat is harmless."""
    metadata = pod.object["metadata"]
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name},
        "deleteOptions": {"preconditions": {"uid": metadata["uid"]}},
    }
    path = kinds.PODS.path(metadata["namespace"], pod.name) + "/eviction"
    try:
        api.request("POST", path, body=eviction, patience=0)
    except ApiError as error:
        if error.status == 429:
            return f"a disruption budget does not allow evicting pod {pod.name}"
        if error.status not in (404, 409):
            raise
    return ""


def _unstick(api: Api, pod: Pod) -> str:
    namespace = pod.object["metadata"]["namespace"]
    by_hand = (
        "It is not Ready, so Kubernetes will not replace it. "
        f"Run `kubectl delete pod -n {namespace} {pod.name}`"
    )
    try:
        why = _evict(api, pod)
    except ApiError as error:
        if error.status != 403:
            raise
        return (
            f"Rollcall may not evict pod {pod.name}. {by_hand}, or let Rollcall create "
            "pods/eviction (the chart's rollcall.allowEviction)"
        )
    return why and f"{why}. {by_hand}"


def _write(api: Api, live: Live, snapshot: Snapshot, noted: Record, now: float) -> None:
    stamped = replace(noted, serial=max(noted.serial + 1, int(now * 1000)))
    key = snapshot.keys.current
    # Sealing what someone else may have written would vouch for it.
    is_ours = snapshot.record is not None and record.is_sealed(snapshot.record, key)
    sealed = record.sealed(stamped, key if is_ours else None)
    with contextlib.suppress(ApiError, WouldRollError):  # The next try writes it.
        patch_record(api, live, Decision("recorded", "", writes=True, record=sealed), now)
