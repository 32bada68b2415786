"""Brings one workload up to date: read, decide, write, and start over on a conflict."""

import contextlib
import time
from dataclasses import dataclass, field, replace

from core.base.errors import RollcallError
from core.cloudevents.events import Hint
from core.kube import kinds
from core.kube.api import ApiError
from core.kube.kinds import Json, dig
from core.model import record
from core.model.sources import SourceRef
from core.model.workload import REPLACES, fingerprint
from handler.apply import jobs, workload_ref
from handler.apply.replace_pods import replace_pods
from handler.apply.slots import Slots
from handler.apply.undo import Undoer
from handler.apply.write import WouldRollError, write
from handler.plan import patch
from handler.plan.decide import decide
from handler.plan.decision import Decision, Notice
from handler.read.lookups import LiveLookups
from handler.read.peers import Peers
from handler.read.reader import Live, Reader
from handler.read.snapshot import Snapshot
from handler.report.result import Result

_ATTEMPTS = 6


@dataclass(frozen=True)
class Reconciler:
    slots: Slots | None
    dry_run: bool
    updated: SourceRef | None = None
    peers: Peers = field(default_factory=Peers)
    undoer: Undoer | None = None

    def run(self, reader: Reader, live: Live, hint: Hint | None) -> Result:
        key = live.workload.key
        attempts_left = _ATTEMPTS
        while True:
            attempts_left -= 1
            try:
                return self._attempt(reader, live, hint)
            except record.NewerRecordError as error:
                notices = (Notice("RecordTooNew", str(error)),)
                return Result(key, Decision("skipped", str(error), notices=notices), live.workload)
            except jobs.StillStoppingError as error:
                return Result.plain(key, "deferred", str(error))
            except ApiError as error:
                if error.status not in (404, 409, 422) or not attempts_left:
                    raise
                reader = reader.afresh()
                again = reader.workload(key)
                if again is None:
                    return Result.plain(key, "skipped", "it no longer exists")
                # A failed test and an invalid object both give 422. Only the first leaves a trace.
                if error.status != 409 and _state(again) == _state(live):
                    raise
                live = again

    def _attempt(self, reader: Reader, live: Live, hint: Hint | None) -> Result:
        workload, settings = live.workload, reader.settings
        if workload.is_keeper:
            return self._finish_replacing(reader, live)
        if hint and not _is_as_seen(hint, live) and not settings.dry_run:
            if hint.state:
                reason = "the workload has changed since; the exporter will say what is left"
                return Result.plain(workload.key, "superseded", reason)
            hint = None
        past = LiveLookups(reader, live)
        # The exporter may not have seen the last record before another writer reverted it.
        is_reverted = live.has_foreign_record or (hint and hint.baseline)
        copies = past.earlier_records() if is_reverted else []
        snapshot = reader.snapshot(
            live, hint, None if hint else self.updated, copies, past.inherited_record()
        )
        shares = hint is not None and not snapshot.has_moved_on
        lookups = LiveLookups(reader, live, self.peers, time.time(), shares=shares)
        if self.undoer and not self.dry_run:
            snapshot = self.undoer.before_decision(reader, snapshot)
        try:
            return self._act(reader, live, snapshot, lookups)
        except WouldRollError as error:
            # These waits need a deferral in the record, so without one they would never end.
            policy = snapshot.policy
            if policy.delay or policy.pause or snapshot.stagings:
                hurried = replace(snapshot, policy=replace(policy, delay=0, pause=0))
                with contextlib.suppress(WouldRollError):
                    return self._act(reader, live, replace(hurried, cannot_defer=True), lookups)
            notices = (Notice("RecordNotWritten", str(error)),)
            return Result(workload.key, Decision("skipped", str(error), notices=notices), workload)

    def _act(self, reader: Reader, live: Live, snapshot: Snapshot, lookups: LiveLookups) -> Result:
        workload, now = live.workload, time.time()
        decision = self._decide(reader, snapshot, lookups, now)
        if self.dry_run:
            return Result(workload.key, decision, workload)
        if decision.writes:
            if self.undoer:
                self.undoer.before_write(snapshot, decision, lookups)
            written = self._write(reader, live, snapshot, decision, now)
            if written is None:
                return Result.plain(workload.key, "unchanged", "another handler replaced it")
            if decision.restart and decision.restart.recreates:
                return self._complete_record(reader, reader.live(workload.kind, written), decision)
            if _was_changed_by_admission(live, written, decision):
                self._complete_record(reader, reader.live(workload.kind, written), decision)
        decision = replace_pods(reader, live, snapshot, decision, lookups, now)
        return Result(workload.key, decision, workload)

    def _decide(
        self, reader: Reader, snapshot: Snapshot, lookups: LiveLookups, now: float
    ) -> Decision:
        """A roll first claims its place under the limits that all workloads share."""
        decision = decide(snapshot, lookups, reader.settings, now)
        if self.slots and (rolls := _claims(decision)):
            key, repairs = snapshot.workload.key, decision.repairs
            if refusal := self.slots.refusal(reader, key, rolls, now, self.dry_run, repairs):
                decision = decide(snapshot, lookups, reader.settings, now, refusal.hold)
                held_by = f"; the places are held by {refusal.holders}" if refusal.holders else ""
                return replace(decision, reason=decision.reason + held_by)
        return decision

    def _write(
        self, reader: Reader, live: Live, snapshot: Snapshot, decision: Decision, now: float
    ) -> Json | None:
        slots, key = self.slots, live.workload.key
        if slots and decision.record and any(r.outcome == record.FAILED for r in decision.ended):
            slots.note_failure(key, decision.record.rolls, now)
        try:
            return write(reader.api, reader.settings, live, snapshot, decision, now)
        except ApiError as error:
            if slots and (rolls := _claims(decision)) and 400 <= error.status < 500:
                slots.give_back(key, rolls)
            raise

    def _finish_replacing(self, reader: Reader, keeper: Live) -> Result:
        reason = f"finishing the replacement of job/{keeper.workload.annotations[REPLACES]}"
        created = None if self.dry_run else jobs.finish_replacing(reader.api, keeper.object)
        if created is None:
            return Result.plain(keeper.workload.key, "unchanged", reason)
        decision = Decision("rolled", reason, changes=jobs.changes_behind(created))
        return self._complete_record(reader, reader.live(kinds.JOB, created), decision)

    def _complete_record(self, reader: Reader, live: Live, decision: Decision) -> Result:
        """With what only the API server's answer tells: a new Job's uid, or a changed template.

        If that cannot be put in now, the exporter asks.
        """
        with contextlib.suppress(RollcallError):
            reader = reader.afresh()
            snapshot, now = reader.snapshot(live), time.time()
            snapshot = self.undoer.before_decision(reader, snapshot) if self.undoer else snapshot
            completion = decide(snapshot, LiveLookups(reader, live), reader.settings, now)
            for _ in range(_ATTEMPTS if completion.action == "recorded" else 0):
                try:
                    write(reader.api, reader.settings, live, snapshot, completion, now)
                    break
                except ApiError:
                    # Once an autoscaler has moved the generation, only an exporter that watched
                    # the roll can tell that the template is still its own.
                    again = reader.afresh().workload(live.workload.key)
                    if again is None or not _only_generation_moved(live, again):
                        raise
                    live = again
        return Result(live.workload.key, decision, live.workload)


