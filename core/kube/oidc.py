"""A kubeconfig's `oidc` auth-provider.

Many issuers accept a refresh token only once, and give a new one in exchange. Whoever spends it
must therefore write the new tokens back to the kubeconfig, or kubectl is logged out. So a refresh
opens the file for writing first, locks it against other Rollcall commands, and reads it again in
case one of them, or kubectl, has refreshed meanwhile.
"""

import base64
import fcntl
import sys
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus

import msgspec
import urllib3
import yaml

from core.base.errors import RollcallError, quoted
from core.kube import kubeconfig, proxies, tls
from core.kube.kinds import Json, dig, objects_in, strings_in

_RENEW_EARLY_SECONDS = 10
_TIMEOUT_SECONDS = 30


class Login:
    def __init__(self, context: kubeconfig.Context, file: Path) -> None:
        self._file, self._user = file, context.user_name
        self._token = strings_in(context.user, "auth-provider", "config").get("id-token", "")
        self._lock = threading.Lock()

    def token(self) -> str:
        with self._lock:
            if not _is_valid(self._token):
                try:
                    self._token = self._refreshed()
                except (OSError, ValueError, RollcallError) as error:
                    raise RollcallError(
                        f"the OIDC token of the kubeconfig's user {quoted(self._user)} has "
                        f"expired, and cannot be refreshed: {error}"
                    ) from None
            return self._token

    def _refreshed(self) -> str:
        with self._file.open("r+b") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            users = objects_in(kubeconfig.read(self._file), "users")
            user = next((one for one in users if str(one.get("name")) == self._user), None)
            config = strings_in(user, "user", "auth-provider", "config")
            if _is_valid(config.get("id-token", "")):
                return config["id-token"]
            tokens = _exchange(config)
            # Like kubectl, this writes in place, which keeps the file's mode, owner and links.
            text = _with_tokens(self._file.read_bytes(), self._user, tokens)
            with self._file.open("r+b") as written:
                written.write(text)
                written.truncate()
        if "id-token" not in tokens:
            raise ValueError("the issuer gave no id_token; log in again, with the scope openid")
        return tokens["id-token"]


def _is_valid(token: str) -> bool:
    """Only the expiry is read. The API server checks the rest."""
    try:
        claims = msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return time.time() + _RENEW_EARLY_SECONDS < float(dig(claims, "exp"))
    except (IndexError, TypeError, ValueError):
        return False


def _exchange(config: dict[str, str]) -> dict[str, str]:
    """Spends the refresh token, and gives the new tokens by their names in a kubeconfig."""
    for name in ("idp-issuer-url", "client-id", "refresh-token"):
        if not config.get(name):
            raise ValueError(f"it has no {name}; log in again")
    discovery = config["idp-issuer-url"].rstrip("/") + "/.well-known/openid-configuration"
    if not (endpoint := _ask(config, "GET", discovery).get("token_endpoint")):
        raise ValueError(f"{discovery} names no token_endpoint")
    client = {"client_id": config["client-id"], "client_secret": config.get("client-secret", "")}
    grant = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    # Issuers want the client's name in a header or in the form. kubectl tries them in this order.
    login = urllib3.make_headers(basic_auth=":".join(map(quote_plus, client.values())))
    for headers, form in ((login, grant), ({}, grant | {k: v for k, v in client.items() if v})):
        answer = _ask(
            config, "POST", endpoint, headers=headers, fields=form, encode_multipart=False
        )
        names = (name for name in ("id_token", "refresh_token") if answer.get(name))
        if tokens := {name.replace("_", "-"): answer[name] for name in names}:
            return tokens
    raise ValueError(f"the issuer answered {quoted(answer.get('error', 'no token'))}; log in again")


def _ask(config: Json, method: str, url: str, **request: Any) -> dict[str, str]:
    """The text fields of the answer, whatever its status."""
    trust = {"ssl_context": tls.trusting(kubeconfig.content(config, "idp-certificate-authority"))}
    # A request is not repeated, since the first may have spent the refresh token.
    redirects = urllib3.Retry(connect=0, read=0, other=0, redirect=5)
    try:
        with proxies.manager(proxies.for_server(url), **trust) as pool:
            answer = pool.request(
                method, url, retries=redirects, timeout=_TIMEOUT_SECONDS, **request
            )
        return strings_in(answer.json())
    except urllib3.exceptions.HTTPError as error:
        cause = getattr(error, "reason", error)
        raise ValueError(f"cannot reach {url}: {cause}") from None
    except ValueError:
        return {"error": f"status {answer.status}"}


def _with_tokens(text: bytes, user: str, tokens: dict[str, str]) -> bytes:
    """Edits the YAML's nodes, so that every other value keeps its spelling and its quotes."""

    def child(node: Any, key: str) -> Any:
        return next(value for name, value in node.value if name.value == key)

    def string(value: str) -> yaml.ScalarNode:
        return yaml.ScalarNode("tag:yaml.org,2002:str", value, style='"')

    root: Any = yaml.compose(text, yaml.SafeLoader)
    entry = next(one for one in child(root, "users").value if child(one, "name").value == user)
    config = child(child(child(entry, "user"), "auth-provider"), "config")
    config.value = [pair for pair in config.value if pair[0].value not in tokens]
    config.value += [(string(name), string(value)) for name, value in tokens.items()]
    written: str = yaml.serialize(root, width=sys.maxsize, allow_unicode=True)
    return written.encode()
