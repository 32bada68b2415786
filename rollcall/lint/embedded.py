"""Manifests inside a manifest: Helm values and patches as text, JSON Patches, Helm parameters."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from rollcall.lint import documents
from rollcall.lint.budget import Budget, LimitError, UnreadableError
from rollcall.lint.documents import Lined

_TEXT_FIELDS = ("values", "valuesContent", "patch", "patchesStrategicMerge")
_BRACES = re.compile(r"\{\{(?:[^{}\n]++|\{(?!\{)|\}(?!\}))*+\}\}")
_ACTION_LINE = re.compile(r"^[ \t]*\{\{.*\}\}[ \t]*$", re.MULTILINE)
_UNKNOWN = "${unknown}"
"""A value that is not worth checking, written as a placeholder."""


class Fragment(NamedTuple):
    found: Lined
    line_in_file: Callable[[int], int] = int
    anchors: Mapping[str, str] = {}
    """Those of the inline text that it comes from."""


def fragments(found: Lined, budget: Budget) -> Iterator[Fragment]:
    for holder in _distinct_mappings(found):
        yield from map(Fragment, _assigned(holder))
        for field in _TEXT_FIELDS:
            if field in holder:
                yield from _parsed(holder, field, budget)


def _distinct_mappings(found: Lined) -> Iterator[Lined]:
    """Those that may hold a fragment. One that an alias repeats would give the same findings."""
    seen = set()
    for _, holder in documents.mappings(found):
        may_hold = not holder.keys().isdisjoint(("op", "value", *_TEXT_FIELDS))
        if may_hold and isinstance(holder, Lined) and id(holder) not in seen:
            seen.add(id(holder))
            yield holder


def _parsed(holder: Lined, field: str, budget: Budget) -> Iterator[Fragment]:
    def line_in_file(line: int) -> int:
        return holder.line_of(field) + line * (field in holder.literal)

    value = holder[field]
    for text in value if isinstance(value, list) else [value]:
        if not isinstance(text, str) or ":" not in text:
            continue
        budget.check_clock()
        content = _BRACES.sub(_UNKNOWN, _ACTION_LINE.sub("", text)).encode(errors="replace")
        try:
            for document in documents.documents(content, budget):
                for inner in filter(None, documents.objects(document.value)):
                    yield Fragment(inner, line_in_file, document.anchors)
                    for operation in _distinct_mappings(inner):
                        for one in _assigned(operation):
                            yield Fragment(one, line_in_file, document.anchors)
        except LimitError as error:
            raise LimitError(holder.line_of(field), str(error)) from None
        except UnreadableError:
            continue  # Such a field may hold any text.


def _assigned(holder: Lined) -> Iterator[Lined]:
    """What a JSON Patch operation, or one of Argo CD's Helm parameters, would set."""
    path, name = holder.get("path"), holder.get("name")
    if holder.get("op") in ("add", "replace") and isinstance(path, str):
        steps = [step.replace("~1", "/").replace("~0", "~") for step in path.rsplit("/", 3)[1:]]
        if steps:
            yield _nested(steps, holder.get("value"), holder.line_of("path"))
    elif isinstance(name, str) and "\\." in name and "value" in holder:
        escaped = name.replace("\\.", "\0").rsplit(".", 3)[-3:]
        steps = [step.replace("\0", ".").replace("\\", "").strip('"') for step in escaped]
        yield _nested(steps, _UNKNOWN, holder.line_of("name"))


def _nested(steps: list[str], value: Any, line: int) -> Lined:
    for step in reversed(steps):
        outer = Lined(line)
        outer[step] = value
        value = outer
    return outer
