"""Decodes only the parts of an object that the exporter looks at."""

import hashlib
import secrets
from typing import Any

import msgspec

from core.base import values
from core.kube.kinds import Json, Kind

_FINGERPRINT_KEY = secrets.token_bytes(16)


class _Metadata(msgspec.Struct, rename="camel", omit_defaults=True):
    """Leaves out managedFields, which is often the larger part of an object."""

    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    deletion_timestamp: str | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[Json] | None = None


class _Manager(msgspec.Struct):
    time: str | None = None


class _SourceMetadata(_Metadata):
    managed_fields: list[_Manager] | None = None


class SourceObject(msgspec.Struct, rename="camel"):
    metadata: _SourceMetadata
    data: msgspec.Raw = msgspec.Raw()
    binary_data: msgspec.Raw = msgspec.Raw()

    @property
    def written_at(self) -> float:
        """This version was written in that second or, if it only removed something, later."""
        managers = self.metadata.managed_fields or ()
        return values.timestamp(max((manager.time or "" for manager in managers), default=""))

    def fingerprint(self) -> bytes:
        """The API server writes keys in order, so equal content has equal bytes."""
        digest = hashlib.blake2b(self.data, key=_FINGERPRINT_KEY, digest_size=16)
        digest.update(b"\0")
        digest.update(self.binary_data)
        return digest.digest()

    def key_prints(self) -> dict[str, bytes]:
        return {
            name: hashlib.blake2b(value, key=_FINGERPRINT_KEY, digest_size=16).digest() + marker
            for marker, part in ((b"t", self.data), (b"b", self.binary_data))
            for name, value in ((len(part) and _KEYS.decode(part)) or {}).items()
        }


class _Workload(msgspec.Struct):
    metadata: _Metadata
    spec: Any = None
    status: Any = None


_KEYS = msgspec.json.Decoder(dict[str, msgspec.Raw] | None)
SOURCE = msgspec.json.Decoder(SourceObject)
_WORKLOAD = msgspec.json.Decoder(_Workload)


def workload_object(kind: Kind, item: msgspec.Raw) -> Json:
    if kind.template[0] != "spec":
        return msgspec.json.decode(item, type=dict[str, Any])
    found = _WORKLOAD.decode(item)
    return {
        "metadata": msgspec.to_builtins(found.metadata),
        "spec": found.spec,
        "status": found.status,
    }
