"""The running pods that use a source and that Rollcall will not restart for it.

Before a password is revoked, these matter as much as the consumers: a bare pod, a Deployment whose
annotation has a typo, a container that a webhook injected. They are found by the pod's own spec.
"""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from core.base import values
from core.kube.kinds import Json, objects_in, strings_in
from core.model import pods as pod_model
from core.model.pods import Pod
from core.model.references import Use, fixed_uses_of, uses_of
from core.model.sources import Source, SourceRef, Traits
from core.model.workload import Workload
from core.model.writes import START_SLACK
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
    judged = {pod.name for one in at_home for pod in one.pods or ()}
    owners = {
        pod["metadata"]["name"]: live.workload
        for live in survey.all_workloads(ref.namespace)
        for pod in index.candidates(live.workload)
        if pod_model.belongs_to(live.workload, pod)
    }
    source, found = survey.source(ref), []
    for pod in index.all:
        name, use = pod["metadata"]["name"], uses_of(pod.get("spec")).get((ref.kind, ref.name))
        if use and use.container is not None and not (pod_model.has_ended(pod) or name in judged):
            since = _changed_at(source, use, at_home) if source else None
            judgement = _judge(survey, ref, pod_model.project(pod), owners.get(name), since)
            found.append(OtherPod(name, _owner_name(pod, owners.get(name)), *judgement))
    return found


def _owner_name(pod: Json, workload: Workload | None) -> str:
    owners = objects_in(pod, "metadata", "ownerReferences")
    nearest = next((f"{one['kind'].lower()}/{one['name']}" for one in owners), "")
    return workload.key.label if workload else nearest


def _changed_at(source: Source, use: Use, consumers: Sequence[ConsumerStatus]) -> float:
    """A pod that started in an earlier second may have other content."""
    label, moments, is_vouched_for = source.ref.label(source.ref.namespace), [], False
    for one in consumers:
        if one.asked and one.record and (entry := one.record.sources.get(label)):
            moments.append(entry.changed)
            is_compared = one.asked.condition(label) in ("unchanged", "changed")
            is_whole = entry.keys is None and not entry.ignored
            is_vouched_for |= bool(entry.changed) and is_compared and is_whole
    # `managedFields` cannot tell an edit of a label from one of the data, as a record can.
    if not is_vouched_for:
        moments.append(source.writes.at + 1 if source.writes.is_edited else source.created)
    moment = max(moments)
    return moment if moment > source.created else source.created - START_SLACK * use.required


def _judge(
    survey: Survey, ref: SourceRef, pod: Pod, owner: Workload | None, changed_at: float | None
) -> tuple[Runs, str]:
    if changed_at is None:
        return "unknown", "the source is gone, or you may not read it"
    if all(moment >= changed_at for moment in pod.starts):
        return "latest", "it started after the last change"
    if (ref.kind, ref.name) not in fixed_uses_of(pod.object.get("spec")):
        return "unknown", "its files are kept up to date, but it may have read them only once"
    if _has_opted_out(survey, ref, pod, owner):
        return "unknown", "it started before the last change, and has opted out"
    if pod.deleted_at is None:
        return "older", "it took the source as a variable or a subPath before the last change"
    if not pod.is_lost(time.time()):
        return "terminating", "it started before the last change, and is Terminating"
    return "unknown", "it is Terminating past its grace period; its node may be lost"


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
