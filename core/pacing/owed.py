"""What a workload's pods show to be owed no longer. In any doubt, it still is."""

import math
from collections.abc import Container

from msgspec.structs import replace

from core.model import record
from core.model.record import CLOCK_SLACK, Pending, Record
from core.model.workload import Workload
from core.pacing import last_roll, standing
from core.pacing.facts import UNKNOWN, Facts

# Seconds after a record's last write. Knative ends an old Revision's pods with no change of status.
_LOOKS = (30, 60, 120, 240, 480, 960)


def is_on_old_template(workload: Workload, written: Record) -> bool:
    """Whether it has the pod template from before the last change."""
    return bool(written.before) and written.before == workload.template


def still_owed(pending: Pending, written: Record, facts: Facts, now: float) -> Pending | None:
    """Less the changes that all pods have: they were replaced since, or it was taken back."""
    entries = {label: written.sources.get(label) for label in pending.sources}
    # Dropping a roll wrongly would be a missed restart, so a kubelet's copy gets time to catch up.
    surely = math.floor(pending.last + CLOCK_SLACK) + 1
    has_returned = any(entry and standing.has_returned(entry) for entry in entries.values())
    if not has_returned and now < surely:
        return pending
    found = facts.pods()
    pods = [] if found is UNKNOWN else [pod for pod in found if not pod.deleting]
    had = {
        label
        for label, entry in entries.items()
        if entry and pods and not _is_rolling_out(written, label)
        if all(standing.started_on(label, replace(entry, since=surely), pod) for pod in pods)
    }
    return pending.only(pending.sources.keys() - had)


def _is_rolling_out(written: Record, label: str) -> bool:
    """Whether an unfinished roll for a change that was taken back would go on replacing pods."""
    roll = written.roll
    if not (roll and roll.marker and roll.is_unproven):
        return False
    return label in roll.sources and standing.has_returned(written.sources[label])


def without_replaced_pods(workload: Workload, written: Record, facts: Facts, now: float) -> Record:
    """Brings up to date what the record says of old pods, where no roll is about to end them."""
    is_reverted = is_on_old_template(workload, written) and written.stale != record.NOTIFIED
    if not is_on_old_template(workload, written):
        written = replace(written, notified=None) if written.notified else written
    elif not is_reverted:
        notified = still_owed(written.notified or lacking(written), written, facts, now)
        if notified is None:
            written = replace(written, before="", stale="", notified=None)
        elif written.notified:
            written = replace(written, notified=notified)
    if written.pending:
        written = _with_rest(written, still_owed(written.pending, written, facts, now), now)
    if _needs_look(workload, written) and (pods := facts.pods()) is not UNKNOWN:
        written = standing.noted(workload, written, pods)
    if not is_reverted:
        return written
    is_stale = any(entry.outdated for entry in written.sources.values())
    return (
        replace(written, stale=record.REVERTED)
        if is_stale
        else replace(written, before="", stale="")
    )


def _with_rest(written: Record, rest: Pending | None, now: float) -> Record:
    """The pods of this moment have what is owed no longer, so any that is made later has too."""
    if rest == written.pending:
        return written
    paid = {
        label: replace(entry, since=min(entry.since, math.floor(now)))
        for label, entry in written.sources.items()
        if written.pending and label in written.pending.sources
        if not (rest and label in rest.sources)
    }
    return replace(written, pending=rest, sources=written.sources | paid)


def lacking(written: Record) -> Pending:
    """The changes that the record says some pods lack."""
    at, roll = min(written.serial / 1000, 2**35), written.roll
    verbs, keys, writers = (roll.sources, roll.keys, roll.writers) if roll else ({}, {}, {})
    labels = [label for label, entry in written.sources.items() if entry.outdated]
    return Pending(
        {label: verbs.get(label, "updated") for label in labels},
        at,
        at,
        keys={label: keys[label] for label in labels if label in keys},
        writers={label: writers[label] for label in labels if label in writers},
    )


def on_request(workload: Workload, written: Record, facts: Facts) -> Pending | None:
    """What `rollcall restart` is for, when no roll is owed: pods that nothing else will replace."""
    if written.notified:
        return written.notified.only(written.sources)
    # A controller goes on trying a failed rollout, but nothing repeats a failed reload.
    is_over = written.is_reloading and written.roll and not written.roll.is_open
    labels: Container[str] = written.sources
    pods = facts.pods()
    if _is_under_way(workload, written) and not is_over:
        if pods is UNKNOWN or written.goes_pod_by_pod:
            return None
        # That roll replaces the old pods. Only what its own pods lack needs another.
        new = [pod for pod in pods if last_roll.is_of_roll(workload, written, pod)]
        labels = standing.outdated(workload, written, new) if new else ()
    if pods is not UNKNOWN:
        written = standing.noted(workload, written, pods)
    return lacking(written).only(labels)


def worth_a_look_at(workload: Workload, written: Record, facts: Facts) -> float | None:
    """Pods that were replaced leave a workload healthy again, which is when to look at them."""
    pending = written.pending or written.notified
    if not (pending or _needs_look(workload, written)):
        return None
    watched = facts.watched()
    if pending:
        is_news = watched.flipped_at > max(watched.looked_at, pending.last + CLOCK_SLACK)
        return watched.flipped_at if watched.is_healthy and is_news else None
    if not watched.is_healthy:
        return None
    written_at = written.serial / 1000
    if (
        watched.since > max(watched.looked_at, written_at + 1)
        or watched.flipped_at > watched.looked_at
    ):
        return watched.since
    outdated = (entry for entry in written.sources.values() if entry.outdated)
    is_change = any(workload.kind.optional or not entry.origin for entry in outdated)
    looks = (written_at + seconds for seconds in _LOOKS if is_change)
    return next((moment for moment in looks if moment > watched.looked_at), None)


def _needs_look(workload: Workload, written: Record) -> bool:
    is_outdated = any(entry.outdated for entry in written.sources.values())
    return is_outdated and not written.pending and not _is_under_way(workload, written)


def _is_under_way(workload: Workload, written: Record) -> bool:
    roll = last_roll.own_roll(workload, written)
    return bool(written.evicting or (roll and roll.is_unproven))
