"""The barriers around binding, on a virtual clock."""

import pytest

from gangop.sandbox import nvidia_objects
from tests.builders import (
    clique,
    clique_set,
    environment,
    group,
    hostnames,
    pin,
    uids,
    versioned,
)
from tests.planning.devices.test_device_placement import ALIGNED, DEVICES, equipped

OURS, THEIRS, FAILED = "gangop.io/gang-ready", "dra.net/Configured", "dra.net/ConfigurationFailed"
CONDITIONS = {
    "bindingConditions": [THEIRS, OURS],
    "bindingFailureConditions": [FAILED],
    "request": "nic-0",
}


def rig_with(manifest, rdma="gang"):
    rig = equipped(*[{"gpu_roots": "0", "nic_roots": "0", "rdma": rdma}] * 6)
    rig.put(manifest)
    rig.settle()
    return rig


def reserve(rig, prefix, **fields):
    names = [
        rig.allocate(
            pod, "gangop-devices", ("dra.net", f"{pin(pod)}-nic", "nic-0"), **(fields or CONDITIONS)
        )
        for pod in rig.released(prefix)
    ]
    rig.settle()
    return names


def opened(rig):
    devices = [d for claim in rig.all("ResourceClaim") for d in claim["status"].get("devices", ())]
    met = [c["type"] for each in devices for c in each["conditions"] if c["status"] == "True"]
    return met.count(OURS)


def test_a_member_with_no_nic_keeps_its_gate_until_all_nics_are_configured():
    rig = rig_with(clique_set("s", clique("w", 4, devices=DEVICES), clique("cpu")))
    *early, late = reserve(rig, "s-0-w")
    for claim in early:
        rig.report(claim, THEIRS)
    rig.restart()
    rig.wait(479)
    assert (rig.released("s-0-cpu"), opened(rig), rig.gang("s-0")["spec"]["attempt"]) == ([], 0, 1)
    assert (
        f"{THEIRS} on the device dra.net/nic-0 of the pod s-0-w-"
        in rig.status("PodGang", "s-0")["message"]
    )
    rig.report(late, THEIRS)
    rig.settle()
    assert (len(rig.released()), opened(rig)) == (5, 0)
    rig.bind("s-0-cpu")
    rig.settle()
    assert opened(rig) == 4


def test_the_deadline_frees_every_device_and_costs_a_restart():
    rig = rig_with(clique_set("s", clique("w", 2, devices=DEVICES)))
    first, (good, _) = rig.released(), reserve(rig, "s-0-w")
    rig.report(good, THEIRS)
    rig.wait(480)
    spec = rig.gang("s-0")["spec"]
    assert (spec["restarts"], spec["lastFailure"]["avoid"]) == (1, [pin(first[1])])
    assert not uids(first) & uids(rig.all("Pod"))


def test_a_member_that_finds_no_node_is_the_schedulers_timeout_and_not_the_devices():
    rig = rig_with(clique_set("s", clique("w", 2, devices=DEVICES)))
    rig.report(reserve(rig, "s-0-w-0")[0], THEIRS)
    rig.wait(300)
    assert rig.gang("s-0")["spec"]["setback"]["reason"] == "SchedulingTimeout"


def test_a_replacement_passes_at_once_and_fails_alone():
    rig = rig_with(clique_set("s", clique("w", 3, devices=DEVICES)))
    rig.converge()
    rig.lose("s-0-w-1")
    others, (claim,) = uids(rig.pods()) - uids(rig.pods("s-0-w-1")), reserve(rig, "s-0-w-1")
    assert opened(rig) == 1
    rig.report(claim, FAILED)
    rig.settle()
    assert rig.status("PodGang", "s-0")["reason"] == "DeviceBindingFailed"
    assert uids(rig.released()) == others


