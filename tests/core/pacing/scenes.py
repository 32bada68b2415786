"""Workloads, pods and records for judging a roll. Times are seconds after the roll."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from core.base import values
from core.config.settings import Settings
from core.kube import kinds
from core.model import pods, record
from core.model.record import Entry, Pending, Roll
from core.model.workload import project
from core.pacing import outcomes
from core.pacing.facts import UNKNOWN, Watched
from tests.support import manifests

AT = 1_800_000_000
SOURCE = "configmap/app"
ROLLING = {"replicas": 2, "updatedReplicas": 1, "availableReplicas": 1}
DONE = {"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}
DOWN = {"replicas": 1, "updatedReplicas": 1}
SECRET_WORDS = "password=hunter2"


def when(seconds):
    return values.rfc3339(AT + seconds)


def running(at, restarts=0):
    return {"state": {"running": {"startedAt": when(at)}}, "restartCount": restarts}


def waiting(reason):
    return {"state": {"waiting": {"reason": reason, "message": SECRET_WORDS}}}


def exited(at, restarts, ran_for=1):
    times = {"startedAt": when(at), "finishedAt": when(at + ran_for)}
    ended = {"exitCode": 1, "reason": "Error", "message": SECRET_WORDS, **times}
    return {"state": {"terminated": ended}, "restartCount": restarts}


def pod(container=None, *, name="p", created=1, ready=None, lost=None, reported=None, **parts):
    """`ready` is when it became so, and `lost` when it stopped being so."""
    if ready is not None:
        container = {"ready": True, **(container or running(created))}
    readiness = {"type": "Ready", "status": str(ready is not None)}
    readiness["lastTransitionTime"] = when(ready or lost or created)
    status = {
        "startTime": when(created),
        "conditions": [readiness, *parts.get("conditions", ())],
        "containerStatuses": [{"name": "app", **container}] if container else [],
    }
    metadata = {"name": name, "uid": name, "creationTimestamp": when(created)}
    if reported is not None:
        metadata["managedFields"] = [{"subresource": "status", "time": when(reported)}]
    return pods.project(
        {
            "metadata": metadata | parts.get("metadata", {}),
            "spec": {"nodeName": "node-a"} | parts.get("spec", {}),
            "status": status | parts.get("status", {}),
        }
    )


def workload(status, kind=kinds.STATEFUL_SET, replicas=1, container=(), **options):
    found = manifests.workload(kind.kind, "web", replicas=replicas, **options)
    found["metadata"] |= {"namespace": "ns", "uid": "uid", "generation": 2}
    kinds.dig(found, *kind.template, "spec", "containers")[0].update(container)
    return project(kind, found | {"status": {"observedGeneration": 2, **status}}, Settings())


def rolled(subject, source=SOURCE, stage="", **fields):
    roll = Roll("id", AT, AT, {source: "updated"}, template=subject.template, **fields)
    sources = {source: Entry("2", "sha256:new", stage=stage)}
    return replace(record.blank("uid"), sources=sources, rolls=1, recent=(AT,), roll=roll)


def owing(written=None, at=0, last=None, source=SOURCE, **fields):
    """With a change that was noticed then."""
    written = written or record.blank("uid")
    pending = Pending({source: "updated"}, AT + at, AT + (at if last is None else last), **fields)
    sources = written.sources | {source: Entry("3", "sha256:newer")}
    return replace(written, sources=sources, pending=pending)


@dataclass
class Facts:
    found: object = UNKNOWN
    seen: Watched = field(default_factory=Watched)
    failed: tuple = ()
    peers: dict = field(default_factory=dict)

    def pods(self):
        return self.found

    def failed_pods(self):
        return self.failed

    def watched(self):
        return self.seen

    def peer(self, key):
        return self.peers.get(key.name)


def judge(subject, written, after, found=UNKNOWN, **facts):
    return outcomes.judge(subject, written, Facts(found, **facts), Settings(), AT + after)
