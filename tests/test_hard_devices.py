"""Where devices meet edits, losses, rollouts and other sets."""

from tests.manifests import (
    clique,
    clique_set,
    environment,
    gang,
    group,
    pin,
    pod_spec,
    uids,
    versioned,
)
from tests.rig import Rig
from tests.test_binding import DEVICES, FAILED, THEIRS, barred, end_preflight, reserve, rig_with
from tests.test_device_placement import equipped, from_a_pool, pool
from tests.test_managed_domains import drive

ALIGNED, CROSSED = {"gpu_roots": "0", "nic_roots": "0"}, {"gpu_roots": "0", "nic_roots": "1"}
PREFERRED = {"gpu": {}, "nic": {"alignment": "Preferred"}}


def inits(pod):
    return [each["name"] for each in pod["spec"].get("initContainers", ())]


def on_demand(name):
    manifest = from_a_pool(name, 2)
    manifest["spec"]["admission"] = "OnDemand"
    return manifest


def test_waitfor_lets_a_gang_with_gpus_and_no_nic_start():
    members = clique("w", 2, devices=DEVICES), clique("e", devices={"gpu": {}})
    rig = rig_with(
        clique_set(
            "s",
            *members,
            groups=[group("g", ["e"], 2)],
            deviceReadiness={"waitFor": ["NetworkReady"]},
        ),
        "plain",
    )
    for claim in reserve(rig, "s-0-w", request="nic-0"):
        rig.report(claim, "NetworkReady")
    rig.schedule()
    for pod in rig.released("s-0-g"):
        rig.allocate(
            pod, "gangop-devices", ("gpu.nvidia.com", f"{pin(pod)}-gpu", "gpu-0"), request="gpu-0"
        )
    rig.settle()
    assert not barred(rig, "gangop.io/devices-ready"), rig.status("PodGang", "s-0-g-1")["message"]


def test_a_gang_with_a_foreign_gate_does_not_keep_the_turn_for_ever():
    rig = equipped({})
    first = on_demand("s")
    first["spec"]["template"]["cliques"][0]["spec"]["podSpec"]["schedulingGates"] = [
        {"name": "x.io/y"}
    ]
    for manifest in first, on_demand("t"):
        rig.put(manifest)
        rig.settle()
    seen = []
    rig.after_write = lambda: seen.extend(rig.released("t-"))
    rig.wait(86400)
    assert seen, rig.status("PodGang", "t-0")["message"]


def test_switching_a_waiting_set_to_on_demand_gives_its_pods_the_barrier():
    rig = equipped({})
    rig.put(from_a_pool("s", 2))
    rig.settle()
    assert not rig.released()
    rig.put(on_demand("s"))
    rig.settle()
    assert [len(pod["spec"]["resourceClaims"]) for pod in rig.released()] == [2, 2]


def test_a_member_lost_before_the_preflight_does_not_skip_it():
    rig = rig_with(
        clique_set("s", clique("w", 3, devices=DEVICES), preflight={"image": "x"}), "plain"
    )
    rig.schedule()
    rig.lose("s-0-w-1")
    rig.reap()
    rig.wait(10)
    rig.schedule()
    assert ["gangop-preflight" in inits(pod) for pod in rig.pods()] == [True] * 3


def test_members_lost_one_by_one_all_run_the_preflight_or_none():
    rig = rig_with(
        clique_set("s", clique("w", 2, devices=DEVICES), preflight={"image": "x"}), "plain"
    )
    rig.schedule()
    for name in "s-0-w-0", "s-0-w-1":
        end_preflight(rig, name, 0)
    rig.converge()
    nodes = [f"n{k}" for k in range(6)]
    rig.cordon(*nodes)
    rig.lose("s-0-w-0")
    rig.lose("s-0-w-1")
    rig.cordon(*nodes, cordoned=False)
    rig.schedule()
    assert len({"gangop-preflight" in inits(pod) for pod in rig.released()}) == 1


def test_gated_members_agree_on_their_peers_after_a_scale():
    rig = rig_with(
        clique_set(
            "s",
            clique("a", 0),
            clique("w", 2, devices=DEVICES),
            groups=[group("g", ["w"])],
            preflight={"image": "x"},
            replicas=0,
        ),
        "plain",
    )
    nodes = [f"n{k}" for k in range(6)]
    rig.cordon(*nodes)
    rig.scale("PodCliqueSet", "s", 1)
    rig.settle()
    rig.scale("PodClique", "s-0-a", 1)
    rig.settle()
    rig.cordon(*nodes, cordoned=False)
    rig.schedule()
    peers = {
        environment({"spec": {"containers": [p["spec"]["initContainers"][1]]}})["GANGOP_PEERS"]
        for p in rig.released()
    }
    assert len(peers) == 1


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


