"""`rollcall lint`: finds the files, runs the checks, and says where each finding is."""

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path

import click

from core.config.settings import Settings
from core.following.interest import DIALECTS
from core.kube.kinds import Json, strings_in
from rollcall import flags, terminal
from rollcall.lint import checks, documents, embedded, vocabulary
from rollcall.lint.budget import FILE_BYTES, Budget, LimitError, UnreadableError
from rollcall.lint.checks import Question, Subject
from rollcall.lint.documents import Lined, TemplateError
from rollcall.lint.neighbours import Neighbours
from rollcall.lint.syntax import Remark

# A manifest does not say how Rollcall is installed, so all that is optional counts as on.
_ALL_ON = {"dialects": [",".join(DIALECTS)]} | {
    switch: ["true"]
    for switch in (
        "is_argo_rollouts",
        "knative_services",
        "enable_csi_integration",
        "wave_cross_namespace",
    )
}
_SUFFIXES = (".yaml", ".yml", ".json")
_STDIN = "<stdin>"
_FOR_KUBERNETES = re.compile(rb"""\b(apiVersion|kind)["']?\s*:|stakater\.com/|rollcall/""")
_TEMPLATE = "a template; pipe the rendered output to `rollcall lint -`"
_LONGEST_NAME = 320
_NO_MANIFEST = "a document that is no manifest"


@dataclass(frozen=True, slots=True)
class Located:
    file: str
    line: int
    object: str
    check: str
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        said = self.message + (f" [{self.check}]" if self.check in checks.CHECKS else "")
        return ": ".join(filter(None, (place, self.object, said)))


@dataclass
class _File:
    """What is kept of a file until all are read."""

    name: str
    budget: Budget
    neighbours: Neighbours
    skip: Sequence[str]
    findings: dict[Located, None] = field(default_factory=dict)
    questions: list[tuple[int, str, Question]] = field(default_factory=list)

    def add(self, line: int, about: str, said: Remark | Question) -> None:
        if callable(said):
            self.questions.append((line, about, said))
        elif said[0] not in self.skip:
            self.budget.count_finding(line)
            self.findings[Located(self.name, line, about, *said)] = None

    def answer(self) -> None:
        self.budget.start_clock()
        for line, about, question in self.questions:
            self.budget.check_clock()
            for remark in question(self.neighbours):
                self.add(line, about, remark)


class _Run:
    def __init__(self, settings: Settings, skip: Sequence[str]) -> None:
        self.settings, self.skip = settings, skip
        self.errors: list[Located] = []
        self.skipped: dict[str, str] = {}
        """Why, by file."""
        self.objects = 0
        self._files: list[_File] = []
        self._neighbours = Neighbours()

    def read(self, path: str, is_named: bool) -> None:
        """A folder also holds files that are not for Kubernetes, which are no error."""
        name, content = _STDIN if path == "-" else path, b""
        if not is_named and _is_chart_template(Path(path)):
            self.skipped[name] = _TEMPLATE
            return
        try:
            with click.open_file(path, "rb") as stream:
                content = stream.read(FILE_BYTES + 1)
            self._check(name, content, takes_any_mapping=is_named and path != "-")
        except OSError as error:
            self._fail(name, 0, error.strerror or str(error))
        except UnreadableError as error:
            is_template = isinstance(error, TemplateError)
            is_ours = _FOR_KUBERNETES.search(content.replace(b"\0", b""))  # UTF-16 has zero bytes.
            if is_named or (is_ours and not is_template):
                self._fail(name, error.line, str(error))
            else:
                self.skipped[name] = _TEMPLATE if is_template else _NO_MANIFEST

    def findings(self) -> Iterable[Located]:
        """Call it once every file is read."""
        for file in self._files:
            try:
                file.answer()
            except LimitError as error:
                self._fail(file.name, error.line, str(error))
            yield from sorted(file.findings, key=lambda one: one.line)

    def _fail(self, name: str, line: int, cause: str) -> None:
        if all(error.file != name for error in self.errors):
            self.errors.append(Located(name, line, "", "unreadable", cause))

    def _check(self, name: str, content: bytes, takes_any_mapping: bool) -> None:
        budget = Budget(len(content))
        file = _File(name, budget, replace(self._neighbours, well_placed=set()), self.skip)
        self._files.append(file)
        for value, anchors in documents.documents(content, budget):
            origin = checks.File(anchors, budget.check_clock)
            for found in documents.objects(value):
                budget.check_clock()
                if found is not None and (
                    takes_any_mapping or "kind" in found or _has_annotations(found, budget)
                ):
                    self.objects += 1
                    self._check_object(found, file, origin)
                else:
                    self.skipped.setdefault(name, _NO_MANIFEST)
            budget.start_document()

    def _check_object(self, found: Lined, file: _File, origin: checks.File) -> None:
        subject, about = Subject(found, self.settings, origin), _name(found)
        for path, said in chain(subject.introduce(file.neighbours), subject.remarks()):
            file.add(documents.line_of(found, path), about, said)
        for part, line_in_file, anchors in embedded.fragments(found, file.budget):
            file.budget.check_clock()
            inside = origin._replace(anchors=ChainMap(anchors, origin.anchors))  # type: ignore[arg-type]
            for path, said in Subject(part, self.settings, inside, is_part=True).remarks():
                file.add(line_in_file(documents.line_of(part, path)), about, said)


