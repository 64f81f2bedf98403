"""Grove's rolling update (RU) and OnDelete (OD) scenarios, and what goes beyond them."""

from collections import Counter

import pytest

from tests.builders import (
    clique,
    clique_set,
    compute_domain,
    environment,
    group,
    homes,
    hostnames,
    is_gated,
    strategy,
    ten_pods,
    uids,
    version_of,
    versioned,
)
from tests.floors import Floor, TenPods, serving
from tests.rig import Rig

GROUP, CLIQUE, SET = "PodCliqueScalingGroup", "PodClique", "PodCliqueSet"
ON_DELETE = strategy(type="OnDelete")


def start(rig, manifest, observer):
    rig.put(manifest)
    rig.converge()
    rig.on_pod_event = observer
    return observer


def versions(rig, prefix=""):
    return "".join(sorted(map(version_of, rig.pods(prefix))))


def finish(rig, expected):
    rig.converge()
    assert versions(rig) == expected
    assert [rig.condition(kind)["status"] for kind in ("Ready", "Updated")] == ["True", "True"]
    assert "rollout" not in rig.status(SET, "s")
    assert not any("handovers" in c for gang in rig.all("PodGang") for c in gang["spec"]["cliques"])


def unless(version):
    return lambda pod: version_of(pod) != version


def plain(version, replicas=4, minimum=2, *, sets=1, pod=None, **update):
    member = clique("a", replicas, minimum, pod=versioned(version, **(pod or {})))
    return clique_set("s", member, replicas=sets, spec=strategy(**update))


def grouped(version, size=2, replicas=4, minimum=1, pod=None, **update):
    member = clique("w", size, pod=versioned(version, **(pod or {})))
    return clique_set(
        "s", member, groups=[group("g", ["w"], replicas, minimum)], spec=strategy(**update)
    )


@pytest.mark.parametrize(
    ("changed", "kept", "expected"),
    [("211", "s-0-x", "1" * 8 + "22"), ("121", "s-0-a", "1" * 8 + "22"), ("222", "none", "2" * 10)],
    ids=["RU7", "RU8", "RU9"],
)
def test_one_unit_goes_at_a_time_and_each_keeps_its_node(rig, changed, kept, expected):
    start(rig, ten_pods(True), TenPods())
    rig.add_rack("a-tighter-rack", 4)
    before, untouched = rig.pods(), uids(rig.pods(kept))
    rig.put(ten_pods(True, changed))
    rig.settle()
    assert rig.condition("Updated")["reason"] == "RollingUpdate"
    finish(rig, expected)
    assert uids(before) & uids(rig.pods()) == untouched
    assert homes(rig.pods()) == homes(before)


def test_ru10_with_no_room_no_pod_goes():
    rig = Rig(nodes=10)
    start(rig, ten_pods(True, terminationDelay="10s"), TenPods())
    nodes, before = [node["metadata"]["name"] for node in rig.all("Node")], uids(rig.pods())
    rig.cordon(*nodes)
    rig.put(ten_pods(True, "211", terminationDelay="10s"))
    rig.converge()
    rig.wait(86_400)
    assert (len(before - uids(rig.pods())), sum(map(is_gated, rig.pods()))) == (0, 0)
    status = rig.status(SET, "s")
    assert status["reason"] == "RolloutStalled"
    assert "cordoned" in status["message"]
    rig.cordon(*nodes, cordoned=False)
    finish(rig, "1" * 8 + "22")


RESIZES = {
    "RU11": (2, {}, [(SET, "s", 3)], 30),
    "RU12-13": (2, {}, [(SET, "s", 1)], 10),
    "RU14-15": (2, {}, [(GROUP, "s-0-x", 3), (GROUP, "s-1-x", 3)], 28),
    "RU16-17": (2, {"groups": 3}, [(GROUP, "s-0-x", 2), (GROUP, "s-1-x", 2)], 20),
    "RU18-19": (2, {}, [(CLIQUE, "s-0-a", 4), (CLIQUE, "s-1-a", 4)], 24),
    "RU20-21": (2, {"a": 3}, [(CLIQUE, "s-0-a", 2), (CLIQUE, "s-1-a", 2)], 20),
}


