"""Runs a command in a container, through the API server.

This uses the WebSocket library that the `kubernetes` package does. That package would need a second
copy of the credentials, keeps all that a command prints, and takes 0.4 s to import.
"""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote, urlencode

import msgspec
import urllib3
import websocket

from core.kube import kinds
from core.kube.api import Api, ApiError, network_cause
from core.kube.kinds import dig, objects_in

# The first byte of each message says which stream it belongs to.
_PROTOCOL = "v4.channel.k8s.io"
_STDOUT, _STATUS = b"\x01", b"\x03"


class Ran(NamedTuple):
    exit_code: int | None
    """None if the runtime could not start it."""
    output: bytes


def run(
    api: Api,
    pod: tuple[str, str],
    container: str,
    command: Sequence[str],
    deadline: float,
    most_bytes: int = 0,
) -> Ran:
    """`pod` is a namespace and a name. Keeps the first `most_bytes` of the standard output.

    Raises ApiError if it was not started, and TimeoutError at `deadline`, a monotonic time.
    """
    asked = {"container": container, "command": command, "stdout": "true", "stderr": "true"}
    path = f"{kinds.PODS.path(*pod)}/exec?{urlencode(asked, doseq=True)}"
    connection, output = _connect(api, path, _left(deadline)), bytearray()
    try:
        while True:
            connection.settimeout(_left(deadline))
            opcode, message = connection.recv_data()
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                raise ApiError(0, "the connection to the container closed early")
            if message[:1] == _STDOUT:
                output += message[1 : 1 + most_bytes - len(output)]
            elif message[:1] == _STATUS and message[1:]:
                return Ran(_exit_code(message[1:]), bytes(output))
    except websocket.WebSocketTimeoutException:
        raise TimeoutError from None
    except (websocket.WebSocketException, ConnectionError) as error:
        raise ApiError(
            0, f"the connection to the container broke: {network_cause(error)}"
        ) from None
    finally:
        connection.shutdown()  # type: ignore[no-untyped-call]


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


def _connect(api: Api, path: str, seconds: float) -> websocket.WebSocket:
    found = api.credentials
    options: dict[str, Any] = {"http_no_proxy": ["*"]}
    if found.proxy:
        proxy = urllib3.util.parse_url(found.proxy)
        login = tuple(map(unquote, proxy.auth.split(":", 1))) if proxy.auth else None
        options = {"http_proxy_host": proxy.host, "http_proxy_port": proxy.port}
        options["http_proxy_auth"] = login
    if found.tls:
        host = found.server_name or (urllib3.util.parse_url(found.server).host or "").strip("[]")
        options["sslopt"] = {"context": found.tls, "server_hostname": host}
    try:
        return websocket.create_connection(
            f"ws{found.server.removeprefix('http').rstrip('/')}{path}",
            timeout=seconds,
            header=[f"{name}: {value}" for name, value in api.identified({}).items()],
            subprotocols=[_PROTOCOL],
            suppress_origin=True,
            redirect_limit=0,
            **options,
        )
    except websocket.WebSocketBadStatusException as error:
        raise ApiError(error.status_code, f"the API server answered {error.status_code}") from None
    except (websocket.WebSocketException, OSError) as error:
        raise ApiError(0, f"cannot reach the API server: {network_cause(error)}") from None


def _exit_code(text: bytes) -> int | None:
    try:
        status = msgspec.json.decode(text)
    except msgspec.DecodeError:
        return None
    if dig(status, "status") == "Success":
        return 0
    causes = objects_in(status, "details", "causes")
    code = next((str(one.get("message")) for one in causes if one.get("reason") == "ExitCode"), "")
    return int(code) if code.isdecimal() else None
