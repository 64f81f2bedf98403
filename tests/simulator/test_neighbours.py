"""What the schedules with neighbours found, each cut down to the one moment that matters."""

import asyncio

import pytest

from tests.builders import (
    clique,
    clique_set,
    gang,
    is_placeholder,
    packed,
    plain_pod,
    pod_spec,
    version_of,
    versioned,
)
from tests.simulator.api import uid
from tests.simulator.policies import Ban, replace_affinity
from tests.simulator.test_races import cluster
from tests.simulator.workloads import Deployment
from tests.simulator.world import NAMESPACE, simulated


def placeholders(world):
    return list(filter(is_placeholder, world.api.all("pods")))


@simulated
async def test_a_place_is_let_go_when_the_api_server_keeps_failing_to_create_its_pod():
    async with cluster(1) as world:
        world.apply(gang("s", 1))
        await world.until(world.is_converged)
        Ban(world).impose("s-0-w-0", 3600, 503)
        world.api.delete("pods", world.pods()[0])
        await asyncio.sleep(10)
        assert placeholders(world)
        await world.until(lambda: not placeholders(world), 60)
        world.apply(gang("t", 1))
        await world.until(lambda: world.ready("t"), 10)


@simulated
async def test_a_pod_for_which_the_scheduler_preempts_keeps_its_node():
    async with cluster(1) as world:
        world.controllers.stop_seconds = 9, 9
        world.controllers.refusing.add("n0")
        world.apply(gang("s", 1, priorityClassName="p10"))
        await asyncio.sleep(1)
        (first,) = world.pods()
        world.apply(plain_pod("squatter", gpus=4, nodeName="n0"))
        world.controllers.refusing.clear()
        await world.until(world.ready, 30)
        assert list(map(uid, world.pods())) == [uid(first)]


@simulated
async def test_a_preemptor_that_loses_a_node_is_told_what_it_lacks():
    async with cluster(2) as world:
        world.controllers.stop_seconds = 20, 20
        Deployment(world, "web", 2, pod_spec(4))
        await asyncio.sleep(5)
        world.apply(gang("s", 2, priorityClassName="p10"))
        await asyncio.sleep(5)
        world.api.change(
            "nodes", world.api.get("nodes", "", "n1"), {"spec": {"unschedulable": True}}
        )
        await asyncio.sleep(5)
        stored = (event["object"].get("status", {}) for _, event in world.api.logs["podgangs"])
        lost = [each["message"] for each in stored if each.get("reason") == "PlacementLost"]
        assert lost and all("The gang needs 2 nodes" in each for each in lost)


@pytest.mark.parametrize("sizes", [(2, 1), (1, 2), (3, 1), (1, 3)])
@pytest.mark.parametrize("node_joins", [False, True])
@simulated
async def test_a_gang_of_two_cliques_starts_on_the_nodes_that_it_has_cleared(sizes, node_joins):
    async with cluster(2) as world:
        world.controllers.stop_seconds = 3, 9
        Deployment(world, "web", 2, pod_spec(4))
        await asyncio.sleep(5)
        cliques = (clique(name, n, pod=pod_spec(2)) for name, n in zip("ab", sizes, strict=True))
        world.apply(clique_set("s", *cliques, priorityClassName="p10"))
        await asyncio.sleep(1)
        if node_joins:  # It is too small for the pods that wait.
            world.add_node("a-small-one", 0, plugin=2)
        await world.until(lambda: len(world.ready()) == sum(sizes), 15)
        assert world.api.get("pods", "others", "web-4") is None


@simulated
async def test_a_set_whose_pins_were_dropped_after_its_dry_run_is_not_ready_in_two_racks():
    async with cluster(0, direct_launch=True) as world:
        for number, rack in enumerate("abb"):
            world.add_node(f"n{number}", 0, plugin=4, rack=rack)
        # The operator first sees the pods when they are ready.
        world.weather.lag = {"pods": 4}

        async def install_the_webhook(*_):
            if world.api.dry_runs:
                replace_affinity(world, NAMESPACE, on_update=True)

        world.taps.append(install_the_webhook)
        world.apply(gang("s", 2, **packed(required="nvlink")))
        await world.until(lambda: world.ready())
        world.link.crashed.set()
        await asyncio.sleep(30)
        assert {pod["spec"]["nodeName"] for pod in world.ready()} == {"n1", "n2"}


@simulated
async def test_surplus_keeps_no_place_from_a_minimum_that_has_lost_its_own():
    def pair(version):
        ranks = clique("a", 2, 1, pod=versioned(version))
        return clique_set("s", ranks, recovery={"onMemberLoss": "RestartGang"})

    async with cluster(2) as world:
        world.controllers.stop_seconds = 9, 9
        world.apply(pair(1))
        await world.until(world.is_converged)
        home = world.pods("s-0-a-0")[0]["spec"]["nodeName"]
        world.apply(pair(2))
        await world.until(lambda: len(placeholders(world)) == 2, 5)
        world.apply(plain_pod("urgent", gpus=4, priorityClassName="p20", nodeName=home))
        await world.until(lambda: list(map(version_of, world.ready("s-0-a-0"))) == ["2"], 30)
        assert not placeholders(world)


@simulated
async def test_a_later_preemptor_on_the_same_node_does_not_cost_the_first_its_place():
    async with cluster(1) as world:
        world.controllers.stop_seconds = 9, 9
        Deployment(world, "web", 2, pod_spec(2))
        for name in "st":
            await asyncio.sleep(2)
            world.apply(clique_set(name, clique("a", pod=pod_spec(2)), priorityClassName="p10"))
        await world.until(lambda: len(world.ready()) == 2, 15)
        assert "PlacementLost" not in {reason for _, reason in world.rules.history.events}
