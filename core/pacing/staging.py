"""Whether a source's changes go out in stages: from its annotations, its namespace's, or flags.

`kubectl replace` drops a source's annotations with the very change that needs them, and deleting
the source drops them too. So each consumer's entry keeps a copy of `rollcall/stages` and
`rollcall/bake`, which stands in for them while they are missing. Removing them ends the stages
only if no change comes with that write and none is under way. `"off"` ends them at any time.
"""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from core.base import values
from core.config import stages
from core.config.settings import UNDO, Settings
from core.config.stages import Stages
from core.kube import kinds
from core.model.record import Entry
from core.model.sources import ABSENT, BAKE, ON_FAILURE, RESUME, STAGES, SourceRef

_STAGED_KINDS = (kinds.CONFIGMAP, kinds.SECRET)


class Staging(NamedTuple):
    stages: Stages
    """Empty for a source that has no stages and only asks for undo."""
    bake: float
    resumed: frozenset[str] = frozenset()
    """The ids of the rolls and the waits that do not hold this source's change up."""
    malformed: str = ""
    """What has to be corrected before anything restarts for this source."""
    undoes: bool = False
    """A failure would undo the change, so even the last stage bakes."""
    is_inherited: bool = False
    """The source has lost its own annotations, and this goes by a consumer's copy of them."""

    @property
    def has_turns(self) -> bool:
        """Whether a consumer needs leave to roll."""
        return bool(self.stages or self.malformed)


def staging_of(
    ref: SourceRef,
    own: Mapping[str, str],
    namespace: Mapping[str, str],
    settings: Settings,
    entry: Entry | None = None,
) -> Staging | None:
    """None when it has neither stages nor a bake.

    `own` and `namespace` are annotations, and `entry` is a consumer's entry for the source.
    """
    kept, was_undo = (_read(entry.staging), entry.on_failure == UNDO) if entry else ({}, False)
    is_asked = own or kept or was_undo or namespace or settings.stages
    if ref.kind not in _STAGED_KINDS or not (is_asked or settings.on_failure == UNDO):
        return None
    is_inherited = not kept.keys() <= _given(own).keys()
    places = {
        f"{ref.kind}/{ref.name}": {**own, **kept, **_given(own)},
        f"the namespace {ref.namespace}": namespace,
    }

    def find(name: str) -> tuple[str, str]:
        given = ((at, place.get(name, "").strip()) for at, place in places.items())
        return next(((f"{name} on {at}", text) for at, text in given if text), ("", ""))

    on_failure = find(ON_FAILURE)[1].lower() or settings.on_failure
    undoes = ref.kind == kinds.CONFIGMAP and (was_undo or on_failure == UNDO)
    where, text = find(STAGES)
    try:
        sizes = stages.parse(text) if text else settings.stages
        if not (sizes or undoes):
            return None
        where, text = find(BAKE)
        bake = values.duration(text) if text else settings.bake
    except ValueError as error:
        return Staging(Stages(), 0, malformed=f"{where} is malformed: {error}")
    resumed = frozenset(values.items(own.get(RESUME, "")))
    return Staging(sizes, bake, resumed, undoes=undoes, is_inherited=is_inherited)


def with_copy(entry: Entry, ref: SourceRef, own: Mapping[str, str], is_owed: bool) -> Entry:
    """The entry, with its copy brought up to date. `own` are the source's annotations."""
    kept, given = _read(entry.staging), _given(own) if ref.kind in _STAGED_KINDS else {}
    if not (kept or given or entry.inherits):
        return entry
    is_changing = is_owed or entry.is_on_trial or entry.version == ABSENT
    inherits = (is_changing or entry.inherits) and not kept.keys() <= given.keys()
    texts = kept if inherits else {name: kept[name] for name in kept.keys() & given.keys()}
    # A malformed value holds the rolls by itself, so it is not copied.
    with contextlib.suppress(KeyError, ValueError):
        texts[STAGES] = str(stages.parse(given[STAGES]))
    with contextlib.suppress(KeyError, ValueError):
        texts[BAKE] = f"{values.duration(given[BAKE]):.3f}".rstrip("0").rstrip(".") + "s"
    if texts.get(STAGES) == stages.OFF:
        return replace(entry, staging="", inherits=False)
    copy = f"{texts.get(STAGES, '')};{texts.get(BAKE, '')}".rstrip(";")
    return replace(entry, staging=copy, inherits=inherits)


def _given(annotations: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name in (STAGES, BAKE) if (text := annotations.get(name, "").strip())}


def _read(copy: str) -> dict[str, str]:
    """A copy is the two values with a semicolon between them, such as `1,50%;300s`."""
    sizes, _, bake = copy.partition(";")
    return _given({STAGES: sizes, BAKE: bake}) if copy else {}
