"""The Kubernetes API client. Errors of the HTTP library stop here."""

import copy
import os
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3

from core import __version__
from core.base.errors import RollcallError
from core.base.turns import Turns
from core.kube import credentials, proxies
from core.kube.credentials import Credentials
from core.kube.kinds import Json, Resource, dig, objects_in

FIELD_MANAGER = "rollcall"
JSON = "application/json"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
APPLY_PATCH = "application/apply-patch+yaml"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"

_READ_TIMEOUT = urllib3.Timeout(connect=5, read=20)
# An admission webhook may take 30 s. The API server itself gives a write up after 34.
_WRITE_TIMEOUT = urllib3.Timeout(connect=5, read=40)
# The kernel notices within a minute that a quiet watch has lost its peer, at no cost in requests.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in _KEEP_ALIVE.items()
        if hasattr(socket, name)
    ),
]
# Longer waits are left to the caller's back-off, which holds no request open.
_RETRY_AFTER_BUDGET = 10
# Nobody reads the warnings of unknown fields, and looking for them slows the API server's writes.
_WRITE_QUERY = {"fieldManager": FIELD_MANAGER, "fieldValidation": "Ignore"}
_PAGE = 250
_CHUNK = 64 * 1024

T = TypeVar("T")
Query = Mapping[str, str]
Observer = Callable[[str, str, float], None]
"""Told the method, the status and the seconds of each request."""


class _Connection(Protocol):
    """The part of the settings that a client needs."""

    @property
    def kubeconfig(self) -> str: ...
    @property
    def context(self) -> str: ...
    @property
    def as_user(self) -> str: ...
    @property
    def as_groups(self) -> tuple[str, ...]: ...
    @property
    def concurrency(self) -> int: ...


