"""Whether a consumer is settled, and what to tell the handler about one that is not.

The record is the acknowledgement: only what the workload watch shows counts.
"""

from collections.abc import Hashable
from typing import NamedTuple

from msgspec.structs import replace

from core.cloudevents.events import Hint, Seen
from core.kube import kinds
from core.model import record
from core.model.record import Entry, Record
from core.model.sources import ABSENT, SourceRef, Verb
from core.pacing import holds, looks, staging, undoing
from core.pacing.needs import Need, is_deployed_over, need_of
from exporter.cache import evidence
from exporter.cache.index import Index
from exporter.cache.observations import Consumer
from exporter.queue.facts import CachedFacts
from exporter.queue.staged import StagedSources


class Assessment(NamedTuple):
    owed: str = ""
    """What the handler has to look at. Empty: settled."""
    source: tuple[SourceRef, Verb] | None = None
    wake_at: float | None = None
    polls: bool = False
    """Only the handler can see progress, so repeated events are no sign of failure."""
    once: Hashable = None
    """No record will acknowledge this, so a 2xx has to do."""
    only_pods: bool = False
    """Only its pods need a look. They may show nothing to record, so a 2xx counts as one."""
    is_reranked: bool = False
    """Its place in the stages is about to change, so no other may take a turn."""
    rolls: bool = False
    """A deferred roll has come due."""


SETTLED = Assessment()


def assess(facts: CachedFacts, now: float) -> Assessment:
    index, consumer = facts.index, facts.consumer
    assessment = _assess(facts, now)
    if assessment.owed and index.settings.dry_run:
        assessment = assessment._replace(
            once=(epochs(index, consumer), consumer.following.problems)
        )
    return (
        SETTLED if assessment.once is not None and assessment.once == consumer.told else assessment
    )


def epochs(index: Index, consumer: Consumer) -> tuple[int, ...]:
    return tuple(index.source(ref).epoch for ref in consumer.links)


def is_contested(consumer: Consumer) -> bool:
    return consumer.record_lost and consumer.contested_until is not None


def has_adopted_over_change(consumer: Consumer) -> bool:
    """Whether its record adopted a source over a change that this exporter is sure of."""
    return any(
        link.is_sure and _is_adopted_late(consumer, ref) for ref, link in consumer.links.items()
    )


def hint_for(
    index: Index,
    consumer: Consumer,
    quiet: bool,
    staged: StagedSources | None = None,
    only_pods: bool = False,
    now: float = 0,
    lead: float = 0,
) -> Hint:
    """`lead` is how far the wall clock is ahead of `now`."""
    workload, watched = consumer.workload, consumer.watched
    carriers = {ref: evidence.carrier(consumer, index.source(ref)) for ref in consumer.links}
    last_carrier = max(filter(None, carriers.values()), default=None)
    sources = {
        ref.label(workload.key.namespace): Seen(
            version=index.source(ref).version,
            change=link.change,
            adopted_late=_is_adopted_late(consumer, ref),
            carried=carriers[ref] is not None,
            deployed_between=evidence.has_deploy_between(consumer, link),
            not_before=link.not_before and round(link.not_before + lead, 3),
            turn=staged.offer(ref, workload.key) if staged else None,
            only_other_keys=link.only_other_keys,
            edits=link.edits if index.has_changed(consumer, ref) else 0,
            written_at=link.written_at,
        )
        for ref, link in consumer.links.items()
    }
    moments = (watched.since, watched.resumed_at)
    steady_for, resumed_for = (max(now - at, 0) if at else None for at in moments)
    return Hint(
        workload=str(workload.key),
        state=workload.state_id,
        sources=sources,
        quiet=quiet,
        previous_template=last_carrier.replaced if last_carrier else "",
        baseline=record.write(consumer.record) if consumer.record and consumer.record_lost else "",
        contested=is_contested(consumer),
        namespace_version=index.namespace(workload.key.namespace).version,
        only_pods=only_pods,
        steady_for=steady_for,
        resumed_for=resumed_for,
        shape=workload.shape_id,
        admitted=bool(consumer.admitted),
    )


def _assess(facts: CachedFacts, now: float) -> Assessment:
    index, consumer = facts.index, facts.consumer
    workload, written = consumer.workload, consumer.record
    if not consumer.in_scope:
        return SETTLED
    if workload.is_keeper:
        return Assessment("a Job's replacement is unfinished", polls=True)
    if consumer.too_new:
        return Assessment("its record is of a newer version", once=workload.record_text)
    if not consumer.following:
        is_done = workload.record_text is None or workload.awaits_template
        return SETTLED if is_done else Assessment("it has opted out")
    if behind := [ref for ref in consumer.links if not _is_current(index, consumer, ref)]:
        ref = max(behind, key=lambda ref: consumer.links[ref].touched_at)
        verb = _verb(index, consumer, ref)
        if verb and ref.kind in kinds.SOURCES:
            return Assessment(f"{ref.label(workload.key.namespace)} was {verb}", (ref, verb))
        return Assessment("a source is not recorded as it is now")
    if written is None or not _describes(written, consumer):
        return Assessment("its record is out of date")
    if not all(_has_copy_of_stages(index, consumer, written, ref) for ref in consumer.links):
        return Assessment("its copy of a source's stages is out of date")
    if consumer.contested_until is not None and consumer.contested_until <= now:
        consumer.contested_until = None
    if consumer.record_lost and not is_contested(consumer):
        return Assessment("another writer reverted its record")
    if consumer.following.rests_on_record and consumer.told != workload.record_text:
        # Only the handler can check the record's seal.
        return Assessment("a source in another namespace is gone", once=workload.record_text)
    assessment = _for_need(facts, written, now)
    if undoing.unanswered_failure(written):
        return Assessment("its change may have to be undone", polls=True)
    if _lacks_history(index, consumer, written) and (assessment.only_pods or not assessment.owed):
        return Assessment("a content is not stored yet", wake_at=assessment.wake_at, polls=True)
    if assessment.owed or not is_contested(consumer):
        return assessment
    if consumer.told != "contested":
        return Assessment("another writer keeps reverting its record", once="contested")
    return Assessment(wake_at=min(filter(None, (assessment.wake_at, consumer.contested_until))))


