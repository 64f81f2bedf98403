"""What the operator does, counted and not timed: status writes, and the pods that it plans."""

import asyncio
from collections import Counter

import pytest

from gangop.kube.client import ApiError
from gangop.operator.reconcile import reconciler
from gangop.placement.decision import Decision
from tests.builders import clique, clique_set, pod_spec
from tests.simulator import clock
from tests.simulator.world import World, simulated


def counting(nodes, **policy):
    world = World(direct_launch=True, **policy)
    world.statuses = Counter()
    for number in range(nodes):
        world.add_node(f"n{number}", 0, plugin=4)

    async def count(method, path, body):
        if path.endswith("/status"):
            world.statuses[path.split("/")[-3]] += 1

    world.taps.append(count)
    return world


@pytest.fixture
def planned(monkeypatch):
    """The pods in view at each pass."""
    sizes, plan = [], reconciler.plan

    def spy(snapshot, now):
        sizes.append(len(snapshot.sets[0].pods))
        return plan(snapshot, now)

    monkeypatch.setattr(reconciler, "plan", spy)
    return sizes


@simulated
async def test_the_steps_of_a_quick_launch_share_their_status_writes():
    async with counting(5).running() as world:
        world.apply(clique_set("s", clique("a", 20)))
        await world.until(world.is_converged)
        assert max(world.statuses.values()) <= 2, world.statuses


@pytest.mark.parametrize("sets", [1, 40])
@simulated
async def test_a_passing_state_shows_within_the_limit_and_trouble_at_once(sets):
    async with counting(20).running() as world:
        world.controllers.starts = lambda pod: False
        for number in range(sets):
            world.apply(clique_set(f"s{number}", clique("a")))
        world.apply(clique_set("large", clique("a", pod=pod_spec(gpus=8))))
        await asyncio.sleep(1)
        assert world.status("large")["reason"] == "InsufficientCapacity"
        await asyncio.sleep(2.5 if sets == 1 else 15)
        assert {world.status(f"s{k}")["reason"] for k in range(sets)} == {"WaitingForReadiness"}


@simulated
async def test_a_status_that_waited_has_the_true_time():
    async with counting(1).running() as world:
        world.controllers.starts = lambda pod: False
        world.apply(clique_set("s", clique("a")))
        await asyncio.sleep(10)
        steps = world.api.all("podgangs")[0]["status"]["milestones"]
        assert steps["scheduled"] < clock.stamp(-8)


@simulated
async def test_a_lost_pod_costs_its_replica_and_not_its_set(planned):
    async with counting(10).running() as world:
        world.apply(clique_set("s", clique("a", 4), replicas=100))
        await world.until(world.is_converged)
        await asyncio.sleep(60)
        planned.clear()
        world.delete("pods", world.pods("s-57-")[0]["metadata"]["name"], grace=0)
        await asyncio.sleep(60)
        assert world.is_converged()
        assert len(world.ready()) == 400
        assert max(planned) == 4
        # A new operator plans the whole set, and finds nothing to correct.
        world.link.crashed.set()
        await world.assert_quiet()
        assert max(planned) == 400


@simulated
async def test_a_small_set_does_not_wait_for_a_large_launch():
    async with counting(20).running() as world:
        world.apply(clique_set("large", clique("a", 20), replicas=100))
        while not world.pods("large"):
            await asyncio.sleep(0.01)
        world.apply(clique_set("small", clique("a", 2)))
        while len(world.pods("small")) < 2:
            await asyncio.sleep(0.01)
        assert len(world.pods("large")) < 1000


@simulated
async def test_a_refusal_that_is_over_does_not_come_back_in_a_large_set():
    def refuse(plural, body):
        if plural == "pods":
            raise ApiError(403, "Forbidden", "an old policy")

    async def note(method, path, body):
        if path.endswith("/events"):
            reasons.append(body["reason"])

    async def lose(hostname, seconds):
        world.delete("pods", world.pods(hostname)[0]["metadata"]["name"], grace=0)
        await asyncio.sleep(seconds)

    async with counting(1, incremental_above=0).running() as world:
        reasons = []
        world.apply(clique_set("s", clique("a", 4), replicas=2))
        await asyncio.sleep(60)
        allow, world.api.admit = world.api.admit, refuse
        await lose("s-0-a-0", 5)
        await lose("s-0-a-1", 5)
        world.api.admit = allow
        await asyncio.sleep(3600)
        world.taps.append(note)
        await lose("s-0-a-2", 60)
        assert reasons
        assert "PodCreationFailed" not in reasons


@simulated
async def test_counts_that_are_written_cause_no_pass_but_a_strangers_do(planned):
    async with counting(1).running() as world:
        world.controllers.starts = lambda pod: False
        world.apply(clique_set("s", clique("a", 2)))
        await asyncio.sleep(60)
        handle = world.api.all("podcliques")[0]
        planned.clear()
        world.api.change("podcliques", handle, {"status": None})
        await asyncio.sleep(60)
        assert (len(planned), world.api.all("podcliques")[0]["status"]) == (1, handle["status"])


@simulated
async def test_a_replica_that_waits_its_turn_writes_no_empty_counts(monkeypatch):
    async def slow(method, path, body):
        await asyncio.sleep(0.3 if path.endswith("/pods") and method == "POST" else 0)

    monkeypatch.setattr("gangop.operator.reconcile.incremental.PODS_IN_VIEW", 1)
    async with counting(1, incremental_above=0).running() as world:
        world.controllers.starts = lambda pod: False
        world.taps.append(slow)
        world.apply(clique_set("s", clique("a"), replicas=20))
        await asyncio.sleep(60)
        assert {each["status"]["scheduledReplicas"] for each in world.api.all("podcliques")} == {1}
        assert world.statuses["podcliques"] == 20


@simulated
async def test_a_scale_target_has_a_status_even_if_its_gang_is_refused():
    def refuse(plural, body):
        if plural == "podgangs":
            raise ApiError(403, "Forbidden", "a policy")

    async with counting(1).running() as world:
        world.api.admit = refuse
        world.apply(clique_set("s", clique("a", 2)))
        await asyncio.sleep(10)
        assert world.api.all("podcliques")[0]["status"]["acceptedReplicas"] == 2


@simulated
async def test_a_set_that_joins_the_queue_has_no_earlier_one_decided_again(monkeypatch):
    def spy(cluster, question, held):
        asked.update(question.request.owners)
        return Decision(cluster, question, held)

    async def join(name):
        owner = world.apply(clique_set(name, clique("a", 2, pod=pod_spec(gpus=4))))
        await asyncio.sleep(60)
        assert world.status(name)["reason"] == "InsufficientCapacity"
        return owner["metadata"]["uid"]

    async with counting(1).running() as world:
        asked = set()
        await join("earlier")
        monkeypatch.setattr("gangop.placement.queue.Decision", spy)
        later = await join("later")
        assert asked == {later}
