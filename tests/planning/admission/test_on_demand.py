"""Gangs that take turns to have devices attached."""

from tests.builders import (
    uids,
)
from tests.planning.devices.test_device_placement import equipped, from_a_pool


def on_demand(name):
    manifest = from_a_pool(name, 2)
    manifest["spec"]["admission"] = "OnDemand"
    return manifest


def test_a_gang_with_a_foreign_gate_does_not_keep_the_turn_for_ever():
    rig = equipped({})
    first = on_demand("s")
    first["spec"]["template"]["cliques"][0]["spec"]["podSpec"]["schedulingGates"] = [
        {"name": "x.io/y"}
    ]
    for manifest in first, on_demand("t"):
        rig.put(manifest)
        rig.settle()
    seen = []
    rig.after_write = lambda: seen.extend(rig.released("t-"))
    rig.wait(7200)
    assert seen, rig.status("PodGang", "t-0")["message"]


def test_switching_a_waiting_set_to_on_demand_gives_its_pods_the_barrier():
    rig = equipped({})
    rig.put(from_a_pool("s", 2))
    rig.settle()
    assert not rig.released()
    rig.put(on_demand("s"))
    rig.settle()
    assert [len(pod["spec"]["resourceClaims"]) for pod in rig.released()] == [2, 2]


def two_in_line():
    rig = equipped({})
    for name in "st":
        rig.put(on_demand(name))
        rig.settle()
    return rig


def test_a_set_that_became_invalid_does_not_keep_the_turn_for_ever():
    rig = two_in_line()
    rig.edit(
        "PodCliqueSet",
        "s",
        lambda b: b["spec"]["template"]["cliques"][0]["devices"].update(containers=["typo"]),
    )
    rig.settle()
    assert rig.condition("Accepted")["status"] == "False"
    seen = []
    rig.after_write = lambda: seen.extend(rig.released("t-"))
    rig.wait(7200)
    assert seen, rig.status("PodGang", "t-0")["message"]


def test_a_dry_run_does_not_give_the_turn_away():
    rig = two_in_line()
    edited = on_demand("s")
    edited["spec"]["updateStrategy"] = {"type": "OnDelete"}
    edited["spec"]["template"]["cliques"][0]["spec"]["podSpec"]["dnsPolicy"] = "Default"
    rig.put(edited)
    rig.settle()
    assert rig.released("s-")
    assert not rig.released("t-")


def test_on_demand_surplus_waits_for_the_gang_whose_turn_it_is():
    rig = equipped({})
    first = on_demand("s")
    first["spec"]["template"]["cliques"][0]["spec"].update(replicas=6, minAvailable=2)
    for manifest in first, on_demand("t"):
        rig.put(manifest)
        rig.settle()
    rig.bind("s-")
    rig.settle()
    assert (len(rig.released("s-")), len(rig.released("t-"))) == (2, 2)
    rig.bind("t-")
    rig.settle()
    assert len(rig.released("s-")) == 6


def test_a_pod_whose_claims_are_never_listed_together_is_made_again():
    rig = equipped()
    rig.put(on_demand("s"))
    rig.settle()
    stuck = rig.pod("s-0-a-0")["metadata"]
    rig.edit("Pod", stuck["name"], lambda pod: pod["status"]["resourceClaimStatuses"].pop())
    other = uids([rig.pod("s-0-a-1")])
    rig.wait(11)
    assert rig.pod("s-0-a-0")["metadata"]["uid"] != stuck["uid"]
    assert other < uids(rig.pods())


def test_on_demand_gangs_take_turns_even_across_a_restart():
    rig = equipped({})
    for name in "st":
        manifest = from_a_pool(name, 2)
        manifest["spec"]["admission"] = "OnDemand"
        rig.put(manifest)
        rig.settle()
    rig.restart()
    rig.wait(479)
    assert (len(rig.released("s-")), rig.released("t-")) == (2, [])
    assert "take turns" in rig.status("PodGang", "t-0")["message"]
    rig.wait(60)
    assert (rig.released("s-"), len(rig.released("t-"))) == ([], 2)
