"""Fetches the nodes' programs from Debian and conda-forge into the cache, and installs nothing."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sysconfig

from gangop.sandbox import binaries
from gangop.sandbox.processes import SandboxError

CACHE = binaries.cache_directory() / "real"


def run(*command, **options):
    done = subprocess.run(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
        **options,
    )
    if done.returncode:
        raise SandboxError(f"{' '.join(done.args)} failed:\n{done.stdout[-4000:]}")
    return done.stdout


def cached(name, inputs, make):
    """The folder that `make` fills, once for these inputs, even if two runs ask at a time."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = CACHE / f"{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            make(partial)
            partial.rename(folder)
        folder.touch()
        # Each edit of the source makes another image.
        for old in sorted(CACHE.glob(f"{name}-*"), key=os.path.getmtime)[:-3]:
            shutil.rmtree(old)
    return folder


def _apt(*arguments, lists):
    private = f"Dir::State::Lists={lists}", "Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache="
    options = *private, "Debug::NoLocking=1", "APT::Sandbox::User=root", "Acquire::Retries=3"
    run("apt-get", "-qq", *(f"-o{each}" for each in options), *arguments)


def _unpack(root, lists, packages, *options):
    archives = root.with_name("archives")
    (archives / "partial").mkdir(parents=True)
    flags = "--download-only", "--reinstall", "--no-install-recommends", *options
    _apt(f"-oDir::Cache::archives={archives}", "install", *flags, *packages, lists=lists)
    for name in "bin", "sbin", "lib", "lib64":
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    script = 'set -o pipefail; dpkg-deb --fsys-tarfile "$0" | tar -x --keep-directory-symlink'
    for archive in archives.glob("*.deb"):
        run("bash", "-c", script, archive, cwd=root)
    shutil.rmtree(archives)


def debian():
    """`node` has the runtime, with what this machine lacks for it. The others are whole trees."""
    trees = {
        "node": ["containerd", "runc", "containernetworking-plugins", "iproute2"],
        "busybox": ["busybox-static"],
        "slim": ["busybox-static", "libc6", "libstdc++6", "netbase"],
    }

    def make(folder):
        lists = folder / "lists"
        (lists / "partial").mkdir(parents=True)
        _apt("update", lists=lists)
        _unpack(folder / "node", lists, trees["node"])
        for name in "busybox", "slim":
            _unpack(folder / name, lists, trees[name], f"-oDir::State::status={os.devnull}")
            _furnish(folder / name)
        shutil.rmtree(lists)

    return cached("debian", trees, make)


def _furnish(root):
    for applet in run(root / "bin/busybox", "--list").split():
        if not (root / "bin" / applet).exists():
            (root / "bin" / applet).symlink_to("busybox")
    for name in "etc", "tmp", "root":
        (root / name).mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:\n")


def runtime_environment():
    root = debian() / "node"
    libraries = root / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
    path = f"{root}/usr/bin:{root}/usr/sbin:{os.environ['PATH']}"
    return {"PATH": path, "LD_LIBRARY_PATH": str(libraries)}


def coredns():
    return binaries.tools("coredns") / "coredns"


def python(version):
    return binaries.tools(f"python={version}", "pip").parent


def helm():
    return binaries.tools("kubernetes-helm=4") / "helm"


def torch():
    prefix = binaries.tools("pytorch-cpu=2.8", "nomkl", "python=3.11").parent
    # Containers cannot write bytecode there, and would compile these at each start.
    warm = prefix / "bin/python", "-c", "import torch._dynamo, torch.distributed.run"
    cached("bytecode", prefix.stat().st_ino, lambda _: run(*warm))
    return prefix
