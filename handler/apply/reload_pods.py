"""Reloads the pods of a workload that are due: the first, and the rest if that went well."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from core.config.settings import Settings
from core.kube.api import METADATA, Api
from core.kube.kinds import dig
from core.model import record
from core.model.pods import Pod
from core.model.record import Record, Roll
from core.model.sources import SourceRef
from core.model.workload import Workload
from core.pacing import reloads
from handler.apply.reload_pod import BlockedError, PodReload, Wanted
from handler.read.lookups import LiveLookups
from handler.read.snapshot import Snapshot

# No pod is begun later than this, so that the answer comes before the sender gives up.
_BEGIN_SECONDS = 15


def reload_pods(
    api: Api,
    settings: Settings,
    snapshot: Snapshot,
    written: Record,
    look: Callable[[], LiveLookups],
) -> dict[Pod, str]:
    """Returns the pods that could not be asked, each with the cause. `look` reads them anew."""
    workload, how, roll = snapshot.workload, snapshot.policy.reload, written.roll
    if how is None or roll is None:
        return {}
    # A client of its own, so that a pod that hangs takes no turn from any other request.
    api = api.hurried(reloads.POD_SECONDS, settings.concurrency)
    wanted, last_begin = _wanted(snapshot, written), time.monotonic() + _BEGIN_SECONDS
    refusals: dict[Pod, str] = {}
    has_failed = threading.Event()

    def ask(pod: Pod, lookups: LiveLookups) -> bool:
        if has_failed.is_set() or time.monotonic() > last_begin:
            return False
        try:
            if not lookups.has_made(pod):
                raise BlockedError(f"pod {pod.name} was not made from its template, so it is left")
            note = PodReload(api, pod, how, roll.id, wanted).run()
        except BlockedError as error:
            refusals[pod] = str(error)
            return False
        if note and note.state == "failed":
            has_failed.set()
        return note is not None and not has_failed.is_set()

    def ask_those_due() -> Sequence[bool]:
        lookups = look()
        due = reloads.next_pods(workload, written, lookups.own_pods(), settings, time.time())
        with ThreadPoolExecutor(settings.concurrency) as pool:
            return list(pool.map(lambda pod: ask(pod, lookups), due))

    if ask_those_due() == [True] and workload.progress.wanted > 1:
        time.sleep(reloads.SETTLING_SECONDS)
        if _is_still_last(api, workload, roll):
            ask_those_due()
    return refusals


def _is_still_last(api: Api, workload: Workload, roll: Roll) -> bool:
    """After another edit, the pods that are left are for that edit's roll to reload."""
    found = api.get(workload.kind, workload.key.namespace, workload.key.name, METADATA)
    written = record.read(dig(found, "metadata", "annotations", record.ANNOTATION), workload.uid)
    return bool(written and written.roll and written.roll.id == roll.id)


def _wanted(snapshot: Snapshot, written: Record) -> dict[str, Wanted]:
    wanted = {}
    for label in reloads.labels_of(written):
        ref, entry = (
            SourceRef.from_label(label, snapshot.workload.key.namespace),
            written.sources[label],
        )
        if ref and (source := snapshot.sources.get(ref)):
            keys = frozenset(source.data if entry.keys is None else entry.keys) - {*entry.ignored}
            changed = written.roll.keys.get(label, ()) if written.roll else ()
            wanted[label] = Wanted(source, entry.fingerprint, keys, changed)
    return wanted
