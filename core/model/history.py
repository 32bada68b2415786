"""How the contents of a ConfigMap are kept, and which of them an undo goes back to.

Each content is a ControllerRevision that the ConfigMap owns. Its data cannot change. One
annotation says how the content came, and another what became of it: good, failed or undone.

For example, A is good, B fails, and its fix C fails too. `undo` skips B and writes A, which is
stored again as the fourth revision. A second `undo` skips C and B, arrives at the content that
is live, and does nothing.
"""

import base64
import gzip
import hmac
import zlib
from collections.abc import Collection, Iterable, Sequence
from itertools import dropwhile, zip_longest
from typing import Annotated, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from core.base.errors import RollcallError
from core.base.hashes import short_hash
from core.kube.kinds import Json, dig, objects_in, strings_in
from core.model import digests, managers
from core.model.managers import Owner
from core.model.record import Halt
from core.model.sources import Source

LABEL = "rollcall/history-of"
"""Its value is the ConfigMap's uid."""
CHANGE = "rollcall/change"
OUTCOME = "rollcall/outcome"
_MOST_KEYS = 100
_MOST_FAILURES = 10
# etcd takes 1.5 MiB in one request, of which the metadata needs some.
_LARGEST_PACKED = 1500 * 1024
_LARGEST_UNPACKED = 16 * 1024 * 1024
_ID_LENGTH = 16

T = TypeVar("T")


class Content(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """As in a ConfigMap."""

    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}

    @classmethod
    def of(cls, source: Source) -> "Content":
        text = {k: value.decode() for k, value in source.data.items() if k not in source.binary}
        return cls(text, {key: source.data[key] for key in source.binary})

    @property
    def digest(self) -> str:
        """The same as in the entry of a consumer that follows all these keys."""
        return digests.mount_digest(
            {k: v.encode() for k, v in self.data.items()} | self.binary_data
        )

    @property
    def id(self) -> str:
        return id_of(self.digest)

    def value(self, key: str) -> str | bytes | None:
        return self.data.get(key, self.binary_data.get(key))

    def without(self, keys: Collection[str]) -> "Content":
        return Content(
            {key: value for key, value in self.data.items() if key not in keys},
            {key: value for key, value in self.binary_data.items() if key not in keys},
        )

    def keys_changed_since(self, old: "Content") -> list[str]:
        keys = {*self.data, *self.binary_data, *old.data, *old.binary_data}
        return sorted(key for key in keys if self.value(key) != old.value(key))


class _Data(Content, frozen=True):
    owners: tuple[Owner, ...] = ()


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """How the ConfigMap came to have a content."""

    digest: str
    version: str
    at: Annotated[float, msgspec.Meta(ge=0, le=2**35)]
    keys: tuple[str, ...] = ()
    manager: str = ""
    ignored: tuple[str, ...] = ()
    """The keys that the digest leaves out, and that are not written back."""
    too_large: bool = False
    """The revision stands for a content that it could not hold."""
    seal: str = ""


class Outcome(msgspec.Struct, frozen=True, omit_defaults=True):
    """What became of a content."""

    good: bool = False
    """Pods have run on it. That counts only while it has neither failed nor been undone."""
    interrupted: bool = False
    """Other content came before a roll for it had ended."""
    failed: tuple[Halt, ...] = ()
    """The workloads that it broke, and that have not recovered on it."""
    undone: bool = False
    rejected: Halt | None = None
    """The failure for which Rollcall itself undid it."""

    @property
    def word(self) -> str:
        return "undone" if self.undone else "failed" if self.failed else "good" * self.good

    def with_failure(self, halt: Halt) -> "Outcome":
        others = self.without_failure(halt.workload).failed
        if halt in self.failed or len(others) >= _MOST_FAILURES:
            return self
        return replace(self, failed=(*others, halt))

    def without_failure(self, workload: str) -> "Outcome":
        return replace(self, failed=tuple(one for one in self.failed if one.workload != workload))


