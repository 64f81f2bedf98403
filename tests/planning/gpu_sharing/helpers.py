"""Sets and clusters for tests of shares of GPUs, with the whole operator in the simulator."""

import contextlib

import pytest

from gangop.planning.model.share_requests import HolderSettings
from tests.builders import (
    clique,
    clique_set,
    pod_spec,
)
from tests.simulator.share_rules import ShareRules
from tests.simulator.world import World

FOREIGN = HolderSettings(scheduler_name="other", resource="deviceclass.resource.kubernetes.io/")
both_ways = pytest.mark.parametrize("holders", [HolderSettings(), FOREIGN], ids=["own", "foreign"])


def share(name, amount=0.5, pods=1, minimum=None, **fields):
    kind = "memory" if isinstance(amount, str) else "fraction"
    return clique(name, pods, minimum, gpuShare={kind: amount}, **fields)


def sharing(name, *arguments, **fields):
    return clique_set(name, share("a", *arguments, **fields))


def cpus(count):
    spec = pod_spec()
    spec["containers"][0]["resources"] = {"limits": {"cpu": str(count)}}
    return spec


@contextlib.asynccontextmanager
async def cluster(*gpus, holders=None, seed=0):
    world = World(seed, holders=holders or HolderSettings())
    world.rules = ShareRules(world)
    for number, count in enumerate(gpus):
        world.add_node(f"n{number}", count)
    async with world.running():
        yield world


async def start(world, *manifests):
    for manifest in manifests:
        world.apply(manifest)
    await world.until(world.is_converged, 60)


def nodes_of(pods):
    return {pod["spec"]["nodeName"] for pod in pods}
