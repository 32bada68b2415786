"""Reads the live objects that decisions rest on.

Sources must be read after the workloads they are compared with. Otherwise a slow handler could
hold old content against a new record, and roll back to it. So one Reader serves workloads that were
all read before its first source, and a retry takes a new one.
"""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import msgspec

from core.base import limits, values
from core.base.errors import RollcallError
from core.base.hashes import short_uid
from core.cloudevents.events import Hint
from core.config.settings import Settings
from core.following.dialects import resource_watcher
from core.following.interest import Following, Interest, interest_of, recorded_sources
from core.kube import kinds
from core.kube.api import FIELD_MANAGER, JSON, METADATA_LIST, Api, ApiError
from core.kube.kinds import Json, Kind, Resource, dig, objects_in
from core.model import digests, record, sources, workload
from core.model.ownership import Owners, owners_of
from core.model.record import Record
from core.model.sources import Source, SourceRef
from core.model.workload import Workload, WorkloadKey
from core.pacing.namespaces import Namespace
from core.pacing.policy import Policy, policy_of
from core.pacing.staging import Staging, staging_of
from handler.read.keyring import Keyring
from handler.read.lists import Lists
from handler.read.matches import Matches
from handler.read.scope import Scope
from handler.read.snapshot import Keys, Snapshot

T = TypeVar("T")


@dataclass(frozen=True)
class Live:
    """A workload as it was read."""

    workload: Workload
    object: Json = field(repr=False)
    referenced: "Live | None" = None
    """The Deployment that holds a Rollout's pod template."""

    @property
    def template(self) -> Json:
        holder = self.referenced or self
        return dig(holder.object, *holder.workload.kind.template) or {}

    @property
    def created(self) -> float:
        return values.timestamp(self.object["metadata"].get("creationTimestamp"))

    @property
    def owners(self) -> Owners:
        holder = self.referenced or self
        return owners_of(holder.workload.kind, holder.object, FIELD_MANAGER)

    @property
    def has_foreign_record(self) -> bool:
        """Whether another writer put the record there, as `kubectl rollout undo` does."""
        path = ("fieldsV1", "f:metadata", "f:annotations", f"f:{record.ANNOTATION}")
        entries = objects_in(self.object, "metadata", "managedFields")
        managers = [entry.get("manager") for entry in entries if dig(entry, *path) is not None]
        return bool(managers) and FIELD_MANAGER not in managers


