"""Puts the handler's own question about a consumer, with what the caller may read.

A source that cannot be compared with its entry is taken as recorded, and noted as a doubt. So a
user who may not read Secrets still learns all that the record says, and never more.
"""

import contextlib
import dataclasses
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from core.base.errors import RollcallError
from core.config.settings import UNDO
from core.following.interest import interest_of
from core.kube import kinds
from core.model.record import Entry, NewerRecordError
from core.model.sources import FOLLOWERS, SourceRef, version_of
from core.pacing import holds, undoing
from core.pacing.change import StagedChange, change_of
from core.pacing.facts import UNKNOWN, Turn, Unknown
from core.pacing.holds import Hold, Peer
from core.pacing.members import Member, member_of
from core.pacing.policy import policy_of
from handler.plan.question import Question
from handler.read.reader import Live
from handler.read.snapshot import Snapshot
from rollcall.views.lookups import SurveyLookups
from rollcall.views.survey import Survey


@dataclass(frozen=True, kw_only=True)
class Asked(Question):
    survey: Survey = field(repr=False)
    live: Live
    unreadable: Mapping[str, str]
    """Why a source could not be compared, by its label."""

    def condition(self, label: str) -> str:
        """unchanged, changed, absent, unrecorded or unverified."""
        ref = self.refs[label]
        if label in self.unreadable or ref in self.found.unverifiable:
            return "unverified"
        if label in self.changed:
            return "changed"
        if label not in self.old.sources:
            return "unrecorded"
        return "unchanged" if self.snapshot.sources[ref] else "absent"

    def has_unrecorded_write(self, label: str) -> bool:
        source, entry = self.snapshot.sources[self.refs[label]], self.old.sources.get(label)
        return source is not None and entry is not None and entry.version != source.version

    def is_yet_to_be_kept(self, label: str) -> bool:
        """It asks for undo, and a bad change that came now would find nothing to go back to."""
        ref, entry = self.refs[label], self.old.sources.get(label)
        if entry is None or (source := self.snapshot.sources[ref]) is None:
            return False
        namespace = self.survey.namespace(ref.namespace).annotations
        wish = undoing.wish_of(ref, source.annotations, namespace, self.settings)
        return wish.on_failure == UNDO and not (entry.on_failure == UNDO and entry.history)

    def member(self, ref: SourceRef, is_behind: bool = False) -> Member | None:
        snapshot, label = self.snapshot, self.snapshot.label(ref)
        return member_of(
            snapshot.workload,
            snapshot.policy,
            snapshot.record,
            label,
            snapshot.stagings.get(ref),
            self.settings,
            self.now,
            is_behind=is_behind or label in self.changed,
        )

    def limit_hold(self, repairs: bool) -> Hold | Unknown | None:  # type: ignore[override]
        is_limited = self.settings.max_concurrent_rollouts or self.settings.max_failed_rollouts
        return UNKNOWN if is_limited else None

    def turn(self, label: str) -> Turn | Unknown:
        is_recorded = self.condition(label) not in ("changed", "unverified")
        change = staged_change(self.survey, self.refs[label]) if is_recorded else None
        return change.turn_of(self.snapshot.workload.key) if change else UNKNOWN


def ask(survey: Survey, live: Live) -> Asked | None:
    """None for a workload that is no consumer. Raises NewerRecordError."""

    def read() -> Asked | None:
        snapshot = survey.snapshot(live)
        if not snapshot.following:
            return None
        snapshot, unreadable = _with_contents(survey, snapshot)
        lookups = SurveyLookups(survey, live, lambda other: peer_of(survey, other))
        now = round(time.time(), 3)
        return Asked(
            snapshot, lookups, survey.settings, now, survey=survey, live=live, unreadable=unreadable
        )

    workload = live.workload
    if not interest_of(workload, survey.settings):
        return None
    return survey.once(("asked", workload.key, workload.version), read)


