"""Races that the seeded schedules found, each cut down to the one moment that matters."""

import asyncio
import contextlib

import pytest

from tests.builders import (
    clique,
    clique_set,
    gang,
    group,
    pin,
    pod_spec,
    quota,
    strategy,
    versioned,
)
from tests.rig import both_paths, gated_path
from tests.simulator.api import key
from tests.simulator.history import is_direct
from tests.simulator.policies import Ban
from tests.simulator.quota import PodQuota
from tests.simulator.rules import Rules
from tests.simulator.world import World, simulated


@contextlib.asynccontextmanager
async def cluster(nodes, **policy):
    world = World(**policy)
    world.rules = Rules(world)
    for number in range(nodes):
        world.add_node(f"n{number}", 0, plugin=4)
    async with world.running():
        yield world


@gated_path
@simulated
async def test_a_promise_that_breaks_while_it_is_being_stored_is_made_anew(direct_launch):
    async with cluster(2, direct_launch=direct_launch) as world:

        async def remove_the_promised_node(method, path, body):
            status = body[-1]["value"] if path.endswith("/status") else {}
            promises = status.get("placement", {}).get("promises")
            if promises and len(world.api.all("nodes")) == 2:
                world.delete("nodes", *promises.values(), "")
                await asyncio.sleep(0.1)

        world.taps.append(remove_the_promised_node)
        world.apply(gang("s", 1))
        await world.until(world.ready, 60)
        (pod,) = world.pods()
        assert [key(node)[1] for node in world.api.all("nodes")] == [pin(pod)]


@both_paths
@simulated
async def test_a_released_pod_keeps_its_room_and_its_timeout_when_its_podgang_is_deleted(
    direct_launch,
):
    async with cluster(1, direct_launch=direct_launch) as world:
        world.controllers.refusing.add("n0")
        world.apply(gang("s", 1, schedulingTimeout="60s"))
        await world.until(lambda: any(map(pin, world.pods())))
        (first,) = world.pods()
        world.delete("podgangs", "s-0")
        world.apply(gang("t", 1))
        await asyncio.sleep(30)
        assert list(map(pin, world.pods("t"))) == [None]
        await world.until(lambda: not world.api.get("pods", *key(first)), 60)


@both_paths
@simulated
async def test_a_gang_that_loses_surplus_under_an_invalid_spec_gets_it_back(
    direct_launch,
):
    async with cluster(2, direct_launch=direct_launch) as world:
        world.apply(clique_set("s", clique("a", 2, 1)))
        await world.until(lambda: len(world.ready()) == 2)
        world.apply(clique_set("s", clique("a", 2, 1, pod=pod_spec(nodeName="n0"))))
        await asyncio.sleep(5)
        world.api.delete("pods", world.pods("s-0-a-1")[0])
        await asyncio.sleep(10)
        assert (len(world.ready()), world.status("s")["reason"]) == (2, "InvalidSpec")


@pytest.mark.parametrize("direct", [True, False])
@simulated
async def test_a_gang_that_is_half_bound_and_half_missing_is_rolled_back_in_time(direct):
    async with cluster(2, direct_launch=direct) as world:
        ban = Ban(world)
        world.controllers.refusing.add("n1")
        if direct:
            ban.impose("s-0-w-1", 3600, 503)
        world.apply(gang("s", 2, schedulingTimeout="60s"))
        await world.until(world.ready)
        ban.impose("s-0-w-1", 3600, 503)
        for pod in world.pods("s-0-w-1"):
            world.api.delete("pods", pod)
        await asyncio.sleep(50)
        assert world.ready()
        await world.until(lambda: not world.ready(), 60)


@simulated
async def test_a_direct_launch_that_is_refused_halfway_is_undone_and_then_gated():
    async with cluster(2, direct_launch=True) as world:
        ban = Ban(world)
        ban.on_refusal = world.rules.direct.refused
        ban.impose("s-0-w-1", 20)
        world.apply(gang("s", 2))
        await world.until(lambda: len(world.ready()) == 2, 90)
        assert "a direct launch that is refused halfway" in world.reached
        assert not any(map(is_direct, world.pods()))


def three_pods(version):
    pod = versioned(version)
    cliques = clique("a", 2, pod=pod), clique("b", pod=pod)
    return clique_set("s", *cliques, groups=[group("g", ["b"], 1)], spec=strategy(maxSurge=1))


async def cut_a_launch_short(world):
    """One pod is created ungated, one later and gated, and the third only after 30 s."""
    ban = Ban(world)
    ban.impose("s-0-a-1", 30, 503)

    def withhold_b_after_its_dry_run(plural, old, new):
        if plural == "podgangs" and old is None and not world.pods():
            ban.impose("s-0-g-0-b-0", 1.9, 503)

    world.api.listeners.append(withhold_b_after_its_dry_run)
    world.apply(three_pods(1))
    await world.until(world.ready)


