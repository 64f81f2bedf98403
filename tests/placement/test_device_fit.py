import pytest

from tests.builders import (
    claim_template,
    clique,
    clique_set,
    device_class,
    gpu_slice,
    pin,
    plain_pod,
    pod_spec,
)
from tests.rig import Rig

MEMORY = "device.capacity['gpu.nvidia.com'].memory"


@pytest.fixture
def rig():
    made = Rig(nodes=1)
    made.put(device_class())
    made.put(gpu_slice("rack-node-0", ["40Gi", "40Gi", "80Gi", "80Gi"]))
    return made


def wanting(rig, pods, selector=None, **fields):
    rig.put(claim_template("gpu", selector=selector, **fields))
    rig.put(clique_set("s", clique("a", pods, 1, pod=pod_spec(claims=["gpu"]))))
    rig.schedule()
    return rig.released("s-")


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (None, 4),
        (f"{MEMORY}.compareTo(quantity('80Gi')) >= 0", 2),
        (f"{MEMORY}.isGreaterThan(quantity('80Gi'))", 0),
        ("device.attributes['gpu.nvidia.com'].index in [0, 1, 3]", 3),
        ("'model' in device.attributes['other.example.com']", 0),
    ],
)
def test_selectors_decide_which_devices_count(rig, selector, expected):
    released = wanting(rig, 6, selector)
    assert [pin(pod) for pod in released] == ["rack-node-0"] * expected


def test_a_function_of_a_later_kubernetes_pins_loosely(rig):
    (pod,) = wanting(rig, 1, "device.driver.isFromTheFuture()")
    assert pin(pod) is None


def test_a_gpu_that_both_a_plugin_and_dra_advertise_counts_once(rig):
    rig.put(plain_pod("by-plugin", gpus=3, nodeName="rack-node-0"))
    assert len(wanting(rig, 4)) == 1


def test_an_allocated_claim_takes_its_devices_from_the_plugin_too(rig):
    results = [{"driver": "gpu.nvidia.com", "pool": "rack-node-0", "device": "gpu-0"}]
    status = {"allocation": {"devices": {"results": results}}}
    rig.put({"kind": "ResourceClaim", "metadata": {"name": "c"}, "status": status})
    rig.put(clique_set("s", clique("a", 4, 1, pod=pod_spec(gpus=1))))
    rig.schedule()
    assert len(rig.released()) == 3


def test_a_device_class_can_stand_in_for_an_extended_resource(rig):
    rig.put(device_class(extendedResourceName="example.com/gpu"))
    spec = pod_spec()
    spec["containers"][0]["resources"] = {"limits": {"example.com/gpu": 2}}
    rig.put(clique_set("s", clique("a", 3, 1, pod=spec)))
    rig.schedule()
    assert len(rig.released()) == 2


def held_by_a_stranger(rig):
    pod = rig.put(plain_pod("stranger", gpus=0, nodeName="rack-node-0"))
    return pod, [("gpu.nvidia.com", "rack-node-0", f"gpu-{index}") for index in range(4)]


@pytest.mark.parametrize("finishes", [False, True])
@pytest.mark.parametrize("claim_lags", [False, True])
def test_devices_are_free_once_their_pod_is_seen_to_leave(rig, finishes, claim_lags):
    pod, devices = held_by_a_stranger(rig)
    if not claim_lags:
        rig.allocate(pod, "gpu", *devices)
        assert not wanting(rig, 4)
    if finishes:
        rig.set_pod(pod, phase="Succeeded")
    else:
        rig.remove("Pod", "stranger")
    if claim_lags:
        rig.allocate(pod, "gpu", *devices)
    assert len(wanting(rig, 4)) == 4


def test_devices_of_a_pod_that_was_never_seen_stay_taken(rig):
    pod, devices = held_by_a_stranger(rig)
    claim = rig.allocate(pod, "gpu", *devices)
    unseen = {"name": "unseen", "uid": "unseen"}
    rig.edit("ResourceClaim", claim, lambda body: body["status"]["reservedFor"].append(unseen))
    rig.remove("Pod", "stranger")
    assert not wanting(rig, 4)
