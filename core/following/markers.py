"""Markers: what a roll writes in the pod template."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from core.base import values
from core.base.hashes import short_hash
from core.kube.kinds import Json, copy_of, objects_in, strings_in

RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
_MOST_SALTS = 20
_MOST_SKEW_SECONDS = 3600


@dataclass(frozen=True)
class Marker:
    name: str
    value: str
    hash: str
    """The part of the value that depends on the content."""
    container: int | None = None
    """A variable of this container. None: an annotation."""
    removes: bool = False
    """Take the variable away if it is there, instead of setting it."""

    def is_in(self, template: Json) -> bool:
        """Whether the pods of this template were already started for this content."""
        if self.container is None:
            current = strings_in(template, "metadata", "annotations").get(self.name)
        else:
            current = (self._variable(template) or {}).get("value")
        return bool(self.hash) and self.hash in str(current)

    def write(self, template: Json) -> None:
        containers = objects_in(template, "spec", "containers")
        if self.container is None or not containers:
            metadata = template["metadata"] = template.get("metadata") or {}
            metadata["annotations"] = (metadata.get("annotations") or {}) | {self.name: self.value}
            return
        container = containers[self.container]
        variables = container["env"] = container.get("env") or []
        wanted = {"name": self.name, "value": self.value}
        if (current := self._variable(template)) is None:
            variables.append(wanted)
        elif self.removes:
            variables.remove(current)
        else:
            variables[variables.index(current)] = wanted

    def remove(self, template: Json) -> None:
        """What it leaves empty goes too, as the API server would store it."""
        holder, name = template.get("metadata") or {}, "annotations"
        if self.container is None:
            (holder.get(name) or {}).pop(self.name, None)
        elif variable := self._variable(template):
            holder, name = objects_in(template, "spec", "containers")[self.container], "env"
            holder[name].remove(variable)
        if not holder.get(name):
            holder.pop(name, None)

    def _variable(self, template: Json) -> Json | None:
        containers = objects_in(template, "spec", "containers")
        variables = objects_in(containers[self.container or 0], "env") if containers else []
        return next((v for v in variables if v.get("name") == self.name), None)


def restarted_at(template: Json, now: float) -> Marker:
    """What `kubectl rollout restart` writes. Two rolls may fall within its one second."""
    before = values.timestamp(strings_in(template, "metadata", "annotations").get(RESTARTED_AT))
    moment = before + 1 if now - 1 < before < now + _MOST_SKEW_SECONDS else now
    return Marker(RESTARTED_AT, values.rfc3339(moment), "")


def value_in(holder: Json, name: str) -> str:
    """A fingerprint of a marker's value in a pod or a pod template. Empty if it has none."""
    annotation = strings_in(holder, "metadata", "annotations").get(name)
    variables = {
        str(variable.get("value"))
        for container in objects_in(holder, "spec", "containers")
        for variable in objects_in(container, "env")
        if variable.get("name") == name
    }
    return short_hash(repr((annotation, sorted(variables)))) if annotation or variables else ""


def marked(
    template: Json,
    markers: Sequence[Marker],
    roll: int,
    is_taken: Callable[[Json], bool] = lambda _: False,
) -> Json:
    """A copy of the template with the markers. It differs from the original, and is not taken."""
    result = copy_of(template)
    for marker in markers:
        marker.write(result)
    # Other tools' hashes can collide, and content can return to what a marker has named before.
    last = markers[-1]
    for salt in range(roll, roll + _MOST_SALTS):
        if result != template and not is_taken(result):
            break
        other = hashlib.sha256(f"{last.hash} {salt}".encode()).hexdigest()[: len(last.hash) or 8]
        value = last.value.replace(last.hash, other) if last.hash else last.value + other
        replace(last, value=value, removes=False).write(result)
    return result


def marked_as(template: Json, markers: Sequence[Marker], pod: Json) -> Json:
    """A copy of the template in which these markers are as the pod has them, or absent."""
    result = copy_of(template)
    variables = {
        variable.get("name"): variable.get("value")
        for container in objects_in(pod, "spec", "containers")
        for variable in objects_in(container, "env")
    }
    for marker in markers:
        is_variable = marker.container is not None
        found = variables if is_variable else strings_in(pod, "metadata", "annotations")
        if isinstance(value := found.get(marker.name), str):
            replace(marker, value=value, removes=False).write(result)
        else:
            marker.remove(result)
    return result
