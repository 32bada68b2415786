"""What the certificate in a `kubernetes.io/tls` Secret says of itself."""

import re
from typing import NamedTuple

from core.model.sources import Source

CERTIFICATE, KEY = "tls.crt", "tls.key"
_BEGIN = b"-----BEGIN CERTIFICATE-----"
# Servers take a marker only at the start of a line, and with nothing after it.
_MARKER = re.compile(
    rb"^(?:\xef\xbb\xbf)?-----(?:BEGIN|END) CERTIFICATE-----[ \t\r]*$", re.MULTILINE
)
_LATEST = 2**35


class Leaf(NamedTuple):
    not_before: float
    not_after: float
    public_key: object


def leaf_of(source: Source) -> Leaf | None:
    """The first certificate. None unless the whole chain can be read, as a server needs it to."""
    chain = source.data.get(CERTIFICATE, b"") if source.is_tls else b""
    if _BEGIN not in chain:
        return None
    # Most events concern no certificate, and this import would slow every cold start.
    from cryptography import exceptions, x509

    try:
        found = x509.load_pem_x509_certificates(chain)
        times = (found[0].not_valid_before_utc, found[0].not_valid_after_utc)
        not_before, not_after = (min(max(one.timestamp(), 1), _LATEST) for one in times)
    except (ValueError, x509.InvalidVersion):
        return None
    try:
        public_key: object = found[0].public_key()
    except (ValueError, exceptions.UnsupportedAlgorithm):
        public_key = None
    # The parser passes over a last certificate that has been cut short, and over lost line breaks.
    are_all_parsed = len(found) == chain.count(_BEGIN)
    has_line_breaks = len(_MARKER.findall(chain)) == 2 * len(found)
    return Leaf(not_before, not_after, public_key) if are_all_parsed and has_line_breaks else None


def has_other_key(source: Source, leaf: Leaf) -> bool:
    """A key that cannot be read, such as an encrypted one, is given the benefit of the doubt."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        # Only its public half is used, and checking a long RSA key takes seconds.
        key = load_pem_private_key(
            source.data.get(KEY, b""), None, unsafe_skip_rsa_key_validation=True
        )
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return False
    return leaf.public_key is not None and key.public_key() != leaf.public_key
