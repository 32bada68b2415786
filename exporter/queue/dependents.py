"""Who waits for whom under rollcall/after, so that a change is reviewed only where it matters."""

from collections.abc import Iterable, Set

from core.model.workload import WorkloadKey


class Dependents:
    def __init__(self) -> None:
        self._peers: dict[WorkloadKey, Set[WorkloadKey]] = {}
        self._dependents: dict[WorkloadKey, set[WorkloadKey]] = {}

    def note(self, key: WorkloadKey, peers: Set[WorkloadKey]) -> None:
        """`peers` is all that its assessment asked about."""
        for peer in self._peers.pop(key, ()):
            self._dependents[peer].discard(key)
            if not self._dependents[peer]:
                del self._dependents[peer]
        for peer in peers:
            self._dependents.setdefault(peer, set()).add(key)
        if peers:
            self._peers[key] = peers

    def of(self, keys: Iterable[WorkloadKey]) -> set[WorkloadKey]:
        return {other for key in keys for other in self._dependents.get(key, ())}
