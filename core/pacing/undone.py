"""The write that undoes a change, and the marks that it leaves on the ConfigMap.

One conditional patch writes the content and the annotation `rollcall/undone`, so no crash can
leave one without the other. An automatic undo also leaves what the chart's guard needs to refuse
the rejected content: a label to select on, and the rejected values of the keys that differ, since
CEL has no hash. chart/templates/guard.yaml reads what `_guard` writes.
"""

import base64
import contextlib
from collections.abc import Collection, Iterable, Sequence

import msgspec

from core.base import values
from core.following.source_lists import ignored_keys
from core.kube.kinds import Json, strings_in
from core.model import digests, managers
from core.model.history import Content, Revision, Undone, id_of
from core.model.managers import Owner
from core.model.record import Halt
from core.model.sources import REJECTED_CAUSE, RESUME, UNDONE, Source
from core.model.workload import Workload
from core.model.writes import LAST_APPLIED
from core.pacing import halts

REJECTED = "rollcall/rejected"
"""A label, from an automatic undo until `resume`, `undo --to` or other content."""
REJECTED_KEYS = "rollcall/rejected-keys"
REJECTED_VALUES = "rollcall/rejected-values"
REJECTED_IGNORED = "rollcall/rejected-ignored"
GUARD = (REJECTED_KEYS, REJECTED_VALUES, REJECTED_IGNORED, REJECTED_CAUSE)

# All annotations share 256 KiB, and the write that corrects the content may need some more.
_ANNOTATION_BYTES = 232 * 1024
_MOST_EXCUSED = 100
_OWN_MANAGERS = ("rollcall", managers.UNDO)


def mark_in(configmap: Json) -> Undone | None:
    """The last undo, however long ago."""
    return mark_of(_annotations(configmap).get(UNDONE, ""))


def mark_of(text: str) -> Undone | None:
    try:
        return msgspec.json.decode(text, type=Undone) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None


def ignored_in(configmap: Json) -> tuple[str, ...]:
    return ignored_keys(_annotations(configmap))


def content_of(configmap: Json) -> Content:
    """Ignored keys take no part in history."""
    return msgspec.convert(configmap, Content).without(ignored_in(configmap))


def unanswered(configmap: Json) -> Undone | None:
    """The automatic undo that gave it its content, until someone writes to it or runs `resume`.

    It needs the whole object, with `managedFields`. The result's `halt` has the cause.
    """
    mark = mark_in(configmap)
    if not (mark and mark.halt and is_guarded(configmap)):
        return None
    is_resumed = mark.halt.roll in values.items(_annotations(configmap).get(RESUME, ""))
    if is_resumed or content_of(configmap).id != mark.restored:
        return None
    entries, ignored = managers.entries_in(configmap), set(ignored_in(configmap))
    undone_at = max((e["time"] for e in entries if e.get("manager") == managers.UNDO), default="")
    is_answered = undone_at and any(
        entry.get("time", "") > undone_at
        and entry.get("manager") not in _OWN_MANAGERS
        and not ((keys := managers.keys_of(entry)) and ignored.issuperset(keys))
        for entry in entries
    )
    return None if is_answered else mark


def is_last_write(source: Source) -> bool:
    """Whether an undo gave it its content. The keys have gone back to their managers since."""
    if (mark := mark_of(source.annotations.get(UNDONE, ""))) is None:
        return False
    entries = managers.entries_in(source.managed)
    times = (entry.get("time") for entry in entries if entry.get("manager") == managers.UNDO)
    is_latest = max(map(values.timestamp, times), default=0) >= source.writes.at
    return is_latest and content_id(source) == mark.restored


def content_id(source: Source) -> str:
    return id_of(digests.digest(source, None, but=ignored_keys(source.annotations)))


def is_guarded(configmap: Json) -> bool:
    return REJECTED in strings_in(configmap, "metadata", "labels")


def without_guard() -> Json:
    """The `metadata` of a merge patch."""
    return {"labels": {REJECTED: None}, "annotations": dict.fromkeys(GUARD)}


def resumed(configmap: Json, ids: Sequence[str] = (), consumers: int = 0) -> Json:
    """The `metadata` of a merge patch that adds to `rollcall/resume`, and lifts the guard."""
    mark, metadata = mark_in(configmap), without_guard()
    new = [*ids, *([mark.halt.roll] if mark and mark.halt else ())]
    old = [one for one in values.items(_annotations(configmap).get(RESUME, "")) if one not in new]
    # Ids of changes long past are dropped, so that the annotation stays small.
    listed = [*old, *dict.fromkeys(new)][-max(_MOST_EXCUSED, consumers + 1) :]
    metadata["annotations"][RESUME] = ",".join(listed) or None
    return metadata


