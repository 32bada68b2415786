"""The requests that keep the contents of one ConfigMap, and that write one of them back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from core.base import values
from core.base.errors import RollcallError
from core.kube import kinds
from core.kube.api import MERGE_PATCH, METADATA_LIST, Api, ApiError
from core.kube.kinds import Json
from core.model import history, managers
from core.model.history import Change, Content, Outcome, Revision, Undone
from core.model.managers import Owner
from core.model.record import Halt
from core.model.sources import Source, SourceRef
from core.pacing import undone
from handler.read.snapshot import Keys

CONFIG_MAPS = kinds.SOURCES[kinds.CONFIGMAP]
_REVISIONS = kinds.CONTROLLER_REVISIONS
ATTEMPTS = 4


class News(NamedTuple):
    """Something to tell people about a ConfigMap."""

    reason: Literal["ChangeUndone", "ChangeNotUndone", "ContentNotKept", "InvalidAnnotation"]
    source: SourceRef
    uid: str
    halt: Halt | None = None
    detail: str = ""
    revision: int = 0
    """The one that was written back."""


Tell = Callable[[News], None]


@dataclass
class Kept:
    """A ConfigMap's revisions, for one piece of work. A conflict means: read them again."""

    api: Api
    ref: SourceRef
    uid: str
    revisions: list[Revision] = field(default_factory=list)

    @classmethod
    def read(cls, api: Api, ref: SourceRef, uid: str) -> "Kept":
        listed = api.items(_REVISIONS, ref.namespace, history.query(uid), METADATA_LIST)
        return cls(api, ref, uid, history.revisions_in(listed))

    def unpacked(self, revision: Revision) -> tuple[Content, tuple[Owner, ...]]:
        found = self.api.get(_REVISIONS, self.ref.namespace, revision.name)
        if found is None:
            raise ApiError(409, f"the ControllerRevision {revision.name} has just been deleted")
        return history.unpacked(found)

    def store(
        self, source: Source, ignored: tuple[str, ...], live: Json, keys: Keys, now: float
    ) -> None:
        """Makes it the last revision, unless it is. `live` is the ConfigMap, if it still has it."""
        content = Content.of(source).without(ignored)
        digest, last = content.digest, self.revisions[-1] if self.revisions else None
        is_same = last is not None and last.change.digest == digest
        is_sealed = last and history.is_sealed(last.change, self.uid, keys.known)
        if last and is_same and (is_sealed or not keys.current or last.change.too_large):
            return
        before = self._readable(last)
        if last and before is not None and before.without(ignored) == content:
            # An earlier release stored it, or it lost its annotation, or other keys are ignored.
            change = replace(last.change, digest=digest, version=source.version, ignored=ignored)
            self._annotate(last, history.CHANGE, history.sealed(change, self.uid, keys.current))
            return
        changed = content.keys_changed_since((before or Content()).without(ignored))
        manager, at = managers.writer_of(live, changed)
        mark = undone.mark_in(live)
        change = Change(
            digest=digest,
            version=source.version,
            at=values.timestamp(at) or int(now),
            keys=tuple(changed) if before is not None else (),
            manager=managers.UNDO if history.is_undo(self.revisions, content.id, mark) else manager,
            ignored=ignored,
        )
        self._create(
            source,
            content,
            managers.owners_in(live),
            history.sealed(change, self.uid, keys.current),
        )

    def repack(self) -> None:
        """Once, after an upgrade from 0.2.0, whose revisions have no seal."""
        if not self.revisions or self.revisions[-1].change.seal:
            return
        namespace = self.ref.namespace
        for old in list(self.api.items(_REVISIONS, namespace, history.query(self.uid))):
            if history.revisions_in([old]) and (copy := history.repacked(old)):
                try:
                    self.api.create(_REVISIONS, namespace, copy)
                except ApiError as error:
                    if error.status != 409:
                        raise
                self.api.delete(
                    _REVISIONS, namespace, old["metadata"]["name"], old["metadata"]["uid"]
                )
        self.revisions = self.read(self.api, self.ref, self.uid).revisions

    def trim(self, most: int) -> None:
        for old in history.surplus(self.revisions, most):
            self.api.delete(_REVISIONS, self.ref.namespace, old.name, old.uid)
            self.revisions.remove(old)

    def note(self, content: str, change: Callable[[Outcome], Outcome]) -> None:
        """On the last revision of the content with this id."""
        revision = next((one for one in reversed(self.revisions) if one.id == content), None)
        if revision and (outcome := change(revision.outcome)) != revision.outcome:
            self._annotate(revision, history.OUTCOME, outcome)

    def finish_undo(self, live: Json, mark: Undone, tell: Tell) -> None:
        """All that follows the write-back. The note comes last, and says that the rest is done."""
        noted = history.with_undo(self.revisions, mark)
        for revision, wanted in zip([*self.revisions], noted, strict=True):
            if not mark.covers(revision) or revision.outcome == wanted.outcome:
                continue
            if mark.halt:
                owners = [one for one in self.revisions if one.number == mark.revision]
                give_back(self.api, live, [self._owners(one) for one in (*owners, revision)])
                tell(News("ChangeUndone", self.ref, self.uid, mark.halt, revision=mark.revision))
            self._annotate(revision, history.OUTCOME, wanted.outcome)

    def _owners(self, revision: Revision) -> tuple[Owner, ...]:
        return () if revision.change.too_large else self.unpacked(revision)[1]

    def _readable(self, revision: Revision | None) -> Content | None:
        """A revision that holds no content must not keep the next from being stored."""
        try:
            return self.unpacked(revision)[0] if revision else None
        except ApiError:
            raise
        except RollcallError:
            return None

    def _create(
        self, source: Source, content: Content, owners: tuple[Owner, ...], change: Change
    ) -> None:
        first = self.revisions[-1].number + 1 if self.revisions else 1
        for number in range(first, first + ATTEMPTS):
            body = history.revision_for(source, content, owners, number, change)
            try:
                self.revisions += history.revisions_in(
                    [self.api.create(_REVISIONS, self.ref.namespace, body)]
                )
                return
            except ApiError as error:
                # Unless another handler was first, a revision that lost its label has the name.
                if error.status != 409 or self.read(self.api, self.ref, self.uid) != self:
                    raise
        raise RollcallError(
            f"other ControllerRevisions have the names from {body['metadata']['name']} back"
        )

    def _annotate(self, revision: Revision, name: str, value: Change | Outcome) -> None:
        metadata = {
            "resourceVersion": revision.version,
            "annotations": {name: history.encoded(value)},
        }
        written = self.api.patch(
            _REVISIONS, self.ref.namespace, revision.name, {"metadata": metadata}
        )
        self.revisions[self.revisions.index(revision)] = history.revisions_in([written])[0]


def merge(api: Api, configmap: Json, patch: Json) -> Json:
    """Under the field manager of undos. Returns the ConfigMap as written."""
    path = CONFIG_MAPS.path(configmap["metadata"]["namespace"], configmap["metadata"]["name"])
    answer = api.request("PATCH", path, {"fieldManager": managers.UNDO}, patch, MERGE_PATCH)
    written: Json = msgspec.json.decode(answer)
    return written


def give_back(api: Api, configmap: Json, owners: Sequence[Sequence[Owner]]) -> None:
    """Gives the keys that an undo wrote to the field managers that had them."""
    found: Json | None = configmap
    for attempts_left in reversed(range(ATTEMPTS)):
        if found is None or (patch := undone.give_back(found, owners)) is None:
            return
        try:
            merge(api, found, patch)
            return
        except ApiError as error:
            if error.status != 409 or not attempts_left:
                raise
        found = api.get(CONFIG_MAPS, found["metadata"]["namespace"], found["metadata"]["name"])
