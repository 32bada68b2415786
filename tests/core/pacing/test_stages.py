"""Sizes of stages, and whose turn it is. No control plane."""

import pytest

from core.config import stages as syntax
from core.config.settings import Settings
from core.model.record import Entry, Halt
from core.model.sources import SourceRef
from core.model.workload import WorkloadKey
from core.pacing import halts
from core.pacing.change import change_of, stages_ahead
from core.pacing.members import Member, Place
from core.pacing.staging import Staging, staging_of, with_copy

APP = SourceRef("configmap", "shop", "app")


@pytest.mark.parametrize(
    ("text", "consumers", "limits"),
    [
        ("1,10%,50%", 200, [1, 20, 100, 200]),
        (" 1 ,\r\n10 %, 50%,", 200, [1, 20, 100, 200]),
        ("1,10%,50%", 5, [1, 2, 5]),
        ("10%", 3, [1, 3]),
        ("5,100%", 3, [3]),
    ],
)
def test_sizes_are_cumulative(text, consumers, limits):
    assert syntax.parse(text).limits(consumers) == limits


@pytest.mark.parametrize("text", ["0", "1,1", "50%,10%", "101%", "1;2", "1.5", "true", ",", "-1"])
def test_a_malformed_size_holds_rolls_and_names_its_place(text):
    staging = staging_of(APP, {}, {"rollcall/stages": text}, Settings())

    assert staging.malformed.startswith("rollcall/stages on the namespace shop is malformed")


def test_the_source_comes_before_its_namespace_and_the_flag():
    flag = Settings(stages=syntax.parse("3"))
    namespace = {"rollcall/stages": "2", "rollcall/bake": "5m"}

    assert staging_of(APP, {}, {}, Settings()) is None
    assert staging_of(APP, {}, {}, flag)[:2] == (syntax.parse("3"), 60)
    assert staging_of(APP, {}, namespace, flag)[:2] == (syntax.parse("2"), 300)
    assert staging_of(APP, {"rollcall/stages": "1"}, namespace, flag)[:2] == (
        syntax.parse("1"),
        300,
    )
    assert staging_of(APP, {"rollcall/stages": "Off"}, namespace, flag) is None


ONE = {"rollcall/stages": "1", "rollcall/bake": "5m"}


@pytest.mark.parametrize(
    ("writes", "in_force"),
    [
        ([({}, True)], ("1", 300)),
        ([({}, True), ({}, False), ({}, True)], ("1", 300)),
        ([({}, False)], None),
        ([({"rollcall/stages": "off"}, True), ({}, True)], None),
        ([({"rollcall/stages": "2"}, True)], ("2", 300)),
        ([({"rollcall/stages": "2"}, False)], ("2", 60)),
        ([({"rollcall/stages": "soon"}, False), ({}, True)], ("1", 60)),
        ([({}, True), (ONE, False), ({}, False)], None),
    ],
)
def test_stages_outlast_their_annotation_only_if_a_change_drops_it(writes, in_force):
    """Each write is the annotations that it leaves, and whether it changes the content."""
    entry = Entry("1")
    for own, is_change in [(ONE, False), *writes]:
        entry = with_copy(entry, APP, own, is_change)
        assert with_copy(entry, APP, own, False) == entry

    staging = staging_of(APP, own, {}, Settings(), entry)

    assert (staging and (str(staging.stages), staging.bake)) == in_force


def members(text, sizes="1,3", resumed=(), **staging):
    """`a:passed b:proves c:last,refused`. A place stands for one that waits."""
    found, staging = [], Staging(syntax.parse(sizes), 60, frozenset(resumed), **staging)
    for name, words in (one.split(":") for one in text.split()):
        word, *flags = words.split(",")
        key = WorkloadKey("shop", "deployment", name)
        member = Member(key, "waiting", staging, uid=name, content="new", wait_id=f"wait-{name}")
        if word in ("passed", "rolling", "failed"):
            halt = Halt(str(key), name, uid=name) if word == "failed" else None
            member = member._replace(state=word, halt=halt, roll=name)
        elif word == "unrecorded":
            member = member._replace(state=word, content="")
        else:
            member = member._replace(place=Place[word.upper()])
        fields = {"refused": "is_refused", "canary": "is_canary", "down": "goes_down"}
        found.append(member._replace(**{fields.get(flag, flag): True for flag in flags}))
    return found


def turns_of(found):
    return " ".join(sorted(key.name for key in change_of(APP, found).turns))


