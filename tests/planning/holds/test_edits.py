"""A gang that waits for its victims keeps their nodes when its template is edited."""

import pytest

from tests.builders import clique, clique_set, group, pin, plain_pod, version_of, versioned
from tests.planning.holds.test_holds import NODES, dying, fences, fill, held_nodes, with_dra
from tests.rig import Rig

SHAPES = {
    "standalone": {},
    "group": {"groups": [group("g", ["a", "b"])]},
    "scaled": {"groups": [group("g", ["b"], 2)]},
    "whole": {"recovery": {"onMemberLoss": "RestartGang"}},
    "on-delete": {"spec": {"updateStrategy": {"type": "OnDelete"}}},
}


def high(version, shape="standalone", **pod):
    """Only one of its two cliques changes with the version."""
    pods = {"a": versioned(version, priority=9, **pod), "b": versioned("1", priority=9, **pod)}
    return clique_set("high", *(clique(n, pod=p) for n, p in pods.items()), **SHAPES[shape])


@pytest.mark.parametrize("shape", ["standalone", "group", "whole", "on-delete"])
@pytest.mark.parametrize("restarts", [False, True])
def test_no_write_of_an_edit_leaves_a_cleared_node_unheld(shape, restarts):
    rig = Rig(nodes=2)
    fill(rig, *NODES)
    rig.put(high("1", shape))
    rig.settle()
    rig.remove("Pod", f"p-{NODES[0]}")
    rig.put(clique_set("next", clique("w", pod=versioned("1", priority=9))))
    rig.settle()

    def check():
        assert held_nodes(rig) == set(NODES) and not rig.released("next")

    rig.after_write = check
    for version in "23":
        rig.put(high(version, shape))
        for _ in range(12 if restarts else 0):
            rig.step("high", limit=1)
            rig.restart()
        rig.settle()
    assert rig.status("PodGang", "high-0")["reason"] == "WaitingForTermination"
    assert not rig.placeholders()
    rig.after_write = lambda: None
    rig.reap()
    assert sorted(map(version_of, rig.released("high"))) == ["1", "3"]
    rig.converge()
    assert rig.condition("Updated", "high")["status"] == "True"


def test_a_scaled_gang_keeps_its_node_while_the_pods_of_its_base_gang_are_made_again():
    rig, nodes = Rig(nodes=3), {*NODES, "rack-node-2"}
    fill(rig, *nodes)
    for version in "12":
        rig.put(high(version, "scaled"))
        rig.settle()
        assert held_nodes(rig) == nodes
        rig.after_write = lambda: held_nodes(rig) == nodes or pytest.fail("A node is unheld")
    rig.after_write = lambda: None
    rig.converge()
    assert len(rig.released("high")) == 3


def test_the_fences_of_a_preemptor_outlast_an_edit():
    rig, pod = with_dra()
    for node in NODES:
        victim = rig.put(plain_pod(node, nodeName=node, **pod))
        rig.allocate(victim, "gpu", *(("gpu.nvidia.com", node, f"gpu-{k}") for k in range(4)))
    rig.put(high("1", **pod))
    rig.settle()

    def check():
        assert {fence["spec"]["nodeName"] for fence in fences(rig)} == set(NODES)

    rig.after_write = check
    rig.put(high("2", **pod))
    rig.settle()
    rig.after_write = lambda: None
    rig.reap()
    assert {pin(pod) for pod in rig.released("high")} == set(NODES)


def test_an_edit_that_needs_more_victims_takes_them_with_no_pause():
    rig = Rig(nodes=1)
    for index in range(4):
        rig.put(plain_pod(f"p{index}", gpus=1, nodeName=NODES[0]))
    for gpus in (1, 2):
        rig.put(high("1", gpus=gpus))
        rig.settle()
        assert len(dying(rig)) == 2 * gpus
        assert rig.status("PodGang", "high-0")["reason"] == "WaitingForPreemption"


def test_a_gang_that_loses_a_node_after_an_edit_pauses_all_the_same():
    rig = Rig(nodes=2)
    fill(rig, *NODES)
    for version in "12":
        rig.put(high(version))
        rig.settle()
    rig.remove("Pod", f"p-{NODES[0]}")
    fill(rig, NODES[0], name="thief")
    rig.settle()
    assert len(dying(rig)) == 1 and rig.status("PodGang", "high-0")["reason"] == "PlacementLost"


def test_an_edit_that_can_never_fit_gives_the_nodes_up():
    rig = Rig(nodes=2)
    fill(rig, *NODES)
    for gpus in (4, 8):
        rig.put(high("1", gpus=gpus))
        rig.settle()
    rig.reap()
    rig.put(clique_set("next", clique("w", 2, pod=versioned("1"))))
    rig.settle()
    assert not held_nodes(rig) and len(rig.released("next")) == 2


@pytest.mark.parametrize("child", [("Service", "high-0"), ("PodClique", "high-0-a")])
def test_a_deleted_child_costs_no_cleared_node(child):
    rig = Rig(nodes=2)
    fill(rig, *NODES)
    rig.put(high("1"))
    rig.settle()

    def check():
        assert held_nodes(rig) == set(NODES)
        assert rig.status("PodGang", "high-0")["placement"]["evicting"]

    rig.after_write = check
    rig.remove(*child)
    rig.settle()
    assert child in rig.objects
