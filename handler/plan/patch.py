"""Builds the one conditional JSON Patch that writes record and marker together. Pure."""

from core.kube import jsonpatch
from core.kube.kinds import Json, Kind
from core.model import record
from core.model.workload import is_setting
from core.pacing.policy import MAY_HOLD
from handler.plan.decision import Decision

_ANNOTATIONS = "/metadata/annotations"


def for_decision(kind: Kind, found: Json, decision: Decision, now: float) -> list[Json]:
    text = record.write(decision.record) if decision.record else None
    operations = conditions(kind, found, record.ANNOTATION)
    operations += annotate(found, record.ANNOTATION, text)
    if decision.restart:
        operations += decision.restart.patch(kind, found, decision.template, now)
    return operations


def conditions(kind: Kind, found: Json, annotation: str) -> list[Json]:
    """Not the resourceVersion: status updates change that all through a rollout."""
    metadata = found["metadata"]
    tests = [jsonpatch.test(f"/metadata/{n}", metadata.get(n)) for n in ("uid", "generation")]
    if kind.counts_annotations:
        return tests
    if (annotations := metadata.get("annotations")) is None:
        return [*tests, jsonpatch.test(_ANNOTATIONS, None)]
    names = dict.fromkeys((annotation, *MAY_HOLD, *filter(is_setting, annotations)))
    return tests + [jsonpatch.test(_path(name), annotations.get(name)) for name in names]


def annotate(found: Json, name: str, text: str | None) -> list[Json]:
    if text is None:
        return [{"op": "remove", "path": _path(name)}]
    if "annotations" not in found["metadata"]:
        return [{"op": "add", "path": _ANNOTATIONS, "value": {name: text}}]
    return [{"op": "add", "path": _path(name), "value": text}]


def _path(annotation: str) -> str:
    return jsonpatch.pointer(_ANNOTATIONS, annotation)
