"""The mistakes in one object's annotations, whether it comes from a file or from a cluster.

Most mistakes show in the object alone. A few depend on other manifests: `web-confg` is a typo only
if some file defines `web-config`. Such a check is given as a `Question`, which keeps the little
that it needs and is answered once every file is read. So no object stays in memory.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from core.base.errors import quoted
from core.config.settings import UNDO, AnnotationNames, Settings
from core.following.dialects import reloader, wave
from core.following.interest import interest_of
from core.kube import kinds
from core.kube.kinds import Json, Kind, dig, objects_in, strings_in
from core.model import mounts
from core.model.progress import Progress
from core.model.sources import KUBEPKG_LABEL, KUBEPKG_SWITCH, ON_FAILURE, STAGES, SourceRef
from core.model.workload import Workload, WorkloadKey, project
from core.pacing import holds, policy
from rollcall.lint import passwords, syntax, vocabulary
from rollcall.lint.documents import CONTENT, Lined, Path, Unquoted, mappings
from rollcall.lint.neighbours import Neighbours
from rollcall.lint.operators import group_of, made_secret
from rollcall.lint.syntax import Remark
from rollcall.lint.vocabulary import Place, Term

CHECKS = (
    "mistyped",
    "misplaced",
    "not-a-string",
    "invalid-value",
    "switch-for-names",
    "glob",
    "wrong-source-kind",
    "near-miss",
    "no-effect",
    "switched-off",
    "repeated",
    "cycle",
    "unordered",
)

_OWN: Path = ("metadata", "annotations")
_ANNOTATIONS_BYTES = 256 * 1024
# Flux, envsubst, Kustomize, Go templates, argocd-vault-plugin and SOPS fill these in later.
_PLACEHOLDER = re.compile(r"\$[{(A-Z_]|\{\{|<path:|^ENC\[")
_KYVERNO_ANCHOR = re.compile(r"[+=X^<]?\((.*)\)")
_PLACES = {
    "workload": "the workload's own metadata.annotations",
    "template": "its pod template's",
    "source": "the ConfigMap's or Secret's metadata.annotations",
    "namespace": "the Namespace's",
}


class Finding(NamedTuple):
    path: Path
    check: str
    message: str


Question = Callable[[Neighbours], Iterable[Remark]]


class File(NamedTuple):
    """Where an object was read. A live object has none."""

    anchors: Mapping[str, str]
    check_clock: Callable[[], None]


def findings(found: Json, settings: Settings) -> list[Finding]:
    """Those of a live object."""
    return [
        Finding(path, *remark)
        for path, said in Subject(found, settings).remarks()
        for remark in (said(Neighbours()) if callable(said) else [said])
    ]


def _workload_of(found: Json, name: str, settings: Settings) -> Workload | None:
    name, group = name.lower(), group_of(found.get("apiVersion"))
    for kind in (*settings.workload_kind, *kinds.BUILT_IN):
        # --workload-kind may give only the plural, so that is compared too.
        same_name = name == kind.kind.lower() or kind.plural in (f"{name}s", f"{name}es")
        # A built-in kind may come under an old group or none. Others need their own, since
        # several projects have a Rollout or a Service.
        if same_name and (
            group == group_of(kind.api_version) or not (kind.optional or "." in group)
        ):
            return _projected(kind, found, settings)
    return None


def switched_off(kind: Kind, settings: Settings) -> str:
    """Why no workload of this kind is restarted, if that is so."""
    if kind.slug in settings.workload_kinds:
        return ""
    needs = {kinds.ROLLOUT: "--is-Argo-Rollouts", kinds.KNATIVE_SERVICE: "--knative-services"}
    if kind in needs:
        return f"a {kind.kind} is restarted only with {needs[kind]}"
    return f"--ignored-workload-types has {kind.plural}"


def source_switched_off(kind: str, settings: Settings) -> str:
    if kind in settings.source_kinds:
        return ""
    if kind == kinds.PROVIDER_CLASS:
        return "a SecretProviderClass is followed only with --enable-csi-integration"
    return f"--resources-to-ignore has {kinds.SOURCES[kind].plural}"


class Subject:
    """One object under check. `is_part` says that it is known to be a patch or a chart's values."""

    def __init__(
        self, found: Json, settings: Settings, file: File | None = None, is_part: bool = False
    ) -> None:
        self.found, self.settings, self.names = found, settings, settings.annotations
        self.file = file
        self.check_clock = file.check_clock if file else lambda: None
        self.terms = vocabulary.terms(self.names)
        # A chart's values may have a `kind` too, which chooses the workload to render.
        is_object = "apiVersion" in found or "metadata" in found
        self.written_kind = _text(found.get("kind"))[:100] if is_object else ""
        api_version = _text(found.get("apiVersion"))[:100]
        self.kind = vocabulary.kind_meant(self.written_kind, api_version) or self.written_kind
        self.workload = _workload_of(found, self.kind, settings) if self.kind else None
        self.group = group_of(found.get("apiVersion"))
        self.secret = made_secret(found)
        self.places: dict[Path, Place] = {}
        if self.workload:
            self.places = {_OWN: "workload", (*self.workload.kind.template, *_OWN): "template"}
        elif self.secret:
            self.places = {self.secret.annotations: "source"}
        elif self.kind in [resource.kind for resource in kinds.SOURCES.values()]:
            self.places = {_OWN: "source"}
        elif self.kind == kinds.NAMESPACES.kind:
            self.places = {_OWN: "namespace"}
        # An operator may hand its object's annotations on, and owned objects inherit them.
        built_in = "." not in self.group or self.group.endswith(".k8s.io")
        built_in &= self.kind not in ("", "Kustomization", "Component")
        inherits = bool(dig(found, "metadata", "ownerReferences"))
        self.knows_places = bool(self.places) or (built_in and not inherits)
        self.is_whole = not is_part and self._has_all_it_needs()

    def remarks(self) -> Iterator[tuple[Path, Remark | Question]]:
        has_mistake = False
        for path, said in self._written():
            has_mistake |= not callable(said)
            yield path, said
        # Any other mistake may be the very reason why nothing is followed.
        if not has_mistake:
            yield from self._idle()

    def introduce(self, neighbours: Neighbours) -> Iterator[tuple[Path, Question]]:
        """Adds what the questions of other objects need to know, and asks about a cycle."""
        neighbours.add_sources(self.found)
        for path, place in self.places.items():
            for key, value in _mapping_at(self.found, path).items():
                if key in self.terms and place in self.terms[key].places:
                    neighbours.well_placed.add((key, _text(value)))
        workload, metadata = self.workload, strings_in(self.found, "metadata")
        stages = _text(_mapping_at(self.found, _OWN).get(STAGES)).strip().lower()
        is_secret = self.kind == kinds.SOURCES[kinds.SECRET].kind
        if self.kind == kinds.NAMESPACES.kind:
            neighbours.stages[metadata.get("name", "")] = stages
        if is_secret and passwords.is_password(self.found.get("type")):
            secret = (metadata.get("namespace", "default"), metadata.get("name", ""))
            yield (*_OWN, STAGES), partial(_unordered, secret, stages, bool(self.settings.stages))
        if workload is None:
            return
        its = policy.Policy()
        if 0 < len(workload.annotations.get(policy.AFTER, "")) <= _ANNOTATIONS_BYTES:
            alone = replace(
                workload, annotations={policy.AFTER: workload.annotations[policy.AFTER]}
            )
            its = policy.policy_of(alone, {}, self.settings)
            neighbours.ordered[workload.key] = holds.Peer(Progress("complete"), its.after)
            yield (*_OWN, policy.AFTER), partial(_cycle, workload.key, its)
        annotations = (*workload.annotations, *workload.template_annotations)
        opts_in = any(key in self.terms and self.terms[key].opts_in for key in annotations)
        for kind, name in workload.uses if opts_in or self.settings.auto_reload_all else ():
            if kind == kinds.SECRET:
                followers = neighbours.followers.setdefault((workload.key.namespace, name), [])
                followers.append(passwords.Follower(workload.key, its.after))

    def _written(self) -> Iterator[tuple[Path, Remark | Question]]:
        if self.kind != self.written_kind:
            cause = f"Kubernetes has no kind {quoted(self.written_kind)}"
            yield ("kind",), ("mistyped", f"{cause}; write kind: {self.kind}")
        for path, holder in mappings(self.found):
            if isinstance(holder, Lined) and holder.overridden:
                yield from self._repeated(holder, path)
            annotates = _ends_with(path, "annotations")
            for key, value in holder.items():
                if annotates or key in self.terms or vocabulary.looks_like_an_annotation(key):
                    self.check_clock()
                    for said in self._entry(path, key, value, annotates):
                        yield (*path, key), said

    def _has_all_it_needs(self) -> bool:
        """An object that lacks a required field is a patch, and the rest of it is elsewhere."""
        if self.workload is None:
            return bool(self.places)
        selects = self.workload.kind not in kinds.APPS or dig(self.found, "spec", "selector")
        return bool(selects and dig(self.found, *self.workload.kind.template, "spec", "containers"))

    def _is_filled_in_later(self, text: str) -> bool:
        return self.file is not None and _PLACEHOLDER.search(text) is not None

    def _entry(
        self, path: Path, key: str, value: Any, annotates: bool
    ) -> Iterator[Remark | Question]:
        is_policy = self.group.endswith("kyverno.io")  # Its values are patterns to match.
        if is_policy and (anchored := _KYVERNO_ANCHOR.fullmatch(key)):
            key = anchored[1]
        term = self.terms.get(key)
        if self._is_filled_in_later(key) or (value is None and not self.is_whole):
            return  # In a patch, null removes the annotation.
        if term is None:
            yield from self._unknown(key, value, annotates)
        elif misplaced := self._misplaced(path, key, term):
            if path == _OWN and self._is_bystander(term):
                yield partial(_unless_common, (key, _text(value)), misplaced)
            else:
                yield "misplaced", misplaced
        elif len(_text(value)) > _ANNOTATIONS_BYTES:
            yield "invalid-value", f"{key} is longer than Kubernetes' limit of 256 KiB"
        elif path in self.places or (annotates and not self.knows_places and not is_policy):
            if not self._is_filled_in_later(_text(value)):
                yield from self._value(key, value, term)
            if path in self.places:
                yield from self._effect(self.places[path], key, _text(value), term)

    def _unknown(self, key: str, value: Any, annotates: bool) -> Iterator[Remark]:
        if vocabulary.is_written_by_a_tool(key, self.names):
            return
        switch = _text(value).lower() == "true"
        renamed = (field for field, usual in vars(AnnotationNames()).items() if usual == key)
        if field := next(renamed, None):
            yield "mistyped", f"{key} is not read: a flag renames it {getattr(self.names, field)}"
        elif key == "reloader.stakater.com/reload" or (
            key == "reload" and switch and self.workload
        ):
            lists = f"{self.names.configmap} or {self.names.secret}"
            advice = f'{self.names.auto}: "true"' if switch else lists
            yield "mistyped", f"{key} is not an annotation that Rollcall reads; write {advice}"
        elif annotates and isinstance(value, dict) and _splits(key, value, self.terms):
            advice = "in a JSON Patch path, write the / of an annotation as ~1"
            yield "mistyped", f"{quoted(key)} is only the prefix of an annotation; {advice}"
        elif meant := vocabulary.meant(key, self.names):
            yield "mistyped", f"{quoted(key)} is not read; did you mean {meant}?"
        elif annotates and vocabulary.is_in_the_family(key):
            yield "mistyped", f"{quoted(key)} is not an annotation that Rollcall reads"

    def _misplaced(self, path: Path, key: str, term: Term) -> str:
        as_label = _ends_with(path, "labels")
        if not (self.knows_places or as_label) or self.places.get(path) in term.places:
            return ""
        copied = any(
            place in term.places and key in (_mapping_at(self.found, right))
            for right, place in self.places.items()
        )
        if copied:
            return ""
        if self.secret and "source" in term.places and not as_label:
            right = ".".join(map(str, self.secret.annotations))
            return f"{key} is not passed on to the Secret from here; it belongs in {right}"
        if as_label:
            where = "as a label"
        elif path == _OWN:
            where = f"on this {self.kind}"
        elif path in self.places:
            where = "on the pod template"
        else:
            where = (
                f"under {'.'.join(str(step)[:64] for step in path)}" if path else "at the top level"
            )
        right = " or ".join(_PLACES[place] for place in term.places)
        opt_out = f'. To opt a workload out, write {self.names.auto}: "false"'
        advice = opt_out if self.workload and key == self.names.ignore else ""
        return f"{key} has no effect {where}; it belongs in {right}{advice}"

    def _is_bystander(self, term: Term) -> bool:
        """Whether nobody would have meant the annotation for this object."""
        return not self.workload and not (self.secret and "source" in term.places)

    def _value(self, key: str, value: Any, term: Term) -> Iterator[Remark | Question]:
        if isinstance(value, dict | list):
            yield "not-a-string", f"{key} must be one string; separate names with commas"
            return
        text = _text(value)
        if self.file and (alias := syntax.unexpanded_alias(key, text, self.file.anchors)):
            yield alias
            return
        if isinstance(value, Unquoted):
            cause = f"{value.text[:80]} is a YAML {value.type}, which Kubernetes refuses here"
            yield "not-a-string", f'{key}: {cause}; write "{text[:80]}"'
        workload = self.workload or _projected(kinds.DEPLOYMENT, {}, self.settings)
        yield from syntax.remarks(key, text, term, workload, self.settings)
        if term.lists and self.workload:
            annotations = {**workload.template_annotations, **workload.annotations}
            other_text = annotations.get(self.names.named(syntax.other_kind(term.lists)), "")
            listed = syntax.ListedNames(
                key=key,
                text=text,
                term=term,
                namespace=_text(dig(self.found, "metadata", "namespace")),
                uses=workload.uses,
                other_text=other_text[:_ANNOTATIONS_BYTES],
            )
            yield partial(listed.remarks, check_clock=self.check_clock)

    def _effect(self, place: Place, key: str, text: str, term: Term) -> Iterator[Remark]:
        workload, settings = self.workload, self.settings
        if term.dialect and term.dialect not in settings.dialects:
            yield "switched-off", f"{key} is read only when --dialects has {term.dialect}"
        elif off := term.source_kind and source_switched_off(term.source_kind, settings):
            yield "switched-off", f"{key} has no effect: {off}"
        elif key == ON_FAILURE and place == "source":
            if text.strip().lower() == UNDO and (never := self._never_undone()):
                yield "no-effect", f"{key} has no effect: {never} is never undone"
        elif workload is None:
            labels = (*(self.secret.annotations if self.secret else _OWN)[:-1], "labels")
            if key == KUBEPKG_SWITCH and KUBEPKG_LABEL not in _mapping_at(self.found, labels):
                yield "no-effect", f"{key} needs the label {KUBEPKG_LABEL} as well"
        elif term.only_on and workload.kind not in term.only_on:
            right = ", ".join(kind.kind + "s" for kind in term.only_on)
            yield "misplaced", f"{key} has no effect on a {workload.kind.kind}; it is for {right}"
        elif term.opts_in and (off := switched_off(workload.kind, settings)):
            yield "switched-off", f"{key} has no effect: {off}"
        elif key in wave.EXTRAS.values() and self._lacks(wave.OPT_IN):
            yield "no-effect", f'{key} needs {wave.OPT_IN}: "true" as well'
        elif key == policy.MAX_DELAY and self._lacks(policy.DELAY):
            yield "no-effect", f"{key} needs {policy.DELAY} as well"
        elif key in policy.FOR_RELOAD and self.is_whole and not _reloads(workload):
            yield "no-effect", f"{key} needs {policy.ACTION}: reload as well"
        elif key == policy.ACTION and self.is_whole and (why := self._never_reloaded(workload)):
            yield "no-effect", f"{key}: every change will restart the pods, since {why}"
        elif place == "template" and self._is_shadowed(workload, key, text, term):
            cause = "the workload's own annotations take its place; move it there"
            yield "misplaced", f"{key} is not read from the pod template here: {cause}"

    def _never_reloaded(self, workload: Workload) -> str:
        if not _reloads(workload):
            return ""
        spec = dig(self.found, *workload.kind.template, "spec")
        named = workload.annotations.get(policy.RELOAD_CONTAINER, "").strip()
        if named and all(one.get("name") != named for one in mounts.running_containers(spec)):
            return f"they have no container {quoted(named)}"
        refs = (SourceRef(kind, "", name) for kind, name in workload.uses)
        if any(any(mounts.mounts_of(spec, ref)) for ref in refs):
            return ""
        return "only a mounted file that is no subPath can be reloaded, and they have none"

    def _never_undone(self) -> str:
        if self.kind != kinds.SOURCES[kinds.CONFIGMAP].kind:
            return "a Secret" if self.secret else f"a {self.kind}"
        return "an immutable ConfigMap" if _text(self.found.get("immutable")) == "true" else ""

    def _lacks(self, annotation: str) -> bool:
        places = self.places if annotation.startswith("rollcall/") else [_OWN]
        return self.is_whole and all(annotation not in _mapping_at(self.found, p) for p in places)

    def _is_shadowed(self, workload: Workload, key: str, text: str, term: Term) -> bool:
        if not term.opts_in:
            return key.startswith("rollcall/") and workload.annotations.get(key, text) != text

        def rules(own: bool, template: dict[str, str]) -> object:
            annotations = workload.annotations if own else {}
            trial = replace(workload, annotations=annotations, template_annotations=template)
            request = reloader.request(trial, self.settings)
            return request and request.rules

        asks = rules(False, {key: text}) != rules(False, {})
        is_read = rules(True, {key: text}) != rules(True, {})
        return asks and not is_read and workload.annotations.get(key) != text

    def _idle(self) -> Iterator[tuple[Path, Remark]]:
        """The annotations that say when or how to restart a workload that follows no source."""
        workload = self.workload
        if not workload or not self.is_whole or workload.exempt:
            return
        texts = (*workload.annotations.values(), *workload.template_annotations.values())
        if interest_of(workload, self.settings) or any(map(self._is_filled_in_later, texts)):
            return
        advice = f'add {self.names.auto}: "true", unless Rollcall runs with --auto-reload-all'
        for path in self.places:
            for key in _mapping_at(self.found, path):
                if key in self.terms and not self.terms[key].opts_in:
                    message = f"{key} has nothing to trigger it: the workload follows no source"
                    yield (*path, key), ("no-effect", f"{message}; {advice}")

    def _repeated(self, holder: Lined, path: Path) -> Iterator[tuple[Path, Remark]]:
        for key, earlier in holder.overridden.items():
            if not path and key in CONTENT:
                continue
            inside = (name for _, inner in mappings(earlier, (key,)) for name in inner)
            lost = key if key in self.terms else next(filter(self.terms.get, inside), None)
            if lost and earlier != holder[key]:
                what = "value" if lost == key else f"block, with {lost},"
                message = f"{key[:100]} is written twice, so the first {what} is lost"
                hint = "; is a --- missing?" if not path else ""
                yield (*path, key), ("repeated", message + hint)


