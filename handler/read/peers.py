"""Checks a turn that the exporter offers against the live records of all who follow the source.

The exporter also offers a turn when those ahead stay silent, which may only mean that the handler
was away. So a consumer is passed over only if a dry run shows that its patch would be refused.
"""

import contextlib
import threading
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from core.base.values import is_later
from core.cloudevents.turn_hint import TurnHint
from core.following.follow import Follow
from core.following.interest import interest_of
from core.kube.api import ApiError
from core.kube.kinds import Json
from core.model import digests, record
from core.model.record import Entry, NewerRecordError, Record
from core.model.sources import SourceRef, version_of
from core.model.workload import WorkloadKey
from core.pacing.change import StagedChange, change_of
from core.pacing.facts import Turn
from core.pacing.members import Member, member_of
from core.pacing.policy import policy_of
from handler.read.reader import Live, Reader
from handler.read.snapshot import Snapshot

_TRUST_SECONDS = 120
_PROBE = {"metadata": {"annotations": {"rollcall/dry-run": "true"}}}


class _Found(NamedTuple):
    members: dict[WorkloadKey, Member]
    workloads: dict[WorkloadKey, Live]


class _Checked(NamedTuple):
    at: float
    version: str
    change: StagedChange
    states: dict[WorkloadKey, str]


class Peers:
    """A turn lasts for its stage, so one check serves all the events of a large stage or a halt.

    Otherwise the cost of a change would grow with the square of its consumers.
    """

    def __init__(self) -> None:
        self._checked: dict[SourceRef, _Checked] = {}
        self._locks: dict[SourceRef, threading.Lock] = {}

    def turn(
        self, reader: Reader, snapshot: Snapshot, ref: SourceRef, offer: TurnHint, now: float
    ) -> Turn:
        if offer.members:
            change = _check(reader, snapshot, ref, offer, now)
            return change.turn_of(snapshot.workload.key) if change else Turn()
        with self._locks.setdefault(ref, threading.Lock()):
            return self._among_many(reader, snapshot, ref, offer, now)

    def _among_many(
        self, reader: Reader, snapshot: Snapshot, ref: SourceRef, offer: TurnHint, now: float
    ) -> Turn:
        workload, version = snapshot.workload, version_of(snapshot.sources[ref])
        known = self._checked.get(ref)
        if known and known.version == version and now - known.at < _TRUST_SECONDS:
            turn = known.change.turn_of(workload.key)
            halted_by = turn.halt.roll if turn.halt else ""
            agrees = (turn.may_roll, halted_by) == (offer.may_roll, offer.halted_by)
            # A canary's turn may have passed to another since.
            is_lasting = not turn.may_roll or len(known.change.waits_for) != 1
            if agrees and is_lasting and known.states.get(workload.key) == workload.state_id:
                return turn
        self._forget_older(now - _TRUST_SECONDS)
        if (change := _check(reader, snapshot, ref, offer, now)) is None:
            return Turn()
        workloads = _found(reader, snapshot, ref, offer, now).workloads
        states = {key: live.workload.state_id for key, live in workloads.items()}
        self._checked[ref] = _Checked(now, version, change, states)
        return change.turn_of(workload.key)

    def _forget_older(self, moment: float) -> None:
        for ref in [ref for ref, known in list(self._checked.items()) if known.at < moment]:
            self._checked.pop(ref, None)
            self._locks.pop(ref, None)


def _check(
    reader: Reader, own: Snapshot, ref: SourceRef, offer: TurnHint, now: float
) -> StagedChange | None:
    """The change, with those passed over that stand before this consumer and are refused."""
    members, workloads = _found(reader, own, ref, offer, now)
    if not members:
        return None
    change = reader.once(("change", ref), lambda: change_of(ref, members.values()))
    while offer.may_roll and own.workload.key not in change.turns:
        ahead = (member for member in change.waits_for if member.owes)
        refused = [member for member in ahead if _is_refused(reader, workloads[member.key])]
        if not refused:
            break
        members = members | {member.key: member._replace(is_refused=True) for member in refused}
        change = change_of(ref, members.values())
    return change


def _is_refused(reader: Reader, live: Live) -> bool:
    """Whether admission would refuse to record a roll on it, or to change its pod template."""

    def rehearse() -> bool:
        for one in filter(None, (live, live.referenced)):
            kind, key = one.workload.kind, one.workload.key
            in_template: Json = {} if one.referenced else _PROBE
            for step in () if one.referenced else reversed(kind.template):
                in_template = {step: in_template}
            try:
                reader.api.patch(kind, key.namespace, key.name, _PROBE | in_template, dry_run=True)
            except ApiError as error:
                # A webhook may answer with any status, and one that is down gives 500.
                return error.status in (400, 403, 422) or "webhook" in str(error)
        return False

    return reader.once(("refused", live.workload.key), rehearse)


def _found(reader: Reader, own: Snapshot, ref: SourceRef, offer: TurnHint, now: float) -> _Found:
    """Nobody, if a record shows that the source has changed again since it was read."""
    source, settings = own.sources[ref], reader.settings
    digest = cache(lambda *keys: source and digests.digest(source, own.keys.current, *keys))

    # A record may be doctored, so only the source itself can confirm that it has moved on.
    has_moved = cache(lambda: version_of(reader.read_source(ref)) != version_of(source))

    def is_behind(entry: Entry | None) -> bool:
        if entry is None or source is None:
            return entry is None and offer.unadopted
        return entry.version != source.version and entry.digest != digest(entry.keys, entry.ignored)

    def read() -> _Found:
        found = _Found({}, {})
        for live, written in _consumers(reader, own, ref, offer):
            workload, home = live.workload, live.workload.key.namespace
            label = ref.label(home)
            entry = written.sources.get(label) if written else None
            behind = is_behind(entry)
            if behind and entry and is_later(entry.version, version_of(source)) and has_moved():
                return _Found({}, {})
            policy = policy_of(workload, reader.namespace(home).annotations, settings)
            staging = reader.staging(ref, source, entry)
            if member := member_of(
                workload, policy, written, label, staging, settings, now, behind
            ):
                found.members[workload.key], found.workloads[workload.key] = member, live
        return found

    return reader.once(("members", ref), read)


def _consumers(
    reader: Reader, own: Snapshot, ref: SourceRef, offer: TurnHint
) -> Iterator[tuple[Live, Record | None]]:
    source = own.sources[ref]
    for live in _candidates(reader, own, ref, offer):
        workload = live.workload
        interest = interest_of(workload, reader.settings)
        if not isinstance(interest.judge(ref, source.traits if source else None), Follow):
            continue
        if workload.state_id == own.workload.state_id:
            yield live, own.record  # it may be one that was restored
            continue
        with contextlib.suppress(NewerRecordError):
            yield live, record.read(workload.record_text, workload.uid)


def _candidates(reader: Reader, own: Snapshot, ref: SourceRef, offer: TurnHint) -> Iterator[Live]:
    if offer.members:
        named = (WorkloadKey.parse(text, reader.settings) for text in offer.members)
        for key in dict.fromkeys((own.workload.key, *filter(None, named))):
            if reader.namespace(key.namespace).has_consumers and (live := reader.workload(key)):
                yield live
        return
    namespaces = dict.fromkeys((ref.namespace, own.workload.key.namespace, *offer.namespaces))
    for namespace in (name for name in namespaces if reader.namespace(name).has_consumers):
        for kind in reader.settings.workload_kinds.values():
            yield from reader.workloads(kind, namespace)
