"""What the scheduler is shown, and in which order, beside pods that are not gangop's."""

import itertools
from datetime import timedelta

import pytest

from tests.builders import (
    claim_template,
    clique,
    clique_set,
    device_class,
    gang,
    gpu_slice,
    group,
    homes,
    is_gated,
    is_live,
    job,
    nominated,
    pin,
    plain_pod,
    pod_spec,
    uids,
    versioned,
)
from tests.rig import Rig, both_paths

NODES = "rack-node-0", "rack-node-1"


def held_nodes(rig):
    pods = (*rig.placeholders(), *filter(is_gated, rig.pods()))
    return {pod["spec"].get("nodeName") or nominated(pod) for pod in pods} - {None}


def fences(rig):
    return [pod for pod in rig.placeholders() if "nodeName" in pod["spec"]]


def fill(rig, *nodes, name="p", **fields):
    for node in nodes:
        rig.put(plain_pod(f"{name}-{node}", gpus=4, nodeName=node, **fields))


def dying(rig):
    return [pod for pod in rig.all("Pod") if not is_live(pod)]


def reason(rig, name):
    return rig.status("PodCliqueSet", name).get("reason")


def add_rival(rig, name="rival", labels=(), **fields):
    """A pod that stays Pending, as the rig's scheduler binds only pods that have a hostname."""
    pod, labels = plain_pod(name, **{"gpus": 4} | fields), {"app": "rival", **dict(labels)}
    refuse(rig, rig.put(pod | {"metadata": {"name": name, "labels": labels}}))
    pods = rig.pods
    rig.pods = lambda prefix="": [each for each in pods(prefix) if "hostname" in each["spec"]]


def serving(version, **pod):
    return clique_set("s", clique("w", 2, pod=versioned(version, **pod)))


def with_dra():
    rig = Rig(nodes=2)
    rig.put(device_class())
    rig.put(claim_template("gpu", 4))
    for node in NODES:
        rig.put(gpu_slice(node, ["80Gi"] * 4))
    return rig, {"gpus": 0, "claims": ["gpu"]}


@pytest.mark.parametrize("dra", [False, True])
@pytest.mark.parametrize("restarts", [False, True])
def test_no_write_of_a_rollout_leaves_a_node_free_and_unheld(dra, restarts):
    rig, pod = with_dra() if dra else (Rig(nodes=2), {})
    rig.put(serving("1", **pod))
    rig.run()
    before, writes = homes(rig.pods()), rig.writes
    add_rival(rig, **pod)

    def check():
        running = {each["spec"].get("nodeName") for each in rig.pods()}
        released = set() if dra else {nominated(each) for each in rig.released()}
        closed = {each["spec"].get("nodeName") for each in rig.placeholders()}
        assert running | released | (closed if dra else held_nodes(rig)) >= set(NODES)

    rig.after_write = check
    rig.put(serving("2", **pod))
    while rig.tick():
        if restarts:
            rig.restart()
    assert homes(rig.pods()) == before and rig.writes > writes
    assert rig.condition("Updated")["status"] == "True" and not rig.placeholders()


def test_a_rollout_goes_on_if_placeholders_are_refused():
    rig = Rig(nodes=2)
    rig.put(serving("1"))
    rig.run()
    rig.admit_placeholder = lambda pod: "denied by a policy"
    rig.put(serving("2"))
    rig.converge()
    assert rig.condition("Updated")["status"] == "True"


def test_a_pod_that_requests_nothing_needs_no_placeholder():
    rig, seen = Rig(nodes=2), []
    rig.put(serving("1", gpus=0))
    rig.run()
    rig.after_write = lambda: seen.extend(rig.placeholders())
    rig.put(serving("2", gpus=0))
    rig.converge()
    assert rig.condition("Updated")["status"] == "True" and not seen


def test_a_successor_that_can_never_fit_holds_nothing():
    rig = Rig(nodes=2)
    rig.put(serving("1"))
    rig.run()
    rig.set_pod(rig.pods()[0], ready=False)  # One that is ready would not go for it.
    rig.put(serving("2", gpus=8))
    rig.converge()
    assert rig.status("PodGang", "s-0")["reason"] == "InsufficientCapacity"
    assert not held_nodes(rig)


