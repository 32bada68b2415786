"""The ways of restarting a workload. Other code asks them what they do, never which they are."""

from dataclasses import dataclass

from core.base import values
from core.config.settings import ANNOTATIONS, ENV_VARS, Settings
from core.kube import jsonpatch
from core.kube.kinds import DEPLOYMENT_CONFIG, Json, Kind, dig
from core.model.ownership import Owners
from core.model.progress import Progress
from core.model.workload import Workload
from core.pacing.policy import Policy


@dataclass(frozen=True)
class Restart:
    name: str
    description: str
    """For `rollcall explain`."""
    marks: bool = False
    """It puts the markers in a pod template: the workload's own, or that of a Job."""
    changes_template: bool = False
    """That template is the workload's own, so the old one can come back."""
    is_rollout: bool = True
    """It replaces pods, so it takes a place under the cap, and they decide how it ends.

    Otherwise it has ended once its Job exists.
    """
    follows_deploys: bool = False
    """A deploy can carry a change in its place."""
    evicts: bool = False
    recreates: bool = False
    """The workload is deleted and created again, with a new uid."""

    def patch(self, kind: Kind, found: Json, template: Json | None, now: float) -> list[Json]:
        """What it adds to the patch that writes the record."""
        return []

    def is_carried_by_deploy(self, progress: Progress) -> bool:
        """Whether someone else's new pod template replaces every pod, now."""
        return self.follows_deploys and not progress.keeps_old_pods


class _Marker(Restart):
    def patch(self, kind: Kind, found: Json, template: Json | None, now: float) -> list[Json]:
        if template is None:
            return []
        path = jsonpatch.pointer("", *kind.template)
        return list(jsonpatch.differences(dig(found, *kind.template), template, path))


class _RestartAt(Restart):
    def patch(self, kind: Kind, found: Json, template: Json | None, now: float) -> list[Json]:
        # Argo restarts the pods older than this, and only when the value changes.
        moment = max(now, values.timestamp(dig(found, "spec", "restartAt")) + 1)
        return [{"op": "add", "path": "/spec/restartAt", "value": values.rfc3339(moment)}]

    def is_carried_by_deploy(self, progress: Progress) -> bool:
        """A deploy goes through the Rollout's steps, which this restart skips."""
        is_at_once = progress.healthy or not progress.has_pauses
        return is_at_once and super().is_carried_by_deploy(progress)


MARKER = _Marker(
    "mark", "its pod template is patched", marks=True, changes_template=True, follows_deploys=True
)
RESTART_AT = _RestartAt("restart-at", "a restart through spec.restartAt", follows_deploys=True)
EVICTION = Restart("evict", "its pods are evicted one at a time", evicts=True)
RELOAD = Restart("reload", "its pods reload in place, one first and then the rest")
START_JOB = Restart("start-job", "a Job is started from it", marks=True, is_rollout=False)
REPLACE_JOB = Restart(
    "replace-job",
    "the Job is deleted and created again",
    marks=True,
    is_rollout=False,
    recreates=True,
)

BY_NAME = {way.name: way for way in (MARKER, RESTART_AT, EVICTION, START_JOB, REPLACE_JOB)}


def restart_of(workload: Workload, policy: Policy, settings: Settings) -> Restart:
    """For `action: reload` it is the roll that a change gets if it cannot be reloaded."""
    kind = workload.kind
    if kind.restart in BY_NAME:
        return BY_NAME[kind.restart]
    if policy.evicts:
        return EVICTION
    strategy = workload.annotations.get(settings.annotations.rollout_strategy)
    return RESTART_AT if kind.has_restart_at and strategy == "restart" else MARKER


def strategy_of(workload: Workload, policy: Policy, owners: Owners, settings: Settings) -> str:
    """Which marker. Unless a workload asks for one, no variable goes where an apply would undo it.

    A client-side apply, such as Argo CD's, replaces a custom resource's list of containers whole.
    """
    is_custom = workload.kind.optional and workload.kind != DEPLOYMENT_CONFIG
    would_break = is_custom or owners.forbids_variables
    usual = settings.reload_strategy
    return policy.strategy or (ANNOTATIONS if usual == ENV_VARS and would_break else usual)