def _unless_common(annotation: tuple[str, str], message: str, others: Neighbours) -> list[Remark]:
    """Kustomize's and many charts' commonAnnotations go on every object that they render."""
    return [] if annotation in others.well_placed else [("misplaced", message)]


def _cycle(key: WorkloadKey, its: policy.Policy, others: Neighbours) -> list[Remark]:
    hold = holds.order_hold(key, its, others.ordered.get)
    return [("cycle", hold.detail)] if hold and hold.reason == holds.AFTER_CYCLE else []


def _unordered(
    secret: tuple[str, str], own_stages: str, by_flag: bool, others: Neighbours
) -> list[Remark]:
    stages = own_stages or others.stages.get(secret[0])
    if stages == "off" or not (stages or by_flag):
        return []
    warning = passwords.unordered(secret[1][:253], others.followers.pop(secret, ()))
    return [("unordered", warning)] if warning else []


def _reloads(workload: Workload) -> bool:
    return workload.annotations.get(policy.ACTION, "").strip().lower() == "reload"


def _ends_with(path: Path, word: str) -> bool:
    return bool(path) and str(path[-1])[-len(word) :].lower() == word


def _projected(kind: Kind, found: Json, settings: Settings) -> Workload:
    metadata = {"name": "", "namespace": "default"} | strings_in(found, "metadata")
    owners = [strings_in(owner) for owner in objects_in(found, "metadata", "ownerReferences")]
    kept = {key: dig(found, "metadata", key) for key in ("annotations", "labels")}
    kept["ownerReferences"] = owners
    # A manifest's status says nothing about its annotations, and may hold anything.
    return project(kind, found | {"metadata": metadata | kept, "status": {}}, settings)


def _splits(prefix: str, inner: Json, terms: dict[str, Term]) -> bool:
    return any(f"{prefix}/{name}" in terms for name in inner)


def _mapping_at(found: Json, path: Path) -> Json:
    inner = dig(found, *map(str, path))
    return inner if isinstance(inner, dict) else {}


def _text(value: Any) -> str:
    """What its author meant to write."""
    if isinstance(value, Unquoted) and value.type == "boolean":
        return "true" if value.text.lower() in ("true", "yes", "y", "on") else "false"
    if isinstance(value, Unquoted):
        return value.text
    if isinstance(value, bool):  # A live object comes as JSON.
        return str(value).lower()
    return value if isinstance(value, str) else ""
