"""Stakater Reloader's annotations and markers."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from core.base import memory, values
from core.base.errors import quoted
from core.config.settings import ENV_VARS, Settings
from core.following import patterns
from core.following.follow import Follow, Roll
from core.following.markers import Marker
from core.following.patterns import NameList
from core.kube import kinds
from core.kube.kinds import Json, copy_of, objects_in
from core.model import digests
from core.model.ownership import Owners
from core.model.references import Uses
from core.model.sources import SourceRef, Traits
from core.model.workload import Workload

NAME = "reloader"
LAST_RELOADED_FROM = "reloader.stakater.com/last-reloaded-from"
_VARIABLE = re.compile(
    r"STAKATER_\w+_(CONFIGMAP|SECRET|SECRETPROVIDERCLASS)=([0-9a-f]{40}|[0-9a-f]{64})"
)


@dataclass(frozen=True, slots=True)
class _Rules:
    """For one kind of source."""

    listed: NameList
    excluded: tuple[str, ...]
    search: bool
    auto: str
    """The annotation or flag that turns auto on, if any does."""


@dataclass(frozen=True, slots=True)
class _Request:
    home: str
    uses: Uses
    settings: Settings
    rules: Mapping[str, _Rules]

    @property
    def named(self) -> Iterator[SourceRef]:
        for kind, rules in self.rules.items():
            yield from (SourceRef(kind, self.home, name) for name in rules.listed.names)
            yield from (
                SourceRef(kind, there, name)
                for there, name in rules.listed.elsewhere
                if not self._refusal(kind, there)
            )
        for kind, name in self.uses:
            if kind in self.rules and values.is_name(name):
                yield SourceRef(kind, self.home, name)

    @property
    def patterns(self) -> dict[str, tuple[str, ...]]:
        return {kind: r.listed.patterns for kind, r in self.rules.items() if r.listed.patterns}

    @property
    def problems(self) -> list[str]:
        found: list[str] = []
        for kind, rules in self.rules.items():
            refused = [
                f"{quoted(f'{there}/{name}')} is skipped: {why}"
                for there, name in rules.listed.elsewhere
                if (why := self._refusal(kind, there))
            ]
            annotation = self.settings.annotations.named(kind)
            found += (f"{annotation}: {problem}" for problem in (*rules.listed.problems, *refused))
        return found

    def _refusal(self, kind: str, namespace: str) -> str:
        if namespace == self.home:
            return ""
        if kind == kinds.PROVIDER_CLASS:
            return "a SecretProviderClass is followed only in its own namespace"
        return "" if self.settings.covers(namespace) else "that namespace is out of scope"

    def judge(self, ref: SourceRef, traits: Traits | None) -> Follow | str:
        names = self.settings.annotations
        rules = self.rules.get(ref.kind)
        is_here = ref.namespace == self.home
        is_qualified = rules is not None and (ref.namespace, ref.name) in rules.listed.elsewhere
        if rules is None or not (is_here or is_qualified) or self._refusal(ref.kind, ref.namespace):
            return f"no annotation asks for a {ref.kind} there"
        if traits and Traits.IGNORE in traits:
            return f"the source has {names.ignore}"
        qualified = f"{ref.namespace}/{ref.name}" if is_qualified else None
        if not is_here:
            rule = f"{names.named(ref.kind)}: {qualified}"
            on_create = self.settings.reload_on_create
            return Follow(ref, NAME, rule, on_create=on_create, asks_consent_for=self.home)
        if ref.name in rules.excluded:
            return f"it is listed in {names.exclude(ref.kind)}"
        use = self.uses.get((ref.kind, ref.name))
        if entry := qualified or rules.listed.match(ref.name):
            rule = f"{names.named(ref.kind)}: {entry}"
        elif not rules.auto and not rules.search:
            return f"it matches nothing in {names.named(ref.kind)}"
        elif use is None:
            return "the pod template does not refer to it"
        elif use.container is None:
            return "no container mounts its volume"
        elif rules.search and traits and Traits.MATCH in traits:
            rule = names.search
        elif rules.auto or traits is None:
            rule = rules.auto or names.search
        else:
            return f'the source lacks {names.match}: "true"'
        return Follow(
            ref,
            NAME,
            rule,
            use,
            on_create=self.settings.reload_on_create,
            on_delete=self.settings.reload_on_delete,
        )

    def markers(self, roll: Roll) -> list[Marker]:
        return [_marker(follow, roll) for follow in roll.changed]


def request(workload: Workload, settings: Settings) -> _Request | None:
    rules = [(k, found) for k in settings.source_kinds if (found := _rules(workload, k, settings))]
    home = workload.key.namespace
    return _Request(home, workload.uses, settings, memory.shared_mapping(rules)) if rules else None


def variable_name(ref: SourceRef, home: str = "") -> str:
    name = ref.name if home in ("", ref.namespace) else f"{ref.namespace}/{ref.name}"
    return f"STAKATER_{re.sub('[^A-Z0-9]+', '_', name.upper()).lstrip('_')}_{ref.kind.upper()}"


def without_old_variables(
    template: Json, followed: Iterable[SourceRef], home: str, owners: Owners
) -> Json:
    """A copy without the variables that Rollcall wrote for sources that it follows no longer."""
    wanted, result = {variable_name(ref, home) for ref in followed}, copy_of(template)
    for container in objects_in(result, "spec", "containers"):
        for variable in objects_in(container, "env"):
            name = str(variable.get("name"))
            is_old = name not in wanted and _VARIABLE.fullmatch(f"{name}={variable.get('value')}")
            if is_old and not owners.has_variable(container.get("name"), name):
                container["env"].remove(variable)
                if not container["env"]:
                    del container["env"]  # as the API server would store it
    return result


def _rules(workload: Workload, kind: str, settings: Settings) -> _Rules | None:
    names = settings.annotations
    autos = (names.auto, names.typed_auto(kind))
    on_workload = any(k in workload.annotations for k in (*autos, names.named(kind), names.search))
    found = workload.annotations if on_workload else workload.template_annotations
    auto = next((key for key in autos if values.go_bool(found.get(key, ""))), "")
    # Starting a Job is no restart, so it has to be asked for on the Job or CronJob itself.
    everything = settings.auto_reload_all and not workload.kind.runs_jobs
    if everything and not any(map(found.get, autos)):
        auto = "--auto-reload-all"
    search = found.get(names.search) == "true"
    listed = found.get(names.named(kind), "")
    if not (auto or search or listed):
        return None
    excluded = (
        name
        for place in (workload.annotations, workload.template_annotations)
        for name in values.items(place.get(names.exclude(kind), ""))
    )
    return _Rules(patterns.parse(listed), tuple(excluded), search, auto)


def _marker(follow: Follow, roll: Roll) -> Marker:
    ref, source = follow.source, roll.sources.get(follow.source)
    if source is None:
        value = digests.RELOADER_DELETED
    else:
        value = roll.keyed_hash(source) if roll.hides(ref) else digests.reloader_hash(source)
    target = (follow.use.container if follow.use else None) or 0
    if roll.uses(ENV_VARS):
        return Marker(variable_name(ref, roll.home), value, value, target, removes=source is None)
    containers = objects_in(roll.template, "spec", "containers")
    described = {
        "type": ref.kind.upper(),
        "name": ref.name,
        "namespace": ref.namespace,
        "hash": value,
        "containerRefs": [container.get("name") for container in containers[target : target + 1]],
        "observedAt": int(roll.now),
    }
    return Marker(LAST_RELOADED_FROM, json.dumps(described, separators=(",", ":")), value)