def test_no_member_binds_while_a_peer_without_our_condition_is_unconfigured():
    rig = equipped(ALIGNED | {"rdma": "gang"}, ALIGNED | {"rdma": "conditions"})
    rig.put(clique_set("s", clique("w", 2, devices=DEVICES), clique("cpu")))
    rig.settle()
    (claim,) = reserve(rig, "s-0-w")
    rig.report(claim, THEIRS)
    rig.settle()
    assert not rig.released("s-0-cpu"), "the second NIC has not even been allocated"


def test_a_replacement_does_not_inherit_the_deadline_of_another_pod():
    rig = rig_with(clique_set("s", clique("w", 3, devices=DEVICES)))
    rig.converge()
    rig.lose("s-0-w-0")
    reserve(rig, "s-0-w-0")
    rig.wait(475)
    rig.lose("s-0-w-1")
    reserve(rig, "s-0-w-1")
    young = uids(rig.pods("s-0-w-1"))
    rig.wait(10)
    assert uids(rig.pods("s-0-w-1")) == young


def two_in_line():
    rig = equipped({})
    for name in "st":
        rig.put(on_demand(name))
        rig.settle()
    return rig


def test_a_set_that_became_invalid_does_not_keep_the_turn_for_ever():
    rig = two_in_line()
    rig.edit(
        "PodCliqueSet",
        "s",
        lambda b: b["spec"]["template"]["cliques"][0]["devices"].update(containers=["typo"]),
    )
    rig.settle()
    assert rig.condition("Accepted")["status"] == "False"
    seen = []
    rig.after_write = lambda: seen.extend(rig.released("t-"))
    rig.wait(86400)
    assert seen, rig.status("PodGang", "t-0")["message"]


def test_a_dry_run_does_not_give_the_turn_away():
    rig = two_in_line()
    edited = on_demand("s")
    edited["spec"]["updateStrategy"] = {"type": "OnDelete"}
    edited["spec"]["template"]["cliques"][0]["spec"]["podSpec"]["dnsPolicy"] = "Default"
    rig.put(edited)
    rig.settle()
    assert rig.released("s-")
    assert not rig.released("t-")


def test_a_bad_revision_whose_devices_fail_spares_the_pods_beside_it():
    def manifest(version):
        members = (
            clique("front", 2),
            clique("w", 2, devices=DEVICES, pod=versioned(version, gpus=0)),
        )
        return clique_set("s", *members, groups=[group("g", ["w"])], recovery={"maxRestarts": 0})

    rig = rig_with(manifest("1"))
    rig.converge()
    front = uids(rig.pods("s-0-front"))
    rig.put(manifest("2"))
    rig.settle()
    rig.reap()
    rig.report(reserve(rig, "s-0-g")[0], FAILED)
    rig.settle()
    assert uids(rig.pods("s-0-front")) == front, rig.status("PodGang", "s-0")["phase"]


def test_a_scheduler_error_is_quoted():
    rig = rig_with(clique_set("s", clique("w", devices=DEVICES)))
    words = 'running "DynamicResources" filter plugin: selector #0: CEL runtime error: no such key'
    error = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "SchedulerError",
        "message": words,
    }
    rig.edit(
        "Pod", rig.pods()[0]["metadata"]["name"], lambda b: b["status"].update(conditions=[error])
    )
    rig.settle()
    assert "no such key" in rig.status("PodGang", "s-0")["message"]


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


def test_on_demand_surplus_waits_for_the_gang_whose_turn_it_is():
    rig = equipped({})
    first = on_demand("s")
    first["spec"]["template"]["cliques"][0]["spec"].update(replicas=6, minAvailable=2)
    for manifest in first, on_demand("t"):
        rig.put(manifest)
        rig.settle()
    rig.bind("s-")
    rig.settle()
    assert (len(rig.released("s-")), len(rig.released("t-"))) == (2, 2)
    rig.bind("t-")
    rig.settle()
    assert len(rig.released("s-")) == 6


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


def test_a_pod_whose_claims_are_never_listed_together_is_made_again():
    rig = equipped()
    rig.put(on_demand("s"))
    rig.settle()
    stuck = rig.pod("s-0-a-0")["metadata"]
    rig.edit("Pod", stuck["name"], lambda pod: pod["status"]["resourceClaimStatuses"].pop())
    other = uids([rig.pod("s-0-a-1")])
    rig.wait(11)
    assert rig.pod("s-0-a-0")["metadata"]["uid"] != stuck["uid"]
    assert other < uids(rig.pods())
