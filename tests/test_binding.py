"""The barriers around binding, on a virtual clock, and the node plugin."""

import signal
import subprocess
import sys

import grpc
import pytest

from gangop.sandbox import nvidia_objects
from tests.manifests import clique, clique_set, environment, group, hostnames, pin, uids
from tests.test_device_placement import equipped

OURS, THEIRS, FAILED = "gangop.io/gang-ready", "dra.net/Configured", "dra.net/ConfigurationFailed"
DEVICES = {"gpu": {}, "nic": {}}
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


def test_the_node_plugin_answers_the_kubelets_calls(tmp_path_factory):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    registry = tmp_path_factory.mktemp("r")
    socket = registry / "gang.gangop.io.sock"
    command = [sys.executable, "-m", "gangop", "node-plugin", "--registry", registry]
    with subprocess.Popen(command) as plugin, grpc.insecure_channel(f"unix:{socket}") as channel:
        try:
            info = channel.unary_unary("/pluginregistration.Registration/GetInfo")(
                b"", wait_for_ready=True, timeout=60
            )
            assert info.startswith(field(1, b"DRAPlugin") + field(2, b"gang.gangop.io"))
            assert info.endswith(str(socket).encode() + field(4, b"v1.DRAPlugin"))
            claim = field(1, field(1, b"team") + field(2, b"uid-1") + field(3, b"claim"))
            for method in ("NodePrepareResources", "NodeUnprepareResources"):
                answer = channel.unary_unary(f"/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/{method}")(
                    claim
                )
                assert answer == field(1, field(1, b"uid-1") + field(2, b""))
        finally:
            plugin.send_signal(signal.SIGTERM)
    assert (plugin.returncode, socket.exists()) == (0, False)
