"""Which proxy kubectl would use for a server, and how to go through one."""

import contextlib
import ipaddress
import os
from typing import Any
from urllib.parse import unquote
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import urllib3
from urllib3.util import Url, parse_url

from core.base.errors import RollcallError

_PORTS = {"http": 80, "https": 443}


def for_server(server: str, proxy_url: str = "") -> str | None:
    """The kubeconfig's `proxy-url`, else the environment's proxy by the rules of Go."""
    target = parse_url(server)
    origin = "the kubeconfig's proxy-url"
    if not proxy_url:
        origin = "HTTPS_PROXY" if target.scheme == "https" else "HTTP_PROXY"
        proxy_url = _variable(origin)
        if not proxy_url or _is_direct(target):
            return None
    proxy_url = proxy_url if "://" in proxy_url else f"http://{proxy_url}"
    scheme = proxy_url.partition("://")[0].lower()
    if scheme.startswith("socks"):
        raise RollcallError(
            f"{origin} is a SOCKS proxy, which Rollcall cannot use; "
            "name an HTTP proxy, or forward a port to the API server"
        )
    if scheme not in _PORTS:
        raise RollcallError(f"{origin} must begin with http:// or https://")
    return proxy_url


def manager(proxy: str | None, **options: Any) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(**options)
    # urllib3 does not send the login that a proxy's URL holds unless it is told to.
    login = parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=unquote(login)) if login else None
    return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)


def _variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.lower(), "")).strip()


def _is_direct(target: Url) -> bool:
    """urllib matches names, and addresses with a port. It knows no CIDR blocks and no `*.`."""
    exempt = f"{_variable('NO_PROXY').replace('*.', '.')},localhost,127.0.0.0/8,::1"
    entries = [entry.strip() for entry in exempt.split(",")]
    for entry in entries:
        with contextlib.suppress(ValueError):
            address = ipaddress.ip_address((target.host or "").strip("[]"))
            if address in ipaddress.ip_network(entry, strict=False):
                return True
    place = f"{target.host}:{target.port or _PORTS.get(target.scheme or 'http')}"
    return "*" in entries or bool(proxy_bypass_environment(place, {"no": exempt}))
