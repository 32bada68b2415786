"""A stand-in for a faulty network or load balancer in front of the real API server."""

import http.client
import json
import socket
import ssl
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

SILENCE = "silence"
"""No answer, and the socket stays open."""
LOST_ANSWER = "lost answer"
"""The request takes effect, and the connection closes with no answer."""
EXPIRED = "expired"
"""For a watch: an ERROR event with code 410, inside a 200."""


@dataclass(frozen=True)
class Refusal:
    status: int
    retry_after: int = 0


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    query: dict
    headers: dict
    """With names in lower case."""
    body: bytes

    @property
    def is_watch(self):
        return "watch" in self.query

    @property
    def is_patch(self):
        return self.method == "PATCH" and "dryRun" not in self.query


class Proxy:
    """Set `rule` to a function from a Call to a fault: a Refusal, one of the above, or None.

    `on_call` hears of every Call, and `on_watch` of each watch that the API server has opened.
    """

    def __init__(self, cluster):
        self.rule = None
        self.on_call = self.on_watch = lambda call: None
        self.calls = deque(maxlen=10_000)
        self.cluster = cluster
        self.trust = ssl.create_default_context(cafile=cluster.ca_file)
        self.identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.identity.load_cert_chain(*cluster.server_cert)
        self.connections = set()
        self._server = _Server(("127.0.0.1", 0), _Connection)
        self._server.proxy = self
        self.url = f"https://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def silence(self, chosen=lambda call: True):
        """Pass nothing more over the connections whose last call is chosen. New ones work."""
        for connection in self.connections.copy():
            if connection.call and chosen(connection.call):
                connection.is_silent = True

    def cut(self):
        """Close every connection."""
        for connection in self.connections.copy():
            connection.cut()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self.cut()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def finish_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with (
            suppress(OSError, http.client.HTTPException),  # either end has gone
            self.proxy.identity.wrap_socket(request, server_side=True) as secured,
        ):
            super().finish_request(secured, client_address)


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    call = None
    is_silent = False

    def handle(self):
        self.proxy = self.server.proxy
        self.upstream = http.client.HTTPSConnection(
            "127.0.0.1", self.proxy.cluster.port, context=self.proxy.trust
        )
        self.proxy.connections.add(self)
        try:
            super().handle()
        finally:
            self.proxy.connections.discard(self)
            self.upstream.close()

    def cut(self):
        for end in filter(None, (self.connection, self.upstream.sock)):
            with suppress(OSError):
                socket.socket.shutdown(end, socket.SHUT_RDWR)  # beneath TLS, which is in use

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.call = Call(self.command, path, dict(parse_qsl(query)), headers, body)
        self.proxy.calls.append(self.call)
        self.proxy.on_call(self.call)
        rule = self.proxy.rule
        fault = SILENCE if self.is_silent else rule and rule(self.call)
        if fault == SILENCE:
            self._say_nothing()
        elif fault == EXPIRED:
            self._answer(
                200, json.dumps({"type": "ERROR", "object": _status(410)}).encode() + b"\n"
            )
        elif isinstance(fault, Refusal):
            self._answer(
                fault.status, json.dumps(_status(fault.status)).encode(), fault.retry_after
            )
        else:
            self.upstream.request(self.command, self.path, body or None, headers)
            self._relay(self.upstream.getresponse(), lose=fault == LOST_ANSWER)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _relay(self, response, lose):
        if lose:
            self.close_connection = True
        elif not (self.call.is_watch and response.status == 200):
            self._answer(response.status, response.read(), response.getheader("Retry-After"))
        else:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            self.proxy.on_watch(self.call)
            chunk = True
            while chunk:
                chunk = response.read1(65536)
                if self.is_silent:
                    self._say_nothing()
                    return
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def _answer(self, status, body, retry_after=None):
        head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\n"
        head += f"Retry-After: {retry_after}\r\n" if retry_after else ""
        self.wfile.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)

    def _say_nothing(self):
        self.upstream.close()
        self.rfile.read()  # until the client gives up
        self.close_connection = True

    def log_message(self, *_):
        pass


def _status(code):
    return {"kind": "Status", "status": "Failure", "code": code, "message": "made up by the proxy"}
