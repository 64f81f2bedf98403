"""Grove's termination scenarios (GT), start-up deadlines, restart budgets and stuck pods."""

from datetime import datetime

import pytest

from tests.builders import (
    clique,
    clique_set,
    gang,
    group,
    homes,
    hostnames,
    packed,
    ten_pods,
    uids,
    versioned,
)
from tests.rig import Rig

WHOLE = {"onMemberLoss": "RestartGang"}


def running(manifest, nodes=10):
    rig = Rig(nodes=nodes)
    rig.put(manifest)
    rig.converge()
    return rig


def replaced_after_the_delay(rig, *victims):
    """Their nodes are cordoned. Returns the other pods that gangop then gives up."""
    rig.lose(*victims, with_node=True)
    survivors = rig.released()
    rig.wait(9)
    assert uids(survivors) <= uids(rig.pods()), "too early"
    rig.restart()
    rig.wait(1)
    gone = hostnames(pod for pod in survivors if not uids([pod]) & uids(rig.pods()))
    rig.reap()
    return gone


def failure(rig, name="s-0"):
    return rig.gang(name)["spec"].get("lastFailure", {})


@pytest.mark.parametrize("victim", ["s-0-a-0", "s-0-x-1-c-0"], ids=["GT1", "GT2"])
def test_with_no_surplus_one_lost_pod_restarts_all(victim):
    rig = running(ten_pods(True, terminationDelay="10s"))
    assert len(replaced_after_the_delay(rig, victim)) == 9
    assert (rig.gang("s-0")["spec"]["attempt"], len(rig.pods()), rig.released()) == (2, 10, [])
    assert "pods ready for the terminationDelay of 10s" in failure(rig)["message"]
    rig.wait(86_400)
    assert rig.gang("s-0")["spec"]["attempt"] == 2, "what never ran is not in breach"


def test_gt3_a_clique_is_in_breach_only_below_its_minimum():
    rig = running(ten_pods(False, terminationDelay="10s"))
    assert replaced_after_the_delay(rig, "s-0-a-0") == []
    assert len(replaced_after_the_delay(rig, "s-0-a-1")) == 8
    assert rig.gang("s-0-x-1")["spec"]["attempt"] == 2


def test_gt4_a_group_replica_goes_alone_while_another_is_left():
    rig = running(ten_pods(False, terminationDelay="10s"))
    assert replaced_after_the_delay(rig, "s-0-x-0-c-0") == []
    assert replaced_after_the_delay(rig, "s-0-x-0-c-1", "s-0-x-0-c-2") == ["s-0-x-0-b-0"]
    assert (rig.gang("s-0")["spec"]["attempt"], failure(rig)["action"]) == (1, "Ignore")
    assert rig.status("PodCliqueSet", "s")["availableReplicas"] == 1
    rig.cordon(*(f"rack-node-{k}" for k in range(10)))
    rest = replaced_after_the_delay(rig, *(f"s-0-x-1-c-{k}" for k in range(3)))
    assert rest == ["s-0-a-0", "s-0-a-1", "s-0-x-1-b-0"]


@pytest.mark.parametrize("index", [0, 1])
def test_gt5_only_the_broken_replica_is_replaced(index):
    manifest = ten_pods(False, terminationDelay="10s")
    manifest["spec"]["template"]["cliques"][2]["spec"]["minAvailable"] = 3
    rig = running(manifest)
    victims = [f"s-0-x-{index}-c-{k}" for k in range(3)]
    assert replaced_after_the_delay(rig, *victims) == [f"s-0-x-{index}-b-0"]
    others = uids(rig.released())
    rig.wait(86_400)
    rig.add_rack("more", 3)
    rig.converge()
    assert rig.status("PodCliqueSet", "s")["readyPods"] == 10
    assert others < uids(rig.pods())


