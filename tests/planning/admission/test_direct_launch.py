"""Base gangs whose pods are created pinned and ungated, through the whole operator."""

import asyncio
from collections import Counter

import pytest

from gangop.kube.client import ApiError
from gangop.operator.reconcile import incremental
from tests.builders import (
    claimer,
    clique,
    clique_set,
    compute_domain,
    group,
    is_gated,
    pin,
    plain_pod,
    pod_spec,
    quota,
    versioned,
)
from tests.simulator.world import World, simulated

WHOLE_NODE = pod_spec(gpus=4)


def watched(nodes, **policy):
    """`born` has each pod as it was created, and `calls` the operator's writes to pods."""
    world = World(**{"direct_launch": True} | policy)
    world.born, world.calls = [], Counter()
    for number in range(nodes):
        world.add_node(f"n{number}", plugin=4)

    def note(plural, old, new):
        if plural == "pods" and old is None and "hostname" in new["spec"]:
            world.born.append(new)

    async def count(method, path, body):
        world.calls[method] += "/pods" in path and method != "GET"

    world.observe(note)
    world.taps.append(count)
    return world


def ungated(world):
    return sorted(pod["spec"]["hostname"] for pod in world.born if not is_gated(pod))


@simulated
async def test_a_base_gang_takes_one_write_a_pod_and_a_dry_run_a_clique():
    async with watched(6).running() as world:
        world.apply(clique_set("s", *(clique(name, 3, pod=WHOLE_NODE) for name in "ab")))
        await world.until(world.is_converged)
        assert +world.calls == {"POST": 6 + 2}
        assert len(ungated(world)) == len(set(map(pin, world.born))) == 6
        await world.assert_quiet()


@simulated
async def test_scaled_gangs_surplus_and_replacements_are_gated():
    async with watched(8).running() as world:
        members = clique("a", 3, 2), clique("b")
        world.apply(clique_set("s", *members, groups=[group("g", ["b"], 2, 1)]))
        await world.until(world.is_converged)
        world.delete("pods", world.pods("s-0-a-0")[0]["metadata"]["name"], grace=0)
        await world.until(lambda: len(world.born) == 6 and len(world.ready()) == 5)
        assert ungated(world) == ["s-0-a-0", "s-0-a-1", "s-0-g-0-b-0"]


@simulated
async def test_two_gangs_at_once_are_never_given_the_same_room():
    async with watched(5).running() as world:
        for name in "st":
            world.apply(clique_set(name, clique("a", 3, pod=WHOLE_NODE)))
        await asyncio.sleep(10)
        assert {world.status(name).get("reason") for name in "st"} == {None, "InsufficientCapacity"}
        assert len(world.ready()) == len(ungated(world)) == 3


def _switched_off(world):
    return [clique_set("s", clique("a", 2))]


def _under_a_quota(world):
    return [quota(100), clique_set("s", clique("a", 2))]


def _with_a_foreign_gate(world):
    gate = [{"name": "example.com/wait"}]
    return [clique_set("s", clique("a"), clique("b", pod=pod_spec(schedulingGates=gate)))]


def _with_a_gate_from_a_webhook(world):
    def inject(plural, body):
        if plural == "pods":
            body["spec"].setdefault("schedulingGates", []).append({"name": "example.com/wait"})

    world.api.admit = inject
    return [clique_set("s", clique("a", 2))]


def _in_a_quorum(world):
    return [compute_domain("rack", 2), claimer("s", 2)]


def _by_preemption(world):
    tenants = (plain_pod(f"low-{k}", gpus=4) for k in range(2))
    urgent = WHOLE_NODE | {"priorityClassName": "p10"}
    return [*tenants, clique_set("s", clique("a", 2, pod=urgent))]


@pytest.mark.parametrize(
    "case",
    [
        _switched_off,
        _under_a_quota,
        _with_a_foreign_gate,
        _with_a_gate_from_a_webhook,
        _in_a_quorum,
        _by_preemption,
    ],
)
@simulated
async def test_the_gated_path_is_taken(case):
    world = watched(2, direct_launch=case is not _switched_off)
    for body in case(world):
        world.apply(body)
    await asyncio.sleep(1)
    async with world.running():
        await world.until(lambda: len(world.born) == 2)
        assert not ungated(world)


