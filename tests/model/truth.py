"""What is true of a fleet right now, worked out without Rollcall's rules."""

from core.model import record
from core.model.workload import project
from core.pacing import window
from tests.model.controllers import is_paused
from tests.model.server import NAMESPACE, record_of

MALFORMED = "soon"
"""What stories give an annotation that is to be malformed."""


class Truth:
    def __init__(self, fleet):
        self._fleet = fleet

    def record(self, name):
        found = self._fleet.live(name)
        return found and record.read(record_of(found), found["metadata"]["uid"])

    def pods(self, name):
        return self._fleet.kubelet.pods_of(name)

    def template(self, name):
        return self._fleet.controllers.template_of(self._fleet.live(name))

    def projected(self, name):
        """As Rollcall would read it."""
        found, settings = self._fleet.live(name), self._fleet.settings
        workload = project(settings.workload_kinds[found["kind"].lower()], found, settings)
        if not workload.template_from:
            return workload
        return workload.with_template_of(self.projected("t") if self._fleet.live("t") else None)

    def sources_of(self, name):
        written = self.record(name)
        return [label.partition("/")[2] for label in written.sources] if written else []

    def first_with(self, source, version):
        """The version that brought this one's content. A deletion in between does not count."""
        for earlier in reversed(self._fleet.versions[source]):
            if earlier.number < version.number and earlier.value:
                if earlier.value != version.value:
                    break
                version = earlier
        return version

    def outdated(self, pod):
        """What it read that its sources no longer hold. A source that is gone says nothing."""
        versions = self._fleet.versions
        return [
            (s, had) for s, had in pod.readings if versions[s][-1].value not in (None, had.value)
        ]

    def is_available(self, name):
        wanted = self._fleet.live(name)["spec"]["replicas"]
        return sum(pod.is_ready for pod in self.pods(name)) >= wanted

    def is_healthy(self, name):
        pods, spec = self.pods(name), (self.template(name) or {}).get("spec")
        is_whole = len(pods) == self._fleet.live(name)["spec"]["replicas"]
        return is_whole and all(pod.is_ready and pod.found["spec"] == spec for pod in pods)

    def shows_health(self, name):
        """By its status, which may lag behind its pods."""
        if not (found := self._fleet.live(name)):
            return False
        status, wanted = found.get("status", {}), found["spec"]["replicas"]
        counts = {status.get(count) for count in ("updatedReplicas", "replicas")}
        return counts == {wanted} and status["availableReplicas"] >= wanted

    def is_unwritable(self, name):
        refused = self._fleet.server.refused | self._fleet.server.stamped
        return name in refused or (name == "r" and "t" in refused)

    def stages(self, source):
        own = self._fleet.setting(source, "stages") or self._fleet.dropped_stages.get(source)
        return (own or self._fleet.setting(NAMESPACE, "stages")).replace("off", "")

    def goes_with_server(self, name, source):
        return (
            source == "two"
            and bool(server := self.predecessor(name))
            and source in self.sources_of(server)
        )

    def predecessor(self, name):
        return self._fleet.setting(name, "after").partition("/")[2]

    def is_in_cycle(self, name):
        other = name
        for _ in self._fleet.names():
            if (other := self.predecessor(other)) in ("", name):
                return bool(other)
        return False

    def is_frozen(self, name):
        return any(self._settings(name, "freeze"))

    def is_outside_window(self, name):
        text = next(filter(None, self._settings(name, "window")), "")
        return bool(text and window.parse(text).next_opening(self._fleet.now))

    def is_malformed(self, name):
        texts = (*self._settings(name, "freeze"), *map(self.stages, self._fleet.versions))
        return MALFORMED in texts or (name, self._fleet.setting(name, "action")) == ("r", "evict")

    def lacks_source(self, name):
        return not all(map(self._fleet.live, self.sources_of(name)))

    def may_be_held(self, name):
        found = self._fleet.live(name)
        keys = " ".join(found["metadata"].get("annotations", ()))
        tests = (self.is_unwritable, self.is_frozen, self.is_outside_window, self.lacks_source)
        has_own = any(word in keys for word in ("/after", "/delay", "/action", "/pause-period"))
        return has_own or is_paused(found) or any(test(name) for test in tests)

    def _settings(self, name, key):
        places = (name, "t", NAMESPACE) if name == "r" else (name, NAMESPACE)
        return [self._fleet.setting(place, key) for place in places]
