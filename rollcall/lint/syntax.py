"""Values that are refused, and values that are taken to mean something else."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import filterfalse, islice

from core.base import limits, values
from core.base.errors import quoted
from core.config import stages
from core.config.settings import Settings
from core.following import patterns
from core.following.dialects import kubepkg, wave
from core.following.interest import DIALECTS
from core.following.source_lists import problems_with_keys
from core.kube import kinds
from core.model.references import Uses
from core.model.workload import Workload
from core.pacing import undoing
from core.pacing.policy import ACTION, FOR_RELOAD, policy_of
from rollcall.lint.neighbours import Neighbours, near_misses
from rollcall.lint.vocabulary import Term

Remark = tuple[str, str]
"""The name of a check, and a message."""

_GLOB_STAR = re.compile(r"(?<=[a-z0-9-])(?<!\\[a-z])\*")
_NEVER_IN_A_NAME = re.compile(r"[\s;\"'/]|^(?=.*[A-Z_])[\w.-]*$")
# After a dot or a bracket, a star belongs to a pattern.
_ALIAS = re.compile(r"(?<![.\])])\*(\w[\w-]{0,63})")
_SWITCH_WORDS = ("true", "false", "yes", "enabled")
_STAGES_WAIT = "staged restarts wait until it is corrected"
# With what a value leads to if its parser refuses it.
_PARSERS: dict[str, tuple[Callable[[str], object], str]] = {
    "stages": (stages.parse, _STAGES_WAIT),
    "duration": (values.duration, _STAGES_WAIT),
    "on-failure": (undoing.parse, "a failed change is halted, and not undone"),
    "text": (str, ""),
}
_CHOICES = {
    "true": ("true", "false"),
    "enabled": ("enabled", "disabled"),
    "strategy": ("rollout", "restart"),
}


def remarks(
    key: str, text: str, term: Term, workload: Workload, settings: Settings
) -> Iterator[Remark]:
    is_list = term.syntax in ("patterns", "names") or (term.syntax == "own" and term.source_kind)
    if not text.strip():
        if is_list and term.opts_in:
            yield "invalid-value", f"{key} is empty, so it follows nothing"
    elif is_list and text.strip().lower() in _SWITCH_WORDS:
        message = f"{key} takes names, so this means a source named {quoted(text)}"
        if term.syntax == "patterns":
            auto = settings.annotations.typed_auto(term.source_kind)
            message += f'; to follow all that the pods use, write {auto}: "true"'
        yield "switch-for-names", message
    elif term.syntax == "patterns":
        yield from _patterns(key, text)
    elif term.syntax == "names":
        for name in values.items(text):
            if not values.is_name(name):
                yield "invalid-value", f"{key} takes exact names, and {quoted(name)} is not one"
    elif term.syntax == "keys":
        yield from (("invalid-value", problem) for problem in problems_with_keys(text))
    elif term.syntax == "namespaces":
        yield from _patterns(key, text, names_only=True)
    elif term.syntax in _PARSERS:
        parse, effect = _PARSERS[term.syntax]
        try:
            parse(text)
        except ValueError as error:
            yield "invalid-value", f"{key}: {error}; {effect}"
    elif term.syntax == "own":
        for problem in _own_problems(key, text, term, workload, settings):
            yield "invalid-value", problem
    elif term.syntax == "boolean":
        if values.go_bool(text) is None:
            yield "invalid-value", f'{key}: {quoted(text)} counts as "false"; write "true"'
    elif text not in (choices := _CHOICES[term.syntax]):
        spelled = " or ".join(f'"{choice}"' for choice in choices)
        yield "invalid-value", f"{key}: {quoted(text)} has no effect; write exactly {spelled}"


def unexpanded_alias(key: str, text: str, anchors: Mapping[str, str]) -> Remark | None:
    """An alias that is only text, as in `themes,*name` or `"*name-env"`."""
    for word in _ALIAS.finditer(text) if anchors else ():
        name = word[1]
        while name and name not in anchors:
            name = name.rpartition("-")[0]
        if name:
            where = "inside quotes" if text == f"*{name}" else "inside a longer value"
            meant = quoted(anchors[name]) if anchors[name] else "its value"
            cause = f"YAML does not expand *{name} {where}, so {meant} is never read"
            return "invalid-value", f"{key}: {cause}; write it out"
    return None


@dataclass(frozen=True, slots=True)
class ListedNames:
    """An annotation that lists sources, and what is needed of its workload to judge the names."""

    key: str
    text: str
    term: Term
    namespace: str
    uses: Uses
    other_text: str
    """The list of Secrets if this is the list of ConfigMaps, and the reverse."""

    def remarks(self, neighbours: Neighbours, check_clock: Callable[[], None]) -> Iterator[Remark]:
        """A name that nothing defines is no mistake, unless something suggests what was meant."""
        kind, other = self.term.lists, other_kind(self.term.lists)
        listed = dict.fromkeys(filter(values.is_name, patterns.entries(self.text)))
        other_list = set(patterns.entries(self.other_text))
        used = {name for its_kind, name in self.uses if its_kind == kind}

        def is_known(name: str) -> bool:
            return name in used or neighbours.has(kind, self.namespace, name)

        for name in islice(filterfalse(is_known, listed), limits.SOURCES_PER_WORKLOAD):
            check_clock()
            about = f"{self.key}: {quoted(name)}"
            if self.term.syntax == "patterns" and (other, name) in self.uses:
                if name not in other_list:  # Whoever lists it twice has two sources of that name.
                    used_as = kinds.SOURCES[other].kind
                    yield "wrong-source-kind", f"{about} is a {used_as} in these pods"
                continue
            close = near_misses(name, used, neighbours.sources[kind].keys())
            if meant := next((one for one in close if is_known(one) and one not in listed), None):
                what = kinds.SOURCES[kind].kind
                yield "near-miss", f"{about} is no {what} here; did you mean {quoted(meant)}?"


def other_kind(source_kind: str) -> str:
    return kinds.SECRET if source_kind == kinds.CONFIGMAP else kinds.CONFIGMAP


def _patterns(key: str, text: str, names_only: bool = False) -> Iterator[Remark]:
    parsed = patterns.parse(text)
    for problem in parsed.problems:
        yield "invalid-value", f"{key}: {problem}"
    for entry in (*parsed.patterns, *map("/".join, parsed.elsewhere if names_only else ())):
        about = f"{key}: {quoted(entry)}"
        if _NEVER_IN_A_NAME.search(entry):
            advice = "names are lower-case, and are separated by commas"
            yield "invalid-value", f"{about} can match nothing: {advice}"
        elif _GLOB_STAR.search(entry):
            pattern = re.sub(r"^\*", ".*", _GLOB_STAR.sub(".*", entry))
            cause = "is read as a regular expression, where * repeats the character before it"
            yield "glob", f"{about} {cause}; write {quoted(pattern)}"


def _own_problems(
    key: str, text: str, term: Term, workload: Workload, settings: Settings
) -> list[str]:
    """What the handler would warn of, if this were the workload's only annotation."""
    needed = {wave.OPT_IN: "true"} | ({ACTION: "reload"} if key in FOR_RELOAD else {})
    alone = replace(workload, annotations=needed | {key: text}, template_annotations={})
    if term.dialect in (wave.NAME, kubepkg.NAME):
        request = DIALECTS[term.dialect](alone, settings)
        return list(request.problems) if request else []
    return list(policy_of(alone, {}, settings).problems)
