"""Nodes on which pods never become ready, are rejected or crash, and nodes that are down."""

import pytest

from tests.builders import clique, clique_set, gang, homes, nominated, plain_pod, pod_spec, uids
from tests.planning.recovery.helpers import (
    converge,
    exit_with,
    failure,
    node_of,
    progress,
    reject,
    run,
    set_ready,
)
from tests.planning.rollout.helpers import hours, plain, ready, story, up
from tests.rig import Rig


def test_a_repair_that_lands_on_the_bad_node_again_is_tried_elsewhere():
    rig = up(plain("1"))
    sick = rig.pod("s-0-a-3")
    rig.set_pod(sick, ready=False)
    rig.put(plain("3"))
    hours(rig, 12, lambda pod: pod["spec"]["nodeName"] != sick["spec"]["nodeName"])
    assert ready(rig) == "3333", story(rig)


def test_a_surge_pod_on_a_bad_node_is_tried_elsewhere():
    update = {"maxSurge": 1, "maxUnavailable": 0}
    rig = up(plain("1", update=update))
    rig.put(plain("3", update=update))
    rig.schedule()
    bad = rig.pod("s-0-a-4")["spec"]["nodeName"]
    hours(rig, 12, lambda pod: pod["spec"]["nodeName"] != bad)
    assert ready(rig) == "3333", story(rig)


def test_a_grown_minimum_on_a_bad_node_meets_the_startup_timeout():
    rig = up(plain("1", 3, 3))
    rig.put(plain("1", 4, 4))
    rig.schedule()
    bad = rig.pod("s-0-a-3")["spec"]["nodeName"]
    hours(rig, 12, lambda pod: pod["spec"]["nodeName"] != bad)
    assert ready(rig) == "1111", story(rig)


@pytest.mark.parametrize("manifest", [run(maxRestarts=0), gang("s", 3)], ids=["run", "service"])
@pytest.mark.parametrize("at_first_start", [True, False])
def test_a_kubelet_that_rejects_a_pod_gets_no_other(manifest, at_first_start):
    rig = Rig(nodes=5)
    rig.put(manifest)
    rig.schedule() if at_first_start else rig.converge()
    bad = node_of(rig, "s-0-w-1")
    reject(rig, rig.pod("s-0-w-1"))
    rig.converge()
    assert progress(rig)[1:] == (0, "Running")
    assert bad not in homes(rig.pods()).values()
    assert "no healthy devices" in failure(rig)["message"]


@pytest.mark.parametrize("policy", ["RestartGang", "ReplacePod"])
def test_a_rank_that_crashes_tries_another_node_and_its_peers_stay(policy):
    rig = up(run(onMemberLoss=policy), nodes=5)
    tried, before = [], homes(rig.pods())
    for _ in range(3):
        tried.append(node_of(rig, "s-0-w-1"))
        exit_with(rig, "s-0-w-1", 1, ago=2)
        rig.converge()
        rig.wait(20)
        rig.converge()
    assert len(set(tried)) == 3
    assert homes(rig.pods()) | {"s-0-w-1": None} == before | {"s-0-w-1": None}


def test_on_a_full_cluster_it_keeps_the_node_that_it_crashed_on():
    rig = up(run(), nodes=3)
    before = homes(rig.pods())
    rig.put(gang("waiting", 1))
    exit_with(rig, "s-0-w-1", 1, ago=2)
    rig.settle()
    assert before["s-0-w-1"] in map(nominated, rig.placeholders())
    rig.converge()
    assert (homes(rig.released()), progress(rig)) == (before, (2, 1, "Running"))


@pytest.mark.parametrize(("policy", "kept"), [("RestartGang", 0), ("ReplacePod", 2)])
def test_node_lost_after_gives_up_the_pods_of_a_node_that_stays_down(policy, kept):
    rig = up(run(onMemberLoss=policy, nodeLostAfter="30s", maxRestarts=0), nodes=5)
    before, dead = uids(rig.pods()), node_of(rig, "s-0-w-1")
    for is_up in (False, True, False):
        set_ready(rig, dead, ready=is_up)
        rig.wait(29)
    assert uids(rig.pods()) == before
    assert f"{dead}, which is NotReady" in rig.status("PodGang", "s-0")["message"]
    rig.restart()
    rig.wait(1)
    converge(rig, dead)
    assert (len(before & uids(rig.pods())), progress(rig)[1:]) == (kept, (0, "Running"))
    assert dead not in homes(rig.pods()).values()


