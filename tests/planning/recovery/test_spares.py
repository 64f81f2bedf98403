"""`recovery.spares`: nodes that a gang holds, to take the place of lost ones."""

import pytest

from tests.builders import (
    claim_template,
    clique,
    clique_set,
    device_class,
    gang,
    gpu_slice,
    group,
    homes,
    nominated,
    packed,
    pod_spec,
    uids,
)
from tests.planning.desired.test_adoption import own as set_owners
from tests.planning.recovery.helpers import converge, exit_with, node_of, progress, run, set_ready
from tests.planning.rollout.helpers import grouped, plain, ready, up
from tests.rig import Rig

SPARE = "gangop.io/spare"


def spares(rig):
    return [pod for pod in rig.pods() if SPARE in pod["metadata"].get("labels", {})]


def held(rig):
    return sorted(pod["spec"]["nodeName"] for pod in spares(rig) if "nodeName" in pod["spec"])


def racks(*sizes):
    rig = Rig(nodes=0)
    for name, size in zip("abc", sizes, strict=False):
        rig.add_rack(name, size)
    return rig


def never_free(rig, node):
    """Fails if a Pending pod of another controller could ever bind there."""

    def check(pods):
        there = (pod["spec"].get("nodeName") or nominated(pod) for pod in pods + rig.placeholders())
        pinned = (pod for pod in pods if node in str(pod["spec"].get("affinity")))
        assert node in there or any(pinned)

    rig.on_pod_event = check


def test_spares_are_whole_nodes_in_the_required_domain_that_nothing_selects():
    rig = racks(9, 4)
    rig.put(run(4, gpus=2, spares=2, template=packed("nvlink")))
    rig.converge()
    own = set(homes(rig.pods("s-")).values())
    assert (len(own), len(set(held(rig)) - own)) == (2, 2)
    assert {node[0] for node in (*own, *held(rig))} == {"b"}
    assert rig.status("PodGang", "s-0")["spares"] == held(rig)
    for pod in spares(rig):
        assert pod["metadata"]["labels"] == {SPARE: "s-0"}
        assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "4000m"}
    writes = rig.writes
    rig.restart()
    rig.wait(86_400)
    assert (rig.writes, rig.status("PodCliqueSet", "s")["pods"]) == (writes, 4)


