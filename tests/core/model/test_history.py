"""Which content an undo goes back to, and which revisions stay."""

import pytest

from core.model import history
from core.model.history import Change, Outcome, Revision, Undone
from core.model.record import Halt

HALT = Halt("shop/deployment/web", "1", "it crashes")
OUTCOMES = {
    "": Outcome(),
    "+": Outcome(good=True),
    "!": Outcome(good=True, failed=(HALT,)),
    "-": Outcome(undone=True),
    "x": Outcome(undone=True, rejected=HALT),
    "?": Outcome(interrupted=True),
}


def kept(story):
    """A letter is a content, and a sign what became of it."""
    return [
        Revision(number, "", "", "", Change(word[0], "", 0), OUTCOMES[word[1:]])
        for number, word in enumerate(story.split(), 1)
    ]


@pytest.mark.parametrize(
    ("story", "live", "by_hand", "by_rollcall"),
    [
        ("A B", "B", 1, 1),
        ("A B", "C", 2, 2),
        ("A B! C!", "C", 1, 1),
        ("A B- A", "A", 1, 1),
        ("A B! A", "A", 1, 1),
        ("A B+ A", "A", 2, 2),
        ("A B? C!", "C", 2, 1),
        ("A B! C+ B D!", "D", 3, 3),
        ("A Bx A B+ C!", "C", 4, 4),
        ("A! B!", "B", None, None),
    ],
)
def test_the_way_back(story, live, by_hand, by_rollcall):
    targets = (history.way_back(kept(story), live, proved) for proved in (False, True))
    assert [target and target.number for target in targets] == [by_hand, by_rollcall]


@pytest.mark.parametrize(
    ("story", "is_undo"), [("Z A", True), ("Z A B", True), ("Z A B A", True), ("Z A B C A", False)]
)
def test_an_undo_is_known_before_it_is_stored_and_until_other_content_comes(story, is_undo):
    mark = Undone(rejected="B", restored="A", revision=2, after=2)
    assert history.is_undo(kept(story), "A", mark) == is_undo


@pytest.mark.parametrize(
    ("story", "halt"),
    [("A Bx", HALT), ("A Bx A B", HALT), ("A Bx A C B", None), ("A B- A B", None), ("A B", None)],
)
def test_only_a_content_that_comes_straight_back_is_still_rejected(story, halt):
    assert history.rejection(kept(story), "B") == halt


@pytest.mark.parametrize(
    ("story", "left"),
    [
        ("A B C D", [3, 4]),
        ("A+ B! C! D!", [1, 4]),
        ("A+ B? C? D", [1, 3, 4]),
        ("A Bx A B", [2, 3, 4]),
    ],
)
def test_trimming_leaves_what_an_undo_needs(story, left):
    revisions = kept(story)
    surplus = history.surplus(revisions, most=1)
    assert [one.number for one in revisions if one not in surplus] == left


def test_a_stateful_set_cannot_pass_its_revision_off_as_a_content():
    metadata = {"name": "web-7", "uid": "1", "resourceVersion": "1"}
    listed = [
        {"metadata": metadata | {"ownerReferences": [{"kind": kind}]}}
        for kind in ("StatefulSet", "ConfigMap")
    ]
    assert len(history.revisions_in(listed)) == 1
