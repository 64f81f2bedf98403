"""Child processes that cannot outlive their parent."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_PR_SET_PDEATHSIG = 1


class SandboxError(Exception):
    """Something that the user can read and act on."""


def spawn(
    command: Sequence[str | Path],
    log: Path,
    environment: Mapping[str, str] | None = None,
    *,
    when_orphaned: signal.Signals | None = signal.SIGKILL,
) -> subprocess.Popen[bytes]:
    """The kernel sends the signal when the calling thread ends, even by SIGKILL."""
    prctl = ctypes.CDLL(None).prctl
    with log.open("ab") as output:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(environment or {})},
            start_new_session=True,  # So that Ctrl-C reaches the parent, which stops them in order.
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(when_orphaned or 0)),
        )


@contextlib.contextmanager
def stopping(process: subprocess.Popen[bytes], grace: float) -> Iterator[subprocess.Popen[bytes]]:
    try:
        yield process
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(grace)
        process.kill()
        process.wait()


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def tail(log: Path, lines: int = 15) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:])
