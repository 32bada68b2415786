"""Adds the changes that were just found to what a record says is owed."""

from collections.abc import Sequence

from msgspec.structs import replace

from core.model.record import Pending, Record
from core.pacing.owed import is_on_old_template
from handler.plan import staged
from handler.plan.question import Question
from handler.read.compare import SourceChange

# Keeps the record far below the 256 KiB that all annotations share.
_MOST_KEYS = 100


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


def _with_change(asked: Question, pending: Pending, change: SourceChange) -> Pending:
    label = asked.snapshot.label(change.source)
    keys = dict(pending.keys)
    names = sorted({*keys.pop(label, ()), *change.keys})
    if names := names[: _MOST_KEYS - sum(map(len, keys.values()))]:
        keys[label] = tuple(names)
    if not pending.sources and (seen := asked.snapshot.seen(change.source)):
        pending = replace(pending, not_before=seen.not_before)
    sources = pending.sources | {label: change.verb}
    return replace(pending, sources=sources, last=asked.now, keys=keys)
