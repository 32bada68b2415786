"""Finds the installed Rollcall's settings, so that the views judge as it does.

The exporter publishes them in a ConfigMap, but any tenant can make a ConfigMap of that name. So a
plain copy is passed over, since it names another namespace as its own. Of several that remain,
those count whose namespace has a service account with a role where the caller is looking: no other
tenant can grant that. A caller who may not read role bindings gets the oldest, since no copy is
older than its original, and is told of the others.
"""

import contextlib
import os
import shlex
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from core.base import values
from core.base.errors import RollcallError
from core.config.settings import Settings
from core.kube import kinds
from core.kube.api import METADATA, Api, ApiError
from core.kube.kinds import Json, Resource, objects_in, strings_in
from core.model import key_secret
from exporter import delivery, meta_info
from rollcall import flags
from rollcall.flag_table import FLAGS
from rollcall.flags import Given

_CONFIG_MAPS = kinds.SOURCES[kinds.CONFIGMAP]
_ROLE_BINDINGS = Resource("RoleBinding", "rbac.authorization.k8s.io/v1", "rolebindings")
_CLUSTER_BINDINGS = replace(_ROLE_BINDINGS, kind="ClusterRoleBinding", plural="clusterrolebindings")
_USUAL_NAMESPACES = ("rollcall", "rollcall-system")
_PUBLIC = {flag.target: flag for flag in FLAGS if not flag.private}


@dataclass(frozen=True)
class Installation:
    settings: Settings
    namespace: str
    """Where its key Secret is."""
    published: Given | None
    overrides: Given
    missing: str = ""
    """Why nothing published was found."""
    only_calls_webhook: bool = False
    doubt: str = ""
    """Why these may not be the installed settings."""
    undelivered: str = ""
    """What the exporter says while its events reach no handler."""

    def describe(self) -> str:
        if self.published is None:
            base = f"the defaults, since {self.missing}"
        else:
            own = " ".join(_spelled(self.published)) or "no flags"
            base = f"those of the Rollcall in {self.namespace} ({own})"
        given = " ".join(_spelled(self.overrides))
        return f"Settings: {base}" + (f"; overridden by {given}" if given else "")

    def report(self) -> Json:
        return {
            "origin": "defaults" if self.published is None else "installation",
            "namespace": self.namespace,
            "flags": _spelled(self.published or {}),
            "overrides": _spelled(self.overrides),
        }


class Search(NamedTuple):
    found: list[Json]
    """The ConfigMaps that installations have published."""
    refusal: str = ""
    """What the caller may not read. If there is any, finding none proves nothing."""


def find(api: Api, given: Given, home: str | None, namespace: str) -> Installation:
    """`home` is Rollcall's namespace, if known. `namespace` is the one asked about, or empty."""
    found, refusal = search(api, home, namespace) if home else _search_nearby(api, namespace)
    bound = _bound_in(api, namespace) if len(found) > 1 else set()
    found = [one for one in found if one["metadata"]["namespace"] in (bound or ())] or found
    candidates = usable(found, given)
    if namespace:
        candidates = [one for one in candidates if one.settings.covers(namespace)] or candidates
    if len(candidates) > 1:
        homes = ", ".join(one.namespace for one in candidates)
        choose = f"Rollcall is installed in {homes}; choose with --rollcall-namespace"
        if bound is not None:
            raise RollcallError(choose)
        return replace(candidates[0], doubt=f"the oldest installation is assumed. {choose}")
    if candidates:
        return candidates[0]
    settings = flags.settings_from(given)
    return Installation(
        settings=settings,
        namespace=home or api.own_namespace,
        published=None,
        overrides=given,
        missing=refusal or f"no Rollcall publishes its own in {home or 'this cluster'}",
        only_calls_webhook=bool(settings.webhook_url),
        doubt=refusal and f"the default settings are assumed, since {refusal}",
    )


def search(api: Api, home: str | None, namespace: str) -> Search:
    if home:
        return _in_namespace(api, home)
    query = {"labelSelector": meta_info.LABEL, "fieldSelector": f"metadata.name={meta_info.NAME}"}
    try:
        return Search([one for one in api.items(_CONFIG_MAPS, "", query) if _is_live(api, one)])
    except ApiError as error:
        if error.status != 403:
            raise
    likely = dict.fromkeys(filter(None, (namespace, api.own_namespace, *_USUAL_NAMESPACES)))
    return Search(
        [found for one in likely for found in _in_namespace(api, one).found],
        "you may not search for Rollcall's ConfigMap; try --rollcall-namespace",
    )