def _is_as_seen(hint: Hint, live: Live) -> bool:
    """A frequent writer, such as an autoscaler, moves the generation under every event."""
    workload = live.workload
    # An undo or a replace brings back the shape from before a roll, so only the generation tells.
    is_own = workload.record_text is not None and not live.has_foreign_record
    is_alike = bool(hint.state) and is_own and hint.shape == workload.shape_id
    return is_alike or hint.state == workload.state_id


def _only_generation_moved(before: Live, after: Live) -> bool:
    old, new = before.workload, after.workload
    return old.shape_id == new.shape_id and old.generation != new.generation


def _claims(decision: Decision) -> int:
    """The count of rolls that it claims a place for. 0 if it needs none."""
    takes_place = decision.restart and decision.restart.is_rollout
    return decision.record.rolls if decision.record and takes_place else 0


def _was_changed_by_admission(live: Live, written: Json, decision: Decision) -> bool:
    roll = decision.record.roll if decision.record and decision.restart else None
    if not (roll and roll.is_open and roll.generation):
        return False
    return roll.template != fingerprint(dig(written, *live.workload.kind.template))


def _state(live: Live) -> object:
    """All that a patch of this workload tests."""
    own = patch.conditions(live.workload.kind, live.object, record.ANNOTATION)
    referenced = live.referenced and live.referenced.object
    return own, referenced and patch.conditions(
        kinds.DEPLOYMENT, referenced, workload_ref.ROLLED_FOR
    )
