"""How far a workload's own controller has got, read from its status."""

import contextlib
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from core.base import memory, values
from core.kube import kinds
from core.kube.kinds import Json, Kind, condition, dig, objects_in

DEADLINE = "rollcall/deadline"
DEGRADED = "the Rollout is degraded"

_DEFAULT_DEADLINE = 600
_KNATIVE_DEADLINE = "serving.knative.dev/progress-deadline"
# How the Progressing condition ends. The second of each is a DeploymentConfig's.
_SUCCESSES = ("NewReplicaSetAvailable", "NewReplicationControllerAvailable")
_PAST_DEADLINE = "past its progress deadline"
_FAILURES = {
    "ProgressDeadlineExceeded": _PAST_DEADLINE,
    "RolloutCancelled": "its rollout was cancelled",
}
# Who refused a pod. Only the name is copied from the message, which may quote anything.
_REFUSERS = {
    re.compile(r"(?:exceeded|failed) quota: ([-.\w]{1,253})"): "the quota {}",
    re.compile(r'(?:admission|calling) webhook "([-.\w]{1,253})"'): "the admission webhook {}",
    re.compile(r"ValidatingAdmissionPolicy '([-.\w]{1,253})'"): "the admission policy {}",
    re.compile(r'violates PodSecurity "([-.:\w]{1,40})"'): "Pod Security admission ({})",
}


class Progress(NamedTuple):
    phase: Literal["complete", "rolling", "failed", "stale"]
    """Stale: old pods run, and the controller will not replace them by itself."""
    detail: str = ""
    healthy: bool = False
    moved_at: float = 0.0
    """When its rollout last got further, or a CronJob last ran well."""
    deadline_seconds: float = _DEFAULT_DEADLINE
    wanted: int = 1
    is_available: bool = True
    """As many pods as wanted are available, old or new."""
    is_observed: bool = True
    """Its controller has seen its latest generation."""
    keeps_old_pods: bool = False
    """A new pod template would not replace every pod: paused, OnDelete, a partition."""
    has_pauses: bool = False
    """A rollout may stop on the way, for a time or for a person."""
    is_at_pause: bool = False
    has_own_deadline: bool = False
    """Its controller says when a rollout has failed."""
    may_go_on: bool = False
    """It is `failed` by a condition that shows any passing trouble of a pod."""
    refusal: str = ""
    """Why its controller cannot create a pod."""
    min_ready: int = 0
    goes_down: bool = False
    """A rollout stops all its old pods before a new one is Ready."""

    @property
    def needs_a_person(self) -> bool:
        return self.phase == "stale" or self.is_at_pause

    def unobserved(self) -> "Progress":
        return self._replace(
            phase="rolling", detail=UNOBSERVED.detail, healthy=False, is_observed=False
        )


_DONE = Progress("complete", healthy=True)
UNOBSERVED = Progress("rolling", "its controller has not seen the change yet", is_observed=False)


def progress_of(kind: Kind, found: Json) -> Progress:
    progress, template = _READERS.get(kind, _custom)(found), dig(found, *kind.template)
    if deadline := _duration(DEADLINE, found, template):
        progress = progress._replace(has_own_deadline=False)
        if progress.detail.startswith(_PAST_DEADLINE):
            progress = progress._replace(phase="rolling")
    elif not kind.runs_jobs:
        deadline = _usual_deadline(found, template)
    if (failure := condition(found, "ReplicaFailure")).get("reason") == "FailedCreate":
        refusal = _refusal(failure) or "the API server refuses its new pods (FailedCreate)"
        progress = progress._replace(refusal=refusal if failure.get("status") == "True" else "")
    return memory.shared(
        progress._replace(
            deadline_seconds=deadline or _DEFAULT_DEADLINE,
            wanted=desired_pods(found),
            min_ready=_number(found, "spec", "minReadySeconds"),
            goes_down=_goes_down(kind, found),
        )
    )


def _goes_down(kind: Kind, found: Json) -> bool:
    strategy = dig(found, "spec", "strategy") or dig(found, "spec", "updateStrategy")
    wanted, limits = desired_pods(found), dig(strategy, "rollingUpdate")
    if dig(strategy, "type") == "Recreate" or dig(limits, "maxUnavailable") == "100%":
        return True
    replaces_in_place = kind in (kinds.STATEFUL_SET, kinds.DAEMON_SET)
    return 0 < wanted <= _number(limits, "maxUnavailable", default=int(replaces_in_place))