@pytest.mark.parametrize("moment", [-1, 0, 7, 30, 1000])
@pytest.mark.parametrize("scenario", RESIZES)
def test_scaling_at_any_moment_rolls_no_pod_twice(scenario, moment):
    replicas, sizes, scales, total = RESIZES[scenario]
    rig = Rig(nodes=32)
    rig.put(ten_pods(True, replicas=replicas, groups=sizes.get("groups", 2)))
    rig.converge()
    for index in range(replicas) if "a" in sizes else ():
        rig.scale(CLIQUE, f"s-{index}-a", sizes["a"])
    rig.converge()
    old, new = uids(rig.pods()), {}
    floor = TenPods([0] if total == 10 else [0, 1])

    def observe(pods):
        floor(pods)
        for pod in pods:
            if pod["metadata"]["uid"] not in old and not is_gated(pod):
                first = new.setdefault(pod["spec"]["hostname"], pod["metadata"]["uid"])
                assert first == pod["metadata"]["uid"], "rolled twice"

    rig.on_pod_event = observe
    rig.put(ten_pods(True, "222", replicas=replicas, groups=sizes.get("groups", 2)))
    for _ in range(moment + 1):
        if not rig.tick():
            break
    for scale in scales:
        rig.scale(*scale)
    finish(rig, "2" * total)


@pytest.mark.parametrize(
    ("changed", "deleted", "replicas"),
    [("211", "s-0-a-0", 1), ("112", "s-0-x-1-c-2", 1), ("222", "s-1-x-0-b-0", 2)],
    ids=["OD1-OD2", "OD4-OD5", "OD6-OD7"],
)
def test_on_delete_changes_only_what_is_deleted(rig, changed, deleted, replicas):
    start(rig, ten_pods(True, replicas=replicas, spec=ON_DELETE), TenPods(range(replicas)))
    before = uids(rig.pods())
    rig.put(ten_pods(True, changed, replicas=replicas, spec=ON_DELETE))
    rig.converge()
    rig.wait(86_400)
    assert uids(rig.pods()) == before
    assert rig.condition("Updated")["reason"] == "OnDelete"
    rig.lose(deleted)
    rig.converge()
    assert hostnames(pod for pod in rig.pods() if version_of(pod) == "2") == [deleted]
    assert len(before - uids(rig.pods())) == 1


def test_od3_a_scale_in_takes_the_outdated_pod(rig):
    start(rig, plain("1", 3, 1, type="OnDelete"), Floor({"a": 2}))
    rig.put(plain("2", 3, 1, type="OnDelete"))
    rig.lose("s-0-a-2")
    rig.converge()
    rig.scale(CLIQUE, "s-0-a", 2)
    rig.converge()
    assert hostnames(rig.pods()) == ["s-0-a-0", "s-0-a-2"]


def test_od8_a_new_selector_steers_the_replacement(rig):
    start(rig, plain("1", type="OnDelete"), Floor({"a": 3}))
    rig.put(
        plain(
            "1", pod={"nodeSelector": {"kubernetes.io/hostname": "rack-node-50"}}, type="OnDelete"
        )
    )
    rig.lose("s-0-a-1")
    rig.converge()
    assert homes(rig.pods())["s-0-a-1"] == "rack-node-50"


def test_od9_the_strategy_can_change_both_ways(rig):
    start(rig, ten_pods(True), TenPods())
    rig.put(ten_pods(True, "222", spec=ON_DELETE))
    rig.converge()
    assert versions(rig) == "1" * 10
    rig.put(ten_pods(True, "222"))
    rig.settle()
    rig.put(ten_pods(True, "222", spec=ON_DELETE))
    rig.converge()
    assert versions(rig) == "1" * 5 + "2" * 5
    rig.put(ten_pods(True, "222"))
    finish(rig, "2" * 10)


@pytest.mark.parametrize(
    ("replicas", "minimum", "update", "lowest", "highest"),
    [
        (8, 2, {}, 7, 8),
        (8, 2, {"maxUnavailable": "45%"}, 5, 8),
        (8, 6, {"maxUnavailable": 5}, 6, 8),
        (8, 8, {"maxUnavailable": 5}, 7, 8),
        (8, 8, {"maxSurge": 1}, 8, 9),
        (8, 2, {"maxUnavailable": 0, "maxSurge": "10%"}, 8, 9),
        (2, 1, {"maxUnavailable": "10%"}, 1, 2),
    ],
)
@pytest.mark.parametrize("kind", ["a", "g"])
def test_the_budget_is_kept_and_used(rig, kind, replicas, minimum, update, lowest, highest):
    def manifest(version):
        if kind == "a":
            return plain(version, replicas, minimum, **update)
        return grouped(version, 1, replicas, minimum, **update)

    floor = start(rig, manifest("1"), Floor({kind: lowest}, {"g": {"w": 1}}))
    before = homes(rig.pods())
    rig.put(manifest("2"))
    finish(rig, "2" * replicas)
    assert (floor.lowest[kind], floor.highest[kind]) == (lowest, highest)
    assert homes(rig.pods()) == before


