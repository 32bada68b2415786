"""Whether a roll has failed, and whose doing that is. No control plane."""

import pytest
from msgspec.structs import replace

from core.config.settings import Settings
from core.kube import kinds
from core.model import record, reload_note
from core.model.progress import Progress
from core.model.record import Roll
from core.pacing import evictions, harm, loops, outcomes, warnings
from core.pacing.facts import Watched
from core.pacing.holds import Peer
from core.pacing.policy import policy_of
from tests.core.pacing.scenes import (
    AT,
    DONE,
    DOWN,
    ROLLING,
    SECRET_WORDS,
    SOURCE,
    exited,
    judge,
    owing,
    pod,
    rolled,
    running,
    waiting,
    when,
    workload,
)

OTHER = "configmap/other"
CRASHING = pod(exited(18, 2))
UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "0/3 nodes are available: 3 Insufficient cpu. preemption: not helpful",
}
CLAIM = {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}
OLD = pod(name="old", created=-900, ready=-890, spec=CLAIM | {"nodeName": "node-b"})


def verdict(judged):
    return judged.record.roll.outcome, judged.record.roll.blame


def test_an_app_that_fails_beside_a_sidecar_with_no_image_is_not_the_contents_doing():
    containers = [{"name": "app", **exited(20, 2)}, {"name": "db", **waiting("ImagePullBackOff")}]
    subject, pods = workload(ROLLING), [pod(status={"containerStatuses": containers})]
    assert verdict(judge(subject, rolled(subject), 30, pods)) == ("", "cluster")


def test_restarts_from_long_before_a_reload_do_not_fail_it():
    note = reload_note.text_of(reload_note.Note("id", "done", AT + 2, {}))
    metadata = {"annotations": {reload_note.ANNOTATION: note}}
    veteran = pod(running(-86400, restarts=3), created=-900_000, lost=10, metadata=metadata)
    subject = workload(DOWN)
    written = rolled(subject, reload=record.RELOADED, reload_at=AT + 3)
    assert verdict(judge(subject, written, 12, [veteran])) == ("", "")


@pytest.mark.parametrize(
    ("created", "revision", "doubt"), [(-40, "new", "unknown"), (1, "new", ""), (-40, "", "")]
)
def test_a_deploy_that_had_yet_to_start_before_the_change_may_be_the_cause(
    created, revision, doubt
):
    labels = {"labels": {"pod-template-hash": revision}}
    pods = [OLD, pod(waiting("ContainerCreating"), created=created, metadata=labels)]
    assert harm.doubt_in(workload(ROLLING), pods, changed=AT, now=AT + 2) == doubt


def refusing(message):
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate"}
    status = ROLLING | {"conditions": [failure | {"message": f"{message} {SECRET_WORDS}"}]}
    return workload(status, kinds.DEPLOYMENT)


@pytest.mark.parametrize(
    ("one", "after", "has_failed"),
    [
        pytest.param(CRASHING, 20, True, id="three exits"),
        pytest.param(pod(running(18, 2)), 20, False, id="two exits, and running"),
        pytest.param(pod(running(40, 3)), 44, True, id="three exits, and running"),
        pytest.param(pod(waiting("CreateContainerConfigError")), 20, False, id="a cold cache"),
        pytest.param(pod(waiting("CreateContainerConfigError")), 32, True, id="a missing key"),
        pytest.param(pod(waiting("CreateContainerError")), 32, True, id="a refused value"),
        pytest.param(
            pod(waiting("CreateContainerConfigError"), reported=40), 54, False, id="after a pull"
        ),
        pytest.param(pod(waiting("CreateContainerError"), reported=149), 150, True, id="reworded"),
    ],
)
def test_what_fails_a_roll_at_once(one, after, has_failed):
    subject = workload(ROLLING)

    judged = judge(subject, rolled(subject), after, [one])

    assert verdict(judged) == (("failed", "content") if has_failed else ("", ""))
    assert SECRET_WORDS not in record.write(judged.record)


