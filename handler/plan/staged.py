"""What a decision notes in the record for the stages."""

from msgspec.structs import replace

from core.following.source_lists import ignored_keys
from core.model import digests, record
from core.model.record import Entry, Pending, Record
from core.pacing import stages
from core.pacing.needs import Need
from handler.plan.question import Question


def with_changes(asked: Question, written: Record) -> Record:
    snapshot, pending = asked.snapshot, written.pending
    if pending and (restaged := set(filter(asked.staging, asked.changed & pending.sources.keys()))):
        # New content starts its stages over, even where a deploy has carried it.
        halts = {label: halt for label, halt in pending.halts.items() if label not in restaged}
        pending = replace(pending, rank="", halts=halts)
    if pending and snapshot.cannot_defer:
        pending = replace(pending, rank=stages.LAST)
    sources = {
        label: _with_stage(asked, label, entry, bool(pending and label in pending.sources))
        for label, entry in written.sources.items()
    }
    return replace(written, pending=pending, sources=sources)


def entry_after_roll(need: Need, pending: Pending, label: str, entry: Entry) -> Entry:
    if label in need.bakes and pending.rank in (stages.PROVES, stages.LATE):
        return replace(entry, stage=record.ON_TRIAL)
    if label in need.bakes and pending.rank == stages.REPAIR:
        return replace(entry, stage=record.REPAIRING)
    return entry if entry.stage else replace(entry, content="")


def _with_stage(asked: Question, label: str, entry: Entry, is_owed: bool) -> Entry:
    """A consumer keeps its part in the stages for as long as it has that content."""
    old = asked.old.sources.get(label)
    is_same = label not in asked.changed
    if is_owed and asked.staging(label):
        if old and old.content and is_same and not old.stage:
            return replace(entry, content=old.content)
        source, key = asked.snapshot.sources[asked.refs[label]], asked.snapshot.keys.current
        whole = entry.digest
        if source and (entry.keys is not None or entry.ignored):
            whole = digests.digest(source, key, but=ignored_keys(source.annotations))
        return replace(entry, content=whole[-8:])
    if old and old.stage and is_same:
        return replace(entry, content=old.content, stage=old.stage)
    return entry