@click.command(cls=flags.Command)
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--skip",
    type=click.Choice(checks.CHECKS),
    metavar="CHECK",
    multiple=True,
    help="Leave out a check, by the name in brackets after its findings.",
)
@terminal.output_option
@click.pass_context
def lint(ctx: click.Context, paths: Sequence[str], skip: Sequence[str], output: str) -> int:
    """Find mistakes in manifests' annotations, with no cluster.

    \b
      rollcall lint web.yaml manifests/
      helm template shop ./chart | rollcall lint -

    It takes the flags of `rollcall run`, such as --auto-reload-all. It exits with 1 for findings,
    and with 2 when something could not be read.
    """
    run = _Run(flags.settings_from(_ALL_ON | flags.given(ctx)), skip)
    named = set(paths)
    for path in dict.fromkeys(_files(paths)):
        run.read(path, is_named=path in named)
    found = list(run.findings())
    if not run.objects and not run.errors:
        where = ", ".join(_STDIN if path == "-" else path for path in paths)
        run.errors.append(Located(where, 0, "", "unreadable", "it holds no Kubernetes object"))
    if output == "json":
        errors = [{"file": e.file, "line": e.line, "message": e.message} for e in run.errors]
        listed = {"findings": list(map(asdict, found)), "errors": errors, "skipped": [*run.skipped]}
        terminal.show_json({"objects": run.objects, **listed})
    else:
        _show(run, found)
    return 2 if run.errors else 1 if found else 0


flags.add_to(lint, hidden=True, without=flags.CONNECTION)


def _files(paths: Sequence[str]) -> Iterator[str]:
    for path in paths:
        if path != "-" and Path(path).is_dir():
            inside = sorted(Path(path).rglob("*"))
            yield from (str(p) for p in inside if p.suffix.lower() in _SUFFIXES and p.is_file())
        else:
            yield path


def _is_chart_template(path: Path) -> bool:
    return any(p.name == "templates" and (p.parent / "Chart.yaml").exists() for p in path.parents)


def _has_annotations(found: Lined, budget: Budget) -> bool:
    """Whether a document with no `kind`, such as a chart's values, says anything to Rollcall."""
    parts = chain([found], (fragment.found for fragment in embedded.fragments(found, budget)))
    return any(
        vocabulary.looks_like_an_annotation(key) or key.lower().endswith("annotations")
        for part in parts
        for _, holder in documents.mappings(part)
        for key in holder
    )


def _name(found: Json) -> str:
    kind, name = strings_in(found).get("kind", ""), strings_in(found, "metadata").get("name", "")
    return f"{kind.lower()}/{name}".strip("/")[:_LONGEST_NAME]


def _show(run: _Run, found: list[Located]) -> None:
    for finding in found:
        terminal.say(str(finding))
    for error in run.errors:
        terminal.say(str(error), err=True)
    for why in dict.fromkeys(run.skipped.values()):
        first, *others = (file for file, its in run.skipped.items() if its == why)
        more = f" and {len(others)} more" if others else ""
        if run.objects or why == _TEMPLATE:
            terminal.say(f"{first}{more}: not checked: {why}", err=True)
    if run.objects:
        total = terminal.counted(len(found), "finding") if found else "No findings"
        terminal.say(f"{total} in {terminal.counted(run.objects, 'object')}.", err=True)
