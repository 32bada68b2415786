"""--audience and --allowed-senders with real tokens, and what Knative sets for a sender."""

import json
from contextlib import closing

import pytest

from core.base.errors import RollcallError
from core.cloudevents.events import Event
from core.cloudevents.sink import Sink
from tests.support.manifests import AUTO
from tests.support.receiver import Receiver
from tests.support.waiting import wait_for

AUDIENCE = "rollcall/handler"
EVENT = Event("dev.rollcall.namespace.sync", "shop")


@pytest.fixture(scope="module")
def token(cluster, module_ns):
    def issue(account, audience=AUDIENCE):
        cluster.service_account(account, module_ns.name)
        return cluster.token_for(account, module_ns.name, audiences=filter(None, [audience]))

    return issue


@pytest.fixture(scope="module")
def handler(module_ns, module_launch):
    prefix = f"system:serviceaccount:{module_ns}:"
    senders = f"--allowed-senders={prefix}trigger,{prefix}team-*"
    flags = (f"--audience={AUDIENCE}", senders, "--log-level=debug")
    return module_launch.handler(module_ns, *flags, in_pod=True)


def test_only_an_allowed_sender_with_a_token_for_the_audience_gets_in(
    cluster, module_ns, handler, token
):
    workload = module_ns.deployment(uses=[module_ns.configmap()], annotations=AUTO)
    good = token("trigger")
    other_claims = token("team-a").split(".")[1]
    refused = {
        "no header": (None, 401),
        "no token": ("Bearer ", 401),
        "another scheme": (f"Basic {good}", 401),
        "not a token": ("Bearer n\xf6nsense", 401),
        "another's claims": (f"Bearer {good.replace(good.split('.')[1], other_claims)}", 401),
        "another audience": (f"Bearer {token('trigger', 'other')}", 401),
        "the API server's audience": (f"Bearer {token('trigger', None)}", 401),
        "the administrator's": (f"Bearer {cluster.token}", 401),
        "another account": (f"Bearer {token('stranger')}", 403),
        "a longer name": (f"Bearer {token('trigger-2')}", 403),
    }
    for case, (header, status) in refused.items():
        for query in ("", "dry-run=true"):
            headers = {"Authorization": header} if header else {}
            answer = handler.sync(module_ns, query=query, headers=headers)
            assert answer.status == status, case
            assert ("WWW-Authenticate" in answer.headers) == (status == 401), case
    assert workload.record is None

    for header in (f"Bearer {good}", f"bearer {token('team-a')}"):
        assert handler.sync(module_ns, headers={"Authorization": header}).status == 204
    assert workload.record
    assert "is not in --allowed-senders" in handler.log
    assert good.split(".")[2] not in handler.log
    assert cluster.token not in handler.log


def test_probes_and_metrics_need_no_token(handler):
    for path in ("/healthz", "/readyz", "/metrics"):
        assert handler.request("GET", path).status == 200


def test_a_handler_that_cannot_review_tokens_lets_nobody_in(module_ns, launch, token):
    flags = (f"--audience={AUDIENCE}", "--allowed-senders=*")
    handler = launch.handler(module_ns, *flags, account="default", in_pod=True)
    answer = handler.sync(module_ns, headers={"Authorization": f"Bearer {token('trigger')}"})
    assert answer.status == 503
    assert "serviceaccount" not in answer.json()["error"]
    assert handler.wait_log("tokenreviews")


@pytest.mark.parametrize("command", ["handler", "run"])
def test_an_audience_with_no_list_of_senders_is_refused_at_the_start(launch, tmp_path, command):
    (tmp_path / "token").write_text("token")
    ports = ["--port=0", *["--metrics-port=0"] * (command == "run")]
    ran = launch.command(command, *ports, "--audience=a", f"--token-file={tmp_path / 'token'}")
    assert (ran.returncode, "--audience needs --allowed-senders" in ran.stderr) == (1, True)


def test_a_sender_with_a_token_is_believed_and_answered_in_full(module_ns, handler, token):
    workload = module_ns.deployment(uses=[module_ns.configmap()], annotations=AUTO)
    data = {"consumers": [{"workload": workload.subject, "state": "an older one"}]}
    options = {"headers": {"Authorization": f"Bearer {token('trigger')}"}, "sign": False}
    answer = handler.post("dev.rollcall.namespace.sync", "other", data, query="report", **options)
    [line] = answer.json()["workloads"]
    assert (line["workload"], line["action"]) == (workload.subject, "superseded")


