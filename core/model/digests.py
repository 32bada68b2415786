"""Digests of content: the record's own, and the hashes that other tools put in their markers."""

import base64
import hashlib
import hmac
import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from core.base.lazy import cached_property
from core.kube import kinds
from core.model.sources import Content, Source

PLAIN = "sha256"
KEYED = "hmac-sha256"
RELOADER_DELETED = hashlib.sha1(
    b"__RELOADER_EMPTY_DELETE_MARKER__", usedforsecurity=False
).hexdigest()

_GO_ESCAPES = {ord(c): f"\\u{ord(c):04x}" for c in "<>&\u2028\u2029"}
_PART_LENGTH = 4


@dataclass(frozen=True)
class Key:
    secret: bytes = field(repr=False)

    @cached_property
    def id(self) -> str:
        return self.sign(b"key id")[:8]

    def sign(self, *pieces: bytes) -> str:
        return hmac.digest(self.secret, _unambiguous(pieces), "sha256").hex()


def scheme(source_kind: str, key: Key | None) -> str:
    """What a digest of this kind of source starts with."""
    return f"{KEYED}:{key.id}" if source_kind == kinds.SECRET and key else PLAIN


def digest(
    source: Source, key: Key | None, only: Collection[str] | None = None, but: Collection[str] = ()
) -> str:
    """`scheme:hex` over all keys, or `only` those, `but` for these."""
    chosen = {k: v for k, v in source.data.items() if (only is None or k in only) and k not in but}
    return f"{scheme(source.ref.kind, key)}:{_hex(source, key, b'content', chosen)}"


def mount_digest(content: Content) -> str:
    return f"{PLAIN}:{hashlib.sha256(_unambiguous(_pairs(content))).hexdigest()}"


def parts(source: Source, key: Key | None) -> dict[str, str]:
    """A few digest characters for each key: enough to name the keys that changed later."""
    return {
        name: _hex(source, key, b"part", {name: value})[:_PART_LENGTH]
        for name, value in sorted(source.data.items())
    }


def split_parts(joined: str) -> set[str]:
    return {joined[at : at + _PART_LENGTH] for at in range(0, len(joined), _PART_LENGTH)}


def _hex(source: Source, key: Key | None, purpose: bytes, content: Content) -> str:
    if source.ref.kind != kinds.SECRET:
        return hashlib.sha256(_unambiguous(_pairs(content))).hexdigest()
    if key is None:
        raise ValueError("a Secret's digest needs the key")
    # Bound to the Secret's name, or anyone who can make a Secret could test guesses at another.
    return key.sign(purpose, "/".join(source.ref).encode(), *_pairs(content))


def _pairs(content: Content) -> list[bytes]:
    return [piece for name in sorted(content) for piece in (name.encode(), content[name])]


def _unambiguous(pieces: Iterable[bytes]) -> bytes:
    return b"".join(len(piece).to_bytes(8) + piece for piece in pieces)


def reloader_hash(source: Source) -> str:
    shown = {k: base64.b64encode(v) if k in source.binary else v for k, v in source.data.items()}
    if source.ref.kind == kinds.PROVIDER_CLASS:
        shown["SecretProviderClassName"] = source.ref.name.encode()
    joined = b";".join(sorted(name.encode() + b"=" + value for name, value in shown.items()))
    return hashlib.sha1(joined, usedforsecurity=False).hexdigest()


def go_json(value: Any) -> bytes:
    """As Go's encoding/json writes it."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return text.translate(_GO_ESCAPES).encode()
