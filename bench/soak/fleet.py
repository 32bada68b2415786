"""The workloads, and what people and pipelines do to them."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from bench.pods import Pods
from bench.soak.judge import Judge, clock_time
from bench.soak.tools import Tools
from bench.soak.word import WordJudge
from core.kube.kinds import Json
from core.model.record import ANNOTATION, KEY_LOST, REVERTED, Record, Roll, read_any
from core.model.workload import fingerprint
from tests.support import manifests
from tests.support.admission import REFUSED
from tests.support.cluster import Cluster
from tests.support.manifests import AUTO, Use

Write = Callable[[Json, str], Json]
_KINDS = ("Deployment", "Deployment", "StatefulSet", "DaemonSet")
STAMPED = "stamped"
"""A label. While a workload has it, a mutating webhook makes every write a rollout."""
_STAMPED_STEPS = 3
_ASKED_EVERY = 25
# After a third, Rollcall would rightly stop restoring the record.
_MOST_REVERTS = 2
_MOST_LOOPS = 2


@dataclass
class Pair:
    """Two workloads. Each has a ConfigMap of its own name, and they share a Secret."""

    namespace: str
    kind: str
    secret: str
    names: list[str]
    chance: random.Random
    data: dict[str, str] = field(default_factory=dict)
    builds: Counter[str] = field(default_factory=Counter)
    reverts: Counter[str] = field(default_factory=Counter)
    rests_until: float = 0
    awaits_record: str = ""
    refused: str = ""
    stamped: str = ""
    stamped_steps: int = 0
    questions: int = 0
    """How often `status` is yet to be asked about its last action."""

    def content(self, name: str) -> dict[str, str]:
        return {source: self.data[source] for source in (name, self.secret)}


class Fleet:
    """A pair is left alone until it runs on its last edit, so no later roll can hide a miss."""

    def __init__(
        self,
        cluster: Cluster,
        judge: Judge,
        pods: Pods,
        namespaces: list[str],
        workloads: int,
        seed: int,
    ) -> None:
        self.changes = 0
        self.done: Counter[str] = Counter()
        self.log: list[str] = []
        self.pairs = [
            Pair(
                namespaces[number % len(namespaces)],
                _KINDS[number // len(namespaces) % len(_KINDS)],
                f"secret-{number}",
                [f"app-{number}-a", f"app-{number}-b"],
                random.Random(f"{seed} {number}"),
            )
            for number in range(workloads // 2)
        ]
        self.writing = threading.Lock()
        """Held during each action. Whoever stops the API server takes it, so no write is unsure."""
        self.key_lost_at = float("-inf")
        self._cluster, self._judge, self._tools = cluster, judge, Tools(cluster)
        self._pods = pods
        self._undone_at_once: set[str] = set()
        self._deployed_over: set[str] = set()
        self.word = WordJudge(cluster, pods)
        self._actions: dict[Callable[[Pair, str], None], int] = {
            self._edit_configmap: 50,
            self._edit_secret: 12,
            self._edit_in_a_burst: 12,
            self._recreate_with_new_data: 3,
            self._edit_then_deploy: 3,
            self._edit_then_undo: 1,
            self._edit_while_refused: 2,
            self._helm_upgrade: 1,
            self._switch_on_the_webhook: 2,
            self._edit_labels: 6,
            self._recreate_unchanged: 3,
            self._deploy: 3,
            self._apply_unchanged: 3,
            self._kubectl_apply: 1,
            self._kubectl_replace: 1,
            self._undo: 1,
        }

    def create(self) -> None:
        for pair in self.pairs:
            for name in (pair.secret, *pair.names):
                pair.data[name] = "initial"
                self._cluster.create(self._source(pair, name), pair.namespace)
            for name in pair.names:
                self._judge.wrote(self._cluster.apply(self._workload(pair, name), pair.namespace))

    def edit_before_adoption(self) -> None:
        for pair in self.pairs[::4]:
            self._edit_in_a_burst(pair, pair.names[0])
            self.done["edit before any handler ran"] += 1

    def is_recorded(self) -> bool:
        return all(ANNOTATION in found["metadata"]["annotations"] for found in self.live())

    def has_open_rolls(self) -> bool:
        return any(map(_open_roll, self.live()))

    def live(self) -> list[Json]:
        places = {(pair.kind, pair.namespace) for pair in self.pairs}
        return [found for place in places for found in self._cluster.list(*place)]

    def missed(self) -> list[str]:
        """Those with a pod that lacks the current content, or no new template since an edit."""
        return [name for pair in self.pairs for name in pair.names if not self._has_all(pair, name)]

    def step(self, pair: Pair, may_edit: bool = True) -> bool:
        """Does one thing to the pair, if it is ready for it."""
        if time.monotonic() < pair.rests_until:
            return False
        with self.writing:
            if pair.refused:
                self._label(pair, pair.refused, REFUSED, None)
                pair.refused = ""
            if not all(self._has_all(pair, name) for name in pair.names):
                self._ask(pair)
                self._deploy_if_left_stale(pair)
                return False
            if pair.stamped and not (may_edit and pair.stamped_steps):
                self._label(pair, pair.stamped, STAMPED, None)
                pair.stamped = ""
            if not may_edit:
                return False
            pair.rests_until = time.monotonic() + pair.chance.uniform(0.2, 1)
            if name := pair.awaits_record:
                if ANNOTATION not in self._get(pair, name)["metadata"]["annotations"]:
                    return False
                pair.awaits_record = ""
            if any(_is_near_a_loop(self._get(pair, name)) for name in pair.names):
                return False
            pair.stamped_steps = max(pair.stamped_steps - 1, 0)
            (action,) = pair.chance.choices(list(self._actions), list(self._actions.values()))
            name, title = pair.chance.choice(pair.names), action.__name__[1:].replace("_", " ")
            self.log.append(f"{clock_time(time.time())} {name} {title}")
            action(pair, name)
            self.done[title] += 1
            # Asking costs several lists, so only a sample is judged: now, and while it rolls.
            pair.questions = 3 * (self.done.total() % _ASKED_EVERY == 0)
            self._ask(pair)
            return True

    def check_word_at_rest(self) -> None:
        for pair in self.pairs:
            for name in pair.names:
                self.word.check(pair.kind, (pair.namespace, name), pair.content(name), True)

    def deploy_over_doubts(self) -> bool:
        """Does what the manual says, in the two cases where nobody can know what a pod has.

        An undo within a second of an edit starts a pod that whole seconds cannot place. A Secret
        that was written to cannot be compared once the key is lost. Returns whether no such doubt
        is left.
        """
        is_clear = True
        records = {found["metadata"]["name"]: _record_of(found) for found in self.live()}
        for pair in self.pairs:
            for name in pair.names:
                written = records[name]
                entries = written.sources.values() if written else ()
                is_unkeyed = any(one.outdated and one.origin == KEY_LOST for one in entries)
                is_undone = written and written.stale == REVERTED and name in self._undone_at_once
                is_clear &= not (is_unkeyed or is_undone)
                if (is_unkeyed or is_undone) and name not in self._deployed_over:
                    with self.writing:
                        self._deploy(pair, name)
                    self._deployed_over.add(name)
                    self.done["deploy over a doubt at the end"] += 1
        return is_clear

    def _ask(self, pair: Pair) -> None:
        if pair.questions:
            pair.questions -= 1
            name = pair.names[pair.questions % 2]
            self.word.check(pair.kind, (pair.namespace, name), pair.content(name))

    def _deploy_if_left_stale(self, pair: Pair) -> None:
        """An undo that overtakes a rollout keeps the old pod. Rollcall must only say so."""
        if name := pair.awaits_record:
            pair.rests_until = time.monotonic() + 1
            if (written := _record_of(self._get(pair, name))) and written.stale == REVERTED:
                self._deploy(pair, name)
                self.done["deploy after a warning of stale pods"] += 1

    def _has_all(self, pair: Pair, name: str) -> bool:
        content = pair.content(name)
        return self._pods.all_run((pair.namespace, name), content) and self._judge.is_current(name)

    def _edit_configmap(self, pair: Pair, name: str) -> None:
        self._edit(pair, name, self._cluster.replace)

    def _edit_secret(self, pair: Pair, _: str) -> None:
        self._edit(pair, pair.secret, self._cluster.replace)

    def _edit_in_a_burst(self, pair: Pair, name: str) -> None:
        for _ in range(pair.chance.randint(2, 5)):
            self._edit(pair, pair.chance.choice((name, name, pair.secret)), self._cluster.replace)

    def _recreate_with_new_data(self, pair: Pair, name: str) -> None:
        self._cluster.delete("ConfigMap", name, pair.namespace)
        self._edit(pair, name, self._cluster.create)

    def _edit_then_deploy(self, pair: Pair, name: str) -> None:
        self._edit_configmap(pair, name)
        self._deploy(pair, name)

    def _edit_then_undo(self, pair: Pair, name: str) -> None:
        self._edit_configmap(pair, name)
        self._undo(pair, name)
        self._undone_at_once.add(name)

    def _edit_while_refused(self, pair: Pair, name: str) -> None:
        if name != pair.stamped:  # or taking the label off would be a rollout, and hide a miss
            self._label(pair, name, REFUSED, "yes")
            pair.refused, pair.rests_until = name, time.monotonic() + 3
        self._edit_secret(pair, name)

    def _helm_upgrade(self, pair: Pair, name: str) -> None:
        """Of config and image together."""

        def upgrade(source: Json, namespace: str) -> Json:
            self._tools.upgrade(name, [source, self._workload(pair, name)], namespace)
            written: Json = self._cluster.get("ConfigMap", name, namespace)
            return written

        before = self._get(pair, name)
        pair.builds[name] += 1
        self._edit(pair, name, upgrade)
        self._judge.ran_tool(before, self._get(pair, name))

    def _switch_on_the_webhook(self, pair: Pair, name: str) -> None:
        """For the next few actions, and one that calls for a write of the record alone."""
        pair.stamped, pair.stamped_steps = pair.stamped or name, _STAMPED_STEPS
        self._label(pair, pair.stamped, STAMPED, "yes")
        self._recreate_unchanged(pair, pair.stamped)

    def _edit_labels(self, pair: Pair, name: str) -> None:
        source = self._source(pair, pair.chance.choice((name, pair.secret)))
        source["metadata"]["labels"] = {"edit": str(pair.chance.random())[2:]}
        self._cluster.replace(source, pair.namespace)

    def _recreate_unchanged(self, pair: Pair, name: str) -> None:
        self._cluster.delete("ConfigMap", name, pair.namespace)
        self._cluster.create(self._source(pair, name), pair.namespace)

    def _deploy(self, pair: Pair, name: str) -> None:
        pair.builds[name] += 1
        self._apply_unchanged(pair, name)

    def _apply_unchanged(self, pair: Pair, name: str) -> None:
        self._apply(pair, name, self._cluster.apply)

    def _kubectl_apply(self, pair: Pair, name: str) -> None:
        self._apply(pair, name, partial(self._tools.kubectl, "apply"))

    def _kubectl_replace(self, pair: Pair, name: str) -> None:
        if self._may_revert(pair, name):
            manifest = self._workload(pair, name)
            self._judge.wrote(self._tools.kubectl("replace", manifest, pair.namespace))

    def _undo(self, pair: Pair, name: str) -> None:
        if self._may_revert(pair, name):
            before = self._get(pair, name)
            self._tools.undo(pair.kind, name, pair.namespace)
            self._judge.ran_tool(before, self._get(pair, name))

    def _may_revert(self, pair: Pair, name: str) -> bool:
        """Not under the webhook, which would keep Rollcall from restoring the record."""
        if pair.stamped or pair.reverts[name] == _MOST_REVERTS:
            return False
        found = self._get(pair, name)
        if found["status"].get("observedGeneration") != found["metadata"]["generation"]:
            return False  # the template to go back from is no revision yet
        pair.reverts[name] += 1
        pair.awaits_record = name
        return True

    def _edit(self, pair: Pair, name: str, write: Write) -> None:
        self.changes += 1
        self._undone_at_once -= set(pair.names) if name == pair.secret else {name}
        pair.data[name], at = f"value {self.changes}", time.time()
        written = write(self._source(pair, name), pair.namespace)
        watch = self._cluster.path(written["kind"], "", pair.namespace)
        self._judge.edited(watch, written, pair.names if name == pair.secret else [name], at)

    def _apply(self, pair: Pair, name: str, write: Write) -> None:
        """One that changes nothing answers with the last version, which may be a roll's."""
        before = self._get(pair, name)
        written = write(self._workload(pair, name), pair.namespace)
        if name == pair.stamped:
            self._judge.wrote(written)
        else:
            self._judge.ran_tool(before, written)

    def _label(self, pair: Pair, name: str, label: str, value: str | None) -> None:
        patch = {"metadata": {"labels": {label: value}}}
        self._judge.wrote(self._cluster.patch(pair.kind, name, patch, pair.namespace))

    def _get(self, pair: Pair, name: str) -> Json:
        found: Json = self._cluster.get(pair.kind, name, pair.namespace)
        return found

    def _workload(self, pair: Pair, name: str) -> Json:
        uses = [Use("ConfigMap", name), Use("Secret", pair.secret, "volume")]
        manifest: Json = manifests.workload(
            pair.kind, name, uses=uses, annotations=AUTO, replicas=1
        )
        container = manifest["spec"]["template"]["spec"]["containers"][0]
        container["image"] = f"example.invalid/app:{pair.builds[name]}"
        return manifest

    def _source(self, pair: Pair, name: str) -> Json:
        kind = "Secret" if name == pair.secret else "ConfigMap"
        source: Json = manifests.source(kind, name, {"key": pair.data[name]})
        return source


def _record_of(found: Json) -> Record | None:
    return read_any(found["metadata"]["annotations"].get(ANNOTATION))


def _open_roll(found: Json) -> Roll | None:
    """It is owed an event when it ends, unless the webhook changed its template."""
    roll = written.roll if (written := _record_of(found)) else None
    is_open = roll and roll.is_open and roll.template == fingerprint(found["spec"]["template"])
    return roll if is_open else None


def _is_near_a_loop(found: Json) -> bool:
    """An edit during each of four rolls looks like a pod that writes its own source."""
    roll = _open_roll(found)
    return (
        roll is not None
        and roll.loops >= _MOST_LOOPS
        and STAMPED not in found["metadata"].get("labels", ())
    )
