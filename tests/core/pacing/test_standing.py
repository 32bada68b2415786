"""Which pods have which content, and what a consumer is then called. Times are in seconds."""

import pytest
from msgspec.structs import replace

from core.following.markers import value_in
from core.kube import kinds
from core.model import record
from core.model.record import Entry, Period
from core.pacing import owed, standing
from core.pacing.state import state_of
from tests.core.pacing.scenes import (
    AT,
    DONE,
    ROLLING,
    SOURCE,
    Facts,
    owing,
    pod,
    rolled,
    running,
    when,
    workload,
)
from tests.support.manifests import Use

DIGEST = "sha256:0123456789abcdef"
USES = {"containers": [{"name": "app", "envFrom": [{"configMapRef": {"name": "app"}}]}]}
WEB = workload(DONE, kinds.DEPLOYMENT)


def entry(since=0, had=None, **fields):
    """`had` is an earlier period in which it had the content that it has now."""
    earlier = (Period(DIGEST[-12:], *(AT + moment for moment in had)),) if had else ()
    return Entry("2", DIGEST, since=AT + since, earlier=earlier, **fields)


def having(one, written=None):
    return replace(written or record.blank("uid"), sources={SOURCE: one})


def started(created, restarted=None, **parts):
    container = running(created) if restarted is None else running(restarted, restarts=1)
    return pod(container, created=created, ready=created + 1, **parts)


def with_sidecar(app, sidecar, **parts):
    times = {"app": app, "sidecar": sidecar}
    statuses = [{"name": name, **running(at, restarts=1)} for name, at in times.items()]
    return pod(created=-500, status={"containerStatuses": statuses}, **parts)


BACK = entry(had=(-1000, -100))
WRITTEN = entry(origin=record.WRITTEN)


@pytest.mark.parametrize(
    ("one", "subject", "has_it"),
    [
        (entry(), started(0), True),
        (entry(), started(-1), False),
        (entry(), started(-100, restarted=50), False),  # its files may still be the old ones
        (entry(), pod(created=-1), False),
        (BACK, started(-500), True),
        (BACK, started(-50), False),
        (BACK, started(-2000), False),
        (BACK, started(-500, restarted=-50), False),
        (BACK, started(-500, restarted=-100), False),  # It may have been at -99.
        (BACK, started(-500, restarted=-101), True),
        (BACK, started(-500, restarted=50), True),
        (BACK, with_sidecar(app=-50, sidecar=50), False),
        (replace(BACK, digest="sha256:another-content"), started(-500), False),
        (WRITTEN, started(-1), False),
        (WRITTEN, pod(running(1), created=-1), True),
        (WRITTEN, pod(created=-1), True),
        (entry(origin=record.APPEARED), started(-1, spec=USES), False),
        (entry(origin=record.IMMUTABLE), started(100), False),
    ],
)
def test_a_pod_has_a_content_only_if_it_started_while_that_was_live(one, subject, has_it):
    assert standing.has_content(WEB, having(one), SOURCE, subject) == has_it


@pytest.mark.parametrize(
    ("status", "kind", "has_it"),
    [
        (ROLLING, kinds.DEPLOYMENT, False),
        (DONE, kinds.DEPLOYMENT, True),  # A webhook has taken the reference out.
        ({"phase": "Healthy"}, kinds.ROLLOUT, False),
    ],
)
def test_a_pod_without_the_source_is_from_before_a_deploy(status, kind, has_it):
    subject = workload(status, kind, uses=[Use("ConfigMap", "app")])
    assert standing.has_content(subject, having(entry()), SOURCE, started(1)) == has_it


@pytest.mark.parametrize("skew", [-600, 600])
def test_a_nodes_clock_plays_no_part(skew):
    def on_that_node(created):
        status = {"startTime": when(created + skew)}
        return pod(running(created + skew + 1), created=created, status=status)

    assert not standing.started_on("configmap/app", WRITTEN, on_that_node(-30))
    assert standing.started_on("configmap/app", WRITTEN, on_that_node(30))


@pytest.mark.parametrize(("started", "one"), [(3600, WRITTEN), (-3600, BACK)])
def test_a_start_is_unknown_once_the_nodes_clock_has_been_set(started, one):
    reported = 30 if one is WRITTEN else -50
    subject = pod(running(started), created=-500, reported=reported)
    assert not standing.started_on(SOURCE, one, subject)


