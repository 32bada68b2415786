"""The words for a roll's ending and for a halt, shared by Events, alerts and result events."""

from core.base import values
from core.kube.kinds import Json
from core.model import record
from core.model.record import Roll
from core.model.workload import WorkloadKey
from core.pacing import halts
from handler.plan.decision import Halted

# `result.failed` is taken: it says that the handler could not act.
RESULT_TYPES = {
    record.SUCCEEDED: "succeeded",
    record.FAILED: "rollout-failed",
    record.SUPERSEDED: "superseded",
}

_WHOSE_DOING = {
    record.BY_CLUSTER: ". The cause is in the cluster, not in the change",
    record.BY_OTHER: ". It was broken before this change",
}


def is_first_failure(roll: Roll) -> bool:
    return roll.outcome == record.FAILED and roll.failures == 1


def failure_message(key: WorkloadKey, roll: Roll) -> str:
    what = "deploy" if roll.carried else "reload" if roll.reload else "restart"
    cause = roll.cause + _WHOSE_DOING.get(roll.blame, "")
    return f"The {what} of {key} for {', '.join(roll.sources)} failed: {cause}"


def halt_message(halted: Halted) -> str:
    """It becomes an Event on the source, so it names only a workload of that namespace."""
    ref = halted.source
    broken = halts.culprit(halts.seen_from(ref.namespace, halted.halt))
    return (
        f"The change of {ref.kind}/{ref.name} in {ref.namespace} is halted, since it broke "
        f"{broken}. No other workload restarts for it. Correct or undo the "
        f"change, or let it go on with `rollcall resume {ref.kind}/{ref.name} -n {ref.namespace}`"
    )


def roll_report(roll: Roll) -> Json:
    found = {
        "id": roll.id,
        "outcome": roll.outcome or "open",
        "began": values.rfc3339(roll.at),
        "ended": roll.ended and values.rfc3339(roll.ended),
        "sources": list(roll.sources),
        "cause": roll.cause,
        "blame": roll.blame,
    }
    return {name: value for name, value in found.items() if value}
