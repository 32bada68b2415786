"""ConfigMaps, Secrets and the other things a workload can follow."""

import base64
import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from core.base import values
from core.base.hashes import short_hash, short_uid
from core.config.settings import Settings
from core.kube import kinds
from core.kube.kinds import Json, objects_in, strings_in
from core.model.writes import LAST_APPLIED, Writes, writes_in

ABSENT = "absent"
"""The version of a source that does not exist."""

KUBEPKG_LABEL = "app.octohelm.tech/name"
KUBEPKG_SWITCH = "reload.octohelm.tech"

STAGES = "rollcall/stages"
BAKE = "rollcall/bake"
RESUME = "rollcall/resume"
IGNORE_KEYS = "rollcall/ignore-keys"
FOLLOWERS = "rollcall/followers"
ON_FAILURE = "rollcall/on-failure"
UNDONE = "rollcall/undone"
REJECTED_CAUSE = "rollcall/rejected-cause"
_NOTHING: Mapping[str, str] = {}

Verb = Literal["created", "updated", "deleted"]
Content = Mapping[str, bytes]


class SourceRef(NamedTuple):
    kind: str
    namespace: str
    name: str

    def label(self, home: str) -> str:
        """`kind/name` as seen from its own namespace, else `kind/namespace/name`."""
        return f"{self.kind}/{self.name}" if self.namespace == home else "/".join(self)

    @classmethod
    def from_label(cls, label: str, home: str) -> "SourceRef | None":
        match label.split("/"):
            case [kind, name]:
                ref = cls(kind, home, name)
            case [kind, namespace, name]:
                ref = cls(kind, namespace, name)
            case _:
                return None
        known = kind in kinds.SOURCES or kind == kinds.SELECTION
        return (
            ref if known and values.is_namespace(ref.namespace) and values.is_name(name) else None
        )


class Traits(enum.Flag):
    """All that matching needs to know of a source's labels and annotations."""

    NONE = 0
    MATCH = enum.auto()
    IGNORE = enum.auto()
    UNSELECTED = enum.auto()
    KUBEPKG = enum.auto()
    HAS_LISTS = enum.auto()
    """It names its followers or keys to ignore, so any write may change how it is followed."""


def traits_of(
    annotations: Mapping[str, str], labels: Mapping[str, str], settings: Settings
) -> Traits:
    traits = Traits.NONE
    if annotations.get(settings.annotations.match) == "true":
        traits |= Traits.MATCH
    if annotations.get(settings.annotations.ignore) == "true":
        traits |= Traits.IGNORE
    if not settings.resource_label_selector.matches(labels):
        traits |= Traits.UNSELECTED
    if labels.get(KUBEPKG_LABEL) and annotations.get(KUBEPKG_SWITCH) == "enabled":
        traits |= Traits.KUBEPKG
    if FOLLOWERS in annotations or IGNORE_KEYS in annotations:
        traits |= Traits.HAS_LISTS
    return traits


class MountStatus(NamedTuple):
    """Which SecretProviderClassPodStatus it is, and whose."""

    uid: str
    mount: str
    """Differs for each pod, also for one that has the name of an earlier one."""
    generation: int


@dataclass(frozen=True)
class Source:
    """A source with its content. It lives for one request and never shows its values."""

    ref: SourceRef
    version: str
    traits: Traits = Traits.NONE
    created: float = 0.0
    data: Content = field(default_factory=dict, repr=False)
    binary: frozenset[str] = frozenset()
    """The keys that came from a ConfigMap's `binaryData`."""
    mounts: tuple[Content, ...] = field(default=(), repr=False)
    """Of a SecretProviderClass: what its pods have mounted, oldest pod first."""
    members: Mapping[str, str] = field(default_factory=dict)
    """Of a selection: the resourceVersion of each object, by short uid."""
    uid: str = ""
    annotations: Mapping[str, str] = field(default_factory=dict)
    """Those that say who may follow it, which keys count, and how its changes are staged."""
    is_tls: bool = False
    statuses: tuple[MountStatus, ...] = ()
    """One for each of `mounts`."""
    writes: Writes = Writes()  # noqa: RUF009 - frozen
    metadata: str = ""
    """A fingerprint of its labels, annotations, owners and finalizers."""
    is_immutable: bool = False
    managed: Json = field(default_factory=dict, repr=False, compare=False)
    """An object with only its `managedFields`."""
    last_applied: str = field(default="", repr=False, compare=False)


