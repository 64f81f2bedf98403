"""Volumes, from the objects in the cache to the nodes that a gang is pinned to."""

import pytest

from gangop.sandbox import nodes
from tests.builders import gang, pin, plain_pod, pod_spec
from tests.rig import Rig
from tests.rule_builders import (
    HOST,
    ZONE,
    claim,
    csi_driver,
    csi_node,
    ephemeral,
    storage_capacity,
    storage_class,
    using,
    volume,
)

DRIVER = "disk.example.com"
COMPLETED = {"pv.kubernetes.io/bind-completed": "yes"}


@pytest.fixture
def rig():
    """Two nodes in the zone a, and three in b."""
    rig = Rig(nodes=0)
    for name in ("a0", "a1", "b0", "b1", "b2"):
        node = nodes.node(name, name[0])
        node["metadata"]["labels"][ZONE] = name[0]
        rig.put(node)
    return rig


def bound(rig, name, labels=None, mode="ReadWriteMany", volume_labels=None):
    made, asked = volume(name, "", labels, mode=mode), claim(name, "", mode=mode, volumeName=name)
    made["status"]["phase"], made["metadata"]["labels"] = "Bound", volume_labels or {}
    asked["metadata"]["annotations"] = COMPLETED
    rig.put(made)
    rig.put(asked)


def make_claims(rig):
    """Plays the controller of ephemeral volumes."""
    for pod in rig.pods():
        for each in (each for each in pod["spec"].get("volumes", ()) if "ephemeral" in each):
            owners = [{"uid": pod["metadata"]["uid"], "controller": True}]
            meta = {"name": f"{pod['metadata']['name']}-{each['name']}", "ownerReferences": owners}
            spec = each["ephemeral"]["volumeClaimTemplate"]["spec"]
            rig.put({"metadata": meta, "spec": spec}, "PersistentVolumeClaim")


def start(rig, size, pod, name="s", gpus=4):
    wanted = gang(name, size)
    wanted["spec"]["template"]["cliques"][0]["spec"]["podSpec"] = pod_spec(gpus, **pod)
    rig.put(wanted)
    rig.settle()
    make_claims(rig)
    return pins(rig, name)


def pins(rig, name="s"):
    rig.settle()
    return sorted(map(pin, rig.released(f"{name}-")))


def takes_exactly(rig, size, pod, words, gpus=4):
    """Returns the nodes, having seen that one pod more gets none."""
    assert start(rig, size + 1, pod, "more", gpus) == []
    assert words in rig.status("PodCliqueSet", "more")["message"]
    rig.delete_set("more")
    found = start(rig, size, pod, gpus=gpus)
    assert len(found) == size
    return found


def wakes(rig, change):
    freed = []
    rig.operator.admission.tracker.on_change = freed.append
    change()
    return any(freed)


@pytest.mark.parametrize(
    "reach",
    [
        {"labels": {ZONE: "a"}},
        {"volume_labels": {ZONE: "a__c"}},
        {"volume_labels": {"failure-domain.beta.kubernetes.io/zone": "a"}},
    ],
)
def test_a_bound_volume_keeps_its_pods_in_reach(rig, reach):
    bound(rig, "data", **reach)
    assert takes_exactly(rig, 2, using("data"), "3 out of reach of its claims") == ["a0", "a1"]


def test_a_missing_claim_is_named_and_its_coming_wakes_the_queue(rig):
    assert start(rig, 1, using("data")) == []
    status = rig.status("PodCliqueSet", "s")
    assert "needs the PersistentVolumeClaim data, which does not exist" in status["message"]
    assert not wakes(rig, lambda: bound(rig, "unrelated"))
    assert wakes(rig, lambda: bound(rig, "data"))
    assert len(pins(rig)) == 1


@pytest.mark.parametrize(
    ("of", "meta", "status", "words"),
    [
        ("late", {"deletionTimestamp": "2026-01-01T00:00:00Z"}, {}, "is being deleted"),
        ("late", {}, {"phase": "Lost"}, "has lost its volume"),
        ("early", {}, {}, "has no volume yet"),
        ("", {}, {}, "has no volume yet"),
        ("typo", {}, {}, "the StorageClass typo, which does not exist"),
    ],
)
def test_a_claim_that_cannot_be_used_releases_nothing(rig, of, meta, status, words):
    rig.put(storage_class("late", DRIVER))
    rig.put(storage_class("early", DRIVER, mode="Immediate"))
    rig.put(claim("data", of) | {"metadata": {"name": "data", **meta}, "status": status})
    assert start(rig, 1, using("data")) == []
    assert words in rig.status("PodCliqueSet", "s")["message"]


def test_claims_that_may_not_be_read_are_not_called_missing(rig):
    rig.cache.informers["PersistentVolumeClaim"].forbidden = True
    assert start(rig, 1, using("data")) == []
    assert "may not list and watch" in rig.status("PodCliqueSet", "s")["message"]


