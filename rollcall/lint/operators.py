"""Custom resources from which an operator makes a Secret, and which annotations it passes on."""

from typing import NamedTuple

from core.kube.kinds import Json, dig
from rollcall.lint.documents import Path


class MadeSecret(NamedTuple):
    name: str
    annotations: Path
    """Where the object has the annotations that the Secret gets."""


def made_secret(found: Json) -> MadeSecret | None:
    name = dig(found, "metadata", "name")
    match group_of(found.get("apiVersion")), found.get("kind"):
        case "cert-manager.io", "Certificate":
            name, holder = dig(found, "spec", "secretName"), "spec.secretTemplate"
        case "bitnami.com", "SealedSecret":
            holder = "spec.template.metadata"
        case "external-secrets.io", "ExternalSecret":
            name = dig(found, "spec", "target", "name") or name
            has_template = dig(found, "spec", "target", "template") is not None
            holder = "spec.target.template.metadata" if has_template else "metadata"
        case _:
            return None
    return MadeSecret(name if isinstance(name, str) else "", (*holder.split("."), "annotations"))


def group_of(api_version: object) -> str:
    return api_version.rpartition("/")[0] if isinstance(api_version, str) else ""
