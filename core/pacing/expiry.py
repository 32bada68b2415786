"""Keeps a certificate that no client would accept from the pods, and says when theirs expires.

An entry notes when its content's certificate expires. While pods still have an earlier one, it
notes that time too. So a renewal that waits for a window can be told from one that has arrived.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from core.base.values import rfc3339
from core.model import certificates
from core.model.record import Entry, Record
from core.model.sources import Source
from core.pacing import holds
from core.pacing.holds import Hold

# A hold that ends by itself, though nobody knows when, is taken to end within this many seconds.
_SOON = 86400
_UNTIL_A_PERSON_ACTS = (*holds.NEED_ATTENTION, holds.FROZEN, holds.HALTED)


class Served(NamedTuple):
    """The certificate that a consumer's pods have of one Secret."""

    label: str
    expires: float
    is_renewed: bool
    """The Secret has one that lasts longer."""


def of_pods(written: Record, label: str) -> float:
    """When the certificate that the pods have expires. 0 if none is known."""
    entry = written.sources.get(label) or Entry("")
    is_owed = any(one and label in one.sources for one in (written.pending, written.notified))
    return (entry.old_expires if is_owed or entry.outdated else 0) or entry.expires


def served(written: Record | None) -> Iterator[Served]:
    for label, entry in written.sources.items() if written else ():
        if written and (entry.expires or entry.old_expires) and (at := of_pods(written, label)):
            yield Served(label, at, entry.expires > at)


def invalid_hold(source: Source, label: str, entry: Entry, now: float) -> Hold | None:
    """For a TLS Secret whose change is owed."""
    what = f"the certificate in {label}"
    if (leaf := certificates.leaf_of(source)) is None:
        return Hold(holds.INVALID, f"{what} cannot be read") if entry.old_expires else None
    if leaf.not_after <= now and leaf.not_after != entry.old_expires:
        return Hold(holds.INVALID, f"{what} expired at {rfc3339(leaf.not_after)}")
    if certificates.has_other_key(source, leaf):
        return Hold(holds.INVALID, f"{what} does not match its {certificates.KEY}")
    if leaf.not_before > now:
        return Hold(holds.INVALID, f"{what} is not valid yet", leaf.not_before)
    return None


def outlasted(written: Record, now: float) -> Iterator[str]:
    """A warning for each renewal that may be held until the pods' certificate has expired."""
    owed = written.pending or written.notified
    if owed is None:
        return
    needs_person = owed is written.notified or owed.reason in _UNTIL_A_PERSON_ACTS
    ends = owed.until or (math.inf if needs_person else now + _SOON)
    for label, expires, is_renewed in served(written):
        if is_renewed and label in owed.sources and ends >= expires:
            advice = ". `rollcall restart` gives it to them now" * (owed.reason != holds.INVALID)
            yield (
                f"the pods' certificate expires at {rfc3339(expires)}, and its renewal in {label} "
                f"may wait longer: {owed.detail or 'the action is notify'}{advice}"
            )
