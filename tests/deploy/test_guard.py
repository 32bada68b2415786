"""The chart's ValidatingAdmissionPolicy, on the marks that an automatic undo leaves."""

import msgspec
import pytest

from core.model.history import Change, Content, Outcome, Revision
from core.model.record import Halt
from core.pacing import undone
from rollcall.local.controlplane import ApiError
from tests.deploy.charts import template
from tests.support import manifests
from tests.support.guard import KINDS, guarding
from tests.support.objects import Source

GOOD = {"data": {"key": "good", "same": "x", "gone": "1"}, "binaryData": {"blob": "AAAA"}}
BAD = {"data": {"key": "bäd ☃\n", "same": "x", "new": ""}, "binaryData": {"blob": "BBBB"}}
HALT = Halt("shop/deployment/web", "roll-1", "exit code 1")


@pytest.fixture(scope="module")
def ns(module_ns):
    with guarding(module_ns):
        yield module_ns


def rejected(ns, bad=BAD, good=GOOD):
    """Returns the ConfigMap, and what applies a content to it with force."""
    config = Source(ns, "ConfigMap", ns.cluster.unique("config"))
    annotations = {"rollcall/ignore-keys": "stamp"}

    def apply(content, **query):
        manifest = manifests.source("ConfigMap", config.name, {}, annotations=annotations) | content
        return ns.cluster.apply(manifest, ns.name, **query)

    target = Revision(1, "", "", "", Change("", "", 0), Outcome())
    patch = undone.write_back(apply(bad), [target], target, msgspec.convert(good, Content), HALT)
    path = ns.cluster.path("ConfigMap", config.name, ns.name) + "?fieldManager=rollcall-undo"
    headers = {"Content-Type": "application/merge-patch+json"}
    config.patch(undone.give_back(ns.cluster.request("PATCH", path, patch, headers), []))
    return config, apply


def test_exactly_the_rejected_content_is_refused_until_resume(ns):
    config, apply = rejected(ns)
    assert undone.unanswered(config.get()).halt == HALT

    for same in (BAD, manifests.merged(BAD, {"data": {"stamp": "now"}})):
        with pytest.raises(
            ApiError, match=f"web: exit code 1.*rollcall resume configmap/{config.name} -n {ns}"
        ):
            apply(same)
    with pytest.raises(ApiError, match="rollcall resume"):
        ns.cluster.replace(manifests.source("ConfigMap", config.name, {}) | BAD, ns.name)
    others = [
        {"key": "bäd ☃"},
        {"same": "y"},
        {"same": None},
        {"gone": "1"},
        {"new": None},
        {"more": ""},
    ]
    for other in (
        *({"data": data} for data in others),
        {"binaryData": {"blob": "AAAA"}},
        {"binaryData": None},
    ):
        apply(manifests.merged(BAD, other), dryRun="All")

    config.patch({"metadata": undone.resumed(config.get())})

    assert undone.unanswered(config.get()) is None
    assert apply(BAD)["data"] == BAD["data"]


def test_an_apply_of_the_good_content_answers_the_undo_and_lifts_the_guard(ns):
    _, apply = rejected(ns)

    answered = apply(GOOD)

    assert undone.unanswered(answered) is None
    assert not {*undone.GUARD} & answered["metadata"]["annotations"].keys()
    assert apply(BAD)["data"] == BAD["data"]


@pytest.mark.parametrize(
    ("data", "is_refused"),
    [
        ({"key": "x" * 200_000}, True),
        ({f"key-{number}": "x" for number in range(4000)}, True),
        ({"key": "x" * 300_000}, False),
    ],
    ids=["200 kB", "4,000 keys", "too large"],
)
def test_large_contents_are_refused_while_they_fit_and_deletion_never_is(ns, data, is_refused):
    config, apply = rejected(ns, {"data": data}, {"data": {"key": "good"}})
    assert config.get()["data"] == {"key": "good"}

    if is_refused:
        with pytest.raises(ApiError, match="rollcall resume"):
            apply({"data": data})
    else:
        apply({"data": data})
    config.delete()


@pytest.mark.parametrize(
    ("values", "is_installed"),
    [
        ({"rollcall": {"allowUndo": True}}, True),
        ({}, False),
        ({"rollcall": {"allowUndo": True, "guard": False}}, False),
        ({"rollcall": {"allowUndo": True}, "reloader": {"namespaces": ["shop"]}}, False),
        ({"rollcall": {"allowUndo": True}, "reloader": {"rbac": {"enabled": False}}}, False),
    ],
)
def test_it_comes_with_allow_undo_and_a_cluster_role(values, is_installed):
    objects = template(values)
    assert [len(objects.of(kind)) for kind in KINDS] == [is_installed] * 2
