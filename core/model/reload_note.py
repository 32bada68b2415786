"""The annotation on a pod that says what it has reloaded.

Writing it is also what makes the kubelet refresh the pod's files at once, and not within a minute.
"""

from typing import Annotated, Literal

import msgspec

from core.model.pods import Pod

ANNOTATION = "rollcall/reloaded"

State = Literal["begun", "unchecked", "done", "failed"]
"""Unchecked: it has been reloaded once, but nobody could see that its files were the new ones."""


class Note(msgspec.Struct, frozen=True, omit_defaults=True):
    roll: str
    state: State
    at: Annotated[float, msgspec.Meta(ge=0, le=2**35)]
    contents: dict[str, str]
    """By label, the `Entry.fingerprint` that it was last asked to load."""
    cause: Annotated[str, msgspec.Meta(max_length=400)] = ""
    blame: str = ""
    is_second: bool = False
    """It was `unchecked` before this."""

    @property
    def was_unreachable(self) -> bool:
        return not self.at


def note_of(pod: Pod) -> Note | None:
    try:
        text = pod.annotations.get(ANNOTATION)
        return msgspec.json.decode(text, type=Note) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None


def text_of(note: Note) -> str:
    return msgspec.json.encode(note).decode()
