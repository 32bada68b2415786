"""The sources and workloads that a command names, and for a source, all that use it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from core.base.errors import RollcallError
from core.base.lazy import cached_property
from core.following.interest import interest_of
from core.kube import kinds
from core.kube.kinds import Json, Kind
from core.model import record
from core.model.history import Undone
from core.model.sources import SourceRef
from core.model.workload import REPLACES
from core.pacing import halts
from core.pacing.change import StagedChange
from handler.apply import jobs
from handler.read.reader import Live
from rollcall import targets
from rollcall.views import staged
from rollcall.views.consumer import ConsumerStatus, status_of
from rollcall.views.other_pods import OtherPod, other_pods
from rollcall.views.question import followers, staged_change, within_reach
from rollcall.views.survey import Survey


@dataclass(frozen=True)
class SourceStatus:
    survey: Survey = field(repr=False)
    ref: SourceRef
    version: str
    """Empty when it does not exist, or may not be read."""
    consumers: Sequence[ConsumerStatus]
    change: StagedChange | None

    @property
    def label(self) -> str:
        return self.ref.label(self.ref.namespace)

    @cached_property
    def other_pods(self) -> list[OtherPod] | None:
        return other_pods(self.survey, self.ref, self.consumers)

    @property
    def undone(self) -> str:
        return undo_words(self.ref, mark) if (mark := self.survey.undone(self.ref)) else ""

    def runs(self, consumer: ConsumerStatus) -> str:
        """Which content its pods were started with: latest, older, both or unknown."""
        labels = [self.ref.label(consumer.key.namespace)]
        condition = consumer.asked.condition(*labels) if consumer.asked else "unrecorded"
        state, old = consumer.state_for(labels).name, consumer.old_pods(labels)
        if condition in ("unverified", "unrecorded") or state == "unverified":
            return "unknown"
        owed = consumer.record and (consumer.record.pending or consumer.record.notified)
        if not consumer.pods and owed and owed.only(labels):
            return "older"
        if consumer.pods is None or old is None:
            return "latest" if state == "current" else "unknown"
        return "latest" if not old else "older" if len(old) == len(consumer.pods) else "both"

    def report(self, with_others: bool) -> Json:
        home, others = self.ref.namespace, self.other_pods if with_others else None
        return {
            **self.ref._asdict(),
            "resourceVersion": self.version or None,
            "runs": {targets.name_of(one.key, home): self.runs(one) for one in self.consumers},
            "stages": staged.report(self.change, home) if self.change else None,
            "undone": self.undone or None,
            "otherPods": None if others is None else [pod._asdict() for pod in others],
        }


def undo_words(ref: SourceRef, mark: Undone) -> str:
    name = targets.name_of(mark.halt.workload, ref.namespace) if mark.halt else ""
    broke = f", since it broke {halts.culprit(mark.halt, name)}" if mark.halt else ""
    return (
        f"the last change of {ref.label(ref.namespace)} was undone{broke}; correct it, or let it "
        "in again with `rollcall resume`"
    )


def source_status(survey: Survey, ref: SourceRef) -> SourceStatus:
    """For a source that a person has named, where a mistyped name must not pass for all well."""
    survey.namespace(ref.namespace)
    if why := survey.out_of_scope(ref.namespace):
        raise RollcallError(why)
    lives = [one.live for one in followers(survey, ref)]
    lives += (live for live in within_reach(survey, ref) if _cannot_be_asked(survey, live, ref))
    source, label = survey.source(ref), ref.label(ref.namespace)
    if not (lives or source or ref in survey.hidden):
        raise RollcallError(f"there is no {label} in the namespace {ref.namespace}")
    if ref in survey.hidden and not lives:
        survey.notes.add(f"you may not read {label}, to see who follows it")
        survey.complete = False
    consumers = list(filter(None, survey.each(lambda live: status_of(survey, live), lives)))
    version = source.version if source else ""
    return SourceStatus(survey, ref, version, consumers, staged_change(survey, ref))


def named(
    survey: Survey, namespace: str, wanted: Sequence[tuple[str, str]]
) -> tuple[list[ConsumerStatus], list[SourceStatus]]:
    """With no namespace, the sources of these names in all."""
    # The workloads are read first, or one could seem to lack a content that is older than its own.
    lives = [
        _workload(survey, targets.workload_kind(word, survey.settings), namespace, name)
        for word, name in wanted
        if not targets.source_kind(word)
    ]
    refs = (
        SourceRef(kind, home, name)
        for word, name in wanted
        if (kind := targets.source_kind(word))
        for home in ([namespace] if namespace else _homes(survey, kind, name))
    )
    sources = [source_status(survey, ref) for ref in dict.fromkeys(refs)]
    return [_consumer(survey, live) for live in lives], sources


def _cannot_be_asked(survey: Survey, live: Live, ref: SourceRef) -> bool:
    """A Job that is being replaced, or a workload with a newer record, must not pass unseen."""
    workload = live.workload
    if workload.is_keeper:
        home = workload.key.namespace
        uses_it = home == ref.namespace and (ref.kind, ref.name) in workload.uses
        return uses_it or ref.label(home) in jobs.followed_by_replacement(live.object)
    try:
        record.read_any(workload.record_text)
    except record.NewerRecordError:
        in_scope = not survey.out_of_scope(workload.key.namespace)
        return in_scope and interest_of(workload, survey.settings).may_follow(ref)
    return False


def _homes(survey: Survey, kind: str, name: str) -> list[str]:
    interests = [interest_of(live.workload, survey.settings) for live in survey.all_workloads("")]
    homes = survey.namespaces_with(kind, name) | {
        ref.namespace
        for interest in interests
        for ref in filter(interest.may_follow, interest.named)
        if (ref.kind, ref.name) == (kind, name)
    }
    if homes := {home for home in homes if not survey.out_of_scope(home)}:
        return sorted(homes)
    raise RollcallError(f"there is no {kind}/{name} in any namespace of Rollcall's")


def _workload(survey: Survey, kind: Kind, namespace: str, name: str) -> Live:
    listed = survey.workloads(kind, namespace) if kind == kinds.JOB else []
    keepers = (job for job in listed if job.workload.annotations.get(REPLACES) == name)
    return next(keepers, None) or survey.one_workload(kind, namespace, name)


def _consumer(survey: Survey, live: Live) -> ConsumerStatus:
    key = live.workload.key
    in_scope = key.kind in survey.settings.workload_kinds and not survey.out_of_scope(key.namespace)
    consumer = status_of(survey, live) if in_scope else None
    if consumer is None:
        explain = f"rollcall explain {key.label} -n {key.namespace}"
        raise RollcallError(f"{key.label} follows nothing; `{explain}` says why")
    return consumer