def desired_pods(found: Json) -> int:
    scheduled = _number(found, "status", "desiredNumberScheduled", default=1)
    return _number(found, "spec", "replicas", default=scheduled)


def job_finished(job: Json) -> bool:
    return _job(job).phase != "rolling"


def _number(found: Any, *path: str, default: int = 0) -> int:
    text = str(dig(found, *path))  # Argo writes its observedGeneration as a string
    return int(text) if text.isdecimal() and len(text) < 20 else default


def _duration(annotation: str, *holders: Any) -> float:
    """0 if it is missing or malformed, which `policy_of` reports."""
    texts = (dig(holder, "metadata", "annotations", annotation) for holder in holders)
    if (text := next((one for one in texts if one is not None), None)) is not None:
        with contextlib.suppress(ValueError):
            return values.duration(str(text))
    return 0


def _usual_deadline(found: Json, template: Any) -> float:
    own = _number(found, "spec", "progressDeadlineSeconds")
    if deadline := own or _duration(_KNATIVE_DEADLINE, template):
        return deadline
    spec = dig(template, "spec")
    # Sidecars start one after the other, and the containers together.
    sidecars = sum(map(_startup_seconds, objects_in(spec, "initContainers")))
    containers = max(map(_startup_seconds, objects_in(spec, "containers")), default=0)
    grace = _number(spec, "terminationGracePeriodSeconds")
    ready_for = _number(found, "spec", "minReadySeconds")
    return _DEFAULT_DEADLINE + sidecars + containers + grace + ready_for


def _startup_seconds(container: Json) -> int:
    """How long its probes let it take, with their defaults in Kubernetes."""
    seconds = _number(container, "readinessProbe", "initialDelaySeconds")
    if probe := container.get("startupProbe"):
        period = _number(probe, "periodSeconds") or 10
        tries = _number(probe, "failureThreshold") or 3
        seconds = max(seconds, _number(probe, "initialDelaySeconds") + period * tries)
    return seconds


def _refusal(said: Json) -> str:
    message = str(said.get("message"))
    for pattern, who in _REFUSERS.items():
        if named := pattern.search(message):
            return f"{who.format(named[1])} refuses its new pods"
    return ""


def _observed(found: Json) -> bool:
    return _number(found, "status", "observedGeneration") >= _number(
        found, "metadata", "generation"
    )


def _by_counts(found: Json, updated: int, running: int, available: int, held: str) -> Progress:
    wanted = desired_pods(found)
    if not _observed(found):
        progress = Progress("stale", held, is_observed=False) if held else UNOBSERVED
    elif held and running > updated:
        progress = Progress("stale", f"{running - updated} of {running} pods are old: {held}")
    elif min(updated, available) >= wanted and running <= updated:
        progress = _DONE
    else:
        progress = Progress("rolling", f"{updated} of {wanted} pods updated, {available} available")
    partition = _number(found, "spec", "updateStrategy", "rollingUpdate", "partition")
    return progress._replace(
        is_available=available >= wanted, keeps_old_pods=bool(held or partition)
    )


def _replicas(found: Json, held: str) -> Progress:
    updated, running, available = (
        _number(found, "status", name)
        for name in ("updatedReplicas", "replicas", "availableReplicas")
    )
    return _by_counts(found, updated, running, available, held)


def _deployment(found: Json) -> Progress:
    triggers = dig(found, "spec", "triggers")  # only a DeploymentConfig has them
    manual = triggers is not None and all(
        t.get("type") != "ConfigChange" for t in objects_in(found, "spec", "triggers")
    )
    held = "it has no ConfigChange trigger" if manual else ""
    progress = _replicas(found, "it is paused" if dig(found, "spec", "paused") else held)
    if progress.phase != "rolling" or not progress.is_observed:
        return progress
    progressing = condition(found, "Progressing")
    if cause := _FAILURES.get(str(progressing.get("reason"))):
        return progress._replace(phase="failed", detail=f"{cause}, with {progress.detail}")
    # With the Recreate strategy that reason outlasts the old pods, so the new ones must be there.
    expected = max(desired_pods(found), _number(found, "status", "replicas"))
    all_new = _number(found, "status", "updatedReplicas") >= expected
    if progressing.get("reason") in _SUCCESSES and all_new:
        return progress._replace(phase="complete")  # it finished; pods went missing afterwards
    moved_at = values.timestamp(progressing.get("lastUpdateTime"))
    return progress._replace(moved_at=moved_at, has_own_deadline=bool(progressing))


