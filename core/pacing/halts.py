"""The copy of a failure that each waiting consumer keeps, so that the halt outlives its culprit.

Whoever may edit a workload may write its record, and consumers may belong to different tenants. So
what is copied is checked and bounded, and only the roll's id leaves the culprit's namespace.
"""

import re

from core.base import values
from core.base.hashes import short_hash
from core.model.record import Halt, Roll
from core.model.workload import Workload

_ID = re.compile(r"[0-9a-f]{12}")
_LONGEST_CAUSE = 400


def caused_by(workload: Workload, roll: Roll) -> Halt:
    found = Halt(str(workload.key), roll.id, roll.cause, short_hash(workload.uid))
    return seen_from(workload.key.namespace, found)


def seen_from(namespace: str, halt: Halt) -> Halt:
    """What a record, an Event or a person in that namespace may be told of it."""
    roll, uid = checked_id(halt.roll), halt.uid and checked_id(halt.uid)
    home, *names = halt.workload.split("/", 2)
    if home != namespace or len(names) < 2 or not all(map(values.is_name, names)):
        return Halt("", roll, uid=uid)
    cause = "".join(c if c.isprintable() else " " for c in halt.cause[:_LONGEST_CAUSE])
    return Halt(halt.workload, roll, cause, uid)


def checked_id(text: str) -> str:
    """An id that `rollcall/resume` can list, whatever a doctored record gives as one."""
    return text if _ID.fullmatch(text) else short_hash(text)


def culprit(halt: Halt, name: str = "") -> str:
    """For after "it broke". `name` is how to spell the workload, if it is known."""
    if not halt.workload:
        return "a workload in another namespace"
    return (name or halt.workload) + (f": {halt.cause}" if halt.cause else "")
