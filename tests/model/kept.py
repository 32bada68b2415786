"""History and undo in the models: the real code with no threads, and the server's part."""

import functools

from msgspec import json

from core.base.errors import RollcallError
from core.kube.api import ApiError
from core.model import history, managers
from handler.apply.stores import Stores
from handler.apply.undo import Undoer
from handler.report import kube_events
from tests.support import manifests

CONTENTS = "kept contents"
"""They are kept apart from the revisions of workloads, which the controllers go through."""
_CONFLICT = ApiError(409, "conflict", "AlreadyExists")


class _InTurn(Stores):
    def __init__(self, api, settings):
        super().__init__(api, settings)
        self._api, self.now = api, api.time

    def _shared(self, what, namespace, work):
        try:
            return work()
        except RollcallError:
            return None


def undoer(api, settings):
    return Undoer(_InTurn(api, settings), functools.partial(kube_events.create_for_news, api))


def answer(server, method, plural, name, query, body):
    """None for a request that has nothing to do with either."""
    contents = server.objects[CONTENTS]
    label, _, uid = (query or {}).get("labelSelector", "").partition("=")
    if label == history.LABEL:
        own = [one for one in contents.values() if one["metadata"]["labels"][label] == uid]
        return {"metadata": {}, "items": own}
    if method == "POST" and plural in ("controllerrevisions", "events"):
        objects = server.objects["events"] if plural == "events" else contents
        return _CONFLICT if body["metadata"]["name"] in objects else _put(objects, body)
    if method == "PATCH" and plural == "configmaps" and (found := server.get(plural, name)):
        if not _is_for(found, body):
            return _CONFLICT
        server.put(plural, patched := manifests.merged(found, body), by=managers.UNDO)
        return patched
    if plural != "controllerrevisions" or not (found := contents.get(name)):
        return None
    if method == "PATCH":
        patched = manifests.merged(found, body)
        return _put(contents, patched) if _is_for(found, body) else _CONFLICT
    return contents.pop(name) if method == "DELETE" else found


def _is_for(found, patch):
    version = found["metadata"]["resourceVersion"]
    return patch["metadata"].get("resourceVersion", version) == version


def _put(objects, body):
    new = json.decode(json.encode(body))
    metadata = new["metadata"]
    version = int(metadata.get("resourceVersion", 0)) + 1
    metadata |= {"uid": metadata["name"], "resourceVersion": str(version)}
    objects[metadata["name"]] = new
    return new
