"""A certificate that no client would accept is kept from the pods."""

import time
from datetime import timedelta

import pytest

from core.pacing import expiry
from tests.support.certificates import DAY, issued
from tests.support.manifests import AUTO, Use
from tests.support.offline import Offline
from tests.support.waiting import wait_for

TLS = {"type": "kubernetes.io/tls"}
GOOD = issued()
CHAIN = GOOD["tls.crt"]


def renewed(old, new, use="volume", key="", annotations=AUTO):
    web = Offline(uses=[Use("Secret", "tls", use, key)], annotations=annotations, replicas=1)
    web.put("Secret", "tls", old, **TLS)
    web.look()
    web.put("Secret", "tls", new, **TLS)
    return web, web.look()


@pytest.mark.parametrize(
    ("new", "why"),
    [
        (issued(until=-DAY, since=-2 * DAY), "expired at"),
        (issued(since=DAY), "not valid yet"),
        (GOOD | {"tls.crt": CHAIN[:300]}, "cannot be read"),
        (GOOD | {"tls.crt": CHAIN[:-100]}, "cannot be read"),
        (GOOD | {"tls.crt": "placeholder"}, "cannot be read"),
        (GOOD | {"tls.crt": CHAIN.replace("-\n-", "--")}, "cannot be read"),
        (GOOD | {"tls.crt": CHAIN.replace("\n", " ")}, "cannot be read"),
        (GOOD | {"tls.key": issued()["tls.key"]}, "does not match"),
    ],
    ids=[
        "expired",
        "early",
        "cut short",
        "chain cut short",
        "none",
        "glued",
        "folded",
        "other key",
    ],
)
def test_a_bad_renewal_waits_and_a_good_one_then_rolls(new, why):
    web, decision = renewed(issued(), new)

    assert (decision.hold.reason, why in decision.hold.detail) == ("invalid-source", True)
    web.put("Secret", "tls", issued(), **TLS)
    assert web.look().action == "rolled"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (issued(), GOOD | {"tls.key": "encrypted, or in a format of its own"}),
        (issued(), {key: text.replace("\n", "\r\n") for key, text in GOOD.items()}),
        (issued(), GOOD | {"tls.crt": f"Bag Attributes\n{CHAIN}\n\n"}),
        (issued(), GOOD | {"tls.crt": f"\ufeff{CHAIN.strip()}"}),
        ({"tls.crt": "a", "tls.key": "a"}, {"tls.crt": "b", "tls.key": "b"}),
    ],
    ids=["unreadable key", "CRLF", "with text", "BOM", "never a certificate"],
)
def test_what_may_well_work_rolls(old, new):
    assert renewed(old, new)[1].action == "rolled"


@pytest.mark.parametrize("hold", [{}, {"rollcall/freeze": "true"}, {"rollcall/action": "notify"}])
def test_no_other_hold_hides_a_wrong_key_and_it_counts_as_no_renewal(hold):
    wrong = GOOD | {"tls.key": issued()["tls.key"]}

    _, decision = renewed(issued(DAY), wrong, annotations=AUTO | hold)

    assert ("does not match" in decision.hold.detail, decision.notices) == (True, ())
    assert [one.is_renewed for one in expiry.served(decision.record)] == [False]


def test_pods_that_take_only_the_authority_do_not_wait_for_the_leaf():
    new = issued(until=-DAY, since=-2 * DAY) | {"ca.crt": "new"}
    assert renewed(GOOD | {"ca.crt": "old"}, new, "items", "ca.crt")[1].action == "rolled"


@pytest.mark.parametrize(("left", "warns"), [(timedelta(hours=1), True), (20 * DAY, False)])
def test_a_hold_that_may_outlast_the_pods_certificate_gives_one_warning(left, warns):
    web, decision = renewed(issued(left), GOOD, annotations=AUTO | {"rollcall/delay": "72h"})

    assert [notice.reason for notice in decision.notices] == ["CertificateExpiring"] * warns
    assert not web.look().notices


def test_a_key_that_a_subpath_names_is_required():
    web = Offline(uses=[Use("ConfigMap", "app", "subPath", "app.conf")], annotations=AUTO)
    web.put("ConfigMap", "app", {"app.conf": "1"})
    web.look()

    web.put("ConfigMap", "app", {"app.config": "1"})

    hold = web.look().hold
    assert (hold.reason, "the key app.conf of" in hold.detail) == ("missing-source", True)


def test_people_are_told_and_a_certificate_rolls_once_it_is_valid(ns, launch, pair):
    secret = ns.secret(data=issued(DAY), **TLS)
    web = ns.deployment(uses=[secret.use("volume")], annotations=AUTO)
    web.wait_recorded()

    def days_left(renewed):
        gauge = "rollcall_certificate_expiry_timestamp_seconds"
        at = pair.exporter.metric(gauge, name=web.name, renewed=renewed)
        return at and round((at - time.time()) / 86400)

    secret.edit(issued(since=DAY))
    assert "not valid yet" in wait_for(lambda: web.events(reason="ReloadHeld"))[0]["message"]
    shown = launch.command("status", "-n", ns)
    assert "not valid yet" in shown.stdout, shown
    assert "its certificate from secret/" in shown.stdout
    assert launch.command("wait", f"secret/{secret.name}", "-n", ns, "--timeout=0").returncode == 4
    assert (wait_for(lambda: days_left("true")), web.rolls) == (1, 0)

    secret.edit(issued(since=timedelta(seconds=2)))
    web.wait_rolls(1)
    assert wait_for(lambda: days_left("false")) == 30
