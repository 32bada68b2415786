"""Whether a workload is still on its last roll's pod template, and which pods that roll made."""

from core.following.markers import value_in
from core.kube import kinds
from core.model import record
from core.model.pods import Pod
from core.model.record import CLOCK_SLACK, Record, Roll
from core.model.reload_note import note_of
from core.model.workload import Workload


def own_roll(workload: Workload, written: Record | None) -> Roll | None:
    """The last roll, unless someone else's pod template has replaced its own."""
    roll = written.roll if written else None
    if roll is None or roll.outcome == record.SUPERSEDED:
        return None
    is_own = (
        roll.template == workload.template
        or roll.generation == workload.generation > 0
        or roll.meaning == workload.meaning != ""
        # Nobody can change a Job's template, and its replacement has labels of its own there.
        or workload.kind == kinds.JOB
    )
    return roll if is_own else None


def has_replaced_all(workload: Workload, written: Record) -> bool:
    """Whether the last roll is known to have left no pod from before it running."""
    if written.roll and written.roll.outcome == record.SUCCEEDED:
        return True
    is_complete = workload.progress.phase == "complete" and not written.goes_pod_by_pod
    return is_complete and own_roll(workload, written) is not None


def is_of_roll(workload: Workload, written: Record, pod: Pod) -> bool:
    roll = written.roll
    if roll is None or pod.uid in written.evicting:
        return False
    if roll.reload:
        note = note_of(pod)
        return note.roll == roll.id if note else pod.created >= int(roll.at)
    if roll.revision:
        return roll.revision == pod.revision
    # A marker can return to an earlier value, so it counts only on a pod that is young enough.
    is_young = pod.created >= began_at(roll) - CLOCK_SLACK
    if roll.marker:
        return is_young and value_in(pod.object, roll.marker) == roll.marked
    if pod.deleting:
        return pod.created > roll.at
    return is_young if has_replaced_all(workload, written) else pod.created >= int(roll.at)


def began_at(roll: Roll) -> float:
    """When its first pod can have been made. A deploy begins before Rollcall records it."""
    return roll.noticed if roll.carried else roll.at
