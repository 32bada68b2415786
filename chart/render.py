"""Writes what follows from the chart: its list of defaults, knative/, or a release's files."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from core import __version__
from rollcall.local import binaries

CHART = Path(__file__).resolve().parent
MANIFESTS = CHART.parent / "knative"
NAME = "rollcall"
DEFAULTS = "files/defaults.yaml"

_MODES = ("knative", "standalone")
_HEADER = "# Rendered from chart/ by `make manifests`. Change the chart, not this file.\n"
_NAMESPACE = f"apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {NAME}\n"


def rendered() -> dict[str, str]:
    """The text of each file of knative/, by name."""
    files = _manifests(CHART, "knative")
    kustomization = {
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": list(files),
    }
    files["kustomization.yaml"] = yaml.safe_dump(kustomization)
    return {name: _HEADER + text for name, text in files.items()}


def defaults(chart: Path = CHART) -> str:
    """The text of files/defaults.yaml: each value that the schema names, by its dotted path.

    A map of the user's own keys, such as `resources`, is one value. So null still removes a single
    entry from it.
    """

    def lines(schema: dict[str, Any], value: Any, path: tuple[str, ...]) -> Iterator[str]:
        if "properties" not in schema:
            yield f"{'.'.join(path)}: {json.dumps(value)}\n"
        for key, inner in schema.get("properties", {}).items():
            yield from lines(inner, (value or {}).get(key), (*path, key))

    schema = json.loads((chart / "values.schema.json").read_text())
    return _HEADER + "".join(lines(schema, yaml.safe_load((chart / "values.yaml").read_text()), ()))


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


def write_release(folder: Path, repository: str) -> None:
    """The packaged chart and an install file for each mode, all naming that image."""
    with tempfile.TemporaryDirectory() as scratch:
        chart = Path(shutil.copytree(CHART, Path(scratch, NAME)))
        _set(chart / "values.yaml", "  repository", repository)
        (chart / DEFAULTS).write_text(defaults(chart))
        _helm("package", chart, "--destination", folder)
        for mode in _MODES:
            text = "---\n".join(_manifests(chart, mode).values())
            (folder / f"install-{mode}.yaml").write_text(text)


def _manifests(chart: Path, mode: str) -> dict[str, str]:
    output = _helm("template", NAME, chart, "--namespace", NAME, "--set", f"mode={mode}")
    # Helm does not manage what kubectl applies.
    output = re.sub(r"(?m)^ *app\.kubernetes\.io/managed-by: Helm\n", "", output)

    documents = {"namespace.yaml": [_NAMESPACE]}
    for document in re.split(r"(?m)^---\n", output)[1:]:
        source, _, body = document.partition("\n")
        documents.setdefault(Path(source).name, []).append(body.strip() + "\n")
    return {name: "---\n".join(bodies) for name, bodies in documents.items()}


def _helm(*args: str | Path) -> str:
    return subprocess.run(
        [binaries.find("helm"), *args],
        env={**os.environ, "KUBECONFIG": os.devnull},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout


def _set(file: Path, key: str, value: str) -> None:
    """Changes one line, which keeps the file's comments."""
    file.write_text(re.sub(f"(?m)^{key}: .*", lambda _: f'{key}: "{value}"', file.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only report a difference")
    parser.add_argument("--release", nargs=2, metavar=("FOLDER", "IMAGE_REPOSITORY"))
    args = parser.parse_args()
    if args.release:
        write_release(Path(args.release[0]), args.release[1])
    elif not args.check:
        for key in ("version", "appVersion"):
            _set(CHART / "Chart.yaml", key, __version__)
        (CHART / DEFAULTS).write_text(defaults())
        write()
    elif (CHART / DEFAULTS).read_text() != defaults():
        sys.exit(f"chart/{DEFAULTS} differs from values.yaml: run `make manifests`")
    elif names := outdated():
        sys.exit(f"knative/ differs from the chart in {', '.join(names)}: run `make manifests`")


if __name__ == "__main__":
    main()
