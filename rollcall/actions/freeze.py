"""`rollcall freeze` and `rollcall unfreeze`: hold every restart, and let them go on.

Flux takes over whatever kubectl has written to an object that it manages, and then removes what is
not in Git. So these commands apply the annotations under a field manager of their own. That also
tells their freezes from those that a manifest asks for, which `unfreeze -A` leaves alone.
"""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import click
import msgspec

from core.base import values
from core.base.errors import RollcallError, quoted
from core.kube import kinds
from core.kube.api import APPLY_PATCH, MERGE_PATCH, Api, ApiError
from core.kube.kinds import Json, Kind, Resource, dig, objects_in, strings_in
from core.model.workload import fingerprint
from core.pacing import freeze as freezes
from core.pacing.freeze import FREEZE, REASON
from rollcall import flags, targets, terminal
from rollcall.views import session

_MANAGER = "rollcall-freeze"
# These write only when a person runs them, so they put nothing back.
_BY_HAND = (_MANAGER, "kubectl-annotate", "kubectl-edit", "kubectl-patch")
_AT_ONCE = 8


@dataclass(frozen=True)
class _Target:
    """A namespace or a workload, as it was read."""

    api: Api
    resource: Resource
    found: Json

    @property
    def label(self) -> str:
        kind = self.resource.slug if isinstance(self.resource, Kind) else "namespace"
        return f"{kind}/{self.found['metadata']['name']}"

    @property
    def namespace(self) -> str:
        """Empty for a namespace itself."""
        return str(self.found["metadata"].get("namespace", ""))

    @property
    def annotations(self) -> dict[str, str]:
        return strings_in(self.found, "metadata", "annotations")

    @property
    def managers(self) -> list[str]:
        """Those that own the freeze annotation."""
        return [
            str(entry.get("manager"))
            for entry in objects_in(self.found, "metadata", "managedFields")
            if dig(entry, "fieldsV1", "f:metadata", "f:annotations", f"f:{FREEZE}") is not None
        ]

    def apply(self, annotations: dict[str, str]) -> "_Target":
        """What this manager applied before and leaves out now is removed, unless it is shared."""
        metadata = {"name": self.found["metadata"]["name"], "annotations": annotations}
        body = {"apiVersion": self.resource.api_version, "kind": self.found["kind"]}
        return self._patch(body, metadata, APPLY_PATCH, {"force": "true"})

    def remove(self) -> "_Target":
        return self._patch({}, {"annotations": {FREEZE: None, REASON: None}}, MERGE_PATCH, {})

    def _patch(self, body: Json, metadata: Json, style: str, query: dict[str, str]) -> "_Target":
        # Without the uid, an apply would create an object that has just been deleted.
        body = body | {"metadata": metadata | {"uid": self.found["metadata"]["uid"]}}
        path = self.resource.path(self.namespace, self.found["metadata"]["name"])

        def send(**more: str) -> Any:
            asked = {"fieldManager": _MANAGER, **query, **more}
            return msgspec.json.decode(self.api.request("PATCH", path, asked, body, style))

        if isinstance(self.resource, Kind) and not self.resource.is_scheduled:
            versions = (self.found, send(dryRun="All"))
            if len({fingerprint(dig(one, *self.resource.template)) for one in versions}) > 1:
                raise RollcallError(
                    "nothing was written, since its pod template would differ afterwards. If a "
                    "mutating webhook changes that on any write, freeze the namespace instead"
                )
        return _Target(self.api, self.resource, send())


def _options(command: Callable[..., int]) -> click.Command:
    for option in (
        click.pass_context,
        session.home_option,
        terminal.output_option,
        click.option("-A", "--all-namespaces", is_flag=True, help="Every namespace there is now."),
        terminal.namespace_option,
        click.argument("names", metavar="[KIND/NAME]...", nargs=-1),
    ):
        command = option(command)
    made = click.command(cls=flags.Command)(command)
    flags.add_to(made, hidden=True)
    return made


@_options
@click.option("--reason", default="", metavar="TEXT", help="Shown wherever a restart waits for it.")
@click.option("--for", "lasting", metavar="DURATION", help="End by itself after this, such as 2h.")
@click.option("--until", metavar="TIME", help="Or at this time: 2030-01-31T18:00, local or with Z.")
def freeze(
    ctx: click.Context, reason: str, lasting: str | None, until: str | None, **where: Any
) -> int:
    """Hold every restart in a namespace, in all of them, or of the named workloads.

    Changes are still recorded, and restart their consumers when the freeze ends. A rollout that has
    begun goes on, and `rollcall restart` passes a freeze. With -A, no freeze is shortened.
    """
    reason = " ".join(reason.split())
    if len(reason) > freezes.REASON_LENGTH or not reason.isprintable():
        raise click.UsageError(
            f"--reason: the limit is {freezes.REASON_LENGTH} characters, all of them printable"
        )
    value = _value(lasting, until)

    def hold(target: _Target) -> Json:
        asked = {FREEZE: value} | ({REASON: reason} if reason else {})
        if where["all_namespaces"] and _end(target.annotations) >= _end(asked):
            # The same values are applied, so that they stay even if Flux drops kubectl's claim.
            asked = {k: v for k, v in target.annotations.items() if k in (FREEZE, REASON)}
        after = target.apply(asked)
        is_overwritten = target.annotations.get(FREEZE) != asked[FREEZE]
        return _result(after, "frozen", _may_revert(target) if is_overwritten else [])

    return _for_each(ctx, hold, **where)


