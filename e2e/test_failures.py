"""Why a run failed, what that cost, and where it went next, beside other workloads."""

from datetime import UTC, datetime

from e2e.cluster import until
from e2e.neighbours import deployment, is_refused, placeholders
from tests.builders import gang, homes, is_ready, job, nominated, plain_pod, pod_spec, uids
from tests.planning.recovery.helpers import run

BEHAVIOR, EXIT = "sandbox.gangop.io/behavior", "sandbox.gangop.io/exit.main"


def spec_of(cluster):
    return cluster.get("PodGang", "s-0")["spec"]


def end(cluster, hostname, how):
    cluster.annotate("Pod", cluster.pod(hostname)["metadata"]["name"], {EXIT: how})


def wait_attempt(cluster, number, pods):
    until(lambda: cluster.status("PodGang", "s-0").get("attempt") == number)
    return cluster.wait_ready("s", pods)


def take_down(cluster, node):
    """As the node lifecycle controller would, which the sandbox does not run."""
    cluster.annotate("Node", node, {BEHAVIOR: "unreachable"})
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    silent = {"type": "Ready", "status": "Unknown", "lastTransitionTime": now}
    cluster.patch("Node", node, {"status": {"conditions": [silent]}}, "status")
    taint = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
    cluster.patch("Node", node, {"spec": {"taints": [taint]}})


def test_a_crash_is_named_tried_elsewhere_and_judged_by_the_rules(cluster, operator):
    cluster.add_rack(4)
    cluster.create(run(proxy=True, rules=[{"exitCodes": [42], "action": "Fail"}]))
    bad = homes(cluster.wait_ready("s", 3))["s-0-w-1"]
    end(cluster, "s-0-w-1", "3 CUDA error: uncorrectable ECC error")
    assert bad not in homes(wait_attempt(cluster, 2, 3)).values()
    end(cluster, "s-0-w-2", "42 no such dataset")
    assert "exit code 42" in cluster.wait_condition("s", "Failed")["message"]
    until(lambda: not cluster.list("Pod"))
    spec = spec_of(cluster)
    facts = [spec["earlierFailures"][0][key] for key in ("rank", "node", "exitCode", "lastWords")]
    assert (facts, spec["restarts"]) == ([1, bad, 3, "CUDA error: uncorrectable ECC error"], 1)


def test_a_preemption_by_the_scheduler_is_not_charged(cluster, operator):
    urgent = cluster.add_priority(10)
    cluster.add_rack(2)
    cluster.create(run(2, maxRestarts=0))
    cluster.wait_ready("s", 2)
    cluster.create(plain_pod("urgent", gpus=4, priorityClassName=urgent))
    until(lambda: is_ready(cluster.get("Pod", "urgent")))
    cluster.delete("Pod", "urgent")
    wait_attempt(cluster, 2, 2)
    assert "restarts" not in spec_of(cluster)


def test_a_kubelet_that_rejects_every_pod_gets_only_one(cluster, operator):
    bad, *_ = cluster.add_rack(4)
    cluster.annotate("Node", bad, {BEHAVIOR: "reject"})
    cluster.create(gang("s", 2))
    cluster.wait_ready("s", 2)
    assert len(cluster.ever(lambda pod: pod["spec"].get("nodeName") == bad)) == 1


def test_a_lost_node_is_made_good_from_the_spare_while_others_wait(cluster, operator, gpus):
    gpus.add_nodes(4)
    manifest = run(spares=1, nodeLostAfter="1s", maxRestarts=0)
    manifest["spec"]["template"]["cliques"][0]["spec"]["podSpec"] = gpus.pod(restartPolicy="Never")
    enforced = {"pod-security.kubernetes.io/enforce": "baseline"}
    cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": enforced}})
    cluster.create(manifest)
    before = cluster.wait_ready("s", 3)
    (spare,) = until(lambda: cluster.status("PodGang", "s-0").get("spares"))
    waiting = job("waiting", 1)
    waiting["spec"]["template"]["cliques"][0]["spec"]["podSpec"] = gpus.pod(restartPolicy="Never")
    cluster.create(waiting)
    cluster.create(deployment("rival", 1, gpus.pod()))
    cluster.wait_denied("waiting")
    until(lambda: any(map(is_refused, cluster.list("Pod", "app=rival"))))

    take_down(cluster, homes(before)["s-0-w-1"])
    after = wait_attempt(cluster, 2, 3)
    assert homes(after) == homes(before) | {"s-0-w-1": spare}
    assert "restarts" not in spec_of(cluster)
    cluster.wait_reason("s", "WaitingForSpares", "0 of its 1 spares")
    cluster.delete("Deployment", "rival")
    until(lambda: not cluster.list("Pod", "app=rival"))
    added = gpus.add_nodes(1)
    until(lambda: cluster.status("PodGang", "s-0").get("spares") == added)
    assert uids(cluster.pods("s-")) == uids(after)
    cluster.delete("PodCliqueSet", "s")
    until(lambda: not cluster.list("Pod", "gangop.io/spare"))


def test_a_pending_deployment_does_not_get_the_node_of_a_rank_that_crashes(cluster, operator):
    cluster.add_rack(2)
    cluster.create(run(2))
    before = cluster.wait_ready("s", 2)
    cluster.create(deployment("rival", 2, pod_spec(4)))
    until(lambda: sum(bool(nominated(pod)) for pod in placeholders(cluster)) == 2)
    end(cluster, "s-0-w-1", "1")
    assert homes(wait_attempt(cluster, 2, 2)) == homes(before)
