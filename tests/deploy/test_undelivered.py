"""A NetworkPolicy that was written for Reloader lets the exporter reach only the API server.

No policy is enforced here. A port on which nothing listens stands in for it.
"""

import json

from rollcall.local.process import free_port
from tests.support.manifests import AUTO
from tests.support.waiting import wait_for


def test_status_says_that_events_are_not_delivered_until_they_are(ns, launch):
    port, env = free_port(), {"RELOADER_NAMESPACE": ns.name}
    launch.exporter(ns, sink=f"http://127.0.0.1:{port}", home=ns, env=env, in_pod=True)
    web = ns.deployment(uses=[ns.configmap()], annotations=AUTO)

    def is_noted():
        return "annotations" in ns.get("ConfigMap", "reloader-meta-info")["metadata"]

    def notes():
        done = launch.command("status", "-n", ns, "-o", "json", home=ns.name)
        return [note for note in json.loads(done.stdout)["notes"] if "not delivered" in note]

    wait_for(is_noted)
    (note,) = notes()
    assert "(Connection refused)" in note
    assert f"NetworkPolicies in {ns.name}" in note

    launch.handler(ns, port=port, home=ns)
    web.wait_recorded()
    wait_for(lambda: not is_noted())
    assert notes() == []
