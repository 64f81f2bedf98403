"""Start order, restarts, drains and training runs on the real control plane."""

import pytest

from e2e.cluster import until
from e2e.conftest import ROOT
from gangop.kube.client import ApiError
from tests.builders import (
    clique,
    clique_set,
    compute_domain,
    gang,
    homes,
    is_barred,
    is_ready,
    pod_spec,
    ten_pods,
    uids,
)

BEHAVIOR = "sandbox.gangop.io/behavior"
RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}


def attempt(cluster, name="s-0"):
    return cluster.get("PodGang", name)["spec"]["attempt"]


def test_a_leader_can_start_after_17_workers_in_a_restricted_namespace(cluster, operator):
    enforced = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": enforced}})
    slow = cluster.add_rack(18)
    cluster.annotate("Node", slow[0], {BEHAVIOR: "unready"})
    cluster.annotate("Node", slow[1], {BEHAVIOR: "unready"})
    pod = pod_spec(4, ["rack"])
    pod["containers"][0]["securityContext"] = RESTRICTED
    cluster.create(compute_domain("rack", 18))
    members = clique("worker", 17, pod=pod), clique("leader", pod=pod)
    cluster.create(clique_set("s", *members, cliqueStartupType="CliqueStartupTypeInOrder"))
    cluster.wait_reason("s", "WaitingForStartupOrder", "of leader start once the clique worker")
    since = cluster.mark()
    for node in slow[:2]:
        cluster.annotate("Node", node, {BEHAVIOR: None})
    cluster.wait_ready("s", 18)

    def in_order(pods):
        (leader,) = (pod for pod in pods if "leader" in pod["spec"]["hostname"])
        assert is_barred(leader) or sum(map(is_ready, pods)) >= 17

    cluster.replay(in_order, since)


def test_gt2_a_breach_restarts_the_set_replica(cluster, operator):
    cluster.add_rack(10)
    cluster.create(ten_pods(True, terminationDelay="1s"))
    before, victim = cluster.wait_ready("s", 10), cluster.pod("s-0-x-1-c-0")
    cluster.cordon([victim["spec"]["nodeName"]])
    cluster.delete("Pod", victim["metadata"]["name"])
    until(lambda: len(cluster.gated()) == 10)
    cluster.wait_event("s-0", "MinAvailableBreached")
    cluster.cordon([victim["spec"]["nodeName"]], False)
    assert not uids(before) & uids(cluster.wait_ready("s", 10))


def test_a_gang_on_a_bad_node_restarts_away_from_it(cluster, operator):
    nodes = cluster.add_rack(3)
    cluster.annotate("Node", nodes[0], {BEHAVIOR: "unready"})
    cluster.create(gang("s", 2, startupTimeout="3s", terminationDelay="1ms"))
    until(lambda: cluster.get("PodGang", "s-0") and attempt(cluster) == 2)
    assert "w had 1 of 2" in cluster.get("PodGang", "s-0")["spec"]["lastFailure"]["message"]
    cluster.update(gang("s", 2, startupTimeout="1h"))
    assert set(homes(cluster.wait_ready("s", 2)).values()) == set(nodes[1:])


def test_a_dead_node_is_free_and_a_crash_uses_up_the_budget(cluster, operator):
    recovery = {"onMemberLoss": "RestartGang", "maxRestarts": 0, "terminationWait": "1ms"}
    manifest = gang("s", 2, pod={"terminationGracePeriodSeconds": 1}, recovery=recovery)
    cluster.add_rack(3)
    cluster.create(manifest)
    cluster.wait_ready("s", 2)
    stuck = cluster.pod("s-0-w-0")
    cluster.annotate("Node", stuck["spec"]["nodeName"], {BEHAVIOR: "unreachable"})
    cluster.delete("Pod", stuck["metadata"]["name"])
    until(lambda: attempt(cluster) == 2)
    cluster.wait_ready("s", 2)
    assert cluster.get("Pod", stuck["metadata"]["name"])
    cluster.behave("s-0-w-1", "crash")
    assert "exit code 1" in cluster.wait_condition("s", "Failed")["message"]
    recovery["forceDeleteAfter"] = "1ms"
    cluster.update(manifest)
    until(lambda: not cluster.list("Pod"))
    assert cluster.status("PodGang", "s-0")["phase"] == "Failed"


