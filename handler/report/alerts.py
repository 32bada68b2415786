"""The body of an alert, for Slack, Teams, Google Chat, a plain receiver or a template. Pure."""

import html
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from core.base import values
from core.config import alert_template
from core.config.settings import Settings
from core.kube import kinds
from core.kube.kinds import Json
from core.model.sources import SourceRef
from core.model.workload import Workload
from handler.plan.decision import Decision

_JSON = "application/json"
_WORKFLOWS = "teams-workflows"
_CHATS = ("slack", "teams", _WORKFLOWS, "gchat")
_WORKFLOW_HOSTS = (".logic.azure.com", ".logic.azure.us", ".api.powerplatform.com")
_GOOD_NEWS = {"rolled": "Hence reloaded", "notified": "Notifying only, did not reload"}
_MOST_LISTED = 20


@dataclass(frozen=True)
class Alert:
    action: str
    namespace: str = ""
    kind: str = ""
    workload: str = ""
    source: SourceRef | None = None
    keys: tuple[str, ...] = ()
    text: str = ""
    """In place of Reloader's wording."""
    has_bad_news: bool = False
    """Of a summary: whether any alert in it is bad news."""

    @property
    def is_bad_news(self) -> bool:
        return self.has_bad_news or self.action not in (*_GOOD_NEWS, "summary")


def of_change(workload: Workload, decision: Decision) -> Alert:
    key, first = workload.key, decision.changes[0]
    return Alert(
        decision.action, key.namespace, workload.kind.kind, key.name, first.source, first.keys
    )


def warning(workload: Workload, source: SourceRef | None, action: str, message: str) -> Alert:
    """`action` is `failed` or `halted`."""
    key = workload.key
    return Alert(action, key.namespace, workload.kind.kind, key.name, source, text=message)


def summary(backlog: Sequence[Alert]) -> Alert:
    """One message for many. Bad news comes first, so that it is never what is left out."""
    counts = Counter(alert.action for alert in backlog)
    lines = [f"{len(backlog)} alerts in one: {', '.join(f'{n} {a}' for a, n in counts.items())}."]
    listed = sorted(backlog, key=lambda alert: not alert.is_bad_news)[:_MOST_LISTED]
    lines += (f"- {alert.text or _in_short(alert)}" for alert in listed)
    if more := len(backlog) - len(listed):
        lines.append(f"- and {more} more")
    return Alert("summary", text="\n".join(lines), has_bad_news=listed[0].is_bad_news)


def is_for_chat(settings: Settings) -> bool:
    return _sink(settings) in _CHATS


def render(alert: Alert, settings: Settings, at: float = 0) -> tuple[bytes, str]:
    """The body and its content type. `at` is when it happened."""
    sink, info = _sink(settings), settings.alert_additional_info
    message = alert.text or _as_reloader(alert, "*" * (sink in _CHATS) + "*" * (sink == _WORKFLOWS))
    if sink == "slack":  # but not the operator's own text, which may hold <!here> on purpose
        message = html.escape(message, quote=False)
    message = f"{info} : {message}" if info else message
    if settings.alert_template:
        named = _template_values(alert) | {"message": message, "info": info}
        return alert_template.render(settings.alert_template, named).encode(), _JSON
    if sink == "slack":
        colour = "danger" if alert.is_bad_news else "good"
        found: Json = {
            "attachments": [{"color": colour, "author_name": "Reloader", "text": message}]
        }
    elif sink == _WORKFLOWS:
        found = _adaptive_card(message, alert.is_bad_news)
    elif sink in _CHATS:
        found = {"text": message}
    elif settings.alert_structured:
        found = _structured(alert, info, at)
    else:
        return message.encode(errors="replace"), "text/plain; charset=utf-8"
    return json.dumps(found).encode(), _JSON


def _sink(settings: Settings) -> str:
    sink = "" if settings.alert_template else settings.alert_sink.strip().lower()
    host = urlsplit(settings.alert_webhook_url).hostname or ""
    return _WORKFLOWS if sink == "teams" and host.endswith(_WORKFLOW_HOSTS) else sink


def _as_reloader(alert: Alert, bold: str) -> str:
    """Worded as Reloader's, since people filter their channels on it."""

    def place(name: str, kind: str, namespace: str) -> str:
        name, kind, namespace = (f"{bold}{text}{bold}" for text in (name, kind, namespace))
        return f"{name} of type {kind} in namespace {namespace}"

    source = _source(alert)
    result = _GOOD_NEWS.get(alert.action, _GOOD_NEWS["notified"])
    return (
        f"Reloader detected changes in {place(source.name, source.kind.upper(), source.namespace)}."
        f" {result} {place(alert.workload, alert.kind, alert.namespace)}"
    )


def _in_short(alert: Alert) -> str:
    workload = f"{alert.namespace}/{alert.kind.lower()}/{alert.workload}"
    return f"{workload} {alert.action} for {_source(alert).label(alert.namespace)}"


def _source(alert: Alert) -> SourceRef:
    return alert.source or SourceRef("", "", "")


def _template_values(alert: Alert) -> dict[str, str]:
    return {
        "action": alert.action,
        "namespace": alert.namespace,
        "kind": alert.kind,
        "workload": alert.workload,
        "source": _source(alert).name,
        "source_type": _source(alert).kind.upper(),
        "keys": ", ".join(alert.keys),
    }


def _adaptive_card(message: str, is_bad_news: bool) -> Json:
    style = {"type": "TextBlock", "wrap": True, "color": "Attention" if is_bad_news else "Default"}
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [style | {"text": line} for line in message.splitlines()],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _structured(alert: Alert, info: str, at: float) -> Json:
    """With the fields of Reloader 2."""
    source = _source(alert)
    found = {
        "event": "reload" if alert.action == "rolled" else alert.action,
        "workloadKind": alert.kind,
        "workloadName": alert.workload,
        "workloadNamespace": alert.namespace,
        "resourceKind": kinds.SOURCES[source.kind].kind if source.kind in kinds.SOURCES else "",
        "resourceName": source.name,
        "resourceNamespace": source.namespace,
        "timestamp": values.rfc3339(at),
    }
    return found | {k: text for k, text in (("additional", info), ("message", alert.text)) if text}
