"""Resource watcher's rules, once read. `rules_file` reads them."""

import hashlib
from dataclasses import dataclass

from core.base.lazy import cached_property
from core.base.selectors import Selector
from core.kube.kinds import Resource

DEFAULT_ANNOTATION = "com.charlyghislain.resourcewatcher.timestamp"


@dataclass(frozen=True)
class WatchAction:
    """Stamp the pod template of the selected Deployments."""

    namespace: str
    labels: Selector
    fields: Selector
    annotation: str = DEFAULT_ANNOTATION


@dataclass(frozen=True)
class WatchRule:
    resource: Resource
    namespace: str
    labels: str
    fields: str
    fires_on: frozenset[str]
    """Any of `created`, `updated` and `deleted`."""
    actions: tuple[WatchAction, ...]

    @cached_property
    def name(self) -> str:
        """Records store it, so it must survive a reordering of the file's rules."""
        selected = hashlib.sha256(f"{self.labels}\n{self.fields}".encode()).hexdigest()
        return f"{self.resource.plural}-{selected[:8]}"

    @property
    def query(self) -> dict[str, str]:
        selectors = {"labelSelector": self.labels, "fieldSelector": self.fields}
        return {name: text for name, text in selectors.items() if text}
