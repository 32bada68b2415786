"""Whose contents are kept, who asks for undo, and what a record still owes to either.

The record acknowledges history and undo as it does everything else. An entry says whether its
content has been stored, and a failed roll says whether its change was undone. Until they do, the
exporter announces the consumer, so a handler that is killed between two writes loses nothing.

For example, `web` crashes on a new content of `app`. One event records the roll as failed. The
exporter sees a failed roll whose `undo` is empty, and sends another. That one writes the last good
content back to `app`, and then records `undo: undone`.
"""

from collections.abc import Container, Mapping
from typing import NamedTuple

from core.base import values
from core.base.errors import quoted
from core.config.settings import HALT, ON_FAILURE, UNDO, Settings
from core.kube import kinds
from core.model import record, sources
from core.model.record import Halt, Record, Roll
from core.model.sources import SourceRef
from core.pacing.staging import staging_of

# `Entry.history`
STORED = "stored"
NOT_STORED = "not-stored"
"""The API server refused it, and a Warning has said so."""
# `Roll.undo`
UNDONE = "undone"
REFUSED = "refused"
NOT_ASKED = "not-asked"

_STRENGTH = ("", HALT, UNDO)


class Wish(NamedTuple):
    """What a ConfigMap's annotations, its namespace's and the flags ask for."""

    on_failure: str = ""
    """`halt` or `undo`. Empty if its contents are not even kept."""
    is_own: bool = False
    """The ConfigMap itself says so."""
    malformed: str = ""
    resumed: frozenset[str] = frozenset()
    """The ids of the failed rolls that `rollcall resume` has excused."""


class Stored(NamedTuple):
    """What the handler found when it stored the live content of a ConfigMap."""

    wish: Wish
    content: str = ""
    history: str = ""
    """Empty while the store is under way, or after a failure that may pass."""
    rejected: Halt | None = None


class Answer(NamedTuple):
    """What became of the change for which a roll failed."""

    undo: str
    refusal: str = ""


def parse(text: str) -> str:
    """The value of `rollcall/on-failure`."""
    if (word := text.strip().lower()) not in ON_FAILURE:
        raise ValueError(f'{quoted(text)} is not "{HALT}" or "{UNDO}"')
    return word


def wish_of(
    ref: SourceRef, own: Mapping[str, str], namespace: Mapping[str, str], settings: Settings
) -> Wish:
    """`own` and `namespace` are annotations."""
    if ref.kind != kinds.CONFIGMAP:
        return Wish()
    own_text = own.get(sources.ON_FAILURE, "").strip()
    text = own_text or namespace.get(sources.ON_FAILURE, "").strip() or settings.on_failure
    resumed = frozenset(values.items(own[sources.RESUME]) if sources.RESUME in own else ())
    try:
        word = parse(text)
    except ValueError as error:
        return Wish(HALT, bool(own_text), f"{sources.ON_FAILURE} is malformed: {error}", resumed)
    is_kept = word == UNDO or settings.history or staging_of(ref, own, namespace, settings)
    return Wish(word if is_kept else "", bool(own_text), resumed=resumed)


def in_force(wish: Wish, written: Record, label: str) -> str:
    """What the entry's `on_failure` should be.

    `kubectl replace` drops annotations with the very change that needs them. So what held before
    a change holds until that change has ended, unless the ConfigMap itself says otherwise.
    """
    entry, roll = written.sources[label], written.roll
    is_owed = written.pending and label in written.pending.sources
    is_unproved = roll and (roll.is_unproven or entry.is_on_trial)
    is_under_way = is_owed or (roll and is_unproved and label in roll.sources)
    if wish.is_own or not is_under_way or entry.on_failure not in _STRENGTH:
        return wish.on_failure
    return max(wish.on_failure, entry.on_failure, key=_STRENGTH.index)


def is_behind(wish: Wish, written: Record, label: str) -> bool:
    """Whether the handler has yet to store this source's content, or to note a new wish."""
    entry = written.sources[label]
    if entry.version == sources.ABSENT:
        return False
    if entry.on_failure != in_force(wish, written, label):
        return True
    is_released = entry.rejected is not None and entry.rejected.roll in wish.resumed
    return is_released or bool(entry.on_failure and not entry.history)


def unanswered_failure(written: Record | None) -> Roll | None:
    """The last roll, if it failed on a kept content and the record does not say what followed."""
    roll = written.roll if written else None
    is_due = roll and roll.outcome == record.FAILED and roll.contents and not roll.undo
    return roll if is_due else None


def may_still_undo(written: Record | None, labels: Container[str]) -> bool:
    """Whether the content of one of these sources is still on trial, under `on-failure: undo`."""
    entries = written.sources.items() if written else ()
    return any(e.is_on_trial and e.on_failure == UNDO for label, e in entries if label in labels)


def rejections(written: Record) -> dict[str, Halt]:
    """By label: the owed changes that bring back a content which Rollcall has undone."""
    owed = written.pending.sources if written.pending else ()
    entries = ((label, written.sources.get(label)) for label in owed)
    return {label: entry.rejected for label, entry in entries if entry and entry.rejected}