def settings_of_source(annotations: Mapping[str, str]) -> Mapping[str, str]:
    names = (STAGES, BAKE, RESUME, IGNORE_KEYS, FOLLOWERS, ON_FAILURE, UNDONE, REJECTED_CAUSE)
    kept = {name: annotations[name] for name in names if name in annotations}
    return kept or _NOTHING


def version_of(source: Source | None) -> str:
    return source.version if source else ABSENT


def from_object(ref: SourceRef, found: Json, settings: Settings) -> Source:
    metadata = found["metadata"]
    decode = base64.b64decode if ref.kind == kinds.SECRET else str.encode
    data = {key: decode(text or "") for key, text in (found.get("data") or {}).items()}
    binary = {
        key: base64.b64decode(text or "") for key, text in (found.get("binaryData") or {}).items()
    }
    annotations, labels = strings_in(metadata, "annotations"), strings_in(metadata, "labels")
    # kubectl's annotation holds the content, which for a Secret must not go into a plain hash.
    noted = sorted((name, name != LAST_APPLIED and text) for name, text in annotations.items())
    described = (sorted(labels.items()), noted)
    owned = (metadata.get("ownerReferences"), metadata.get("finalizers"))
    return Source(
        ref,
        version=metadata["resourceVersion"],
        traits=traits_of(annotations, labels, settings),
        created=values.timestamp(metadata.get("creationTimestamp")),
        data=data | binary,
        binary=frozenset(binary),
        uid=metadata.get("uid", ""),
        annotations=settings_of_source(annotations),
        is_tls=found.get("type") == "kubernetes.io/tls",
        writes=writes_in(metadata),
        metadata=short_hash(repr((described, owned)))[:4],
        is_immutable=bool(found.get("immutable")),
        last_applied=annotations.get(LAST_APPLIED, ""),
        managed={"metadata": {"managedFields": metadata.get("managedFields")}},
    )


def mounted(status: Json) -> tuple[str, dict[str, bytes]]:
    """The class that a SecretProviderClassPodStatus belongs to, and the versions it shows."""
    name = strings_in(status, "status").get("secretProviderClassName", "")
    shown = objects_in(status, "status", "objects")
    return name, {str(item.get("id", "")): str(item.get("version", "")).encode() for item in shown}


def mount_status(status: Json) -> MountStatus:
    metadata = status["metadata"]
    owners = [owner.get("uid") for owner in objects_in(metadata, "ownerReferences")]
    mount = short_hash(repr((owners, strings_in(status, "status").get("targetPath"))))
    return MountStatus(short_uid(metadata.get("uid", "")), mount[:6], metadata.get("generation", 1))


def mount_id(content: Content) -> str:
    return short_hash(repr(sorted(content.items())))


def mounts_version(mount_ids: Iterable[str]) -> str:
    """Changes when the set of mounted contents does, and not when pods merely come and go."""
    return "m" + short_hash(" ".join(sorted(set(mount_ids))))


def members_version(members: Mapping[str, str]) -> str:
    return "s" + short_hash(repr(sorted(members.items())))


def member_changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[Verb]:
    happened: dict[Verb, object] = {
        "updated": any(before.get(uid, version) != version for uid, version in after.items()),
        "created": after.keys() - before.keys(),
        "deleted": before.keys() - after.keys(),
    }
    return [verb for verb, found in happened.items() if found]
