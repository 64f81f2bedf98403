import pytest

from tests.builders import (
    claimer,
    clique,
    clique_set,
    compute_domain,
    gang,
    group,
    hostnames,
    pin,
    plain_pod,
    pod_spec,
    uids,
)
from tests.rig import Rig, both_paths


def full_cluster():
    """A base gang of 2 with 1 surplus pod, and a scaled gang of 2."""
    rig, whole = Rig(nodes=5), pod_spec(gpus=4)
    members = clique("x", 2, 1, pod=whole), clique("y", 1, pod=whole)
    rig.put(clique_set("low", *members, groups=[group("g", ["y"], replicas=3)]))
    rig.run()
    assert len(rig.released()) == 5
    return rig


@pytest.mark.parametrize(
    ("wanted", "survivors"),
    [
        (1, ["low-0-g-0-y-0", "low-0-g-1-y-0", "low-0-g-2-y-0", "low-0-x-0"]),
        (2, ["low-0-g-0-y-0", "low-0-g-1-y-0", "low-0-x-0"]),
        (3, ["low-0-g-0-y-0", "low-0-x-0"]),
        (4, []),
    ],
)
def test_surplus_goes_first_then_scaled_gangs_then_the_replica(wanted, survivors):
    rig = full_cluster()
    before = uids(rig.pods())
    rig.put(gang("high", wanted, priority=9))
    rig.schedule()
    assert not rig.released("high")
    assert rig.status("PodGang", "high-0")["reason"] == "WaitingForPreemption"
    assert hostnames(p for p in rig.pods() if uids([p]) <= before) == survivors
    rig.reap()
    rig.run()
    assert len(rig.released("high")) == wanted
    assert rig.status("PodCliqueSet", "low")["reason"] == "Preempted"
    rig.delete_set("high")
    rig.run()
    assert rig.status("PodCliqueSet", "low")["readyPods"] == 5


@pytest.mark.parametrize(
    "newcomer",
    [
        gang("high", 6, priority=9),
        gang("high", 1),
        gang("high", 1, priority=9, pod={"preemptionPolicy": "Never"}),
    ],
    ids=["would not fit", "same priority", "never"],
)
def test_no_one_is_preempted(newcomer):
    rig = full_cluster()
    before = uids(rig.released())
    rig.put(newcomer)
    rig.schedule()
    assert uids(rig.released()) == before
    assert rig.status("PodGang", "high-0")["reason"] == "InsufficientCapacity"


def test_no_one_is_preempted_for_pods_that_cannot_be_created():
    rig = full_cluster()
    before = uids(rig.pods())
    rig.limit_pods(6)
    rig.put(gang("high", 2, priority=9))
    rig.schedule()
    assert uids(rig.pods()) == before


@both_paths
def test_a_victim_that_turns_out_not_to_be_needed_is_spared(direct_launch):
    rig = Rig(nodes=1, direct_launch=direct_launch)
    for name, gpus, priority in (("tiny", 1, 0), ("large", 3, 1)):
        rig.put(plain_pod(name, gpus=gpus, nodeName="rack-node-0", priority=priority))
    rig.put(clique_set("high", clique("w", pod=pod_spec(gpus=3, priority=9))))
    rig.settle()
    rig.reap()
    assert ("Pod", "tiny") in rig.objects
    assert len(rig.released()) == 2


@both_paths
def test_a_quorum_is_preempted_whole_across_sets(direct_launch):
    rig = Rig(nodes=2, direct_launch=direct_launch)
    rig.put(compute_domain("rack", 2))
    for name in "ab":
        manifest = claimer(name, 1)
        manifest["spec"]["template"]["cliques"][0]["spec"]["podSpec"] = pod_spec(4, ["rack"])
        rig.put(manifest)
    rig.run()
    rig.put(gang("high", 1, priority=9))
    rig.settle()
    rig.reap()
    assert hostnames(rig.released()) == ["high-0-w-0"]


@both_paths
def test_a_victim_that_is_stuck_is_not_waited_for_without_end(direct_launch):
    rig = Rig(nodes=2, direct_launch=direct_launch)
    for index in range(2):
        rig.put(plain_pod(f"p{index}", gpus=4, nodeName=f"rack-node-{index}"))
    rig.put(gang("high", 1, priority=9))
    rig.settle()
    rig.wait(85)
    assert (
        sum("deletionTimestamp" in rig.objects["Pod", f"p{i}"]["metadata"] for i in range(2)) == 1
    )
    rig.wait(10)
    assert all("deletionTimestamp" in rig.objects["Pod", f"p{i}"]["metadata"] for i in range(2))


@both_paths
def test_a_set_that_is_not_accepted_can_still_be_preempted(direct_launch):
    rig = Rig(nodes=1, direct_launch=direct_launch)
    rig.put(gang("low", 1))
    rig.run()
    rig.put(gang("low", 1, future=1))
    rig.put(gang("high", 1, priority=9))
    rig.settle()
    rig.reap()
    assert hostnames(rig.released()) == ["high-0-w-0"]


@both_paths
@pytest.mark.parametrize("spoiler", ["cordon", "pod"])
def test_a_promise_that_no_longer_holds_is_made_again(spoiler, direct_launch):
    rig = Rig(nodes=4, direct_launch=direct_launch)
    rig.put(gang("low", 4))
    rig.run()
    rig.put(gang("high", 2, priority=9))
    rig.settle()
    node = rig.status("PodGang", "high-0")["placement"]["nodes"][0]
    if spoiler == "cordon":
        rig.edit("Node", node, lambda body: body["spec"].update(unschedulable=True))
    else:
        rig.put(plain_pod("other", gpus=1, nodeName=node, priority=9))
    rig.reap()
    homes = [pin(pod) for pod in rig.released("high")]
    assert len(homes) == 2 and node not in homes


@both_paths
def test_a_gang_is_spared_if_another_victim_frees_enough(direct_launch):
    rig = Rig(nodes=0, direct_launch=direct_launch)
    rig.add_rack("z", 4)
    rig.put(gang("older", 4))
    rig.run()
    rig.advance(1)
    rig.add_rack("z", 5)
    rig.put(gang("younger", 1))
    rig.run()
    before = uids(rig.pods("younger"))
    liked = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["z-node-4"]}]}
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": liked}]
    }
    rig.put(gang("high", 4, priority=9, pod={"affinity": {"nodeAffinity": preferred}}))
    rig.settle()
    assert uids(rig.pods("younger")) == before


def test_a_gang_that_another_controller_holds_preempts_no_one():
    rig = full_cluster()
    before = uids(rig.pods())
    rig.put(gang("high", 2, priority=9, pod={"schedulingGates": [{"name": "example.com/hold"}]}))
    rig.schedule()
    assert uids(rig.pods("low")) == before


@both_paths
def test_a_gang_that_keeps_timing_out_stops_preempting(direct_launch):
    rig = Rig(nodes=1, direct_launch=direct_launch)
    rig.put(gang("low", 1))
    rig.run()
    rig.put(gang("high", 1, priority=9))
    for _ in range(12):
        rig.settle()
        rig.reap()
        rig.bind("low")
        rig.advance(301)
    assert rig.objects["PodGang", "low-0"]["spec"]["attempt"] == 3
