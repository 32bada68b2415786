"""Where the API server is and how to prove who we are: a kubeconfig, or a pod's service account."""

import os
import ssl
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import urllib3

from core.base.errors import RollcallError, quoted
from core.kube import proxies, tls
from core.kube.kinds import Json

if TYPE_CHECKING:
    from core.kube.kubeconfig import Context

_SERVICE_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"
_REREAD_SECONDS = 60


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: ssl.SSLContext | None
    authorization: Callable[[], str]
    namespace: str
    """Of the service account or the kubeconfig's context."""
    server_name: str | None = None
    proxy: str | None = None
    impersonation: tuple[tuple[str, str], ...] = ()
    """Headers for every request. A name may repeat."""


class NoKubeconfigError(RollcallError):
    """Nothing names a cluster. Any other error is about one that is named."""


class TokenFile:
    """A bearer token that the kubelet replaces now and then."""

    def __init__(self, path: Path, reread_seconds: float = _REREAD_SECONDS) -> None:
        self._path = path
        self._reread_seconds = reread_seconds
        self._header = ""
        self._read_at = float("-inf")

    def __call__(self) -> str:
        if time.monotonic() - self._read_at >= self._reread_seconds:
            try:
                self._header = _bearer(self._path.read_text("utf-8-sig")) or self._header
            except (OSError, UnicodeError, RollcallError) as error:
                if isinstance(error, RollcallError) and not self._header:
                    raise
                return self._header  # mid-rotation; the old one is still good
            self._read_at = time.monotonic()
        return self._header


def in_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def load(
    kubeconfig: str = "", context: str = "", as_user: str = "", as_groups: Sequence[str] = ()
) -> Credentials:
    wanted = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    # Path.expanduser raises for a user with no home, as in many images.
    names = map(Path, map(os.path.expanduser, wanted.split(os.pathsep)))
    overrides = {key: value for key, value in (("as", as_user), ("as-groups", as_groups)) if value}
    # A pipe is what `--kubeconfig <(vault read ...)` gives.
    if paths := [path for path in names if _is_file_or_pipe(path)]:
        try:
            if found := _from_kubeconfig(paths, context, overrides):
                return found
        except RollcallError:
            raise
        except Exception as error:  # a field of the wrong type can cause any error
            cause = " ".join(str(error).split())
            raise RollcallError(f"cannot use the kubeconfig {wanted}: {cause}") from None
    if in_pod() and not kubeconfig and not context:
        return _from_service_account(overrides)
    lacking = f"the kubeconfig {wanted} is empty" if paths else f"no kubeconfig at {wanted}"
    raise NoKubeconfigError(f"{lacking}; set KUBECONFIG or pass --kubeconfig")


def _is_file_or_pipe(path: Path) -> bool:
    return os.access(path, os.F_OK) and (path.is_file() or path.is_fifo())


def _from_service_account(overrides: Json) -> Credentials:
    folder = Path(os.environ.get("ROLLCALL_SERVICE_ACCOUNT_DIR") or _SERVICE_ACCOUNT_DIR)
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    token = TokenFile(folder / "token")
    if not token():
        raise RollcallError(f"no kubeconfig, and no service account token in {folder}")
    try:
        trust = tls.trusting((folder / "ca.crt").read_bytes())
        namespace = (folder / "namespace").read_text().strip()
    except OSError as error:
        raise RollcallError(f"cannot read the service account in {folder}: {error}") from None
    server = f"https://{f'[{host}]' if ':' in host else host}:{port}"
    return Credentials(server, trust, token, namespace, impersonation=_impersonation(overrides))


