import signal

import pytest

from e2e.cluster import until
from e2e.conftest import ROOT
from gangop.sandbox.kubelet import BEHAVIOR, STOP_SECONDS
from tests.builders import clique, clique_set, group, hostnames, is_ready, uids

GROUP = "PodCliqueScalingGroup"
CHILDREN = ("Pod", "Service", "PodGang", "PodClique", GROUP)


def service(name="s", work=2):
    return clique_set(
        name,
        clique("front", 2, 1),
        clique("work", work, 1),
        groups=[group("g", ["work"], replicas=2)],
    )


# test_shares.py and test_volumes.py run the ones that need devices and volumes.
ELSEWHERE = "gpu-shares.yaml", "volumes.yaml"
EXAMPLES = sorted(p for p in (ROOT / "examples").glob("*.yaml") if p.name not in ELSEWHERE)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda p: p.name)
def test_each_example_comes_up(cluster, operator, example):
    cluster.add_rack(18)
    assert cluster.kubectl("apply", "-f", example).returncode == 0
    waited = cluster.kubectl("wait", "pcs", "--all", "--for=condition=Ready", "--timeout=60s")
    assert waited.returncode == 0, waited.stderr
    assert any(map(is_ready, cluster.pods()))


def test_peers_are_published_before_they_are_ready(cluster, operator):
    def endpoints():
        slices = cluster.list("EndpointSlice", "kubernetes.io/service-name=s-0")
        found = [endpoint for each in slices for endpoint in each["endpoints"] or ()]
        return {endpoint.get("hostname"): endpoint["conditions"]["ready"] for endpoint in found}

    cluster.add_rack(1)
    cluster.create(clique_set("s", clique("a", 2, annotations={BEHAVIOR: "unready"}), replicas=2))
    until(lambda: endpoints() == {"s-0-a-0": True, "s-0-a-1": True})
    assert cluster.get("Service", "s-0")["spec"]["clusterIP"] == "None"
    config = {"headlessServiceConfig": {"publishNotReadyAddresses": False}}
    cluster.patch("PodCliqueSet", "s", {"spec": {"template": config}})
    until(lambda: endpoints() == {"s-0-a-0": False, "s-0-a-1": False})


def test_the_priority_class_reaches_the_pods(cluster, operator):
    cluster.add_rack(1)
    cluster.create(clique_set("s", clique("a"), priorityClassName=cluster.add_priority(7)))
    assert cluster.wait_ready("s", 1)[0]["spec"]["priority"] == 7


@pytest.mark.parametrize("loss", ["evict", "force", "fail", "node unreachable"])
def test_a_lost_pod_is_replaced_in_its_slot(cluster, operator, loss):
    cluster.add_rack(3)
    cluster.create(service())
    before = cluster.wait_ready("s", 6)
    victim = cluster.pod("s-0-g-1-work-0")
    name = victim["metadata"]["name"]
    if loss == "evict":
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        cluster.request("POST", cluster.path("Pod", name, "eviction"), eviction)
    elif loss == "force":
        cluster.delete("Pod", name, gracePeriodSeconds=0)
    elif loss == "fail":
        cluster.annotate("Pod", name, {BEHAVIOR: "fail"})
    else:
        cluster.annotate("Pod", name, {BEHAVIOR: "unreachable"})
        cluster.delete("Pod", name)
    until(lambda: not uids([victim]) & uids(cluster.pods()))
    after = cluster.wait_ready("s", 6)
    assert hostnames(after) == hostnames(before)
    assert uids(before) - uids(after) == uids([victim])
    if "unreachable" in loss:
        assert "deletionTimestamp" in cluster.get("Pod", name)["metadata"]


def test_pods_that_the_kubelet_rejects_never_count(cluster, operator):
    (node,) = cluster.add_rack(1)
    cluster.annotate("Node", node, {BEHAVIOR: "reject"})
    cluster.create(clique_set("s", clique("leader")))
    cluster.wait_reason("s", "ReplacingFailedPod", "UnexpectedAdmissionError")
    cluster.annotate("Node", node, {BEHAVIOR: None})
    cluster.wait_ready("s", 1)
    until(lambda: len(cluster.list("Pod")) == 1)


