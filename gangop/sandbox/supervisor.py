"""The one process that owns a sandbox. It holds the folder's lock for as long as it lives."""

import asyncio
import contextlib
import fcntl
import json
import logging
import os
import signal
import sys
from pathlib import Path

from gangop.kube import resources
from gangop.kube.client import ApiError, Client
from gangop.kube.credentials import Credentials
from gangop.kube.resources import Json
from gangop.sandbox import fabric, metrics, nodes, simulators, slurm
from gangop.sandbox.controlplane import ControlPlane
from gangop.sandbox.device_knobs import PREFIX
from gangop.sandbox.lifecycle import Layout, Options
from gangop.sandbox.processes import SandboxError


def _equip(node: Json, options: Options) -> None:
    """The NICs are numbered the other way round, so that a pairing by index would be wrong."""
    meta, knobs = node["metadata"], dict[str, str]()
    roots = [str(root) for root in range(options.gpus_per_node)]
    if options.rdma or options.slurm:
        knobs["gpu-roots"] = ",".join(roots)
    if options.rdma:
        knobs |= {"nic-roots": ",".join(roots[::-1]), "rdma": options.rdma}
    if options.slurm:
        node["spec"] = {"taints": [slurm.TAINT]}
    if options.fabric:
        meta["labels"][fabric.LABEL] = meta["labels"][nodes.RACK]
        knobs |= {"fabric-design": options.fabric, "fabric-size": "16"}
    meta["annotations"] = {PREFIX + name: value for name, value in knobs.items()}


async def _boot(plane: ControlPlane, client: Client, options: Options) -> None:
    async def serves_api() -> bool:
        with contextlib.suppress(ApiError):
            return bool(await client.get(resources.NAMESPACES, "", "default"))
        return False

    async def crds_established() -> bool:
        conditions = (crd["status"].get("conditions") for crd in await client.items(resources.CRDS))
        true = ({c["type"] for c in each or () if c["status"] == "True"} for each in conditions)
        return all("Established" in each for each in true)

    await plane.until("the API server", serves_api)
    for definition in options.definitions:
        await client.create(resources.CRDS, definition)
    if options.driver != "none":
        await simulators.install_driver(client, options.driver)
    if options.slurm:
        await simulators.install_slurm(client)
    gpus = bool(options.rdma) or options.slurm
    await simulators.install_classes(client, fabric=bool(options.fabric), rdma=gpus)
    await plane.until("the CRDs", crds_established)
    plane.start_controllers()
    for index in range(options.racks):
        rack = nodes.rack(f"rack-{index}", options.nodes_per_rack, options.gpus_per_node)
        for node in rack:
            _equip(node, options)
        await asyncio.gather(*(client.create(resources.NODES, node) for node in rack))
    account = resources.SERVICE_ACCOUNTS, "default", "default"
    await plane.until("kube-controller-manager", lambda: client.get(*account))


async def _supervise(layout: Layout, options: Options) -> None:
    loop, main = asyncio.get_running_loop(), asyncio.current_task()
    assert main
    for signum in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(signum, main.cancel)
    child_exited = asyncio.Event()
    loop.add_signal_handler(signal.SIGCHLD, child_exited.set)
    binaries = Path(options.binaries)
    with ControlPlane(layout.directory, binaries, options.feature_gates, options.audit) as plane:
        plane.start_api(*options.api_flags)
        async with Client(Credentials(str(plane.kubeconfig))) as client:
            await _boot(plane, client, options)
            async with metrics.serving(client, plane.server_tls()), asyncio.TaskGroup() as tasks:
                if options.simulate:
                    simulation = simulators.simulate(client, options.driver, options.start_seconds)
                    tasks.create_task(simulation)
                loop.add_signal_handler(signal.SIGUSR1, plane.restart_api)
                layout.ready.touch()
                while await child_exited.wait():
                    child_exited.clear()
                    plane.check()


def main(directory: str) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    layout = Layout(Path(directory))
    with layout.lock.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        layout.lock.write_text(str(os.getpid()))
        try:
            asyncio.run(_supervise(layout, Options(**json.loads(layout.options.read_text()))))
        except* asyncio.CancelledError:
            pass
        except* SandboxError as errors:
            sys.exit(str(errors.exceptions[0]))


if __name__ == "__main__":
    main(sys.argv[1])
