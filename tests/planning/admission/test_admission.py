import pytest

from gangop.placement import search
from tests.builders import (
    UNPINNABLE,
    claim_template,
    clique,
    clique_set,
    compute_domain,
    device_class,
    gang,
    gpu_slice,
    group,
    hostnames,
    job,
    nominated,
    pin,
    plain_pod,
    pod_spec,
    twelve_plus_six,
    uids,
)
from tests.rig import Rig, both_paths

WHOLE_NODE = pod_spec(gpus=4)


def reason(rig, name):
    return rig.status("PodGang", name).get("reason")


@both_paths
def test_room_is_not_promised_twice_even_across_a_restart(direct_launch):
    def promises():
        statuses = (each.get("status", {}) for each in rig.all("PodGang"))
        return [uid for each in statuses for uid in each.get("placement", {}).get("promises", ())]

    rig = Rig(nodes=15, direct_launch=direct_launch)
    rig.put(gang("b", 10))
    while not (promises() or rig.released()):
        assert rig.step("b") | rig.admit_round()
    # A direct launch stores its promises as the pins of its pods.
    assert (len(promises()), len(rig.released())) == ((0, 10) if direct_launch else (10, 0))
    rig.restart()
    rig.put(gang("a", 10))
    rig.schedule()
    assert (len(rig.released("a-")), len(rig.pods("a-")), len(rig.released("b-"))) == (0, 10, 10)
    assert (
        "needs 10 nodes with 4 nvidia.com/gpu; the cluster has 5 (10 used in this namespace)"
        in (rig.status("PodCliqueSet", "a")["message"])
    )


@both_paths
def test_the_order_is_priority_and_then_age(direct_launch):
    rig = Rig(nodes=0, direct_launch=direct_launch)
    for name, priority in (("old", 0), ("young", 0), ("urgent", 5)):
        rig.put(gang(name, 2, priority=priority))
        rig.advance(1)
    rig.settle()
    started = []
    for rack in "abc":
        rig.add_rack(rack, 2)
        rig.schedule()
        started += {name.split("-")[0] for name in hostnames(rig.released())} - set(started)
    assert started == ["urgent", "old", "young"]


@both_paths
def test_every_minimum_goes_before_any_surplus(direct_launch):
    rig = Rig(nodes=0, direct_launch=direct_launch)
    members = clique("x", 3, 1, pod=WHOLE_NODE), clique("y", 2, 1, pod=WHOLE_NODE)
    rig.put(clique_set("a", *members, groups=[group("g", ["y"], replicas=2)]))
    rig.put(gang("b", 2))
    rig.settle()
    rig.add_rack("r", 5)
    rig.schedule()
    expected = ["a-0-g-0-y-0", "a-0-g-1-y-0", "a-0-x-0", "b-0-w-0", "b-0-w-1"]
    assert hostnames(rig.released()) == expected
    assert reason(rig, "a-0") == "WaitingForReadiness"
    rig.run()
    assert reason(rig, "a-0") == "InsufficientCapacity"


@both_paths
@pytest.mark.parametrize("small", [job, gang])
def test_short_lived_gangs_pass_a_large_one_but_cannot_starve_it(direct_launch, small):
    rig = Rig(nodes=4, direct_launch=direct_launch)
    running = ["first"]
    rig.put(gang("first", 2))
    rig.schedule()
    rig.advance(1)
    rig.put(gang("large", 4))
    rig.schedule()
    for turn in range(5):
        rig.advance(1)
        rig.put(small(f"small{turn}", 2))
        rig.schedule()
        assert turn or rig.released("small0")
        running.append(f"small{turn}")
        rig.delete_set(running.pop(0))
        rig.schedule()
        if rig.released("large"):
            return
    raise AssertionError("The large gang starved")


