"""A kubeconfig and the environment lead to the cluster, and the user, that they do for kubectl."""

import base64
import json
import os
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from core.base.errors import RollcallError
from core.config.settings import Settings
from core.kube import credentials, proxies
from core.kube.api import Api, ApiError
from rollcall.local import binaries
from rollcall.local.credentials import write_credentials
from tests.support.offline import settings_of
from tests.support.receiver import Receiver

PEM = serialization.Encoding.PEM


@pytest.fixture(autouse=True)
def _no_inherited_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def write(path, name="one", cluster=None, user=None, current=True):
    config = {
        "clusters": [
            {"name": name, "cluster": {"server": f"https://{name}.test", **(cluster or {})}}
        ],
        "users": [{"name": name, "user": user or {"token": name}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name if current else "",
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(config))
    return str(path)


def real(cluster, **more):
    return {"server": cluster.url, "certificate-authority": str(cluster.ca_file), **more}


def who(api):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    answer = api.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body=review)
    return json.loads(answer)["status"]["userInfo"]


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("a b", "a"),
        ("b a", "b"),
        ("empty a comment b missing", "a"),
        ("unset b a", "b"),
        ("pointer a b", "b"),
        ("moved a", "elsewhere"),
    ],
)
def test_of_several_files_the_first_to_say_something_wins(tmp_path, monkeypatch, listed, expected):
    for name in ("a", "b"):
        write(tmp_path / name, name)
    write(tmp_path / "unset", "unset", current=False)
    write(tmp_path / "moved", "a", cluster={"server": "https://elsewhere.test"})
    (tmp_path / "empty").touch()
    (tmp_path / "comment").write_text("# nothing yet\n")
    (tmp_path / "pointer").write_text("current-context: b\nclusters: null\n")
    monkeypatch.setenv("KUBECONFIG", ":".join(str(tmp_path / name) for name in listed.split()))

    assert credentials.load().server == f"https://{expected}.test"


def test_a_path_is_relative_to_the_file_that_holds_it(tmp_path):
    first = write(tmp_path / "x/config", "a")
    second = write(tmp_path / "y/config", "b", user={"tokenFile": "token"})
    (tmp_path / "y/token").write_text("beside")
    assert credentials.load(f"{first}:{second}", "b").authorization() == "Bearer beside"


