"""What has happened to each workload of a fleet, for the judges to look back on."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from core.model import record
from tests.model.server import NAMESPACE


class Version(NamedTuple):
    value: str | None
    number: int
    at: float

    @property
    def harm(self):
        return next((word for word in ("crash", "hang") if str(self.value).startswith(word)), "")


@dataclass
class Roll:
    id: str
    at: float
    read: dict
    """By source, the version that it is for."""
    old_pods: list
    is_forced: bool
    repairs: bool
    could_prove: set
    """The sources that are new to its pods, which had been healthy and free since the change."""
    began: float
    """When the first was of the rolls that it interrupted. They share that one's deadline."""
    is_done: bool = False
    is_over: bool = False
    """It has completed, or something else has happened to its workload."""
    is_spoiled: bool = False
    """Something else happened to its workload before it was seen to fail."""
    has_failed: bool = False
    healthy_since: float = math.inf
    healthy_for: float = 0


@dataclass
class Account:
    name: str
    recorded: dict = field(default_factory=lambda: defaultdict(list))
    """By source, the versions that its records have described."""
    rolls: list = field(default_factory=list)
    disturbed_at: float = 0
    """When it was last held, unavailable or changed."""
    deployed_at: float = 0
    has_run: set = field(default_factory=set)
    """Each source and content with which a pod has been Ready."""
    troubled_at: float = 0
    """When a pod last crashed, hung or lacked a source."""


class Ledger:
    def __init__(self, fleet, truth):
        self._fleet, self._truth = fleet, truth
        self._accounts, self.deleted = {}, []
        self.rolls = Counter()
        self.seen = set()
        """The holds and outcomes that records have shown."""
        self.failures = {}
        """By id."""
        self.staged_at = defaultdict(float)
        """By source, when the annotations that stage it last changed."""
        self.stored = set()
        """The versions that a record has said are kept."""
        self.gap_at = 0
        """When the exporter last lost sight of the order of writes."""
        self.refusal_ended_at = 0
        self._halting = set()

    def __getitem__(self, name):
        return self._accounts.setdefault(name, Account(name))

    def has_failed(self, name):
        """As its record says, of the pod template that it has now."""
        written, account = self._truth.record(name), self[name]
        is_failed = written and written.roll and written.roll.outcome == record.FAILED
        return is_failed and account.rolls[-1].at > account.deployed_at

    def owes(self, name):
        written, fleet = self._truth.record(name), self._fleet
        if not written or fleet.setting(name, "action") == "notify":
            return False
        is_behind = any(self.is_behind(name, source) for source in list(self[name].recorded))
        return bool(written.pending or written.evicting or is_behind)

    def is_behind(self, name, source):
        """Whether the source has another content than its record describes."""
        live = self._fleet.versions[source][-1].value
        return any(live not in (None, one.value) for one in self[name].recorded[source][-1:])

    def disturb(self, name):
        self[name].disturbed_at = self._fleet.now
        for roll in self[name].rolls[-1:]:
            roll.is_over, roll.is_spoiled = True, roll.is_spoiled or not roll.has_failed

    def note_health(self):
        truth, now = self._truth, self._fleet.now
        for name in self._fleet.names():
            if not truth.is_available(name) or truth.may_be_held(name):
                self[name].disturbed_at = now
            ready = (pod for pod in truth.pods(name) if pod.is_ready)
            self[name].has_run |= {
                (s, version.value) for pod in ready for s, version in pod.readings
            }
            if any(pod.trouble not in ("", "new") for pod in truth.pods(name)):
                self[name].troubled_at = now
            for roll in self[name].rolls[-1:]:
                has_old = any(pod in roll.old_pods for pod in truth.pods(name))
                is_done = truth.is_healthy(name) and not has_old
                roll.is_done |= is_done
                roll.is_over |= is_done
                roll.healthy_for = max(roll.healthy_for, now - roll.healthy_since)
                roll.healthy_since = min(roll.healthy_since, now) if is_done else math.inf

    def note_edit(self, name, old, new):
        """By a person."""
        fleet = self._fleet
        if name in (*fleet.versions, NAMESPACE):
            if None in (old, new) or fleet.dropped_stages.get(name):
                return  # the stages outlast a deletion, and a write that drops them
            before, after = (one["metadata"].get("annotations") for one in (old, new))
            for source in [name] if name in fleet.versions else fleet.versions:
                self.staged_at[source] = self.staged_at[source] if before == after else fleet.now
            return
        before, after = (one and one["spec"].get("template") for one in (old, new))
        for one in (name, "r") if name == "t" else (name,):
            self.disturb(one)
            self[one].deployed_at = self[one].deployed_at if before == after else fleet.now
        if new is None:
            self.deleted.append(account := self._accounts.pop(name))
            # A failure goes with its record, unless it has halted others.
            for roll in account.rolls:
                roll.is_spoiled |= roll.id not in self._halting

    def note_record(self, name, written):
        """Returns, by source, the version that it describes."""
        read = {}
        for label, entry in written.sources.items():
            if entry.version.isdecimal():
                source = label.partition("/")[2]
                versions = self._fleet.versions[source]
                read[source] = [v for v in versions if v.number <= int(entry.version)][-1]
                self[name].recorded[source].append(read[source])
                self.stored.update([read[source]] * (entry.history == "stored"))
        self.seen |= {written.stale, "evicting" * bool(written.evicting)}
        if written.pending:
            self.seen.add(written.pending.reason)
            self._halting.update(halt.roll for halt in written.pending.halts.values())
        return read

    def note_roll(self, name, before, written, read):
        fleet, account, pods = self._fleet, self[name], self._truth.pods(name)
        # Pods that were broken may have recovered by themselves since the fix.
        was_ranked = before.pending and before.pending.rank == "repair"
        has_failed = (
            before.roll
            and before.roll.outcome != record.SUCCEEDED
            and (before.roll.repairs or account.rolls[-1].has_failed)
        )
        repairs = bool(was_ranked or has_failed or not all(pod.is_ready for pod in pods))
        had = {version.value for pod in pods for _, version in pod.readings}
        news = {source: v for source, v in read.items() if pods and v.value not in had}
        calm = {source for source, v in news.items() if account.disturbed_at < v.at - 1}
        is_forced = written.restart != before.restart
        interrupted = [one for one in account.rolls[-1:] if not (one.is_done or one.has_failed)]
        began = interrupted[0].began if interrupted else fleet.now
        roll = Roll(written.roll.id, fleet.now, read, pods, is_forced, repairs, calm, began)
        roll.is_over = not fleet.live(name)["spec"]["replicas"]
        if name == "r" and fleet.setting("t", "rolled-for") != roll.id:
            # Its Deployment has rolled as a consumer in its own right, so this restarts nothing.
            roll.old_pods, roll.is_over, roll.could_prove = [], True, set()
        if written.roll.carried or written.roll.marker:  # It may put an old template back.
            deployed = self._truth.template(name)["spec"]
            roll.old_pods = [pod for pod in roll.old_pods if pod.found["spec"] != deployed]
        if written.roll.carried:  # someone's deploy, which no limit could have stopped
            roll.is_forced, roll.could_prove = True, set()
        account.rolls.append(roll)
        self.rolls[name] += not written.roll.carried
        return roll

    def note_outcome(self, name, outcome):
        self.seen.add(outcome)
        if outcome == record.FAILED:
            roll = self[name].rolls[-1]
            roll.has_failed, self.failures[roll.id] = True, roll
