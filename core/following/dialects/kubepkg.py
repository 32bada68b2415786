"""The annotations and markers of kubepkg's reloader."""

import base64
import hashlib

from core.base import values
from core.base.errors import quoted
from core.base.hashes import short_hash
from core.config.settings import Settings
from core.following.dialects.listing import Listing
from core.following.follow import Follow, Roll
from core.following.markers import Marker
from core.kube import kinds
from core.model import digests
from core.model.sources import KUBEPKG_LABEL, KUBEPKG_SWITCH, Source, SourceRef, Traits
from core.model.workload import Workload

NAME = "kubepkg"
LISTS = {kind: f"{KUBEPKG_SWITCH}/{kind}" for kind in (kinds.CONFIGMAP, kinds.SECRET)}
SOURCE_HASH = f"{KUBEPKG_SWITCH}/hash"
_LONGEST_KEY_NAME = 63


def request(workload: Workload, settings: Settings) -> Listing | None:
    if workload.kind not in kinds.APPS:
        return None
    follows, problems = {}, []
    for kind, annotation in LISTS.items():
        for name in values.items(workload.annotations.get(annotation, "")):
            if not values.is_name(name):
                problems.append(f"{annotation}: {quoted(name)} is skipped: it is not a name")
            elif kind in settings.source_kinds:
                ref = SourceRef(kind, workload.key.namespace, name)
                use = workload.uses.get((kind, name))
                follows[ref] = Follow(ref, NAME, annotation, use, on_create=True)
    if not follows and not problems:
        return None
    return Listing(
        follows,
        _markers,
        f"it is not listed in {KUBEPKG_SWITCH}/configmap or /secret",
        problems,
        Traits.KUBEPKG,
        f"the source needs the label {KUBEPKG_LABEL} and the annotation {KUBEPKG_SWITCH}: enabled",
    )


def plain_hash(source: Source) -> str:
    secret = source.ref.kind == kinds.SECRET
    data = {
        key: (base64.b64encode(value) if secret else value).decode()
        for key, value in source.data.items()
        if key not in source.binary
    }
    return hashlib.sha256(digests.go_json(data or None)).hexdigest()


def marker_name(ref: SourceRef) -> str:
    name = ref.name
    if len(name) > _LONGEST_KEY_NAME:
        name = f"{name[:50]}-{short_hash(name)}"
    return f"hash.{ref.kind}.octohelm.tech/{name}"


def _markers(roll: Roll) -> list[Marker]:
    markers = []
    for follow in roll.changed:
        source = roll.sources.get(follow.source) or Source(follow.source, "")
        value = roll.keyed_hash(source) if roll.hides(source.ref) else plain_hash(source)
        markers.append(Marker(marker_name(source.ref), value, value))
    return markers
