"""Brings a workload to rest whose pods write to a source that it follows.

Each new pod of such an app saves its state in its Secret, which restarts it again. From outside,
every roll is followed by a change while it is still under way, to the same keys, and the source
changes at no other time. After four of those the next roll waits for five minutes, and each further
one for twice as long. Any change that does not fit the pattern is someone else's, and ends it.
"""

from collections.abc import Sequence

from core.model.pods import Pod
from core.model.record import Pending, Roll
from core.pacing.holds import LOOP, Hold

_ROLLS = 4
_FIRST_WAIT = 300
_LONGEST_WAIT = 86400
_MOST_DOUBLINGS = 9
_MOST_KEYS = 3


def may_be_own_doing(roll: Roll | None, pending: Pending) -> bool:
    """Whether the roll's pods are worth asking about a change that has just been noticed."""
    return roll is not None and roll.is_open and pending.sources.keys() <= roll.sources.keys()


def count(roll: Roll, pending: Pending, new_pods: Sequence[Pod]) -> int:
    """The new `Pending.loops`, for a change of which `may_be_own_doing` holds."""
    started = sum(pod.has_started for pod in new_pods)
    # The first roll of a loop is for a real change, in any key.
    is_alike = not roll.loops or all(
        set(keys) <= set(roll.keys.get(label, keys)) for label, keys in pending.keys.items()
    )
    if pending.last > pending.since:  # Each of several pods may write once.
        return pending.loops if is_alike and started > 1 else 0
    return 0 if not started else roll.loops + 1 if is_alike else 1


def loop_hold(pending: Pending, now: float) -> Hold | None:
    if pending.loops < _ROLLS:
        return None
    wait = min(_FIRST_WAIT << min(pending.loops - _ROLLS, _MOST_DOUBLINGS), _LONGEST_WAIT)
    if now >= pending.since + wait:
        return None
    label = min(pending.sources, default="")
    keys = pending.keys.get(label, ())[:_MOST_KEYS]
    what = f"the key{'s' * (len(keys) > 1)} {', '.join(keys)} of {label}" if keys else label
    detail = (
        f"{what} changed during each of its last {pending.loops} restarts, so its own pods seem "
        "to write it; list what they write in rollcall/ignore-keys"
    )
    return Hold(LOOP, detail, pending.since + wait)
