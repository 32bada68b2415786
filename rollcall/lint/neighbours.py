"""What the other manifests of a run show about one of them."""

import re
import string
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, field

from core.kube import kinds
from core.kube.kinds import Json, objects_in, strings_in
from core.model.workload import WorkloadKey
from core.pacing.holds import Peer
from rollcall.lint.operators import made_secret
from rollcall.lint.passwords import Follower

_GENERATORS = {"configMapGenerator": kinds.CONFIGMAP, "secretGenerator": kinds.SECRET}
_VARIANT = re.compile(r"[0-9]+|\b[a-z]{1,2}\b")
_SHORTEST_NAME = 5
_LETTERS = string.ascii_lowercase + "-."


@dataclass
class Neighbours:
    sources: dict[str, dict[str, set[str]]] = field(default_factory=lambda: defaultdict(dict))
    """By kind and name, the namespaces that have it. An empty one is left to the deploy tool."""
    ordered: dict[WorkloadKey, Peer] = field(default_factory=dict)
    """The workloads that have `rollcall/after`."""
    followers: dict[tuple[str, str], list[Follower]] = field(default_factory=dict)
    """By the namespace and name of a Secret."""
    stages: dict[str, str] = field(default_factory=dict)
    """`rollcall/stages` of each Namespace."""
    well_placed: set[tuple[str, str]] = field(default_factory=set)
    """The annotations of this one file that are where they belong, with their values."""

    def add_sources(self, found: Json) -> None:
        namespace = strings_in(found, "metadata").get("namespace", "")
        for kind, name in _defined(found):
            self.sources[kind].setdefault(name, set()).add(namespace)

    def has(self, kind: str, namespace: str, name: str) -> bool:
        homes = self.sources[kind].get(name)
        return homes is not None and (not namespace or namespace in homes or "" in homes)


def near_misses(name: str, *known: Set[str]) -> list[str]:
    """The known names that are one typo away. `web-v1` and `db-eu` have siblings, not typos.

    It tries each typo, so that the cost does not grow with the number of known names.
    """
    if len(name) < _SHORTEST_NAME or not any(known):
        return []
    cuts = [(name[:at], name[at:], name[at + 1 :]) for at in range(len(name) + 1)]
    typos = {head + tail for head, _, tail in cuts}
    typos |= {head + rest[1::-1] + rest[2:] for head, rest, _ in cuts}
    typos |= {f"{head}{one}{end}" for head, *ends in cuts for end in ends for one in _LETTERS}
    close = {other for names in known for other in names & typos} - {name}
    return sorted(other for other in close if _VARIANT.findall(other) == _VARIANT.findall(name))


def _defined(found: Json) -> Iterator[tuple[str, str]]:
    if (kind := strings_in(found).get("kind", "").lower()) in kinds.SOURCES:
        yield kind, strings_in(found, "metadata").get("name", "")
    elif secret := made_secret(found):
        yield kinds.SECRET, secret.name
    for generator, kind in _GENERATORS.items():
        yield from ((kind, strings_in(one).get("name", "")) for one in objects_in(found, generator))
