"""Many launches at once: gangs come whole one after another."""

import asyncio
from collections import Counter

import pytest

from tests.builders import clique, clique_set, pod_spec
from tests.simulator.history import label
from tests.simulator.world import World, simulated


def roomy(**policy):
    world = World(direct_launch=True, **policy)
    for number in range(10):
        world.add_node(f"n{number}", 0, plugin=4)
    return world


@simulated
async def test_few_gangs_are_half_made_at_a_time():
    def note(plural, old, new):
        if plural == "pods" and old is None:
            made[label(new, "podgang")] += 1
            half_made.append(sum(count < 20 for count in made.values()))

    async with roomy().running() as world:
        made, half_made = Counter(), []
        world.observe(note)
        for number in range(20):
            world.apply(clique_set(f"s{number}", clique("a", 20)))
        await world.until(world.is_converged)
        assert len(half_made) == 400
        assert max(half_made) <= 4


@simulated
async def test_slow_sets_do_not_keep_their_turns():
    async def slow(method, path, body):
        if method == "POST" and path.endswith("/pods") and "slow" in body["metadata"]["name"]:
            await asyncio.sleep(0.5)

    async with roomy().running() as world:
        world.taps.append(slow)
        for number in range(4):
            world.apply(clique_set(f"slow{number}", clique("a", 180)))
        await world.until(lambda: world.pods("slow"))
        world.apply(clique_set("quick", clique("a", 8)))
        await world.until(lambda: len(world.pods("quick")) == 8, 5)
        assert len(world.pods("slow")) < 360


def bound(world):
    return [pod for pod in world.pods("s-") if pod["spec"].get("nodeName")]


@simulated
async def test_that_a_gang_was_bound_is_stored_at_once():
    async with roomy().running() as world:
        world.controllers.starts = lambda pod: False
        world.apply(clique_set("s", clique("a", 10, pod=pod_spec(gpus=4))))
        await world.until(lambda: len(bound(world)) == 10)
        world.link.crashed.set()
        lost, *rest = world.pods("s-")
        node = world.api.get("nodes", "", lost["spec"]["nodeName"])
        world.api.change("nodes", node, {"spec": {"unschedulable": True}})
        world.delete("pods", lost["metadata"]["name"], grace=0)
        await asyncio.sleep(60)
        assert (world.status("s")["reason"], bound(world)) == ("InsufficientCapacity", rest)


@simulated
async def test_an_operator_that_is_stopping_begins_no_gang():
    async def slow(method, path, body):
        await asyncio.sleep(method == "POST" and path.endswith("/pods"))

    async with roomy().running() as world:
        world.taps.append(slow)
        for number in range(30):
            world.apply(clique_set(f"s{number}", clique("a", 20)))
        while not world.pods():
            await asyncio.sleep(0.05)
        await world.manager.reconciler.drain()
        assert set(Counter(label(pod, "podgang") for pod in world.pods()).values()) == {20}


@pytest.mark.parametrize(("plural", "seconds"), [("pods", 0.2), ("services", 6)])
@simulated
async def test_sets_that_queue_behind_others_do_not_write_down_each_step(plural, seconds):
    async def slow(method, path, body):
        await asyncio.sleep(seconds if method == "POST" and path.endswith(f"/{plural}") else 0)
        statuses[path.split("/")[-3]] += path.endswith("/status")

    async with roomy().running() as world:
        statuses = Counter()
        world.controllers.starts = lambda pod: False
        world.taps.append(slow)
        for number in range(60):
            world.apply(clique_set(f"s{number}", clique("a", 8)))
        await asyncio.sleep(60)
        assert {world.status(f"s{k}")["reason"] for k in range(60)} == {"WaitingForReadiness"}
        assert +statuses == dict.fromkeys(("podcliquesets", "podcliques", "podgangs"), 60)
