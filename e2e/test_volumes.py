"""Volume claims that outlive pods, under the real scheduler, binder and garbage collector."""

import pytest

from e2e.cluster import until
from e2e.conftest import ROOT
from e2e.test_fit_rules import add_volume
from gangop.kube.client import ApiError
from tests import commands
from tests.builders import clique_set, homes, uids, version_of
from tests.planning.children.test_volume_claims import CLAIM, OUT_OF_SERVICE, stateful
from tests.rule_builders import HOST, claim, storage_class

LABEL = "gangop.io/podcliqueset"


def add_storage(cluster, nodes, local=True):
    cluster.create(storage_class(cluster.namespace))
    for node in nodes:
        add_volume(cluster, node, cluster.namespace, {HOST: node} if local else None)


def claims(cluster):
    return {each["metadata"]["name"]: each["metadata"]["uid"] for each in cluster.list(CLAIM)}


def taint(cluster, node, key):
    cluster.patch("Node", node, {"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})


def test_the_example_comes_up_where_there_is_a_default_class(cluster, operator):
    add_storage(cluster, cluster.add_rack(2))
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    cluster.annotate("StorageClass", cluster.namespace, default)
    assert cluster.kubectl("apply", "-f", ROOT / "examples/volumes.yaml").returncode == 0
    cluster.wait_ready("cached", 2)


def test_claims_last_as_long_as_their_policy_says(cluster, operator):
    def wanted(replicas=2, **fields):
        return clique_set("s", stateful("w", 1, of=cluster.namespace, **fields), replicas=replicas)

    add_storage(cluster, cluster.add_rack(4)[2:])
    cluster.create(wanted())
    places, before = homes(cluster.wait_ready("s", 2)), claims(cluster)
    with pytest.raises(ApiError, match="volumeClaimTemplates is immutable"):
        cluster.update(clique_set("s", stateful("w", 1, of="other")))

    cluster.update(wanted(version=2))
    until(lambda: list(map(version_of, cluster.bound())) == ["2", "2"])
    cluster.delete("PodCliqueSet", "s")
    cluster.create(wanted(policy={"whenScaled": "Delete", "whenDeleted": "Delete"}))
    assert (homes(cluster.wait_ready("s", 2)), claims(cluster)) == (places, before)

    def has_one_writer_each(pods):
        bound = [pod["spec"]["hostname"] for pod in pods if "nodeName" in pod["spec"]]
        assert len(bound) == len(set(bound))

    cluster.replay(has_one_writer_each, 0)
    cluster.scale("PodCliqueSet", "s", 1)
    until(lambda: list(claims(cluster)) == ["data-s-0-w-0"])
    cluster.delete("PodCliqueSet", "s")
    until(lambda: not claims(cluster))


@pytest.mark.parametrize("local", [False, True], ids=["network", "local"])
def test_a_slot_on_a_dead_node_waits_for_the_taint(cluster, operator, local):
    add_storage(cluster, cluster.add_rack(2), local)
    member = stateful("w", 1, of=cluster.namespace)
    member["spec"]["podSpec"]["terminationGracePeriodSeconds"] = 1
    recovery = {"terminationWait": "1s", "forceDeleteAfter": "1s"}
    cluster.create(clique_set("s", member, recovery=recovery))
    (old,) = cluster.wait_ready("s", 1)
    node = old["spec"]["nodeName"]
    cluster.annotate("Node", node, {"sandbox.gangop.io/behavior": "unreachable"})
    taint(cluster, node, "node.kubernetes.io/unreachable")
    cluster.delete("Pod", old["metadata"]["name"])
    cluster.wait_reason("s", "WaitingForClaims", f"kubectl taint node {node} {OUT_OF_SERVICE}")
    assert uids(cluster.ever(bool)) == uids(cluster.list("Pod")) == uids([old])

    taint(cluster, node, OUT_OF_SERVICE)
    if local:
        cluster.wait_reason("s", "WaitingForClaims", f"on the node {node}, and that node is down")
        cluster.delete("Pod", old["metadata"]["name"], gracePeriodSeconds=0)
        cluster.delete(CLAIM, "data-s-0-w-0")
    assert cluster.wait_ready("s", 1)[0]["spec"]["nodeName"] != node


def test_a_volume_is_moved_to_a_slot_as_the_manual_says(cluster, operator, kubeconfig):
    (node,) = cluster.add_rack(1)
    add_storage(cluster, [node])
    wanted = clique_set("s", stateful("w", 1, of=cluster.namespace))
    flags = "--kubeconfig", kubeconfig, "-n", cluster.namespace
    refused = clique_set("s", stateful("w", 1, of="Not A Name"))
    assert "refuses the claim" in commands.said(commands.check(refused, flags=flags)[1], "error")

    cluster.create(claim("old", cluster.namespace, volumeName=node))
    until(lambda: cluster.status("PersistentVolume", node)["phase"] == "Bound")
    cluster.delete(CLAIM, "old")
    until(lambda: not claims(cluster))
    heir = {"name": "data-s-0-w-0", "uid": None, "resourceVersion": None}
    cluster.patch("PersistentVolume", node, {"spec": {"claimRef": heir}})
    cluster.create(wanted)
    cluster.wait_ready("s", 1)
    assert cluster.get(CLAIM, "data-s-0-w-0")["spec"]["volumeName"] == node


def test_a_claim_that_is_not_the_sets_is_taken_only_with_its_label(cluster, operator):
    add_storage(cluster, cluster.add_rack(1))
    cluster.create(claim("data-s-0-w-0", cluster.namespace))
    cluster.create(clique_set("s", stateful("w", 1, of=cluster.namespace)))
    cluster.wait_denied("s", f"kubectl label pvc data-s-0-w-0 {LABEL}=s", "NameConflict")
    cluster.kubectl("label", "pvc", "data-s-0-w-0", f"{LABEL}=s")
    cluster.wait_ready("s", 1)
