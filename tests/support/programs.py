"""Rollcall's running programs, as a test sees them."""

import base64
import json
import secrets
import time
import uuid
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from core.cloudevents.signatures import EXTENSION, Signature, Signed
from core.model import key_secret
from rollcall.local.controlplane import answers_ok
from rollcall.local.process import Process
from tests.support.cluster import tolerate
from tests.support.waiting import TIMEOUT, wait_for


class Program(Process):
    """Has `log`, `pid`, `running`, `stop()` (SIGTERM; gives the status) and `kill()`."""

    port = None
    metrics_port = None
    account_dir: Path
    """Where its credentials are, if it runs as in a pod."""
    scope = ()
    """The namespaces that it was given."""
    cluster = None
    home = ""

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port or self.metrics_port}"

    @property
    def metrics_url(self):
        return f"http://127.0.0.1:{self.metrics_port or self.port}"

    def wait_ready(self):
        urls = {self.url, self.metrics_url}
        self.wait_until(lambda: all(answers_ok(f"{url}/readyz") for url in urls), TIMEOUT)
        return self

    def wait_exit(self):
        wait_for(lambda: not self.running, f"{self.name} to exit")
        return self.returncode

    def restart(self):
        """Start it again on the same ports, after SIGKILL if it still runs."""
        self.start()
        return self.wait_ready()

    def wait_log(self, text):
        """The first line of its log that holds the text."""
        lines = wait_for(
            lambda: [line for line in self.log.splitlines() if text in line],
            f"{text!r} in the log of {self.name}",
        )
        return lines[0]

    def logged(self, **fields):
        """The lines of a --log-format=json log that have these fields, parsed."""
        lines = [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if fields.items() <= line.items()]

    def request(self, method, path, **options):
        return urllib3.request(method, self.url + path, retries=False, timeout=TIMEOUT, **options)

    def metrics(self):
        """All samples, each with `name`, `labels` and `value`."""
        text = urllib3.request("GET", f"{self.metrics_url}/metrics", timeout=TIMEOUT).data.decode()
        return [s for family in text_string_to_metric_families(text) for s in family.samples]

    def metric(self, name, /, **labels):
        """The sum of the samples with these labels, or None if there are none."""
        named = [sample for sample in self.metrics() if sample.name == name]
        values = [sample.value for sample in named if labels.items() <= sample.labels.items()]
        return sum(values) if values else None


class Handler(Program):
    def post(
        self,
        type,
        subject,
        data=None,
        *,
        query="",
        structured=False,
        headers=(),
        sign=None,
        **extra,
    ):
        """Post a CloudEvent. The answer has `status`, `data` and `json()`.

        One that names consumers or asks for a report is signed, as the exporter's are, unless
        `sign` is False. Any other goes as a person with curl sends it, unless `sign` is True.
        """
        event = {"specversion": "1.0", "id": str(uuid.uuid4()), "source": "tests", **extra}
        event |= {"type": type, "subject": subject}
        if sign is None:
            sign = bool(query) or (isinstance(data, dict) and "consumers" in data)
        if sign:
            signed = Signed(event["id"], type, subject, data)
            event[EXTENSION] = str(Signature.of(signed, self.key(), time.time()))
        if structured:
            sent = {"Content-Type": "application/cloudevents+json"}
            body = event if data is None else {**event, "data": data}
        else:
            sent = {f"ce-{name}": value for name, value in event.items()}
            body = data
        path = f"/?{query}" if query else "/"
        return self.request("POST", path, json=body, headers={**sent, **dict(headers)})

    def key(self):
        """The key in its namespace, which is made if the handler has not needed one yet."""
        where = ("Secret", key_secret.NAME, self.home)
        if not (found := self.cluster.find(*where)):
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": key_secret.NAME}}
            secret["data"] = {"key": base64.b64encode(secrets.token_bytes(32)).decode()}
            tolerate(409, self.cluster.create, secret, self.home)
            found = self.cluster.get(*where)
        return key_secret.key_in(found)

    def announce(self, source, verb="updated", **options):
        """Post a source's event with no data, as a person with curl does."""
        return self.post(f"dev.rollcall.{source.kind.lower()}.{verb}", source.subject, **options)

    def sync(self, ns, **options):
        return self.post("dev.rollcall.namespace.sync", ns.name, **options)


class Exporter(Program):
    def settled(self):
        """Wait until nothing that it has seen is unsettled. It may not yet have seen an edit."""
        __tracebackhide__ = True
        wait_for(lambda: self.metric("rollcall_unsettled_consumers") == 0, "the exporter to settle")

    def primed(self):
        """Wait until it can tell a label edit from a change, for sources older than itself."""
        __tracebackhide__ = True
        wait_for(lambda: self.metric("rollcall_unread_sources") == 0, "the exporter's fingerprints")

    def barrier(self, ns=None, *, kinds=("configmap", "secret"), labels=None, annotations=None):
        """Return once earlier changes have been dealt with, so that "no roll" can be asserted.

        A watch is ordered, so a canary Deployment that rolls for a source of each kind proves
        that the exporter has seen what came before. The canary counts in metrics and alerts.
        Under a selector or renamed annotations, give its sources `labels` and it `annotations`.
        """
        __tracebackhide__ = True
        ns = ns or self.scope[0]
        name = ns.cluster.unique("canary")
        sources = [getattr(ns, kind)(name, labels=labels) for kind in kinds]
        named = {f"{kind}.reloader.stakater.com/reload": name for kind in kinds}
        canary = ns.deployment(name, uses=sources, annotations=annotations or named)
        canary.wait_recorded()
        for count, source in enumerate(sources, 1):
            source.edit()
            canary.wait_rolls(count)
        self.settled()
        canary.delete()


class Run(Handler, Exporter):
    """`rollcall run`. Its metrics are the exporter's."""


class Pair:
    """A handler and an exporter that posts straight to it."""

    def __init__(self, handler, exporter):
        self.handler = handler
        self.exporter = exporter
        self.settled = exporter.settled
        self.barrier = exporter.barrier

    @property
    def log(self):
        return self.handler.log + self.exporter.log

    def stop(self):
        self.exporter.stop()
        self.handler.stop()

    def kill(self):
        self.exporter.kill()
        self.handler.kill()

    def restart(self):
        self.kill()
        self.handler.restart()
        self.exporter.restart()
