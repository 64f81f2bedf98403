"""ComputeDomains that gangop makes, and claims that pods share."""

import pytest

from gangop.sandbox import nvidia_objects
from tests.builders import (
    clique,
    clique_set,
    gang,
    group,
    homes,
    pin,
    pod_spec,
    uids,
    versioned,
)
from tests.planning.devices.test_device_placement import equipped, published
from tests.rig import Rig

KEY, DOMAIN = "gangop.io/mnnvl-group", "ComputeDomain"
NON_BLOCKING = {"computeDomainMode": "NonBlocking"}


def drive(rig, then=Rig.converge):
    """Plays NVIDIA's controller, which keeps a claim template for each domain."""
    for _ in range(3):
        then(rig)
        for template in rig.all("ResourceClaimTemplate"):
            if (DOMAIN, template["metadata"]["name"]) not in rig.objects:
                rig.remove("ResourceClaimTemplate", template["metadata"]["name"])
        for domain in rig.all(DOMAIN):
            rig.put(nvidia_objects.claim_template(domain) | {"spec": {}})
    then(rig)


def sizes(rig):
    return {each["metadata"]["name"]: each["spec"]["numNodes"] for each in rig.all(DOMAIN)}


def claims(pod):
    found = pod["spec"].get("resourceClaims", ())
    return [each.get("resourceClaimName") or each["resourceClaimTemplateName"] for each in found]


def test_a_clique_overrides_its_group_which_overrides_the_set(rig):
    def member(name, value=None, gpus=1):
        return clique(name, pod=pod_spec(gpus), **({"annotations": {KEY: value}} if value else {}))

    members = [member("a"), member("b", "own"), member("c", "none"), member("cpu", gpus=0)]
    members += [member("d"), member("e", "own"), member("f"), member("h", "solo")]
    groups = [
        group("g", ["d", "e"], annotations={KEY: "train"}),
        group("o", ["f", "h"], annotations={KEY: "none"}),
    ]
    manifest = clique_set("s", *members, groups=groups)
    manifest["metadata"]["annotations"] = {"grove.io/mnnvl-group": "all"}
    rig.put(manifest)
    drive(rig)
    found = {pod["metadata"]["labels"]["gangop.io/clique"]: claims(pod) for pod in rig.released()}
    expected = {"a": "all", "b": "own", "d": "train", "e": "own", "h": "solo"}
    assert found == {name: [f"s-0-{expected[name]}"] if name in expected else [] for name in found}
    assert sizes(rig) == {"s-0-all": 1, "s-0-own": 2, "s-0-train": 1, "s-0-solo": 1}
    assert rig.pod("s-0-a-0")["spec"]["containers"][0]["resources"]["claims"] == [
        {"name": "mnnvl-claim"}
    ]


@pytest.mark.parametrize(("spec", "size"), [({}, 3), (NON_BLOCKING, 0)])
def test_each_group_replica_has_a_domain_in_one_rack_and_outlives_its_pods(spec, size):
    rig = Rig(nodes=4)
    rig.add_rack("other", 4)
    member = clique("w", 3, pod=pod_spec(1))
    rig.put(clique_set("s", member, groups=[group("g", ["w"], 2, computeDomain={})], spec=spec))
    rig.settle()
    assert not rig.pods(), "a claim made now could name an old domain"
    drive(rig)
    assert sizes(rig) == {"s-0-g-0": size, "s-0-g-1": size}
    for index in "01":
        nodes = set(homes(rig.pods(f"s-0-g-{index}")).values())
        assert (len(nodes), len({node.partition("-")[0] for node in nodes})) == (3, 1)
    rig.scale("PodCliqueScalingGroup", "s-0-g", 1)
    rig.settle()
    assert len(sizes(rig)) == 2
    rig.reap()
    assert list(sizes(rig)) == ["s-0-g-0"]


def test_a_domain_is_resized_at_once_if_nothing_runs_in_it_and_strands_no_claim(rig):
    rig.put(gang("s", 3, 2, computeDomain={}))
    drive(rig, Rig.schedule)
    rig.scale("PodClique", "s-0-w", 4)
    drive(rig, lambda rig: rig.converge(lambda pod: False))
    (domain,) = rig.all(DOMAIN)
    marks = [pod["metadata"]["annotations"]["gangop.io/compute-domains"] for pod in rig.released()]
    assert (domain["spec"]["numNodes"], marks) == (4, [domain["metadata"]["uid"]] * 4)


def test_a_non_blocking_domain_grows_and_a_rollout_keeps_it(rig):
    def manifest(version):
        return clique_set(
            "s", clique("w", 2, 1, pod=versioned(version)), computeDomain={}, spec=NON_BLOCKING
        )

    rig.put(manifest("1"))
    drive(rig)
    before = uids(rig.all(DOMAIN))
    rig.scale("PodClique", "s-0-w", 5)
    rig.put(manifest("2"))
    drive(rig)
    assert (len(rig.released()), uids(rig.all(DOMAIN))) == (5, before)
    assert rig.condition("Updated")["status"] == "True"


