"""Names, booleans, durations and lists, in the syntax that Kubernetes and Go give them."""

import re
from datetime import UTC, datetime

import durationpy

from core.base.errors import quoted

_TRUE = frozenset(("1", "t", "T", "true", "True", "TRUE"))
_FALSE = frozenset(("0", "f", "F", "false", "False", "FALSE"))
# durationpy also takes days, weeks and years, and reads the slip `5mm` as five months.
_NOT_A_GO_DURATION = re.compile(r"[-dwy]|mm")
_LONGEST_DURATION = 366 * 86400
_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_NAMESPACE = re.compile(_LABEL)
_NAME = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_REASON = re.compile(r"[A-Z][A-Za-z0-9:]{0,63}")
_KEY_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")


def go_bool(text: str) -> bool | None:
    """None when Go would refuse the text."""
    return True if text in _TRUE else False if text in _FALSE else None


def duration(text: str) -> float:
    """Seconds in a Go duration such as `1h30m`."""
    try:
        seconds = durationpy.from_str(text.strip()).total_seconds()
    except ValueError:
        seconds = None
    if seconds is None or _NOT_A_GO_DURATION.search(text):
        raise ValueError(f"{quoted(text)} is not a duration such as 90s, 5m or 1h30m")
    if seconds > _LONGEST_DURATION:
        raise ValueError(f"{quoted(text)} is longer than a year")
    return seconds


def items(text: str) -> list[str]:
    """A list as people type it: commas or line breaks, stray spaces, gaps and repeats."""
    return list(dict.fromkeys(filter(None, map(str.strip, re.split(r"[,\r\n]", text)))))


def is_namespace(text: str) -> bool:
    return len(text) <= 63 and _NAMESPACE.fullmatch(text) is not None


def is_name(text: str) -> bool:
    return len(text) <= 253 and _NAME.fullmatch(text) is not None


def is_key(text: str) -> bool:
    """Of a label or an annotation."""
    prefix, slash, name = text.rpartition("/")
    return _KEY_NAME.fullmatch(name) is not None and (not slash or is_name(prefix))


def reason(text: object) -> str:
    """A status's one-word reason. Free text is left out, since it may quote a Secret."""
    return text if isinstance(text, str) and _REASON.fullmatch(text) else ""


def is_later(version: str, than: str) -> bool:
    """The resourceVersions of one kind are decimal numbers that rise with each write."""
    return version.isdecimal() and than.isdecimal() and (len(version), version) > (len(than), than)


def rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def timestamp(text: object) -> float:
    """Unix time of an RFC 3339 field, or 0 when it is missing or unreadable."""
    try:
        return datetime.fromisoformat(str(text)).timestamp()
    except (ValueError, OverflowError):
        return 0.0
