"""Starts the exporter's threads, and stops them on request."""

import os
import socket
import threading
import time
from collections.abc import Mapping

from prometheus_client import generate_latest

from core.base.logs import fields, log
from core.cloudevents.sink import Sink
from core.config.settings import Settings
from core.kube.api import Api
from exporter import lease, meta_info, ownership, probes
from exporter.gauges import Gauges
from exporter.queue.metrics import Metrics
from exporter.queue.shared import SharedState
from exporter.sender import Sender
from exporter.watching.reflectors import Reflectors

_DRAIN_SECONDS = 5


def run(
    settings: Settings,
    api: Api,
    sink_url: str,
    listener: socket.socket,
    stop: threading.Event,
    published: Mapping[str, str],
) -> None:
    """`published` goes into the meta-info ConfigMap."""
    most_posts = 2 * settings.concurrency  # while some are slow, other namespaces get one more
    sink = Sink(sink_url, "/rollcall/exporter", settings.token_file, connections=most_posts)
    metrics = Metrics(settings, api.server)
    api.observer = metrics.request
    name = lease.DRY_RUN_NAME if settings.dry_run else lease.NAME
    election = lease.Election(api, settings.lease_duration, name) if settings.enable_ha else None
    is_leader = election.is_leader if election else lambda: True
    # A SinkBinding sets K_SINK, and only under Knative does the handler scale to zero.
    shared = SharedState(settings, metrics, is_leader, wakes="K_SINK" in os.environ)
    reflectors = Reflectors(api, shared)
    metrics.registry.register(Gauges(shared, reflectors, is_leader))
    sender = Sender(api, shared, sink)
    sender.prepare()
    senders = [
        threading.Thread(target=sender.run, name="sender", daemon=True) for _ in range(most_posts)
    ]
    threads = list(senders)
    ready = threading.Event()

    def live() -> tuple[int, bytes]:
        stuck = reflectors.stuck + [thread.name for thread in threads if not thread.is_alive()]
        return (500, f"stuck: {', '.join(stuck)}".encode()) if stuck else (200, b"alive")

    reflectors.start()
    for thread in threads:
        thread.start()
    probes.serve(
        listener,
        {
            "/metrics": lambda: (200, generate_latest(metrics.registry)),
            "/live": live,
            "/readyz": lambda: (200, b"ok\n") if ready.is_set() else (503, b"listing\n"),
        },
    )
    try:
        while not reflectors.have_answered():
            if stop.wait(0.02):
                return
        reflectors.check_permissions()
        meta_info.publish(api, settings, published)
        ownership.claim(api, settings)
        if election:
            # Only now: one that cannot list must not keep the Lease from one that can.
            election.start()
            threads.append(election)
        ready.set()
        scope = ",".join(settings.namespaces) or "all"
        log.info("watching", extra=fields(namespaces=scope, port=listener.getsockname()[1]))
        while not stop.wait(1):
            sender.delivery.publish(is_leader())
        log.info("stopping")
    finally:
        shared.close()
        deadline = time.monotonic() + _DRAIN_SECONDS
        for thread in senders:
            thread.join(max(0, deadline - time.monotonic()))
        if election:
            election.resign()
