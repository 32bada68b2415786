"""When and how a workload wants to be restarted, from its annotations and its namespace's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from core.base import values
from core.base.errors import quoted
from core.base.hashes import short_hash
from core.config import reload
from core.config.reload import Reload
from core.config.settings import STRATEGIES, Settings
from core.following.interest import TRACK_KEYS
from core.kube import kinds
from core.model.progress import DEADLINE
from core.model.workload import RUN_SUSPENDED, Workload, WorkloadKey
from core.pacing import freeze, window
from core.pacing.freeze import Freeze
from core.pacing.window import Window

DELAY = "rollcall/delay"
MAX_DELAY = "rollcall/max-delay"
WINDOW = "rollcall/window"
FREEZE = freeze.FREEZE
AFTER = "rollcall/after"
ACTION = "rollcall/action"
STRATEGY = "rollcall/strategy"
CANARY = "rollcall/canary"
RESTART = "rollcall/restart"
RELOAD_COMMAND = "rollcall/reload-command"
RELOAD_URL = "rollcall/reload-url"
RELOAD_CONTAINER = "rollcall/reload-container"
FOR_RELOAD = (RELOAD_COMMAND, RELOAD_URL, RELOAD_CONTAINER)
ON_NAMESPACES = (WINDOW, FREEZE, freeze.REASON)
ON_WORKLOADS = (
    *ON_NAMESPACES,
    DELAY,
    MAX_DELAY,
    AFTER,
    ACTION,
    STRATEGY,
    CANARY,
    DEADLINE,
    *FOR_RELOAD,
)

ACTIONS = ("roll", "notify", "evict", "reload")
_MAX_DELAY_FACTOR = 10
_MOST_PREDECESSORS = 20
# Ignoring one of these could restart production when or how its owner ruled out.
_HOLD_WHEN_MALFORMED = (WINDOW, FREEZE, AFTER, ACTION, CANARY)

MAY_HOLD = (*_HOLD_WHEN_MALFORMED, DELAY)
"""The annotations whose appearance can hold a roll."""

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Policy:
    action: str = "roll"
    delay: float = 0
    max_delay: float = 0
    pause: float = 0
    window: Window | None = None
    frozen_by: Freeze | None = None
    """Of its freezes, the one that ends last. That end may have passed."""
    after: tuple[WorkloadKey, ...] = ()
    problems: tuple[str, ...] = ()
    malformed: str = ""
    """An annotation that has to be corrected before anything restarts."""
    is_canary: bool = False
    restart: str = ""
    """A fingerprint of the request that `rollcall restart` wrote."""
    strategy: str = ""
    reload: Reload | None = None
    """Set if that is its action."""

    @property
    def notifies(self) -> bool:
        return self.action == "notify"

    @property
    def evicts(self) -> bool:
        return self.action == "evict"

    @property
    def asks_for_pod_by_pod(self) -> bool:
        """Rollcall itself gets to each pod, whatever the workload's update strategy is."""
        return self.action in ("evict", "reload")


_DEFAULT = Policy()


class _Reader:
    def __init__(self) -> None:
        self.problems: list[str] = []
        self.malformed = ""

    def read(
        self, place: Mapping[str, str], name: str, parse: Callable[[str], T], where: str = ""
    ) -> T | None:
        text = place.get(name, "").strip()
        try:
            return parse(text) if text else None
        except ValueError as error:
            holds = name in (*_HOLD_WHEN_MALFORMED, *FOR_RELOAD)
            effect = "restarts wait until it is corrected" if holds else "it is ignored"
            self.problems.append(f"{name}{where}: {error}; {effect}")
            self.malformed = self.malformed or (name + where if holds else "")
            return None