def test_a_fence_is_taken_down_for_a_pod_of_higher_priority():
    rig, pod = with_dra()
    rig.put(serving("1", **pod))
    rig.run()
    add_rival(rig, **pod)
    rig.put(serving("2", **pod))
    rig.settle()
    node = fences(rig)[0]["spec"]["nodeName"]
    rig.put(plain_pod("urgent", priority=9) | {"status": {"nominatedNodeName": node}})
    rig.settle()
    assert node not in {each["spec"]["nodeName"] for each in fences(rig)}


@both_paths
def test_no_victim_goes_before_every_pod_is_nominated(direct_launch):
    rig = Rig(nodes=2, direct_launch=direct_launch)
    fill(rig, *NODES)

    def check():
        assert not dying(rig) or held_nodes(rig) == set(NODES)

    rig.after_write = check
    rig.put(gang("high", 2, priority=9))
    rig.settle()
    assert len(dying(rig)) == 2


def test_holds_that_are_always_lost_cost_few_victims():
    rig, victims = Rig(nodes=1), 0
    fill(rig, NODES[0])
    rig.put(gang("high", 1, priority=9))
    for minute in range(120):
        rig.wait(60)
        for pod in dying(rig):
            victims += 1
            rig.remove("Pod", pod["metadata"]["name"])
            fill(rig, NODES[0], name=f"p{minute}")
            rig.restart()
    assert (victims, reason(rig, "high")) == (4, "PlacementLost")
    rig.add_rack("new", 1)
    rig.run()
    assert reason(rig, "high") is None and "preemptions" not in rig.status("PodGang", "high-0")


def test_a_waiting_preemptor_leaves_its_rack_for_a_free_one():
    rig = Rig(nodes=2)
    fill(rig, *NODES)
    rig.put(gang("high", 2, priority=9, topologyConstraint={"pack": {"required": "nvlink"}}))
    rig.settle()
    rig.add_rack("new", 2)
    rig.settle()
    assert {pin(pod) for pod in rig.released("high")} == {"new-node-0", "new-node-1"}
    assert all(nominated(pod) in (None, pin(pod)) for pod in rig.pods("high"))


def test_one_large_victim_is_taken_and_not_four_young_ones():
    rig = Rig(nodes=2)
    fill(rig, NODES[0])
    rig.advance(60)
    for index in range(4):
        rig.put(plain_pod(f"small{index}", gpus=1, nodeName=NODES[1]))
    rig.put(gang("high", 1, priority=9))
    rig.settle()
    assert [pod["spec"]["nodeName"] for pod in dying(rig)] == [NODES[0]]


