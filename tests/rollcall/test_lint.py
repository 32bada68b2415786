import json
import re

import pytest
import yaml

from core.config.settings import AnnotationNames
from rollcall.lint import vocabulary
from tests.support import manifests
from tests.support.cluster import ROOT
from tests.support.manifests import AUTO, Use

R = "reloader.stakater.com"
MAPS, SECRETS = f"configmap.{R}/reload", f"secret.{R}/reload"
PAUSE = f"deployment.{R}/pause-period"
WAVE = {"wave.pusher.com/update-on-config-change": "true"}
SLOW = {"rollcall/delay": "1m"}
UNDO = {"rollcall/on-failure": "undo"}
VALUE = "hunter2"

TYPO = f"""\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations:
    {R}/atuo: "true"
"""


def web(annotations=None, kind="Deployment", **options):
    uses = [Use("ConfigMap", "app"), Use("Secret", "db")]
    return manifests.workload(kind, "web", annotations=annotations, uses=uses, **options)


def reloading(more):
    annotations, uses = (
        AUTO | {"rollcall/action": "reload"} | more,
        [Use("Secret", "tls", "volume")],
    )
    return manifests.workload("Deployment", "web", annotations=annotations, uses=uses)


def other(kind, annotations, api_version="v1", **fields):
    metadata = {"name": "x", "annotations": annotations}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


@pytest.fixture
def lint(rollcall):
    def run(content, *flags):
        text = content if isinstance(content, str | bytes) else yaml.safe_dump(content)
        return rollcall("lint", "-", "-o", "json", *flags, stdin=text)

    return run