@simulated
async def test_the_rest_of_a_launch_that_was_cut_short_is_released_only_once_all_of_it_exists():
    async with cluster(5, direct_launch=True) as world:
        await cut_a_launch_short(world)
        await asyncio.sleep(25)
        assert (len(world.pods()), len(world.ready())) == (2, 1)
        await world.until(lambda: len(world.ready()) == 3, 90)


@simulated
async def test_a_direct_launch_that_is_cut_short_and_then_edited_begins_again():
    async with cluster(5, direct_launch=True) as world:
        await cut_a_launch_short(world)
        world.apply(three_pods(2))
        await asyncio.sleep(25)
        assert set(map(pin, world.pods())) == {None}
        await world.until(lambda: len(world.ready()) == 3, 90)


@pytest.mark.parametrize("direct", [True, False])
@simulated
async def test_a_deleted_podgang_costs_a_degraded_gang_no_pod(direct):
    async with cluster(2, direct_launch=direct) as world:
        world.apply(gang("s", 2, schedulingTimeout="60s"))
        await asyncio.sleep(10)
        world.delete("nodes", "n1", "")
        await asyncio.sleep(10)
        (survivor,) = world.ready()
        world.delete("podgangs", "s-0")
        await asyncio.sleep(120)
        assert world.ready() == [survivor]


@both_paths
@simulated
async def test_an_older_set_that_cannot_use_a_quotas_room_does_not_keep_it_from_a_younger(
    direct_launch,
):
    async with cluster(4, direct_launch=direct_launch) as world:
        PodQuota(world, 4)
        world.apply(gang("other", 1))
        cliques = clique("a", 2), clique("b")
        world.apply(clique_set("s", *cliques, groups=[group("g", ["b"], 2, 1)]))
        await asyncio.sleep(10)
        # The scaled gang was refused with no room left. Now its base is, with room for two.
        world.apply(quota(3))
        for pod in world.pods("s"):
            world.api.delete("pods", pod, 0)
        await asyncio.sleep(10)
        world.apply(gang("t", 1))
        await world.until(lambda: world.ready("t"), 20)


@both_paths
@simulated
async def test_a_scaled_gang_that_rolls_does_not_wait_for_a_refused_base(direct_launch):
    def pair(version):
        cliques = clique("a", pod=versioned(version)), clique("b", pod=versioned(version))
        rolling = strategy(type="Coherent", maxUnavailable=2)
        return clique_set("s", *cliques, groups=[group("g", ["b"], 2, 1)], spec=rolling)

    async with cluster(4, direct_launch=direct_launch) as world:
        world.apply(pair(1))
        await world.until(lambda: len(world.ready()) == 3)
        Ban(world).impose("s-0-a-0", 3600)
        # The dry run of the new revision must pass.
        admit = world.api.admit
        world.api.admit = lambda *write: None if len(world.ready()) == 3 else admit(*write)
        world.apply(pair(2))
        await asyncio.sleep(60)
        base, scaled = (world.api.get("podgangs", "team", n)["status"] for n in ("s-0", "s-0-g-1"))
        assert (base["reason"], scaled["phase"]) == ("PodCreationFailed", "Running")


@both_paths
@simulated
async def test_a_node_that_a_gang_left_is_forgotten_as_it_opens_again(direct_launch):
    async with World(direct_launch=direct_launch).running() as world:
        for name in "n0", "n1":
            world.add_node(name)
        budget = {"disruptionBudget": {"onDrain": "MoveGang"}}
        world.apply(clique_set("s", clique("a"), spec=budget))
        await world.until(world.is_converged)
        node = world.pods()[0]["spec"]["nodeName"]
        for closed, vacated in (True, [node]), (False, None):
            patch = {"spec": {"unschedulable": closed}}
            world.api.change("nodes", world.api.get("nodes", "", node), patch)
            await asyncio.sleep(120)
            assert world.api.all("podgangs")[0]["spec"].get("vacated") == vacated


@both_paths
@simulated
async def test_a_scaled_gang_that_lost_its_pods_restarts_its_replica_only_once(direct_launch):
    async with World(direct_launch=direct_launch).running() as world:
        world.add_node("n0")
        groups = [group("g", ["a"], 2, 1)]
        world.apply(clique_set("s", clique("a"), groups=groups, terminationDelay="20s"))
        await world.until(world.is_converged)
        world.delete("nodes", "n0", "")
        await asyncio.sleep(25)
        assert [gang["spec"]["attempt"] for gang in world.api.all("podgangs")] == [2, 2]
        world.add_node("n1")
        await world.until(lambda: len(world.ready()) == 2)


@simulated
async def test_a_deleted_sets_pod_keeps_its_node_though_its_binding_was_never_seen():
    async with cluster(1, direct_launch=True) as world:
        world.weather.lag = {"pods": 60}
        world.apply(gang("s", 1))
        await world.until(world.ready)
        world.controllers.stop_seconds = 20, 20
        world.delete("podcliquesets", "s")
        world.apply(gang("t", 1))
        await asyncio.sleep(2)
        assert not any(map(pin, world.pods("t")))
