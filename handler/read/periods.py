"""Notes in each entry when its content became live, and until when the one before was. Pure.

`standing` compares those times with the pods'. They come from `managedFields` where that is exact,
which takes the exporter's word that there was just one edit. Otherwise they are bounds with a
slack, chosen so that a pod in doubt counts as old: the new content is live from a little after now,
and the old one was until a little before it was last seen.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from core.cloudevents.events import Seen
from core.following.follow import Follow
from core.kube import kinds
from core.model import record
from core.model.pods import Pod
from core.model.record import CLOCK_SLACK, Entry, Period, Record
from core.model.sources import ABSENT, Source, version_of
from core.model.writes import START_SLACK
from core.pacing import expiry, standing, undone
from core.pacing.facts import UNKNOWN, Unknown
from handler.read.compare import Comparison, SourceChange, covers
from handler.read.snapshot import Snapshot

_MOST_PERIODS = 3

Pods = Callable[[], Sequence[Pod] | Unknown]


def timed(snapshot: Snapshot, found: Comparison, pods: Pods, now: float) -> Comparison:
    """With the times, and with the changes that only they and the pods show."""
    written = snapshot.record or record.blank(snapshot.workload.uid)
    changes = {change.source: change for change in found.changes}
    result = Comparison(unverifiable=found.unverifiable)
    for ref, follow in snapshot.following.follows.items():
        if (new := found.entries.get(snapshot.label(ref))) is None:
            continue
        one = _Timeline(snapshot, written, follow, new, pods, now)
        entry, change = one.advance(changes.get(ref), ref in found.unverifiable)
        result.entries[one.label] = entry
        result.changes += [change] if change else []
    return result


@dataclass
class _Timeline:
    """Of one source, for one workload."""

    snapshot: Snapshot
    written: Record
    follow: Follow
    new: Entry
    pods: Pods
    now: float
    label: str = field(init=False)
    source: Source | None = field(init=False)
    seen: Seen | None = field(init=False)
    old: Entry = field(init=False)

    def __post_init__(self) -> None:
        ref = self.follow.source
        self.label, self.seen = self.snapshot.label(ref), self.snapshot.seen(ref)
        self.source = self.snapshot.sources[ref]
        self.old = self.written.sources.get(self.label) or Entry("")
        if self.source and self._has_data:
            is_immutable = self.source.is_immutable or self.new.immutable
            self.new = replace(self.new, metadata=self.source.metadata, immutable=is_immutable)
        else:
            self.new = replace(self.new, immutable=self.old.immutable)

    def advance(
        self, change: SourceChange | None, is_unverifiable: bool
    ) -> tuple[Entry, SourceChange | None]:
        source, old, seen = self.source, self.old, self.seen
        if self.follow.source in self.snapshot.unread and self.new.version != version_of(source):
            return old if old.version else self.new, None  # The caller may not compare it.
        if change and not change.proven and not seen and not self._was_edited_under_pods():
            change, self.new = None, replace(self.new, adopted=self.new.version)
        if change:
            return self._changed(change), change
        if source is None:
            has_gone = old.version not in ("", ABSENT) and self.new.version == ABSENT
            if has_gone and self._is_optional:
                return replace(self._kept(), earlier=self._closed(), changed=int(self.now)), None
            return self._kept(), None
        if not self._has_data:
            return self._kept(), None
        if not old.digest or (old.adopted == source.version and not (old.metadata or old.since)):
            return self._adopted(source), None
        if is_unverifiable and self._edits != 0:
            since = max(old.since, old.changed, self._after_last_write(source))
            entry = replace(self.new, since=since, changed=since)
            return self._in_doubt(entry, record.KEY_LOST), None
        if old.version == ABSENT and self._is_optional:
            since = max(old.since, source.created + 1)
            entry = replace(self._kept(), since=since, changed=source.created + 1)
            return self._in_doubt(entry, record.RECREATED), None
        if self._may_have_come_back(source):
            entry, change = self._came_back(source)
            return replace(entry, changed=max(old.changed, self._after_last_write(source))), change
        if self._follows_an_edited_key_now(source):
            return self._adopted(source), None
        return self._kept(), None

    # What the entry becomes

    def _kept(self) -> Entry:
        """The content is the same, though a new key or other tracked keys change its digest."""
        old, new = self.old, self.new
        earlier = tuple(
            replace(period, content=new.fingerprint)
            if period.content == old.fingerprint
            else period
            for period in old.earlier
        )
        return replace(
            new,
            since=old.since,
            changed=old.changed or self._changed_by_writes,
            origin=old.origin,
            earlier=earlier,
            rolled=old.rolled,
            old_expires=old.old_expires,
            outdated=old.outdated,
        )

    def _changed(self, change: SourceChange) -> Entry:
        source, seen, old = self.source, self.seen, self.old
        since: float = math.ceil(self.now + CLOCK_SLACK)
        if source and self._edits == 1 and change.keys and source.writes.at:
            since = source.writes.at + 1
        # `managedFields` keeps no trace of a removed key.
        written_at = source.writes.at if source and change.keys else 0
        # An entry that was adopted after the change never described what the pods have.
        is_known = change.proven and not (seen and seen.adopted_late)
        was_replaced = old.immutable and source and source.created >= self._read_at
        is_cached = was_replaced or old.origin == record.IMMUTABLE
        starts_pods = self._has_pods or self.snapshot.workload.kind.runs_jobs
        return replace(
            self.new,
            since=since,
            changed=(written_at or int(self.now)) + 1,
            origin=record.IMMUTABLE if is_cached and starts_pods else "",
            earlier=self._closed() if is_known else (),
            rolled=False,
            outdated=old.outdated,
            old_expires=expiry.of_pods(self.written, self.label),
        )

    def _adopted(self, source: Source) -> Entry:
        """Nothing restarts, but pods that are older than its last write cannot be vouched for."""
        entry = replace(self.new, changed=self._changed_by_writes)
        if _may_be_edited(source):
            since, origin = entry.changed, record.WRITTEN
        elif self._is_optional:
            # Where it was seen to be absent, a start in the same second may have come first.
            since, origin = source.created + (self.old.version == ABSENT), record.APPEARED
        elif self._is_used:
            # No container starts without it, so only one that is clearly older raises a doubt.
            since, origin = source.created - START_SLACK, record.RECREATED
        else:
            return entry
        doubted = self._in_doubt(replace(entry, since=since), origin)
        # Only a pod that it has adopted as an orphan can be older than the workload. That is too
        # rare to list pods for, so it is left to the commands, which list them anyway.
        return replace(doubted, outdated=False) if self.snapshot.created >= since else doubted

    def _in_doubt(self, entry: Entry, origin: str) -> Entry:
        """`need_of` then looks at the pods, and drops the doubt unless one is that old."""
        if not self._has_pods:
            return standing.without_times(entry)
        return replace(entry, origin=origin, rolled=False, outdated=True)

    def _came_back(self, source: Source) -> tuple[Entry, SourceChange | None]:
        """Only a pod that started in between needs a roll, and only the exporter can ask for it."""
        since = math.ceil(self.now + CLOCK_SLACK) if self._edits else source.writes.at + 1
        origin = self.old.origin if self.old.outdated else ""
        entry = replace(
            self._kept(), since=since, origin=origin, earlier=self._closed(), rolled=False
        )
        found, workload = self.pods(), self.snapshot.workload
        is_caught = any(
            standing.has_content(workload, self.written, self.label, pod)
            and not standing.started_on(self.label, entry, pod)
            for pod in (() if found is UNKNOWN else found)
            if not pod.deleting
        )
        if not is_caught:
            return self._kept(), None
        if self.seen is None:
            return self._in_doubt(entry, record.WRITTEN), None
        return entry, SourceChange(source.ref, "updated")

    def _closed(self) -> tuple[Period, ...]:
        """The earlier periods, with the one of the recorded content, which has now ended."""
        old, seen = self.old, self.seen
        if not self._has_data or ":" not in old.digest or old.origin == record.IMMUTABLE:
            return ()
        if old.version == ABSENT and self._is_optional:
            return old.earlier
        until = self._read_at
        if seen and seen.written_at >= until:
            until = seen.written_at - 1
        elif seen and seen.not_before:
            until = max(until, seen.not_before - CLOCK_SLACK)
        since = standing.since_without_roll(self.snapshot.workload, self.written, old)
        pending = self.written.pending
        is_spread = old.outdated or (pending and self.label in pending.sources)
        kept = [one for one in old.earlier if is_spread or one.content == old.fingerprint]
        kept += [Period(old.fingerprint, since, math.floor(until))] if since <= until else []
        return tuple(kept[-_MOST_PERIODS:])

    # What is known

    def _may_have_come_back(self, source: Source) -> bool:
        """Whether it was edited and put back, with no entry made in between."""
        old, new = self.old, self.new
        if old.version in (source.version, ABSENT) or old.digest != new.digest:
            return False
        if self._is_optional and 0 < old.changed < source.created:
            return True  # It was deleted and made again, and a pod can start without it.
        if self._edits is not None:
            return self._edits > 1
        if not (new.follows_all_keys or (new.parts and new.parts == old.parts)):
            return False  # The keys that it does not follow explain the write.
        # Its data's manager has written, and yet neither the data nor anything else is different.
        # An undo leaves annotations of its own.
        is_rewritten = source.writes.is_edited and source.writes.at >= self._read_at
        return is_rewritten and (old.metadata == source.metadata or undone.is_last_write(source))

    def _follows_an_edited_key_now(self, source: Source) -> bool:
        """Whether a key has come to count whose edits have restarted nothing so far."""
        old, pending = self.old, self.written.pending
        if old.outdated or (pending and self.label in pending.sources):
            return False  # Its pods are to be replaced anyway.
        is_wider = any(covers(self.new, key) and not covers(old, key) for key in source.data)
        return is_wider and 0 < old.changed <= source.writes.at

    def _was_edited_under_pods(self) -> bool:
        """Anyone may say that a source was updated. With no entry, `managedFields` must agree."""
        source = self.source
        if not (source and source.writes.is_edited and source.writes.is_data_only):
            return False
        found = self.pods() if self._has_pods else ()
        made = [pod.created for pod in (() if found is UNKNOWN else found) if not pod.deleting]
        return min(made, default=self.snapshot.created) <= source.writes.at

    def _after_last_write(self, source: Source) -> float:
        return (source.writes.at or math.floor(self.now)) + 1

    @property
    def _changed_by_writes(self) -> float:
        if not (self.source and self._has_data):
            return 0
        is_edited = _may_be_edited(self.source)
        return self._after_last_write(self.source) if is_edited else self.source.created

    @property
    def _edits(self) -> int | None:
        """Since its entry, if the exporter has counted them up to the version that was read."""
        is_counted = self.seen and self.seen.version == version_of(self.source)
        return self.seen.edits if self.seen and is_counted else None

    @property
    def _read_at(self) -> float:
        """Until then the source surely was as its entry says."""
        return max(min(self.written.serial / 1000, self.now) - CLOCK_SLACK, 0)

    @property
    def _has_data(self) -> bool:
        return self.follow.source.kind in (kinds.CONFIGMAP, kinds.SECRET)

    @property
    def _has_pods(self) -> bool:
        return standing.has_pods(self.snapshot.workload)

    @property
    def _is_used(self) -> bool:
        return self.follow.use is not None and self.follow.use.container is not None

    @property
    def _is_optional(self) -> bool:
        return self._is_used and not (self.follow.use and self.follow.use.required)


def _may_be_edited(source: Source) -> bool:
    return source.writes.is_edited or (not source.writes.at and bool(source.data))
