"""The contents that `rollcall wait -f` waits for. No message quotes one, as it may be secret."""

import base64
import binascii
import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from core.base import values
from core.base.errors import RollcallError
from core.following.source_lists import ignored_keys
from core.kube import kinds
from core.kube.kinds import Json, strings_in
from core.model import managers
from core.model.sources import Source
from rollcall.lint import documents
from rollcall.lint.budget import FILE_BYTES, Budget, UnreadableError

_KINDS = {kinds.SOURCES[kind].kind: kind for kind in (kinds.CONFIGMAP, kinds.SECRET)}
# For each field, whether it is in base64. A later one wins, as `stringData` does over `data`.
_FIELDS = {
    kinds.CONFIGMAP: {"data": False, "binaryData": True},
    kinds.SECRET: {"data": True, "stringData": False},
}


@dataclass(frozen=True)
class Expected:
    kind: str
    namespace: str
    """Empty if the manifest leaves it to the command line."""
    name: str
    data: Mapping[str, bytes] = field(repr=False)

    def applied_to(self, live: Source) -> dict[str, bytes]:
        """What the source has once the manifest is applied, less its ignored keys.

        A key that the manifest lacks goes only if the manifest's own writer has it. That one has
        some of the manifest's keys too, and applies the source if anything does. A client-side
        apply also removes any key of the manifest before, whoever has it.
        """
        appliers = managers.appliers_of(live.managed)
        others = {
            key
            for owner in managers.owners_in(live.managed)
            if (self.data and self.data.keys().isdisjoint(owner.keys))
            or (appliers and owner.manager not in appliers)
            for key in owner.keys
        } - _last_applied_keys(live)
        kept = {key: value for key, value in live.data.items() if key in others}
        return _counted(kept | dict(self.data), live)

    def has_arrived(self, live: Source) -> bool:
        return self.applied_to(live) == _counted(live.data, live)


def read(file: BinaryIO) -> list[Expected]:
    """The ConfigMaps and Secrets among its manifests."""
    name, content = getattr(file, "name", "<stdin>"), file.read(FILE_BYTES + 1)
    # JSON escapes an emoji as two surrogates, which the YAML parser refuses.
    with contextlib.suppress(ValueError, RecursionError):
        content = json.dumps(json.loads(content), ensure_ascii=False).encode()
    try:
        found = list(_expected_in(content))
    except UnreadableError as error:
        line = f", line {error.line}" if error.line else ""
        raise RollcallError(f"{name}{line}: {error}") from None
    if not found:
        raise RollcallError(f"{name} holds no ConfigMap or Secret")
    return found


def _expected_in(content: bytes) -> Iterator[Expected]:
    budget = Budget(len(content))
    for document in documents.documents(content, budget, is_exact=True):
        for found in filter(None, documents.objects(document.value)):
            kind = _KINDS.get(strings_in(found).get("kind", ""))
            if kind and found.get("apiVersion") == "v1":
                yield _expected(kind, found)
        budget.start_document()


def _expected(kind: str, found: documents.Lined) -> Expected:
    metadata = strings_in(found, "metadata")
    name, namespace = metadata.get("name", ""), metadata.get("namespace", "")
    if not values.is_name(name) or (namespace and not values.is_namespace(namespace)):
        raise UnreadableError(found.line, f"the {found['kind']} has no valid name or namespace")
    data = {}
    for name_of_field, is_encoded in _FIELDS[kind].items():
        for key, text in _mapping(found, name_of_field).items():
            try:
                data[key] = _bytes(text, is_encoded)
            except ValueError as error:
                line = documents.line_of(found, (name_of_field, key))
                raise UnreadableError(line, f"the value of {key[:253]} {error}") from None
    return Expected(kind, namespace, name, data)


def _mapping(found: documents.Lined, name: str) -> Json:
    if not isinstance(mapping := found.get(name) or {}, dict):
        raise UnreadableError(found.line_of(name), f"{name} must have keys and values")
    return mapping


def _bytes(text: Any, is_encoded: bool) -> bytes:
    if not isinstance(text, str | None):
        raise ValueError("is no string, so Kubernetes would refuse it; put it in quotes")
    if not is_encoded:
        return (text or "").encode()
    try:
        return base64.b64decode("".join((text or "").splitlines()), validate=True)
    except (binascii.Error, ValueError):
        raise ValueError("is not base64") from None


def _last_applied_keys(live: Source) -> set[str]:
    try:
        manifest = json.loads(live.last_applied or "{}")
    except (ValueError, RecursionError):
        return set()
    return {key for name in _FIELDS[live.ref.kind] for key in strings_in(manifest, name)}


def _counted(data: Mapping[str, bytes], live: Source) -> dict[str, bytes]:
    ignored = ignored_keys(live.annotations)
    return {key: value for key, value in data.items() if key not in ignored}
