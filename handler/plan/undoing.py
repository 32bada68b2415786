"""What a decision notes for history and undo: in the record, and on the revisions."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from core.model import history, record
from core.model.history import Outcome
from core.model.record import Entry, Halt, Record, Roll
from core.model.sources import SourceRef
from core.pacing import halts, last_roll, outcomes, ranks, standing, undoing
from core.pacing.facts import UNKNOWN
from core.pacing.undoing import Stored, Wish
from handler.read.snapshot import Lookups, Snapshot

# Keeps the record small. A roll for more than one source is never undone anyway.
_MOST_CONTENTS = 10
_NOT_KEPT = Stored(Wish())


class Note(NamedTuple):
    """What one roll has shown of one content."""

    source: SourceRef
    content: str
    word: Literal["good", "interrupted", "failed", "recovered"]
    halt: Halt | None = None

    def applied(self, outcome: Outcome) -> Outcome:
        if self.halt is None:
            return replace(outcome, **{self.word: True})
        if self.word == "failed":
            return outcome.with_failure(self.halt)
        return outcome.without_failure(self.halt.workload)


def with_stores(snapshot: Snapshot, written: Record) -> Record:
    """Before `need_of`, which holds back a content that was undone and has come back."""
    old = snapshot.record.sources if snapshot.record else {}

    def noted(label: str, entry: Entry) -> Entry:
        stored, before = snapshot.stored.get(label, _NOT_KEPT), old.get(label)
        on_failure = before.on_failure if before else ""
        if not (on_failure or stored.content):
            return entry
        if before and not stored.content and before.digest == entry.digest:
            # A dry run or a command stores nothing, so what was noted of this content stands.
            stored = stored._replace(history=before.history, rejected=before.rejected)
        return replace(
            entry, on_failure=on_failure, history=stored.history, rejected=stored.rejected
        )

    return replace(written, sources={k: noted(k, entry) for k, entry in written.sources.items()})


def with_outcome(snapshot: Snapshot, new: Record, now: float) -> Record:
    """The last step before the record is sealed."""
    old = snapshot.record
    if new.roll:
        new = replace(new, roll=_roll(snapshot, new.roll))
    if not snapshot.only_pods:
        new = replace(new, sources={label: _entry(snapshot, new, label) for label in new.sources})
    # Sealing a record must not make true what someone else wrote into it.
    may_undo = any(entry.on_failure for entry in new.sources.values())
    is_doubted = may_undo and old is not None and new != old and not snapshot.is_sealed
    return replace(new, unsealed_at=now) if is_doubted else new


def _entry(snapshot: Snapshot, written: Record, label: str) -> Entry:
    entry, wish = written.sources[label], snapshot.stored.get(label, _NOT_KEPT).wish
    if (on_failure := undoing.in_force(wish, written, label)) == entry.on_failure:
        return entry
    return replace(entry, on_failure=on_failure, history=entry.history if on_failure else "")


def _roll(snapshot: Snapshot, roll: Roll) -> Roll:
    old = snapshot.record.roll if snapshot.record else None
    if old is None or old.id != roll.id:
        live = {label: one.content for label, one in snapshot.stored.items() if one.content}
        # A roll for another source goes on to try out what the last one had not proved.
        before = snapshot.record
        unproved = (
            (k for k in old.contents if not _is_proved(before, old, k)) if before and old else ()
        )
        tried = {*roll.sources, *unproved}
        labels = sorted(tried & live.keys())[:_MOST_CONTENTS]
        return replace(roll, contents={label: live[label] for label in labels})
    if roll.contents and not snapshot.is_sealed:
        roll = replace(roll, unsealed=True)
    if (roll.outcome, roll.blame) != (record.FAILED, old.blame):
        return replace(roll, undo="", refusal="")
    answer = snapshot.answer
    return replace(roll, undo=answer.undo, refusal=answer.refusal) if answer else roll


def halt_of(snapshot: Snapshot, roll: Roll) -> Halt:
    return halts.caused_by(snapshot.workload, roll)


def blamed(roll: Roll, label: str) -> bool:
    """Whether the roll has failed by the doing of that source's content."""
    is_by_content = (roll.outcome, roll.blame) == (record.FAILED, record.BY_CONTENT)
    return is_by_content and label in roll.sources


