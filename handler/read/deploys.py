"""The consumers of a ConfigMap, and whether one has been deployed since its last change."""

import contextlib
from collections.abc import Iterable, Iterator

from core.base import values
from core.following.follow import Follow
from core.following.interest import interest_of
from core.following.source_lists import consents
from core.kube.api import FIELD_MANAGER
from core.kube.kinds import Json, Resource, dig, objects_in, owner_uids
from core.model import record
from core.model.sources import FOLLOWERS, Source
from core.model.workload import WorkloadKey
from core.pacing import last_roll
from handler.read import revisions
from handler.read.reader import Live, Reader

# Times are whole seconds, and one `kubectl apply` may write the workload just before the ConfigMap.
_SAME_APPLY_SECONDS = 1


def deployed_since(
    reader: Reader, source: Source, consumers: Iterable[Live], content: str, at: float
) -> WorkloadKey | None:
    """`content` is the id of the content that came at that time, by the API server's clock."""
    for live in consumers:
        label = source.ref.label(live.workload.key.namespace)
        if _is_recorded(live, label, content) or _has_new_template(reader, live, at):
            return live.workload.key
    return None


def consumers_of(reader: Reader, source: Source) -> Iterator[Live]:
    settings, ref = reader.settings, source.ref
    everywhere = settings.namespaces or ("",)
    for namespace in everywhere if FOLLOWERS in source.annotations else (ref.namespace,):
        for kind in settings.workload_kinds.values():
            for live in reader.workloads(kind, namespace):
                home = live.workload.key.namespace
                follow = interest_of(live.workload, settings).judge(ref, source.traits)
                may_follow = home == ref.namespace or consents(source.annotations, home)
                if isinstance(follow, Follow) and may_follow:
                    yield live


def _is_recorded(live: Live, label: str, content: str) -> bool:
    """A deploy carried that content, or replaced the pod template of the roll for it."""
    workload = live.workload
    with contextlib.suppress(record.NewerRecordError):
        written = record.read(workload.record_text, workload.uid)
        if written and written.roll and written.roll.contents.get(label) == content:
            return written.roll.carried or not last_roll.own_roll(workload, written)
    return False


def _has_new_template(reader: Reader, live: Live, at: float) -> bool:
    """The record shows no deploy that came while the exporter was away, nor the last moment's."""
    holder = live.referenced or live
    kind, created = holder.workload.kind, _created(holder.object)
    if created > at:
        return not kind.runs_jobs or kind.is_scheduled
    since = max(at - _SAME_APPLY_SECONDS, created + 1)
    path = [f"f:{step}" for step in kind.template]
    is_written = any(
        entry.get("manager") != FIELD_MANAGER
        and dig(entry, "fieldsV1", *path) is not None
        and values.timestamp(entry.get("time")) >= since
        for entry in objects_in(holder.object, "metadata", "managedFields")
    )
    history, workload = live.workload.kind.history, live.workload
    if not (is_written and isinstance(history, Resource)):
        return is_written
    # That manager may have changed only a label or the replicas.
    listed = reader.once(
        (history, workload.key.namespace, "whole"),
        lambda: list(reader.listed(history, workload.key.namespace)),
    )
    owned = [one for one in listed if workload.uid in owner_uids(one)]
    rolled = revisions.made_by_rolls(owned, workload.uid)
    later = sorted(owned, key=_created)[1:]
    return any(_created(one) >= since and one["metadata"]["name"] not in rolled for one in later)


def _created(found: Json) -> float:
    return values.timestamp(found["metadata"].get("creationTimestamp"))
