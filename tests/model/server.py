"""An in-memory stand-in for the API server, with one namespace, and a client that can be paused."""

from collections import defaultdict

from msgspec import json

from core.base import values
from core.kube.api import FIELD_MANAGER, Api, ApiError
from core.model import managers
from core.model.record import ANNOTATION
from core.model.sources import UNDONE
from tests.model import kept
from tests.support import manifests

NAMESPACE = "shop"


def copied(found):
    return json.decode(json.encode(found))


class Server:
    def __init__(self, clock, on_write):
        self.version = 0
        self.log = defaultdict(list)
        """By plural: (name, object or None, resourceVersion), for watches."""
        self.objects = defaultdict(dict)
        self.refused = set()
        """The names of the workloads whose patches admission refuses."""
        self.stamped = set()
        """Of those in whose pod templates admission puts `stamp` when Rollcall patches them."""
        self.stamp = ""
        self._clock, self._on_write = clock, on_write
        self.objects["namespaces"][NAMESPACE] = {
            "metadata": {"name": NAMESPACE, "resourceVersion": "0"}
        }

    def get(self, plural, name):
        return copied(self.objects[plural].get(name))

    def items(self, plural):
        return list(self.objects[plural].values())

    def put(self, plural, new, by="user"):
        metadata = new["metadata"]
        old = self.objects[plural].get(metadata["name"])
        if not metadata.get("annotations"):
            metadata.pop("annotations", None)
        if new == old:
            return
        self.version += 1
        metadata |= {"namespace": NAMESPACE, "resourceVersion": str(self.version)}
        if old is None:
            metadata["uid"] = f"{self.version:08}-uid"
            metadata["creationTimestamp"] = values.rfc3339(self._clock())
        if "data" in new and new["data"] != (old and old["data"]):
            time = values.rfc3339(self._clock()) if old else metadata["creationTimestamp"]
            entry = {"manager": by, "operation": "Update", "time": time}
            fields = {"f:data": {"f:key": {}}}
            if by == managers.UNDO:
                fields["f:metadata"] = {"f:annotations": {f"f:{UNDONE}": {}}}
            metadata["managedFields"] = [entry | {"fieldsV1": fields}]
        if "spec" in new:
            is_edited = not old or _counted(plural, old) != _counted(plural, new)
            metadata["generation"] = (old["metadata"]["generation"] if old else 0) + is_edited
        if old and record_of(old) != record_of(new):
            fields = {"f:metadata": {"f:annotations": {f"f:{ANNOTATION}": {}}}}
            entry = {"manager": FIELD_MANAGER if by == "rollcall" else by, "fieldsV1": fields}
            metadata["managedFields"] = [entry] if record_of(new) else []
        self.objects[plural][metadata["name"]] = new
        self.log[plural].append((metadata["name"], new, str(self.version)))
        self._on_write(plural, old, new, by)

    def delete(self, plural, name, by="user"):
        if old := self.objects[plural].pop(name, None):
            self.version += 1
            self.log[plural].append((name, None, str(self.version)))
            self._on_write(plural, old, None, by)

    def answer(self, method, path, query, body):
        """The JSON for a request of Rollcall's, or the ApiError."""
        _, plural, name, *_ = [*path.partition("/namespaces/")[2].split("/"), "", ""]
        if not plural:
            return self.objects["namespaces"][NAMESPACE]
        if (answer := kept.answer(self, method, plural, name, query, body)) is not None:
            return answer
        if method in ("POST", "PUT"):
            return self._evict(name, body) if plural == "pods" else self._store(plural, body)
        if not name:
            return {"metadata": {}, "items": self._selected(plural, query)}
        if name not in self.objects[plural]:
            return ApiError(404, "not found")
        if method == "PATCH":
            return self._patch(plural, name, body, "dryRun" in query)
        return self.objects[plural][name]

    def _selected(self, plural, query):
        label, _, value = (query or {}).get("labelSelector", "").partition("=")
        listed = self.items(plural)
        return [one for one in listed if not label or one["metadata"]["labels"][label] == value]

    def _patch(self, plural, name, operations, is_dry_run):
        found = self.get(plural, name)
        if isinstance(operations, dict):
            found = manifests.merged(found, operations)
        elif not all(_apply(found, operation) for operation in copied(operations)):
            return ApiError(422, "the patch does not apply")
        if name in self.refused:
            return ApiError(403, "admission refuses it")
        if name in self.stamped:
            stamp = {"spec": {"template": {"metadata": {"annotations": {"stamp": self.stamp}}}}}
            found = manifests.merged(found, stamp)
        if not is_dry_run:
            self.put(plural, found, by="rollcall")
        return found

    def _store(self, plural, body):
        old = self.objects[plural].get(body["metadata"]["name"], {"metadata": {}})
        if old["metadata"].get("resourceVersion") != body["metadata"].get("resourceVersion"):
            return ApiError(409, "conflict")
        self.put(plural, copied(body), by="rollcall")
        return body

    def _evict(self, name, eviction):
        pod = self.objects["pods"].get(name)
        if not pod or pod["metadata"]["uid"] != eviction["deleteOptions"]["preconditions"]["uid"]:
            return ApiError(409, "conflict")
        self.delete("pods", name, by="rollcall")
        return {}


def record_of(found):
    return found["metadata"].get("annotations", {}).get(ANNOTATION)


def _counted(plural, found):
    """A Deployment's generation also counts changes of its annotations."""
    return found["spec"], plural == "deployments" and found["metadata"].get("annotations")


def _apply(document, operation):
    """One operation of RFC 6902. As in Kubernetes, a test for null passes on a missing member."""
    steps = operation["path"].split("/")[1:]
    *parents, last = (step.replace("~1", "/").replace("~0", "~") for step in steps)
    verb, value = operation["op"], operation.get("value")
    try:
        for step in parents:
            document = document[int(step) if isinstance(document, list) else step]
        if isinstance(document, list):
            last = len(document) if last == "-" else int(last)
        if verb == "test":
            return document.get(last) == value
        if verb in ("remove", "replace"):
            del document[last]
        if verb != "remove" and isinstance(document, list):
            document.insert(last, value)
        elif verb != "remove":
            document[last] = value
    except LookupError:
        return False
    return True


class Paused(BaseException):
    """Unwinds the handler, past every `except Exception`."""


class SteppedApi(Api):
    """Lets a handler make a few requests at a time, with no threads.

    To go on, the handler is run again from the start, and what it has asked before, the time
    included, is answered from a journal.
    """

    own_namespace = NAMESPACE

    def __init__(self, server, clock):
        self._server, self._clock = server, clock
        self._journal = []

    def rewind(self, requests, may_write):
        self._position, self._requests, self._may_write = 0, requests, may_write

    def time(self):
        return self._journaled(self._clock)

    def request(self, method, path, query=None, body=None, *_, **__):
        def ask():
            writes = method != "GET" and "dryRun" not in (query or ()) and "/leases" not in path
            writes = writes and "/controllerrevisions" not in path
            if self._requests <= 0 or (writes and not self._may_write):
                raise Paused
            self._requests -= 1
            answer = self._server.answer(method, path, query, body)
            return answer if isinstance(answer, ApiError) else json.encode(answer)

        if isinstance(answer := self._journaled(ask), ApiError):
            raise answer
        return answer

    def _journaled(self, ask):
        if self._position == len(self._journal):
            self._journal.append(ask())
        self._position += 1
        return self._journal[self._position - 1]
