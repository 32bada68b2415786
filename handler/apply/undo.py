"""History and undo for one event: what happens before a workload's decision, and before its write.

A change is undone only once the record of its failure has been written and read back, in an event
of its own. So there is one way to an undo, and it is also the way after a crash. The write is
conditional, so a fix that comes first wins, and of two handlers only one succeeds.
"""

from dataclasses import dataclass, replace

from core.base.errors import RollcallError
from core.base.logs import fields, log
from core.config.settings import UNDO
from core.following.source_lists import consents
from core.kube import kinds
from core.kube.api import ApiError
from core.kube.kinds import Json
from core.model import history, record, sources
from core.model.history import Content, Revision
from core.model.record import Record, Roll
from core.model.sources import Source, SourceRef
from core.pacing import halts, undoing, undone
from core.pacing.undoing import Answer, Stored, Wish
from handler.apply import kept
from handler.apply.kept import CONFIG_MAPS, Kept, News, Tell
from handler.apply.stores import Stores, may_pass, retried
from handler.plan.decision import Decision
from handler.plan.undoing import Note, blamed, halt_of, notes_for
from handler.read.compare import covers
from handler.read.deploys import consumers_of, deployed_since
from handler.read.reader import Live, Reader
from handler.read.snapshot import Lookups, Snapshot

_NOT_ASKED = Answer(undoing.NOT_ASKED)
_UNDONE = Answer(undoing.UNDONE)
_NOT_BY_CONTENT = {
    record.BY_CLUSTER: "the failure is the cluster's doing, not the content's",
    record.BY_OTHER: "the workload was broken already, by something else",
    record.BY_UNKNOWN: "something else may be the cause, such as a deploy or another change",
}
_NO_RIGHT = "Rollcall may not patch ConfigMaps; the chart's rollcall.allowUndo grants that"


class _RefusedError(RollcallError):
    pass


@dataclass(frozen=True)
class Undoer:
    stores: Stores
    tell: Tell

    def before_decision(self, reader: Reader, snapshot: Snapshot) -> Snapshot:
        snapshot = _with_key(reader, snapshot)
        written = snapshot.record
        if written and (roll := undoing.unanswered_failure(written)):
            snapshot = replace(snapshot, answer=self._answer(reader, snapshot, written, roll))
        stored = {
            snapshot.label(ref): one
            for ref in snapshot.following.follows
            if ref.kind == kinds.CONFIGMAP
            and (source := snapshot.sources[ref])
            and (one := self._stored(reader, snapshot, source))
        }
        return replace(snapshot, stored=stored) if stored else snapshot

    def before_write(self, snapshot: Snapshot, decision: Decision, lookups: Lookups) -> None:
        if decision.record:
            for note in notes_for(snapshot, decision.record, decision.ended, lookups):
                self.stores.note(note)

    def _stored(self, reader: Reader, snapshot: Snapshot, source: Source) -> Stored | None:
        wish = _wish(reader, source)
        entry = snapshot.record.sources.get(snapshot.label(source.ref)) if snapshot.record else None
        if not (wish.on_failure or (entry and entry.on_failure)):
            return None
        is_noted = entry and (entry.version, entry.on_failure) == (source.version, wish.on_failure)
        if wish.malformed and not is_noted:
            self.tell(News("InvalidAnnotation", source.ref, source.uid, detail=wish.malformed))
        unread = snapshot.unread.get(source.ref)
        content = history.id_of(unread.digest) if unread else undone.content_id(source)
        if entry and (entry.version, entry.history) == (source.version, undoing.STORED):
            result, rejected = entry.history, entry.rejected
        else:
            result, rejected = self.stores.store(source, not unread, snapshot.keys, self.tell)
        if rejected is None or rejected.roll in wish.resumed:
            return Stored(wish, content, result)
        return Stored(
            wish, content, result, halts.seen_from(snapshot.workload.key.namespace, rejected)
        )

    def _answer(
        self, reader: Reader, snapshot: Snapshot, written: Record, roll: Roll
    ) -> Answer | None:
        """None after a failure that may pass. The exporter then asks again."""
        answers = []
        for label in roll.contents:
            ref = SourceRef.from_label(label, snapshot.workload.key.namespace)
            # Before a repair, the failure on that content has had its answer.
            if not (
                ref and ref.kind == kinds.CONFIGMAP and (label in roll.sources or not roll.repairs)
            ):
                continue
            # Whoever may edit the workload can name any ConfigMap in its record.
            if label not in written.sources or not snapshot.interest.may_follow(ref):
                continue
            failure = _Failure(self, reader.afresh(), snapshot, written, roll, ref)
            try:
                answers.append(retried(failure.answer))
            except RollcallError as error:
                about = fields(workload=str(snapshot.workload.key), roll=roll.id)
                log.warning("the failure on %s is not dealt with: %s", label, error, extra=about)
                return None
        return next((answer for answer in answers if answer != _NOT_ASKED), _NOT_ASKED)


