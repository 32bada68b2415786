"""Finds the Kubernetes programs, and downloads them where conda-forge has builds."""

import asyncio
import fcntl
import hashlib
import os
import platform
import shutil
import sys
from pathlib import Path

from core.base.errors import RollcallError

CHANNEL = "conda-forge"
PACKAGES = (
    "etcd ==3.4.16",
    "kubernetes-server ==1.34.3",
    "kubernetes-client ==1.34.3",
    "kubernetes-helm ==4.2.0",
)
# A download of its own, so that the demo does without it and `make lint` needs nothing else.
_LINTERS = ("actionlint ==1.7.12",)
_PLATFORMS = {("Linux", "x86_64")}


def find(program: str) -> Path:
    """The path of etcd, kube-apiserver, kube-controller-manager, kubectl, helm or actionlint.

    KUBEBUILDER_ASSETS comes first, then the pinned download, then PATH.
    """
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if assets and (found := shutil.which(program, path=assets)):
        return Path(found).absolute()
    try:
        download = ("linters", _LINTERS) if program == "actionlint" else ("control-plane", PACKAGES)
        return _downloaded(*download) / "bin" / program
    except RollcallError as error:
        if found := shutil.which(program):
            print(f"Using {found}, since {error}.", file=sys.stderr)
            return Path(found).absolute()
        raise RollcallError(
            f"{program} was not found, and {error}. To use your own build, put it on PATH "
            "or in a folder named by KUBEBUILDER_ASSETS."
        ) from error


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rollcall"


def _downloaded(name: str, packages: tuple[str, ...]) -> Path:
    system, machine = platform.system(), platform.machine()
    if (system, machine) not in _PLATFORMS:
        raise RollcallError(f"there is no download for {system} on {machine}")
    pins = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    prefix = cache_dir() / f"{name}-{pins}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with prefix.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)  # an interrupted download
                asyncio.run(_install(prefix, packages))
                complete.touch()
    except OSError as error:
        raise RollcallError(
            f"the cache {prefix.parent} cannot be written ({error.strerror}); "
            "XDG_CACHE_HOME moves it"
        ) from error
    return prefix


async def _install(prefix: Path, packages: tuple[str, ...]) -> None:
    try:
        import rattler
    except ImportError as error:
        raise RollcallError(
            "downloading needs Rollcall's demo extra (in a checkout: pip install '.[demo]')"
        ) from error

    names = ", ".join(package.split()[0] for package in packages)
    print(f"Downloading {names} from {CHANNEL} into {prefix}", file=sys.stderr)
    downloads = prefix / ".downloads"
    try:
        records = await rattler.solve(
            [CHANNEL],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) // 10**6
        print(f"  {len(records)} packages, {megabytes} MB; this happens once", file=sys.stderr)
        await rattler.install(
            records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty()
        )
    except Exception as error:  # rattler's errors have no common base
        cause = " ".join(str(error).split())[:300]
        raise RollcallError(f"the download from {CHANNEL} failed ({cause})") from error
    finally:
        shutil.rmtree(downloads, ignore_errors=True)
