"""What the API client and the keyring owe to everything that is built on them."""

import pytest

from core.config.settings import Settings
from core.kube import kinds
from core.kube.api import Api, ApiError, retry_after
from handler.plan import patch
from handler.read import keyring
from handler.read.keyring import Keyring


@pytest.fixture
def api(cluster):
    return Api.connect(Settings(kubeconfig=str(cluster.kubeconfig)))


def test_retry_after():
    headers = ["7", "0", "Fri, 31 Dec 1999 23:59:59 GMT", "", "soon", "-1", "9" * 5000]
    assert list(map(retry_after, headers)) == [7, 1, 1, 0, 0, 0, 0]


def test_a_condition_holds_for_text_that_go_escapes(ns, api):
    text = 'a > b & "c" < \\d \u2028 \u2029 \N{SNOWMAN}'
    web = ns.deployment(annotations={"note": text})
    place = "/metadata/annotations/note"
    edits = [{"op": op, "path": place, "value": v} for op, v in (("test", text), ("add", text * 2))]

    api.patch(kinds.DEPLOYMENT, ns.name, web.name, edits)

    assert web.annotations["note"] == text * 2


def test_handlers_that_only_seal_come_to_agree_on_a_replaced_key(ns, api, monkeypatch):
    old_hand = Keyring(api, ns.name)
    first = old_hand.for_seals(create=True).current
    ns.cluster.delete("Secret", keyring.NAME, ns.name)
    second = Keyring(api, ns.name).for_seals(create=True).current

    monkeypatch.setattr(keyring, "_SEAL_FRESH_SECONDS", 0)

    assert first != second
    assert old_hand.for_seals(create=True).known == (second, first)


@pytest.mark.parametrize("kind", [*kinds.APPS, kinds.CRON_JOB], ids=lambda kind: kind.kind)
@pytest.mark.parametrize("annotation", ["rollcall/freeze", "rollcall/record"])
def test_a_patch_is_refused_if_a_setting_has_changed_since_the_read(ns, api, kind, annotation):
    web = ns.workload(kind.kind, annotations={"note": "unrelated"})
    conditions = patch.conditions(kind, web.get(), "rollcall/record")
    api.patch(kind, ns.name, web.name, conditions)

    web.annotate({annotation: "true"})

    with pytest.raises(ApiError, match="422"):
        api.patch(kind, ns.name, web.name, conditions)
