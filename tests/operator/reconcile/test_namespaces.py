"""Nothing in one namespace reaches into another."""

import asyncio

from tests.builders import clique, clique_set, pod_spec, uids
from tests.planning.gpu_sharing.helpers import cluster, sharing, start
from tests.simulator.world import World, simulated


@simulated
async def test_copies_of_a_sets_pods_in_another_namespace_are_no_members():
    async with cluster(1) as world:
        await start(world, sharing("s"))
        before = world.api.all("pods")
        for pod in before:
            meta = {
                k: v for k, v in pod["metadata"].items() if k not in ("finalizers", "namespace")
            }
            copy = world.api.create("pods", pod | {"metadata": meta}, "other")
            world.api.change("pods", copy, {"status": pod["status"]})
        await asyncio.sleep(60)
        assert uids(before) <= uids(world.api.all("pods"))
        assert world.status("s")["readyPods"] == 1


@simulated
async def test_a_restricted_operator_counts_and_spares_the_pods_of_other_namespaces():
    world = World(namespaces=frozenset(["team"]))
    world.add_node("n", 0, plugin=1)
    pod = {"metadata": {"name": "p"}, "spec": pod_spec(gpus=1)}
    before = uids([world.api.create("pods", pod, "other")])
    await asyncio.sleep(1)
    async with world.running():
        world.apply(clique_set("ignored", clique("a")), "other")
        world.apply(clique_set("s", clique("a", pod=pod_spec(gpus=1)), priorityClassName="p9"))
        await asyncio.sleep(60)
        assert world.status("s")["reason"] == "InsufficientCapacity"
        assert not world.status("ignored", "other")
        assert before < uids(world.api.all("pods"))