def _from_kubeconfig(paths: Sequence[Path], name: str, overrides: Json) -> Credentials | None:
    from core.kube import kubeconfig  # a pod has none, and starts sooner without YAML

    if (context := kubeconfig.select(paths, name)) is None:
        return None
    cluster, user = context.cluster, context.user
    server = cluster["server"].strip().rstrip("/")
    anonymous = Credentials(
        server=server,
        tls=None,
        authorization=lambda: "",
        namespace=context.namespace,
        server_name=cluster.get("tls-server-name") or None,
        proxy=proxies.for_server(server, cluster.get("proxy-url") or ""),
        impersonation=_impersonation(user | overrides),
    )
    if not server.lower().startswith("https://"):
        return anonymous  # kubectl sends no credentials in the clear either
    if context.user_name and not context.user_file:
        raise ValueError(f"it has no user {quoted(context.user_name)}")
    authority = kubeconfig.content(cluster, "certificate-authority")
    trust = tls.trusting(authority)
    if cluster.get("insecure-skip-tls-verify") is True:
        if authority:
            raise ValueError("it has both insecure-skip-tls-verify and a certificate-authority")
        trust.check_hostname, trust.verify_mode = False, ssl.CERT_NONE
    if certificate := kubeconfig.content(user, "client-certificate"):
        if not (key := kubeconfig.content(user, "client-key")):
            raise ValueError("it has a client-certificate but no client-key")
        tls.identify(trust, certificate, key)
    authorization = _written_down(user) or _from_provider(context)
    if user.get("exec") and not (authorization or certificate):
        authorization = _from_plugin(context, trust)
    return replace(anonymous, tls=trust, authorization=authorization or anonymous.authorization)


def _written_down(user: Json) -> Callable[[], str] | None:
    """A `token` beside a `tokenFile` counts only while that file gives none."""
    header = _bearer(str(user.get("token") or ""))
    if path := user.get("tokenFile"):
        from_file = TokenFile(Path(path))
        # The file is read once more only so that the error can say what is wrong with it.
        if not (from_file() or header or _bearer(Path(path).read_text("utf-8-sig"))):
            raise ValueError(f"its tokenFile {path} is empty")
        return lambda: from_file() or header
    if not header and user.get("username"):
        login = f"{user['username']}:{user.get('password') or ''}"
        header = urllib3.make_headers(basic_auth=login)["authorization"]
    return (lambda: header) if header else None


def _from_provider(context: "Context") -> Callable[[], str] | None:
    if not (context.user_file and (provider := context.user.get("auth-provider"))):
        return None
    if provider.get("name") != "oidc":
        raise ValueError(
            f"its auth-provider {quoted(provider.get('name'))} was removed from kubectl too; use "
            "an exec plugin, such as gke-gcloud-auth-plugin or kubelogin"
        )
    from core.kube import oidc

    login = oidc.Login(context, context.user_file)
    return lambda: _bearer(login.token())


def _from_plugin(context: "Context", trust: ssl.SSLContext) -> Callable[[], str]:
    from core.kube.exec_plugin import Plugin

    plugin = Plugin(context.user["exec"], context.cluster)
    if certificate := plugin.status.client_certificate_data:
        tls.identify(trust, certificate.encode(), plugin.status.client_key_data.encode())
    return lambda: _bearer(plugin.token())


def _bearer(token: str) -> str:
    token = token.strip()
    # http.client would refuse such a header with an error that quotes it.
    if not (token.isascii() and token.isprintable()):
        raise RollcallError("the bearer token has a line break or another character that none may")
    return f"Bearer {token}" if token else ""


def _impersonation(user: Json) -> tuple[tuple[str, str], ...]:
    asked = [("User", user.get("as")), ("Uid", user.get("as-uid"))]
    asked += [("Group", group) for group in user.get("as-groups") or ()]
    for key, values in (user.get("as-user-extra") or {}).items():
        asked += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    headers = [(f"Impersonate-{name}", str(value)) for name, value in asked if value]
    if headers and not user.get("as"):
        raise RollcallError("impersonating a group, a UID or an extra needs a user too; pass --as")
    for _, value in headers:
        if not value.isprintable():
            raise RollcallError(f"cannot impersonate {quoted(value)}: it has a control character")
    # http.client writes a header as Latin-1, and the API server reads it as UTF-8.
    return tuple((name, value.encode().decode("latin-1")) for name, value in headers)
