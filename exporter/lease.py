"""--enable-ha: which exporter sends. The others watch too, so a failover loses no evidence.

There is no fencing. Two leaders for a moment only send duplicates, which roll nothing twice.
The `kubernetes` package has an election too, but would add 17 MB to the exporter's 35.
"""

import math
import os
import socket
import threading
import time
import uuid
from datetime import UTC, datetime

from core.base.logs import fields, log
from core.kube import kinds
from core.kube.api import Api, ApiError
from core.kube.kinds import Json

NAME = "rollcall-exporter"
# A shadow run must not take the Lease from the installation that does the work.
DRY_RUN_NAME = f"{NAME}-dry-run"


class Election(threading.Thread):
    def __init__(self, api: Api, duration: float, name: str = NAME) -> None:
        super().__init__(name="election", daemon=True)
        self._lease_name, self._duration = name, math.ceil(duration)
        # client-go's proportions: 15 s, 10 s and 2 s.
        self._renew_deadline, self._retry = duration * 2 / 3, duration * 2 / 15
        # A renewal must not queue behind lists, and one that hangs must leave time for another.
        self._api = api.hurried(self._renew_deadline / 2)
        self._identity = f"{os.environ.get('POD_NAME') or socket.gethostname()}_{uuid.uuid4()}"
        self._leads_until = float("-inf")
        self._observed: Json | None = None
        self._observed_at = 0.0
        self._resigning = threading.Event()

    def is_leader(self) -> bool:
        return time.monotonic() < self._leads_until

    def run(self) -> None:
        led, last_error = False, ""
        while not self._resigning.is_set():
            try:
                self._campaign()
                last_error = ""
            except ApiError as error:
                if error.status != 409 and str(error) != last_error:
                    log.warning("cannot take part in the election: %s", error)
                last_error = str(error)
            if led != (led := self.is_leader()):
                role = "became the leader" if led else "is no longer the leader"
                log.info("this exporter %s", role, extra=fields(identity=self._identity))
            self._resigning.wait(self._retry)
        self._release()

    def resign(self) -> None:
        self._resigning.set()
        if self.is_alive():
            self.join(self._renew_deadline / 2)

    def _campaign(self) -> None:
        started, namespace = time.monotonic(), self._api.own_namespace
        lease = self._api.get(kinds.LEASES, namespace, self._lease_name)
        spec = (lease or {}).get("spec") or {}
        # Clocks differ between machines, so only how long it has looked the same to us counts.
        if spec != self._observed:
            self._observed, self._observed_at = spec, time.monotonic()
        holder = spec.get("holderIdentity")
        if holder and holder != self._identity:
            self._leads_until = float("-inf")
            if time.monotonic() - self._observed_at < spec.get("leaseDurationSeconds", 0):
                return
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim = spec | {"renewTime": now, "leaseDurationSeconds": self._duration}
        if holder != self._identity:
            transitions = spec.get("leaseTransitions", 0) + bool(lease)
            claim |= {"holderIdentity": self._identity, "acquireTime": now}
            claim |= {"leaseTransitions": transitions}
        write = self._api.replace if lease else self._api.create
        write(
            kinds.LEASES,
            namespace,
            (lease or {"metadata": {"name": self._lease_name}}) | {"spec": claim},
        )
        self._leads_until = started + self._renew_deadline

    def _release(self) -> None:
        self._leads_until, namespace = float("-inf"), self._api.own_namespace
        for _ in range(3):
            try:
                lease = self._api.get(kinds.LEASES, namespace, self._lease_name)
                if lease and kinds.dig(lease, "spec", "holderIdentity") == self._identity:
                    lease["spec"] |= {"holderIdentity": "", "leaseDurationSeconds": 1}
                    self._api.replace(kinds.LEASES, namespace, lease)
            except ApiError as error:
                if error.status == 409:
                    continue
                log.warning("the Lease was not released, and has to expire: %s", error)
            return
