"""How gangs get, keep and give back shares of GPUs."""

import asyncio

import pytest

from gangop.kube.client import ApiError
from gangop.planning.spec.parsed_spec import read_spec
from tests.builders import (
    clique,
    clique_set,
    group,
    is_gated,
    pod_spec,
    uids,
)
from tests.planning.gpu_sharing.helpers import (
    FOREIGN,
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


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"gpuShare": {"fraction": 0}}, "gpuShare: fraction must be above 0"),
        ({"gpuShare": {"fraction": 1.01}}, "at most 1"),
        ({"gpuShare": {"fraction": float("nan")}}, "at most 1"),
        ({"gpuShare": {"memory": "0"}}, "memory must be"),
        ({"gpuShare": {"memory": "lots"}}, "not a quantity"),
        ({"gpuShare": {"fraction": 0.5, "memory": "1Gi"}}, "not both"),
        (
            {"gpuShare": {"fraction": 1}, "pod": pod_spec(topologySpreadConstraints=[{}])},
            "use topologyConstraint",
        ),
        ({"gpuShare": {}}, "either fraction or memory"),
        ({"gpuShare": {"fraction": 1}, "pod": pod_spec(gpus=1)}, "gpuShare is beside whole"),
        ({"gpuShare": {"fraction": 1}, "devices": {"gpu": {}}}, "gpuShare is beside whole"),
        ({"gpuShare": {"fraction": 1, "containers": ["x"]}}, "gpuShare.containers has the unknown"),
    ],
)
def test_a_bad_share_is_refused(fields, words):
    (problem,) = read_spec(clique_set("s", clique("a", **fields))["spec"])[1]
    assert words in problem.message
    assert problem.field.startswith("spec.template.cliques[0]")


@both_ways
@pytest.mark.parametrize("seed", range(4))
@simulated
async def test_two_gangs_never_wait_on_each_others_half(holders, seed):
    async with cluster(holders=holders, seed=seed) as world:
        for namespace in "x", "y":
            world.apply(sharing("s", 0.6, 3), namespace)
        await asyncio.sleep(10)
        for number in range(4):
            world.add_node(f"n{number}")
        await world.until(world.ready, 60)
        await asyncio.sleep(10)
        (namespace,) = {key(pod)[0] for pod in world.ready()}
        assert len(world.ready()) == 3
        world.delete("podcliquesets", "s", namespace)
        await world.until(world.is_converged)


@simulated
async def test_an_earlier_gang_takes_the_gpus_that_a_later_one_half_holds():
    async with cluster(holders=FOREIGN) as world:
        for name in "st":
            world.apply(sharing(name, 1, 2, pod=pod_spec(nodeSelector={})), name)
            await asyncio.sleep(5)
        world.controllers.stalled.add("other")
        world.add_node("n", 2)
        for namespace in "st":
            holder = next(pod for pod in world.holders() if key(pod)[0] == namespace)
            world.controllers.stalled.clear()
            world.controllers._schedule(holder)
        await world.until(lambda: len(world.ready("s-")) == 2, 30)


@simulated
async def test_a_gang_gives_back_its_half_at_the_scheduling_timeout():
    async with cluster(2, holders=FOREIGN) as world:
        await start(world, sharing("first", 1))
        world.apply(sharing("large", 1, 2))
        await asyncio.sleep(10)
        world.apply(sharing("small"), "elsewhere")
        await asyncio.sleep(280)
        assert world.ready() == world.ready("first")
        await world.until(lambda: world.ready("small"), 60)


@both_ways
@simulated
async def test_no_member_starts_before_all_have_room_and_shares(holders):
    async with cluster(1, holders=holders) as world:
        world.apply(clique_set("s", share("a"), clique("whole", pod=pod_spec(gpus=4))))
        await asyncio.sleep(30)
        assert list(map(is_gated, world.pods())) == [True, True]
        assert "nvidia.com/gpu" in world.status("s")["message"]
        world.add_node("big", 0, plugin=4)
        await start(world)


@simulated
async def test_a_gang_with_a_share_preempts_for_its_other_pods_and_for_its_gpu():
    async with cluster(1) as world:
        world.add_node("big", 0, plugin=4)
        members = share("a"), clique("whole", pod=pod_spec(gpus=4))
        await start(world, clique_set("low", *members))
        world.apply(clique_set("high", *members, priorityClassName="p100"))
        await world.until(lambda: len(world.ready("high")) == 2, 60)
        assert not world.ready("low")
        placed = [pod for pod in world.holders() if "nodeName" in pod["spec"]]
        assert [pod["spec"]["priorityClassName"] for pod in placed] == ["p100"]


@both_ways
@simulated
async def test_a_slot_keeps_its_gpu_through_a_loss_and_a_rollout(holders):
    async with cluster(1, holders=holders) as world:
        await start(world, sharing("s", 1))
        world.apply(sharing("rival", 1))
        holder, before = uids(world.holders()), uids(world.pods("s-"))
        for change in (
            lambda: world.delete("pods", key(world.pods("s-")[0])[1]),
            lambda: world.apply(sharing("s", 1, labels={"v": "2"})),
        ):
            change()
            await asyncio.sleep(30)
            assert uids(world.ready("s-")) - before
            assert holder <= uids(world.holders())
            before |= uids(world.pods("s-"))


