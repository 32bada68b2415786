"""Compares the live sources with the record: what changed, and what the entries become. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from core.cloudevents.events import Seen
from core.following.follow import Follow
from core.kube import kinds
from core.model import certificates, digests
from core.model.record import DELETED, Entry
from core.model.sources import ABSENT, Source, SourceRef, Verb, member_changes, version_of
from handler.read.rotation import compare_mounts
from handler.read.snapshot import Snapshot

# Bounds that keep the record far below the 256 KiB that all annotations share.
_MOST_KEYS_NAMED = 64
_MOST_SOURCES_WITH_PARTS = 50
_MOST_GONE_MATCHES = 20


@dataclass(frozen=True)
class SourceChange:
    source: SourceRef
    verb: Verb
    keys: tuple[str, ...] = ()
    """Those known to be new or different."""
    proven: bool = True
    """By an entry. Otherwise an event says so."""


@dataclass
class Comparison:
    entries: dict[str, Entry] = field(default_factory=dict)
    changes: list[SourceChange] = field(default_factory=list)
    unverifiable: list[SourceRef] = field(default_factory=list)
    """Written to since their entries were made, under a key that is gone."""


def compare(snapshot: Snapshot) -> Comparison:
    result = Comparison()
    recorded = snapshot.record.sources if snapshot.record else {}
    for ref, follow in snapshot.following.follows.items():
        source, entry = snapshot.sources[ref], recorded.get(snapshot.label(ref))
        if ref in snapshot.unread:
            new, change = snapshot.unread[ref], None
        elif source is None:
            new, change = _absent(snapshot, follow, entry)
        else:
            if entry and not _is_verifiable(snapshot, source, entry):
                if entry.version != source.version:
                    result.unverifiable.append(ref)
                entry = None
            new, change = _present(
                snapshot, follow, source, entry or _entry_before(snapshot, source)
            )
        result.entries[snapshot.label(ref)] = new
        if change:
            result.changes.append(change)
    _forget_old_matches(snapshot, result)
    return result


def describe(snapshot: Snapshot, changes: Sequence[SourceChange]) -> str:
    return ", ".join(
        f"{snapshot.label(change.source)} was {change.verb}"
        + (f" (keys: {', '.join(change.keys)})" if change.keys else "")
        for change in changes
    )


def _evidence(snapshot: Snapshot, follow: Follow, entry: Entry | None) -> SourceChange | None:
    """A change that the entry, if there is one, cannot show."""
    seen = snapshot.seen(follow.source)
    unknown = entry is None or not entry.digest
    # A SecretProviderClass that nothing has mounted has no digest, however often it is recorded.
    is_known_version = entry and entry.version == version_of(snapshot.sources[follow.source])
    if seen and seen.change and (unknown or (seen.adopted_late and entry and entry.adopted)):
        verb: Verb = seen.change
    elif unknown and snapshot.updated == follow.source and not is_known_version:
        verb = "updated"
    else:
        return None
    return SourceChange(follow.source, verb, proven=False) if follow.rolls_on(verb) else None


def _absent(
    snapshot: Snapshot, follow: Follow, entry: Entry | None
) -> tuple[Entry, SourceChange | None]:
    evidence = _evidence(snapshot, follow, entry) if snapshot.hint else None
    if follow.on_delete and (evidence or (entry and entry.version != ABSENT)):
        return Entry(ABSENT, DELETED), SourceChange(follow.source, "deleted")
    if evidence and evidence.verb == "updated":
        return Entry(ABSENT, DELETED), None  # what the pods have is unknown, so its return rolls
    if entry is None:
        return Entry(ABSENT, adopted=ABSENT), None
    return replace(entry, version=ABSENT, adopted=_still_adopted(snapshot, follow, entry)), None


def _present(
    snapshot: Snapshot, follow: Follow, source: Source, entry: Entry | None
) -> tuple[Entry, SourceChange | None]:
    if source.ref.kind == kinds.PROVIDER_CLASS:
        new, has_rotated = compare_mounts(source, entry)
        change = SourceChange(source.ref, "updated") if has_rotated else None
    elif source.ref.kind == kinds.SELECTION:
        new, change = _by_members(follow, source, entry)
    else:
        new, change = _by_content(snapshot, follow, source, entry)
    appeared = entry and entry.version == ABSENT and not entry.digest
    if entry and (entry.digest == DELETED or (appeared and follow.on_create)):
        change = SourceChange(source.ref, "created")
    seen = snapshot.seen(source.ref)
    if not change and seen and entry and _went_back_after_deploy(seen, source, entry):
        change = SourceChange(source.ref, "updated")
    if change := change or _evidence(snapshot, follow, entry):
        return new, change
    if entry and entry.digest:
        return replace(new, adopted=_still_adopted(snapshot, follow, entry)), None
    return replace(new, adopted="" if seen and seen.change else source.version), None


def _went_back_after_deploy(seen: Seen, source: Source, entry: Entry) -> bool:
    """The content is as recorded, but pods were started on what it was in between."""
    overtaken = seen.change == "updated" and seen.carried and seen.version != source.version
    return (seen.deployed_between or overtaken) and entry.version != source.version


def _still_adopted(snapshot: Snapshot, follow: Follow, entry: Entry) -> str:
    """Clearing it is how the exporter learns that its evidence has been weighed."""
    seen = snapshot.seen(follow.source)
    return "" if seen and seen.adopted_late else entry.adopted


def _entry_before(snapshot: Snapshot, source: Source) -> Entry | None:
    """A source that only a pattern names has no entry while it does not exist."""
    record = snapshot.record
    if not record or not record.patterns or record.patterns != snapshot.following.patterns:
        return None
    newer = source.created >= record.serial // 1000
    return Entry(ABSENT) if newer and snapshot.label(source.ref) not in record.sources else None


def _key_of(snapshot: Snapshot, source: Source, entry: Entry) -> digests.Key | None:
    scheme = entry.digest.rpartition(":")[0]
    return next(
        (k for k in snapshot.keys.known if digests.scheme(source.ref.kind, k) == scheme), None
    )


def _is_verifiable(snapshot: Snapshot, source: Source, entry: Entry) -> bool:
    if entry.digest in ("", DELETED):
        return True
    if source.ref.kind == kinds.SECRET:
        return _key_of(snapshot, source, entry) is not None
    return entry.digest.startswith(f"{digests.PLAIN}:")


def entry_of(
    source: Source,
    key: digests.Key | None,
    followed: int,
    only: tuple[str, ...] | None = None,
    ignored: tuple[str, ...] = (),
) -> tuple[Entry, dict[str, str]]:
    """With its parts by key. `followed` is how many sources the workload has."""
    small = len(source.data) <= _MOST_KEYS_NAMED and followed <= _MOST_SOURCES_WITH_PARTS
    parts = digests.parts(source, key) if small else {}
    digest = digests.digest(source, key, only, ignored)
    entry = Entry(source.version, digest, only, "".join(parts.values()), ignored=ignored)
    leaf = certificates.leaf_of(source) if covers(entry, certificates.CERTIFICATE) else None
    if leaf and not certificates.has_other_key(source, leaf):
        entry = replace(entry, expires=leaf.not_after)
    return entry, parts


def serves_certificate(follow: Follow, source: Source) -> bool:
    """Pods that take only `ca.crt` from a TLS Secret do not care about its certificate."""
    keys = follow.use.keys if follow.use else None
    is_used = keys is None or certificates.CERTIFICATE in keys
    return source.is_tls and is_used and covers(follow, certificates.CERTIFICATE)


def _by_content(
    snapshot: Snapshot, follow: Follow, source: Source, entry: Entry | None
) -> tuple[Entry, SourceChange | None]:
    followed = len(snapshot.following.follows)
    new, parts = entry_of(source, snapshot.keys.current, followed, follow.keys, follow.ignored)
    if new.expires and not serves_certificate(follow, source):
        new = replace(new, expires=0)
    if entry is None or entry.digest in ("", DELETED):
        return new, None
    if (entry.digest, entry.keys, entry.ignored) == (new.digest, follow.keys, follow.ignored):
        return new, None
    key = _key_of(snapshot, source, entry)
    comparable = entry.parts and (source.ref.kind != kinds.SECRET or key == snapshot.keys.current)
    before = digests.split_parts(entry.parts)
    changed = [name for name, part in parts.items() if comparable and part not in before]
    keys = tuple(k for k in changed if covers(entry, k) or covers(follow, k))
    if entry.digest == digests.digest(source, key, entry.keys, entry.ignored):
        # The old digest says nothing of keys that have only now come to be followed.
        added = [k for k in source.data if covers(follow, k) and not covers(entry, k)]
        seen = snapshot.seen(source.ref)
        in_doubt = not (comparable and parts) and seen and seen.change == "updated"
        only_other_keys = seen and seen.only_other_keys and seen.version == source.version
        if only_other_keys or not (added and (in_doubt or keys)):
            return new, None
    return new, SourceChange(source.ref, "updated", keys)


def covers(scope: Entry | Follow, name: str) -> bool:
    """Whether the key of that name counts for it."""
    return name not in scope.ignored if scope.keys is None else name in scope.keys


def _by_members(
    follow: Follow, source: Source, entry: Entry | None
) -> tuple[Entry, SourceChange | None]:
    new = Entry(source.version, f"{digests.PLAIN}:{source.version}", members=dict(source.members))
    if entry is None or entry.members is None:
        return new, None
    verb = next(filter(follow.rolls_on, member_changes(entry.members, source.members)), None)
    return new, SourceChange(source.ref, verb) if verb else None


def _forget_old_matches(snapshot: Snapshot, result: Comparison) -> None:
    """A pattern over generated names would otherwise collect an entry for each past source."""
    if not snapshot.following.patterns or not snapshot.record:
        return
    kept = {snapshot.label(ref) for ref in snapshot.interest.named}
    kept.update(snapshot.label(change.source) for change in result.changes)
    kept.update(snapshot.record.pending.sources if snapshot.record.pending else ())
    gone = [name for name, e in result.entries.items() if e.version == ABSENT and name not in kept]
    just_gone = {name for name, e in snapshot.record.sources.items() if e.version != ABSENT}
    for name in sorted(gone, key=just_gone.__contains__)[:-_MOST_GONE_MATCHES]:
        del result.entries[name]
