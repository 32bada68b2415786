"""The real exporter and handler, less their threads, sockets and clocks."""

import copy
import math
from unittest import mock

import msgspec

from core.base.errors import RollcallError
from core.kube import kinds
from core.kube.api import JSON, METADATA_LIST
from core.model import record
from core.model.digests import Key
from core.model.workload import WorkloadKey, project
from core.pacing import namespaces
from exporter.cache.index import Index
from exporter.cache.observations import Observation
from exporter.queue.workqueue import WorkQueue
from exporter.watching.feeds import sources
from exporter.watching.feeds.base import Arrival
from handler import reconcile, targets
from handler.apply.slots import Slots
from handler.http.receive import receive
from handler.http.trust import Trust
from handler.read.peers import Peers
from handler.read.reader import Reader
from handler.read.scope import Scope
from handler.read.snapshot import Keys
from tests.model.kept import undoer
from tests.model.server import NAMESPACE, Paused, SteppedApi

SOURCE_KINDS = {"configmaps": kinds.CONFIGMAP, "secrets": kinds.SECRET}
WORKLOAD_KINDS = {"deployments": "deployment", "statefulsets": "statefulset"}
WATCHED = (*SOURCE_KINDS, *WORKLOAD_KINDS)
_SLUGS = WORKLOAD_KINDS | {"rollouts": "rollout"}


class Exporter:
    """Each kind has a watch of its own, which moves only when told to."""

    def __init__(self, server, settings, clock):
        self._server, self._settings, self._clock = server, settings, clock
        self.index = Index(settings)
        self.queue = WorkQueue(self.index)
        self._position, self._live_since, self._names = {}, {}, {}
        self.watched = ["namespaces", *WATCHED, *["rollouts"] * settings.is_argo_rollouts]
        for plural in self.watched:
            self.list(plural)

    def list(self, plural):
        is_first = plural not in self._position
        found = {item["metadata"]["name"]: item for item in self._server.items(plural)}
        gone = dict.fromkeys(sorted(self._names.setdefault(plural, set()) - found.keys()))
        for name, item in (found | gone).items():
            seen = Observation(self._clock(), item["metadata"]["resourceVersion"] if item else "")
            self._take_in(plural, name, item, Arrival(seen, None, is_first))
        self._position[plural] = len(self._server.log[plural])
        self._live_since[plural] = -math.inf if is_first else self._clock() + 2

    def unseen(self, plural):
        return self._server.log[plural][self._position[plural] :]

    def watch(self, plural, count=None):
        for name, item, version in self.unseen(plural)[:count]:
            arrival = Arrival(Observation(self._clock(), version), self._live_since[plural])
            self._take_in(plural, name, item, arrival)
            self._position[plural] += 1

    def prime(self):
        for ref in sorted(self.index.unprimed):
            item = self._server.get(kinds.SOURCES[ref.kind].plural, ref.name)
            if item and self.index.needs_priming(ref):
                _, version, kept = self._read(ref.kind, item, JSON)
                self.index.prime(ref, version, kept.fingerprint, kept.key_prints)
        self.index.unprimed.clear()

    def consumer(self, plural, name):
        return self.index.consumers.get(WorkloadKey(NAMESPACE, _SLUGS[plural], name))

    def _read(self, kind, item, accept):
        return sources.read_source(kind, msgspec.json.encode(item), accept, self._settings)

    def _take_in(self, plural, name, item, arrival):
        (self._names[plural].add if item else self._names[plural].discard)(name)
        now = arrival.seen.at
        if kind := SOURCE_KINDS.get(plural):
            ref = sources.SourceRef(kind, NAMESPACE, name)
            is_whole = arrival.live_since is not None or self.index.needs_reading(
                ref, arrival.seen.version
            )
            kept = self._read(kind, item, JSON if is_whole else METADATA_LIST)[2] if item else None
            sources.put(self.queue, ref, arrival, kept)
        elif plural == "namespaces":
            self.index.put_namespace(name, namespaces.project(item, self._settings), now)
        elif item:
            kind = self._settings.workload_kinds[_SLUGS[plural]]
            self.index.put_workload(project(kind, item, self._settings), now, arrival.live_since)
        else:
            self.index.remove_workload(WorkloadKey(NAMESPACE, _SLUGS[plural], name), now)
        self.queue.review(now)


class _FixedKeyring:
    key = Key(b"k" * 32)

    def for_seals(self, *_, **__):
        return Keys(self.key, (self.key,))

    for_secrets = for_seals

    def has_sealed(self, offered):
        return record.is_sealed(offered, self.key)


class _InTurn:
    def each(self, work, items):
        return [work(item) for _, item in items]


class Handling:
    """One handler's work on one event."""

    def __init__(self, event, server, settings, clock, peers=None):
        """`peers` is what that handler remembers from its last event."""
        headers = {"ce-specversion": "1.0", "ce-id": "1", "ce-source": "model"}
        headers |= {"ce-type": event.type, "ce-subject": event.subject}
        self.task = receive(
            headers, msgspec.json.encode(event.data), settings, lambda *_: Trust.SENDER
        )
        self._api, self._settings = SteppedApi(server, clock), settings
        self.peers = self._remembered = peers or Peers()
        self.advances, self.began = 0, clock()

    def advance(self, requests=math.inf, may_write=True):
        """True once it is done."""
        api, task, settings = self._api, self.task, self._settings
        api.rewind(requests, may_write)
        scope = Scope(api, settings)
        reader = Reader(api, settings, _FixedKeyring(), scope, read_only=False)
        updated = task.source if task.verb == "updated" else None
        self.advances += 1
        self.peers = Peers()
        vars(self.peers).update({k: copy.copy(v) for k, v in vars(self._remembered).items()})
        cap, most_failed = settings.max_concurrent_rollouts, settings.max_failed_rollouts
        slots = Slots(api, cap, lambda _: None, most_failed) if cap or most_failed else None
        reconciler = reconcile.Reconciler(
            slots, False, updated, self.peers, undoer=undoer(api, settings)
        )
        try:
            with mock.patch.object(reconcile, "time", api):
                for target in targets.find(task, reader, scope, _InTurn()):
                    if isinstance(target, targets.Target):
                        try:
                            reconciler.run(reader, target.live, target.hint)
                        except RollcallError:
                            continue
        except Paused:
            return False
        return True