def test_by_default_a_node_that_is_down_is_left_to_kubernetes():
    rig = up(run())
    before = uids(rig.pods())
    set_ready(rig, node_of(rig, "s-0-w-1"))
    rig.wait(3600)
    assert uids(rig.pods()) == before


def test_node_lost_after_holds_back_until_an_outage_is_over():
    rig = up(run(nodeLostAfter="30s"), nodes=8)
    before, (dead, *others) = uids(rig.pods()), homes(rig.pods()).values()
    rig.wait(3600)
    set_ready(rig, dead, *others)
    rig.wait(3600)
    assert "much of the cluster" in rig.status("PodGang", "s-0")["message"]
    set_ready(rig, *others, ready=True)
    rig.wait(119)
    assert uids(rig.pods()) == before
    rig.wait(1)
    assert failure(rig)["node"] == dead


def test_a_pod_that_tolerates_a_dead_node_is_not_replaced_without_end():
    anything = {"tolerations": [{"operator": "Exists"}]}
    pod = pod_spec(nodeSelector={"kubernetes.io/hostname": "rack-node-0"}, **anything)
    rig = up(clique_set("s", clique("a", pod=pod), recovery={"nodeLostAfter": "10s"}))
    set_ready(rig, "rack-node-0")
    for _ in range(5):
        rig.wait(60)
        rig.bind()
    assert len(rig.all("Pod")) == 2


@pytest.mark.parametrize(("programs", "suspects"), [("aaa", []), ("abc", ["rack-node-0"])])
def test_containers_that_crash_in_place_count_once_for_each_program(programs, suspects):
    rig = Rig(nodes=10)
    for number, program in enumerate(programs):
        rig.put(clique_set(f"s{number}", clique("w", pod=pod_spec(1, serviceAccountName=program))))
        rig.converge()
        exit_with(rig, f"s{number}-0-w-0", 1)
        rig.wait(60)
    assert sorted(rig.operator.admission.tracker.suspects.refresh()) == suspects


@pytest.mark.parametrize(("failing", "suspects"), [([0], ["rack-node-0"]), ([0, 1], [])])
def test_a_program_that_fails_on_all_its_nodes_at_once_condemns_none(failing, suspects):
    rig = Rig(nodes=10)
    for _ in range(3):
        rig.put(run(2, maxRestarts=0))
        rig.converge()
        for rank in failing:
            exit_with(rig, f"s-0-w-{rank}", 1, f"rank {rank}: ImportError")
        rig.wait(2)
        rig.delete_set("s")
    assert sorted(rig.operator.admission.tracker.suspects.refresh()) == suspects


def test_a_container_that_keeps_crashing_beside_ready_peers_tries_two_more_nodes():
    rig, tried = up(gang("s", 3)), []
    for _ in range(20):
        tried.append(node_of(rig, "s-0-w-1"))
        exit_with(rig, "s-0-w-1", 1)
        rig.set_pod(rig.pod("s-0-w-1"), ready=False)
        rig.converge()
        rig.wait(100)
    assert (len(set(tried[:3])), len(set(tried)), progress(rig)[:2]) == (1, 3, (1, 0))


def test_a_run_holds_its_nodes_before_it_crashes_once_a_pending_pod_wants_them():
    rig = up(run(2), nodes=2)
    nodes = set(homes(rig.pods()).values())
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    rig.put(plain_pod("no-gpus") | {"status": {"conditions": [refused]}})
    rig.settle()
    assert rig.placeholders() == []
    rig.put(plain_pod("rival", gpus=4) | {"status": {"conditions": [refused]}})
    rig.settle()
    exit_with(rig, "s-0-w-1", 1)
    assert set(map(nominated, rig.placeholders())) == nodes
    rig.wait(2)
    assert set(map(nominated, rig.placeholders())) == nodes
    rig.put(run(2) | {"spec": run(2)["spec"] | {"suspend": True}})
    rig.settle()
    assert rig.placeholders() == []
