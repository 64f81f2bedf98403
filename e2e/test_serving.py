"""A model replica fails alone, and a mistake does not stop the healing."""

import pytest

from e2e.cluster import until
from e2e.neighbours import killed
from e2e.serving import (
    BEHAVIOR,
    GROUP,
    IMPATIENT,
    SET,
    add_racks,
    apply,
    engine,
    in_racks,
    kill_node_of,
    lose,
    never_mixed,
    prefix,
    ready,
    replaced,
    scale_target,
    selected,
    wait_serving,
    wait_updated,
)
from tests.builders import (
    clique,
    clique_set,
    environment,
    gang,
    group,
    homes,
    hostnames,
    packed,
    pod_spec,
    uids,
    version_of,
)
from tests.floors import Floor

RESTART, REPLACE = {"onMemberLoss": "RestartGang"}, {"onMemberLoss": "ReplacePod"}


def test_while_replica_0_is_down_the_others_are_mended_and_more_can_start(cluster, operator):
    add_racks(cluster, "ab")
    groups = [group("g", ["w"], 2, **packed(required="nvlink")), group("h", ["x"])]
    cluster.create(clique_set("s", clique("w", 2, pod=engine()), clique("x"), groups=groups))
    before = cluster.wait_ready("s", 5)
    kill_node_of(cluster, "s-0-g-0-w-1")
    wait_serving(cluster, "s-0-g-1-", 2, without=[lose(cluster, "s-0-g-1-w-1")])
    cluster.scale(GROUP, "s-0-h", 2)
    wait_serving(cluster, "s-0-h-", 2)
    assert replaced(cluster, before) == ["s-0-g-0-w-1", "s-0-g-1-w-1"]


def test_a_replica_that_cannot_be_mended_in_its_rack_moves_to_another(cluster, operator):
    racks = add_racks(cluster, "abc")
    cluster.create(in_racks("group"))
    before = cluster.wait_ready("s", 4)
    (empty,) = (rack for rack in racks if not {*rack} & {*homes(before).values()})
    kill_node_of(cluster, "s-0-g-0-w-1")
    moved = wait_serving(cluster, "s-0-g-0-", 2, longer=30)
    assert sorted(homes(moved).values()) == empty
    cluster.wait_ready("s", 4)
    assert replaced(cluster, before) == ["s-0-g-0-w-0", "s-0-g-0-w-1"]


@pytest.mark.parametrize("level", ["group", "set"])
def test_a_scale_in_takes_the_replica_that_does_not_serve(cluster, operator, level):
    first, second, target = prefix(level, 0), prefix(level, 1), scale_target(level)
    add_racks(cluster, "ab")
    cluster.create(in_racks(level))
    cluster.wait_ready("s", 4)
    serving = cluster.pods(second)
    kill_node_of(cluster, f"{first}w-1")
    cluster.scale(*target, 1)
    until(lambda: not cluster.pods(first) or replaced(cluster, serving), "the scale-in")
    assert not replaced(cluster, serving)
    assert uids(cluster.wait_ready("s", 2)) == uids(serving)
    for each in {target, (SET, "s")}:
        until(lambda each=each: selected(cluster, *each) == [f"{second}w-0"], f"{each}'s selector")

    # Which index survived is stored, and that replica is mended where it is.
    operator.stop()
    lost = lose(cluster, f"{second}w-1")
    operator.start()
    serving = wait_serving(cluster, second, 2, without=[lost])
    assert uids(cluster.wait_ready("s", 2)) == uids(serving)

    add_racks(cluster, "c")
    cluster.scale(*target, 2)
    after = wait_serving(cluster, "s-", 4)
    assert hostnames(after) == [f"{start}w-{k}" for start in (first, second) for k in range(2)]
    assert hostnames(killed(cluster)).count(f"{second}w-0") == 0
    leaders = [f"{first}w-0", f"{second}w-0"]
    until(lambda: selected(cluster, *target) == leaders, "one selected pod in each replica")


