"""The record: what a workload's pods were started with, kept in one annotation on the workload.

docs/record.md describes the format. Once released, a version must stay readable.
"""

import hmac
import zlib
from collections.abc import Container, Sequence
from typing import Annotated, TypeVar

import msgspec
from msgspec.structs import replace

from core.base.errors import RollcallError
from core.base.hashes import short_hash
from core.model.digests import Key
from core.model.sources import Verb

ANNOTATION = "rollcall/record"
VERSION = 1
DELETED = "deleted"
"""In place of a digest: whatever content comes back is a change."""

# `Record.stale`
NOTIFIED = "notified"
REVERTED = "reverted"
# `Roll.outcome`
SUCCEEDED = "succeeded"
FAILED = "failed"
SUPERSEDED = "superseded"
STARTED = "started"
"""A Job was started. Kubernetes says how that ends."""
# `Roll.blame`
BY_CONTENT = "content"
BY_CLUSTER = "cluster"
BY_OTHER = "other"
"""The workload was broken already, by something other than the roll's sources."""
BY_UNKNOWN = "unknown"
"""A deploy carried the change, so its image may be the cause as well."""
# `Entry.origin`
APPEARED = "appeared"
"""An optional source came into being."""
RECREATED = "recreated"
"""The source was created after pods had started, so they had an earlier one, or none."""
WRITTEN = "written"
"""The source was written to while Rollcall was not looking, perhaps to its data."""
KEY_LOST = "key-lost"
"""A Secret was written to, and the key to compare it with its entry is gone."""
IMMUTABLE = "immutable"
"""An immutable source was replaced. A kubelet may give even new pods the old content."""
# `Entry.stage`
ON_TRIAL = "trial"
REPAIRING = "repair"
PASSED = "passed"

# `Roll.reload`
RELOADING = "reloading"
RELOADING_AGAIN = "again"
"""Every pod has been asked once, but some files could not be checked."""
RELOADED = "reloaded"

CLOCK_SLACK = 10.0
"""Covers clocks that disagree, and a kubelet whose copy of a source lags behind."""

_MOST = 2**62
# All the annotations of an object share 256 KiB.
_LARGEST_PLAIN = 128 * 1024
_LARGEST_UNPACKED = 4 * 1024 * 1024
# In 0.2.0 a deploy's first pods came up to this long before it was found to carry a change.
_CARRIED_SLACK = 45
_Count = Annotated[int, msgspec.Meta(ge=0, le=_MOST)]
_Time = Annotated[float, msgspec.Meta(ge=0, le=2**35)]
_Version = Annotated[str, msgspec.Meta(max_length=128)]
T = TypeVar("T")


class NewerRecordError(RollcallError):
    pass


