import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gangop.planning.grouping.subset_sum import Item, fill
from tests.builders import (
    claimer,
    clique,
    clique_set,
    compute_domain,
    environment,
    group,
    hostnames,
    plain_pod,
    pod_spec,
    quota,
    twelve_plus_six,
    uids,
)
from tests.rig import Rig


def test_too_few_pods_release_nothing_and_heal_by_scaling(rig):
    rig.put(compute_domain("rack", 18))
    rig.put(twelve_plus_six(prefill=3))
    rig.schedule()
    assert (len(rig.pods()), len(rig.released())) == (15, 0)
    status = rig.status("PodCliqueSet", "llm")
    assert status["reason"] == "ComputeDomainUnsatisfiable"
    for part in ("needs 18 nodes", "only 15 pods", "numNodes: 15", "computeDomainMode"):
        assert part in status["message"]
    rig.scale("PodCliqueScalingGroup", "llm-0-prefill", 4)
    rig.schedule()
    assert len(rig.released()) == 18


def test_growing_a_waiting_gang_gives_every_pod_the_new_world(rig):
    rig.put(compute_domain("rack", 4))
    rig.put(claimer("s", 3))
    rig.settle()
    rig.put(claimer("s", 4))
    rig.settle()
    seen = {(env["GANGOP_RANK"], env["GANGOP_WORLD_SIZE"]) for env in map(environment, rig.pods())}
    assert seen == {(str(rank), "4") for rank in range(4)}


def test_pods_of_a_replaced_domain_are_made_again_and_not_released_in_between(rig):
    rig.put(compute_domain("rack", 4))
    rig.put(claimer("s", 3))
    rig.settle()
    stranded = uids(rig.pods())
    rig.remove("ComputeDomain", "rack")
    rig.settle()
    assert not rig.released()
    assert rig.status("PodGang", "s-0")["reason"] == "WaitingForClaimTemplate"
    rig.put(compute_domain("rack", 3))
    rig.settle()
    assert len(rig.released()) == 3
    assert not stranded & uids(rig.pods())


@pytest.mark.parametrize("binds", [True, False])
def test_other_workloads_count_and_take_their_nodes_first(rig, binds):
    rig.put(compute_domain("rack", 4))
    rig.put(claimer("s", 3))
    rig.settle()
    rig.put(plain_pod("other", claims=["rack"]))
    rig.settle()
    assert not rig.released("s-")
    assert "about to take a node" in rig.status("PodGang", "s-0")["message"]
    if binds:
        rig.edit("Pod", "other", lambda pod: pod["spec"].update(nodeName="rack-node-0"))
    rig.wait(0 if binds else 10)
    assert len(rig.released("s-")) == 3


def test_sets_that_share_a_quorum_are_created_and_undone_together(rig):
    rig.put(compute_domain("rack", 6))
    rig.limit_pods(5)
    rig.put(claimer("a", 3))
    rig.put(claimer("b", 3))
    rig.schedule()
    assert not rig.pods()
    assert {rig.status("PodCliqueSet", name)["reason"] for name in "ab"} == {"PodCreationFailed"}
    rig.limit_pods(6)
    rig.advance(30)
    rig.settle()
    assert len(rig.released()) == 6


def test_pods_beyond_the_quorum_stay_gated(rig):
    rig.put(compute_domain("rack", 18))
    rig.put(twelve_plus_six(prefill=5))
    rig.run()
    assert len(rig.released()) == 18
    assert not rig.released("llm-0-prefill-4")
    assert rig.status("PodGang", "llm-0-prefill-4")["reason"] == "ComputeDomainFull"


def test_pods_beyond_the_quorum_do_not_take_its_quota(rig):
    rig.put(compute_domain("rack", 4))
    rig.limit_pods(4)
    rig.put(claimer("s", 2, replicas=3))
    rig.schedule()
    assert len(rig.released()) == 4


def test_surplus_fills_the_quorum_and_no_more(rig):
    rig.put(compute_domain("rack", 3))
    rig.put(claimer("s", 5, 2))
    rig.run()
    assert hostnames(rig.released()) == ["s-0-a-0", "s-0-a-1", "s-0-a-2"]
    status = rig.status("PodGang", "s-0")
    assert (status["phase"], status["reason"]) == ("Running", "ComputeDomainFull")


def test_a_replacement_keeps_its_seat_from_a_waiting_gang(rig):
    rig.put(compute_domain("rack", 2))
    rig.put(claimer("z", 2))
    rig.run()
    rig.put(claimer("a", 1))
    rig.set_pod(rig.pod("z-0-a-1"), terminating=True)
    rig.schedule()
    assert hostnames(rig.released()) == ["z-0-a-0", "z-0-a-1"]


def test_whole_gangs_that_cannot_make_the_number_are_unsatisfiable(rig):
    rig.put(compute_domain("rack", 17))
    rig.put(twelve_plus_six())
    rig.schedule()
    assert not rig.released()
    assert "no choice of whole gangs" in rig.status("PodGang", "llm-0")["message"]


def test_a_gang_in_two_domains_waits_for_both(rig):
    rig.put(compute_domain("p", 2))
    rig.put(compute_domain("d", 3))
    in_p, in_d = pod_spec(claims=["p"]), pod_spec(claims=["d"])
    rig.put(
        clique_set(
            "s",
            clique("p", 1, pod=in_p),
            clique("d", 2, pod=in_d),
            groups=[group("g", ["p"], replicas=2)],
        )
    )
    rig.schedule()
    assert not rig.released()
    rig.scale("PodClique", "s-0-d", 3)
    rig.schedule()
    assert len(rig.released()) == 5


