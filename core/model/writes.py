"""When a source's data was written, as far as its `managedFields` tell.

The API server notes for each field manager the second of its last write. That is a bound, and no
more: the write may have been to a label that the same manager owns, and removing a key leaves no
trace at all, since nobody owns a field that is gone.
"""

from typing import NamedTuple

from core.base import values
from core.kube.kinds import Json, dig, objects_in

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_DATA = ("f:data", "f:binaryData", "f:stringData")
START_SLACK = 2
"""By how many seconds a container's start may seem earlier than it was."""


class Writes(NamedTuple):
    at: float = 0
    """No key that it has was written after this second. 0: nothing says."""
    is_edited: bool = False
    """That write was not the one that created it."""
    is_data_only: bool = False
    """That write cannot have been to a label or an annotation."""


def writes_in(metadata: Json) -> Writes:
    writers = [
        (values.timestamp(entry.get("time")), not _owns_metadata(entry))
        for entry in objects_in(metadata, "managedFields")
        if any(dig(entry, "fieldsV1", name) is not None for name in _DATA)
    ]
    at, is_data_only = max(writers, default=(0.0, False))
    created = values.timestamp(metadata.get("creationTimestamp"))
    # Times are whole seconds, so an edit just after the creation shows only by its other manager.
    return Writes(at, at > created or sum(bool(time) for time, _ in writers) > 1, is_data_only)


def _owns_metadata(entry: Json) -> bool:
    owned = dig(entry, "fieldsV1", "f:metadata") or {}
    annotations = set(owned.get("f:annotations") or ()) - {".", f"f:{LAST_APPLIED}"}
    return bool(annotations or owned.keys() - {"f:annotations"})
