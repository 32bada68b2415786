"""Real etcd, kube-apiserver and kube-controller-manager, on loopback, in a temporary folder."""

import base64
import json
import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import urllib3

from core.base.errors import RollcallError
from rollcall.local import binaries
from rollcall.local.credentials import write_credentials
from rollcall.local.process import LOOPBACK, Process, free_port

CONTROLLERS = (
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "garbagecollector",
    "job",
    "namespace",
    "replicaset",
    "serviceaccount",
    "statefulset",
)

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver", "controller-manager"]},
        {"level": "Metadata"},
    ],
}


class ApiError(RollcallError):
    def __init__(self, request: str, status: int, message: str) -> None:
        super().__init__(f"{request}: {status} {message}")
        self.status = status


class ControlPlane:
    """A context manager. RBAC is on. There is no scheduler or kubelet, so pods stay Pending.

    With `audit`, `audit_log` gets a JSON line for each request that is not Kubernetes' own.
    """

    directory: Path
    apiserver: Process

    def __init__(
        self,
        *,
        controller_manager: bool = True,
        audit: bool = False,
        apiserver_args: Sequence[str] = (),
    ) -> None:
        self.port = free_port()
        self.url = f"https://{LOOPBACK}:{self.port}"
        self.token = secrets.token_urlsafe()
        self._with_controllers = controller_manager
        self._audit = audit
        self._apiserver_args = apiserver_args
        self._cleanup = ExitStack()

    @property
    def kubeconfig(self) -> Path:
        """An administrator's kubeconfig."""
        return self.directory / "admin.kubeconfig"

    @property
    def ca_file(self) -> Path:
        return self.directory / "ca.crt"

    @property
    def audit_log(self) -> Path:
        return self.directory / "audit.log"

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def stop_apiserver(self) -> None:
        self.apiserver.kill()
        self.http.clear()

    def start_apiserver(self) -> None:
        """Start it on the same port and data, and wait until it is ready."""
        self.apiserver.start()
        self.apiserver.wait_until(self._ready)

    def restart_apiserver(self) -> None:
        self.stop_apiserver()
        self.start_apiserver()

    def request(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Any:
        """Call the API as the administrator and return the decoded answer."""
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self.http.request(
            method,
            self.url + path,
            body=None if body is None else json.dumps(body).encode(),
            headers={**self.http.headers, "Content-Type": content_type, **(headers or {})},
        )
        is_json = "json" in response.headers.get("Content-Type", "")
        answer = response.json() if is_json else response.data.decode(errors="replace")
        if response.status >= 400:
            message = answer.get("message", "") if isinstance(answer, dict) else answer
            raise ApiError(f"{method} {path}", response.status, message)
        return answer

    def kubectl(self, *args: str | Path, stdin: str = "") -> str:
        """Run kubectl as the administrator and return its output."""
        done = subprocess.run(
            [binaries.find("kubectl"), *args],
            input=stdin,
            env=self.environment(),
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise RollcallError(f"kubectl failed: {done.stderr.strip()}")
        return done.stdout

    def environment(self) -> dict[str, str]:
        """Variables for a child that must know this cluster, and nothing of the user's own."""
        inherited = ("PATH", "LANG", "LC_ALL", "TMPDIR", "LD_LIBRARY_PATH")
        return {
            **{name: os.environ[name] for name in inherited if name in os.environ},
            "HOME": str(self.directory),
            "KUBECONFIG": str(self.kubeconfig),
        }

    def write_kubeconfig(
        self, path: Path, token: str, *, server: str | None = None, namespace: str = "default"
    ) -> Path:
        cluster = {
            "server": server or self.url,
            "certificate-authority-data": base64.b64encode(self.ca_file.read_bytes()).decode(),
        }
        context = {"cluster": "local", "user": "local", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": context}],
            "current-context": "local",
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path

    def _start(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="rollcall-"))
        self._cleanup.callback(shutil.rmtree, self.directory, ignore_errors=True)
        write_credentials(self.directory)
        self.write_kubeconfig(self.kubeconfig, self.token)
        controller_token = secrets.token_urlsafe()
        (self.directory / "tokens.csv").write_text(
            f"{self.token},admin,admin,system:masters\n"
            f"{controller_token},controller-manager,controller-manager,system:masters\n"
        )
        self.http = urllib3.PoolManager(
            ca_certs=str(self.ca_file),
            headers={"Authorization": f"Bearer {self.token}"},
            maxsize=32,
            retries=False,
            timeout=60,
        )
        self._cleanup.callback(self.http.clear)

        etcd_url = self._start_etcd()
        self.apiserver = self._process("kube-apiserver", self._apiserver_flags(etcd_url))
        self.start_apiserver()
        if self._with_controllers:
            self._start_controllers(controller_token)

    def _process(self, program: str, flags: Sequence[str]) -> Process:
        command = [str(binaries.find(program)), *flags]
        process = Process(program, command, self.directory / f"{program}.log", self.environment())
        self._cleanup.callback(process.kill)
        return process

    def _start_etcd(self) -> str:
        url, peer_url = (f"http://{LOOPBACK}:{free_port()}" for _ in range(2))
        flags = [
            "--data-dir=etcd",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--unsafe-no-fsync",
            f"--quota-backend-bytes={8 * 2**30}",
            # A lone member waits out an election before it serves. Faster ticks cost idle CPU.
            "--heartbeat-interval=100",
            "--election-timeout=500",
            "--backend-batch-interval=2s",
        ]
        etcd = self._process("etcd", flags)
        etcd.start()
        etcd.wait_until(lambda: answers_ok(f"{url}/health"))
        return url

    def _apiserver_flags(self, etcd_url: str) -> list[str]:
        flags = [
            f"--etcd-servers={etcd_url}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            "--endpoint-reconciler-type=none",  # the default refuses a loopback address
            f"--secure-port={self.port}",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.96.0.0/16",
        ]
        if self._audit:
            (self.directory / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))
            flags += [
                "--audit-policy-file=audit-policy.json",
                f"--audit-log-path={self.audit_log}",
                "--audit-log-maxsize=100000",  # megabytes; a rotation would lose its readers
            ]
        return [*flags, *self._apiserver_args]

    def _start_controllers(self, token: str) -> None:
        kubeconfig = self.write_kubeconfig(self.directory / "controllers.kubeconfig", token)
        flags = [
            f"--kubeconfig={kubeconfig}",
            f"--controllers={','.join(CONTROLLERS)}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        ]
        manager = self._process("kube-controller-manager", flags)
        manager.start()
        manager.wait_until(lambda: self._has("/api/v1/namespaces/default/serviceaccounts/default"))

    def _ready(self) -> bool:
        return self._has("/readyz") and self._has("/api/v1/namespaces/default")

    def _has(self, path: str) -> bool:
        try:
            self.request("GET", path)
        except (ApiError, urllib3.exceptions.HTTPError):
            return False
        return True


def answers_ok(url: str) -> bool:
    try:
        return urllib3.request("GET", url, retries=False, timeout=5).status == 200
    except urllib3.exceptions.HTTPError:
        return False
