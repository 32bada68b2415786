"""Reads Resource watcher's YAML file. A mistake is reported with its line and its path."""

import difflib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

import yaml

from core.base import selectors, values
from core.base.errors import RollcallError, quoted
from core.base.selectors import Selector
from core.config import yaml_slips
from core.config.rules import DEFAULT_ANNOTATION, WatchAction, WatchRule
from core.kube import kinds

_RESOURCES = (kinds.SOURCES[kinds.SECRET], kinds.SOURCES[kinds.CONFIGMAP], kinds.PODS)
_VERBS = {"watchAdd": "created", "watchUpdate": "updated", "watchDelete": "deleted"}
_TOP = ("debug", "namespace", "leaseName", "watchedResourceList")
_RULE = ("kind", "namespace", "labelSelectors", "fieldSelectors", *_VERBS, "actionList")
_TARGET = "annotatedResource"
_ACTION = (
    "actionType",
    *(
        _TARGET + name
        for name in ("Kind", "Namespace", "FieldSelectors", "LabelsSelectors", "AnnotationName")
    ),
)
_COMMON_FIELDS = ("metadata.name", "metadata.namespace")
# The API server refuses a selector on any other field, and would do so only once the watch starts.
_MORE_FIELDS = {
    "Secret": ("type",),
    "Pod": (
        *("spec.nodeName", "spec.restartPolicy", "spec.schedulerName", "spec.serviceAccountName"),
        *("spec.hostNetwork", "status.phase", "status.podIP", "status.nominatedNodeName"),
    ),
}
_FIELD_TERM = re.compile(r"\s*([\w.]+)\s*(==|!=|=)\s*+([\w.:/-]*)\s*", re.ASCII)
_MOST_ITEMS = 1000

T = TypeVar("T")


class _Place:
    """A node of the file, or the gap where one is missing."""

    def __init__(self, file: str, node: yaml.Node | None, path: str, line: int) -> None:
        self.file, self.path = file, path
        self.line = node.start_mark.line + 1 if node else line
        self.node = None if node is None or node.tag.endswith(":null") else node

    def fail(self, problem: str) -> NoReturn:
        raise RollcallError(f"{self.file}:{self.line}: {self.path or 'the file'}: {problem}")

    def fields(self, known: tuple[str, ...]) -> dict[str, "_Place"]:
        if not isinstance(self.node, yaml.MappingNode):
            self.fail(f"expected a mapping with {', '.join(known)}")
        written = [key for key, _ in self.node.value if not key.tag.endswith(":merge")]
        for index, key in enumerate(written):
            if key.value not in known:
                close = difflib.get_close_matches(str(key.value), known, 1)
                advice = f"did you mean {close[0]}?" if close else f"expected {', '.join(known)}"
                self._child(key, "").fail(f"unknown field {quoted(key.value)}; {advice}")
            if any(key.value == earlier.value for earlier in written[:index]):
                self._child(key, "").fail(f"{key.value} is given twice")
        merged = yaml.MappingNode(self.node.tag, list(self.node.value), self.node.start_mark)
        yaml.SafeLoader("").flatten_mapping(merged)
        found = {str(key.value): node for key, node in merged.value}
        return {name: self._child(found.get(name), f".{name}") for name in known}

    def items(self) -> list["_Place"]:
        if self.node is None:
            return []
        if not isinstance(self.node, yaml.SequenceNode):
            self.fail("expected a list")
        if len(self.node.value) > _MOST_ITEMS:
            self.fail(f"the limit is {_MOST_ITEMS} items")
        return [self._child(node, f"[{index}]") for index, node in enumerate(self.node.value)]

    def text(self, default: str | None = None) -> str:
        if self.node is None:
            return self.fail("it is required") if default is None else default
        if not isinstance(self.node, yaml.ScalarNode):
            self.fail("expected one value, not a list or a mapping")
        return str(self.node.value).strip()

    def choice(self, options: dict[str, T], default: str | None = None) -> T:
        text = self.text(default)
        for name, meaning in options.items():
            if name.lower() == text.lower():
                return meaning
        return self.fail(f"{quoted(text)} is not {' or '.join(options)}")

    def checked(self, valid: Callable[[str], bool], what: str, default: str | None = None) -> str:
        text = self.text(default)
        return text if valid(text) else self.fail(f"{quoted(text)} is not {what}")

    def selector(self) -> Selector:
        try:
            return selectors.parse(",".join(filter(None, (i.text("") for i in self.items()))))
        except ValueError as error:
            self.fail(str(error))

    def field_selector(self, kind: str) -> str:
        known, terms = (*_COMMON_FIELDS, *_MORE_FIELDS.get(kind, ())), []
        for item in self.items():
            for text in filter(str.strip, item.text("").split(",")):
                if not (term := _FIELD_TERM.fullmatch(text)):
                    item.fail(f"{quoted(text)} is not a field selector such as metadata.name=app")
                if term[1] not in known:
                    item.fail(f"a {kind} cannot be selected by {term[1]}; use {', '.join(known)}")
                terms.append("".join(term.groups()))
        return ",".join(terms)

    def _child(self, node: yaml.Node | None, step: str) -> "_Place":
        return _Place(self.file, node, (self.path + step).lstrip("."), self.line)


def load(path: Path) -> tuple[WatchRule, ...]:
    try:
        return parse(path.read_bytes(), str(path))
    except OSError as error:
        raise RollcallError(f"cannot read the rules in {path}: {error.strerror}") from None


def parse(content: bytes, file: str) -> tuple[WatchRule, ...]:
    try:
        places = [_Place(file, node, "", 1) for node in yaml.compose_all(content, yaml.SafeLoader)]
        first, *others = [place for place in places if place.node] or [_Place(file, None, "", 1)]
        if others:
            others[0].fail("expected one YAML document")
        return tuple(map(_rule, first.fields(_TOP)["watchedResourceList"].items()))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        slip = yaml_slips.slip_in(yaml_slips.lines_near(error, content))
        line, problem = slip or (line, error.problem)
        raise RollcallError(f"{file}:{line}: not valid YAML: {problem}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise RollcallError(f"{file}: not valid YAML: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise RollcallError(f"{file}: it is nested too deeply") from None


def _rule(place: _Place) -> WatchRule:
    given = place.fields(_RULE)
    switch = {"true": True, "false": False, "yes": True, "no": False, "on": True, "off": False}
    resource = given["kind"].choice({resource.kind: resource for resource in _RESOURCES})
    return WatchRule(
        resource,
        given["namespace"].checked(values.is_namespace, "the name of one namespace"),
        given["labelSelectors"].selector().text,
        given["fieldSelectors"].field_selector(resource.kind),
        frozenset(
            verb
            for name, verb in _VERBS.items()
            if given[name].choice(switch, "false" if verb == "deleted" else "true")
        ),
        tuple(map(_action, given["actionList"].items())),
    )


def _action(place: _Place) -> WatchAction:
    given = {name.removeprefix(_TARGET): part for name, part in place.fields(_ACTION).items()}
    given["actionType"].choice({"ANNOTATE_WITH_TIMESTAMP": True})
    given["Kind"].choice({"DEPLOYMENT_POD_TEMPLATE": True})
    given["FieldSelectors"].field_selector(kinds.DEPLOYMENT.kind)
    return WatchAction(
        given["Namespace"].checked(values.is_namespace, "the name of one namespace"),
        given["LabelsSelectors"].selector(),
        given["FieldSelectors"].selector(),
        given["AnnotationName"].checked(values.is_key, "an annotation key", DEFAULT_ANNOTATION),
    )