class Reader:
    def __init__(
        self,
        api: Api,
        settings: Settings,
        keyring: Keyring,
        scope: Scope,
        read_only: bool,
        lists: Lists | None = None,
    ) -> None:
        """With `lists`, it makes fewer requests, and leaves out content that no decision needs."""
        self._lists = lists
        self._expected: dict[tuple[Resource, str], set[str]] = {}
        self.api, self.settings = api, settings
        self._keyring, self._scope, self._read_only = keyring, scope, read_only
        self._results: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def afresh(self) -> "Reader":
        return Reader(
            self.api, self.settings, self._keyring, self._scope, self._read_only, self._lists
        )

    def expect(self, resource: Resource, namespace: str, name: str) -> None:
        """Those that are expected before the first of them is read may share one request."""
        self._expected.setdefault((resource, namespace), set()).add(name)

    def several(
        self, resource: Resource, namespace: str, names: Set[str], accept: str = JSON
    ) -> dict[str, Json]:
        """As many of them as a list is the cheaper way to."""
        found = self._lists.read(resource, namespace, names, accept) if self._lists else {}
        return {name: msgspec.json.decode(text) for name, text in found.items()}

    def shared_list(
        self, resource: Resource, owner: Workload, index: Callable[[list[Json]], T]
    ) -> T | None:
        """What workloads own, from one list for all in the event. None where that does not pay."""
        namespace = owner.key.namespace
        owners = len(self._expected.get((owner.kind, namespace), ()))

        def read() -> T | None:
            found = self._lists.whole(resource, namespace, owners) if self._lists else None
            return None if found is None else index(found)

        return self.once(("shared", resource, namespace), read) if owners > 1 else None

    def _get(self, resource: Resource, namespace: str, name: str) -> Json | None:
        """The list serves for each object's first read only. A later one wants it as it is now."""
        names = self._expected.get((resource, namespace), set())
        if name in names:
            what = ("expected", resource, namespace)
            if found := self.once(what, lambda: self.several(resource, namespace, names)).pop(
                name, None
            ):
                return found
        return self.api.get(resource, namespace, name)

    def workload(self, key: WorkloadKey) -> Live | None:
        kind = self.settings.workload_kinds.get(key.kind)
        found = self._get(kind, key.namespace, key.name) if kind else None
        return self.live(kind, found) if kind and found else None

    def workloads(self, kind: Kind, namespace: str) -> list[Live]:
        return [self.live(kind, found) for found in self.listed(kind, namespace)]

    def live(self, kind: Kind, found: Json) -> Live:
        projected = workload.project(kind, found, self.settings)
        if projected.template_from is None:
            return Live(projected, found)
        referenced = self.workload(projected.template_from)
        return Live(
            projected.with_template_of(referenced.workload if referenced else None),
            found,
            referenced,
        )

    def namespace(self, name: str, version: str = "") -> Namespace:
        return self.once(("namespace", name), lambda: self._scope.read(name, version))

    def source(self, ref: SourceRef) -> Source | None:
        return self.once(ref, lambda: self.read_source(ref))

    def snapshot(
        self,
        live: Live,
        hint: Hint | None = None,
        updated: SourceRef | None = None,
        copies: Sequence[Record] = (),
        inherited: Record | None = None,
    ) -> Snapshot:
        """`copies` of the record, from the cluster, are believed if they are newer."""
        subject, home = live.workload, live.workload.key.namespace
        interest = interest_of(subject, self.settings)
        own = record.read(subject.record_text, subject.uid) or inherited
        believed = self._believed(own, hint, copies, subject.uid)
        policy = policy_of(subject, self.namespace(home).annotations, self.settings)
        if hint and hint.only_pods and interest and own is believed and _owes_nothing(own, policy):
            return Snapshot(
                workload=subject,
                template=live.template,
                interest=interest,
                following=Following({}, (), ""),
                policy=policy,
                sources={},
                record=own,
                keys=self.keys_for(own, for_secrets=False),
                hint=hint,
                only_pods=True,
            )
        found: dict[SourceRef, Source | None] = {}
        candidates = self._candidates(interest, home, hint)
        matched = set(candidates) - {*interest.named, updated} if interest.searched_kinds else ()
        is_lean = self._lists and not interest.ignore_keys
        matches = Matches.among(
            self, filter(interest.may_follow, matched if is_lean else ()), believed, hint
        )

        def traits(ref: SourceRef) -> sources.Traits | None:
            source = found[ref] = matches.source(ref)
            return source.traits if source else None

        def staging(ref: SourceRef) -> Staging | None:
            return self.staging(ref, found[ref], entries.get(ref.label(home)))

        entries = believed.sources if believed else {}
        recorded = recorded_sources(entries, home)
        following = interest.resolve(
            candidates,
            recorded,
            traits,
            lambda ref: source.annotations if (source := found[ref]) else {},
            lambda: believed is not None and self._trusts(believed),
        )
        needs_key = any(ref.kind == kinds.SECRET and found[ref] for ref in following.follows)
        return Snapshot(
            workload=subject,
            template=live.template,
            created=live.created,
            interest=interest,
            following=following,
            policy=policy,
            sources=found,
            record=believed,
            restored=believed is not own,
            keys=self.keys_for(believed, needs_key) if following else Keys(),
            hint=hint,
            updated=updated,
            stagings={ref: one for ref in following.follows if (one := staging(ref))},
            owners=live.owners,
            unread=matches.entries,
        )

    def _trusts(self, written: Record) -> bool:
        return self._keyring.has_sealed(written)

    def staging(
        self, ref: SourceRef, source: Source | None, entry: record.Entry | None = None
    ) -> Staging | None:
        own, namespace = source.annotations if source else {}, self.namespace(ref.namespace)
        return staging_of(ref, own, namespace.annotations, self.settings, entry)

    def _believed(
        self, own: Record | None, hint: Hint | None, copies: Sequence[Record], uid: str
    ) -> Record | None:
        offered = record.read(hint.baseline, uid) if hint else None
        found = [each for each in (own, offered) if each]
        return max((*found, *copies), key=lambda each: each.serial) if found else None

    def keys_for(self, believed: Record | None, for_secrets: bool) -> Keys:
        if not for_secrets:
            return self._keyring.for_seals(create=not self._read_only)
        made = (
            entry.digest.split(":") for entry in (believed.sources if believed else {}).values()
        )
        wanted = {parts[1] for parts in made if parts[0] == digests.KEYED and len(parts) == 3}
        return self._keyring.for_secrets(wanted, create=not self._read_only)

    def _candidates(self, interest: Interest, home: str, hint: Hint | None) -> list[SourceRef]:
        """The sources that a pattern may match. The exporter's word saves listing them."""
        if hint and hint.state and len(hint.sources) < limits.SOURCES_PER_WORKLOAD:
            return recorded_sources(hint.sources, home)
        return [
            SourceRef(kind, home, name)
            for kind in interest.searched_kinds
            for name in self.names(kinds.SOURCES[kind], home)
        ]

    def names(self, resource: Resource, namespace: str) -> list[str]:
        def read() -> list[str]:
            return [m["metadata"]["name"] for m in self.listed(resource, namespace, METADATA_LIST)]

        return self.once((resource, namespace), read)

    def read_source(self, ref: SourceRef) -> Source | None:
        """Unlike `source`, it keeps nothing."""
        if ref.kind == kinds.SELECTION:
            return self._read_selection(ref)
        found = self._get(kinds.SOURCES[ref.kind], ref.namespace, ref.name)
        source = sources.from_object(ref, found, self.settings) if found else None
        if source is None or ref.kind != kinds.PROVIDER_CLASS:
            return source
        statuses = sorted(
            self.listed(kinds.MOUNT_STATUSES, ref.namespace),
            key=lambda status: status["metadata"]["creationTimestamp"],
        )
        its_own = [status for status in statuses if sources.mounted(status)[0] == ref.name]
        mounts = tuple(sources.mounted(status)[1] for status in its_own)
        version = sources.mounts_version(map(sources.mount_id, mounts))
        whose = tuple(map(sources.mount_status, its_own))
        return replace(source, version=version, data={}, mounts=mounts, statuses=whose)

    def _read_selection(self, ref: SourceRef) -> Source:
        rule = next(
            rule for rule in self.settings.watcher_rules if resource_watcher.source_of(rule) == ref
        )
        members: dict[str, str] = {}
        for found in self.api.items(rule.resource, rule.namespace, rule.query, METADATA_LIST):
            members[short_uid(found["metadata"]["uid"])] = found["metadata"]["resourceVersion"]
            if len(members) > limits.OBJECTS_PER_WATCHER_RULE:
                limit = limits.OBJECTS_PER_WATCHER_RULE
                raise RollcallError(f"the limit is {limit} objects for a Resource watcher rule")
        return Source(ref, sources.members_version(members), members=members)

    def listed(
        self, resource: Resource, namespace: str, accept: str = "application/json"
    ) -> Iterator[Json]:
        try:
            yield from self.api.items(resource, namespace, accept=accept)
        except ApiError as error:
            if not self._leaves_out(resource, error):
                raise

    def _leaves_out(self, resource: Resource, error: ApiError) -> bool:
        """Of refusals, the handler passes over only that for an optional kind of workload."""
        if isinstance(resource, Kind):
            return resource.optional and error.unavailable
        return self.api.is_absent(resource, error)

    def once(self, what: Hashable, read: Callable[[], T]) -> T:
        """The consumers in one event share each read, and its failure."""
        with self._locks.setdefault(what, threading.Lock()):
            if what not in self._results:
                try:
                    self._results[what] = read()
                except RollcallError as error:
                    self._results[what] = error
        if isinstance(failure := self._results[what], RollcallError):
            raise failure
        result: T = self._results[what]
        return result


def _owes_nothing(written: Record | None, policy: Policy) -> bool:
    if written is None or written.pending or written.goes_pod_by_pod:
        return False
    return policy.restart in ("", written.restart)
