"""Shares of GPUs, with the whole operator in the simulator."""

import asyncio
import contextlib
import random

import pytest
from hypothesis import settings

from gangop.kube.client import ApiError
from gangop.planning.blueprint import read_spec
from gangop.planning.reservations.records import HolderSettings
from tests.manifests import (
    clique,
    clique_set,
    environment,
    group,
    is_gated,
    is_live,
    pod_spec,
    uids,
)
from tests.simulator import clock
from tests.simulator.api import key
from tests.simulator.share_rules import FINALIZER, ShareRules, reservation_of
from tests.simulator.world import World, simulated

FOREIGN = HolderSettings(scheduler_name="other", resource="deviceclass.resource.kubernetes.io/")
both_ways = pytest.mark.parametrize("holders", [HolderSettings(), FOREIGN], ids=["own", "foreign"])


def share(name, amount=0.5, pods=1, minimum=None, **fields):
    kind = "memory" if isinstance(amount, str) else "fraction"
    return clique(name, pods, minimum, gpuShare={kind: amount}, **fields)


def sharing(name, *arguments, **fields):
    return clique_set(name, share("a", *arguments, **fields))


def cpus(count):
    spec = pod_spec()
    spec["containers"][0]["resources"] = {"limits": {"cpu": str(count)}}
    return spec


@contextlib.asynccontextmanager
async def cluster(*gpus, holders=None, seed=0):
    world = World(seed, holders=holders or HolderSettings())
    world.rules = ShareRules(world)
    for number, count in enumerate(gpus):
        world.add_node(f"n{number}", count)
    async with world.running():
        yield world


async def start(world, *manifests):
    for manifest in manifests:
        world.apply(manifest)
    await world.until(world.is_converged, 60)


def nodes_of(pods):
    return {pod["spec"]["nodeName"] for pod in pods}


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


@both_ways
@simulated
async def test_a_holder_on_a_node_with_no_room_for_its_fraction_is_moved(holders):
    async with cluster(holders=holders) as world:
        world.add_node("small", cpu=2)
        world.add_node("large")
        await start(world, sharing("s", pod=cpus(8)))
        await asyncio.sleep(10)
        assert nodes_of(world.holders()) == {"large"}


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


async def race(holders, crash):
    """Returns the numbers of the writes that were for a reservation."""
    async with cluster(1, holders=holders) as world:
        world.weather.crashes, numbers = {crash}, set()

        def note(plural, old, new):
            ours = plural in ("gpureservations", "resourceclaims") or reservation_of(new or old)
            numbers.update([world.weather.writes] if ours and world.api.actor == "gangop" else [])

        world.observe(note)
        await start(world, sharing("a"), sharing("b"))
        stays = uids(world.pods("b-"))
        world.apply(sharing("c"))
        await asyncio.sleep(20)
        assert len(world.holders()) == 2
        world.delete("podcliquesets", "a")
        await asyncio.sleep(20)
        assert len(world.ready()) == 2
        assert stays < uids(world.ready())
        (holder,) = world.holders()
        world.delete("pods", key(holder)[1])
        await asyncio.sleep(90)
        assert len(uids(world.ready()) - stays) == 2
        world.rules.check_at_rest()
        assert world.starts == (2 if crash else 1)
        return sorted(numbers)


THOROUGH = settings().max_examples > 100


@both_ways
def test_the_race_and_the_cascade_survive_a_crash_at_any_write(holders):
    numbers = clock.run(race(holders, None))
    assert len(numbers) >= 10, "too few writes to crash at"
    for number in numbers[:: 1 if THOROUGH else 3]:
        clock.run(race(holders, (number, True)))


def any_set(rng, name):
    members = [share("a", rng.choice([0.1, 0.5, 0.5, 0.7, 1, "20Gi"]), rng.randint(1, 3), 1)]
    members += rng.choice([[], [], [share("b", 0.6)], [clique("c", pod=pod_spec(gpus=1))]])
    return clique_set(name, *members, replicas=rng.choice([1, 1, 2]))


def disturb(world, rng):
    api, namespace, name = world.api, rng.choice(["x", "x", "y"]), rng.choice("stu")
    owner, pods = api.get("podcliquesets", namespace, name), api.all("pods")
    match rng.randrange(9):
        case 0 | 1 | 2 if not owner:
            world.apply(any_set(rng, name), namespace)
        case 0 | 1:
            api.delete("podcliquesets", owner)
        case 2 | 3 if owner:
            spec = any_set(rng, name)["spec"]
            spec["template"]["cliques"][1:] = owner["spec"]["template"]["cliques"][1:]
            world.apply(owner | {"spec": spec}, namespace)
        case 4 | 5 if pods:
            api.delete("pods", rng.choice(pods), rng.choice([None, None, 0]))
        case 6 if live := list(filter(is_live, pods)):
            api.change("pods", rng.choice(live), {"status": {"phase": "Failed"}})
        case 7 if api.all("gpureservations") and rng.random() < 0.3:
            api.delete("gpureservations", rng.choice(api.all("gpureservations")))
        case 8:
            world.link.crashed.set()


async def schedule(seed):
    rng = random.Random(seed)
    holders = rng.choice([HolderSettings(), FOREIGN])
    async with cluster(holders=holders, seed=seed) as world:
        for number in range(rng.randint(1, 3)):
            # Under another scheduler, gangop's whole GPUs are on nodes of their own.
            world.add_node(f"n{number}", plugin=rng.randint(0, not holders.is_foreign))
        world.weather.brew(
            ["pods", "gpureservations", "resourceclaims", "podgangs", "podcliquesets"]
        )
        for _ in range(14):
            await asyncio.sleep(rng.choice([0.01, 0.1, 1, 3, 3, 10]))
            disturb(world, rng)
        world.weather.calm()
        world.add_node("roomy", 60)
        world.add_node("plugin", 0, plugin=20)
        await asyncio.sleep(10)
        await world.until(world.is_converged)
        await asyncio.sleep(90)
        await world.until(world.is_converged)
        await world.assert_quiet()
        world.rules.check_at_rest()
        fractions = [pod for pod in world.pods() if "-c-" not in key(pod)[1]]
        assert bool(fractions) == bool(world.api.all("podcliquesets"))
        assert all(map(reservation_of, fractions))
        for owner in world.api.all("podcliquesets"):
            world.api.delete("podcliquesets", owner)
        await asyncio.sleep(60)
        assert not [p for p in ("pods", "gpureservations", "resourceclaims") if world.api.all(p)]


@pytest.mark.parametrize("seed", range(20))
def test_the_ten_invariants_hold_under_lag_loss_and_crashes(seed):
    clock.run(schedule(seed))
