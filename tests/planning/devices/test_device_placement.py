"""Admission with pairs of devices, and with pools."""

import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gangop.placement import pairs
from gangop.placement.device_needs import DeviceNeed, Pairing
from gangop.placement.slices import read_slice
from gangop.sandbox import device_drivers, fabric, nodes
from tests.builders import (
    clique,
    clique_set,
    pin,
    pod_spec,
    uids,
)
from tests.rig import Rig

ROOT, ISLAND = "resource.kubernetes.io/pcieRoot", "gpu.nvidia.com/island"
ALIGNED, CROSSED = {"gpu_roots": "0", "nic_roots": "0"}, {"gpu_roots": "0", "nic_roots": "1"}
DEVICES, PREFERRED = {"gpu": {}, "nic": {}}, {"gpu": {}, "nic": {"alignment": "Preferred"}}
RESCHEDULE = {
    "bindingConditions": ["Ready"],
    "bindingFailureConditions": ["FabricDeviceReschedule"],
}
COMPOSABLE = {"attributes": {"sandbox.gangop.io/composable": {"bool": True}}}


def published(name, driver, devices, **where):
    spec = {"driver": driver, "pool": {"name": name}, "devices": devices, **where}
    return {"kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec}


def slices(node, **knobs):
    meta = {
        "metadata": {
            "annotations": {f"sandbox.gangop.io/{k.replace('_', '-')}": v for k, v in knobs.items()}
        }
    }
    return [
        published(f"{node}-gpu", "gpu.nvidia.com", device_drivers.gpus(meta), nodeName=node),
        published(f"{node}-nic", "dra.net", device_drivers.nics(meta), nodeName=node),
    ]


def equipped(*machines):
    rig = Rig(nodes=0)
    for body in (*device_drivers.CLASSES, *fabric.CLASSES):
        rig.put(body)
    for index, knobs in enumerate(machines):
        rig.put(nodes.node(f"n{index}", "rack", 0))
        for body in slices(f"n{index}", **knobs):
            rig.put(body)
    return rig


def wanting(name, pods, minimum=None, **devices):
    return clique_set(name, clique("a", pods, minimum, devices=devices))


roots = st.lists(st.sampled_from("012-"), max_size=5).map(",".join)


@given(
    roots, roots, st.sampled_from(["a", "a,b"]), st.integers(1, 3), st.integers(1, 2), st.booleans()
)
def test_the_pairing_agrees_with_brute_force(gpu_roots, nic_roots, islands, count, each, same):
    found = slices("n", gpu_roots=gpu_roots, nic_roots=nic_roots, gpu_islands=islands)
    gpus, nics = (read_slice(body["spec"]).devices for body in found)
    rule = Pairing(
        DeviceNeed("", (), count), DeviceNeed("", (), count * each), ROOT, ISLAND if same else None
    )

    def works(chosen):
        wanted = Counter(gpu.value(ROOT) for gpu in chosen for _ in range(each))
        together = not same or len({gpu.value(ISLAND) for gpu in chosen}) == 1
        return (
            together and None not in wanted and wanted <= Counter(nic.value(ROOT) for nic in nics)
        )

    assert (pairs.take(rule, gpus, nics) is not None) == any(
        map(works, itertools.combinations(gpus, count))
    )


@pytest.mark.parametrize(
    ("nic", "expected"),
    [
        ({}, 3),
        ({"alignment": "None"}, 4),
        ({"alignment": "Preferred"}, 4),
        ({"perGPU": 2}, 1),
        ({"selectors": ["device.attributes['dra.net'].isSriovVf"]}, 1),
        ({"alignOn": "example.com/switch"}, 0),
    ],
)
def test_pods_that_share_a_node_are_counted_in_pairs(nic, expected):
    rig = equipped({"gpu_roots": "0,1,2,3", "nic_roots": "2,1,0,0", "nic_vfs": "1"})
    rig.put(wanting("s", 5, 1, gpu={}, nic=nic))
    rig.schedule()
    assert len(rig.released()) == expected


def test_a_preference_takes_the_aligned_node_and_does_not_give_way_to_a_full_cluster():
    crooked, straight = ({"gpu_roots": "0", "nic_roots": root} for root in "10")
    rig = equipped(crooked, straight)
    for name, pods in (("s", 1), ("t", 2), ("u", 1)):
        rig.put(wanting(name, pods, gpu={}, nic={"alignment": "Preferred"}))
        rig.schedule()
    assert [pin(pod) for pod in rig.released()] == ["n1", "n0"]
    assert [each["spec"].get("unaligned") for each in rig.all("PodGang")] == [None, None, True]


def test_the_reason_names_the_attribute_that_the_gpus_do_not_share():
    rig = equipped({"gpu_roots": "0,1", "gpu_islands": "a,b"})
    rig.put(wanting("s", 1, gpu={"count": 2, "sameAttribute": ISLAND}))
    rig.settle()
    assert f"1 with too few GPUs that match on {ISLAND}" in rig.status("PodGang", "s-0")["message"]


def pool(name, units, *members):
    terms = [
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [n]}]}
        for n in members
    ]
    devices = [{"name": f"u{unit}", **COMPOSABLE, **RESCHEDULE} for unit in units]
    return published(name, "fabric", devices, nodeSelector={"nodeSelectorTerms": terms})


