"""Prints objects as this tree writes them, for a new file in `stored/`. Not a test."""

import asyncio
import itertools
import json

from gangop.operator.cache.cache import Cache
from tests.builders import clique, clique_set, group, strategy, versioned
from tests.simulator import clock
from tests.simulator.world import World


def serving(name, version, **update):
    pod = versioned(version, gpus=1)
    members = clique("a", 2, pod=pod), clique("idle", 0), clique("b", pod=pod)
    return clique_set(name, *members, groups=[group("g", ["b"], 2)], spec=strategy(**update))


async def write():
    world = World(direct_launch=True)
    world.api._uids = itertools.count(1_000_000)  # Apart from those of the run that reads them.
    for number in range(2):
        world.add_node(f"n{number}", plugin=8)
    async with world.running():
        world.apply(clique_set("zero", clique("a"), replicas=0))
        world.apply(clique_set("shared", clique("a", 2, 1, gpuShare={"fraction": 0.25})))
        for name in "serving", "paused":
            world.apply(serving(name, "1"))
        await world.until(world.is_converged)
        world.apply(serving("paused", "2"))
        await world.until(lambda: "model:2" in json.dumps(world.pods("paused")))
        world.apply(serving("paused", "2", paused=True))
        await asyncio.sleep(60)
    for informer in Cache(None, world.config).informers.values():
        head = {"apiVersion": informer.resource.api_version, "kind": informer.resource.kind}
        for each in world.api.all(informer.resource.plural):
            print(json.dumps(head | each, separators=(",", ":")))


if __name__ == "__main__":
    clock.run(write())
