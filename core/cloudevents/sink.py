"""Posting CloudEvents to a Broker or a handler, as Knative expects of a source."""

import contextlib
import json
import os
import queue
import re
import ssl
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import urllib3
from cloudevents.core.bindings.http import to_binary_event
from cloudevents.core.v1.event import CloudEvent

from core.base.errors import RollcallError, quoted
from core.base.logs import fields, log
from core.cloudevents import signatures
from core.cloudevents.events import Answer, Event
from core.cloudevents.signatures import Signature, Signed
from core.kube.api import network_cause, retry_after
from core.kube.credentials import TokenFile
from core.kube.kinds import dig
from core.model.digests import Key

_CORE_ATTRIBUTES = (
    "id",
    "source",
    "specversion",
    "type",
    "subject",
    "time",
    "data",
    "datacontenttype",
    "dataschema",
)
_TRACE_HEADERS = ("traceparent", "tracestate")


def check_url(url: str) -> str:
    """The message leaves the URL out, since it may hold a credential."""
    try:
        parsed = urllib3.util.parse_url(url.strip())
    except urllib3.exceptions.LocationParseError:
        raise ValueError("it is not a valid URL") from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise ValueError("it must start with http:// or https:// and name a host")
    return url.strip()


class Message(NamedTuple):
    """An event as an HTTP request, in binary mode."""

    event_id: str
    headers: dict[str, str]
    body: bytes


class Encoder:
    def __init__(self, source: str, token_file: str = "") -> None:
        self._source = source
        self._token = TokenFile(Path(token_file), reread_seconds=0) if token_file else None
        self._extensions = _overrides(os.environ.get("K_CE_OVERRIDES", ""))

    def encode(
        self, event: Event, extensions: Mapping[str, str], key: Key | None = None
    ) -> Message:
        event_id = str(uuid.uuid4())
        attributes: dict[str, Any] = {**self._extensions, **extensions} | {
            "id": event_id,
            "source": self._source,
            "type": event.type,
            "subject": event.subject,
        }
        data = None
        if event.data is not None:
            attributes["datacontenttype"] = "application/json"
            data = msgspec.json.encode(event.data)
        if key:
            signed = Signed(event_id, event.type, event.subject, json.loads(data or "null"))
            attributes[signatures.EXTENSION] = str(Signature.of(signed, key, time.time()))
        message = to_binary_event(CloudEvent(attributes, data))
        headers = message.headers | {k: v for k, v in extensions.items() if k in _TRACE_HEADERS}
        if self._token and (authorization := self._token()):
            headers["Authorization"] = authorization
        return Message(event_id, headers, message.body)


class Sink:
    def __init__(
        self, url: str, source: str, token_file: str = "", timeout: float = 60, connections: int = 1
    ) -> None:
        self._path = urllib3.util.parse_url(url).request_uri
        self._encoder = Encoder(source, token_file)
        self._pool = urllib3.PoolManager(
            maxsize=connections,
            timeout=urllib3.Timeout(connect=min(5, timeout), read=timeout),
            retries=False,
            ssl_context=_trust(os.environ.get("K_CA_CERTS", "")),
        ).connection_from_url(url)

    def send(
        self,
        event: Event,
        extensions: Mapping[str, str] | None = None,
        repeat_after: Sequence[float] = (),
        key: Key | None = None,
    ) -> Answer:
        """Posts the event, signed if there is a `key`.

        Each of `repeat_after` is a wait for an answer, after which a copy is posted too. The first
        answer counts. No post is cancelled, since it may be waiting for a handler to start.
        """
        try:
            message = self._encoder.encode(event, extensions or {}, key)
        except RollcallError as error:
            return Answer("", 0, cause=str(error))
        if not repeat_after:
            return self._post(message)
        answers: queue.SimpleQueue[Answer | Exception] = queue.SimpleQueue()

        def post() -> None:
            try:
                answers.put(self._post(message))
            except Exception as error:  # raised below, or the caller would wait for ever
                answers.put(error)

        for seconds in (*repeat_after, None):
            threading.Thread(target=post, name="post", daemon=True).start()
            with contextlib.suppress(queue.Empty):
                first = answers.get(timeout=seconds)
                break
            log.warning("no answer yet, so posting it again", extra=fields(id=message.event_id))
        if isinstance(first, Exception):
            raise first
        return first

    def _post(self, message: Message) -> Answer:
        event_id, headers, body = message
        try:
            response = self._pool.urlopen(
                "POST", self._path, body=body, headers=headers, redirect=False
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            return Answer(event_id, 0, cause=network_cause(error))
        wait = retry_after(response.headers.get("Retry-After", ""))
        cause = "" if response.status < 300 else _cause(response.status, response.data)
        return Answer(event_id, response.status, response.data, cause, wait)


def _cause(status: int, body: bytes) -> str:
    try:
        said = dig(msgspec.json.decode(body), "error")
    except (ValueError, RecursionError):
        said = None
    return f"status {status}: {str(said)[:600]}" if said else f"status {status}"


def _trust(authorities: str) -> ssl.SSLContext | None:
    if not authorities.strip():
        return None
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(cadata=authorities)
    except (ssl.SSLError, TypeError):
        raise RollcallError("K_CA_CERTS does not hold a certificate in PEM form") from None
    return context


def _overrides(text: str) -> dict[str, str]:
    try:
        extensions = (json.loads(text).get("extensions") or {}) if text.strip() else {}
        found = {name.lower(): str(value) for name, value in extensions.items()}
    except (ValueError, AttributeError):
        raise RollcallError('K_CE_OVERRIDES is not JSON like {"extensions":{"a":"b"}}') from None
    for name in found:
        if not re.fullmatch("[a-z0-9]+", name) or name in _CORE_ATTRIBUTES:
            raise RollcallError(f"K_CE_OVERRIDES: {quoted(name)} cannot name an extension")
    return found
