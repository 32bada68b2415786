"""Turns an HTTP request into a task, or refuses it.

This is the one place that decides what of an event is believed. Anyone can say where to look, as in
"the ConfigMap shop/app was updated". What the data says of `consumers` reaches the rest of the
handler only if the event is trusted (see `trust`), and is otherwise not even read.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast, get_args

import msgspec

from core.base import limits, values
from core.base.errors import quoted
from core.cloudevents import events, signatures
from core.cloudevents.events import Data, Hint
from core.cloudevents.signatures import Signed
from core.config.settings import Settings
from core.kube import kinds
from core.kube.kinds import dig
from core.model.sources import SourceRef, Verb
from core.model.workload import WorkloadKey
from handler.http.parsing import Received, RefusedError, parse
from handler.http.trust import Trust

_API_SERVER_SOURCE = re.compile(r"dev\.knative\.apiserver\.(?:ref|resource)\.(add|update|delete)")
_API_SERVER_VERBS: dict[str, Verb] = {"add": "created", "update": "updated", "delete": "deleted"}
_PING = "dev.knative.sources.ping"
_LONGEST_REPEATED = 256
_TRACE = {"traceparent": r"[0-9a-f]{2}(-[0-9a-f]{2,32}){3}", "tracestate": r"[ -~]{1,512}"}


@dataclass(frozen=True)
class Task:
    """What an event asks for. With nothing but its identity set, it asks for nothing."""

    id: str
    type: str
    trace: Mapping[str, str] = field(default_factory=dict)
    dry_run: bool = False
    source: SourceRef | None = None
    verb: Verb = "updated"
    workload: WorkloadKey | None = None
    namespaces: tuple[str, ...] = ()
    everywhere: bool = False
    hints: Mapping[WorkloadKey, Hint] | None = None
    trust: Trust = Trust.NONE

    @property
    def namespace(self) -> str:
        """Whose event it is. Empty for one about several namespaces."""
        about = next(iter(self.hints or ()), None) or self.source or self.workload
        return about.namespace if about else self.namespaces[0] if len(self.namespaces) == 1 else ""

    @property
    def is_conditional(self) -> bool:
        """Whether each workload is acted on only while it is as the exporter saw it."""
        return bool(self.hints and all(hint.state for hint in self.hints.values()))


def receive(
    headers: Mapping[str, str],
    body: bytes,
    settings: Settings,
    trust_in: Callable[[Signed, str], Trust],
) -> Task:
    """`headers` has lower-case names. `trust_in` is given the event and its signature."""
    event = parse(headers, body)
    attributes = event.attributes
    event_type, subject = attributes["type"], attributes.get("subject", "")
    if found := _API_SERVER_SOURCE.fullmatch(event_type):
        asked = _from_api_server_source(event, settings)
        asked["verb"] = _API_SERVER_VERBS[found[1]]
    elif event_type == _PING:
        asked = _from_ping(event)
    elif asked := _from_subject(event_type, subject, settings):
        signed = Signed(attributes["id"], event_type, subject, event.json_data())
        trust = trust_in(signed, str(attributes.get(signatures.EXTENSION, "")))
        asked |= {"trust": trust, "hints": _hints(signed.data, trust, settings)}
    trace = {
        name: value
        for name, syntax in _TRACE.items()
        if re.fullmatch(syntax, value := str(headers.get(name) or attributes.get(name, "")))
    }
    return Task(
        id=_repeatable(attributes["id"]),
        type=_repeatable(event_type),
        trace=trace,
        dry_run=values.go_bool(str(attributes.get(events.DRY_RUN, False))) is not False,
        **asked,
    )


def _repeatable(text: str) -> str:
    """Makes it fit to go into a log line or a result event for each workload."""
    return text[:_LONGEST_REPEATED].encode(errors="replace").decode()


def _from_subject(event_type: str, subject: str, settings: Settings) -> dict[str, Any]:
    kind, _, verb = event_type.removeprefix(events.PREFIX).partition(".")
    if event_type == events.NAMESPACE_SYNC:
        return {"namespaces": (_namespace(subject, "subject"),)}
    if event_type == events.WORKLOAD_CHANGED:
        return {"workload": _workload(subject, "subject", settings)}
    if event_type.startswith(events.PREFIX) and kind in kinds.SOURCES and verb in get_args(Verb):
        return {"source": _source(kind, subject), "verb": cast(Verb, verb)}
    return {}


def _from_api_server_source(event: Received, settings: Settings) -> dict[str, Any]:
    """Its extensions name the object, so the body, which can hold a Secret, is rarely parsed."""
    attributes, names = event.attributes, ("kind", "namespace", "name", "apiversion")
    if not all(name in attributes for name in names):
        body = event.parsed_data()
        found = {name: dig(body, name) or dig(body, "metadata", name) for name in names}
        attributes = found | {"apiversion": dig(body, "apiVersion")} | dict(attributes)
    kind, namespace, name, api_version = (str(attributes[name] or "") for name in names)
    if not kind or not name:
        raise RefusedError(400, "the event names no object: it lacks kind or name")
    if kind.lower() in kinds.SOURCES:
        return {"source": _source(kind.lower(), f"{namespace}/{name}")}
    if kind == kinds.NAMESPACES.kind:
        return {"namespaces": (_namespace(name, "name"),)}
    if kind == kinds.MOUNT_STATUSES.kind:
        return {"namespaces": (_namespace(namespace, "namespace"),)}
    for known in settings.workload_kinds.values():
        if (known.kind, known.api_version) == (kind, api_version):
            return {"workload": _workload(f"{namespace}/{known.slug}/{name}", "name", settings)}
    return {}


def _from_ping(event: Received) -> dict[str, Any]:
    try:
        asked = event.parsed_data()
    except RefusedError:
        return {}  # someone else's ping
    if dig(asked, "rollcall") != "sync":
        return {}
    names = asked.get("namespaces") or []
    if not isinstance(names, list):
        raise RefusedError(400, "data.namespaces must be a list")
    if len(names) > limits.NAMESPACES_PER_EVENT:
        limit = limits.NAMESPACES_PER_EVENT
        raise RefusedError(413, f"the limit is {limit} namespaces in an event; name none for all")
    wanted = tuple(dict.fromkeys(_namespace(str(name), "data.namespaces") for name in names))
    return {"namespaces": wanted, "everywhere": not wanted}


def _hints(data: Any, trust: Trust, settings: Settings) -> dict[WorkloadKey, Hint] | None:
    if trust == Trust.NONE:
        return None
    try:
        consumers = msgspec.convert(data or {}, Data).consumers
    except (msgspec.ValidationError, UnicodeError) as error:
        place = str(error).partition(" - at ")[2] or "`$`"
        raise RefusedError(400, f"data does not fit the event schema at {place}") from None
    if consumers is None:
        return None
    if len(consumers) > limits.CONSUMERS_PER_EVENT:
        raise RefusedError(413, f"the limit is {limits.CONSUMERS_PER_EVENT} consumers in an event")
    if any(len(hint.sources) > limits.SOURCES_PER_WORKLOAD for hint in consumers):
        raise RefusedError(413, f"the limit is {limits.SOURCES_PER_WORKLOAD} sources a workload")
    if trust < Trust.SENDER:  # the namespace may have been frozen since, so it is read again
        consumers = [msgspec.structs.replace(hint, namespace_version="") for hint in consumers]
    return {_workload(hint.workload, "a consumer", settings): hint for hint in consumers}


def _namespace(text: str, what: str) -> str:
    if not values.is_namespace(text):
        raise RefusedError(400, f"{what} must be the name of a namespace, not {quoted(text)}")
    return text


def _source(kind: str, subject: str) -> SourceRef:
    namespace, _, name = subject.partition("/")
    if not (values.is_namespace(namespace) and values.is_name(name)):
        raise RefusedError(400, f"subject must be <namespace>/<name>, not {quoted(subject)}")
    return SourceRef(kind, namespace, name)


def _workload(text: str, what: str, settings: Settings) -> WorkloadKey:
    if key := WorkloadKey.parse(text, settings):
        return key
    known = ", ".join(settings.workload_kinds)
    raise RefusedError(
        400, f"{what} must be <namespace>/<kind>/<name>, not {quoted(text)}; the kinds are {known}"
    )
