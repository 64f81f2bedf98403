"""Runs the simulated kubelets and drivers against any API server."""

import asyncio

from gangop.kube import resources
from gangop.kube.client import Client
from gangop.sandbox import nvidia_install, nvidia_objects, slurm
from gangop.sandbox.device_drivers import CLASSES, DeviceDrivers
from gangop.sandbox.fabric import CLASSES as FABRIC_CLASSES
from gangop.sandbox.fabric import Fabrics
from gangop.sandbox.kubelet import Kubelets
from gangop.sandbox.nvidia_driver import NvidiaDriver
from gangop.sandbox.slurm import SlurmBridge
from gangop.sandbox.world import World, ensure


async def install_driver(client: Client, mode: str) -> None:
    await ensure(client, resources.CRDS, nvidia_objects.definition())
    await ensure(client, resources.DEVICE_CLASSES, nvidia_objects.channel_class())
    for resource, body in nvidia_install.installed(mode == "blocking"):
        await ensure(client, resource, body)


async def install_slurm(client: Client) -> None:
    for resource, body in slurm.admission():
        await ensure(client, resource, body)


async def install_classes(client: Client, *, fabric: bool, rdma: bool) -> None:
    for body in [*FABRIC_CLASSES * fabric, *CLASSES * rdma]:
        await ensure(client, resources.DEVICE_CLASSES, body)


async def simulate(client: Client, driver_mode: str, start_seconds: float) -> None:
    world = World(client)
    async with asyncio.TaskGroup() as tasks:
        if driver_mode == "none":
            kubelets = Kubelets(world, lambda pod: True, start_seconds)
        else:
            driver = NvidiaDriver(world, driver_mode)
            kubelets = Kubelets(world, driver.prepared, start_seconds)
            driver.on_progress = kubelets.look_again
            tasks.create_task(driver.run())
        for simulator in (kubelets, DeviceDrivers(world), Fabrics(world), SlurmBridge(world)):
            tasks.create_task(simulator.run())
        for informer in world.informers:
            tasks.create_task(informer.run())
