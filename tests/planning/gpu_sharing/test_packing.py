"""Which GPU each fraction goes to."""

import asyncio

import pytest

from tests.builders import (
    clique,
    clique_set,
    environment,
    is_gated,
    pod_spec,
    uids,
)
from tests.planning.gpu_sharing.helpers import (
    both_ways,
    cluster,
    cpus,
    nodes_of,
    share,
    sharing,
    start,
)
from tests.simulator.api import key
from tests.simulator.world import simulated


@both_ways
@simulated
async def test_ten_tenths_fill_one_gpu_and_an_eleventh_parks(holders):
    async with cluster(1, holders=holders) as world:
        await start(world, sharing("s", 0.1, 10))
        assert {environment(pod)["GANGOP_GPU_FRACTION"] for pod in world.pods()} == {"0.1"}
        world.apply(sharing("t", 0.1))
        await asyncio.sleep(10)
        parked = uids(world.holders())
        await asyncio.sleep(400)
        await world.assert_quiet(86400)
        assert len(parked) == 2
        assert uids(world.holders()) == parked
        assert world.status("t")["reason"] == "WaitingForReservation"
        assert "is queued" in world.status("t")["message"]
        assert world.api.get("podgangs", "team", "t-0")["spec"]["attempt"] == 1
        phases = {each["status"]["phase"] for each in world.api.all("gpureservations")}
        assert phases == {"Held", "Parked"}


@both_ways
@simulated
async def test_many_replicas_start_no_more_holders_than_they_fill(holders):
    async with cluster(8, holders=holders) as world:
        await start(world, clique_set("s", share("a", 0.25), replicas=12))
        added = (event for _, event in world.api.logs["gpureservations"])
        assert sum(event["type"] == "ADDED" for event in added) == 3


@simulated
async def test_a_fraction_takes_the_fullest_gpu_whose_node_has_room():
    async with cluster() as world:
        for name in "abc":
            world.add_node(name, cpu=9, labels={"n": name})
        for name, amount, cpu in ("a", 0.3, 1), ("b", 0.5, 1), ("c", 0.7, 8):
            await start(world, sharing(name, amount, pod=cpus(cpu) | {"nodeSelector": {"n": name}}))
        await start(world, sharing("light", 0.1), sharing("heavy", 0.1, pod=cpus(4)))
        assert (nodes_of(world.pods("light")), nodes_of(world.pods("heavy"))) == ({"c"}, {"b"})


@both_ways
@simulated
async def test_memory_is_a_part_of_the_gpu_that_the_holder_really_got(holders):
    async with cluster(holders=holders) as world:
        world.add_node("small", memory="16Gi")
        world.add_node("unknown", memory=None)
        world.add_node("large", memory="48Gi")
        world.apply(sharing("s", "24Gi", 2))
        await world.until(world.is_converged, 100)
        assert nodes_of(world.pods()) == {"large"}
        given = environment(world.pods()[0])
        assert given["GANGOP_GPU_FRACTION"] == "0.5"
        assert given["GANGOP_GPU_MEMORY_BYTES"] == str(24 * 2**30)


@pytest.mark.parametrize("admission", ["Fit", "Optimistic"])
@simulated
async def test_a_gpu_that_a_device_plugin_has_given_out_is_not_reserved(admission):
    async with cluster() as world:
        world.add_node("both", plugin=1)
        await start(world, clique_set("whole", clique("a", pod=pod_spec(gpus=1))))
        world.apply(clique_set("s", share("a"), spec={"admission": admission}))
        await asyncio.sleep(100)
        assert list(map(is_gated, world.pods("s-"))) == [True]
        world.delete("podcliquesets", "whole")
        await start(world)
        world.apply(clique_set("whole", clique("a", pod=pod_spec(gpus=1))))
        await asyncio.sleep(10)
        assert world.status("whole")["reason"] == "InsufficientCapacity"


@both_ways
@simulated
async def test_fractions_keep_to_their_topology_even_where_a_share_is_free(holders):
    async with cluster(holders=holders) as world:
        world.add_node("a0", rack="a")
        await start(world, sharing("first", 0.4))
        for name in "b0", "b1":
            world.add_node(name, rack="b")
        constraint = {"pack": {"required": "nvlink"}}
        await start(world, clique_set("s", share("a", 0.6, 2), topologyConstraint=constraint))
        assert nodes_of(world.pods("s-")) == {"b0", "b1"}


