"""The search for segments, against plain arithmetic on seeded clusters."""

import itertools
import random
from collections import Counter

import pytest

from gangop.placement import explain, search
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.needs import NodeConstraints, PodRequests, Shape
from gangop.placement.nodes import Node
from gangop.placement.query import DomainConstraint, SearchItem
from gangop.placement.selectors import NodeTerm, Requirement
from gangop.placement.trial import Trial

SHAPE = Shape(PodRequests((("example.com/gpu", 1),)))
LEVELS = "zone", "rack"


def cluster_of(racks):
    """`racks` has, by zone and rack, how many pods each node takes."""
    cluster = ClusterCapacity()
    for (zone, rack), sizes in racks.items():
        for number, size in enumerate(sizes):
            name, labels = f"{number}-{rack}", {"zone": zone, "rack": rack}
            cluster.set_node(name, Node(name, labels, {"example.com/gpu": size}))
    return cluster


def segments(count, size, role="w", in_one_zone=False):
    outer = [DomainConstraint("zone", "zone", "zone", levels=LEVELS)] * in_one_zone
    own = (
        DomainConstraint((role, k), "rack", "rack", is_segment=True, levels=LEVELS)
        for k in range(count)
    )
    return [SearchItem(SHAPE, size, (*outer, each), role) for each in own]


def fits(racks, sizes):
    """Exact, as each size divides the larger ones."""
    free = [sum(each) for each in racks]
    return all(
        sum(pods // size * size for pods in free) >= sum(each for each in sizes if each >= size)
        for size in set(sizes)
    )


@pytest.mark.parametrize("first_seed", range(0, 600, 200))
def test_segments_are_placed_whenever_they_fit_and_each_in_one_rack(first_seed):
    outcomes = Counter()
    for seed in range(first_seed, first_seed + 200):
        rng = random.Random(seed)
        racks = {
            (rng.choice("xy"), f"r{k}"): [rng.randint(0, 2) for _ in range(rng.randint(1, 9))]
            for k in range(rng.randint(1, 12))
        }
        cluster, zoned = cluster_of(racks), rng.random() < 0.5
        parts = [(rng.randint(1, 5), rng.choice([1, 2, 4, 8])) for _ in range(rng.randint(1, 2))]
        items = [i for k, part in enumerate(parts) for i in segments(*part, f"c{k}", zoned)]
        if rng.random() < 0.3:
            homes = [tuple(rng.choices(list(cluster.nodes), k=item.size)) for item in items]
            items = [item._replace(homes=own) for item, own in zip(items, homes, strict=True)]
        areas = [[n for (z, _), n in racks.items() if z in own] for own in ("x", "y", "xy")]
        sizes = [item.size for item in items]
        expected = any(fits(area, sizes) for area in (areas[:2] if zoned else areas[2:]))
        placement = search.place(Trial(cluster), items)
        assert (placement is not None) == expected, seed
        outcomes[expected] += 1
        if placement:
            labels = [[cluster.nodes[n].node.labels for n in own] for own in placement.nodes]
            assert list(map(len, labels)) == sizes, seed
            assert all(len({each["rack"] for each in own}) == 1 for own in labels), seed
            assert not zoned or len({each["zone"] for own in labels for each in own}) == 1, seed
            assert Trial(cluster).holds([(SHAPE, n) for own in placement.nodes for n in own]), seed
        if placement and len(parts) == 1 and not items[0].homes:
            order = [name for own in placement.nodes for name in own]
            for key in (str, lambda n: n.partition("-")[2]):  # No node or rack is come back to.
                runs = [value for value, _ in itertools.groupby(order, key)]
                assert len(runs) == len(set(runs)), seed
    assert min(outcomes[True], outcomes[False]) > 40


@pytest.mark.parametrize("last_rack", [3, 4])
def test_pods_that_differ_by_their_claims_are_counted_as_segments_too(last_rack):
    sizes = {"a": 7, "b": 5, "c": last_rack}
    trial = Trial(cluster_of({("x", rack): [1] * size for rack, size in sizes.items()}))
    items = []
    for number, item in enumerate(each for each in segments(3, 1) for _ in range(4)):
        reach = NodeTerm((Requirement("rack", "NotIn", (f"elsewhere-{number}",)),), ())
        own = SHAPE._replace(node_constraints=NodeConstraints(also=((reach,),)))
        items.append(item._replace(shape=own))
    placement = search.place(trial, items)
    if last_rack == 3:
        assert placement is None
        assert explain.shortage(trial, items).shortage.startswith("needs 3 segments of 4 pods")
    else:
        assert "".join(name[-1] for (name,) in placement.nodes) == "aaaabbbbcccc"


@pytest.mark.parametrize("lacking", [0, 1])
def test_the_work_grows_with_the_run_and_not_with_its_square(lacking):
    def work(racks):
        cluster, looks = cluster_of({("x", f"r{k}"): [1] * 5 for k in range(racks)}), Counter()
        cluster.catalog.checkpoint = lambda: looks.update("x")
        placement = search.place(Trial(cluster), segments(racks + lacking, 4, in_one_zone=True))
        assert (placement is None) == bool(lacking)
        return looks.total()

    assert work(400) <= 9 * work(50)
