"""Contents for a `kubernetes.io/tls` Secret."""

from datetime import UTC, datetime, timedelta

import trustme

AUTHORITY = trustme.CA()
DAY = timedelta(days=1)


def issued(until=30 * DAY, since=-DAY):
    """Valid for that span from now."""
    now = datetime.now(UTC)
    leaf = AUTHORITY.issue_cert("localhost", not_before=now + since, not_after=now + until)
    chain = leaf.cert_chain_pems[0].bytes() + AUTHORITY.cert_pem.bytes()
    return {"tls.crt": chain.decode(), "tls.key": leaf.private_key_pem.bytes().decode()}
