"""The first process of the private namespaces. It starts the cluster, and runs a command on it."""

import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from e2e.cluster import until
from e2e.real import suite
from e2e.real.lab import network, packages
from e2e.real.lab.machine import Machine
from e2e.real.lab.packages import run
from gangop.sandbox import binaries
from gangop.sandbox.controlplane import ControlPlane
from gangop.sandbox.lifecycle import Options
from gangop.sandbox.processes import SandboxError, spawn, tail

NODES = 4
# Usually 50 s. With much less, a node of a busy machine would pass for lost.
_CONTROLLER_FLAGS = "--node-monitor-grace-period=20s", "--node-monitor-period=1s"
_COREFILE = """
. {{
    bind {address}
    errors
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {kubeconfig} gangop-sandbox
    }}
}}
"""


def shield_the_machine(lab):
    """These mounts end with the namespace, however the run ends."""
    for folder in "/run", lab / "state":
        run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    for line in Path("/proc/mounts").read_text().splitlines():
        _, point, kind, *_ = line.split()
        if kind.startswith("cgroup"):
            run("mount", "-o", "remount,bind,ro", point)


def start_control_plane(lab, plane):
    state = lab / "state"
    (state / "logs").symlink_to(lab / "logs")
    plane.start_api("--allow-privileged")
    os.environ["KUBECONFIG"] = str(plane.kubeconfig)

    async def serves():
        return subprocess.run(["kubectl", "get", "--raw=/readyz"], capture_output=True).stdout

    asyncio.run(plane.until("the API server", serves))
    run("kubectl", "create", "-f", suite.ROOT / "crds")
    run("kubectl", "wait", "crd", "--all", "--for=condition=Established")
    plane.start_controllers(*_CONTROLLER_FLAGS)
    (state / "Corefile").write_text(
        _COREFILE.format(address=network.DNS, kubeconfig=plane.kubeconfig)
    )
    spawn([packages.coredns(), "-conf", state / "Corefile"], lab / "logs/coredns.log")


def start_nodes(lab):
    (lab / "state/shared").mkdir()
    machines = [Machine(lab, f"node-{index}") for index in range(NODES)]
    for machine in machines:
        machine.assemble()
    processes = {machine.name: machine.power_on() for machine in machines}

    def registered():
        for name, process in processes.items():
            if process.poll() is not None:
                raise SandboxError(f"{name} did not start:\n{tail(lab / 'logs' / f'{name}.log')}")
        return len(json.loads(run("kubectl", "get", "nodes", "-ojson"))["items"]) == NODES

    until(registered, "the kubelets")
    return machines


def main(lab, *command):
    lab = Path(lab)
    os.environ |= packages.runtime_environment()
    os.environ["PATH"] = f"{binaries.fetch()}:{os.environ['PATH']}"
    os.environ |= {"GANGOP_E2E_NODES": str(lab), "KUBECACHEDIR": str(lab / "state/kubectl")}
    shield_the_machine(lab)
    os.environ["TMPDIR"] = str(lab / "tmp")
    network.create()
    plane = ControlPlane(lab / "state", binaries.fetch(), Options.feature_gates, False, network.API)
    start_control_plane(lab, plane)
    machines = start_nodes(lab)
    suite.say(f"{NODES} nodes are up")
    # Both are made outside, where there is a network. If that fails, this process is ended.
    until((lab / "gangop.tar").exists, "gangop's image", longer=900)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda machine: machine.load(lab / "gangop.tar"), machines))
    until((lab / "torch").exists, "PyTorch", longer=900)
    suite.prepare(os.environ["KUBECONFIG"])
    suite.say("gangop is installed")
    os.environ["GANGOP_E2E_KUBECONFIG"] = os.environ["KUBECONFIG"]
    os.environ.setdefault("GANGOP_E2E_PATIENCE_SECONDS", "120")
    return subprocess.run(command, check=False).returncode


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except SandboxError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
