"""rollcall/ignore-keys, and following a source in another namespace with its consent."""

import json
from contextlib import closing

import pytest

from core.following import patterns
from tests.support.manifests import AUTO, Use
from tests.support.namespace import Namespace
from tests.support.offline import Offline
from tests.support.waiting import wait_for

IGNORE, FOLLOWERS = "rollcall/ignore-keys", "rollcall/followers"
SECRETS = "secret.reloader.stakater.com/reload"
LEASE = {IGNORE: "ttl,\n lease_id,"}
FIRST = {"password": "1", "ttl": "1", "lease_id": "1"}


@pytest.mark.parametrize(
    ("own", "on_source", "how"),
    [
        (LEASE, {}, "envFrom"),
        ({}, LEASE, "volume"),
        ({IGNORE: "ttl"}, {IGNORE: "lease_id"}, "envFrom"),
        (LEASE | {"rollcall/track-keys": "true"}, {}, "envFrom"),
    ],
)
@pytest.mark.parametrize(
    ("data", "keys"),
    [
        (FIRST | {"ttl": "2", "lease_id": "2"}, None),
        ({"password": "1"}, None),
        (FIRST | {"ttl": "2", "password": "2"}, ("password",)),
        (FIRST | {"user": "new"}, ("user",)),
        ({"ttl": "1"}, ()),
    ],
)
def test_only_other_keys_than_the_ignored_ones_roll(own, on_source, how, data, keys):
    web = Offline(annotations=AUTO | own, uses=[Use("Secret", "db", how)])
    for content in (FIRST, data):
        web.put("Secret", "db", content, annotations=on_source)
        decision = web.look()
    assert [change.keys for change in decision.changes] == ([] if keys is None else [keys])


def test_a_tracked_key_can_be_ignored_too():
    uses = [Use("Secret", "db", "env", key) for key in ("ttl", "password")]
    web = Offline("--track-keys", annotations=AUTO | LEASE, uses=uses)
    actions = []
    for content in (FIRST, FIRST | {"ttl": "2"}, FIRST | {"password": "2"}):
        web.put("Secret", "db", content)
        actions.append(web.look().action)
    assert actions == ["adopted", "recorded", "rolled"]


def test_a_list_with_spaces_for_commas_is_warned_of():
    web = Offline(annotations=AUTO | {IGNORE: "ttl lease_id"}, uses=[Use("Secret", "db")])
    (notice,) = web.look().notices
    assert "'ttl lease_id' is skipped" in notice.message


def test_only_an_exact_name_can_be_in_another_namespace():
    parsed = patterns.parse("certs/ca.pem, certs/.*, a/b/c, here")
    assert (parsed.elsewhere, parsed.names) == ((("certs", "ca.pem"),), {"here"})
    assert [problem.split()[0] for problem in parsed.problems] == ["'certs/.*'", "'a/b/c'"]


@pytest.fixture(scope="module")
def ns(module_ns):
    return module_ns


@pytest.fixture(scope="module")
def shared(cluster):
    with closing(Namespace(cluster)) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def pair(ns, shared, module_launch):
    return module_launch.pair([ns, shared], in_pod=True)


def entry(web, source):
    return web.record.get("sources", {}).get(f"secret/{source}")


def test_changing_what_is_ignored_rolls_nothing_and_takes_effect(ns, pair):
    db = ns.secret(data=FIRST)
    web = ns.deployment(annotations=AUTO, uses=[db])
    web.wait_recorded()

    db.annotate(LEASE)
    wait_for(lambda: entry(web, db.name).get("ignored") == ["lease_id", "ttl"])
    db.edit({"ttl": "2"})
    pair.barrier(kinds=["secret"])
    db.annotate({IGNORE: "lease_id"})
    wait_for(lambda: entry(web, db.name)["ignored"] == ["lease_id"])
    assert web.rolls == 0

    db.edit({"ttl": "3"})
    web.wait_rolls(1)