@both_ways
@pytest.mark.parametrize("how", ["antiAffinity", "hostPort"])
@simulated
async def test_fractions_that_cannot_share_a_node_do_not_share_a_gpu(holders, how):
    spec = pod_spec()
    if how == "hostPort":
        spec["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    else:
        term = {
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": {"matchLabels": {"a": "r"}},
        }
        spec["affinity"] = {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        }
    async with cluster(1, 1, holders=holders) as world:
        await start(world, sharing("s", 0.25, 2, pod=spec, labels={"a": "r"}))
        assert nodes_of(world.pods()) == {"n0", "n1"}


@simulated
async def test_a_small_fraction_does_not_wait_on_a_holder_that_needs_a_larger_gpu():
    async with cluster() as world:
        world.add_node("large", memory="80Gi")
        await start(world, sharing("first", 1))
        world.add_node("small", memory="16Gi")
        # The simulated scheduler reads no selectors.
        schedule = world.controllers._schedule

        def picky(pod):
            claim = world.api.get("resourceclaims", *key(pod))
            if not (claim and claim["spec"]["devices"]["requests"][0]["exactly"].get("selectors")):
                schedule(pod)

        world.controllers._schedule = picky
        for name, amount in ("big", "40Gi"), ("little", 0.25):
            world.apply(clique_set(name, share("a", amount), spec={"admission": "Optimistic"}))
            await asyncio.sleep(10)
        await world.until(lambda: world.ready("little"), 900)


@both_ways
@simulated
async def test_no_fraction_is_packed_onto_a_gpu_that_its_driver_has_withdrawn(holders):
    async with cluster(1, holders=holders) as world:
        await start(world, sharing("s"))
        world.add_node("n1")
        slice_ = world.api.get("resourceslices", "", "n0.gpu.nvidia.com")
        world.api.change("resourceslices", slice_, {"spec": {"devices": []}})
        await asyncio.sleep(5)
        await start(world, sharing("t"))
        assert nodes_of(world.pods("t-")) == {"n1"}


@both_ways
@pytest.mark.parametrize("admission", ["Fit", "Optimistic"])
@simulated
async def test_a_fraction_that_outgrows_its_node_moves(holders, admission):
    async with cluster(holders=holders) as world:
        world.add_node("small", cpu=4)
        spec = {"admission": admission}
        await start(world, clique_set("s", share("a", pod=cpus(1)), spec=spec))
        world.add_node("large")
        world.apply(clique_set("s", share("a", pod=cpus(8)), spec=spec))
        await world.until(lambda: nodes_of(world.ready()) == {"large"}, 3000)


@both_ways
@simulated
async def test_a_gang_spreads_over_gpus_when_no_node_has_free_cpu_for_all(holders):
    async with cluster(holders=holders) as world:
        for name in "ab":
            world.add_node(name, cpu=10, labels={"n": name})
            busy = clique("a", pod=cpus(4) | {"nodeSelector": {"n": name}})
            await start(world, clique_set(f"busy-{name}", busy))
        world.apply(sharing("s", 0.5, 2, pod=cpus(4)))
        await world.until(lambda: len(world.ready("s-")) == 2, 900)


@both_ways
@simulated
async def test_two_memory_shares_use_two_small_gpus_when_the_large_one_is_taken(holders):
    async with cluster(holders=holders) as world:
        world.add_node("large", memory="80Gi")
        await start(world, sharing("first", 1))
        for name in "ab":
            world.add_node(name, memory="16Gi")
        world.apply(sharing("s", "10Gi", 2))
        await world.until(lambda: len(world.ready("s-")) == 2, 900)


@both_ways
@simulated
async def test_replicas_that_repel_each_other_get_a_gpu_each(holders):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"a": "r"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    async with cluster(2, 2, holders=holders) as world:
        member = share("a", 0.25, pod=pod_spec(affinity=apart), labels={"a": "r"})
        await start(world, clique_set("s", member, replicas=2))
        assert nodes_of(world.pods()) == {"n0", "n1"}


@simulated
async def test_shares_that_fit_exactly_need_no_third_gpu():
    async with cluster(2) as world:
        await start(world, clique_set("s", share("a", 0.4, 2), share("b", 0.3, 4)))
