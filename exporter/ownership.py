"""Makes the exporter's Deployment own what Rollcall creates, so that an uninstall removes it.

The key Secret gets no owner: a later install needs it to read the records.
"""

from core.base.logs import log
from core.config.settings import Settings
from core.kube import kinds
from core.kube.api import Api, ApiError
from core.kube.kinds import Json, Resource
from core.pacing import cap
from exporter import lease, meta_info

_ATTEMPTS = 3


def claim(api: Api, settings: Settings) -> None:
    """Leases that will be needed are made here, since whoever makes them later sets no owner."""
    if not (name := meta_info.deployment_name()):
        return
    objects = [(kinds.LEASES, lease.DRY_RUN_NAME, settings.enable_ha and settings.dry_run)]
    if not settings.dry_run:  # else these may be another installation's, or Reloader's
        counts_rollouts = settings.max_concurrent_rollouts or settings.max_failed_rollouts
        objects += [
            (kinds.SOURCES[kinds.CONFIGMAP], meta_info.NAME, False),
            (kinds.LEASES, lease.NAME, settings.enable_ha),
            (kinds.LEASES, cap.LEASE, bool(counts_rollouts)),
        ]
    try:
        if deployment := api.get(kinds.DEPLOYMENT, api.own_namespace, name):
            owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
            owner["uid"] = deployment["metadata"]["uid"]
            for resource, owned, create in objects:
                _add_owner(api, owner, resource, owned, create)
    except ApiError as error:
        log.warning("an uninstall may leave a Lease or %s behind: %s", meta_info.NAME, error)


def _add_owner(api: Api, owner: Json, resource: Resource, name: str, create: bool) -> None:
    for attempts_left in reversed(range(_ATTEMPTS)):
        found = api.get(resource, api.own_namespace, name)
        owners = kinds.objects_in(found, "metadata", "ownerReferences")
        if not (found or create) or any(one.get("uid") == owner["uid"] for one in owners):
            return
        body = found or {"metadata": {"name": name}}
        body["metadata"]["ownerReferences"] = [*owners, owner]
        try:
            (api.replace if found else api.create)(resource, api.own_namespace, body)
        except ApiError as error:
            if error.status != 409 or not attempts_left:
                raise
        else:
            return
