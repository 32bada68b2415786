"""Whether running pods can get a change by reloading. In any doubt they are restarted."""

from collections.abc import Iterable

from core.kube import kinds
from core.model import mounts
from core.model.mounts import Mount
from core.model.record import Pending, Record
from core.model.references import fixed_uses_of
from core.pacing import policy
from core.pacing.facts import UNKNOWN
from handler.plan.deferral import MOST_KEYS
from handler.plan.question import Question


def obstacle(asked: Question, written: Record, pending: Pending) -> str:
    """Why a workload whose action is `reload` needs an ordinary roll. Empty if it does not."""
    spec, how = asked.snapshot.template.get("spec"), asked.snapshot.policy.reload
    names = [container.get("name") for container in mounts.running_containers(spec)]
    if how and how.container and how.container not in names:
        return f"it has no container with the name in {policy.RELOAD_CONTAINER}"
    was_reload = written.roll is not None and bool(written.roll.reload)
    for label, entry in written.sources.items():
        is_behind = entry.outdated and (entry.origin or not was_reload)
        if is_behind or (entry.origin and label in pending.sources):
            return f"pods may lack an earlier content of {label}"
    return next(filter(None, (_of_source(asked, pending, label) for label in pending.sources)), "")


def _of_source(asked: Question, pending: Pending, label: str) -> str:
    ref, spec = asked.refs[label], asked.snapshot.template.get("spec")
    source, is_local = (
        asked.snapshot.sources[ref],
        ref.namespace == asked.snapshot.workload.key.namespace,
    )
    if source is None or ref.kind not in (kinds.CONFIGMAP, kinds.SECRET):
        return f"{label} has no files to reload"
    found = list(mounts.mounts_of(spec, ref)) if is_local else []
    known = pending.keys.get(label) if sum(map(len, pending.keys.values())) < MOST_KEYS else ()

    def changed_among(keys: Iterable[str]) -> list[str]:
        """A key that has been removed is not among those that are known to have changed."""
        return [key for key in keys if not known or key in known or key not in source.data]

    # A webhook may have given the pods a container that the template does not show.
    pods = () if (listed := asked.pods()) is UNKNOWN else listed
    specs = (spec, *(pod.object.get("spec") for pod in pods if not pod.deleting))
    for fixed in (fixed_uses_of(one).get((ref.kind, ref.name)) for one in specs if is_local):
        changed = changed_among(fixed.keys or ()) if fixed else []
        if changed or (fixed and fixed.keys is None):
            what = f"the key {changed[0]} of {label}" if changed else label
            return f"{what} reaches the pods through a variable or a subPath"
    if not found:
        return f"no running container mounts {label}"
    use, told = asked.snapshot.workload.uses[ref.kind, ref.name], _told(asked, found)
    for key in changed_among(source.data if use.keys is None else use.keys):
        if not any(mount.shows(key) for mount in told):
            return f"the key {key} of {label} is for a container that does not reload"
    return ""


def _told(asked: Question, found: list[Mount]) -> list[Mount]:
    """Those of these mounts whose container gets to hear of the change."""
    spec, how = asked.snapshot.template.get("spec"), asked.snapshot.policy.reload
    if how is None or not (how.command or (how.url and how.container)):
        return found
    # A named container that mounts no source is there to signal the others.
    users = {m.container for ref in asked.refs.values() for m in mounts.mounts_of(spec, ref)}
    if how.container in users and all(mount.container != how.container for mount in found):
        return []
    return mounts.of_container(found, how.container)
