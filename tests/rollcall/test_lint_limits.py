"""Any file gets a result, or a refusal that names a limit. bench/lint.py has what that costs."""

import json
import random

import pytest
import yaml

from core.config.settings import AnnotationNames
from rollcall.lint import budget, documents, vocabulary
from rollcall.lint.documents import Unquoted
from tests.support import manifests
from tests.support.manifests import AUTO, Use

R = "reloader.stakater.com"
THING = "apiVersion: example.com/v1\nkind: Thing\n"


def doubling(times):
    return "a0: &a0 [x, x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(times)
    )


def inline(text):
    return f"{{values: {json.dumps(text)}}}"


def repeated(value, times):
    return f"one: &one {value}\nmany: [{', '.join(['*one'] * times)}]\n"


def nested(inner):
    return "[" * 150 + inner + "]" * 150


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (doubling(40), "aliases expand to more than the limit of 1,000,000 values"),
        (f"a: {inline(doubling(40))}", "aliases expand"),
        (f"data:\n  {doubling(16).replace(chr(10), chr(10) + '  ')}\n---\n" * 4, "aliases expand"),
        (repeated("x" * 100_000, 400), "aliases expand to more than the limit of 32 MB"),
        ("a: " + "[" * 5000, "limit of 200 levels"),
        (f"a: &a {nested('x')}\nb: {nested('*a')}", "limit of 200 levels"),
        (f"a: &a [&b {nested('x')}]\nc: &c [*a]\nd: {nested('*c')}", "limit of 200 levels"),
        ("...\n" + "".join(f"%TAG !t{n}! x\n" for n in range(1001)), "1,000 %TAG directives"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_past_a_limit_is_refused_by_its_name(rollcall, text, limit):
    ran = rollcall("lint", "-", stdin=THING + text)
    assert (ran.code, limit in ran.err) == (2, True), ran.err


def test_an_endless_file_is_refused(rollcall):
    ran = rollcall("lint", "/dev/zero")
    assert (ran.code, ran.err) == (2, "/dev/zero: it is larger than the limit of 32 MB\n")


def test_the_limit_on_values_is_for_each_document_with_its_inline_text(rollcall, monkeypatch):
    monkeypatch.setattr(budget, "VALUES", 100)
    sixty = f"{THING}list: {[1] * 60}\n"

    assert rollcall("lint", "-", stdin=f"{sixty}---\n{sixty}").code == 0
    ran = rollcall("lint", "-", stdin=f"{sixty}more: {inline(sixty)}")
    assert ran.code == 2
    assert ran.err.startswith("<stdin>:4: the limit for one document is 100 keys and values")


def test_findings_are_limited_and_those_so_far_are_given(rollcall, monkeypatch):
    monkeypatch.setattr(budget, "FINDINGS", 2)
    text = THING + "annotations:\n" + "".join(f"  rollcall/no-{n}: a\n" for n in range(3))

    ran = rollcall("lint", "-", stdin=text)
    assert (ran.code, len(ran.out.splitlines())) == (2, 2)
    assert "the limit is 2 findings" in ran.err
    assert rollcall("lint", "-", "--skip=mistyped", stdin=text).code == 0


def test_a_file_that_takes_too_long_is_refused(rollcall, monkeypatch):
    monkeypatch.setattr(budget, "_SECONDS", -2)
    ran = rollcall("lint", "-", stdin=THING)
    assert (ran.code, "takes longer than the limit" in ran.err) == (2, True)


def test_inline_values_that_an_alias_repeats_are_checked_once(rollcall):
    values = f"{doubling(10)}annotations: {{{R}/atuo: x}}"
    ran = rollcall("lint", "-", "-o", "json", stdin=THING + repeated(inline(values), 900))
    assert (ran.code, len(ran.json["findings"])) == (1, 1)


@pytest.mark.parametrize("unit", ["1", "{{", "reload", "A", "*a-", " ", "[", "a\\."])
def test_a_long_text_gets_a_short_result_wherever_it_stands(rollcall, unit):
    """A pattern that backtracks over any of these would run into the limit on time."""
    text = unit * (60_000 // len(unit)) + "x:!"
    keys = [key for key in vocabulary.terms(AnnotationNames()) if key.startswith("rollcall/")]
    annotations = dict.fromkeys([*keys, f"secret.{R}/reload", text], text)
    on_sources = dict.fromkeys(["rollcall/followers", "rollcall/stages", "rollcall/bake"], text)
    odd = {"values": f"a: '{text}'", "op": "add", "path": text, text: {"name": text, "value": text}}
    objects = [
        manifests.workload("Deployment", "web", annotations=annotations),
        manifests.source("ConfigMap", text, annotations=on_sources) | odd,
        {"kind": text, "apiVersion": "v1"},
    ]
    plain = f"{THING}a: &a {'1' * 300_000}x\n---\n"
    dumped = yaml.dump_all(objects, Dumper=yaml.CSafeDumper, width=10**6)

    ran = rollcall("lint", "-", "-o", "json", stdin=plain + dumped)
    assert (ran.code, ran.json["errors"]) == (1, [])
    assert max(len(json.dumps(finding)) for finding in ran.json["findings"]) < 1000


def random_value(rng, made, depth=0):
    """Values in `made` come again, which the dumper writes as aliases."""
    if made and rng.random() < 0.15:
        return rng.choice(made)
    if depth > 3 or rng.random() < 0.4:
        return rng.choice(["a", "", "true", "1", "a\nb\n", "*a", "é", None, True, 7, 1.5])
    items = [random_value(rng, made, depth + 1) for _ in range(rng.randrange(4))]
    made.append(items if rng.random() < 0.5 else dict(zip("abc", items, strict=False)))
    return made[-1]


def plain(value):
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return yaml.safe_load(value.text) if isinstance(value, Unquoted) else value


def test_documents_are_read_as_pyyaml_reads_them():
    rng = random.Random(1)
    for _ in range(300):
        made = []
        bases = [{key: random_value(rng, made) for key in rng.sample("abc", 2)} for _ in range(2)]
        value = {"bases": bases, "merged": {"MERGE": bases, "a": random_value(rng, made)}}
        flow = rng.random() < 0.5
        text = yaml.dump(value, Dumper=yaml.CSafeDumper, default_flow_style=flow)
        content = text.replace("MERGE", "<<").encode()

        (document,) = documents.documents(content, budget.Budget(len(content)))
        assert plain(document.value) == yaml.load(content, yaml.CSafeLoader), text


PIECES = [
    *("&a ", "*a", "<<: ", "? ", "- ", ": ", "{{", "}}", "[", "]", "{", "}", "'", '"', "|\n", "\t"),
    *("!!int ", "!%ff ", "\n---\n", "\n", "\r", "\0", "\ufeff", "\\ud800", "\\U00110000", "~", "/"),
    *("kind: List\nitems:", "values: ", "op: add", "null", "[]", "1e9", "\\.", "\u2028"),
]


def mutated(rng, lines):
    lines = list(lines)
    for _ in range(rng.randint(1, 3)):
        at, piece = rng.randrange(len(lines)), rng.choice(PIECES)
        line, cut = lines[at], rng.randrange(len(lines[at]) + 1)
        key = line.partition(":")[0]
        lines[at] = rng.choice(
            [line[:cut] + piece + line[cut:], f"{key}: {piece}", "", rng.choice(lines), line[2:]]
        )
    return "\n".join(lines).encode()


def test_no_damaged_file_crashes_it(rollcall, tmp_path):
    lists = {f"secret.{R}/reload": "db,app-*", "rollcall/after": "deploy/web"}
    web = manifests.workload(
        "Deployment", "web", annotations=AUTO, template_annotations=lists, uses=[Use("Secret", "d")]
    )
    embedding = f"""\
kind: Application
name: &a shop
values: |
  annotations: {{{R}/auto: "{{{{ .on }}}}"}}
patch: |
  - op: add
    path: /metadata/annotations/{R}~1auto
    value: yes
parameters:
- name: a\\.b.c
  value: *a
"""
    rng = random.Random(1)
    for number in range(600):
        lines = (embedding if number % 2 else yaml.dump(web, Dumper=yaml.CSafeDumper)).splitlines()
        (tmp_path / f"{number}.yaml").write_bytes(mutated(rng, lines))

    ran = rollcall("lint", tmp_path, "-o", "json")
    assert min(ran.json["objects"], len(ran.json["errors"]), len(ran.json["findings"])) > 100
