"""When a ComputeDomain that its user made may lie over several NVLink domains."""

from collections import Counter

import pytest

from gangop.planning.model.driver_mode import DriverMode
from tests.builders import clique, clique_set, compute_domain, group, homes, pod_spec, uids
from tests.rig import Rig, both_paths

both_modes = pytest.mark.parametrize("blocks", [True, False], ids=["blocking", "default"])
PACKED = {"topologyConstraint": {"pack": {"required": "nvlink"}}}


def two_racks(size, nodes, blocks, **config):
    rig = Rig(nodes=0, driver=DriverMode(blocks, "Deployment"), **config)
    for name in "ab":
        rig.add_rack(name, size)
    rig.put(compute_domain("rack", nodes))
    return rig


def pairs(count, **fields):
    member = clique("w", 2, pod=pod_spec(4, claims=["rack"]))
    return clique_set("s", member, groups=[group("g", ["w"], count, **fields)])


def per_rack(rig, prefix=""):
    return sorted(Counter(node[0] for node in homes(rig.released(prefix)).values()).values())


@both_paths
@both_modes
def test_a_domain_that_no_rack_can_hold_spans_them_and_heals(blocks, direct_launch):
    rig = two_racks(4, 6, blocks, direct_launch=direct_launch)
    rig.put(pairs(3))
    rig.converge()
    assert per_rack(rig) == [2, 4]
    for name in "ab":
        rig.add_rack(name, 8)
    for hostname, node in homes(rig.pods()).items():
        if hostname.endswith("w-0"):
            rig.lose(hostname, with_node=True)
            rig.converge()
        assert homes(rig.pods())[hostname][0] == node[0], "It stays beside its peer"


@both_modes
def test_a_domain_that_a_rack_can_hold_is_not_split_because_racks_are_busy(blocks):
    rig = two_racks(4, 4, blocks)
    rig.cordon("a-node-0", "b-node-0")
    rig.put(pairs(2, minimum=2))
    rig.converge()
    assert not rig.released()
    assert "in one nvlink domain; the best has 3" in rig.status("PodGang", "s-0")["message"]


@both_modes
@pytest.mark.parametrize(("busy", "expected"), [((), [4]), (("a-node-0", "b-node-0"), [2, 2])])
def test_a_set_that_says_what_needs_nvlink_is_split_if_it_must_be(blocks, busy, expected):
    rig = two_racks(4, 4, blocks)
    rig.cordon(*busy)
    rig.put(pairs(2, **PACKED))
    rig.converge()
    assert (per_rack(rig), per_rack(rig, "s-0-g-1")) == (expected, [2])


def test_a_set_that_outgrows_numnodes_goes_on_in_another_rack():
    rig = two_racks(4, 4, False)
    rig.put(pairs(2))
    rig.converge()
    before = uids(rig.pods())
    rig.scale("PodCliqueScalingGroup", "s-0-g", 3)
    rig.converge()
    assert per_rack(rig) == [2, 4]
    assert before < uids(rig.pods())
