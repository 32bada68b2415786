"""What a decision notes in the record for the stages."""

from collections.abc import Collection

from msgspec.structs import replace

from core.following.source_lists import ignored_keys
from core.model import digests, record
from core.model.record import Entry, Pending, Record
from core.pacing import ranks, staging
from core.pacing.needs import Need
from handler.plan.question import Question

# Enough of a digest to tell the contents of one source apart.
_SHORT = 8


def with_changes(asked: Question, written: Record) -> Record:
    snapshot, pending = asked.snapshot, written.pending
    if pending and (restaged := set(filter(asked.staging, asked.changed & pending.sources.keys()))):
        # New content starts its stages over, even where a deploy has carried it.
        halts = {label: halt for label, halt in pending.halts.items() if label not in restaged}
        pending = replace(pending, rank="", halts=halts)
    if pending and snapshot.cannot_defer:
        # It has no write in which to say what it can prove, so it takes its turn without one.
        pending = ranks.ranked(pending, snapshot.workload, snapshot.policy, written, asked.settings)
    sources = {
        label: _with_stage(asked, label, entry, bool(pending and label in pending.sources))
        for label, entry in written.sources.items()
    }
    return replace(written, pending=pending, sources=sources)


def entry_after_roll(need: Need, pending: Pending, label: str, entry: Entry) -> Entry:
    if label in need.bakes:
        is_repair = pending.rank == ranks.REPAIR
        return replace(entry, stage=record.REPAIRING if is_repair else record.ON_TRIAL)
    last = need.record.roll
    has_proved_nothing = entry.is_on_trial and last and ranks.is_blameless(last)
    return replace(entry, stage="") if has_proved_nothing else entry


def after_carried(asked: Question, written: Record, labels: Collection[str]) -> Record:
    """Makes a deploy that carries these sources' changes their first stage.

    `written` has been through `with_changes`, and its roll describes that deploy.
    """
    snapshot, roll = asked.snapshot, written.roll
    bakes = {
        label: one.bake
        for label in labels
        if (one := asked.staging(label)) and not ranks.is_way_back(written.sources[label])
    }
    if not (roll and bakes and ranks.can_prove(snapshot.workload, snapshot.policy, asked.settings)):
        return written
    trials = {label: replace(written.sources[label], stage=record.ON_TRIAL) for label in bakes}
    roll = replace(roll, bake=max(roll.bake, *bakes.values()))
    return replace(written, sources=written.sources | trials, roll=roll)


def _with_stage(asked: Question, label: str, entry: Entry, is_owed: bool) -> Entry:
    """A consumer keeps its part in the stages for as long as it has that content."""
    ref, old = asked.refs[label], asked.old.sources.get(label)
    source, is_changed = asked.snapshot.sources[ref], label in asked.changed
    if old and (old.staging or old.last_good):
        entry = replace(entry, staging=old.staging, inherits=old.inherits, last_good=old.last_good)
    if old and old.content and not is_changed:
        entry = replace(entry, content=old.content, stage=old.stage)
    elif (is_owed or is_changed) and asked.staging(label):
        whole = entry.digest
        if source and not entry.follows_all_keys:
            key = asked.snapshot.keys.current
            whole = digests.digest(source, key, but=ignored_keys(source.annotations))
        entry = replace(entry, content=whole[-_SHORT:], stage="")
    if is_changed and old and not ranks.is_way_back(entry):
        entry = replace(entry, last_good=_last_good(asked, label, old, entry))
    return staging.with_copy(
        entry, ref, source.annotations if source else {}, is_owed or is_changed
    )


def _last_good(asked: Question, label: str, old: Entry, new: Entry) -> str:
    """The content that it is leaving, unless it never got that or has not come through it well."""
    if not asked.staging(label):
        return ""
    before, workload = asked.old, asked.snapshot.workload
    is_owed = any(owed and label in owed.sources for owed in (before.pending, before.notified))
    roll = before.roll if before.roll and label in before.roll.sources else None
    is_unproved = old.is_on_trial or (
        roll and roll.outcome not in (record.SUCCEEDED, record.STARTED)
    )
    is_up = workload.progress.is_available and workload.progress.wanted
    if is_owed or is_unproved or not is_up or old.digest == new.digest:
        return old.last_good
    return old.digest[-_SHORT:]