def _held_by_strategy(found: Json) -> str:
    if dig(found, "spec", "updateStrategy", "type") == "OnDelete":
        return "its update strategy is OnDelete"
    partition = _number(found, "spec", "updateStrategy", "rollingUpdate", "partition")
    if partition and _number(found, "status", "updatedReplicas") >= desired_pods(found) - partition:
        return f"its partition is {partition}"
    return ""


def _stateful_set(found: Json) -> Progress:
    return _replicas(found, _held_by_strategy(found))


def _daemon_set(found: Json) -> Progress:
    updated, running, available = (
        _number(found, "status", name)
        for name in ("updatedNumberScheduled", "currentNumberScheduled", "numberAvailable")
    )
    return _by_counts(found, updated, running, available, _held_by_strategy(found))


def _job(found: Json) -> Progress:
    if (failed := condition(found, "Failed")).get("status") == "True":
        reason = values.reason(failed.get("reason"))
        return Progress("failed", "the Job failed" + (f" ({reason})" if reason else ""))
    if condition(found, "Complete").get("status") == "True":
        return _DONE
    return Progress("rolling", "the Job has not finished")


def _cron_job(found: Json) -> Progress:
    return _DONE._replace(moved_at=values.timestamp(dig(found, "status", "lastSuccessfulTime")))


def _rollout(found: Json) -> Progress:
    strategy = dig(found, "spec", "strategy")
    return _rollout_phase(found)._replace(
        is_available=_number(found, "status", "availableReplicas") >= desired_pods(found),
        keeps_old_pods=bool(dig(found, "spec", "paused")),
        has_pauses=bool(dig(strategy, "canary", "steps") or dig(strategy, "blueGreen")),
    )


def _rollout_phase(found: Json) -> Progress:
    if not _observed(found):
        return UNOBSERVED
    phase = dig(found, "status", "phase")
    restart = values.timestamp(dig(found, "spec", "restartAt"))
    has_restarted = restart <= values.timestamp(dig(found, "status", "restartedAt"))
    if phase == "Degraded":
        # An aborted Rollout stays Degraded while it serves from its stable pods, and restarts them.
        aborted_at = values.timestamp(dig(found, "status", "abortedAt"))
        if not (dig(found, "status", "abort") and restart and aborted_at <= restart):
            return Progress("failed", DEGRADED)
        if has_restarted and _number(found, "status", "availableReplicas") >= desired_pods(found):
            return _DONE
        return Progress("rolling", "its stable pods are being restarted")
    if phase == "Healthy" and has_restarted:
        return _DONE
    if dig(found, "spec", "paused"):
        return Progress("stale", "it is paused")
    if phase == "Paused":
        return Progress("rolling", "at a pause step", is_at_pause=True)
    return Progress("rolling", "the Rollout is under way", has_own_deadline=True)


def _custom(found: Json) -> Progress:
    """By the conventions: replica counts as in apps/v1, else a Ready condition."""
    status = found.get("status")
    if isinstance(status, dict) and {"updatedReplicas", "observedGeneration"} <= status.keys():
        field = "availableReplicas" if "availableReplicas" in status else "readyReplicas"
        counts = (_number(status, name) for name in ("updatedReplicas", "replicas", field))
        updated, running, available = counts
        return _by_counts(found, updated, running, available, _held_by_strategy(found))
    ready = condition(found, "Ready")
    is_available = ready.get("status") not in ("False", "Unknown")
    if dig(found, "status", "observedGeneration") is not None and not _observed(found):
        return UNOBSERVED._replace(is_available=is_available)
    if is_available:
        return _DONE
    detail = f"its Ready condition is {ready['status']}"
    detail += f" ({reason})" if (reason := values.reason(ready.get("reason"))) else ""
    # Knative passes on what the scheduler or the API server says of a pod.
    refusal = _refusal(ready)
    is_blocked = refusal or "nodes are available" in str(ready.get("message"))
    return Progress(
        "failed" if ready["status"] == "False" and not is_blocked else "rolling",
        detail,
        is_available=False,
        may_go_on=True,
        refusal=refusal,
    )


_READERS: dict[Kind, Callable[[Json], Progress]] = {
    kinds.DEPLOYMENT: _deployment,
    kinds.DEPLOYMENT_CONFIG: _deployment,
    kinds.STATEFUL_SET: _stateful_set,
    kinds.DAEMON_SET: _daemon_set,
    kinds.JOB: _job,
    kinds.CRON_JOB: _cron_job,
    kinds.ROLLOUT: _rollout,
}
