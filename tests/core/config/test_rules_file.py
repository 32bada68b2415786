import re

import pytest

from core.base.errors import RollcallError
from core.config import rules_file
from tests.support.cluster import ROOT

SAMPLE = (ROOT / "examples/resource-watcher/resourcewatcher.yaml").read_text()


def parse(text, encoding="utf-8"):
    return rules_file.parse(text.encode(encoding), "rules.yaml")


def test_the_sample_and_the_defaults():
    secret, plugins, pods = parse(SAMPLE)

    assert [
        (r.resource.kind, r.namespace, r.query, r.fires_on) for r in (secret, plugins, pods)
    ] == [
        ("Secret", "certificates", {"fieldSelector": "metadata.name=gateway-tls"}, {"updated"}),
        (
            "ConfigMap",
            "shop",
            {"labelSelector": "example.com/plugin"},
            {"created", "updated", "deleted"},
        ),
        (
            "Pod",
            "shop",
            {"labelSelector": "app=database", "fieldSelector": "status.phase=Running"},
            {"created"},
        ),
    ]
    assert secret.actions[0].annotation == "com.charlyghislain.resourcewatcher.timestamp"
    assert plugins.actions[0].labels.matches({"tier": "api"})
    assert not plugins.actions[0].labels.matches({"tier": "db"})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("# rollcall run", "\ufeff---\n# rollcall run"),
        ("watchedResourceList:", "debug: true\nnamespace: a\nleaseName: b\nwatchedResourceList:"),
        ("kind: Secret", "kind: SECRET"),
        ("kind: Secret", "<<: {kind: Secret, labelSelectors: [ ]}"),
        ("watchAdd: false", "watchAdd: No"),
        ("- metadata.name=gateway-tls", '- " metadata.name = gateway-tls ,"\n      - ""'),
    ],
)
def test_other_spellings_mean_the_same(old, new):
    assert old in SAMPLE
    assert parse(SAMPLE.replace(old, new)) == parse(SAMPLE)


def test_utf_16():
    assert parse(SAMPLE, "utf-16") == parse(SAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kind: Secret", "kind: Service", r"4: \S+\[0\].kind: .Service. is not Secret or"),
        ("    namespace: certificates\n", "", r"4: \S+\[0\].namespace: it is required"),
        ("namespace: certificates", "namespace: a,b", r"5: .* not the name of one namespace"),
        ("watchAdd", "watchAd", r"8: .* did you mean watchAdd\?"),
        ("watchAdd: false", "watchAdd: never", r"8: \S+.watchAdd: .never. is not true or false"),
        ("watchAdd: false", "kind: Pod", r"8: .* kind is given twice"),
        ("ANNOTATE_WITH_TIMESTAMP", "ANNOTATE", r"10: \S+actionType: .* ANNOTATE_WITH_TIMESTAMP"),
        ("DEPLOYMENT_POD_TEMPLATE", "POD", r"11: .* is not DEPLOYMENT_POD_TEMPLATE"),
        ("        annotatedResourceNamespace: edge\n", "", r"10: \S+Namespace: it is required"),
        ("metadata.name=gateway-tls", "gateway-tls", r"7: .* is not a field selector"),
        ("metadata.name=gateway-tls", "name=a", r"7: .* a Secret cannot be selected by name"),
        ("metadata.name=reports", "type=a", r"43: .* a Deployment cannot be selected by type"),
        ("- app=database", "- app: database", r"34: \S+labelSelectors\[0\]: expected one value"),
        ("- app=database", "app=database", r"34: \S+labelSelectors: expected a list"),
        ("(web, api)", "(web", r"27: .* is not a selector"),
        ("plugins-changed-at", "a/b", r"28: .* is not an annotation key"),
        ("    watchAdd", "\twatchAdd", r"8: not valid YAML: it is indented with a tab"),
        (SAMPLE, f"```yaml\n{SAMPLE}```", r"1: not valid YAML: it has a Markdown fence"),
        ("kind: Secret", "kind:\u00a0Secret", r"4: not valid YAML: it has a no-break space"),
        (SAMPLE, "", r"1: the file: expected a mapping"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_reported_with_its_place(old, new, message):
    with pytest.raises(RollcallError) as raised:
        parse(SAMPLE.replace(old, new, 1))
    assert re.match(f"rules.yaml:{message}", str(raised.value))


def test_a_missing_file(tmp_path):
    with pytest.raises(RollcallError, match=r"none\.yaml: No such file"):
        rules_file.load(tmp_path / "none.yaml")
