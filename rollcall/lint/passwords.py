"""Finds the clients of a server that would get their shared, staged Secret in stages of their own.

Once the server has a new password, every client that waits for its turn is locked out. With
`rollcall/after` they follow the server at once. Nothing says which workload is a server, so a
StatefulSet is taken for one.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from core.kube import kinds
from core.model.workload import WorkloadKey
from core.pacing.policy import AFTER

_MOST_NAMED = 3


class Follower(NamedTuple):
    key: WorkloadKey
    after: Collection[WorkloadKey]


def is_password(secret_type: object) -> bool:
    """Old and new certificates and registry logins work side by side."""
    return not str(secret_type).startswith(("kubernetes.io/tls", "kubernetes.io/docker"))


def unordered(secret: str, followers: Iterable[Follower]) -> str:
    """The warning, or nothing. The followers are those in the Secret's own namespace."""
    listed = sorted(followers, key=lambda one: one.key)
    keys = {one.key for one in listed}
    servers = [one.key for one in listed if one.key.kind == kinds.STATEFUL_SET.slug]
    firsts = {key for one in listed for key in one.after}
    clients = [
        one.key.label
        for one in listed
        if one.key.kind != kinds.STATEFUL_SET.slug and one.key not in firsts
        if keys.isdisjoint(one.after)
    ]
    if not (servers and clients):
        return ""
    more = f" and {len(clients) - _MOST_NAMED} more" if len(clients) > _MOST_NAMED else ""
    server = servers[0].label
    return (
        f"secret/{secret} goes out in stages to {server} and to "
        f"{', '.join(clients[:_MOST_NAMED])}{more}. If those are its clients, they are locked out "
        f"between the stages; give them {AFTER}: {server}"
    )
