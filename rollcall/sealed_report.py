"""Names the workloads in a report that only counts them, as far as the caller may read them.

`core.cloudevents.sealed_lines` says how the handler seals the lines.
"""

import re
from collections.abc import Callable, Iterator

from core.base.errors import RollcallError
from core.cloudevents.sealed_lines import unseal
from core.kube.api import METADATA_LIST, Api, ApiError
from core.kube.kinds import Json, Resource, dig, strings_in

_RESOURCE = re.compile(r"((?:[a-z0-9][a-z0-9.-]*/)?v[a-z0-9]+)/([a-z0-9-]+)")


def opened(report: Json, connect: Callable[[], Api], namespace: str) -> Json:
    """The event has been handled by now, so a failure here only goes into the report's note."""
    report = dict(report)
    if (sealed := report.pop("sealed", None)) is None:
        return report
    lines, why = [], "they are not yours to read, or could not be read by the handler"
    try:
        for line in _lines(sealed, connect, namespace):
            lines.append(line)
    except RollcallError as error:
        why = str(error)
    report["workloads"] += sorted(lines, key=lambda line: line["workload"])
    if unnamed := sum(report["counts"].values()) - len(report["workloads"]):
        counts = ", ".join(f"{count} {action}" for action, count in report["counts"].items())
        report["note"] = f"in all {counts}; {unnamed} not named: {why}"
    elif report["workloads"]:
        report.pop("note", None)
    return report


def _lines(sealed: Json, connect: Callable[[], Api], namespace: str) -> Iterator[Json]:
    texts, seen = strings_in(sealed, "lines"), set[str]()
    if not texts:
        return
    api = connect()
    named = filter(None, (_RESOURCE.fullmatch(name) for name in dig(sealed, "resources")))
    resources = [Resource("", found[1], found[2]) for found in named]
    # Consumers in other namespaces are rare, so the whole cluster is listed only for them.
    for where in (namespace, ""):
        for resource in resources if len(seen) < len(texts) else ():
            for uid in _uids(api, resource, where):
                if uid not in seen and (line := unseal(texts, uid)):
                    seen.add(uid)
                    yield line


def _uids(api: Api, resource: Resource, namespace: str) -> list[str]:
    try:
        listed = api.items(resource, namespace, accept=METADATA_LIST)
        return [one["metadata"]["uid"] for one in listed]
    except ApiError as error:
        if error.unavailable:
            return []
        raise
