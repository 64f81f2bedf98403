from tests.builders import clique, clique_set, group, hostnames, pod_spec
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
def test_scaled_gangs_need_each_base_clique_scheduled_and_none_ready(rig):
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
def test_a_foreign_gate_is_named(rig):
    gates = [{"name": "example.com/quota"}]
    rig.put(clique_set("s", clique("a", pod=pod_spec(schedulingGates=gates))))
    rig.schedule()
    assert rig.pod("s-0-a-0")["spec"]["schedulingGates"] == gates
    assert "example.com/quota" in rig.status("PodCliqueSet", "s")["message"]
