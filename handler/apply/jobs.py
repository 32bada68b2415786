"""Starts a CronJob's Job and replaces a Job: exactly one run for a roll, and no Job lost.

A Job's pod template cannot be edited, so a roll deletes the Job and creates it again. Between the
two, the old pods must stop, which may take minutes, and the handler may die. So the new Job is
first saved in a *keeper*, a suspended Job that never runs. The exporter announces a keeper for as
long as it exists, and any handler can finish the replacement from it.

For the Job `migrate`: create `migrate-rollcall-<hash>`, delete `migrate` in the foreground, wait
until Kubernetes has removed its pods and then it, create `migrate`, and delete the keeper.
"""

import contextlib
import time
from collections.abc import Collection, Iterator

import msgspec

from core.base.errors import RollcallError
from core.base.hashes import short_hash
from core.base.logs import log
from core.kube import kinds
from core.kube.api import FIELD_MANAGER, METADATA, METADATA_LIST, Api, ApiError
from core.kube.kinds import Json, copy_of, dig, objects_in, strings_in
from core.model import record
from core.model.record import Record
from core.model.sources import SourceRef
from core.model.workload import REPLACEMENT, REPLACES, run_name
from handler.read.compare import SourceChange

RUN_FOR = "rollcall/run-for"
"""A label on a CronJob's Job: the roll and the versions of the sources that it was started for."""

# Long enough for a Job with no running pod to go, so that the same request starts the new run.
_DELETION_SECONDS = 5
_GENERATED_LABELS = {
    prefix + name
    for prefix in ("", "batch.kubernetes.io/")
    for name in ("controller-uid", "job-name")
}


class StillStoppingError(RollcallError):
    """The old run's pods have not gone yet. This is a wait, and nothing has failed."""


class _Kept(msgspec.Struct, omit_defaults=True):
    uid: str
    metadata: Json
    spec: Json
    managers: list[Json] = []
    """The old Job's managedFields."""


def start(api: Api, cron_job: Json, template: Json, written: Record, roll_id: str) -> None:
    owner, blueprint = cron_job["metadata"], cron_job["spec"]["jobTemplate"]
    # A handler that started this run, and then lost the record to one with older content, named
    # it after the roll before.
    earlier = {"labelSelector": f"{RUN_FOR}={_run_for(written, written.rolls - 1)}"}
    if any(api.items(kinds.JOB, owner["namespace"], earlier, METADATA_LIST)):
        return
    labels = strings_in(blueprint, "metadata", "labels")
    annotations = strings_in(blueprint, "metadata", "annotations")
    reference = {"apiVersion": kinds.CRON_JOB.api_version, "kind": kinds.CRON_JOB.kind}
    reference |= {"name": owner["name"], "uid": owner["uid"]}
    job = {
        "metadata": {
            "name": run_name(owner["name"], roll_id),
            "labels": labels | {RUN_FOR: _run_for(written, written.rolls)},
            "annotations": annotations | {"cronjob.kubernetes.io/instantiate": "manual"},
            "ownerReferences": [{**reference, "controller": True}],
        },
        "spec": blueprint["spec"] | {"template": template},
    }
    with _unless_it_exists():
        api.create(kinds.JOB, owner["namespace"], job)


def replace(api: Api, job: Json, template: Json, written: Record) -> Json | None:
    """Returns the new Job, or None when another handler made it."""
    name, namespace, uid = (job["metadata"][field] for field in ("name", "namespace", "uid"))
    new = _replacement(job, template, written)
    with _unless_it_exists():  # the name is checked last, after validation and admission
        api.create(kinds.JOB, namespace, new, dry_run=True)
    # A Job that someone has deleted must not come back, nor one they have edited lose the edit.
    if _identity(api.get(kinds.JOB, namespace, name)) != _identity(job):
        raise ApiError(409, f"the Job {name} keeps changing", "Conflict")
    pod_spec = new["spec"]["template"].pop("spec")
    kept = msgspec.json.encode(_Kept(uid, new["metadata"], new["spec"], _managers(job))).decode()
    keeper = {
        "metadata": {
            "name": _keeper_name(name, uid),
            "annotations": {REPLACES: name, REPLACEMENT: kept},
        },
        "spec": {"suspend": True, "parallelism": 0, "template": {"spec": pod_spec}},
    }
    with _unless_it_exists():
        api.create(kinds.JOB, namespace, keeper)
    stored = api.get(kinds.JOB, namespace, _keeper_name(name, uid))
    return finish_replacing(api, stored) if stored else None


