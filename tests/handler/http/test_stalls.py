"""Clients that stop halfway, or send much at once, keep no other from being answered."""

import contextlib
import io
import socket
import subprocess
import sys
import time

import pytest

from core.base import limits
from handler.http import bodies
from handler.http.bodies import Bodies
from handler.http.parsing import RefusedError
from tests.support.waiting import TIMEOUT

HEAD = (
    b"POST / HTTP/1.1\r\nHost: handler\r\nce-specversion: 1.0\r\nce-id: 1\r\nce-source: tests\r\n"
    b"ce-type: dev.rollcall.secret.updated\r\nce-subject: elsewhere/a\r\n"
)
HALVES = {
    "headers": HEAD,
    "body": HEAD + b"Content-Length: 100\r\n\r\n",
    "chunk": HEAD + b"Transfer-Encoding: chunked\r\n\r\n64\r\n{",
}
HANDLER = """
import socket, sys
from core.base import limits
from core.config.settings import Settings
from core.kube.api import Api
from gunicorn.workers import gthread
from handler import server

{changes}
settings = Settings(kubeconfig=sys.argv[1], namespaces=("none",))
server.prepare(settings, Api.connect(settings), socket.socket(fileno=int(sys.argv[2])), 16)()
"""


def stall(stack, port, half):
    client = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=45))
    client.sendall(half)
    return client


def test_probes_and_events_are_answered_beside_stalled_clients(open_handler):
    with contextlib.ExitStack() as stack:
        stalled = [stall(stack, open_handler.port, half) for half in [*HALVES.values()] * 20]

        assert open_handler.request("GET", "/healthz").status == 200
        assert open_handler.post("dev.rollcall.secret.updated", "elsewhere/a").status == 204

        for client in stalled:  # none was given up to make room
            client.setblocking(False)
            with pytest.raises(BlockingIOError):
                client.recv(1)


def serve(stack, cluster, changes):
    """A handler with some of its times changed, and its port."""
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    number = listener.fileno()
    command = [sys.executable, "-c", HANDLER.format(changes=changes), cluster.kubeconfig]
    handler = stack.enter_context(subprocess.Popen([*command, str(number)], pass_fds=[number]))
    stack.callback(handler.terminate)
    return handler, listener.getsockname()[1]


def test_no_silent_or_stalled_client_holds_the_stop(cluster):
    for_ever = "limits.REQUEST_SECONDS = server._DRAIN_SECONDS = server._KEEP_ALIVE_SECONDS = 600"
    with contextlib.ExitStack() as stack:
        # gunicorn waits that long for a first byte in a thread, and then in its main loop.
        handler, port = serve(
            stack, cluster, f"{for_ever}\ngthread.DEFAULT_WORKER_DATA_TIMEOUT = 1"
        )

        def connect_all():
            for half in [b""] * 30 + [*HALVES.values()]:
                stall(stack, port, half)
            assert stall(stack, port, HEAD + b"\r\n").recv(12) == b"HTTP/1.1 204"

        connect_all()
        time.sleep(1.5)  # nothing outside the handler shows that it has moved them to its loop
        connect_all()
        handler.terminate()

        assert handler.wait(TIMEOUT) == 0


def test_a_stalled_client_is_given_up_and_its_event_not_acted_on(cluster):
    with contextlib.ExitStack() as stack:
        _, port = serve(stack, cluster, "limits.REQUEST_SECONDS = 0.2")
        stalled = {name: stall(stack, port, half) for name, half in HALVES.items()}

        answers = {name: client.makefile("rb").read()[:12] for name, client in stalled.items()}

    assert answers == {"headers": b"", "body": b"HTTP/1.1 408", "chunk": b"HTTP/1.1 408"}


@pytest.mark.parametrize("chunked", [False, True])
def test_large_bodies_take_turns_and_small_ones_never_wait(monkeypatch, chunked):
    monkeypatch.setattr(bodies, "_PATIENCE_SECONDS", 0)
    reader, large = Bodies(), b" " * limits.BODY_BYTES

    def read(body, held):
        return reader.read(io.BytesIO(body), None if chunked else len(body), held)

    with contextlib.ExitStack() as held:
        assert read(large, held) == large
        with pytest.raises(RefusedError, match=str(limits.LARGE_BODIES_BYTES)) as refusal:
            read(large, held)
        assert refusal.value.status == 429
        assert read(b"{}", held) == b"{}"
    with contextlib.ExitStack() as held:
        assert read(large, held) == large
