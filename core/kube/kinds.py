"""The table of kinds: where each lives in the API, and how it is restarted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote

import msgspec

from core.base.errors import quoted

Json = dict[str, Any]


@dataclass(frozen=True)
class Resource:
    kind: str
    api_version: str
    plural: str
    optional: bool = False
    """Its API may not be installed."""

    def path(self, namespace: str = "", name: str = "") -> str:
        parts = ["/apis" if "/" in self.api_version else "/api", self.api_version]
        if namespace:
            parts += ["namespaces", quote(namespace, safe="")]
        parts.append(self.plural)
        if name:
            parts.append(quote(name, safe=""))
        return "/".join(parts)


REPLICA_SETS = Resource("ReplicaSet", "apps/v1", "replicasets")
CONTROLLER_REVISIONS = Resource("ControllerRevision", "apps/v1", "controllerrevisions")
NAMESPACES = Resource("Namespace", "v1", "namespaces")
PODS = Resource("Pod", "v1", "pods")
EVENTS = Resource("Event", "v1", "events")
LEASES = Resource("Lease", "coordination.k8s.io/v1", "leases")
TOKEN_REVIEWS = Resource("TokenReview", "authentication.k8s.io/v1", "tokenreviews")

_CSI = "secrets-store.csi.x-k8s.io/v1"
MOUNT_STATUSES = Resource(
    "SecretProviderClassPodStatus", _CSI, "secretproviderclasspodstatuses", optional=True
)

CONFIGMAP = "configmap"
SECRET = "secret"
PROVIDER_CLASS = "secretproviderclass"
SELECTION = "selection"
"""Not an API kind: all the objects that one Resource watcher rule selects, as one source."""

SOURCES = {
    CONFIGMAP: Resource("ConfigMap", "v1", "configmaps"),
    SECRET: Resource("Secret", "v1", "secrets"),
    PROVIDER_CLASS: Resource("SecretProviderClass", _CSI, "secretproviderclasses", optional=True),
}


@dataclass(frozen=True)
class Kind(Resource):
    template: tuple[str, ...] = ("spec", "template")
    restart: str = "patch"
    """The name of its only way of restarting, in core/pacing/restarts.py, if it has no choice."""
    history: Resource | Literal["always-new"] | None = None
    """What tells a new revision from a return to an earlier one. None: nothing does."""
    aliases: tuple[str, ...] = ()
    alias_as_slug: bool = False
    pod_label: str = ""
    """The label that names the workload on its pods. Empty: spec.selector finds them."""
    waits_for_unready_pods: bool = False
    """Its controller does not replace an old pod that never became Ready."""
    counts_annotations: bool = False
    """A change of its annotations raises its generation, as one of its spec does."""
    has_restart_at: bool = False
    names_revisions: bool = False
    """A name in its pod template is a revision's, and cannot be used again."""
    has_workload_ref: bool = False
    runs_jobs: bool = False
    """Its pods run to completion, so there are none to judge a roll by."""
    is_scheduled: bool = False
    """A new pod template starts nothing, and spec.suspend stops its runs."""

    @property
    def slug(self) -> str:
        return self.aliases[0] if self.alias_as_slug else self.kind.lower()

    def answers_to(self, word: str) -> bool:
        return word.lower() in (self.slug, self.kind.lower(), self.plural, *self.aliases)


