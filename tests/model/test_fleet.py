"""Holds, limits and stages through the real deciding code, judged by pods. See search.py."""

from fnmatch import fnmatch

import pytest

from core.pacing import change, holds, members, outcomes, owed, staging, standing, undoing
from handler.apply.slots import Slots
from handler.plan import staged
from handler.read import peers
from handler.read.lookups import LiveLookups
from tests.model.search import begin, broken_by, staged_story_of, story_of, undo_story_of

THREE = "add a b c; set one stages 1,2; run 20"
UNDOING = f"{THREE}; set one on-failure undo; run 20"
HALTED = f"{THREE}; edit one crash; settle"
# For each: the story, the workloads that it rolls, and the holds that are left at rest.
STORIES = {
    "a delay": ("add a; set a delay 20s; edit one; run 5; edit two", "a", ""),
    "a pause period": ("add a; pause_period a; edit one; run 5; edit two", "a", ""),
    "a window": ("add a; window a; edit one; run 100; edit one", "a", ""),
    "the flap limit": ("flap_limit 2; add d" + "; edit one; run 25" * 5, "ddd", ""),
    "a freeze": ("add a b; set a freeze true; edit one", "b", "a:freeze"),
    "a frozen namespace": ("add a; set shop freeze true; edit one", "", "a:freeze"),
    "a missing source": ("add a; remove two; edit one", "", "a:missing-source"),
    "pods that were replaced during a freeze": (
        "add d; set d freeze true; edit one; run 30; kill_pod d; run 5; set d freeze",
        "",
        "",
    ),
    "a restart past a freeze": ("add a; set a freeze true; edit one; run 5; restart a", "a", ""),
    "notify, and its approval": ("add a; set a action notify; edit one; run 5; restart a", "a", ""),
    "a refused predecessor": ("add a b; after a b; refuse b; edit one", "", "a:after"),
    "an absent predecessor": ("add a; after a b; edit one", "", "a:after-failed"),
    "a predecessor that follows nothing": ("add a n; after a n; edit one", "a", ""),
    "a cycle through one": ("add a n; after a n; after n a; edit one", "", "a:after-cycle"),
    "a return in mid-rollout, with a pod of the old revision on the new content": (
        "add a; edit one; settle; edit one; handle; tick; kill_pod a; tick; tick; revert one",
        "aaa",
        "",
    ),
    "a fix for a StatefulSet": ("add c; edit one crash; settle; edit one", "cc", ""),
    "evictions, with an earlier pod that is not Ready": (
        "add c; set c action evict; edit one; handle; crash_pod c",
        "c",
        "",
    ),
    "evictions beside a failed rollout": (
        "add a; edit two crash; run 100; set a action evict; edit two hang",
        "aa",
        "",
    ),
    "the cap, with evictions": ("cap 1; add b c; set b action evict; edit two crash", "bc", ""),
    "the cap, with evictions past a deadline": (
        "cap 1; add b e; edit two hang; settle; set b action evict; edit two",
        "bbee",
        "",
    ),
    "a restart of a Rollout whose Deployment waits": (
        "add r t; follow t; set t delay 20s; edit one; handle; restart r; run 5",
        "rt",
        "",
    ),
    "a Rollout whose Deployment is made again": (
        "add r t; edit one; delete t; run 25; add t",
        "r",
        "",
    ),
    "the same, under a new exporter": (
        "add r t; delete t; edit one; crash_exporter; run 5; add t",
        "r",
        "",
    ),
    "too many failed": (
        "cap 1; max_failed 1; add a b d; edit one crash; handle",
        "?",
        "?:max-failed-rollouts ?:max-failed-rollouts",
    ),
    "too many failed, and the fix must go to a predecessor first": (
        "max_failed 1; add d b; after b d; edit two crash; settle; edit two; edit one",
        "bbd",
        "",
    ),
    "too many failed, and the canary is scaled to zero before the fix": (
        "max_failed 1; add b d; set one stages 1; edit one crash; run 100; scale b 0; edit one",
        "bbd",
        "",
    ),
    "a good change in stages": (f"{THREE}; edit one", "abc", ""),
    "a bad one": (HALTED, "a", "b:halted c:halted"),
    "a canary whose roll cannot end gives up its place": (
        "add a b d; set one stages 1; set a action evict; pause a; deploy a; run 20; edit one",
        "abd",
        "",
    ),
    "its revert": (f"{HALTED}; revert one", "aa", ""),
    "a fix that fails too": (f"{HALTED}; edit one hang", "aa", "b:halted c:halted"),
    "a canary that is deleted": (f"{HALTED}; delete a", "a", "b:halted c:halted"),
    "a resumed one": (f"{HALTED}; resume one", "ab", "c:halted"),
    "a crash in the bake": (f"{THREE}; edit one; run 40; crash_pod a", "a", "b:halted c:halted"),
    "and its recovery": (
        "add b c d; set one stages 1; edit one; run 40; crash_pod b; settle; restart_pod b",
        "bcd",
        "",
    ),
    "a bad change while the handler is away": (
        f"{THREE}; edit one crash; away 70",
        "a",
        "b:halted c:halted",
    ),
    "the handler is away when the canary's turn comes": (
        f"{THREE}; edit one crash; handle; away 70",
        "a",
        "b:halted c:halted",
    ),
    "admission stamps every write, and the change is bad": (
        f"{THREE}; stamp a b c; edit one crash",
        "a",
        "",
    ),
    "admission stamps every write, and it is good": (f"{THREE}; stamp a b c; edit one", "abc", ""),
    "a halted source that is made again": (f"{HALTED}; remake one", "a", "b:halted c:halted"),
    "the healthy one has a delay, and the others lack a pod": (
        f"{THREE}; set c delay 20s; crash_pod a; crash_pod b; edit one crash",
        "c",
        "a:halted b:halted",
    ),
    "a deploy that carries it": (f"{THREE}; edit one crash; deploy b", "", "a:halted c:halted"),
    "a deploy that carries it to one that waits": (
        f"{THREE}; set shop freeze true; edit one crash; run 5; deploy b; run 5; set shop freeze",
        "",
        "a:halted c:halted",
    ),
    "a deploy over the canary": (
        f"{THREE}; edit one crash; run 5; deploy a",
        "a",
        "b:halted c:halted",
    ),
    "a change that drops the annotation": (f"{THREE}; replace one crash", "a", "b:halted c:halted"),
    "a StatefulSet of one beside a Deployment": (
        "add c d; scale c 1; set one stages 1; run 20; edit one crash",
        "d",
        "c:halted",
    ),
    "an autoscaled canary": (
        f"{THREE}; edit one" + "; run 40; scale a 3; run 40; scale a 2" * 3,
        "abc",
        "",
    ),
    "one that was crashing already, and two good changes": (
        "add a d; set one stages 1; edit two crash; run 100; edit one; settle; edit one",
        "aaadd",
        "",
    ),
    "one that failed by another source, and is frozen": (
        "add a d; set one stages 1; edit two crash; run 100; set a freeze true; edit one",
        "ad",
        "a:freeze",
    ),
    "a canary that is paused half way": (f"{THREE}; edit one; run 2; pause a", "abc", ""),
    "a canary that is refused": (f"{THREE}; edit one; handle; refuse a", "bc", "a:stage"),
    "a canary that another source broke, once that is mended": (
        "add a d; set one stages 1; run 20; edit one; run 30; edit two crash; run 100; edit two",
        "aaad",
        "",
    ),
    "a bad change that undoes itself": (f"{UNDOING}; edit one crash", "aa", ""),
    "the same with no stages": (f"{UNDOING}; set one stages off; edit one crash", "aabbcc", ""),
    "the same while both programs are killed": (
        f"{UNDOING}; edit one crash; run 21; crash_handler 0; crash_exporter; away 70",
        "aa",
        "",
    ),
    "two staged sources with common consumers": (
        "add a b d e; set shop stages 1; set e canary true; edit two; run 5; edit one",
        "abde",
        "",
    ),
    "a canary that hangs, and is then rolled for another source": (
        "add b c; set one stages 1,2; run 20; edit one hang; run 70; edit two",
        "bb",
        "c:halted",
    ),
    "a failed roll that is scaled to zero": ("add d; edit one crash; run 25; scale d 0", "d", ""),
    "malformed stages, beside another staged source": (
        "add c d; set one stages 1; set two stages soon; edit one; edit two",
        "d",
        "c:malformed",
    ),
}


