"""Recovery and scaling while a rollout cannot finish. Version 2 never becomes ready."""

import pytest

from tests.builders import (
    clique,
    clique_set,
    group,
    uids,
    version_of,
    versioned,
)
from tests.planning.rollout.helpers import GROUP, SET, good, grouped, hours, plain, ready, story, up


def test_a_bad_revision_with_max_restarts_leaves_the_old_replicas_alone():
    rig = up(grouped("1", recovery={"maxRestarts": 1}))
    rig.put(grouped("2", recovery={"maxRestarts": 1}))
    hours(rig, 5)
    assert ready(rig) == "1" * 6, story(rig)


def test_a_crashing_revision_under_restart_gang_stops_at_its_budget():
    settings = {"minimum": 2, "router": True, "recovery": {"onMemberLoss": "RestartGang"}}
    rig = up(grouped("1", **settings))
    rig.put(grouped("2", **settings))
    rig.converge(good)
    for pod in rig.pods("s-0-g-0"):
        rig.set_pod(pod, ready=False)
    rig.settle()
    rig.set_pod(rig.pod("s-0-g-0-w-0"), ready=False, restarts=1)
    rig.converge(good)
    low = ready(rig, "s-0-r"), ready(rig, "s-0-g")
    rig.wait(60)
    rig.converge(good)
    assert (low, ready(rig, "s-0-g")) == (("11", "1" * 6), "1" * 6), story(rig)


def roll_until_the_room_is_gone(rig, manifest):
    """The first unit goes, and then all the nodes that its successor could have are cordoned."""
    rig.put(manifest)
    rig.settle()
    used = {pod["spec"].get("nodeName") for pod in rig.pods()}
    rig.cordon(*{node["metadata"]["name"] for node in rig.all("Node")} - used)


def test_old_scaled_gangs_recover_while_the_rolled_base_has_no_room():
    rig = up(grouped("1"))
    roll_until_the_room_is_gone(rig, grouped("2"))
    hours(rig, 3)
    assert rig.status(SET, "s")["reason"] == "RolloutStalled"
    rig.lose("s-0-g-2-w-0", "s-0-g-2-w-1")
    hours(rig, 5)
    assert ready(rig) == "1" * 6, story(rig)


@pytest.mark.parametrize("paused", [False, True])
def test_old_pods_are_mended_from_their_revision_when_the_successor_is_gated(paused):
    rig = up(plain("1"))
    roll_until_the_room_is_gone(rig, plain("2"))
    hours(rig, 3)
    rig.put(plain("2", update={"paused": paused}))
    rig.settle()
    rig.lose("s-0-a-2")
    rig.converge(good)
    assert [version_of(rig.pod(f"s-0-a-{index}")) for index in range(4)] == ["2", "1", "1", "1"]


def test_a_restart_in_a_stalled_rollout_comes_back_on_the_old_revision():
    rig = up(plain("1", 4, 3, terminationDelay="1m"))
    rig.put(plain("2", 4, 3, terminationDelay="1m"))
    hours(rig, 3)
    for name in ("s-0-a-2", "s-0-a-3"):
        rig.set_pod(rig.pod(name), ready=False, restarts=1)
    hours(rig, 1)
    assert ready(rig).count("1") >= 3, ([version_of(p) for p in rig.pods()], story(rig))


def test_a_rollout_takes_no_scaled_gang_while_the_base_has_no_room():
    rig = up(grouped("1"), nodes=8)
    rig.lose("s-0-g-0-w-0", with_node=True)
    rig.put(grouped("3"))
    hours(rig, 3)
    assert len(ready(rig)) >= 6, (ready(rig), story(rig))


def test_one_broken_pod_does_not_let_a_revision_that_cannot_fit_take_another():
    rig = up(grouped("1"))
    rig.set_pod(rig.pod("s-0-g-3-w-0"), ready=False)
    rig.put(grouped("2", pod={"gpus": 8}))
    hours(rig, 1)
    assert ready(rig) == "1" * 6, story(rig)


def test_scale_out_in_a_stalled_rollout_adds_capacity():
    rig = up(grouped("1"))
    rig.put(grouped("2"))
    hours(rig, 3)
    rig.put(grouped("2", update={"paused": True}))
    rig.scale(GROUP, "s-0-g", 6)
    hours(rig, 1)
    assert ready(rig) == "1" * 10, story(rig)


