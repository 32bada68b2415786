"""The keys and certificates of one local control plane."""

from pathlib import Path

from core.base.errors import RollcallError
from rollcall.local.process import LOOPBACK


def write_credentials(directory: Path) -> None:
    """Write ca.crt, a loopback server's server.crt and server.key, and accounts.key for tokens."""
    try:
        import trustme
    except ImportError as error:
        raise RollcallError(
            "the local control plane needs trustme, of Rollcall's demo extra "
            "(in a checkout: pip install '.[demo]')"
        ) from error

    authority = trustme.CA()
    server = authority.issue_cert("localhost", LOOPBACK)
    authority.cert_pem.write_to_path(directory / "ca.crt")
    server.cert_chain_pems[0].write_to_path(directory / "server.crt")
    server.private_key_pem.write_to_path(directory / "server.key")
    trustme.CA().private_key_pem.write_to_path(directory / "accounts.key")
