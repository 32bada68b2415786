"""One look of `rollcall wait` at all that it waits for, and what follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from core.model.sources import SourceRef
from rollcall import targets
from rollcall.views import staged
from rollcall.views.consumer import ConsumerStatus, Verdict
from rollcall.views.other_pods import OtherPod
from rollcall.views.source import SourceStatus, named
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

    def add_named(self, namespace: str, wanted: Sequence[tuple[str, str]], others: bool) -> None:
        workloads, sources = named(self.survey, namespace, wanted)
        for consumer in workloads:
            self._add(consumer, None)
        for source in sources:
            for consumer in source.consumers:
                self._add(consumer, source.ref)
            if source.change and source.change.waiting and source.change.in_stage:
                self.remarks.append(f"{source.label} is at stage {staged.stage(source.change)}")
            if others:
                self._add_other_pods(source)
        if sources and not self.survey.complete:
            self.doubt = "you may not see all that follows it"

    def having(self, result: str) -> dict[str, Verdict]:
        return {name: one for name, one in self.verdicts.items() if one.result == result}

    def result(self, is_patient: bool) -> str:
        """Empty while there is something to wait for."""
        if ending := next(filter(self.having, ("halted", "failed")), None):
            return ending
        if self.having("waiting") or (self.may_be_verified and is_patient):
            return ""
        return "unverified" if self.having("unverified") or self.doubt else "done"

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
