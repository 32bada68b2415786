"""Judges the ninth promise by what the contents really do to pods.

A bad change that asked for it is undone, once, to a content that was good. A good one never is.
"""

from tests.model.promises import require


class UndoJudge:
    def __init__(self, fleet, truth, ledger):
        self._fleet, self._truth, self._ledger = fleet, truth, ledger
        self._restored = set()
        self._crashed_by_hand = False
        self._asked_at = 0

    def note_wish(self):
        self._asked_at = self._fleet.now

    def note_crash(self):
        """Nobody can tell such a crash from one that the content causes."""
        self._crashed_by_hand = True

    def check_undo(self, value):
        *earlier, live = self._fleet.versions["one"]
        require(live.harm or self._crashed_by_hand, f"undone: {live.value!r} was good")
        require(live.number not in self._restored, f"undone: {live.value!r} was itself an undo")
        (target, *_) = [one for one in earlier if one.value == value]
        has_broken = any(roll.read.get("one") == target for roll in self._ledger.failures.values())
        require(not (target.harm and has_broken), f"undone: to {value!r}, which had failed")
        self._restored.add(self._fleet.server.version)

    def check_at_rest(self):
        fleet, (*earlier, live) = self._fleet, self._fleet.versions["one"]
        if not (live.harm and fleet.setting("one", "on-failure") == "undo"):
            return
        is_new = live.value not in {one.value for one in earlier}
        is_new = is_new and earlier[-1] in self._ledger.stored
        accounts = [*map(self._ledger.__getitem__, fleet.names()), *self._ledger.deleted]
        was_deployed = any(account.deployed_at >= live.at - 1 for account in accounts)
        # The design's conditions, and a first failure that had no other cause to go with it.
        is_only_suspect = not any(v.harm for v in (*earlier[-1:], *fleet.versions["two"]))
        is_alone = fleet.versions["two"][-1].at < self._asked_at
        if is_new and is_only_suspect and is_alone and not (was_deployed or self._crashed_by_hand):
            for name in filter(self._ledger.has_failed, fleet.names()):
                roll = self._truth.record(name).roll
                is_of_live = self._ledger[name].rolls[-1].read.get("one") == live
                require(
                    not is_of_live or self._truth.is_unwritable(name),
                    f"kept: {live.value!r} broke {name} ({roll.blame}; {roll.refusal})",
                )
