"""All that one decision rests on, and the handler's answers to what `need_of` asks."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from core.base.hashes import short_hash
from core.base.lazy import cached_property
from core.config.settings import Settings
from core.following.follow import Follow, Roll
from core.following.markers import Marker
from core.kube import kinds
from core.model import certificates, digests, record
from core.model.pods import Pod
from core.model.record import Entry, Record
from core.model.sources import Source, SourceRef
from core.model.workload import WorkloadKey
from core.pacing import expiry, holds
from core.pacing.facts import UNKNOWN, Turn, Unknown, Watched
from core.pacing.holds import Hold, Peer
from core.pacing.restarts import Restart, restart_of, strategy_of
from core.pacing.staging import Staging
from handler.read.compare import Comparison, SourceChange, compare, serves_certificate
from handler.read.periods import timed
from handler.read.snapshot import Lookups, Snapshot

_TLS_KEYS = (certificates.CERTIFICATE, certificates.KEY)


@dataclass(frozen=True)
class Question:
    snapshot: Snapshot
    lookups: Lookups
    settings: Settings
    now: float
    limit: Hold | None = None
    """What the limits that all workloads share have said to this roll."""

    @cached_property
    def old(self) -> Record:
        return self.snapshot.record or record.blank(self.snapshot.workload.uid)

    @cached_property
    def found(self) -> Comparison:
        if self.snapshot.only_pods:
            return Comparison(self.old.sources)
        return timed(self.snapshot, compare(self.snapshot), self.pods, self.now)

    @cached_property
    def restart(self) -> Restart:
        return restart_of(self.snapshot.workload, self.snapshot.policy, self.settings)

    @cached_property
    def refs(self) -> dict[str, SourceRef]:
        """The followed sources, by label."""
        return {self.snapshot.label(ref): ref for ref in self.snapshot.following.follows}

    @cached_property
    def changed(self) -> set[str]:
        return {self.snapshot.label(change.source) for change in self.found.changes}

    @cached_property
    def roll_id(self) -> str:
        """The same for every handler that decides on this very roll."""
        contents = sorted((label, entry.digest) for label, entry in self.found.entries.items())
        return short_hash(repr((self.snapshot.workload.uid, self.old.rolls, contents)))

    def markers(self, changes: Sequence[SourceChange]) -> list[Marker]:
        snapshot = self.snapshot
        follows = snapshot.following.follows
        roll = Roll(
            [follows[change.source] for change in changes],
            list(follows.values()),
            {ref: (one := snapshot.sources[ref]) and self.as_recorded(one) for ref in follows},
            snapshot.template,
            snapshot.keys.current,
            self.settings,
            self.now,
            strategy_of(snapshot.workload, snapshot.policy, snapshot.owners, self.settings),
            snapshot.workload.key.namespace,
        )
        return snapshot.interest.markers(roll)

    def as_recorded(self, source: Source) -> Source:
        """A SecretProviderClass has as its content the mount that its entry names."""
        if not source.mounts:
            return source
        wanted = self.found.entries[self.snapshot.label(source.ref)].digest
        shown = (mount for mount in source.mounts if digests.mount_digest(mount) == wanted)
        return dataclasses.replace(source, data=next(shown, source.mounts[-1]))

    # Facts

    def peer(self, key: WorkloadKey) -> Peer | None:
        return self.lookups.peer(key)

    def pods(self) -> Sequence[Pod] | Unknown:
        return self.lookups.running_pods()

    def failed_pods(self) -> Sequence[Pod]:
        return self.lookups.failed_pods()

    def watched(self) -> Watched:
        hint = self.snapshot.hint
        if hint is None:
            return Watched()
        since, resumed_at = (
            0 if age is None else self.now - age for age in (hint.steady_for, hint.resumed_for)
        )
        return Watched(since=since, resumed_at=resumed_at)

    def unusable(self, written: Record, now: float) -> Hold | None:
        owed = written.pending.sources if written.pending else {}
        for label, ref in self.refs.items():
            follow, source = self.snapshot.following.follows[ref], self.snapshot.sources[ref]
            if ref in self.snapshot.unread and not (source and source.data):
                continue
            if lacking := _lacking(follow, source, label, label in owed):
                return holds.missing(lacking)
            is_served = source and label in owed and serves_certificate(follow, source)
            entry = written.sources.get(label) or Entry("")
            if source and is_served and (hold := expiry.invalid_hold(source, label, entry, now)):
                return hold
        return None

    def is_job_active(self) -> bool:
        return self.lookups.is_forbidden_to_start(self.roll_id)

    def limit_hold(self, repairs: bool) -> Hold | None:
        return self.limit

    def staging(self, label: str) -> Staging | None:
        return self.snapshot.stagings.get(self.refs[label]) if label in self.refs else None

    def turn(self, label: str) -> Turn | Unknown:
        """The exporter names whose turn it is. The records of the others must bear that out."""
        ref, pending = self.refs[label], self.old.pending
        seen = self.snapshot.seen(ref)
        if not (seen and seen.turn):
            return UNKNOWN
        if label in self.changed and not self.snapshot.cannot_defer:
            return UNKNOWN
        halt = pending.halts.get(label) if pending else None
        if not seen.turn.may_roll and seen.turn.halted_by == (halt.roll if halt else ""):
            return Turn(halt=halt)
        turn = self.lookups.turn(self.snapshot, ref, seen.turn)
        return turn._replace(may_roll=turn.may_roll and seen.turn.may_roll)


def _lacking(follow: Follow, source: Source | None, label: str, is_owed: bool) -> str:
    """What new pods would fail for want of."""
    use = follow.use
    is_needed = use and use.required and (use.container is not None or follow.blocks_when_missing)
    if source is None and follow.source.kind not in (kinds.CONFIGMAP, kinds.SECRET) and not is_owed:
        return ""  # its API may only be out of reach
    if source is None:
        return label if is_needed and (follow.blocks_when_missing or not follow.on_delete) else ""
    if use and is_needed and (keys := set(use.required_keys) - source.data.keys()):
        return f"the key {min(keys)} of {label}"
    if source.is_tls and is_owed:
        used = [key for key in _TLS_KEYS if use is None or use.keys is None or key in use.keys]
        return next((f"the {key} of {label}" for key in used if not source.data.get(key)), "")
    return ""
