"""What matters about a namespace: whether it is selected, and what it asks of restarts."""

from collections.abc import Mapping
from typing import NamedTuple

from core.config.settings import Settings
from core.kube.kinds import Json, strings_in
from core.model.sources import BAKE, ON_FAILURE, STAGES
from core.pacing.policy import ON_NAMESPACES

_KEPT = (*ON_NAMESPACES, STAGES, BAKE, ON_FAILURE)


class Namespace(NamedTuple):
    version: str
    selected: bool
    annotations: Mapping[str, str]
    is_terminating: bool = False

    @property
    def has_consumers(self) -> bool:
        """No pod can be created in one that is being deleted, however long that takes."""
        return self.selected and not self.is_terminating


def project(found: Json, settings: Settings) -> Namespace:
    metadata = found["metadata"]
    annotations = strings_in(metadata, "annotations")
    return Namespace(
        metadata["resourceVersion"],
        not settings.selects_namespaces
        or settings.namespace_selector.matches(strings_in(metadata, "labels")),
        {name: annotations[name] for name in _KEPT if name in annotations},
        "deletionTimestamp" in metadata,
    )


def unknown(settings: Settings) -> Namespace:
    return Namespace("", not settings.selects_namespaces, {})
