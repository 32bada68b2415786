"""`lint` on what a GitOps repository holds beside plain manifests."""

import pytest
import yaml

from rollcall.lint.neighbours import near_misses
from tests.support import manifests
from tests.support.manifests import AUTO, Use

R = "reloader.stakater.com"
MAPS, SECRETS = f"configmap.{R}/reload", f"secret.{R}/reload"
MATCH = {f"{R}/match": "true"}
PAUSE = {f"deployment.{R}/pause-period": "5m"}


def api(annotations, **options):
    return manifests.workload("Deployment", "api", annotations=annotations, **options)


def custom(api_version, kind, annotations=None, **spec):
    metadata = {"name": "billing", "annotations": annotations or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def external(annotations, **target):
    return custom("external-secrets.io/v1", "ExternalSecret", annotations, target=target)


def certificate(annotations=None, **spec):
    return custom("cert-manager.io/v1", "Certificate", annotations, secretName="edge-cert", **spec)


@pytest.fixture
def lint(rollcall, tmp_path):
    """Lints a folder of these files, each given as text or as a list of documents."""

    def run(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            text = content if isinstance(content, str) else yaml.safe_dump_all(content)
            (tmp_path / name).write_text(text)
        return rollcall("lint", tmp_path, "-o", "json")

    return run


def test_an_ordinary_repository_raises_no_alarm(lint):
    patch = api(PAUSE | {"rollcall/max-delay": "5m", MAPS: None}, spec={"selector": None})
    unknown = ["${ON:=true}", "$(ON)", "$ON", "{{ .on }}", "<path:kv#on>", "ENC[AES256_GCM,data:x]"]
    kyverno = {"+(reloader.stakater.com/auto)": "true", f"{R}/search": "?*"}
    ran = lint(
        {
            "tsconfig.json": '{\n  /* strict */ "a": 1, // no\n  "b": [1,],\n}',
            "renovate.json": '{"stakater/reloader": 1, "ghcr.io/stakater/reloader": 2}',
            "chart/Chart.yaml": "name: api\n",
            "chart/templates/api.yaml": "kind: Deployment\n{{- include 'x' . }}\n: :\n",
            "chart/values.yaml": [{"kind": "DaemonSet", "podAnnotations": AUTO}],
            "ansible/api.yaml": "kind: Pod\nmetadata:\n  name: {{ name }}\n",
            "live/kustomization.yaml": [{"kind": "Kustomization", "commonAnnotations": AUTO}],
            "live/patch.yaml": [patch],
            "rendered.yaml": [api(AUTO), custom("v1", "Service", AUTO), certificate(AUTO)],
            "later.yaml": [api(PAUSE | {f"{R}/auto": text}) for text in unknown],
            "lists.yaml": [api({MAPS: "${APP}-env", "rollcall/delay": "{{ .wait }}"})],
            "policy.yaml": [custom("kyverno.io/v1", "ClusterPolicy", a={"annotations": kyverno})],
            "twins.yaml": [
                api({MAPS: "api", SECRETS: "api"}, uses=[Use("Secret", "api")]),
                api({MAPS: "jobs"}, uses=[Use("Secret", "jobs")]),
            ],
            "twin-source.yaml": [manifests.source("ConfigMap", "jobs")],
            "secrets.yaml": [
                external(MATCH),
                external({}, template={"metadata": {"annotations": MATCH}}),
                certificate(secretTemplate={"annotations": MATCH}),
            ],
        }
    )
    assert (ran.code, ran.json["findings"], ran.json["errors"]) == (0, [], [])
    skipped = sorted(file.rpartition("/")[2] for file in ran.json["skipped"])
    assert skipped == ["Chart.yaml", "api.yaml", "api.yaml", "renovate.json", "tsconfig.json"]


HELM = "apiVersion: argoproj.io/v1alpha1\nkind: Application\nspec:\n  helm:\n"
KUSTOMIZE = "kind: Kustomization\npatches:\n- target: {kind: Deployment}\n  patch: |-\n"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (f"image: a\napi:\n  annotations:\n    {R}/serach: 'true'\n", 4, f"mean {R}/search?"),
        (f"podAnnotations:\n  {MAPS}: app-*\n", 2, "write 'app-.*'"),
        (f"podLabels:\n  {R}/auto: 'true'\n", 2, "as a label"),
        (f"{HELM}    values: |\n      a: b\n      annotations:\n        {R}/aut: x\n", 8, "auto?"),
        (f'{HELM}    values: "a: b\\nannotations: {{{R}/aut: x}}"\n', 5, "auto?"),
        (
            f"{HELM}    values: |\n      {{{{- if .x }}}}\n      a: {{{{ .a }}}}\n"
            f"      annotations: {{{R}/auto: 'on'}}\n",
            8,
            'counts as "false"',
        ),
        (f"{HELM}    parameters:\n    - {{name: 'annotations.{R}/aut', value: x}}\n", 6, "auto?"),
        (f"{KUSTOMIZE}    kind: Job\n    metadata:\n      labels: {{{R}/auto: x}}\n", 7, "label"),
        (
            f"{KUSTOMIZE}    - op: add\n      path: /a/annotations/{R}~1aut\n      value: x\n",
            6,
            "auto?",
        ),
        (f"- {{op: add, path: /metadata/annotations/{R}/auto, value: 'true'}}\n", 1, "as ~1"),
        (f"- {{op: add, path: /metadata/annotations/{R}~1auto, value: true}}\n", 1, "boolean"),
        (f"- op: add\n  path: /metadata/annotations\n  value: {{{R}/aut: x}}\n", 3, "auto?"),
        (f"patchesStrategicMerge:\n- a.yaml\n- |\n  annotations: {{{R}/aut: x}}\n", 1, "auto?"),
    ],
)
def test_a_mistake_in_values_or_a_patch_is_found_on_its_line(lint, text, line, words):
    escaped = text.replace(f"'annotations.{R}", "'annotations." + R.replace(".", "\\."))
    (finding,) = lint({"a.yaml": escaped}).json["findings"]
    assert finding["line"] == line
    assert words in finding["message"]


