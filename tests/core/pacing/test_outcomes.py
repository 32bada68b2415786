"""What pods and status show of a roll. No control plane."""

from dataclasses import dataclass, field

import pytest
from msgspec.structs import replace

from core.base import values
from core.config.settings import Settings
from core.kube import kinds
from core.model import pods, record
from core.model.record import Entry, Roll
from core.model.workload import project
from core.pacing.cap import rollout_deadline
from core.pacing.facts import UNKNOWN, Watched
from core.pacing.needs import need_of
from core.pacing.policy import policy_of
from core.pacing.state import state_of
from tests.support import manifests

AT = 1_800_000_000
SOURCE = "configmap/app"
ROLLING = {"replicas": 2, "updatedReplicas": 1, "availableReplicas": 1}
DONE = {"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}
NOT_READY = {"state": {"running": {}}}


@dataclass
class Facts:
    found: object = UNKNOWN
    seen: Watched = field(default_factory=Watched)

    def pods(self):
        return self.found

    def watched(self):
        return self.seen

    def failed_pods(self):
        return []

    def staging(self, *_):
        return None

    missing = limit_hold = peer = staging


def pod(created=1, ready=None, container=None, init=None, conditions=()):
    """Times are seconds after the roll. `ready` is when it became so."""
    readiness = {"type": "Ready", "status": str(ready is not None)}
    readiness["lastTransitionTime"] = values.rfc3339(AT + (ready or created))
    status = {"conditions": [readiness, *conditions]}
    for name, one in (("containerStatuses", container), ("initContainerStatuses", init)):
        status[name] = [{"name": name[:4], **one}] if one else []
    metadata = {"name": "p", "uid": "u", "creationTimestamp": values.rfc3339(AT + created)}
    return pods.project({"metadata": metadata, "status": status})


def workload(status, kind=kinds.STATEFUL_SET, **options):
    found = manifests.workload(kind.kind, "web", replicas=1, **options)
    found["metadata"] |= {"namespace": "ns", "uid": "uid", "generation": 2}
    return project(kind, found | {"status": {"observedGeneration": 2, **status}}, Settings())


def rolled(subject, **fields):
    roll = Roll("id", AT, AT, {SOURCE: "updated"}, template=subject.template, **fields)
    sources = {SOURCE: Entry("2", "sha256:new")}
    return replace(record.blank("uid"), sources=sources, rolls=1, recent=(AT,), roll=roll)


def need(subject, written, after, found=UNKNOWN, seen=None):
    facts, settings = Facts(found, seen or Watched()), Settings()
    return need_of(subject, policy_of(subject, {}, settings), written, facts, settings, AT + after)


def waiting(reason):
    return {"state": {"waiting": {"reason": reason, "message": "password=hunter2"}}}


EXITED = {"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "password=hunter2"}}
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


@pytest.mark.parametrize(
    ("one", "outcome", "cause"),
    [
        (pod(container={"state": EXITED, "restartCount": 2}), "failed", "OOMKilled, exit code 137"),
        (pod(container={"state": EXITED, "restartCount": 1}), "", "1 restart"),
        (
            pod(container=waiting("PodInitializing"), init={"state": EXITED, "restartCount": 2}),
            "failed",
            "container init",
        ),
        (pod(container=waiting("CreateContainerConfigError")), "", "ConfigError"),
        (pod(container=waiting("ImagePullBackOff")), "", "ImagePullBackOff"),
        (pod(container=waiting("a reason with password=hunter2")), "", "not ready"),
        (pod(container=NOT_READY), "", "running but not ready"),
        (pod(conditions=[UNSCHEDULABLE]), "", "cannot be scheduled (Unschedulable)"),
        (
            pod(-60, container={"state": EXITED, "restartCount": 9}),
            "",
            "0 of 1 new pods ready, 1 old",
        ),
    ],
)
def test_what_a_pod_shows(one, outcome, cause):
    subject = workload(ROLLING)

    judged = need(subject, rolled(subject), 20, [one]).record

    state = state_of(subject, judged, pods=[one])
    assert (judged.roll.outcome, state.name) == (outcome, outcome or "rolling")
    assert cause in state.detail
    assert "hunter2" not in state.detail + record.write(judged)


@pytest.mark.parametrize(
    ("found", "since", "succeeds_at"),
    [([pod(ready=3)], 0, 18), ([pod(ready=3)], 9, 24), ([pod(ready=3), pod(ready=12)], 0, 27)],
)
def test_it_succeeds_after_15_unbroken_seconds(found, since, succeeds_at):
    subject, seen = workload(DONE), Watched(True, since and AT + since)

    early, then = (need(subject, rolled(subject), succeeds_at + s, found, seen) for s in (-1, 0))

    assert (early.record.roll.outcome, early.due_at) == ("", AT + succeeds_at)
    assert then.record.roll.outcome == "succeeded"
    assert (then.due_at, then.look_at) == (None, None)


def test_the_deadline_runs_from_the_last_progress():
    subject = workload(ROLLING)
    found = [pod(1, ready=3000), pod(3001, container=NOT_READY)]

    still, late = (need(subject, rolled(subject), s, found).record.roll for s in (3600, 3601))

    assert (still.outcome, late.outcome) == ("", "failed")
    assert late.cause.startswith("no progress for 600s: pod p")


def test_looks_are_dense_where_a_crash_shows_and_then_widen():
    subject, looks = workload(ROLLING), [0]
    for _ in range(20):
        seen = Watched(False, AT, looked_at=AT + looks[-1])
        looks.append(need(subject, rolled(subject), looks[-1], seen=seen).look_at - AT)

    assert looks[1:6] == pytest.approx([10, 20, 23, 26, 29])
    assert looks[-1] - looks[-2] == 600


@pytest.mark.parametrize(
    ("subject", "fields", "state"),
    [
        (workload(ROLLING), {"outcome": "failed", "cause": "why"}, "failed"),
        (workload(ROLLING, spec={"updateStrategy": {"type": "OnDelete"}}), {}, "stale"),
        (workload(ROLLING, kinds.DEPLOYMENT, spec={"paused": True}), {}, "stale"),
        (workload({"phase": "Paused", "availableReplicas": 1}, kinds.ROLLOUT), {}, "rolling"),
    ],
)
def test_a_failed_or_paused_roll_is_not_polled(subject, fields, state):
    written = rolled(subject, **fields)

    later = need(subject, written, 86400)

    assert (later.record, later.due_at, later.look_at) == (written, None, None)
    assert state_of(subject, written).name == state


def test_a_roll_that_fails_a_second_time_is_not_a_first_failure():
    subject = workload(ROLLING)
    written = rolled(subject, outcome="succeeded", failures=1, bake=60, pods=1)
    written = replace(written, sources={SOURCE: Entry("2", stage=record.ON_TRIAL)})

    again = need(subject, written, 50, [pod(container={"state": EXITED, "restartCount": 5})])

    assert (again.record.roll.outcome, again.record.roll.failures) == ("failed", 2)


def test_a_kind_without_pods_is_judged_by_its_condition():
    ready = {"type": "Ready", "status": "False", "reason": "RevisionFailed", "message": "hunter2"}
    subject = workload({"conditions": [ready]}, kinds.KNATIVE_SERVICE)

    roll = need(subject, rolled(subject), 20, []).record.roll

    assert (roll.outcome, roll.cause) == ("failed", "its Ready condition is False (RevisionFailed)")


def test_a_place_under_the_cap_is_for_our_own_rollout():
    rolling, done = workload(ROLLING), workload(DONE)
    theirs = workload(ROLLING, template_annotations={"a": "deploy"})

    assert rollout_deadline(rolling, rolled(rolling)) == AT + 600
    assert rollout_deadline(theirs, rolled(rolling)) is None
    assert rollout_deadline(done, rolled(done)) is None
    assert rollout_deadline(done, rolled(done), until_succeeded=True) > AT + 600