@pytest.mark.parametrize(("refused", "let_out"), [("s-0-b-0", 0), ("s-0-b-1", 3)])
@simulated
async def test_a_refusal_leaves_no_pod_and_the_next_try_is_gated(refused, let_out):
    """The dry run is of each clique's first pod."""

    def policy(plural, body):
        if plural == "pods" and body["metadata"]["name"].startswith(refused):
            raise ApiError(403, "Forbidden", "not this one")

    async with watched(4).running() as world:
        allow, world.api.admit = world.api.admit, policy
        world.apply(clique_set("s", clique("a", 2), clique("b", 2)))
        await world.until(lambda: world.status("s").get("reason") == "PodCreationFailed", 2)
        await asyncio.sleep(0.5)
        assert not world.pods()
        assert world.status("s")["reason"] == "PodCreationFailed"
        assert len(ungated(world)) == let_out
        world.api.admit = allow
        await world.until(world.is_converged)
        assert len(ungated(world)) == let_out


@pytest.mark.parametrize("write", range(1, 9))
@simulated
async def test_a_crash_in_mid_launch_doubles_and_loses_no_pod(write):
    async with watched(4).running() as world:
        world.weather.crashes = {(write, True)}
        world.apply(clique_set("s", clique("a", 4, pod=WHOLE_NODE)))
        await world.until(lambda: len(world.ready()) == 4, 60)
        assert (world.starts, len(world.born)) == (2, 4)


def slow_down(world, seconds):
    async def tap(method, path, body):
        await asyncio.sleep(0 if method == "GET" else seconds)

    world.taps.append(tap)


async def spoil_in_mid_launch(world):
    slow_down(world, 0.05)
    world.apply(clique_set("s", clique("a", 40)))
    while not world.born:
        await asyncio.sleep(0.001)
    world.apply(clique_set("s", clique("a", 40, 41)))
    await asyncio.sleep(10)


@simulated
async def test_a_bad_edit_does_not_cut_a_launch_short():
    async with watched(1).running() as world:
        await spoil_in_mid_launch(world)
        assert (world.status("s")["reason"], len(world.ready())) == ("InvalidSpec", 40)


@pytest.mark.parametrize("change", ["tenant", "taint", "cordon"])
@simulated
async def test_a_grant_that_has_gone_stale_is_not_launched(change):
    async with watched(120).running() as world:
        slow_down(world, 0.1)
        world.apply(clique_set("s", clique("a", 4, pod=pod_spec(gpus=2)), replicas=60))
        while not world.born:
            await asyncio.sleep(0.001)
        for node in world.api.all("nodes"):
            name = node["metadata"]["name"]
            if change == "tenant":
                where = {"kubernetes.io/hostname": name}
                world.apply(plain_pod(f"tenant-{name}", gpus=4, nodeSelector=where))
            else:
                taint = {"taints": [{"key": "example.com/out", "effect": "NoSchedule"}]}
                closed = taint if change == "taint" else {"unschedulable": True}
                world.api.change("nodes", node, {"spec": closed})
        await asyncio.sleep(60)
        # Only those of the pass that was under way.
        assert len(ungated(world)) <= incremental.PODS_IN_VIEW


@simulated
async def test_what_a_gang_has_shown_is_stored_at_once_during_a_large_launch():
    async with watched(6).running() as world:
        slow_down(world, 0.15)
        rigid = {"onMemberLoss": "RestartGang"}
        world.apply(clique_set("s", clique("a", 5, 4), replicas=130, recovery=rigid))
        while len(world.ready("s-0-")) < 4:
            await asyncio.sleep(0.05)
        await asyncio.sleep(2)
        world.delete("pods", world.pods("s-0-a-0")[0]["metadata"]["name"], grace=0)
        await world.until(
            lambda: world.api.get("podgangs", "team", "s-0")["spec"]["attempt"] == 2, 60
        )


def noting_services(world):
    """By name, how many pods had been created before each Service."""
    pods_before = {}

    def note(plural, old, new):
        if plural == "services" and old is None:
            name = new["metadata"]["name"]
            pods_before[name] = sum(pod["spec"]["subdomain"] == name for pod in world.born)

    world.observe(note)
    return pods_before


async def after_another_set(world):
    world.apply(clique_set("first", clique("a")))
    await world.until(world.is_converged)
    world.born.clear()


def refuse_services(plural, body):
    if plural == "services":
        raise ApiError(403, "Forbidden", "no Services here")