def write_back(
    configmap: Json,
    revisions: Sequence[Revision],
    target: Revision,
    wanted: Content,
    halt: Halt | None = None,
    unfollowed: Collection[str] = (),
) -> Json:
    """The merge patch that gives it `wanted`, from `restored`. A person gives no `halt`.

    With the resourceVersion, the API server refuses it if anyone has written since.
    """
    live = content_of(configmap)
    old, new = msgspec.to_builtins(live), msgspec.to_builtins(wanted)
    patch = {
        field: dict.fromkeys(old.get(field, ())) | new.get(field, {}) for field in old.keys() | new
    }
    metadata = without_guard() | {"resourceVersion": configmap["metadata"]["resourceVersion"]}
    mark = Undone(
        rejected=live.id,
        restored=wanted.id,
        revision=target.number,
        after=revisions[-1].number,
        halt=halt,
    )
    annotations = metadata["annotations"]
    annotations[UNDONE] = msgspec.json.encode(mark).decode()
    _add_if_it_fits(annotations, configmap, _last_applied(configmap, live, wanted))
    if halt:
        ignored = {*ignored_in(configmap), *unfollowed}
        metadata["labels"][REJECTED] = "true"
        annotations[REJECTED_CAUSE] = halts.culprit(halt)
        _add_if_it_fits(annotations, configmap, _guard(live, wanted, ignored))
    return patch | {"metadata": metadata}


def unfollowed_keys(consumers: Iterable[Workload]) -> set[str]:
    """Those that every consumer ignores, such as a key in which an app saves its state."""
    ignored = [set(ignored_keys(one.annotations)) for one in consumers]
    return set.intersection(*ignored) if ignored else set()


def restored(
    configmap: Json, target: Revision, content: Content, unfollowed: Collection[str] = ()
) -> Content:
    """What an undo to `content` gives. Keys that are or were ignored stay as they are."""
    live, then = content_of(configmap), {*target.change.ignored, *unfollowed}
    left = live.without({*live.data, *live.binary_data}.difference(then))
    wanted = content.without({*then, *ignored_in(configmap)})
    return Content(wanted.data | left.data, wanted.binary_data | left.binary_data)


def give_back(configmap: Json, owners: Sequence[Sequence[Owner]]) -> Json | None:
    """The merge patch that follows a write-back. None if none is needed."""
    marks = [("f:metadata", "f:annotations", f"f:{name}") for name in GUARD]
    marks.append(("f:metadata", "f:labels", f"f:{REJECTED}"))
    entries = managers.given_back(configmap, owners, marks)
    version = configmap["metadata"]["resourceVersion"]
    return {"metadata": {"resourceVersion": version, "managedFields": entries}} if entries else None


def _guard(rejected: Content, restored: Content, ignored: Collection[str]) -> dict[str, str]:
    keys = rejected.keys_changed_since(restored)
    return {
        REJECTED_KEYS: ",".join(keys),
        REJECTED_VALUES: "".join(_spelled(rejected.value(key)) for key in keys),
        REJECTED_IGNORED: ",".join(sorted(ignored)),
    }


def _spelled(value: str | bytes | None) -> str:
    """With its length first, so that no two lists of values are spelled alike."""
    if value is None:
        return "-"
    text = value if isinstance(value, str) else base64.b64encode(value).decode()
    return f"{'t' if isinstance(value, str) else 'b'}{len(text)}:{text}"


def _last_applied(configmap: Json, live: Content, wanted: Content) -> dict[str, str]:
    """A client-side `kubectl apply` removes only the keys that this annotation names."""
    old, new = msgspec.to_builtins(live), msgspec.to_builtins(wanted)
    restored = {
        field: {key: text for key, text in new[field].items() if key not in old.get(field, ())}
        for field in new
    }
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        applied = msgspec.json.decode(_annotations(configmap).get(LAST_APPLIED, ""), type=dict)
        if added := {f: strings_in(applied, f) | keys for f, keys in restored.items() if keys}:
            return {LAST_APPLIED: msgspec.json.encode(applied | added).decode()}
    return {}


def _add_if_it_fits(patched: Json, configmap: Json, more: dict[str, str]) -> None:
    after = _annotations(configmap) | patched | more
    if (
        sum(len(name) + len(text.encode()) for name, text in after.items() if text)
        < _ANNOTATION_BYTES
    ):
        patched |= more


def _annotations(configmap: Json) -> dict[str, str]:
    return strings_in(configmap, "metadata", "annotations")
