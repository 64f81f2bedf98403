import subprocess

import pytest

from e2e.cluster import until
from e2e.conftest import GANGOP
from e2e.kueue.conftest import UNMANAGED
from tests.builders import clique, clique_set, condition, group, pod_spec, uids

QUEUE, PRIORITY = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class"


def role(name, replicas, minimum=None, **pod):
    return clique(name, replicas, minimum, pod=pod_spec(1, **pod))


def queued(name, *cliques, labels=None, **fields):
    manifest = clique_set(name, *cliques, **fields)
    manifest["metadata"]["labels"] = {QUEUE: "team"} | (labels or {})
    return manifest


def start(cluster, queues, manifest, pods, quota=None):
    cluster.add_rack(3)
    queues.add(quota or pods)
    cluster.create(manifest)
    return cluster.wait_ready(manifest["metadata"]["name"], pods)


def replace(cluster, hostname, **knobs):
    """Deletes the pod, and waits for its slot to have one that is bound."""
    old = cluster.pod(hostname)["metadata"]
    cluster.annotate("Pod", old["name"], {f"sandbox.gangop.io/{k}": v for k, v in knobs.items()})
    cluster.delete("Pod", old["name"])
    until(lambda: uids(cluster.bound(hostname)) - {old["uid"]}, f"a new pod for {hostname}")
    return old["name"]


def is_ready_for_kueue(cluster):
    """Kueue evicts a group that has too few ready pods for half an hour."""
    return condition(cluster.list("Workload")[0], "PodsReady")["status"] == "True"


def explain(cluster, kubeconfig, name):
    command = [*GANGOP, "explain", name, "-n", cluster.namespace, "--kubeconfig", kubeconfig]
    return " ".join(subprocess.run(command, capture_output=True, text=True).stdout.split())


def test_a_pod_that_exits_with_0_when_deleted_is_replaced_once_and_nothing_stays(cluster, queues):
    start(cluster, queues, queued("s", role("w", 3)), 3)
    old = cluster.pod("s-0-w-1")["metadata"]["name"]
    cluster.annotate("Pod", old, {"sandbox.gangop.io/stop-seconds": "600"})
    cluster.delete("Pod", old)
    cluster.annotate("Pod", old, {"sandbox.gangop.io/behavior": "unreachable"})
    cluster.patch("Pod", old, {"status": {"phase": "Succeeded"}}, "status")
    cluster.delete("Pod", old, gracePeriodSeconds=0)
    cluster.wait_ready("s", 3)
    assert (len(cluster.ever(bool)), len(cluster.list("Pod"))) == (4, 3)
    queues.wait_used(3)
    cluster.delete("PodCliqueSet", "s")
    until(lambda: not cluster.list("Pod"))
    queues.wait_used(0)


def test_a_pod_that_does_not_terminate_is_replaced_once_within_the_quota(cluster, queues):
    start(cluster, queues, queued("s", role("w", 3)), 3)
    old = replace(cluster, "s-0-w-1", behavior="unreachable")
    assert cluster.get("Pod", old) and len(cluster.ever(bool)) == 4
    assert len(cluster.list("Workload")) == 1


def test_a_pod_on_a_dead_node_keeps_no_quota_from_a_gang_that_restarts(cluster, queues):
    recovery = {"onMemberLoss": "RestartGang", "terminationWait": "1s"}
    manifest = queued("s", role("w", 3, terminationGracePeriodSeconds=1), recovery=recovery)
    first = start(cluster, queues, manifest, 3)
    old = replace(cluster, "s-0-w-1", behavior="unreachable")
    assert not uids(cluster.wait_ready("s", 3)) & uids(first)
    assert cluster.get("Pod", old)


def test_a_preempted_gang_says_why_and_comes_back_for_free(cluster, queues, kubeconfig):
    low = queued("low", role("w", 4, 3), recovery={"maxRestarts": 0}, spec={"completion": {}})
    low["spec"]["template"]["cliques"][0]["spec"]["podSpec"]["restartPolicy"] = "Never"
    start(cluster, queues, low, 4)
    cluster.create(queued("high", role("w", 3), labels={PRIORITY: queues.add_priority(100)}))
    cluster.wait_ready("high", 3)
    words = "Preempted to accommodate a workload"
    status = cluster.wait_reason("low", "WaitingForSchedulingGate", "insufficient unused quota")
    assert words in status["message"] and words in explain(cluster, kubeconfig, "low")
    assert not cluster.bound("low-"), "a surplus pod runs without its minimum"
    cluster.delete("PodCliqueSet", "high")
    cluster.wait_ready("low", 4)
    assert "restarts" not in cluster.status("PodCliqueSet", "low")


def test_a_replacement_is_admitted_though_it_has_no_preflight(cluster, queues):
    check = {"name": "check", "image": "busybox:1.37", "command": ["true"]}
    first = start(cluster, queues, queued("s", role("w", 3), preflight=check), 3)
    replace(cluster, "s-0-w-1")
    assert len(uids(cluster.wait_ready("s", 3)) & uids(first)) == 2
    assert len(cluster.list("Workload")) == 1