def test_a_childs_scale_survives_a_restart(cluster, operator):
    cluster.add_rack(1)
    cluster.create(service())
    cluster.wait_ready("s", 6)
    assert cluster.kubectl("scale", "pclq", "s-0-front", "--replicas=3").returncode == 0
    assert cluster.kubectl("scale", "pcsg", "s-0-g", "--replicas=3").returncode == 0
    before = uids(cluster.wait_ready("s", 9))
    operator.stop(signal.SIGKILL)
    assert cluster.kubectl("scale", "pcs", "s", "--replicas=2").returncode == 0
    operator.start()
    assert before < uids(cluster.wait_ready("s", 15))


def test_a_role_goes_to_zero_and_back_beside_a_running_front(cluster, operator):
    cluster.add_rack(1)
    cluster.create(service())
    cluster.wait_ready("s", 6)
    front = uids(cluster.pods("s-0-front"))
    cluster.scale(GROUP, "s-0-g", 0)
    assert uids(cluster.wait_ready("s", 2)) == front
    cluster.scale(GROUP, "s-0-g", 2)
    assert front < uids(cluster.wait_ready("s", 6))


def test_a_clique_that_grows_inside_a_group_is_released_by_events(cluster, operator):
    cluster.add_rack(1)
    cluster.create(service(work=1))
    before = uids(cluster.wait_ready("s", 4))
    cluster.update(service(work=2))
    assert before < uids(cluster.wait_ready("s", 6))


def test_the_longest_name_that_is_accepted_works(cluster, operator):
    cluster.add_rack(1)
    name = "n" * (63 - len("-0-g-1-work-1"))
    refused = cluster.kubectl("apply", "-f", "-", body=service(name + "n"))
    assert "longer than 63 characters" in refused.stderr
    cluster.create(service(name))
    assert max(map(len, hostnames(cluster.wait_ready(name, 6)))) == 63


@pytest.mark.parametrize("cascade", ["Background", "Foreground"])
def test_children_have_no_finalizers_and_go_with_the_set(cluster, operator, cascade):
    cluster.add_rack(1)
    manifest = service()
    manifest["spec"]["template"]["cliques"][0]["annotations"] = {STOP_SECONDS: "1"}
    owner = cluster.create(manifest)
    before = uids(cluster.wait_ready("s", 6))
    for child in (child for kind in CHILDREN for child in cluster.list(kind)):
        assert "finalizers" not in child["metadata"]
        assert [ref["uid"] for ref in child["metadata"]["ownerReferences"]] == list(uids([owner]))
    assert "finalizers" not in cluster.get("PodCliqueSet", "s")["metadata"]
    cluster.delete("PodCliqueSet", "s", propagationPolicy=cascade)
    until(lambda: not any(cluster.list(kind) for kind in CHILDREN))
    assert uids(cluster.ever(lambda pod: True)) == before


def test_a_set_that_is_replaced_under_its_name_starts_afresh(cluster, operator):
    cluster.add_rack(1)
    cluster.create(service())
    before = uids(cluster.wait_ready("s", 6))
    cluster.delete("PodCliqueSet", "s")
    cluster.create(service())
    assert not before & uids(cluster.wait_ready("s", 6))


def test_each_scale_handle_has_a_selector(cluster, operator):
    cluster.add_rack(1)
    cluster.create(service())
    cluster.wait_ready("s", 6)
    handles = ("PodCliqueSet", "s", 1), ("PodClique", "s-0-front", 2), (GROUP, "s-0-g", 2)
    for kind, name, replicas in handles:
        scale = cluster.request("GET", cluster.path(kind, name, "scale"))["status"]
        assert scale["replicas"] == len(cluster.list("Pod", scale["selector"])) == replicas


def test_counts_are_true_after_repeated_scaling(cluster, operator):
    cluster.add_rack(2)
    cluster.create(service())
    cluster.wait_ready("s", 6)
    for replicas in (5, 1, 4, 0, 6, 2, 3):
        cluster.scale(GROUP, "s-0-g", replicas)
        cluster.scale("PodClique", "s-0-front", replicas)
        until(lambda n=replicas: len(cluster.pods()) == 3 * n)
    cluster.wait_ready("s", 9)
    for kind, name in ((GROUP, "s-0-g"), ("PodClique", "s-0-front")):
        counted = ("replicas", "scheduledReplicas", "updatedReplicas")
        until(lambda k=kind, n=name, c=counted: {cluster.status(k, n)[each] for each in c} == {3})
    status = cluster.status("PodCliqueSet", "s")
    assert (status["updatedReplicas"], status["runningGangs"]) == (1, 3)
