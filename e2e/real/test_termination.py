"""A new attempt, and the old one's processes: those that end when asked, and those that do not."""

from e2e.cluster import until
from e2e.real.view import attempt, moment, state
from e2e.real.workloads import OBEDIENT, shell
from tests.builders import clique, clique_set

RESTART = {"onMemberLoss": "RestartGang"}
SAVES = """
save() { touch /tmp/saving; until [ -e /tmp/saved ]; do sleep 0.2; done; exit 0; }
trap save TERM
touch /tmp/up
sleep infinity & wait
"""
DEAF = "trap '' TERM; touch /tmp/up; sleep infinity"


def restart_beside(cluster, script, grace):
    """Crashes the peer of a pod that runs the script, and returns that pod."""
    slow = shell(script, ready="test -e /tmp/up", terminationGracePeriodSeconds=grace)
    crashing = clique("crashing", pod=shell(OBEDIENT, restartPolicy="Never"))
    cluster.create(clique_set("s", crashing, clique("slow", pod=slow), recovery=RESTART))
    cluster.wait_ready("s", 2)
    old = cluster.pod("s-0-slow-0")
    cluster.end(cluster.pod("s-0-crashing-0"), 1)
    return old


def ending_before_the_next_attempt(cluster, old):
    """How the old pod's container ended. No new pod had a node until then."""
    cluster.wait_running("s-0-slow-0", in_attempt=2)
    cluster.wait_ready("s", 2)
    cluster.mark()
    for pod in cluster.history:
        if pod["metadata"]["uid"] == old["metadata"]["uid"] and state(pod, "terminated"):
            return state(pod, "terminated")
        is_member = "hostname" in pod["spec"]
        assert not (is_member and attempt(pod) == 2 and "nodeName" in pod["spec"])
    raise AssertionError("The old container never ended")


def test_a_restart_gives_a_rank_the_time_to_save_its_work(cluster):
    old = restart_beside(cluster, SAVES, grace=600)
    until(lambda: "saving" in cluster.execute(old, "ls /tmp"), "SIGTERM")
    cluster.wait_reason("s", "WaitingForTermination")
    cluster.touch(old, "/tmp/saved")
    assert ending_before_the_next_attempt(cluster, old)["exitCode"] == 0


def test_a_rank_that_ignores_sigterm_is_killed_after_its_grace_period(cluster):
    old = restart_beside(cluster, DEAF, grace=10)
    ended = ending_before_the_next_attempt(cluster, old)
    assert ended["exitCode"] == 137
    mine = (pod["metadata"] for pod in cluster.history if pod["spec"] == old["spec"])
    due = next(meta["deletionTimestamp"] for meta in mine if "deletionTimestamp" in meta)
    assert moment(ended["finishedAt"]) >= moment(due) - 1


def test_a_pod_that_is_stuck_on_a_dead_node_holds_up_a_restart_only_so_long(cluster, expendable):
    first, second, _ = cluster.nodes
    cluster.offer(first, expendable.name)
    pod = cluster.in_slot(shell(terminationGracePeriodSeconds=1))
    recovery = RESTART | {"terminationWait": "3s"}
    cluster.create(clique_set("s", clique("w", 2, pod=pod), recovery=recovery))
    pods = cluster.wait_ready("s", 2)
    (stuck,) = (p["metadata"]["name"] for p in pods if p["spec"]["nodeName"] == expendable.name)
    cluster.offer(second)
    expendable.power_off()
    cluster.delete("Pod", stuck)
    for index in range(2):
        cluster.wait_running(f"s-0-w-{index}", in_attempt=2)
    cluster.wait_ready("s", 2)
    assert cluster.get("Pod", stuck)["metadata"]["deletionTimestamp"]
    expendable.power_on()
    until(lambda: not cluster.get("Pod", stuck), "the node to come back and let go of the pod")
