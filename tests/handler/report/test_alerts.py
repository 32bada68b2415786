"""Alerts, sent by a real handler to a stand-in for a chat webhook."""

import base64
import json
import threading
from contextlib import closing

import pytest

from core.config.settings import Settings
from core.model.sources import SourceRef
from handler.report import alerts
from handler.report.alerter import Alerter
from handler.report.alerts import Alert
from handler.report.outbox import poster
from rollcall.local.process import free_port
from tests.support.manifests import AUTO, Use
from tests.support.offline import Offline
from tests.support.receiver import Receiver

MESSAGE = (
    "Reloader detected changes in *config* of type *CONFIGMAP* in namespace *{0}*. "
    "Hence reloaded *web* of type *Deployment* in namespace *{0}*"
)
TEXT = MESSAGE.format("ns")


def slack(text):
    return {"attachments": [{"color": "good", "author_name": "Reloader", "text": text}]}


def card(text):
    content = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "TextBlock", "wrap": True, "color": "Default", "text": text}],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": content}
    return {"type": "message", "attachments": [attachment]}


@pytest.mark.parametrize(
    ("sink", "expected"),
    [
        ("slack", slack(TEXT)),
        (" Slack\n", slack(TEXT)),
        ("teams", {"text": TEXT}),
        ("teams-workflows", card(TEXT.replace("*", "**"))),
        ("gchat", {"text": TEXT}),
        ("", TEXT.replace("*", "")),
        ("webhook", TEXT.replace("*", "")),
    ],
)
def test_the_body_for_each_sink(sink, expected):
    web = Offline(f"--alert-sink={sink}", annotations=AUTO, uses=[Use("ConfigMap", "config")])
    decision = web.change("ConfigMap", "config")
    body, content_type = alerts.render(alerts.of_change(web.workload, decision), web.settings)
    assert (json.loads(body) if content_type == "application/json" else body.decode()) == expected


def rolled(name):
    return Alert("rolled", "ns", "Deployment", str(name), SourceRef("secret", "ns", "db"))


def rendered(alert, **settings):
    return json.loads(alerts.render(alert, Settings(**settings), 86400)[0])


@pytest.mark.parametrize(
    ("host", "field"),
    [
        ("prod-1.westeurope.logic.azure.com:443", "attachments"),
        ("a.b.environment.api.powerplatform.com", "attachments"),
        ("corp.webhook.office.com", "text"),
    ],
)
def test_teams_gets_a_card_at_the_address_of_a_workflow(host, field):
    assert field in rendered(
        rolled("web"), alert_sink="teams", alert_webhook_url=f"https://{host}/"
    )


def test_a_structured_alert_has_the_fields_of_reloader_2():
    assert rendered(rolled("web"), alert_structured=True, alert_additional_info="eu") == {
        "event": "reload",
        "workloadKind": "Deployment",
        "workloadName": "web",
        "workloadNamespace": "ns",
        "resourceKind": "Secret",
        "resourceName": "db",
        "resourceNamespace": "ns",
        "timestamp": "1970-01-02T00:00:00Z",
        "additional": "eu",
    }


def test_only_the_operator_can_mention_people_in_slack():
    failed = Alert("failed", text="<!channel> & co")
    (sent,) = rendered(failed, alert_sink="slack", alert_additional_info="<!here>")["attachments"]
    assert (sent["color"], sent["text"]) == ("danger", "<!here> : &lt;!channel&gt; &amp; co")


class Limited:
    """A stand-in that takes one post in each second of a clock, which the alerter's waits move."""

    def __init__(self, receiver, sink, refusal=(429, {"Retry-After": "1"}, b"")):
        self.accepted, self.waits, self.refusal = [], [], refusal
        self.has_room, self.all_put = True, threading.Event()
        receiver.answer = self._answer
        on = Settings(alert_on_reload=True, alert_webhook_url=receiver.url, alert_sink=sink)
        self.alerter = Alerter(on, self._sleep)

    def _answer(self, request):
        self.all_put.wait(30)
        if not self.has_room:
            return self.refusal
        self.has_room = False
        self.accepted.append(request.body.decode())
        return 200

    def _sleep(self, seconds):
        self.waits.append(seconds)
        self.has_room = True

    def send(self, receiver, first, *rest, stopping=False):
        self.alerter.put(first)
        receiver.wait_requests()
        for alert in rest:
            self.alerter.put(alert)
        if stopping:
            self.alerter.flush(0, even_if_slow=True)
        self.all_put.set()
        self.alerter.flush(30, even_if_slow=stopping)


@pytest.mark.parametrize(
    ("refusal", "wait"),
    [
        ((429, {"Retry-After": "7"}, b""), 7),
        ((503, {"Retry-After": "2"}, b""), 2),
        ((429, {"Retry-After": "soon"}, b""), 1),
        ((429, {"Retry-After": "Fri, 31 Dec 1999 23:59:59 GMT"}, b""), 1),
        (429, 1),
    ],
)
def test_alerts_that_are_turned_away_all_arrive_once_and_in_order(receiver, refusal, wait):
    slack = Limited(receiver, "slack", refusal)
    slack.send(receiver, *map(rolled, range(8)))
    assert [f"reloaded *{n}*" in text for n, text in enumerate(slack.accepted)] == [True] * 8
    assert slack.waits == [wait] * 7


