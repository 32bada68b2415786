"""Carries out a decision."""

from collections.abc import Callable

from core.base.errors import RollcallError
from core.base.logs import log
from core.config.settings import Settings
from core.following.dialects import kubepkg
from core.kube import kinds
from core.kube.api import Api, ApiError
from core.kube.kinds import Json, dig
from core.model import record, workload
from core.pacing import restarts
from core.pacing.restarts import Restart
from handler.apply import jobs, workload_ref
from handler.plan import patch
from handler.plan.decision import Decision
from handler.read.reader import Live
from handler.read.snapshot import Snapshot


class WouldRollError(RollcallError):
    """A patch of the record alone would have restarted the workload."""


def write(
    api: Api, settings: Settings, live: Live, snapshot: Snapshot, decision: Decision, now: float
) -> Json | None:
    """Returns the workload as written, or None when another handler replaced that Job first."""
    own_part = decision
    if live.referenced and decision.restart:
        own_part = workload_ref.roll(api, settings, live.referenced, snapshot, decision)
    written = _WRITERS.get(decision.restart, _patch)(api, live, own_part, now)
    if written:
        _write_back_hashes(api, snapshot, decision)
    return written


def _patch(api: Api, live: Live, decision: Decision, now: float) -> Json:
    kind, key = live.workload.kind, live.workload.key
    operations = patch.for_decision(kind, live.object, decision, now)
    return api.patch(kind, key.namespace, key.name, operations)


def patch_record(api: Api, live: Live, decision: Decision, now: float) -> Json:
    """Dry-run first, since a mutating webhook could turn it into a rollout."""
    kind, key = live.workload.kind, live.workload.key
    operations = patch.for_decision(kind, live.object, decision, now)
    if not kind.is_scheduled:
        result = api.patch(kind, key.namespace, key.name, operations, dry_run=True)
        old, new = (workload.fingerprint(dig(o, *kind.template)) for o in (live.object, result))
        if old != new:
            raise WouldRollError(
                f"a mutating webhook would change the pod template if {record.ANNOTATION} were "
                "written, so it is not; changes still roll this workload while the exporter runs"
            )
    return api.patch(kind, key.namespace, key.name, operations)


def _start_job(api: Api, live: Live, decision: Decision, now: float) -> Json:
    if decision.template and decision.record:
        jobs.start(api, live.object, decision.template, decision.record, decision.roll_id)
    return _patch(api, live, decision, now)


def _replace_job(api: Api, live: Live, decision: Decision, now: float) -> Json | None:
    if not (decision.template and decision.record):
        return None
    return jobs.replace(api, live.object, decision.template, decision.record)


# For the ways of restarting that are more, or less, than their patch.
_WRITERS: dict[Restart | None, Callable[[Api, Live, Decision, float], Json | None]] = {
    None: patch_record,
    restarts.EVICTION: patch_record,
    restarts.RELOAD: patch_record,
    restarts.START_JOB: _start_job,
    restarts.REPLACE_JOB: _replace_job,
}


def _write_back_hashes(api: Api, snapshot: Snapshot, decision: Decision) -> None:
    """kubepkg also shows the hash on the source. Nothing here depends on that."""
    hashes = {marker.name: marker.value for marker in decision.markers}
    for ref in (change.source for change in decision.changes):
        source, value = snapshot.sources[ref], hashes.get(kubepkg.marker_name(ref))
        if source and value:
            metadata = {
                "resourceVersion": source.version,
                "annotations": {kubepkg.SOURCE_HASH: value},
            }
            try:
                api.patch(kinds.SOURCES[ref.kind], ref.namespace, ref.name, {"metadata": metadata})
            except ApiError as error:
                log.debug("the hash was not written back on %s: %s", snapshot.label(ref), error)
