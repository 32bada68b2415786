"""Where the consumers of one source stand: who runs which content, and how far its stages are."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from core.base.errors import RollcallError
from core.kube.kinds import Json
from core.model.sources import SourceRef
from core.pacing import outcomes
from rollcall import targets, terminal
from rollcall.views import staged
from rollcall.views.consumer import ConsumerStatus, status_of
from rollcall.views.staged import Staged
from rollcall.views.survey import Survey
from rollcall.views.verified import Verified, followers


@dataclass(frozen=True)
class SourceStatus:
    ref: SourceRef
    version: str
    """Empty when it does not exist, or may not be read."""
    consumers: Sequence[ConsumerStatus]
    staged: Staged | None

    @property
    def label(self) -> str:
        return self.ref.label(self.ref.namespace)

    def runs(self, consumer: ConsumerStatus) -> str:
        """Which content its pods were started with: latest, older, both or unknown."""
        workload, record = consumer.live.workload, consumer.record
        label = self.ref.label(workload.key.namespace)
        if record is None or consumer.followed[label].condition in ("unverified", "unrecorded"):
            return "unknown"
        if any(owed and label in owed.sources for owed in (record.pending, record.notified)):
            return "older"
        roll = outcomes.own_roll(workload, record)
        is_for_others = roll and label not in roll.sources
        if is_for_others or consumer.state_for([label]).name == "current":
            return "latest"
        if consumer.pods is None:
            return "unknown"
        old = len(consumer.old_pods or ())
        running = sum(not pod.deleting for pod in consumer.pods)
        return "latest" if not old else "older" if old == running else "both"

    def facts(self) -> list[list[str]]:
        version = f", at resourceVersion {self.version}" if self.version else ""
        facts, stages = [["Source:", f"{self.label} in {self.ref.namespace}{version}"]], self.staged
        if stages:
            facts.append(["Stages:", staged.describe(stages.staging)])
        if stages and stages.waiting and not stages.staging.malformed:
            names = terminal.listed(list(map(stages.name, stages.in_stage)))
            facts.append(["Stage:", stages.stage + (f": {names}" if names else "")])
            count = terminal.counted(len(stages.waiting), "workload")
            facts.append(["Waiting:", f"{count}; {stages.waits_for}"])
        return facts

    def report(self) -> Json:
        home = self.ref.namespace
        runs = {targets.name_of(c.live.workload.key, home): self.runs(c) for c in self.consumers}
        return {
            **self.ref._asdict(),
            "resourceVersion": self.version or None,
            "runs": runs,
            "stages": self.staged.report() if self.staged else None,
        }


def consumers_of(survey: Survey, ref: SourceRef) -> list[Verified]:
    """For a source that a person has named, where a mistyped name must not pass for all well."""
    survey.namespace(ref.namespace)
    if why := survey.out_of_scope(ref.namespace):
        raise RollcallError(why)
    found = followers(survey, ref)
    if not (found or survey.source(ref) or ref in survey.hidden):
        label = ref.label(ref.namespace)
        raise RollcallError(f"there is no {label} in the namespace {ref.namespace}")
    if ref in survey.hidden and not found:
        survey.notes.add(f"you may not read {ref.label(ref.namespace)}, to see who follows it")
        survey.complete = False
    return found


def source_status(survey: Survey, ref: SourceRef) -> SourceStatus:
    consumers = survey.each(lambda one: status_of(survey, one.live), consumers_of(survey, ref))
    source, stages = survey.source(ref), staged.staged(survey, ref, time.time())
    return SourceStatus(ref, source.version if source else "", [*filter(None, consumers)], stages)
