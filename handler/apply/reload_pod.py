"""Reloads one pod: has its files refreshed, checks them, tells the app, and notes the result.

Nothing that the pod prints or answers is copied anywhere, since it may quote a Secret.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from core.base import values
from core.base.errors import RollcallError
from core.config.reload import Reload
from core.kube import jsonpatch, kinds, pod_exec
from core.kube.api import Api, ApiError, TooLargeError
from core.kube.kinds import Json
from core.model import reload_note
from core.model.mounts import Mount, mounts_of, of_container
from core.model.pods import Pod
from core.model.record import BY_CONTENT, BY_UNKNOWN
from core.model.reload_note import Note
from core.model.sources import Source
from core.pacing.reloads import POD_SECONDS

# On a real node, the files change 0.1 to 0.2 s after a write to the pod.
_USUAL_REFRESH = 0.15
_UNCHECKED_REFRESH = 1.0
# The rest of the pod's time is for the reload itself.
_CHECK_SECONDS = 10
# What a shell or a runtime exits with for a program that it cannot run.
_CANNOT_RUN = (None, 126, 127)
_MOST_FILES = 200
_MOST_ANSWER_BYTES = 64 * 1024


class BlockedError(RollcallError):
    """The pod was not asked, for a cause that is the cluster's."""


class _OvertakenError(Exception):
    """The pod has gone, or a handler with a later content has taken it over."""


class Wanted(NamedTuple):
    """One source's content, as the pod is to have it."""

    source: Source
    fingerprint: str
    keys: frozenset[str]
    """Those that the workload follows."""
    changed: Sequence[str]
    """The keys that are known to have new values. The change may only have removed some."""


