"""Capacity that gangop counts on stays its own, beside pods that kube-scheduler places."""

import itertools
import os

import pytest

from e2e.cluster import until
from e2e.neighbours import Gpus, deploy, deployment, is_refused, killed, placeholders, webhook
from tests.builders import (
    clique,
    clique_set,
    gang,
    group,
    homes,
    is_ready,
    nominated,
    packed,
    pin,
    plain_pod,
    pod_spec,
    quota,
    uids,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def add_squatter(cluster, gpus):
    """A Pending pod of equal priority, which takes the first node that it can."""
    cluster.create(deployment("squatter", 1, gpus.pod()))
    until(lambda: any(map(is_refused, cluster.list("Pod", "app=squatter"))))


def assert_squatter_waits_and_holds_are_gone(cluster):
    (squatter,) = cluster.list("Pod", "app=squatter")
    assert "nodeName" not in squatter["spec"]
    until(lambda: not placeholders(cluster))


def test_a_rollout_on_a_full_cluster_keeps_its_nodes(cluster, operator, gpus):
    def version(image):
        pod = gpus.pod()
        pod["containers"][0]["image"] = image
        return clique_set("s", clique("w", 2, pod=pod), groups=[group("g", ["w"], 2)])

    gpus.add_nodes(4)
    cluster.create(version("v1"))
    before = cluster.wait_ready("s", 4)
    add_squatter(cluster, gpus)
    cluster.set_quota(quota(5))  # A team's quota is often full, and a hold must not need any.
    cluster.update(version("v2"))
    cluster.wait_condition("s", "Updated")
    after = cluster.wait_ready("s", 4)
    assert homes(after) == homes(before) and not uids(after) & uids(before)
    assert_squatter_waits_and_holds_are_gone(cluster)


@pytest.mark.parametrize("on_loss", ["Replace", "RestartGang"])
def test_a_replacement_and_a_restart_keep_their_nodes(cluster, operator, gpus, on_loss):
    gpus.add_nodes(2, stop_seconds=2)
    recovery = {"recovery": {"onMemberLoss": on_loss}} if on_loss == "RestartGang" else {}
    cluster.create(clique_set("s", clique("w", 2, pod=gpus.pod()), **recovery))
    before = cluster.wait_ready("s", 2)
    add_squatter(cluster, gpus)
    cluster.delete("Pod", before[0]["metadata"]["name"])
    for placeholder in until(lambda: placeholders(cluster)) if recovery else ():
        assert "hostname" not in placeholder["spec"]
        assert placeholder["metadata"]["ownerReferences"][0]["kind"] == "ServiceAccount"
        assert "gangop.io/podcliqueset" not in placeholder["metadata"]["labels"]
    until(lambda: len(uids(cluster.bound()) - uids(before)) == (2 if recovery else 1))
    assert homes(cluster.wait_ready("s", 2)) == homes(before)
    assert_squatter_waits_and_holds_are_gone(cluster)


def test_a_deleted_set_leaves_no_placeholder(cluster, operator, gpus):
    gpus.add_nodes(1, stop_seconds=30)
    recovery = {"onMemberLoss": "RestartGang"}
    cluster.create(clique_set("s", clique("w", pod=gpus.pod()), recovery=recovery))
    (pod,) = cluster.wait_ready("s", 1)
    add_squatter(cluster, gpus)
    cluster.delete("Pod", pod["metadata"]["name"])
    until(lambda: placeholders(cluster))
    deploy(cluster, "bystander", 1, pod_spec())  # A hold keeps off only what wants the GPUs.
    operator.stop()
    cluster.delete("PodCliqueSet", "s")
    operator.start()
    until(lambda: not placeholders(cluster))


def test_many_rivals_and_one_with_no_labels_are_kept_off_and_no_bystander_is(cluster, operator):
    def add_rival(name, labels):
        metadata = {"name": name, "labels": labels}
        cluster.create(plain_pod(name) | {"metadata": metadata, "spec": gpus.pod()})

    def kept_off():
        specs = (pod["spec"] for pod in placeholders(cluster) if "affinity" in pod["spec"])
        return [len(spec["affinity"]["podAntiAffinity"][REQUIRED]) for spec in specs]

    gpus = Gpus(cluster, through_dra=True)
    gpus.add_nodes(1, stop_seconds=600)
    cluster.create(clique_set("s", clique("w", pod=gpus.pod(terminationGracePeriodSeconds=600))))
    (old,) = cluster.wait_ready("s", 1)
    cluster.delete("Pod", old["metadata"]["name"])
    for count, name in enumerate("abcde", start=1):
        add_rival(name, {"app": name} if count > 1 else {})
        until(lambda count=count: count in kept_off())
    deploy(cluster, "bystander", 1, pod_spec())
    cluster.delete("Pod", old["metadata"]["name"], gracePeriodSeconds=0)
    until(lambda: uids(cluster.bound()) - uids([old]))
    until(lambda: not placeholders(cluster))


@pytest.mark.parametrize("nodes", [8, 6])
def test_nodes_that_are_taken_during_a_launch_are_replaced_or_all_given_back(
    cluster, operator, gpus, nodes
):
    """Another controller's gate keeps the pinned pods from binding while three nodes are taken."""
    gpus.add_nodes(nodes)
    gate = {"schedulingGates": [{"name": "example.com/gate"}]}
    cluster.create(clique_set("s", clique("w", 4, pod=gpus.pod(**gate))))
    pinned = until(lambda: len(found := list(filter(pin, cluster.pods()))) == 4 and found)
    higher = cluster.add_priority(1)
    for index, pod in enumerate(pinned[1:]):
        there = {"nodeSelector": {"kubernetes.io/hostname": pin(pod)}, "priorityClassName": higher}
        deploy(cluster, f"other-{index}", 1, gpus.pod(**there))

    def lift_gates():
        for pod in cluster.pods():
            if pod["spec"].get("schedulingGates") == gate["schedulingGates"]:
                cluster.patch("Pod", pod["metadata"]["name"], {"spec": {"schedulingGates": None}})

    if nodes == 8:
        until(lambda: lift_gates() or len(cluster.bound()) == 4)
        assert pinned[0]["metadata"]["uid"] in uids(cluster.wait_ready("s", 4))
    else:
        lift_gates()
        until(lambda: len(cluster.gated()) == 4 and not cluster.bound())
        cluster.wait_reason("s", "PlacementLost", "needs 4 nodes")


def test_a_direct_launch_that_loses_a_race_is_completed_elsewhere(cluster, proxy, idle_operator):
    names = cluster.add_rack(8)
    idle_operator.start()
    proxy.frozen.add("pods")  # So the fit cannot know.
    for name in names[1:5]:
        cluster.create(plain_pod(name, gpus=4, nodeName=name))
    cluster.create(gang("s", 4))
    until(lambda: sum(map(is_refused, cluster.pods())) == 3)
    proxy.frozen.clear()
    assert sorted(homes(cluster.wait_ready("s", 4)).values()) == [names[0], *names[5:]]


@pytest.mark.skipif("GANGOP_E2E_KUBECONFIG" in os.environ, reason="The webhook is on loopback")
@pytest.mark.parametrize("when", ["created", "created or updated", "ungated"])
def test_a_webhook_that_replaces_affinity_cannot_open_a_required_pack(
    cluster, operator, tmp_path, when
):
    def replace_affinity(pod):
        linux = {"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}
        value = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [linux]}]}}}
        spared = when == "ungated" and "schedulingGates" in pod["spec"]
        return [] if spared else [{"op": "add", "path": "/spec/affinity", "value": value}]

    for rack in "abc":
        cluster.add_rack(4, rack)
    operations = ["CREATE", "UPDATE"] if "updated" in when else ["CREATE"]
    with webhook(cluster, tmp_path, operations, replace_affinity):
        until(lambda: "affinity" in cluster.create(plain_pod("probe"), dryRun="All")["spec"])
        cluster.create(gang("s", 4, **packed("nvlink")))
        nodes = homes(cluster.wait_ready("s", 4)).values()
    assert len({node.rpartition("-node-")[0] for node in nodes}) == 1
    assert when == "ungated" or not killed(cluster)


