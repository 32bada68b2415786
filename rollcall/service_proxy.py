"""Reaches the installed handler with only a kubeconfig, through the API server's service proxy."""

from collections.abc import Mapping
from dataclasses import dataclass

import urllib3

from core.base.errors import RollcallError
from core.cloudevents.sink import Message
from core.kube import kinds
from core.kube.api import Api, ApiError
from core.kube.kinds import Json, Resource, dig

REPORT = {"report": "true", "sealed": "true"}
"""The query that asks a handler for its report."""
_SERVICES = Resource("Service", "v1", "services")
_HANDLER = "app.kubernetes.io/component=handler"
# The API server takes Authorization for itself, and does not pass it on.
_RENAMED = {"Authorization": "Rollcall-Authorization"}
# The handler may have to start first.
_TIMEOUT = urllib3.Timeout(connect=5, read=120)


@dataclass(frozen=True)
class Target:
    namespace: str
    service: str
    headers: Mapping[str, str]

    def __str__(self) -> str:
        return f"{self.namespace}/{self.service}"


class ProxyApi(Api):
    def handler_in(self, home: str) -> Target:
        found = [
            Target(home, one["metadata"]["name"], {})
            for one in self.items(_SERVICES, home, {"labelSelector": _HANDLER})
            # Knative makes several for its own Service, and none of them is for people.
            if "serving.knative.dev/service" not in one["metadata"]["labels"]
        ] or [_through_activator(one) for one in self._knative_services(home)]
        if len(found) != 1:
            raise RollcallError(
                f"{home} has {len(found) or 'no'} Services with the label {_HANDLER}; pass --sink"
            )
        return found[0]

    def post(self, target: Target, message: Message) -> bytes:
        """Returns the handler's report."""
        path = f"{_SERVICES.path(target.namespace, target.service)}:http/proxy/"
        headers = {_RENAMED.get(name, name): value for name, value in message.headers.items()}
        headers |= target.headers
        try:
            return self._send("POST", path, REPORT, message.body, headers, _TIMEOUT).data
        except ApiError as error:
            hint = "; a handler with auth.enabled needs --token-file" * (error.status == 401)
            raise RollcallError(f"posting to the Service {target}, {error}{hint}") from None

    def _knative_services(self, home: str) -> list[Json]:
        try:
            return list(self.items(kinds.KNATIVE_SERVICE, home, {"labelSelector": _HANDLER}))
        except ApiError as error:
            if not self.is_absent(kinds.KNATIVE_SERVICE, error):
                raise
            return []


def _through_activator(service: Json) -> Target:
    """The proxy only goes to pods in a Service's own namespace, and at zero there are none.

    Knative's activator is always there, and starts the Revision that these headers name.
    """
    home, name = service["metadata"]["namespace"], service["metadata"]["name"]
    revision = dig(service, "status", "latestReadyRevisionName")
    if not revision:
        raise RollcallError(f"the Knative Service {home}/{name} has no Revision that is ready")
    headers = {"Knative-Serving-Namespace": home, "Knative-Serving-Revision": revision}
    return Target("knative-serving", "activator-service", headers)