@pytest.mark.parametrize("idle", [("PodClique", "s-0-w"), ("PodCliqueScalingGroup", "s-0-g")])
def test_what_is_scaled_to_0_gives_its_quota_back_and_wakes(cluster, queues, idle):
    groups = [group("g", ["w"])] if idle[1] == "s-0-g" else ()
    start(cluster, queues, queued("s", role("front", 1), role("w", 2), groups=groups), 3)
    front = uids(cluster.pods("s-0-front"))
    cluster.scale(*idle, 0)
    queues.wait_used(1)
    until(lambda: is_ready_for_kueue(cluster))
    cluster.scale(*idle, 1 if groups else 2)
    assert front <= uids(cluster.wait_ready("s", 3))
    queues.wait_used(3)


def test_a_default_queue_admits_a_gang_whole_or_not_at_all(cluster, queues):
    cluster.add_rack(1)
    queues.add(3, name="default")
    cluster.create(clique_set("s", role("w", 4)))
    cluster.wait_denied("s", "maximum capacity", "WaitingForSchedulingGate")
    queues.wait_used(0)
    cluster.update(clique_set("s", role("w", 3)))
    cluster.wait_ready("s", 3)
    assert [each["spec"]["podSets"][0]["count"] for each in cluster.list("Workload")] == [3]


def test_a_default_queue_means_nothing_where_kueue_leaves_pods_alone(cluster, queues):
    cluster.patch("Namespace", cluster.namespace, {"metadata": {"labels": {UNMANAGED: "yes"}}})
    cluster.add_rack(1)
    queues.add(3, name="default")
    cluster.create(clique_set("s", role("w", 4)))
    cluster.wait_ready("s", 4)
    assert not cluster.list("Workload")


def test_a_gang_that_grows_while_it_waits_is_still_one_workload(cluster, queues):
    cluster.add_rack(2)
    cluster.create(queued("s", role("a", 2)))
    cluster.wait_reason("s", "WaitingForSchedulingGate", "LocalQueue team doesn't exist")
    cluster.update(queued("s", role("a", 3), role("b", 1, nodeSelector={})))
    until(lambda: len(cluster.gated()) == 4)
    queues.add(4)
    cluster.wait_ready("s", 4)
    until(lambda: len(cluster.list("Workload")) == 1)


def test_a_run_gives_its_quota_back_and_keeps_its_pods(cluster, queues):
    cliques = role("a", 1, restartPolicy="Never"), role("b", 2, restartPolicy="Never")
    start(cluster, queues, queued("s", *cliques, spec={"completion": {}}), 3)
    cluster.behave("s-0-b-0", "succeed")
    queues.wait_used(2)
    until(lambda: is_ready_for_kueue(cluster))
    cluster.behave("s-0-b-1", "succeed")
    queues.wait_used(1)
    cluster.behave("s-0-a-0", "succeed")
    cluster.wait_condition("s", "Complete")
    queues.wait_used(0)
    assert len(cluster.list("Pod")) == 3


def test_a_deactivated_workload_stays_stopped_until_the_set_is_resumed(cluster, queues):
    first = start(cluster, queues, queued("s", role("w", 2)), 2)
    (workload,) = cluster.list("Workload")
    cluster.patch("Workload", workload["metadata"]["name"], {"spec": {"active": False}})
    cluster.wait_condition("s", "Failed")
    cluster.wait_reason("s", "EvictedByKueue", "deactivated")
    until(lambda: not cluster.list("Pod"))
    cluster.patch("PodCliqueSet", "s", {"spec": {"suspend": True}})
    cluster.wait_reason("s", "Suspended")
    cluster.patch("PodCliqueSet", "s", {"spec": {"suspend": False}})
    assert not uids(cluster.wait_ready("s", 2)) & uids(first)


def test_a_drained_queue_is_named_and_a_rollout_fits_in_the_quota(cluster, queues):
    start(cluster, queues, queued("s", role("w", 2)), 2)
    cluster.patch("LocalQueue", "team", {"spec": {"stopPolicy": "HoldAndDrain"}})
    cluster.wait_reason("s", "WaitingForSchedulingGate", "The LocalQueue is stopped")
    cluster.patch("LocalQueue", "team", {"spec": {"stopPolicy": "None"}})
    before = uids(cluster.wait_ready("s", 2))
    cluster.update(queued("s", role("w", 2, terminationGracePeriodSeconds=5)))
    until(lambda: not before & uids(cluster.pods()))
    cluster.wait_ready("s", 2)
    queues.wait_used(2)


def test_a_corrected_queue_reaches_a_gang_that_waits_and_no_edit_harms_one_that_runs(
    cluster, queues
):
    cluster.add_rack(1)
    queues.add(3)
    cluster.create(queued("s", role("w", 3), labels={QUEUE: "typo"}))
    cluster.wait_reason("s", "WaitingForSchedulingGate", "LocalQueue typo")
    cluster.patch("PodCliqueSet", "s", {"metadata": {"labels": {QUEUE: "team"}}})
    first = uids(cluster.wait_ready("s", 3))
    limit = {"kueue.x-k8s.io/max-exec-time-seconds": "9000"}
    cluster.patch("PodCliqueSet", "s", {"metadata": {"labels": limit}})
    for hostname in "s-0-w-0", "s-0-w-1":
        replace(cluster, hostname)
    assert len(uids(cluster.wait_ready("s", 3)) & first) == 1
    queues.wait_used(3)
