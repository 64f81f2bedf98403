"""The barriers before and after binding, on the real scheduler."""

import pytest

from e2e.cluster import Cluster, until
from e2e.conftest import Operator
from e2e.devices import CROSSED, ever_bound, example, install_classes, with_condition
from gangop.cli.sandbox import prepare
from gangop.kube.client import Client
from gangop.kube.credentials import Credentials
from gangop.sandbox import lifecycle
from tests.builders import claim_template, clique, clique_set, homes, is_barred, plain_pod

CONFIGURED, GANG_READY = "dra.net/Configured", "gangop.io/gang-ready"
FAULT = "sandbox.gangop.io/nic-fault"
DEVICES = {"gpu": {"count": 4}, "nic": {}}


def with_nics(pods, minimum=None, **fields):
    return clique_set("s", clique("w", pods, minimum, devices=DEVICES), clique("no-nic"), **fields)


@pytest.mark.parametrize(("rdma", "virtual"), [("gang", False), ("conditions", True)])
def test_with_one_nic_unconfigured_no_pod_is_bound(cluster, operator, rdma, virtual):
    install_classes(cluster)
    cluster.add_rack(3, rdma=rdma, **CROSSED)
    (late,) = cluster.add_rack(1, "late", rdma=rdma, nic_fault="hang", **CROSSED)
    cluster.create(with_nics(4, deviceReadiness={"bindTogether": virtual}, schedulingTimeout="4s"))
    status = cluster.wait_reason(
        "s", "WaitingForDevices", f"{CONFIGURED} on the device dra.net/nic-"
    )
    until(lambda: len(with_condition(cluster, CONFIGURED)) == 4)

    # A pod that is not ours passes at once. That takes one round of the scheduler's polling.
    cluster.add_rack(1, "other", rdma="gang", **CROSSED | {"gpu_roots": ""}, labels={"other": "x"})
    template = claim_template("nic")
    template["spec"]["spec"]["devices"]["requests"][0]["exactly"]["deviceClassName"] = "dra.net"
    cluster.create(template)
    cluster.create(plain_pod("bystander", claims=["nic"], nodeSelector={"other": "x"}))
    until(lambda: cluster.get("Pod", "bystander")["spec"].get("nodeName"))
    assert (ever_bound(cluster), len(with_condition(cluster, GANG_READY))) == ([], 1), status

    cluster.annotate("Node", late, {FAULT: None})
    cluster.wait_ready("s", 5)
    assert cluster.get("PodGang", "s-0")["spec"]["attempt"] == 1, "the schedulingTimeout pauses"
    for claim in with_condition(cluster, GANG_READY):
        (ours,) = (
            each for each in claim["metadata"]["managedFields"] if each["manager"] == "gangop"
        )
        assert CONFIGURED not in str(ours) and GANG_READY in str(ours)


@pytest.mark.parametrize("fault", ["fail", "hang"])
def test_a_device_that_fails_frees_them_all_and_the_gang_goes_elsewhere(cluster, operator, fault):
    install_classes(cluster)
    (bad,) = cluster.add_rack(1, "a", rdma="gang", nic_fault=fault, **CROSSED)
    cluster.add_rack(1, "b", rdma="gang", **CROSSED)
    cluster.create(with_nics(2, deviceReadiness={"timeout": "3s" if fault == "hang" else "8m"}))
    cluster.wait_reason(
        "s", "DeviceBindingFailed", "ConfigurationFailed" if fault == "fail" else "3s"
    )
    cluster.update(with_nics(2, deviceReadiness={"timeout": "8m"}))
    cluster.add_rack(1, "c", rdma="gang", **CROSSED)
    assert bad not in homes(cluster.wait_ready("s", 3)).values()
    assert {pod["metadata"]["labels"]["gangop.io/attempt"] for pod in ever_bound(cluster)} == {"2"}
    assert len(cluster.list("ResourceClaim")) == 2


def test_devices_then_preflight_then_start_order_in_a_blocking_domain(cluster, operator):
    def finished(pod):
        statuses = pod["status"].get("initContainerStatuses", ())
        return {
            each["name"]
            for each in statuses
            if each["state"].get("terminated", {}).get("exitCode") == 0
        }

    install_classes(cluster)
    nodes = cluster.add_rack(6, rdma="plain", **CROSSED)
    cluster.annotate("Node", nodes[1], {FAULT: "hang", "sandbox.gangop.io/preflight": "fail"})
    cluster.create(example("rdma"))
    cluster.wait_reason(
        "rdma", "WaitingForDevices", "once NetworkReady is true on the device dra.net"
    )
    assert len(cluster.bound()) == 5 and not cluster.ever(finished)
    cluster.annotate("Node", nodes[1], {FAULT: None})
    cluster.wait_reason("rdma", "PreflightFailed", "simulated failure")
    pods = cluster.wait_ready("rdma", 5)
    assert nodes[1] not in homes(pods).values()
    assert cluster.get("PodGang", "rdma-0")["spec"]["restarts"] == 1
    assert [each["name"] for each in pods[0]["spec"]["initContainers"]] == [
        "gangop-devices",
        "gangop-preflight",
        "gangop-wait",
    ]

    def in_order(seen):
        for pod in filter(lambda pod: not is_barred(pod), seen):
            assert pod["metadata"]["labels"]["gangop.io/attempt"] == "2"
            assert sum("gangop-preflight" in finished(each) for each in seen) == 5

    cluster.replay(in_order, 0)
    cluster.delete("Pod", cluster.pod("rdma-0-worker-0")["metadata"]["name"])
    until(lambda: (pod := cluster.pod("rdma-0-worker-0")) and "initContainers" not in pod["spec"])
    cluster.wait_ready("rdma", 5)


def test_without_the_feature_gate_only_the_set_that_needs_it_waits(loop, tmp_path):
    options = prepare(nodes_per_rack=1, start_seconds=0, feature_gates="")
    with lifecycle.temporary(tmp_path / "sandbox", options) as layout:
        client = loop.run(Client(Credentials(str(layout.kubeconfig))).__aenter__())
        cluster = Cluster(loop, client, [], "gateless")
        operator = Operator(layout.kubeconfig, tmp_path / "operator.log").start()
        try:
            cluster.create(clique_set("s", clique("a"), deviceReadiness={"bindTogether": True}))
            cluster.create(clique_set("t", clique("a")))
            cluster.wait_ready("t", 1)
            cluster.wait_reason("s", "FeatureUnavailable", "DRADeviceBindingConditions")
            assert not cluster.pods("s-")
        finally:
            operator.stop()
            cluster.close()
            loop.run(client.__aexit__())