def test_gt6_a_pod_that_can_be_replaced_goes_alone():
    rig = running(ten_pods(False, terminationDelay="10s"))
    before = uids(rig.pods())
    rig.lose("s-0-x-1-c-0")
    rig.converge()
    rig.wait(86_400)
    assert len(before - uids(rig.pods())) == 1


def test_a_crash_between_the_writes_of_a_restart_leaves_no_gang_behind():
    rig = running(ten_pods(False, terminationDelay="10s"))
    rig.lose("s-0-a-0", "s-0-a-1", with_node=True)
    rig.advance(10)
    while rig.gang("s-0")["spec"]["attempt"] == 1:
        assert rig.step("s", limit=1)
    rig.restart()
    rig.settle()
    assert [each["spec"]["attempt"] for each in rig.all("PodGang")] == [2, 2]


def test_recovering_in_time_stops_the_clock():
    rig = running(gang("s", 2, terminationDelay="10s"))
    for _ in range(3):
        rig.set_pod(rig.pod("s-0-w-0"), ready=False)
        rig.wait(9)
        rig.set_pod(rig.pod("s-0-w-0"), ready=True)
        rig.wait(9)
    assert not failure(rig)


def test_a_replacement_that_is_loading_has_the_startup_timeout():
    rig = running(gang("s", 2, terminationDelay="10s"))
    rig.lose("s-0-w-0")
    rig.schedule()
    rig.wait(7199)
    assert not failure(rig)
    rig.wait(1)
    assert failure(rig)["reason"] == "StartupTimeout"


def test_growth_is_no_breach_but_a_loss_during_it_is():
    rig = running(gang("s", 3, terminationDelay="10s"), nodes=3)
    before = uids(rig.pods())
    rig.put(gang("s", 5, terminationDelay="10s"))
    rig.wait(86_400)
    assert before < uids(rig.pods())
    assert len(replaced_after_the_delay(rig, "s-0-w-0")) == 2


@pytest.mark.parametrize("recovery", [{}, WHOLE])
def test_a_slow_pull_is_no_breach_and_at_the_deadline_its_node_is_avoided(recovery):
    rig = Rig(nodes=5)
    rig.put(gang("s", 4, terminationDelay="10s", recovery=recovery))
    rig.converge(lambda pod: pod["spec"]["hostname"] != "s-0-w-2")
    before = homes(rig.pods())
    for restarts in range(1, 4):  # Its peers time out, and are restarted by their kubelets.
        rig.set_pod(rig.pod("s-0-w-0"), ready=False, restarts=restarts)
        rig.wait(2399)
    assert not failure(rig)
    rig.restart()
    rig.wait(3)
    rig.reap()
    assert failure(rig)["reason"] == "StartupTimeout"
    rig.converge()
    moved = {name for name, node in homes(rig.pods()).items() if before[name] != node}
    assert moved == {"s-0-w-2"}
    assert before["s-0-w-2"] not in homes(rig.pods()).values()
    assert rig.gang("s-0")["status"]["phase"] == "Running"


def test_a_role_that_wakes_and_never_starts_restarts_alone():
    rig = running(clique_set("s", clique("a"), clique("b", 0), startupTimeout="1m"))
    (before,) = rig.pods()
    rig.scale("PodClique", "s-0-b", 1)
    rig.schedule()
    first = uids(rig.pods("s-0-b"))
    rig.wait(60)
    rig.reap()
    assert uids(rig.pods("s-0-b")) not in (first, set())
    assert rig.pod("s-0-a-0") == before


def crash_all(rig, restarts):
    for pod in rig.released():
        rig.set_pod(pod, restarts=restarts)
    rig.settle()


