"""Grove's gang scheduling (GS) and topology (TAS) scenarios, on the stock scheduler."""

from collections import Counter

import pytest

from e2e.cluster import until
from gangop.kube.client import ApiError
from gangop.sandbox import nodes
from tests.builders import clique, clique_set, group, is_gated, packed, pod_spec, topology_binding

WHOLE_NODE = pod_spec(gpus=4)
SET, GROUP = ("PodCliqueSet", "s", 2), ("PodCliqueScalingGroup", "s-0-x", 3)
SECOND_GROUP = "PodCliqueScalingGroup", "s-1-x", 3
# A step scales something, or makes n nodes usable and expects p pods to be bound.
GS1, GS5 = [(9, 0), (10, 10)], [(2, 0), (3, 3), (10, 10)]
GS2 = [*GS1, GROUP, (13, 10), (14, 14)]
GANG_SCENARIOS = {
    "GS1": (True, GS1),
    "GS2": (True, GS2),
    "GS3": (True, [*GS1, SET, (19, 10), (20, 20)]),
    "GS4": (True, [*GS2, SET, (14, 14), SECOND_GROUP, (24, 24), (28, 28)]),
    "GS5": (False, GS5),
    "GS6": (False, [*GS5, GROUP, (12, 12), (14, 14)]),
    "GS7": (False, [(2, 0), (3, 3), (5, 5), (10, 10), GROUP, (12, 12), (14, 14)]),
    "GS9": (False, [*GS5, SET, (13, 13), (20, 20)]),
}


@pytest.mark.parametrize("scenario", GANG_SCENARIOS)
def test_gang_scheduling(cluster, operator, scenario):
    full, steps = GANG_SCENARIOS[scenario]
    members = [
        clique(name, size, size if full else 1, pod=WHOLE_NODE)
        for name, size in (("a", 2), ("b", 1), ("c", 3))
    ]
    cluster.create(clique_set("s", *members, groups=[group("x", ["b", "c"], 2, 2 if full else 1)]))
    usable, wanted = 0, 10
    for step in steps:
        if len(step) == 3:
            cluster.scale(*step)
            wanted += 10 if step == SET else 4
            continue
        until(lambda count=wanted: len(cluster.pods()) == count)
        cluster.add_rack(step[0] - usable, f"r{usable}")
        usable, bound = step
        until(lambda count=bound: len(cluster.bound()) == count)
        if bound < wanted:
            cluster.wait_reason("s", "InsufficientCapacity")
        assert len(cluster.ever(lambda pod: not is_gated(pod))) == bound
        if not full and usable < wanted and bound:
            per_clique = Counter(pod["spec"]["hostname"][:-2] for pod in cluster.bound())
            assert len(per_clique) == {3: 3, 5: 5, 12: 7, 13: 8}[bound], "surplus went first"
    cluster.wait_ready("s", wanted)


LEVELS = {
    "zone": "topology.kubernetes.io/zone",
    "block": "example.com/block",
    "rack": nodes.RACK,
    "host": "kubernetes.io/hostname",
}


@pytest.fixture
def site(cluster):
    """2 zones of 2 blocks of 2 racks of 2 nodes. Returns each node's labels."""
    labels = {}
    for index in range(16):
        node = nodes.node(f"{cluster.namespace}-{index:02}", f"rack-{index % 8}")
        node["metadata"]["labels"] |= {
            LEVELS["zone"]: f"zone-{index % 2}",
            LEVELS["block"]: f"block-{index % 4}",
        }
        labels[node["metadata"]["name"]] = cluster.create(node)["metadata"]["labels"]
    cluster.create(topology_binding("site", **LEVELS))
    return labels


def within(level, preferred=None):
    return packed(level, preferred, topology="site")


def member(name, size, level=None):
    # With no GPU they would be spread over all the nodes, but for the constraint.
    return clique(name, size, **(within(level) if level else {}))


def pair(level=None):
    return member("p", 2, level), member("d", 2, level)


