"""What only the exporter can know about a consumer, because only it sees things happen in order."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from core.base import memory
from core.kube import kinds
from core.model import record
from core.model.record import Record
from core.model.sources import ABSENT, SourceRef, Verb
from exporter.cache.observations import (
    Consumer,
    Deploy,
    Link,
    Observation,
    Position,
    SourceState,
    is_written_after,
    precedes,
    surely_follows,
)

_MOST_TEMPLATES = 10
_MOST_DEPLOYS = 4
# A controller reverts a record at once. A tool that applies now and then, such as Terraform, takes
# longer: each of its reverts counts for a tenth, and is forgotten in ten seconds.
_AT_ONCE_SECONDS = 2
_SLOW_REVERT = 0.1
_SECONDS_TO_FORGET_ONE = 100
_REVERTS_TOLERATED = 2
_FIRST_TRUCE_SECONDS = 60
_MOST_DOUBLINGS = 6
_NO_STATUSES: dict[str, str] = {}


def note_change(
    consumer: Consumer,
    ref: SourceRef,
    seen: Observation,
    verbs: Sequence[Verb],
    is_new: bool,
    certain: bool,
) -> None:
    """`is_new`: this very write made the source followed. `certain`: fingerprints show it."""
    link, follow = consumer.links[ref], consumer.following.follows[ref]
    link.touched_at = seen.at
    verb = next(filter(follow.rolls_on, verbs), None)
    # Its pods already start with a change that was written first and merely arrived second.
    if verb is None or (not is_new and precedes(seen, link.since)):
        return
    link.is_sure |= (certain or verb != "updated") and surely_follows(seen, link.since)
    if link.change != "updated":
        link.change, link.changed = verb, seen
    elif verb == "updated" and certain and ref.kind in (kinds.CONFIGMAP, kinds.SECRET):
        link.changed_again = True


def note_overtaking_edit(consumer: Consumer, ref: SourceRef, source: SourceState) -> None:
    """A watch of workloads that lags shows a consumer only after an edit that came later."""
    link = consumer.links[ref]
    is_later = source.was_edited and is_written_after(source.changed, link.since)
    if is_later and consumer.entry(ref) is None and consumer.following.follows[ref].on_update:
        link.change, link.changed, link.late = "updated", source.changed, (source.version,)
        link.touched_at = source.changed_at


def note_template(
    consumer: Consumer, seen: Observation, place: Position | None, ours: bool
) -> None:
    template = consumer.workload.template
    # After none, as when a `workloadRef` named nothing, it may be the one that the pods have.
    if ours or template in consumer.templates or not consumer.templates[-1]:
        consumer.deploys = ()
    elif place:
        deploy = Deploy(place, consumer.templates[-1])
        consumer.deploys = (*consumer.deploys, deploy)[-_MOST_DEPLOYS:]
    consumer.retemplated = None if ours else seen
    consumer.templates = (*consumer.templates, template)[-_MOST_TEMPLATES:]


def note_record(consumer: Consumer, now: float) -> None:
    workload, known = consumer.workload, consumer.record
    try:
        live, consumer.too_new = record.read(workload.record_text, workload.uid), False
    except record.NewerRecordError:
        consumer.record, consumer.record_lost, consumer.too_new = None, False, True
        return
    if known and (live is None or live.serial < known.serial):
        if not consumer.record_lost:
            _note_revert(consumer, now)
        consumer.record_lost = True
        return
    if known and live and consumer.record_lost:
        _note_adopted_over(consumer, known, live)
    consumer.record = live and _compact(live, workload.uid)
    consumer.record_lost, consumer.record_seen_at = False, now


def note_admission(consumer: Consumer) -> None:
    """Once an autoscaler has moved the generation, the workload no longer shows this."""
    workload, roll = consumer.workload, consumer.record.roll if consumer.record else None
    is_admitted = (
        roll
        and roll.is_open
        and roll.template != workload.template
        and (roll.generation == workload.generation or consumer.admitted == workload.template)
    )
    consumer.admitted = workload.template if is_admitted else ""


def carrier(consumer: Consumer, source: SourceState) -> Deploy | None:
    """The first deploy known to follow the source's last change. All later ones follow it too."""
    changed = source.changed
    if source.last_life and source.traits is not None and consumer.retemplated:
        came, went = source.last_life
        changed = came if surely_follows(went, consumer.retemplated) else changed
    if not changed.version:  # a deletion that only a list showed has no place in time
        return None
    return next((each for each in consumer.deploys if each.not_before.is_after(changed)), None)


def has_deploy_between(consumer: Consumer, link: Link) -> bool:
    if not (link.changed_again and link.changed and consumer.retemplated):
        return False
    return precedes(link.changed, consumer.retemplated)


def _compact(written: Record, uid: str) -> Record:
    """An equal record, without its own copies of what is kept anyway."""
    sources = {
        label: replace(
            entry,
            adopted=entry.version if entry.adopted == entry.version else entry.adopted,
            statuses=entry.statuses or _NO_STATUSES,
        )
        for label, entry in written.sources.items()
    }
    marks = memory.shared(written.marks)
    return replace(written, uid=written.uid and uid, sources=sources, marks=marks)


def _note_revert(consumer: Consumer, now: float) -> None:
    lasted = now - consumer.record_seen_at
    remembered = max(consumer.reverts - lasted / _SECONDS_TO_FORGET_ONE, 0)
    reverts = remembered + (1 if lasted < _AT_ONCE_SECONDS else _SLOW_REVERT)
    consumer.reverts = min(reverts, _REVERTS_TOLERATED + _MOST_DOUBLINGS + 1)
    doublings = math.ceil(consumer.reverts - _REVERTS_TOLERATED) - 1
    consumer.contested_until = now + _FIRST_TRUCE_SECONDS * 2**doublings if doublings >= 0 else None


def _note_adopted_over(consumer: Consumer, lost: Record, live: Record) -> None:
    """An event without the baseline has the handler adopt what the lost record shows as changed."""
    owed = lost.pending.sources if lost.pending and not live.pending else {}
    for ref, link in consumer.links.items():
        label = ref.label(consumer.workload.key.namespace)
        old, new = lost.sources.get(label), live.sources.get(label)
        if not (old and new and new.adopted):
            continue
        schemes = {entry.digest.rpartition(":")[0] for entry in (old, new)}
        is_alike = len(schemes) == 1 and (old.keys, old.ignored) == (new.keys, new.ignored)
        differs = is_alike and old.digest != new.digest
        gone = new.version == ABSENT and old.version != ABSENT
        verb = owed.get(label) or ("deleted" if gone else "updated" if differs else None)
        if verb and consumer.following.follows[ref].rolls_on(verb):
            link.change, link.late, link.is_sure = verb, (*link.late, new.adopted), True
