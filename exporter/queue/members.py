"""A consumer's part in the stages, as the exporter's cache shows it."""

from core.model.sources import SourceRef
from core.pacing.members import Member, member_of
from exporter.cache.index import Index
from exporter.cache.observations import Consumer
from exporter.queue.settle import Assessment


def members_of(
    index: Index,
    consumer: Consumer,
    assessment: Assessment,
    now: float,
    is_silent: bool,
    is_offered: bool,
) -> dict[SourceRef, Member]:
    """For each staged source that it follows.

    `is_silent`: it has been announced often, to no effect. `is_offered`: it has been sent a turn.
    """
    workload, members = consumer.workload, {}
    for ref in consumer.links:
        if (staging := index.staging(ref, consumer.entry(ref))) is None:
            continue
        label, is_behind = ref.label(workload.key.namespace), index.has_changed(consumer, ref)
        member = member_of(
            workload,
            consumer.policy,
            consumer.record,
            label,
            staging,
            index.settings,
            now,
            is_behind,
        )
        if member and member.owes:
            member = member._replace(
                state="unrecorded" if assessment.is_reranked else member.state,
                is_refused=is_silent,
                is_offered=is_offered and not is_silent,
            )
        if member:
            members[ref] = member
    return members
