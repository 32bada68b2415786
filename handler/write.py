"""Carries out a decision."""

from core import kinds, record, workload
from core.api import Api, ApiError
from core.dialects import kubepkg
from core.errors import RollcallError
from core.kinds import Json, dig
from core.logs import log
from core.settings import Settings
from handler import borrowed, jobs, patch
from handler.case import Case
from handler.decision import Decision
from handler.reader import Live


class WouldRollError(RollcallError):
    """A patch of the record alone would have restarted the workload."""


def write(
    api: Api, settings: Settings, live: Live, case: Case, decision: Decision, now: float
) -> Json | None:
    """Returns the workload as written, or None when another handler replaced that Job first."""
    kind, key = live.workload.kind, live.workload.key
    if decision.template and decision.record:
        if decision.method == "replace-job":
            return jobs.replace(api, live.object, decision.template, decision.record)
        if decision.method == "start-job":
            jobs.start(api, live.object, decision.template, decision.record, decision.roll_id)
    own_part = decision
    if live.workload.template_from and decision.method in ("mark", "restart-at"):
        own_part = borrowed.roll(api, settings, live.lender, case, decision)
    operations = patch.for_decision(kind, live.object, own_part, now)
    if decision.method in ("", "evict") and kind != kinds.CRON_JOB:
        _rehearse(api, live, operations)
    written = api.patch(kind, key.namespace, key.name, operations)
    _write_back_hashes(api, case, decision)
    return written


def _rehearse(api: Api, live: Live, operations: list[Json]) -> None:
    kind, key = live.workload.kind, live.workload.key
    result = api.patch(kind, key.namespace, key.name, operations, dry_run=True)
    before, after = (workload.fingerprint(dig(o, *kind.template)) for o in (live.object, result))
    if before != after:
        raise WouldRollError(
            f"a mutating webhook would change the pod template if {record.ANNOTATION} were "
            "written, so it is not; changes still roll this workload while the exporter runs"
        )


def _write_back_hashes(api: Api, case: Case, decision: Decision) -> None:
    """kubepkg also shows the hash on the source. Nothing here depends on that."""
    hashes = {marker.name: marker.value for marker in decision.markers}
    for ref in (change.source for change in decision.changes):
        source, value = case.sources[ref], hashes.get(kubepkg.marker_name(ref))
        if source and value:
            metadata = {
                "resourceVersion": source.version,
                "annotations": {kubepkg.SOURCE_HASH: value},
            }
            try:
                api.patch(kinds.SOURCES[ref.kind], ref.namespace, ref.name, {"metadata": metadata})
            except ApiError as error:
                log.debug("the hash was not written back on %s: %s", case.label(ref), error)
