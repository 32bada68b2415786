"""`rollcall wait -f` waits for the very contents of a file."""

import json

import pytest

MANIFESTS = """\
# A comment
apiVersion: v1
kind: ConfigMap
metadata: {name: app}
data:
  text: |
    {"smile": "\\ud83d\\ude00"}
binaryData: {blob: AAE=}
---
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData: {password: hunter2}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {ports: [{port: 80}]}
"""


@pytest.fixture
def wait(rollcall, ns):
    def wait(content):
        where = ("-n", ns, "--kubeconfig", ns.cluster.kubeconfig, "--rollcall-namespace", ns)
        ran = rollcall("wait", "-f", "-", "--timeout=0", *where, stdin=content)
        assert "hunter2" not in ran.out + ran.err
        return ran

    return wait


def test_it_passes_only_once_the_contents_have_arrived(ns, wait):
    assert "does not exist yet" in wait(MANIFESTS).err
    ns.kubectl("apply", "-f", "-", stdin=MANIFESTS)
    ns.kubectl("patch", "cm", "app", "-p", '{"data": {"injected": "by someone else"}}')

    as_saved = ("\ufeff" + MANIFESTS.replace("\n", "\r\n"), MANIFESTS.encode("utf-16"))
    assert [wait(content).code for content in (MANIFESTS, *as_saved)] == [0, 0, 0]
    assert wait(MANIFESTS.replace("hunter2", "other")).code == 4
    assert wait(MANIFESTS.replace("binaryData: {blob: AAE=}\n", "")).code == 4


@pytest.mark.parametrize("how", ["--server-side=false", "--server-side"])
@pytest.mark.parametrize("data", [{"a": "1"}, {}], ids=["a leftover", "filled by a controller"])
def test_a_key_that_an_apply_leaves_in_place_is_not_waited_for(ns, wait, how, data):
    ns.configmap("app", {"a": "1", "b": "1"})
    metadata = {"name": "app", "labels": {"team": "shop"}}
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
    assert wait(json.dumps(manifest)).code == 4

    ns.kubectl("apply", how, "-f", "-", stdin=json.dumps(manifest))

    assert wait(json.dumps(manifest)).code == 0


def test_a_key_that_a_client_side_apply_will_remove_is_waited_for_whoever_has_it(ns, wait):
    def manifest(**data):
        typed = {"apiVersion": "v1", "kind": "ConfigMap"}
        return json.dumps(typed | {"metadata": {"name": "app"}, "data": data})

    ns.configmap("app", {"a": "1", "b": "1"})
    ns.kubectl("apply", "-f", "-", stdin=manifest(a="1", b="1"))
    assert wait(manifest(a="1")).code == 4

    ns.kubectl("apply", "-f", "-", stdin=manifest(a="1"))
    assert wait(manifest(a="1")).code == 0


def test_json_may_escape_an_emoji(ns, wait):
    ns.configmap("app", {"key": "\N{GRINNING FACE}"})
    assert wait(json.dumps(ns.get("ConfigMap", "app"))).code == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no ConfigMap or Secret"),
        (MANIFESTS.replace("hunter2", "1234"), "line 13: the value of password is no string"),
        (MANIFESTS.replace("stringData", "data"), "the value of password is not base64"),
        (MANIFESTS.replace("{name: app}", "{name: A/b}"), "no valid name"),
    ],
    ids=["empty", "number", "base64", "name"],
)
def test_a_file_that_kubernetes_would_refuse_names_the_cause(wait, content, cause):
    ran = wait(content)
    assert (ran.code, cause in ran.err) == (2, True), ran
