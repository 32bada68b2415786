"""The contents that are kept of a ConfigMap. Never of a Secret."""

from typing import NamedTuple

from msgspec.structs import replace

from core.base.errors import RollcallError
from core.kube import kinds
from core.kube.api import Api
from core.kube.kinds import Json
from core.model import history
from core.model.history import Content, Revision
from core.model.managers import Owner
from core.pacing import undone
from rollcall.views.diffs import unified

HOW_TO_KEEP = (
    "Rollcall keeps those of a followed ConfigMap that has stages or rollcall/on-failure: undo, "
    "and of all when it runs with --history"
)


class Stored(NamedTuple):
    revision: Revision
    content: Content | None
    """None if it was too large to keep, or someone has put something else there."""
    owners: tuple[Owner, ...] = ()


def stored(api: Api, configmap: Json) -> list[Stored]:
    """Oldest first, without the keys that the ConfigMap ignores today."""
    metadata, ignored = configmap["metadata"], undone.ignored_in(configmap)
    listed = api.items(
        kinds.CONTROLLER_REVISIONS, metadata["namespace"], history.query(metadata["uid"])
    )
    by_name = {one["metadata"]["name"]: one for one in listed}
    found = []
    for revision in history.revisions_in(by_name.values()):
        try:
            content, owners = history.unpacked(by_name[revision.name])
        except RollcallError:
            found.append(Stored(revision, None))
            continue
        content = content.without({*ignored, *revision.change.ignored})
        change = replace(revision.change, digest=content.digest)
        found.append(Stored(revision._replace(change=change), content, owners))
    noted = history.with_undo([one.revision for one in found], undone.mark_in(configmap))
    return [one._replace(revision=revision) for one, revision in zip(found, noted, strict=True)]


def diff(old: Content, new: Content, old_name: str, new_name: str) -> list[str]:
    """Unified, with a part for each key."""
    lines = []
    for key in new.keys_changed_since(old):
        before, after = old.value(key), new.value(key)
        lines += [f"--- {key} ({_side(before, old_name)})", f"+++ {key} ({_side(after, new_name)})"]
        if not isinstance(before, bytes) and not isinstance(after, bytes):
            lines += unified(*_lines(before, after))
    return lines


def _side(value: str | bytes | None, name: str) -> str:
    if value is None:
        return f"not in {name}"
    return f"{name}, {len(value)} bytes of binary data" if isinstance(value, bytes) else name


def _lines(before: str | None, after: str | None) -> tuple[list[str], list[str]]:
    """A final line break shows, as an empty line, only where it is part of the difference."""
    is_common = all(text.endswith("\n") for text in (before, after) if text is not None)
    old, new = ([] if text is None else text.split("\n") for text in (before, after))
    return (old[:-1], new[:-1]) if is_common else (old, new)