# Each has its pods, and for a hostname prefix the level of which those pods share one domain.
TOPOLOGY_SCENARIOS = {
    "TAS2": (
        clique_set("s", member("r", 3, "rack"), member("b", 4, "block")),
        7,
        {"s-0-r": "rack", "s-0-b": "block"},
    ),
    "TAS3": (clique_set("s", *pair(), **within("rack")), 4, {"s": "rack"}),
    "TAS4": (
        clique_set(
            "s", member("w", 2), member("r", 2), groups=[group("g", ["w"], **within("rack"))]
        ),
        4,
        {"s-0-g": "rack"},
    ),
    "TAS5": (clique_set("s", member("w", 2, "host")), 2, {"s": "host"}),
    "TAS6": (clique_set("s", *pair(), **within("zone")), 4, {"s": "zone"}),
    "TAS7": (clique_set("s", *pair()), 4, {}),
    "TAS8": (
        clique_set(
            "s",
            *pair("host"),
            groups=[group("g", ["p", "d"], 2, 1, **within("rack"))],
            **within("block"),
        ),
        8,
        {"s": "block", "s-0-g-0": "rack", "s-0-g-1": "rack"}
        | {f"s-0-g-{index}-{name}": "host" for index in "01" for name in "pd"},
    ),
    "TAS9": (clique_set("s", member("w", 2, "host"), **within("block")), 2, {"s": "host"}),
    "TAS11": (
        clique_set("s", *pair("host"), groups=[group("g", ["p", "d"], **within("rack"))]),
        4,
        {"s": "rack", "s-0-g-0-p": "host", "s-0-g-0-d": "host"},
    ),
    "TAS23": (clique_set("s", member("w", 3), **within(None, "rack")), 3, {"s": "rack"}),
}


def test_topology(cluster, site, operator):
    for scenario, (manifest, count, expected) in TOPOLOGY_SCENARIOS.items():
        cluster.create(manifest)
        cluster.wait_ready("s", count)
        for prefix, level in expected.items():
            homes = {site[pod["spec"]["nodeName"]][LEVELS[level]] for pod in cluster.pods(prefix)}
            assert len(homes) == 1, (scenario, prefix)
        domains = cluster.status("PodGang", "s-0")["placement"].get("domains", [])
        assert {domain["met"] for domain in domains} == ({True} if expected else set()), scenario
        if not expected:
            assert len({pod["spec"]["nodeName"] for pod in cluster.pods()}) > 2
        cluster.delete("PodCliqueSet", "s", propagationPolicy="Foreground")
        until(lambda: not cluster.get("PodCliqueSet", "s"))


def test_tas13_a_gang_larger_than_any_rack_binds_nothing(cluster, site, operator):
    cluster.create(clique_set("s", clique("w", 10, pod=WHOLE_NODE), **within("rack")))
    cluster.wait_reason("s", "InsufficientCapacity", "in one rack domain; the best has 2")
    assert len(cluster.gated()) == 10


def test_tas20_a_lost_binding_blocks_and_growth_stays_put(cluster, site, operator):
    groups = [group("g", ["w"])]
    cluster.create(
        clique_set("s", clique("w", 2, pod=WHOLE_NODE), groups=groups, **within("block"))
    )
    cluster.wait_ready("s", 2)
    cluster.delete("ClusterTopologyBinding", "site")
    cluster.create(
        clique_set(
            "probe", member("w", 1, "zone") | {"spec": clique("w", 17, pod=WHOLE_NODE)["spec"]}
        )
    )
    cluster.wait_reason("probe", "TopologyUnavailable")
    cluster.scale("PodCliqueScalingGroup", "s-0-g", 3)
    cluster.wait_reason("s", "TopologyUnavailable", "site does not exist")
    cluster.create(topology_binding("site", **LEVELS))
    cluster.wait_reason("s", "InsufficientCapacity", "where its peers are")
    until(lambda: len(cluster.bound()) == 4)
    assert len({site[pod["spec"]["nodeName"]][LEVELS["block"]] for pod in cluster.bound()}) == 1


def test_tas21_and_tas22_bad_topologies_are_refused(cluster):
    for manifest, words in (
        (topology_binding("bad", rack="a", row="a"), "same domain or key"),
        (topology_binding("bad", Rack="a"), "levels[0].domain"),
        (topology_binding("bad", rack="not a label"), "levels[0].key"),
        (topology_binding("bad"), "spec.levels"),
        (clique_set("s", member("w", 1, "Rack")), "pack.required"),
    ):
        with pytest.raises(ApiError) as refusal:
            cluster.create(manifest)
        assert words in refusal.value.message
