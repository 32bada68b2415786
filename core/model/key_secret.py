"""The Secret `rollcall-key`, which the handler makes and both programs read."""

import base64

from core.base.errors import RollcallError
from core.kube import kinds
from core.kube.kinds import Json, dig
from core.model.digests import Key

NAME = "rollcall-key"
RESOURCE = kinds.SOURCES[kinds.SECRET]
_FEWEST_BYTES = 16


def key_in(secret: Json) -> Key:
    key = Key(base64.b64decode(dig(secret, "data", "key") or ""))
    if len(key.secret) < _FEWEST_BYTES:
        where = f"the key Secret {dig(secret, 'metadata', 'namespace')}/{NAME}"
        raise RollcallError(f"{where} needs an entry `key` of {_FEWEST_BYTES} bytes or more")
    return key
