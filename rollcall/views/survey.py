"""Reads a cluster once for a person, who may be allowed less than the handler is.

Workloads, pods and the metadata of sources are each listed once for a namespace, so a command costs
the same for 10 workloads as for 1,000. A source's content is read only if its version is not the
recorded one. Whatever is refused becomes a note or a doubt, and is never taken for an absence.
"""

import functools
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from core.base.errors import RollcallError
from core.kube import kinds
from core.kube.api import METADATA, METADATA_LIST, Api, ApiError
from core.kube.kinds import Json, Kind, Resource, dig
from core.model import sources
from core.model.digests import Key
from core.model.history import Undone
from core.model.pods import Pod, has_ended, project
from core.model.record import Record
from core.model.sources import REJECTED_CAUSE, Source, SourceRef
from core.model.workload import Workload, WorkloadKey
from core.pacing import namespaces, undone
from core.pacing.namespaces import Namespace
from handler.read import keyring
from handler.read.keyring import Keyring
from handler.read.pod_index import PodIndex
from handler.read.reader import Live, Reader
from handler.read.scope import Scope
from handler.read.snapshot import Keys
from rollcall.views.installation import Installation

T = TypeVar("T")
R = TypeVar("R")

_BY_METADATA = (kinds.CONFIGMAP, kinds.SECRET)
_OUR_WARNINGS = {"fieldSelector": "type=Warning,source=rollcall"}
THROWAWAY_KEYS = Keys(Key(secrets.token_bytes(32)))
"""Lets digests be computed where none is compared or kept."""


class ReadOnlyApi(Api):
    def request(self, method: str, *args: Any, **options: Any) -> bytes:
        if method != "GET":
            raise RollcallError(f"this command only reads, yet was about to send a {method}")
        return super().request(method, *args, **options)


class _NoKeyring(Keyring):
    """Most runs compare no Secret, and should not touch the key."""

    def for_secrets(self, wanted: set[str], create: bool) -> Keys:
        return THROWAWAY_KEYS

    def for_seals(self, create: bool) -> Keys:
        return THROWAWAY_KEYS


