"""Giving a change to running pods: which to ask next, and how far that has got.

A reload is a roll that patches no pod template. What has happened to each pod is in a note on that
pod, so any handler can carry on. One pod goes first, and the rest once it has taken the change and
is still Ready. Where the files in a pod cannot be checked, the first reload may have read the old
ones, so it is repeated once the kubelet has surely refreshed them.

For example, nginx has three pods. The first refuses its new config, and its note says `failed`.
The roll fails with that cause, and the other two are never asked.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from core.config.settings import Settings
from core.kube.kinds import dig
from core.model import record
from core.model.pods import Pod
from core.model.record import Record, Roll
from core.model.reload_note import Note, note_of
from core.model.sources import ABSENT
from core.model.troubles import containers_of
from core.model.workload import Workload
from core.pacing import looks, standing
from core.pacing.causes import Cause

POD_SECONDS = 30
"""For one pod to get its files and to reload."""
SETTLING_SECONDS = 1
"""A kubelet notices within this time that a container has exited."""
# A kubelet refreshes a pod's files by itself at least every 90 s.
_AGAIN_SECONDS = 120
# After this, a pod whose reload has begun was left by a handler that died.
_ABANDONED_SECONDS = POD_SECONDS + 5
# A readiness probe's defaults take 30 s to fail.
_BREAKS_WITHIN = 60


def labels_of(written: Record) -> list[str]:
    """The sources that a reload gives to the pods. An unfinished one may have left some.

    A doubt is for a restart to settle, since nobody has checked how those pods take the source.
    """
    sources = written.roll.sources if written.roll else {}
    present = ((k, e) for k, e in written.sources.items() if e.version != ABSENT)
    return [k for k, e in present if e.since and not e.origin and (e.outdated or k in sources)]


def lacking(workload: Workload, written: Record, pods: Sequence[Pod]) -> list[Pod]:
    running = [pod for pod in pods if not pod.deleting]
    return standing.old_pods(workload, written, running, labels_of(written))


def next_pods(
    workload: Workload, written: Record, pods: Sequence[Pod], settings: Settings, now: float
) -> list[Pod]:
    """Those to ask now. Handlers that run at once pick the same first pod."""
    notes = {
        pod.name: note for pod in pods if not pod.deleting and (note := own_note(written, pod))
    }
    if any(note.state == "failed" for note in notes.values()):
        return []
    due = [
        pod
        for pod in lacking(workload, written, pods)
        if _is_running(pod) and now >= _due_at(notes.get(pod.name), settings)
    ]
    if any(_has_taken_it(pod, notes[pod.name], now) for pod in pods if pod.name in notes):
        return due
    if asked := {name for name, note in notes.items() if not note.was_unreachable}:
        return [pod for pod in due if pod.name in asked]
    return sorted(due, key=_order)[:1]


def judged(
    workload: Workload,
    written: Record,
    roll: Roll,
    pods: Sequence[Pod],
    settings: Settings,
    now: float,
) -> tuple[Roll, Cause | None]:
    """The roll as the pods' notes show it, and why it has failed, if it has."""
    notes = [own_note(written, pod) for pod in lacking(workload, written, pods)]
    if failed := next((note for note in notes if note and note.state == "failed"), None):
        blame = failed.blame if failed.blame == record.BY_CONTENT else record.BY_UNKNOWN
        return roll, Cause(failed.cause, blame, fails=True)
    if not notes and roll.reload == record.RELOADED:
        return roll, None
    if not notes:
        # The roll has to stay open until any new pod surely starts with the content.
        sure_at = max((written.sources[label].since for label in labels_of(written)), default=0)
        reload_at = round(max(now, sure_at - settings.healthy_period), 3)
        return replace(roll, reload=record.RELOADED, reload_at=reload_at), None
    if all(note and note.state == "unchecked" for note in notes):
        again_at = min(_due_at(note, settings) for note in notes)
        return replace(roll, reload=record.RELOADING_AGAIN, reload_at=min(again_at, 2**35)), None
    return replace(roll, reload=record.RELOADING, reload_at=0), None


def own_note(written: Record, pod: Pod) -> Note | None:
    note = note_of(pod)
    return note if note and written.roll and note.roll == written.roll.id else None


def _due_at(note: Note | None, settings: Settings) -> float:
    if note is None or note.state == "done":
        return 0
    waits = _ABANDONED_SECONDS if note.state == "begun" else looks.scaled(_AGAIN_SECONDS, settings)
    return round(note.at + waits, 3)


def _has_taken_it(pod: Pod, note: Note, now: float) -> bool:
    has_reloaded = note.state in ("unchecked", "done") or note.is_second
    is_steady = note.is_second or now >= max(note.at, pod.started) + SETTLING_SECONDS
    return has_reloaded and pod.ready and is_steady


def _order(pod: Pod) -> tuple[bool, bool, bool, str]:
    """One that an earlier reload may have broken goes first, so a fix harms no other.

    One that could not be reached goes last, or a lost node would keep the change from all.
    """
    if (note := note_of(pod)) is None:
        return False, True, not pod.ready, pod.name
    was_broken = not pod.ready and pod.ready_changed <= note.at + _BREAKS_WITHIN
    return note.was_unreachable, note.state == "done" and not was_broken, not pod.ready, pod.name


def _is_running(pod: Pod) -> bool:
    states = [dig(one, "state", "running") for one in containers_of(pod.object)]
    return dig(pod.object, "status", "phase") == "Running" and any(states)