class Period(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A container that started from `since` to `until`, both included, surely got this content."""

    content: str
    """`Entry.fingerprint` at the time."""
    since: _Time
    until: _Time


class Entry(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    version: _Version = msgspec.field(name="rv")
    digest: str = ""
    """Empty when the source has never been seen to exist."""
    keys: tuple[str, ...] | None = None
    """The keys that the digest covers; None for all."""
    parts: str = ""
    adopted: _Version = ""
    """The version that was taken on trust, with no roll. The exporter may know better."""
    previous: tuple[str, ...] = ()
    """CSI: digests that old pods may still show."""
    mixed: bool = False
    """CSI: pods have not all shown the current digest yet."""
    members: dict[str, str] | None = None
    content: str = ""
    """Of a staged source: tells its contents apart, whichever keys this workload follows."""
    stage: str = ""
    """It was restarted for that content in a stage, and how far it has got."""
    statuses: dict[str, str] = {}
    """CSI: the mount, end of the digest and generation of each pod status, by its short uid."""
    ignored: tuple[str, ...] = ()
    """The keys that the digest leaves out, where `keys` is None."""
    on_failure: str = ""
    """`halt` or `undo`, for a ConfigMap whose contents are kept. See core/pacing/undoing.py."""
    history: str = ""
    """Whether this content has been stored."""
    rejected: "Halt | None" = None
    """Rollcall has undone this very content for that failure, and it has come back."""
    staging: str = ""
    """A copy of the source's own stages and bake. See core/pacing/staging.py."""
    inherits: bool = False
    """A change has dropped those annotations, so the copy stays in force."""
    last_good: str = ""
    """Of a staged source: the end of the digest that this workload last ran with no failure."""
    since: _Time = 0
    """A pod that started then or later has this content. 0: no pod has any other."""
    changed: _Time = 0
    """Like `since`, but it stays, for the pods that no roll replaces. 0: unknown."""
    origin: str = ""
    """What happened at `since`, unless it was a change that Rollcall saw."""
    earlier: tuple[Period, ...] = ()
    """The last few contents before this one, which pods may still have."""
    rolled: bool = False
    """The last roll began after this content was read, so its pods have it."""
    outdated: bool = False
    """The handler's answer, for those who see no pods: one that is not Terminating may lack it."""
    metadata: str = ""
    """`Source.metadata`, to tell an edit of a label from one that was taken back."""
    immutable: bool = False
    expires: _Time = 0
    """Of a TLS Secret: when the certificate in this content does."""
    old_expires: _Time = 0
    """The same for an earlier content, while pods still have that."""

    @property
    def fingerprint(self) -> str:
        return self.digest[-12:]

    @property
    def follows_all_keys(self) -> bool:
        return self.keys is None and not self.ignored

    @property
    def is_on_trial(self) -> bool:
        return self.stage in (ON_TRIAL, REPAIRING)


class Before(msgspec.Struct, frozen=True):
    """How 0.2.0 stored a `Period`. It is only read."""

    digest: str
    not_before: _Time
    """The earliest moment at which the change can have been made."""


class Halt(msgspec.Struct, frozen=True, omit_defaults=True):
    """The failed roll that stopped a staged change."""

    workload: str
    """Empty where the reader may not know it: in the record of another namespace."""
    roll: str
    cause: str = ""
    uid: str = ""
    """A hash of that workload's uid."""


class Pending(msgspec.Struct, frozen=True, omit_defaults=True):
    """A roll that is owed. The entries already describe the content it is for."""

    sources: dict[str, Verb]
    since: _Time
    last: _Time
    """When the latest change was noticed."""
    reason: str = ""
    detail: str = ""
    until: _Time | None = None
    template: str = ""
    keys: dict[str, tuple[str, ...]] = {}
    before: dict[str, Before] = {}
    rank: str = ""
    """Its place in the stages, by what it can prove. Empty when no source is staged."""
    halts: dict[str, Halt] = {}
    doubt: str = ""
    """Its pods were in trouble before the change, so a failure would be BY_OTHER or BY_UNKNOWN."""
    harm: str = ""
    """What is wrong with a pod that started on the new content, ahead of the roll."""
    harmed_at: _Time = 0
    loops: _Count = 0
    """How many rolls in a row were followed by a change that their own pods may have made."""
    unready: bool = False
    """It is ranked last only because it lacked an available pod, so its roll can prove a little."""
    not_before: _Time = 0
    """The earliest moment at which its first change can have been made. 0: unknown."""
    writers: dict[str, str] = {}
    """By label, the field manager of the latest change, where that is known."""

    def only(self, labels: Container[str]) -> "Pending | None":
        """What it says of these sources. None if that is nothing."""

        def kept(by_label: dict[str, T]) -> dict[str, T]:
            return {label: value for label, value in by_label.items() if label in labels}

        fields = ("sources", "keys", "halts", "writers")
        narrowed = replace(self, **{name: kept(getattr(self, name)) for name in fields})
        return narrowed if narrowed.sources else None


class Roll(msgspec.Struct, frozen=True, omit_defaults=True):
    """The last roll, and how it ended."""

    id: str
    at: _Time
    noticed: _Time
    """When the first change that it is for was noticed."""
    sources: dict[str, Verb]
    keys: dict[str, tuple[str, ...]] = {}
    template: str = ""
    generation: _Count = 0
    """The workload's, once patched. Admission may have changed the template in that write."""
    marker: str = ""
    """The name of a marker that tells its pods from older ones."""
    marked: str = ""
    """A fingerprint of that marker's value."""
    outcome: str = ""
    ended: _Time = 0
    cause: str = ""
    failures: _Count = 0
    pods: _Count = 0
    """How many it began with, and then how many it succeeded with."""
    bake: _Time = 0
    repairs: bool = False
    """The roll before it had failed."""
    forced: bool = False
    began: _Time = 0
    """If it interrupted other rolls under --max-concurrent-rollouts: when the first of them was."""
    carried: bool = False
    """Someone's deploy took the change to the pods, so Rollcall patched no pod template."""
    blame: str = ""
    """Whose doing `cause` is. An open roll has a cause while the cluster blocks it."""
    contents: dict[str, str] = {}
    """The ids of the kept contents that it tries out, by label."""
    unsealed: bool = False
    """It comes from a record that someone else may have written."""
    undo: str = ""
    """Once it has failed on a kept content: `undone`, `refused` or `not-asked`."""
    refusal: str = ""
    """Why its change was not undone."""
    doubt: str = ""
    """BY_OTHER or BY_UNKNOWN, if that is whose doing it would be when its pods fail."""
    interrupts: bool = False
    """The roll before it had not succeeded."""
    loops: _Count = 0
    """`Pending.loops` of the change that it is for."""
    disturbed_at: _Time = 0
    """When a pod last restarted or lost readiness during the bake."""
    refused: str = ""
    """Short uid of a pod that Rollcall was not allowed to evict. `cause` says why."""
    revision: str = ""
    """Of a deploy: the hash that its pods have in a label."""
    meaning: str = ""
    """`Workload.meaning` of its pod template."""
    writers: dict[str, str] = {}
    """As in `Pending`."""
    reload: str = ""
    """If it reloads the pods in place, how far that has got. See core/pacing/reloads.py."""
    command: str = ""
    """A fingerprint of how the pods are told to reload."""
    reload_at: _Time = 0
    """When pods are to be asked again, or when the last one had the content."""

    @property
    def is_open(self) -> bool:
        return not self.outcome

    @property
    def is_unproven(self) -> bool:
        """Its controller is still trying to bring its pods up, even if it has failed so far."""
        return self.outcome in ("", FAILED)


class PastChange(msgspec.Struct, frozen=True, array_like=True, gc=False):
    label: str
    keys: tuple[str, ...]
    writer: str


class Past(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What `rollcall history` shows of a roll."""

    at: _Time
    action: str
    """`roll`, `reload`, `deploy` or `undo`."""
    changes: tuple[PastChange, ...]
    outcome: str
    cause: str


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    v: int
    uid: str
    """Empty in a replacement Job, whose uid is not known until it exists."""
    serial: _Count
    """Milliseconds since 1970, made to rise with each write. A rewound record has a lower one."""
    sources: dict[str, Entry] = {}
    rolls: _Count = 0
    recent: tuple[_Time, ...] = ()
    """When the last few rolls were."""
    before: str = ""
    """Fingerprint of the pod template from before the last change, to notice a return to it."""
    carried_at: _Time = 0
    """How earlier releases stored a carried roll. It is only read."""
    stale: str = ""
    """Why the workload is still on that template, once people have been told."""
    pending: Pending | None = None
    evicting: tuple[str, ...] = ()
    """Short uids of the pods to replace."""
    patterns: str = ""
    warned: str = ""
    seal: str = ""
    roll: Roll | None = None
    notified: Pending | None = None
    """What the pods of a stale workload lack."""
    restart: str = ""
    """Fingerprint of the last rollcall/restart that was acted on."""
    marks: str = ""
    """Keyed fingerprints of Reloader's markers, as they were at this write."""
    unsealed_at: _Time = 0
    """When a handler last took over a record that had no seal. No undo rests on such a one."""
    timed: bool = False
    """Its entries say since when their contents have been live."""
    past: tuple[Past, ...] = ()
    """The rolls before `roll`, oldest first."""
    packed: bytes = b""
    """`sources`, compressed, in a record that would not fit otherwise."""
    old_text: str = ""
    """Of a record from an earlier release: the text that its seal is for. It is never written."""

    @property
    def rolled_at(self) -> float:
        return self.recent[-1] if self.recent else 0.0

    @property
    def is_reloading(self) -> bool:
        return self.roll is not None and self.roll.reload in (RELOADING, RELOADING_AGAIN)

    @property
    def goes_pod_by_pod(self) -> bool:
        """Rollcall itself has yet to get to some pods, so the workload's status says little."""
        return bool(self.evicting) or self.is_reloading


class _Format(msgspec.Struct):
    v: int


_RECORD = msgspec.json.Decoder(Record)
_VERSION = msgspec.json.Decoder(_Format)
_SOURCES = msgspec.json.Decoder(dict[str, Entry])


def blank(uid: str) -> Record:
    return Record(VERSION, uid, 0, timed=True)


def read(text: str | None, uid: str) -> Record | None:
    """None when it is missing, damaged or another object's."""
    found = read_any(text)
    return found if found and found.uid in (uid, "") else None


def read_any(text: str | None) -> Record | None:
    """Whichever object it was written for."""
    if not text:
        return None
    try:
        version = _VERSION.decode(text).v
        if version > VERSION:
            raise NewerRecordError(
                f"{ANNOTATION} has format version {str(version)[:20]}, and this Rollcall reads up "
                f"to {VERSION}; the workload is left alone until Rollcall is upgraded"
            )
        record = _unpacked(_RECORD.decode(text))
    except (msgspec.DecodeError, RecursionError, UnicodeError, zlib.error):
        return None
    if record.v != VERSION:
        return None
    if record.timed:
        return replace(record, old_text="") if record.old_text else record
    return replace(_with_times(record), old_text=text)


def write(record: Record) -> str:
    # Counting on from a doctored record must not give one that cannot be read back.
    serial, rolls = min(record.serial, _MOST), min(record.rolls, _MOST)
    readable = replace(record, serial=serial, rolls=rolls, old_text="")
    text = msgspec.json.encode(readable)
    if len(text) > _LARGEST_PLAIN:
        packed = zlib.compress(msgspec.json.encode(record.sources))
        text = msgspec.json.encode(replace(readable, sources={}, packed=packed))
    return text.decode()


def _unpacked(record: Record) -> Record:
    if not record.packed:
        return record
    text = zlib.decompressobj().decompress(record.packed, _LARGEST_UNPACKED)
    return replace(record, sources=_SOURCES.decode(text), packed=b"")


def _with_times(record: Record) -> Record:
    """Gives the entries of an earlier release the times that the rest of its record implies."""
    owed, roll = record.pending or record.notified, record.roll
    is_carried = record.carried_at > record.rolled_at

    def timed(label: str, entry: Entry) -> Entry:
        if owed and label in owed.sources:
            before = owed.before.get(label)
            until = before.not_before - CLOCK_SLACK if before else 0
            earlier = (Period(before.digest[-12:], 0, until),) if before and until > 0 else ()
            since = min(owed.last + CLOCK_SLACK, 2**35)
            return replace(entry, since=since, earlier=earlier, outdated=not record.pending)
        if record.stale == NOTIFIED and not owed:
            return replace(entry, since=min(record.serial // 1000, 2**35), outdated=True)
        if is_carried or roll is None:
            since = max(record.carried_at - _CARRIED_SLACK, record.rolled_at - CLOCK_SLACK, 0)
            return replace(entry, since=since, outdated=bool(since and record.stale))
        if label in roll.sources and roll.outcome not in (SUCCEEDED, STARTED):
            return replace(entry, since=roll.at, rolled=True, outdated=True)
        return entry

    return replace(
        record,
        sources={label: timed(label, entry) for label, entry in record.sources.items()},
        pending=record.pending and replace(record.pending, before={}),
        notified=record.notified and replace(record.notified, before={}),
        carried_at=0,
        timed=True,
    )


def warned_of(problems: Sequence[str]) -> str:
    """Stands in the record once the workload's owner has been told of these."""
    return short_hash("\n".join(problems)) if problems else ""


def sealed(record: Record, key: Key | None) -> Record:
    """A sealed record can be believed when an event offers it in place of a rewound one."""
    bare = replace(record, seal="", old_text="")
    if key is None:
        return bare
    # As it will be read back: a time that was set to 0 comes back as 0.0.
    return replace(bare, seal=_seal_of(write(read_any(write(bare)) or bare), key))


def is_sealed(record: Record, key: Key | None) -> bool:
    """For a record as it was read."""
    if key and record.old_text:
        expected = _seal_of(record.old_text.replace(f',"seal":"{record.seal}"', "", 1), key)
    else:
        expected = sealed(record, key).seal
    return bool(expected) and hmac.compare_digest(record.seal.encode(), expected.encode())


def _seal_of(text: str, key: Key) -> str:
    return key.sign(b"record", text.encode())[:24]
