"""How the exporter signs an event, so that the handler can tell it from anyone else's.

Anyone may post to the handler, but what an event says of a consumer can stop a roll or cause one.
So the exporter signs with the key that both programs can read. A Broker writes each event anew and
drops other headers, so the signature travels in an extension and covers the parsed data:

    ce-rollcallsig: 5f0c1a9e.1767225600.8b1f...

That is the key's id, the time of signing, and an HMAC-SHA-256 of that time and the event.
"""

import hmac
import json
import re
from typing import NamedTuple, Self

from core.model.digests import Key

EXTENSION = "rollcallsig"
_SYNTAX = re.compile(r"([0-9a-f]{8})\.([0-9]{1,12})\.([0-9a-f]{64})")


class Signed(NamedTuple):
    """The parts of an event that a signature covers."""

    id: str
    type: str
    subject: str
    data: object
    """Parsed, with any fields that this version does not know."""


class Signature(NamedTuple):
    key_id: str
    signed_at: int
    mac: str

    def __str__(self) -> str:
        return f"{self.key_id}.{self.signed_at}.{self.mac}"

    @classmethod
    def of(cls, event: Signed, key: Key, now: float) -> Self:
        # A Broker that parses the data may reorder its keys, and may write 1.0 as 1.
        parsed = json.loads(json.dumps([int(now), *event]), parse_int=float)
        text = json.dumps(parsed, sort_keys=True, separators=(",", ":"))
        return cls(key.id, int(now), key.sign(b"event", text.encode()))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        found = _SYNTAX.fullmatch(text)
        return cls(found[1], int(found[2]), found[3]) if found else None

    def is_good(self, event: Signed, key: Key) -> bool:
        return hmac.compare_digest(self.mac, self.of(event, key, self.signed_at).mac)