@pytest.mark.parametrize(
    ("manifest", "place"),
    [
        (certificate(MATCH), "spec.secretTemplate.annotations"),
        (external(MATCH, template={"type": "Opaque"}), "spec.target.template.metadata.annotations"),
        (custom("bitnami.com/v1alpha1", "SealedSecret", MATCH), "spec.template.metadata.annot"),
    ],
)
def test_an_annotation_that_an_operator_does_not_pass_on(lint, manifest, place):
    right = manifests.source("Secret", "right", annotations=MATCH)
    (finding,) = lint({"a.yaml": [manifest, right]}).json["findings"]
    assert f"it belongs in {place}" in finding["message"]


@pytest.mark.parametrize(
    ("annotations", "meant"),
    [
        ({MAPS: "api-setings,from-elsewhere"}, "api-settings"),
        ({MAPS: "generated-evn"}, "generated-env"),
        ({SECRETS: "edge-certs"}, "edge-cert"),
        ({SECRETS: "biling"}, "billing"),
        (AUTO | {f"secrets.exclude.{R}/reload": "mountedkeys"}, "mounted-keys"),
        ({SECRETS: "api-setings"}, None),
        ({MAPS: "api-setings,api-settings"}, None),
        ({MAPS: "far-awy"}, None),
    ],
)
def test_a_name_that_nearly_is_a_known_one(lint, annotations, meant):
    sources = [manifests.source("ConfigMap", name) for name in ("api-settings", "far-away")]
    workload = api(annotations, uses=[Use("Secret", "mounted-keys")])
    sources[1]["metadata"]["namespace"], workload["metadata"]["namespace"] = "far", "near"
    files = {"a.yaml": [workload], "b.yaml": [*sources, certificate(), external({})]}
    files["c.yaml"] = [{"kind": "Kustomization", "configMapGenerator": [{"name": "generated-env"}]}]
    found = [(f["check"], f["message"].split()[-1]) for f in lint(files).json["findings"]]
    assert found == ([("near-miss", f"'{meant}'?")] if meant else [])


@pytest.mark.parametrize(
    "pair",
    ["cache-v1 cache-v2", "store-eu store-es", "shard-a shard-ab", "queue queue2", "api apx"],
)
def test_a_sibling_is_no_near_miss(pair):
    name, other = pair.split()
    assert near_misses(name, {other}) == []


def test_a_broken_manifest_in_a_folder_is_still_an_error(lint):
    ran = lint({"good.yaml": [api(AUTO)], "bad.yaml": "kind: Secret\n\tdata: {}\n"})
    assert (ran.code, len(ran.json["errors"])) == (2, 1)


def test_a_values_file_passes_by_name_but_helms_error_does_not(rollcall, tmp_path):
    (tmp_path / "values.yaml").write_text("replicas: 2\n")
    assert rollcall("lint", tmp_path / "values.yaml").code == 0
    assert rollcall("lint", tmp_path).code == 2
    assert rollcall("lint", "-", stdin="Error: no such chart\n").code == 2


@pytest.mark.parametrize(
    ("listed", "words"),
    [
        ("themes,*name", "*name inside a longer value, so 'shop' is never read"),
        ("themes, *name-env", "*name inside a longer value"),
        ("app-*name", "*name inside a longer value"),
        ('"*name"', "*name inside quotes"),
        ("themes,*key", "so its value is never read"),
        ("*name", None),
        ("themes,.*name,*other", None),
    ],
)
def test_an_alias_that_yaml_takes_for_text(lint, listed, words):
    head = "kind: HelmRelease\nname: &name shop\nstringData: {a: &key hunter2}\npodAnnotations:\n"
    found = lint({"a.yaml": f"{head}  {MAPS}: {listed}\n"}).json["findings"]
    assert [words in finding["message"] for finding in found] == ([True] if words else [])
