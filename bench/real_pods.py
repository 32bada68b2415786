"""What only real pods can show, on a cluster that you name. docs/performance.md has the figures."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import click

from core.kube.kinds import Json
from rollcall.local.controlplane import ApiError
from tests.e2e.apps import App, AppNamespace, is_ending, let_pods_age, wait_for
from tests.e2e.cluster import NamedCluster
from tests.e2e.releases import Release
from tests.support.manifests import AUTO

_PROBE = {"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 2}}
_UNDO = {"rollcall/on-failure": "undo", "rollcall/stages": "1"}
_PERSON_SECONDS = 40
_RELOAD = {"rollcall/action": "reload", "rollcall/reload-command": "nginx -s reload"}
# For each way: the workload's annotations, and the path that shows the value.
_WAYS = {
    "reload in place": (AUTO | _RELOAD, "loaded"),
    "rolling restart": (AUTO, "loaded"),
    "the kubelet alone, until the file changes": ({}, "file"),
}
_NGINX = """
pid /tmp/nginx.pid;
events {}
http { server { listen 8080; root /etc/nginx; location /loaded { return 200 "VALUE"; } } }
"""


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(["undo", "live"]))
@click.option("--context", required=True, help="Of your kubeconfig, as for `make e2e`.")
@click.option("--image", required=True, help="Rollcall's, with a tag.")
@click.option("--app-image", default="busybox:1.37", show_default=True)
@click.option("--nginx-image", default="nginx:1.27-alpine", show_default=True)
@click.option("--reloader-image", help="To compare with. It runs in a pod, for one namespace.")
@click.option("--rounds", default=3, type=click.IntRange(1), show_default=True)
def main(names: tuple[str, ...], reloader_image: str | None, rounds: int, **options: str) -> None:
    """Install Rollcall in namespaces of its own, run these benchmarks or both, and remove it."""
    given = SimpleNamespace(kubeconfig=os.environ.get("KUBECONFIG", ""), **options)
    with NamedCluster(given) as cluster, closing(Release(cluster, "standalone")) as release:
        release.install({"rollcall": {"allowUndo": True, "allowReload": True}})
        if "undo" in names or not names:
            _show_undo("Rollcall", [_bad_edit(release.namespace()) for _ in range(rounds)])
            release.delete_namespaces()
            if reloader_image:
                with closing(AppNamespace(cluster, cluster.unique("rollcall-e2e"))) as ns:
                    _start_reloader(ns, reloader_image)
                    _show_undo("Reloader, and a person", [_bad_edit(ns, by_hand=True)])
        for pods in (2, 50) if "live" in names or not names else ():
            _edit_to_live(release.namespace(), pods, rounds)
            release.delete_namespaces()


def _bad_edit(ns: AppNamespace, by_hand: bool = False) -> tuple[float, int]:
    """Seconds until the good content is back, and how many of the 8 serving pods have gone."""
    config = ns.configmap(data={"CONTENT": "old"}, annotations=_UNDO)
    apps = [ns.unseen_app(config, replicas=2, container=_PROBE, annotations=AUTO) for _ in range(4)]
    serving = {pod for app in apps for pod in app.serving().items()}
    let_pods_age()
    edited = time.time()
    config.edit({"CONTENT": "crash"})
    if by_hand:
        time.sleep(_PERSON_SECONDS)
        config.edit({"CONTENT": "old"})
    wait_for(lambda: config.get()["data"]["CONTENT"] == "old")
    seconds = time.time() - edited
    wait_for(lambda: any(app.rolls > 1 for app in apps))
    for app in apps:
        ns.kubectl("rollout", "status", f"deployment/{app.name}")
        app.wait_running("old", "old")
    return seconds, len(serving - {pod for app in apps for pod in app.serving().items()})


def _show_undo(who: str, results: list[tuple[float, int]]) -> None:
    restarted = ", ".join(str(count) for _, count in results)
    times = _spread([seconds for seconds, _ in results])
    click.echo(
        f"Bad edit to good content, {who}: {times}; of 8 serving pods, {restarted} restarted"
    )


def _start_reloader(ns: AppNamespace, image: str) -> None:
    ns.kubectl(
        "create", "rolebinding", "peer", "--clusterrole=edit", f"--serviceaccount={ns}:default"
    )
    ns.kubectl("run", "peer", f"--image={image}", f"--env=KUBERNETES_NAMESPACE={ns}", "-l=app=peer")
    ns.kubectl("wait", "pod/peer", "--for=condition=Ready")


def _edit_to_live(ns: AppNamespace, pods: int, rounds: int) -> None:
    """Until every pod answers with the new value. Rollcall's quiet period of 2 s is included."""
    config = ns.configmap(data=_nginx_with("first"))
    container = _PROBE | {
        "image": ns.cluster.options.nginx_image,
        "command": ["nginx", "-g", "daemon off;"],
        "volumeMounts": [{"name": "volume-0", "mountPath": "/etc/nginx"}],
    }
    options = {"replicas": pods, "container": container, "annotations": AUTO}
    app, manifest = ns.app_manifest(config.use("volume"), **options)
    ns.started(manifest)
    for way, (annotations, path) in _WAYS.items():
        app.annotate(dict.fromkeys(AUTO | _RELOAD) | annotations)
        times = []
        for _ in range(rounds):
            wait_for(lambda: _is_at_rest(app, pods))
            value, edited = ns.cluster.unique("value"), time.time()
            config.edit(_nginx_with(value))
            _wait_until_served(app, path, value, pods)
            times.append(time.time() - edited)
        click.echo(f"Edit to live, {pods} pods, {way}: {_spread(times)}")


def _nginx_with(value: str) -> Json:
    return {"nginx.conf": _NGINX.replace("VALUE", value), "file": value}


def _is_at_rest(app: App, pods: int) -> bool:
    is_open = "outcome" not in (app.record or {}).get("roll", {"outcome": ""})
    return not is_open and len(app.pods()) == pods


def _wait_until_served(app: App, path: str, value: str, pods: int) -> None:
    done: set[str] = set()

    def ask(name: str) -> None:
        url = f"{app.cluster.path('Pod', name, app.ns.name)}:8080/proxy/{path}"
        with suppress(ApiError):
            if app.cluster.request("GET", url) == value:
                done.add(name)

    with ThreadPoolExecutor(4) as pool:
        while True:
            began = time.monotonic()
            names = {pod["metadata"]["name"] for pod in app.pods() if not is_ending(pod)}
            list(pool.map(ask, names - done))
            if names <= done and len(names) == pods:
                return
            time.sleep(max(0.05, time.monotonic() - began))  # It shares the node's cores.


def _spread(times: list[float]) -> str:
    return f"{statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})"


if __name__ == "__main__":
    main()
