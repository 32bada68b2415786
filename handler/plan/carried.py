"""A change that someone's deploy already takes to the pods needs no roll of its own.

One commit often changes a ConfigMap and an image. The deploy's new pods start on the new content,
and a marker would only replace them a second time. The exporter's watches show that the deploy came
second. It is then recorded as a roll with no patch, and judged like any other.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from core.base.hashes import short_hash
from core.following.dialects import reloader
from core.kube.kinds import Json, objects_in, strings_in
from core.model import digests, record
from core.model.digests import Key
from core.model.pods import hash_in
from core.model.record import Record, Roll
from core.model.sources import SourceRef, version_of
from core.pacing import outcomes, standing
from core.pacing.facts import UNKNOWN
from handler.plan import deferral, staged
from handler.plan.question import Question
from handler.read.compare import SourceChange

_HASH = re.compile(r"\b[0-9a-f]{40}\b")
_MOST_KEYS = 10


def is_carried(asked: Question, change: SourceChange) -> bool:
    snapshot, lookups = asked.snapshot, asked.lookups
    if asked.settings.dry_run:
        return False  # in a shadow run the roll that carries it is Reloader's
    if not asked.restart.follows_deploys:
        return False
    if not change.proven and _is_marked(asked, change.source):
        return True
    if not asked.restart.is_carried_by_deploy(snapshot.workload.progress):
        return False
    seen, source = snapshot.seen(change.source), snapshot.sources[change.source]
    if seen and seen.carried and seen.version == version_of(source):
        return lookups.is_new_revision(seen.not_before)
    # Where the exporter saw the change happen, it knows that no deploy has followed.
    is_unwatched = not (seen and seen.not_before)
    return is_unwatched and _reloader_rolled(asked, change) and lookups.is_new_revision()


def with_roll(asked: Question, written: Record, changes: Sequence[SourceChange]) -> Record:
    """Records the deploy that carries these changes."""
    snapshot, workload = asked.snapshot, asked.snapshot.workload
    by_label = {snapshot.label(change.source): change for change in changes}
    sources = standing.after_roll(workload, written, by_label)
    if written.pending or written.evicting:
        # A roll is still to come. The last one did not make the deploy's pods, so it proves none.
        unproven = {label: replace(sources[label], rolled=False) for label in by_label}
        return replace(written, sources=sources | unproven)
    seen = filter(None, (snapshot.seen(change.source) for change in changes))
    roll = Roll(
        id=short_hash(asked.roll_id + workload.template),
        at=asked.now,
        noticed=min([asked.now, *(one.not_before for one in seen if one.not_before)]),
        sources={label: change.verb for label, change in by_label.items()},
        keys={label: one.keys[:_MOST_KEYS] for label, one in by_label.items() if one.keys},
        template=workload.template,
        meaning=workload.meaning,
        revision=hash_in(asked.lookups.revision()),
        carried=True,
        writers=deferral.writers_of(asked, changes),
    )
    roll = outcomes.begun(workload, written, roll, asked.settings)
    before = snapshot.hint.previous_template if snapshot.hint else ""
    written = replace(written, sources=sources, roll=roll, before=before, stale="")
    return staged.after_carried(asked, written, by_label)


def without_proven_doubts(asked: Question, written: Record) -> Record:
    """A marker for this very content, on a finished rollout, shows what the pods started with."""
    if asked.snapshot.workload.progress.phase != "complete" or not asked.restart.changes_template:
        return written
    proven = {
        label: standing.without_times(entry)
        for label, entry in written.sources.items()
        if entry.origin in (record.WRITTEN, record.RECREATED) and not entry.earlier
        if _is_marked(asked, asked.refs[label]) or _has_reloaders_marker(asked, asked.refs[label])
    }
    # A rollout is complete while its old pods still drain.
    if not proven or ((pods := asked.pods()) is not UNKNOWN and any(p.deleting for p in pods)):
        return written
    return replace(written, sources=written.sources | proven)


def marks_of(template: Json, key: Key | None) -> str:
    """Stands in the record, to tell later which of Reloader's markers are new."""
    return (
        " ".join([key.id, *sorted(_mark(key, each) for each in _hashes(template))]) if key else ""
    )


def _is_marked(asked: Question, ref: SourceRef) -> bool:
    markers = asked.markers([SourceChange(ref, "updated")])
    return all(marker.is_in(asked.snapshot.template) for marker in markers)


def _reloader_rolled(asked: Question, change: SourceChange) -> bool:
    """A marker that had this content's hash at the last write already proves nothing."""
    snapshot = asked.snapshot
    source, key, known = snapshot.sources[change.source], snapshot.keys.current, asked.old.marks
    if source is None or key is None or not known.startswith(key.id):
        return False
    new = {each for each in _hashes(snapshot.template) if _mark(key, each) not in known.split()}
    is_new = bool(new) and digests.reloader_hash(asked.as_recorded(source)) in new
    return is_new and _has_reloaders_marker(asked, change.source)


def _has_reloaders_marker(asked: Question, ref: SourceRef) -> bool:
    if (source := asked.snapshot.sources[ref]) is None:
        return False
    wanted = digests.reloader_hash(asked.as_recorded(source))
    markers = _markers(asked.snapshot.template)
    described = markers.get(reloader.LAST_RELOADED_FROM, "")
    is_described = wanted in described and f'"name":"{ref.name}"' in described
    return is_described or markers.get(reloader.variable_name(ref)) == wanted


def _markers(template: Json) -> dict[str, str]:
    found = {
        variable["name"]: str(variable.get("value"))
        for container in objects_in(template, "spec", "containers")
        for variable in objects_in(container, "env")
        if str(variable.get("name")).startswith("STAKATER_")
    }
    annotations = strings_in(template, "metadata", "annotations")
    return found | {reloader.LAST_RELOADED_FROM: annotations.get(reloader.LAST_RELOADED_FROM, "")}


def _hashes(template: Json) -> set[str]:
    return {each for value in _markers(template).values() for each in _HASH.findall(value)}


def _mark(key: Key, marker_hash: str) -> str:
    return key.sign(b"marker", marker_hash.encode())[:6]