def policy_of(workload: Workload, namespace: Mapping[str, str], settings: Settings) -> Policy:
    """`namespace` is the annotations of the workload's namespace."""
    own, reader = workload.annotations, _Reader()
    reader.read(own, TRACK_KEYS, _boolean)
    reader.read(own, RUN_SUSPENDED, _boolean)
    reader.read(own, DEADLINE, _deadline)
    strategy = reader.read(own, STRATEGY, _strategy)
    delay = reader.read(own, DELAY, values.duration) or 0
    pause = None
    if workload.kind == kinds.DEPLOYMENT:
        pausing = {**workload.template_annotations, **own}
        pause = reader.read(pausing, settings.annotations.pause_period, values.duration)
    places = {"the workload": own}
    if workload.template_from and workload.referenced_annotations:
        places[workload.template_from.label] = workload.referenced_annotations
    places["the namespace"] = namespace
    wheres = {name: "" if place is own else f" on {name}" for name, place in places.items()}
    frozen = [
        Freeze(at, end, freeze.reason_in(places[at]))
        for at in reversed(places)
        if (end := reader.read(places[at], FREEZE, freeze.end_of, wheres[at]))
    ]
    timed = next((at for at, place in places.items() if place.get(WINDOW, "").strip()), None)
    is_canary = reader.read(own, CANARY, _boolean)
    action = reader.read(own, ACTION, lambda text: _action(text, workload)) or "roll"
    # These are read first, since each may add a problem.
    max_delay = reader.read(own, MAX_DELAY, values.duration) or delay * _MAX_DELAY_FACTOR
    opening = reader.read(places[timed], WINDOW, window.parse, wheres[timed]) if timed else None
    after = reader.read(own, AFTER, lambda text: _predecessors(text, workload, settings)) or ()
    how = _reload(reader, own) if action == "reload" else None
    policy = Policy(
        action=action,
        delay=delay,
        max_delay=max_delay,
        pause=pause or 0,
        window=opening,
        frozen_by=max(reversed(frozen), key=lambda one: one.end, default=None),
        after=after,
        problems=tuple(reader.problems),
        malformed=reader.malformed,
        is_canary=bool(is_canary),
        restart=short_hash(own[RESTART]) if own.get(RESTART) else "",
        strategy=strategy or "",
        reload=how,
    )
    return _DEFAULT if policy == _DEFAULT else policy


def _reload(reader: _Reader, own: Mapping[str, str]) -> Reload:
    command = reader.read(own, RELOAD_COMMAND, reload.command) or ()

    def url(text: str) -> tuple[int, str]:
        if command:
            raise ValueError(f"it cannot go together with {RELOAD_COMMAND}")
        return reload.url(text)

    container = own.get(RELOAD_CONTAINER, "").strip()
    return Reload(command, reader.read(own, RELOAD_URL, url), container)


def _boolean(text: str) -> bool:
    if (value := values.go_bool(text)) is None:
        raise ValueError(f'{quoted(text)} is neither "true" nor "false"')
    return value


def _deadline(text: str) -> float:
    if not (seconds := values.duration(text)):
        raise ValueError(f"{quoted(text)} leaves a rollout no time")
    return seconds


def _strategy(text: str) -> str:
    if text.lower() not in STRATEGIES:
        raise ValueError(f"{quoted(text)} is not one of {', '.join(STRATEGIES)}")
    return text.lower()


def _action(text: str, workload: Workload) -> str:
    action = text.lower()
    if action not in ACTIONS:
        raise ValueError(f"{quoted(text)} is not one of {', '.join(ACTIONS)}")
    if action in ("evict", "reload") and workload.kind not in kinds.APPS:
        raise ValueError(f"{action} is for Deployments, StatefulSets and DaemonSets")
    return action


def _predecessors(text: str, workload: Workload, settings: Settings) -> tuple[WorkloadKey, ...]:
    keys = []
    for entry in values.items(text):
        key = WorkloadKey.parse(f"{workload.key.namespace}/{entry}", settings)
        if key is None or key.kind not in settings.workload_kinds:
            raise ValueError(f"{quoted(entry)} is not a workload such as deployment/db")
        keys.append(key)
    if len(keys) > _MOST_PREDECESSORS:
        raise ValueError(f"the limit is {_MOST_PREDECESSORS} predecessors")
    return tuple(keys)
