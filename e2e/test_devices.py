"""Managed ComputeDomains, shared claims and alignment, on the real scheduler's allocator."""

import pytest

from e2e.cluster import until
from e2e.devices import CROSSED, allocated, example, install_classes
from tests.builders import claim_template, clique, clique_set, gang, homes, uids

ROOT = "resource.kubernetes.io/pcieRoot"


@pytest.fixture(autouse=True)
def classes(cluster):
    install_classes(cluster)


def root(device):
    return device["attributes"][ROOT]["string"]


def test_a_domain_lives_as_long_as_its_pods_and_a_new_size_takes_a_restart(cluster, operator):
    def domain():
        return cluster.get("ComputeDomain", "s-0-default")

    def labelled():
        return cluster.list("Node", "resource.nvidia.com/computeDomain")

    cluster.add_rack(2, "small")
    cluster.add_rack(4, "large")
    cluster.create(gang("s", 3, 2, computeDomain={}))
    assert len({node[:-2] for node in homes(cluster.wait_ready("s", 3)).values()}) == 1
    first, before = domain(), uids(cluster.pods())
    cluster.scale("PodClique", "s-0-w", 4)
    cluster.wait_reason("s", "ComputeDomainResized", "made for 3 nodes, and now has 4")
    assert (before, uids([first])) == (uids(cluster.bound()), uids([domain()]))
    cluster.patch("PodCliqueSet", "s", {"spec": {"suspend": True}})
    until(lambda: not domain() and not labelled())
    cluster.patch("PodCliqueSet", "s", {"spec": {"suspend": False}})
    slow = cluster.wait_ready("s", 4)[0]["metadata"]["name"]
    assert domain()["spec"]["numNodes"] == 4
    cluster.annotate("Pod", slow, {"sandbox.gangop.io/behavior": "unreachable"})
    cluster.delete("PodCliqueSet", "s")
    until(lambda: len(domain()["metadata"]["ownerReferences"]) == 1)
    assert "deletionTimestamp" not in domain()["metadata"], "deleted before its last pod"
    cluster.annotate("Pod", slow, {"sandbox.gangop.io/behavior": None})
    until(lambda: not domain() and not labelled())


def test_pods_share_a_claim_and_a_foreign_template_needs_its_owners_consent(cluster, operator):
    cluster.add_rack(2, **CROSSED)
    manifest, theirs = example("shared-claims"), claim_template("theirs")
    name, path = (
        theirs["metadata"]["name"],
        "/apis/resource.k8s.io/v1/namespaces/default/resourceclaimtemplates",
    )
    cluster.request("POST", path, theirs)
    try:
        cluster.create(manifest)
        nodes = homes(cluster.wait_ready("shared", 4))
        assert all(
            nodes[f"shared-0-model-{j}-process-0"] == nodes[f"shared-0-model-{j}-process-1"]
            for j in "01"
        )
        assert len(cluster.status("ResourceClaim", "shared-0-model-1-gpu")["reservedFor"]) == 2
        cluster.scale("PodCliqueScalingGroup", "shared-0-model", 1)
        until(lambda: len(cluster.list("ResourceClaim")) == 1)
        sharing = [{"name": name, "namespace": "default", "scope": "AllReplicas"}]
        cluster.create(clique_set("s", clique("a"), resourceSharing=sharing))
        cluster.wait_reason("s", "WaitingForClaimTemplate", "gangop.io/share-with")
        assert not cluster.get("ResourceClaim", f"s-all-{name}")
        consent = {"metadata": {"annotations": {"gangop.io/share-with": cluster.namespace}}}
        cluster.request(
            "PATCH", f"{path}/{name}", consent, content_type="application/merge-patch+json"
        )
        cluster.wait_ready("s", 1)
    finally:
        cluster.request("DELETE", f"{path}/{name}", {})


def test_each_gpu_gets_the_nic_on_its_root_and_a_crooked_node_is_never_chosen(cluster, operator):
    cluster.add_rack(1, "crooked", **CROSSED | {"nic_roots": "0,0,1,2"})
    cluster.add_rack(1, "blank", **CROSSED | {"nic_roots": "-,-,-,-"})
    cluster.add_rack(1, "small", gpu_memory="40Gi", **CROSSED)
    good = cluster.add_rack(3, "good", **CROSSED)
    cluster.create(example("aligned"))
    cluster.wait_reason(
        "aligned", "InsufficientCapacity", f"1 whose NICs lack the attribute {ROOT}"
    )
    cluster.wait_reason(
        "aligned", "InsufficientCapacity", f"1 with too few GPUs and NICs that match on {ROOT}"
    )
    good += cluster.add_rack(1, "more", **CROSSED)
    pods = cluster.wait_ready("aligned", 4)
    assert sorted(homes(pods).values()) == good
    for devices in (allocated(cluster, pod) for pod in pods):
        for index in range(4):
            gpu, nic = devices[f"gpu-{index}"], devices[f"nic-{index}"]
            assert (root(gpu), gpu["name"][-1] != nic["name"][-1]) == (root(nic), True)
    expected = [{"attribute": ROOT, "gpus": 16, "alignedGPUs": 16}]
    until(lambda: cluster.status("PodGang", "aligned-0").get("alignment") == expected)


def test_a_preference_gives_way_only_where_it_must_and_a_bad_selector_harms_no_pod(
    cluster, operator
):
    def manifest(name, **gpu):
        devices = {"gpu": {"count": 2, **gpu}, "nic": {"alignment": "Preferred"}}
        return clique_set(name, clique("a", devices=devices))

    # The scheduler would take the first GPUs, which have no NIC beside them.
    cluster.add_rack(1, gpus=0, gpu_roots="0,1,2,3", nic_roots="2,3,1,9", gpu_islands="a,b,c,c")
    cluster.create(manifest("s", sameAttribute="gpu.nvidia.com/island"))
    cluster.wait_ready("s", 1)
    cluster.create(manifest("t"))
    cluster.wait_ready("t", 1)
    for name, relaxed, aligned in (("s-0", None, {2}), ("t-0", True, {0, 1})):
        (found,) = until(lambda n=name: cluster.status("PodGang", n).get("alignment"))
        assert found["alignedGPUs"] in aligned
        assert cluster.get("PodGang", name)["spec"].get("unaligned") == relaxed
    assert {allocated(cluster, cluster.pod("s-0-a-0"))[f"gpu-{k}"]["name"] for k in "01"} == {
        "gpu-2",
        "gpu-3",
    }
    before = uids(cluster.pods())
    cluster.update(manifest("t", selectors=["device.nonsense +"]))
    cluster.wait_reason("t", "WriteFailed", "expression")
    assert uids(cluster.pods()) == before
