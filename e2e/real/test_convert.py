"""Converted workloads, whose containers find each other as they did under their old controllers."""

import pytest
import yaml

from e2e.cluster import until
from e2e.conftest import ROOT
from e2e.real.view import moment, state
from e2e.real.workloads import IDLE, TORCH, shell
from tests.commands import convert
from tests.manifests.workloads import lws

SERVES = f"hostname >/tmp/name; httpd -p 8000 -h /tmp; {IDLE}"
# What an image may do, unseen by convert.
DERIVES = """
worker=${LWS_LEADER_ADDRESS%%.*}-1.${LWS_LEADER_ADDRESS#*.}
for host in $LWS_LEADER_ADDRESS $worker; do timeout 5 wget -qO- http://$host:8000/name; done; true
"""


def example(name):
    return yaml.safe_load((ROOT / "examples/migrating" / name).read_text())


@pytest.mark.timeout(400)
def test_a_jobset_and_a_pytorchjob_finish_and_derived_hosts_answer(cluster):
    jobset, pytorchjob = example("jobset.yaml"), example("pytorchjob.yaml")
    jobset["spec"]["replicatedJobs"][1]["dependsOn"][0]["status"] = "Complete"
    for role in pytorchjob["spec"]["pytorchReplicaSpecs"].values():
        role["template"]["spec"]["containers"][0]["image"] = TORCH
    for body in convert(jobset, pytorchjob, lws(size=2, pod=shell(SERVES)))[0]:
        cluster.create(body)

    server, leader = cluster.wait_running("sweep-0-server-0"), cluster.wait_running("s-0-leader-0")
    hosts = ["s-0-leader-0", "s-0-worker-0"]
    until(lambda: cluster.execute(leader, DERIVES).split() == hosts, "the derived hosts")
    cluster.must("wait", "pcs/sweep", "pcs/allreduce", "--for=condition=Complete", "--timeout=4m")

    pods = {pod["spec"].get("hostname"): pod for pod in cluster.list("Pod")}
    prepared = state(pods["sweep-0-prepare-0"], "terminated")["finishedAt"]
    assert moment(prepared) <= moment(state(server, "running")["startedAt"])
    for index in range(2):
        log = cluster.logs(pods[f"sweep-0-job2-{index}-trial-0"])
        assert f"job {index}, pod 0" in log and log.endswith("sweep-0-server-0\n")
    assert "the sum of 2 ranks is 3" in cluster.logs(pods["allreduce-0-master-0"], "pytorch")
    assert not any(each["status"].get("restarts") for each in cluster.list("PodCliqueSet"))
