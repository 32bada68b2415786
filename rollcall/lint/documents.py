"""Reads manifests, keeping the line of each key. No error quotes the text, which may be secret."""

import codecs
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from core.config import yaml_slips
from core.kube.kinds import Json
from rollcall.lint.budget import DEPTH, Budget, LimitError, UnreadableError

Path = tuple[str | int, ...]

# These fields are never looked into, so nothing of a Secret's content can reach a message.
CONTENT = ("data", "stringData", "binaryData", "status")
_GENERATED = ("managedFields", "openAPIV3Schema")
_MOST_DIRECTIVES = 1000
# Kubernetes reads YAML 1.1's booleans, but neither its dates nor its base-60 numbers.
_NO_STRING = re.compile(
    r"(?P<null>|~|null|Null|NULL)"
    r"|(?P<boolean>[yYnN]|[Yy]es|YES|[Nn]o|NO|[Tt]rue|TRUE|[Ff]alse|FALSE|[Oo](?:n|ff)|ON|OFF)"
    r"|(?P<number>[-+]?(?:[0-9][0-9_]*+\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|0x[0-9a-fA-F]++)"
)
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")
_QUOTED_INPUT = re.compile(r",? but (found|got) .*|(?<=character) ['\"].*['\"]|(?<=handle) .*")
_TOO_DEEP = f"it is nested deeper than the limit of {DEPTH} levels"
_NOTHING: Mapping[str, Any] = {}


class TemplateError(UnreadableError):
    def __init__(self, line: int) -> None:
        advice = "pipe the output of `helm template` to `rollcall lint -`"
        super().__init__(line, f"it looks like a template: {advice}")


@dataclass(frozen=True, slots=True)
class Unquoted:
    """A scalar that Kubernetes does not take for a string."""

    text: str
    type: str


class Lined(dict[str, Any]):
    """A mapping that knows its lines. A document may have very many, so what is empty is shared."""

    __slots__ = ("later_lines", "line", "literal", "overridden")

    def __init__(self, line: int) -> None:
        self.line = line
        self.later_lines: Mapping[str, int] = _NOTHING
        self.overridden: Mapping[str, Any] = _NOTHING
        """The earlier value of each key that is written twice."""
        self.literal: Mapping[str, bool] = _NOTHING
        """Has the keys whose value is a `|` block, which keeps its lines."""

    def line_of(self, key: str) -> int:
        return self.later_lines.get(key, self.line)


class Document(NamedTuple):
    value: Any
    anchors: Mapping[str, str]
    """The text of each anchor. It is empty for a collection, and for what may be secret."""


def documents(content: bytes, budget: Budget, is_exact: bool = False) -> Iterator[Document]:
    """Each document that is not empty. Those before an error still come.

    With `is_exact`, every value is as it was written, even if the file is then refused.
    """
    # `cat *.yaml` leaves a BOM at the start of each file, and YAML expects only the first.
    content = content.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    # JSON escapes an emoji as two surrogates, which libyaml refuses. No check depends on them.
    content = content if is_exact else _SURROGATE.sub(rb"\\ufffd", content)
    # libyaml compares each directive with all before it, and cannot be stopped while it does.
    if content.replace(b"\0", b"").count(b"%TAG") > _MOST_DIRECTIVES:
        raise LimitError(0, f"the limit is {_MOST_DIRECTIVES:,} %TAG directives")
    events = iter(yaml.CSafeLoader(content).get_event, None)
    try:
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                builder = _Builder(events, budget)
                if (value := builder.build(next(events), 0)) is not None:
                    yield Document(value, builder.texts)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, content) from None
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        cause = "it holds a control character, or is not UTF-8; save it as UTF-8 text"
        raise UnreadableError(line, cause) from None
    except UnicodeDecodeError:  # libyaml does not check the bytes that a tag escapes with %.
        raise UnreadableError(0, "it is not valid YAML: a tag is not UTF-8") from None


def objects(document: Any, kind: str = "", api_version: Any = None) -> Iterator[Lined | None]:
    """The mappings that a document consists of, with Lists opened. None for anything else."""
    if isinstance(document, list):
        for item in document:
            yield from objects(item, kind, api_version)
        return
    if not isinstance(document, Lined):
        yield None
        return
    if kind:  # The API server leaves these out of a list's items.
        document.setdefault("kind", kind)
        document.setdefault("apiVersion", api_version)
    own = document.get("kind")
    if isinstance(own, str) and own.endswith("List") and "items" in document:
        items = document["items"] or []
        yield from objects(items, own.removesuffix("List"), document.get("apiVersion"))
    else:
        yield document


def mappings(value: Any, path: Path = ()) -> Iterator[tuple[Path, Json]]:
    """Each mapping that may hold annotations, with its path, in the order of the file."""
    # Nested generators would pass each mapping up through every level above it.
    stack: list[Iterator[tuple[Path, Any]]] = [iter([(path, value)])]
    while stack:
        for at, inner in stack[-1]:
            if isinstance(inner, dict):
                yield at, inner
            stack.append(_collections_in(inner, at))
            break
        else:
            stack.pop()