@simulated
async def test_a_service_comes_before_its_pods():
    async with watched(1).running() as world:
        pods_before = noting_services(world)
        world.apply(clique_set("s", clique("a", 8), replicas=3))
        await world.until(world.is_converged)
        assert pods_before == {"s-0": 0, "s-1": 0, "s-2": 0}


@simulated
async def test_no_pod_is_created_while_its_service_is_refused():
    async with watched(1).running() as world:
        await after_another_set(world)
        allow, world.api.admit = world.api.admit, refuse_services
        world.apply(clique_set("s", clique("a", 8), replicas=3))
        await asyncio.sleep(60)
        assert (world.status("s")["reason"], world.born) == ("WriteFailed", [])
        said = {"kind": "Service", "name": "s-0", "componentMessage": "no Services here"}
        assert world.status("s")["details"] == said
        world.api.admit = allow
        await world.until(world.is_converged)
        assert len(world.ready("s-")) == 24


@simulated
async def test_a_new_set_says_what_it_does_behind_a_slow_webhook():
    async def webhook(method, path, body):
        await asyncio.sleep(10 if method == "POST" and path.endswith("/pods") else 0)

    async with watched(1).running() as world:
        world.taps.append(webhook)
        world.apply(clique_set("s", clique("a", 40)))
        await asyncio.sleep(11)
        assert world.status("s").get("reason") == "CreatingPods"


@pytest.mark.parametrize("direct_launch", [True, False])
@pytest.mark.parametrize("end", ["a timeout", "suspension", "a rollout"])
@simulated
async def test_a_gang_that_has_lost_its_service_can_be_taken_back_but_not_rolled(
    end, direct_launch
):
    def eight(version, **spec):
        return clique_set("s", clique("a", 8, pod=versioned(version)), spec=spec)

    async with watched(8, direct_launch=direct_launch).running() as world:
        if end == "a timeout":
            world.controllers.refusing.add("n0")
        world.apply(eight("1"))
        await asyncio.sleep(10)
        world.api.admit = refuse_services
        world.delete("services", "s-0")
        await asyncio.sleep(30)
        assert (len(world.pods("s-")), world.status("s")["reason"]) == (8, "WriteFailed")
        world.apply(eight("2" if end == "a rollout" else "1", suspend=end == "suspension"))
        await asyncio.sleep(600)
        assert len(world.pods("s-")) == (8 if end == "a rollout" else 0)


@simulated
async def test_a_server_that_has_yet_to_find_the_crds_takes_no_launch_back():
    def just_restarted(plural, body):
        if plural == "pods" and world.born:
            words = "cannot set blockOwnerDeletion in this case because cannot find RESTMapping for"
            raise ApiError(403, "Forbidden", f"{words} APIVersion gangop.io/v1alpha1")

    async with watched(1).running() as world:
        allow, world.api.admit = world.api.admit, just_restarted
        world.apply(clique_set("s", clique("a", 4)))
        await asyncio.sleep(30)
        world.api.admit = allow
        await world.until(world.is_converged)
        assert len(world.born) == 4


@simulated
async def test_a_gang_that_has_lost_its_service_is_not_deleted_for_a_move():
    moving = {"disruptionBudget": {"onDrain": "MoveGang"}}
    async with watched(4).running() as world:
        world.apply(clique_set("s", clique("a", 2, pod=WHOLE_NODE), spec=moving))
        await world.until(world.is_converged)
        allow, world.api.admit = world.api.admit, refuse_services
        world.delete("services", "s-0")
        await asyncio.sleep(5)
        before = world.ready("s-")
        node = world.api.get("nodes", "", before[0]["spec"]["nodeName"])
        world.api.change("nodes", node, {"spec": {"unschedulable": True}})
        await asyncio.sleep(120)
        assert world.ready("s-") == before
        world.api.admit = allow
        await world.until(lambda: len(world.born) == 4 and len(world.ready("s-")) == 2)


@simulated
async def test_a_launch_that_is_cut_short_and_has_lost_its_service_is_taken_back_at_once():
    def outage(plural, body):
        if len(world.born) >= 2:
            refuse_services(plural, body)
            if plural == "pods":
                raise ApiError(503, "ServiceUnavailable", "no answer")

    async with watched(1).running() as world:
        world.api.admit = outage
        world.apply(clique_set("s", clique("a", 4)))
        await world.until(lambda: len(world.born) == 2)
        world.delete("services", "s-0")
        await world.until(lambda: not world.pods("s-"), 60)
