"""The running pods that use a source and that Rollcall will not restart for it.

Before a password is revoked, these matter as much as the consumers: a bare pod, a Deployment whose
annotation has a typo, a container that a webhook injected. They are found by the pod's own spec.
"""

import time
from collections.abc import Sequence
from typing import Literal, NamedTuple

from core.base import values
from core.kube.kinds import Json, dig, objects_in, strings_in
from core.model import pods as pod_model
from core.model.pods import Pod
from core.model.references import Use, fixed_uses_of, uses_of
from core.model.sources import Source, SourceRef, Traits
from core.model.workload import Workload, run_name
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
    runs = {f"job/{name}" for one in at_home for name in _own_jobs(one)}
    owners = {
        pod["metadata"]["name"]: live.workload
        for live in survey.all_workloads(ref.namespace)
        for pod in index.candidates(live.workload)
        if pod_model.belongs_to(live.workload, pod)
    }
    source, found = survey.source(ref), []
    for pod in index.all:
        name, use = pod["metadata"]["name"], uses_of(pod.get("spec")).get((ref.kind, ref.name))
        has_ended = dig(pod, "status", "phase") in ("Succeeded", "Failed")
        if use and use.container is not None and not has_ended and name not in judged:
            owner = _owner_name(pod, owners.get(name))
            if owner not in runs:
                since = _changed_at(source, use, at_home) if source else None
                judgement = _judge(survey, ref, pod_model.project(pod), owners.get(name), since)
                found.append(OtherPod(name, owner, *judgement))
    return found


def _own_jobs(consumer: ConsumerStatus) -> list[str]:
    """The Jobs whose pods its last roll started."""
    kind, roll = consumer.live.workload.kind, consumer.record.roll if consumer.record else None
    if not (kind.runs_jobs and roll):
        return []
    return [run_name(consumer.key.name, roll.id) if kind.is_scheduled else consumer.key.name]


def _owner_name(pod: Json, workload: Workload | None) -> str:
    owners = objects_in(pod, "metadata", "ownerReferences")
    nearest = next((f"{one['kind'].lower()}/{one['name']}" for one in owners), "")
    return workload.key.label if workload else nearest


def _changed_at(source: Source, use: Use, consumers: Sequence[ConsumerStatus]) -> float:
    """A pod that started in an earlier second may have other content."""
    label = source.ref.label(source.ref.namespace)
    records = [one.record for one in consumers if one.record]
    changes = [
        (moment, bool(cause.keys.get(label)))
        for record in records
        for cause, moment in (
            (record.roll, record.roll and record.roll.noticed),
            *((owed, owed and owed.last) for owed in (record.pending, record.notified)),
        )
        if cause and moment and label in cause.sources
    ]
    # `managedFields` keeps no trace of a removed key, so then only the consumers' records tell.
    if changes and not any(has_keys for _, has_keys in changes):
        return max(source.writes.at, int(min(moment for moment, _ in changes))) + 1
    if source.writes.is_edited or changes:
        return source.writes.at + 1
    return source.created - START_SLACK * use.required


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
    if time.time() <= pod.deleted_at:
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
