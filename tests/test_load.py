"""Many launches at once: gangs come whole one after another, and status gives way to them."""

import asyncio
import contextlib
import itertools
import socket
import time
from collections import Counter

import pytest

from gangop.operator import naps
from tests.manifests import clique, clique_set, pod_spec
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


def unbindable(name, pods):
    return clique_set(name, clique("a", pods, pod=pod_spec(schedulerName="absent")))


@contextlib.asynccontextmanager
async def under_load():
    """Pods keep coming that wait to be bound, beside a gang that is bound and has yet to start."""

    async def feed():
        for number in itertools.count():
            world.apply(unbindable(f"other{number}", 1))
            await asyncio.sleep(0.3)

    async with roomy(crowd_of_pods=1).running() as world:
        world.controllers.starts = lambda pod: False
        world.controllers.stalled.add("absent")
        feeding = asyncio.create_task(feed())
        world.apply(clique_set("s", clique("a", 10, pod=pod_spec(gpus=4))))
        await asyncio.sleep(5)
        assert (len(bound(world)), world.status("s")) == (10, {})
        yield world, feeding.cancel
        feeding.cancel()


@simulated
async def test_status_that_gave_way_is_written_when_the_load_ends():
    async with under_load() as (world, end_load):
        end_load()
        await asyncio.sleep(2)
        assert world.status("s")["reason"] == "WaitingForReadiness"


@simulated
async def test_that_a_gang_was_bound_is_stored_at_once_even_under_load():
    async with under_load() as (world, end_load):
        end_load()
        world.link.crashed.set()
        lost, *rest = world.pods("s-")
        node = world.api.get("nodes", "", lost["spec"]["nodeName"])
        world.api.change("nodes", node, {"spec": {"unschedulable": True}})
        world.delete("pods", lost["metadata"]["name"], grace=0)
        await asyncio.sleep(60)
        assert (world.status("s")["reason"], bound(world)) == ("InsufficientCapacity", rest)


@simulated
async def test_pods_that_nothing_binds_are_no_load():
    async with roomy().running() as world:
        world.controllers.starts = lambda pod: False
        world.controllers.stalled.add("absent")
        world.apply(unbindable("stuck", 100))
        await asyncio.sleep(20)
        world.apply(clique_set("s", clique("a", 10)))
        await asyncio.sleep(3)
        assert world.status("s")["reason"] == "WaitingForReadiness"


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
        await world.parts.reconciler.drain()
        assert set(Counter(label(pod, "podgang") for pod in world.pods()).values()) == {20}


@pytest.mark.parametrize(
    ("loaded", "has_work", "naps_taken"), [(True, False, 1), (True, True, 0), (False, False, 0)]
)
def test_the_loop_naps_only_under_load_and_with_nothing_to_do(
    monkeypatch, loaded, has_work, naps_taken
):
    taken, (ours, theirs) = [], socket.socketpair()
    monkeypatch.setattr(time, "sleep", taken.append)
    with naps.NappingSelector() as selector, ours, theirs:
        selector.may_nap = lambda: loaded
        selector.register(ours, 1)
        if has_work:
            theirs.send(b"x")
        assert len(selector.select(0.001)) == has_work
    assert taken == [0.001] * naps_taken
