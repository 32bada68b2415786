"""`rollcall demo`: the whole flow, on a throwaway local control plane."""

import json
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib import resources
from pathlib import Path
from typing import TypeVar

import click

from core.base.errors import RollcallError
from core.kube import kinds
from core.kube.kinds import Json
from core.model import record
from core.model.pods import Pod, project
from core.model.sources import ON_FAILURE, STAGES
from rollcall.local import binaries
from rollcall.local.controlplane import ControlPlane, answers_ok
from rollcall.local.kubelet import CRASH, Kubelet
from rollcall.local.process import LOOPBACK, Process, free_port

T = TypeVar("T")

_NAMESPACE = "default"
_WORKLOAD = f"{_NAMESPACE}/deployment/web"
_UPDATED = "dev.rollcall.configmap.updated"
_GREETING = f"{_NAMESPACE}/greeting"
_PATIENCE = 60
_SHOP = "shop"
_SHOP_APPS = ("api", "billing", "cart", "search", "web")
_SHOP_CONFIG = "configmap/settings"
_SHOP_STAGES = "1,50%"
_FLAGS = ("--healthy-period=1s", "--bake=1s")


def run(keep: bool) -> None:
    """Show a bad change that undoes itself, then a good one. With `keep`, stay up afterwards."""
    binaries.find("etcd")  # a download shows its progress before the story starts
    with _signals_interrupt(), ExitStack() as stack:
        _step("Starting etcd, kube-apiserver and kube-controller-manager")
        demo = _Demo(stack.enter_context(ControlPlane()), stack)
        _show(demo.cluster.url)
        stack.enter_context(closing(Kubelet(demo.cluster, "stand-in")))
        _show("No container runs here: the pods and their states are a stand-in kubelet's.")
        demo.create_shop()
        demo.start_rollcall()
        demo.break_shop()
        demo.apply_example()
        demo.edit_configmap()
        demo.show_replica_sets()
        if keep:
            demo.stay_up()
    click.echo("\nStopped everything and removed the cluster.")
    if not keep:
        click.echo("`rollcall demo --keep` leaves it up to play with.")


