"""Judges what Rollcall says of a consumer by what its pods have read.

Whenever it says `current`, no pod has other content. At rest, it says so of all that are.
"""

from core.model import pods
from core.model.record import FAILED
from core.pacing.state import state_of
from tests.model.promises import require


class WordJudge:
    def __init__(self, fleet, truth):
        self._fleet, self._truth = fleet, truth

    def check(self):
        """At any moment. `status` says `waiting` anyway while a record is behind its source."""
        for name in self._fleet.names():
            for source, has in self._other_contents(name).items():
                if label := self._label_if_recorded(name, source):
                    said = self._says(name, [label], sees_pods=True)
                    require(said.name != "current", f"untrue: {name} is current, but {has}")

    def check_at_rest(self, name):
        """Both as `status` says it and as the exporter's gauges do, which see no pods."""
        truth, written = self._truth, self._truth.record(name)
        other = self._other_contents(name)
        is_owed = written.pending or written.notified or truth.lacks_source(name)
        # With no pod left, nothing shows that the content which failed would now work.
        is_unproved = written.roll and written.roll.outcome == FAILED and not truth.pods(name)
        for sees_pods in (True, False):
            said = self._says(name, None, sees_pods)
            if other:
                require(said.name != "current", f"untrue: {name} is current at rest, but {other}")
            elif truth.is_healthy(name) and not (is_owed or is_unproved or written.evicting):
                require(said.name == "current", f"unsaid: {name} is current, and not {said[:2]}")

    def _other_contents(self, name):
        return {
            source: f"{pod.name} has {version.value!r} of {source}"
            for pod in self._truth.pods(name)
            for source, version in self._truth.outdated(pod)
        }

    def _label_if_recorded(self, name, source):
        written, live = self._truth.record(name), self._fleet.live(source)
        label = f"{'configmap' if source == 'one' else 'secret'}/{source}"
        entry = written and written.sources.get(label)
        return entry and live and entry.version == live["metadata"]["resourceVersion"] and label

    def _says(self, name, labels, sees_pods):
        truth = self._truth
        running = [pods.project(pod.found) for pod in truth.pods(name)] if sees_pods else None
        about = (truth.projected(name), truth.record(name))
        return state_of(*about, pods=running, labels=labels, now=self._fleet.now)