@pytest.mark.parametrize(
    ("subject", "found", "cause"),
    [
        (refusing("exceeded quota: cpu, requested"), [OLD], "the quota cpu refuses its new pods"),
        (refusing('admission webhook "a.b" denied'), [OLD], "the admission webhook a.b refuses"),
        (refusing("something else"), [OLD], "the API server refuses its new pods"),
        (workload({}), [], "only 0 of its 1 pods exist; if a quota"),
        (
            workload(ROLLING),
            [pod(conditions=[UNSCHEDULABLE])],
            "p cannot be scheduled (Unschedulable): 0/3 nodes are available: 3 Insufficient cpu",
        ),
        (workload(ROLLING), [pod(waiting("ImagePullBackOff"))], "pod p, container app: ImagePull"),
        (
            workload(ROLLING),
            [OLD, pod(waiting("ContainerCreating"), spec=CLAIM)],
            "on node node-a; pod old has its volume claim data on node node-b",
        ),
        (
            workload(ROLLING),
            [
                pod(
                    running(2) | {"ready": True},
                    conditions=[{"type": "ContainersReady", "status": "True"}],
                )
            ],
            "pod p is on node node-a, which does not answer",
        ),
        (
            workload(DOWN),
            [pod(created=-900, metadata={"deletionTimestamp": when(-5)})],
            "pod p stays Terminating on node node-a",
        ),
    ],
)
def test_the_cluster_blocks_at_the_first_look_and_fails_at_the_deadline(subject, found, cause):
    written = rolled(subject)

    blocked = judge(subject, written, 10, found)
    again = judge(subject, blocked.record, 500, found)
    late = judge(subject, blocked.record, 700, found)

    assert (verdict(blocked), verdict(late)) == (("", "cluster"), ("failed", "cluster"))
    ((reason, message),) = warnings.for_write(subject.key, written, blocked.record)
    assert (reason, again.record) == ("RolloutBlocked", blocked.record)
    assert cause in message
    assert cause in late.record.roll.cause
    assert SECRET_WORDS not in message


def test_the_exporter_sees_a_quota_with_no_look_and_a_look_clears_it():
    subject = refusing("exceeded quota: cpu, requested")
    blocked = judge(subject, rolled(subject), 0.1).record

    lifted = judge(workload(ROLLING, kinds.DEPLOYMENT), blocked, 20, [pod(running(19))])

    assert (blocked.roll.blame, lifted.record) == ("cluster", rolled(subject))


def test_a_pod_that_only_takes_a_while_to_be_created_blocks_nothing():
    subject = workload(ROLLING)

    judged = judge(subject, rolled(subject), 90, [pod(waiting("ContainerCreating"))])

    assert judged.record == rolled(subject)


def test_a_roll_that_the_cluster_failed_is_the_content_s_once_its_pod_crashes():
    subject = workload(ROLLING)
    written = rolled(subject, outcome="failed", ended=AT + 600, blame="cluster", undo="refused")

    later = judge(subject, written, 2000, [pod(exited(1990, 2))])

    assert judge(subject, written, 601).look_at == AT + 610
    assert (*verdict(later), later.record.roll.undo) == ("failed", "content", "")
    assert judge(subject, later.record, 2001).look_at is None


@pytest.mark.parametrize(("started", "blame"), [(2, "content"), (590, "unknown")])
def test_a_pod_that_is_not_ready_at_the_deadline_must_have_had_its_chance(started, blame):
    subject = workload(ROLLING)

    assert verdict(judge(subject, rolled(subject), 700, [pod(running(started))])) == (
        "failed",
        blame,
    )


@pytest.mark.parametrize(
    ("status", "count", "outcome"),
    [
        ({"message": "Usage of EmptyDir volume exceeds the limit"}, 3, "failed"),
        ({"message": "Usage of EmptyDir volume exceeds the limit"}, 2, ""),
        ({"message": "The node was low on resource: memory"}, 3, ""),
        ({"reason": "OutOfcpu"}, 9, ""),
    ],
)
def test_three_new_pods_that_failed_by_themselves_fail_the_roll(status, count, outcome):
    subject, status = workload(ROLLING), {"phase": "Failed", "reason": "Evicted"} | status
    failed = [pod(name=f"p{n}", status=status) for n in range(count)]
    earlier = pod(created=-900, status={"phase": "Failed"})

    judged = judge(subject, rolled(subject), 90, [pod(running(80))], failed=[earlier, *failed])

    assert verdict(judged) == (outcome, outcome and "content")


