"""Cliques and groups are added and removed, and minAvailable changes, on a live set."""

import pytest

from tests.builders import (
    clique,
    clique_set,
    compute_domain,
    environment,
    group,
    hostnames,
    is_gated,
    is_ready,
    pod_spec,
    serving,
    strategy,
    uids,
    versioned,
)
from tests.planning.devices.test_managed_domains import drive
from tests.planning.rollout.helpers import GROUP, SET, good, up
from tests.rig import Rig


def ranked(name, *sizes):
    spec = pod_spec()
    spec["containers"][0]["args"] = ["$(GANGOP_WORLD_SIZE)"]
    return clique(name, *sizes, pod=spec)


def service(*workers, standalone=(), more=(), minimum=1, **fields):
    members = [clique("leader"), *workers]
    groups = [group("g", [each["name"] for each in members], 2, minimum)]
    groups += (group(name, [name], 2) for name in more)
    cliques = [clique("router", 2, 1), *standalone, *members, *map(clique, more)]
    return clique_set("s", *cliques, groups=groups, **fields)


def changed(rig, before):
    """The hostnames of the pods that have gone, and of those that are new."""
    now = rig.pods()
    gone = (pod for pod in before if pod["metadata"]["uid"] not in uids(now))
    return hostnames(gone), hostnames(p for p in now if p["metadata"]["uid"] not in uids(before))


def ranks(pods):
    return sorted((e.get("GANGOP_RANK"), e["GANGOP_WORLD_SIZE"]) for e in map(environment, pods))


def is_whole(pods):
    return ranks(pods) == [(str(rank), str(len(pods))) for rank in range(len(pods))]


@pytest.mark.parametrize("fields", [{}, {"cliqueStartupType": "CliqueStartupTypeInOrder"}])
@pytest.mark.parametrize(("before", "after"), [(0, 1), (2, 0), (1, 2), (2, 1)])
def test_a_new_world_size_replaces_each_group_replica_whole_and_in_turn(before, after, fields):
    def manifest(workers):
        return service(*[clique("worker", workers)] * bool(workers), **fields)

    rig = up(manifest(before))
    routers, old = uids(rig.pods("s-0-router")), uids(rig.pods("s-0-g"))
    rig.put(manifest(after))
    while rig.tick():
        rig.restart()
        replicas = [rig.released(f"s-0-g-{index}") for index in range(2)]
        assert any(pods and is_whole(pods) and all(map(is_ready, pods)) for pods in replicas)
        assert all(len({size for _, size in ranks(pods)}) <= 1 for pods in replicas)
    assert all(is_whole(rig.pods(f"s-0-g-{index}")) for index in range(2))
    assert (len(rig.pods("s-0-g")), old & uids(rig.pods())) == (2 + 2 * after, set())
    assert (uids(rig.pods("s-0-router")), rig.status(SET, "s").get("reason")) == (routers, None)


@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0)])
def test_a_replica_that_has_yet_to_roll_is_mended_in_its_old_shape(before, after):
    rig = up(service(*[clique("worker")] * before))
    old = uids(rig.pods())
    rig.put(service(*[clique("worker")] * after))

    def starts(pod):
        return environment(pod)["GANGOP_WORLD_SIZE"] == str(1 + before)

    rig.converge(starts)
    rig.lose(*hostnames(rig.pods("s-0-g-1")))
    rig.converge(starts)
    pods = rig.pods("s-0-g-1")
    assert (len(pods), is_whole(pods), all(map(is_ready, pods))) == (1 + before, True, True)
    assert old & uids(rig.pods("s-0-router"))


def test_a_group_and_an_independent_clique_come_and_go_beside_the_running_pods():
    rig = up(service())
    before = rig.pods()
    rig.put(service(standalone=[clique("metrics")], more=["d"]))
    rig.converge()
    assert changed(rig, before) == ([], ["s-0-d-0-d-0", "s-0-d-1-d-0", "s-0-metrics-0"])
    rig.put(service())
    rig.converge()
    assert changed(rig, before) == ([], [])
    assert [len(rig.all(kind)) for kind in ("PodClique", "PodCliqueScalingGroup", "PodGang")] == [
        1,
        1,
        2,
    ]
    rig.put(service(more=["d"]))
    rig.converge()
    assert len(rig.pods("s-0-d")) == 2


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([ranked("a")], [ranked("a"), ranked("b", 2)]),
        ([ranked("a"), ranked("b", 2)], [ranked("b", 2)]),
        ([ranked("a", 3, 2)], [ranked("a", 3, 3)]),
        ([ranked("a", 2)], [ranked("b", 3)]),
    ],
)
def test_a_standalone_model_is_replaced_together_and_its_groups_stay(before, after):
    def manifest(cliques):
        return clique_set("s", *cliques, clique("w"), groups=[group("g", ["w"], 2)])

    rig = up(manifest(before))
    staying, old = uids(rig.pods("s-0-g")), uids(rig.pods())
    rig.put(manifest(after))
    rig.converge()
    model = [pod for pod in rig.pods() if pod["metadata"]["uid"] not in staying]
    assert (is_whole(model), old & uids(rig.pods())) == (True, staying)
    assert len(model) == sum(each["spec"]["replicas"] for each in after)


