"""After a change is taken back, finds the pod template whose pods never had it.

A bad roll usually stops at its first pod, and the old ones go on serving. A new marker would
replace those too. With their own markers back in the template, the controller finds their revision
again, and only ends the pods of the bad one.
"""

from core.following.markers import marked_as, value_in
from core.kube.kinds import Json, Resource
from core.model.record import Record
from core.pacing import standing
from core.pacing.facts import UNKNOWN
from handler.plan.question import Question
from handler.read.compare import SourceChange


def earlier_template(asked: Question, written: Record) -> Json | None:
    workload, template = asked.snapshot.workload, asked.snapshot.template
    returned = [label for label, entry in written.sources.items() if standing.has_returned(entry)]
    can_return = asked.restart.changes_template and isinstance(workload.kind.history, Resource)
    if not (returned and can_return) or workload.progress.phase == "complete":
        return None
    if (found := asked.pods()) is UNKNOWN:
        return None
    markers = asked.markers([SourceChange(asked.refs[label], "updated") for label in returned])
    pods = [pod for pod in found if not pod.deleting]
    values = {pod.name: tuple(value_in(pod.object, one.name) for one in markers) for pod in pods}
    # A single old pod would survive along with all that have its markers.
    spoiled = {values[pod.name] for pod in standing.old_pods(workload, written, pods)}
    serving = (pod for pod in pods if pod.ready and values[pod.name] not in spoiled)
    candidates = (marked_as(template, markers, pod.object) for pod in serving)
    return next((candidate for candidate in candidates if candidate != template), None)
