"""Where rollouts, recovery, scaling and drains meet. Version 2 never becomes ready."""

import pytest

from tests.manifests import (
    clique,
    clique_set,
    compute_domain,
    environment,
    group,
    is_ready,
    strategy,
    uids,
    version_of,
    versioned,
)
from tests.rig import Rig

GROUP, CLIQUE, SET = "PodCliqueScalingGroup", "PodClique", "PodCliqueSet"


def good(pod):
    return version_of(pod) != "2"


def ready(rig, prefix=""):
    return "".join(sorted(version_of(p) for p in rig.pods(prefix) if is_ready(p)))


def story(rig):
    return [
        (
            g["metadata"]["name"],
            g["spec"]["attempt"],
            g["status"]["phase"],
            g["status"].get("reason"),
        )
        for g in rig.all("PodGang")
    ], rig.status(SET, "s").get("message")


def grouped(version, replicas=4, minimum=1, pod=None, update=None, router=False, **template):
    members = [clique("w", 2, pod=versioned(version, **(pod or {})))]
    members += [clique("r", 2, 1, pod=versioned("1"))] if router else []
    groups = [group("g", ["w"], replicas, minimum)]
    return clique_set("s", *members, groups=groups, spec=strategy(**(update or {})), **template)


def plain(version, replicas=4, minimum=2, pod=None, update=None, **template):
    member = clique("a", replicas, minimum, pod=versioned(version, **(pod or {})))
    return clique_set("s", member, spec=strategy(**(update or {})), **template)


def up(manifest, nodes=60):
    rig = Rig(nodes=nodes)
    rig.put(manifest)
    rig.converge()
    return rig


def hours(rig, count, starts=good):
    for _ in range(count * 6):
        rig.converge(starts)
        rig.wait(600)
    rig.converge(starts)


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


def test_old_scaled_gangs_recover_while_the_rolled_base_has_no_room():
    rig = up(grouped("1"))
    rig.put(grouped("2", pod={"gpus": 8}))
    hours(rig, 3)
    assert rig.status(SET, "s")["reason"] == "RolloutStalled"
    rig.lose("s-0-g-2-w-0", "s-0-g-2-w-1")
    hours(rig, 5)
    assert ready(rig) == "1" * 6, story(rig)


@pytest.mark.parametrize("paused", [False, True])
def test_old_pods_are_mended_from_their_revision_when_the_successor_is_gated(paused):
    rig = up(plain("1"))
    rig.put(plain("2", pod={"gpus": 8}))
    hours(rig, 3)
    rig.put(plain("2", pod={"gpus": 8}, update={"paused": paused}))
    rig.settle()
    rig.lose("s-0-a-2")
    rig.converge(good)
    assert ready(rig) == "111", [version_of(p) for p in rig.pods()]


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


def test_move_gang_does_not_loop_when_pods_tolerate_the_cordon():
    manifest = plain("1", 2, 2, pod={"tolerations": [{"operator": "Exists"}]})
    manifest["spec"]["disruptionBudget"] = {"onDrain": "MoveGang"}
    rig = up(manifest)
    rig.cordon(rig.pod("s-0-a-0")["spec"]["nodeName"])
    for _ in range(100):
        rig.tick()
    assert (rig.gang("s-0")["spec"]["attempt"], rig.status(SET, "s").get("reason")) == (2, None)


def test_suspend_frees_the_pods_of_a_kept_failed_gang():
    recovery = {"maxRestarts": 0, "keepFailedGang": True, "onMemberLoss": "RestartGang"}
    rig = up(plain("1", 4, 4, recovery=recovery))
    rig.lose("s-0-a-0")
    rig.converge()
    rig.edit(SET, "s", lambda body: body["spec"].update(suspend=True))
    rig.converge()
    assert not rig.pods(), rig.condition("Suspended")


def test_a_run_rolls_when_another_replica_has_already_succeeded():
    def run(version):
        member = clique("a", 2, pod=versioned(version, restartPolicy="Never"))
        return clique_set("s", member, replicas=2, spec={"completion": {}})

    rig = up(run("1"))
    for pod in rig.pods("s-0"):
        rig.set_pod(pod, ready=False, phase="Succeeded")
    rig.converge()
    rig.put(run("3"))
    hours(rig, 3)
    assert ready(rig) == "33", story(rig)


