import pytest

from gangop.sandbox.nodes import NVLINK, RACK
from tests.builders import (
    UNPINNABLE,
    clique,
    clique_set,
    gang,
    group,
    packed,
    pin,
    pod_spec,
    topology_binding,
)
from tests.rig import Rig, both_paths

WHOLE_NODE = pod_spec(gpus=4)


@pytest.fixture
def rig(direct_launch):
    made = Rig(nodes=0, direct_launch=direct_launch)
    for name, size in (("a", 2), ("b", 4), ("c", 8)):
        made.add_rack(name, size)
    return made


def racks(rig, prefix=""):
    return "".join(sorted(pod["spec"]["nodeName"][0] for pod in rig.released(prefix)))


def replicated(replicas, of_group=None, **fields):
    groups = [group("g", ["w"], replicas, **(of_group or {}))]
    return clique_set("s", clique("w", 2, pod=WHOLE_NODE), groups=groups, **fields)


@both_paths
def test_later_gangs_and_replacements_stay_in_the_chosen_domain(rig):
    rig.put(replicated(2, **packed("nvlink")))
    rig.run()
    assert racks(rig) == "bbbb"
    rig.scale("PodCliqueScalingGroup", "s-0-g", 3)
    rig.remove("Node", pin(rig.pod("s-0-g-0-w-0")))
    rig.remove("Pod", rig.pod("s-0-g-0-w-0")["metadata"]["name"])
    rig.schedule()
    assert racks(rig) == "bbb"
    assert "in the nvlink domain b, where its peers are" in rig.status("PodGang", "s-0")["message"]


@both_paths
def test_each_group_replica_has_its_own_pack(rig):
    rig.put(replicated(3, packed("nvlink")))
    rig.run()
    assert [racks(rig, f"s-0-g-{index}") for index in range(3)] == ["aa", "bb", "bb"]


@both_paths
@pytest.mark.parametrize(("kind", "expected"), [("required", "aabbcc"), ("preferred", "aabbbbcc")])
def test_spread_gives_each_replica_a_domain_of_its_own(rig, kind, expected):
    rig.put(replicated(4, packed(key="spread", **{kind: "nvlink"})))
    rig.run()
    assert racks(rig) == expected


@both_paths
def test_set_replicas_spread_too(rig):
    rig.put(gang("s", 1, replicas=4, **packed("nvlink", key="spread")))
    rig.run()
    assert racks(rig) == "abc"
    assert "all 3 are taken" in rig.status("PodGang", "s-3")["message"]


@both_paths
@pytest.mark.parametrize(("pods", "values", "met"), [(4, ["b"], True), (9, ["b", "c"], False)])
def test_status_says_whether_a_preference_was_met(rig, pods, values, met):
    rig.put(gang("s", pods, **packed(preferred="nvlink")))
    rig.run()
    (domain,) = rig.status("PodGang", "s-0")["placement"]["domains"]
    assert (domain["values"], domain["met"], domain["required"]) == (values, met, False)


@both_paths
def test_a_required_level_that_is_unknown_or_gone_never_falls_open(rig):
    def blocked(words):
        rig.schedule()
        status = rig.status("PodGang", "s-0")
        return status["reason"] == "TopologyUnavailable" and words in status["message"]

    rig.put(gang("s", 2, **packed("rack", topology="site")))
    assert blocked("ClusterTopologyBinding site does not exist")
    rig.put(topology_binding("site", row="row"))
    assert blocked("has only row")
    rig.put(topology_binding("site", rack=RACK))
    rig.run()
    assert racks(rig) == "aa"
    rig.remove("Pod", rig.pod("s-0-w-0")["metadata"]["name"])
    rig.edit("Node", "a-node-1", lambda node: node["metadata"]["labels"].pop(RACK))
    assert blocked("have lost the label")
    rig.remove("ClusterTopologyBinding", "site")
    assert blocked("does not exist")
    assert racks(rig) == "a"


@both_paths
def test_a_loose_pod_is_still_held_to_its_domain_and_keeps_its_own_affinity(rig):
    own = {"key": "kubernetes.io/os", "operator": "Exists"}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    affinity = {
        "nodeAffinity": {required: {"nodeSelectorTerms": [{"matchExpressions": [own]}, {}]}}
    }
    rig.put(gang("s", 3, pod={"affinity": affinity, **UNPINNABLE}, **packed("nvlink")))
    rig.settle()
    terms = rig.pod("s-0-w-0")["spec"]["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"]
    domain = {"key": NVLINK, "operator": "In", "values": ["b"]}
    assert terms == [{"matchExpressions": [own, domain]}, {}]