def _lacks_history(index: Index, consumer: Consumer, written: Record) -> bool:
    home = consumer.workload.key.namespace
    config_maps = (ref for ref in consumer.links if ref.kind == kinds.CONFIGMAP)
    return any(undoing.is_behind(index.wish(ref), written, ref.label(home)) for ref in config_maps)


def _describes(written: Record, consumer: Consumer) -> bool:
    following = consumer.following
    return (
        written.uid == consumer.workload.uid
        and len(written.sources) == len(following.follows)
        and written.patterns == following.patterns
        and not any(map(_predates_certificates, written.sources.items()))
        and written.warned == record.warned_of(following.problems + consumer.policy.problems)
    )


def _predates_certificates(labelled: tuple[str, Entry]) -> bool:
    """0.2.0 did not note when a Secret's certificate expires, nor its `metadata`."""
    label, entry = labelled
    return label.startswith(f"{kinds.SECRET}/") and entry.version != ABSENT and not entry.metadata


def _has_copy_of_stages(index: Index, consumer: Consumer, written: Record, ref: SourceRef) -> bool:
    label = ref.label(consumer.workload.key.namespace)
    entry, is_owed = written.sources[label], written.pending and label in written.pending.sources
    return entry == staging.with_copy(entry, ref, index.annotations(ref), bool(is_owed))


def _for_need(facts: CachedFacts, written: Record, now: float) -> Assessment:
    consumer = facts.consumer
    workload, settings = consumer.workload, facts.index.settings
    # Admission changed the roll's template, and the handler's write that says so has failed. Until
    # one gets through, no outcome can be recorded either.
    roll = written.roll
    if consumer.admitted:
        written = replace(written, roll=None)
    need = need_of(workload, consumer.policy, written, facts, settings, now)
    if need.step or need.record != written:
        return _for_difference(consumer, written, need)
    if consumer.admitted and roll:
        # A Broker may lose the event, and a webhook may fail that write for good.
        tries, again_at = looks.tries_by(roll.at, now)
        if consumer.told != (once := (workload.state_id, tries)):
            return Assessment("admission changed its pod template", once=once)
        return Assessment(wake_at=min(filter(None, (need.due_at, again_at)), default=None))
    if need.look_at is not None and need.look_at <= now:
        return Assessment("its pods are due a look", polls=True, only_pods=True)
    return Assessment(wake_at=min(filter(None, (need.due_at, need.look_at)), default=None))


def _for_difference(consumer: Consumer, written: Record, need: Need) -> Assessment:
    old, new = written.pending, need.record.pending
    # Announced as its source's change, the consumers of a stage share their events.
    label = min(new.sources) if new and new.rank else ""
    ref = SourceRef.from_label(label, consumer.workload.key.namespace)
    source = (ref, new.sources[label]) if new and ref and ref.kind in kinds.SOURCES else None
    if is_deployed_over(consumer.workload, written):
        return Assessment("a deploy has replaced its roll")
    if need.step in ("evict", "reload"):
        return Assessment(f"there are pods to {need.step}", polls=True)
    if need.step:
        return Assessment("a deferred roll is due", source, polls=need.is_unknown, rolls=True)
    if need.hold and new != old:
        is_reranked = bool(old and new and (old.rank, old.unready) != (new.rank, new.unready))
        return Assessment(f"it now waits: {need.hold.detail}", source, is_reranked=is_reranked)
    if need.record.stale != written.stale:
        return Assessment("another writer reverted its marker")
    if need.record.roll != written.roll or need.record.sources != written.sources:
        return Assessment("its roll may have ended", polls=True, only_pods=True)
    return Assessment("its record is out of date")


def _is_adopted_late(consumer: Consumer, ref: SourceRef) -> bool:
    entry = consumer.entry(ref)
    return entry is not None and entry.adopted in consumer.links[ref].late


def _is_current(index: Index, consumer: Consumer, ref: SourceRef) -> bool:
    """As a side effect, lets go of evidence that the entry has acknowledged."""
    entry, state, link = consumer.entry(ref), index.source(ref), consumer.links[ref]
    if entry is None:
        return False
    pending = consumer.record.pending if consumer.record else None
    if pending and pending.reason == holds.MISSING and link.same_since:
        link.same_since, link.matched = "", None  # the key that it waits for may be an ignored one
    if state.is_same_as(entry.version, link.same_since):
        link.matched = (entry.version, state.epoch)
    if link.matched != (entry.version, state.epoch) or _is_adopted_late(consumer, ref):
        return False
    link.drop_evidence()
    link.only_other_keys &= entry.version != state.version
    follow = consumer.following.follows[ref]
    return state.version == ABSENT or (entry.keys, entry.ignored) == (follow.keys, follow.ignored)


def _verb(index: Index, consumer: Consumer, ref: SourceRef) -> Verb | None:
    """None when this is no news about the source, but about the workload."""
    entry, state = consumer.entry(ref), index.source(ref)
    if entry is None or entry.version == state.version:
        return consumer.links[ref].change or None
    if state.version == ABSENT:
        return "deleted"
    return "created" if entry.version == ABSENT else "updated"
