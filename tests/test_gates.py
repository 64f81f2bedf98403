from tests.manifests import clique, clique_set, condition, group, hostnames, pod_spec, uids
from tests.rig import both_paths, gated_path


def serving():
    return clique_set(
        "s",
        clique("front", 2, 1),
        clique("work", 2),
        groups=[group("g", ["work"], replicas=3, minimum=1)],
    )


@gated_path
def test_nothing_is_released_until_the_whole_minimum_exists(rig):
    def check():
        assert not rig.released() or len(rig.pods("s-0-g-0")) + len(rig.pods("s-0-front-0")) == 3

    rig.put(serving())
    rig.after_write = check
    rig.settle()
    assert hostnames(rig.released()) == ["s-0-front-0", "s-0-g-0-work-0", "s-0-g-0-work-1"]


@gated_path
def test_admission_is_stored_before_a_gate_is_lifted(rig):
    rig.put(clique_set("s", clique("a", 2)))
    while not rig.released():
        earlier = [gang.get("status", {}).get("phase") for gang in rig.all("PodGang")]
        assert rig.step("s") | rig.admit_round()
    assert earlier == ["Admitted"]


@both_paths
def test_fault_1_scaled_gangs_need_each_base_clique_scheduled_and_none_ready(rig):
    rig.put(serving())
    rig.settle()
    rig.bind("s-0-g-0")
    rig.settle()
    assert not rig.released("s-0-g-1")
    assert rig.status("PodGang", "s-0-g-1")["reason"] == "WaitingForBaseGang"
    rig.bind("s-0-front")
    rig.settle()
    assert len(rig.released()) == 8


@both_paths
def test_a_terminating_base_pod_does_not_count_as_scheduled(rig):
    rig.put(serving())
    rig.settle()
    rig.bind()
    rig.set_pod(rig.pod("s-0-front-0"), terminating=True)
    rig.settle()
    assert not rig.released("s-0-g-1")


@both_paths
def test_phases_follow_the_minimum(rig):
    rig.put(clique_set("s", clique("a", 2)))
    seen = []
    for advance in (
        rig.settle,
        rig.schedule,
        rig.run,
        lambda: rig.set_pod(rig.pod("s-0-a-0"), ready=False),
    ):
        advance()
        rig.settle()
        status = rig.status("PodGang", "s-0")
        seen.append((status["phase"], status.get("reason")))
    assert seen == [
        ("Admitted", "WaitingForScheduler"),
        ("Scheduled", "WaitingForReadiness"),
        ("Running", None),
        ("Degraded", "MinAvailableBreached"),
    ]
    owner = rig.objects["PodCliqueSet", "s"]
    assert condition(owner, "Scheduled")["status"] == "True"
    assert "a has 1 of 2" in condition(owner, "Ready")["message"]


@both_paths
def test_a_foreign_gate_is_named(rig):
    gates = [{"name": "example.com/quota"}]
    rig.put(clique_set("s", clique("a", pod=pod_spec(schedulingGates=gates))))
    rig.schedule()
    assert rig.pod("s-0-a-0")["spec"]["schedulingGates"] == gates
    assert "example.com/quota" in rig.status("PodCliqueSet", "s")["message"]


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