@pytest.mark.parametrize(
    ("text", "context", "cause"),
    [
        ("", "", "is empty"),
        ("a: b\ntoken: hunter2: c", "", "not valid YAML at line 2"),
        ("hunter2", "", "not a YAML mapping"),
        ("contexts: [{name: a}]", "", "no current-context"),
        ("contexts: [{name: a}]", "b", "no context 'b'"),
        ("contexts: [{name: a, context: {cluster: gone}}]", "a", "no server for the context 'a'"),
    ],
)
def test_a_file_that_leads_nowhere_says_why(tmp_path, text, context, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(RollcallError, match=cause) as refusal:
        credentials.load(str(tmp_path / "config"), context)
    assert "hunter2" not in str(refusal.value)


def test_a_named_context_never_falls_back_to_the_pods_own_cluster(monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    with pytest.raises(RollcallError, match="no kubeconfig at"):
        credentials.load(context="staging")


@pytest.mark.parametrize("flags", [[], ["--as=zoë"], ["--as=bo", "--as-group=a,b", "--as-group=c"]])
def test_the_api_server_sees_the_user_that_it_sees_for_kubectl(cluster, tmp_path, flags):
    user = {"token": cluster.token, "as": "al", "as-uid": "7", "as-groups": ["dev", "ops"]}
    user["as-user-extra"] = {"example.com/reason": ["audit", "test"]}
    path = write(tmp_path / "config", cluster=real(cluster), user=user)
    flags = [f"--kubeconfig={path}", *flags]
    command = [binaries.find("kubectl"), "auth", "whoami", "-o=json", *flags]
    theirs = json.loads(subprocess.check_output(command, env={"HOME": tmp_path}))

    ours = who(Api.connect(settings_of(*flags)))

    assert ours == theirs["status"]["userInfo"]
    assert ours["username"] in ("al", "zoë", "bo")


@pytest.mark.parametrize(
    ("user", "groups", "cause"), [("", ["dev"], "pass --as"), ("a\nb", [], "control character")]
)
def test_an_impersonation_that_cannot_be_sent_is_refused(tmp_path, user, groups, cause):
    with pytest.raises(RollcallError, match=cause):
        credentials.load(write(tmp_path / "config"), "", user, groups)


@pytest.mark.parametrize(
    ("server", "exempt", "direct"),
    [
        ("api.corp.test", "", False),
        ("api.corp.test", "*", True),
        ("api.corp.test", "other.test, CORP.test", True),
        ("api.corp.test", ".corp.test", True),
        ("api.corp.test", "*.corp.test", True),
        ("api.notcorp.test", "corp.test", False),
        ("api.corp.test:6443", "corp.test:6443", True),
        ("api.corp.test", "corp.test:6443", False),
        ("192.0.2.7:6443", "192.0.2.0/24", True),
        ("192.0.2.7:6443", "192.0.2.7:6443", True),
        ("192.0.2.7", "192.0.2.70,2001:db8::/32", False),
        ("[2001:db8::1]:6443", "2001:db8::/32", True),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", True),
        ("[2001:db8::1]", "2001:db8::1", True),
        ("api.corp.test", "corp.test:443", True),
        ("api.corp.test", "other.test,*", True),
        ("[::1]:6443", "", True),
        ("localhost:6443", "", True),
        ("127.0.0.1:6443", "", True),
    ],
)
def test_no_proxy(monkeypatch, server, exempt, direct):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", exempt)
    assert proxies.for_server(f"https://{server}") == (None if direct else "http://proxy.test:3128")
    assert proxies.for_server(f"https://{server}", "http://own.test") == "http://own.test"


def test_a_socks_proxy_is_refused_by_name_unless_kubectl_would_ignore_it(tmp_path, monkeypatch):
    socks = "socks5://me:hunter2@127.0.0.1:1"
    monkeypatch.setenv("ALL_PROXY", socks)
    assert credentials.load(write(tmp_path / "config")).proxy is None
    with pytest.raises(RollcallError, match=r"^the kubeconfig's proxy-url is a SOCKS proxy[^@]*$"):
        credentials.load(write(tmp_path / "config", cluster={"proxy-url": socks}))


@pytest.fixture
def tunnel(cluster):
    """The port of a stand-in for a proxy with a login, which leads only to the test's cluster."""
    login = b"Basic " + base64.b64encode(b"me:p@ss")

    def copy(source, target):
        with suppress(OSError), source:
            while data := source.recv(65536):
                target.sendall(data)

    def serve():
        with suppress(OSError):
            while client := listener.accept()[0]:
                if login not in client.recv(65536):
                    client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", int(cluster.url.split(":")[2])))
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


def test_a_proxy_gets_its_login_and_is_named_when_it_refuses(cluster, tmp_path, tunnel):
    def through(login):
        entry = real(cluster, **{"proxy-url": f"http://{login}@127.0.0.1:{tunnel}"})
        user = {"token": cluster.token, "as": "al", "as-groups": ["a", "b"]}
        return who(Api.connect(Settings(kubeconfig=write(tmp_path / "c", "c", entry, user))))

    assert through("me:p%40ss")["groups"][:2] == ["a", "b"]
    with pytest.raises(ApiError, match=rf"through the proxy 127.0.0.1:{tunnel}: .*407") as refusal:
        through("me:hunter2")
    assert "hunter2" not in str(refusal.value)


def issue(name, issuer=None, authority=True):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    signer, signer_name = (issuer[0], issuer[1].subject) if issuer else (key, subject)
    builder = x509.CertificateBuilder(
        signer_name, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
    ).add_extension(x509.BasicConstraints(authority, None), critical=True)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    return key, builder.sign(signer, hashes.SHA256())


def test_an_intermediate_ca_is_a_trust_anchor_and_its_sibling_is_not(tmp_path):
    root = issue("root")
    ours, sibling = issue("ours", root), issue("sibling", root)
    key, leaf = issue("api", ours, authority=False)
    plain = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "leaf").write_bytes(leaf.public_bytes(PEM) + key.private_bytes(PEM, *plain))

    def ask(anchor):
        data = base64.b64encode(anchor[1].public_bytes(PEM)).decode()
        entry = {"server": server.url, "certificate-authority-data": data, "tls-server-name": "api"}
        path = write(tmp_path / "config", cluster=entry)
        return Api.connect(Settings(kubeconfig=path)).request("GET", "/version")

    with closing(Receiver((200, {}, b"{}"), cert=[tmp_path / "leaf"])) as server:
        assert ask(ours) == b"{}"
        with pytest.raises(ApiError, match="certificate verify failed"):
            ask(sibling)


def plugin(tmp_path, code, command=sys.executable, cluster=None, user=None, **options):
    version = "client.authentication.k8s.io/v1"
    script = (
        "import json, sys\n"
        f"def give(**status): print(json.dumps(dict(apiVersion={version!r}, "
        f"kind='ExecCredential', status=status)))\n{code}"
    )
    config = {"apiVersion": version, "command": command, "args": ["-S", "-c", script]}
    user = {"exec": config | {"installHint": "Get it\nfrom IT.", **options}, **(user or {})}
    return write(tmp_path / "config", cluster=cluster, user=user)


@pytest.mark.parametrize(
    ("code", "command", "cause"),
    [
        ("sys.exit('your session has expired')", sys.executable, "failed with exit code 1"),
        ("print('hunter2')", sys.executable, "printed no ExecCredential"),
        ("give()", sys.executable, "gave neither a token nor a certificate"),
        ("", "./no-such-plugin", r"no-such-plugin is not installed\. Get it from IT\."),
    ],
)
def test_a_failed_plugin_is_named_as_the_cause(tmp_path, code, command, cause):
    with pytest.raises(RollcallError, match=f"^the kubeconfig's exec plugin .*{cause}") as refusal:
        credentials.load(plugin(tmp_path, code, command))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(("year", "token"), [(2001, "second"), (2999, "first")])
def test_a_plugin_runs_again_only_when_its_token_has_expired(tmp_path, year, token):
    state = tmp_path / "state"
    state.write_text("first")
    code = f"give(token=open({str(state)!r}).read(), expirationTimestamp='{year}-01-01T00:00:00Z')"
    found = credentials.load(plugin(tmp_path, code))
    state.write_text("second")
    assert found.authorization() == f"Bearer {token}"


def test_a_plugins_certificate_is_loaded(tmp_path):
    key, certificate = issue("me", authority=False)
    plain = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())

    def load(key):
        pair = {"clientCertificateData": certificate.public_bytes(PEM).decode()}
        pair["clientKeyData"] = key.private_bytes(PEM, *plain).decode()
        return credentials.load(plugin(tmp_path, f"give(**{pair!r})"))

    assert isinstance(load(key).tls, ssl.SSLContext)
    with pytest.raises(RollcallError, match="key values mismatch"):
        load(issue("other")[0])