@pytest.mark.parametrize("gpus", [4, 2])
@pytest.mark.parametrize("policy", ["RestartGang", "ReplacePod"])
@pytest.mark.parametrize("how", ["nodeLostAfter", "evicted"])
@pytest.mark.parametrize("has_quota", [False, True])
def test_on_a_full_cluster_a_gang_is_whole_again_on_its_spare(gpus, policy, how, has_quota):
    settings = {"nodeLostAfter": "10s"} if how == "nodeLostAfter" else {}
    rig = up(run(12 // gpus, gpus=gpus, spares=1, onMemberLoss=policy, **settings), nodes=4)
    (spare,), dead = held(rig), node_of(rig, "s-0-w-0")
    rig.put(gang("waiting", 1, pod={"tolerations": []}))
    rig.settle()
    if has_quota:  # The pods on the dead node go on counting.
        rig.limit_pods(len(rig.all("Pod")) + 4 // gpus - 1)
    never_free(rig, spare)
    set_ready(rig, dead)
    rig.wait(10)
    for pod in rig.pods("s-") if how == "evicted" else ():
        rig.set_pod(pod, terminating=pod["spec"]["nodeName"] == dead)
    converge(rig, dead)
    assert (progress(rig)[1:], node_of(rig, "s-0-w-0")) == ((0, "Running"), spare)
    assert (rig.released("waiting"), rig.placeholders()) == ([], [])
    assert rig.status("PodGang", "s-0")["reason"] == "WaitingForSpares"
    if not has_quota:
        rig.add_rack("more", 1)
        converge(rig, dead)
        assert (held(rig), rig.released("waiting")) == (["more-node-0"], [])


def test_an_operator_that_restarts_after_every_write_still_uses_the_spare():
    rig = up(run(spares=1, nodeLostAfter="10s"), nodes=4)
    (spare,), dead = held(rig), node_of(rig, "s-0-w-0")
    never_free(rig, spare)
    set_ready(rig, dead)
    rig.advance(10)
    for _ in range(30):
        rig.step("s", limit=1)
        rig.restart()
    converge(rig, dead)
    assert (progress(rig), node_of(rig, "s-0-w-0")) == ((2, 0, "Running"), spare)


def test_spares_never_hold_up_the_first_start():
    members, groups = [clique("w", 2, pod=pod_spec(4))], [group("g", ["w"], 3)]
    rig = up(clique_set("s", *members, groups=groups, recovery={"spares": 1}), nodes=5)
    assert spares(rig) == []
    rig.add_rack("more", 1)
    rig.converge()
    assert (rig.condition("Ready")["status"], held(rig)) == ("True", [])
    assert "0 of its 1 spares" in rig.status("PodGang", "s-0")["message"]


def test_a_crash_costs_the_spare_only_when_it_happens_on_that_node_again():
    rig = up(run(spares=1), nodes=4)
    (spare,), sick = held(rig), node_of(rig, "s-0-w-1")
    for expected in sick, spare:
        exit_with(rig, "s-0-w-1", 1, ago=2)
        rig.converge()
        rig.wait(10)
        rig.converge()
        assert node_of(rig, "s-0-w-1") == expected


def test_a_launcher_does_not_use_up_a_spare_with_gpus():
    members = clique("w", 2, pod=pod_spec(4)), clique("launcher")
    rig = up(clique_set("s", *members, recovery={"spares": 1}), nodes=5)
    before = uids(spares(rig))
    rig.set_pod(rig.pod("s-0-launcher-0"), phase="Failed")
    rig.remove("Pod", next(p for p in rig.all("Pod") if p not in rig.pods())["metadata"]["name"])
    rig.restart()
    rig.converge()
    assert (uids(spares(rig)), progress(rig)[2]) == (before, "Running")


@pytest.mark.parametrize("fate", ["node dies", "tainted", "rejected", "deleted"])
def test_a_spare_that_is_lost_is_taken_again(fate):
    rig = up(run(spares=1), nodes=5)
    (pod,), (node,), own = spares(rig), held(rig), uids(rig.pods("s-"))
    if fate == "node dies":
        set_ready(rig, node)
    elif fate == "tainted":
        taints = [{"key": "gpu-unhealthy", "effect": "NoSchedule"}]
        rig.edit("Node", node, lambda body: body["spec"].update(taints=taints))
    else:
        rig.set_pod(
            pod, phase="Failed" if fate == "rejected" else None, terminating=fate == "deleted"
        )
    rig.converge()
    assert (len(held(rig)), uids(rig.pods("s-"))) == (1, own)
    assert fate == "deleted" or held(rig) != [node]


def test_a_higher_priority_takes_the_spare_before_any_rank():
    rig = up(run(spares=1), nodes=4)
    own = uids(rig.pods("s-"))
    rig.put(gang("urgent", 1, priority=10))
    rig.converge()
    assert (len(rig.released("urgent")), held(rig), uids(rig.pods("s-"))) == (1, [], own)


@pytest.mark.parametrize("end", ["lowered", "suspended", "succeeded", "grown"])
def test_spares_are_given_back(end):
    rig = up(run(spares=1), nodes=4)
    manifest = run(4, spares=1) if end == "grown" else run(spares=int(end != "lowered"))
    manifest["spec"]["suspend"] = end == "suspended"
    rig.put(manifest)
    for rank in range(3 if end == "succeeded" else 0):
        exit_with(rig, f"s-0-w-{rank}", 0)
    rig.converge()
    assert held(rig) == []
    assert end != "grown" or len(rig.released("s-")) == 4


def test_where_gangop_does_not_choose_nodes_it_says_so():
    manifest = run(spares=1)
    manifest["spec"]["admission"] = "Optimistic"
    rig = up(manifest)
    assert (spares(rig), rig.status("PodGang", "s-0")["reason"]) == ([], "WaitingForSpares")


def test_a_spare_stands_in_for_a_node_of_its_own_segment():
    rig, manifest = racks(2, 3), run(4, spares=1, nodeLostAfter="1s")
    rule = {"segments": {"size": 2, "pack": "nvlink"}}
    manifest["spec"]["template"]["cliques"][0]["topologyConstraint"] = rule
    rig.put(manifest)
    rig.converge()
    before, (spare,) = homes(rig.pods("s-")), held(rig)
    lost = next(name for name, node in before.items() if node.startswith("b-"))
    set_ready(rig, before[lost])
    rig.wait(1)
    converge(rig, before[lost])
    assert homes(rig.pods("s-")) == before | {lost: spare}


def test_a_spare_keeps_its_dra_devices_from_the_queue_until_the_successor_has_them():
    def asking(name, pods, **recovery):
        return clique_set(name, clique("w", pods, pod=pod_spec(claims=["gpus"])), recovery=recovery)

    rig = Rig(nodes=3)
    gpus = (gpu_slice(f"rack-node-{k}", ["80Gi"] * 4) for k in range(3))
    for body in device_class(), claim_template("gpus", 4), *gpus:
        rig.put(body)
    rig.put(asking("s", 2, spares=1, nodeLostAfter="1s", onMemberLoss="RestartGang"))
    rig.converge()
    rig.put(asking("waiting", 1))
    (spare,), dead = held(rig), node_of(rig, "s-0-w-0")
    set_ready(rig, dead)
    rig.wait(1)
    converge(rig, dead)
    assert (node_of(rig, "s-0-w-0"), rig.released("waiting")) == (spare, [])


def test_a_drain_moves_a_rank_to_the_spare():
    drains = {"disruptionBudget": {"onDrain": "MoveGang"}}
    rig = up(gang("s", 3, recovery={"spares": 1}, spec=drains), nodes=4)
    (spare,) = held(rig)
    never_free(rig, spare)
    rig.cordon(node_of(rig, "s-0-w-0"))
    rig.converge()
    assert node_of(rig, "s-0-w-0") == spare


def test_a_surge_takes_the_spare_and_gives_it_back():
    settings = {"update": {"maxUnavailable": 0, "maxSurge": 1}, "recovery": {"spares": 1}}
    rig = up(plain("1", 3, 3, **settings), nodes=4)
    rig.put(plain("3", 3, 3, **settings))
    rig.converge()
    assert (ready(rig, "s-"), len(held(rig))) == ("333", 1)


@pytest.mark.parametrize(("nodes", "pods", "kept"), [(4, 4, 0), (3, 2, 1)])
def test_a_scale_out_takes_spares_only_if_it_then_fits(nodes, pods, kept):
    rig = up(grouped("1", 1, recovery={"spares": 2}), nodes=nodes)
    rig.scale("PodCliqueScalingGroup", "s-0-g", 2)
    rig.converge()
    assert (len(rig.released("s-")), len(held(rig))) == (pods, kept)


def test_a_scale_out_takes_the_quota_of_spares():
    rig = up(grouped("1", 1, recovery={"spares": 1}))
    rig.limit_pods(4)
    rig.scale("PodCliqueScalingGroup", "s-0-g", 2)
    for _ in range(2):
        rig.converge()
        rig.wait(60)
    assert (len(rig.released("s-")), spares(rig)) == (4, [])


def test_an_orphaned_spare_is_adopted():
    rig = up(manifest := gang("s", 3, recovery={"spares": 1}))
    before = uids(spares(rig))
    for key in [key for key, body in rig.objects.items() if "ownerReferences" in body["metadata"]]:
        set_owners(rig, *key, [])
    rig.remove("PodCliqueSet", "s")
    rig.put(manifest)
    rig.converge()
    assert uids(spares(rig)) == before


def test_a_frozen_set_gives_up_its_spares_when_it_is_suspended():
    rig = up(gang("s", 3, recovery={"spares": 1}))
    for key in [key for key in rig.objects if key[0] == "ControllerRevision"]:
        rig.remove(*key)
    rig.put(gang("s", 3, pod={"hostname": "typo"}, spec={"suspend": True}))
    rig.converge()
    assert rig.pods() == []
