"""--max-concurrent-rollouts and --max-failed-rollouts: counts that all handlers share, on a Lease.

A handler claims a place before it patches. Nobody is around when a rollout ends, so places are
taken back by whoever next finds them all in use.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from core.base.errors import RollcallError
from core.kube import kinds
from core.kube.api import Api, ApiError
from core.kube.kinds import Json, strings_in
from core.model import record
from core.model.record import Record
from core.model.workload import Workload, WorkloadKey
from core.pacing import holds
from core.pacing.cap import LEASE, rollout_deadline
from core.pacing.holds import Hold
from core.pacing.outcomes import has_failed
from core.pacing.ranks import waits_for_others
from handler.read.reader import Reader

_ANNOTATIONS = ("rollcall/rollouts", "rollcall/failed-rollouts")
# Longer than a patch can take. After it, a claim with no roll behind it was left by a crash.
_CLAIM_SECONDS = 60
_ATTEMPTS = 10
_MOST_NAMED = 5


class _Claim(msgspec.Struct, frozen=True):
    rolls: int
    at: float


_Claims = dict[str, _Claim]


class _Counts(NamedTuple):
    claims: _Claims
    failed: _Claims
    """Rolls that were about to be recorded as failed. The workload's record says if they are."""


class Refusal(NamedTuple):
    hold: Hold
    holders: str = ""
    """Who has the places. The record leaves this out, or each new holder would rewrite it."""


class Slots:
    def __init__(
        self, api: Api, limit: int, on_stuck: Callable[[Workload], None], most_failed: int = 0
    ) -> None:
        """A limit of 0 is none."""
        self._api, self._limit, self._on_stuck = api, limit, on_stuck
        self._most_failed = most_failed
        self._lock = threading.Lock()

    def refusal(
        self,
        reader: Reader,
        key: WorkloadKey,
        rolls: int,
        now: float,
        dry_run: bool,
        repairs: bool = False,
    ) -> Refusal | None:
        """Claims a place, or says why not.

        `rolls` is the count that the workload's record will show once it has been patched.
        """
        stuck: dict[str, Workload] = {}
        hold: Hold | None = None
        holders: list[str] = []

        def with_claim(counts: _Counts) -> _Counts:
            nonlocal hold
            claims, failed, hold = *counts, None
            if self._limit and str(key) not in claims and len(claims) >= self._limit:
                claims = {k: c for k, c in claims.items() if self._in_use(reader, k, c, now, stuck)}
                hold = holds.no_room(self._limit) if len(claims) >= self._limit else None
            # After the places, since a roll that fails meanwhile frees one.
            if 0 < self._most_failed <= len(failed) and not repairs:
                failed, is_reached = self._still_failed(reader, failed, now)
                hold = holds.too_many_failed(self._most_failed) if is_reached else hold
            holders[:] = claims if hold and hold.reason == holds.NO_ROOM else ()
            if self._limit and hold is None:
                claims = claims | {str(key): _Claim(rolls, now)}
            return _Counts(claims, failed)

        self._update(with_claim, dry_run)
        for workload in () if dry_run else stuck.values():
            self._on_stuck(workload)
        return Refusal(hold, _as_seen_from(key.namespace, holders)) if hold else None

    def give_back(self, key: WorkloadKey, rolls: int) -> None:
        """The patch was refused. The place stays taken only while an earlier rollout needs it."""
        claim = {str(key): _Claim(rolls - 1, 0)} if self._limit else {}
        self._update(lambda counts: counts._replace(claims=counts.claims | claim), dry_run=False)

    def note_failure(self, key: WorkloadKey, rolls: int, now: float) -> None:
        """Before the record says so, or its place would be free with the failure not counted."""
        if self._most_failed:
            failure = {str(key): _Claim(rolls, now)}
            self._update(lambda counts: counts._replace(failed=counts.failed | failure), False)

    def _update(self, change: Callable[[_Counts], _Counts], dry_run: bool) -> None:
        namespace = self._api.own_namespace
        with self._lock:
            for _ in range(_ATTEMPTS):
                lease = self._api.get(kinds.LEASES, namespace, LEASE)
                before = _Counts(*(_claims_of(lease, name) for name in _ANNOTATIONS))
                after = change(before)
                if dry_run or after == before:
                    return
                metadata = lease["metadata"] if lease else {"name": LEASE}
                metadata["annotations"] = strings_in(metadata, "annotations") | {
                    name: msgspec.json.encode(new).decode()
                    for name, old, new in zip(_ANNOTATIONS, before, after, strict=True)
                    if new != old
                }
                try:
                    write = self._api.replace if lease else self._api.create
                    write(kinds.LEASES, namespace, {"metadata": metadata})
                except ApiError as error:
                    if error.status != 409:
                        raise
                else:
                    return
        raise RollcallError(f"other handlers keep changing the Lease {namespace}/{LEASE}")

    def _in_use(
        self, reader: Reader, name: str, claim: _Claim, now: float, stuck: dict[str, Workload]
    ) -> bool:
        workload, written = _read(reader, name)
        if workload is None:
            return False
        if (written is None or written.rolls < claim.rolls) and now - claim.at < _CLAIM_SECONDS:
            return True
        deadline = rollout_deadline(workload, written, bool(self._most_failed))
        if deadline is not None and deadline <= now and not has_failed(workload, written):
            stuck[name] = workload
        return deadline is not None and deadline > now

    def _still_failed(self, reader: Reader, failed: _Claims, now: float) -> tuple[_Claims, bool]:
        """Less those found to have recovered, and whether the rest reach the limit."""
        kept, count = dict(failed), 0
        for name, noted in failed.items():
            workload, written = _read(reader, name)
            if workload and has_failed(workload, written):
                count += not waits_for_others(written)
                if count == self._most_failed:
                    return kept, True
            elif now - noted.at > _CLAIM_SECONDS:
                del kept[name]
        return kept, False


def _as_seen_from(namespace: str, holders: list[str]) -> str:
    """Whoever reads this may have no right to know what runs in other namespaces."""
    prefix = f"{namespace}/"
    named = sorted(name.removeprefix(prefix) for name in holders if name.startswith(prefix))
    others = len(holders) - len(named)
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"{len(named) - _MOST_NAMED} more"]
    elsewhere = [f"{others} in other namespaces (see the Lease {LEASE})"] if others else []
    return ", ".join(named + elsewhere)


def _claims_of(lease: Json | None, annotation: str) -> _Claims:
    text = strings_in(lease, "metadata", "annotations").get(annotation, "{}")
    try:
        return msgspec.json.decode(text, type=_Claims)
    except msgspec.DecodeError:
        return {}


def _read(reader: Reader, name: str) -> tuple[Workload | None, Record | None]:
    """Nothing for one that is out of scope, since its record would never change again."""
    key = WorkloadKey.parse(name, reader.settings)
    try:
        if key and reader.namespace(key.namespace).has_consumers and (live := reader.workload(key)):
            return live.workload, record.read(live.workload.record_text, live.workload.uid)
    except (ApiError, record.NewerRecordError) as error:
        if isinstance(error, ApiError) and not error.unavailable:
            raise
    return None, None