def test_the_barrier_spans_a_gang_and_not_its_quorum():
    member = clique("w", 2, devices=DEVICES)
    rig = rig_with(clique_set("s", member, groups=[group("g", ["w"], 2)], computeDomain={}))
    rig.put(nvidia_objects.claim_template(rig.all("ComputeDomain")[0]))
    rig.put(nvidia_objects.channel_class())
    for node in rig.all("Node"):
        rig.put(nvidia_objects.resource_slice(node))
    rig.settle()

    def configure(prefix):
        for pod in rig.released(prefix):
            rig.allocate(pod, "mnnvl-claim", (nvidia_objects.DRIVER, pin(pod), "channel-0"))
        return reserve(rig, prefix)

    for claim in configure("s-0-g-0"):
        rig.report(claim, THEIRS)
    rig.settle()
    assert (opened(rig), rig.released("s-0-g-1")) == (2, [])
    rig.bind("s-0-g-0")
    rig.settle()
    configure("s-0-g-1")
    rig.wait(400)
    assert rig.gang("s-0")["spec"]["attempt"] == 1, "the base waits for its quorum's devices"


def barred(rig, annotation):
    return hostnames(
        p for p in rig.pods() if p["metadata"]["annotations"].get(annotation) == "false"
    )


def end_preflight(rig, hostname, code, message=""):
    ended = {
        "name": "gangop-preflight",
        "state": {"terminated": {"exitCode": code, "message": message}},
    }
    rig.edit(
        "Pod",
        rig.pod(hostname)["metadata"]["name"],
        lambda b: b["status"].update(initContainerStatuses=[ended]),
    )
    rig.settle()


def test_no_member_starts_before_all_nics_are_up_and_all_preflights_have_passed():
    readiness = {"waitFor": ["NetworkReady"]}
    members = clique("w", 3, 2, devices=DEVICES), clique("cpu")
    rig = rig_with(
        clique_set("s", *members, deviceReadiness=readiness, preflight={"image": "x"}), "plain"
    )
    founders = ["s-0-cpu-0", "s-0-w-0", "s-0-w-1"]
    claims = reserve(rig, "s-0-w", request="nic-0")
    assert len(claims) == 2
    rig.schedule()
    for claim in claims:
        assert barred(rig, "gangop.io/devices-ready") == founders
        rig.report(claim, "NetworkReady")
        rig.settle()
    assert not barred(rig, "gangop.io/devices-ready")
    for hostname in founders:
        assert barred(rig, "gangop.io/released") == founders
        assert rig.status("PodGang", "s-0")["reason"] == "WaitingForPreflight"
        end_preflight(rig, hostname, 0)
    assert not barred(rig, "gangop.io/released")
    test = rig.pod("s-0-cpu-0")["spec"]["initContainers"][1]
    env = environment({"spec": {"containers": [test]}})
    assert (
        env["GANGOP_PEERS"].split(",")[int(env["GANGOP_PEER_INDEX"])]
        == "s-0-cpu-0.s-0.team.svc.cluster.local"
    )


@pytest.mark.parametrize(
    ("words", "culprit"), [("", "s-0-w-0"), ("no route to s-0-w-2.s-0.team", "s-0-w-2")]
)
def test_a_failed_preflight_restarts_away_from_the_node_that_it_blames(words, culprit):
    recovery = {"maxRestarts": 1}
    rig = rig_with(
        clique_set(
            "s", clique("w", 3, devices=DEVICES), preflight={"image": "x"}, recovery=recovery
        ),
        "plain",
    )
    rig.schedule()
    bad = pin(rig.pod(culprit))
    end_preflight(rig, "s-0-w-0", 1, words)
    rig.reap()
    rig.wait(5)
    rig.schedule()
    assert len(rig.released()) == 3 and bad not in map(pin, rig.released())
    end_preflight(rig, "s-0-w-0", 1)
    assert rig.gang("s-0")["status"]["phase"] == "Failed"


def inits(pod):
    return [each["name"] for each in pod["spec"].get("initContainers", ())]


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