@_options
def unfreeze(ctx: click.Context, **where: Any) -> int:
    """End the freeze of a namespace, or of the named workloads. What has waited restarts.

    With -A it ends those that `rollcall freeze` has put on namespaces, and names any others.
    """

    def lift(target: _Target) -> Json:
        is_frozen = _end(target.annotations) > time.time()
        if where["all_namespaces"]:
            after = target.apply({}) if _MANAGER in target.managers else target
            warnings = []
        else:
            after = target.remove() if is_frozen or _MANAGER in target.managers else target
            warnings = [*(_may_revert(target) if is_frozen else ()), *_other_freezes(target)]
        if _end(after.annotations) > time.time():
            hint = f"`rollcall unfreeze -n {after.found['metadata']['name']}` ends it"
            warnings.append(f"{', '.join(after.managers) or 'someone else'} set that; {hint}")
            return _result(after, "frozen", warnings)
        return _result(after, "unfrozen" if is_frozen else "not-frozen", warnings)

    return _for_each(ctx, lift, **where)


def _value(lasting: str | None, until: str | None) -> str:
    if lasting is None and until is None:
        return "true"
    if lasting is not None and until is not None:
        raise click.UsageError("pass --for or --until, not both")
    try:
        if until is None:
            end = time.time() + values.duration(lasting or "")
        elif not (end := values.timestamp(until.strip())):
            raise ValueError(f"{quoted(until)} is not a time such as 2030-01-31T18:00")
        if end <= time.time():
            raise ValueError("that is not in the future")
        return values.rfc3339(math.ceil(end))
    except ValueError as error:
        raise click.UsageError(f"{'--for' if until is None else '--until'}: {error}") from None


def _for_each(
    ctx: click.Context,
    change: Callable[[_Target], Json],
    names: Sequence[str],
    namespace: str | None,
    all_namespaces: bool,
    output: str,
    home: str | None,
) -> int:
    """One that fails does not keep the rest from being changed."""

    def attempt(target: _Target) -> Json:
        try:
            return change(target)
        except RollcallError as error:
            return _result(target, "failed", []) | {"message": str(error)}

    if all_namespaces and (names or namespace):
        raise click.UsageError("--all-namespaces takes no namespace and no workload")
    found = _workloads(ctx, home, namespace, names) if names else None
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        results = list(pool.map(attempt, found or _namespaces(ctx, namespace, all_namespaces)))
    if output == "json":
        terminal.show_json({"targets": results})
    else:
        news = [one for one in results if not all_namespaces or one["result"] != "not-frozen"]
        for one in news:
            terminal.say(f"{one['target']}: {one['message']}", err=one["result"] == "failed")
            for warning in one["warnings"]:
                terminal.say(f"Warning: {one['target']}: {warning}", err=True)
        if not news:
            terminal.say("No namespace is frozen.")
    return int(any(one["result"] == "failed" for one in results))


def _namespaces(ctx: click.Context, name: str | None, every: bool) -> list[_Target]:
    """The installation is not looked for, so that nothing about it can stop a freeze."""
    api = Api.connect(flags.connection(ctx))
    if not every:
        return [_read(api, kinds.NAMESPACES, "", targets.namespace(name or api.default_namespace))]
    return [
        _Target(api, kinds.NAMESPACES, found | {"kind": kinds.NAMESPACES.kind})
        for found in api.items(kinds.NAMESPACES, "")
        if "deletionTimestamp" not in found["metadata"]
    ]


def _workloads(
    ctx: click.Context, home: str | None, namespace: str | None, names: Sequence[str]
) -> list[_Target]:
    wanted = targets.split_all(names)
    for word, name in wanted:
        if targets.source_kind(word) or word in ("ns", "namespace", "namespaces"):
            raise click.UsageError(f"{word}/{name} is no workload; -n alone names a namespace")
    survey, namespace = session.begin(ctx, home, namespace, writes=True)
    return [
        _read(survey.api, targets.workload_kind(word, survey.settings), namespace, name)
        for word, name in wanted
    ]


def _read(api: Api, resource: Resource, namespace: str, name: str) -> _Target:
    if (found := api.get(resource, namespace, name)) is None:
        where = f" in the namespace {namespace}" if namespace else ""
        raise RollcallError(f"there is no {resource.kind.lower()} {name}{where}")
    return _Target(api, resource, found)


def _end(annotations: dict[str, str]) -> float:
    try:
        return freezes.end_of(annotations.get(FREEZE, "").strip() or "false")
    except ValueError:  # a malformed value holds restarts until it is corrected
        return math.inf


def _may_revert(target: _Target) -> list[str]:
    return [
        f"{manager} had set {FREEZE}, and may put its value back; change it in the manifest too"
        for manager in target.managers
        if manager not in _BY_HAND
    ]


def _other_freezes(target: _Target) -> list[str]:
    """What still holds a workload whose own freeze has ended."""
    if not isinstance(target.resource, Kind):
        return []
    places = {"its pod template": dig(target.found, *target.resource.template)}
    try:
        places["its namespace"] = target.api.get(kinds.NAMESPACES, "", target.namespace)
    except ApiError as error:
        return [f"its namespace may be frozen too: {error}"]
    return [
        f"{place} is still frozen"
        for place, found in places.items()
        if _end(strings_in(found, "metadata", "annotations")) > time.time()
    ]


def _result(target: _Target, result: str, warnings: list[str]) -> Json:
    end, reason = _end(target.annotations), freezes.reason_in(target.annotations)
    until = values.rfc3339(end) if result == "frozen" and end < math.inf else None
    reason = reason if result == "frozen" else ""
    message = result.replace("-", " ") + (f" until {until}" if until else "")
    return {
        "target": target.label,
        "namespace": target.namespace or target.found["metadata"]["name"],
        "result": result,
        "until": until,
        "reason": reason,
        "message": message + (f" ({reason})" if reason else ""),
        "warnings": warnings,
    }