def usable(found: list[Json], given: Given) -> list[Installation]:
    """Oldest first. One that cannot be read is an error only if there is no other."""
    installations, failure = [], None
    for one in sorted(found, key=lambda one: one["metadata"]["creationTimestamp"]):
        try:
            installations.append(_installation(one, given))
        except RollcallError as error:
            failure = failure or error
    if failure and not installations:
        raise failure
    return installations


def _search_nearby(api: Api, namespace: str) -> Search:
    """POD_NAMESPACE names Rollcall's namespace if one runs there. A pipeline's pod has it too."""
    if not values.is_namespace(own := os.environ.get("POD_NAMESPACE", "")):
        return search(api, None, namespace)
    if (nearby := _in_namespace(api, own)).found:
        return nearby
    anywhere = search(api, None, namespace)
    # One that was started by hand publishes nothing, but has its key there.
    with contextlib.suppress(ApiError):
        if anywhere != nearby and api.get(key_secret.RESOURCE, own, key_secret.NAME, METADATA):
            return nearby
    return anywhere


def _in_namespace(api: Api, home: str) -> Search:
    try:
        found = api.get(_CONFIG_MAPS, home, meta_info.NAME)
    except ApiError as error:
        if error.status != 403:
            raise
        return Search([], f"you may not read the ConfigMap {home}/{meta_info.NAME}")
    return Search([found] if found and _is_live(api, found) else [])


def _is_live(api: Api, found: Json) -> bool:
    """Not Reloader's ConfigMap of the same name, a copy, or one that has outlived its exporter."""
    data, home = strings_in(found, "data"), found["metadata"]["namespace"]
    exporter: dict[str, str] = {}
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        exporter = strings_in(msgspec.json.decode(data.get("deploymentInfo", "{}")))
    if flags.PUBLISHED_FLAGS not in data or exporter.get("namespace", home) != home:
        return False
    if objects_in(found, "metadata", "ownerReferences") or not exporter.get("name"):
        return True
    try:
        return bool(api.get(kinds.DEPLOYMENT, home, exporter["name"]))
    except ApiError:  # not known to be gone
        return True


def _bound_in(api: Api, namespace: str) -> set[str] | None:
    """The namespaces whose service accounts have a role there. None if that may not be read.

    When all namespaces are asked about, a role in the account's own is not enough.
    """
    try:
        bindings = [*api.items(_CLUSTER_BINDINGS, ""), *api.items(_ROLE_BINDINGS, namespace)]
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    return {
        subject["namespace"]
        for binding in bindings
        for subject in objects_in(binding, "subjects")
        if "namespace" in subject
        and (namespace or subject["namespace"] != binding["metadata"].get("namespace"))
    }


def _installation(found: Json, given: Given) -> Installation:
    home, data = found["metadata"]["namespace"], strings_in(found, "data")
    rules = data[flags.PUBLISHED_RULES].encode() if flags.PUBLISHED_RULES in data else None
    try:
        listed = msgspec.json.decode(data[flags.PUBLISHED_FLAGS], type=dict[str, list[str]])
        # What is in the cluster never names a file or a kubeconfig on this machine.
        published = {name: texts for name, texts in listed.items() if name in _PUBLIC and texts}
        flags.settings_from(published, rules)
        options = msgspec.json.decode(data.get("reloaderOptions", "{}"))
    except (msgspec.DecodeError, RecursionError, RollcallError) as error:
        raise RollcallError(f"cannot use the ConfigMap {home}/{meta_info.NAME}: {error}") from None
    settings = flags.settings_from({**published, **given}, rules)
    calls = bool(settings.webhook_url or kinds.dig(options, "webhookUrl"))
    return Installation(
        settings=settings,
        namespace=home,
        published=published,
        overrides=given,
        only_calls_webhook=calls,
        undelivered=delivery.problem_in(found),
    )


def _spelled(texts: Given) -> list[str]:
    return [
        f"--{flag.name}" + (f"={shlex.quote(text)}" if flag.value or text != "true" else "")
        for target, flag in _PUBLIC.items()
        for text in texts.get(target, ())
    ]
