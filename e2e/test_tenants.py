"""What one tenant writes must not hurt the others."""

import json
import re
from pathlib import Path

import pytest

from e2e.cluster import until
from e2e.conftest import GANGOP
from e2e.test_explain import User
from gangop.kube.client import ApiError
from tests.builders import clique, clique_set, gang, plain_pod, pod_spec, quota, uids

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


def test_huge_sets_under_a_small_quota_take_little_memory(cluster, idle_operator):
    cluster.add_rack(1)
    cluster.set_quota(quota(10))
    # With this many neighbours, each set builds so little that the test is quick.
    for number in range(17):
        cluster.create(clique_set(f"idle{number}", clique("w"), replicas=0))
    for name in "abc":
        cluster.create(clique_set(name, clique("w"), replicas=100_000))
    operator = idle_operator.start(command=GANGOP)  # A fork would seem smaller than it is.
    for name in "abc":
        assert cluster.wait_reason(name, "PodCreationFailed", "quota")["pods"] == 100_000
    until(lambda: len(cluster.bound()) == 10)
    assert len(cluster.list("PodGang")) < 100
    if (status := Path(f"/proc/{operator.process.pid}/status")).exists():
        assert int(re.search(r"VmHWM:\s+(\d+) kB", status.read_text())[1]) < 500_000


def test_a_pod_gang_that_is_edited_out_of_shape_is_made_again_under_its_pods(cluster, operator):
    cluster.add_rack(1)
    cluster.create(clique_set("s", clique("a", 2)))
    pods = uids(cluster.wait_ready("s", 2))
    stranger = {"name": "b", "replicas": 5, "minAvailable": 5}
    # That could be a clique which has left the template, so the PodGang is only put right.
    cluster.patch("PodGang", "s-0", {"spec": {"cliques": [stranger]}})
    until(lambda: [c["name"] for c in cluster.get("PodGang", "s-0")["spec"]["cliques"]] == ["a"])
    for change in {"cliques": [stranger] * 2}, {"attemptStartedAt": "0000-01-01T00:00:00Z"}:
        edited = uids([cluster.patch("PodGang", "s-0", {"spec": change})])
        until(lambda edited=edited: uids(cluster.list("PodGang")) - edited)
        assert uids(cluster.wait_ready("s", 2)) == pods
    assert uids(cluster.ever(bool)) == pods


def test_a_deeply_nested_pod_spec_stops_no_watch_and_no_list(cluster, operator):
    cluster.add_rack(1)
    deep = json.dumps(clique_set("deep", clique("a", pod=pod_spec(odd="HERE"))))
    manifest = operator.log.with_name("deep.json")
    manifest.write_text(deep.replace('"HERE"', "[" * 2000 + "]" * 2000))
    made = cluster.kubectl("create", "--raw", cluster.path("PodCliqueSet"), "-f", manifest)
    assert not made.returncode, made.stderr
    cluster.create(clique_set("s", clique("a")))
    cluster.wait_ready("s", 1)
    cluster.wait_reason("deep", "InvalidSpec", "nested")
    assert len(cluster.list("PodCliqueSet")) == 2


def test_the_queue_shows_a_tenant_no_figure_that_its_rights_would_make_wrong(
    cluster, operator, kubeconfig, tmp_path
):
    cluster.add_rack(2)
    for name, pods in ("runs", 1), ("older", 3), ("newer", 2):
        cluster.create(gang(name, pods))
        if name == "runs":
            cluster.wait_ready(name, 1)
        else:
            cluster.wait_reason(name, "InsufficientCapacity")
    full = json.loads(User(cluster, kubeconfig, tmp_path).gangop("queue", "-ojson").stdout)
    older, newer = full["items"]
    assert (older["name"], older["gpus"], newer["gpus"]) == ("older-0", 12, 8)
    assert older["position"] < newer["position"]
    assert (4, 4) in [(rack["used"], rack["free"]) for rack in full["freeGpus"]["racks"]]
    assert not full["leftOut"]

    cluster.kubectl("create", "role", "r", "--verb=list", "--resource=pcs,podgangs,pods")
    cluster.kubectl("create", "rolebinding", "r", "--role=r", "--user=tenant")
    config = json.loads(cluster.kubectl("config", "view", "--flatten", "--minify", "-ojson").stdout)
    config["users"][0]["user"]["as"] = "tenant"
    (tmp_path / "tenant").write_text(json.dumps(config))
    tenant = User(cluster, tmp_path / "tenant", tmp_path)
    text = until(lambda: tenant.gangop("queue", "-A", code=None).stdout, "the role")
    assert [line.split()[:5] for line in text.splitlines()[1:3]] == [
        ["?", f"{cluster.namespace}/older-0", "3", "12", "0"],
        ["?", f"{cluster.namespace}/newer-0", "2", "8", "0"],
    ]
    assert "FREE" not in text
    assert "Left out Free GPUs, as you may not list nodes, pods" in text
