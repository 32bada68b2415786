"""Reads a request as a CloudEvent, within limits. No message quotes the body.

The `cloudevents` package parses both HTTP modes. What is left here is what it does not do: it has
no bound on nesting or size, makes up an id for an event that lacks one, leaves the quotes around a
header's value, and fails on a `time` of null, which the JSON format says is the same as none.
"""

import binascii
import itertools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from cloudevents.core.bindings.http import HTTPMessage, from_binary, from_structured
from cloudevents.core.exceptions import CloudEventValidationError
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import REQUIRED_ATTRIBUTES, CloudEvent
from werkzeug.http import unquote_header_value

from core.base import limits
from core.base.errors import RollcallError, quoted

_STRUCTURED = JSONFormat.CONTENT_TYPE
_PIECE_BYTES = 64 * 1024
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class RefusedError(RollcallError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Received(NamedTuple):
    attributes: Mapping[str, Any]
    data: Any
    """Bytes are parsed only on request, since most types need none and it may hold a Secret."""

    def parsed_data(self) -> Any:
        if not isinstance(self.data, bytes):
            return self.data
        return _json(self.data, "data") if self.data.strip() else None

    def json_data(self) -> Any:
        """As `parsed_data`, but refuses data that says it is of another type."""
        media_type = _media_type(self.attributes.get("datacontenttype", "application/json"))
        has_data = self.data.strip() if isinstance(self.data, bytes) else self.data is not None
        if has_data and not JSONFormat.JSON_CONTENT_TYPE_PATTERN.match(media_type):
            raise RefusedError(415, f"data must be application/json, not {quoted(media_type)}")
        return self.parsed_data()


def parse(headers: Mapping[str, str], body: bytes) -> Received:
    """`headers` has lower-case names."""
    media_type = _media_type(headers.get("content-type", ""))
    if media_type.startswith("application/cloudevents") and media_type != _STRUCTURED:
        raise RefusedError(415, f"{quoted(media_type)} is not taken; send one event, as JSON")
    if headers.get("content-encoding", "identity") != "identity":
        raise RefusedError(415, "a compressed body is not taken")
    try:
        return _structured(body) if media_type == _STRUCTURED else _binary(headers, body)
    except CloudEventValidationError as error:
        cause = next(problem for problems in error.errors.values() for problem in problems)
        raise RefusedError(400, f"not a valid CloudEvent: {str(cause)[:200]}") from None
    except binascii.Error:
        raise RefusedError(400, "data_base64 is not base64") from None
    except (ValueError, OverflowError):
        raise RefusedError(400, "not a valid CloudEvent: time is not an RFC 3339 time") from None


def _binary(headers: Mapping[str, str], body: bytes) -> Received:
    given = {name: text for name, value in headers.items() if (text := unquote_header_value(value))}
    if missing := [f"ce-{name}" for name in REQUIRED_ATTRIBUTES if f"ce-{name}" not in given]:
        raise RefusedError(
            400,
            f"not a CloudEvent: it lacks the header {', '.join(missing)}; for an event in the "
            f"body, set Content-Type to {_STRUCTURED}",
        )
    event = from_binary(HTTPMessage(given, b""), JSONFormat(), CloudEvent)
    return Received(event.get_attributes(), body)


def _structured(body: bytes) -> Received:
    envelope = _json(body, "the body")
    if not isinstance(envelope, dict):
        raise RefusedError(400, "the body is not a JSON object")
    data = envelope.pop("data", None)
    given = {name: value for name, value in envelope.items() if value is not None}
    if missing := [name for name in REQUIRED_ATTRIBUTES if name not in given]:
        raise RefusedError(400, f"not a CloudEvent: it lacks {', '.join(missing)}")
    for name in ("time", "data_base64"):
        if not (isinstance(text := given.get(name, ""), str) and text.isascii()):
            raise RefusedError(400, f"not a valid CloudEvent: {name} is not a string in ASCII")
    event = from_structured(HTTPMessage({}, json.dumps(given).encode()), JSONFormat(), CloudEvent)
    return Received(event.get_attributes(), event.get_data() or data)


def _media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _json(body: bytes, what: str) -> Any:
    too_deep = RefusedError(400, f"{what} is nested deeper than the limit of {limits.NESTING}")
    if sum(map(body.count, b"[{,")) > limits.NESTING:
        bare, strings = _without_strings(body)
        if max(strings, sum(map(bare.count, b"[{,"))) > limits.JSON_VALUES:
            raise RefusedError(413, f"the limit is {limits.JSON_VALUES} JSON values in {what}")
        brackets = bare.translate(None, _NOT_BRACKETS)
        depths = itertools.accumulate(1 if bracket in b"[{" else -1 for bracket in brackets)
        if any(depth > limits.NESTING for depth in depths):
            raise too_deep
    try:
        return json.loads(body)
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at line {error.lineno}, column {error.colno}"
        raise RefusedError(400, f"{what} is not JSON: {cause}") from None
    except ValueError:
        raise RefusedError(400, f"{what} is not JSON in UTF-8") from None
    except RecursionError:
        raise too_deep from None


def _without_strings(body: bytes) -> tuple[bytes, int]:
    """The body less its strings, and how many there were.

    It goes piece by piece, since a list of all the strings would take ten times the body's memory.
    """
    body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    kept, quotes = [], 0
    for start in range(0, len(body), _PIECE_BYTES):
        parts = body[start : start + _PIECE_BYTES].split(b'"')
        kept.append(b"".join(parts[quotes % 2 :: 2]))
        quotes += len(parts) - 1
    return b"".join(kept), quotes // 2