def test_an_old_crash_on_record_does_not_make_a_ready_pod_broken(rig):
    start(rig, plain("1", 2, 1), Floor({"a": 1}))
    for pod in rig.pods():
        rig.set_pod(pod, restarts=3)
    rig.put(plain("2", 2, 1))
    finish(rig, "22")


def test_reordering_resizing_and_budgets_roll_nothing(rig):
    volumes = [{"name": "u", "emptyDir": {}}, {"name": "v", "emptyDir": {}}]
    start(rig, ten_pods(False, pod={"volumes": volumes}), TenPods())
    before = uids(rig.pods())
    edited = ten_pods(
        False,
        pod={"volumes": volumes[::-1]},
        sizes=(3, 1, 4),
        groups=3,
        recovery={"maxRestarts": 3},
        spec=strategy(maxSurge=2),
    )
    edited["spec"]["template"]["cliques"].reverse()
    rig.put(edited)
    finish(rig, "1" * 18)
    assert before < uids(rig.pods())


@pytest.mark.parametrize("healthy", [(), ("s-0-g-2",)])
def test_broken_replicas_go_first_and_cost_nothing(rig, healthy):
    update = {"maxUnavailable": 0, "maxSurge": 1}
    rig.put(grouped("bad", **update))
    rig.converge(lambda pod: pod["spec"]["hostname"].startswith(healthy))
    rig.on_pod_event = Floor({"g": len(healthy)}, {"g": {"w": 2}})
    rig.put(grouped("2", **update))
    rig.converge(lambda pod: False)
    assert versions(rig).count("bad") == 2 * len(healthy)
    finish(rig, "2" * 8)


@pytest.mark.parametrize("paused", [True, False])
def test_a_group_replica_is_rebuilt_from_one_revision_and_its_shape(rig, paused):
    start(rig, grouped("1", size=4), Floor({"g": 2}, {"g": {"w": 2}}))
    rig.put(grouped("2", size=2))
    rig.settle()
    rig.put(grouped("2", size=2, paused=paused))
    rig.restart()
    rig.lose("s-0-g-3-w-0")
    rig.converge(lambda pod: False)
    built = [(version_of(p), environment(p)["GANGOP_WORLD_SIZE"]) for p in rig.pods("s-0-g-3")]
    assert built == [("1", "4")] * 4
    rig.put(grouped("2", size=2))
    finish(rig, "2" * 8)


def test_standalone_ranks_that_change_shape_are_replaced_together(rig):
    def manifest(version, workers):
        pod = versioned(version)
        return clique_set("s", clique("leader", pod=pod), clique("w", workers, pod=pod), replicas=3)

    def observe(pods):
        worlds = {}
        for pod in filter(lambda pod: "deletionTimestamp" not in pod["metadata"], pods):
            env = environment(pod)
            worlds.setdefault(env["GANGOP_PCS_INDEX"], set()).add(
                (version_of(pod), env["GANGOP_WORLD_SIZE"])
            )
        assert all(each in ({("1", "4")}, {("2", "2")}) for each in worlds.values())
        assert sum(count for key, count in serving(pods, {}).items() if key[1] == "leader") >= 2

    start(rig, manifest("1", 3), observe)
    rig.put(manifest("2", 1))
    rig.settle()
    assert len(rig.pods("s-2-w")) == 3
    finish(rig, "2" * 6)


def test_surge_goes_through_admission_and_a_stall_is_reported():
    rig, update = Rig(nodes=8), {"maxUnavailable": 0, "maxSurge": 2, "progressDeadline": "10m"}
    start(rig, grouped("1", **update), Floor({"g": 4}, {"g": {"w": 2}}))
    rig.put(grouped("2", **update))
    rig.converge()
    rig.wait(599)
    assert rig.condition("Updated")["reason"] == "RollingUpdate"
    rig.restart()
    rig.wait(1)
    assert rig.condition("Updated")["reason"] == "RolloutStalled"
    assert "PodGang s-0-g-4: The gang needs 2 nodes" in rig.condition("Updated")["message"]
    rig.add_rack("more", 2)
    finish(rig, "2" * 8)