@pytest.mark.parametrize(("allowed", "guarded"), [(0, 0), (1, 1), (2, 2)])
def test_a_budget_is_shared_by_all_of_a_gangs_victims(allowed, guarded):
    rig = Rig(nodes=4)
    for index in range(4):
        pod = plain_pod(f"p{index}", gpus=4, nodeName=f"rack-node-{index}", priority=index // 2)
        rig.put(pod | {"metadata": pod["metadata"] | {"labels": {"priority": str(index // 2)}}})
    spec, status = {"selector": {"matchLabels": {"priority": "0"}}}, {"disruptionsAllowed": allowed}
    rig.put({"metadata": {"name": "b"}, "spec": spec, "status": status}, "PodDisruptionBudget")
    rig.put(gang("high", 2, priority=9))
    rig.settle()
    assert sorted(pod["spec"]["priority"] for pod in dying(rig)) == [0] * guarded + [1] * (
        2 - guarded
    )


def refuse(rig, pod):
    verdict = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": "full",
    }
    rig.edit(
        "Pod",
        pod["metadata"]["name"],
        lambda p: p.setdefault("status", {}).update(conditions=[verdict]),
    )


@both_paths
def test_only_the_pods_that_no_longer_fit_on_a_node_are_made_again(direct_launch):
    rig = Rig(nodes=2, direct_launch=direct_launch)
    rig.put(clique_set("s", clique("w", 4, pod=pod_spec(gpus=1))))
    rig.settle()
    before = rig.pods()
    rig.put(plain_pod("other", gpus=1, nodeName=pin(before[0])))
    for pod in before:
        refuse(rig, pod)
    rig.run()
    assert len(uids(before) - uids(rig.pods("s"))) == 1 and reason(rig, "s") is None


def passed_by(overtaker):
    """A gang of 4 that waited, and that only the overtaker is now in the way of."""
    rig = Rig(nodes=4)
    fill(rig, NODES[0])
    rig.put(gang("large", 4))
    rig.schedule()
    rig.advance(10)
    rig.put(overtaker)
    rig.schedule()
    rig.remove("Pod", f"p-{NODES[0]}")
    rig.schedule()
    return rig


def test_a_job_that_passed_a_gang_is_not_waited_for_without_end():
    rig = passed_by(job("endless", 1))
    rig.run()
    rig.put(gang("next", 1))
    rig.schedule()
    assert len(held_nodes(rig)) == 4 and not rig.released("next")
    rig.advance(24 * 3600 + 1)
    rig.schedule()
    assert rig.released("next") and not held_nodes(rig)
    assert "such as endless-0-w-0" in rig.status("PodCliqueSet", "large")["message"]


def test_a_service_is_not_waited_for_because_another_set_came_and_went():
    rig = passed_by(gang("service", 1))
    for name in "abc":
        rig.advance(10)
        rig.put(gang(name, 3))
        rig.schedule()
        assert len(rig.released(f"{name}-")) == 3 and not held_nodes(rig)
        rig.advance(60)
        rig.delete_set(name)


def test_sets_of_one_second_keep_their_order_after_a_restart():
    rig = Rig(nodes=0)
    for name in "za":
        rig.put(gang(name, 1))
    rig.settle()
    rig.edit("PodCliqueSet", "z", lambda body: body["metadata"].update(labels={"edited": "yes"}))
    rig.restart()
    rig.add_rack("new", 1)
    rig.settle()
    assert rig.released("z") and not rig.released("a")


def test_a_kind_that_may_not_be_read_holds_back_only_the_sets_that_need_it():
    rig, pod = with_dra()
    rig.cache.informers["ComputeDomain"].forbidden = True
    rig.put(serving("1", **pod))
    rig.put(gang("plain", 1))
    rig.run()
    assert reason(rig, "plain") is None and not rig.released("s-")
    assert "computedomains.resource.nvidia.com" in rig.status("PodCliqueSet", "s")["message"]


@pytest.mark.parametrize(("grace", "moves"), [(30, False), (86400, True)])
def test_a_pod_for_which_the_scheduler_preempts_waits_only_for_a_quick_victim(grace, moves):
    rig = Rig(nodes=2)
    rig.put(gang("s", 1, priority=9))
    rig.settle()
    (pod,), end = rig.pods(), (rig.now + timedelta(seconds=grace)).isoformat()
    victim = plain_pod("victim", gpus=4, nodeName=pin(pod))
    rig.put(victim | {"metadata": {"name": "victim", "deletionTimestamp": end}})
    refuse(rig, pod)
    rig.edit(
        "Pod", pod["metadata"]["name"], lambda p: p["status"].update(nominatedNodeName=pin(pod))
    )
    rig.settle()
    assert (pin(rig.pod("s-0-w-0")) != pin(pod)) == moves


def test_a_fence_stops_only_pods_like_those_that_want_devices():
    rig, pod = with_dra()
    rig.put(serving("1", **pod))
    rig.run()
    rig.put(serving("2", **pod))
    rig.settle()
    assert not fences(rig)
    add_rival(rig, **pod)
    rig.settle()
    (term,) = rig.cache.pods.get(
        "gangop-system", fences(rig)[0]["metadata"]["name"]
    ).occupant.requests.repels
    assert term.selects("team", {"app": "rival"})
    assert not term.selects("team", {"app": "bystander"}) and not term.selects(
        "b", {"app": "rival"}
    )


def one_gpu(name, version, **fields):
    return clique_set(name, clique("w", pod=versioned(version, gpus=1)), **fields)


def test_a_slow_rollout_does_not_hold_up_a_quick_one_on_its_node():
    rig = Rig(nodes=1)
    rig.put(plain_pod("other", gpus=2, nodeName=NODES[0]))
    for version in "12":
        rig.run()
        for name in ("slow", "quick"):
            rig.put(one_gpu(name, version))
    rig.settle()
    rig.put(one_gpu("newcomer", "1"))
    (old,) = (pod for pod in dying(rig) if pod["spec"]["hostname"].startswith("quick"))
    rig.remove("Pod", old["metadata"]["name"])
    rig.settle()
    assert rig.released("quick") and not rig.released("newcomer") and not rig.placeholders()
    rig.reap()
    assert rig.released("slow") and not rig.released("newcomer")


@pytest.mark.parametrize("gone", [False, True])
def test_a_place_that_is_kept_at_a_lower_priority_is_taken_before_any_victim(gone):
    rig = Rig(nodes=2)
    rig.put(gang("low", 1, recovery={"onMemberLoss": "RestartGang"}))
    rig.run()
    for index in range(4):
        rig.put(plain_pod(f"p{index}", gpus=1, nodeName=NODES[1]))
    rig.set_pod(rig.pod("low-0-w-0"), terminating=True)
    rig.settle()
    if gone:
        rig.reap()
    rig.put(gang("high", 1, priority=9))
    rig.settle()
    rig.reap()
    assert [pin(pod) for pod in rig.released("high")] == [NODES[0]]
    assert all(("Pod", f"p{index}") in rig.objects for index in range(4))


@pytest.mark.parametrize(("pods", "plain", "victims"), [(1, 4, 1), (4, 2, 4)])
def test_a_set_goes_before_plain_pods_if_that_takes_fewer(pods, plain, victims):
    rig = Rig(nodes=2 * pods)
    rig.put(gang("low", pods))
    rig.run()
    for node, index in itertools.product(range(pods, 2 * pods), range(plain)):
        rig.put(plain_pod(f"p{node}{index}", gpus=4 // plain, nodeName=f"rack-node-{node}"))
    rig.put(gang("high", pods, priority=9))
    rig.settle()
    assert [pod["spec"].get("hostname", "")[:3] for pod in dying(rig)] == ["low"] * victims


def test_a_gang_that_lacks_one_node_takes_two_plain_pods_and_not_a_gang_of_eight():
    rig = Rig(nodes=8)
    rig.put(gang("low", 8))
    rig.run()
    rig.add_rack("new", 8)
    for name in "ab":
        rig.put(plain_pod(name, gpus=2, nodeName="new-node-0"))
    rig.put(gang("high", 8, priority=9))
    rig.settle()
    assert {pod["metadata"]["name"] for pod in dying(rig)} == {"a", "b"}


def test_a_rollout_goes_on_if_a_webhook_takes_the_affinity_from_its_fences():
    rig, pod = with_dra()
    rig.put(serving("1", **pod))
    rig.run()
    add_rival(rig, **pod)

    def drop_affinity(placeholder):
        placeholder["spec"].pop("affinity", None)

    rig.admit_placeholder = drop_affinity
    rig.put(serving("2", **pod))
    rig.converge()
    assert rig.condition("Updated")["status"] == "True" and not rig.placeholders()


def test_the_places_of_surplus_stay_held_while_the_minimum_gets_its_claims():
    (rig, pod), recovery = with_dra(), {"onMemberLoss": "RestartGang"}
    for version in "12":
        rig.run()
        rig.put(
            clique_set("s", clique("w", 2, 1, pod=versioned(version, **pod)), recovery=recovery)
        )
    add_rival(rig, **pod)
    rig.settle()
    put = rig.put

    def with_no_claims_yet(body, kind=None):
        stored = put(body, kind)
        return put(stored | {"status": {}}, "Pod") if stored["spec"].get("hostname") else stored

    rig.put = with_no_claims_yet
    rig.reap()
    assert rig.status("PodGang", "s-0")["reason"] == "WaitingForClaims"
    assert {fence["spec"]["nodeName"] for fence in fences(rig)} == set(NODES)


@pytest.mark.parametrize("is_plain", [False, True])
def test_the_rest_of_a_place_that_a_higher_priority_took_is_free_to_others(is_plain):
    rig = Rig(nodes=2)
    rig.put(serving("1"))
    rig.run()
    rig.put(serving("2"))
    rig.settle()
    if is_plain:
        rig.put(plain_pod("high", gpus=1, priority=9, nodeName=dying(rig)[0]["spec"]["nodeName"]))
    else:
        rig.put(clique_set("high", clique("w", pod=pod_spec(1, priority=9))))
    rig.settle()
    rig.reap()
    rig.put(one_gpu("bystander", "1"))
    rig.run()
    rig.wait(60)
    assert rig.released("bystander")
    assert "surplus" not in rig.status("PodGang", "s-0")["message"]


def test_a_gang_that_waits_for_the_victim_of_another_says_so():
    rig = Rig(nodes=1)
    for name in "ab":
        rig.put(plain_pod(name, gpus=2, nodeName=NODES[0]))
    rig.put(clique_set("first", clique("w", pod=pod_spec(2, priority=9))))
    rig.settle()
    (victim,) = dying(rig)
    rig.put(clique_set("second", clique("w", pod=pod_spec(2, priority=9))))
    rig.settle()
    rig.remove("Pod", victim["metadata"]["name"])
    rig.wait(60)
    assert reason(rig, "first") == "WaitingForTermination"


def test_one_fence_keeps_off_all_the_pods_of_a_statefulset():
    rig, pod = with_dra()
    rig.put(serving("1", **pod))
    rig.run()
    rig.put(serving("2", **pod))
    for index in map(str, range(6)):
        own = {"statefulset.kubernetes.io/pod-name": index, "apps.kubernetes.io/pod-index": index}
        add_rival(rig, f"rival-{index}", own, **pod)
        rig.settle()
    assert len(fences(rig)) == 1


def test_replacements_that_preempt_hold_even_the_shared_node_that_one_of_them_is_leaving():
    rig = Rig(nodes=2)
    rig.put(clique_set("s", clique("w", 2, pod=pod_spec(3, priority=9))))
    rig.run()
    rig.add_rack("new", 1)
    fill(rig, "new-node-0")
    rig.edit("Node", NODES[0], lambda node: node.setdefault("spec", {}).update(unschedulable=True))
    for pod in rig.pods("s"):
        rig.set_pod(pod, terminating=True)
    rig.settle()
    assert len(dying(rig)) == 3 and held_nodes(rig) == {NODES[1], "new-node-0"}


def test_a_scaled_gang_keeps_no_place_while_the_pods_of_its_base_gang_are_refused():
    rig, spec = Rig(nodes=4), {"updateStrategy": {"maxUnavailable": 2}}
    for version in "12":
        rig.run()
        cliques = (clique(name, pod=versioned(version)) for name in "aw")
        rig.put(clique_set("s", *cliques, groups=[group("g", ["w"], 3)], spec=spec))
    rig.settle()
    assert len(held_nodes(rig)) == 3
    rig.limit_pods(1)
    rig.reap()
    rig.wait(60)
    assert not held_nodes(rig)


@pytest.mark.parametrize("busy", NODES)
def test_no_node_is_unheld_for_a_moment_when_the_wait_of_a_gang_ends(busy):
    rig = Rig(nodes=2)
    fill(rig, *NODES)
    rig.put(gang("large", 2))
    rig.settle()
    rig.advance(10)
    for node in NODES:
        rig.set_pod(rig.objects["Pod", f"p-{node}"], terminating=True)
        if node != busy:
            rig.remove("Pod", f"p-{node}")
    rig.settle()

    def check():
        assert {nominated(pod) for pod in rig.pods("large")} == set(NODES)

    check()
    rig.after_write = check
    rig.remove("Pod", f"p-{busy}")
    rig.settle()
    assert len(rig.released("large")) == 2


@pytest.mark.parametrize(("priority", "is_kept"), [(5, True), (9, False)])
def test_only_a_nominee_of_equal_or_higher_priority_takes_a_cleared_node(priority, is_kept):
    rig = Rig(nodes=1)
    fill(rig, NODES[0])
    rig.put(clique_set("high", clique("w", pod=versioned("1", priority=9))))
    rig.settle()
    other = plain_pod("other", gpus=4, priority=priority)
    rig.put(other | {"status": {"nominatedNodeName": NODES[0]}})
    rig.settle()
    rig.reap()
    assert bool(rig.released("high")) == is_kept
