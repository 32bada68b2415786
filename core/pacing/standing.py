"""Which pods have which content.

A container reads its configuration when it starts, so the pod template cannot tell what a pod runs:
a ReplicaSet from last week starts its next pod on today's content. The times can. Each entry says
since when its content has been live, and in which periods earlier ones were. A pod has the content
only if it was made, and the containers that use it started, while that content was live.

For example, a ConfigMap is edited at 10:00 and put back at 10:05. A pod from 9:30 has the content
again. A pod from 10:02 has not, nor has the one from 9:30 if it restarted at 10:02.

Times are whole seconds, and some are only bounds. Near the edge of a period a pod counts as old,
unless a roll that began after the change made it.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from core.model import record
from core.model.pods import Pod
from core.model.record import Entry, Period, Record
from core.model.references import Use, Uses
from core.model.reload_note import note_of
from core.model.sources import ABSENT
from core.model.workload import Workload
from core.pacing import last_roll

DOUBTS = {
    record.WRITTEN: "was written to while Rollcall was not looking, after pods had started",
    record.RECREATED: "was created anew after pods had started",
    record.KEY_LOST: "was written to after pods had started, and the key to compare it is gone",
    record.IMMUTABLE: "was immutable and has been replaced, so a kubelet may still give pods the "
    "old content; use a new name, or scale to zero once",
}
"""The origins after which an old pod may, or may not, have other content."""


def started_on(label: str, entry: Entry, pod: Pod) -> bool:
    """Whether the pod's times, or a reload, show that it has the entry's content."""
    if entry.origin == record.IMMUTABLE:
        return False
    moments = pod.starts_for(_source_of(label))
    if (note := note_of(pod)) and label in note.contents:
        if note.state != "done" or note.contents[label] != entry.fingerprint:
            return False
        moments = {moment for moment in moments if moment > note.at}
    elif not entry.origin:
        # Its volumes are filled as soon as it is made, and follow an edit only a while later.
        moments.add(pod.created)
    same = [period for period in entry.earlier if period.content == entry.fingerprint]

    def is_within(moment: float, period: Period) -> bool:
        # A start is worked out from two rounded times, so it may have been a second later.
        return period.since <= moment <= period.until - (moment > pod.created)

    return all(
        moment >= entry.since or any(is_within(moment, period) for period in same)
        for moment in moments
    )


def has_content(workload: Workload, written: Record, label: str, pod: Pod) -> bool:
    entry, use = written.sources[label], _use_in(workload.uses, label)
    is_gone = entry.version == ABSENT and entry.digest != record.DELETED
    # No roll replaces the pods of an earlier Job, nor those that had an optional source.
    if workload.kind.runs_jobs or (is_gone and use and not use.required):
        return all(moment >= entry.changed for moment in pod.starts_for(_source_of(label)))
    if is_from_before_use(workload, label, pod):
        return False
    if not entry.since or started_on(label, entry, pod):
        return True
    is_proof = entry.rolled and entry.origin != record.IMMUTABLE
    return is_proof and last_roll.is_of_roll(workload, written, pod)


def is_from_before_use(workload: Workload, label: str, pod: Pod) -> bool:
    """Whether a deploy has brought the source in, as Kustomize does with each new name.

    After a rollout, only a webhook can have left a running pod without it. Knative and Argo keep
    their old pods for a while longer.
    """
    is_replaced = workload.progress.phase == "complete" and not (
        pod.deleting or workload.kind.optional
    )
    if is_replaced or not _use_in(workload.uses, label):
        return False
    return not _use_in(pod.uses, label)


def old_pods(
    workload: Workload, written: Record, pods: Sequence[Pod], labels: Collection[str] | None = None
) -> list[Pod]:
    """Those that may lack the content of one of these sources, Terminating ones included."""
    chosen = _chosen(written, labels)
    return [p for p in pods if not all(has_content(workload, written, each, p) for each in chosen)]


def outdated(
    workload: Workload,
    written: Record,
    pods: Sequence[Pod] | None,
    labels: Collection[str] | None = None,
) -> list[str]:
    """The sources that a pod lacks which is not Terminating. With no pods, as last recorded."""
    chosen = _chosen(written, labels)
    recorded = [label for label in chosen if written.sources[label].outdated]
    if pods is None:
        return recorded
    # The pods of a custom resource may have an owner in between, so only its status can tell.
    if not pods and workload.kind.optional and workload.progress.phase != "complete":
        return [label for label in recorded if not written.sources[label].origin]
    running = [pod for pod in pods if not pod.deleting]
    return [label for label in chosen if old_pods(workload, written, running, [label])]


def noted(workload: Workload, written: Record, pods: Sequence[Pod]) -> Record:
    """With the answer in each entry. Once no pod lacks a content, its times are of no more use."""
    lacking = outdated(workload, written, pods)

    def entry_of(label: str, entry: Entry) -> Entry:
        if label in lacking:
            return replace(entry, outdated=True)
        if entry.origin != record.IMMUTABLE and old_pods(workload, written, pods, [label]):
            return replace(entry, outdated=False)
        return without_times(entry)

    return replace(written, sources={k: entry_of(k, e) for k, e in written.sources.items()})


def without_times(entry: Entry) -> Entry:
    return replace(
        entry, since=0, origin="", earlier=(), rolled=False, outdated=False, old_expires=0
    )


def has_returned(entry: Entry) -> bool:
    """Whether its content is an earlier one, which pods from that time may still have."""
    return any(period.content == entry.fingerprint for period in entry.earlier)


def since_without_roll(workload: Workload, written: Record, entry: Entry) -> float:
    """An entry's `since` for when the last roll can no longer speak for the pods that it made."""
    if entry.rolled and written.roll and last_roll.has_replaced_all(workload, written):
        return min(entry.since, int(last_roll.began_at(written.roll)))
    return entry.since


def after_roll(workload: Workload, written: Record, labels: Collection[str]) -> dict[str, Entry]:
    """The entries as a new roll for these sources begins."""
    return {
        label: replace(
            entry,
            since=since_without_roll(workload, written, entry),
            rolled=entry.rolled or label in labels,
            outdated=entry.outdated or (label in labels and has_pods(workload)),
        )
        if entry.since
        else entry
        for label, entry in written.sources.items()
    }


def has_pods(workload: Workload) -> bool:
    """Whether it keeps pods running. Those of a Job end by themselves."""
    return bool(workload.progress.wanted) and not workload.kind.runs_jobs


def _source_of(label: str) -> tuple[str, str]:
    kind, _, name = label.partition("/")
    return kind, name


def _use_in(uses: Uses, label: str) -> Use | None:
    return uses.get(_source_of(label))


def _chosen(written: Record, labels: Collection[str] | None) -> list[str]:
    if labels is None:
        return list(written.sources)
    return [label for label in labels if label in written.sources]
