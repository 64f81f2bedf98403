"""A ready unit goes only if its successor is known to fit."""

import pytest

from tests.builders import clique, clique_set, group, homes, plain_pod, uids, versioned
from tests.planning.rollout.helpers import SET, grouped, plain, ready, up


def model(version, workers=1, **pod):
    cliques = [clique("leader", pod=versioned(version, **pod))]
    cliques += [clique("worker", workers, pod=versioned(version, **pod))] * bool(workers)
    return clique_set("s", *cliques, recovery={"onMemberLoss": "RestartGang"})


NOWHERE = {"nodeSelector": {"pool": "typo"}}
NO_CLAIM = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "typo"}}]}
CHANGES = {
    "a clique is added": (model("1", 0), model("1", 1), 1),
    "a clique grows": (model("1", 1), model("1", 2), 2),
    "a model selects no node": (model("1"), model("3", **NOWHERE), 4),
    "a model names no claim": (model("1"), model("3", **NO_CLAIM), 4),
    "a group selects no node": (grouped("1", 1), grouped("3", 1, pod=NOWHERE), 4),
    "pods select no node": (plain("1", 2, 1), plain("3", 2, 1, pod=NOWHERE), 4),
}


@pytest.mark.parametrize("quota", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_nothing_goes_for_a_successor_that_does_not_fit(change, quota):
    before, after, nodes = CHANGES[change]
    rig = up(before, nodes)
    pods = uids(rig.pods())
    if quota:
        rig.limit_pods(len(pods))
    rig.put(after)
    rig.converge()
    rig.wait(60)
    assert (uids(rig.pods()), rig.condition("Updated")["reason"]) == (pods, "RolloutStalled")
    assert "The old pods stay" in rig.status(SET, "s")["message"]


def test_a_pod_that_is_lost_meanwhile_is_mended_and_new_nodes_end_the_stall():
    rig = up(model("1", 1), nodes=2)
    rig.put(model("3", 2))
    rig.converge()
    rig.lose("s-0-worker-0")
    rig.converge()
    rig.wait(10)
    rig.converge()
    assert ready(rig) == "11"
    rig.add_rack("more", 1)
    rig.converge()
    assert ready(rig) == "333"


def test_a_replica_on_a_cordoned_node_is_passed_over():
    rig = up(grouped("1", 3), nodes=6)
    rig.cordon(homes(rig.pods())["s-0-g-0-w-0"])
    rig.put(grouped("3", 3))
    rig.converge()
    assert (ready(rig, "s-0-g-0"), ready(rig)) == ("11", "113333")


def test_a_successor_may_preempt_for_what_it_needs():
    def manifest(size):
        members = clique("w", size, pod=versioned("1", priority=10))
        return clique_set("s", members, groups=[group("g", ["w"])])

    rig = up(manifest(1), nodes=2)
    (free,) = {"rack-node-0", "rack-node-1"} - set(homes(rig.pods()).values())
    rig.put(plain_pod("low", gpus=4, nodeName=free))
    rig.put(manifest(2))
    rig.converge()
    assert ready(rig, "s-") == "11"


@pytest.mark.parametrize(("most", "expected"), [(3, "11"), (4, "3333")])
def test_a_model_grows_only_if_the_quota_has_room_for_all_of_it(most, expected):
    rig = up(model("1", 1))
    rig.limit_pods(most)
    rig.put(model("3", 3))
    rig.converge()
    rig.wait(60)
    rig.converge()
    assert ready(rig) == expected