def disaggregated(front, prefill=None, decode=None, **fields):
    ranks = (clique(name, 2, pod=engine(gpus=2)) for name in "pd")
    groups = [group("p", ["p"], 2, **prefill or {}), group("d", ["d"], **decode or {})]
    return clique_set("s", front, *ranks, groups=groups, **fields)


def test_restart_gang_restarts_only_the_group_replica_that_lost_a_rank(cluster, operator):
    cluster.add_rack(3)
    cluster.create(disaggregated(clique("router", 2, 1), recovery=RESTART))
    before, ranks = cluster.wait_ready("s", 8), cluster.pods("s-0-p-0-")
    lose(cluster, "s-0-p-0-p-1")
    wait_serving(cluster, "s-0-p-0-", 2, without=ranks)
    cluster.wait_ready("s", 8)
    assert replaced(cluster, before) == hostnames(ranks)


@pytest.mark.parametrize(
    ("default", "front", "prefill", "decode", "peers"),
    [
        (REPLACE, RESTART, RESTART, {}, ["s-0-front-0", "s-0-p-0-p-0"]),
        (RESTART, REPLACE, REPLACE, {}, ["s-0-d-0-d-0"]),
    ],
    ids=["restart", "replace"],
)
def test_a_group_or_a_clique_overrides_on_member_loss(
    cluster, operator, default, front, prefill, decode, peers
):
    cluster.add_rack(3)
    cluster.create(disaggregated(clique("front", 2, **front), prefill, decode, recovery=default))
    before = cluster.wait_ready("s", 8)
    gone = [cluster.pod(hostname) for hostname in peers]
    gone += [lose(cluster, each) for each in ("s-0-front-1", "s-0-p-0-p-1", "s-0-d-0-d-1")]
    wait_serving(cluster, "s-", 8, without=gone)
    cluster.wait_ready("s", 8)
    assert replaced(cluster, before) == hostnames(gone)


def test_a_set_with_completion_still_reruns_all_its_ranks(cluster, operator):
    cluster.add_rack(3)
    members = (clique(name, pod=pod_spec(4, restartPolicy="Never")) for name in ("head", "w"))
    groups = [group("g", ["w"], 2, 2)]
    cluster.create(clique_set("s", *members, groups=groups, spec={"completion": {}}))
    before = cluster.wait_ready("s", 3)
    lose(cluster, "s-0-g-1-w-0")
    wait_serving(cluster, "s-", 3, without=before)


def test_a_preemptor_that_needs_the_node_of_replica_0_takes_only_that_replica(cluster, operator):
    cluster.add_rack(4)
    cluster.create(clique_set("s", clique("w", pod=engine()), groups=[group("g", ["w"], 4)]))
    node = homes(cluster.wait_ready("s", 4))["s-0-g-0-w-0"]
    there = {"nodeSelector": {"kubernetes.io/hostname": node}}
    cluster.create(gang("urgent", 1, pod=there, priorityClassName=cluster.add_priority(1000)))
    cluster.wait_ready("urgent", 1)
    until(lambda: cluster.status(SET, "s")["readyPods"] < 4)
    assert hostnames(killed(cluster)) == ["s-0-g-0-w-0"]
    wait_serving(cluster, "s-0-g-1-", 1, without=[lose(cluster, "s-0-g-1-w-0")])
    cluster.delete(SET, "urgent")
    cluster.wait_ready("s", 4)
    assert hostnames(killed(cluster)) == ["s-0-g-0-w-0", "s-0-g-1-w-0", "urgent-0-w-0"]


def test_move_gang_waits_on_a_cordoned_node_until_it_has_somewhere_to_go(cluster, operator):
    cordoned, other = cluster.add_rack(2)
    cluster.create(gang("s", 2, spec={"disruptionBudget": {"onDrain": "MoveGang"}}))
    before = cluster.wait_ready("s", 2)
    cluster.cordon([cordoned])
    until(lambda: cluster.status(SET, "s").get("reason"), "the set to say why it does not move")
    # A pod goes one pass after the decision, so the set is given two more.
    for hours in (5, 6):
        cluster.patch(SET, "s", {"spec": {"template": {"startupTimeout": f"{hours}h"}}})
        cluster.wait_condition("s", "Accepted")
    assert not replaced(cluster, before)
    (spare,) = cluster.add_rack(1, "b")
    until(lambda: {*homes(ready(cluster)).values()} == {other, spare}, "the move")
    cluster.wait_ready("s", 2)