@pytest.mark.parametrize("name", STORIES)
def test_a_story_ends_with_the_rolls_and_holds_it_calls_for(name):
    story, rolls, waits = STORIES[name]
    fleet = begin(f"{story}; settle")

    records = {name: fleet.truth.record(name) for name in fleet.names()}
    held = [f"{n}:{one.pending.reason}" for n, one in records.items() if one and one.pending]
    assert fnmatch("".join(sorted(fleet.ledger.rolls.elements())), rolls)
    assert fnmatch(" ".join(held), waits)
    fleet.finish()


@pytest.mark.parametrize(
    "story",
    [
        # A pod starts on a content that is undone before the pod's workload has recorded it.
        "add c b; set one on-failure undo; run 20; refuse c; deploy c; edit one hang"
        "; crash_exporter",
        "add d; set one on-failure undo; run 20; edit one crash; settle; revert one; insist",
        "add c b d; set one stages 1; run 20; edit one; run 25; kill_pod b",
        "add c d; set one stages 1; run 20; set d action notify; edit one hang; restart d",
    ],
)
def test_a_story_that_a_search_found_keeps_every_promise(story):
    assert not broken_by(story)


@pytest.mark.parametrize(
    ("before", "restored"),
    [
        ("edit one; run 8; edit two; settle", "good 3"),
        ("edit one; run 40; edit two; settle", "good 3"),
        ("set shop freeze true; edit one crash; run 100", "good 1"),
    ],
)
def test_an_undo_goes_to_the_last_content_that_pods_have_run_on(before, restored):
    steps = ["add a; set one on-failure undo; run 20", before, "edit one crash; run 5"]
    fleet = begin("; ".join([*steps, "set shop freeze; settle"]))
    assert fleet.live("one")["data"]["key"] == restored


