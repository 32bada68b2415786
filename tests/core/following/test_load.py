"""The shapes of load that Reloader is tested under, in miniature: the outcome, not the speed."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.core.following.catalog import MARKER, PAUSE
from tests.support.manifests import AUTO
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def pair(module_ns, module_launch):
    module_ns.label({"load": module_ns.name})
    return module_launch.pair(None, f"--namespace-selector=load={module_ns}", in_pod=True)


@pytest.fixture
def new_ns(make_ns, module_ns, pair):
    return lambda: make_ns(labels={"load": module_ns.name})


@pytest.fixture
def ns(new_ns):
    return new_ns()


def recorded(workloads):
    for workload in workloads:
        workload.wait_recorded()
    return workloads


def couples(ns, count, annotations=AUTO):
    configs = [ns.configmap() for _ in range(count)]
    webs = recorded([ns.deployment(uses=[c], annotations=annotations) for c in configs])
    return list(zip(configs, webs, strict=True))


def wait_current(config, workload):
    """Until the template has Reloader's hash of the live content."""
    digest = hashlib.sha1(f"key={config.get()['data']['key']}".encode()).hexdigest()
    wait_for(lambda: digest in json.dumps(workload.template), f"{digest} on {workload}")


def edit_in_rounds(pairs, rounds, data=lambda: None):
    for count in range(1, rounds + 1):
        for config, _ in pairs:
            config.edit(data())
        for config, web in pairs:
            web.wait_rolls(count)
            wait_current(config, web)


def test_a_burst_over_many_sources_rolls_once_for_each_edit(ns):
    edit_in_rounds(couples(ns, 5), 3)


def test_one_source_fans_out_to_more_consumers_than_an_event_names(ns):
    config = ns.configmap()
    webs = recorded([ns.deployment(uses=[config], annotations=AUTO) for _ in range(30)])
    config.edit()
    for web in webs:
        web.wait_rolls(1)


def test_sources_of_one_name_in_many_namespaces_stay_apart(new_ns, pair):
    spaces = [new_ns() for _ in range(4)]
    configs = [ns.configmap("config") for ns in spaces]
    webs = recorded([c.ns.deployment("web", uses=[c], annotations=AUTO) for c in configs])
    edit_in_rounds(list(zip(configs, webs, strict=True))[1:], 2)
    pair.settled()
    assert [web.rolls for web in webs] == [0, 2, 2, 2]


def test_updates_of_metadata_are_counted_as_skipped_and_send_nothing(ns, pair):
    def skipped():
        return pair.exporter.metric("reloader_skipped_total", reason="no_data_change") or 0

    pairs = couples(ns, 3)
    pair.settled()
    before = skipped()
    for number in range(4):
        for config, _ in pairs:
            config.annotate({"touched": str(number)})
    wait_for(lambda: skipped() == before + 12)
    assert pair.exporter.metric("rollcall_unsettled_consumers") == 0
    pair.barrier(ns)
    assert not [config for config, _ in pairs if f"subject={config.subject} " in pair.exporter.log]
    assert [web.rolls for _, web in pairs] == [0, 0, 0]


def test_workloads_that_come_and_go_leave_no_error_and_no_trace(ns, pair):
    config = ns.configmap()
    webs = recorded([ns.deployment(uses=[config], annotations=AUTO) for _ in range(3)])

    def wait_seen():
        wait_for(lambda: pair.exporter.metric("rollcall_consumers") == len(webs))

    for _ in range(8):
        wait_seen()
        webs.append(ns.deployment(uses=[config], annotations=AUTO))
        wait_seen()  # an edit that overtakes the first sight of a consumer is not owed to it
        config.edit()
        webs.pop(0).delete()
    for web in webs:
        wait_current(config, web)
    pair.settled()
    wait_seen()
    assert ns.events(type="Warning", reason="ReloadFail") == []


def test_concurrent_writers_end_on_the_last_value_with_no_more_rolls_than_edits(ns):
    pairs = couples(ns, 5)
    with ThreadPoolExecutor(6) as writers:
        list(writers.map(lambda couple: couple[0].edit(), pairs * 8))
    for config, web in pairs:
        wait_current(config, web)
        assert 1 <= web.rolls <= 8


def test_large_values(ns):
    edit_in_rounds(couples(ns, 2), 2, lambda: {"key": ns.cluster.unique("x" * 100 * 1024)})


def test_one_source_rolls_every_kind_that_uses_it(ns):
    config = ns.configmap()
    kinds = ["Deployment", "StatefulSet", "DaemonSet"] * 2
    workloads = recorded([ns.workload(kind, uses=[config], annotations=AUTO) for kind in kinds])
    for count in (1, 2):
        config.edit()
        for workload in workloads:
            workload.wait_rolls(count)


@pytest.mark.parametrize(
    "ways",
    [
        pytest.param(["envFrom"] * 4, id="secrets and configmaps mixed"),
        pytest.param(["init", "env", "volume", "projected"], id="every way to refer"),
    ],
)
def test_overlapping_consumers_roll_once_for_each_edit_of_theirs(ns, pair, ways):
    sources = [ns.configmap(), ns.configmap(), ns.secret(), ns.secret()]
    uses = [
        source.use(container="init") if way == "init" else source.use(way)
        for source, way in zip(sources, ways, strict=True)
    ]
    webs = recorded(
        [ns.deployment(uses=[uses[n - 1], uses[n]], annotations=AUTO) for n in range(4)]
    )
    expected = [0] * 4
    for number, source in enumerate(sources):
        source.edit()
        for index in (number, (number + 1) % 4):
            expected[index] += 1
            webs[index].wait_rolls(expected[index])
    pair.settled()
    assert [web.rolls for web in webs] == [2] * 4


def test_a_pause_period_makes_one_roll_of_several_edits(ns):
    ((config, web),) = couples(ns, 1, AUTO | {PAUSE: "1h"})
    for _ in range(3):
        version = config.edit()["metadata"]["resourceVersion"]
        wait_for(lambda v=version: web.record["sources"][f"configmap/{config.name}"]["rv"] == v)
    assert web.rolls == 0
    web.annotate({PAUSE: "1s"})
    wait_current(config, web)
    assert web.rolls == 1


def test_the_annotations_strategy_rolls_once_for_each_edit(make_ns, launch):
    ns = make_ns()
    launch.pair(ns, "--reload-strategy=annotations", in_pod=True)
    pairs = couples(ns, 3)
    edit_in_rounds(pairs, 3)
    assert all(MARKER in web.template_annotations and not web.env() for _, web in pairs)
