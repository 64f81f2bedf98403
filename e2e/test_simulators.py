"""The simulators on their own, with plain pods and no operator."""

from e2e.cluster import until
from gangop.sandbox.kubelet import BEHAVIOR, EXIT, STOP_SECONDS
from gangop.sandbox.nvidia_driver import MODE
from tests.builders import compute_domain, is_ready, plain_pod


def joined(cluster):
    return [node["status"] for node in cluster.status("ComputeDomain", "rack").get("nodes", [])]


def test_a_blocking_driver_wants_exactly_num_nodes(cluster):
    cluster.add_rack(3)
    cluster.create(compute_domain("rack", 2))
    cluster.create(plain_pod("a", claims=["rack"]))
    until(lambda: joined(cluster) == ["NotReady"])
    assert not is_ready(cluster.get("Pod", "a"))
    cluster.create(plain_pod("b", claims=["rack"]))
    until(lambda: all(map(is_ready, cluster.list("Pod"))))
    cluster.create(plain_pod("c", claims=["rack"]))
    until(lambda: joined(cluster) == ["NotReady"] * 3)
    cluster.delete("Pod", "a")
    until(lambda: is_ready(cluster.get("Pod", "c")))


def test_the_default_driver_starts_each_pod_on_its_own(cluster):
    cluster.add_rack(1)
    cluster.create(compute_domain("rack", 18, **{MODE: "default"}))
    cluster.create(plain_pod("a", claims=["rack"]))
    until(lambda: is_ready(cluster.get("Pod", "a")))
    assert cluster.status("ComputeDomain", "rack")["status"] == "NotReady"
    (claim,) = cluster.list("ResourceClaim")
    assert claim["status"]["allocation"]["devices"]["results"][0]["device"] == "channel-0"


def test_the_kubelet_keeps_the_start_barrier_and_the_grace_period(cluster):
    def state(key):
        return cluster.status("Pod", "a").get(key, [{}])[0].get("state", {})

    cluster.add_rack(1)
    cluster.create(plain_pod("a", initContainers=[{"name": "gangop-wait", "image": "busybox"}]))
    until(lambda: "running" in state("initContainerStatuses"))
    assert cluster.status("Pod", "a")["phase"] == "Pending"
    cluster.annotate("Pod", "a", {"gangop.io/released": "true", STOP_SECONDS: "3600"})
    until(lambda: is_ready(cluster.get("Pod", "a")))
    cluster.annotate("Pod", "a", {BEHAVIOR: "crash"})
    until(lambda: state("containerStatuses") == {"waiting": {"reason": "CrashLoopBackOff"}})
    cluster.delete("Pod", "a", gracePeriodSeconds=2)
    assert cluster.get("Pod", "a")
    until(lambda: not cluster.get("Pod", "a"))


def test_each_new_value_of_the_annotation_ends_a_container_once(cluster):
    def main():
        return cluster.status("Pod", "a").get("containerStatuses", [{}])[0]

    cluster.add_rack(1)
    pod = plain_pod("a", restartPolicy="OnFailure")
    pod["spec"]["containers"][0]["terminationMessagePolicy"] = "FallbackToLogsOnError"
    cluster.create(pod)
    for count, words in enumerate(("out of memory", "again"), 1):
        cluster.annotate("Pod", "a", {f"{EXIT}main": f"42 {words}"})
        until(lambda count=count: main().get("restartCount") == count and main()["ready"])
        last = main()["lastState"]["terminated"]
        assert (last["exitCode"], last["message"]) == (42, f"{words}\n")
        assert last["finishedAt"] >= last["startedAt"]
    cluster.annotate("Pod", "a", {f"{EXIT}main": "0"})
    until(lambda: cluster.status("Pod", "a")["phase"] == "Succeeded")
    assert main()["restartCount"] == 2


def test_an_init_container_that_fails_ends_a_pod_that_never_restarts(cluster):
    (node,) = cluster.add_rack(1)
    cluster.annotate("Node", node, {f"{EXIT}fetch": "3", f"{EXIT}main": "no number"})
    fetch = {"name": "fetch", "image": "busybox"}
    cluster.create(plain_pod("a", restartPolicy="Never", initContainers=[fetch]))
    cluster.create(plain_pod("b", restartPolicy="Never"))
    until(lambda: cluster.status("Pod", "a")["phase"] == "Failed")
    (status,) = cluster.status("Pod", "a")["initContainerStatuses"]
    assert status["state"]["terminated"]["exitCode"] == 3
    until(lambda: is_ready(cluster.get("Pod", "b")))
