"""When the exporter wakes the handler to look at pods, since it watches none.

A look costs two or three requests, so they are dense only where a verdict is likely. On a real
kubelet, an app that dies at once exits for the third time about 20 s after its pod was made, and a
refused configuration counts from 30 s.
"""

import math

from core.config.settings import Settings

FIRST = 10.0
"""What the cluster has against a new pod shows by then."""
FIRST_CRASH = 20.0
_LOOKS = (FIRST, FIRST_CRASH, 23, 26, 29, 32, 37, 44, 54, 70, 90, 150, 270, 390, 510, 630)
_LAST_TRIES = (1800, 3600, 7200, 86400)
_LATER = 600.0
_USUAL_HEALTHY_PERIOD = 15.0
_LEAST_GAP = 2.0


def scaled(seconds: float, settings: Settings) -> float:
    """A short --healthy-period shortens all of these times in proportion."""
    return seconds * min(settings.healthy_period / _USUAL_HEALTHY_PERIOD, 1)


def next_look(
    start: float, looked_at: float, settings: Settings, lasting: float = math.inf
) -> float | None:
    """The first after `looked_at`, in a series from `start` that ends once `lasting` is over."""
    if looked_at >= start + lasting:
        return None
    for seconds in _LOOKS:
        if (look_at := start + scaled(seconds, settings)) > looked_at:
            return min(look_at, start + lasting)
    gap = max(scaled(_LATER, settings), _LEAST_GAP)
    return min(looked_at + gap, start + lasting)


def for_deadline(start: float, deadline: float, looked_at: float) -> float:
    """Only the pods show when a rollout last got further, so its deadline may be any time later."""
    if looked_at < start + deadline:
        return start + deadline
    if deadline >= _LATER:
        return math.inf
    share = 10 if looked_at < start + 2 * deadline else 4
    return looked_at + max(deadline / share, _LEAST_GAP)


def tries_by(start: float, now: float) -> tuple[int, float | None]:
    """For what may never succeed: how many tries have come due since `start`, and the next time."""
    due = [start + seconds for seconds in (*_LOOKS, *_LAST_TRIES)]
    return sum(moment <= now for moment in due), next((at for at in due if at > now), None)