def test_restarts_back_off_and_end_with_the_budget():
    rig, delays = Rig(), []
    rig.put(gang("s", 2, recovery=WHOLE | {"maxRestarts": 8}))
    for _ in range(9):
        rig.schedule()
        crash_all(rig, 1)
        crash_all(rig, 2)
        rig.reap()
        rig.restart()
        delays.append((datetime.fromisoformat(failure(rig)["notBefore"]) - rig.now).seconds)
        if delays[-1]:
            rig.wait(delays[-1] - 1)
            assert not rig.released()
            rig.wait(1)
    assert delays[:8] == [0, 10, 20, 40, 80, 160, 300, 300]
    rig.wait(86_400)
    status = rig.status("PodGang", "s-0")
    assert (status["phase"], status["reason"], rig.all("Pod")) == (
        "Failed",
        "RestartsExhausted",
        [],
    )
    assert "container restart" in status["message"] and "its 8 restarts" in status["message"]
    assert rig.condition("Failed")["status"] == "True"


def test_the_backoff_starts_over_after_a_calm_spell():
    rig = running(gang("s", 2, recovery=WHOLE))
    for calm, streak in ((0, 1), (60, 2), (600, 1)):
        rig.wait(calm)
        rig.lose("s-0-w-0")
        assert failure(rig)["streak"] == streak
        rig.wait(10)
        rig.converge()


@pytest.mark.parametrize("remedy", ["budget", "template"])
def test_a_failed_gang_stops_its_replica_keeps_its_failed_pod_and_can_be_revived(remedy):
    def manifest(most=0, versions="111"):
        return ten_pods(False, versions, recovery=WHOLE | {"maxRestarts": most})

    rig = running(manifest())
    rig.set_pod(rig.pod("s-0-a-0"), phase="Failed")
    rig.converge()
    assert hostnames(rig.all("Pod")) == ["s-0-a-0"]
    assert [each["status"]["phase"] for each in rig.all("PodGang")] == ["Failed", "Failed"]
    rig.put(manifest(most=1) if remedy == "budget" else manifest(versions="222"))
    rig.wait(10)
    rig.converge()
    assert (len(rig.all("Pod")), rig.condition("Ready")["status"]) == (10, "True")
    assert rig.condition("Failed")["status"] == "False"
    assert "has failed" in failure(rig)["message"]


def test_a_failed_gang_can_be_kept_whole():
    rig = running(gang("s", 3, recovery=WHOLE | {"maxRestarts": 0, "keepFailedGang": True}))
    rig.set_pod(rig.pod("s-0-w-0"), phase="Failed")
    rig.converge()
    assert (rig.gang("s-0")["status"]["phase"], len(rig.pods())) == ("Failed", 2)


@pytest.mark.parametrize("loss", [{"terminating": True}, {"phase": "Failed"}, {"restarts": 1}])
def test_a_lost_rank_restarts_its_own_gang_at_once_and_in_place(loss):
    rig = running(ten_pods(False, recovery=WHOLE), nodes=10)
    rig.lose("s-0-x-1-c-2")
    rig.converge()
    rig.put(clique_set("waiting", clique("a", 1, pod=versioned("9"))))
    assert not failure(rig, "s-0-x-1"), "surplus has no rank"
    before = rig.pods("s-")
    rig.set_pod(rig.pod("s-0-x-1-c-0"), **loss)
    rig.converge()
    assert failure(rig, "s-0-x-1")["reason"] == "MemberLost"
    assert hostnames(p for p in before if not uids([p]) & uids(rig.pods())) == hostnames(
        rig.pods("s-0-x-1")
    )
    assert (homes(rig.pods("s-")), rig.released("waiting")) == (homes(before), [])


def test_the_end_of_an_earlier_attempt_does_not_touch_the_next():
    rig = running(gang("s", 3, recovery=WHOLE))
    rig.lose("s-0-w-0")
    rig.wait(90)
    rig.run()
    second = uids(rig.pods())
    assert len(rig.all("Pod")) == 5
    rig.reap()
    rig.wait(86_400)
    assert (uids(rig.pods()), rig.gang("s-0")["spec"]["attempt"]) == (second, 2)


