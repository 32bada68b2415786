"""Every scenario of the catalog, for each of its kinds, on the pure rules."""

import json

import pytest

from tests.core.following.catalog import BASE_FLAGS, ENV_VARS, MARKER, SCENARIOS, R, kind_of
from tests.support.offline import Offline

METHODS = {"CronJob": "start-job", "Job": "replace-job"}


@pytest.mark.parametrize(
    ("scenario", "kind"),
    [pytest.param(s, kind, id=f"{s.name}-{kind}") for s in SCENARIOS for kind in s.kinds],
)
def test_scenario(scenario, kind):
    flags = (*BASE_FLAGS, "--enable-csi-integration", *scenario.flags)
    web = Offline(*flags, kind=kind, **scenario.options())
    if web.kind not in web.settings.workload_kinds.values():
        assert not any(step.rolls for step in scenario.steps)
        return
    for source in scenario.initial_sources:
        web.put(kind_of(source), source, {"key": "initial"}, **scenario.metadata)
    assert web.look().action in ("adopted", "recorded", "skipped")

    for number, step in enumerate(scenario.steps):
        source_kind, before = kind_of(step.source), json.dumps(web.template)
        if step.action == "delete":
            web.remove(source_kind, step.source)
        elif step.action == "label":
            web.put(source_kind, step.source, {"key": "initial"}, labels={"team": "blue"})
        else:
            web.put(source_kind, step.source, {"key": str(number)}, **scenario.metadata)
        decision = web.look()

        assert (decision.action == "rolled") == step.rolls, decision.reason
        if f"{R}/rollout-strategy" in scenario.own:
            assert (decision.restart.name, decision.template) == ("restart-at", None)
            continue
        assert (json.dumps(web.template) != before) == step.rolls
        if step.rolls:
            assert decision.restart.name == METHODS.get(kind, "mark")
            _assert_marked(web, scenario, source_kind, step.source)
        assert not web.look().changes, "it would roll twice"


def _assert_marked(web, scenario, source_kind, name):
    if scenario.flags == ENV_VARS and web.kind.kind != "Rollout":
        assert list(web.env()) == [("app", f"STAKATER_{name.upper()}_{source_kind.upper()}")]
    else:
        marker = json.loads(web.template["metadata"]["annotations"][MARKER])
        assert (marker["type"], marker["name"]) == (source_kind.upper(), name)