def test_a_failure_that_another_source_shares_is_refused_aloud():
    fleet = begin("add a; set one on-failure undo; run 20; edit one crash; run 8; edit two; settle")
    (event,) = fleet.server.objects["events"].values()
    assert (event["reason"], "secret/two" in event["message"]) == ("ChangeNotUndone", True)


@pytest.mark.parametrize("cap", [0, 1])
def test_the_way_back_waits_for_no_bake_and_those_that_are_down_go_first(cap):
    fleet = begin(f"cap {cap}; {THREE}; edit one; settle; crash_pod c; revert one; run 40")

    rolls = sorted((fleet.ledger[name].rolls[1].at, name) for name in "abc")
    assert not cap or rolls[0][1] == "c"
    fleet.finish()


def test_a_bad_content_that_comes_back_is_staged_again():
    fleet = begin(f"{HALTED}; revert one; settle; revert one; settle")

    assert sorted(fleet.ledger.rolls) == ["a"]


def test_clients_follow_their_server_as_soon_as_it_is_ready():
    fleet = begin("add a b c; after a c; after b a; set two stages 1; run 20; edit two; run 30")

    assert sorted("abc", key=lambda name: fleet.ledger[name].rolls[0].at) == list("cab")


@pytest.mark.parametrize("stages", ["1", "off"])
def test_undo_makes_the_last_stage_bake(stages):
    story = f"add d; set one stages {stages}; set one on-failure undo; run 20; edit one; run 50"
    fleet = begin(f"{story}; crash_pod d; run 30")

    assert "failed" in fleet.ledger.seen


