"""Judges each write of Rollcall's by what was true of the fleet when it came.

The places where it lets Rollcall off are the limits of the promises, and each says why.
"""

import math

from core.model import record
from tests.model.controllers import DEADLINE, is_paused
from tests.model.promises import require
from tests.model.server import record_of
from tests.model.truth import MALFORMED

# Rollcall's 10 s, and a pod's times are whole seconds.
_SLACK = 11
_CLAIM_SECONDS = 60


def _is_behind_others(pending):
    return pending.reason == "after" or (pending.reason == "stage" and pending.rank != "repair")


class WriteJudge:
    def __init__(self, fleet, truth, ledger, stages):
        self._fleet, self._truth, self._ledger, self._stages = fleet, truth, ledger, stages

    def check_eviction(self, pod):
        name = pod.workload
        if self._is_undisturbed():
            is_old = pod in self._ledger[name].rolls[-1].old_pods
            require(is_old or not pod.is_ready, f"extra: {pod.name} was evicted")
            self._require_thawed(name)

    def check_patch(self, name, old, new):
        ledger, written = self._ledger, self._truth.record(name)
        before = record.read(record_of(old), old["metadata"]["uid"]) or record.blank("")
        has_rolled = written and written.rolls > before.rolls
        if old["spec"] != new["spec"] and not has_rolled:
            require(name == "t", f"surprise: {name} was restarted with no roll in its record")
            if self._is_undisturbed():
                self._require_thawed("r")
        if written is None:
            return
        read = ledger.note_record(name, written)
        if (
            written.roll
            and written.roll.carried
            and written.roll.id != (before.roll and before.roll.id)
        ):
            ledger.note_roll(name, before, written, read)
        if has_rolled:
            self._check_cause(name, before, read)
            roll = ledger.note_roll(name, before, written, read)
            self._stages.check_roll(name, roll)
            self._check_roll(name, before, roll)
        ended = [roll and (roll.id, roll.outcome) for roll in (before.roll, written.roll)]
        if written.roll and ended[0] != ended[1]:
            ledger.note_outcome(name, written.roll.outcome)
            self._check_outcome(name, written.roll)

    def _check_roll(self, name, before, roll):
        fleet = self._fleet
        if roll.is_forced:
            return
        # The patch is conditional on these two, so no race excuses them.
        require(not fleet.setting(name, "freeze"), f"held: {name} rolled while frozen")
        require(fleet.setting(name, "action") != "notify", f"held: {name} is notify-only")
        self._check_cap(name)
        roll.could_prove -= {s for s, v in roll.read.items() if self._takes_no_turn(name, s, v)}
        for source in roll.could_prove:
            self._check_stages(source, roll.read[source])
        if self._is_undisturbed():
            self._check_holds(name, roll)
            self._check_needed(name, before)

    def _check_cause(self, name, before, read):
        """Some source has had other content since the version that the last roll was for."""
        account = self._ledger[name]
        last = account.rolls[-1].read if account.rolls else {}
        if before.evicting or len(read) < len(before.sources):
            return  # evictions that were given up, or a change of a source that has gone since
        for source, version in read.items():
            first = last.get(source) or account.recorded[source][0]
            versions = self._fleet.versions[source]
            between = {v.value for v in versions if first.number <= v.number <= version.number}
            if len(between - {None}) > 1:
                return
        require(False, f"extra: {name} rolled with no change")

    def _check_needed(self, name, before):
        """Not if its pods have the content, and their times show it."""
        fleet, account, pods = self._fleet, self._ledger[name], self._truth.pods(name)
        if not (pods and before.pending and all(pod.starts for pod in pods)):
            return
        if any(map(self._truth.outdated, pods)) or before.evicting or before.stale:
            return
        if self._puts_template_back(name):
            return
        versions = [version for source in pods[0].sources for version in fleet.versions[source]]
        created, noticed = min(pod.created for pod in pods), before.pending.last
        are_new = max(version.at for version in versions) < noticed < created - _SLACK
        require(not are_new, f"extra: the pods of {name} had been replaced")

        since = [version for version in versions if version.at > created]
        changed_at = min((version.at for version in since), default=0)
        retemplated_at = max([account.deployed_at, *(roll.at for roll in account.rolls[:-1])])
        # Only an exporter that saw the change happen can say when that was.
        was_watched = self._ledger.gap_at < changed_at - 3 and all(v.value for v in since)
        are_old = max(pod.starts[-1][0] for pod in pods) < changed_at - _SLACK
        is_all_owed = changed_at <= before.pending.since
        never_had = is_all_owed and was_watched and are_old and retemplated_at < created
        require(not never_had, f"extra: the pods of {name} never had the undone change")

    def _puts_template_back(self, name):
        """Such a roll restarts no pod that serves."""
        serving = (pod for pod in self._truth.pods(name) if pod.is_ready)
        return any(pod.found["spec"] == self._truth.template(name)["spec"] for pod in serving)

    def _check_holds(self, name, roll):
        fleet, truth, ledger = self._fleet, self._truth, self._ledger
        require(not truth.is_frozen(name), f"held: {name} rolled while frozen")
        require(not truth.is_outside_window(name), f"held: {name} rolled outside its window")
        require(not truth.lacks_source(name), f"held: {name} rolled with a source missing")
        if other := truth.predecessor(name):
            is_ready = truth.shows_health(other) and not ledger.owes(other)
            require(is_ready, f"held: {name} rolled before {other}")
        failed = [one for one in fleet.names() if one != name and ledger.has_failed(one)]
        # One whose fix has to wait for others would otherwise stop them, and so itself, for ever.
        waits = {one: truth.record(one).pending for one in failed}
        failed = [one for one, owed in waits.items() if not owed or not _is_behind_others(owed)]
        most = fleet.settings.max_failed_rollouts or math.inf
        require(roll.repairs or len(failed) < most, f"limit: {name} rolled, and {failed} failed")

    def _check_cap(self, name):
        fleet = self._fleet
        under_way = [
            other
            for other in fleet.names()
            for roll in self._ledger[other].rolls[-1:]
            if other != name and not (roll.is_over or roll.has_failed or roll.is_forced)
            if fleet.now < roll.began + DEADLINE - 1 and not is_paused(fleet.live(other))
        ]
        cap = fleet.settings.max_concurrent_rollouts or math.inf
        has_lost_its_claim = fleet.now > fleet.handling.began + _CLAIM_SECONDS
        require(
            len(under_way) < cap or has_lost_its_claim, f"cap: {name} rolled beside {under_way}"
        )

    def _takes_no_turn(self, name, source, version):
        """It follows its server, or goes back to a content that it has run."""
        has_run = (source, version.value) in self._ledger[name].has_run
        return has_run or self._truth.goes_with_server(name, source)

    def _check_stages(self, source, version):
        """No more consumers have this content than those that have passed it allow."""
        fleet, ledger, sizes = self._fleet, self._ledger, self._truth.stages(source)
        if not sizes or ledger.staged_at[source] >= version.at or fleet.setting(source, "resume"):
            return
        needed = fleet.settings.healthy_period + fleet.settings.bake - 2
        passed, exposed = [], []
        for account in (*(ledger[name] for name in fleet.names()), *ledger.deleted):
            rolls = [r for r in account.rolls if source in r.read]
            rolls = [r for r in rolls if r.read[source].value == version.value]
            if any(max(r.healthy_for, fleet.now - r.healthy_since) >= needed for r in rolls):
                passed.append(account.name)
            counted = [
                source in r.could_prove and not (r.is_forced or r.repairs or r.is_spoiled)
                for r in rolls
                if r.at > version.at
            ]
            exposed += [account.name] if counted and all(counted) else []
        limits = [0] if sizes == MALFORMED else map(int, sizes.split(","))
        allowed = next((size for size in limits if size > len(passed) or not size), math.inf)
        broken = f"stages: {exposed} have {version.value!r}, and only {passed} have passed it"
        require(len(exposed) <= allowed, broken)

    def _check_outcome(self, name, claimed):
        truth = self._truth
        if not self._is_undisturbed():
            return
        if claimed.outcome == record.FAILED:
            require(not truth.is_healthy(name), f"outcome: {name} has not failed")
            old = self._ledger[name].rolls[-1].old_pods
            new = [pod for pod in truth.pods(name) if pod not in old]
            if new and all(pod.trouble == "crash" for pod in new):
                require("exit code 1" in claimed.cause, f"outcome: {name} failed for no cause")
        elif claimed.outcome == record.SUCCEEDED and claimed.pods:
            are_ready = all(pod.is_ready for pod in truth.pods(name))
            require(are_ready, f"outcome: {name} has not succeeded")

    def _require_thawed(self, name):
        is_asked = self._fleet.setting(name, "restart")
        require(is_asked or not self._truth.is_frozen(name), f"held: {name} lost pods while frozen")

    def _is_undisturbed(self):
        """Nothing else has happened since this handler's first request."""
        return self._fleet.handling.advances == 1