class Survey(Reader):
    """Its ConfigMaps and Secrets have no content, and one that may not be read seems absent."""

    def __init__(self, api: Api, installation: Installation) -> None:
        settings = installation.settings
        super().__init__(api, settings, _NoKeyring(api), Scope(api, settings), read_only=True)
        self.installation = installation
        self.hidden: set[SourceRef] = set()
        """Sources that this user may not read."""
        self.unlisted: set[tuple[str, str]] = set()
        """The kinds of source, each with a namespace, that this user may not list."""
        self.notes: set[str] = set()
        self.refused: set[str] = set()
        """What it needed and was not allowed to read."""
        self.complete = True
        """No kind of workload had to be left out."""
        self._workloads: dict[WorkloadKey, Live] = {}

    def afresh(self) -> "Survey":
        return Survey(self.api, self.installation)

    def each(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with ThreadPoolExecutor(self.settings.concurrency) as pool:
            return list(pool.map(work, items))

    def all_workloads(self, namespace: str) -> list[Live]:
        """Of every namespace in scope, when `namespace` is empty."""
        return self.once(("all workloads", namespace), lambda: self._all_workloads(namespace))

    def workload(self, key: WorkloadKey) -> Live | None:
        known = self._workloads.get(key)
        return known or self.once(("workload", key), lambda: Reader.workload(self, key))

    def pods(self, namespace: str) -> PodIndex | None:
        """None when they may not be listed."""

        def read() -> PodIndex | None:
            index = _allowed(lambda: PodIndex(self.api.items(kinds.PODS, namespace)))
            if index is None:
                self.refused.add(f"pods in {namespace}")
                self.notes.add(f"you may not list pods in {namespace}, so failures may show late")
            return index

        return self.once(("pods", namespace), read)

    def pods_of_jobs(self, workload: Workload) -> list[Pod] | None:
        """Those that run for a Job, or for any Job of a CronJob. None if they may not be listed."""
        namespace, owners = workload.key.namespace, {workload.uid}
        jobs: list[Live] | None = []
        if workload.kind.is_scheduled:
            read = functools.partial(_allowed, lambda: self.workloads(kinds.JOB, namespace))
            jobs = self.once(("jobs", namespace), read)
        if jobs is None or (index := self.pods(namespace)) is None:
            return None
        owners.update(
            job.workload.uid for job in jobs if workload.uid in kinds.owner_uids(job.object)
        )
        running = (pod for uid in owners for pod in index.owned_by(uid) if not has_ended(pod))
        return list(map(project, running))

    def one_workload(self, kind: Kind, namespace: str, name: str) -> Live:
        found = self.api.get(kind, namespace, name)
        if found is None:
            raise RollcallError(f"there is no {kind.slug}/{name} in the namespace {namespace}")
        return self.live(kind, found)

    def namespace(self, name: str, version: str = "") -> Namespace:
        found = self.namespace_object(name)
        return namespaces.project(found, self.settings) if found else Namespace("", True, {})

    def namespace_object(self, name: str) -> Json | None:
        """None when it may not be read."""

        def read() -> Json | None:
            found = _allowed(lambda: [self.api.get(kinds.NAMESPACES, "", name)])
            if found is None:
                unknown = "whether it has a freeze or a window"
                unknown += ", or is selected" if self.settings.selects_namespaces else ""
                self.notes.add(f"you may not read the namespace {name}, to see {unknown}")
                return None
            if found[0] is None:
                raise RollcallError(f"there is no namespace {name}")
            return found[0]

        return self.once(("namespace object", name), read)

    def out_of_scope(self, namespace: str) -> str:
        """Why Rollcall does nothing in this namespace, if that is so."""
        settings = self.settings
        if settings.covers(namespace):
            found = self.namespace(namespace)
            if found.is_terminating:
                return f"the namespace {namespace} is being deleted"
            if found.selected:
                return ""
            why = f"its labels do not match --namespace-selector={settings.namespace_selector.text}"
        elif settings.namespaces:
            why = f"Rollcall watches only --namespaces={','.join(settings.namespaces)}"
        else:
            why = "it is in --namespaces-to-ignore"
        return f"the namespace {namespace} is out of scope: {why}"

    def source(self, ref: SourceRef) -> Source | None:
        if ref.kind not in _BY_METADATA:
            return self.content(ref)
        listed = self._listing(ref.kind, ref.namespace)
        if listed is not None:
            return listed.get(ref.name)
        found = self.source_metadata(ref)
        return sources.from_object(ref, found, self.settings) if found else None

    def _trusts(self, written: Record) -> bool:
        """The caller learns nothing from it that the record itself does not show."""
        return True

    def _leaves_out(self, resource: Resource, error: ApiError) -> bool:
        """Workloads that this user may not list may still be there, and restart."""
        return self.api.is_absent(resource, error)

    def source_metadata(self, ref: SourceRef) -> Json | None:
        def read() -> Json | None:
            return self.api.get(kinds.SOURCES[ref.kind], ref.namespace, ref.name, METADATA)

        return self.once(("metadata", ref), lambda: self._unless_hidden(ref, read))

    def content(self, ref: SourceRef) -> Source | None:
        return self._unless_hidden(ref, lambda: Reader.source(self, ref))

    def undone(self, ref: SourceRef) -> Undone | None:
        """The automatic undo that gave a ConfigMap its content, until someone answers it."""
        source = self.source(ref)
        if not (source and ref.kind == kinds.CONFIGMAP and REJECTED_CAUSE in source.annotations):
            return None
        resource = kinds.SOURCES[ref.kind]
        found = self.once(
            ("whole", ref),
            lambda: self._unless_hidden(ref, lambda: self.api.get(resource, *ref[1:])),
        )
        return undone.unanswered(found) if found else None

    def namespaces_with(self, kind: str, name: str) -> set[str]:
        """Those in which a source has this name."""
        query, found = {"fieldSelector": f"metadata.name={name}"}, set[str]()
        for place in self.settings.namespaces or [""]:
            try:
                listed = self.api.items(kinds.SOURCES[kind], place, query, METADATA_LIST)
                found.update(item["metadata"]["namespace"] for item in listed)
            except ApiError as error:
                if error.status != 403:
                    raise
                self.notes.add(f"you may not list {kind}s in {place or 'all namespaces'}")
                self.complete = False
        return found

    def refuses_everything(self) -> bool:
        """Every user may read the list of APIs, unless the API server has yet to load its roles."""
        return _allowed(lambda: self.api.request("GET", "/api")) is None

    def keys(self) -> Keys | str:
        """The installation's key, or why it is not to be had."""

        def read() -> Keys | str:
            home = self.installation.namespace
            found = Keyring(self.api, home).for_seals(create=False)
            return found if found.current else f"the key Secret {home}/{keyring.NAME} is unreadable"

        return self.once("keys", read)

    def warnings(self, namespace: str, uid: str) -> Sequence[Json]:
        """Rollcall's Warning Events on one workload, oldest first."""

        def read() -> dict[str, list[Json]]:
            listed = _allowed(lambda: list(self.api.items(kinds.EVENTS, namespace, _OUR_WARNINGS)))
            if listed is None:
                self.notes.add(f"you may not list Events in {namespace}, so failures may not show")
            by_uid = defaultdict(list)
            for event in sorted(listed or (), key=lambda event: event.get("lastTimestamp") or ""):
                by_uid[dig(event, "involvedObject", "uid")].append(event)
            return by_uid

        return self.once(("events", namespace), read).get(uid, ())

    def names(self, resource: Resource, namespace: str) -> list[str]:
        kind = next(kind for kind, known in kinds.SOURCES.items() if known == resource)
        return list(self._listing(kind, namespace) or ())

    def _all_workloads(self, namespace: str) -> list[Live]:
        places = [namespace] if namespace else self.settings.namespaces or [""]
        wanted = [(kind, at) for at in places for kind in self.settings.workload_kinds.values()]
        listed = self.each(lambda one: _allowed(lambda: self.workloads(*one)), wanted)
        refused = [one for one, found in zip(wanted, listed, strict=True) if found is None]
        self.refused.update(f"{kind.plural} in {at}" for kind, at in refused)
        if all(one in refused for one in wanted if not one[0].optional):
            raise RollcallError(f"you may not list workloads in {namespace or 'all namespaces'}")
        for kind, at in refused:
            self.notes.add(f"you may not list {kind.plural} in {at or 'all namespaces'}")
            self.complete = False
        found = {live.workload.key: live for some in listed for live in some or ()}
        self._workloads |= found
        return [found[key] for key in sorted(found)]

    def _listing(self, kind: str, namespace: str) -> dict[str, Source] | None:
        def read() -> dict[str, Source]:
            listed = {}
            for found in self.listed(kinds.SOURCES[kind], namespace, METADATA_LIST):
                ref = SourceRef(kind, namespace, found["metadata"]["name"])
                listed[ref.name] = sources.from_object(ref, found, self.settings)
            return listed

        listed = self.once(("listing", kind, namespace), lambda: _allowed(read))
        if listed is None:
            self.unlisted.add((kind, namespace))
        return listed

    def _unless_hidden(self, ref: SourceRef, read: Callable[[], T | None]) -> T | None:
        found = _allowed(lambda: [read()])
        if found is None:
            self.hidden.add(ref)
            self.refused.add("/".join(ref))
        return found[0] if found else None


def _allowed(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except ApiError as error:
        if error.status != 403:
            raise
        return None
