"""The small projection of a workload that all rules work on."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import msgspec

from core.base import memory, values
from core.base.hashes import short_hash
from core.config.settings import AnnotationNames, Settings
from core.kube import kinds
from core.kube.kinds import Json, Kind, dig, objects_in, strings_in
from core.model import record
from core.model.canonical import canonical
from core.model.progress import Progress, progress_of
from core.model.references import Uses, uses_of

REPLACES = "rollcall/replaces"
"""On the suspended Job that keeps a replacement safe: the name of the Job being replaced."""
REPLACEMENT = "rollcall/replacement"
RUN_SUSPENDED = "rollcall/run-suspended"

_KEPT = ("reloader.stakater.com/", "rollcall/", "reload.octohelm.tech/", "wave.pusher.com/")
_NOT_KEPT = (record.ANNOTATION, REPLACEMENT, "reloader.stakater.com/last-reloaded-from")
# Rollcall writes these on the object itself. Any other of its own may be on the pod template.
_NEVER_INHERITED = (REPLACES, "rollcall/restart", "rollcall/rolled-for")
_NOTHING: Mapping[str, str] = {}


class WorkloadKey(NamedTuple):
    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)

    @property
    def label(self) -> str:
        return f"{self.kind}/{self.name}"

    @classmethod
    def parse(cls, text: str, settings: Settings) -> "WorkloadKey | None":
        """Read `namespace/kind/name`, with the kind spelled as kubectl would take it."""
        match text.split("/"):
            case [namespace, word, name] if values.is_namespace(namespace) and values.is_name(name):
                known = (*settings.workload_kinds.values(), *kinds.BUILT_IN)
                kind = kinds.named(word, known)
                return cls(namespace, kind.slug, name) if kind else None
        return None


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload:
    key: WorkloadKey
    kind: Kind
    uid: str
    version: str
    generation: int
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    template_annotations: Mapping[str, str]
    uses: Uses
    template: str
    """A fingerprint of the pod template."""
    record_text: str | None
    progress: Progress
    exempt: str = ""
    """Why it is never restarted, whatever its annotations say."""
    template_from: WorkloadKey | None = None
    """The Deployment that a Rollout's `workloadRef` names."""
    template_generation_seen: str = ""
    referenced_annotations: Mapping[str, str] | None = None
    """The annotations of that Deployment, whose freeze and window hold the Rollout too."""
    is_suspended: bool = False
    """A CronJob that starts no Jobs, not even for a change."""
    meaning: str = ""
    """Of a custom resource's pod template: a fingerprint that respelling does not change."""

    @property
    def state_id(self) -> str:
        """Stays the same for as long as a decision about this workload would."""
        return short_hash(f"{self.uid} {self.generation} {self.record_text}")

    @property
    def shape_id(self) -> str:
        """Also stays the same when it is scaled, or annotated with what is no setting."""
        settings = sorted(self.annotations.items())
        return short_hash(f"{self.uid} {self.template} {settings} {self.record_text}")

    @property
    def is_keeper(self) -> bool:
        """Whether it is the suspended Job that keeps another's replacement safe."""
        return self.kind == kinds.JOB and REPLACES in self.annotations

    @property
    def awaits_template(self) -> bool:
        """Its `workloadRef` names nothing, so there is no telling what its pods use."""
        return self.template_from is not None and not self.template

    def with_template_of(self, referenced: "Workload | None") -> "Workload":
        """A Rollout with the pod template of the Deployment that it refers to."""
        if referenced is None:
            return replace(self, uses={}, template="")
        behind = self.template_generation_seen not in ("", str(referenced.generation))
        return replace(
            self,
            uses=referenced.uses,
            template=referenced.template,
            referenced_annotations=referenced.annotations,
            meaning="",
            progress=self.progress.unobserved() if behind else self.progress,
        )


