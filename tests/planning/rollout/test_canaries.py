"""A revision has to prove itself: what is mended from which, `partition` and `minReadySeconds`."""

import pytest

from tests.builders import clique, clique_set, hostnames, strategy, uids, version_of, versioned
from tests.planning.desired.test_adoption import orphan
from tests.planning.rollout.helpers import GROUP, SET, good, grouped, plain, ready, up
from tests.rig import Rig


def model(version, variable="GANGOP_RANK", replicas=1, **update):
    def pod(refers):
        spec = versioned(version)
        spec["containers"][0]["args"] = [f"$({variable})"] * refers
        return spec

    cliques = clique("leader", pod=pod(False)), clique("worker", 2, pod=pod(True))
    if variable == "GANGOP_RANK":
        cliques = clique("leader", pod=pod(True)), cliques[1]
    return clique_set("s", *cliques, replicas=replicas, spec=strategy(**update))


CASES = {
    "group": (lambda version: grouped(version, 2), "s-0-g-1-w-0", "11"),
    "base": (lambda version: grouped(version, 2, 2), "s-0-g-1-w-0", "11"),
    "pods": (lambda version: plain(version, 3, 1), "s-0-a-2", "11"),
    "model": (lambda version: model(version, replicas=2), "s-1-worker-0", "111"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_unit_that_breaks_during_a_bad_rollout_keeps_its_revision(case):
    manifest, lost, serving = CASES[case]
    rig = up(manifest("1"))
    rig.put(manifest("2"))
    rig.converge(good)
    for _ in range(2):
        rig.restart()
        rig.lose(lost)
        rig.converge(good)
        assert ready(rig) == serving
    rig.put(manifest("3"))
    rig.converge(good)
    assert set(map(version_of, rig.pods())) == {"3"}


def test_units_that_were_broken_before_take_the_new_revision_at_once():
    rig = up(grouped("1", 3))
    rig.set_pod(rig.pod("s-0-g-2-w-0"), ready=False)
    rig.put(grouped("2", 3))
    rig.converge(good)
    assert [version_of(rig.pod(f"s-0-g-{j}-w-0")) for j in range(3)] == ["1", "1", "2"]


def test_once_the_new_revision_has_been_ready_a_broken_unit_takes_it():
    rig = up(grouped("1", 3))
    rig.put(grouped("3", 3))
    rig.converge(lambda pod: "-g-0-" in pod["spec"]["hostname"])
    rig.lose("s-0-g-2-w-0")
    rig.converge(lambda pod: False)
    assert set(map(version_of, rig.pods("s-0-g-2"))) == {"3"}


@pytest.mark.parametrize("variable", ["GANGOP_RANK", "GANGOP_LEADER_ADDRESS"])
def test_standalone_cliques_that_use_their_ranks_roll_together(variable):
    rig = up(model("1", variable))
    rig.put(model("3", variable))
    while rig.tick():
        assert len(set(map(version_of, rig.released()))) <= 1
    assert ready(rig) == "333"


def by_hostname(rig):
    return "".join(version_of(rig.pod(name)) for name in hostnames(rig.pods()))


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (lambda version, **update: grouped(version, 3, update=update), "111133"),
        (lambda version, **update: plain(version, 4, 1, update=update), "1133"),
        (lambda version, **update: model(version, replicas=3, **update), "111111333"),
    ],
)
def test_a_partition_keeps_the_first_units_through_losses_and_a_suspension(manifest, expected):
    rig = up(manifest("1"))
    rig.put(manifest("3", partition=2))
    rig.converge()
    assert (by_hostname(rig), rig.condition("Updated")["reason"]) == (expected, "Partitioned")
    for name in hostnames(rig.pods()):
        rig.lose(name)
        rig.converge()
    assert by_hostname(rig) == expected
    for suspend in True, False:
        rig.edit(SET, "s", lambda body, value=suspend: body["spec"].update(suspend=value))
        rig.converge()
    assert by_hostname(rig) == expected
    rig.put(manifest("3"))
    rig.converge()
    assert set(by_hostname(rig)) == {"3"}


def test_a_partition_counts_over_gaps():
    rig = up(grouped("1", 4))
    rig.set_pod(rig.pod("s-0-g-0-w-0"), ready=False)
    rig.scale(GROUP, "s-0-g", 3)
    rig.converge()
    rig.put(grouped("3", 4, update={"partition": 2}))
    rig.converge()
    assert by_hostname(rig) == "111133"
    rig.scale(GROUP, "s-0-g", 4)
    rig.converge()
    assert by_hostname(rig) == "11113333"


@pytest.mark.parametrize(
    ("manifest", "unit"),
    [
        (lambda version, **update: grouped(version, 2, update=update), 2),
        (lambda version, **update: plain(version, 2, 1, update=update), 1),
        (lambda version, **update: model(version, replicas=2, **update), 3),
    ],
)
@pytest.mark.parametrize("surge", [{}, {"maxSurge": 1, "maxUnavailable": 0}])
def test_the_next_unit_goes_only_after_min_ready_seconds(manifest, unit, surge):
    rig = up(manifest("1"))
    before = uids(rig.pods())
    rig.put(manifest("3", minReadySeconds=60, **surge))
    for left in ([2] if surge else []) + [1, 0]:
        rig.converge()
        rig.wait(59)
        assert len(before & uids(rig.pods())) == left * unit
        assert rig.condition("Updated")["status"] == "False"
        rig.wait(1)
    rig.converge()
    assert (ready(rig), rig.condition("Updated")["status"]) == ("3" * 2 * unit, "True")


def test_a_partition_keeps_a_scale_out_on_the_old_revision_after_an_adoption():
    update = {"partition": 2}
    rig = up(grouped("1", 3, update=update))
    rig.put(grouped("2", 3, update=update))
    rig.converge(good)
    orphan(rig)
    rig.put(grouped("2", 3, update=update))
    for replicas in (3, 1, 3):
        rig.converge(good)
        rig.scale(GROUP, "s-0-g", replicas)
    rig.converge(good)
    assert ready(rig) == "1111"


def test_a_restore_in_a_bad_rollout_lets_the_old_replica_load():
    rig = up(grouped("1", 2))
    rig.put(grouped("2", 2))
    rig.converge(good)
    orphan(rig)
    for pod in rig.pods():
        rig.set_pod(pod, ready=False, phase="Pending")
    rig.put(grouped("2", 2))
    rig.converge(good)
    assert ready(rig) == "11"


def test_a_scale_in_under_a_bad_release_keeps_the_set_replica_that_can_serve():
    rig = up(model("1", replicas=2))
    rig.put(model("2", replicas=2))
    rig.converge(good)
    rig.lose("s-1-worker-0")
    rig.scale(SET, "s", 1)
    rig.converge(good)
    assert ready(rig) == "111"


@pytest.mark.parametrize("passes", range(4))
def test_a_partition_over_a_half_created_clique_comes_to_rest(passes):
    rig = Rig(nodes=0)
    rig.put(plain("1", 3, 2))
    rig.settle()
    rig.put(plain("3", 3, 2, update={"partition": 1}))
    for _ in range(passes):
        rig.step("s")
    for pod in rig.pods()[1:]:
        rig.remove("Pod", pod["metadata"]["name"])
    rig.settle()
    rig.add_rack("rack", 3)
    rig.converge()
    assert by_hostname(rig) == "133"
