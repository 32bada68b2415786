"""The many sources that a pattern can match. Only those that may cause a roll keep their content.

For the rest, one list of metadata shows that they are as recorded, or their digest is all that
adoption needs.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from msgspec import structs

from core.base.lazy import cached_property
from core.cloudevents.events import Hint
from core.config.settings import Settings
from core.kube import kinds
from core.kube.api import METADATA_LIST
from core.kube.kinds import Json, Resource
from core.model import digests, sources
from core.model.record import Entry, Record
from core.model.sources import Source, SourceRef
from handler.read.compare import entry_of
from handler.read.snapshot import Keys

T = TypeVar("T")

_MANY = 8


class SourceReader(Protocol):
    """The part of `Reader` that is needed here."""

    settings: Settings

    def source(self, ref: SourceRef) -> Source | None: ...

    def read_source(self, ref: SourceRef) -> Source | None: ...

    def several(
        self, resource: Resource, namespace: str, names: Set[str], accept: str
    ) -> dict[str, Json]: ...

    def keys_for(self, believed: Record | None, for_secrets: bool) -> Keys: ...

    def once(self, what: Hashable, read: Callable[[], T]) -> T: ...


@dataclass
class Matches:
    reader: SourceReader
    refs: frozenset[SourceRef]
    written: Record | None
    hint: Hint | None
    entries: dict[SourceRef, Entry] = field(default_factory=dict)
    """Of those that were given without content."""

    @classmethod
    def among(
        cls,
        reader: SourceReader,
        matched: Iterable[SourceRef],
        written: Record | None,
        hint: Hint | None,
    ) -> "Matches":
        """`matched` are those that only a pattern names."""
        plain = (kinds.SECRET, kinds.CONFIGMAP)
        refs = frozenset(ref for ref in matched if ref.kind in plain)
        return cls(reader, refs if len(refs) >= _MANY else frozenset(), written, hint)

    def source(self, ref: SourceRef) -> Source | None:
        written, label = self.written, ref.label(ref.namespace)
        seen = self.hint.sources.get(label) if self.hint else None
        entry = written.sources.get(label) if written else None
        if ref not in self.refs or label in self._owed or (seen and seen.change):
            return self.reader.source(ref)
        if entry is None:
            if written and self.reader.settings.reload_on_create:
                return self.reader.source(ref)
            source, digested = self._digested(ref)
            if source and source.annotations:  # which may say that some keys do not count
                return self.reader.source(ref)
            if source and digested:
                self.entries[ref] = structs.replace(digested, adopted=source.version)
            return source
        if self._is_reusable(ref, entry) and (seen is None or seen.version == entry.version):
            source = self._listed(ref.kind, ref.namespace).get(ref) or self._digested(ref)[0]
            if source and source.version == entry.version and not source.annotations:
                self.entries[ref] = entry
                return source
        return self.reader.source(ref)

    @cached_property
    def _owed(self) -> set[str]:
        """Those that a roll may have to write markers for."""
        written = self.written
        if written is None:
            return set()
        causes = (written.pending, written.notified, written.roll)
        owed = {label for cause in causes if cause for label in cause.sources}
        return owed.union(label for label, entry in written.sources.items() if entry.since)

    @cached_property
    def _keys(self) -> Keys:
        return self.reader.keys_for(
            self.written, any(ref.kind == kinds.SECRET for ref in self.refs)
        )

    def _is_reusable(self, ref: SourceRef, entry: Entry) -> bool:
        scheme = digests.scheme(ref.kind, self._keys.current)
        return entry.follows_all_keys and entry.digest.startswith(f"{scheme}:")

    def _listed(self, kind: str, namespace: str) -> Mapping[SourceRef, Source]:
        def read() -> dict[SourceRef, Source]:
            names = {ref.name for ref in self.refs if ref.kind == kind}
            listed = self.reader.several(kinds.SOURCES[kind], namespace, names, METADATA_LIST)
            refs = {SourceRef(kind, namespace, name): found for name, found in listed.items()}
            return {r: sources.from_object(r, o, self.reader.settings) for r, o in refs.items()}

        return self.reader.once(("metadata", kind, self.refs), read)

    def _digested(self, ref: SourceRef) -> tuple[Source | None, Entry | None]:
        key, count = self._keys.current, len(self.refs)

        def read() -> tuple[Source | None, Entry | None]:
            if source := self.reader.read_source(ref):
                return replace(source, data={}), entry_of(source, key, count)[0]
            return None, None

        return self.reader.once(("digest", ref, key, count), read)
