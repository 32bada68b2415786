"""The warnings that a decision gives rise to. Each is given once, as the record shows."""

from collections.abc import Iterator, Sequence

from core.model import record
from core.model.record import Record
from core.pacing import expiry, warnings
from core.pacing.owed import is_on_old_template
from core.pacing.standing import DOUBTS
from handler.plan.decision import Notice
from handler.plan.question import Question


def notices_for(asked: Question, problems: Sequence[str], new: Record) -> Iterator[Notice]:
    snapshot, old, found = asked.snapshot, asked.old, asked.found
    yield from (Notice(*one) for one in warnings.for_write(snapshot.workload.key, old, new))
    text = snapshot.workload.record_text
    is_damaged = text and (snapshot.restored or not snapshot.record) and not record.read_any(text)
    if new.warned != old.warned:
        yield from (Notice("InvalidAnnotation", problem) for problem in problems)
    for ref in set(found.unverifiable) - {change.source for change in found.changes}:
        yield Notice(
            "RecordUnverifiable",
            f"the entry for {snapshot.label(ref)} was made with a key that is gone, and the "
            "Secret was written to since; restart the workload if its content changed",
        )
    if is_damaged:
        effect = "the last one is restored" if snapshot.record else "its sources are adopted anew"
        yield Notice("RecordDamaged", f"{record.ANNOTATION} cannot be read, so {effect}")
    for label in sorted(asked.changed):
        if found.entries[label].origin == record.IMMUTABLE:
            yield Notice("ImmutableSourceReplaced", f"{label} {DOUBTS[record.IMMUTABLE]}")
    if asked.changed or _hold_of(old) != _hold_of(new):
        yield from (Notice("CertificateExpiring", one) for one in expiry.outlasted(new, asked.now))
    if snapshot.hint and snapshot.hint.contested:
        yield Notice(
            "RecordContested",
            f"another writer keeps reverting {record.ANNOTATION}, so it is left that way for a "
            "while; changes still roll this workload while the exporter runs",
        )
    elif snapshot.restored and not is_damaged:
        yield Notice(
            "RecordReverted",
            f"another writer removed or rewound {record.ANNOTATION}; it is restored, which "
            "restarts nothing. ConfigMaps and Secrets were not rolled back",
        )
    if is_on_old_template(snapshot.workload, old) and not old.stale and not found.changes:
        is_stale, had_marker = new.stale == record.REVERTED, not (old.roll and old.roll.carried)
        if is_stale or had_marker:
            yield Notice(
                "MarkerReverted",
                "another writer put back the pod template from before the last change, and it is "
                "left that way. "
                + ("Pods from before the change still run and are stale. " if is_stale else "")
                + "ConfigMaps and Secrets were not rolled back",
            )


def _hold_of(written: Record) -> object:
    return written.pending and (written.pending.reason, written.pending.until)