@pytest.mark.parametrize("tell", [story_of, staged_story_of, undo_story_of])
def test_random_stories_break_no_promise(tell):
    broken = {story: broken_by(story) for story in map(tell, range(12))}
    assert {story: promise for story, promise in broken.items() if promise} == {}


def _everyone_may_roll(members, *_):
    return [member for member in members if member.owes], []


# For each: what is replaced, by what, and the judge that has to notice; then a story.
BROKEN_RULES = {
    "no stages": ((change, "_turns", _everyone_may_roll, "stages"), f"{THREE}; edit one"),
    "no bake": ((outcomes, "is_baking", lambda _: False, "stages"), f"{THREE}; edit one"),
    "no turn": ((change, "_turns", lambda *_: ([], []), "unnamed"), f"{THREE}; edit one"),
    "no cap": ((Slots, "_in_use", lambda *_: False, "cap"), "cap 1; add a b; edit one"),
    "no count of failures": (
        (Slots, "note_failure", lambda *_: None, "limit"),
        "max_failed 1; add d e; edit one crash; run 100; edit two",
    ),
    "no order": ((holds, "order_hold", lambda *_: None, "held"), "add a b; after a b; edit one"),
    "no freeze": (
        (holds, "blocking_hold", lambda *_: None, "held"),
        "add d; set d freeze true; edit one",
    ),
    "nothing is owed": ((owed, "still_owed", lambda *_: None, "missed"), "add d; edit one"),
    "all is owed": (
        (owed, "still_owed", lambda pending, *_: pending, "extra"),
        STORIES["pods that were replaced during a freeze"][0],
    ),
    "no look at pods": (
        (outcomes, "cause_of", lambda *_: None, "outcome"),
        "add d; edit one crash",
    ),
    "the programs disagree": (
        (LiveLookups, "peer", lambda *_: None, "restless"),
        "add a b; after a b; edit one",
    ),
    "no failure is answered": (
        (undoing, "unanswered_failure", lambda _: None, "kept"),
        f"{UNDOING}; edit one crash",
    ),
    "every failure is the content's": (
        (outcomes, "_doubt", lambda _: "", "undone"),
        f"{UNDOING}; edit two crash; run 100; edit one",
    ),
    "silence counts as a refusal": (
        (peers, "_is_refused", lambda *_: True, "victims"),
        f"{THREE}; edit one crash; handle; away 70",
    ),
    "the stages go with their annotation": (
        (staging, "with_copy", lambda entry, *_: entry, "victims"),
        f"{THREE}; edit two; run 60; replace one crash",
    ),
    "a deploy is no stage": (
        (staged, "after_carried", lambda _, written, __: written, "victims"),
        f"{THREE}; edit one crash; deploy b",
    ),
    "a refused canary keeps its place": (
        (peers, "_is_refused", lambda *_: False, "restless"),
        f"{THREE}; edit one; handle; refuse a",
    ),
    "a frozen one keeps its place": (
        (members, "_place_of", lambda _: members.Place.PROVES, "stuck"),
        f"{THREE}; set a freeze true; edit one",
    ),
    "resume passes only a halt": (
        (change, "_counts", lambda *_: True, "unpassed"),
        f"{THREE}; edit one; run 5; refuse a; insist",
    ),
    "every pod has the content": (
        (standing, "has_content", lambda *_: True, "untrue"),
        "add a; edit one crash; deploy a; run 5; pause a; deploy a",
    ),
    "no pod has the content": (
        (standing, "has_content", lambda *_: False, "unsaid"),
        "add a; edit one",
    ),
}


@pytest.mark.parametrize("name", BROKEN_RULES)
def test_the_judge_notices_a_rule_that_is_broken_on_purpose(monkeypatch, name):
    (*mutation, judge), story = BROKEN_RULES[name]
    assert broken_by(story) == ""

    monkeypatch.setattr(*mutation)

    assert broken_by(story).startswith(judge)