def test_each_local_volume_serves_one_claim_of_all_gangs(rig):
    rig.put(storage_class("local"))
    for name, size in (("a1", "1Gi"), ("b1", "2Gi"), ("b2", "1Mi")):
        rig.put(volume(name, "local", {HOST: name}, size))
    assert takes_exactly(rig, 2, ephemeral("local"), "short of volumes", gpus=1) == ["a1", "b1"]
    assert start(rig, 1, ephemeral("local"), "t", gpus=1) == []
    assert "needs volumes of the StorageClass local" in rig.status("PodCliqueSet", "t")["message"]
    assert wakes(rig, lambda: rig.put(volume("new", "local", {HOST: "b0"})))
    assert pins(rig, "t") == ["b0"]


def test_a_zone_has_only_so_many_volumes(rig):
    rig.put(storage_class("zonal"))
    for index, zone in enumerate("aaabb"):
        rig.put(volume(f"v{index}", "zonal", {ZONE: zone}))
    found = takes_exactly(rig, 2, ephemeral("zonal", "1Gi", "1Mi"), "needs volumes")
    assert [name[0] for name in found] == ["a", "b"]


def test_pods_that_differ_only_in_their_claims_have_one_shape(rig):
    rig.put(storage_class("late", DRIVER))
    start(rig, 6, ephemeral("late"))
    shapes = rig.operator.admission.tracker.shapes([p["metadata"]["uid"] for p in rig.pods()])
    assert (len(shapes), len(set(shapes))) == (6, 1)


def test_a_provisioner_keeps_to_its_allowed_topologies(rig):
    rig.put(storage_class("late", DRIVER, zones="a"))
    assert takes_exactly(rig, 2, ephemeral("late"), "3 short of volumes") == ["a0", "a1"]


def test_a_gangs_claims_must_fit_the_published_capacity_together(rig):
    rig.put(storage_class("late", DRIVER))
    rig.put(csi_driver(DRIVER))
    rig.put(storage_capacity("a", "late", {ZONE: "a"}, capacity="9Gi", maximumVolumeSize="1Gi"))
    rig.put(storage_capacity("b", "late", {ZONE: "b"}, capacity="5Gi"))
    found = takes_exactly(rig, 2, ephemeral("late", "2Gi"), "needs volumes")
    assert {name[0] for name in found} == {"b"}


def test_a_claim_that_is_being_provisioned_stays_with_its_node(rig):
    rig.put(storage_class("late", DRIVER))
    selected = {"name": "data", "annotations": {"volume.kubernetes.io/selected-node": "b1"}}
    rig.put(claim("data", "late") | {"metadata": selected})
    assert start(rig, 1, using("data")) == ["b1"]


def test_a_volume_that_names_its_claim_is_the_only_one_for_it(rig):
    rig.put(storage_class("local"))
    rig.put(volume("free", "local", {HOST: "a0"}))
    mine = volume("mine", "local", {HOST: "b2"})
    mine["spec"]["claimRef"] = {"namespace": "team", "name": "data"}
    rig.put(mine)
    rig.put(claim("data", "local"))
    assert start(rig, 1, using("data")) == ["b2"]


def test_pods_that_share_an_unbound_claim_go_where_one_volume_reaches_all(rig):
    rig.put(storage_class("late", DRIVER))
    rig.put(csi_node("a0", DRIVER, keys=[ZONE]))
    rig.put(claim("data", "late"))
    assert start(rig, 4, using("data"), "more") == []
    assert "as its pods share a claim" in rig.status("PodCliqueSet", "more")["message"]
    rig.delete_set("more")
    assert start(rig, 2, using("data")) == ["a0", "a1"]
    assert start(rig, 1, using("data"), "t") == []


def test_only_one_pod_has_a_read_write_once_pod_claim(rig):
    bound(rig, "data", mode="ReadWriteOncePod")
    takes_exactly(rig, 1, using("data"), "only one can have it")
    assert start(rig, 1, using("data"), "t") == []
    assert "which another pod has" in rig.status("PodCliqueSet", "t")["message"]
    rig.delete_set("s")
    assert len(pins(rig, "t")) == 1


def test_a_node_attaches_only_so_many_volumes_and_a_shared_one_once(rig):
    rig.put(storage_class("late", DRIVER))
    for name in ("shared", "theirs"):
        bound(rig, name)
    rig.put(csi_node("a0", DRIVER, limit=4))
    rig.put(plain_pod("other", nodeName="a0", **using("theirs")))
    volumes = ephemeral("late")["volumes"] + using("shared")["volumes"]
    pod = {"volumes": volumes, "nodeSelector": {HOST: "a0"}}
    takes_exactly(rig, 2, pod, "unable to attach more volumes", gpus=0)


def test_an_inline_disk_has_one_writer_on_a_node(rig):
    disk = {"name": "d", "iscsi": {"iqn": "iqn.2026-01.com.example:d", "lun": 0}}
    takes_exactly(rig, 5, {"volumes": [disk]}, "unable to attach", gpus=0)


def test_image_and_inline_csi_volumes_suit_any_node(rig):
    volumes = [{"name": "i", "image": {"reference": "x"}}, {"name": "c", "csi": {"driver": DRIVER}}]
    assert all(start(rig, 5, {"volumes": volumes}))
    assert len(pins(rig)) == 5