def test_on_delete_keeps_the_old_shape_of_old_pods():
    def manifest(version, size):
        member = clique("w", size, pod=versioned(version))
        return clique_set(
            "s", member, groups=[group("g", ["w"], 3)], spec=strategy(type="OnDelete")
        )

    rig = up(manifest("1", 4))
    before = uids(rig.pods())
    rig.put(manifest("3", 2))
    rig.converge()
    assert uids(rig.pods()) == before, [environment(p)["GANGOP_WORLD_SIZE"] for p in rig.pods()]
    rig.lose("s-0-g-1-w-3")
    rig.converge()
    assert (ready(rig), ready(rig, "s-0-g-1")) == ("1" * 8 + "33", "33")


def test_a_surge_set_replica_has_the_scale_of_the_one_it_stands_in_for():
    settings = {"update": {"maxSurge": 1, "maxUnavailable": 0}}
    settings["recovery"] = {"onMemberLoss": "RestartGang"}
    rig = up(plain("1", 2, 2, **settings))
    rig.scale(CLIQUE, "s-0-a", 8)
    rig.converge()
    seen = []
    rig.on_pod_event = lambda pods: seen.append(len(ready(rig)))
    rig.put(plain("3", 2, 2, **settings))
    rig.converge()
    assert min(seen) >= 8


def test_a_restart_in_a_stalled_rollout_comes_back_on_the_old_revision():
    rig = up(plain("1", 4, 3, terminationDelay="1m"))
    rig.put(plain("2", 4, 3, terminationDelay="1m"))
    hours(rig, 3)
    for name in ("s-0-a-2", "s-0-a-3"):
        rig.set_pod(rig.pod(name), ready=False, restarts=1)
    hours(rig, 1)
    assert ready(rig).count("1") >= 3, ([version_of(p) for p in rig.pods()], story(rig))


def test_a_drain_that_move_gang_puts_off_says_why():
    def manifest(version):
        body = grouped(version)
        body["spec"]["disruptionBudget"] = {"onDrain": "MoveGang"}
        return body

    rig = up(manifest("1"))
    rig.put(manifest("2"))
    hours(rig, 3)
    node = rig.pod("s-0-g-2-w-0")["spec"]["nodeName"]
    rig.cordon(node)
    hours(rig, 3)
    moved = rig.pod("s-0-g-2-w-0")["spec"]["nodeName"] != node
    assert (moved, rig.status(SET, "s")["reason"]) == (False, "DrainDeferred")


@pytest.mark.parametrize("size", [3, 6])
def test_resizing_a_run_keeps_its_ranks_whole(size):
    def run(size):
        member = clique("a", size, pod=versioned("1", restartPolicy="Never"))
        return clique_set("s", member, spec={"completion": {}})

    rig = up(run(4))
    rig.put(run(size))
    hours(rig, 1)
    found = [
        (e.get("GANGOP_RANK"), e.get("GANGOP_WORLD_SIZE")) for e in map(environment, rig.pods())
    ]
    assert found
    assert set(found) == {(str(k), str(len(found))) for k in range(len(found))}


def test_a_rollout_into_another_blocking_domain_takes_no_pod_in_vain():
    rig = Rig()
    rig.put(compute_domain("rack", 8))
    rig.put(compute_domain("next", 8))
    rig.put(grouped("1", pod={"claims": ["rack"]}))
    rig.converge()
    rig.put(grouped("3", pod={"claims": ["next"]}))
    rig.converge()
    assert ready(rig) == "1" * 8
    assert "next needs all its pods at once" in rig.condition("Updated")["message"]
    for suspend in (True, False):
        rig.edit(SET, "s", lambda body, to=suspend: body["spec"].update(suspend=to))
        rig.converge()
    assert ready(rig) == "3" * 8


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


def test_a_grown_minimum_on_a_bad_node_meets_the_startup_timeout():
    rig = up(plain("1", 3, 3))
    rig.put(plain("1", 4, 4))
    rig.schedule()
    bad = rig.pod("s-0-a-3")["spec"]["nodeName"]
    hours(rig, 12, lambda pod: pod["spec"]["nodeName"] != bad)
    assert ready(rig) == "1111", story(rig)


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


def test_coherent_causes_no_outage_unasked():
    rig = up(grouped("1", 3, 2, update={"type": "Coherent"}))
    rig.put(grouped("3", 3, 2, update={"type": "Coherent"}))
    rig.converge()
    assert ready(rig) == "1" * 6
    assert "nothing would serve meanwhile" in rig.condition("Updated")["message"]


def test_a_new_template_behind_rollback_to_is_not_reported_as_rolled_out():
    rig = up(plain("1"))
    rig.put(plain("3", update={"rollbackTo": rig.status(SET, "s")["revision"]}))
    rig.converge()
    assert (ready(rig), rig.condition("Updated")["reason"]) == ("1111", "RolloutPaused")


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