STARTUP = {"startupProbe": {"periodSeconds": 10, "failureThreshold": 90}}


@pytest.mark.parametrize(
    ("options", "seconds"),
    [
        ({}, 600),
        ({"spec": {"minReadySeconds": 660}}, 1260),
        ({"container": STARTUP}, 1500),
        ({"container": STARTUP, "spec": {"progressDeadlineSeconds": 90}}, 90),
        ({"container": STARTUP, "annotations": {"rollcall/deadline": " 40s"}}, 40),
        ({"template_annotations": {"rollcall/deadline": "2h"}}, 7200),
        ({"annotations": {"rollcall/deadline": "soon"}}, 600),
    ],
)
def test_the_deadline_is_what_was_asked_for_and_gets_a_look(options, seconds):
    subject, found = workload(ROLLING, **options), [pod(running(0), created=0)]

    early, late = (judge(subject, rolled(subject), seconds + s, found) for s in (-1, 0))

    assert (verdict(early), verdict(late)) == (("", ""), ("failed", "content"))
    seen = Watched(False, AT, looked_at=AT + seconds - 1)
    assert judge(subject, rolled(subject), seconds - 1, seen=seen).look_at == AT + seconds


@pytest.mark.parametrize("text", ["soon", "0s"])
def test_a_deadline_that_makes_no_sense_is_reported(text):
    subject = workload(DONE, annotations={"rollcall/deadline": text})

    (problem,) = policy_of(subject, {}, Settings()).problems

    assert problem.startswith("rollcall/deadline: ")


def test_a_longer_deadline_overrides_the_deployment_s_own():
    status = ROLLING | {
        "conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]
    }
    plain = workload(status, kinds.DEPLOYMENT)
    patient = workload(status, kinds.DEPLOYMENT, annotations={"rollcall/deadline": "1h"})

    judged = [judge(one, rolled(one), 601, [pod(running(2))]) for one in (plain, patient)]

    assert list(map(verdict, judged)) == [("failed", "content"), ("", "")]


def test_a_pod_that_keeps_being_replaced_does_not_put_the_deadline_off_for_ever():
    subject, seen = workload(DOWN), Watched(False, AT)

    judged = judge(subject, rolled(subject), 1230, [pod(running(1221), created=1220)], seen=seen)

    assert verdict(judged) == ("failed", "unknown")


@pytest.mark.parametrize("error", [600, -600])
def test_a_node_s_clock_does_not_matter(error):
    subject = workload(DONE)
    one = pod(
        running(3 + error), ready=5 + error, reported=5, status={"startTime": when(1 + error)}
    )

    assert (one.started_at, one.ready_changed) == (AT + 3, AT + 5)
    assert judge(subject, rolled(subject), 19, [one]).due_at == AT + 20
    assert verdict(judge(subject, rolled(subject), 20, [one])) == ("succeeded", "")


@pytest.mark.parametrize(
    ("old", "others", "fields", "outcome"),
    [
        pytest.param(exited(15, 3), [], {}, "failed", id="it crashes on the content"),
        pytest.param(running(15, 7), [], {}, "", id="it has only restarted"),
        pytest.param(exited(15, 3), [pod(ready=5)], {}, "", id="a new pod is fine"),
        pytest.param(exited(15, 3), [], {"repairs": True}, "", id="this is its fix"),
        pytest.param(exited(15, 3), [], {"doubt": "other"}, "", id="it crashed before"),
    ],
)
def test_an_old_pod_that_restarts_speaks_for_the_content(old, others, fields, outcome):
    subject, found = workload(DOWN), [pod(old, name="old", created=-900, lost=2), *others]

    judged = judge(subject, rolled(subject, **fields), 20, found)

    assert verdict(judged) == (outcome, outcome and "content")


def fails_by(subject, written):
    """Whose doing it is if the change that is owed now rolls, and crashes."""
    roll = Roll("next", AT, AT, written.pending.sources, template=subject.template)
    roll = outcomes.begun(subject, written, roll, Settings())
    return judge(
        subject, replace(written, pending=None, roll=roll), 20, [CRASHING]
    ).record.roll.blame