@pytest.fixture
def server(tmp_path):
    """A stand-in for an HTTPS server. Its `entry` is the cluster that a kubeconfig would have."""
    write_credentials(tmp_path)
    cert = (tmp_path / "server.crt", tmp_path / "server.key")
    with closing(Receiver((200, {}, b"{}"), cert=cert)) as server:
        server.entry = {"server": server.url, "certificate-authority": str(tmp_path / "ca.crt")}
        yield server


def test_a_plugin_that_fails_later_is_named_too(tmp_path, server):
    server.answer = 401
    code = f"open({str(tmp_path / 'ran')!r}, 'x'); give(token='revoked')"
    api = Api.connect(Settings(kubeconfig=plugin(tmp_path, code, cluster=server.entry)))
    with pytest.raises(ApiError, match=r"exec plugin .* failed") as refusal:
        api.request("GET", "/version")
    assert refusal.value.status == 401


@pytest.mark.parametrize(
    ("mode", "on_terminal", "typed"),
    [("IfAvailable", True, "code"), ("Never", True, ""), ("IfAvailable", False, "")],
)
def test_a_plugin_can_prompt_while_the_output_is_piped(tmp_path, mode, on_terminal, typed):
    code = (
        "import os; print('Open this page', file=sys.stderr)\n"
        "asked = json.loads(os.environ['KUBERNETES_EXEC_INFO'])['spec']['interactive']\n"
        "give(token=f'{asked}:{sys.stdin.readline()}')"
    )
    path = plugin(tmp_path, code, interactiveMode=mode)
    script = f"from core.kube.credentials import load; print(load({path!r}).authorization())"
    keyboard, stdin = os.openpty() if on_terminal else reversed(os.pipe())
    os.write(keyboard, b"code\n")

    done = subprocess.run(
        [sys.executable, "-c", script], stdin=stdin, capture_output=True, text=True, check=True
    )

    os.close(keyboard), os.close(stdin)
    assert (done.stdout, done.stderr) == (f"Bearer {bool(typed)}:{typed}\n", "Open this page\n")


