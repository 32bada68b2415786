"""The soak is only as good as its judge."""

import pytest

from bench.soak.judge import Judge


@pytest.mark.parametrize(
    ("story", "missed", "verdicts"),
    [
        ("edit roll edit roll", False, {"needed": 2}),
        ("edit roll edit", True, {"needed": 1}),
        ("edit touch", True, {}),
        ("roll", False, {"extra": 1}),
        ("edit roll roll", False, {"needed": 1, "extra": 1}),
        ("edit roll deploy roll", False, {"needed": 1, "extra": 1}),
        ("edit deploy", False, {}),
        ("edit deploy roll", False, {"raced": 1}),
        ("edit edit roll roll", False, {"needed": 1, "raced": 1}),
        ("edit edit edit roll roll roll", False, {"needed": 1, "raced": 1, "extra": 1}),
        ("edit edit roll edit roll roll", False, {"needed": 2, "extra": 1}),
    ],
)
def test_verdicts(story, missed, verdicts):
    judge, template = Judge(), 0
    for version, step in enumerate(["deploy", *story.split()], 1):
        template += step in ("deploy", "roll")
        metadata = {"name": "web", "resourceVersion": str(version)}
        written = {"metadata": metadata, "spec": {"template": template}}
        if step == "edit":
            judge.edited(written, ["web"])
        else:
            judge.saw(written)
        if step == "deploy":
            judge.wrote(written)

    assert (bool(judge.missed()), judge.rolls()["web"]) == (missed, verdicts)
