"""Renders knative/ from the chart's default values. `--check` only reports a difference."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml

from rollcall.local import binaries

CHART = Path(__file__).resolve().parent
MANIFESTS = CHART.parent / "knative"
NAME = "rollcall"

_HEADER = "# Rendered from chart/ by `make manifests`. Change the chart, not this file.\n"
_NAMESPACE = f"apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {NAME}\n"


def rendered() -> dict[str, str]:
    """The text of each file of knative/, by name."""
    output = subprocess.run(
        [binaries.find("helm"), "template", NAME, CHART, "--namespace", NAME],
        env={**os.environ, "KUBECONFIG": os.devnull},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    # Helm does not manage what kubectl applies.
    output = re.sub(r"(?m)^ *app\.kubernetes\.io/managed-by: Helm\n", "", output)

    documents = {"namespace.yaml": [_NAMESPACE]}
    for document in re.split(r"(?m)^---\n", output)[1:]:
        source, _, body = document.partition("\n")
        documents.setdefault(Path(source).name, []).append(body.strip() + "\n")
    files = {name: "---\n".join(bodies) for name, bodies in documents.items()}
    kustomization = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": list(files),
    }
    files["kustomization.yaml"] = yaml.safe_dump(kustomization)
    return {name: _HEADER + text for name, text in files.items()}


def outdated(folder: Path = MANIFESTS) -> list[str]:
    """The files that are missing from the folder, differ, or should not be there."""
    wanted = rendered()
    found = {path.name: path.read_text() for path in folder.glob("*.yaml")}
    return sorted(name for name in wanted | found if wanted.get(name) != found.get(name))


def write(folder: Path = MANIFESTS) -> None:
    files = rendered()
    folder.mkdir(exist_ok=True)
    for path in folder.glob("*.yaml"):
        path.unlink()
    for name, text in files.items():
        (folder / name).write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    if not parser.parse_args().check:
        write()
    elif names := outdated():
        sys.exit(f"knative/ differs from the chart in {', '.join(names)}: run `make manifests`")


if __name__ == "__main__":
    main()