def test_a_plugin_is_told_what_kubectl_tells_it(tmp_path, server):
    told = tmp_path / "told"
    code = (
        f"import os; open({str(told)!r}, 'w').write(os.environ['KUBERNETES_EXEC_INFO'])\n"
        "give(token=os.environ['OWN'])"
    )
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}
    options = {"provideClusterInfo": True, "interactiveMode": "Never"}
    options["env"] = [{"name": "OWN", "value": "mine"}]
    path = plugin(tmp_path, code, cluster=server.entry | {"extensions": [extension]}, **options)
    sent_by_kubectl(path, server)
    theirs = json.loads(told.read_text())
    told.unlink()

    assert sent_by_us(path, server) == "Bearer mine"
    assert json.loads(told.read_text()) == theirs


def sent_by_kubectl(path, server):
    command = [binaries.find("kubectl"), f"--kubeconfig={path}", "get", "--raw=/version"]
    subprocess.run(command, env={"HOME": Path(path).parent}, capture_output=True, check=True)
    return server.requests[-1].headers.get("authorization")


def sent_by_us(path, server):
    Api.connect(Settings(kubeconfig=str(path))).request("GET", "/version")
    return server.requests[-1].headers.get("authorization")


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        ({"tokenFile": "token"}, "Bearer filed"),
        ({"tokenFile": "token", "token": "inline"}, "Bearer filed"),
        ({"tokenFile": "gone", "token": "inline"}, "Bearer inline"),
        ({"username": "al", "password": "pw"}, "Basic YWw6cHc="),
        ({"client-certificate": "server.crt", "client-key": "server.key"}, None),
        ({}, "Bearer plugin"),
    ],
)
def test_of_several_credentials_the_one_that_kubectl_sends_is_sent(
    tmp_path, server, user, expected
):
    (tmp_path / "token").write_bytes(b"filed\r\n")
    code = "give(token='plugin')"
    path = plugin(tmp_path, code, cluster=server.entry, user=user, interactiveMode="Never")
    assert sent_by_us(path, server) == sent_by_kubectl(path, server) == expected


def test_no_credential_is_sent_in_the_clear(tmp_path, receiver):
    path = write(tmp_path / "config", cluster={"server": receiver.url})
    receiver.answer = (200, {}, b"{}")
    assert sent_by_us(path, receiver) is sent_by_kubectl(path, receiver) is None


def test_a_kubeconfig_may_be_a_pipe(tmp_path):
    reading, writing = os.pipe()
    os.write(writing, Path(write(tmp_path / "config")).read_bytes())
    os.close(writing)
    api = Api.connect(Settings(kubeconfig=f"/dev/fd/{reading}"))
    assert api.hurried(1).server == "https://one.test"
    os.close(reading)


@pytest.mark.parametrize(
    ("cluster_entry", "user", "cause"),
    [
        ({}, {"tokenFile": "gone"}, "No such file.*gone"),
        ({}, {"tokenFile": "empty"}, "tokenFile .*empty is empty"),
        ({}, {"tokenFile": "two-lines"}, "token has a line break"),
        ({}, {"token": "hunter2\nhunter2"}, "token has a line break"),
        ({}, {"client-certificate": "server.crt"}, "no client-key"),
        ({}, {"auth-provider": {"name": "gcp"}}, "'gcp' was removed from kubectl too"),
        (
            {},
            {"exec": {"apiVersion": "v", "command": "x", "interactiveMode": "Always"}},
            "terminal",
        ),
        ({"certificate-authority": "empty"}, None, "certificate-authority .* is empty"),
        ({"certificate-authority": "ca.crt", "insecure-skip-tls-verify": True}, None, "both"),
    ],
)
def test_a_login_that_cannot_work_says_why(tmp_path, cluster_entry, user, cause):
    write_credentials(tmp_path)
    (tmp_path / "empty").touch()
    (tmp_path / "two-lines").write_text("hunter2\nhunter2\n")
    with pytest.raises(RollcallError, match=cause) as refusal:
        credentials.load(write(tmp_path / "config", cluster=cluster_entry, user=user))
    assert "hunter2" not in str(refusal.value)