def project(kind: Kind, found: Json, settings: Settings) -> Workload:
    metadata = found["metadata"]
    namespace = sys.intern(metadata["namespace"])
    template = dig(found, *kind.template)
    annotations = strings_in(metadata, "annotations")
    on_pods = _relevant(strings_in(template, "metadata", "annotations"), settings.annotations)
    own = _relevant(_inherited(on_pods) | annotations, settings.annotations)
    runs_anyway = values.go_bool(own.get(RUN_SUSPENDED, "").strip())
    reference = strings_in(found, "spec", "workloadRef") if kind.has_workload_ref else {}
    referenced = None
    if reference.get("kind") == "Deployment" and values.is_name(reference.get("name", "")):
        referenced = WorkloadKey(namespace, kinds.DEPLOYMENT.slug, reference["name"])
    return Workload(
        key=WorkloadKey(namespace, sys.intern(kind.slug), metadata["name"]),
        kind=kind,
        uid=metadata.get("uid", ""),
        version=metadata.get("resourceVersion", ""),
        generation=metadata.get("generation", 0),
        labels=strings_in(metadata, "labels") if settings.watcher_rules else _NOTHING,
        annotations=own,
        template_annotations=on_pods,
        uses=uses_of(dig(template, "spec")),
        template=fingerprint(template),
        record_text=annotations.get(record.ANNOTATION),
        progress=progress_of(kind, found),
        exempt=_exemption(kind, found, has_template=bool(referenced or dig(template, "spec"))),
        template_from=referenced,
        template_generation_seen=str(dig(found, "status", "workloadObservedGeneration") or ""),
        is_suspended=kind.is_scheduled and bool(dig(found, "spec", "suspend")) and not runs_anyway,
        meaning=meaning_of(template) if kind.optional else "",
    )


def fingerprint(template: Any) -> str:
    if isinstance(metadata := dig(template, "metadata"), dict):
        # Some versions of Kubernetes write a null there, and others nothing.
        kept = {name: value for name, value in metadata.items() if name != "creationTimestamp"}
        template = template | {"metadata": kept}
    return short_hash(msgspec.json.encode(template, order="sorted"))


def meaning_of(template: Any) -> str:
    return fingerprint(canonical(template))


def run_name(cron_job: str, roll_id: str) -> str:
    """Short enough for an Indexed Job, whose pods add their index to it in a host name."""
    return f"{cron_job[:44].rstrip('.')}-{roll_id}"


def _exemption(kind: Kind, found: Json, has_template: bool) -> str:
    references = objects_in(found, "metadata", "ownerReferences")
    owners = {owner.get("kind") for owner in references}
    controller = next((owner.get("kind") for owner in references if owner.get("controller")), None)
    if dig(found, "metadata", "deletionTimestamp"):
        return "it is being deleted"
    if kind == kinds.JOB and dig(found, "metadata", "annotations", REPLACES):
        return "it only keeps another Job's replacement safe"
    # A CronJob or a KEDA ScaledJob copies its annotations to its Jobs, and decides when they run.
    if kind == kinds.JOB and (controller or "CronJob" in owners):
        return f"it belongs to a {values.reason(controller or 'CronJob') or 'controller'}"
    if kind == kinds.DEPLOYMENT and "Revision" in owners:
        return "it belongs to a Knative Revision; the Service is what rolls"
    return "" if has_template else f"it has no pod template at {'.'.join(kind.template)}"


def _inherited(on_pods: Mapping[str, str]) -> dict[str, str]:
    """Many operators and charts let people annotate only the pods."""
    ours = (name for name in on_pods if name.startswith("rollcall/"))
    return {name: on_pods[name] for name in ours if name not in _NEVER_INHERITED}


def _relevant(annotations: dict[str, str], names: AnnotationNames) -> Mapping[str, str]:
    if not annotations:
        return _NOTHING
    renamed = _keys(names)
    return memory.shared_mapping(p for p in annotations.items() if _is_relevant(p[0], renamed))


def is_setting(annotation: str) -> bool:
    """Whether it is one by which a person tells Rollcall, or a tool that it stands in for."""
    return annotation not in _NOT_KEPT and any(part in annotation for part in _KEPT)


def _is_relevant(key: str, renamed: frozenset[str]) -> bool:
    return key in renamed or is_setting(key)


@cache
def _keys(names: AnnotationNames) -> frozenset[str]:
    return frozenset(vars(names).values())