@dataclass(frozen=True)
class _Failure:
    """A roll that failed on a kept content of one ConfigMap."""

    undoer: Undoer
    reader: Reader
    snapshot: Snapshot
    written: Record
    roll: Roll
    ref: SourceRef

    @property
    def _label(self) -> str:
        return self.snapshot.label(self.ref)

    def answer(self) -> Answer:
        live = self.reader.api.get(CONFIG_MAPS, self.ref.namespace, self.ref.name)
        if live is None:
            return Answer(undoing.REFUSED, "the ConfigMap has been deleted")
        source = sources.from_object(self.ref, live, self.reader.settings)
        home = self.snapshot.workload.key.namespace
        if home != self.ref.namespace and not consents(source.annotations, home):
            return _NOT_ASKED
        wish = _wish(self.reader, source)
        is_asked = undoing.in_force(wish, self.written, self._label) == UNDO
        try:
            contents = self._noted(source)
            if wish.malformed:
                raise _RefusedError(wish.malformed)
            return self._undo(contents, live, source, wish) if is_asked else _NOT_ASKED
        except RollcallError as error:
            if may_pass(error):
                raise
            if not (is_asked or wish.malformed):
                return _NOT_ASKED
            halt = halts.seen_from(self.ref.namespace, halt_of(self.snapshot, self.roll))
            self.undoer.tell(News("ChangeNotUndone", self.ref, source.uid, halt, str(error)))
            return Answer(undoing.REFUSED, str(error))

    def _noted(self, source: Source) -> Kept:
        """After an undo, this note is the only memory of the failure."""
        snapshot, roll = self.snapshot, self.roll
        if self.ref.namespace != snapshot.workload.key.namespace:
            raise _RefusedError("the workload that failed is in another namespace")
        if self._label not in roll.sources:
            raise _RefusedError(_also_for(min(roll.sources, default="something else")))
        if not blamed(roll, self._label):
            raise _RefusedError(_NOT_BY_CONTENT.get(roll.blame, "the failure's cause is unknown"))
        if roll.unsealed or not snapshot.is_sealed:
            raise _RefusedError(_unsealed())
        contents = Kept.read(self.reader.api, self.ref, source.uid)
        note = Note(self.ref, roll.contents[self._label], "failed", halt_of(snapshot, roll))
        contents.note(note.content, note.applied)
        return contents

    def _undo(self, contents: Kept, live: Json, source: Source, wish: Wish) -> Answer:
        api, keys, tell = self.reader.api, self.snapshot.keys, self.undoer.tell
        failed, mark = self.roll.contents[self._label], undone.mark_in(live)
        is_live = undone.content_id(source) == failed
        if (
            mark
            and mark.halt
            and mark.rejected == failed
            and (not is_live or mark.halt.roll == self.roll.id)
        ):
            contents.finish_undo(live, mark, tell)
            return _UNDONE
        if not is_live and mark and mark.rejected == failed:
            return Answer(undoing.REFUSED, "someone has run `rollcall undo` already")
        if not is_live:
            raise _RefusedError("someone has written other content meanwhile")
        if contents.revisions[-1:] == [] or contents.revisions[-1].id != failed:
            # Its store may be slow. Reading again keeps an older content from following a newer.
            if api.get(CONFIG_MAPS, self.ref.namespace, self.ref.name) != live:
                raise ApiError(409, "the ConfigMap keeps changing")
            self.undoer.stores.bring_up_to_date(contents, live, keys, tell)
            contents = self._noted(source)
        revisions = history.with_undo(contents.revisions, mark)
        self._check(revisions, live, wish)
        consumers = list(consumers_of(self.reader, source))
        target = self._target(revisions, source, consumers)
        unfollowed = undone.unfollowed_keys(one.workload for one in consumers)
        wanted = undone.restored(live, target, _content_of(contents, target), unfollowed)
        self._check_it_mends(live, target, wanted)
        halt = halt_of(self.snapshot, self.roll)
        patch = undone.write_back(live, revisions, target, wanted, halt, unfollowed)
        try:
            written = kept.merge(api, live, patch)
        except ApiError as error:
            is_rbac = error.status == 403 and "cannot patch resource" in str(error)
            raise (_RefusedError(_NO_RIGHT) if is_rbac else error) from None
        if mark := undone.mark_in(written):
            contents.finish_undo(written, mark, tell)
        return _UNDONE

    def _check(self, revisions: list[Revision], live: Json, wish: Wish) -> None:
        last = revisions[-1]
        if self.written.unsealed_at >= last.change.at:
            raise _RefusedError(_unsealed())
        if others := [label for label in self.roll.sources if label != self._label]:
            raise _RefusedError(_also_for(others[0]))
        if live.get("immutable"):
            raise _RefusedError("the ConfigMap is immutable")
        if history.is_undo(revisions, last.id, undone.mark_in(live)):
            raise _RefusedError("this content is itself an undo, and there is never a second one")
        if any(one.roll in wish.resumed for one in last.outcome.failed) or history.rejection(
            revisions, last.id
        ):
            raise _RefusedError("this content was let through by `rollcall resume`")

    def _check_it_mends(self, live: Json, target: Revision, wanted: Content) -> None:
        """An edit of some other key after the bad change leaves a revision that is just as bad."""
        changed = wanted.keys_changed_since(undone.content_of(live))
        if not any(covers(self.written.sources[self._label], key) for key in changed):
            raise _RefusedError(
                f"revision {target.number} differs only in keys that the workload does not follow"
            )

    def _target(self, revisions: list[Revision], source: Source, consumers: list[Live]) -> Revision:
        target = history.way_back(revisions, revisions[-1].id, proved=True)
        if target is None:
            raise _RefusedError("no earlier content is kept that has not failed")
        if target.change.too_large:
            raise _RefusedError(f"revision {target.number} was too large to keep")
        if not history.is_sealed(target.change, source.uid, self.snapshot.keys.known):
            raise _RefusedError(
                f"revision {target.number} is not sealed with Rollcall's key; if "
                "`rollcall history --diff` shows the right content, run `rollcall undo`"
            )
        # The way back may skip contents, and a deploy may have come with one of those.
        left_at = min(one.change.at for one in revisions if one.number > target.number)
        if key := deployed_since(self.reader, source, consumers, revisions[-1].id, left_at):
            name = key if key.namespace == self.ref.namespace else "a follower in another namespace"
            raise _RefusedError(f"{name} has been deployed since the change, and may need it")
        return target


def _content_of(contents: Kept, revision: Revision) -> Content:
    content, _ = contents.unpacked(revision)
    if content.without(revision.change.ignored).digest != revision.change.digest:
        raise _RefusedError(f"revision {revision.number} does not hold what Rollcall stored")
    return content


def _also_for(label: str) -> str:
    return f"that restart was also for {label}, which may be the cause"


def _unsealed() -> str:
    return f"someone else has written the workload's {record.ANNOTATION}, so it is not believed"


def _wish(reader: Reader, source: Source) -> Wish:
    namespace = reader.namespace(source.ref.namespace).annotations
    return undoing.wish_of(source.ref, source.annotations, namespace, reader.settings)


def _with_key(reader: Reader, snapshot: Snapshot) -> Snapshot:
    """A record that is written while the key cannot be read has no seal, and so allows no undo."""
    written = snapshot.record
    if snapshot.keys.current or not (written and written.seal):
        return snapshot
    if not any(entry.on_failure == UNDO for entry in written.sources.values()):
        return snapshot
    try:
        return replace(snapshot, keys=reader.keys_for(written, for_secrets=True))
    except RollcallError as error:
        if may_pass(error):
            raise
        return snapshot
