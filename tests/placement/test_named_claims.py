"""Claims that pods name, and claims whose template has changed."""

import pytest

from gangop.operator.cache import pod_claims
from tests import dra
from tests.builders import clique, clique_set, pin, plain_pod, pod_spec
from tests.dra import claim_spec, device, resource_slice, wanted
from tests.placement.test_allocation import equipped, message, served

TWO = [device("a"), device("b")]


def sharing(rig, pods, name="s", gpus=0):
    rig.put(clique_set(name, clique("a", pods, pod=pod_spec(gpus, **dra.naming("mine")))))
    rig.schedule()
    return [pin(pod) for pod in rig.released(f"{name}-")]


def claim(rig, count=1, **metadata):
    body = dra.manifest("ResourceClaim", "mine", claim_spec(wanted(count=count)))
    rig.put(body | {"metadata": body["metadata"] | metadata})


def test_a_gang_waits_for_a_claim_that_is_missing_or_being_deleted():
    rig = equipped(TWO)
    assert not sharing(rig, 2)
    assert "the ResourceClaim mine, which does not exist" in message(rig)
    claim(rig, deletionTimestamp=rig.now.isoformat())
    rig.schedule()
    assert "the ResourceClaim mine, which is being deleted" in message(rig)
    rig.remove("ResourceClaim", "mine")
    claim(rig)
    rig.schedule()
    assert len(rig.released()) == 2


def test_an_allocated_claim_confines_its_pods_and_needs_no_more_devices():
    rig = equipped(TWO, nodes=3)
    claim(rig, 2)
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["rack-node-1"]}]}
    results = ({"pool": "s1", "device": name} for name in "ab")
    status = {"devices": {"results": [{"driver": dra.DRIVER} | each for each in results]}}
    status["nodeSelector"] = {"nodeSelectorTerms": [term]}
    rig.edit("ResourceClaim", "mine", lambda body: body.update(status={"allocation": status}))
    assert sharing(rig, 3) == ["rack-node-1"] * 3


def test_an_unallocated_claim_counts_once_and_keeps_its_pods_together():
    rig = equipped(TWO, nodes=3)
    claim(rig, 2)
    (home,) = set(sharing(rig, 3))
    assert sharing(rig, 2, "later") == [home] * 2
    assert served(rig, claim_spec(wanted()), "others") == 4


def test_pods_that_share_a_claim_but_cannot_share_a_node_bind_nothing():
    rig = equipped(TWO, nodes=3)
    claim(rig)
    spec = pod_spec(**dra.naming("mine"))
    spec["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    rig.put(clique_set("s", clique("a", 2, pod=spec)))
    rig.schedule()
    assert not rig.released()


@pytest.mark.parametrize(("pods", "expected"), [(2, 2), (3, 0)])
def test_pods_that_share_a_pooled_device_stay_within_one_pools_reach(pods, expected):
    rig = equipped([], nodes=0)
    for rack in "xy":
        rig.add_rack(rack, 2)
        value = rig.objects["Node", f"{rack}-node-0"]["metadata"]["labels"]["nvidia.com/gpu.clique"]
        term = {"key": "nvidia.com/gpu.clique", "operator": "In", "values": [value]}
        reach = {"nodeSelectorTerms": [{"matchExpressions": [term]}]}
        rig.put(resource_slice(rack, None, [device("a")], nodeSelector=reach))
    claim(rig)
    nodes = sharing(rig, pods, gpus=4)
    assert len(set(nodes)) == expected and len({node[0] for node in nodes}) <= 1


def test_a_pod_asks_for_what_its_claim_says_and_not_a_later_template():
    rig = equipped(TWO)
    assert not served(rig, claim_spec(wanted(count=3)), pods=1)
    name = f"{rig.pods()[0]['metadata']['name']}-s"
    rig.put(dra.manifest("ResourceClaim", name, claim_spec(wanted(count=2))))
    rig.schedule()
    assert [pin(pod) for pod in rig.released()] == ["rack-node-0"]
    assert not served(rig, claim_spec(wanted()), "t")


def test_the_claim_of_an_extended_resource_is_among_a_pods_claims():
    status = {"extendedResourceClaimStatus": {"resourceClaimName": "made"}}
    assert pod_claims.fields(plain_pod("p")["spec"], status)["claims"] == ("made",)
