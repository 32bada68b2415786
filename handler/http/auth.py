"""--audience: checks the sender's OIDC token with a TokenReview. Knative Serving does not."""

import hashlib
import threading
import time

from core.base.errors import RollcallError, quoted
from core.config.settings import Settings
from core.kube import kinds
from core.kube.api import Api
from core.kube.kinds import dig
from handler.http.parsing import RefusedError

_TRUST_SECONDS = 30
_MOST_TOKENS = 256


class Gate:
    def __init__(self, api: Api, settings: Settings) -> None:
        if not settings.allowed_senders:
            raise RollcallError(
                "--audience needs --allowed-senders, since any service account can get a token "
                "for any audience"
            )
        self._api, self._settings = api, settings
        self._lock = threading.Lock()
        self._reviewed: dict[bytes, tuple[float, str]] = {}

    def admit(self, authorization: str) -> None:
        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise RefusedError(401, "a bearer token is required")
        sender = self._sender(token.strip())
        allowed = self._settings.allowed_senders
        if not any(sender.startswith(a[:-1]) if a.endswith("*") else sender == a for a in allowed):
            raise RefusedError(403, f"{quoted(sender, 200)} is not in --allowed-senders")

    def _sender(self, token: str) -> str:
        known_as = hashlib.sha256(token.encode(errors="replace")).digest()
        expires, sender = self._reviewed.get(known_as, (0.0, ""))
        if time.monotonic() < expires:
            return sender
        audience = self._settings.audience
        asked = {"spec": {"token": token, "audiences": [audience]}}
        status = self._api.create(kinds.TOKEN_REVIEWS, "", asked).get("status") or {}
        # An authenticator that knows nothing of audiences says yes and leaves ours out.
        if not status.get("authenticated") or audience not in (status.get("audiences") or ()):
            raise RefusedError(401, f"the token is not valid for the audience {quoted(audience)}")
        sender = str(dig(status, "user", "username"))
        with self._lock:
            if len(self._reviewed) >= _MOST_TOKENS:
                self._reviewed.clear()
            self._reviewed[known_as] = (time.monotonic() + _TRUST_SECONDS, sender)
        return sender
