"""Kubernetes Events on workloads."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from core.base import values
from core.base.hashes import short_hash
from core.base.logs import fields, log
from core.kube import kinds
from core.kube.api import Api, ApiError
from core.kube.kinds import Json, Resource
from core.model.workload import Workload
from core.pacing import holds
from handler.apply.kept import News
from handler.apply.stores import may_pass
from handler.plan.decision import Decision, Halted
from handler.report import endings, undos

FAILED = "ReloadFail"
STATE = "rollcall/state"
"""On an Event: the `Workload.state_id` that it is about."""
_LONGEST_MESSAGE = 1024


class KubeEvent(NamedTuple):
    type: str
    reason: str
    message: str
    occasion: str = ""
    """Events that agree in this, the reason and the message are one Event while it is stored."""
    component: str = "rollcall"


def events_for(workload: Workload, decision: Decision) -> Iterator[KubeEvent]:
    yield from (KubeEvent("Warning", *notice) for notice in decision.notices)
    for roll in filter(endings.is_first_failure, decision.ended):
        yield KubeEvent(
            "Warning", "RolloutFailed", endings.failure_message(workload.key, roll), roll.id
        )
    if decision.action == "rolled" and decision.changes:
        yield _reloaded(workload, decision)
    elif decision.action == "notified":
        yield KubeEvent("Normal", "ChangeDetected", decision.reason, workload.state_id)
    elif decision.action == "failed":
        yield KubeEvent("Warning", FAILED, decision.reason, workload.state_id)
    elif decision.hold and decision.hold.reason in holds.NEED_ATTENTION:
        yield KubeEvent("Warning", "ReloadHeld", f"A restart waits: {decision.hold.detail}")
    elif decision.hold and decision.hold.reason not in holds.BY_STAGES:  # the source has those
        yield KubeEvent("Normal", "ReloadDeferred", decision.reason, workload.state_id)


def _reloaded(workload: Workload, decision: Decision) -> KubeEvent:
    """Reloader's reason, component and opening words, which people's queries match."""
    source, key = decision.changes[0].source, workload.key
    message = (
        f"Changes detected in '{source.name}' of type '{source.kind.upper()}' in namespace "
        f"'{source.namespace}', Updated '{key.name}' of type '{workload.kind.kind}' in namespace "
        f"'{key.namespace}': {decision.reason}"
    )
    watched = kinds.SOURCES.get(source.kind)
    component = f"reloader-{watched.plural}" if watched else "rollcall"
    occasion = str(decision.record.serial) if decision.record else ""
    return KubeEvent("Normal", "Reloaded", message, occasion, component)


def create(api: Api, workload: Workload, event: KubeEvent) -> None:
    key = workload.key
    about = _reference(workload.kind, key.namespace, key.name, workload.uid)
    _create(api, about, event, {STATE: workload.state_id})


def create_for_halt(api: Api, halted: Halted) -> bool:
    """False when another handler has been first."""
    ref = halted.source
    about = _reference(kinds.SOURCES[ref.kind], ref.namespace, ref.name, halted.uid)
    event = KubeEvent("Warning", "RolloutHalted", endings.halt_message(halted), halted.halt.roll)
    return _create(api, about, event, {})


def create_for_news(api: Api, news: News) -> bool:
    """False when another handler has been first. An undo is told again after an outage."""
    ref = news.source
    about = _reference(kinds.SOURCES[ref.kind], ref.namespace, ref.name, news.uid)
    occasion = news.halt.roll if news.halt else ""
    event = KubeEvent("Warning", news.reason, undos.message(news), occasion)
    return _create(api, about, event, {}, is_retried=news.halt is not None)


def _reference(resource: Resource, namespace: str, name: str, uid: str) -> Json:
    typed = {"apiVersion": resource.api_version, "kind": resource.kind}
    return typed | {"namespace": namespace, "name": name, "uid": uid}


def _create(
    api: Api, about: Json, event: KubeEvent, annotations: Json, is_retried: bool = False
) -> bool:
    now = values.rfc3339(time.time())
    identity = short_hash(f"{about['uid']} {event.reason} {event.message} {event.occasion}")
    body = {
        "metadata": {
            "name": f"{about['name'][:200].rstrip('.-')}.{identity}",
            "annotations": annotations,
        },
        "involvedObject": about,
        "type": event.type,
        "reason": event.reason,
        "message": event.message[:_LONGEST_MESSAGE],
        "source": {"component": event.component},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        api.create(kinds.EVENTS, about["namespace"], body)
    except ApiError as error:
        if error.reason == "AlreadyExists":
            return False
        if is_retried and may_pass(error):
            raise
        name = f"{about['namespace']}/{about['kind'].lower()}/{about['name']}"
        log.warning("an Event was not recorded: %s", error, extra=fields(workload=name))
    return True
