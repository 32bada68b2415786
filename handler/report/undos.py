"""The words for an undo, for a refusal to undo, and for a content that could not be kept."""

from core.kube.kinds import Json
from core.pacing import halts
from handler.apply.kept import News

RESULT_TYPES = {"ChangeUndone": "undone", "ChangeNotUndone": "undo-refused"}


def message(news: News) -> str:
    ref, halt = news.source, news.halt
    name, where = f"{ref.kind}/{ref.name}", f"{ref.kind}/{ref.name} -n {ref.namespace}"
    if news.reason == "InvalidAnnotation":
        return f"No change of {name} in {ref.namespace} will be undone, since {news.detail}"
    if halt is None:
        return (
            f"A content of {name} in {ref.namespace} is not kept, so no undo can go back to it: "
            f"{news.detail}"
        )
    if news.reason == "ChangeUndone":
        return (
            f"The change of {name} in {ref.namespace} was undone, since it broke "
            f"{halts.culprit(halt)}. Revision {news.revision} is back. Correct the change where "
            f"it came from, or let the same content in again with `rollcall resume {where}`"
        )
    return (
        f"The change of {name} in {ref.namespace} is not undone: {news.detail}. A restart for it "
        f"failed, of {halts.culprit(halt)}. Correct the cause, or go back with "
        f"`rollcall undo {where}`"
    )


def report(news: News) -> Json:
    """The data of a result event."""
    halt = news.halt
    found = {
        "source": f"{news.source.kind}/{news.source.name}",
        "workload": halt and halt.workload,
        "roll": halt and {"id": halt.roll, "cause": halt.cause},
        "revision": news.revision,
        "reason": news.detail,
    }
    return {name: value for name, value in found.items() if value}