@pytest.mark.parametrize("down", [0, 1])
def test_surge_never_overfills_a_blocking_domain(rig, down):
    def manifest(version):
        return grouped(version, pod={"claims": ["rack"]}, maxUnavailable=down, maxSurge=2)

    class InDomain(Floor):
        def check(self, pods, ready):
            assert sum("deletionTimestamp" not in pod["metadata"] for pod in pods) <= 8

    rig.put(compute_domain("rack", 8))
    start(rig, manifest("1"), InDomain({"g": 4 - down}, {"g": {"w": 2}}))
    rig.put(manifest("2"))
    if down:
        finish(rig, "2" * 8)
    else:
        rig.converge()
        assert (
            "no surge with the blocking ComputeDomain rack" in rig.condition("Updated")["message"]
        )


def test_a_restart_after_every_write_changes_nothing():
    def created(restarting):
        rig, seen = Rig(nodes=20), set()
        floor = start(rig, ten_pods(True, replicas=2), TenPods([0, 1]))
        rig.on_pod_event = lambda pods: (floor(pods), seen.update(uids(pods)))
        rig.put(ten_pods(True, "222", replicas=2))
        writes = rig.writes
        while restarting and (rig.step("s", limit=1) or rig.admit_round() or rig.tick()):
            # Dry runs and verdicts are only in memory, so the next write may need them.
            if rig.writes > writes and not rig.operator.awaits_admission():
                writes = rig.writes
                rig.restart()
        finish(rig, "2" * 20)
        return len(seen)

    assert created(restarting=True) == created(restarting=False) == 40


def test_a_bad_revision_stops_at_its_budget_and_can_be_rolled_back(rig):
    start(rig, plain("1", sets=2), Floor({"a": 2}, replicas=(0, 1)))
    good = rig.status(SET, "s")["revision"]
    rig.put(plain("bad", sets=2))
    rig.converge(unless("bad"))
    rig.wait(7300)
    assert rig.condition("Updated")["reason"] == "RolloutStalled"
    rig.lose("s-1-a-0", "s-0-a-3")
    rig.converge(unless("bad"))
    assert versions(rig) == "1" * 7 + "bad", "a stalled revision is not spread"
    old = uids(pod for pod in rig.pods() if version_of(pod) == "1")
    rig.put(plain("bad", sets=2, rollbackTo=good))
    finish(rig, "1" * 8)
    assert old < uids(rig.pods())
    assert "rollbackTo is set" in rig.condition("Accepted")["message"]


def test_going_back_restores_the_shape_too(rig):
    start(rig, grouped("1", size=3), Floor({"g": 3}, {"g": {"w": 2}}))
    first = rig.status(SET, "s")["revision"]
    rig.put(grouped("2", size=2))
    finish(rig, "2" * 8)
    rig.put(grouped("2", size=2, rollbackTo=first))
    finish(rig, "1" * 12)
    rig.put(grouped("2", size=2))
    finish(rig, "2" * 8)


def test_an_edit_waits_while_the_set_is_paused_and_scaling_does_not(rig):
    start(rig, grouped("1"), Floor({"g": 3}, {"g": {"w": 2}}))
    rig.put(grouped("2", size=3, replicas=5, paused=True))
    rig.converge()
    rig.wait(86_400)
    assert (versions(rig), rig.condition("Updated")["reason"]) == ("1" * 10, "RolloutPaused")
    rig.put(grouped("2", size=3, replicas=5))
    rig.settle()
    assert rig.condition("Updated")["reason"] == "RollingUpdate"
    finish(rig, "2" * 15)


def test_history_is_bounded_but_keeps_what_is_in_use(rig):
    start(rig, grouped("1"), Floor({"g": 3}, {"g": {"w": 2}}))
    for version in "23456":
        rig.put(grouped(version, revisionHistoryLimit=1))
        rig.converge(lambda pod: False)
    stored = sorted(rig.all("ControllerRevision"), key=lambda each: each["revision"])
    assert [
        version_of({"spec": each["data"]["cliques"][0]["spec"]["podSpec"]}) for each in stored
    ] == list("156")


