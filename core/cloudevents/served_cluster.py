"""How a handler says which cluster it serves, so that `rollcall send` reaches no other."""

import hashlib

HEADER = "Rollcall-Cluster"
"""In the answer to a probe."""


def id_of(server: str) -> str:
    """A hash of the API server's URL, since anyone may ask for a probe."""
    return hashlib.sha256(server.encode()).hexdigest()[:16]
