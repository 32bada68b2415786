"""What `rollcall lint` takes for large and for hostile files: `python -m bench.lint [WORD]`.

Each file gets a process of its own, with 300 MB of address space. Linux only.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable

_MEMORY = 300 * 10**6
_LIST = "configmap.reloader.stakater.com/reload"
_THING = "apiVersion: example.com/v1\nkind: Thing\n"


def _workload(name: str, annotations: dict[str, str]) -> str:
    container = {"name": "app", "image": "app:1", "envFrom": [{"configMapRef": {"name": name}}]}
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    metadata = {"name": name, "namespace": "shop", "annotations": annotations}
    return json.dumps(
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
    )


def _documents(texts: Iterable[str]) -> str:
    return "\n---\n".join(texts)


def _apps(count: int) -> str:
    """Each has its ConfigMap, and lists one more that no file defines."""
    return _documents(
        _workload(name, {_LIST: f"{name},{name}-shared", "rollcall/delay": "30s"})
        + f"\n---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}"
        for name in (f"service-{number}" for number in range(count))
    )


def _costly_patterns(workload: int) -> str:
    return ",".join(f"{workload}-{number}\\pL{{400}}" for number in range(100))


FILES: dict[str, Callable[[], str]] = {
    "1 workload": lambda: _apps(1),
    "500 workloads": lambda: _apps(500),
    "5,000 workloads": lambda: _apps(5000),
    "a list of 600,000 mappings": lambda: "- {a: 1}\n" * 600_000,
    "the same inside an object": lambda: f"{_THING}list:\n" + "- {a: 1}\n" * 600_000,
    "200,000 mappings of two lines": lambda: f"{_THING}list:\n" + "- ab: 11\n  cd: 22\n" * 199_000,
    "600,000 anchors": lambda: "".join(f"- &a{number} 11\n" for number in range(600_000)),
    "300,000 documents": lambda: "---\nkind: Thing\n" * 300_000,
    "a million digits and a letter": lambda: f"{_THING}a: {'1' * 10**6}x",
    "a value of 30 MB": lambda: f"{_THING}values: 'a: {'x' * 30 * 10**6}'",
    "2,000 workloads of 100 costly patterns": lambda: _documents(
        _workload("web", {_LIST: _costly_patterns(number)}) for number in range(2000)
    ),
    "50,000 misspelt annotations": lambda: _workload(
        "web", {f"rollcall/delay-{number}": "1" for number in range(50_000)}
    ),
}


def main() -> None:
    print("| File | MB | Processor, s | Peak memory, MB | Exit | Last word |\n|-|-|-|-|-|-|")
    for title in (title for title in FILES if "".join(sys.argv[1:]) in title):
        with tempfile.NamedTemporaryFile("w") as file, tempfile.TemporaryFile("w+") as errors:
            size = file.write(FILES[title]())
            file.flush()
            process = subprocess.Popen(
                [sys.executable, "-m", "rollcall", "lint", file.name],
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )
            resource.prlimit(process.pid, resource.RLIMIT_AS, (_MEMORY, _MEMORY))
            _, status, usage = os.wait4(process.pid, 0)
            errors.seek(0)
            said = errors.read().replace(file.name, "FILE").splitlines()
        seconds, code = usage.ru_utime + usage.ru_stime, os.waitstatus_to_exitcode(status)
        cells = (title, f"{size / 1e6:.1f}", f"{seconds:.1f}", usage.ru_maxrss // 1000, code)
        print("|", " | ".join(map(str, (*cells, " ".join(said[-2:])))), "|", flush=True)


if __name__ == "__main__":
    main()
