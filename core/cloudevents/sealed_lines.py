"""Lines of a report that only those who may read their workloads can open.

The handler does not know who runs `rollcall send`, since the API server's proxy passes on no
identity. It therefore encrypts each workload's line under that workload's uid: a random value that
the API server gives only to those who may read the workload, what it owns, or its Events. The
command lists workloads with the caller's own credentials, and opens the lines that it has uids for.
"""

import base64
import hashlib
import json
from collections.abc import Mapping

from cryptography.fernet import Fernet

from core.kube.kinds import Json


def seal(line: Json, uid: str) -> tuple[str, str]:
    """Returns the label by which a reader finds the line, and the encrypted line."""
    return _label(uid), _cipher(uid).encrypt(json.dumps(line).encode()).decode()


def unseal(sealed: Mapping[str, str], uid: str) -> Json | None:
    text = sealed.get(_label(uid))
    return dict(json.loads(_cipher(uid).decrypt(text))) if text else None


def _label(uid: str) -> str:
    return hashlib.sha256(f"label {uid}".encode()).hexdigest()[:32]


def _cipher(uid: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(f"key {uid}".encode()).digest()))