class Undone(msgspec.Struct, frozen=True, omit_defaults=True):
    """An undo, as it is noted on the ConfigMap. Contents go by their ids."""

    rejected: str
    restored: str
    revision: int
    """The one that was written back."""
    after: int
    """The last revision at that time."""
    halt: Halt | None = None
    """The failure for which Rollcall did it. None if a person did."""

    def covers(self, revision: "Revision") -> bool:
        """A person may undo a content while it is being stored."""
        return revision.id == self.rejected and revision.number <= self.after + 1


class Revision(NamedTuple):
    number: int
    name: str
    uid: str
    version: str
    change: Change
    """Its digest is empty if someone has removed the annotation."""
    outcome: Outcome

    @property
    def id(self) -> str:
        return id_of(self.change.digest)


def id_of(digest: str) -> str:
    return digest[-_ID_LENGTH:]


def query(configmap_uid: str) -> dict[str, str]:
    return {"labelSelector": f"{LABEL}={configmap_uid}"}


def revisions_in(listed: Iterable[Json]) -> list[Revision]:
    """Oldest first. Their metadata is enough.

    A StatefulSet's revisions get its pods' labels, so the label alone does not make one ours.
    """
    found = []
    for metadata in (one["metadata"] for one in listed):
        number, annotations = (
            metadata["name"].rpartition("-")[2],
            strings_in(metadata, "annotations"),
        )
        controllers = {one.get("kind") for one in objects_in(metadata, "ownerReferences")}
        if number.isdecimal() and controllers <= {"ConfigMap"}:
            found.append(
                Revision(
                    number=int(number),
                    name=metadata["name"],
                    uid=metadata["uid"],
                    version=metadata["resourceVersion"],
                    change=_decoded(annotations.get(CHANGE, ""), Change("", "", 0)),
                    outcome=_decoded(annotations.get(OUTCOME, ""), Outcome()),
                )
            )
    return sorted(found, key=lambda revision: revision.number)


def unpacked(revision: Json) -> tuple[Content, tuple[Owner, ...]]:
    """The content, and the field managers that had its keys."""
    try:
        if (packed := dig(revision, "data", "gzip")) is None:
            data = msgspec.convert(revision.get("data"), _Data)
        else:
            unpacker = zlib.decompressobj(wbits=31)
            text = unpacker.decompress(base64.b64decode(packed), _LARGEST_UNPACKED)
            data = msgspec.json.decode(text, type=_Data)
    except (ValueError, TypeError, zlib.error):
        name = revision["metadata"]["name"]
        raise RollcallError(f"the ControllerRevision {name} holds no ConfigMap's content") from None
    return Content(data.data, data.binary_data), data.owners


def revision_for(
    source: Source, content: Content, owners: tuple[Owner, ...], number: int, change: Change
) -> Json:
    """Its name follows from its number, so that two handlers cannot both store one change.

    The content is always packed into one string. The API server lets no byte of `data` change, so
    it refuses any patch that spells the JSON anew, such as the garbage collector's for an orphan.
    """
    name = source.ref.name
    packed = _packed(_Data(content.data, content.binary_data, owners))
    if len(packed) > _LARGEST_PACKED:
        packed = _packed(content)
    if len(packed) > _LARGEST_PACKED:
        packed, change = "", replace(change, too_large=True)
    # A StatefulSet or DaemonSet adopts any revision that its selector matches, unless it has a
    # controller already.
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": source.uid}
    metadata = {
        "name": f"{name[:200].rstrip('.-')}-{short_hash(source.uid)[:8]}-{number}",
        "labels": {LABEL: source.uid},
        "annotations": {CHANGE: encoded(replace(change, keys=change.keys[:_MOST_KEYS]))},
        "ownerReferences": [owner | {"controller": True}],
    }
    return {"metadata": metadata, "revision": number, "data": {"gzip": packed}}


