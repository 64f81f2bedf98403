"""A gang preempts only for a sure gain, and no more than kube-scheduler would."""

import random

import pytest

from e2e.cluster import until
from e2e.neighbours import budget, deploy, is_refused, killed, placeholders
from tests.builders import (
    clique,
    clique_set,
    condition,
    gang,
    group,
    is_ready,
    nominated,
    plain_pod,
    pod_spec,
    uids,
)

CASES = 4


def high(cluster, pods, pod):
    return clique_set(
        "high", clique("w", pods, pod=pod), priorityClassName=cluster.add_priority(1000)
    )


def test_two_slow_victims_of_a_deployment_die_and_the_gang_starts(cluster, operator, gpus):
    for seconds in (3, 5, 7, 9):
        gpus.add_nodes(1, stop_seconds=seconds)
    deploy(cluster, "web", 4, gpus.pod())
    cluster.create(high(cluster, 2, gpus.pod()))
    cluster.wait_reason("high", "WaitingForPreemption")
    cluster.wait_ready("high", 2)
    victims = killed(cluster)
    assert len(victims) == 2
    assert all(condition(pod, "DisruptionTarget")["status"] == "True" for pod in victims)
    until(lambda: not placeholders(cluster))


def test_a_preemptor_that_is_edited_keeps_the_node_that_it_has_cleared(cluster, operator, gpus):
    for seconds in (0, 600):
        gpus.add_nodes(1, stop_seconds=seconds)
    deploy(cluster, "web", 2, gpus.pod(terminationGracePeriodSeconds=600))
    manifest = high(cluster, 2, gpus.pod())
    cluster.create(manifest)
    until(lambda: sum(map(is_refused, cluster.list("Pod", "app=web"))) == 2)
    until(lambda: len(cluster.list("Pod", "app=web")) == 3)
    before = uids(cluster.pods("high"))
    manifest["spec"]["template"]["cliques"][0]["spec"]["podSpec"]["containers"][0]["image"] = "v2"
    cluster.update(manifest)
    until(lambda: len(uids(filter(nominated, cluster.pods("high"))) - before) == 2)
    (slow,) = (pod for pod in cluster.list("Pod", "app=web") if "nodeName" in pod["spec"])
    cluster.delete("Pod", slow["metadata"]["name"], gracePeriodSeconds=0)
    cluster.wait_ready("high", 2)
    assert len(killed(cluster)) == 2


def test_a_gang_that_loses_its_hold_backs_off_and_says_why(cluster, operator):
    cluster.add_rack(4, stop_seconds=30)
    deploy(cluster, "web", 4, pod_spec(gpus=4))
    cluster.create(high(cluster, 2, pod_spec(gpus=4)))
    victims = until(lambda: len(found := killed(cluster)) == 2 and found)
    for node in (
        pod["spec"]["nodeName"] for pod in victims
    ):  # No hold stops a pod with a nodeName.
        cluster.create(plain_pod(node, gpus=4, nodeName=node))
    cluster.wait_reason("high", "PlacementLost", "It preempts no more until")
    assert uids(killed(cluster)) == uids(victims)
    until(lambda: not any(map(nominated, cluster.pods())))


def test_a_waiting_preemptor_moves_to_nodes_that_have_become_free(cluster, operator, gpus):
    gpus.add_nodes(2, stop_seconds=86400)
    deploy(cluster, "web", 2, gpus.pod(terminationGracePeriodSeconds=86400))
    cluster.create(high(cluster, 2, gpus.pod()))
    until(lambda: len(killed(cluster)) == 2)
    cluster.delete("Deployment", "web")
    until(lambda: len(cluster.list("Pod", "app=web")) == 2)
    free = gpus.add_nodes(2)
    assert sorted(pod["spec"]["nodeName"] for pod in cluster.wait_ready("high", 2)) == free


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (
            {"volumes": [{"name": "m", "persistentVolumeClaim": {"claimName": "typo"}}]},
            "WaitingForClaims",
        ),
        ({"resourceClaims": [{"name": "c", "resourceClaimName": "typo"}]}, "WaitingForClaims"),
        ({"schedulerName": "typo"}, "InsufficientCapacity"),
    ],
    ids=["volume", "claim", "scheduler"],
)
def test_a_gang_that_cannot_run_preempts_no_one(cluster, operator, mistake, reason):
    cluster.add_rack(4)
    serving = clique("w", pod=pod_spec(gpus=4))
    cluster.create(clique_set("low", serving, groups=[group("g", ["w"], 4)]))
    cluster.wait_ready("low", 4)
    cluster.create(gang("high", 4, pod=mistake, priorityClassName=cluster.add_priority(1000)))
    until(lambda: killed(cluster) or cluster.status("PodCliqueSet", "high").get("reason") == reason)
    assert not killed(cluster)


def wait_for_budget(cluster, name, healthy):
    until(lambda: cluster.status("PodDisruptionBudget", name).get("currentHealthy") == healthy)


def test_victims_that_break_no_budget_go_first(cluster, operator, gpus):
    gpus.add_nodes(4)
    batch = deploy(
        cluster, "batch", 2, gpus.pod(priorityClassName=cluster.add_priority(1, "Never"))
    )
    deploy(cluster, "prod", 2, gpus.pod())
    cluster.create(budget("prod", 2))
    wait_for_budget(cluster, "prod", 2)
    cluster.create(high(cluster, 2, gpus.pod()))
    cluster.wait_ready("high", 2)
    assert uids(killed(cluster)) == uids(batch)


def random_tenants(rng, nodes, priorities):
    """Pods that fill the nodes."""
    for node in nodes:
        left = 8
        while left:
            left -= (gpus := rng.choice([n for n in (1, 1, 2, 3, 4, 8) if n <= left]))
            fields = {"nodeName": node, "priorityClassName": rng.choice(priorities)}
            pod = plain_pod(f"{node}-{left}", gpus=gpus, **fields)
            pod["metadata"]["labels"] = {"app": rng.choice(["guarded", "free", "free"])}
            yield pod


@pytest.mark.parametrize("seed", range(2))
def test_a_gang_of_one_takes_no_more_victims_than_a_plain_pod(cluster, operator, seed):
    rng, nodes = random.Random(seed), cluster.add_rack(3, gpus=8)
    *priorities, top = (cluster.add_priority(value) for value in (1, 2, 1000))
    cluster.create(budget("guarded", 1000))  # It allows no disruption.

    def victims_of(newcomer, tenants):
        for pod in tenants:
            cluster.create(pod)
        until(lambda: sum(map(is_ready, cluster.list("Pod"))) == len(tenants))
        since = cluster.mark()
        cluster.create(newcomer)
        until(
            lambda: any(p["spec"]["priority"] == 1000 and is_ready(p) for p in cluster.list("Pod"))
        )
        found = killed(cluster, since)
        cluster.delete("PodCliqueSet", "one")
        until(
            lambda: (
                cluster.request("DELETE", cluster.path("Pod"), {"gracePeriodSeconds": 0})
                and not cluster.list("Pod")
            )
        )
        return sum(pod["metadata"]["labels"]["app"] == "guarded" for pod in found), len(found)

    for _ in range(CASES):
        tenants = list(random_tenants(rng, nodes, priorities))
        spec = pod_spec(gpus=rng.randint(1, 8), priorityClassName=top)
        plain = victims_of(plain_pod("one") | {"spec": spec}, tenants)
        ours = victims_of(clique_set("one", clique("w", pod=spec)), tenants)
        assert 0 < ours[1] <= plain[1] and ours[0] <= plain[0], (tenants, spec)
