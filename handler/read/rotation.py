"""Whether the Secrets Store CSI driver has rotated what a SecretProviderClass gives. Pure.

A rotation is a change within one pod's status. A new pod proves nothing, whatever it shows: it has
the current content, and with dynamic credentials it is like no other.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from core.model import digests
from core.model.record import DELETED, Entry
from core.model.sources import MountStatus, Source

# Bounds that keep the record far below the 256 KiB that all annotations share.
_MOST_PREVIOUS = 8
_MOST_STATUSES = 100


class _Shown(NamedTuple):
    status: MountStatus
    digest: str

    @property
    def note(self) -> str:
        return f"{self.status.mount} {self.digest[-8:]} {self.status.generation}"


def compare_mounts(source: Source, entry: Entry | None) -> tuple[Entry, bool]:
    """The new entry, and whether there was a rotation that calls for a roll."""
    present = [digests.mount_digest(mount) for mount in source.mounts]
    shown = list(map(_Shown, source.statuses, present))
    if entry is None or entry.digest in ("", DELETED):
        latest = present[-1] if present else ""
        others = _others(present, latest)
        first = Entry(source.version, latest, previous=others, mixed=bool(others))
        return replace(first, statuses=_notes(shown, {})), False
    changed = [one for one in shown if _has_changed(one, source, entry)]
    rotated = [one.digest for one in changed if _is_news(one, entry, entry.digest in present)]
    if not rotated and source.version == entry.version:
        return entry, False
    current, known, held = entry.digest, [*entry.previous, entry.digest], {}
    if rotated:
        current, known = rotated[-1], known + present
    else:
        if present and current not in present and not entry.mixed:
            current = present[-1]  # every pod has been replaced
        # A pod that has gone back is judged again, until no other shows the current content.
        held = {
            one.status.uid: entry.statuses[one.status.uid]
            for one in changed
            if _showed_current(one, entry)
        }
    new = Entry(
        source.version,
        current,
        previous=_others(known, current),
        mixed=bool(rotated or entry.mixed) and set(present) != {current},
        statuses=_notes(shown, held),
    )
    return new, bool(rotated)


def _has_changed(one: _Shown, source: Source, entry: Entry) -> bool:
    """The driver updates a status in place, which raises its generation, for two reasons.

    One is a rotation. The other is a new pod with the name of an old one whose status still exists.
    """
    match entry.statuses.get(one.status.uid, "").split():
        case [mount, digest, generation]:
            only_reused = mount != one.status.mount and generation == str(one.status.generation - 1)
            return not one.digest.endswith(digest) and not only_reused
    is_other = source.version != entry.version and one.digest != entry.digest
    return one.status.generation > 1 and is_other


def _is_news(one: _Shown, entry: Entry, current_is_shown: bool) -> bool:
    """While a rotation spreads, the other pods catch up, some by way of earlier contents."""
    if one.digest == entry.digest:
        return not entry.mixed
    if one.digest in entry.previous:
        return not current_is_shown and (not entry.mixed or _showed_current(one, entry))
    return True


def _showed_current(one: _Shown, entry: Entry) -> bool:
    return entry.digest[-8:] in entry.statuses.get(one.status.uid, "").split()


def _notes(shown: list[_Shown], held: dict[str, str]) -> dict[str, str]:
    """Those that were ever updated come first, since with no note they look rotated."""
    kept = sorted(shown, key=lambda one: one.status.generation <= 1)[:_MOST_STATUSES]
    return {uid: held.get(uid, one.note) for one in kept if (uid := one.status.uid)}


def _others(known: Iterable[str], current: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(d for d in known if d != current))[-_MOST_PREVIOUS:]
