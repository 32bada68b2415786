"""The syntax of the annotations that say how a pod is told to reload."""

import json
import re
import shlex
from typing import NamedTuple
from urllib.parse import unquote

from core.base.errors import quoted
from core.base.hashes import short_hash

_URL = re.compile(
    r":([0-9]{1,5})((?:/[-\w.~%!$&'()*+,;=:@]*)*)(\?[-\w.~%!$&'()*+,;=:@/?]*)?", re.ASCII
)
_LONGEST = 2000


class Reload(NamedTuple):
    """With neither a command nor a URL, the app watches its files."""

    command: tuple[str, ...] = ()
    url: tuple[int, str] | None = None
    """A port of the pod, and a path with its query."""
    container: str = ""

    @property
    def fingerprint(self) -> str:
        return short_hash(json.dumps(self))[:8]


def command(text: str) -> tuple[str, ...]:
    if len(text) > _LONGEST:
        raise ValueError(f"the limit is {_LONGEST} characters")
    try:
        words = tuple(shlex.split(text))
    except ValueError as error:
        raise ValueError(f"{quoted(text)} is not a command: {str(error).lower()}") from None
    if shell := next((word for word in words if word in ("&&", "||", "|", ";", ">")), ""):
        raise ValueError(f"no shell runs it, so {shell} would be an argument; use sh -c '...'")
    if not words[0]:
        raise ValueError(f"{quoted(text)} names no program")
    return words


def url(text: str) -> tuple[int, str]:
    found = _URL.fullmatch(text) if len(text) <= _LONGEST else None
    if not (found and 0 < int(found[1]) < 2**16):
        raise ValueError(f"{quoted(text)} is not a port and a path such as :9090/-/reload")
    # The path is added to one of the API server's, so it must not lead back out of that.
    if {".", ".."} & set(unquote(found[2]).split("/")):
        raise ValueError(f"{quoted(text)} has . or .. in its path")
    return int(found[1]), (found[2] or "/") + (found[3] or "")
