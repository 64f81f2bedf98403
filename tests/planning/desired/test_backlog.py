"""A set costs what exists or can be admitted, and not what its replicas say."""

import asyncio
import tracemalloc

import pytest

from tests.builders import (
    clique,
    clique_set,
    compute_domain,
    group,
    hostnames,
    packed,
    pod_spec,
    uids,
    version_of,
    versioned,
)
from tests.rig import Rig, both_paths
from tests.simulator.world import World, simulated

WHOLE_NODE = pod_spec(gpus=4)
# Room for three gangs, or 60 surplus pods.
SMALL = {"most_waiting_pods": 60}


def of_size(how, count, name="s", pod=WHOLE_NODE, **fields):
    """A set of `count` pods, of which each can start alone."""
    if how == "set":
        return clique_set(name, clique("a", pod=pod), replicas=count, **fields)
    if how == "group":
        return clique_set(name, clique("a", pod=pod), groups=[group("g", ["a"], count)], **fields)
    return clique_set(name, clique("a", count, 1, pod=pod), **fields)


every_way = pytest.mark.parametrize("how", ["set", "group", "clique"])


def converge(rig):
    while True:
        before = rig.writes
        rig.run()
        rig.reap()
        if rig.writes == before:
            return


def children(rig):
    return [key for key in rig.objects if key[0] != "Node"]


@every_way
@pytest.mark.parametrize("limit", ["quota", "nodes"])
def test_a_huge_set_makes_few_objects_and_reports_its_true_size(how, limit):
    rig = Rig(nodes=4 if limit == "nodes" else 20, **SMALL)
    if limit == "quota":
        rig.limit_pods(4)
    rig.put(of_size(how, 100_000))
    converge(rig)
    status = rig.status("PodCliqueSet", "s")
    assert len(children(rig)) < 80
    assert (status["pods"], status["readyPods"]) == (100_000, 4)
    assert status["gangs"] == (1 if how == "clique" else 100_000)
    assert status["reason"] == ("PodCreationFailed" if limit == "quota" else "InsufficientCapacity")
    assert "The rest of the set is created as" in status["message"]
    assert rig.condition("Ready")["status"] == str(how == "clique")


@every_way
def test_a_pass_over_a_huge_set_allocates_little(how):
    rig = Rig(nodes=4)
    rig.limit_pods(10)
    rig.put(of_size(how, 100_000))
    tracemalloc.start()
    try:
        rig.operator.plan("s")
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("how", "kind", "name"),
    [
        ("set", "PodCliqueSet", "s"),
        ("group", "PodCliqueScalingGroup", "s-0-g"),
        ("clique", "PodClique", "s-0-a"),
    ],
)
def test_scaling_far_out_and_back_in_keeps_the_pods_that_ran(how, kind, name):
    rig = Rig(nodes=4, **SMALL)
    rig.put(of_size(how, 2))
    converge(rig)
    first, objects = uids(rig.pods()), children(rig)
    rig.scale(kind, name, 100_000)
    converge(rig)
    assert len(children(rig)) < 80
    assert rig.status("PodCliqueSet", "s")["pods"] == 100_000
    rig.scale(kind, name, 2)
    converge(rig)
    assert (uids(rig.pods()), children(rig)) == (first, objects)


def test_the_sets_of_a_namespace_share_the_allowance():
    rig = Rig(nodes=0, most_waiting_pods=400)
    for number in range(20):
        rig.put(of_size("set", 100_000, f"s{number}"))
    rig.settle()
    assert len(rig.all("PodGang")) == 20


@every_way
@both_paths
def test_the_backlog_starts_in_order_as_capacity_comes(how, direct_launch):
    rig = Rig(nodes=2, direct_launch=direct_launch, most_waiting_pods=1)
    rig.put(of_size(how, 12))
    converge(rig)
    rig.add_rack("more", 7)
    converge(rig)
    form = {"set": "s-{}-a-0", "group": "s-0-g-{}-a-0", "clique": "s-0-a-{}"}[how]
    assert hostnames(rig.released()) == [form.format(index) for index in range(9)]
    rig.add_rack("rest", 3)
    converge(rig)
    assert len(rig.released()) == 12
    assert "reason" not in rig.status("PodCliqueSet", "s")


@pytest.mark.parametrize("limit", ["quota", "nodes"])
def test_base_gangs_that_are_not_built_yet_go_before_scaled_gangs_and_surplus(limit):
    rig = Rig(nodes=10 if limit == "nodes" else 20, direct_launch=False, **SMALL)
    if limit == "quota":
        rig.limit_pods(10)
    member = clique("a", 2, 1, pod=WHOLE_NODE)
    rig.put(clique_set("s", member, groups=[group("g", ["a"], 3)], replicas=50))
    converge(rig)
    assert hostnames(rig.released()) == [f"s-{index}-g-0-a-0" for index in range(10)]


def test_scaled_gangs_that_do_not_fit_keep_no_other_group_or_replica_waiting():
    rig = Rig(nodes=0, most_waiting_pods=1)
    rig.add_rack("small", 2)
    rig.add_rack("large", 6)
    members = clique("a", pod=WHOLE_NODE), clique("b")
    groups = [group("g", ["a"], 1000), group("h", ["b"], 5)]
    rig.put(clique_set("s", *members, groups=groups, **packed("nvlink")))
    converge(rig)
    assert hostnames(rig.released("s-0-g")) == ["s-0-g-0-a-0", "s-0-g-1-a-0"]
    rig.scale("PodCliqueSet", "s", 2)
    converge(rig)
    assert [len(rig.released(each)) for each in ("s-1-g", "s-0-h", "s-1-h")] == [6, 5, 5]