DEPLOYMENT = Kind(
    "Deployment",
    "apps/v1",
    "deployments",
    history=REPLICA_SETS,
    aliases=("deploy",),
    counts_annotations=True,
)
STATEFUL_SET = Kind(
    "StatefulSet",
    "apps/v1",
    "statefulsets",
    history=CONTROLLER_REVISIONS,
    aliases=("sts",),
    waits_for_unready_pods=True,
)
DAEMON_SET = Kind(
    "DaemonSet", "apps/v1", "daemonsets", history=CONTROLLER_REVISIONS, aliases=("ds",)
)
CRON_JOB = Kind(
    "CronJob",
    "batch/v1",
    "cronjobs",
    template=("spec", "jobTemplate", "spec", "template"),
    restart="start-job",
    aliases=("cj",),
    runs_jobs=True,
    is_scheduled=True,
)
JOB = Kind("Job", "batch/v1", "jobs", restart="replace-job", runs_jobs=True)
DEPLOYMENT_CONFIG = Kind(
    "DeploymentConfig",
    "apps.openshift.io/v1",
    "deploymentconfigs",
    optional=True,
    aliases=("dc",),
    pod_label="deploymentconfig",
)
ROLLOUT = Kind(
    "Rollout",
    "argoproj.io/v1alpha1",
    "rollouts",
    optional=True,
    history=REPLICA_SETS,
    aliases=("ro",),
    has_restart_at=True,
    has_workload_ref=True,
)
KNATIVE_SERVICE = Kind(
    "Service",
    "serving.knative.dev/v1",
    "services",
    optional=True,
    history="always-new",
    aliases=("ksvc",),
    alias_as_slug=True,
    pod_label="serving.knative.dev/service",
    names_revisions=True,
)

APPS = (DEPLOYMENT, STATEFUL_SET, DAEMON_SET)
ALWAYS = (DEPLOYMENT, CRON_JOB, JOB, DAEMON_SET, STATEFUL_SET, DEPLOYMENT_CONFIG)
BUILT_IN = (*ALWAYS, ROLLOUT, KNATIVE_SERVICE)

_CUSTOM = re.compile(
    r"(?:(?P<kind>[A-Za-z][A-Za-z0-9]*)=)?(?:/?apis/)?"
    r"(?P<version>[a-z0-9][a-z0-9.-]*/[a-z0-9]+)/(?P<plural>[a-z][a-z0-9-]*)"
    r"(?::\.?(?P<template>[\w-]+(?:\.[\w-]+)*))?"
)


def parse_custom(text: str) -> Kind:
    """Read `[Kind=]group/version/plural[:path.to.template]`."""
    found = _CUSTOM.fullmatch(text.strip())
    if not found:
        raise ValueError(
            f"{quoted(text)} is not [Kind=]group/version/plural[:path.to.template], "
            "such as CloneSet=apps.kruise.io/v1alpha1/clonesets:spec.template"
        )
    kind = Kind(
        found["kind"] or found["plural"],
        found["version"],
        found["plural"],
        optional=True,
        template=tuple((found["template"] or "spec.template").split(".")),
    )
    if any(kind.slug == known.slug for known in BUILT_IN):
        raise ValueError(f"the name {kind.kind} is taken by a built-in kind; put another before =")
    return kind


def named(word: str, known: Sequence[Kind]) -> Kind | None:
    """A kind's own name comes first, since a custom kind's may be a built-in's plural or alias."""
    exact = (kind for kind in known if kind.slug == word.lower())
    return next(exact, None) or next((kind for kind in known if kind.answers_to(word)), None)


def dig(value: Any, *path: str) -> Any:
    """The value at a path of keys, or None."""
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def objects_in(value: Any, *path: str) -> list[Json]:
    """The objects of the list at a path. A custom resource may hold anything there."""
    found = dig(value, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def condition(found: Json, name: str) -> Json:
    return next((c for c in objects_in(found, "status", "conditions") if c.get("type") == name), {})


def strings_in(value: Any, *path: str) -> dict[str, str]:
    found = dig(value, *path)
    if not isinstance(found, dict):
        return {}
    return {key: text for key, text in found.items() if isinstance(text, str)}


def copy_of(found: Json) -> Json:
    """A deep copy, in a tenth of the time that `copy.deepcopy` takes."""
    copy: Json = msgspec.to_builtins(found)
    return copy


def owner_uids(found: Json) -> set[str]:
    return {str(owner.get("uid")) for owner in objects_in(found, "metadata", "ownerReferences")}
