"""A few workloads with controllers and pods, and what people do to them and to their two sources.

Each public method is a step that can come at any time; one that cannot happen does nothing.
"""

import base64
import itertools
import math
import time

from core.model import managers
from core.pacing import undoing
from tests.model.controllers import Controllers
from tests.model.kubelet import Kubelet
from tests.model.ledger import Ledger, Version
from tests.model.rest_judge import RestJudge
from tests.model.server import NAMESPACE
from tests.model.stage_judge import StageJudge
from tests.model.system import System
from tests.model.truth import MALFORMED, Truth
from tests.model.undo_judge import UndoJudge
from tests.model.word_judge import WordJudge
from tests.model.write_judge import WriteJudge
from tests.support import manifests

SOURCES = {"one": "ConfigMap", "two": "Secret"}
WORKLOADS = {
    "a": ("Deployment", 2, ["one", "two"]),
    "b": ("Deployment", 1, ["one", "two"]),
    "c": ("StatefulSet", 2, ["one", "two"]),
    "d": ("Deployment", 1, ["one"]),
    "e": ("Deployment", 1, ["two"]),
    "n": ("Deployment", 1, []),
    "r": ("Rollout", 1, ["one"]),
    "t": ("Deployment", 0, ["one"]),
}
"""Kind, replicas and sources. `n` follows nothing, and `t` holds the pod template of `r`."""
_PLURALS = {
    **{name: f"{kind.lower()}s" for name, kind in SOURCES.items()},
    **{name: f"{kind.lower()}s" for name, (kind, *_) in WORKLOADS.items()},
    NAMESPACE: "namespaces",
}
_STEP_SECONDS = 1
_MOST_RESUMES = 12


