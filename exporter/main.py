"""Starts the exporter's threads, and stops them on request."""

import socket
import threading
import time
from collections.abc import Mapping

from prometheus_client import generate_latest

from core.api import Api
from core.logs import fields, log
from core.settings import Settings
from core.sink import Sink
from exporter import lease, meta_info, probes
from exporter.desk import Desk
from exporter.gauges import Gauges
from exporter.metrics import Metrics
from exporter.watches import Watches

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
    sink = Sink(
        sink_url, "/rollcall/exporter", settings.token_file, connections=settings.concurrency
    )
    metrics = Metrics(settings, api.server)
    api.observer = metrics.request
    # A shadow run must not take the Lease from the installation that does the work.
    name = f"{lease.NAME}-dry-run" if settings.dry_run else lease.NAME
    election = lease.Election(api, settings.lease_duration, name) if settings.enable_ha else None
    is_leader = election.is_leader if election else lambda: True
    desk = Desk(settings, metrics, is_leader)
    watches = Watches(api, desk)
    metrics.registry.register(Gauges(desk, watches, is_leader))
    senders = [
        threading.Thread(target=_send_for_ever, args=(desk, sink), name="sender", daemon=True)
        for _ in range(settings.concurrency)
    ]
    threads = list(senders)
    ready = threading.Event()

    def live() -> tuple[int, bytes]:
        stuck = watches.stuck + [thread.name for thread in threads if not thread.is_alive()]
        return (500, f"stuck: {', '.join(stuck)}".encode()) if stuck else (200, b"alive")

    watches.start()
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
        while not watches.have_answered():
            if stop.wait(0.02):
                return
        watches.check_permissions()
        meta_info.publish(api, settings, published)
        if election:
            # Only now: one that cannot list must not keep the Lease from one that can.
            election.start()
            threads.append(election)
        ready.set()
        scope = ",".join(settings.namespaces) or "all"
        log.info("watching", extra=fields(namespaces=scope, port=listener.getsockname()[1]))
        stop.wait()
        log.info("stopping")
    finally:
        desk.close()
        deadline = time.monotonic() + _DRAIN_SECONDS
        for sender in senders:
            sender.join(max(0, deadline - time.monotonic()))
        if election:
            election.resign()


def _send_for_ever(desk: Desk, sink: Sink) -> None:
    while announcement := desk.take():
        event, started = announcement.event, time.monotonic()
        answer = sink.send(event)
        desk.metrics.sent(announcement, answer, time.monotonic() - started)
        desk.answered(announcement, answer)
        about = fields(
            type=event.type, subject=event.subject, id=answer.event_id, status=answer.status
        )
        if answer.accepted:
            log.info("event sent", extra=about)
        else:
            log.warning("event not delivered, will be sent again: %s", answer.cause, extra=about)
