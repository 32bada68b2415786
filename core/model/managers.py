"""Which field managers own the keys of a ConfigMap, and how an undo gives the keys back to them.

Whoever changes a field becomes its manager. If an undo kept the keys that it wrote, Helm's next
upgrade would conflict with it, and no server-side apply could remove a key that it restored. So a
second patch, of `managedFields` alone, moves them to the managers that had them.
"""

from collections.abc import Collection, Iterable, Sequence

import msgspec

from core.kube.kinds import Json, dig, objects_in, strings_in
from core.model.writes import LAST_APPLIED

UNDO = "rollcall-undo"
"""The field manager of a write-back, by a person or by the handler."""
FIELDS = ("data", "binaryData")
_APPLY = "Apply"

_Path = tuple[str, ...]


class Owner(msgspec.Struct, frozen=True):
    manager: str
    operation: str
    keys: tuple[str, ...]


def owners_in(configmap: Json) -> tuple[Owner, ...]:
    found = (
        Owner(entry.get("manager", ""), entry.get("operation", ""), tuple(keys_of(entry)))
        for entry in entries_in(configmap)
    )
    return tuple(owner for owner in found if owner.keys and owner.manager != UNDO)


def appliers_of(source: Json) -> set[str]:
    """The managers that apply it, on the server's side or the client's."""
    last_applied = ("fieldsV1", "f:metadata", "f:annotations", f"f:{LAST_APPLIED}")
    return {
        entry.get("manager", "")
        for entry in entries_in(source)
        if entry.get("operation") == _APPLY or dig(entry, *last_applied) is not None
    }


def entries_in(configmap: Json) -> list[Json]:
    return list(objects_in(configmap, "metadata", "managedFields"))


def keys_of(entry: Json) -> list[str]:
    fields = (*FIELDS, "stringData")  # A server-side apply of a Secret owns them by that name.
    names = (name for field in fields for name in dig(entry, "fieldsV1", f"f:{field}") or ())
    return [name.removeprefix("f:") for name in names if name != "."]


def writer_of(configmap: Json, keys: Iterable[str]) -> tuple[str, str]:
    """The field manager that last set one of these keys, and when. None owns a removed key."""
    wanted = set(keys)
    writes = (
        (entry.get("time", ""), strings_in(entry).get("manager", ""))
        for entry in entries_in(configmap)
        if not wanted.isdisjoint(keys_of(entry))
    )
    at, manager = max(writes, default=("", ""))
    return manager, at


def given_back(
    configmap: Json, owners: Sequence[Sequence[Owner]], marks: Collection[_Path]
) -> list[Json] | None:
    """Its `managedFields` after that second patch. None if there is nothing to give back.

    `owners` lists who had the keys, the most deserving first. `marks` are the paths of labels and
    annotations that go to a manager that applies, so that its next apply removes them.
    """
    entries = msgspec.json.decode(msgspec.json.encode(entries_in(configmap)))
    own = next((entry for entry in entries if entry.get("manager") == UNDO), None)
    if own is None:
        return None
    others = [entry for entry in entries if entry is not own]
    appliers = [one for one in others if one["operation"] == _APPLY]
    appliers.sort(key=lambda one: not keys_of(one))
    by_key = [_by_key(some) for some in owners]
    heirs: list[Json] = []
    for field in FIELDS:
        for name in [*own["fieldsV1"].get(f"f:{field}", ())]:
            earlier = [some.get(name.removeprefix("f:"), []) for some in by_key]
            found = [] if name == "." else _heirs(earlier, others, appliers)
            _move((f"f:{field}", name), own, found)
            heirs += (entry for entry in found if entry not in heirs)
    applier = next((one for one in (*heirs, *appliers) if one["operation"] == _APPLY), None)
    for path in marks if applier else ():
        _move(path, own, [applier] if applier else [])
    # The time of a key's manager is how everyone tells when the content last changed.
    for entry in heirs:
        entry["time"] = own["time"]
    result = [entry for entry in (*others, own) if entry["fieldsV1"]]
    is_same = len(result) == len(entries) and all(e in result for e in entries_in(configmap))
    return None if is_same else result


def _by_key(owners: Sequence[Owner]) -> dict[str, list[Owner]]:
    found: dict[str, list[Owner]] = {}
    for owner in owners:
        for key in owner.keys:
            found.setdefault(key, []).append(owner)
    return found


def _heirs(
    earlier: Sequence[Sequence[Owner]], entries: list[Json], appliers: list[Json]
) -> list[Json]:
    """A manager that has no entry left may have been replaced, as Flux replaces kubectl."""
    for owners in earlier:
        if found := [entry for owner in owners if (entry := _entry_of(owner, entries))]:
            return found
    known = [owner for owners in earlier for owner in owners]
    last = min(known, key=lambda owner: owner.operation != _APPLY, default=None)
    if last is None or (appliers and last.operation != _APPLY):
        return appliers[:1]
    named = {"manager": last.manager, "operation": last.operation}
    entries.append(named | {"apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": {}})
    return entries[-1:]


def _entry_of(owner: Owner, entries: Sequence[Json]) -> Json | None:
    """Helm 3 updates and Helm 4 applies, under one name."""
    named = (entry for entry in entries if entry.get("manager") == owner.manager)
    return min(named, key=lambda entry: entry["operation"] != _APPLY, default=None)


def _move(path: _Path, giver: Json, takers: Sequence[Json]) -> None:
    """With no takers, a field is nobody's, which conflicts with nobody."""
    if dig(giver["fieldsV1"], *path) is None:
        return
    _remove(giver["fieldsV1"], path)
    for taker in takers:
        fields = taker["fieldsV1"]
        for step in path:
            fields = fields.setdefault(step, {})


def _remove(fields: Json, path: _Path) -> None:
    first, rest = path[0], path[1:]
    if rest:
        _remove(fields[first], rest)
    if not (rest and fields[first]):
        del fields[first]
