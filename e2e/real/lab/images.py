"""Image archives that containerd imports, made from folders."""

import hashlib
import json
import platform
import shutil
import tempfile
from pathlib import Path

from e2e.real.lab import packages
from e2e.real.lab.packages import run
from e2e.real.workloads import BUSYBOX, TORCH

PAUSE = "pause:e2e"
PATH = "/usr/local/bin:/usr/sbin:/usr/bin"
TORCH_MOUNT = "/opt/conda"
"""Where every container sees PyTorch. As a layer it would cost each node a gigabyte to unpack."""


def write(archive, name, layers, config):
    """In the format of `docker save`. The archive appears only when it is whole."""
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        folder, digests = Path(scratch) / "image", []
        folder.mkdir()
        files = [f"{index}.tar" for index in range(len(layers))]
        for file, layer in zip(files, layers, strict=True):
            run("tar", "-cf", folder / file, "-C", layer, ".")
            with (folder / file).open("rb") as opened:
                digests.append(f"sha256:{hashlib.file_digest(opened, 'sha256').hexdigest()}")
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
        about = {"architecture": architecture, "os": "linux", "config": config}
        about["rootfs"] = {"type": "layers", "diff_ids": digests}
        entry = {"Config": "config.json", "RepoTags": [name], "Layers": files}
        (folder / "config.json").write_text(json.dumps(about))
        (folder / "manifest.json").write_text(json.dumps([entry]))
        run("tar", "-cf", "../whole", "manifest.json", "config.json", *files, cwd=folder)
        (Path(scratch) / "whole").rename(archive)


def small(folder):
    """Those that a node has from its first start."""
    trees, env = packages.debian(), {"Env": [f"PATH={PATH}"]}
    write(folder / "busybox.tar", BUSYBOX, [trees / "busybox"], env | {"Cmd": ["sh"]})
    pause = ["sh", "-c", "trap exit TERM INT; sleep infinity & wait"]
    write(folder / "pause.tar", PAUSE, [trees / "busybox"], env | {"Entrypoint": pause})
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        programs = Path(scratch) / "top/usr/local/bin"
        programs.mkdir(parents=True)
        # The environment's own script names its interpreter by the path that it has outside.
        script = '#!/bin/sh\nexec python -m torch.distributed.run "$@"\n'
        (programs / "torchrun").write_text(script)
        (programs / "torchrun").chmod(0o755)
        config = {"Env": [f"PATH={PATH}:{TORCH_MOUNT}/bin", "PYTHONUNBUFFERED=1"]}
        write(folder / "torch.tar", TORCH, [trees / "slim", Path(scratch) / "top"], config)


def python_slim(version):
    """Stands in for python:<version>-slim: Debian's C library, busybox and conda-forge's Python."""
    prefix, slim = packages.python(version), packages.debian() / "slim"

    def make(folder):
        run("cp", "-a", f"{slim}/.", folder)
        unused = shutil.ignore_patterns("*.a", "tcl*", "tk*", "idlelib", "libpython*", "lib*san.*")
        for name in "bin", "lib":
            shutil.copytree(prefix / name, folder / "usr/local" / name, True, unused)

    return packages.cached("python", (prefix, slim), make)