def repacked(revision: Json) -> Json | None:
    """A copy that can be patched, of one in which 0.2.0 kept a content as plain JSON."""
    metadata = revision["metadata"]
    if not revision.get("data") or not revision["data"].keys() <= set(managers.FIELDS):
        return None
    stem, _, number = metadata["name"].rpartition("-")
    copied = {name: metadata.get(name) for name in ("labels", "annotations", "ownerReferences")}
    return {
        "metadata": copied | {"name": f"{stem}-packed-{number}"},
        "revision": revision["revision"],
        "data": {"gzip": _packed(unpacked(revision)[0])},
    }


def encoded(value: Change | Outcome) -> str:
    return msgspec.json.encode(value).decode()


def sealed(change: Change, uid: str, key: digests.Key | None) -> Change:
    """Whoever may create a ControllerRevision must not get to choose what the handler writes."""
    pieces = (piece.encode() for piece in (uid, change.digest, *change.ignored))
    return replace(change, seal=key.sign(b"revision", *pieces)[:24]) if key else change


def is_sealed(change: Change, uid: str, keys: Iterable[digests.Key]) -> bool:
    seals = (sealed(change, uid, key).seal for key in keys)
    return any(hmac.compare_digest(change.seal.encode(), seal.encode()) for seal in seals)


def with_undo(revisions: Sequence[Revision], mark: Undone | None) -> list[Revision]:
    """As they will be once the handler has noted the undos. A person may not write to them."""
    found = []
    for one, following in zip_longest(revisions, revisions[1:]):
        outcome = one.outcome
        if mark and mark.covers(one):
            outcome = replace(outcome, undone=True, rejected=outcome.rejected or mark.halt)
        elif following and following.change.manager == managers.UNDO:
            outcome = replace(outcome, undone=True)
        found.append(one._replace(outcome=outcome))
    return found


def is_undo(revisions: Sequence[Revision], live: str, mark: Undone | None) -> bool:
    """Whether the content with the id `live` was put there by an undo."""
    if revisions and (revisions[-1].id, revisions[-1].change.manager) == (live, managers.UNDO):
        return True
    if mark is None or mark.restored != live:
        return False
    return all(one.id == live or mark.covers(one) for one in revisions if one.number > mark.after)


def way_back(revisions: Sequence[Revision], live: str, proved: bool = False) -> Revision | None:
    """The last content before the live one that neither failed nor was undone.

    That is the live content itself if it is a return from bad ones. With `proved`, a content that
    was replaced in the middle of its first rolls does not count either.
    """
    words: dict[str, str] = {}
    for one in revisions:
        unproved = "interrupted" if proved and one.outcome.interrupted else ""
        words[one.id] = one.outcome.word or words.get(one.id, unproved)
    earlier = dropwhile(lambda one: one.id == live, reversed(revisions))
    return next((one for one in earlier if words.get(one.id) in ("", "good")), None)


def rejection(revisions: Sequence[Revision], live: str) -> Halt | None:
    """Why Rollcall undid the live content, if it has come straight back since."""
    recent = (one.outcome.rejected for one in reversed(revisions) if one.id == live)
    others = {one.id for one in revisions[_last_rejected(revisions, live) :]} - {live}
    return next(filter(None, recent), None) if len(others) <= 1 else None


def surplus(revisions: Sequence[Revision], most: int) -> list[Revision]:
    """Those to delete. What an undo would need stays, however many bad contents came after it."""
    live = revisions[-1].id
    good = [one for one in revisions if one.outcome.word == "good"]
    rejected = [revisions[_last_rejected(revisions, live)]] if rejection(revisions, live) else []
    needed = [
        way_back(revisions, live),
        way_back(revisions, live, proved=True),
        *good[-1:],
        *rejected,
    ]
    return [one for one in revisions[:-most] if one not in needed]


def _last_rejected(revisions: Sequence[Revision], content: str) -> int:
    places = (at for at, one in enumerate(revisions) if one.id == content and one.outcome.rejected)
    return max(places, default=0)


def _packed(content: Content) -> str:
    return base64.b64encode(gzip.compress(msgspec.json.encode(content), 6)).decode()


def _decoded(text: str, default: T) -> T:
    try:
        return msgspec.json.decode(text, type=type(default))
    except (msgspec.DecodeError, RecursionError):
        return default