def test_budgets_hold_the_minimum_let_the_unhealthy_go_and_a_drain_moves_the_gang(
    cluster, operator
):
    def evict(hostname):
        name = cluster.pod(hostname)["metadata"]["name"]
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        return cluster.kubectl(
            "create", "--raw", cluster.path("Pod", name, "eviction"), "-f", "-", body=body
        )

    def counted(healthy):
        until(
            lambda: cluster.status("PodDisruptionBudget", "s-0-w").get("currentHealthy") == healthy
        )

    nodes = cluster.add_rack(3)
    cluster.create(gang("s", 3, 2, spec={"disruptionBudget": {}}))
    cluster.wait_ready("s", 3)
    counted(3)
    cluster.cordon(nodes)
    assert evict("s-0-w-2").returncode == 0
    counted(2)
    assert "disruption budget" in evict("s-0-w-1").stderr
    cluster.behave("s-0-w-1", "unready")
    counted(1)
    assert evict("s-0-w-1").returncode == 0
    cluster.cordon(nodes, False)
    cluster.scale("PodClique", "s-0-w", 2)
    before = cluster.wait_ready("s", 2)
    cluster.update(gang("s", 3, 2, spec={"disruptionBudget": {"onDrain": "MoveGang"}}))
    node = before[0]["spec"]["nodeName"]
    cluster.cordon([node])
    until(lambda: attempt(cluster) == 2)
    drained = cluster.kubectl("drain", node, "--timeout=60s")
    assert drained.returncode == 0, drained.stderr
    after = cluster.wait_ready("s", 2)
    assert not uids(before) & uids(after)
    assert node not in homes(after).values()


def test_a_run_is_suspended_resumed_finished_and_cleaned_up(cluster, operator):
    cluster.add_rack(4)
    assert cluster.kubectl("apply", "-f", ROOT / "examples/pytorch.yaml").returncode == 0
    cluster.wait_ready("train", 4)
    cluster.patch("PodCliqueSet", "train", {"spec": {"suspend": True}})
    cluster.wait_condition("train", "Suspended")
    until(lambda: not cluster.list("Pod"))
    cluster.patch("PodCliqueSet", "train", {"spec": {"suspend": False}})
    cluster.wait_ready("train", 4)
    for index in range(4):
        cluster.behave(f"train-0-node-{index}", "succeed")
        until(lambda left=3 - index: cluster.status("PodGang", "train-0")["readyPods"] == left)
    waited = cluster.kubectl("wait", "pcs/train", "--for=condition=Complete", "--timeout=60s")
    assert waited.returncode == 0, waited.stderr
    assert len(cluster.ever(bool)) == 8
    cluster.patch("PodCliqueSet", "train", {"spec": {"completion": {"cleanupAfter": "1ms"}}})
    until(lambda: not cluster.list("PodCliqueSet") and not cluster.list("Pod"))


def test_a_run_fails_at_its_deadline(cluster, operator):
    cluster.add_rack(1)
    spec = {"completion": {"deadline": "1s"}}
    cluster.create(gang("s", 1, pod={"restartPolicy": "Never"}, spec=spec))
    assert cluster.wait_condition("s", "Failed")["reason"] == "DeadlineExceeded"
    until(lambda: not cluster.list("Pod"))
    with pytest.raises(ApiError, match="cliques is immutable"):
        cluster.patch("PodCliqueSet", "s", {"spec": {"completion": {"cliques": ["w"]}}})
