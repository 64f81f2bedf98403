"""Shares of a GPU, whose holder the real scheduler or the simulated slurm-bridge places."""

import json
import subprocess

import pytest
import yaml

from e2e.cluster import until
from e2e.conftest import GANGOP, ROOT
from e2e.devices import install_classes
from gangop.kube.client import ApiError
from gangop.sandbox import slurm
from tests.builders import clique, clique_set, environment, is_live, plain_pod, pod_spec, uids

PARTITION = "slurmjob.slinky.slurm.net/partition"
FLAGS = {
    "claim": [],
    "resource": ["--holder-resource=example.com/gpu"],
    "slurm": [f"--holder-scheduler-name={slurm.SCHEDULER}", f"--holder-annotation={PARTITION}=ml"],
}


def half(name, **share):
    pod = pod_spec(terminationGracePeriodSeconds=2)
    return clique_set(name, clique("a", pod=pod, gpuShare=share or {"fraction": 0.5}))


class Site:
    def __init__(self, cluster, operator, mode):
        self.cluster, self.under_slurm = cluster, mode == "slurm"
        install_classes(cluster)
        named = {"spec": {"extendedResourceName": "example.com/gpu"}}
        cluster.patch("DeviceClass", "gpu.nvidia.com", named)
        for _, body in slurm.admission() if self.under_slurm else ():
            cluster.create(body)
        self.node = self.add_node("a")
        operator.start(*FLAGS[mode], "--holder-timeout=2s")

    def add_node(self, rack):
        (name,) = self.cluster.add_rack(1, rack, gpus=0)
        taints = {"spec": {"taints": [slurm.TAINT] * self.under_slurm}}
        self.cluster.patch("Node", name, taints)
        self.cluster.annotate("Node", name, {"sandbox.gangop.io/gpu-roots": "0"})
        return name

    def holders(self):
        return self.cluster.list("Pod", "gangop.io/holder")

    def wait_for_jobs(self, *states):
        def found():
            data = self.cluster._unless_missing("GET", slurm.LEDGER) or {}
            return [json.loads(each) for each in data.get("data", {}).values()]

        if self.under_slurm:
            until(lambda: sorted(job["state"] for job in found()) == sorted(states), states)
            assert all((job["partition"], job["exclusive"]) == ("ml", False) for job in found())

    def fill_and_park(self):
        cluster = self.cluster
        for name in "ab":
            cluster.create(half(name))
        pods = [cluster.wait_ready(name, 1)[0] for name in "ab"]
        assert len({pod["spec"]["resourceClaims"][0]["resourceClaimName"] for pod in pods}) == 1
        until(lambda: len(self.holders()) == 1)
        (held,) = self.holders()
        cluster.create(half("c"))
        cluster.wait_reason("c", "WaitingForReservation", "is queued")
        (parked,) = (pod for pod in self.holders() if pod["metadata"]["uid"] not in uids([held]))
        assert "nodeName" not in parked["spec"]
        assert cluster.get("PodGang", "c-0")["spec"]["attempt"] == 1
        self.wait_for_jobs("RUNNING", "PENDING")
        return held, parked

    def drain(self):
        self.cluster.request("DELETE", self.cluster.path("PodCliqueSet"))
        for kind in "Pod", "GPUReservation", "ResourceClaim":
            until(lambda kind=kind: not self.cluster.list(kind), f"each {kind} to go")
        self.wait_for_jobs()