def test_a_crashing_revision_leaves_the_old_replica_to_be_mended_as_it_was(cluster, operator):
    def release(version, **marks):
        ranks = clique("w", 2, pod=engine(version), **marks)
        return clique_set("s", ranks, groups=[group("g", ["w"], 2)])

    def of_version(version):
        return [pod for pod in cluster.bound() if version_of(pod) == version]

    cluster.add_rack(4)
    cluster.create(release(1))
    cluster.wait_ready("s", 4)
    apply(cluster, release(2, annotations={BEHAVIOR: "crash"}))
    until(lambda: [pod["status"]["phase"] for pod in of_version("2")] == ["Running"] * 2)
    kept, lost = of_version("1")
    lose(cluster, lost["spec"]["hostname"])
    until(lambda: replaced(cluster, [kept]) or len(ready(cluster)) == 2, "the repair")
    assert not replaced(cluster, [kept])
    wait_serving(cluster, "s-", 2, without=[lost], version="1")

    # The fix goes to the broken replica first.
    since = cluster.mark()
    apply(cluster, release(3))
    assert set(map(version_of, wait_updated(cluster, 4))) == {"3"}
    cluster.replay(Floor({"g": 1}, {"g": {"w": 2}}), since)


def test_standalone_cliques_that_share_ranks_roll_together(cluster, operator):
    def release(version):
        pod = engine(version, gpus=2)
        return clique_set("s", clique("leader", pod=pod), clique("worker", 3, pod=pod))

    cluster.add_rack(2)
    cluster.create(release(1))
    cluster.wait_ready("s", 4)
    since = cluster.mark()
    apply(cluster, release(2))
    after = wait_updated(cluster, 4)
    assert {(version_of(p), environment(p)["GANGOP_RANK"]) for p in after} == {
        ("2", rank) for rank in "0123"
    }
    cluster.replay(never_mixed("s-", version_of), since)


@pytest.mark.parametrize(("before", "after"), [(3, 2), (2, 3)], ids=["shrunk", "grown"])
def test_a_resized_blocking_domain_that_loses_a_member_is_rebuilt(cluster, operator, before, after):
    cluster.add_rack(6)
    ranks, groups = clique("w", 2, pod=engine()), [group("g", ["w"], before)]
    blocking = {"computeDomainMode": "Blocking"}
    cluster.create(
        clique_set("s", ranks, groups=groups, spec=blocking, computeDomain={}, **IMPATIENT)
    )
    cluster.wait_ready("s", 2 * before)
    staying = cluster.pods("s-0-g-0-") + cluster.pods("s-0-g-1-")
    cluster.scale(GROUP, "s-0-g", after)
    until(lambda: cluster.status(SET, "s")["pods"] == 2 * after >= len(cluster.pods()))
    assert not replaced(cluster, staying)
    wait_serving(cluster, "s-", 2 * after, without=[lose(cluster, "s-0-g-1-w-1")])
    cluster.wait_ready("s", 2 * after)
    until(lambda: [d["spec"]["numNodes"] for d in cluster.list("ComputeDomain")] == [2 * after])


def test_a_model_serves_on_until_its_successor_fits(cluster, operator):
    def manifest(workers):
        cliques = clique("leader", pod=engine()), clique("w", workers, pod=engine())
        return clique_set("s", *cliques, recovery=RESTART)

    cluster.add_rack(2)
    cluster.create(manifest(1))
    before = cluster.wait_ready("s", 2)
    apply(cluster, manifest(2))
    until(lambda: cluster.status(SET, "s").get("reason") == "RolloutStalled", "the stall")
    assert uids(cluster.pods()) == uids(before)
    cluster.add_rack(1, "b")
    assert not uids(wait_updated(cluster, 3)) & uids(before)
