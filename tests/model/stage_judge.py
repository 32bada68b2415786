"""Judges the two rules of a staged change, by the pods and by what `status` and `resume` do.

1. Silence is no permission: a bad content gets no more victims than the first stage has places.
2. Nobody holds a change for good: `status` names what the rest wait for, and `resume` passes it.

The places where it lets Rollcall off are the limits of these rules, and each says why.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from core.model import record
from core.model.sources import SourceRef
from core.pacing.change import change_of
from core.pacing.members import member_of
from core.pacing.policy import policy_of
from core.pacing.staging import staging_of
from tests.model.controllers import is_paused
from tests.model.promises import require
from tests.model.server import NAMESPACE
from tests.model.truth import MALFORMED

_KINDS = {"one": "configmap", "two": "secret"}
_BY_STAGES = ("stage", "halted")


@dataclass
class _Victim:
    name: str
    at: float
    is_stopped: bool = False
    """It can no longer show that the content is bad, so the next takes its place."""
    has_halted: set = field(default_factory=set)
    """Those whose records have a copy of a failure since."""


class StageJudge:
    def __init__(self, fleet, truth, ledger):
        self._fleet, self._truth, self._ledger = fleet, truth, ledger
        self._victims = defaultdict(list)
        """By source and the number of the version that brought the content."""

    # The first rule

    def check_roll(self, name, roll):
        for source, version in roll.read.items():
            first = self._truth.first_with(source, version)
            if not (version.harm and self._is_new_victim(name, first) and roll.old_pods):
                continue
            earlier = self._victims[source, first.number]
            # Nothing orders a patch after a deploy that came once its handler had begun.
            known = [one for one in earlier if one.at < self._fleet.handling.began]
            others = {
                one.name
                for one in known
                if one.name != name and (name in one.has_halted or not one.is_stopped)
            }
            if not (roll.is_forced or roll.repairs) and (
                places := self._places(name, source, first)
            ):
                broken = f"victims: {name} got {version.value!r}, after {sorted(others)}"
                require(len(others) < places, broken)
            earlier.append(_Victim(name, 0))

    def note_deploy(self, name):
        for source in self._truth.sources_of(name):
            version = self._fleet.versions[source][-1]
            first = self._truth.first_with(source, version)
            # Only an exporter that saw both writes knows that the deploy carries it.
            is_known = first is version and self._ledger.gap_at < version.at - 3
            is_rollout = name in "abcde" and not self._fleet.setting(name, "action")
            if version.harm and is_known and is_rollout and self._is_new_victim(name, first):
                self._victims[source, first.number].append(_Victim(name, self._fleet.now))

    def note_gap(self):
        """The exporter has forgotten the deploys that no record shows yet."""
        for victims in self._victims.values():
            victims[:] = [one for one in victims if not one.at or self._is_on_trial(one.name)]

    def note_write(self):
        for (source, _), victims in self._victims.items():
            halted = {name for name in self._fleet.names() if self._has_halt(name, source)}
            for one in victims:
                one.has_halted |= halted
                one.is_stopped |= self._is_stopped(one.name)

    def _places(self, name, source, first):
        """0 where the stages do not apply to this roll."""
        fleet, sizes = self._fleet, self._truth.stages(source)
        is_raced = self._ledger.refusal_ended_at > fleet.handling.began
        if is_raced or self._ledger.staged_at[source] >= first.at or sizes in ("", MALFORMED):
            return 0
        if fleet.setting(source, "resume") or self._truth.goes_with_server(name, source):
            return 0
        return int(sizes.split(",")[0])

    def _is_new_victim(self, name, first):
        """It was sound when the content came, and a rollout replaces its pods."""
        found = self._fleet.live(name)
        is_sound = self._ledger[name].troubled_at < first.at - 1
        return is_sound and found["spec"]["replicas"] and not is_paused(found)

    def _is_stopped(self, name):
        found, written = self._fleet.live(name), self._truth.record(name)
        if not (written and self._truth.template(name)):
            return True
        if written.roll and written.roll.outcome == record.FAILED and self._is_on_trial(name):
            return False
        if name in self._fleet.server.refused and not self._is_on_trial(name):
            return True  # The limit: a deploy that cannot be recorded takes no place in a stage.
        is_frozen = written.evicting and self._truth.is_frozen(name)
        return bool(is_frozen or is_paused(found) or not found["spec"]["replicas"])

    def _is_on_trial(self, name):
        written = self._truth.record(name)
        return written and any(entry.is_on_trial for entry in written.sources.values())

    def _has_halt(self, name, source):
        written = self._truth.record(name)
        return written and written.pending and f"{_KINDS[source]}/{source}" in written.pending.halts

    # The second rule

    def change(self, source):
        """As `status` and `resume` work it out. None if no consumer has a part in one."""
        fleet, ref = self._fleet, SourceRef(_KINDS[source], NAMESPACE, source)
        own, shared = (fleet.annotations(name) for name in (source, NAMESPACE))
        label, members = ref.label(NAMESPACE), []
        for name in fleet.names():
            written, workload = self._truth.record(name), self._truth.projected(name)
            if entry := written and written.sources.get(label):
                policy = policy_of(workload, shared, fleet.settings)
                staging = staging_of(ref, own, shared, fleet.settings, entry)
                is_behind = self._ledger.is_behind(name, source)
                about = (written, label, staging, fleet.settings, fleet.now, is_behind)
                members += filter(None, [member_of(workload, policy, *about)])
        return change_of(ref, members) if members else None

    def check_wait(self, name, pending):
        """At rest, of a consumer that waits for its turn."""
        changes = filter(None, (self.change(label.partition("/")[2]) for label in pending.sources))
        named = {one.key.name for change in changes for one in change.waits_for} - {name}
        require(named, f"unnamed: {name} waits for its turn, and status does not say for whom")
        require(any(map(self._may_hold, named)), f"stuck: {name} waits for {sorted(named)}")

    def check_resumed(self):
        """At rest, once `resume` has nothing left to pass."""
        for name in self._fleet.names():
            written = self._truth.record(name)
            pending = None if self._truth.is_unwritable(name) else written and written.pending
            if pending and not self._truth.lacks_source(name):
                require(pending.reason not in _BY_STAGES, f"unpassed: {name}: {pending.detail}")

    def _may_hold(self, name):
        """One that is frozen, paused half way or refused before its roll gives up its place."""
        pending, settings = self._truth.record(name).pending, self._fleet.settings
        is_limited = settings.max_concurrent_rollouts or settings.max_failed_rollouts
        if self._truth.is_unwritable(name):
            # One whose roll cannot be recorded may have crashed, and silence is no permission.
            return self._is_on_trial(name) or is_limited
        return pending and (pending.reason == "stage" or pending.reason.startswith("max-"))
