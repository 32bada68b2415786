"""An edit with the handler at zero, and with it awake, on a cluster with Knative that you name."""

import os
import statistics
import time
from contextlib import closing
from types import SimpleNamespace

import click

from bench.speed import table
from bench.speed.arena import Arena
from tests.e2e.apps import PATIENCE
from tests.e2e.cluster import NamedCluster
from tests.e2e.releases import Release
from tests.support.waiting import wait_for

_GOAL_SECONDS = 0.3
_REST_SECONDS = 5


@click.command()
@click.option("--context", required=True, help="Of your kubeconfig, as for `make e2e`.")
@click.option("--image", required=True, help="Rollcall's, with a tag.")
@click.option("--rounds", default=5, type=click.IntRange(1), show_default=True)
def main(context: str, image: str, rounds: int) -> None:
    """Install Rollcall in namespaces of its own, time edits, and remove it."""
    kubeconfig = os.environ.get("KUBECONFIG", "")
    with NamedCluster(
        SimpleNamespace(context=context, image=image, kubeconfig=kubeconfig)
    ) as named:
        if not named.has_knative:
            raise click.ClickException("this cluster has no Knative Serving and Eventing")
        with closing(Release(named, "knative")) as release:
            release.install()
            table.heading()
            for consumers in (1, 100):
                _compare(release, consumers, rounds)


def _compare(release: Release, consumers: int, rounds: int) -> None:
    arena = Arena(release.cluster, release.namespace().name, replicas=0)
    names = [f"app-{number}" for number in range(consumers)]
    arena.add_sources("configmap", ["shared"])
    arena.add_consumers(dict.fromkeys(names, "shared"))
    arena.wait_recorded()
    cold: list[float] = []
    warm: list[float] = []
    for _ in range(rounds):
        wait_for(lambda: not release.pods("handler"), timeout=PATIENCE)
        for times in (cold, warm):
            time.sleep(_REST_SECONDS)
            times.append(arena.time(lambda: arena.edit("shared"), names))
    gap = statistics.median(cold) - statistics.median(warm)
    goal = f"within {_GOAL_SECONDS} s" if consumers == 1 else ""
    result = f"cold {_spread(cold)}, warm {_spread(warm)}"
    table.alone(f"From an edit to {consumers} patched", result, goal, gap <= _GOAL_SECONDS)


def _spread(times: list[float]) -> str:
    return f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"


if __name__ == "__main__":
    main()
