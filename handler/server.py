"""Runs the app under gunicorn."""

import contextlib
import gc
import logging
import math
import os
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger
from gunicorn.workers.gthread import STOP_KEEPALIVE_LINGER, ThreadWorker

from core.base import limits
from core.base.logs import fields, log
from core.config.settings import Settings
from core.kube.api import Api
from handler.app import create_app

_SHARED_MEMORY = "/dev/shm"
# Longer than the idle time of the proxies in front, so that they are the ones to close.
_KEEP_ALIVE_SECONDS = 95
_DRAIN_SECONDS = 25
# Started as needed, so that stalled clients keep no other waiting. The app bounds the events.
_MOST_THREADS = 500
# A pool never ends a thread, and glibc lets each keep up to 240 kB of freed memory for itself. So
# the threads of one burst would go on growing for hours.
_POOL_SECONDS = 10


class _Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, app: Flask, options: dict[str, Any]) -> None:
        self._app, self._options = app, options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return self._app


def prepare(
    settings: Settings, api: Api, listener: socket.socket, threads: int, is_private: bool = False
) -> Callable[[], None]:
    """Returns a function that serves until SIGTERM. `api` must have no connection open yet."""
    app = create_app(settings, api, threads, is_private)
    host, port = listener.getsockname()[:2]
    options = {
        "bind": f"fd://{listener.fileno()}",
        # The work is waiting for the API server, so threads suffice; Knative adds replicas.
        "workers": 1,
        "worker_class": "handler.server.ImpatientWorker",
        "threads": _MOST_THREADS,
        "keepalive": _KEEP_ALIVE_SECONDS,
        "graceful_timeout": _DRAIN_SECONDS,
        "worker_tmp_dir": _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else None,
        "control_socket_disable": True,
        "logger_class": "handler.server.QuietLogger",
        "when_ready": lambda _: log.info("listening", extra=fields(host=host, port=port)),
        "worker_exit": lambda _, __: app.extensions["processor"].close(),
    }

    def serve() -> None:
        gc.freeze()  # or the first collection would go through all that was imported, and copy it
        listener.detach()  # gunicorn closes it
        _Server(app, options).run()

    return serve


class ImpatientWorker(ThreadWorker):  # type: ignore[misc]
    """Stops reading from a client that takes too long.

    gunicorn would wait for ever for the rest of a request. At a stop it would also wait for clients
    that have sent nothing, until the worker is killed with its alerts unsent.
    """

    tpool: ThreadPoolExecutor

    def init_process(self) -> None:
        self._deadlines: dict[Any, float] = {}
        self._requests: dict[Any, Any] = {}
        self._last_read_at = math.inf
        self._pool_made_at = time.monotonic()
        super().init_process()

    def enqueue_req(self, conn: Any) -> None:
        if (now := time.monotonic()) > self._pool_made_at + _POOL_SECONDS:
            self.tpool.shutdown(wait=False)  # Its threads finish their requests first.
            self.tpool, self._pool_made_at = self.get_thread_pool(), now
        super().enqueue_req(conn)

    def handle(self, conn: Any) -> Any:
        self._deadlines[conn] = time.monotonic() + limits.REQUEST_SECONDS
        try:
            return super().handle(conn)
        finally:
            self._deadlines.pop(conn, None)
            self._requests.pop(conn, None)

    def handle_request(self, req: Any, conn: Any) -> Any:
        self._requests[conn] = req
        return super().handle_request(req, conn)

    def finish_request(self, conn: Any, fs: Any) -> None:
        if not (self.alive or conn.initialized):
            _stop_reading(conn)  # or gunicorn would wait for each silent client to close, in turn
        super().finish_request(conn, fs)

    def murder_pending(self) -> None:
        """Called about once a second. A request that has arrived whole is still answered."""
        now = time.monotonic()
        if not self.alive:
            self._last_read_at = min(self._last_read_at, now + STOP_KEEPALIVE_LINGER)
            for conn in self.pending_conns:
                conn.timeout = min(conn.timeout, self._last_read_at)
        super().murder_pending()
        for conn, deadline in self._deadlines.copy().items():
            if min(deadline, self._last_read_at) < now:
                if request := self._requests.get(conn):
                    request.force_close()
                _stop_reading(conn)


def _stop_reading(conn: Any) -> None:
    with contextlib.suppress(OSError):
        conn.sock.shutdown(socket.SHUT_RD)


class QuietLogger(Logger):  # type: ignore[misc]
    """Sends gunicorn's warnings and errors to our log, in our format."""

    def setup(self, cfg: Any) -> None:
        self.loglevel = logging.WARNING
        self.error_log.setLevel(logging.WARNING)
        self.error_log.propagate = True