def test_a_source_elsewhere_is_followed_for_as_long_as_it_consents(ns, shared, pair, launch):
    ca, local = shared.secret("ca"), ns.secret("ca")
    web = ns.deployment(annotations={SECRETS: f"ca, {ca.subject}"})
    web.wait_recorded()

    ca.annotate({FOLLOWERS: "other, test-.*"})
    wait_for(lambda: entry(web, ca.subject))
    assert web.rolls == 0
    ca.edit()
    web.wait_rolls(1)
    local.edit()
    web.wait_rolls(2)
    assert len(web.env()) == 2

    ca.delete()
    wait_for(lambda: entry(web, ca.subject)["rv"] == "absent")
    shared.secret("ca", {"key": "again"}, annotations={FOLLOWERS: ns.name})
    web.wait_rolls(3)
    explained = launch.command("explain", "secret/ca", "-n", shared, "-o", "json")
    assert [one["workload"] for one in json.loads(explained.stdout)["consumers"]] == [web.subject]

    ca.annotate({FOLLOWERS: "other"})
    ca.edit()
    wait_for(lambda: not entry(web, ca.subject))
    pair.barrier(kinds=["secret"])
    assert web.rolls == 3


def test_a_restart_stays_owed_when_a_source_elsewhere_is_made_again(ns, shared, pair):
    consent = {FOLLOWERS: ns.name}
    ca = shared.secret(annotations=consent)
    frozen, done = (
        ns.deployment(annotations={SECRETS: ca.subject, "rollcall/freeze": freeze})
        for freeze in ("true", "false")
    )
    frozen.wait_recorded()
    done.wait_recorded()
    ca.edit({"key": "new"})
    done.wait_rolls(1)
    wait_for(lambda: frozen.record.get("pending"))
    pair.settled()

    ca.delete()
    wait_for(lambda: {entry(one, ca.subject)["rv"] for one in (frozen, done)} == {"absent"})
    shared.secret(ca.name, {"key": "new"}, annotations=consent)
    wait_for(lambda: "absent" not in {entry(one, ca.subject)["rv"] for one in (frozen, done)})
    frozen.annotate({"rollcall/freeze": None})

    frozen.wait_rolls(1)
    assert done.rolls == 1


def test_a_missing_key_is_waited_for_even_if_it_is_ignored(ns, pair):
    db = ns.secret(data=FIRST, annotations=LEASE)
    web = ns.deployment(annotations=AUTO, uses=[db.use("env", key="ttl"), db])
    web.wait_recorded()
    db.edit({"ttl": None, "password": "2"})
    wait_for(lambda: web.record.get("pending", {}).get("reason") == "missing-source")

    db.edit({"ttl": "2"})

    web.wait_rolls(1)


def test_without_consent_a_source_cannot_be_told_from_one_that_does_not_exist(ns, shared, pair):
    web = ns.deployment(annotations={SECRETS: f"{shared}/private"})
    web.wait_recorded()
    (warning,) = wait_for(lambda: web.events(type="Warning"))
    wait_for(lambda: "deployment.kubernetes.io/revision" in web.annotations)
    before = web.annotations

    private = shared.secret("private", annotations={FOLLOWERS: f"{ns}-not"})
    private.edit()
    pair.barrier(kinds=["secret"])
    assert pair.handler.announce(private).status == pair.handler.sync(ns).status == 204

    assert (web.annotations, web.rolls) == (before, 0)
    assert web.events(source="rollcall") == [warning]
    assert f"unless it exists and has {ns} in its {FOLLOWERS}" in warning["message"]


def test_an_event_about_a_source_reaches_its_followers_with_no_exporter(make_ns, launch):
    ns, shared = make_ns(), make_ns()
    ca = shared.secret(annotations={FOLLOWERS: ns.name})
    web = ns.deployment(annotations={SECRETS: f"{ca.subject}, unwatched/ca"})
    handler = launch.handler([ns, shared], in_pod=True)
    handler.sync(ns)

    ca.edit()
    handler.announce(ca)

    web.wait_rolls(1)
    assert "'unwatched/ca' is skipped: that namespace is out of scope" in handler.log
