import json
import threading
from contextlib import suppress

import urllib3

from rollcall.local.controlplane import ApiError


class Watch:
    """Calls `seen(object)` from a thread with every version of one kind in one namespace.

    After a restart of the API server it may have to list again, and skip versions in between.
    """

    def __init__(self, cluster, kind, namespace, seen):
        self._cluster = cluster
        self._path = cluster.path(kind, "", namespace)
        self._seen = seen
        self._closed = threading.Event()
        self._response = None
        self._list()
        threading.Thread(target=self._run, daemon=True).start()

    def close(self):
        self._closed.set()
        if self._response:
            with suppress(ValueError, RuntimeError, OSError):  # it has already ended
                self._response.shutdown()

    def _list(self):
        listed = self._cluster.request("GET", self._path)
        for item in listed["items"]:
            self._seen(item)
        self._version = listed["metadata"]["resourceVersion"]

    def _run(self):
        while not self._closed.is_set():
            try:
                self._follow()
            except (urllib3.exceptions.HTTPError, ApiError, OSError, ValueError):
                self._closed.wait(0.1)

    def _follow(self):
        if not self._version:
            self._list()
        url = f"{self._cluster.url}{self._path}?watch=true&resourceVersion={self._version}"
        response = self._cluster.http.request("GET", url, preload_content=False, timeout=None)
        self._response = response
        with response:
            if response.status != 200 or self._closed.is_set():
                raise ApiError(url, response.status, "")
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    self._version = None
                    return
                self._version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "DELETED":
                    self._seen(event["object"])