@dataclass
class PodReload:
    api: Api
    pod: Pod
    how: Reload
    roll_id: str
    wanted: Mapping[str, Wanted]
    """By label."""

    def __post_init__(self) -> None:
        self._place = (self.pod.object["metadata"]["namespace"], self.pod.name)
        self._text = self.pod.annotations.get(reload_note.ANNOTATION)
        self._has_annotations = "annotations" in self.pod.object["metadata"]

    def run(self) -> Note | None:
        """None if it has gone, or another handler has it. Raises BlockedError."""
        self._deadline = time.monotonic() + POD_SECONDS
        before = reload_note.note_of(self.pod)
        contents = {label: one.fingerprint for label, one in self.wanted.items()}
        is_own = before is not None and before.roll == self.roll_id
        note = Note(
            roll=self.roll_id,
            state="begun",
            at=_now(),
            contents=(before.contents if before else {}) | contents,
            is_second=bool(before and is_own and (before.state == "unchecked" or before.is_second)),
        )
        if not self._write(note):
            return None
        try:
            is_checked = note.is_second or self._refresh(note)
            cause, blame = self._tell()
        except _OvertakenError:
            return None
        except ApiError as error:
            self._release(before if is_own else None, note)
            raise BlockedError(_blocked(self.pod, error)) from None
        except BlockedError:
            self._release(None, note)
            raise
        except TimeoutError:
            cause, blame = f"no answer to its reload in {POD_SECONDS}s", BY_UNKNOWN
        if cause:
            note = replace(note, state="failed", cause=f"pod {self.pod.name}: {cause}", blame=blame)
        else:
            note = replace(note, state="done" if is_checked else "unchecked")
        return note if self._write(replace(note, at=_now())) else None

    def _release(self, before: Note | None, note: Note) -> None:
        """So that the next try need not take it for one that another handler is working on."""
        self._write(before or replace(note, at=0))

    def _write(self, note: Note) -> bool:
        """False if the pod has gone, or another handler has written its own note."""
        path = jsonpatch.pointer("/metadata/annotations", reload_note.ANNOTATION)
        text = reload_note.text_of(note)
        patch: list[Json] = [jsonpatch.test("/metadata/uid", self.pod.object["metadata"]["uid"])]
        if not self._has_annotations:
            patch.append(jsonpatch.test("/metadata/annotations", None))
            patch.append({"op": "add", "path": "/metadata/annotations", "value": {}})
        patch += [jsonpatch.test(path, self._text), {"op": "add", "path": path, "value": text}]
        try:
            self.api.patch(kinds.PODS, *self._place, patch)
        except ApiError as error:
            if error.status in (404, 409, 422):
                return False
            raise BlockedError(_blocked(self.pod, error)) from None
        self._text, self._has_annotations = text, True
        return True

    def _refresh(self, note: Note) -> bool:
        """Waits for the new files. False if there is no telling whether they have come."""
        began, pause = time.monotonic(), _USUAL_REFRESH
        while not self.how.url:
            time.sleep(pause)
            checks = [self._has_files(one) for one in self.wanted.values()]
            if all(checks):
                return True
            if False not in checks:
                break
            if time.monotonic() > began + _CHECK_SECONDS:
                raise BlockedError(f"the files in pod {self.pod.name} do not have the new content")
            # The kubelet may have refreshed them before it had heard of the change itself.
            pause *= 2
            if not self._write(replace(note, at=_now())):
                raise _OvertakenError
        time.sleep(max(began + _UNCHECKED_REFRESH - time.monotonic(), 0))
        return False

    def _has_files(self, wanted: Wanted) -> bool | None:
        """None if they cannot be read."""
        data = wanted.source.data
        for mount in self._mounts_to_check(wanted):
            files = mount.files(data.keys() & wanted.keys)
            if len(files) > _MOST_FILES or not (mount.is_alone or wanted.changed):
                return None
            # Text that has moved to the next file shows only if a changed one is read once more.
            changed = [path for path, key in files.items() if key in wanted.changed]
            paths = [*files, *(changed[:1] if len(changed) > 1 else ())]
            expected = b"".join(data[files[path]] for path in paths)
            read = self._read(mount, ["cat", *paths], len(expected)) if paths else b""
            if read != expected:
                return None if read is None else False
            if mount.is_alone:
                if (listed := self._read(mount, ["ls", "-1A", mount.folder], 2**20)) is None:
                    return None
                names = listed.decode(errors="replace").splitlines()
                if {n for n in names if not n.startswith("..")} - data.keys() - mount.covered:
                    return False
        return True

    def _mounts(self, wanted: Wanted) -> list[Mount]:
        return list(mounts_of(self.pod.object["spec"], wanted.source.ref))

    def _own_mounts(self, wanted: Wanted) -> list[Mount]:
        return of_container(self._mounts(wanted), self.how.container)

    def _mounts_to_check(self, wanted: Wanted) -> list[Mount]:
        """A volume that names its keys may lack the one that has changed."""
        own = self._own_mounts(wanted)
        is_enough = self.how.command or not all(mount.items for mount in own)
        return own if is_enough else self._mounts(wanted)

    def _read(self, mount: Mount, command: Sequence[str], size: int) -> bytes | None:
        """None if the image has no such program."""
        try:
            ran = pod_exec.run(
                self.api, self._place, mount.container, command, self._deadline, size + 1
            )
        except TimeoutError:
            raise BlockedError(f"the files in pod {self.pod.name} cannot be read in time") from None
        return None if ran.exit_code in _CANNOT_RUN else ran.output + b"?" * bool(ran.exit_code)

    def _tell(self) -> tuple[str, str]:
        """Why the reload failed and whose doing that is, or nothing."""
        if self.how.url:
            return self._post(*self.how.url)
        firsts = (
            mount.container for one in self.wanted.values() for mount in self._own_mounts(one)
        )
        for container in dict.fromkeys([self.how.container] if self.how.container else firsts):
            if not self.how.command:
                break
            ran = pod_exec.run(self.api, self._place, container, self.how.command, self._deadline)
            if ran.exit_code in _CANNOT_RUN:
                return f"its reload command cannot be run in container {container}", BY_UNKNOWN
            if ran.exit_code:
                cause = f"its reload command ended with exit code {ran.exit_code}"
                return f"{cause} in container {container}", BY_CONTENT
        return "", ""

    def _post(self, port: int, path: str) -> tuple[str, str]:
        url = f"{kinds.PODS.path(*self._place)}:{port}/proxy{path}"
        try:
            self.api.request("POST", url, accept="*/*", most_bytes=_MOST_ANSWER_BYTES)
        except TooLargeError:
            pass
        except ApiError as error:
            if not error.status and time.monotonic() >= self._deadline:
                raise TimeoutError from None
            # The API server's own refusals come as a Status, which has a reason.
            if not error.status or values.reason(error.reason):
                raise
            return f"its reload URL answered {error.status}", BY_CONTENT
        return "", ""


def _blocked(pod: Pod, error: ApiError) -> str:
    if error.status == 403:
        return (
            f"Rollcall may not reload pod {pod.name}; the chart's rollcall.allowReload grants that"
        )
    said = f"the API server answered {error.status}" if error.status else "no answer came"
    return f"pod {pod.name} cannot be reached to reload it: {said}"


def _now() -> float:
    return round(time.time(), 3)