def jwt(expiry, subject=""):
    claims = json.dumps({"exp": expiry, "sub": subject}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


@pytest.fixture
def issuer(tmp_path, server):
    """Makes the server a stand-in for an issuer too, whose refresh tokens work once."""
    server.spent, server.lifetime = 0, 3600

    def answer(request):
        status, body = 200, {"token_endpoint": f"{server.url}/token"}
        if request.path == "/token":
            form = dict(parse_qsl(request.body.decode()))
            if form.get("client_id") != "public":
                status, body = 401, {"error": "invalid_client"}
            elif form["refresh_token"] != f"once-{server.spent}":
                status, body = 400, {"error": "invalid_grant"}
            else:
                server.spent += 1
                body = {"access_token": "unused", "refresh_token": f"once-{server.spent}"}
                body["id_token"] = jwt(int(time.time()) + server.lifetime, str(server.spent))
        return status, {"Content-Type": "application/json"}, json.dumps(body).encode()

    def logged_in(**changes):
        config = {"idp-issuer-url": server.url, "client-id": "public", "id-token": jwt(1)}
        config |= {"idp-certificate-authority": str(tmp_path / "ca.crt"), "refresh-token": "once-0"}
        user = {"auth-provider": {"name": "oidc", "config": config | changes}}
        return Path(write(tmp_path / "config", cluster=server.entry, user=user))

    server.answer, server.logged_in = answer, logged_in
    return server


def test_kubectl_is_still_logged_in_after_a_refresh(tmp_path, issuer):
    issuer.lifetime = 0
    path = issuer.logged_in()
    # Written again by PyYAML, this name would lose its quotes, and Go would take it for a number.
    path.write_text(path.read_text() + '- {name: "1e3", user: {token: "y"}}\n')
    path.chmod(0o600)
    (tmp_path / "link").symlink_to(path)

    sent = [send(tmp_path / "link", issuer) for send in (sent_by_us, sent_by_kubectl, sent_by_us)]

    assert len(set(sent)) == 3
    assert (tmp_path / "link").is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600


def test_commands_that_run_at_once_refresh_once_and_in_the_users_own_file(tmp_path, issuer):
    first = write(tmp_path / "first", "other", current=False)
    before, path = Path(first).read_text(), issuer.logged_in(**{"id-token": None})
    logins = [credentials.load(f"{first}:{path}") for _ in range(4)]

    with ThreadPoolExecutor(4) as pool:
        headers = set(pool.map(lambda login: login.authorization(), logins))

    assert headers == {sent_by_kubectl(path, issuer)}
    assert (issuer.spent, Path(first).read_text()) == (1, before)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"refresh-token": "hunter2"}, "answered 'invalid_grant'; log in again"),
        ({"refresh-token": ""}, "no refresh-token"),
        ({"idp-certificate-authority": ""}, "certificate verify failed"),
    ],
)
def test_a_refresh_that_fails_says_why_and_changes_nothing(issuer, changes, cause):
    path = issuer.logged_in(**changes)
    before = path.read_text()
    with pytest.raises(ApiError, match=f"cannot be refreshed: .*{cause}") as refusal:
        sent_by_us(path, issuer)
    assert "hunter2" not in str(refusal.value)
    assert (issuer.spent, path.read_text()) == (0, before)


def test_no_refresh_token_is_spent_where_the_new_one_cannot_be_saved(issuer):
    path = issuer.logged_in()
    login = credentials.load(str(path))
    path.unlink()
    with pytest.raises(RollcallError, match="cannot be refreshed"):
        login.authorization()
    assert issuer.spent == 0