@pytest.mark.parametrize(
    ("setting", "override", "nodes", "released"),
    [
        ("Blocking", None, 9, 0),
        ("Blocking", None, 0, 2),
        ("Blocking", "NonBlocking", 9, 2),
        ("NonBlocking", None, 9, 2),
        ("NonBlocking", "Blocking", 9, 0),
    ],
)
def test_the_mode_decides_whether_num_nodes_is_a_quorum(setting, override, nodes, released):
    rig = Rig(compute_domain_mode=setting)
    rig.put(compute_domain("rack", nodes))
    rig.put(claimer("s", 2, spec={"computeDomainMode": override}))
    rig.schedule()
    assert len(rig.released()) == released


def test_status_counts_distinct_nodes(rig):
    nodes = [{"name": "x", "status": "Ready"}, {"name": "y", "status": "NotReady"}]
    rig.put(compute_domain("rack", 3) | {"status": {"nodes": nodes}})
    rig.put(claimer("s", 3))
    rig.schedule()
    status = rig.status("PodGang", "s-0")
    assert status["reason"] == "WaitingForComputeDomain"
    assert "needs 3 nodes: 3 scheduled, 2 joined, 1 ready" in status["message"]
    for pod in rig.pods():
        rig.edit("Pod", pod["metadata"]["name"], lambda body: body["spec"].update(nodeName="x"))
    rig.settle()
    assert rig.status("PodCliqueSet", "s")["computeDomains"][0]["scheduledNodes"] == 1


sizes = st.tuples(st.integers(1, 6), st.integers(0, 3))


@given(st.lists(st.tuples(sizes, st.lists(sizes, max_size=2)), max_size=3), st.integers(0, 25))
def test_the_seat_search_agrees_with_brute_force(families, total):
    items, leaders = [], []
    for head, followers in families:
        leaders += [len(items)] * (1 + len(followers))
        items += [Item(*head, len(followers)), *(Item(*each) for each in followers)]

    def works(chosen):
        least = sum(items[i].size for i in chosen)
        most = least + sum(items[i].optional for i in chosen)
        return least <= total <= most and all(leaders[i] in chosen for i in chosen)

    choices = (
        [i for i, taken in enumerate(flags) if taken]
        for flags in itertools.product((True, False), repeat=len(items))
    )
    best, found = next(filter(works, choices), None), fill(items, total)
    assert (found if found is None else list(found)) == best
    if found is not None:
        assert sum(items[i].size + extra for i, extra in found.items()) == total
        assert all(0 <= extra <= items[i].optional for i, extra in found.items())


def test_running_pods_of_a_replaced_domain_have_no_seat_in_the_new_one(rig):
    rig.put(compute_domain("rack", 2))
    rig.put(claimer("s", 3, 2))
    rig.run()
    old = rig.released()
    rig.remove("ComputeDomain", "rack")
    rig.put(compute_domain("rack", 3))
    rig.schedule()
    assert uids(rig.released()) == uids(old)
    assert (
        "2 running pods belong to the domain it replaced" in rig.status("PodGang", "s-0")["message"]
    )
    for pod in old:
        rig.remove("Pod", pod["metadata"]["name"])
    rig.schedule()
    assert len(rig.released()) == 3


def test_a_newcomer_cannot_take_the_seat_of_a_running_gangs_replacement(rig):
    rig.put(compute_domain("rack", 6))
    for name, pods in (("a", 4), ("b", 2), ("c", 3)):
        rig.put(claimer(name, pods))
    rig.run()
    rig.scale("PodCliqueSet", "b", 0)
    rig.set_pod(rig.pod("a-0-a-0"), terminating=True)
    rig.schedule()
    assert not rig.released("c-")


def test_pods_of_a_deleted_set_do_not_make_up_a_quorum(rig):
    rig.put(compute_domain("rack", 4))
    rig.put(claimer("a", 4))
    rig.put(claimer("b", 1))
    rig.run()
    rig.remove("PodCliqueSet", "a")
    rig.remove("Pod", rig.pod("a-0-a-0")["metadata"]["name"])
    rig.schedule()
    assert not rig.released("b-")


def test_an_unsatisfiable_set_holds_no_quota(rig):
    rig.put(compute_domain("rack", 9))
    rig.put(claimer("s", 5))
    rig.settle()
    rig.put(quota(6))
    rig.settle()
    assert not rig.pods()
    assert rig.status("PodCliqueSet", "s")["reason"] == "ComputeDomainUnsatisfiable"


def test_a_dry_run_with_no_answer_holds_up_no_other_set(rig):
    rig.put(compute_domain("rack", 2))
    rig.put(claimer("a", 1))
    rig.put(claimer("b", 1))
    rig.run()
    rig.put(claimer("a", 1, priorityClassName="new"))
    rig.remove("Pod", rig.pod("b-0-a-0")["metadata"]["name"])
    rig.step("b")  # One pass, whose plan cannot know what the dry run for `a` will say.
    assert hostnames(rig.pods("b-")) == ["b-0-a-0"]


def test_no_pod_is_released_while_one_lacks_its_claims(rig):
    rig.put(compute_domain("rack", 2))
    rig.put(claimer("s", 2))
    while not rig.pods():
        rig.step("s")
    rig.edit("Pod", rig.pod("s-0-a-1")["metadata"]["name"], lambda pod: pod["status"].clear())
    rig.schedule()
    assert (rig.released(), rig.status("PodGang", "s-0")["reason"]) == ([], "WaitingForClaims")
