"""Fetches etcd, the Kubernetes servers and kubectl from conda-forge, once."""

import asyncio
import fcntl
import os
import sys
from pathlib import Path

from gangop.sandbox.processes import SandboxError

KUBERNETES_VERSION = "1.34.3"
PACKAGES = (
    f"kubernetes-server={KUBERNETES_VERSION}",
    f"kubernetes-client={KUBERNETES_VERSION}",
    "etcd=3.4",
)


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gangop"


def fetch() -> Path:
    """Returns the folder that holds the programs."""
    return _fetch(f"kubernetes-{KUBERNETES_VERSION}", PACKAGES)


def tools(*packages: str) -> Path:
    """The same for programs that only tests need, such as helm."""
    return _fetch("-".join(packages).replace("=", "-"), packages)


def _fetch(folder: str, wanted: tuple[str, ...]) -> Path:
    if sys.platform != "linux":
        raise SandboxError("The sandbox runs on Linux only. Use a virtual machine or WSL.")
    cache = cache_directory()
    prefix = cache / folder
    complete = prefix / ".complete"
    prefix.mkdir(parents=True, exist_ok=True)
    if not complete.exists():
        with (cache / "download.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                print(f"Fetching {', '.join(wanted)} into {cache}", file=sys.stderr)
                asyncio.run(_install(wanted, prefix, cache / "packages"))
                complete.touch()
    return prefix / "bin"


async def _install(wanted: tuple[str, ...], prefix: Path, packages: Path) -> None:
    import rattler  # Large, and needed only once.

    try:
        found = await rattler.solve(
            ["conda-forge"],
            wanted,
            gateway=rattler.Gateway(cache_dir=packages / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(found, prefix, cache_dir=packages, show_progress=True)
    except Exception as error:  # rattler's errors share no base class.
        raise SandboxError(
            f"Cannot fetch {', '.join(wanted)} from conda-forge: {error}. "
            "Check the network and the free disk space, then try again."
        ) from error
