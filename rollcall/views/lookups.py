"""The handler's rarer facts, from a survey. What the caller may not read is unknown."""

from collections.abc import Callable, Sequence

from core.base import selectors
from core.base.lazy import cached_property
from core.kube.api import ApiError
from core.kube.kinds import Json, strings_in
from core.model.pods import Pod
from core.model.progress import UNOBSERVED
from core.model.workload import WorkloadKey
from core.pacing.facts import UNKNOWN, Unknown
from core.pacing.holds import Peer
from handler.read.lookups import LiveLookups
from handler.read.reader import Live
from rollcall.views.survey import Survey


class SurveyLookups(LiveLookups):
    def __init__(self, survey: Survey, live: Live, peer_of: Callable[[Live], Peer]) -> None:
        super().__init__(survey, live)
        self._survey, self._judge_peer = survey, peer_of

    def peer(self, key: WorkloadKey) -> Peer | None:
        try:
            live = self._survey.workload(key)
        except ApiError as error:
            if error.status != 403:
                raise
            self._survey.notes.add(f"you may not read {key}, which others wait for")
            return Peer(UNOBSERVED)
        return self._judge_peer(live) if live else None

    def is_forbidden_to_start(self, roll_id: str) -> bool:
        try:
            return super().is_forbidden_to_start(roll_id)
        except ApiError as error:
            self._survey.notes.add(f"an active Job would go unnoticed: {error}")
            return False

    def is_new_revision(self, since: float = 0) -> bool:
        """Only the handler can find that a deploy carries a change."""
        return False

    def running_pods(self) -> Sequence[Pod] | Unknown:
        workload = self._live.workload
        is_known = workload.kind.runs_jobs or self._survey.pods(workload.key.namespace)
        return super().running_pods() if is_known else UNKNOWN

    @cached_property
    def _revisions(self) -> list[Json]:
        """They decide only how a marker is spelled."""
        return []

    @cached_property
    def _selected_pods(self) -> list[Json]:
        workload = self._live.workload
        if workload.kind.runs_jobs or not (workload.kind.pod_label or self._selector):
            return []
        index = self._survey.pods(workload.key.namespace)
        try:
            selector = selectors.parse(self._selector.get("labelSelector", ""))
        except ValueError:  # A custom resource may hold anything there.
            return []
        return [
            pod
            for pod in (index.candidates(workload) if index else ())
            if workload.kind.pod_label or selector.matches(strings_in(pod, "metadata", "labels"))
        ]
