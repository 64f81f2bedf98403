"""A scale-in takes what does not serve, and the gaps that it leaves do no harm."""

import pytest

from gangop.planning.model.indices import Indices
from tests.builders import (
    clique,
    clique_set,
    group,
    hostnames,
    is_gated,
    pod_spec,
    serving,
    strategy,
    uids,
)
from tests.planning.children.test_volume_claims import DELETE, claims, stateful
from tests.planning.rollout.helpers import GROUP, SET, good, grouped, plain, ready, up
from tests.rig import Rig
from tests.rule_builders import storage_class


def broken(rig, *names):
    for name in names:
        rig.set_pod(rig.pod(name), ready=False)


def selected(rig, selector):
    def has(pod, term):
        key, _, values = term.replace(" in (", "=").rstrip(")").partition("=")
        return pod["metadata"]["labels"].get(key) in values.split(",")

    terms = [f"gangop.io/{term}" for term in f",{selector}".split(",gangop.io/")[1:]]
    return hostnames(pod for pod in rig.pods() if all(has(pod, term) for term in terms))


@pytest.mark.parametrize(
    ("count", "kept", "expected"),
    [(3, [], [0, 1, 2]), (1, [1], [1]), (3, [5], [0, 1, 5]), (3, [0, 2], [0, 1, 2]), (0, [], [])],
)
def test_the_lowest_gaps_are_filled_first(count, kept, expected):
    indices = Indices(count, kept)
    assert (list(indices), len(indices)) == (expected, count)
    assert [indices.position(index) for index in expected] == list(range(count))
    assert [index for index in range(8) if index in indices] == expected


@pytest.mark.parametrize("router", [False, True])
def test_a_group_sheds_its_broken_replica_and_fills_the_gap_first(router):
    rig = up(grouped("1", 3, router=router))
    serving = uids(rig.pods()) - uids(rig.pods("s-0-g-0"))
    broken(rig, "s-0-g-0-w-0")
    rig.scale(GROUP, "s-0-g", 2)
    rig.converge()
    rig.restart()
    rig.converge()
    assert uids(rig.pods()) == serving
    assert rig.status(GROUP, "s-0-g")["replicaIndices"] == [1, 2]
    assert rig.condition("Ready")["status"] == "True"
    assert len(selected(rig, rig.status(SET, "s")["hpaPodSelector"])) == 1

    rig.remove(GROUP, "s-0-g")
    rig.converge()
    assert uids(rig.pods()) == serving
    rig.scale(GROUP, "s-0-g", 3)
    rig.converge()
    assert hostnames(p for p in rig.pods() if p["metadata"]["uid"] not in serving) == [
        "s-0-g-0-w-0",
        "s-0-g-0-w-1",
    ]


def test_a_set_sheds_its_broken_replica_and_fills_the_gap_first():
    rig = up(plain("1", 2, 2))
    rig.scale(SET, "s", 3)
    rig.converge()
    serving = uids(rig.pods()) - uids(rig.pods("s-1"))
    broken(rig, "s-1-a-0")
    rig.scale(SET, "s", 2)
    rig.converge()
    assert (uids(rig.pods()), rig.status(SET, "s")["replicaIndices"]) == (serving, [0, 2])
    rig.scale(SET, "s", 3)
    rig.converge()
    assert (len(rig.pods("s-1")), rig.status(SET, "s").get("replicaIndices")) == (2, None)


def test_a_crash_at_any_write_sheds_the_same_replica():
    for limit in range(1, 5):
        rig = up(grouped("1", 2, router=True))
        serving = uids(rig.pods()) - uids(rig.pods("s-0-g-0"))
        broken(rig, "s-0-g-0-w-0")
        rig.scale(GROUP, "s-0-g", 1)
        while rig.step("s", limit):
            rig.restart()
        assert uids(rig.pods()) == serving