class ApiError(RollcallError):
    """Status 0 means that no answer came, so a write may or may not have happened."""

    def __init__(self, status: int, message: str, reason: str = "", retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.retry_after = retry_after

    @classmethod
    def of(cls, status: int, body: Any, retry_after: float = 0) -> "ApiError":
        said = dig(body, "message") or dig(body, "error")  # a proxied handler says `error`
        message = " ".join(str(said or "no details").split())[:400]
        reason = str(dig(body, "reason") or "")
        return cls(status, f"the API server answered {status}: {message}", reason, retry_after)

    @property
    def unavailable(self) -> bool:
        """Asking again soon will not help. Only `Api.is_absent` tells that nothing is there."""
        return self.status in (403, 404)


class TooLargeError(ApiError):
    def __init__(self) -> None:
        super().__init__(413, "the API server's answer is longer than was asked for")


class _ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")
    remaining_item_count: int = 0


class Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class Api:
    """Safe to share between threads. Namespaces share `concurrency` Turns; watches take none."""

    def __init__(self, load: Callable[[], Credentials], concurrency: int = 8) -> None:
        self._load = load
        self._concurrency = concurrency
        self._turns = Turns(concurrency)
        self._timeout: urllib3.Timeout | None = None
        self._patience = float(_RETRY_AFTER_BUDGET)
        self.observer: Observer | None = None
        self._reloading = threading.Lock()
        self._connect(load())
        self.default_namespace = self._credentials.namespace
        self.own_namespace = os.environ.get("POD_NAMESPACE") or self.default_namespace

    @classmethod
    def connect(cls, settings: _Connection) -> "Api":
        who = (settings.kubeconfig, settings.context, settings.as_user, settings.as_groups)
        return cls(lambda: credentials.load(*who), settings.concurrency)

    def hurried(self, seconds: float, concurrency: int = 1) -> "Api":
        """A client that has its own turns, obeys no Retry-After, and gives a request that long."""
        other = copy.copy(self)
        other._concurrency, other._turns = concurrency, Turns(concurrency)
        other._connect(self._credentials)
        other._timeout, other._patience = urllib3.Timeout(total=seconds), 0
        return other

    @property
    def credentials(self) -> Credentials:
        return self._credentials

    @property
    def server(self) -> str:
        return self._credentials.server

    def get(self, resource: Resource, namespace: str, name: str, accept: str = JSON) -> Json | None:
        try:
            return self._object(self.request("GET", resource.path(namespace, name), accept=accept))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def is_absent(self, resource: Resource, error: ApiError) -> bool:
        """Whether a list failed only because this optional API is not installed.

        Roles are checked before the path is, so a 403 does not tell. Discovery, which every user
        may read, does.
        """
        if not (resource.optional and error.unavailable):
            return False
        if error.status == 404:
            return True
        try:
            found = self._object(self.request("GET", f"/apis/{resource.api_version}"))
        except ApiError as unanswered:
            return unanswered.status == 404
        return all(one.get("name") != resource.plural for one in objects_in(found, "resources"))

    def pages(
        self,
        resource: Resource,
        namespace: str,
        query: Query | None = None,
        accept: str = JSON,
        most_bytes: int = 0,
    ) -> Iterator[Page]:
        """Raises TooLargeError for a page of more than `most_bytes`, unless that is 0."""
        asked = {"limit": str(_PAGE), **(query or {})}
        while True:
            body = self.request(
                "GET", resource.path(namespace), asked, accept=accept, most_bytes=most_bytes
            )
            page = _decode(body, Page)
            yield page
            if not page.metadata.next_page:
                return
            asked["continue"] = page.metadata.next_page

    def items(
        self, resource: Resource, namespace: str, query: Query | None = None, accept: str = JSON
    ) -> Iterator[Json]:
        for page in self.pages(resource, namespace, query, accept):
            yield from map(msgspec.json.decode, page.items or ())

    def create(self, resource: Resource, namespace: str, body: Json, dry_run: bool = False) -> Json:
        return self._write("POST", resource.path(namespace), body, JSON, dry_run)

    def replace(self, resource: Resource, namespace: str, body: Json) -> Json:
        return self._write("PUT", resource.path(namespace, body["metadata"]["name"]), body, JSON)

    def patch(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        patch: Json | list[Json],
        dry_run: bool = False,
    ) -> Json:
        """A list is a JSON Patch, an object a merge patch."""
        style = JSON_PATCH if isinstance(patch, list) else MERGE_PATCH
        return self._write("PATCH", resource.path(namespace, name), patch, style, dry_run)

    def delete(
        self, resource: Resource, namespace: str, name: str, uid: str, foreground: bool = False
    ) -> None:
        """Delete that very object, if it is still there.

        With `foreground` it stays, marked as being deleted, until all that it owns has gone.
        """
        policy = "Foreground" if foreground else "Background"
        options = {"preconditions": {"uid": uid}, "propagationPolicy": policy}
        try:
            self.request("DELETE", resource.path(namespace, name), body=options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: Any = None,
        content_type: str = JSON,
        accept: str = JSON,
        patience: float | None = None,
        most_bytes: int = 0,
    ) -> bytes:
        """Obeys Retry-After for up to `patience` seconds in all, keeping its turn meanwhile."""
        payload = None if body is None else _encode(body)
        headers = {"Accept": accept, "Content-Type": content_type}
        patience = self._patience if patience is None else patience
        timeout = self._timeout or (_READ_TIMEOUT if method == "GET" else _WRITE_TIMEOUT)
        turn = self._turns.take(path.partition("/namespaces/")[2].partition("/")[0])
        try:
            while True:
                try:
                    answer = self._send(
                        method, path, query, payload, headers, timeout, stream=most_bytes > 0
                    )
                    return self._at_most(answer, most_bytes) if most_bytes else answer.data
                except ApiError as error:
                    if not 0 < error.retry_after <= patience:
                        raise
                    patience -= error.retry_after
                    time.sleep(error.retry_after)
        finally:
            self._turns.give_back(turn)

    def watch(self, path: str, query: Query, accept: str, silence: float) -> Iterator[bytes]:
        """One watch request: an empty line once it is open, then its lines.

        Raises when nothing comes for `silence` seconds. A partial last line is dropped.
        """
        timeout = urllib3.Timeout(connect=5, read=silence)
        response = self._send("GET", path, query, None, {"Accept": accept}, timeout, stream=True)
        try:
            yield b""
            unfinished: list[bytes] = []
            while chunk := response.read1(_CHUNK):
                *lines, rest = chunk.split(b"\n")
                for line in lines:
                    yield b"".join((*unfinished, line))
                    unfinished.clear()
                unfinished.append(rest)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._unreachable(error) from None
        finally:
            response.close()
            response.release_conn()

    def _at_most(self, response: urllib3.BaseHTTPResponse, size: int) -> bytes:
        try:
            if len(body := response.read(size + 1)) > size:
                response.close()
                raise TooLargeError
            return body
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._unreachable(error) from None
        finally:
            response.release_conn()

    def _write(
        self, method: str, path: str, body: Any, content_type: str, dry_run: bool = False
    ) -> Json:
        query = _WRITE_QUERY | ({"dryRun": "All"} if dry_run else {})
        return self._object(self.request(method, path, query, body, content_type))

    @staticmethod
    def _object(body: bytes) -> Json:
        return _decode(body, dict[str, Any])

    def _connect(self, found: Credentials) -> None:
        options: dict[str, Any] = {"maxsize": 2 * self._concurrency, "retries": False}
        options["socket_options"] = _SOCKET_OPTIONS
        if found.tls:
            options |= {"ssl_context": found.tls, "server_hostname": found.server_name}
            if found.tls.verify_mode == ssl.CERT_NONE:
                options["cert_reqs"] = ssl.CERT_NONE
                urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        try:
            self._pool, self._base = _connections(found, options)
        except urllib3.exceptions.LocationValueError:
            raise RollcallError("the kubeconfig's server or proxy-url is not a valid URL") from None
        self._credentials, self._options = found, options

    def _send(
        self,
        method: str,
        path: str,
        query: Query | None,
        payload: bytes | None,
        headers: dict[str, str],
        timeout: urllib3.Timeout,
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        url = f"{self._base}{path}?{urlencode(query)}" if query else self._base + path
        # One more try covers a kept-alive connection that had died, and a rotated credential.
        # Repeating a write is safe, since each is conditional or has a derived name.
        for last_try in (False, True):
            used = self._credentials
            sent = self.identified(headers)
            started = time.monotonic()
            try:
                response = self._pool.urlopen(
                    method,
                    url,
                    body=payload,
                    headers=sent,
                    timeout=timeout,
                    redirect=False,
                    preload_content=not stream,
                )
                refusal = None if response.status < 300 else response.data
            except (urllib3.exceptions.HTTPError, OSError) as error:
                self._observe(method, "<error>", started)
                if last_try or not isinstance(error, urllib3.exceptions.ProtocolError):
                    raise self._unreachable(error) from None
                continue
            self._observe(method, str(response.status), started)
            if refusal is None:
                return response
            if response.status != 401 or last_try:
                break
            try:
                with self._reloading:  # many refusals at once must not open many login prompts
                    if self._credentials is used:
                        self._connect(self._load())
            except RollcallError as error:
                raise ApiError(401, f"the API server answered 401, and {error}") from None
        raise _refusal(response.status, refusal or b"", response.headers.get("Retry-After", ""))

    def identified(self, headers: dict[str, str]) -> Mapping[str, str]:
        sent = headers | {"User-Agent": f"rollcall/{__version__}"}
        try:
            if authorization := self._credentials.authorization():
                sent["Authorization"] = authorization
        except RollcallError as error:
            raise ApiError(401, str(error)) from None
        if repeatable := self._credentials.impersonation:
            return urllib3.HTTPHeaderDict([*sent.items(), *repeatable])
        return sent

    def _observe(self, method: str, status: str, started: float) -> None:
        if self.observer:
            self.observer(method, status, time.monotonic() - started)

    def _unreachable(self, error: Exception) -> ApiError:
        # What killed this connection likely killed the idle ones, and each would cost a timeout.
        self._pool, _ = _connections(self._credentials, self._options)
        where = self.server
        if proxy := self._credentials.proxy:
            where += f" through the proxy {urllib3.util.parse_url(proxy).netloc}"
        return ApiError(0, f"cannot reach the API server at {where}: {network_cause(error)}")


def _connections(
    found: Credentials, options: dict[str, Any]
) -> tuple[urllib3.PoolManager | urllib3.HTTPConnectionPool, str]:
    """The connections, and what to put before a request's path.

    Without a proxy this is the server's own pool, since a request through a PoolManager takes half
    as much CPU again.
    """
    if found.proxy:
        return proxies.manager(found.proxy, **options), found.server
    pool = urllib3.PoolManager(**options).connection_from_url(found.server)
    return pool, urllib3.util.parse_url(found.server).path or ""


def network_cause(error: BaseException) -> str:
    """Why a request failed, without its URL, which may hold a credential."""
    if isinstance(error, urllib3.exceptions.NameResolutionError):
        return "its name does not resolve"
    if isinstance(error, urllib3.exceptions.ProtocolError):
        return "the connection broke"
    while not isinstance(error, OSError) and (inner := error.__cause__ or error.__context__):
        error = inner
    if isinstance(error, OSError):
        return re.sub(r" \(_ssl\.c:\d+\)|^_ssl\.c:\d+: ", "", error.strerror or str(error))
    return type(error).__name__


def retry_after(header: str) -> float:
    """The seconds that a Retry-After header asks for, or 0 if it is missing or unreadable."""
    try:
        # A 0, or a date that has passed by this clock, must not lead to a tight loop.
        return max(urllib3.Retry().parse_retry_after(header), 1)
    except (urllib3.exceptions.InvalidHeader, ValueError):
        return 0


def _refusal(status: int, body: bytes, header: str) -> ApiError:
    try:
        details = msgspec.json.decode(body)
    except msgspec.DecodeError:
        details = None
    wait = retry_after(header) if status == 429 or status >= 500 else 0
    return ApiError.of(status, details, wait)


def _encode(body: Any) -> bytes:
    """As Go spells it, because a JSON Patch `test` compares the encoded bytes of two strings."""
    payload = msgspec.json.encode(body)
    for character in "<>&\u2028\u2029":
        payload = payload.replace(character.encode(), b"\\u%04x" % ord(character))
    return payload


def _decode(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.DecodeError:
        raise ApiError(0, "the API server's answer is not the JSON that was expected") from None
