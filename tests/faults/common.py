from tests.support.manifests import AUTO
from tests.support.waiting import wait_for


def consumer(ns, kind="configmap", annotations=None, **options):
    """A new source, and a Deployment that follows it."""
    source = getattr(ns, kind)()
    annotations = {**AUTO, **(annotations or {})}
    return source, ns.deployment(uses=[source], annotations=annotations, **options)


def recorded(*workloads):
    for workload in workloads:
        workload.wait_recorded()


def warning(workload, reason):
    """The message of that Warning Event, once there is one."""
    found = wait_for(lambda: workload.events(type="Warning", reason=reason), f"the Event {reason}")
    return found[0]["message"]


def wait_noted(workload, source):
    """Wait until the handler has weighed the source as it is now."""
    version, label = (
        source.get()["metadata"]["resourceVersion"],
        f"{source.kind.lower()}/{source.name}",
    )
    wait_for(lambda: (workload.record or {}).get("sources", {}).get(label, {}).get("rv") == version)
