"""TLS settings that trust the servers which Go's client would."""

import ssl
import tempfile
from pathlib import Path


def trusting(authority: bytes) -> ssl.SSLContext:
    """Trusts the certificates in that PEM text, or the system's if it is empty."""
    # OpenSSL wants ASCII, and bundles often have comments that are not.
    tls = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
    # Python 3.13's strict mode refuses the authorities of many older clusters; kubectl does not.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Go trusts any certificate that it is given, such as an intermediate CA with no root.
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return tls


def identify(tls: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    # Python loads a key only from a file. This one goes as soon as OpenSSL has read it.
    with tempfile.TemporaryDirectory() as scratch:
        pair = Path(scratch, "pair.pem")
        pair.write_bytes(certificate + b"\n" + key)
        # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
        tls.load_cert_chain(pair, password="")