def test_the_exporter_sends_its_token_over_tls_with_overrides_and_rereads_it(
    cluster, module_ns, launch, handler, token, tmp_path
):
    statuses = []

    def forward(request):
        answer = handler.request("POST", "/", body=request.body, headers=request.headers)
        statuses.append(answer.status)
        return answer.status, {}, answer.data

    token_file = tmp_path / "token"
    token_file.write_text(token("stranger"))
    env = {
        "K_CA_CERTS": cluster.ca_file.read_text(),
        "K_CE_OVERRIDES": json.dumps({"extensions": {"cluster": "eu-1"}}),
    }
    workload = module_ns.deployment(uses=[module_ns.configmap()], annotations=AUTO)
    with closing(Receiver(forward, cert=cluster.server_cert)) as broker:
        env["K_SINK"] = broker.url
        flag = f"--token-file={token_file}"
        exporter = launch.exporter(module_ns, flag, sink=None, env=env, in_pod=True)
        exporter.wait_log("is not in --allowed-senders")
        assert workload.record is None

        token_file.write_text(token("trigger") + "\n")

        workload.wait_recorded()
        wait_for(lambda: 204 in statuses)
        assert {event["cluster"] for event in broker.events} == {"eu-1"}


def test_a_sink_whose_authority_is_not_given_gets_nothing(cluster, monkeypatch):
    monkeypatch.delenv("K_CA_CERTS", raising=False)
    with closing(Receiver(cert=cluster.server_cert)) as broker:
        answer = Sink(broker.url, "/tests").send(EVENT)
        assert (answer.status, broker.requests) == (0, [])
        assert "certificate verify failed" in answer.cause


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("K_CA_CERTS", "not a certificate"),
        ("K_CA_CERTS", "n\xf6"),
        ("K_CE_OVERRIDES", "{"),
        ("K_CE_OVERRIDES", '{"extensions": []}x'),
        ("K_CE_OVERRIDES", '{"extensions": ["a"]}'),
        ("K_CE_OVERRIDES", '{"extensions": {"subject": "other"}}'),
        ("K_CE_OVERRIDES", '{"extensions": {"a b": "c"}}'),
    ],
)
def test_a_bad_sink_setting_is_named_at_the_start(monkeypatch, receiver, variable, text):
    monkeypatch.setenv(variable, text)
    with pytest.raises(RollcallError, match=variable):
        Sink(receiver.url, "/tests")


def test_any_override_that_knative_allows_is_sent_as_one_header(monkeypatch, receiver):
    extensions = {"Team": "a", "averyveryverylongextensionname": "b", "note": "x\r\nInjected: y"}
    monkeypatch.setenv("K_CE_OVERRIDES", json.dumps({"extensions": extensions}))
    assert Sink(receiver.url, "/tests").send(EVENT).accepted
    headers = receiver.requests[0].headers
    assert (headers["ce-team"], headers["ce-averyveryverylongextensionname"]) == ("a", "b")
    assert "injected" not in headers


def test_a_damaged_token_file_is_reported_and_not_quoted(receiver, tmp_path):
    (tmp_path / "token").write_text("first\nsecond")
    answer = Sink(receiver.url, "/tests", str(tmp_path / "token")).send(EVENT)
    assert (answer.status, "token" in answer.cause, "first" in answer.cause) == (0, True, False)


def test_the_token_does_not_follow_a_redirect(receiver, tmp_path):
    (tmp_path / "token").write_text("token")
    receiver.answer = (307, {"Location": f"{receiver.url}/elsewhere"}, b"")
    assert Sink(receiver.url, "/tests", str(tmp_path / "token")).send(EVENT).status == 307
    assert len(receiver.requests) == 1


@pytest.mark.parametrize("body", [b'{"error": "\xff"}', b"[" * 100_000], ids=["bytes", "deep"])
def test_no_answer_from_a_sink_can_stop_the_sender(receiver, body):
    receiver.answer = (502, {}, body)
    assert Sink(receiver.url, "/tests").send(EVENT).cause == "status 502"