@pytest.mark.parametrize(
    ("last", "blame"),
    [
        ({"outcome": "succeeded", "source": OTHER}, "content"),
        ({"outcome": "failed", "blame": "content"}, "content"),
        ({"outcome": "failed", "blame": "cluster"}, "content"),
        ({"outcome": "failed", "blame": "other", "doubt": "other"}, "other"),
        ({"outcome": "failed", "blame": "unknown", "carried": True}, "unknown"),
        ({"outcome": "failed", "blame": "content", "source": OTHER}, "other"),
        ({"source": OTHER}, "unknown"),
    ],
)
def test_whose_doing_a_crash_is_after_another_roll(last, blame):
    subject = workload(ROLLING)

    assert fails_by(subject, owing(rolled(subject, **last))) == blame


@pytest.mark.parametrize(
    ("one", "blame"),
    [
        pytest.param(pod(exited(-20, 9), created=-900, lost=-1), "other", id="crashing"),
        pytest.param(pod(running(-800), created=-900), "other", id="never Ready"),
        pytest.param(pod(running(-5), created=-6), "unknown", id="starting"),
        pytest.param(pod(created=-900, conditions=[UNSCHEDULABLE]), "unknown", id="never ran"),
    ],
)
def test_whose_doing_a_crash_is_if_a_pod_was_in_trouble_before_the_change(one, blame):
    subject = workload(DOWN)

    assert fails_by(subject, judge(subject, owing(), 0, [one]).record) == blame


def test_a_workload_that_recovers_while_it_waits_is_in_no_doubt():
    subject, written, seen = workload(DONE), owing(doubt="other"), Watched(True, AT + 50)

    assert judge(subject, written, 60, seen=seen).due_at == AT + 65
    assert judge(subject, written, 65, seen=seen).record == owing()


def test_a_carried_change_fails_by_nobody_s_known_doing():
    subject = workload(ROLLING)

    judged = judge(subject, rolled(subject, carried=True), 20, [CRASHING])

    assert (verdict(judged), judged.look_at) == (("failed", "unknown"), None)


def test_a_pod_that_starts_on_a_change_that_waits_can_be_harmed_and_is_then_repaired():
    subject, successor = workload(DOWN), [pod(exited(120, 2), created=100)]
    assert judge(subject, owing(), 101, seen=Watched(False, AT + 100)).look_at == AT + 110

    harmed = judge(subject, owing(), 124, successor).record
    fix = replace(harmed, pending=replace(harmed.pending, last=AT + 200))
    fixed = judge(subject, fix, 200, successor).record

    assert outcomes.harm_of(harmed).startswith("pod p, container app: Error")
    assert [one[0] for one in warnings.for_write(subject.key, owing(), harmed)] == [
        "ConsumerHarmed"
    ]
    assert (outcomes.has_failed(subject, harmed), outcomes.has_failed(subject, fixed)) == (
        False,
        True,
    )
    assert not outcomes.harm_of(fixed)


def test_a_workload_that_was_broken_before_is_not_harmed():
    subject, written = workload(DOWN), owing(doubt="other")

    assert judge(subject, written, 124, [pod(exited(120, 2), created=100)]).record == written


FIRST = pod(name="first", ready=2)


@pytest.mark.parametrize(
    ("found", "status", "passes_at"),
    [
        pytest.param([FIRST], DONE, 80, id="calm"),
        pytest.param([FIRST, pod(created=70, ready=75)], DONE, 80, id="a pod was added"),
        pytest.param([FIRST, pod(running(79), created=78)], DOWN, 80, id="one is being added"),
        pytest.param([pod(running(50, 1), ready=52)], DONE, 127, id="a restart"),
        pytest.param([pod(ready=60)], DONE, 135, id="it lost readiness"),
        pytest.param(
            [FIRST, pod(running(72, 1), created=70, ready=73)], DONE, 148, id="added, too"
        ),
    ],
)
def test_what_starts_a_bake_again(found, status, passes_at):
    subject, seen = workload(status), Watched(True, AT + 75, looked_at=AT + 75)
    written = rolled(subject, stage="trial", outcome="succeeded", ended=AT + 20, pods=1, bake=60)

    early, then = (judge(subject, written, passes_at + s, found, seen=seen) for s in (-1, 0))

    assert [one.record.sources[SOURCE].stage for one in (early, then)] == ["trial", "passed"]
    exporter = judge(subject, early.record, passes_at - 1, seen=seen)
    assert (exporter.due_at or exporter.look_at) == AT + passes_at


