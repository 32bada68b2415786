"""The last few rolls of a workload. Events expire after an hour, so the record keeps these."""

import msgspec

from core.model import managers
from core.model.record import Past, PastChange, Record, Roll

_MOST_ROLLS = 9
# Each write of the record sends it twice, and the exporter holds it for every consumer.
_MOST_BYTES = 4096
_MOST_SOURCES = 5
_MOST_KEYS = 5
_LONGEST_CAUSE = 160


def rolls_in(written: Record) -> list[Past]:
    """Oldest first, and ending with the last roll."""
    return [*written.past, *([_summary(written.roll)] if written.roll else ())]


def with_ended(past: tuple[Past, ...], roll: Roll) -> tuple[Past, ...]:
    kept = (*past, _summary(roll))[-_MOST_ROLLS:]
    while len(kept) > 1 and len(msgspec.json.encode(kept)) > _MOST_BYTES:
        kept = kept[1:]
    return kept


def _summary(roll: Roll) -> Past:
    changes = tuple(
        PastChange(label, roll.keys.get(label, ())[:_MOST_KEYS], roll.writers.get(label, ""))
        for label in sorted(roll.sources)[:_MOST_SOURCES]
    )
    if managers.UNDO in roll.writers.values():
        action = "undo"
    else:
        action = "deploy" if roll.carried else "reload" if roll.reload else "roll"
    outcome = "undone" if roll.undo == "undone" else roll.outcome or "rolling"
    return Past(int(roll.at), action, changes, outcome, roll.cause[:_LONGEST_CAUSE])
