"""One look of `rollcall wait` at all that it waits for, and what follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from core.model import history
from core.model.digests import mount_digest
from core.model.history import Undone
from core.model.sources import Source, SourceRef
from rollcall import targets
from rollcall.views import staged
from rollcall.views.consumer import ConsumerStatus, Verdict
from rollcall.views.expected import Expected
from rollcall.views.other_pods import OtherPod
from rollcall.views.source import SourceStatus, named, source_status, undo_words
from rollcall.views.survey import Survey

_FOR_OTHER_PODS = {
    "older": Verdict("unverified", "older"),
    "terminating": Verdict("waiting", "terminating"),
}


@dataclass
class Look:
    survey: Survey
    namespace: str
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """By the name of a workload, another pod, or a source."""
    consumers: dict[str, ConsumerStatus] = field(default_factory=dict)
    other_pods: list[OtherPod] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    doubt: str = ""
    """Why there may be consumers or pods that the look has missed."""
    may_be_verified: bool = False
    """A doubt may pass once the handler has recorded the last write."""
    _labels: dict[str, set[str] | None] = field(default_factory=dict)

    def add_named(self, wanted: Sequence[tuple[str, str]], others: bool) -> None:
        workloads, sources = named(self.survey, self.namespace, wanted)
        refs = [source.ref for source in sources]
        for consumer in workloads:
            self._add(consumer, None)
            refs += consumer.asked.refs.values() if consumer.asked else ()
        for source in sources:
            self._add_source(source, others)
        # After an undo the pods are fine, but the change that the caller waits for is not live.
        for ref in refs:
            if mark := self.survey.undone(ref):
                self._say_of(ref, Verdict("failed", "undone", undo_words(ref, mark)))

    def add_expected(self, expected: Expected, others: bool) -> None:
        ref = SourceRef(expected.kind, expected.namespace or self.namespace, expected.name)
        if self.survey.source(ref) is None and ref not in self.survey.hidden:
            self.survey.namespace(ref.namespace)  # A mistyped one is an error, and no wait.
            self._say_of(ref, Verdict("waiting", "absent", "it does not exist yet"))
            return
        # The content is read after the workloads, and must be the one that they were judged by.
        source, live = source_status(self.survey, ref), self.survey.content(ref)
        if live is None and ref in self.survey.hidden:
            self._say_of(ref, Verdict("unverified", "unverified", "you may not read it"))
        elif live and live.version == source.version and expected.has_arrived(live):
            self._add_source(source, others)
        elif live and (mark := self._rejection(expected, live)):
            self._say_of(ref, Verdict("failed", "undone", undo_words(ref, mark)))
        else:
            self._say_of(ref, Verdict("waiting", "pending", "it does not have that content yet"))

    def having(self, result: str) -> dict[str, Verdict]:
        return {name: one for name, one in self.verdicts.items() if one.result == result}

    def result(self, is_patient: bool) -> str:
        """Empty while there is something to wait for."""
        if ending := next(filter(self.having, ("halted", "failed")), None):
            return ending
        if self.having("waiting") or (self.may_be_verified and is_patient):
            return ""
        return "unverified" if self.having("unverified") or self.doubt else "done"

    def _rejection(self, expected: Expected, live: Source) -> Undone | None:
        mark, digest = self.survey.undone(live.ref), mount_digest(expected.applied_to(live))
        return mark if mark and mark.rejected == history.id_of(digest) else None

    def _say_of(self, ref: SourceRef, verdict: Verdict) -> None:
        """It goes first, since the conclusion quotes the first verdict of its kind."""
        self.verdicts = {ref.label(self.namespace): verdict} | self.verdicts

    def _add_source(self, source: SourceStatus, others: bool) -> None:
        for consumer in source.consumers:
            self._add(consumer, source.ref)
        if source.change and source.change.waiting and source.change.in_stage:
            self.remarks.append(f"{source.label} is at stage {staged.stage(source.change)}")
        if others:
            self._add_other_pods(source)
        if not self.survey.complete:
            self.doubt = "you may not see all that follows it"

    def _add(self, consumer: ConsumerStatus, ref: SourceRef | None) -> None:
        """For one source, or for all that it follows."""
        name = targets.name_of(consumer.key, self.namespace)
        labels = self._labels.get(name, set())
        if ref is None or labels is None:
            labels = None
        else:
            labels.add(ref.label(consumer.key.namespace))
        self._labels[name], self.consumers[name] = labels, consumer
        verdict = self.verdicts[name] = consumer.verdict(labels)
        if verdict.result == "unverified" and (asked := consumer.asked):
            self.may_be_verified |= any(map(asked.has_unrecorded_write, labels or asked.refs))

    def _add_other_pods(self, source: SourceStatus) -> None:
        if source.other_pods is None:
            self.doubt = f"you may not list pods, to see which others use {source.label}"
        for pod in source.other_pods or ():
            self.other_pods.append(pod)
            if verdict := _FOR_OTHER_PODS.get(pod.runs):
                detail = f"it does not follow {source.label}; {pod.detail}"
                self.verdicts[str(pod)] = verdict._replace(detail=detail)
            elif pod.runs == "unknown":
                self.survey.notes.add(f"{pod} uses {source.label} too: {pod.detail}")