class Fleet(System):
    def __init__(self, settings):
        super().__init__(settings)
        self.versions = {source: [] for source in SOURCES}
        self.kubelet = Kubelet(self.server, self.versions, self._clock)
        self.controllers = Controllers(self.server, self.kubelet, self._clock)
        self.truth = Truth(self)
        self.ledger = Ledger(self, self.truth)
        self.dropped_stages = {}
        """By source, the stages that it had when a change dropped the annotation."""
        self._stage_judge = StageJudge(self, self.truth, self.ledger)
        self._write_judge = WriteJudge(self, self.truth, self.ledger, self._stage_judge)
        self._word_judge = WordJudge(self, self.truth)
        self._rest_judge = RestJudge(
            self, self.truth, self.ledger, self._stage_judge, self._word_judge
        )
        self._undo_judge = UndoJudge(self, self.truth, self.ledger)
        self._numbers = itertools.count(1)
        self._last_annotations = {}
        for source in SOURCES:
            self.edit(source)
        self.start_exporter()

    def live(self, name):
        return self.server.objects[_PLURALS[name]].get(name)

    def names(self):
        return [name for name in WORKLOADS if self.live(name)]

    def annotations(self, name):
        return (self.live(name) or {"metadata": {}})["metadata"].get("annotations", {})

    def setting(self, name, key):
        return self.annotations(name).get(f"rollcall/{key}", "")

    # Sources

    def edit(self, source, effect="good"):
        self._write_source(source, f"{effect} {next(self._numbers)}")

    def replace(self, source, effect="good"):
        """As `kubectl replace`, which drops the annotations."""
        self._write_source(source, f"{effect} {next(self._numbers)}", keeps_annotations=False)

    def remake(self, source):
        """Deletes it, lets the programs notice, and creates it again as it was."""
        if self.live(source):
            self.remove(source)
            self.run(30)
            self.revert(source)

    def revert(self, source):
        """To the content that it had before its last edit or its deletion."""
        values = [version.value for version in self.versions[source]]
        if earlier := [value for value in values if value not in (None, values[-1])]:
            self._write_source(source, earlier[-1])

    def remove(self, source):
        if found := self.live(source):
            self._last_annotations[source] = found["metadata"].get("annotations", {})
            self.versions[source].append(Version(None, self.server.version + 1, self.now))
            self.server.delete(_PLURALS[source], source)

    def resume(self, source):
        """As `rollcall resume`."""
        change = self.live(source) and self._stage_judge.change(source)
        records = filter(None, map(self.truth.record, self.names())) if self.live(source) else ()
        label = f"{SOURCES[source].lower()}/{source}"
        rejected = {halt.roll for one in records if (halt := undoing.rejections(one).get(label))}
        if ids := [*(change.resume_ids if change else ()), *sorted(rejected)]:
            self.set(source, "resume", ",".join([self.setting(source, "resume"), *ids]))
        return bool(ids)

    def insist(self):
        """Someone resumes for as long as that has anything to pass."""
        for _ in range(_MOST_RESUMES):
            self._rest()
            if not [source for source in SOURCES if self.resume(source)]:
                break
        self._stage_judge.check_resumed()

    # Workloads

    def add(self, *names):
        """They get time to start and to be adopted, since the other model covers first sight."""
        for name in (name for name in names if not self.live(name)):
            kind, replicas, sources = WORKLOADS[name]
            uses = [manifests.Use(SOURCES[source], source) for source in sources]
            auto = dict(manifests.AUTO) if sources and name != "t" else {}
            found = manifests.workload(kind, name, uses=uses, replicas=replicas, annotations=auto)
            if name == "r":
                del found["spec"]["template"]
                found["spec"]["workloadRef"] = {"kind": "Deployment", "name": "t"}
            elif name == "t":
                found["spec"]["template"]["metadata"]["labels"] = {"app": "r"}
            self.server.put(_PLURALS[name], found)
        self.run(60)

    def delete(self, name):
        self.server.delete(_PLURALS[name], name)
        self.server.refused.discard(name)
        self.server.stamped.discard(name)
        for pod in self.kubelet.pods_of(name):
            self.kubelet.delete(pod)

    def set(self, name, key, value=None):
        """An annotation of a workload, a source or the namespace. No value removes it."""
        if key == "stages" and self.live(name):
            self.dropped_stages.pop(name, None)
        if key == "on-failure":
            self._undo_judge.note_wish()
        self._patch(name, {"metadata": {"annotations": {f"rollcall/{key}": value and str(value)}}})

    def after(self, name, other):
        self.set(name, "after", f"{WORKLOADS[other][0].lower()}/{other}")

    def window(self, name):
        """One that opens in an hour or two."""
        hour = (time.gmtime(self.now).tm_hour + 2) % 24
        self.set(name, "window", f"{hour:02}:00-{(hour + 20) % 24:02}:00")

    def pause_period(self, name):
        period = {self.settings.annotations.pause_period: "40s"}
        self._patch(name, {"metadata": {"annotations": period}})

    def restart(self, name):
        """As `rollcall restart`."""
        self.set(name, "restart", next(self._numbers))

    def follow(self, name):
        self._patch(name, {"metadata": {"annotations": manifests.AUTO}})
        self.run(5)

    def deploy(self, name):
        name = "t" if name == "r" else name
        if found := self.server.get(_PLURALS[name], name):
            container = found["spec"]["template"]["spec"]["containers"][0]
            container["image"] = f"app:{next(self._numbers)}"
            self.server.put(_PLURALS[name], found)
            self._stage_judge.note_deploy(name)

    def scale(self, name, replicas):
        if name != "t":
            self._patch(name, {"spec": {"replicas": replicas}})

    def pause(self, name, is_on=True):
        on_delete = {"updateStrategy": {"type": "OnDelete"} if is_on else None}
        self._patch(name, {"spec": on_delete if name == "c" else {"paused": is_on or None}})

    def refuse(self, name, is_on=True):
        """Admission refuses Rollcall's patches of it."""
        if self.live(name) and self.truth.record(name):
            (self.server.refused.add if is_on else self.server.refused.discard)(name)
            self.ledger.disturb(name)
            self._stage_judge.note_write()
            self.ledger.refusal_ended_at = self.ledger.refusal_ended_at if is_on else self.now

    def stamp(self, *names):
        """Admission puts the version of `one` in their pod templates whenever Rollcall writes."""
        self.server.stamped.update(names)

    # Pods

    def tick(self):
        """Each controller and the kubelet take one step."""
        self.wait(_STEP_SECONDS)
        self._move_cluster()

    def kill_pod(self, name):
        self._with_pod(name, self.kubelet.delete)

    def restart_pod(self, name):
        self._with_pod(name, self.kubelet.start)

    def crash_pod(self, name):
        self._undo_judge.note_crash()
        self._with_pod(name, self.kubelet.crash)

    # What the ledger must hear of

    def crash_exporter(self):
        super().crash_exporter()
        self._stage_judge.note_gap()
        self.ledger.gap_at = self.now

    def start_exporter(self):
        self.ledger.gap_at = self.ledger.gap_at if self.exporter else self.now
        super().start_exporter()

    def relist(self, plural):
        super().relist(plural)
        self._stage_judge.note_gap()
        self.ledger.gap_at = self.now

    # The end

    def finish(self):
        """At rest as it is, then with the holds lifted, and then with the content mended too."""
        self._rest()
        self.server.stamped.clear()
        for name in self.names():
            self.refuse(name, False)
            self.pause(name, False)
        for name, key in itertools.product([NAMESPACE, *self.names()], ("freeze", "window")):
            self.set(name, key)
        self._rest()
        self.crash_exporter()
        self._rest()
        self._mend()
        self._rest()
        self._rest_judge.check_recovered()

    def _mend(self):
        """All that the runbook would have a person do."""
        if self.live("r"):
            self.add("t")
        for source, versions in self.versions.items():
            if versions[-1].value is None or versions[-1].harm:
                self.edit(source)
            if self.setting(source, "stages") == MALFORMED:
                self.set(source, "stages", 1)
        for name in self.names():
            self.set(name, "after")
        self.set("r", "action")
        self._rest()
        for _ in range(2):
            # In the end a kubelet starts a crashed container again, and a person a hanging pod.
            for pod in [pod for pod in self.kubelet.pods.values() if not pod.is_ready]:
                (self.kubelet.start if pod.trouble == "crash" else self.kubelet.delete)(pod)
            self._rest()
        for source in SOURCES:
            self.resume(source)
        self._rest()
        for name in self.names():
            if (written := self.truth.record(name)) and written.stale:
                self.restart(name)

    def _rest(self):
        self.settle()
        self._rest_judge.check()
        self._undo_judge.check_at_rest()

    def _with_pod(self, name, act):
        if pods := self.kubelet.pods_of(name):
            self.ledger.disturb(name)
            act(pods[next(self._numbers) % len(pods)])

    def _patch(self, name, patch):
        if found := self.server.get(_PLURALS[name], name):
            self.server.put(_PLURALS[name], manifests.merged(found, patch))

    def _write_source(self, source, value, keeps_annotations=True):
        self.versions[source].append(Version(value, self.server.version + 1, self.now))
        self.server.stamp = str(len(self.versions["one"]))
        metadata = {"name": source, "annotations": self._last_annotations.get(source)}
        found = self.server.get(_PLURALS[source], source) or {"metadata": metadata}
        if not keeps_annotations:
            dropped = found["metadata"].pop("annotations", None) or {}
            self._note_dropped(source, dropped.get("rollcall/stages"))
        text = base64.b64encode(value.encode()).decode() if SOURCES[source] == "Secret" else value
        self.server.put(_PLURALS[source], found | {"data": {"key": text}})

    def _note_dropped(self, source, stages):
        """Consumers can keep only stages that were there when their records were last written."""
        records = filter(None, map(self.truth.record, self.names()))
        written_at = min((written.serial / 1000 for written in records), default=0)
        if stages == MALFORMED or written_at <= self.ledger.staged_at[source]:
            self.dropped_stages.pop(source, None)
        elif stages:
            self.dropped_stages[source] = stages

    def _move_cluster(self):
        before = self.server.version, len(self.kubelet.pods)
        dues = [self.kubelet.advance(pod) for pod in list(self.kubelet.pods.values())]
        dues += [self.controllers.sync(_PLURALS[name], name) for name in self.names()]
        self.ledger.note_health()
        self._word_judge.check()
        has_moved = before != (self.server.version, len(self.kubelet.pods))
        return self.now + _STEP_SECONDS if has_moved else min(dues, default=math.inf)

    def _is_unwritable(self, name):
        return self.truth.is_unwritable(name)

    def _waits_for_window(self):
        return any(self.truth.is_outside_window(name) for name in self.names())

    def _note(self, plural, old, new, by):
        if plural == "pods":
            pod = self.kubelet.pods.pop(old["metadata"]["name"])
            if by == "rollcall":
                self._write_judge.check_eviction(pod)
                # A status shows an eviction long before the pod is gone.
                self.controllers.sync(_PLURALS[pod.workload], pod.workload)
        elif by == managers.UNDO:
            if old["data"] != new["data"]:
                self._undo_judge.check_undo(new["data"]["key"])
                self.versions["one"].append(
                    Version(new["data"]["key"], self.server.version, self.now)
                )
        elif by == "user":
            self.ledger.note_edit((new or old)["metadata"]["name"], old, new)
        elif by == "rollcall" and plural != "leases":
            self._write_judge.check_patch(new["metadata"]["name"], old, new)
            self._word_judge.check()
        self._stage_judge.note_write()
