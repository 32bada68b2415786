"""The running pods that use a source and that Rollcall will not restart for it.

Before a password is revoked, these matter as much as the consumers: a bare pod, a Deployment whose
annotation has a typo, a container that a webhook injected. They are found by the pod's own spec.
"""

import time
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from core.base import values
from core.following.source_lists import ignored_keys
from core.kube import kinds
from core.kube.kinds import Json, objects_in, strings_in
from core.model import pods as pod_model
from core.model.mounts import mounts_of
from core.model.pods import Pod
from core.model.record import Entry
from core.model.references import Use, fixed_uses_of, uses_of
from core.model.sources import Source, SourceRef, Traits
from core.model.workload import Workload
from core.model.writes import START_SLACK
from handler.read.compare import covers
from rollcall.views.consumer import ConsumerStatus
from rollcall.views.survey import Survey

Runs = Literal["latest", "older", "terminating", "unknown"]


class OtherPod(NamedTuple):
    name: str
    owner: str
    """As `kind/name`. Empty for a bare pod."""
    runs: Runs
    """Older: it cannot have the latest content, and nobody has said that it need not."""
    detail: str

    def __str__(self) -> str:
        return f"pod/{self.name}" + (f" of {self.owner}" if self.owner else "")


def other_pods(
    survey: Survey, ref: SourceRef, consumers: Sequence[ConsumerStatus]
) -> list[OtherPod] | None:
    """None when pods may not be listed."""
    if (index := survey.pods(ref.namespace)) is None:
        return None
    at_home = [one for one in consumers if one.key.namespace == ref.namespace]
    judged_with = {pod.name: one for one in at_home for pod in one.pods or ()}
    owners = {
        pod["metadata"]["name"]: live.workload
        for live in survey.all_workloads(ref.namespace)
        for pod in index.candidates(live.workload)
        if pod_model.belongs_to(live.workload, pod)
    }
    source, found = survey.source(ref), []
    for pod in index.all:
        name, use = pod["metadata"]["name"], uses_of(pod.get("spec")).get((ref.kind, ref.name))
        if use is None or use.container is None or pod_model.has_ended(pod):
            continue
        if name in judged_with and not _takes_untracked_key(judged_with[name], ref, use, source):
            continue
        since = _changed_at(source, use, at_home) if source else None
        judgement = _judge(survey, ref, pod_model.project(pod), owners.get(name), since)
        found.append(OtherPod(name, _owner_name(pod, owners.get(name)), *judgement))
    return found


def _owner_name(pod: Json, workload: Workload | None) -> str:
    owners = objects_in(pod, "metadata", "ownerReferences")
    nearest = next((f"{one['kind'].lower()}/{one['name']}" for one in owners), "")
    return workload.key.label if workload else nearest


def _takes_untracked_key(
    consumer: ConsumerStatus, ref: SourceRef, use: Use, source: Source | None
) -> bool:
    """As a consumer's pod may that has an injected container, or an earlier template."""
    entry = consumer.record.sources.get(ref.label(ref.namespace)) if consumer.record else None
    if entry is None or entry.keys is None:
        return False
    by_source = ignored_keys(source.annotations) if source else ()
    ignored = {*by_source, *ignored_keys(consumer.live.workload.annotations)}
    return not _speaks_for(entry, use, ignored)


def _speaks_for(entry: Entry, use: Use, ignored: set[str]) -> bool:
    """Whether it covers every key that a pod takes, but for the ignored ones."""
    if use.keys is None:
        return entry.keys is None and ignored.issuperset(entry.ignored)
    return all(covers(entry, key) for key in use.keys if key not in ignored)


def _changed_at(source: Source, use: Use, consumers: Sequence[ConsumerStatus]) -> float:
    """A pod that started in an earlier second may have other content."""
    label, known, exact = source.ref.label(source.ref.namespace), [], []
    ignored = set(ignored_keys(source.annotations))
    for one in consumers:
        if one.asked and one.record and (entry := one.record.sources.get(label)):
            known.append(entry.changed)
            is_compared = one.asked.condition(label) in ("unchanged", "changed")
            if entry.changed and is_compared and _speaks_for(entry, use, ignored):
                exact.append(entry.changed)
    # `managedFields` cannot tell an edit of a label from one of the data, as a record can.
    written_at = source.writes.at + 1 if source.writes.is_edited else source.created
    moment = max(exact or [written_at, *known])
    if moment > source.created:
        return moment
    if not use.required:
        return source.created
    # No container starts without it, so its creation counts only for one that is clearly older.
    is_remade_unchanged = bool(exact) and moment < source.created
    return moment if is_remade_unchanged else source.created - START_SLACK


def _judge(
    survey: Survey, ref: SourceRef, pod: Pod, owner: Workload | None, changed_at: float | None
) -> tuple[Runs, str]:
    if changed_at is None:
        return "unknown", "the source is gone, or you may not read it"
    spec, moments = pod.object.get("spec"), pod.starts_for((ref.kind, ref.name))
    source = survey.source(ref)
    # Its volumes are filled as soon as it is made, and follow an edit only a while later.
    if source and changed_at > source.created and _is_in_a_volume(spec, ref):
        moments.add(pod.created)
    if all(moment >= changed_at for moment in moments):
        return "latest", "it started after the last change"
    is_fixed = (ref.kind, ref.name) in fixed_uses_of(spec)
    if not is_fixed and (ref.kind == kinds.PROVIDER_CLASS or any(mounts_of(spec, ref))):
        return "unknown", "its files are kept up to date, but it may have read them only once"
    if _has_opted_out(survey, ref, pod, owner):
        return "unknown", "it started before the last change, and has opted out"
    if pod.deleted_at is None:
        how = "as a variable or a subPath" if is_fixed else "in an init container"
        return "older", f"it took the source {how} before the last change"
    if not pod.is_lost(time.time()):
        return "terminating", "it started before the last change, and is Terminating"
    return "unknown", "it is Terminating past its grace period; its node may be lost"


def _is_in_a_volume(pod_spec: Any, ref: SourceRef) -> bool:
    return (ref.kind, ref.name) in uses_of({"volumes": objects_in(pod_spec, "volumes")})


def _has_opted_out(survey: Survey, ref: SourceRef, pod: Pod, owner: Workload | None) -> bool:
    names, source = survey.settings.annotations, survey.source(ref)
    on_pod = strings_in(pod.object, "metadata", "annotations")
    said = {**on_pod, **owner.annotations} if owner else on_pod
    autos = (said.get(name, "") for name in (names.auto, names.typed_auto(ref.kind)))
    return (
        bool(source and Traits.IGNORE in source.traits)
        or any(values.go_bool(text) is False for text in autos)
        or ref.name in values.items(said.get(names.exclude(ref.kind), ""))
    )