@pytest.mark.parametrize(("user", "has_it"), [("app", True), ("sidecar", False), ("", False)])
def test_only_the_containers_that_use_a_source_count_if_any_does(user, has_it):
    uses = {"containers": [USES["containers"][0] | {"name": user}] if user else []}
    subject = with_sidecar(app=50, sidecar=-50, spec=uses)
    assert standing.started_on(SOURCE, WRITTEN, subject) == has_it


@pytest.mark.parametrize(("created", "name"), [(-1, "stale"), (1, "current")])
def test_pods_that_were_replaced_are_current_whatever_their_template(created, name):
    paused = workload(ROLLING | {"updatedReplicas": 0}, kinds.DEPLOYMENT, spec={"paused": True})
    notified = replace(having(entry()), notified=owing().pending)

    for subject, written in ((paused, having(entry(), rolled(paused))), (WEB, notified)):
        assert state_of(subject, written, pods=[started(created)]).name == name


def test_near_the_edge_only_a_roll_that_came_after_the_change_speaks_for_a_pod():
    marked = {"annotations": {"marker": "new"}}
    new, old = started(1, metadata=marked), started(1, name="old")
    written = rolled(WEB, marker="marker", marked=value_in({"metadata": marked}, "marker"))

    after, before = (having(entry(10, rolled=flag), written) for flag in (True, False))

    assert standing.old_pods(WEB, after, [new, old]) == [old]
    assert standing.old_pods(WEB, before, [new, old]) == [new, old]


def terminating(until):
    return started(-100, name="old", metadata={"deletionTimestamp": when(until)})


@pytest.mark.parametrize(
    ("subject", "one", "pods", "name", "words"),
    [
        (WEB, entry(), [started(1)], "current", ""),
        (WEB, entry(), [started(-1)], "stale", "nothing replaces them"),
        (workload(ROLLING), entry(), [started(-1)], "rolling", "a deploy has yet to"),
        (WEB, entry(), [started(1), terminating(1800)], "rolling", "old is Terminating"),
        (WEB, entry(), [started(1), terminating(30)], "current", "old is Terminating past"),
        (WEB, WRITTEN, [started(-1)], "unverified", "was not looking"),
        (WEB, entry(origin=record.APPEARED), [started(-1, spec=USES)], "stale", "existed"),
    ],
)
def test_the_commands_and_the_gauges_call_it_the_same(subject, one, pods, name, words):
    state = state_of(subject, having(one), pods=pods, now=AT + 60)
    assert (state.name, words in state.detail) == (name, True)

    written = standing.noted(subject, having(one), pods)
    is_draining = any(each.deleting for each in pods)
    assert state_of(subject, written).name == ("current" if is_draining else name)
    assert state_of(subject, written, pods=pods, now=AT + 60) == state


def test_pods_that_cannot_be_found_leave_a_custom_resource_to_its_status():
    written = having(entry(outdated=True))
    phases = {"Degraded": "stale", "Progressing": "rolling", "Healthy": "current"}
    for phase, name in phases.items():
        assert state_of(workload({"phase": phase}, kinds.ROLLOUT), written, pods=[]).name == name


@pytest.mark.parametrize(
    ("one", "pods", "is_owed"),
    [
        (entry(), [started(11)], False),
        (entry(), [started(5)], True),  # its kubelet's copy may have lagged
        (entry(), [started(11), started(-5)], True),
        (entry(), [started(-5, restarted=30)], True),
        (entry(), [], True),
        (BACK, [started(-500)], False),
        (BACK, [started(-500, restarted=-50)], True),
    ],
)
def test_what_a_deferred_roll_still_owes(one, pods, is_owed):
    written = having(one, owing())
    assert bool(owed.still_owed(written.pending, written, Facts(pods), AT + 60)) == is_owed


@pytest.mark.parametrize(("since", "is_owed"), [(0, False), (30, True)])
def test_a_restart_during_a_roll_is_for_what_even_its_new_pods_lack(since, is_owed):
    subject = workload(ROLLING, kinds.DEPLOYMENT)
    written = having(entry(since, outdated=True), rolled(subject))
    pods = [started(-500, name="old"), started(1)]
    assert bool(owed.on_request(subject, written, Facts(pods))) == is_owed
