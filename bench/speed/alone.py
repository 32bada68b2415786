"""The work that has no peer."""

import contextlib
import http.client
import statistics
import sys
import time

from bench.speed import compared, table
from bench.speed.arena import NAMESPACE, Arena, in_parallel
from bench.speed.contenders import Peers, peak_megabytes, rollcall_alone
from core.cloudevents import events
from core.kube import kinds
from rollcall.local.process import LOOPBACK, Process, free_port

_STARTS = 15
_IDLE_SECONDS = 70  # so that each watch is renewed once
_BARE_APP = """
import flask
app = flask.Flask(__name__)
app.add_url_rule("/", "event", lambda: ("", 204), methods=["POST"])
"""


def cold_start(_: Peers) -> None:
    with rollcall_alone() as rollcall:
        arena, port = rollcall.arena, free_port()
        (name,) = arena.add_pairs(1)
        handler = rollcall.launcher.handler(None, in_pod=True)
        handler.post(events.NAMESPACE_SYNC, NAMESPACE)  # An unsigned event needs a record.
        arena.wait_recorded()
        handler.kill()
        folder = arena.cluster.directory
        (folder / "bare.py").write_text(_BARE_APP)
        gunicorn = [sys.executable, "-m", "gunicorn", f"--bind={LOOPBACK}:{port}", "bare:app"]
        bare = Process("Flask", gunicorn, folder / "bare.log", arena.cluster.environment())
        event = {"ce-specversion": "1.0", "ce-id": "1", "ce-source": "bench"}
        event |= {"ce-type": "dev.rollcall.configmap.updated", "ce-subject": f"{NAMESPACE}/{name}"}
        ours, theirs = [], []
        for _turn in range(_STARTS):
            arena.edit(name)
            ours.append(arena.time(lambda: _start_and_post(handler, handler.port, event), [name]))
            handler.kill()
            started = time.perf_counter()
            _start_and_post(bare, port, event)
            theirs.append(time.perf_counter() - started)
            bare.kill()
    cold, flask = statistics.median(ours), statistics.median(theirs)
    result = f"{cold:.3f} s, {cold / flask:.2f}x a bare Flask app's {flask:.3f} s"
    table.alone("Cold start, to the first patch", result, "at most 2.5x", cold / flask <= 2.5)


def _start_and_post(process: Process, port: int, headers: dict[str, str]) -> None:
    process.start()
    while True:
        process.check_running()
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, port, timeout=30)) as client:
            try:
                client.request("POST", "/", headers=headers)
                client.getresponse()
            except ConnectionRefusedError:
                time.sleep(0.003)
            else:
                return


def idle(_: Peers) -> None:
    with rollcall_alone() as rollcall:
        arena, unfollowed = rollcall.arena, [f"idle-{number}" for number in range(500)]
        (name, *_others) = arena.add_pairs(100)
        for kind in ("configmap", "secret"):
            arena.add_sources(kind, unfollowed)
        rollcall.start()
        time.sleep(1)
        before = rollcall.events_sent
        time.sleep(_IDLE_SECONDS)
        sent = rollcall.events_sent - before
        table.alone(f"Events in {_IDLE_SECONDS} idle seconds", str(sent), "none", sent == 0)
        in_parallel(lambda one: arena.edit(one, "secret"), unfollowed)
        in_parallel(arena.edit, unfollowed)
        rollcall.time({name: [name]})  # one event, which shows that the others have been seen
        time.sleep(1)
        sent = rollcall.events_sent - before - sent - 1
        table.alone("Events for 1,000 edits of unfollowed sources", str(sent), "none", sent == 0)


def scale(_: Peers) -> None:
    """Sources are small here. The first size is that of the memory benchmark, with few bytes."""
    for consumers, times in ((15, 1), (1000, 1), (10_000, 10)):
        with rollcall_alone() as rollcall:
            compared.fill(rollcall.arena, 8, times)
            names = rollcall.arena.add_pairs(consumers)
            started = time.perf_counter()
            rollcall.start()
            adoption = time.perf_counter() - started
            edit = compared.medians([rollcall], compared.single_edits(names), 0.08)[rollcall.name]
            exporter = rollcall.pair.exporter
            peak = peak_megabytes(exporter.pid)
            result = (
                f"one edit {edit * 1000:.1f} ms; exporter {peak:.0f} MB; "
                f"first adoption {adoption:.1f} s"
            )
            sources = int(exporter.metric("rollcall_sources"))
            work = f"{consumers:,} consumers, {sources:,} small sources"
            table.alone(work, result, "100 MB", peak <= 100)
            rollcall.make_healthy({name: [name] for name in names})  # An open roll is owed events.
            rollcall.pair.settled()
            started = time.perf_counter()
            exporter.restart()
            ready = time.perf_counter() - started
            time.sleep(5)
            sent = rollcall.events_sent
            table.alone(
                "A restart there", f"ready in {ready:.1f} s; {sent} events", "none", sent == 0
            )
            exporter.kill()
            bare = _bare_adoption(rollcall.arena, names)
            table.alone(
                "The bare writes of that adoption",
                f"{bare:.1f} s; it took {adoption / bare:.2f} times as long",
                "1.3 times",
                adoption <= 1.3 * bare,
            )


def _bare_adoption(arena: Arena, names: list[str]) -> float:
    """Seconds for what no adoption can do without: a dry run and a patch of each workload."""
    patch = {"metadata": {"annotations": {"example.com/adopted": "true"}}}

    def adopt(name: str) -> None:
        for dry_run in (True, False):
            arena.api.patch(kinds.DEPLOYMENT, arena.namespace, name, patch, dry_run)

    started = time.perf_counter()
    in_parallel(adopt, names)
    return time.perf_counter() - started
