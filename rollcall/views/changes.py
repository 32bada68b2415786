"""The changes of a source: from the contents that are kept, else from its consumers' records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from core.base import values
from core.kube import kinds
from core.kube.api import ApiError
from core.kube.kinds import Json
from core.model import history, managers
from core.model.history import Content
from core.pacing import holds, undone
from rollcall import targets
from rollcall.views import contents
from rollcall.views.contents import Stored
from rollcall.views.source import SourceStatus
from rollcall.views.survey import Survey


class Outcome(NamedTuple):
    workload: str
    outcome: str
    cause: str = ""


@dataclass
class Change:
    at: float
    keys: Sequence[str]
    manager: str = ""
    revision: int | None = None
    content: Content | None = field(default=None, repr=False)
    is_live: bool = False
    outcome: history.Outcome = field(default_factory=history.Outcome)
    is_too_large: bool = False
    rolls: list[Outcome] = field(default_factory=list)


class _Trace(NamedTuple):
    """What one record says of one change."""

    outcome: Outcome
    noticed: float
    keys: tuple[str, ...]
    digest: str
    """Tells its content from others. Empty if the record has moved on."""
    is_live: bool
    rolled_at: float = 0


def changes_of(survey: Survey, source: SourceStatus) -> list[Change]:
    """Oldest first."""
    ref, traces = source.ref, list(_traces(source))
    found = survey.source_metadata(ref) or {}
    if ref.kind == kinds.CONFIGMAP and found:
        found = survey.api.get(kinds.SOURCES[ref.kind], ref.namespace, ref.name) or found
        if stored := _stored(survey, found):
            return _from_contents(stored, found, traces)
    return _from_records(found, traces)


def _stored(survey: Survey, found: Json) -> list[Stored]:
    try:
        stored = contents.stored(survey.api, found)
    except ApiError as error:
        if error.status != 403:
            raise
        survey.notes.add("you may not list controllerrevisions, which hold earlier contents")
        return []
    if not stored:
        survey.notes.add(f"no content is kept; {contents.HOW_TO_KEEP}")
    return stored


def _traces(source: SourceStatus) -> Iterator[_Trace]:
    for consumer in source.consumers:
        key, record = consumer.live.workload.key, consumer.record
        label, name = source.ref.label(key.namespace), targets.name_of(key, source.ref.namespace)
        if record is None or label not in record.sources:
            continue
        digest, is_verified = (
            record.sources[label].digest,
            not consumer.doubts([label]),
        )
        owed = next(
            (o for o in (record.pending, record.notified) if o and label in o.sources), None
        )
        if owed:
            word = (
                "halted"
                if owed.reason == holds.HALTED
                else "waiting"
                if record.pending
                else "notified"
            )
            yield _Trace(
                Outcome(name, word), owed.last, owed.keys.get(label, ()), digest, is_verified
            )
        if (roll := record.roll) and label in roll.sources:
            outcome = Outcome(name, roll.outcome or "rolling", roll.cause)
            keys, is_live = roll.keys.get(label, ()), is_verified and not owed
            yield _Trace(outcome, roll.noticed, keys, "" if owed else digest, is_live, roll.at)


def _from_contents(stored: Sequence[Stored], found: Json, traces: Sequence[_Trace]) -> list[Change]:
    changes = [
        Change(
            at=one.change.at,
            keys=one.change.keys,
            manager=one.change.manager,
            revision=one.number,
            content=content,
            outcome=one.outcome,
            is_too_large=one.change.too_large,
        )
        for one, content, _ in stored
    ]
    live, last = undone.content_of(found), stored[-1]
    if live.id != last.revision.id:
        keys = live.keys_changed_since(last.content) if last.content else []
        manager, at = managers.writer_of(found, keys)
        changes.append(Change(values.timestamp(at), keys, manager, content=live))
    changes[-1].is_live = True
    for trace in traces:
        # Times are whole seconds, so a roll may seem to follow the change that overtook it.
        possible = changes if trace.digest else changes[:-1]
        made = [one for one in possible if not trace.rolled_at or 0 < one.at <= trace.rolled_at]
        if made:
            made[-1].rolls.append(trace.outcome)
    return changes


def _from_records(found: Json, traces: Sequence[_Trace]) -> list[Change]:
    changes: dict[object, Change] = {}
    for trace in sorted(traces, key=lambda trace: trace.noticed):
        first = Change(trace.noticed, trace.keys, is_live=trace.is_live)
        change = changes.setdefault(trace.digest or trace.keys, first)
        change.keys = sorted({*change.keys, *trace.keys})
        change.rolls.append(trace.outcome)
    for change in (change for change in changes.values() if change.is_live):
        change.manager, _ = managers.writer_of(found, change.keys)
    return list(changes.values())