def peer_of(survey: Survey, live: Live, changed: SourceRef | None = None) -> Peer:
    """`changed` is a source that is taken to have changed."""
    workload = live.workload
    with contextlib.suppress(NewerRecordError):
        if asked := ask(survey, live):
            is_behind = bool(asked.changed) or changed in asked.refs.values()
            return holds.peer_of(workload, asked.snapshot.policy, asked.snapshot.record, is_behind)
    return holds.peer_of(workload, policy_of(workload, {}, survey.settings), None, False)


def followers(survey: Survey, ref: SourceRef) -> list[Asked]:
    """The consumers of a source. One pass over the workloads serves all sources."""

    def asked(live: Live) -> Asked | None:
        with contextlib.suppress(NewerRecordError):
            return None if survey.out_of_scope(live.workload.key.namespace) else ask(survey, live)
        return None

    def index() -> dict[SourceRef, list[Asked]]:
        by_source = defaultdict(list)
        for one in filter(None, survey.each(asked, within_reach(survey, ref))):
            for followed in one.refs.values():
                by_source[followed].append(one)
        return by_source

    return survey.once(("followers", ref.namespace, _is_shared(survey, ref)), index).get(ref, [])


def within_reach(survey: Survey, ref: SourceRef) -> list[Live]:
    """The workloads that can follow it."""
    if _is_shared(survey, ref):
        try:
            return survey.all_workloads("")
        except RollcallError as error:
            survey.notes.add(f"consumers in other namespaces are left out: {error}")
            survey.complete = False
    return survey.all_workloads(ref.namespace)


def staged_change(survey: Survey, ref: SourceRef) -> StagedChange | None:
    """None when it is not staged, or the caller cannot see its consumers.

    It is made of the records that the caller may read, so it names nobody from other namespaces.
    """

    def read() -> StagedChange | None:
        staging = survey.staging(ref, survey.source(ref))
        try:
            found = followers(survey, ref)
        except RollcallError as error:
            if staging:
                survey.notes.add(f"the stages of {ref.label(ref.namespace)} are unknown: {error}")
            return None
        if members := [member for one in found if (member := one.member(ref))]:
            return change_of(ref, members)
        staging = next(filter(None, (one.snapshot.stagings.get(ref) for one in found)), staging)
        return StagedChange(staging) if staging and staging.has_turns else None

    return survey.once(("staged", ref), read)


def _is_shared(survey: Survey, ref: SourceRef) -> bool:
    source = survey.source(ref)
    return survey.settings.wave_cross_namespace or bool(source and FOLLOWERS in source.annotations)


def _with_contents(survey: Survey, snapshot: Snapshot) -> tuple[Snapshot, dict[str, str]]:
    """Reads the sources that have been written to since their entries, and says which it cannot."""
    written, keys = snapshot.record, snapshot.keys
    follows, sources = snapshot.following.follows, dict(snapshot.sources)
    entries = {ref: written and written.sources.get(snapshot.label(ref)) for ref in follows}
    moved = {r for r, entry in entries.items() if entry and entry.version != version_of(sources[r])}
    # A roll that is owed waits for keys that are missing, which only the content shows.
    may_be_owed = moved or (written and written.pending)
    unread, unreadable = {}, {}
    for ref, follow in follows.items():
        entry, label, source = entries[ref], snapshot.label(ref), sources[ref]
        needs_keys = ref.kind == kinds.SECRET or (follow.use and follow.use.required_keys)
        is_unproven = entry and entry.adopted and not entry.metadata
        if source and (ref in moved or is_unproven or (may_be_owed and needs_keys)):
            source = sources[ref] = survey.content(ref)
        if ref in survey.hidden:
            # Its own annotations may be the reason why it has no entry.
            doubt = "" if entry else ", nor see whether it is followed at all"
            unreadable[label] = f"you may not read it{doubt}"
        elif source and entry and ref in moved and ref.kind == kinds.SECRET and ":" in entry.digest:
            if isinstance(found := survey.keys(), str):
                unreadable[label] = f"it was written to, and {found}"
            else:
                keys = found
        if label in unreadable or (source and ref not in moved):
            unread[ref] = entry or Entry(version_of(source))
    return dataclasses.replace(snapshot, sources=sources, unread=unread, keys=keys), unreadable
