"""Adds the changes that were just found to what a record says is owed."""

from collections.abc import Sequence

from msgspec.structs import replace

from core.model import managers
from core.model.record import Pending, Record
from core.pacing import undone
from core.pacing.owed import is_on_old_template
from handler.plan import staged
from handler.plan.question import Question
from handler.read.compare import SourceChange

# Keeps the record far below the 256 KiB that all annotations share.
MOST_KEYS = 100
_MOST_WRITERS = 10
_LONGEST_WRITER = 64


def with_changes(asked: Question, written: Record, fresh: Sequence[SourceChange]) -> Record:
    snapshot = asked.snapshot
    # A change of a source that is followed no longer is owed no longer.
    pending = written.pending and written.pending.only(written.sources)
    notified = written.notified and written.notified.only(written.sources)
    written = replace(written, notified=notified)
    if fresh and notified and is_on_old_template(snapshot.workload, written):
        pending = pending or notified
    for change in fresh:
        pending = _with_change(asked, pending or Pending({}, asked.now, asked.now), change)
    return staged.with_changes(asked, replace(written, pending=pending))


def changes_in(asked: Question, pending: Pending) -> tuple[SourceChange, ...]:
    """Those that were just found come first, since an Event and an alert name the first."""
    labels = sorted(pending.sources, key=lambda label: label not in asked.changed)
    return tuple(
        SourceChange(asked.refs[label], pending.sources[label], pending.keys.get(label, ()))
        for label in labels
    )


def writers_of(asked: Question, changes: Sequence[SourceChange]) -> dict[str, str]:
    """By label, the field manager of each change. Nobody owns a key that was removed."""
    found = {}
    for change in changes[:_MOST_WRITERS]:
        source, label = asked.snapshot.sources[change.source], asked.snapshot.label(change.source)
        if source is None:
            continue
        is_compared = change.proven and asked.found.entries[label].parts
        keys = change.keys if change.keys or is_compared else source.data
        if undone.is_last_write(source):
            found[label] = managers.UNDO
        elif manager := managers.writer_of(source.managed, keys)[0]:
            found[label] = manager[:_LONGEST_WRITER]
    return found


def _with_change(asked: Question, pending: Pending, change: SourceChange) -> Pending:
    label = asked.snapshot.label(change.source)
    keys = dict(pending.keys)
    names = sorted({*keys.pop(label, ()), *change.keys})
    if names := names[: MOST_KEYS - sum(map(len, keys.values()))]:
        keys[label] = tuple(names)
    if not pending.sources and (seen := asked.snapshot.seen(change.source)):
        pending = replace(pending, not_before=seen.not_before)
    sources = pending.sources | {label: change.verb}
    writers = {k: name for k, name in pending.writers.items() if k != label}
    writers |= writers_of(asked, [change]) if len(writers) < _MOST_WRITERS else {}
    return replace(pending, sources=sources, last=asked.now, keys=keys, writers=writers)