def test_replicas_that_are_idle_or_whose_name_is_taken_keep_no_others_waiting():
    rig = Rig(nodes=0, most_waiting_pods=1)
    rig.put({"kind": "Service", "metadata": {"name": "s-0"}})
    rig.put(of_size("set", 1000))
    rig.settle()
    rig.scale("PodClique", "s-1-a", 0)
    rig.add_rack("more", 1)
    converge(rig)
    assert hostnames(rig.released()) == ["s-2-a-0"]


@every_way
def test_a_quorum_is_built_whole(how):
    rig = Rig(nodes=12, most_waiting_pods=1)
    rig.put(compute_domain("rack", 9))
    rig.put(of_size(how, 1000, pod=pod_spec(gpus=4, claims=["rack"])))
    converge(rig)
    assert len(rig.released()) == 9
    assert len(rig.pods()) < 30


@pytest.mark.parametrize("how", ["group", "clique"])
def test_a_managed_domain_has_the_size_of_all_its_pods(how):
    rig = Rig(nodes=12, most_waiting_pods=1)
    rig.put(of_size(how, 9, computeDomain={}))
    rig.settle()
    assert [each["spec"]["numNodes"] for each in rig.all("ComputeDomain")] == [9]


@every_way
def test_too_many_users_of_a_shared_claim_are_refused_at_once(how):
    rig = Rig(nodes=1, most_waiting_pods=1)
    rig.put(of_size(how, 1000, resourceSharing=[{"name": "c", "scope": "AllReplicas"}]))
    rig.settle()
    assert "Kubernetes allows 256" in rig.condition("Accepted")["message"]


def test_a_node_autoscaler_sees_a_whole_allowance_and_more_as_pods_bind():
    rig = Rig(nodes=0, most_waiting_pods=200)
    rig.put(clique_set("other", clique("a"), replicas=0))
    rig.put(of_size("set", 1000, spec={"admission": "Optimistic"}))
    rig.settle()
    assert len(rig.released()) == len(rig.pods()) == 10
    rig.bind()
    rig.settle()
    assert len(rig.released()) == 20


def test_a_run_is_complete_only_once_its_backlog_has_run():
    rig = Rig(nodes=2, most_waiting_pods=1)
    once = pod_spec(gpus=4, restartPolicy="Never")
    member, groups = clique("a", pod=once), [group("g", ["a"], 3)]
    rig.put(clique_set("s", member, groups=groups, replicas=4, spec={"completion": {}}))
    ran = set()
    for _ in range(20):
        converge(rig)
        for pod in rig.released():
            ran.add(pod["spec"]["hostname"])
            rig.set_pod(pod, ready=False, phase="Succeeded")
    assert (len(ran), rig.condition("Complete")["status"]) == (12, "True")


def test_a_suspended_or_idle_set_makes_few_objects():
    rig = Rig(**SMALL)
    rig.put(of_size("set", 100_000, spec={"suspend": True}))
    rig.put(clique_set("idle", clique("a", 0), replicas=100_000))
    rig.settle()
    assert len(children(rig)) < 20
    assert rig.status("PodCliqueSet", "s")["pods"] == 0


@pytest.mark.parametrize("how", ["set", "group"])
def test_a_rollout_reaches_the_pods_that_run_within_its_budget(how):
    rig = Rig(nodes=4, **SMALL)
    rig.put(of_size(how, 1000, pod=versioned("1")))
    converge(rig)
    rig.put(of_size(how, 1000, pod=versioned("2")))
    fewest = 4
    while rig.tick():
        fewest = min(fewest, sum("nodeName" in pod["spec"] for pod in rig.pods()))
    assert [version_of(pod) for pod in rig.released()] == ["2"] * 4
    assert fewest == 3
    assert len(children(rig)) < 50


@every_way
def test_what_was_built_with_a_larger_allowance_stays(how):
    rig = Rig(nodes=2)
    rig.put(of_size(how, 12))
    converge(rig)
    successor = Rig(nodes=0, most_waiting_pods=1)
    successor.objects = dict(rig.objects)
    successor.restart()
    successor.settle()
    assert uids(successor.objects.values()) == uids(rig.objects.values())


def test_a_base_gang_that_could_never_be_stored_is_refused_before_it_is_built():
    rig, groups = Rig(), [group("g", ["a"], 100_000, 100_000)]
    rig.put(clique_set("s", clique("a"), groups=groups, spec={"admission": "Optimistic"}))
    rig.step("s")
    assert "100,000 cliques in a base gang" in rig.condition("Accepted")["message"]


@every_way
@simulated
async def test_a_set_that_is_planned_in_parts_works_off_its_backlog(how):
    world = World(incremental_above=0, most_waiting_pods=1)
    async with world.running():
        body = of_size(how, 6)
        body["spec"]["replicas"] *= 2
        world.apply(body)
        for number in range(12):
            world.add_node(f"n{number}", 0, plugin=4)
            await asyncio.sleep(30)
            assert (len(world.ready()), world.status("s")["pods"]) == (number + 1, 12)
        await world.assert_quiet()
