"""Checks a turn that the exporter names against the records of all who follow the source."""

import contextlib
import threading
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from core.cloudevents.turn_hint import TurnHint
from core.following.follow import Follow
from core.following.interest import interest_of
from core.model import digests, record
from core.model.record import NewerRecordError, Record
from core.model.sources import Source, SourceRef, version_of
from core.model.workload import Workload, WorkloadKey
from core.pacing import stages
from core.pacing.facts import Turn
from core.pacing.policy import policy_of
from core.pacing.stages import Member, Plan
from handler.read.reader import Reader
from handler.read.snapshot import Snapshot

_TRUST_SECONDS = 120


class _Checked(NamedTuple):
    at: float
    version: str
    plan: Plan
    states: dict[WorkloadKey, str]


class Peers:
    """A turn lasts for its stage, so one list serves all the events of a stage.

    Otherwise the cost of a change would grow with the square of its consumers.
    """

    def __init__(self) -> None:
        self._checked: dict[SourceRef, _Checked] = {}
        self._locks: dict[SourceRef, threading.Lock] = {}

    def turn(
        self, reader: Reader, snapshot: Snapshot, ref: SourceRef, offer: TurnHint, now: float
    ) -> Turn:
        workload, version = snapshot.workload, version_of(snapshot.sources[ref])
        with self._locks.setdefault(ref, threading.Lock()):
            known = self._checked.get(ref)
            if known and known.version == version and now - known.at < _TRUST_SECONDS:
                turn = known.plan.turn_of(workload.key)
                halted_by = turn.halt.roll if turn.halt else ""
                agrees = (turn.may_roll, halted_by) == (offer.may_roll, offer.halted_by)
                if agrees and known.states.get(workload.key) == workload.state_id:
                    return turn
            known = reader.once(("plan", ref), lambda: _check(reader, snapshot, ref, offer, now))
            self._forget_older(now - _TRUST_SECONDS)
            self._checked[ref] = known
        return known.plan.turn_of(workload.key)

    def _forget_older(self, moment: float) -> None:
        for ref in [ref for ref, known in list(self._checked.items()) if known.at < moment]:
            self._checked.pop(ref, None)
            self._locks.pop(ref, None)


def member(
    reader: Reader,
    workload: Workload,
    written: Record | None,
    ref: SourceRef,
    is_behind: bool,
    now: float,
) -> Member | None:
    """A consumer's part in the stages. `is_behind`: the source has changed since its record."""
    label, settings = ref.label(workload.key.namespace), reader.settings
    if is_behind:
        return Member(workload.key, "unrecorded")
    if written is None or label not in written.sources:
        return None
    policy = policy_of(workload, reader.namespace(workload.key.namespace).annotations, settings)
    return stages.member_of(workload, policy, written, label, settings, now)


def _check(reader: Reader, own: Snapshot, ref: SourceRef, offer: TurnHint, now: float) -> _Checked:
    source = own.sources[ref]
    members, states = [], {}
    digest = cache(lambda *keys: source and digests.digest(source, own.keys.current, *keys))
    for workload, written in _consumers(reader, own, ref, source, offer):
        label = ref.label(workload.key.namespace)
        entry = written.sources.get(label) if written else None
        is_other = source and entry and entry.version != source.version
        is_behind = entry and is_other and entry.digest != digest(entry.keys, entry.ignored)
        found = member(reader, workload, written, ref, bool(is_behind), now)
        # No event can set aside a halt or a roll that a record shows.
        if found and not found.roll and str(workload.key) in offer.unwritable:
            found = found._replace(state="unwritable")
        if found:
            members.append(found)
            states[workload.key] = workload.state_id
    plan = stages.plan_of(members, own.stagings[ref]) if members else Plan()
    return _Checked(now, version_of(source), plan, states)


def _consumers(
    reader: Reader, own: Snapshot, ref: SourceRef, source: Source | None, offer: TurnHint
) -> Iterator[tuple[Workload, Record | None]]:
    namespaces = dict.fromkeys((ref.namespace, own.workload.key.namespace, *offer.namespaces))
    for namespace in (name for name in namespaces if reader.namespace(name).has_consumers):
        for kind in reader.settings.workload_kinds.values():
            for found in reader.listed(kind, namespace):
                workload = reader.live(kind, found).workload
                interest = interest_of(workload, reader.settings)
                if not isinstance(interest.judge(ref, source.traits if source else None), Follow):
                    continue
                if workload.state_id == own.workload.state_id:
                    yield workload, own.record  # it may be one that was restored
                    continue
                with contextlib.suppress(NewerRecordError):
                    yield workload, record.read(workload.record_text, workload.uid)