def _collections_in(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        hidden = _GENERATED + CONTENT if not path or "kind" in value else _GENERATED
        for key, inner in value.items():
            if isinstance(inner, (dict, list)) and key not in hidden:
                yield (*path, key), inner
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            if isinstance(inner, (dict, list)):
                yield (*path, index), inner


def line_of(found: Any, path: Path) -> int:
    """The line of the last key along the path that is there."""
    line = found.line
    for step in path:
        if isinstance(found, Lined) and step in found:
            line = found.line_of(str(step))
        elif not (isinstance(found, list) and isinstance(step, int)):
            break
        found = found[step]
    return int(line)


class _Anchored(NamedTuple):
    """A value, and what it would take to write it out with no aliases."""

    value: Any
    values: int
    characters: int
    depth: int


class _Builder:
    """PyYAML's own constructor drops lines and repeated keys, and quotes values in its errors."""

    def __init__(self, events: Iterator[Any], budget: Budget) -> None:
        self.texts: dict[str, str] = {}
        self._events, self._budget = events, budget
        self._anchors: dict[str, _Anchored] = {}
        self._values = self._characters = self._deepest = 0
        self._in_content = False

    def build(self, event: Any, depth: int) -> Any:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), line, depth)
        if not event.anchor:
            return self._written(event, line, depth)
        self._budget.count_value(line)  # An anchor takes memory of its own.
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = depth
        value = self._written(event, line, depth)
        self._anchors[event.anchor] = _Anchored(
            value, self._values - values, self._characters - characters, self._deepest - depth
        )
        self._deepest = max(deepest, self._deepest)
        self.texts[event.anchor] = value if isinstance(value, str) and not self._in_content else ""
        return value

    def _written(self, event: Any, line: int, depth: int) -> Any:
        self._budget.count_value(line)
        self._values += 1
        if depth > self._deepest:
            self._reach(depth, line)
        if isinstance(event, yaml.ScalarEvent):
            self._characters += len(event.value)
            return _scalar(event)
        if isinstance(event, yaml.MappingStartEvent):
            return self._mapping(line, depth + 1)
        items = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.append(self.build(event, depth + 1))
        return items

    def _alias(self, anchor: str, line: int, depth: int) -> Any:
        if (anchored := self._anchors.get(anchor)) is None:
            cause = "an alias has no anchor before it; a value that starts with * needs quotes"
            raise UnreadableError(line, cause)
        self._reach(depth + anchored.depth, line)
        self._budget.count_alias(anchored.values, anchored.characters, line)
        self._values += anchored.values
        self._characters += anchored.characters
        return anchored.value

    def _reach(self, depth: int, line: int) -> None:
        if depth > DEPTH:
            raise LimitError(line, _TOO_DEEP)
        self._deepest = max(depth, self._deepest)

    def _mapping(self, first_line: int, depth: int) -> Lined:
        found, was_in_content = Lined(first_line), self._in_content
        lines, overridden, literal = {}, {}, {}
        merged: list[Lined] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            line, key = event.start_mark.line + 1, self.build(event, depth)
            if isinstance(key, (dict, list)):
                raise TemplateError(line)  # To YAML, {{ x }} is a mapping that is used as a key.
            name = key.text if isinstance(key, Unquoted) else key or ""
            self._in_content = was_in_content or name in CONTENT
            value = self.build(start := next(self._events), depth)
            self._in_content = was_in_content
            if name == "<<":
                merged += _to_merge(value, line)
                continue
            if getattr(start, "style", "") == "|":
                literal[name] = True
            if name in found:
                overridden[name] = found[name]
            found[name] = value
            if line != first_line:
                lines[name] = line
        for other in merged:
            self._budget.check_clock()
            for name in [name for name in other if name not in found]:
                found[name], lines[name] = other[name], other.line_of(name)
                if name in other.literal:
                    literal[name] = True
        found.later_lines = lines or _NOTHING
        found.overridden, found.literal = overridden or _NOTHING, literal or _NOTHING
        return found


def _to_merge(value: Any, line: int) -> list[Lined]:
    others = value if isinstance(value, list) else [value]
    if not all(isinstance(other, Lined) for other in others):
        raise UnreadableError(line, "<< needs a mapping, or a list of mappings")
    return others


def _scalar(event: Any) -> Any:
    is_plain = event.implicit[0] or event.tag in ("tag:yaml.org,2002:bool", "tag:yaml.org,2002:int")
    if is_plain and (found := _NO_STRING.fullmatch(event.value)):
        return None if found.lastgroup == "null" else Unquoted(event.value, str(found.lastgroup))
    return event.value


def _syntax_error(error: yaml.MarkedYAMLError, content: bytes) -> UnreadableError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    start = error.context_mark.line + 1 if error.context_mark else line
    if "nesting depth" in (error.problem or ""):  # libyaml reads ahead, and has a limit too.
        return LimitError(line, _TOO_DEEP)
    near = yaml_slips.lines_near(error, content)
    for number, text in near.items():
        if re.search(r"\{[{%]", text):
            return TemplateError(number)
    if slip := yaml_slips.slip_in(near):
        return UnreadableError(*slip)
    cause = _QUOTED_INPUT.sub("", error.problem or "")
    if error.context and start != line:
        cause += f", {error.context} that starts on line {start}"
    return UnreadableError(line, f"it is not valid YAML: {cause}")