def test_a_member_that_was_swapped_unseen_is_a_loss():
    rig = running(gang("s", 3, recovery=WHOLE))
    twin = rig.pod("s-0-w-1")
    rig.remove("Pod", twin["metadata"]["name"])
    rig.put(twin | {"metadata": twin["metadata"] | {"uid": "another"}})
    rig.restart()
    rig.settle()
    assert "slot 1 of w was lost" in failure(rig)["message"]


@pytest.mark.parametrize(("settings", "seconds"), [({}, 90), ({"terminationWait": "10m"}, 630)])
def test_a_stuck_pod_delays_the_next_attempt_for_a_bounded_time(settings, seconds):
    rig = running(gang("s", 2, recovery=WHOLE | settings))
    stuck = rig.pod("s-0-w-1")["metadata"]["name"]
    rig.lose("s-0-w-0")
    rig.wait(seconds - 1)
    assert (rig.pods(), rig.status("PodGang", "s-0")["reason"]) == ([], "WaitingForTermination")
    rig.wait(1)
    assert len(rig.released()) == 2
    rig.run()
    rig.wait(86_400)
    assert ("Pod", stuck) in rig.objects, "force deletion is opt-in"
    rig.put(gang("s", 2, recovery=WHOLE | {"forceDeleteAfter": "25h"}))
    rig.wait(2900)
    assert ("Pod", stuck) in rig.objects
    rig.wait(800)
    assert ("Pod", stuck) not in rig.objects


@pytest.mark.parametrize("constraint", [{}, packed("nvlink")])
def test_a_failed_node_is_replaced_within_the_same_domain(constraint):
    rig = running(gang("s", 3, **constraint))
    rig.add_rack("a-tighter-rack", 1)
    rig.lose("s-0-w-1", with_node=True)
    rig.converge()
    assert homes(rig.pods())["s-0-w-1"].startswith("rack-")
    assert not failure(rig)


def test_with_no_spare_in_its_domain_the_gang_moves_after_the_delay():
    rig = running(gang("s", 3, terminationDelay="10s", **packed("nvlink")), nodes=3)
    rig.add_rack("other", 3)
    assert len(replaced_after_the_delay(rig, "s-0-w-1")) == 2
    rig.wait(5)
    rig.converge()
    assert [node.partition("-")[0] for node in homes(rig.pods()).values()] == ["other"] * 3


def test_a_restart_does_not_lose_its_nodes_to_a_waiting_gang():
    rig = running(gang("s", 4, recovery=WHOLE), nodes=4)
    rig.put(gang("waiting", 2))
    rig.lose("s-0-w-0")
    rig.converge()
    rig.wait(5)
    rig.converge()
    assert (len(rig.released("s-")), rig.released("waiting")) == (4, [])


def test_a_restart_that_no_longer_fits_holds_no_node():
    rig = running(gang("s", 4, recovery=WHOLE), nodes=4)
    rig.put(gang("waiting", 2))
    rig.lose("s-0-w-0", with_node=True)
    rig.converge()
    rig.wait(5)
    assert len(rig.released("waiting")) == 2


def test_a_gang_is_not_rebuilt_half_old_and_half_new():
    def manifest(version, **update):
        members = (clique(name, pod=versioned(version)) for name in "ab")
        return clique_set(
            "s",
            *members,
            groups=[group("g", ["b"], 2, 2)],
            recovery=WHOLE,
            spec={"updateStrategy": update},
        )

    rig = running(manifest("1"))
    rig.put(manifest("2"))
    rig.settle()
    rig.put(manifest("2", paused=True))
    rig.converge()
    images = {pod["spec"]["containers"][0]["image"] for pod in rig.pods()}
    assert images == {"model:1", "model:2"}
    rig.lose(*hostnames(rig.pods()))
    rig.converge()
    assert {pod["spec"]["containers"][0]["image"] for pod in rig.pods()} == {"model:1"}