def from_a_pool(name, pods, count=2):
    return wanting(name, pods, gpu={"count": count, "deviceClassName": fabric.CLASS})


def test_a_pool_counts_once_and_only_for_the_nodes_that_reach_it():
    rig = equipped({}, {}, {}, {})
    rig.put(pool("left", range(4), "n0", "n1"))
    rig.put(pool("right", range(2), "n2"))
    rig.put(from_a_pool("large", 4))
    rig.settle()
    assert (
        "the pools that they share have enough for 3" in rig.status("PodGang", "large-0")["message"]
    )
    rig.delete_set("large")
    for name in "st":
        rig.put(from_a_pool(name, 3 if name == "s" else 1))
    rig.settle()
    rig.restart()
    rig.settle()
    assert Counter("right" if pin(pod) == "n2" else "left" for pod in rig.released("s-")) == {
        "left": 2,
        "right": 1,
    }
    assert not rig.released("t-") and "n3" not in map(pin, rig.released())


def test_a_gpu_that_was_attached_for_a_pod_is_kept_through_its_reschedule():
    rig = equipped({}, {})
    rig.put(pool("p", [0], "n0", "n1"))
    rig.put(from_a_pool("s", 1, 1))
    rig.settle()
    (pod,) = rig.released()
    claim = rig.allocate(pod, "gangop-devices", ("fabric", "p", "u0"), **RESCHEDULE)
    other = rig.allocate(pod, "other", ("another", "pool", "device"))
    rig.put(from_a_pool("t", 1, 1))
    for step in (
        lambda: rig.remove("ResourceSlice", "p"),
        lambda: rig.put(
            published("own", "gpu.nvidia.com", [{"name": "u0", **COMPOSABLE}], nodeName=pin(pod))
        ),
        lambda: rig.report(claim, "FabricDeviceReschedule"),
        lambda: rig.remove("ResourceClaim", other),
        lambda: rig.remove("ResourceClaim", claim),
    ):
        step()
        rig.settle()
        assert rig.released() == [pod]
    assert "lastFailure" not in rig.gang("s-0")["spec"]


def test_a_preference_preempts_no_one_when_the_gang_fits_without_it():
    rig = equipped(ALIGNED, CROSSED)
    rig.put(clique_set("low", clique("a", devices=DEVICES)))
    rig.converge()
    before = uids(rig.pods("low"))
    rig.put(clique_set("high", clique("a", devices=PREFERRED, pod=pod_spec(priority=100))))
    rig.converge()
    assert uids(rig.released("low")) == before


def test_a_preference_does_not_keep_a_gang_from_preempting():
    rig = equipped(CROSSED)
    rig.put(clique_set("low", clique("a", devices={"gpu": {}})))
    rig.converge()
    rig.put(clique_set("high", clique("a", devices=PREFERRED, pod=pod_spec(priority=100))))
    rig.converge()
    assert rig.released("high"), rig.status("PodGang", "high-0")["message"]


def test_an_unaligned_gang_still_takes_the_aligned_nodes():
    rig = equipped(CROSSED, CROSSED, CROSSED, ALIGNED, ALIGNED)
    rig.put(clique_set("s", clique("a", 3, devices=PREFERRED)))
    rig.converge()
    assert {"n3", "n4"} <= set(map(pin, rig.released()))


def test_a_pool_counts_once_for_pods_that_name_the_class_as_a_resource():
    rig = equipped({}, {})
    rig.put(pool("p", range(2), "n0", "n1"))
    spec = pod_spec()
    name = from_a_pool("s", 1)["spec"]["template"]["cliques"][0]["devices"]["gpu"][
        "deviceClassName"
    ]
    spec["containers"][0]["resources"] = {
        "limits": {f"deviceclass.resource.kubernetes.io/{name}": 2}
    }
    rig.put(clique_set("s", clique("a", 2, pod=spec)))
    rig.settle()
    assert not rig.released(), "4 GPUs from a pool of 2"
