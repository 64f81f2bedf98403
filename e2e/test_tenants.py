"""What one tenant writes must not hurt the others."""

import pytest

from e2e.cluster import until
from gangop.kube.client import ApiError
from tests.builders import clique, clique_set, plain_pod, pod_spec

WHOLE_NODE = pod_spec(gpus=4)


def only_node(cluster):
    cluster.add_rack(1)
    (node,) = cluster.list("Node")
    return node["metadata"]["name"]


def test_a_pod_that_no_set_owns_cannot_reserve_a_node(cluster, idle_operator):
    forged = plain_pod("forged", gpus=4, schedulerName="absent")
    marks = {"gangop.io/identity": "0//a/0/1/v1", "gangop.io/promised": only_node(cluster)}
    forged["metadata"]["annotations"] = marks
    cluster.create(forged)
    idle_operator.start()
    cluster.create(clique_set("s", clique("a", pod=WHOLE_NODE)))
    cluster.wait_ready("s", 1)


def test_a_pod_with_an_enormous_limit_still_occupies_its_node(cluster, idle_operator):
    odd = plain_pod("odd", gpus=4, nodeName=only_node(cluster))
    resources = odd["spec"]["containers"][0]["resources"]
    resources["limits"]["memory"] = "1e102"
    resources["requests"] = {"memory": "1Mi"}
    cluster.create(odd)
    idle_operator.start()
    cluster.create(clique_set("s", clique("a", pod=WHOLE_NODE)))
    cluster.wait_reason("s", "InsufficientCapacity")


@pytest.mark.parametrize("change", [{"setReplica": 5}, {"podCliqueSet": "other"}])
def test_a_gang_cannot_be_given_another_identity(cluster, operator, change):
    cluster.add_rack(1)
    cluster.create(clique_set("s", clique("a")))
    cluster.wait_ready("s", 1)
    with pytest.raises(ApiError, match=next(iter(change))):
        cluster.patch("PodGang", "s-0", {"spec": change})


def test_a_users_terminal_escapes_do_not_reach_the_log(cluster, operator):
    cluster.create(clique_set("s", clique("a", labels={"gangop.io/\x1b[2Jx\nERROR forged": "v"})))
    until(lambda: "InvalidSpec" in operator.log.read_text())
    (line,) = (each for each in operator.log.read_text().split("\n") if "forged" in each)
    assert "\\x1b[2Jx ERROR forged" in line