@pytest.mark.parametrize(
    ("found", "outcome"),
    [
        pytest.param([FIRST, pod(created=12, ready=14)], "succeeded", id="one was added"),
        pytest.param([FIRST, pod(running(19), created=18)], "succeeded", id="one is being added"),
        pytest.param([FIRST, pod(running(19, 1), created=18)], "", id="that one has restarted"),
        pytest.param([FIRST, OLD], "", id="an old one is left"),
        pytest.param([pod(ready=9), pod(created=12, ready=14)], "", id="none has been Ready long"),
    ],
)
def test_scaling_does_not_keep_a_roll_from_succeeding(found, outcome):
    subject, seen = workload(DOWN, replicas=2), Watched(False, AT + 18)

    assert (
        judge(subject, rolled(subject, pods=1), 20, found, seen=seen).record.roll.outcome == outcome
    )


def knative(status, message=""):
    ready = {"type": "Ready", "status": status, "reason": "RevisionFailed", "message": message}
    return workload({"conditions": [ready]}, kinds.KNATIVE_SERVICE)


@pytest.mark.parametrize(("found", "pods", "stage"), [([], 0, ""), ([FIRST], 1, "passed")])
def test_a_knative_revision_proves_a_change_only_with_a_pod(found, pods, stage):
    subject = knative("True")

    judged = judge(subject, rolled(subject, stage="trial"), 20, found).record

    assert (judged.roll.outcome, judged.roll.pods) == ("succeeded", pods)
    assert judged.sources[SOURCE].stage == stage


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ([pod(conditions=[UNSCHEDULABLE])], ("", "cluster")),
        ([pod(running(18, 2))], ("", "")),
        ([CRASHING], ("failed", "content")),
    ],
)
def test_a_knative_service_that_is_not_ready_is_judged_by_its_pods(found, expected):
    subject = knative("False")

    assert verdict(judge(subject, rolled(subject), 44, found)) == expected
    assert judge(subject, rolled(subject), 44).record == rolled(subject)


@pytest.mark.parametrize(
    ("status", "outcome"),
    [
        ({"abortedAt": when(-900)}, ""),
        ({"abortedAt": when(-900), "restartedAt": when(0)}, "succeeded"),
        ({"abortedAt": when(10), "restartedAt": when(0)}, "failed"),
    ],
)
def test_an_argo_rollout_that_was_aborted_earlier_restarts_its_stable_pods(status, outcome):
    status = {"phase": "Degraded", "abort": True, "availableReplicas": 1} | status
    subject = workload(status, kinds.ROLLOUT, spec={"restartAt": when(0)})

    assert judge(subject, rolled(subject), 30, [FIRST]).record.roll.outcome == outcome


def test_an_argo_rollout_that_is_retried_is_no_longer_failed():
    aborted = workload({"phase": "Degraded", "abort": True}, kinds.ROLLOUT)
    failed = judge(aborted, rolled(aborted), 30, [])

    retried = judge(workload({"phase": "Progressing"}, kinds.ROLLOUT), failed.record, 90)

    assert (verdict(failed), verdict(retried)) == (("failed", "unknown"), ("", ""))


@pytest.mark.parametrize(
    ("run", "after", "outcome"),
    [
        (Progress("rolling"), 9000, ""),
        (Progress("complete", healthy=True), 5, "succeeded"),
        (Progress("failed", "the Job failed"), 5, "failed"),
        (None, 5, ""),
        (None, 60, "started"),
    ],
)
def test_a_cron_job_s_roll_ends_as_its_run_does(run, after, outcome):
    subject = workload({}, kinds.CRON_JOB)

    judged = judge(subject, rolled(subject), after, peers={"web-id": run and Peer(run)})

    assert judged.record.roll.outcome == outcome


