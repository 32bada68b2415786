"""The built image does the main job. run.sh builds it and says where it is mounted.

Helm installs the chart, and each pod's container is then run as a kubelet would run it: with the
image's entry point and user, the pod's arguments, variables and volumes, and a read-only root.
"""

import json
import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from rollcall.local.process import LOOPBACK, free_port
from tests.deploy import pods
from tests.support.manifests import AUTO
from tests.support.programs import Exporter, Handler
from tests.support.waiting import wait_for

IMAGE = Path(os.environ["IMAGE_ROOT"])
CONFIG = json.loads(Path(os.environ["IMAGE_INSPECTION"]).read_text())["OCIv1"]["config"]
(PACKAGES,) = IMAGE.glob("opt/rollcall/lib/python3*/site-packages")

ENTER = """
root=$1 volumes=$2 user=$3 paths=$4; shift 4
mount --bind "$root" "$root"
for path in $paths; do mount --bind "$volumes$path" "$root$path"; done
mount -t proc proc "$root/proc"
mount -t tmpfs -o mode=755 tmpfs "$root/dev"
for device in null urandom; do touch "$root/dev/$device"; mount --bind "/dev/$device" "$root/dev/$device"; done
mkdir -m 1777 "$root/dev/shm"
mount -o remount,bind,ro "$root"
exec chroot --userspec="$user" "$root" env -i "$@"
"""  # noqa: E501


def contained(args, env=None, volumes="", paths=()):
    """The command that runs the image's entry point."""
    variables = [*CONFIG["Env"], *(f"{name}={value}" for name, value in (env or {}).items())]
    return [
        *("unshare", "--mount", "sh", "-ec", ENTER, "enter"),
        *(IMAGE, volumes, CONFIG["User"], " ".join(paths)),
        *(*variables, *CONFIG["Entrypoint"], *args),
    ]


@pytest.fixture
def run_pod(cluster, tmp_path):
    def run(role, ns, *flags, **ports):
        name = role.__name__.lower()
        (pod,) = wait_for(lambda: pods.of_component(ns, name))
        volumes = tmp_path / name
        # In the image, /var/run is a link to /run, which outside it would lead to the host's.
        paths = [path.removeprefix("/var") for path in pods.write_volumes(cluster, pod, volumes)]
        (volumes / "run").symlink_to(volumes / "var/run")
        (volumes / "tmp").chmod(0o1777)
        for path in paths:
            Path(f"{IMAGE}{path}").mkdir(parents=True, exist_ok=True)
        env = pods.environment(cluster, pod)
        env |= {"KUBERNETES_SERVICE_HOST": LOOPBACK, "KUBERNETES_SERVICE_PORT": cluster.port}
        args = [*pod["spec"]["containers"][0]["args"], f"--host={LOOPBACK}", *flags]
        args += [f"--{flag.replace('_', '-')}={port}" for flag, port in ports.items()]
        program = role(name, contained(args, env, volumes, paths), tmp_path / f"{name}.log")
        vars(program).update(ports)
        stack.callback(lambda: print(program.log))
        stack.callback(program.kill)
        program.start()
        return program.wait_ready()

    with ExitStack() as stack:
        yield run


def test_an_edit_rolls_its_consumer(ns, make_ns, run_pod):
    home = make_ns()
    pods.publish_ca(home)
    home.helm("install", "rollcall", "chart", "--set=mode=standalone,auth.enabled=true")
    handler = run_pod(Handler, home, port=free_port())
    exporter = run_pod(Exporter, home, f"--sink={handler.url}", metrics_port=free_port())
    config, secret = ns.configmap(), ns.secret()
    web = ns.deployment(uses=[config, secret], annotations=AUTO)
    web.wait_recorded()
    assert web.rolls == 0

    config.edit()
    web.wait_rolls(1)
    secret.edit()
    web.wait_rolls(2)

    for program in (exporter, handler):
        process = Path(f"/proc/{program.pid}")
        assert "Uid:\t65532\t65532" in (process / "status").read_text()
        mounts = [line.split() for line in (process / "mounts").read_text().splitlines()]
        assert [m[3].split(",")[0] for m in mounts if m[1] == "/"] == ["ro"]
        assert program.stop() == 0
        assert "Read-only" not in program.log
        assert "Traceback" not in program.log


def test_the_default_command_prints_help(tmp_path):
    program = Handler("help", contained(CONFIG["Cmd"]), tmp_path / "log")
    program.start()

    assert program.wait_exit() == 0, program.log
    assert "exporter" in program.log


def test_every_module_has_its_bytecode():
    sources = list(PACKAGES.rglob("*.py"))

    assert PACKAGES / "rollcall/cli.py" in sources
    assert [s for s in sources if not any(s.parent.glob(f"__pycache__/{s.stem}.*.pyc"))] == []


def test_nothing_of_the_demo_the_tests_or_the_build_is_in_it():
    unwanted = ("rollcall/demo*", "rollcall/local", "tests", "pip", "pytest", "rattler")

    assert [path for pattern in unwanted for path in PACKAGES.glob(pattern)] == []
    assert not (IMAGE / "src").exists()
    assert not (IMAGE / "opt/tools").exists()
