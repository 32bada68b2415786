"""Runs a kubeconfig's `exec` plugin as kubectl does.

Only its standard output is read. It shares our standard error, where it may print a login prompt
or a device code, and our standard input only if that is a terminal.
"""

import base64
import os
import subprocess
import threading
import time
from datetime import datetime

import msgspec

from core.base.errors import RollcallError
from core.kube import kubeconfig
from core.kube.kinds import Json, objects_in

_RENEW_EARLY_SECONDS = 10
_SHOWN_OF_CLUSTER = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "proxy-url",
    "disable-compression",
)


class _Status(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status


class Plugin:
    """Runs it at once, and again when its token is about to expire."""

    def __init__(self, config: Json, cluster: Json) -> None:
        self._config, self._cluster = config, cluster
        self._lock = threading.Lock()
        self.status = self._run()

    def token(self) -> str:
        with self._lock:
            expiry = self.status.token and self.status.expiration_timestamp
            if expiry and time.time() >= expiry.timestamp() - _RENEW_EARLY_SECONDS:
                self.status = self._run()
            return self.status.token

    def _run(self) -> _Status:
        version = self._config.get("apiVersion")
        if not (version and self._config.get("command")):
            raise RollcallError("the kubeconfig's exec plugin needs a command and an apiVersion")
        try:
            answer = msgspec.json.decode(self._output(), type=_ExecCredential)
        except msgspec.DecodeError as error:  # its message names a place, and quotes nothing
            raise self._failure(f"printed no ExecCredential: {error}") from None
        if answer.api_version != version:
            raise self._failure(f"answered with {answer.api_version}, and not with {version}")
        status = answer.status
        if not (status.token or (status.client_certificate_data and status.client_key_data)):
            raise self._failure("gave neither a token nor a certificate with its key")
        return status

    def _output(self) -> bytes:
        config, mode = self._config, self._config.get("interactiveMode")
        is_interactive = mode != "Never" and os.isatty(0)
        if mode == "Always" and not is_interactive:
            raise self._failure("has interactiveMode: Always, but standard input is no terminal")
        spec: Json = {"interactive": is_interactive}
        if config.get("provideClusterInfo"):
            spec["cluster"] = _cluster_info(self._cluster)
        request = {"apiVersion": config["apiVersion"], "kind": "ExecCredential", "spec": spec}
        variables = {one["name"]: str(one.get("value") or "") for one in objects_in(config, "env")}
        variables["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
        try:
            return subprocess.check_output(
                [config["command"], *map(str, config.get("args") or ())],
                stdin=None if is_interactive else subprocess.DEVNULL,
                env=os.environ | variables,
            )
        except FileNotFoundError:
            raise self._failure(f"is not installed. {config.get('installHint') or ''}") from None
        except OSError as error:
            raise self._failure(f"cannot be run: {error.strerror}") from None
        except subprocess.CalledProcessError as error:
            raise self._failure(f"failed with exit code {error.returncode}") from None

    def _failure(self, what: str) -> RollcallError:
        message = f"the kubeconfig's exec plugin {self._config['command']} {what}"
        return RollcallError(" ".join(message.split())[:600])


def _cluster_info(cluster: Json) -> Json:
    info = {name: cluster[name] for name in _SHOWN_OF_CLUSTER if cluster.get(name)}
    if authority := kubeconfig.content(cluster, "certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    extensions = {
        one.get("name"): one.get("extension") for one in objects_in(cluster, "extensions")
    }
    return info | {"config": extensions.get("client.authentication.k8s.io/exec")}
