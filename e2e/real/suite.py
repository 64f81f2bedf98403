"""Installs gangop on a cluster of real nodes, and runs the tests there. kind uses it too."""

import subprocess
import sys
import time
from pathlib import Path

from e2e.real.lab.packages import run
from e2e.real.workloads import EXPENDABLE, GANGOP_IMAGE
from gangop.sandbox import binaries

ROOT = Path(__file__).parents[2]
JOBS = 5  # The tests mostly wait for kubelets.


def say(words):
    print(time.strftime("%H:%M:%S"), words, flush=True)


def _kubectl(kubeconfig, *arguments):
    return run(binaries.fetch() / "kubectl", f"--kubeconfig={kubeconfig}", *arguments)


def install(kubeconfig):
    flags = "--apply", f"--image={GANGOP_IMAGE}", f"--kubeconfig={kubeconfig}"
    run(sys.executable, "-m", "gangop", "install", *flags)
    _kubectl(kubeconfig, "-n", "gangop-system", "rollout", "status", "deploy", "--timeout=3m")


def prepare(kubeconfig):
    """The last node is set aside for the tests that switch one off."""
    _kubectl(kubeconfig, "wait", "nodes", "--all", "--for=condition=Ready", "--timeout=2m")
    last = max(_kubectl(kubeconfig, "get", "nodes", "-o", "name").split())
    _kubectl(kubeconfig, "taint", "node", last.partition("/")[2], f"{EXPENDABLE}:NoSchedule")
    install(kubeconfig)


def main(arguments):
    """First the tests that can run side by side, then the others."""
    pytest = sys.executable, "-m", "pytest", "e2e/real", *arguments
    phases = ["-m", "not alone", f"-n{JOBS}", "--dist=worksteal"], ["-m", "alone"]
    statuses = {subprocess.run([*pytest, *each], cwd=ROOT).returncode for each in phases}
    nothing_chosen = 5
    return max(statuses - {nothing_chosen}, default=nothing_chosen)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
