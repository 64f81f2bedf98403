"""The pods that hold a GPU for its fractions."""

import asyncio
import dataclasses

import pytest

from gangop.kube.client import ApiError
from gangop.planning.model.share_requests import HolderSettings
from tests.builders import (
    is_live,
    pod_spec,
    uids,
)
from tests.planning.gpu_sharing.helpers import (
    FOREIGN,
    both_ways,
    cluster,
    cpus,
    nodes_of,
    sharing,
    start,
)
from tests.simulator.api import key
from tests.simulator.share_rules import FINALIZER
from tests.simulator.world import simulated


@both_ways
@simulated
async def test_a_holder_on_a_node_with_no_room_for_its_fraction_is_moved(holders):
    async with cluster(holders=holders) as world:
        world.add_node("small", cpu=2)
        world.add_node("large")
        await start(world, sharing("s", pod=cpus(8)))
        await asyncio.sleep(10)
        assert nodes_of(world.holders()) == {"large"}


@both_ways
@pytest.mark.parametrize("end", ["deleted", "forced", "failed", "reservation"])
@simulated
async def test_a_holder_that_ends_takes_its_fractions_along(holders, end):
    async with cluster(1, holders=holders) as world:
        await start(world, sharing("s"), sharing("t"))
        (holder,), before = world.holders(), uids(world.pods())
        if end == "failed":
            world.api.change("pods", holder, {"status": {"phase": "Failed"}})
        else:
            plural = "gpureservations" if end == "reservation" else "pods"
            world.delete(plural, key(holder)[1], grace=0 if end == "forced" else None)
        await asyncio.sleep(120)
        assert len(uids(world.ready()) - before) == 2
        assert not uids([holder]) & uids(world.api.all("pods"))
        world.rules.check_at_rest()


@simulated
async def test_a_holder_that_fails_before_it_is_placed_is_replaced():
    async with cluster(holders=FOREIGN) as world:
        world.apply(sharing("s"))
        await asyncio.sleep(10)
        (first,), reservations = world.holders(), uids(world.api.all("gpureservations"))
        world.api.change("pods", first, {"status": {"phase": "Failed"}})
        await asyncio.sleep(10)
        (second,) = world.holders()
        assert is_live(second)
        assert uids(world.api.all("gpureservations")) == reservations


@simulated
async def test_a_refused_holder_is_reported_in_the_servers_words():
    def refuse(plural, body):
        if FINALIZER in body["metadata"].get("finalizers", ()):
            raise ApiError(403, "Forbidden", "exceeded quota")

    async with cluster(1) as world:
        admit, world.api.admit = world.api.admit, refuse
        world.apply(sharing("s"))
        await asyncio.sleep(60)
        assert "exceeded quota" in world.status("s")["message"]
        world.api.admit = admit
        await start(world)


def waiting(world):
    return [pod for pod in world.holders() if "nodeName" not in pod["spec"]]


@simulated
async def test_a_fraction_that_is_already_ending_does_not_outlast_its_holder():
    async with cluster(1, holders=FOREIGN) as world:
        await start(world, sharing("s"))
        slow = pod_spec(terminationGracePeriodSeconds=600)
        slow["containers"][0]["command"] = ["sh", "-c", "trap '' TERM; sleep infinity"]
        await start(world, sharing("slow", pod=slow))
        (holder,), (pod,) = world.holders(), world.pods("slow")
        world.delete("podcliquesets", "slow")
        await asyncio.sleep(5)
        world.delete("pods", key(holder)[1])
        await asyncio.sleep(5)
        ends = [
            world.api.get("pods", *key(p))["metadata"]["deletionTimestamp"] for p in (pod, holder)
        ]
        assert ends[0] <= ends[1]


@simulated
async def test_a_queued_holder_keeps_its_place_while_a_gpu_changes_hands():
    async with cluster(1, holders=FOREIGN) as world:
        await start(world, sharing("s"))
        (holder,) = world.holders()
        world.api.change("pods", holder, {"status": {"phase": "Failed"}})
        world.controllers.stalled.add("other")
        await asyncio.sleep(400)
        queued = uids(waiting(world))
        assert len(queued) == 1
        world.apply(sharing("rival", 1), "y")  # Slurm prefers it.
        await asyncio.sleep(10)
        world.controllers.stalled.clear()
        world.controllers._schedule(next(p for p in waiting(world) if key(p)[0] == "y"))
        await asyncio.sleep(30)
        assert world.ready("rival")
        assert queued <= uids(world.holders())


@both_ways
@pytest.mark.parametrize("field", ["labels", "annotations"])
@simulated
async def test_a_holder_that_loses_its_metadata_is_not_stuck(holders, field):
    async with cluster(1, holders=holders) as world:
        world.api.listeners.pop()  # The rules go by the same metadata.
        await start(world, sharing("s"))
        (holder,) = world.holders()
        world.api.change("pods", holder, {"metadata": {field: None}})
        await asyncio.sleep(120)
        world.delete("podcliquesets", "s")
        await asyncio.sleep(600)
        assert not world.api.all("pods")
        assert not world.api.all("gpureservations")


@simulated
async def test_a_restart_with_other_holder_settings_changes_no_pod():
    async with cluster(1, holders=FOREIGN) as world:
        await start(world, sharing("s"))
        before = uids(world.api.all("pods"))
        world.config = dataclasses.replace(world.config, holders=HolderSettings())
        world.link.crashed.set()
        await asyncio.sleep(60)
        assert before == uids(world.api.all("pods"))
