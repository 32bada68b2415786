"""A stand-in for a chat webhook or an event sink, which records what it is sent."""

import json
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.waiting import wait_for


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict
    """With names in lower case."""
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def event(self):
        """It as a CloudEvent in either mode: the attributes, and "data"."""
        if "cloudevents+json" in self.headers.get("content-type", ""):
            return self.json
        attributes = {k[3:]: value for k, value in self.headers.items() if k.startswith("ce-")}
        return {**attributes, "data": self.json if self.body else None}


class Receiver:
    """Set `answer` to a status, or to a function from a Request to one, which may block.

    In place of a status, (status, headers, body) gives a whole answer. With `cert`, such as
    `cluster.server_cert`, it speaks HTTPS.
    """

    def __init__(self, answer=204, *, cert=None):
        self.answer = answer
        self.requests = []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.receiver = self
        if cert:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*cert)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if cert else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def events(self):
        return [request.event for request in self.requests.copy()]

    def wait_requests(self, count=1):
        """Wait for at least that many, and return all."""
        wait_for(lambda: len(self.requests) >= count, f"request {count} at the receiver")
        return self.requests.copy()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server.receiver
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, body)
        receiver.requests.append(request)
        answer = receiver.answer(request) if callable(receiver.answer) else receiver.answer
        status, headers, body = (answer, {}, b"") if isinstance(answer, int) else answer
        with suppress(ConnectionError, ssl.SSLError):  # the sender gave up
            self.send_response(status)
            for name, value in {**headers, "Content-Length": str(len(body))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass
