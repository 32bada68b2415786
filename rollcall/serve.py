"""The commands that keep running: `handler`, `exporter` and `run`."""

import ipaddress
import os
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any

import click

from core.base import logs, memory
from core.base.errors import RollcallError
from core.base.logs import log
from core.config.settings import Settings
from core.kube import credentials
from core.kube.api import Api, ApiError
from rollcall import flags
from rollcall.flag_values import url


class _Port(click.Option):
    def value_from_envvar(self, ctx: click.Context) -> Any:
        # A Service named `rollcall` makes Kubernetes set ROLLCALL_PORT to tcp://its-address.
        names = [self.envvar] if isinstance(self.envvar, str) else self.envvar or ()
        texts = (os.environ.get(name, "") for name in names)
        return next((text for text in texts if text and "://" not in text), None)


_NO_SINK = "there is nowhere to send events: pass --sink or set K_SINK"
_PORTS = click.IntRange(0, 65535)
_host = click.option(
    "--host", envvar="ROLLCALL_HOST", help="Address to listen on (loopback; in a pod, all)."
)
_port = click.option(
    "--port", cls=_Port, type=_PORTS, default=8080, envvar=["ROLLCALL_PORT", "PORT"],
    metavar="PORT", help="For events ($PORT, else 8080).",
)  # fmt: skip
_metrics_port = click.option(
    "--metrics-port", cls=_Port, type=_PORTS, default=9090, envvar="ROLLCALL_METRICS_PORT",
    metavar="PORT", help="For /metrics, /live and /readyz (9090).",
)  # fmt: skip
_threads = click.option(
    "--threads", type=click.IntRange(1, 256), default=16, envvar="ROLLCALL_THREADS",
    metavar="N", help="Events handled at once (16).",
)  # fmt: skip


@click.command(cls=flags.Command)
@_host
@_port
@_threads
@click.pass_context
def handler(ctx: click.Context, host: str | None, port: int, threads: int) -> None:
    """Receive CloudEvents and restart workloads."""
    settings = _start(ctx, "handler")
    listener = _listen(host, port)
    from handler import server

    if not credentials.in_pod():  # there, each request saved shortens the cold start
        _check_reachable(Api.connect(settings))
    server.prepare(settings, Api.connect(settings), listener, threads)()


@click.command(cls=flags.Command)
@click.option(
    "--sink", envvar=["ROLLCALL_SINK", "K_SINK"], metavar="URL", help="Where events go (K_SINK)."
)
@_host
@_metrics_port
@click.pass_context
def exporter(ctx: click.Context, sink: str | None, host: str | None, metrics_port: int) -> None:
    """Watch the cluster and send CloudEvents."""
    settings = _start(ctx, "exporter")
    if not sink:
        if not credentials.in_pod():
            raise RollcallError(_NO_SINK)
        _wait_to_be_replaced(_listen(host, metrics_port))
        return
    try:
        sink = url([sink])
    except ValueError as error:
        raise RollcallError(f"--sink or K_SINK: {error}") from None
    api = Api.connect(settings)
    _check_reachable(api)
    _export(ctx, settings, api, sink, _listen(host, metrics_port), _stop_on_signals())


@click.command(cls=flags.Command)
@_host
@_port
@_metrics_port
@_threads
@click.pass_context
def run(ctx: click.Context, host: str | None, port: int, metrics_port: int, threads: int) -> None:
    """Run exporter and handler together, with no Knative."""
    settings = _start(ctx, "exporter")
    api = Api.connect(settings)
    _check_reachable(api)
    if settings.audience and not os.access(settings.token_file, os.R_OK):
        raise RollcallError("with --audience, the exporter needs a token in --token-file")
    events, probes = _listen(host, port), _listen(host, metrics_port)
    address, port = events.getsockname()[:2]
    # In a pod, a sidecar's proxy can bring anyone's request to loopback.
    is_private = ipaddress.ip_address(address).is_loopback and not credentials.in_pod()
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    sink = f"http://{f'[{address}]' if ':' in address else address}:{port}/"
    from handler import server

    serve = server.prepare(settings, Api.connect(settings), events, threads, is_private)
    child, lifeline = _fork(serve, settings, unneeded=probes)
    events.close()
    stop = _stop_on_signals()

    def wait_for_child() -> None:
        os.waitpid(child, 0)
        stop.set()

    ended = threading.Thread(target=wait_for_child, daemon=True)
    ended.start()
    try:
        _export(ctx, settings, api, sink, probes, stop)
        if not stop.signalled:
            raise RollcallError("the handler has stopped")
    finally:
        os.close(lifeline)
        ended.join()


class _Stop(threading.Event):
    signalled = False


def _stop_on_signals() -> _Stop:
    stop = _Stop()

    def on_signal(*_: object) -> None:
        stop.signalled = True
        threading.Thread(target=stop.set).start()  # the interrupted code may hold its lock

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, on_signal)
    return stop


def _start(ctx: click.Context, component: str) -> Settings:
    memory.tune_malloc()
    memory.collect_less_often()
    given = flags.given(ctx)
    settings = flags.settings_from(given)
    logs.configure(component, settings.log_level, settings.log_format)
    for remark in flags.remarks(given, settings):
        log.warning("%s", remark)
    return settings


def _export(
    ctx: click.Context,
    settings: Settings,
    api: Api,
    sink: str,
    listener: socket.socket,
    stop: _Stop,
) -> None:
    from exporter import main

    main.run(settings, api, sink, listener, stop, flags.published(flags.given(ctx)))


def _wait_to_be_replaced(listener: socket.socket) -> None:
    """A SinkBinding sets K_SINK in a new pod, once its Broker is ready."""
    from exporter import probes

    stop = _stop_on_signals()
    why = f"{_NO_SINK}. Under Knative, this pod is replaced once the Broker is ready"
    not_ready = (503, f"{why}\n".encode())
    probes.serve(listener, {"/live": lambda: (200, b"alive"), "/readyz": lambda: not_ready})
    log.warning("waiting, since %s", why)
    stop.wait()


def _listen(host: str | None, port: int) -> socket.socket:
    try:
        if not host and credentials.in_pod() and socket.has_dualstack_ipv6():
            return socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
        host = host or ("0.0.0.0" if credentials.in_pod() else "127.0.0.1")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise RollcallError(f"cannot listen on {host or '::'} port {port}: {cause}") from None


def _check_reachable(api: Api) -> None:
    """A server that is there but busy is waited for later."""
    try:
        api.request("GET", "/version", patience=0)
    except ApiError as error:
        if error.status in (0, 401):
            raise


def _fork(
    serve: Callable[[], None], settings: Settings, unneeded: socket.socket
) -> tuple[int, int]:
    """Returns the child and a pipe. It stops when that closes, however the parent ends."""
    from_parent, to_child = os.pipe()
    if child := os.fork():
        os.close(from_parent)
        return child, to_child
    try:
        os.close(to_child)
        unneeded.close()
        os.setsid()  # Ctrl-C reaches the parent alone, which stops sending first
        logs.configure("handler", settings.log_level, settings.log_format)
        threading.Thread(target=_stop_at_end_of, args=(from_parent,), daemon=True).start()
        serve()
    except SystemExit as done:
        os._exit(done.code if isinstance(done.code, int) else 0)
    except BaseException:
        log.exception("the handler failed")
    os._exit(1)


def _stop_at_end_of(pipe: int) -> None:
    os.read(pipe, 1)
    os.kill(os.getpid(), signal.SIGTERM)


for _command in (handler, exporter, run):
    flags.add_to(_command)
