"""Posts to receivers outside the cluster without letting a slow one hold up a roll."""

import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import unquote

import urllib3

from core.base.logs import log
from core.kube import proxies
from core.kube.api import network_cause, retry_after

MOST_WAITING = 5000
_POST_SECONDS = 5


class Outbox:
    """Delivers in order, once each. A post returns why it failed, or nothing."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._queue: queue.SimpleQueue[Callable[[], str]] = queue.SimpleQueue()
        self._state = threading.Condition()
        self._waiting = 0
        self._slow = False
        self._thread: threading.Thread | None = None

    def put(self, post: Callable[[], str]) -> None:
        with self._state:
            if self._waiting >= MOST_WAITING:
                log.warning("%s was dropped: %d are waiting already", self._what, MOST_WAITING)
                return
            self._waiting += 1
            self._queue.put(post)
            if self._thread is None:
                self._thread = threading.Thread(target=self._deliver, daemon=True)
                self._thread.start()

    def flush(self, seconds: float, even_if_slow: bool = False) -> None:
        """A receiver that was too slow once is not waited for until it has been quick again."""
        with self._state:
            if self._waiting and (even_if_slow or not self._slow):
                self._slow = not self._state.wait_for(lambda: not self._waiting, seconds)

    def _deliver(self) -> None:
        while True:
            post = self._queue.get()
            try:
                cause = post()
            except Exception as error:
                cause = type(error).__name__
            if cause:
                log.warning("%s was not delivered: %s", self._what, cause)
            with self._state:
                self._waiting -= 1
                self._slow = bool(cause) or (self._slow and self._waiting > 0)
                self._state.notify_all()


class Answer(NamedTuple):
    cause: str
    """Why the post failed, without the URL. Empty if it did not."""
    retry_after: float | None = None
    """Set if the receiver turned it away for now: the seconds to wait, or 0 if it did not say."""


class Endpoint:
    def __init__(self, url: str, proxy: str = "") -> None:
        options: dict[str, Any] = {"retries": False, "timeout": _POST_SECONDS}
        self._pool = proxies.manager(proxy, **options) if proxy else urllib3.PoolManager(**options)
        parsed = urllib3.util.parse_url(url)
        self._login = urllib3.make_headers(basic_auth=unquote(parsed.auth)) if parsed.auth else {}
        self._url = parsed._replace(auth=None).url  # or a proxy would see it in the request line

    def post(self, body: bytes, content_type: str) -> Answer:
        headers = self._login | {"Content-Type": content_type}
        try:
            got = self._pool.urlopen("POST", self._url, body=body, headers=headers, redirect=False)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            return Answer(network_cause(error))
        if got.status < 300:
            return Answer("")
        wait = retry_after(got.headers.get("Retry-After", ""))
        is_for_now = got.status == 429 or (got.status == 503 and wait > 0)
        return Answer(f"status {got.status}", wait if is_for_now else None)


def poster(url: str) -> Callable[[bytes, str], str]:
    """Posts a body of a content type, and returns why that failed without naming the URL."""
    endpoint = Endpoint(url)
    return lambda body, content_type: endpoint.post(body, content_type).cause
