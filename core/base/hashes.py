"""Short names for things that are not secret. A record has little room for whole hashes."""

import hashlib


def short_hash(text: str | bytes) -> str:
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return hashlib.sha256(data).hexdigest()[:12]


def short_uid(uid: str) -> str:
    return uid[:8]