def test_a_service_that_passes_a_waiting_gang_leaves_no_gpu_idle(cluster, operator):
    cluster.add_rack(8)
    cluster.create(plain_pod("first", gpus=4))
    until(lambda: is_ready(cluster.get("Pod", "first")))
    cluster.create(gang("large", 8))
    cluster.wait_reason("large", "InsufficientCapacity", "such as first")
    cluster.create(clique_set("service", clique("w", pod=pod_spec(gpus=1))))
    cluster.wait_ready("service", 1)
    cluster.delete("Pod", "first")
    cluster.wait_reason("large", "InsufficientCapacity", "such as service-0-w-0")
    cluster.create(clique_set("cpu", clique("w", 2)))
    cluster.create(gang("others", 7))
    cluster.wait_ready("cpu", 2)
    cluster.wait_ready("others", 7)


def test_a_stream_of_jobs_cannot_starve_a_gang_and_only_its_gpus_are_held(cluster, operator, gpus):
    def start_job(name):
        meta = {"name": name, "labels": {"job-name": name}}
        cluster.create(
            plain_pod(name) | {"metadata": meta, "spec": gpus.pod(restartPolicy="Never")}
        )
        until(lambda: is_refused(pod := cluster.get("Pod", name)) or is_ready(pod))
        return "nodeName" in cluster.get("Pod", name)["spec"]

    def bound_at(name):
        conditions = cluster.status("Pod", name)["conditions"]
        return next(c["lastTransitionTime"] for c in conditions if c["type"] == "PodScheduled")

    gpus.add_nodes(2)
    start_job("job-0")
    cluster.create(clique_set("large", clique("w", 2, pod=gpus.pod())))
    cluster.wait_reason("large", "InsufficientCapacity")
    since = max(pod["metadata"]["creationTimestamp"] for pod in cluster.pods())
    # Each job starts before the last one ends. It takes one from a later second to pass the gang.
    for index in itertools.count(1):
        assert start_job(f"job-{index}"), "Nothing is held for the gang yet"
        cluster.delete("Pod", f"job-{index - 1}")
        until(lambda index=index: not cluster.get("Pod", f"job-{index - 1}"))
        if bound_at(f"job-{index}") > since:
            break
        until(lambda: len([c for c in cluster.list("ResourceClaim") if c.get("status")]) <= 1)
    cluster.wait_reason("large", "InsufficientCapacity", "Nodes are kept for it")
    until(lambda: all(map(nominated, cluster.pods("large"))))
    cluster.create(clique_set("late", clique("w", pod=gpus.pod())))
    cluster.wait_reason("late", "InsufficientCapacity", "kept for a gang that has waited longer")
    cluster.create(clique_set("cpu", clique("w", 2)))
    cluster.wait_ready("cpu", 2)
    deploy(cluster, "bystander", 2, pod_spec())
    assert not start_job("next")
    cluster.delete("Pod", f"job-{index}")
    cluster.wait_ready("large", 2)


def test_of_two_sets_applied_together_the_first_goes_first(cluster, operator):
    """The first has a later name, and is slower as its anti-affinity needs gated pods."""
    cluster.add_rack(10)
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"a": "b"}}}
    cluster.create(gang("z", 10, pod={"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}))
    cluster.create(gang("a", 10))
    until(lambda: len(cluster.bound()) == 10)
    assert len(cluster.bound("z")) == 10