def notes_for(
    snapshot: Snapshot, new: Record, ended: tuple[Roll, ...], lookups: Lookups
) -> Iterator[Note]:
    """For a decision that is about to be written. Only a ConfigMap's own namespace judges it."""
    old, home = snapshot.record, snapshot.workload.key.namespace
    if old is None or not (old.pending or (old.roll and old.roll.contents)):
        return
    if snapshot.keys.current and not snapshot.is_sealed:
        return
    yield from _never_rolled(old, new, home)
    if not (old.roll and old.roll.contents) or old.roll.unsealed:
        return
    roll = next((one for one in (*ended, new.roll) if one and one.id == old.roll.id), old.roll)
    is_last = new.roll is not None and new.roll.id == roll.id
    crash = (
        _crash(snapshot, old, lookups)
        if old.roll.is_open and roll.outcome == record.SUPERSEDED
        else ""
    )
    for label, content in old.roll.contents.items():
        ref = SourceRef.from_label(label, home)
        if ref is None or ref.namespace != home:
            continue
        was_proved = _is_proved(old, old.roll, label)
        is_way_back = ranks.is_way_back(old.sources.get(label))
        if _has_recovered(snapshot, old, roll):
            yield Note(ref, content, "recovered", halt_of(snapshot, roll))
        if blamed(roll, label) and roll in ended:
            yield Note(ref, content, "failed", halt_of(snapshot, roll))
        elif crash and label in roll.sources:
            yield Note(ref, content, "failed", halt_of(snapshot, replace(roll, cause=crash)))
        elif not is_last and label in roll.sources and not (was_proved or is_way_back):
            yield Note(ref, content, "interrupted")
        elif is_last and roll.pods and _is_proved(new, roll, label) and not was_proved:
            yield Note(ref, content, "good")
            if label not in roll.sources:  # The roll that this one interrupted may have blamed it.
                yield Note(ref, content, "recovered", halt_of(snapshot, roll))


def _never_rolled(old: Record, new: Record, home: str) -> Iterator[Note]:
    """The contents that were replaced while they were still owed, as during a freeze."""
    for label in old.pending.sources if old.pending else ():
        before, after = old.sources.get(label), new.sources.get(label)
        ref = SourceRef.from_label(label, home)
        if not (before and after and before.history and ref and ref.namespace == home):
            continue
        is_known = ranks.is_way_back(before) or standing.has_returned(before)
        if before.digest != after.digest and not is_known:
            yield Note(ref, history.id_of(before.digest), "interrupted")


def _is_proved(written: Record, roll: Roll, label: str) -> bool:
    entry = written.sources.get(label)
    is_baking = entry is not None and entry.is_on_trial
    return roll.outcome in (record.SUCCEEDED, record.STARTED) and not is_baking


def _has_recovered(snapshot: Snapshot, old: Record, roll: Roll) -> bool:
    """By that roll, by a repair for another source, or by a deploy that came after."""
    if old.roll is None or not (old.roll.outcome == record.FAILED or roll.repairs):
        return False
    if roll.outcome == record.SUCCEEDED:
        return old.roll.outcome != record.SUCCEEDED and roll.pods > 0
    workload = snapshot.workload
    is_deployed = not last_roll.own_roll(workload, old) and workload.template != old.before
    return is_deployed and workload.progress.healthy and workload.progress.wanted > 0


def _crash(snapshot: Snapshot, old: Record, lookups: Lookups) -> str:
    """A fix may come before the verdict on the content that it corrects."""
    roll = last_roll.own_roll(snapshot.workload, old)
    if roll is None or roll.carried or roll.doubt or roll.blame not in ("", record.BY_CONTENT):
        return ""
    if (pods := lookups.running_pods()) is UNKNOWN:
        return ""
    return outcomes.cause_in(outcomes.crashing_pods(snapshot.workload, old, pods))
