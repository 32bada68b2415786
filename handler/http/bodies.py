"""Reads bodies, with a bound on the memory that the large ones take together."""

import contextlib
import threading
from typing import IO

from werkzeug.exceptions import ClientDisconnected, RequestEntityTooLarge

from core.base import limits
from handler.http.parsing import RefusedError

# A Broker only has to forward this much, so the exporter's events are seldom larger.
_SMALL_BYTES = 64 * 1024
_PATIENCE_SECONDS = 10


class Bodies:
    def __init__(self) -> None:
        self._room = threading.Condition()
        self._free = limits.LARGE_BODIES_BYTES

    def read(self, stream: IO[bytes], length: int | None, held: contextlib.ExitStack) -> bytes:
        """`length` is None for a chunked body. A large one keeps its room until `held` closes."""
        body = stream.read(_SMALL_BYTES + 1)
        if len(body) > _SMALL_BYTES:
            size = length or limits.BODY_BYTES
            self._reserve(size)
            held.callback(self._release, size)
            body += stream.read()
        if len(body) > limits.BODY_BYTES:
            raise RequestEntityTooLarge
        if length and len(body) < length:
            raise ClientDisconnected
        return body

    def _reserve(self, size: int) -> None:
        with self._room:
            if not self._room.wait_for(lambda: self._free >= size, _PATIENCE_SECONDS):
                limit = limits.LARGE_BODIES_BYTES
                raise RefusedError(429, f"the limit for large events at once is {limit} bytes")
            self._free -= size

    def _release(self, size: int) -> None:
        with self._room:
            self._free += size
            self._room.notify_all()