@pytest.mark.parametrize("sink", ["gchat", ""])
def test_a_backlog_of_more_than_20_is_one_message_with_bad_news_first(receiver, sink):
    chat = Limited(receiver, sink)
    chat.send(receiver, *map(rolled, range(31)), Alert("failed", text="web failed"))
    _, summary = chat.accepted
    lines = (json.loads(summary)["text"] if sink else summary).splitlines()
    assert lines[:3] == [
        "31 alerts in one: 30 rolled, 1 failed.",
        "- web failed",
        "- ns/deployment/1 rolled for secret/db",
    ]
    assert lines[21:] == ["- and 11 more"]


@pytest.mark.parametrize(("stopping", "posts"), [(False, 21), (True, 2)])
def test_a_backlog_of_20_is_folded_only_at_shutdown(receiver, stopping, posts):
    slack = Limited(receiver, "slack")
    slack.send(receiver, *map(rolled, range(21)), stopping=stopping)
    assert len(slack.accepted) == posts


def test_a_program_that_turns_none_away_gets_a_post_for_each(receiver):
    program = Limited(receiver, "", refusal=200)
    program.send(receiver, *map(rolled, range(30)))
    assert len(receiver.requests) == 30


def test_a_receiver_that_never_relents_is_given_up_on(receiver):
    receiver.answer, waits = 429, []
    alerter = Alerter(Settings(alert_on_reload=True, alert_webhook_url=receiver.url), waits.append)
    alerter.put(rolled("web"))
    alerter.flush(30)
    assert (waits[:4], max(waits)) == ([1, 1, 2, 4], 30)
    assert 570 < sum(waits) <= 600


class Alerting:
    def __init__(self, ns, launch, url, *flags, **env):
        self.config = ns.configmap("config")
        self.web = ns.deployment("web", uses=[self.config], annotations=AUTO)
        env = {"ALERT_ON_RELOAD": "true", "ALERT_WEBHOOK_URL": url, **env}
        self.handler = launch.handler(ns, *flags, env=env, in_pod=True)
        assert self.handler.sync(ns).status == 204

    def change(self, data=None):
        self.config.edit(data)
        for _ in ("the event", "its duplicate"):
            assert self.handler.announce(self.config).status == 204


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def test_one_alert_for_a_roll_goes_through_the_proxy(ns, launch, receiver):
    with closing(Receiver()) as proxy:
        app = Alerting(
            *(ns, launch, receiver.url.replace("//", "//bot:pw@") + "/hook?a=b"),
            ALERT_SINK="slack",
            ALERT_ADDITIONAL_INFO='prod "eu"',
            ALERT_WEBHOOK_PROXY=proxy.url.replace("//", "//me:p%40ss@"),
        )
        app.change()
        app.handler.stop()

    (request,) = proxy.requests
    assert (request.method, request.path) == ("POST", f"{receiver.url}/hook?a=b")
    assert request.headers["proxy-authorization"] == basic("me:p@ss")
    assert request.headers["authorization"] == basic("bot:pw")
    assert request.json == slack(f'prod "eu" : {MESSAGE.format(ns)}')
    assert receiver.requests == []


def test_a_template_gives_json_whatever_the_values(ns, launch, receiver):
    names = ["action", "namespace", "kind", "workload", "source", "source_type", "keys", "info"]
    template = json.dumps({name: f"${{{name}}}" for name in [*names, "message"]} | {"cost": "$$5"})
    info = 'a "quote", a \\, ${workload} and\na line ☃'
    app = Alerting(
        ns, launch, receiver.url, f"--alert-template={template}", ALERT_ADDITIONAL_INFO=info
    )
    app.change({"b": "private", "a": "private too"})

    (request,) = receiver.wait_requests()
    assert request.headers["content-type"] == "application/json"
    values = ["rolled", ns.name, "Deployment", "web", "config", "CONFIGMAP", "a, b", info]
    assert request.json == dict(zip(names, values, strict=True)) | {
        "message": f"{info} : {MESSAGE.format(ns).replace('*', '')}",
        "cost": "$5",
    }


def test_a_hanging_failing_or_dead_receiver_neither_delays_nor_repeats_a_roll(ns, launch):
    release = threading.Event()
    with closing(Receiver(lambda _: release.wait(60) and 500)) as receiver:
        app = Alerting(ns, launch, f"{receiver.url}/hunter2")
        for count in (1, 2, 3):
            app.change()
            app.web.wait_rolls(count)
        assert app.handler.log.count("an alert was not delivered") < 3, "the rolls waited"

        release.set()
        receiver.wait_requests(3)
        assert "status 500" in app.handler.wait_log("not delivered: status")

    app.change()
    app.handler.stop()
    assert (app.web.rolls, len(receiver.requests)) == (4, 3)
    assert app.handler.log.count("an alert was not delivered") == 4
    assert "hunter2" not in app.handler.log


def test_a_redirect_is_a_failure_and_is_not_followed(receiver):
    receiver.answer = (307, {"Location": f"{receiver.url}/elsewhere"}, b"")
    assert poster(receiver.url)(b"{}", "application/json") == "status 307"
    assert len(receiver.requests) == 1


def test_a_failure_names_its_cause_and_not_the_url():
    cause = poster(f"http://127.0.0.1:{free_port()}/hunter2")(b"{}", "application/json")
    assert "refused" in cause
    assert "hunter2" not in cause
