"""Brings a sandbox up and takes it down, from outside its supervisor."""

import contextlib
import dataclasses
import fcntl
import json
import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gangop.kube.resources import Json
from gangop.sandbox.processes import SandboxError, spawn, tail

STOP_SECONDS = 20


@dataclass(frozen=True, kw_only=True)
class Options:
    binaries: str
    definitions: list[Json] = field(default_factory=list)
    """CRDs to install before the controllers start."""
    api_flags: list[str] = field(default_factory=list)
    """More flags for kube-apiserver."""
    racks: int = 1
    nodes_per_rack: int = 18
    gpus_per_node: int = 4
    driver: str = "blocking"
    start_seconds: float = 0.5
    feature_gates: str = "DRADeviceBindingConditions=true,DRAExtendedResource=true"
    rdma: str | None = None
    fabric: str | None = None
    slurm: bool = False
    audit: bool = False
    simulate: bool = True


class Layout:
    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()
        self.options = self.directory / "gangop-sandbox.json"
        self.lock = self.directory / "supervisor.pid"
        self.ready = self.directory / "ready"
        self.kubeconfig = self.directory / "kubeconfig"
        self.logs = self.directory / "logs"
        self.bin = self.directory / "bin"

    def supervisor(self) -> int | None:
        """Its process id. The lock proves that the id has not passed to another process."""
        with contextlib.suppress(FileNotFoundError), self.lock.open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(lock.read() or 0) or None
        return None

    def clear(self) -> None:
        """Removes what a sandbox wrote, and nothing that the user put beside it."""
        if not self.options.exists():
            return
        for name in ("bin", "etcd", "logs", "pki", "volume-plugins"):
            shutil.rmtree(self.directory / name, ignore_errors=True)
        for file in (self.ready, self.kubeconfig, self.lock, self.options):
            file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.directory.rmdir()


def up(directory: Path, options: Options, *, detached: bool = True) -> Layout:
    layout = Layout(directory)
    if layout.supervisor():
        remedy = "Use it, or take it down first."
        raise SandboxError(f"A sandbox is already up in {directory}. {remedy}")
    layout.clear()
    layout.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(layout.directory.iterdir()):
        raise SandboxError(f"{directory} has other files in it. Give --dir a new or empty folder.")
    with layout.options.open("x") as file:
        json.dump(dataclasses.asdict(options), file)
    layout.logs.mkdir()
    layout.bin.mkdir()
    (layout.bin / "kubectl").symlink_to(Path(options.binaries) / "kubectl")
    log = layout.logs / "supervisor.log"
    command = [sys.executable, "-m", "gangop.sandbox.supervisor", str(layout.directory)]
    supervisor = spawn(command, log, when_orphaned=None if detached else signal.SIGTERM)
    try:
        while not layout.ready.exists():
            if supervisor.poll() is not None:
                raise SandboxError(f"The sandbox did not start:\n{tail(log, 30)}")
            time.sleep(0.05)
    except BaseException:
        supervisor.terminate()
        supervisor.wait()
        raise
    return layout


def restart_api(layout: Layout) -> None:
    """Has the API server killed and started again, and waits for neither."""
    if not (pid := layout.supervisor()):
        raise SandboxError(f"No sandbox is up in {layout.directory}.")
    os.kill(pid, signal.SIGUSR1)


def down(directory: Path) -> bool:
    """Returns whether a sandbox was running."""
    layout = Layout(directory)
    pid = layout.supervisor() if layout.options.exists() else None
    deadline = time.monotonic() + STOP_SECONDS
    if pid:
        os.kill(pid, signal.SIGTERM)
        while layout.supervisor():
            if time.monotonic() > deadline:
                os.kill(pid, signal.SIGKILL)  # The kernel then ends its children.
            time.sleep(0.05)
    layout.clear()
    return pid is not None


@contextlib.contextmanager
def temporary(directory: Path, options: Options) -> Iterator[Layout]:
    """A sandbox that ends with this block, or with this process."""
    layout = up(directory, options, detached=False)
    try:
        yield layout
    finally:
        down(directory)
