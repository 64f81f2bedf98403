"""Pods that the API server refuses, as under a ResourceQuota."""

from tests.builders import clique, clique_set, condition, group, hostnames, uids
from tests.planning.admission.test_gates import serving
from tests.rig import both_paths


@both_paths
def test_a_refused_minimum_is_undone_and_tried_again_at_its_deadline(rig):
    # No ResourceQuota is in sight, so only the deadline can bring the next try.
    rig.admit = lambda pod: "exceeded quota." if len(rig.all("Pod")) >= 2 else None
    rig.put(serving())
    rig.settle()
    assert not rig.pods()
    status = rig.status("PodGang", "s-0")
    assert status["reason"] == "PodCreationFailed"
    assert "exceeded quota" in status["message"]
    rig.admit = lambda pod: None
    rig.now = rig.deadline("s")
    rig.schedule()
    assert len(rig.released()) == 8


@both_paths
def test_quota_goes_to_minimums_before_surplus(rig):
    rig.limit_pods(7)
    rig.put(serving())
    rig.run()
    assert len(rig.released()) == 7
    assert hostnames(rig.pods("s-0-front")) == ["s-0-front-0"]
    owner = rig.objects["PodCliqueSet", "s"]
    assert condition(owner, "Ready")["status"] == "True"
    assert owner["status"]["reason"] == "PodCreationFailed"


@both_paths
def test_a_role_that_cannot_wake_does_not_hold_back_a_replacement(rig):
    rig.put(clique_set("s", clique("front", 2), clique("big", 0, 4)))
    rig.run()
    rig.limit_pods(3)
    rig.scale("PodClique", "s-0-big", 4)
    rig.settle()
    rig.remove("Pod", rig.pod("s-0-front-0")["metadata"]["name"])
    rig.settle()
    assert hostnames(rig.pods()) == hostnames(rig.released()) == ["s-0-front-0", "s-0-front-1"]


@both_paths
def test_a_refused_replacement_leaves_the_running_pods(rig):
    rig.put(clique_set("s", clique("a", 3)))
    rig.run()
    rig.limit_pods(2)
    rig.remove("Pod", rig.pod("s-0-a-1")["metadata"]["name"])
    survivors = uids(rig.pods())
    rig.settle()
    assert uids(rig.pods()) == survivors
    assert rig.status("PodGang", "s-0")["reason"] == "PodCreationFailed"


@both_paths
def test_a_group_that_wakes_beside_a_running_role_is_all_or_nothing(rig):
    cliques = clique("front"), clique("lead"), clique("work", 3)
    rig.put(clique_set("s", *cliques, groups=[group("g", ["lead", "work"], replicas=0)]))
    rig.run()
    rig.limit_pods(3)
    rig.scale("PodCliqueScalingGroup", "s-0-g", 1)
    rig.schedule()
    assert hostnames(rig.pods()) == ["s-0-front-0"]