@pytest.mark.parametrize("mode", FLAGS)
def test_a_freed_share_wins_the_race_and_a_deleted_holder_cascades(cluster, idle_operator, mode):
    site = Site(cluster, idle_operator, mode)
    held, _ = site.fill_and_park()
    cluster.delete("PodCliqueSet", "a")
    cluster.wait_ready("c", 1)
    until(lambda: uids(site.holders()) == uids([held]))
    site.wait_for_jobs("RUNNING")

    fractions, mark = cluster.pods(), cluster.mark()
    for pod in fractions:
        cluster.annotate("Pod", pod["metadata"]["name"], {"sandbox.gangop.io/stop-seconds": "1"})
    cluster.delete("Pod", held["metadata"]["name"])
    until(lambda: not uids([held, *fractions]) & uids(cluster.list("Pod")))

    def holder_goes_last(pods):
        holder = next((pod for pod in pods if uids([pod]) == uids([held])), None)
        if uids(fractions) & uids(pod for pod in pods if pod["status"]["phase"] == "Running"):
            assert holder
            assert holder["status"]["phase"] == "Running" or not site.under_slurm

    cluster.replay(holder_goes_last, mark)
    for name in "bc":
        cluster.wait_ready(name, 1)
    site.drain()


@pytest.mark.parametrize("mode", ["claim", "slurm"])
def test_a_holder_that_is_placed_first_wins_the_race(cluster, idle_operator, mode):
    site = Site(cluster, idle_operator, mode)
    held, parked = site.fill_and_park()
    node = site.add_node("b")
    (pod,) = cluster.wait_ready("c", 1)
    assert pod["spec"]["nodeName"] == node
    cluster.delete("PodCliqueSet", "a")
    until(lambda: [r["status"]["used"] for r in cluster.list("GPUReservation")] == ["0.5"] * 2)
    assert uids(cluster.pods("c-")) == uids([pod])
    assert uids(site.holders()) == uids([held, parked])
    site.wait_for_jobs("RUNNING", "RUNNING")

    if site.under_slurm:
        cluster.annotate("Node", node, {"sandbox.gangop.io/slurm": "busy"})
        until(lambda: not uids([pod]) & uids(cluster.pods()))
        assert cluster.wait_ready("c", 1)[0]["spec"]["nodeName"] == site.node
        with pytest.raises(ApiError, match="does not take a pod with resourceClaims"):
            cluster.create(plain_pod("p", claims=["x"], schedulerName=slurm.SCHEDULER))
    site.drain()


def test_the_example_runs_and_no_holder_outlasts_the_operator(cluster, operator, kubeconfig):
    install_classes(cluster)
    cluster.add_rack(1, "a", gpus=0, gpu_roots="0", gpu_memory="4Gi")
    (node,) = cluster.add_rack(1, "b", gpus=1, gpu_roots="0", gpu_memory="20Gi")
    level = {"pod-security.kubernetes.io/warn": "restricted"}
    cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": level}})
    cluster.create(yaml.safe_load((ROOT / "examples" / "gpu-shares.yaml").read_text()))
    pods = cluster.wait_ready("small-models", 3)
    assert {pod["spec"]["nodeName"] for pod in pods} == {node}
    shares = sorted(environment(pod)["GANGOP_GPU_FRACTION"] for pod in pods)
    assert shares == ["0.25", "0.25", "0.5"]

    (holder,) = filter(is_live, cluster.list("Pod", "gangop.io/holder"))
    copy = plain_pod("copy") | {"spec": holder["spec"]}
    tried = cluster.kubectl("create", "--dry-run=server", "-f", "-", body=copy)
    assert (tried.returncode, tried.stderr) == (0, "")

    operator.stop()
    subprocess.run([*GANGOP, "release-holders", f"--kubeconfig={kubeconfig}"], check=True)
    cluster.delete("Pod", holder["metadata"]["name"])
    until(lambda: not cluster.list("Pod", "gangop.io/holder"))


@pytest.mark.parametrize(
    ("share", "words"),
    [
        ({"fraction": 0}, "above 0 and at most 1"),
        ({"fraction": 1.5}, "above 0 and at most 1"),
        ({"memory": "0"}, "such as 10Gi"),
        ({"memory": "10 GB"}, "such as 10Gi"),
        ({"memory": "1Gi", "fraction": 1}, "not both"),
    ],
)
def test_the_server_refuses_a_bad_share(cluster, share, words):
    with pytest.raises(ApiError, match=f"gpuShare.*{words}"):
        cluster.create(half("s", **share))
