"""A consumer's part in the stages, as the exporter's cache shows it."""

from core.model.sources import SourceRef
from core.pacing.stages import Member, member_of
from core.pacing.staging import Staging
from exporter.cache.index import Index
from exporter.cache.observations import Consumer
from exporter.queue.settle import Assessment


def members_of(
    index: Index, consumer: Consumer, assessment: Assessment, is_failing: bool, now: float
) -> dict[SourceRef, tuple[Member, Staging]]:
    """Its part in the stages of each staged source that it follows."""
    workload, written, members = consumer.workload, consumer.record, {}
    for ref in consumer.links:
        if (staging := index.staging(ref)) is None:
            continue
        label, member = ref.label(workload.key.namespace), None
        if index.has_changed(consumer, ref):
            member = Member(workload.key, "unrecorded")
        elif written and label in written.sources:
            member = member_of(workload, consumer.policy, written, label, index.settings, now)
        if member and member.state == "waiting" and assessment.is_reranked:
            member = Member(workload.key, "unrecorded", halt=member.halt)
        if member and member.state == "unrecorded" and is_failing:
            member = member._replace(state="unwritable")
        if member:
            members[ref] = (member, staging)
    return members
