"""Judges a fleet at rest by its pods: each has the current content, or Rollcall says why not.

What Rollcall says is checked against the fleet.
"""

from core.model import record
from tests.model.controllers import is_paused
from tests.model.promises import require


class RestJudge:
    def __init__(self, fleet, truth, ledger, stages, word):
        self._fleet, self._truth, self._ledger, self._stages = fleet, truth, ledger, stages
        self._word = word

    def check(self):
        truth = self._truth
        for name in self._fleet.names():
            written = truth.record(name)
            if not (written and truth.template(name)) or truth.is_unwritable(name):
                continue
            is_stopped = is_paused(self._fleet.live(name))
            if (pending := written.pending) and pending.reason == "stage":
                self._stages.check_wait(name, pending)
            elif pending:
                is_true = self._is_true(name, pending)
                require(is_true, f"stuck: {name} waits for no reason: {pending.reason}")
            elif written.roll and written.roll.is_open:
                is_stopped = is_stopped or (written.evicting and truth.is_frozen(name))
                require(is_stopped, f"endless: the roll of {name} is still open")
            if self._ledger.has_failed(name) and truth.pods(name) and not written.evicting:
                require(not truth.is_healthy(name), f"outcome: {name} has recovered, unnoticed")
            if missed := self._missed(name):
                is_stopped = is_stopped or written.evicting or not truth.is_healthy(name)
                has_reason = is_stopped or pending or written.stale == record.NOTIFIED
                require(has_reason, f"missed: {missed}")
            self._word.check_at_rest(name)

    def check_recovered(self):
        """With no hold and good content, nothing is left. So there is no deadlock."""
        for name in filter(self._truth.record, self._fleet.names()):
            pending = self._truth.record(name).pending
            require(not pending, f"deadlock: {name} still waits: {pending}")
            require(self._truth.is_healthy(name), f"deadlock: {name} is not healthy")
            require(not self._missed(name), f"missed: {self._missed(name)}, in the end")

    def _missed(self, name):
        return [
            f"{pod.name} has {version.value!r} of {source}"
            for pod in self._truth.pods(name)
            for source, version in self._truth.outdated(pod)
            if not self._went_unseen(name, source, version)
        ]

    def _went_unseen(self, name, source, version):
        """The limits: the content went before the first look, or came and went between two."""
        recorded = self._ledger[name].recorded[source]
        earlier = [v.value for v in recorded if v.number <= version.number][-1:]
        later = [v.value for v in recorded if v.number >= version.number][:1]
        return not earlier or earlier == later != [version.value]

    def _is_true(self, name, pending):
        fleet, truth, ledger = self._fleet, self._truth, self._ledger
        firsts = filter(None, (truth.predecessor(name), "t" * (name == "r")))
        is_preceded = any(ledger.owes(one) or not truth.shows_health(one) for one in firsts)
        is_blocked = any(map(self._cannot_end, fleet.names()))
        halts = [halt.roll for halt in pending.halts.values()]
        return {
            "after": is_preceded,
            "after-failed": is_preceded,
            "after-cycle": truth.is_in_cycle(name),
            "freeze": truth.is_frozen(name),
            "malformed": truth.is_malformed(name),
            "missing-source": truth.lacks_source(name),
            "max-concurrent-rollouts": fleet.server.refused,
            "max-failed-rollouts": is_blocked or any(map(ledger.has_failed, fleet.names())),
            "halted": halts and all(roll in ledger.failures for roll in halts),
        }.get(pending.reason)

    def _cannot_end(self, name):
        """It goes first, and is itself held by something that the stages do not decide."""
        if not (written := self._truth.record(name)):
            return False
        pending = written.pending
        goes_first = pending and pending.rank not in ("held", "last") and pending.reason != "stage"
        is_open = written.roll and written.roll.is_open
        return goes_first or is_open or self._truth.is_unwritable(name)
