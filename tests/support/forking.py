"""Starts `python -m rollcall` as a fork of a process that has imported it already.

The suite starts Rollcall some hundreds of times, and the imports would be most of what that costs.
A fork is still a process of its own, with its own arguments, variables, log and signals. It does
share the server's hash seed and loaded modules, so benchmarks never use one, and a test that
depends on either asks the launcher for `cold=True`.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import time

from rollcall.local.process import spawn as spawn_cold

ROLLCALL = [sys.executable, "-m", "rollcall"]

_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(
    [__name__, "rollcall.cli", "rollcall.serve", "handler.server", "exporter.main", "yaml"]
)


def spawn(command, log_file, env):
    if command[:3] != ROLLCALL:
        return spawn_cold(command, log_file, env)
    log_file.touch()
    child = _server.Process(target=_become, args=(command[3:], log_file, env), daemon=True)
    child.start()
    return _AsPopen(child)


class _AsPopen:
    def __init__(self, child):
        self._child = child
        self.pid, self.terminate, self.kill = child.pid, child.terminate, child.kill

    def poll(self):
        return self._child.exitcode

    def wait(self, timeout=None):
        self._child.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("rollcall", timeout)
        return self.poll()


def _become(args, log_file, env):
    os.setsid()
    os.chdir(log_file.parent)
    with log_file.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    tempfile.tempdir = None
    sys.argv = ["rollcall", *args]
    runpy.run_module("rollcall", run_name="__main__")