def test_a_crashing_revision_under_restart_gang_leaves_the_router_alone():
    settings = {"router": True, "recovery": {"onMemberLoss": "RestartGang"}}
    rig = up(grouped("1", **settings))
    routers = uids(rig.pods("s-0-r"))
    assert len(routers) == 2
    rig.put(grouped("2", **settings))
    rig.converge(good)
    for pod in rig.pods("s-0-g-0"):
        rig.set_pod(pod, ready=False)
    rig.settle()
    rig.set_pod(rig.pod("s-0-g-0-w-0"), ready=False, restarts=1)
    rig.settle()
    assert uids(rig.pods("s-0-r")) == routers


def test_a_breach_in_a_stalled_rollout_rebuilds_old_groups_on_the_old_revision():
    settings = {"replicas": 3, "minimum": 3, "terminationDelay": "1m"}
    rig = up(grouped("1", **settings))
    rig.put(grouped("2", **settings))
    hours(rig, 3)
    rig.set_pod(rig.pod("s-0-g-2-w-0"), ready=False, restarts=1)
    hours(rig, 1)
    assert ready(rig).count("1") >= 4, ([version_of(p) for p in rig.pods()], story(rig))


def test_a_successor_that_times_out_in_a_stalled_rollout_comes_to_rest():
    rig = up(plain("1", 3, 2))
    rig.put(plain("3", 3, 2))
    rig.converge(lambda pod: pod["spec"]["hostname"] != "s-0-a-2")
    rig.wait(8000)
    rig.converge()
    assert ready(rig) == "333"


def test_a_rolled_gang_that_loses_every_pod_at_once_restarts_once():
    settings = {"recovery": {"onMemberLoss": "RestartGang"}}
    rig = up(grouped("1", **settings))
    rig.put(grouped("2", **settings))
    rig.converge(good)
    for pod in rig.pods("s-0-g-0"):
        rig.set_pod(pod, ready=False)
    rig.settle()
    rig.lose("s-0-g-0-w-0", "s-0-g-0-w-1")
    assert rig.gang("s-0")["spec"]["lastFailure"]["streak"] == 1


def two_roles(prefill, decode, is_standalone):
    """One copy of prefill, and three of decode."""
    model = {"onMemberLoss": "RestartGang"} if is_standalone else {}
    members = clique("p", 2, pod=versioned(prefill), **model), clique("d", 2, pod=versioned(decode))
    groups = [group("decode", ["d"], 3, 1), *([] if is_standalone else [group("prefill", ["p"])])]
    return clique_set("s", *members, groups=groups)


@pytest.mark.parametrize("is_standalone", [False, True])
@pytest.mark.parametrize(("bad", "cure"), [("22", "11"), ("22", "32"), ("23", "43")])
def test_a_broken_role_takes_its_cure_though_another_role_is_midway(bad, cure, is_standalone):
    rig = up(two_roles("1", "1", is_standalone))
    rig.put(two_roles(*bad, is_standalone))
    rig.converge(lambda pod: version_of(pod) == "1")
    prefill = "s-0-p-" if is_standalone else "s-0-prefill-"
    assert [version_of(pod) for pod in rig.pods(prefill)] == ["2", "2"]
    rig.put(two_roles(*cure, is_standalone))
    rig.converge(good)
    assert ready(rig, prefill) == cure[0] * 2, story(rig)


def test_a_scale_out_does_not_restart_a_model_that_is_loading_its_new_revision():
    rig = up(plain("1", 2, 1, recovery={"onMemberLoss": "RestartGang"}))
    rig.put(plain("2", 2, 1, recovery={"onMemberLoss": "RestartGang"}))
    rig.converge(good)
    loading = uids(rig.pods())
    rig.scale("PodClique", "s-0-a", 3)
    rig.converge(good)
    assert loading < uids(rig.pods())
    assert [version_of(pod) for pod in rig.pods()] == ["2"] * 3


def test_a_group_replica_is_never_built_from_an_old_clique_and_a_new_one():
    rig = up(grouped("1", 2))
    members = [clique(name, 2, pod=versioned("2")) for name in "wy"]
    rig.put(clique_set("s", *members, groups=[group("g", ["w", "y"], 2, 1)]))
    hours(rig, 3)
    rig.scale(GROUP, "s-0-g", 3)
    rig.converge(good)
    assert len({version_of(pod) for pod in rig.pods("s-0-g-2")}) == 1
