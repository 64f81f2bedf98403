"""Builds gangop's image by the Dockerfile's own steps, in a chroot. An unknown step is an error."""

import fnmatch
import hashlib
import json
import os
import re
import shlex
import shutil
import ssl
import string
from pathlib import Path

from e2e.real.lab import images, packages
from e2e.real.workloads import GANGOP_IMAGE
from gangop.sandbox.processes import SandboxError

ROOT = Path(__file__).parents[3]
_RUN = """
mount -t overlay overlay -o "lowerdir=$1/host:$2,upperdir=$1/layer,workdir=$1/work" "$1/root"
mount --rbind /dev "$1/root/dev"
mount -t proc proc "$1/root/proc"
mount --bind "$3" "$1/root/pip-cache"
exec chroot "$1/root" /bin/sh -c 'cd "$0" && PATH=$1 exec /bin/sh -c "$2"' "$4" "$5" "$6"
"""


def context():
    """The files that Docker would be sent. The last line of .dockerignore that matches decides."""
    lines = (ROOT / ".dockerignore").read_text().split()

    def is_sent(path):
        def matches(pattern):
            parts = path.parts if pattern.startswith("**/") else path.parts[:1]
            return bool(fnmatch.filter(parts, pattern.removeprefix("**/")))

        return next((n[0] == "!" for n in reversed(lines) if matches(n.lstrip("!"))), True)

    tops = [top for top in ROOT.iterdir() if is_sent(top.relative_to(ROOT))]
    found = (path for top in tops for path in (top, *top.rglob("*")) if path.is_file())
    return sorted(filter(is_sent, (path.relative_to(ROOT) for path in found)))


def _lend_network_settings(folder):
    """Lets pip reach its index as it does outside. None of this enters the layer."""
    pattern = r"PIP_.*|SSL_CERT_FILE|REQUESTS_CA_BUNDLE|(?i:(https?|no)_proxy)"
    settings = {name: value for name, value in os.environ.items() if re.fullmatch(pattern, name)}
    if authorities := ssl.get_default_verify_paths().cafile:
        settings.setdefault("PIP_CERT", authorities)
    for name in "/etc/hosts", "/etc/resolv.conf", "/etc/pip.conf", *settings.values():
        if name.startswith("/") and os.path.exists(name):
            _copy(Path(name), folder / name[1:])
    for name in "dev", "proc", "pip-cache":
        (folder / name).mkdir()
    return settings | {"PIP_CACHE_DIR": "/pip-cache", "HOME": "/root"}


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


class _Stage:
    def __init__(self, folder, base):
        if not (version := re.fullmatch(r"python:([\d.]+)-slim", base)):
            raise SandboxError(f"Nothing here stands in for the base image {base}.")
        self.folder, self.layer = folder, folder / "layer"
        self.base, self.config = images.python_slim(version[1]), {"WorkingDir": "/"}
        self.env = {"PATH": images.PATH}
        for name in "host", "layer", "work", "root":
            (folder / name).mkdir(parents=True)
        self._settings = _lend_network_settings(folder / "host")

    def inside(self, path):
        return self.layer / os.path.join(self.config["WorkingDir"], path).lstrip("/")

    def copy(self, origin, sources, target):
        for name in sources:
            source = origin / name.lstrip("/")
            if not source.exists():
                raise SandboxError(f"The Dockerfile copies {name}, which the build does not have.")
            into = target.endswith("/") and source.is_file()
            _copy(source, self.inside(target) / source.name if into else self.inside(target))

    def run(self, command):
        (downloads := packages.CACHE / "pip").mkdir(exist_ok=True)
        where = self.folder, self.base, downloads, self.config["WorkingDir"], self.env["PATH"]
        private = "unshare", "--mount", "--pid", "--kill-child"
        env = self._settings | self.env | {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
        packages.run(*private, "sh", "-ec", _RUN, "step", *where, command, env=env)


def _follow(text, scratch):
    stages = {}
    for verb, rest in re.findall(r"^\s*([^#\s]+) +(.*)", text.replace("\\\n", ""), re.MULTILINE):
        match verb, shlex.split(rest):
            case "FROM", [base, *alias]:
                name = alias[-1] if alias else str(len(stages))
                stage = stages[name] = _Stage(scratch / "stages" / name, base)
            case "WORKDIR", [path]:
                stage.inside(path).mkdir(parents=True, exist_ok=True)
                stage.config["WorkingDir"] = os.path.join(stage.config["WorkingDir"], path)
            case "COPY", [flag, *sources, target] if flag.startswith("--from="):
                stage.copy(stages[flag.removeprefix("--from=")].layer, sources, target)
            case "COPY", [*sources, target]:
                stage.copy(scratch / "context", sources, target)
            case "RUN", _ if "User" not in stage.config:
                stage.run(rest)
            case "ENV", pairs:
                given = dict(pair.split("=", 1) for pair in pairs)
                stage.env |= {k: string.Template(v).substitute(stage.env) for k, v in given.items()}
            case "USER", [user]:
                stage.config["User"] = user
            case "ENTRYPOINT" | "CMD", _:
                stage.config[verb.capitalize()] = json.loads(rest)
            case _:
                raise SandboxError(f"This step of the Dockerfile is not understood: {verb} {rest}")
    return stage


def build():
    """The path of the archive. It is built again only when its sources have changed."""
    text, files = (ROOT / "Dockerfile").read_text(), context()
    recipe = map(Path, (__file__, images.__file__, packages.__file__))
    digests = [hashlib.sha256((ROOT / each).read_bytes()).digest() for each in (*files, *recipe)]

    def make(folder):
        scratch = folder / "scratch"
        for file in files:
            _copy(ROOT / file, scratch / "context" / file)
        last = _follow(text, scratch)
        config = last.config | {"Env": [f"{name}={value}" for name, value in last.env.items()]}
        images.write(folder / "image.tar", GANGOP_IMAGE, [last.base, last.layer], config)
        shutil.rmtree(scratch)

    return packages.cached("gangop", (text, files, digests), make) / "image.tar"
