"""The schedules prove little unless the simulated scheduler is as hard as the real one."""

import asyncio

import pytest

from tests.builders import claim_template, is_live, nominated, plain_pod, pod_spec
from tests.simulator.scheduler import is_victim
from tests.simulator.workloads import NAMESPACE, Deployment
from tests.simulator.world import World, simulated

GATED = {"schedulingGates": [{"name": "example.com/wait"}]}


def one_node():
    world = World()
    world.add_node("n0", 4, plugin=4)
    return world


def nominate(world, pod):
    return world.api.change("pods", pod, {"status": {"nominatedNodeName": "n0"}})


async def outcome(world, name):
    await asyncio.sleep(1)
    return world.api.get("pods", "team", name)


@pytest.mark.parametrize(("rank", "binds"), [("p-1", False), ("p0", False), ("p1", True)])
@simulated
async def test_a_gated_nominee_counts_against_pods_of_equal_or_lower_priority(rank, binds):
    world = one_node()
    nominate(world, world.apply(plain_pod("held", gpus=4, **GATED)))
    world.apply(plain_pod("rival", gpus=4, priorityClassName=rank))
    assert ("nodeName" in (await outcome(world, "rival"))["spec"]) == binds


@pytest.mark.parametrize("updated", [False, True])
@simulated
async def test_a_restart_forgets_a_gated_nominee_until_it_is_updated(updated):
    world = one_node()
    held = nominate(world, world.apply(plain_pod("held", gpus=4, **GATED)))
    world.controllers.scheduler.restart()
    if updated:
        world.api.change("pods", held, {"metadata": {"labels": {"touched": "yes"}}})
    world.apply(plain_pod("rival", gpus=4))
    assert ("nodeName" in (await outcome(world, "rival"))["spec"]) != updated


@simulated
async def test_a_nomination_holds_no_device_and_a_failed_attempt_clears_it():
    world = one_node()
    world.apply(claim_template("all", 4))
    nominate(world, world.apply(plain_pod("held", claims=["all"], **GATED)))
    world.apply(plain_pod("rival", claims=["all"]))
    assert (await outcome(world, "rival"))["spec"]["nodeName"] == "n0"
    world.api.change("pods", await outcome(world, "held"), {"spec": {"schedulingGates": None}})
    held = await outcome(world, "held")
    assert (nominated(held), held["status"]["conditions"][0]["reason"]) == (None, "Unschedulable")


@simulated
async def test_a_plain_pod_takes_one_victim_that_no_budget_guards_and_then_its_node():
    world = one_node()
    world.add_node("n1", plugin=4)
    world.controllers.stop_seconds = 5, 5
    Deployment(world, "guarded", 1, pod_spec(4), max_unavailable=0)
    Deployment(world, "free", 1, pod_spec(4))
    await asyncio.sleep(1)
    world.apply(plain_pod("urgent", gpus=4, priorityClassName="p1"))
    assert nominated(await outcome(world, "urgent")) == "n1"
    leaving = [pod for pod in world.api.all("pods") if not is_live(pod)]
    assert leaving == [world.api.get("pods", NAMESPACE, "free-0")] and is_victim(leaving[0])
    await asyncio.sleep(5)
    assert (await outcome(world, "urgent"))["spec"]["nodeName"] == "n1"
    assert "nodeName" not in world.api.get("pods", NAMESPACE, "free-1")["spec"]