@both_paths
def test_a_gang_that_could_never_fit_keeps_no_nodes(direct_launch):
    rig = Rig(nodes=4, direct_launch=direct_launch)
    rig.put(gang("large", 5))
    for name in "xy":
        rig.schedule()
        rig.advance(1)
        rig.put(gang(name, 2))
    rig.schedule()
    assert len(rig.released()) == 4


@both_paths
def test_a_quorum_is_admitted_whole_and_within_one_nvlink_domain(direct_launch):
    rig = Rig(nodes=0, direct_launch=direct_launch)
    rig.add_rack("a", 16)
    rig.add_rack("b", 18)
    rig.cordon("b-node-0")
    rig.put(compute_domain("rack", 18))
    rig.put(twelve_plus_six())
    rig.schedule()
    assert not rig.released()
    message = rig.status("PodGang", "llm-0-prefill-3")["message"]
    assert "needs 18 nodes with 4 nvidia.com/gpu in one nvlink domain; the best has 17" in message
    rig.cordon("b-node-0", cordoned=False)
    rig.settle()
    assert len(rig.released()) == 12
    rig.schedule()
    assert {pin(pod)[:2] for pod in rig.pods()} == {"b-"}


@both_paths
def test_room_that_is_kept_for_a_scaled_gang_goes_back_to_its_base(direct_launch):
    rig = Rig(nodes=2, direct_launch=direct_launch)
    rig.put(clique_set("s", clique("a", pod=WHOLE_NODE), groups=[group("g", ["a"], replicas=2)]))
    rig.settle()
    base = rig.pod("s-0-g-0-a-0")
    rig.remove("Node", pin(base))
    rig.remove("Pod", base["metadata"]["name"])
    rig.schedule()
    assert hostnames(rig.released()) == ["s-0-g-0-a-0"]


@both_paths
def test_a_gang_that_half_binds_is_rolled_back_backs_off_and_avoids_the_node(direct_launch):
    rig = Rig(nodes=4, direct_launch=direct_launch)
    rig.refusing = {"rack-node-1"}
    rig.put(gang("s", 3))
    rig.schedule()
    first = uids(rig.pods())
    rig.advance(299)
    rig.settle()
    assert uids(rig.pods()) == first
    rig.now = rig.deadline("s")
    rig.settle()
    rig.reap()
    assert (len(rig.pods()), rig.released(), first & uids(rig.pods())) == (3, [], set())
    assert reason(rig, "s-0") == "SchedulingTimeout"
    rig.now = rig.deadline("s")
    rig.run()
    assert rig.status("PodGang", "s-0")["phase"] == "Running"
    assert "setback" not in rig.objects["PodGang", "s-0"]["spec"]


@both_paths
def test_a_clique_that_is_added_to_a_half_bound_gang_is_rolled_back_with_it(direct_launch):
    rig = Rig(nodes=4, direct_launch=direct_launch)
    rig.refusing = {"rack-node-1"}
    members = clique("a", 2, pod=pod_spec(4)), clique("b", 1, pod=pod_spec(4))
    rig.put(clique_set("s", members[0]))
    rig.schedule()
    rig.set_pod(rig.pod("s-0-a-0"), ready=True)  # Else the edit itself would begin a new attempt.
    rig.put(clique_set("s", *members))
    rig.schedule()
    assert rig.pod("s-0-b-0")["spec"]["nodeName"]
    first = uids(rig.pods())
    rig.advance(301)
    rig.settle()
    rig.reap()
    assert (reason(rig, "s-0"), first & uids(rig.pods())) == ("SchedulingTimeout", set())


@both_paths
def test_the_backoff_grows_and_the_pin_loosens(direct_launch):
    rig = Rig(nodes=2, direct_launch=direct_launch)
    rig.refusing = {"rack-node-0", "rack-node-1", None}
    rig.put(gang("s", 1))
    seen = []
    for _ in range(3):
        rig.schedule()
        pinned = pin(rig.pod("s-0-w-0"))
        rig.now = rig.deadline("s")
        rig.settle()
        seen.append((pinned, (rig.deadline("s") - rig.now).seconds))
        rig.now = rig.deadline("s")
    assert seen == [("rack-node-0", 5), ("rack-node-1", 10), (None, 20)]