def finish_replacing(api: Api, keeper: Json) -> Json | None:
    metadata, annotations = keeper["metadata"], strings_in(keeper, "metadata", "annotations")
    name, namespace = annotations[REPLACES], metadata["namespace"]
    try:
        kept = msgspec.json.decode(annotations.get(REPLACEMENT, ""), type=_Kept)
    except (msgspec.DecodeError, RecursionError):
        raise RollcallError(f"its {REPLACEMENT} annotation is damaged") from None
    # A Job's name and pod spec cannot be edited, so the right to annotate Jobs is not enough to
    # have the handler delete another or run something else.
    if metadata["name"] != _keeper_name(name, kept.uid):
        raise RollcallError(f"it has {REPLACES}, but Rollcall did not make it")
    template = {"metadata": dig(kept.spec, "template", "metadata")}
    template["spec"] = keeper["spec"]["template"]["spec"]
    job = {"metadata": kept.metadata | {"name": name}, "spec": kept.spec | {"template": template}}
    _delete_with_pods(api, namespace, name, kept.uid)
    created = None
    with _unless_it_exists():
        created = api.create(kinds.JOB, namespace, job)
    new = created or api.get(kinds.JOB, namespace, name)
    if new is None or new["metadata"]["uid"] == kept.uid:
        raise RollcallError(f"the old Job {name} is still being deleted")
    if kept.managers and not _managers(new):
        _hand_back(api, new, kept.managers)
    api.delete(kinds.JOB, namespace, metadata["name"], metadata["uid"])
    return created


def followed_by_replacement(keeper: Json) -> Collection[str]:
    """The labels of the sources in the record of the Job that it keeps."""
    text = strings_in(keeper, "metadata", "annotations").get(REPLACEMENT, "")
    with contextlib.suppress(msgspec.DecodeError, RecursionError, record.NewerRecordError):
        annotations = strings_in(msgspec.json.decode(text, type=_Kept).metadata, "annotations")
        if written := record.read_any(annotations.get(record.ANNOTATION)):
            return written.sources
    return ()


def changes_behind(job: Json) -> tuple[SourceChange, ...]:
    """What a replacement was made for, as the record that it was created with has it."""
    metadata = job["metadata"]
    written = record.read(dig(metadata, "annotations", record.ANNOTATION), metadata["uid"])
    if not (written and (roll := written.roll)):
        return ()
    return tuple(
        SourceChange(ref, verb, roll.keys.get(label, ()))
        for label, verb in roll.sources.items()
        if (ref := SourceRef.from_label(label, metadata["namespace"]))
    )


def _delete_with_pods(api: Api, namespace: str, name: str, uid: str) -> None:
    """In the foreground, the Job keeps its name until its pods have gone.

    So not even a deploy tool that misses the Job can start a second run beside the first.
    """
    api.delete(kinds.JOB, namespace, name, uid, foreground=True)
    deadline, pause = time.monotonic() + _DELETION_SECONDS, 0.02
    while True:
        old = dig(api.get(kinds.JOB, namespace, name, METADATA), "metadata") or {}
        if old.get("uid") != uid or "foregroundDeletion" not in old.get("finalizers", ()):
            return
        if time.monotonic() > deadline:
            raise StillStoppingError(f"the new run starts once the pods of job/{name} have stopped")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)


def _managers(job: Json) -> list[Json]:
    """Empty if Rollcall is the only one."""
    managers = [m for m in objects_in(job, "metadata", "managedFields") if not m.get("subresource")]
    return managers if any(m.get("manager") != FIELD_MANAGER for m in managers) else []


def _hand_back(api: Api, job: Json, managers: list[Json]) -> None:
    """Whoever creates an object owns all its fields, so the next server-side apply would conflict.

    A create cannot name other owners; only a later write can.
    """
    metadata = job["metadata"]
    patch: list[Json] = [
        {"op": "test", "path": "/metadata/uid", "value": metadata["uid"]},
        {"op": "add", "path": "/metadata/managedFields", "value": managers},
    ]
    try:
        api.patch(kinds.JOB, metadata["namespace"], metadata["name"], patch)
    except ApiError as error:
        if error.status not in (400, 403, 404, 422):  # the Job has run; a retry would not help
            raise
        log.warning("the Job %s keeps rollcall as its field manager: %s", metadata["name"], error)


def _run_for(written: Record, roll: int) -> str:
    sources = sorted((name, e.version, e.digest) for name, e in written.sources.items())
    return short_hash(repr((written.uid, roll, sources)))


def _identity(job: Json | None) -> list[object]:
    fields = ("uid", "generation", "deletionTimestamp", "labels", "annotations")
    return [dig(job, "metadata", field) for field in fields]


def _keeper_name(name: str, uid: str) -> str:
    return f"{name[:40].rstrip('.')}-rollcall-{short_hash(f'{name} {uid}')}"


def _replacement(job: Json, template: Json, written: Record) -> Json:
    old = job["metadata"]
    carried_over = ("name", "labels", "ownerReferences", "finalizers")
    metadata = {field: old[field] for field in carried_over if field in old}
    metadata["annotations"] = strings_in(old, "annotations") | {
        record.ANNOTATION: record.write(written)
    }
    spec = copy_of(job["spec"] | {"template": template})
    if not spec.get("manualSelector"):
        spec.pop("selector", None)
        for holder in (metadata, spec["template"].setdefault("metadata", {})):
            labels = strings_in(holder, "labels")
            holder["labels"] = {k: v for k, v in labels.items() if k not in _GENERATED_LABELS}
    return {"metadata": metadata, "spec": spec}


@contextlib.contextmanager
def _unless_it_exists() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.reason != "AlreadyExists":
            raise
