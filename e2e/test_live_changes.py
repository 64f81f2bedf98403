"""A set that serves is reshaped or given a canary, and loses only the pods that it must."""

from datetime import datetime, timedelta

import pytest

from e2e.cluster import until
from e2e.neighbours import killed
from e2e.serving import (
    GROUP,
    add_racks,
    apply,
    engine,
    in_racks,
    kill_node_of,
    lose,
    never_mixed,
    prefix,
    replaced,
    scale_target,
    wait_serving,
    wait_updated,
)
from gangop.kube.client import ApiError
from tests.builders import (
    clique,
    clique_set,
    condition,
    environment,
    group,
    hostnames,
    is_live,
    is_ready,
    strategy,
    uids,
    version_of,
)
from tests.commands import convert


def role(name, replicas=2, minimum=None):
    return clique(name, replicas, minimum, pod=engine(gpus=1))


def beside_a_group(*standalone):
    return clique_set("s", *standalone, role("w"), groups=[group("g", ["w"], 2)])


def world_size(pod):
    return environment(pod)["GANGOP_WORLD_SIZE"]


def ranks(pods):
    """As `rank/world size`, in the order of the hostnames."""
    ordered = sorted(pods, key=lambda pod: pod["spec"]["hostname"])
    return [f"{environment(pod).get('GANGOP_RANK')}/{world_size(pod)}" for pod in ordered]


def standalone(cluster):
    return cluster.pods("s-0-solo")


def test_standalone_cliques_come_and_go_beside_a_group(cluster, operator):
    cluster.add_rack(2)
    cluster.create(beside_a_group())
    grouped, since = cluster.wait_ready("s", 4), cluster.mark()
    first, second = role("solo-a"), role("solo-b", 1)
    for cliques, expected in (
        ([first], ["0/2", "1/2"]),
        ([first, second], ["0/3", "1/3", "2/3"]),
        ([second], ["0/1"]),
        ([], []),
    ):
        apply(cluster, beside_a_group(*cliques))
        wait_updated(cluster, 4 + len(expected))
        assert ranks(standalone(cluster)) == expected
        assert not replaced(cluster, grouped)
    cluster.replay(never_mixed("s-0-solo", world_size), since)
    until(lambda: not cluster.list("PodClique"), "the scale targets to go")


def test_a_group_is_added_and_another_removed_and_no_other_pod_changes(cluster, operator):
    def manifest(*names):
        groups = [group(name, [name], 2) for name in names]
        return clique_set("s", role("router", 2, 1), *map(role, names), groups=groups)

    cluster.add_rack(3)
    cluster.create(manifest("p"))
    before, old = cluster.wait_ready("s", 6), cluster.pods("s-0-p-")
    apply(cluster, manifest("p", "d"))
    both = wait_updated(cluster, 10)
    assert not replaced(cluster, before)
    assert ranks(cluster.pods("s-0-d-")) == ["0/2", "1/2"] * 2
    apply(cluster, manifest("d"))
    assert uids(wait_updated(cluster, 6)) == uids(both) - uids(old)
    until(lambda: not cluster.get(GROUP, "s-0-p") and not cluster.get("PodGang", "s-0-p-1"))
    wait_serving(cluster, "s-", 6, without=[lose(cluster, "s-0-d-0-d-1")])
    assert hostnames(killed(cluster)) == ["s-0-d-0-d-1", *hostnames(old)]


def test_the_min_available_of_a_group_changes_and_no_pod_does(cluster, operator):
    def manifest(minimum):
        return clique_set("s", role("w"), groups=[group("g", ["w"], 3, minimum)])

    def change_to(minimum):
        apply(cluster, manifest(minimum))
        until(lambda: cluster.get(GROUP, "s-0-g")["spec"]["minAvailable"] == minimum)
        before = wait_updated(cluster, 6)
        # Replica 1 has changed gangs, and is still looked after.
        wait_serving(cluster, "s-", 6, without=[lose(cluster, "s-0-g-1-w-1")])
        cluster.wait_ready("s", 6)
        assert replaced(cluster, before) == ["s-0-g-1-w-1"]

    cluster.add_rack(2)
    cluster.create(manifest(1))
    cluster.wait_ready("s", 6)
    change_to(2)
    with pytest.raises(ApiError, match="minAvailable"):
        cluster.scale(GROUP, "s-0-g", 1)
    change_to(1)
    assert hostnames(killed(cluster)) == ["s-0-g-1-w-1"] * 2
    cluster.scale(GROUP, "s-0-g", 1)
    cluster.wait_ready("s", 2)


