"""The Flask app. The one place where outcomes and errors become HTTP answers."""

import contextlib
import json
import math
import re
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from flask import Flask, Response, g, request
from werkzeug.exceptions import ClientDisconnected, HTTPException, RequestEntityTooLarge

from core.base import limits, values
from core.base.errors import RollcallError, quoted
from core.base.logs import fields, log
from core.base.turns import Turns
from core.cloudevents import served_cluster
from core.cloudevents.signatures import Signed
from core.config.settings import Settings
from core.kube.api import Api
from handler.http.auth import Gate
from handler.http.bodies import Bodies
from handler.http.parsing import RefusedError
from handler.http.receive import Task, receive
from handler.http.trust import Trust, Verifier
from handler.process import Processor
from handler.report import answers
from handler.report.result import Result

if TYPE_CHECKING:
    from handler.report.metrics import Metrics

_JSON = "application/json"
# An event that waits here takes one of the places that Knative gives the pod.
_TURN_SECONDS = 2


def create_app(settings: Settings, api: Api, threads: int = 16, is_private: bool = False) -> Flask:
    """`threads` is how many events are handled at once. One namespace gets half of that.

    `is_private` says that only its own user can reach the app, so every answer is in full.
    """
    app = Flask(__name__, static_folder=None)
    # One more, because a chunked body is cut off at this length and not refused.
    app.config["MAX_CONTENT_LENGTH"] = limits.BODY_BYTES + 1
    bodies, turns = Bodies(), Turns(threads, per_namespace=math.ceil(threads / 2))
    processor = app.extensions["processor"] = Processor(api, settings)
    gate = Gate(api, settings) if settings.audience else None
    verifier = Verifier(processor.keyring.for_signature, settings.dry_run)
    trust_in = (lambda *_: Trust.SENDER) if gate else verifier.trust_in
    metrics = _LazyMetrics()

    @app.post("/")
    def event() -> Response:
        g.started, g.results, g.in_full = time.monotonic(), [], is_private
        if gate:
            headers = request.headers  # the API server's proxy removes Authorization
            gate.admit(headers.get("Rollcall-Authorization") or headers.get("Authorization", ""))
            g.in_full = True
        dry_run, report, sealed = _switch("dry-run"), _switch("report"), _switch("sealed")
        with contextlib.ExitStack() as held:
            task = _task(bodies, held, settings, trust_in)
            g.in_full |= task.trust == Trust.SENDER
            log.debug("event received", extra=fields(type=task.type, id=task.id))
            # Only the exporter is sure to send its event again.
            turn = turns.take(task.namespace, _TURN_SECONDS if task.is_conditional else math.inf)
            if turn is None:
                raise RefusedError(429, f"the handler is busy with the namespace {task.namespace}")
            held.callback(turns.give_back, turn)
            read_only = dry_run or task.dry_run or settings.dry_run
            results = processor.process(task, read_only)
        g.results = [] if read_only else results
        if not (report or dry_run):
            return _answer(results)
        body = {"dryRun": read_only} | answers.report(task, results, g.in_full)
        if sealed and not g.in_full:
            body["sealed"] = answers.sealed(results)
        return Response(json.dumps(body, indent=2) + "\n", mimetype=_JSON)

    @app.get("/healthz")
    @app.get("/readyz")
    def probe() -> Response:
        # Ready without asking the API server: a 503 for the event says more than a cold pod.
        cluster = {served_cluster.HEADER: served_cluster.id_of(api.server)}
        return Response("ok\n", mimetype="text/plain", headers=cluster)

    @app.get("/metrics")
    def scrape() -> Response:
        return Response(metrics.get().text(), content_type=metrics.get().content_type)

    @app.after_request
    def count(response: Response) -> Response:
        if "started" in g:
            metrics.get().count(response.status_code, time.monotonic() - g.started, g.results)
        return response

    app.register_error_handler(Exception, _refuse)
    return app


class _LazyMetrics:
    """Imported after the first event's work is done, which shortens every cold start."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._metrics: Metrics | None = None

    def get(self) -> "Metrics":
        with self._lock:
            if self._metrics is None:
                from handler.report.metrics import Metrics

                self._metrics = Metrics()
            return self._metrics


def _task(
    bodies: Bodies,
    held: contextlib.ExitStack,
    settings: Settings,
    trust_in: Callable[[Signed, str], Trust],
) -> Task:
    body = bodies.read(request.stream, request.content_length, held)
    headers = {name.lower(): value for name, value in request.headers}
    task = receive(headers, body, settings, trust_in)
    if not task.hints:
        held.close()  # nothing else keeps any of the body
    return task


def _switch(name: str) -> bool:
    """A mistyped dry run must not go ahead as a real one."""
    if not request.query_string:
        return False
    for given in request.args:
        if given != name and re.sub("[-_]", "", given.lower()) == name.replace("-", ""):
            raise RefusedError(400, f"the parameter {quoted(given)} is spelled {name}")
    text = request.args.get(name, "false") or "true"
    if (value := values.go_bool(text)) is None:
        raise RefusedError(400, f"{name} must be true or false, not {quoted(text)}")
    return value


def _answer(results: list[Result]) -> Response:
    failed = [result for result in results if result.decision.action == "failed"]
    if not failed:
        # Any body at all would be taken for a reply, or for a failure, by a Broker.
        response = Response(status=204)
        del response.headers["Content-Type"]
        return response
    response = _error(503, answers.failure(failed, g.in_full))
    if wait := max(result.retry_after for result in failed):
        response.headers["Retry-After"] = str(math.ceil(wait))
    return response


def _refuse(error: Exception) -> Response:
    if isinstance(error, RefusedError):
        log.info("event refused", extra=fields(status=error.status, reason=str(error)))
        response = _error(error.status, str(error))
        if error.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        if error.status == 429:
            response.headers["Retry-After"] = str(_TURN_SECONDS)
        return response
    if isinstance(error, RequestEntityTooLarge):
        return _error(413, f"the limit for a body is {limits.BODY_BYTES} bytes")
    if isinstance(error, ClientDisconnected):
        return _error(408, f"the body stopped short; the limit is {limits.REQUEST_SECONDS} s")
    if isinstance(error, HTTPException):
        return _error(error.code or 400, f"{error.name}: events go to POST /")
    if isinstance(error, RollcallError):
        log.error("%s", error)
        nameless = f"the event could not be handled; {answers.SEE_THE_LOG}"
        return _error(503, str(error) if g.get("in_full") else nameless)
    log.exception("unexpected error")
    return _error(500, "unexpected error; see the handler's log")


def _error(status: int, message: str) -> Response:
    message = message[: limits.ERROR_BYTES]
    while len(body := json.dumps({"error": message}) + "\n") > limits.ERROR_BYTES:
        message = message[:-16]
    return Response(body, status, mimetype=_JSON)
