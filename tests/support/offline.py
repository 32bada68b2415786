"""The command line and the handler's decision, with no cluster."""

import functools
import itertools
import time

from core.following.interest import interest_of, recorded_sources
from core.kube import kinds
from core.model import record, sources
from core.model.digests import Key
from core.model.sources import Source, SourceRef
from core.model.workload import project
from core.pacing.policy import policy_of
from handler.plan.decide import decide
from handler.read.snapshot import Keys, Snapshot
from rollcall import flags, serve
from tests.support import manifests

KEY = Key(b"k" * 32)


def given(*args):
    return flags.given(serve.handler.make_context("handler", list(args)))


def settings_of(*args):
    return flags.settings_from(given(*args))


_settings_once = functools.cache(settings_of)


class _Alone:
    """Lookups with no Jobs or peers."""

    def __init__(self, pods):
        self._pods = pods

    def peer(self, _key):
        return None

    def running_pods(self):
        return self._pods

    def failed_pods(self):
        return []

    def revision(self):
        return ""

    def has_revision(self, _template):
        return False

    def is_forbidden_to_start(self, _roll_id):
        return False


class Offline:
    """One workload named web in the namespace ns. `look` decides, and applies the decision."""

    def __init__(self, *args, kind="Deployment", **options):
        self.settings = _settings_once(*args)
        self.kind = next(known for known in kinds.BUILT_IN if known.kind == kind)
        self.object = manifests.workload(kind, "web", **options)
        self.object["metadata"] |= {"namespace": "ns", "uid": "uid-of-web"}
        self.sources, self.pods = {}, []
        self.now = time.time()
        self._versions = map(str, itertools.count(1))

    @property
    def template(self):
        return kinds.dig(self.object, *self.kind.template)

    @property
    def workload(self):
        return project(self.kind, self.object, self.settings)

    def env(self):
        """Reloader's variables, as (container, name) -> value."""
        pod = self.template["spec"]
        return {
            (container["name"], variable["name"]): variable["value"]
            for container in (*pod["containers"], *pod.get("initContainers", ()))
            for variable in container.get("env", ())
            if variable["name"].startswith("STAKATER_")
        }

    def put(self, kind, name, data, **options):
        """For a SecretProviderClass, `data` is the version of each object that its pod mounts."""
        ref = SourceRef(kind.lower(), "ns", name)
        if ref.kind == kinds.PROVIDER_CLASS:
            shown = [{"id": key, "version": version} for key, version in data.items()]
            status = {"metadata": options, "status": {"objects": shown}}
            _, mount = sources.mounted(status)
            version = sources.mounts_version([sources.mount_id(mount)])
            whose = sources.MountStatus("", "", generation=2)
            self.sources[ref] = Source(ref, version, mounts=(mount,), statuses=(whose,))
            return
        found = manifests.source(kind, name, data, **options)
        found["metadata"]["resourceVersion"] = next(self._versions)
        self.sources[ref] = sources.from_object(ref, found, self.settings)

    def remove(self, kind, name):
        del self.sources[SourceRef(kind.lower(), "ns", name)]

    def snapshot(self):
        workload = self.workload
        interest = interest_of(workload, self.settings)
        written = record.read(workload.record_text, workload.uid)
        following = interest.resolve(
            self.sources,
            recorded_sources(written.sources if written else (), "ns"),
            lambda ref: self.sources[ref].traits if ref in self.sources else None,
            lambda ref: self.sources[ref].annotations if ref in self.sources else {},
        )
        live = {ref: self.sources.get(ref) for ref in following.follows}
        policy = policy_of(workload, {}, self.settings)
        return Snapshot(
            workload=workload,
            template=self.template,
            interest=interest,
            following=following,
            policy=policy,
            sources=live,
            record=written,
            keys=Keys(KEY, [KEY]),
        )

    def look(self):
        decision = decide(self.snapshot(), _Alone(self.pods), self.settings, self.now)
        metadata = self.object["metadata"]
        annotations = metadata["annotations"] = dict(metadata["annotations"])
        annotations.pop(record.ANNOTATION, None)
        if decision.record:
            annotations[record.ANNOTATION] = record.write(decision.record)
        if decision.template:
            self.template.update(decision.template)
        return decision

    def change(self, kind, name, data=None, **options):
        """Adopt the source, change it, and give the decision about that."""
        self.put(kind, name, {"before": "1"}, **options)
        self.look()
        self.put(kind, name, {"after": "2"} if data is None else data, **options)
        return self.look()
