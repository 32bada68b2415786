"""The soak is only as good as its judge."""

import json
from collections import Counter

import pytest

from bench.soak.gaps import Gaps
from bench.soak.judge import Judge
from tests.support.objects import RECORD

WORKLOADS, SOURCES = "/deployments", "/configmaps"


class Clock:
    now = 0

    def __call__(self):
        return self.now


def judged(story):
    """Four seconds pass between steps. `undo` and `helm` do not say which version they wrote.

    A `roll` and a `record` have read all edits, and a `slow-roll` all but the last.
    """
    clock = Clock()
    gaps = Gaps(clock)
    judge, templates, edits, before = Judge(gaps, clock), [(0, 0)], [0], None
    for version, step in enumerate(["deploy", *story.split()], 1):
        clock.now += 4
        image, marker = templates[-1]
        if step in ("deploy", "helm", "roll", "slow-roll", "undo", "fight"):
            new = (image, version) if step.endswith("roll") else (version, marker)
            templates.append(templates[-2] if step in ("undo", "fight") else new)
        image, marker = templates[-1]
        template = {"spec": {"containers": [{"image": image, "env": marker}]}}
        metadata = {"name": "web", "resourceVersion": str(version)}
        if step.endswith(("roll", "record")):
            entries = {"configmap/web": {"rv": str(edits[-2 if step == "slow-roll" else -1])}}
            metadata["annotations"] = {RECORD: json.dumps({"serial": version, "sources": entries})}
        written = {"kind": "ConfigMap", "metadata": metadata, "spec": {"template": template}}
        judge.saw(WORKLOADS, written)
        if step == "edit":
            edits.append(version)
            judge.edited(SOURCES, written, ["web"], clock.now)
        elif step == "deploy":
            judge.wrote(written)
        elif step in ("helm", "undo"):
            judge.ran_tool(before, written)
        elif step.endswith("gap"):
            path = {"gap": WORKLOADS, "source-gap": SOURCES}.get(step, "/jobs")
            for tell in (gaps.asked, gaps.asked, gaps.opened):
                tell("exporter", path)
        before = written
    return judge


@pytest.mark.parametrize(
    ("story", "verdicts"),
    [
        ("edit roll edit roll", "needed, needed"),
        ("roll", "extra"),
        ("gap roll", "extra"),
        ("edit roll roll", "needed, extra"),
        ("edit roll gap roll", "needed, extra"),
        ("edit roll deploy gap roll", "needed, extra"),
        ("edit edit roll roll", "needed, extra"),
        ("edit edit roll edit roll undo roll", "needed, needed, extra"),
        ("edit edit slow-roll roll roll", "needed, raced, extra"),
        ("edit edit wait slow-roll roll", "needed, extra"),
        ("edit slow-roll roll", "extra, raced"),
        ("edit record roll", "needed"),
        ("edit deploy record gap roll", "extra"),
        ("edit deploy roll", "extra"),
        ("edit helm roll", "extra"),
        ("gap edit deploy roll", "extra"),
        ("edit other-gap deploy roll", "extra"),
        ("edit source-gap deploy roll", "in doubt"),
        ("edit deploy deploy gap roll", "in doubt"),
        ("edit deploy gap roll roll", "in doubt, extra"),
        ("edit deploy edit roll roll", "needed, extra"),
        ("edit deploy gap edit slow-roll roll", "in doubt, raced"),
        ("deploy edit undo roll", "needed"),
        ("edit deploy undo roll", "in doubt"),
        ("edit roll undo roll", "needed, extra"),
        ("edit roll gap undo roll", "needed, extra"),
        ("edit roll undo fight", "needed, extra"),
    ],
)
def test_each_roll_needs_a_reason_of_its_own(story, verdicts):
    assert [roll.verdict for roll in judged(story).rolls()] == verdicts.split(", ")


def test_an_edit_is_missed_until_a_new_template_follows_it():
    stories = ("edit roll edit", "edit touch", "deploy edit undo", "edit gap")
    assert [judged(story).missed() for story in stories] == [["web"]] * 4
    stories = ("edit roll", "edit deploy", "edit roll undo")
    assert [judged(story).missed() for story in stories] == [[]] * 3


def test_a_watch_has_a_gap_only_when_it_is_not_renewed_at_once():
    clock = Clock()
    gaps, found = Gaps(clock), Counter()
    for mishap in ("none", "slow", "cut", "cut elsewhere"):
        clock.now = started = clock.now + 10
        with gaps.breaking({"cut": ["first"], "cut elsewhere": ["second"]}.get(mishap, [])):
            gaps.asked("first", SOURCES)
        clock.now += 2 * (mishap == "slow")
        gaps.opened("first", SOURCES)
        found[mishap] += gaps.overlap([SOURCES], started, clock.now)

    assert +found == {"slow": 1, "cut": 1}
    gaps.asked("first", SOURCES)
    assert gaps.overlap([SOURCES], clock.now + 100, clock.now + 101), "it has not opened again"