@both_paths
def test_a_replacement_that_times_out_goes_alone(direct_launch):
    rig = Rig(nodes=3, direct_launch=direct_launch)
    rig.put(gang("s", 2))
    rig.run()
    rig.refusing = {"rack-node-1"}
    survivor = rig.pod("s-0-w-0")
    rig.remove("Pod", rig.pod("s-0-w-1")["metadata"]["name"])
    for _ in range(2):
        rig.schedule()
        rig.now = rig.deadline("s")
    rig.schedule()
    assert (rig.pod("s-0-w-0"), pin(rig.pod("s-0-w-1"))) == (survivor, "rack-node-2")


@both_paths
def test_a_quorum_that_stays_short_is_rolled_back_whole(direct_launch):
    rig = Rig(nodes=19, direct_launch=direct_launch)
    rig.put(compute_domain("rack", 18))
    rig.put(twelve_plus_six())
    rig.settle()
    rig.refusing = {next(iter(rig.status("PodGang", "llm-0-prefill-3")["placement"]["nodes"]))}
    rig.schedule()
    first = uids(rig.pods())
    assert sum("nodeName" in pod["spec"] for pod in rig.pods()) == 17
    rig.advance(300)
    rig.settle()
    rig.reap()
    assert not first & uids(rig.pods())
    rig.advance(5)
    rig.schedule()
    assert sum("nodeName" in pod["spec"] for pod in rig.pods()) == 18


@both_paths
def test_optimistic_skips_the_fit_and_keeps_the_timeout(direct_launch):
    rig = Rig(nodes=0, direct_launch=direct_launch)
    rig.put(gang("s", 2, spec={"admission": "Optimistic"}))
    rig.settle()
    first = uids(rig.released())
    rig.advance(1000)
    rig.settle()
    assert len(first) == 2 and uids(rig.released()) == first
    rig.bind("s-0-w-0")
    rig.settle()
    rig.advance(300)
    rig.settle()
    assert reason(rig, "s-0") == "SchedulingTimeout"


@both_paths
def test_a_pod_that_a_pin_would_stop_is_not_pinned(direct_launch):
    rig = Rig(nodes=2, direct_launch=direct_launch)
    rig.put(gang("s", 2, pod=UNPINNABLE))
    rig.settle()
    rig.put(gang("t", 1))
    rig.settle()
    assert [pin(pod) for pod in rig.released()] == [None, None]


@both_paths
def test_pods_of_others_take_room_until_they_have_ended(direct_launch):
    rig = Rig(nodes=1, direct_launch=direct_launch)
    other = plain_pod("secret", gpus=1, nodeName="rack-node-0")
    other["metadata"]["namespace"] = "hidden"
    rig.put(other)
    rig.put(gang("s", 1))
    rig.settle()
    message = rig.status("PodGang", "s-0")["message"]
    assert "1 used by another namespace" in message
    assert "secret" not in message and "hidden" not in message
    rig.set_pod(other, phase="Succeeded")
    rig.settle()
    assert rig.released("s-")


@both_paths
def test_nodes_that_are_about_to_be_free_go_to_the_head_of_the_queue(direct_launch):
    rig = Rig(nodes=4, direct_launch=direct_launch)
    for name, pods in (("done", 4), ("large", 4), ("small", 1)):
        rig.put(gang(name, pods))
        rig.schedule()
        rig.advance(1)
    rig.scale("PodCliqueSet", "done", 0)
    rig.settle()
    for pod in rig.all("Pod"):
        if "deletionTimestamp" in pod["metadata"]:
            rig.remove("Pod", pod["metadata"]["name"])
            rig.schedule()
    assert (len(rig.released("large")), rig.released("small")) == (4, [])


