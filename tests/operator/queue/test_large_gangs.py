"""How a gang that waits gets its turn among jobs, and what that may cost the others."""

import pytest

from tests.builders import clique, clique_set, gang, group, job, pin, plain_pod, pod_spec
from tests.planning.holds.test_holds import held_nodes
from tests.planning.rollout.test_successors import model
from tests.rig import Rig

HOUR = 3600


def apply(rig, *bodies):
    for body in bodies:
        rig.advance(10)
        rig.put(body)
        rig.schedule()


def plain_job(name, node, gpus=4, **fields):
    return plain_pod(name, gpus=gpus, nodeName=f"rack-node-{node}", restartPolicy="Never", **fields)


def passed_by(rig, waiting, *jobs):
    nodes = [node["metadata"]["name"] for node in rig.all("Node")]
    rig.cordon(*nodes)
    apply(rig, waiting, *jobs)
    rig.cordon(*nodes, cordoned=False)
    rig.schedule()


def first_to_start(rig, nodes):
    rig.add_rack("new", nodes)
    rig.schedule()
    return {pod["spec"]["hostname"].partition("-")[0] for pod in rig.released()}


def test_no_node_stands_idle_for_a_job_that_started_before_the_gang_came():
    rig = Rig(nodes=2)
    apply(rig, job("earlier", 1), job("large", 2), job("small", 1))
    assert rig.released("small") and not held_nodes(rig)


def test_a_run_that_has_lost_a_node_keeps_the_others_for_a_day_while_any_job_could_end():
    rig = Rig(nodes=3)
    apply(rig, plain_job("earlier", 2), job("run", 2))
    rig.converge()
    apply(rig, job("small", 1))
    rig.remove("Node", "rack-node-0")
    rig.remove("Pod", rig.pods("run")[0]["metadata"]["name"])
    for seconds in 1, 60, 23 * HOUR:
        rig.advance(seconds)
        rig.schedule()
        rig.reap()
        assert not rig.released("small")
    rig.advance(2 * HOUR)
    rig.schedule()
    assert rig.released("small")


def test_a_rollout_does_not_wait_for_an_earlier_job_but_says_that_it_has_stalled():
    rig = Rig(nodes=2)
    apply(rig, plain_job("p", 1), model("1", 0))
    rig.run()
    rig.put(model("1", 1))
    rig.converge()
    assert rig.condition("Updated")["reason"] == "RolloutStalled"


@pytest.mark.parametrize("freed", range(3))
def test_a_hold_moves_to_whichever_node_comes_free(freed):
    rig = Rig(nodes=3)
    passed_by(rig, job("large", 2), *(plain_job(f"p{n}", n) for n in range(3)))
    apply(rig, job("small", 1))
    rig.remove("Pod", f"p{freed}")
    rig.schedule()
    assert f"rack-node-{freed}" in held_nodes(rig) and not rig.released("small")


def test_the_node_with_the_fewest_pods_is_held_and_the_others_go_on_filling():
    rig = Rig(nodes=2)
    small = clique_set("small", clique("w", pod=pod_spec(gpus=1)))
    running = plain_job("a", 0, 1), plain_job("b", 0, 1), plain_job("c", 1)
    passed_by(rig, job("whole", 1), *running)
    apply(rig, small)
    assert held_nodes(rig) == {"rack-node-1"} and pin(rig.pod("small-0-w-0")) == "rack-node-0"


def test_a_hold_does_not_leave_its_required_domain_for_a_free_node():
    rig = Rig(nodes=2)
    large = job("large", 2, topologyConstraint={"pack": {"required": "nvlink"}})
    passed_by(rig, large, plain_job("a", 0), plain_job("b", 1))
    rig.add_rack("other", 1)
    apply(rig, job("small", 1))
    assert held_nodes(rig) == {"rack-node-0", "rack-node-1"} and rig.released("small")


@pytest.mark.parametrize(
    ("small_minutes", "large_minutes", "pods", "first"),
    [(59, 58, 2, "small"), (119, 61, 2, "large"), (123, 61, 2, "small"), (500, 61, 9, "small")],
)
def test_an_age_of_over_an_hour_counts_once_for_each_pod_up_to_eight(
    small_minutes, large_minutes, pods, first
):
    rig = Rig(nodes=0)
    apply(rig, gang("small", 1))
    rig.advance(60 * (small_minutes - large_minutes))
    apply(rig, gang("large", pods))
    rig.advance(60 * large_minutes)
    assert first_to_start(rig, pods) == {first}


def test_a_long_wait_does_not_go_before_a_higher_priority():
    rig = Rig(nodes=0)
    apply(rig, gang("large", 2))
    rig.advance(9 * HOUR)
    apply(rig, gang("urgent", 1, priority=5, pod={"preemptionPolicy": "Never"}))
    assert first_to_start(rig, 2) == {"urgent"}


def test_an_old_set_that_grows_keeps_its_place():
    rig = Rig(nodes=1)
    apply(rig, gang("old", 1))
    rig.run()
    rig.advance(9 * HOUR)
    apply(rig, gang("young", 1))
    rig.advance(2 * HOUR)
    rig.scale("PodCliqueSet", "old", 2)
    rig.schedule()
    assert first_to_start(rig, 1) == {"old"}


def test_the_scaled_gangs_of_an_old_set_go_by_index_whatever_their_size():
    rig = Rig(nodes=3)
    cliques = (clique(name, size, pod=pod_spec(gpus=4)) for name, size in (("a", 1), ("b", 2)))
    groups = [group("x", ["a"], replicas=2), group("y", ["b"], replicas=3)]
    apply(rig, clique_set("s", *cliques, groups=groups))
    rig.run()
    rig.advance(2 * HOUR)
    first_to_start(rig, 4)
    assert rig.released("s-0-x-1") and rig.released("s-0-y-1") and not rig.released("s-0-y-2")


def test_a_gang_does_not_wait_for_the_pods_of_its_own_run():
    ranks = clique("w", 2, pod=pod_spec(4, restartPolicy="Never"))
    rig = Rig(nodes=3)
    passed_by(rig, clique_set("s", ranks, groups=[group("g", ["w"], 2)], spec={"completion": {}}))
    rig.advance(10)
    apply(rig, job("small", 1))
    assert rig.released("small")