def test_a_later_run_that_goes_well_ends_a_cron_job_s_failure():
    subject = workload({"lastSuccessfulTime": when(3600)}, kinds.CRON_JOB)
    written = rolled(subject, outcome="failed", ended=AT + 5, blame="unknown")

    assert verdict(judge(subject, written, 3601)) == ("succeeded", "")


def change_during_roll(loops_so_far, keys=("state",), found=(FIRST,), **fields):
    subject = workload(DONE)
    written = rolled(subject, loops=loops_so_far, keys={SOURCE: ("state",)}, **fields)
    return judge(subject, owing(written, 5, keys={SOURCE: keys}), 5, found).record


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        pytest.param(change_during_roll(2), 0, id="the third"),
        pytest.param(change_during_roll(3), 300, id="the fourth"),
        pytest.param(change_during_roll(5), 1200, id="the sixth"),
        pytest.param(change_during_roll(2**60), 86400, id="at most a day"),
        pytest.param(change_during_roll(3, keys=("url",)), 0, id="another key"),
        pytest.param(change_during_roll(3, found=[pod()]), 0, id="no pod had started"),
        pytest.param(change_during_roll(3, outcome="succeeded"), 0, id="the roll had ended"),
    ],
)
def test_when_changes_during_rolls_are_taken_for_a_loop(written, seconds):
    hold = loops.loop_hold(written.pending, AT + 5)

    assert (hold.until - AT - 5 if hold else 0) == seconds
    assert not hold or f"the key state of {SOURCE}" in hold.detail
    assert not loops.loop_hold(written.pending, AT + 5 + seconds)


def test_a_roll_that_is_open_only_in_its_record_is_no_part_of_a_loop():
    subject = workload(DONE)
    written = owing(rolled(subject, loops=3), 100)

    assert judge(subject, written, 100, [FIRST]).record.pending.loops == 0


@pytest.mark.parametrize(
    ("found", "fields", "is_held"),
    [
        pytest.param([FIRST], {}, False, id="its one pod has written"),
        pytest.param([FIRST, pod(ready=8)], {}, True, id="its second pod writes too"),
        pytest.param([FIRST, pod(ready=8)], {"outcome": "succeeded"}, False, id="later"),
    ],
)
def test_a_change_during_the_hold_ends_it_unless_a_new_pod_made_it(found, fields, is_held):
    subject = workload(DONE)
    written = owing(rolled(subject, loops=3, **fields), 5, last=9, loops=4)

    pending = judge(subject, written, 9, found).record.pending

    assert bool(loops.loop_hold(pending, AT + 9)) == is_held


@pytest.mark.parametrize(
    ("one", "fields", "is_evicted"),
    [
        pytest.param({"lost": 5}, {}, False, id="it fails a probe"),
        pytest.param({"lost": -5}, {}, False, id="it failed one just before"),
        pytest.param({"lost": 5}, {"repairs": True}, False, id="it fails one during a repair"),
        pytest.param({}, {}, False, id="it is slow to start"),
        pytest.param({}, {"interrupts": True}, True, id="the roll before never got it Ready"),
        pytest.param({"container": exited(5, 4)}, {"repairs": True}, True, id="it crashes"),
    ],
)
def test_which_old_pod_of_a_stateful_set_is_evicted(one, fields, is_evicted):
    subject = workload(DOWN)
    labels = {"labels": {"controller-revision-hash": "ours"}}
    old = pod(**{"container": running(-59)} | one, created=-60, metadata=labels)

    stuck = evictions.stuck_pods(
        subject, rolled(subject, **fields), [old], lambda: {"ours"}, AT + 10
    )

    assert stuck == [old] * is_evicted


def test_a_pod_that_stays_terminating_holds_up_no_eviction():
    subject = workload(DONE, replicas=2)
    lost = pod(name="lost", created=-900, metadata={"deletionTimestamp": when(-60)})
    written = replace(rolled(subject), evicting=("lost", "old"))

    victim, _ = evictions.next_victim([lost, OLD, FIRST], written.evicting, 2, AT + 5)
    done = judge(subject, written, 30, [lost, FIRST, pod(created=6, ready=7)]).record

    assert (victim, done.evicting) == (OLD, ())
