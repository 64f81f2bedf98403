"""What becomes of a gang when one of its nodes is cordoned."""

import pytest

from tests.builders import homes, packed, ten_pods, uids
from tests.planning.rollout.helpers import SET, grouped, hours, plain, up
from tests.rig import Rig

BLOCK, MOVE = {"disruptionBudget": {}}, {"disruptionBudget": {"onDrain": "MoveGang"}}


def test_only_move_gang_acts_on_a_cordon_and_one_gang_at_a_time(rig):
    rig.put(ten_pods(True, replicas=2, spec=BLOCK))
    rig.converge()
    before = rig.pods()
    drained = [homes(before)[name] for name in ("s-0-a-0", "s-1-x-1-c-0")]
    rig.cordon(*drained)
    rig.converge()
    assert uids(rig.pods()) == uids(before)
    rig.put(ten_pods(True, replicas=2, spec=MOVE, recovery={"maxRestarts": 0}))
    while rig.tick():
        assert rig.status("PodCliqueSet", "s")["availableReplicas"] >= 1
    moved = [pod for pod in rig.pods() if pod["metadata"]["uid"] not in uids(before)]
    assert {name[:7] for name in homes(moved)} == {"s-0-a-0", "s-0-a-1", "s-1-x-1"}
    assert len(homes(before).items() - homes(rig.pods()).items()) == 2
    assert rig.condition("Ready")["status"] == "True"


def test_surplus_on_a_cordoned_node_is_left_to_the_drain(rig):
    rig.put(ten_pods(False, spec=MOVE))
    rig.converge()
    before = rig.pods()
    rig.cordon(homes(before)["s-0-a-0"])
    rig.converge()
    assert uids(rig.pods()) == uids(before)


def test_gangs_that_share_a_required_domain_move_together():
    rig = Rig(nodes=10)
    rig.put(ten_pods(False, spec=MOVE, **packed("nvlink")))
    rig.converge()
    rig.add_rack("other", 10)
    rig.cordon(*homes(rig.pods()).values())
    rig.converge()
    assert {node[:5] for node in homes(rig.pods()).values()} == {"other"}


def test_move_gang_does_not_loop_when_pods_tolerate_the_cordon():
    manifest = plain("1", 2, 2, pod={"tolerations": [{"operator": "Exists"}]})
    manifest["spec"]["disruptionBudget"] = {"onDrain": "MoveGang"}
    rig = up(manifest)
    rig.cordon(rig.pod("s-0-a-0")["spec"]["nodeName"])
    for _ in range(100):
        rig.tick()
    assert (rig.gang("s-0")["spec"]["attempt"], rig.status(SET, "s").get("reason")) == (2, None)


def test_a_drain_that_move_gang_puts_off_says_why():
    def manifest(version):
        body = grouped(version)
        body["spec"]["disruptionBudget"] = {"onDrain": "MoveGang"}
        return body

    rig = up(manifest("1"))
    rig.put(manifest("2"))
    hours(rig, 3)
    node = rig.pod("s-0-g-2-w-0")["spec"]["nodeName"]
    rig.cordon(node)
    hours(rig, 3)
    moved = rig.pod("s-0-g-2-w-0")["spec"]["nodeName"] != node
    assert (moved, rig.status(SET, "s")["reason"]) == (False, "DrainDeferred")


def test_a_gang_moves_only_once_it_has_nodes_to_go_to():
    manifest = plain("1", 2, 2)
    manifest["spec"] |= MOVE
    rig = up(manifest, nodes=2)
    before = rig.pods()
    rig.cordon(homes(before)["s-0-a-0"])
    rig.wait(600)
    assert (uids(rig.pods()), rig.status(SET, "s")["reason"]) == (uids(before), "DrainDeferred")
    rig.add_rack("new", 1)
    rig.converge()
    assert homes(rig.pods()) == {"s-0-a-0": "new-node-0", "s-0-a-1": homes(before)["s-0-a-1"]}


@pytest.mark.parametrize("key", ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"])
@pytest.mark.parametrize("tolerates", [False, True])
def test_an_autoscalers_taint_is_a_drain(key, tolerates):
    tolerations = [{"key": key, "operator": "Exists"}] * tolerates
    manifest = plain("1", 2, 2, pod={"tolerations": tolerations})
    manifest["spec"] |= MOVE
    rig = up(manifest)
    node, taint = rig.pod("s-0-a-0")["spec"]["nodeName"], {"key": key, "effect": "NoSchedule"}
    rig.edit("Node", node, lambda body: body["spec"].update(taints=[taint]))
    rig.converge()
    assert node not in homes(rig.pods()).values()
    assert (rig.condition("Ready")["status"], rig.gang("s-0")["spec"]["attempt"]) == ("True", 2)
