"""Installs Kueue with Go. `python -m e2e.kueue.program` does that ahead of the tests."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from gangop.sandbox.binaries import cache_directory

VERSION = "v0.19.2"
MODULE = "sigs.k8s.io/kueue"
# The tests need no fast or debuggable Kueue, and these shorten its build.
_QUICK = "-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w"


def _go(*arguments, **environment):
    if not shutil.which("go"):
        sys.exit("Kueue is built with Go, which is not on the PATH. Install Go, and try again.")
    cache_directory().mkdir(parents=True, exist_ok=True)
    return subprocess.check_output(
        ["go", *arguments], cwd=cache_directory(), env=os.environ | environment
    )


def binary():
    path = cache_directory() / f"kueue-{VERSION}" / "kueue"
    if not path.exists():
        print(f"Building Kueue {VERSION}, which takes some minutes.", file=sys.stderr)
        package = f"{MODULE}/cmd/kueue@{VERSION}"
        _go("install", *_QUICK, package, GOBIN=str(path.parent), GOGC="400")
    return path


def manifests():
    """The folder with the CRDs and the webhook configurations that come with the module."""
    module = json.loads(_go("mod", "download", "-json", f"{MODULE}@{VERSION}"))
    return Path(module["Dir"]) / "config" / "components"


if __name__ == "__main__":
    binary()
