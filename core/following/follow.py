"""What every dialect yields: who follows what, and what a roll writes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from core.config.settings import Settings
from core.following.markers import Marker
from core.kube import kinds
from core.kube.kinds import Json
from core.model.digests import Key, digest
from core.model.references import Use
from core.model.sources import Source, SourceRef, Traits


@dataclass(frozen=True, slots=True)
class Follow:
    source: SourceRef
    dialect: str
    rule: str
    """For people: the annotation or flag that asks for it."""
    use: Use | None = None
    keys: tuple[str, ...] | None = None
    """The keys that count; None for all."""
    on_create: bool = False
    on_delete: bool = False
    on_update: bool = True
    blocks_when_missing: bool = False
    stamps: tuple[str, ...] = ()
    """Resource watcher: the annotations to set."""
    ignored: tuple[str, ...] = ()
    """The keys that do not count, where `keys` is None."""
    asks_consent_for: str = ""
    """The workload's namespace, which a source elsewhere has to name among its followers."""

    @property
    def follows_all_keys(self) -> bool:
        return self.keys is None and not self.ignored

    def ignoring(self, keys: Collection[str]) -> "Follow":
        if not keys or self.source.kind not in (kinds.CONFIGMAP, kinds.SECRET):
            return self
        if self.keys is None:
            return replace(self, ignored=tuple(sorted({*self.ignored, *keys})))
        return replace(self, keys=tuple(key for key in self.keys if key not in keys))

    def rolls_on(self, verb: str) -> bool:
        verbs = {"created": self.on_create, "updated": self.on_update, "deleted": self.on_delete}
        return verbs.get(verb, False)


@dataclass(frozen=True)
class Roll:
    """What a dialect needs to write its markers."""

    changed: Sequence[Follow]
    followed: Sequence[Follow]
    sources: Mapping[SourceRef, Source | None]
    template: Json
    key: Key | None
    settings: Settings
    now: float
    strategy: str = ""
    """This workload's, in place of --reload-strategy."""
    home: str = ""
    """The workload's namespace."""

    def uses(self, strategy: str) -> bool:
        return strategy == (self.strategy or self.settings.reload_strategy)

    def hides(self, ref: SourceRef) -> bool:
        return ref.kind == kinds.SECRET and not self.settings.plain_secret_hash

    def keyed_hash(self, source: Source, only: Sequence[str] | None = None) -> str:
        return digest(source, self.key, only).rpartition(":")[2]


class Request(Protocol):
    """What one workload asks for in one dialect."""

    @property
    def named(self) -> Iterable[SourceRef]:
        """The sources that it may follow, as far as they are known without a listing."""

    @property
    def patterns(self) -> Mapping[str, Sequence[str]]:
        """By source kind: patterns that other names may match."""

    @property
    def problems(self) -> Sequence[str]: ...

    def judge(self, ref: SourceRef, traits: Traits | None) -> Follow | str:
        """The follow, or why there is none. `traits` is None for a source that does not exist."""

    def markers(self, roll: Roll) -> list[Marker]: ...