@simulated
async def test_a_fraction_leaves_a_cordoned_node_when_it_is_evicted():
    async with cluster(1, 1) as world:
        await start(world, sharing("s"))
        (old,) = nodes_of(world.pods())
        world.api.change(
            "nodes", world.api.get("nodes", "", old), {"spec": {"unschedulable": True}}
        )
        world.delete("pods", key(world.pods()[0])[1])
        await asyncio.sleep(30)
        assert nodes_of(world.ready()) == nodes_of(world.holders()) == {"n0", "n1"} - {old}


@simulated
async def test_surplus_and_scaled_gangs_take_no_share_from_the_base():
    async with cluster(1) as world:
        members = share("a", 0.25, 3, 1), share("b", 0.5)
        world.apply(clique_set("s", *members, groups=[group("g", ["b"], 3)]))
        await asyncio.sleep(30)
        assert world.api.get("podgangs", "team", "s-0")["status"]["phase"] == "Running"
        assert len(world.ready()) == 3
        world.add_node("more", 2)
        await start(world)


@simulated
async def test_a_fraction_that_the_server_refuses_reserves_nothing():
    def refuse(plural, body):
        if plural == "pods":
            raise ApiError(422, "Invalid", "unknown field")

    async with cluster(1) as world:
        world.api.admit = refuse
        world.apply(sharing("s"))
        await asyncio.sleep(60)
        assert world.status("s")["reason"] == "PodCreationFailed"
        assert "gpureservations" not in world.api.tables


def pool(name):
    return pod_spec(nodeSelector={"pool": name})


@simulated
async def test_a_half_held_gang_does_not_hold_up_a_gang_on_other_nodes():
    async with cluster(holders=FOREIGN) as world:
        world.add_node("a", 1, labels={"pool": "a"})
        world.add_node("b", 8, labels={"pool": "b"})
        world.apply(
            clique_set("bad", share("a", 1, 2, pod=pool("a")), schedulingTimeout="24h"), "x"
        )
        await asyncio.sleep(20)
        world.apply(sharing("good", 1, 2, pod=pool("b")), "y")
        await world.until(lambda: len(world.ready("good")) == 2, 3600)


@both_ways
@simulated
async def test_surplus_that_fits_nowhere_does_not_starve_another_clique(holders):
    async with cluster(holders=holders) as world:
        world.add_node("a", 1, labels={"pool": "a"})
        world.add_node("b", 4, labels={"pool": "b"})
        members = share("a", 1, 34, 1, pod=pool("a")), share("b", 1, 3, 1, pod=pool("b"))
        world.apply(clique_set("s", *members))
        await world.until(lambda: len(world.ready("s-0-b")) == 3, 600)


@both_ways
@simulated
async def test_a_set_that_became_invalid_holds_no_idle_gpu(holders):
    async with cluster(1, holders=holders) as world:
        await start(world, sharing("first", 1))
        world.apply(sharing("s", 1))
        await asyncio.sleep(10)
        world.apply(sharing("s", 1, pod=pod_spec(gpus=1)))
        await asyncio.sleep(10)
        world.apply(sharing("t", 1))
        await asyncio.sleep(10)
        world.delete("podcliquesets", "first")
        await world.until(lambda: world.ready("t-") or world.ready("s-"), 900)


@simulated
async def test_a_fraction_that_waits_for_cpu_says_so():
    async with cluster(holders=FOREIGN) as world:
        world.add_node("small", 4, cpu=2)
        world.apply(sharing("s", pod=cpus(8)))
        await asyncio.sleep(600)
        assert "cpu" in world.status("s")["message"].lower()


@simulated
async def test_a_fraction_that_is_kept_off_by_priority_says_so():
    async with cluster(1) as world:
        await start(world, clique_set("high", share("a", 0.1), priorityClassName="p100"))
        world.apply(sharing("low", 0.1))
        await asyncio.sleep(60)
        assert world.ready("low") or "priority" in world.status("low")["message"]


@simulated
async def test_a_gang_whose_whole_gpus_fit_nowhere_takes_no_gpu_from_slurm():
    async with cluster(1, holders=FOREIGN) as world:
        world.apply(clique_set("bad", share("a"), clique("whole", pod=pod_spec(gpus=4))))
        await asyncio.sleep(10)
        world.apply(sharing("good"))
        await world.until(lambda: world.ready("good"), 60)


@simulated
async def test_a_fraction_that_loses_its_annotations_keeps_its_share():
    async with cluster(1) as world:
        await start(world, sharing("s", 1))
        (pod,) = world.pods()
        world.api.change("pods", pod, {"metadata": {"annotations": None}})
        world.apply(sharing("t", 1))
        await asyncio.sleep(60)
        assert uids(world.ready()) == uids([pod])
