"""A gang loses a node on a full cluster, with watches that lag and an operator that crashes."""

import asyncio
import random

import pytest

from tests.builders import gang, homes, pod_spec
from tests.planning.recovery.helpers import run
from tests.simulator import clock
from tests.simulator.schedule import WATCHES
from tests.simulator.workloads import Deployment
from tests.simulator.world import NAMESPACE, World, simulated


def status(world):
    return (world.api.get("podgangs", NAMESPACE, "s-0") or {}).get("status", {})


def kill(world, name):
    world.controllers.silent.add(name)
    world.controllers.refusing.add(name)
    down = {"type": "Ready", "status": "Unknown", "lastTransitionTime": clock.now().isoformat()}
    taints = [{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]
    patch = {"spec": {"taints": taints}, "status": {"conditions": [down]}}
    world.api.change("nodes", world.api.get("nodes", "", name), patch)


@pytest.mark.parametrize("seed", range(8))
@simulated
async def test_the_spare_goes_to_its_gang_and_to_no_rival(seed):
    rng, world = random.Random(seed), World(seed)
    world.weather.lag = {kind: rng.choice([0, 0, 0.05, 0.5, 2]) for kind in WATCHES}
    policy, gpus = rng.choice(["RestartGang", "ReplacePod"]), rng.choice([2, 4])
    for number in range(3):
        world.add_node(f"n{number}", 0, plugin=4)
    async with world.running():
        world.apply(run(8 // gpus, gpus=gpus, spares=1, nodeLostAfter="5s", onMemberLoss=policy))
        await world.until(lambda: status(world).get("spares") and world.is_converged(), 60)
        (spare,), before = status(world)["spares"], homes(world.pods())
        world.apply(gang("waiting", 1))
        Deployment(world, "rival", 1, pod_spec(gpus))
        await asyncio.sleep(10)
        world.weather.crashes = {(world.weather.writes + rng.randint(1, 25), rng.random() < 0.5)}
        kill(world, dead := rng.choice(sorted(before.values())))
        expected = {name: spare if node == dead else node for name, node in before.items()}
        await world.until(lambda: homes(world.ready("s-")) == expected, 45, "It is not whole")
        world.weather.calm()
        await asyncio.sleep(120)
        assert (status(world)["reason"], world.ready("waiting")) == ("WaitingForSpares", [])
        world.delete("podcliquesets", "waiting")
        await asyncio.sleep(60)
        await world.assert_quiet()
