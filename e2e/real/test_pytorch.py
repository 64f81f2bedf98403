"""The PyTorch example under the real torchrun."""

import re

import pytest

from e2e.cluster import until
from e2e.real.pytorch import cpu_example, kill_worker, proceed
from e2e.real.view import attempt
from tests.builders import homes

RANKS = 2
EVICT_AT_ONCE = {
    "key": "node.kubernetes.io/unreachable",
    "operator": "Exists",
    "effect": "NoExecute",
    "tolerationSeconds": 0,
}


def losses(log):
    return {int(step): float(loss) for step, loss in re.findall(r"step (\d+) loss (\S+)", log)}


def paused(cluster, step, in_attempt):
    pods = [cluster.wait_running(f"train-0-node-{k}", in_attempt=in_attempt) for k in range(RANKS)]
    for pod in pods:
        cluster.wait_logged(pod, f"paused before step {step}", longer=120)
    return pods


@pytest.mark.timeout(900)
def test_a_run_resumes_from_its_checkpoint_after_a_crash_and_after_a_lost_node(cluster, expendable):
    steady, spare, _ = cluster.nodes
    cluster.offer(steady, expendable.name)
    quick = {"tolerations": [EVICT_AT_ONCE], "terminationGracePeriodSeconds": 2}
    manifest = cpu_example(cluster, RANKS, pauses=(150, 250), **quick)
    manifest["spec"]["template"]["recovery"]["terminationWait"] = "1s"
    cluster.create(manifest)

    pods = paused(cluster, 150, in_attempt=1)
    first = losses(cluster.logs(pods[0]))
    assert list(first) == [100]
    kill_worker(cluster, pods[1])
    until(lambda: cluster.get("PodGang", "train-0")["spec"].get("restarts") == 1, "the restart")
    failure = cluster.get("PodGang", "train-0")["spec"]["lastFailure"]
    assert failure["rank"] == 1 and "SIGKILL" in failure["lastWords"]
    proceed(cluster, cluster.wait_running("train-0-node-0", in_attempt=2), 150)

    pods = paused(cluster, 250, in_attempt=2)
    assert all("starts after step 100" in cluster.logs(pod) for pod in pods)
    second = losses(cluster.logs(pods[0]))
    # With new weights, 100 steps would bring it only as far as the first 100 did.
    assert list(second) == [200] and second[200] < first[100] / 10
    assert expendable.name in homes(pods).values()
    cluster.offer(spare)
    expendable.power_off()
    cluster.wait_node(expendable.name, ready=False)
    proceed(cluster, cluster.wait_running("train-0-node-0", in_attempt=3), 250)

    cluster.must("wait", "pcs/train", "--for=condition=Complete", "--timeout=4m")
    spec = cluster.get("PodGang", "train-0")["spec"]
    assert (spec["restarts"], spec["lastFailure"]["node"]) == (1, expendable.name)
    pods = [pod for pod in cluster.list("Pod") if attempt(pod) == 3]
    assert sorted(homes(pods).values()) == [steady, spare]
    for log in map(cluster.logs, pods):
        assert "starts after step 200" in log
        assert list(losses(log)) == list(range(300, 1001, 100))
        assert losses(log)[300] < second[200] / 10
