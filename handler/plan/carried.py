"""Whether pods already start with a changed source, so that it needs no roll."""

import re

from core.following.dialects import reloader
from core.kube.kinds import Json, objects_in, strings_in
from core.model import digests
from core.model.digests import Key
from core.model.sources import version_of
from handler.plan.question import Question
from handler.read.compare import SourceChange

_HASH = re.compile(r"\b[0-9a-f]{40}\b")


def is_carried(asked: Question, change: SourceChange) -> bool:
    snapshot, lookups = asked.snapshot, asked.lookups
    if asked.settings.dry_run:
        return False  # in a shadow run the roll that carries it is Reloader's
    if not asked.restart.follows_deploys:
        return False
    if not change.proven and all(m.is_in(snapshot.template) for m in asked.markers([change])):
        return True
    if not asked.restart.is_carried_by_deploy(snapshot.workload.progress):
        return False
    seen, source = snapshot.seen(change.source), snapshot.sources[change.source]
    if seen and seen.carried and seen.version == version_of(source):
        return lookups.is_new_revision(seen.not_before)
    # Where the exporter saw the change happen, it knows that no deploy has followed.
    is_unwatched = not (seen and seen.not_before)
    return is_unwatched and _reloader_rolled(asked, change) and lookups.is_new_revision()


def marks_of(template: Json, key: Key | None) -> str:
    """Stands in the record, to tell later which of Reloader's markers are new."""
    return (
        " ".join([key.id, *sorted(_mark(key, each) for each in _hashes(template))]) if key else ""
    )


def _reloader_rolled(asked: Question, change: SourceChange) -> bool:
    """A marker that had this content's hash at the last write already proves nothing."""
    snapshot = asked.snapshot
    source, key, known = snapshot.sources[change.source], snapshot.keys.current, asked.old.marks
    if source is None or key is None or not known.startswith(key.id):
        return False
    new = {each for each in _hashes(snapshot.template) if _mark(key, each) not in known.split()}
    if not new or (wanted := digests.reloader_hash(asked.as_recorded(source))) not in new:
        return False
    markers = _markers(snapshot.template)
    described = markers.get(reloader.LAST_RELOADED_FROM, "")
    is_described = wanted in described and f'"name":"{source.ref.name}"' in described
    return is_described or markers.get(reloader.variable_name(source.ref)) == wanted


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
