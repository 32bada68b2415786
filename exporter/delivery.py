"""Notes in the meta-info ConfigMap that events are not delivered, so that `status` can say so.

When a NetworkPolicy keeps the exporter from the handler, every pod is healthy and nothing restarts.
Only the exporter knows why, and it can still reach the API server. It writes an annotation, since a
change of the ConfigMap's data would be an event itself.
"""

import math
import os
import time

from core.base import values
from core.base.errors import RollcallError
from core.base.logs import log
from core.cloudevents.events import Answer
from core.config.settings import Settings
from core.kube import kinds
from core.kube.api import Api
from core.kube.kinds import Json, strings_in
from exporter import meta_info

UNDELIVERED = "rollcall/undelivered"
_CONFIG_MAPS = kinds.SOURCES[kinds.CONFIGMAP]
_LONGEST = 300
_REQUEST_SECONDS = 2
# Another replica writes the whole ConfigMap when it starts, and so drops the note.
_RECHECK_SECONDS = 30


class Delivery:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._namespace = (
            api.hurried(_REQUEST_SECONDS),
            os.environ.get("RELOADER_NAMESPACE", ""),
        )
        # In a dry run, the ConfigMap may be Reloader's.
        self._is_ours = bool(self._namespace) and not settings.dry_run
        self._problem = ""
        self._published: str | None = None
        self._recheck_at = math.inf

    def note(self, answer: Answer) -> None:
        """An answer with a status may be about one workload, so it proves nothing either way."""
        if answer.accepted:
            self._problem = ""
        elif not answer.status and not self._problem:
            # The sink's own words may name another tenant's workload.
            cause = answer.cause.partition(":")[0] if answer.body else answer.cause
            self._problem = f"since {values.rfc3339(time.time())} ({cause})"

    def publish(self, is_leader: bool) -> None:
        """Call it every second or so. It makes no request while events are delivered."""
        problem = self._problem
        if not (is_leader and self._is_ours):
            self._published = None
        elif problem != self._published or time.monotonic() > self._recheck_at:
            self._published, self._recheck_at = problem, time.monotonic() + _RECHECK_SECONDS
            try:
                self._write(problem)
            except RollcallError as error:
                log.warning("the ConfigMap %s was not written: %s", meta_info.NAME, error)
            else:
                self._recheck_at = self._recheck_at if problem else math.inf

    def _write(self, problem: str) -> None:
        found = self._api.get(_CONFIG_MAPS, self._namespace, meta_info.NAME)
        annotations = strings_in(found, "metadata", "annotations")
        if found and annotations.pop(UNDELIVERED, "") != problem:
            note = {UNDELIVERED: problem} if problem else {}
            found["metadata"]["annotations"] = annotations | note
            self._api.replace(_CONFIG_MAPS, self._namespace, found)


def problem_in(published: Json) -> str:
    """What to tell the user, given the meta-info ConfigMap. Empty while events are delivered."""
    since = strings_in(published, "metadata", "annotations").get(UNDELIVERED, "")[:_LONGEST]
    return since and (
        f"the exporter's events are not delivered {since}, so nothing restarts. Check the "
        f"handler's pods, and the NetworkPolicies in {published['metadata']['namespace']}"
    )
