"""The catalog on a real API server: all the scenarios of one installation at once.

CSI rotation, and the runs and restarts of CronJobs, Jobs and Rollouts, have tests of their own.
"""

import json

import pytest

from tests.core.following import catalog as c
from tests.core.following.catalog import BASE_FLAGS, MARKER, SCENARIOS, kind_of
from tests.support.offline import settings_of
from tests.support.waiting import wait_for

INSTALLATIONS = {
    "annotations": (),
    "env-vars": c.ENV_VARS,
    "configmaps only": c.NO_SECRETS + c.AUTO_ALL + c.NO_CRONJOBS + c.ON_CREATE + c.ON_DELETE,
    "secrets only": c.NO_CONFIGMAPS + c.NO_BATCH + c.ON_CREATE + c.ON_DELETE,
    "label selector": c.LABELLED,
}
BATCH = {"CronJob", "Job"}
# The others take turns with the kinds, since all combinations are run on the pure rules.
ON_EVERY_KIND = ("a named", "env-vars marks", "auto on the template")


def installation_of(scenario):
    def suits(flags):
        needed = {kind_of(step.source).lower() for step in scenario.steps if step.rolls}
        return set(scenario.flags) <= set(flags) and needed <= set(settings_of(*flags).source_kinds)

    return next(name for name, flags in INSTALLATIONS.items() if suits(flags))


def runs_here(scenario):
    acts_on_batch = BATCH & set(scenario.kinds) and any(step.rolls for step in scenario.steps)
    restarts = f"{c.R}/rollout-strategy" in scenario.own
    return not (acts_on_batch or restarts or "vault" in scenario.sources)


@pytest.mark.parametrize("installation", INSTALLATIONS)
def test_scenarios(installation, ns, launch):
    chosen = [s for s in SCENARIOS if runs_here(s) and installation_of(s) == installation]
    plays = [Play(ns, scenario, number) for number, scenario in enumerate(chosen)]
    jobs = {job["metadata"]["uid"] for job in ns.list("Job")}
    pair = launch.pair(ns, *BASE_FLAGS, *INSTALLATIONS[installation], in_pod=True)
    pair.settled()

    watched = settings_of(*INSTALLATIONS[installation]).source_kinds
    for number in range(max(len(scenario.steps) for scenario in chosen)):
        for play in plays:
            play.take_step(number)
        pair.barrier(kinds=watched, labels={"reload": "true"})
        for play in plays:
            play.check_step(number)

    assert {job["metadata"]["uid"] for job in ns.list("Job")} == jobs
    assert ns.events(type="Warning") == []


class Play:
    def __init__(self, ns, scenario, number):
        prefix, kinds = f"s{number}-", scenario.kinds
        if kinds == c.FIVE and not scenario.name.startswith(ON_EVERY_KIND):
            kinds = [kinds[number % len(kinds)]]
        self.ns, self.scenario, self.prefix = ns, scenario, prefix
        self.sources = {name: self._create(name) for name in scenario.initial_sources}
        self.workloads = [
            ns.workload(kind, prefix + kind.lower(), **scenario.options(prefix)) for kind in kinds
        ]

    def take_step(self, number):
        for action, name, _ in self.scenario.steps[number : number + 1]:
            if action == "create":
                self.sources[name] = self._create(name)
            elif action == "label":
                self.sources[name].label({"team": "blue"})
            else:
                getattr(self.sources[name], action)()

    def check_step(self, number):
        steps = self.scenario.steps[: number + 1]
        expected = sum(step.rolls for step in steps)
        for workload in self.workloads:
            what = f"{self.scenario.name}: {workload}, step {number}"
            wait_for(lambda workload=workload: workload.rolls >= expected, what)
            assert workload.rolls == expected, what
            if len(steps) > number and steps[-1].rolls:
                assert self._is_marked(workload, steps[-1].source), what

    def _is_marked(self, workload, source):
        name, kind = self.prefix + source, kind_of(source).upper()
        if self.scenario.flags == c.ENV_VARS and workload.kind != "Rollout":
            return list(workload.env()) == [f"STAKATER_{name.upper().replace('-', '_')}_{kind}"]
        marker = json.loads(workload.template_annotations[MARKER])
        return (marker["type"], marker["name"], marker["namespace"]) == (kind, name, self.ns.name)

    def _create(self, name):
        create = getattr(self.ns, kind_of(name).lower())
        return create(self.prefix + name, **self.scenario.metadata)