@both_paths
def test_a_replacement_does_not_wait_out_the_timeout_for_a_node_that_has_gone(direct_launch):
    rig = Rig(nodes=3, direct_launch=direct_launch)
    rig.put(gang("s", 2))
    rig.run()
    rig.remove("Pod", rig.pod("s-0-w-1")["metadata"]["name"])
    rig.settle()
    rig.remove("Node", pin(rig.pod("s-0-w-1")))
    rig.settle()
    rig.advance(5)
    rig.settle()
    assert pin(rig.pod("s-0-w-1")) == "rack-node-2"


@both_paths
def test_a_demand_that_breaks_the_search_hurts_only_itself(monkeypatch, direct_launch):
    def place(trial, items):
        assert items[0].size != 3
        return real(trial, items)

    real, rig = search.place, Rig(nodes=5, direct_launch=direct_launch)
    monkeypatch.setattr(search, "place", place)
    rig.put(gang("a", 3))
    rig.put(gang("b", 2))
    rig.settle()
    assert len(rig.released("b-")) == 2
    assert "gangop's log" in rig.status("PodGang", "a-0")["message"]


@both_paths
def test_a_waiting_gang_cannot_take_the_node_of_a_pod_that_is_being_replaced(direct_launch):
    rig = Rig(nodes=4, direct_launch=direct_launch)
    rig.put(gang("running", 3))
    rig.run()
    rig.put(gang("waiting", 2))
    rig.settle()
    rig.remove("Pod", rig.pod("running-0-w-0")["metadata"]["name"])
    rig.admit_round()
    rig.schedule()
    assert (len(rig.released("running")), rig.released("waiting")) == (3, [])
    rig.scale("PodCliqueSet", "running", 0)
    rig.settle()
    rig.reap()
    assert len(rig.released("waiting")) == 2


@both_paths
def test_replacements_do_not_count_as_passing_a_waiting_gang(direct_launch):
    rig = Rig(nodes=4, direct_launch=direct_launch)
    rig.put(gang("running", 3))
    rig.run()
    rig.advance(1)
    rig.put(gang("large", 2))
    rig.settle()
    rig.advance(1)
    rig.remove("Pod", rig.pod("running-0-w-0")["metadata"]["name"])
    rig.run()
    rig.put(gang("small", 1))
    rig.settle()
    assert rig.released("small")


@both_paths
def test_a_loose_gang_is_kept_off_nodes_that_are_promised_to_others(direct_launch):
    rig = Rig(nodes=2, direct_launch=direct_launch)
    rig.put(gang("pinned", 1))
    rig.settle()
    rig.put(device_class())
    rig.put(gpu_slice("rack-node-1", ["80Gi"]))
    rig.put(claim_template("c", 1, "url('https://example.com').getScheme() == 'https'"))
    rig.put(clique_set("loose", clique("w", pod=pod_spec(claims=["c"]))))
    rig.settle()
    affinity = rig.pod("loose-0-w-0")["spec"]["affinity"]["nodeAffinity"]
    (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    taken = [pin(rig.pod("pinned-0-w-0"))]
    assert term["matchExpressions"] == [
        {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": taken}
    ]


def test_a_spread_that_cannot_be_pinned_is_nominated_and_keeps_all_its_domains():
    rig = Rig(nodes=2)
    rig.put(gang("pinned", 1))
    rig.settle()
    rig.put(gang("loose", 1, pod=UNPINNABLE))
    rig.settle()
    (pod,) = rig.released("loose")
    assert nominated(pod) == "rack-node-1"
    assert not any("required" in key for key in pod["spec"]["affinity"]["nodeAffinity"])


@both_paths
def test_a_mere_preference_does_not_cost_the_pin(direct_launch):
    rig = Rig(nodes=1, direct_launch=direct_launch)
    soft = [{"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}]
    rig.put(gang("s", 1, pod={"topologySpreadConstraints": soft}))
    rig.settle()
    assert pin(rig.pod("s-0-w-0"))
