"""A unified diff in about linear time.

difflib needs minutes for a long file with many edits. So the lines that occur once on each side are
matched first, as in patience diff, and difflib gets only short pieces of what lies between them.
The result is always a correct diff, though not always the shortest.
"""

import difflib
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

_PIECE = 50

_Pair = tuple[int, int]


def unified(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    """The hunks, without the two lines of the header."""
    for group in _Matcher(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@"
        for tag, old_from, old_to, new_from, new_to in group:
            sign = " " if tag == "equal" else "-"
            yield from (sign + line for line in old[old_from:old_to])
            yield from ("+" + line for line in new[new_from:new_to] if tag != "equal")


class _Matcher(difflib.SequenceMatcher[str]):
    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        super().__init__(None, old, new)
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[difflib.Match]:
        blocks: list[difflib.Match] = []
        for i, j in _matches(self._old, self._new):
            last = blocks[-1] if blocks else None
            if last and (last.a + last.size, last.b + last.size) == (i, j):
                blocks[-1] = difflib.Match(last.a, last.b, last.size + 1)
            else:
                blocks.append(difflib.Match(i, j, 1))
        return [*blocks, difflib.Match(len(self._old), len(self._new), 0)]


def _matches(old: Sequence[str], new: Sequence[str]) -> Iterator[_Pair]:
    anchors = [(-1, -1), *_unique_in_order(old, new), (len(old), len(new))]
    for (i, j), (next_i, next_j) in pairwise(anchors):
        between = _between(old[i + 1 : next_i], new[j + 1 : next_j])
        yield from ((i + 1 + a, j + 1 + b) for a, b in between)
        if next_i < len(old):
            yield next_i, next_j


def _unique_in_order(old: Sequence[str], new: Sequence[str]) -> list[_Pair]:
    """The longest run of lines that occur once on each side, and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    ends: list[_Pair] = []
    before: dict[_Pair, _Pair | None] = {}
    for pair in ((i, places[line]) for i, line in enumerate(old) if line in places):
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        before[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    run, last = [], ends[-1] if ends else None
    while last:
        run.append(last)
        last = before[last]
    return run[::-1]


def _between(old: Sequence[str], new: Sequence[str]) -> Iterator[_Pair]:
    """Each piece starts after the last match of the one before, if that is far enough on."""
    i = j = 0
    while i < len(old) and j < len(new):
        if old[i] == new[j]:
            yield i, j
            i, j = i + 1, j + 1
            continue
        if old[i + 1 : i + 2] == new[j + 1 : j + 2] and old[i] not in new[j : j + 2]:
            i, j = i + 1, j + 1  # one line was edited
            continue
        matcher = difflib.SequenceMatcher(None, old[i : i + _PIECE], new[j : j + _PIECE])
        blocks = matcher.get_matching_blocks()
        pairs = [(i + a + step, j + b + step) for a, b, size in blocks for step in range(size)]
        yield from pairs
        last_i, last_j = pairs[-1] if pairs else (i, j)
        is_far = max(last_i - i, last_j - j) >= _PIECE // 2
        i, j = (last_i + 1, last_j + 1) if is_far else (i + _PIECE, j + _PIECE)


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"