def test_a_scale_in_waits_for_the_unit_that_a_rollout_has_taken(rig):
    start(rig, grouped("1", replicas=3, minimum=2), Floor({"g": 2}, {"g": {"w": 2}}))
    rig.put(grouped("2", replicas=3, minimum=2))
    rig.converge(lambda pod: False)
    rig.scale(GROUP, "s-0-g", 2)
    rig.converge(lambda pod: False)
    assert len(rig.pods("s-0-g-2")) == 2
    rig.on_pod_event = Floor({"g": 1}, {"g": {"w": 2}})
    finish(rig, "2222")


def test_a_scale_in_waits_for_a_replica_that_is_being_rolled(rig):
    start(rig, grouped("1", replicas=2), Floor({"g": 1}, {"g": {"w": 2}}))
    rig.put(grouped("2", replicas=2))
    rig.converge(lambda pod: False)
    rig.scale(GROUP, "s-0-g", 1)
    rig.converge(lambda pod: False)
    assert sorted(map(version_of, rig.pods())) == ["1", "1", "2", "2"]
    finish(rig, "22")


@pytest.mark.parametrize("manifest", [plain, lambda version: grouped(version, size=1)])
def test_a_waiting_gang_neither_takes_the_place_nor_holds_up_the_rollout(manifest):
    rig = Rig(nodes=3)
    rig.put(manifest("1"))
    rig.converge()
    rig.put(clique_set("other", clique("a", pod=versioned("9"))))
    rig.converge()
    rig.on_pod_event = lambda pods: Floor({"a" if manifest is plain else "g": 2}, {"g": {"w": 1}})(
        pods
    )
    rig.put(manifest("2"))
    rig.converge()
    assert Counter(map(version_of, rig.released())) == {"2": 3}
    assert rig.condition("Updated")["status"] == "True"


@pytest.mark.parametrize(("update", "lowest"), [({}, 2), ({"maxUnavailable": 0, "maxSurge": 1}, 3)])
def test_ranks_that_cannot_rejoin_roll_by_whole_set_replicas(rig, update, lowest):
    def manifest(version):
        members = clique("leader", pod=versioned(version)), clique("w", 2, pod=versioned("0"))
        recovery = {"onMemberLoss": "RestartGang"}
        return clique_set("s", *members, replicas=3, spec=strategy(**update), recovery=recovery)

    def observe(pods):
        ready = serving(pods, {})
        whole = sum(
            ready[i, "w", "0"] == 2 and ready[i, "leader", v] for i in range(4) for v in "12"
        )
        assert whole >= lowest

    start(rig, manifest("1"), observe)
    before = uids(rig.pods())
    rig.put(manifest("2"))
    finish(rig, "000000222")
    assert not before & uids(rig.pods())
    assert "restarts" not in rig.status(SET, "s")


def test_a_stuck_rollout_does_not_suspend_termination(rig):
    rig.put(ten_pods(True, terminationDelay="10s"))
    rig.converge()
    rig.put(ten_pods(True, "211", terminationDelay="10s"))
    rig.converge(unless("2"))
    rig.set_pod(rig.pod("s-0-x-1-c-0"), ready=False)
    rig.wait(10)
    assert rig.gang("s-0")["spec"]["lastFailure"]["reason"] == "MinAvailableBreached"


def test_a_successor_on_a_bad_node_is_tried_on_another(rig):
    start(rig, plain("1"), Floor({"a": 3}))
    bad = homes(rig.pods())["s-0-a-0"]
    rig.put(plain("2"))
    rig.converge(lambda pod: pod["spec"]["nodeName"] != bad)
    rig.wait(7200)
    finish(rig, "2222")
    assert bad not in homes(rig.pods()).values()


def test_an_old_revision_keeps_its_own_compute_domain(rig):
    rig.put(compute_domain("old", 0))
    rig.put(compute_domain("new", 0))
    start(rig, grouped("1", pod={"claims": ["old"]}), Floor({"g": 2}, {"g": {"w": 2}}))
    rig.put(grouped("2", pod={"claims": ["new"]}))
    rig.settle()
    rig.put(grouped("2", pod={"claims": ["new"]}, paused=True))
    rig.lose("s-0-g-3-w-1")
    rig.converge()
    assert "".join(sorted(map(version_of, rig.released()))) == "11111122"
