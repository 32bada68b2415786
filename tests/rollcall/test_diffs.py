import difflib
import random

import pytest

from core.model.history import Content
from rollcall.views import diffs
from rollcall.views.contents import diff


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("a\nb\n", "a\nc\n", ["@@ -1,2 +1,2 @@", " a", "-b", "+c"]),
        ("a", "a\n", ["@@ -1 +1,2 @@", " a", "+"]),
        ("a\r\n", "a\n", ["@@ -1 +1 @@", "-a\r", "+a"]),
        ("", "a", ["@@ -1 +1 @@", "-", "+a"]),
    ],
)
def test_every_difference_shows_in_a_diff(old, new, lines):
    found = diff(Content({"key": old}), Content({"key": new}), "old", "new")
    assert found == ["--- key (old)", "+++ key (new)", *lines]


def patched(old, hunks):
    result, at = [], 0
    for line in hunks:
        if line.startswith("@@"):
            start, _, length = line.split()[1][1:].partition(",")
            start = int(start) - (length != "0")
            result, at = result + old[at:start], start
            continue
        if line[0] != "+":
            assert old[at] == line[1:]
            at += 1
        if line[0] != "-":
            result.append(line[1:])
    return result + old[at:]


@pytest.mark.parametrize("variety", [2, 20, 2000])
def test_a_diff_turns_the_old_text_into_the_new(variety):
    chance = random.Random(variety)
    for _ in range(40):
        old = [str(chance.randrange(variety)) for _ in range(chance.choice((0, 5, 300)))]
        new = list(old)
        for _ in range(chance.choice((1, 30))):
            at = chance.randint(0, len(new))
            added = [str(chance.randrange(variety)) for _ in range(chance.choice((0, 1, 60)))]
            new[at : at + chance.choice((0, 1, 60))] = added
        assert patched(old, diffs.unified(old, new)) == new


@pytest.mark.parametrize("variety", [7, 10**9])
def test_the_work_grows_with_the_length_and_not_with_its_square(monkeypatch, variety):
    compared, find = [], difflib.SequenceMatcher.find_longest_match

    def counted(self, *bounds):
        compared.append((bounds[1] - bounds[0]) * (bounds[3] - bounds[2]))
        return find(self, *bounds)

    def work(length):
        old = [f"line {number % variety}" for number in range(length)]
        new = [line + "!" * (number % 2) for number, line in enumerate(old)]
        compared.clear()
        assert sum(line[0] == "+" for line in diffs.unified(old, new)) < length * 0.6
        return sum(compared)

    monkeypatch.setattr(difflib.SequenceMatcher, "find_longest_match", counted)
    assert work(3000) <= 11 * work(300)
