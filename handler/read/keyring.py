"""The handler's copy of the key, which makes Secrets' digests and checks seals and signatures.

The Secret that holds it can be replaced or deleted at any time, and the handler does not watch it.
So each use says how old a copy it accepts, and an unknown key id leads to another read. The last
few keys are kept, so that a record made just before a replacement can still be compared.
"""

import base64
import math
import secrets
import threading
import time

from core.base.errors import RollcallError
from core.kube.api import Api, ApiError
from core.kube.kinds import Json
from core.model import key_secret
from core.model.digests import Key
from core.model.record import Record, is_sealed
from handler.read.snapshot import Keys

NAME = key_secret.NAME
_KEY_BYTES = 32
_FRESH_SECONDS = 5
_RETRY_SECONDS = 300
# A seal made with a key that has been replaced is one that no younger handler can check.
_SEAL_FRESH_SECONDS = 60
_MOST_KEYS = 4
# The exporter may sign with a replaced key for another minute, and a Broker may delay the event.
_SIGNER_SECONDS = 180
# Anyone can name an unknown key, so this bounds the reads that strangers can cause.
_SIGNER_READ_INTERVAL = 0.5


class Keyring:
    def __init__(self, api: Api, namespace: str = "") -> None:
        self._api = api
        self._namespace = namespace or api.own_namespace
        self._lock = threading.Lock()
        self._keys = Keys()
        self._read_at = self._failed_at = -math.inf
        self._signers: dict[str, tuple[Key, float]] = {}
        """By id, the keys that may sign, each with the time at which that ends."""
        self._signer_lock = threading.Lock()
        self._signer_read_at = -math.inf
        self._signer_error: RollcallError | None = None

    def for_secrets(self, wanted: set[str], create: bool) -> Keys:
        """`wanted` is the key ids that the entries to be compared were made with."""
        with self._lock:
            fresh = time.monotonic() - self._read_at < _FRESH_SECONDS
            if fresh and wanted <= {key.id for key in self._keys.known}:
                return self._keys
            # A dry run before there is a key needs one to compute with, but must not store it.
            return self._read(create) or Keys(
                Key(secrets.token_bytes(_KEY_BYTES)), self._keys.known
            )

    def for_seals(self, create: bool) -> Keys:
        """Never fails: a workload that follows no Secret must not depend on the key."""
        with self._lock:
            now = time.monotonic()
            if now - self._read_at > _SEAL_FRESH_SECONDS and now - self._failed_at > _RETRY_SECONDS:
                try:
                    self._read(create)
                except RollcallError as error:
                    if not _is_temporary(error):
                        self._failed_at = time.monotonic()
            return self._keys

    def has_sealed(self, offered: Record) -> bool:
        """Raises if the key cannot be read just now, since a wrong no would cost a roll."""
        with self._lock:
            if not any(is_sealed(offered, key) for key in self._keys.known):
                try:
                    self._read(create=False)
                except RollcallError as error:
                    if _is_temporary(error):
                        raise
            return any(is_sealed(offered, key) for key in self._keys.known)

    def for_signature(self, key_id: str) -> Key | None:
        """The key with that id, if the Secret holds it or did a moment ago.

        Callers with an unknown id wait for the next read and share it, so a flood of false ids
        cannot make a true one fail. Raises if the key cannot be read just now.
        """
        asked_at = time.monotonic()
        if key := self._signer(key_id):
            return key
        with self._signer_lock:
            if self._signer_read_at < asked_at and not self._signer(key_id):
                time.sleep(max(0, self._signer_read_at + _SIGNER_READ_INTERVAL - time.monotonic()))
                self._signer_read_at, self._signer_error = time.monotonic(), None
                try:
                    with self._lock:
                        self._read(create=False)
                except RollcallError as error:
                    self._signer_error = error if _is_temporary(error) else None
            key = self._signer(key_id)
            if key is None and self._signer_error:
                raise RollcallError(str(self._signer_error))
            return key

    def _signer(self, key_id: str) -> Key | None:
        key, until = self._signers.get(key_id, (None, -math.inf))
        return key if time.monotonic() < until else None

    def _read(self, create: bool) -> Keys | None:
        try:
            found = self._get() or (self._create() if create else None)
        except ApiError as error:
            where = f"{self._namespace}/{key_secret.NAME}"
            raise RollcallError(f"cannot get the key Secret {where}: {error}") from error
        if found is None:
            return None
        key = key_secret.key_in(found)
        self._keys = Keys(key, tuple(dict.fromkeys((key, *self._keys.known)))[:_MOST_KEYS])
        self._read_at = time.monotonic()
        signers = {name: one for name, one in self._signers.items() if self._signer(name)}
        self._signers = signers | {key.id: (key, self._read_at + _SIGNER_SECONDS)}
        return self._keys

    def _get(self) -> Json | None:
        return self._api.get(key_secret.RESOURCE, self._namespace, key_secret.NAME)

    def _create(self) -> Json | None:
        labels = {"app.kubernetes.io/managed-by": "rollcall"}
        body = {
            "metadata": {"name": key_secret.NAME, "labels": labels},
            "data": {"key": base64.b64encode(secrets.token_bytes(_KEY_BYTES)).decode()},
        }
        try:
            return self._api.create(key_secret.RESOURCE, self._namespace, body)
        except ApiError as error:
            winner = self._get() if error.status == 409 else None
            if winner is None:
                raise
            return winner


def _is_temporary(error: RollcallError) -> bool:
    return isinstance(error.__cause__, ApiError) and not error.__cause__.unavailable
