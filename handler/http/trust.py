"""How far the handler believes an event that came with no token.

An event with no good signature only says where to look. A good one proves that the exporter wrote
the event, but not that the exporter is posting it: a Broker repeats events, and its subscribers can
keep them. So a copy, or an event that is no longer new, counts for less than the first delivery.
"""

import enum
import threading
import time
from collections import OrderedDict
from collections.abc import Callable

from core.cloudevents.signatures import Signature, Signed
from core.model.digests import Key

# This compares the clocks of two nodes. If they disagree, it costs one request and some detail in
# the exporter's log, and changes no decision.
_NEW_SECONDS = 10


class Trust(enum.IntEnum):
    NONE = enum.auto()
    """What the event says of consumers is dropped, and the answer names nothing."""
    AUTHOR = enum.auto()
    """What it says of a consumer counts while that consumer is unchanged. The rest is as NONE."""
    SENDER = enum.auto()
    """All of it counts, and the answer is in full."""


class Verifier:
    def __init__(self, key_with_id: Callable[[str], Key | None], is_shadow: bool = False) -> None:
        self._key_with_id = key_with_id
        # A shadow run makes no key and no record, so only hints tell it what has changed. It writes
        # nothing, so a false one can cause no more than a line in its log.
        self._unsigned = Trust.AUTHOR if is_shadow else Trust.NONE
        self._lock = threading.Lock()
        self._received: OrderedDict[str, int] = OrderedDict()
        """When each was signed, for as long as a copy of it could count as new."""

    def trust_in(self, event: Signed, extension: str) -> Trust:
        signature = Signature.parse(extension)
        key = self._key_with_id(signature.key_id) if signature else None
        if not (signature and key and signature.is_good(event, key)):
            return self._unsigned
        now = time.time()
        is_new = abs(now - signature.signed_at) <= _NEW_SECONDS
        return Trust.SENDER if is_new and self._is_first(signature, now) else Trust.AUTHOR

    def _is_first(self, signature: Signature, now: float) -> bool:
        with self._lock:
            is_first = signature.mac not in self._received
            self._received[signature.mac] = signature.signed_at
            while next(iter(self._received.values())) < now - 2 * _NEW_SECONDS:
                self._received.popitem(last=False)
            return is_first