def test_asking_for_a_domain_later_moves_the_replica_into_it_whole(rig):
    rig.put(gang("s", 3))
    rig.converge()
    rig.put(gang("s", 3, computeDomain={}))
    drive(rig)
    assert list(map(claims, rig.released())) == [["s-0-default"]] * 3


def test_without_the_crd_only_the_set_that_needs_it_is_refused(rig):
    rig.serve(DOMAIN, served=False)
    rig.put(gang("s", 1, computeDomain={}))
    rig.put(gang("t", 1))
    rig.converge()
    assert "lacks the CRD computedomains" in rig.condition("Accepted")["message"]
    assert len(rig.released()) == 1


def test_claims_are_shared_at_each_level_and_go_with_their_last_pod(rig):
    def entry(name, scope, **only):
        return {"name": name, "scope": scope} | ({"filter": only} if only else {})

    spec = {"spec": {"devices": {"requests": [{"name": "x", "exactly": {"deviceClassName": "x"}}]}}}
    both = [entry("p", "AllReplicas"), entry("q", "PerReplica")]
    manifest = clique_set(
        "s",
        clique("a", 2, resourceSharing=both),
        clique("b"),
        clique("c", resourceSharing=both[:1]),
        groups=[
            group(
                "g",
                ["b", "c"],
                2,
                resourceSharing=[both[1], entry("p", "AllReplicas", childCliqueNames=["b"])],
            )
        ],
        resourceClaimTemplates=[{"name": name, "templateSpec": spec} for name in "pq"],
        resourceSharing=[both[0], entry("q", "PerReplica", childScalingGroupNames=["g"])],
    )
    rig.put({"kind": "DeviceClass", "metadata": {"name": "x"}})
    rig.put(published("x", "x.io", [{"name": f"x{k}"} for k in range(10)], allNodes=True))
    rig.put(manifest)
    rig.converge()
    assert claims(rig.pod("s-0-a-1")) == ["s-all-p", "s-0-a-all-p", "s-0-a-1-q"]
    assert claims(rig.pod("s-0-g-1-b-0")) == ["s-all-p", "s-0-q", "s-0-g-1-q", "s-0-g-all-p"]
    assert claims(rig.pod("s-0-g-1-c-0")) == ["s-all-p", "s-0-q", "s-0-g-1-q", "s-0-g-1-c-all-p"]
    before = len(rig.all("ResourceClaim"))
    rig.scale("PodCliqueScalingGroup", "s-0-g", 1)
    rig.settle()
    assert len(rig.all("ResourceClaim")) == before
    rig.reap()
    assert {each["metadata"]["name"] for each in rig.all("ResourceClaim")} == {
        name for pod in rig.pods() for name in claims(pod)
    }


def test_a_domain_that_does_not_block_is_still_not_split_over_racks():
    rig = Rig(nodes=2)
    rig.add_rack("other", 2)
    rig.put(gang("s", 3, computeDomain={}, spec=NON_BLOCKING))
    drive(rig)
    assert "in one nvlink domain; the best has 2" in rig.status("PodGang", "s-0")["message"]


def test_a_scaled_gang_with_a_domain_of_its_own_only_waits_for_its_base():
    rig = Rig(nodes=0)
    member = clique("w", 2, pod=pod_spec(gpus=4))
    rig.put(clique_set("s", member, groups=[group("g", ["w"], 2, computeDomain={})]))
    drive(rig, Rig.settle)
    assert rig.status("PodGang", "s-0-g-1")["reason"] == "WaitingForBaseGang"


def test_a_resize_spares_pods_that_run_their_init_containers():
    rig = Rig()
    rig.put(
        gang("s", 3, 2, computeDomain={}, pod={"initContainers": [{"name": "fetch", "image": "x"}]})
    )
    drive(rig, Rig.schedule)
    running = [{"name": "fetch", "state": {"running": {}}}]
    for pod in rig.pods():
        rig.edit(
            "Pod",
            pod["metadata"]["name"],
            lambda b: b["status"].update(initContainerStatuses=running),
        )
    before = uids(rig.pods())
    rig.scale("PodClique", "s-0-w", 4)
    rig.settle()
    assert before <= uids(rig.pods())


def test_a_shared_claim_counts_once_and_keeps_its_pods_on_one_node():
    rig = equipped({"gpu_roots": "0"}, {"gpu_roots": "0"}, {})
    requests = [{"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com"}}]
    template = {"name": "t", "templateSpec": {"spec": {"devices": {"requests": requests}}}}
    member = clique("a", 3, resourceSharing=[{"name": "t", "scope": "AllReplicas"}])
    rig.put(clique_set("s", member, resourceClaimTemplates=[template]))
    rig.settle()
    rig.put(clique_set("t", clique("a", 2, 1, devices={"gpu": {}})))
    rig.settle()
    (shared,), (other,) = rig.gang("s-0")["status"]["placement"]["nodes"], rig.released("t-")
    assert {shared, pin(other)} == {"n0", "n1"}
    affinities = [str(pod["spec"]["affinity"]) for pod in rig.released("s-")]
    assert [f"'values': ['{shared}']" in each for each in affinities] == [True] * 3
