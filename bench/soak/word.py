"""Judges what `rollcall status` says of a consumer by what its pods started with."""

from collections import Counter

from bench.pods import Name, Pods, Values
from core.config.settings import Settings
from core.kube import credentials, kinds
from core.kube.api import Api
from rollcall.views.consumer import status_of
from rollcall.views.installation import Installation
from rollcall.views.survey import Survey
from tests.support.cluster import Cluster
from tests.support.launcher import HOME


class WordJudge:
    def __init__(self, cluster: Cluster, pods: Pods) -> None:
        self.said: Counter[str] = Counter()
        self.broken: list[str] = []
        self._api = Api(lambda: credentials.load(str(cluster.kubeconfig)))
        self._installation = Installation(Settings(healthy_period=2), HOME, None, {})
        self._pods = pods

    def check(self, kind: str, name: Name, content: Values, is_at_rest: bool = False) -> None:
        """No source may be edited meanwhile, so a pod that lacks `content` now did before."""
        survey = Survey(self._api, self._installation)
        known = next(one for one in kinds.APPS if one.kind == kind)
        status = status_of(survey, survey.one_workload(known, *name))
        word = status.word if status else "no consumer"
        self.said[word] += 1
        if word == "current" and (other := self._pods.other_contents(name, content)):
            self.broken.append(f"{name[1]} is current, but a pod has {other[0]}")
        elif is_at_rest and word != "current":
            self.broken.append(f"{name[1]} is at rest, but {word}: {status and status.detail}")