@pytest.mark.parametrize(
    ("manifest", "check", "words"),
    [
        (web(AUTO | {"rollcall/reload-command": "x"}), "no-effect", "rollcall/action: reload"),
        (web(AUTO | {"rollcall/action": "reload"}), "no-effect", "only a mounted file"),
        (reloading({"rollcall/reload-url": "http://x"}), "invalid-value", ":9090/-/reload"),
        (web({f"{R}/atuo": "true"}), "mistyped", f"mean {R}/auto?"),
        (web({"reloader.stackater.com/auto": "true"}), "mistyped", f"mean {R}/auto?"),
        (web({"reloader.stakater.io/auto": "true"}), "mistyped", f"mean {R}/auto?"),
        (web({f"{R}/Auto": "true"}), "mistyped", f"mean {R}/auto?"),
        (web({f"secrets.{R}/reload": "db"}), "mistyped", f"mean {SECRETS}?"),
        (web({f"secret.exclude.{R}/reload": "db"}), "mistyped", f"secrets.exclude.{R}/reload?"),
        (web({f"{R}/pause-period": "5m"}), "mistyped", f"mean {PAUSE}?"),
        (web({f"{R}/reload": "true"}), "mistyped", f'write {R}/auto: "true"'),
        (web({f"{R}/reload": "app"}), "mistyped", f"write {MAPS} or {SECRETS}"),
        (web({"reload": "true"}), "mistyped", f'write {R}/auto: "true"'),
        (web({"rollcall/dealy": "5s"}), "mistyped", "mean rollcall/delay?"),
        (web({"rollcall.dev/window": "1-2"}), "mistyped", "mean rollcall/window?"),
        (web({"rollcall/trackKeys": "true"}), "mistyped", "mean rollcall/track-keys?"),
        (web({"rollcall/colour": "red"}), "mistyped", "not an annotation that Rollcall reads"),
        (web({"wave.pusher.com/update-on-change": "true"}), "mistyped", "on-config-change?"),
        (web({"reload.octohelm.tech/secrets": "db"}), "mistyped", "octohelm.tech/secret?"),
        (other("Namespace", {"rollcall/frezee": "true"}), "mistyped", "rollcall/freeze?"),
        (other("Secret", {f"{R}/matches": "true"}), "mistyped", f"{R}/match?"),
        (other("Configmap", {"rollcall/stages": "1"}), "mistyped", "write kind: ConfigMap"),
        (other("\uff33\uff45cret", {f"{R}/match": "true"}), "mistyped", "write kind: Secret"),
        (web(AUTO | {"rollcall/deadline": "90"}), "invalid-value", "not a duration"),
        (web(AUTO | UNDO), "misplaced", "ConfigMap's or Secret's"),
        (other("Namespace", {"rollcall/on-failure": "revert"}), "invalid-value", '"halt" or'),
        (other("Secret", UNDO), "no-effect", "a Secret is never undone"),
        (other("ConfigMap", UNDO, immutable=True), "no-effect", "an immutable ConfigMap"),
        (other("secrets", {f"{R}/match": "true"}), "mistyped", "write kind: Secret"),
        (web(AUTO) | {"kind": "Deploymnet"}, "mistyped", "write kind: Deployment"),
        (web({MAPS: "true"}), "switch-for-names", f'configmap.{R}/auto: "true"'),
        (web({MAPS: "other,app-*"}), "glob", "write 'app-.*'"),
        (web({MAPS: "*-app-*"}), "glob", "write '.*-app-.*'"),
        (web({MAPS: "bad[,app"}), "invalid-value", "'bad[' is skipped"),
        (web({MAPS: "app other"}), "invalid-value", "comma"),
        (web({MAPS: ""}), "invalid-value", "is empty"),
        (web({MAPS: "db"}), "wrong-source-kind", "'db' is a Secret"),
        (web({MAPS: ["app"]}), "not-a-string", "one string"),
        (web({f"{R}/auto": True}), "not-a-string", 'write "true"'),
        (web({f"{R}/auto": "yes"}), "invalid-value", 'counts as "false"'),
        (web({f"{R}/search": "True"}), "invalid-value", 'exactly "true"'),
        (web(AUTO | {f"secrets.exclude.{R}/reload": "d.*"}), "invalid-value", "exact names"),
        (web(AUTO | {"rollcall/delay": "90"}), "invalid-value", "not a duration"),
        (web(AUTO | {PAUSE: "5 min"}), "invalid-value", "not a duration"),
        (web(AUTO | {"rollcall/action": "evict"}, "Job"), "invalid-value", "evict is for"),
        (web(AUTO | {"rollcall/after": "db"}), "invalid-value", "such as deployment/db"),
        (web(WAVE | {"wave.pusher.com/extra-secrets": "a/b/c"}), "invalid-value", "'a/b/c'"),
        (web({"reload.octohelm.tech/secret": "DB"}), "invalid-value", "not a name"),
        (other("Namespace", {"rollcall/window": "nights"}), "invalid-value", "restarts wait"),
        (web(AUTO | {"rollcall/after": "deploy/web"}), "cycle", "is a cycle"),
        (web({PAUSE: "5m"}), "no-effect", "nothing to trigger it"),
        (web({"rollcall/freeze": "true", f"{R}/auto": "false"}), "no-effect", "nothing to trig"),
        (web(AUTO | {"rollcall/max-delay": "5m"}), "no-effect", "needs rollcall/delay"),
        (web({"wave.pusher.com/extra-secrets": "db"}), "no-effect", "update-on-config-change"),
        (other("Secret", {"reload.octohelm.tech": "enabled"}), "no-effect", "needs the label"),
        (web(labels=AUTO), "misplaced", "as a label"),
        (web(spec={"annotations": AUTO}), "misplaced", "under spec.annotations"),
        (web(AUTO | SLOW, template_annotations={"rollcall/delay": "5s"}), "misplaced", "its place"),
        (web(WAVE, template_annotations={"rollcall/delay": "5"}), "invalid-value", "duration"),
        (web(template_annotations=WAVE), "misplaced", "on the pod template"),
        (web(AUTO | {"rollcall/strategy": "restart"}), "invalid-value", "restarted-at"),
        (web(AUTO | {"rollcall/canary": "first"}), "invalid-value", 'neither "true"'),
        (web(AUTO | {"rollcall/run-suspended": "true"}), "misplaced", "it is for CronJobs"),
        (web(AUTO | {"rollcall/run-suspended": "on"}, "CronJob"), "invalid-value", "neither"),
        (web(AUTO | {"rollcall/stages": "1"}), "misplaced", "ConfigMap's or Secret's"),
        (web(AUTO | {"rollcall/followers": "shop"}), "misplaced", "ConfigMap's or Secret's"),
        (web({SECRETS: "certs/tls-.*"}), "invalid-value", "namespace/name, with no pattern"),
        (other("Secret", {"rollcall/ignore-keys": "ttl;id"}), "invalid-value", "exact keys"),
        (other("Secret", {"rollcall/followers": "team-*"}), "glob", "write 'team-.*'"),
        (other("Secret", {"rollcall/followers": "shop/web"}), "invalid-value", "match nothing"),
        (other("Secret", {"rollcall/stages": "50%,10%"}), "invalid-value", "must rise"),
        (other("Secret", {"rollcall/stages": 1}), "not-a-string", 'write "1"'),
        (other("Namespace", {"rollcall/bake": "5"}), "invalid-value", "not a duration"),
        (other("ConfigMap", {"rollcall/canary": "true"}), "misplaced", "on this ConfigMap"),
        (web(AUTO, template_annotations={SECRETS: "x"}), "misplaced", "take its place"),
        (web(AUTO | {PAUSE: "5m"}, "StatefulSet"), "misplaced", "it is for Deployments"),
        (web({f"{R}/ignore": "true"}), "misplaced", f'{R}/auto: "false"'),
        (
            web(kind="CronJob", spec={"jobTemplate": {"metadata": {"annotations": AUTO}}}),
            "misplaced",
            "under spec.jobTemplate.metadata.annotations",
        ),
        (other("ConfigMap", AUTO), "misplaced", "on this ConfigMap"),
        (other("Service", AUTO), "misplaced", "on this Service"),
        (other("Namespace", {"rollcall/delay": "5s"}), "misplaced", "on this Namespace"),
        (
            other("HelmRelease", {}, "a.example/v1", spec={"podAnnotations": {f"{R}/aut": "1"}}),
            "mistyped",
            f"{R}/auto?",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_gets_one_finding_that_says_what_to_write(lint, manifest, check, words):
    ran = lint(manifest)
    (finding,) = ran.json["findings"]
    assert (ran.code, finding["check"]) == (1, check)
    assert words in finding["message"]


def test_clients_of_a_staged_password_need_to_come_after_their_server(lint):
    secret = manifests.source("Secret", "db", annotations={"rollcall/stages": "1"})
    server = manifests.workload(
        "StatefulSet", "redis", annotations=AUTO, uses=[Use("Secret", "db")]
    )
    ordered = web(AUTO | {"rollcall/after": "statefulset/redis"})

    (finding,) = lint([secret, server, web(AUTO)]).json["findings"]

    assert (finding["check"], "after: statefulset/redis" in finding["message"]) == (
        "unordered",
        True,
    )
    assert lint([secret, server, ordered]).code == 0
    metadata = {"name": "default", "annotations": {"rollcall/stages": "1"}}
    plain = [manifests.source("Secret", "db"), server, web(AUTO)]
    assert lint(plain).code == 0
    assert lint([*plain, {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}]).code == 1
    assert lint([secret | {"type": "kubernetes.io/tls"}, server, web(AUTO)]).code == 0


def test_what_works_gets_no_finding(lint):
    pacing = {"rollcall/delay": "90s", "rollcall/window": "Mon-Fri 02:00-04:00 Europe/Berlin"}
    foreign = {
        "forecastle.stakater.com/expose": "true",
        "config.xposer.stakater.com/Domain": "x",
        "deployment.kubernetes.io/revision": "3",
        "hash.secret.octohelm.tech/db": "0",
        "rollcall/record": "{}",
        f"{R}/last-reloaded-from": "{}",
    }
    owned = other("ReplicaSet", AUTO, "apps/v1")
    owned["metadata"]["ownerReferences"] = [{"kind": "Deployment"}]
    good = [
        web(AUTO | pacing | foreign | {PAUSE: "5m"}),
        web({MAPS: r"app, app-.*, app-[0-9]*, (a|b)*c, x\d*, *-config, v{1,3}"}),
        web({PAUSE: "5m"}, template_annotations=AUTO),
        web(AUTO | pacing, template_annotations=AUTO | pacing),
        web({MAPS: "app"}, template_annotations={SECRETS: "db"}),
        web(WAVE | {"wave.pusher.com/extra-secrets": "elsewhere/db"}),
        web(AUTO | {f"{R}/rollout-strategy": "restart"}, "Rollout"),
        web(AUTO, "Service"),
        web(
            {"rollcall/max-delay": "5m", "rollcall/restart": "1"}, template_annotations=AUTO | SLOW
        ),
        web({SECRETS: "certs/ca", "rollcall/ignore-keys": "ttl", "rollcall/canary": "true"}),
        other("Namespace", {"rollcall/stages": "1, 50%", "rollcall/bake": "5m"}),
        other("Secret", {"rollcall/followers": "shop, team-.*", "rollcall/resume": "abc"}),
        other("Deployment", pacing, "apps/v1"),  # a patch
        other("Namespace", {"rollcall/freeze": "true"}),
        other("Secret", {f"{R}/match": "true"}, stringData={f"{R}/atuo": VALUE}),
        other("ExternalSecret", {f"{R}/match": "true"}, "external-secrets.io/v1"),
        web(AUTO | {"rollcall/deadline": "90s"}),
        other("ConfigMap", UNDO | {"rollcall/undone": "{}", "rollcall/rejected-keys": "a"}),
        other("Namespace", UNDO | {"rollcall/freeze": "2030-01-31T18:00:00Z"}),
        other("Namespace", {"rollcall/freeze": "true", "rollcall/freeze-reason": "a sale"}),
        other("Config", {}),
        other("ReplicaSet", {}, "apps/v1"),
        other("Deployments", {}, "example.com/v1"),
        owned,
    ]
    ran = lint(yaml.safe_dump_all(good))
    assert (ran.code, ran.json["findings"], ran.json["objects"]) == (0, [], len(good))


def test_every_annotation_in_the_source_is_known():
    names = AnnotationNames()
    files = [p for top in ("core", "handler", "exporter") for p in (ROOT / top).rglob("*.py")]
    found = {key for p in files for key in re.findall(r'"(rollcall/[a-z-]+)"', p.read_text())}

    # The handler sends rollcall/dry-run only in a trial write. Whoever writes it is mistaken.
    unknown = found - vocabulary.terms(names).keys() - {"rollcall/dry-run"}
    missing = [key for key in unknown if not vocabulary.is_written_by_a_tool(key, names)]
    assert found and not missing, "add them to rollcall/lint/vocabulary.py"


def test_the_projects_own_manifests_are_clean(rollcall):
    ran = rollcall("lint", ROOT / "examples", ROOT / "knative")
    assert (ran.code, ran.out) == (0, "")


def test_flags_change_the_verdict(lint):
    def checks(manifest, *flags):
        return [finding["check"] for finding in lint(manifest, *flags).json["findings"]]

    assert checks(web({PAUSE: "5m"}), "--auto-reload-all") == []
    assert checks(web(WAVE), "--dialects=reloader") == ["switched-off"]
    assert checks(web({SECRETS: "db"}), "--resources-to-ignore=secrets") == ["switched-off"]
    assert checks(web(AUTO), "--auto-annotation=corp.example/auto") == ["mistyped"]
    assert checks(web({"corp.example/auto": "true"}), "--auto-annotation=corp.example/auto") == []
    assert lint(TYPO, "--skip", "mistyped").code == 0


def indented(text):
    return "- " + text.replace("\n", "\n  ").rstrip(" ")


ANCHORED = f"""\
kind: List
x-common: &common
  {R}/atuo: "true"
items:
- kind: Deployment
  metadata: {{name: web, annotations: {{<<: *common, team: shop}}}}
"""


@pytest.mark.parametrize(
    ("content", "line"),
    [
        pytest.param(TYPO, 6, id="plain"),
        pytest.param(TYPO.replace("\n", "\r\n"), 6, id="crlf"),
        pytest.param(TYPO.encode("utf-8-sig"), 6, id="bom"),
        pytest.param(TYPO.replace("\n", "\r\n").encode("utf-16"), 6, id="powershell"),
        pytest.param(f"---\n# Source: a\n---\nkind: Pod\n...\n---\n{TYPO}---\n", 12, id="several"),
        pytest.param(f"\ufeffkind: Pod\n---\n\ufeff{TYPO}", 8, id="concatenated-boms"),
        pytest.param(f"kind: List\nitems:\n{indented(TYPO)}", 8, id="list"),
        pytest.param(
            "kind: DeploymentList\nitems:\n" + indented(TYPO.split("\n", 2)[2]), 6, id="typed-list"
        ),
        pytest.param(ANCHORED, 3, id="anchors"),
        pytest.param(json.dumps(yaml.safe_load(TYPO), indent="\t"), 7, id="json"),
        pytest.param(json.dumps(yaml.safe_load(TYPO) | {"a": "\U0001f680"}), 1, id="json-emoji"),
    ],
)
def test_manifests_are_read_as_people_save_them(lint, content, line):
    (finding,) = lint(content).json["findings"]
    assert (finding["line"], finding["object"]) == (line, "deployment/web")


def test_a_second_annotations_block_loses_the_first(lint):
    (finding,) = lint(TYPO.replace("atuo", "auto") + "  annotations: {a: b}\n").json["findings"]
    assert (finding["line"], finding["check"]) == (7, "repeated")


@pytest.mark.parametrize(
    ("rest", "line", "cause"),
    [
        (f"  password: {VALUE}: x\n", 3, "mapping values are not allowed"),
        (f'  password: "{VALUE}\n', 4, "quoted scalar that starts on line 3"),
        (f"  password: *{VALUE}\n", 3, "needs quotes"),
        (f"  password: !{VALUE}!x y\n", 3, "tag handle"),
        (f"\tpassword: {VALUE}\n", 3, "with a tab"),
        (f"  password: {VALUE}\xe9\n", 3, "not UTF-8"),
        (f"  password: {{{{ .Values.{VALUE} }}}}\n", 3, "helm template"),
        (f"  a: b\n  {{{{- if .Values.{VALUE} }}}}\n  c: d\n", 4, "helm template"),
        (f"  password:\xc2\xa0{VALUE}\n  user: a\n", 3, "no-break space"),
        ("```\n", 3, "Markdown fence"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_named_and_never_quoted(rollcall, rest, line, cause):
    ran = rollcall("lint", "-", stdin=f"kind: Secret\nstringData:\n{rest}".encode("latin-1"))
    assert ran.code == 2
    assert ran.err.startswith(f"<stdin>:{line}: ")
    assert cause in ran.err
    assert VALUE not in ran.out + ran.err


def test_one_bad_file_does_not_hide_the_others(rollcall, tmp_path):
    (tmp_path / "a.yaml").write_text(f"{TYPO}---\n[")
    (tmp_path / "b.yml").write_text(TYPO)
    (tmp_path / "notes.txt").write_text("[")
    ran = rollcall("lint", tmp_path / "missing.yaml", tmp_path)
    message = f"deployment/web: '{R}/atuo' is not read; did you mean {R}/auto? [mistyped]"
    assert ran.out.splitlines() == [f"{tmp_path}/{f}:6: {message}" for f in ("a.yaml", "b.yml")]
    assert "missing.yaml: No such file" in ran.err
    assert (ran.code, "notes.txt" in ran.err) == (2, False)


def test_a_failed_helm_template_does_not_pass(rollcall):
    ran = rollcall("lint", "-", stdin="")
    assert (ran.code, ran.err) == (2, "<stdin>: it holds no Kubernetes object\n")


def test_a_cycle_is_found_across_documents(lint):
    ordered = [
        manifests.workload("Deployment", name, annotations=AUTO | {"rollcall/after": after})
        for name, after in (("a", "deployment/b"), ("b", "deployment/a"), ("c", "deployment/a"))
    ]
    found = lint(yaml.safe_dump_all(ordered)).json["findings"]
    assert [finding["object"] for finding in found] == ["deployment/a", "deployment/b"]


def test_no_shape_of_object_crashes_it(lint):
    def mutations(value):
        yield from (None, True, 7, "text", ["text"], {"a": {"b": None}})
        if isinstance(value, dict):
            for key, inner in value.items():
                yield from (value | {key: changed} for changed in mutations(inner))
        elif isinstance(value, list):
            yield from ([changed] for changed in mutations(value[0]))

    sample = web(AUTO | {MAPS: "app", "rollcall/after": "deploy/db"}, template_annotations=AUTO)
    sample["metadata"] |= {"namespace": "shop", "ownerReferences": [{"kind": "Operator"}]}
    odd = list(mutations(sample))
    ran = lint("\n---\n".join(map(json.dumps, odd)))
    assert (ran.code, ran.json["errors"]) == (1, [])
    assert ran.json["objects"] > len(odd) - 20