@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1)])
def test_a_groups_min_available_changes_with_no_pod_replaced(before, after):
    rig = up(service(minimum=before))
    pods = rig.pods()
    rig.put(service(minimum=after))
    rig.converge()
    assert changed(rig, pods) == ([], [])
    rig.set_pod(rig.pod("s-0-g-1-leader-0"), ready=False)
    rig.settle()
    assert rig.status(SET, "s")["availableReplicas"] == (after == 1)


def test_a_set_that_has_yet_to_start_takes_a_new_min_available_into_its_base_gang():
    def manifest(minimum):
        return clique_set(
            "s", clique("w", pod=pod_spec(gpus=4)), groups=[group("g", ["w"], 3, minimum)]
        )

    rig = Rig(nodes=2)
    rig.put(manifest(3))
    rig.converge()
    assert all(map(is_gated, rig.pods()))
    rig.put(manifest(2))
    rig.converge()
    gangs = [pod["metadata"]["labels"]["gangop.io/podgang"] for pod in rig.pods()]
    assert (sorted(gangs), len(rig.released())) == (["s-0", "s-0", "s-0-g-2"], 2)


def test_an_added_clique_that_the_server_refuses_costs_no_pod():
    rig = up(service())
    before = rig.pods()
    rig.admit = lambda pod: "unknown field" if "worker" in pod["metadata"]["name"] else None
    rig.put(service(clique("worker")))
    rig.converge()
    assert (changed(rig, before), rig.condition("Accepted")["status"]) == (([], []), "False")


def test_a_clique_cannot_change_its_group_under_its_pods():
    rig = up(service(clique("worker")))
    before = rig.pods()
    rig.put(service(standalone=[clique("worker")]))
    rig.converge()
    assert changed(rig, before) == ([], [])
    assert "give it another name" in rig.condition("Accepted")["message"]


@pytest.mark.parametrize(("before", "after"), [("a", "ab"), ("ab", "b")])
def test_a_run_starts_over_with_its_new_ranks(before, after):
    def manifest(names):
        ranks = (clique(name, pod=pod_spec(restartPolicy="Never")) for name in names)
        return clique_set("s", *ranks, spec={"completion": {}})

    rig = up(manifest(before))
    rig.put(manifest(after))
    rig.converge()
    assert (len(rig.pods()), is_whole(rig.pods())) == (len(after), True)


def test_a_removed_group_comes_back_when_a_bad_release_is_reverted():
    def manifest(version, with_h):
        cliques = [clique("w", pod=versioned(version))] + [clique("y")] * with_h
        return clique_set(
            "s", *cliques, groups=[group("g", ["w"], 2)] + [group("h", ["y"], 2)] * with_h
        )

    rig = up(manifest("1", True))
    rig.put(manifest("2", False))
    rig.converge(good)
    rig.put(manifest("1", True))
    rig.converge(good)
    assert rig.objects[GROUP, "s-0-h"]["spec"]["replicas"] == 2, rig.condition("Ready")


def test_a_group_in_a_managed_blocking_domain_gains_a_clique_through_a_suspension():
    def manifest(names, **spec):
        return clique_set(
            "s",
            *(clique(name, pod=pod_spec(gpus=4)) for name in names),
            groups=[group("g", list(names), 2)],
            spec={"computeDomainMode": "Blocking"} | spec,
            computeDomain={},
        )

    rig = Rig(nodes=12)
    rig.put(manifest("l"))
    drive(rig)
    rig.put(manifest("lw"))
    drive(rig)
    assert (len(serving(rig)), rig.status(SET, "s")["reason"]) == (2, "RolloutStalled")
    for suspend in True, False:
        rig.put(manifest("lw", suspend=suspend))
        drive(rig)
    assert len(serving(rig)) == 4


@pytest.mark.parametrize(("before", "after"), [("l", "lw"), ("lw", "l")])
def test_a_reshape_that_the_users_blocking_domain_cannot_take_costs_no_replica(before, after):
    def manifest(names):
        members = (clique(name, pod=pod_spec(4, ["rack"])) for name in names)
        groups = [group("g", list(names), 2)]
        return clique_set("s", *members, groups=groups, spec={"computeDomainMode": "Blocking"})

    rig = Rig(nodes=12)
    rig.put(compute_domain("rack", 2 * len(before)))
    rig.put(manifest(before))
    drive(rig)
    rig.put(manifest(after))
    for _ in range(3):
        drive(rig)
        rig.wait(60)
    assert serving(rig, "s-0-g-0") and serving(rig, "s-0-g-1")


def test_a_kept_replica_keeps_its_shape_through_a_suspension():
    def manifest(names, **spec):
        groups, spec = [group("g", list(names), 2)], strategy(partition=1) | spec
        return clique_set("s", *map(clique, names), groups=groups, spec=spec)

    rig = up(manifest("l"))
    for each in manifest("lw"), manifest("lw", suspend=True), manifest("lw"):
        rig.put(each)
        rig.converge()
    assert serving(rig, "s-0-g-0") == ["s-0-g-0-l-0"]


def test_min_available_can_rise_above_what_the_autoscaler_chose():
    def manifest(least):
        scaling = {"minReplicas": least, "maxReplicas": 5}
        return clique_set(
            "s", clique("w"), groups=[group("g", ["w"], 3, least, scaleConfig=scaling)]
        )

    rig = up(manifest(1))
    rig.scale(GROUP, "s-0-g", 1)
    rig.converge()
    rig.put(manifest(2))
    rig.converge()
    assert rig.all("HorizontalPodAutoscaler")[0]["spec"]["minReplicas"] == 2
