"""What the sender of an event is told of its results.

Anyone who can reach the handler can post, so a stranger is told no name that its event did not
give: a report counts the workloads by action, and a failure points to the handler's log.
"""

from collections import Counter
from collections.abc import Sequence

from core.base.errors import quoted
from core.kube.kinds import Json
from core.model.workload import WorkloadKey
from handler.http.receive import Task
from handler.report.result import Result

SEE_THE_LOG = "the handler's log has the cause"
_NO_NAMES = "workloads are only counted; `rollcall send` names those that you may read"


def report(task: Task, results: Sequence[Result], in_full: bool) -> Json:
    shown = [one for one in results if in_full or _is_only_about_the_subject(one, task)]
    body: Json = {
        "counts": dict(sorted(Counter(one.decision.action for one in results).items())),
        "workloads": [one.report() for one in shown],
    }
    if len(shown) < len(results):
        body["note"] = _NO_NAMES
    elif not (task.source or task.workload or task.namespaces or task.everywhere):
        body["note"] = f"Rollcall does nothing with this event, of type {quoted(task.type)}"
    elif not results:
        body["note"] = "no workload in scope is concerned"
    return body


def sealed(results: Sequence[Result]) -> Json:
    """The lines of the full report, and the kinds that `rollcall send` must list to open them."""
    from core.cloudevents.sealed_lines import seal  # `cryptography` would slow every cold start

    read = [(one.workload, one.report()) for one in results if one.workload]
    return {
        "resources": sorted({f"{one.kind.api_version}/{one.kind.plural}" for one, _ in read}),
        "lines": dict(sorted(seal(line, workload.uid) for workload, line in read)),
    }


def failure(failed: Sequence[Result], in_full: bool) -> str:
    if not in_full:
        return f"{len(failed)} of the workloads failed; {SEE_THE_LOG}"
    others = f" and {len(failed) - 1} more" if len(failed) > 1 else ""
    return f"{failed[0].key}{others} failed: {failed[0].decision.reason}"


def _is_only_about_the_subject(result: Result, task: Task) -> bool:
    """Such as "it is out of scope". No workload was read for it, so it has no other name."""
    ref = task.source
    subject = WorkloadKey(ref.namespace, ref.kind, ref.name) if ref else task.workload
    return result.key == subject and not result.workload and result.decision.action != "failed"