class _Demo:
    def __init__(self, cluster: ControlPlane, stack: ExitStack) -> None:
        self.cluster = cluster
        self._stack = stack
        self._programs: list[Process] = []

    def create_shop(self) -> None:
        self.cluster.request("POST", kinds.NAMESPACES.path(), {"metadata": {"name": _SHOP}})
        metadata = {"name": "settings", "annotations": {STAGES: _SHOP_STAGES, ON_FAILURE: "undo"}}
        settings = {"metadata": metadata, "data": {"MODE": "normal"}}
        self.cluster.request("POST", kinds.SOURCES[kinds.CONFIGMAP].path(_SHOP), settings)
        for name in _SHOP_APPS:
            self.cluster.request("POST", kinds.DEPLOYMENT.path(_SHOP), _shop_app(name))

    def start_rollcall(self) -> None:
        _step(f"Starting Rollcall with {' '.join(_FLAGS)}")
        self._handler, self._sink = self._start("handler", "--port")
        self._exporter, _ = self._start("exporter", "--metrics-port", f"--sink={self._sink}")
        _show(f"The exporter watches the cluster and posts to the handler at {self._sink}")

    def apply_example(self) -> None:
        _step('Now a ConfigMap, and a Deployment with reloader.stakater.com/auto: "true"')
        example = resources.files("rollcall").joinpath("demo.yaml").read_text()
        _show(self.cluster.kubectl("apply", "-f", "-", stdin=example))
        self._show_decision("adopted")
        self._wait("the first ReplicaSet", self._replica_sets)

    def edit_configmap(self) -> None:
        _step("Editing the ConfigMap")
        self._kubectl(*_edit("Good morning"))

        _step("The exporter waits for further edits, then sends a CloudEvent")
        event = self._logged(self._exporter, msg="event sent", type=_UPDATED, subject=_GREETING)
        _show_fields(event, "type", "subject", "id", "status")

        _step("The handler compares the ConfigMap with its record, and decides")
        self._show_decision("rolled")

    def show_replica_sets(self) -> None:
        _step("Kubernetes rolls the Deployment")
        self._wait("a new ReplicaSet", lambda: len(self._replica_sets()) > 1)
        for age, replica_set in zip(("old", "new"), self._replica_sets(), strict=True):
            container = replica_set["spec"]["template"]["spec"]["containers"][0]
            markers = [f"{entry['name']}={entry['value']}" for entry in container.get("env", ())]
            _show("  ".join([f"{age} ReplicaSet", replica_set["metadata"]["name"], *markers]))

    def break_shop(self) -> None:
        _step("Five Deployments share a ConfigMap that has these annotations")
        _show(f'{STAGES}: "{_SHOP_STAGES}"\n{ON_FAILURE}: undo')
        self._rollcall("wait", _SHOP_CONFIG)
        serving = self._shop_pods()
        # Times are whole seconds, and only pods that are older than a change are known to lack it.
        old_at = max(pod.started for pod in serving) + 2
        self._wait("the pods to age", lambda: time.time() > old_at)

        _step("Someone merges a bad change, and goes to bed")
        self._kubectl(
            "patch", _SHOP_CONFIG, "-n", _SHOP, "-p", json.dumps({"data": {"MODE": CRASH}})
        )
        _show(f'(The stand-in kubelet crashes a pod that starts with the value "{CRASH}".)')
        self._show_wait(exit_code=1)

        _step("It broke one new pod, and Rollcall has taken it back")
        self._wait("the way back", self._is_shop_repaired)
        self._show_command("status", _SHOP_CONFIG)
        self._show_command("history")
        same = {pod.uid for pod in serving} & {pod.uid for pod in self._shop_pods()}
        _step(f"{len(same)} of the {len(serving)} pods that served before still do")

    def stay_up(self) -> None:
        kubectl = shlex.quote(str(binaries.find("kubectl")))
        headers = {
            "specversion": "1.0",
            "id": "1",
            "source": "curl",
            "type": _UPDATED,
            "subject": _GREETING,
        }
        curl = ["curl", "-X", "POST", f"{self._sink}/?report=true"]
        for name, value in headers.items():
            curl += ["-H", f"ce-{name}: {value}"]
        try:
            _step("Your turn, in another terminal")
            _show(f"export KUBECONFIG={shlex.quote(str(self.cluster.kubeconfig))}")
            _show(f"{kubectl} {shlex.join(_edit('Good evening'))}")
            _show(f"{kubectl} get replicasets")
            _show(shlex.join(curl))
            history = ["history", _SHOP_CONFIG, "-n", _SHOP, "--diff"]
            _show(shlex.join([sys.executable, "-m", "rollcall", *history]))
            _show(shlex.join(["tail", "-f", *(str(p.log_file) for p in self._programs)]))
            click.echo("\nCtrl-C stops the demo.")
            while True:
                self._check_programs()
                time.sleep(0.5)
        except KeyboardInterrupt:
            return

    def _start(self, verb: str, port_flag: str, *flags: str) -> tuple[Process, str]:
        port = free_port()
        url = f"http://{LOOPBACK}:{port}"
        command = [sys.executable, "-m", "rollcall", verb, f"{port_flag}={port}", *flags]
        program = Process(
            f"the {verb}",
            [*command, *_FLAGS, "--log-format=json"],
            self.cluster.directory / f"{verb}.log",
            self._environment() | {"RELOADER_NAMESPACE": _NAMESPACE},
        )
        self._stack.callback(program.kill)
        self._programs.append(program)
        program.start()
        program.wait_until(lambda: answers_ok(f"{url}/readyz"))
        return program, url

    def _environment(self) -> dict[str, str]:
        return self.cluster.environment() | _python_path() | {"TMPDIR": str(self.cluster.directory)}

    def _kubectl(self, *words: str) -> None:
        _show(f"$ kubectl {shlex.join(words)}")
        _show(self.cluster.kubectl(*words))

    def _rollcall(self, *words: str, exit_code: int = 0) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", "rollcall", *words, "-n", _SHOP]
        ran = subprocess.run(
            command, env=self._environment(), capture_output=True, text=True, check=False
        )
        if ran.returncode != exit_code:
            raise RollcallError(f"`rollcall {words[0]}` exited with {ran.returncode}: {ran.stderr}")
        return ran

    def _show_command(self, *words: str) -> None:
        _show(f"$ rollcall {shlex.join(words)} -n {_SHOP}")
        _show(self._rollcall(*words).stdout)

    def _show_wait(self, exit_code: int) -> None:
        _show(f"$ rollcall wait {_SHOP_CONFIG} -n {_SHOP}\n...")
        ran = self._rollcall("wait", _SHOP_CONFIG, exit_code=exit_code)
        _show(f"{(ran.stdout + ran.stderr).splitlines()[-1]}\n$ echo $?\n{ran.returncode}")

    def _shop_records(self) -> list[record.Record]:
        listed = self.cluster.request("GET", kinds.DEPLOYMENT.path(_SHOP))["items"]
        texts = (kinds.dig(one, "metadata", "annotations", record.ANNOTATION) for one in listed)
        return list(filter(None, map(record.read_any, texts)))

    def _shop_pods(self) -> list[Pod]:
        return list(map(project, self.cluster.request("GET", kinds.PODS.path(_SHOP))["items"]))

    def _is_shop_repaired(self) -> bool:
        records = self._shop_records()
        outcomes = [one.roll.outcome for one in records if one.roll]
        return outcomes == [record.SUCCEEDED] and not any(one.pending for one in records)

    def _show_decision(self, action: str) -> None:
        decision = self._logged(self._handler, workload=_WORKLOAD, action=action)
        _show_fields(decision, "workload", "action", "reason")

    def _replica_sets(self) -> list[Json]:
        found = self.cluster.request("GET", kinds.REPLICA_SETS.path(_NAMESPACE))["items"]
        revision = "deployment.kubernetes.io/revision"
        return sorted(found, key=lambda item: int(item["metadata"]["annotations"][revision]))

    def _logged(self, program: Process, **fields: str) -> Json:
        def matching() -> list[Json]:
            whole_lines = program.log.split("\n")[:-1]
            lines = [json.loads(line) for line in whole_lines if line.startswith("{")]
            return [line for line in lines if fields.items() <= line.items()]

        return self._wait(f"{program.name} to log {fields}", matching)[0]

    def _wait(self, what: str, find: Callable[[], T]) -> T:
        deadline = time.monotonic() + _PATIENCE
        while not (found := find()):
            self._check_programs()
            if time.monotonic() > deadline:
                logs = "\n".join(program.log_tail for program in self._programs)
                raise RollcallError(f"waited {_PATIENCE} s for {what}. The logs end:\n{logs}")
            time.sleep(0.05)
        return found

    def _check_programs(self) -> None:
        for program in (self.cluster.apiserver, *self._programs):
            program.check_running()


@contextmanager
def _signals_interrupt() -> Iterator[None]:
    """Clean up after `kill` or a closed terminal as after Ctrl-C."""
    numbers = (signal.SIGTERM, signal.SIGHUP)
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _python_path() -> dict[str, str]:
    """The children have another home and working folder, and must import the same code."""
    return {"PYTHONPATH": ":".join(str(Path(entry).absolute()) for entry in sys.path)}


def _shop_app(name: str) -> Json:
    container = {"name": name, "image": name, "envFrom": [{"configMapRef": {"name": "settings"}}]}
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}
    return {
        "metadata": {"name": name, "annotations": {"reloader.stakater.com/auto": "true"}},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }


def _edit(greeting: str) -> list[str]:
    return ["patch", "configmap", "greeting", "-p", json.dumps({"data": {"GREETING": greeting}})]


def _step(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _show(text: str) -> None:
    for line in text.splitlines():
        click.echo(f"  {line}".rstrip())


def _show_fields(line: Json, *names: str) -> None:
    for name in names:
        _show(f"{name + ':':<10}{line[name]}")
