import signal

from e2e.cluster import until
from gangop.sandbox.kubelet import STOP_SECONDS
from tests.builders import (
    clique,
    clique_set,
    compute_domain,
    gang,
    group,
    hostnames,
    is_gated,
    pin,
    plain_pod,
    pod_spec,
    twelve_plus_six,
    uids,
)


def is_bound(pod):
    return "nodeName" in pod["spec"]


def test_two_gangs_of_10_on_15_nodes(cluster, idle_operator):
    cluster.add_rack(15)
    for name in "ab":
        cluster.create(gang(name, 10))
    idle_operator.start()
    (first,) = until(lambda: [name for name in "ab" if len(cluster.bound(f"{name}-")) == 10])
    second = "b" if first == "a" else "a"
    cluster.wait_reason(second, "InsufficientCapacity", "needs 10 nodes with 4 nvidia.com/gpu")
    cluster.wait_event(second, "InsufficientCapacity")
    idle_operator.stop(signal.SIGKILL)
    idle_operator.start()
    pods = cluster.wait_ready(first, 10)
    assert all(pin(pod) == pod["spec"]["nodeName"] for pod in pods)
    assert len(cluster.status("PodGang", f"{first}-0")["placement"]["nodes"]) == 10
    assert (uids(cluster.ever(is_bound)), len(cluster.gated())) == (uids(pods), 10)
    cluster.delete("PodCliqueSet", first)
    cluster.wait_ready(second, 10)


def test_twelve_plus_six_on_16_nodes_binds_nothing_until_the_18th_comes(cluster, operator):
    names = cluster.add_rack(18)
    cluster.add_rack(4, "other")
    cluster.cordon(names[:2])
    cluster.create(compute_domain("rack", 18))
    cluster.create(twelve_plus_six())
    for count, cordoned in ((16, 2), (17, 1)):
        words = f"in one nvlink domain; the best has {count} ({cordoned} cordoned)"
        cluster.wait_reason("llm", "InsufficientCapacity", words)
        assert not cluster.ever(lambda pod: not is_gated(pod))
        cluster.cordon(names[cordoned - 1 : cordoned], False)
    cluster.wait_ready("llm", 18)


def test_a_gang_that_half_binds_is_rolled_back_and_tried_elsewhere(cluster, proxy, idle_operator):
    names = cluster.add_rack(4)
    idle_operator.start()
    proxy.frozen.add("nodes")  # So the fit cannot know.
    cluster.cordon(names[:1])
    cluster.create(gang("s", 3, schedulingTimeout="2s"))
    cluster.wait_reason("s", "SchedulingTimeout", "unschedulable")
    until(lambda: len(cluster.gated()) == len(cluster.list("Pod")) == 3)
    cluster.patch("PodCliqueSet", "s", {"spec": {"template": {"schedulingTimeout": "5m"}}})
    pods = cluster.wait_ready("s", 3)
    assert {pod["metadata"]["labels"]["gangop.io/attempt"] for pod in pods} == {"2"}


def test_optimistic_pods_are_visible_to_an_autoscaler(cluster, operator):
    cluster.create(gang("s", 2, spec={"admission": "Optimistic"}))
    # The scheduler's own words differ in a cluster that has tainted nodes of its own.
    cluster.wait_reason("s", "WaitingForScheduler", "cannot be scheduled")
    assert not cluster.gated()
    cluster.add_rack(2)
    cluster.wait_ready("s", 2)


def test_a_pod_follows_its_local_volume(cluster, operator):
    names = cluster.add_rack(3)
    host = {"key": "kubernetes.io/hostname", "operator": "In", "values": names[-1:]}
    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = shared | {
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [host]}]}},
    }
    claim = shared | {
        "resources": {"requests": {"storage": "1Gi"}},
        "volumeName": cluster.namespace,
    }
    for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim)):
        meta = {"name": cluster.namespace}
        cluster.create({"apiVersion": "v1", "kind": kind, "metadata": meta, "spec": spec})
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": cluster.namespace}}]
    cluster.create(gang("s", 1, pod={"volumes": volumes}))
    assert cluster.wait_ready("s", 1)[0]["spec"]["nodeName"] == names[-1]


def test_preemption_takes_surplus_other_pods_and_whole_gangs(cluster, operator):
    cluster.add_rack(5)
    high = cluster.add_priority(100)
    cluster.create(plain_pod("other", gpus=4))
    until(lambda: is_bound(cluster.get("Pod", "other")))
    whole = pod_spec(gpus=4)
    members = (
        clique("x", 2, 1, pod=whole, annotations={STOP_SECONDS: "1"}),
        clique("y", 1, pod=whole),
    )
    cluster.create(clique_set("low", *members, groups=[group("g", ["y"], replicas=2)]))
    before = uids(cluster.wait_ready("low", 4))
    cluster.create(gang("polite", 1, priorityClassName=cluster.add_priority(200, "Never")))
    cluster.wait_reason("polite", "InsufficientCapacity")
    cluster.delete("PodCliqueSet", "polite")
    until(lambda: not cluster.pods("polite"))

    cluster.create(gang("high", 3, priorityClassName=high))
    cluster.wait_ready("high", 3)
    survivors = cluster.bound("low")
    assert hostnames(survivors) == ["low-0-g-0-y-0", "low-0-x-0"] and uids(survivors) < before
    cluster.wait_event("other", "Preempted")
    cluster.wait_reason("low-0-g-1", "Preempted", kind="PodGang")
    cluster.delete("PodCliqueSet", "high")
    cluster.wait_ready("low", 4)


def test_a_lost_pods_node_goes_to_its_replacement_and_not_to_a_waiting_gang(cluster, operator):
    cluster.add_rack(4)
    cluster.create(gang("running", 3))
    cluster.wait_ready("running", 3)
    cluster.create(gang("waiting", 2))
    cluster.wait_reason("waiting", "InsufficientCapacity")
    for grace in (0, 30):
        victim = cluster.pod("running-0-w-0")
        cluster.delete("Pod", victim["metadata"]["name"], gracePeriodSeconds=grace)
        cluster.wait_ready("running", 3)
    assert all(name.startswith("running") for name in hostnames(cluster.ever(is_bound)))
