"""Child processes that log to a file and never outlive their parent."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from core.base.errors import RollcallError

LOOPBACK = "127.0.0.1"

# The pipe closes however the parent ends, SIGKILL included.
_GUARD = 'read -r _; kill -s KILL -- "-$0"'

# These lie below the ephemeral range, so no outgoing connection takes one meanwhile.
_PORTS = range(12000, 32000)
_BLOCK = 50

_claims: list[socket.socket] = []
_unused_ports: list[int] = []


def free_port() -> int:
    """A free TCP port, which no other call gets, in any process, while this process lives.

    A program binds its port some time after it was chosen, and lets go of it while it restarts.
    If another program took the port then, its answers would pass for those of the first.
    """
    while True:
        if not _unused_ports:
            _unused_ports.extend(_claim_block())
        port = _unused_ports.pop()
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            return port


def _claim_block() -> range:
    """The claim is to hold the UDP port with the block's first number, until the process ends."""
    claim = socket.socket(type=socket.SOCK_DGRAM)
    for first in _PORTS[::_BLOCK]:
        with suppress(OSError):
            claim.bind((LOOPBACK, first))
            _claims.append(claim)
            return range(first, first + _BLOCK)
    claim.close()
    raise RollcallError(f"found no free port on {LOOPBACK}")


def spawn(
    command: Sequence[str], log_file: Path, env: Mapping[str, str] | None
) -> "subprocess.Popen[bytes]":
    with log_file.open("ab") as log:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=env,
            cwd=log_file.parent,
            start_new_session=True,
        )


class Process:
    """A program in a process group of its own. It can be started again after it ends."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        log_file: Path,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.command = [str(word) for word in command]
        self.log_file = log_file
        self.env = None if env is None else dict(env)
        self.spawn = spawn
        self._child: subprocess.Popen[bytes] | None = None
        self._guard: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        if self._child is None:
            raise RuntimeError(f"{self.name} was never started")
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        return self._child.poll() if self._child else None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def log(self) -> str:
        """Standard output and error, of all its runs."""
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    @property
    def log_tail(self) -> str:
        return "\n".join(line[:400] for line in self.log.splitlines()[-8:])

    def start(self) -> None:
        self.kill()
        try:
            self._child = self.spawn(self.command, self.log_file, self.env)
        except OSError as error:
            raise RollcallError(f"cannot start {self.command[0]}: {error.strerror}") from error
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, str(self.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def check_running(self) -> None:
        if not self.running:
            raise self._failure(f"exited with status {self.returncode}")

    def wait_until(self, ready: Callable[[], object], timeout: float = 90) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            self.check_running()
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {timeout:g} s")
            time.sleep(0.05)

    def stop(self, timeout: float = 15) -> int | None:
        """SIGTERM, then SIGKILL after the timeout. Returns the exit status."""
        if self._child:
            self._child.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(timeout)
        self.kill()
        return self.returncode

    def kill(self) -> None:
        """SIGKILL for the program and all it started."""
        guard, self._guard = self._guard, None
        if guard and self._child:
            self._child.kill()  # it may not have made its group yet
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            guard.kill()
            guard.communicate()
            self._child.wait()

    def _failure(self, what: str) -> RollcallError:
        return RollcallError(f"{self.name} {what}. Its log ends:\n{self.log_tail}")