@pytest.mark.parametrize(
    ("text", "turns"),
    [
        ("a:last b:late c:proves d:proves e:proves", "c"),
        ("a:rolling b:proves c:proves d:proves", ""),
        ("a:passed b:proves c:late d:proves e:last", "b d"),
        ("a:passed b:passed c:rolling d:proves e:last", ""),
        ("a:passed b:last c:held d:last e:last", "b c d e"),
        ("a:last b:held", "a b"),
        ("a:failed b:proves c:last", ""),
        ("a:proves b:repair c:repair d:proves e:proves", "b c"),
        # The choice of canary
        ("a:proves,down b:proves c:proves", "b"),
        ("a:proves b:proves,down,canary c:proves", "b"),
        ("a:unready b:late c:last", "b"),
        ("a:unready b:unready c:last", "a"),
        ("a:unready b:unready c:delayed d:last", "c"),
        ("a:proves b:proves,is_offered c:proves", "b"),
        # Silence is no permission
        ("a:unrecorded b:unrecorded c:unrecorded d:last", "a"),
        ("a:last b:last c:unrecorded", "c"),
        ("a:passed b:unrecorded c:unrecorded d:unrecorded e:unrecorded", "b c"),
        ("a:passed b:passed c:passed d:proves e:last f:unrecorded", "d e f"),
        # One that is refused keeps its turn, and the next takes its place
        ("a:proves,refused b:unrecorded,refused c:proves d:proves", "a b c"),
        ("a:repair,refused b:proves c:proves", "a b"),
        ("a:proves,refused b:rolling c:proves", ""),
    ],
)
def test_whose_turn_it_is(text, turns):
    assert turns_of(members(text)) == turns


@pytest.mark.parametrize(
    ("text", "named", "turns"),
    [
        ("a:rolling b:proves c:proves d:proves", "a", "b"),
        ("a:rolling,has_succeeded b:proves c:proves d:proves", "a", "b c"),
        ("a:delayed b:last c:last", "a", "a b c"),
        ("a:repair b:proves c:proves", "a", "a b"),
        ("a:unrecorded b:unrecorded c:unrecorded", "a", "a b"),
        ("a:failed b:proves c:proves d:proves", "", "b c"),
    ],
)
def test_whatever_the_rest_wait_for_is_named_and_resume_passes_it(text, named, turns):
    change = change_of(APP, members(text))

    assert " ".join(member.key.name for member in change.waits_for) == named
    assert turns_of(members(text, resumed=change.resume_ids)) == turns


@pytest.mark.parametrize(("undoes", "bakes"), [(False, [60, 0]), (True, [60, 60])])
def test_the_last_stage_bakes_only_for_undo(undoes, bakes):
    stages = ("a:proves b:proves", "a:passed b:proves")

    assert [change_of(APP, members(one, undoes=undoes)).bake for one in stages] == bakes


def test_a_forecast_takes_every_stage_to_pass():
    ahead = stages_ahead(APP, members("a:last b:proves c:held d:proves e:proves f:proves"))

    assert ["".join(one.key.name for one in stage) for stage in ahead] == ["b", "de", "fca"]


def test_a_pass_counts_only_for_the_content_that_the_others_owe():
    passed, *rest = members("a:passed b:proves c:proves d:proves", "1")
    rest = [member._replace(content="newer") for member in rest]

    assert turns_of([passed, *rest]) == "b"


def test_the_content_that_is_least_proved_sets_the_pace():
    *others, last = members("a:passed b:proves c:proves d:proves", "1")

    assert turns_of([*others, last._replace(content="newer")]) == "b"


def test_only_the_id_of_a_failed_roll_leaves_its_namespace():
    halt = Halt("shop/deployment/web", "0123456789ab", "pod web-1 exited", "ba9876543210")

    assert halts.seen_from("shop", halt) == halt
    assert halts.seen_from("bank", halt) == Halt("", halt.roll, "", halt.uid)


@pytest.mark.parametrize("text", ["x" * 100_000, "a,b", "\x1b[2J\n", "shop/a/b/c", "shop//", ""])
def test_what_a_doctored_record_says_of_a_halt_is_bounded_and_can_be_resumed(text):
    for workload in (text, f"shop/deployment/{text}", "shop/deployment/web"):
        copy = halts.seen_from("shop", Halt(workload, text, text, text))

        said = copy.workload + copy.roll + copy.cause + copy.uid
        assert said.isprintable()
        assert len(said) < 1000
        assert copy.roll.isalnum()
        assert halts.seen_from("shop", copy) == copy
