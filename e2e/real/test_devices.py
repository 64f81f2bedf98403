"""The node plugin before a real kubelet, and the barrier that waits for devices."""

import contextlib

import yaml

from e2e.cluster import until
from e2e.conftest import ROOT
from e2e.real.view import state
from e2e.real.workloads import GANGOP_IMAGE, shell
from gangop.sandbox import device_knobs
from gangop.sandbox.world import timestamp
from tests.builders import claim_template, clique, clique_set, homes

NIC = "nic.e2e.gangop.io"
# The kubelet asks each device's driver. gangop's own plugin stands in for the NIC's.
AS_NIC_DRIVER = f"""
from gangop.api import names
names.VIRTUAL_DRIVER = "{NIC}"
from gangop.cli.main import main
main(["node-plugin"])
"""


@contextlib.contextmanager
def node_plugin(cluster, nodes, **container):
    """The example's DaemonSet, on those nodes."""
    daemons = yaml.safe_load((ROOT / "examples/devices/node-plugin.yaml").read_text())
    daemons["metadata"]["namespace"] = cluster.namespace
    spec = daemons["spec"]["template"]["spec"]
    spec["containers"][0] |= {"image": GANGOP_IMAGE} | container
    term = {"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [term]}]}
    spec["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    cluster.must("create", "-f", "-", body=daemons)
    try:
        yield
    finally:
        cluster.must("delete", "daemonset", "--all")


def test_pods_that_bind_together_start_and_end_through_the_node_plugin(cluster):
    nodes = cluster.nodes[:2]
    cluster.offer(*nodes)
    workers = clique("w", 2, pod=cluster.in_slot(shell()))
    cluster.create(clique_set("s", workers, deviceReadiness={"bindTogether": True}))
    until(lambda: len(cluster.bound()) == 2, "the scheduler")
    (refusal, *_) = cluster.wait_event(
        cluster.pod("s-0-w-0")["metadata"]["name"], "FailedPrepareDynamicResources"
    )
    assert "gang.gangop.io" in refusal["message"]
    with node_plugin(cluster, nodes):
        cluster.must("rollout", "status", "daemonset/gangop-node-plugin", "--timeout=2m")
        until(lambda: all(state(cluster.nudge(pod), "running") for pod in cluster.pods()))
        assert len(cluster.wait_ready("s", 2)) == len(cluster.ever(bool))
        # The kubelet lets go of a pod only once the plugin has unprepared its claim.
        cluster.delete("PodCliqueSet", "s")
        until(lambda: not cluster.list("Pod", "gangop.io/podcliqueset"), "the pods to go")


def publish_nics(cluster, nodes):
    cluster.create(device_knobs.device_class(NIC, f"device.driver == '{NIC}'"))
    for node in nodes:
        pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": NIC, "nodeName": node, "pool": pool, "devices": [{"name": "nic-0"}]}
        head = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice"}
        cluster.create(head | {"metadata": {"name": f"{node}-e2e-nic"}, "spec": spec})
    template = claim_template("nic")
    template["spec"]["spec"]["devices"]["requests"][0] = {
        "name": "link",
        "exactly": {"deviceClassName": NIC},
    }
    cluster.create(template)


def bring_up(cluster, pod):
    name = pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"]
    met = {"type": "NetworkReady", "status": "True", "reason": "Up", "message": ""}
    device = {"driver": NIC, "pool": pod["spec"]["nodeName"], "device": "nic-0"}
    device["conditions"] = [met | {"lastTransitionTime": timestamp()}]
    cluster.patch("ResourceClaim", name, {"status": {"devices": [device]}}, "status")


def test_the_device_barrier_holds_every_member_until_the_last_nic_is_up(cluster):
    nodes = cluster.nodes[1:]
    with node_plugin(cluster, nodes, command=["python", "-c", AS_NIC_DRIVER]):
        for node in nodes:

            def listens(node=node):
                pods = (pod for pod in cluster.list("Pod") if pod["spec"].get("nodeName") == node)
                script = f"ls /var/lib/kubelet/plugins_registry | grep {NIC} || true"
                return any(
                    state(pod, "running", "plugin") and cluster.execute(pod, script, "plugin")
                    for pod in pods
                )

            until(listens, f"the NIC's driver on {node}")
        publish_nics(cluster, nodes)
        workers = clique("w", 2, pod=shell(claims=["nic"]))
        cluster.create(clique_set("s", workers, deviceReadiness={"waitFor": ["NetworkReady"]}))
        first, last = (cluster.wait_running(f"s-0-w-{k}", "gangop-devices") for k in range(2))
        bring_up(cluster, first)
        cluster.wait_reason(
            "s", "WaitingForDevices", f"nic-0 of the pod {last['metadata']['name']}"
        )
        assert cluster.execute(first, "cat /gangop/released", "gangop-devices") == "false"
        assert not cluster.ever(lambda pod: state(pod, "terminated", "gangop-devices"))
        bring_up(cluster, last)
        assert sorted(homes(cluster.wait_ready("s", 2)).values()) == nodes
        cluster.delete("PodCliqueSet", "s")
        until(lambda: not cluster.list("Pod", "gangop.io/podcliqueset"), "the pods to go")
