"""Finds the workloads that a task is about."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from core.base.errors import RollcallError
from core.cloudevents.events import Hint
from core.config.settings import Settings
from core.following.dialects import resource_watcher
from core.following.interest import interest_of, recorded_sources
from core.following.source_lists import consents
from core.kube import kinds
from core.kube.api import METADATA
from core.kube.kinds import Kind, strings_in
from core.model.sources import FOLLOWERS, SourceRef
from core.model.workload import WorkloadKey
from handler.http.receive import Task
from handler.lanes import Lanes
from handler.read.reader import Live, Reader
from handler.read.scope import Scope
from handler.report.result import Result, failure

_OUT_OF_SCOPE = "its namespace is out of scope"


@dataclass(frozen=True)
class Target:
    live: Live
    hint: Hint | None = None

    @property
    def key(self) -> WorkloadKey:
        return self.live.workload.key


def find(task: Task, reader: Reader, scope: Scope, lanes: Lanes) -> list[Target | Result]:
    """A workload that is skipped, or a read that fails, is returned as its Result."""
    if task.hints is not None:
        _expect(task.hints, reader)
        named = [(pair[0].namespace, pair) for pair in task.hints.items()]
        return lanes.each(lambda pair: _named(reader, *pair), named)
    if task.workload:
        return [_named(reader, task.workload, None)]
    listings = [
        (namespace, (kind, namespace))
        for namespace in _namespaces(task, reader, scope)
        if reader.namespace(namespace).has_consumers
        for kind in reader.settings.workload_kinds.values()
    ]
    found = lanes.each(lambda pair: _listed(reader, task.source, *pair), listings)
    return [target for targets in found for target in targets]


def _expect(hints: Mapping[WorkloadKey, Hint], reader: Reader) -> None:
    """Tells the reader what it will be asked for, so that one list can replace many requests.

    Secrets are left out, since a list would also fetch those that nobody follows.
    """
    config_maps = kinds.SOURCES[kinds.CONFIGMAP]
    for key, hint in hints.items():
        if kind := reader.settings.workload_kinds.get(key.kind):
            reader.expect(kind, key.namespace, key.name)
        for ref in recorded_sources(() if hint.only_pods else hint.sources, key.namespace):
            if ref.kind == kinds.CONFIGMAP:
                reader.expect(config_maps, ref.namespace, ref.name)


def _named(reader: Reader, key: WorkloadKey, hint: Hint | None) -> Target | Result:
    if key.kind not in reader.settings.workload_kinds:
        return Result.plain(key, "skipped", "its kind is not enabled")
    try:
        version = hint.namespace_version if hint else ""
        if not reader.namespace(key.namespace, version).has_consumers:
            return Result.plain(key, "skipped", _OUT_OF_SCOPE)
        live = reader.workload(key)
    except RollcallError as error:
        return failure(key, error)
    return Target(live, hint) if live else Result.plain(key, "skipped", "it does not exist")


def _namespaces(task: Task, reader: Reader, scope: Scope) -> list[str]:
    settings = reader.settings
    if task.everywhere or (task.source and settings.wave_cross_namespace):
        return list(scope.names())
    if task.source is None:
        return list(task.namespaces)
    selections = _selections(task.source, settings)
    rules = (
        rule for rule in settings.watcher_rules if resource_watcher.source_of(rule) in selections
    )
    targeted = (action.namespace for rule in rules for action in rule.actions)
    admitted = _admitted(task.source, reader, scope)
    return list(dict.fromkeys((task.source.namespace, *targeted, *admitted)))


def _admitted(ref: SourceRef, reader: Reader, scope: Scope) -> list[str]:
    """The namespaces that the source lets follow it. Its content is read after its consumers."""
    settings = reader.settings
    is_watched = ref.kind in settings.source_kinds and settings.covers(ref.namespace)
    if not is_watched or len(settings.namespaces) == 1:
        return []
    found = reader.api.get(kinds.SOURCES[ref.kind], ref.namespace, ref.name, METADATA)
    annotations = strings_in(found, "metadata", "annotations")
    if FOLLOWERS not in annotations:
        return []
    return [name for name in scope.names() if consents(annotations, name)]


def _selections(source: SourceRef, settings: Settings) -> list[SourceRef]:
    """Those of Resource watcher's rules that this source may belong to."""
    return [
        resource_watcher.source_of(rule)
        for rule in settings.watcher_rules
        if (rule.resource, rule.namespace) == (kinds.SOURCES[source.kind], source.namespace)
    ]


def _listed(
    reader: Reader, source: SourceRef | None, kind: Kind, namespace: str
) -> list[Target | Result]:
    try:
        return list(_concerned(reader.workloads(kind, namespace), source, reader.settings))
    except RollcallError as error:
        return [failure(WorkloadKey(namespace, kind.slug, "*"), error)]


def _concerned(
    listed: list[Live], source: SourceRef | None, settings: Settings
) -> Iterator[Target | Result]:
    refs = [source, *_selections(source, settings)] if source else []
    for live in listed:
        workload = live.workload
        interest = interest_of(workload, settings)
        if workload.is_keeper:
            yield Target(live)
        elif source is None:
            if interest or workload.record_text is not None:
                yield Target(live)
        elif any(map(interest.may_follow, refs)):
            yield Target(live)
        elif interest and source.namespace == workload.key.namespace:
            reason = f"it does not follow {source.kind}/{source.name}"
            reason += f": {interest.judge(source, None)}"
            yield Result.plain(workload.key, "skipped", reason, workload)