def test_the_sets_selector_finds_one_pod_in_each_replica_whatever_their_gaps():
    manifest = grouped("1", 2)
    manifest["spec"]["replicas"] = 2
    rig = up(manifest)
    broken(rig, "s-0-g-0-w-0")
    rig.scale(GROUP, "s-0-g", 1)
    rig.scale(GROUP, "s-1-g", 1)
    rig.converge()
    assert selected(rig, rig.status(SET, "s")["hpaPodSelector"]) == ["s-0-g-1-w-0", "s-1-g-0-w-0"]


def test_a_rollout_goes_over_gaps_with_a_surge():
    update = {"maxUnavailable": 0, "maxSurge": 1}
    rig = up(grouped("1", 3, update=update))
    broken(rig, "s-0-g-1-w-0")
    rig.scale(GROUP, "s-0-g", 2)
    rig.converge()
    rig.put(grouped("3", 3, update=update))
    while rig.tick():
        assert len(ready(rig)) >= 4
    assert (ready(rig), rig.status(GROUP, "s-0-g")["replicaIndices"]) == ("3333", [0, 2])


def test_survivors_start_as_one_base_gang_after_a_suspension():
    def manifest(**spec):
        cliques = [clique(name, pod=pod_spec(gpus=4)) for name in "pd"]
        return clique_set("s", *cliques, groups=[group(n, [n], 2) for n in "pd"], spec=spec)

    rig = up(manifest(), nodes=4)
    broken(rig, "s-0-p-0-p-0", "s-0-d-0-d-0")
    for name in "pd":
        rig.scale(GROUP, f"s-0-{name}", 1)
    rig.converge()
    rig.put(manifest(suspend=True))
    rig.converge()
    rig.cordon(*(f"rack-node-{n}" for n in range(3)))
    rig.put(manifest())
    rig.converge()
    assert hostnames(filter(is_gated, rig.pods())) == ["s-0-d-1-d-0", "s-0-p-1-p-0"]


def test_the_last_good_replica_survives_a_blip_after_a_scale_in_under_a_bad_release():
    rig = up(grouped("1", 2))
    rig.put(grouped("2", 2))
    rig.converge(good)
    rig.scale(GROUP, "s-0-g", 1)
    rig.converge(good)
    assert ready(rig) == "11"
    rig.lose("s-0-g-1-w-0")
    rig.converge(good)
    rig.wait(600)
    rig.converge(good)
    assert ready(rig) == "11"


def until(rig, reached):
    while not reached():
        assert rig.tick()


def test_a_surge_does_not_displace_a_replica_that_the_partition_keeps():
    update = {"partition": 1, "maxSurge": 1, "maxUnavailable": 0}
    rig = up(grouped("1", 2, update=update))
    rig.put(grouped("3", 2, update=update))
    until(rig, lambda: len(serving(rig, "s-0-g-2")) == 2)
    rig.settle()
    rig.lose("s-0-g-0-w-0")
    rig.converge()
    assert ready(rig) == "1133", (serving(rig), rig.condition("Updated"))


def test_a_surge_does_not_displace_a_replica_and_delete_its_data():
    def manifest(version):
        return clique_set(
            "s",
            stateful("w", 1, policy=DELETE, version=version),
            groups=[group("g", ["w"], 3)],
            spec=strategy(maxSurge=1, maxUnavailable=0),
        )

    rig = Rig(nodes=12)
    rig.put(storage_class("any", "disk.example.com"))
    rig.put(manifest(1))
    rig.converge()
    rig.set_pod(rig.pod("s-0-g-1-w-0"), ready=False)
    rig.scale(GROUP, "s-0-g", 2)
    rig.converge()
    assert serving(rig) == ["s-0-g-0-w-0", "s-0-g-2-w-0"]
    data = claims(rig)["data-s-0-g-2-w-0"]
    rig.put(manifest(3))
    until(rig, lambda: serving(rig, "s-0-g-3"))
    rig.settle()
    rig.set_pod(rig.pod("s-0-g-2-w-0"), ready=False)  # One failed probe.
    rig.converge()
    assert claims(rig).get("data-s-0-g-2-w-0") == data, serving(rig)
