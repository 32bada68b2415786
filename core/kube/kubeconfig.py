"""Merges kubeconfig files as kubectl does, and picks one context from them.

The `kubernetes` package is not used for this. It adds 240 ms and 15 MB to every command, and it
differs from kubectl where that does harm: the last file's context wins, a failed exec plugin means
an anonymous user, a plugin's prompt is swallowed, and an OIDC issuer's certificate goes unchecked.
"""

import base64
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from core.base.errors import RollcallError, quoted
from core.kube.kinds import Json

_SECTIONS = ("cluster", "context", "user")
_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Context:
    cluster: Json
    user: Json
    namespace: str
    user_name: str
    user_file: Path | None
    """The file that defines the user, if any does."""


def select(paths: Sequence[Path], name: str) -> Context | None:
    """The first file that names a context, cluster or user, or sets the current one, wins.

    None if every file is empty.
    """
    named: dict[tuple[str, str], Json] = {}
    files: dict[tuple[str, str], Path] = {}
    for path in paths:
        config = read(path)
        name = name or str(config.get("current-context") or "")
        for section in _SECTIONS:
            for item in config.get(f"{section}s") or ():
                key = (section, str(item["name"]))
                named.setdefault(key, _anchored(item.get(section) or {}, path.absolute().parent))
                files.setdefault(key, path)
    if not named and not name:
        return None
    if not name:
        raise ValueError("it has no current-context; pass --context")
    if (context := named.get(("context", name))) is None:
        raise ValueError(f"it has no context {quoted(name)}")
    cluster = named.get(("cluster", str(context.get("cluster"))), {})
    if not cluster.get("server"):
        raise ValueError(f"it has no server for the context {quoted(name)}")
    user_name = str(context.get("user") or "")
    return Context(
        cluster=cluster,
        user=named.get(("user", user_name), {}),
        namespace=str(context.get("namespace") or "default"),
        user_name=user_name,
        user_file=files.get(("user", user_name)),
    )


def content(entry: Json, field: str) -> bytes:
    """A certificate or key that is embedded as `field-data`, or is in the file named by `field`."""
    if data := entry.get(f"{field}-data"):
        return base64.b64decode(data)
    if not entry.get(field):
        return b""
    # An empty file must not be taken for an absent setting, which would trust the system's roots.
    if found := Path(entry[field]).read_bytes():
        return found
    raise ValueError(f"its {field} {entry[field]} is empty")


def read(path: Path) -> Json:
    try:
        config = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}
    except yaml.YAMLError as error:
        # The parser's message would quote the file, credentials included.
        mark = getattr(error, "problem_mark", None)
        cause = "it is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")
        raise RollcallError(f"cannot use the kubeconfig {path}: {cause}") from None
    if not isinstance(config, dict):
        raise RollcallError(f"cannot use the kubeconfig {path}: it is not a YAML mapping")
    return config


def _anchored(entry: Json, folder: Path) -> Json:
    """Paths are relative to the file that holds them. A bare command is looked up in PATH."""
    entry = entry | {name: str(folder / entry[name]) for name in _FILE_FIELDS if entry.get(name)}
    if os.sep in (command := (entry.get("exec") or {}).get("command", "")):
        entry["exec"] = entry["exec"] | {"command": str(folder / command)}
    return entry