def test_the_min_available_of_a_clique_changes_and_its_ranks_go_together(cluster, operator):
    cluster.add_rack(2)
    cluster.create(beside_a_group(role("solo", 3, 2)))
    cluster.wait_ready("s", 7)
    grouped, since = cluster.pods("s-0-g-"), cluster.mark()
    for minimum, expected in (3, ["0/3", "1/3", "2/3"]), (2, ["0/2", "1/2", "None/2"]):
        apply(cluster, beside_a_group(role("solo", 3, minimum)))
        wait_updated(cluster, 7)
        assert ranks(standalone(cluster)) == expected
    assert not replaced(cluster, grouped)
    cluster.replay(never_mixed("s-0-solo", world_size), since)


def leader_worker_set(size):
    pod = engine()
    pod["containers"][0]["args"] = ["--rank=$(LWS_WORKER_INDEX)", "--of=$(LWS_GROUP_SIZE)"]
    template = {"size": size, "workerTemplate": {"spec": pod}}
    return {
        "apiVersion": "leaderworkerset.x-k8s.io/v1",
        "kind": "LeaderWorkerSet",
        "metadata": {"name": "s"},
        "spec": {"replicas": 2, "leaderWorkerTemplate": template},
    }


def test_a_converted_leader_worker_set_of_size_1_grows_to_size_2(cluster, operator):
    def one_leader_serves(pods):
        assert any(is_live(p) and is_ready(p) and "leader" in p["spec"]["hostname"] for p in pods)

    small, large = (convert(leader_worker_set(size))[0][0] for size in (1, 2))
    cluster.add_rack(4)
    cluster.create(small)
    assert ranks(cluster.wait_ready("s", 2)) == ["0/1"] * 2
    since = cluster.mark()
    apply(cluster, large)
    assert ranks(wait_updated(cluster, 4)) == ["0/2", "1/2"] * 2
    for observe in one_leader_serves, *(never_mixed(f"s-{i}-", world_size) for i in range(2)):
        cluster.replay(observe, since)


@pytest.mark.parametrize("level", ["group", "set"])
def test_replicas_below_the_partition_keep_their_revision_over_a_gap(cluster, operator, level):
    def manifest(version, partition):
        return in_racks(level, 3, version, spec=strategy(partition=partition))

    old, canary = prefix(level, 1), prefix(level, 2)
    add_racks(cluster, "abc")
    cluster.create(manifest(1, 0))
    cluster.wait_ready("s", 6)
    kill_node_of(cluster, f"{prefix(level, 0)}w-1")
    cluster.scale(*scale_target(level), 2)
    until(lambda: len(cluster.pods()) == 4, "the scale-in")
    before = cluster.wait_ready("s", 4)
    assert hostnames(before) == [f"{start}w-{k}" for start in (old, canary) for k in range(2)]

    def release(partition):
        changed = manifest(2, partition)
        changed["spec"]["replicas"] = cluster.get("PodCliqueSet", "s")["spec"]["replicas"]
        apply(cluster, changed)

    release(1)  # It counts replicas, and so keeps the one with index 1.
    wait_serving(cluster, canary, 2, version="2")
    # The canary has proved itself, and still a pod below the partition comes back as it was.
    wait_serving(cluster, old, 2, without=[lose(cluster, f"{old}w-1")], version="1")
    assert replaced(cluster, before) == [f"{old}w-1", f"{canary}w-0", f"{canary}w-1"]
    canaries = cluster.pods(canary)
    assert uids(cluster.ever(lambda pod: version_of(pod) == "2")) == uids(canaries)
    release(0)
    assert set(map(version_of, wait_updated(cluster, 4))) == {"2"}
    assert not replaced(cluster, canaries)


def test_a_rollout_goes_on_once_a_unit_has_been_ready_for_min_ready_seconds(cluster, operator):
    def manifest(version):
        return in_racks("group", version=version, spec=strategy(minReadySeconds=3))

    def ready_at(pod):
        return datetime.fromisoformat(condition(pod, "Ready")["lastTransitionTime"])

    def deleted_at(pod):
        end = datetime.fromisoformat(pod["metadata"]["deletionTimestamp"])
        return end - timedelta(seconds=pod["metadata"]["deletionGracePeriodSeconds"])

    add_racks(cluster, "ab")
    cluster.create(manifest(1))
    cluster.wait_ready("s", 4)
    apply(cluster, manifest(2))
    after = wait_updated(cluster, 4)
    assert set(map(version_of, after)) == {"2"}
    first_unit_ready = sorted(map(ready_at, after))[1]
    second_unit_taken = sorted(map(deleted_at, killed(cluster)))[2]
    assert second_unit_taken - first_unit_ready >= timedelta(seconds=3)
