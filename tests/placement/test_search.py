import itertools
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from gangop.placement import explain, needs, search
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.needs import NodeConstraints, PodRequests, Port, Shape
from gangop.placement.nodes import CORDON, Node, Occupant
from gangop.placement.query import DomainConstraint, SearchItem
from gangop.placement.selectors import NodeTerm, Requirement
from gangop.placement.trial import Trial

GPU = "nvidia.com/gpu"


def room_of(*racks, gpus=4):
    cluster = ClusterCapacity()
    for rack, size in enumerate(racks):
        for index in range(size):
            name = f"r{rack}-{index}"
            cluster.set_node(name, Node(name, {"rack": f"r{rack}"}, {GPU: gpus * 1000}))
    return cluster


def gpus(count):
    return Shape(PodRequests(((GPU, count * 1000),)), namespace="team")


def racks_used(cluster, *items):
    found = search.place(Trial(cluster), items)
    return found and [Counter(name[:2] for name in nodes) for nodes in found.nodes]


RACK = DomainConstraint("t", "rack", "rack")


def test_the_tightest_domain_is_chosen():
    assert racks_used(room_of(8, 3, 5), SearchItem(gpus(4), 4, (RACK,))) == [{"r2": 4}]


def test_a_domain_with_room_for_later_pods_is_preferred_to_a_tighter_one():
    hopeful = SearchItem(gpus(4), 2, (RACK._replace(final_sizes=(("w", 5),)),), "w")
    assert racks_used(room_of(8, 3, 5), hopeful) == [{"r2": 2}]
    assert racks_used(room_of(2, 4, 3), hopeful) == [{"r1": 2}]


def test_a_preference_that_cannot_be_met_uses_the_fewest_domains():
    item = SearchItem(gpus(4), 7, (RACK._replace(required=False),))
    assert racks_used(room_of(2, 4, 3), item) == [{"r1": 4, "r2": 3}]


def test_a_packing_that_greed_misses_is_found():
    cluster = room_of(2, gpus=7)
    assert racks_used(cluster, SearchItem(gpus(3), 2), SearchItem(gpus(2), 4))


def test_a_shortage_has_the_numbers():
    cluster = room_of(18, 9)
    cluster.set_node("r0-0", cluster.nodes["r0-0"].node._replace(taints=(CORDON,)))
    cluster.put("secret", "r0-1", Occupant(gpus(1).requests, "other"))
    denial = explain.shortage(
        Trial(cluster), [SearchItem(gpus(4), 18, (RACK._replace(level="nvlink"),))]
    )
    assert denial.level == "nvlink"
    assert denial.shortage == (
        "needs 18 nodes with 4 nvidia.com/gpu in one nvlink domain; "
        "the best has 16 (1 cordoned, 1 used by another namespace). "
        "Add or free nodes, or ask for less"
    )


def test_requests_are_computed_as_kubernetes_does():
    def cpu(amount, key="requests", **fields):
        return {"resources": {key: {"cpu": amount}}, **fields}

    sidecar = cpu(1, restartPolicy="Always")
    for spec, expected in [
        ({"containers": [cpu("100m"), cpu(2, "limits")]}, 2100),
        ({"containers": [cpu(1)], "initContainers": [cpu(3), cpu(2)]}, 3000),
        ({"containers": [cpu(1)], "initContainers": [sidecar, cpu(3)]}, 4000),
        ({"containers": [cpu(3)], "initContainers": [cpu(3), sidecar]}, 4000),
        ({"containers": [cpu(1)], **cpu(5), "overhead": {"cpu": "250m"}}, 5250),
    ]:
        assert needs.resource_requests(spec) == {"cpu": expected, "pods": 1000}


constraints = st.lists(
    st.sampled_from(
        [
            DomainConstraint("zone", "zone", "zone"),
            DomainConstraint("rack", "rack", "rack"),
            DomainConstraint("settled", "rack", "rack", value="1"),
            DomainConstraint("wish", "rack", "rack", required=False),
            DomainConstraint("left", "rack", "rack", family="f"),
            DomainConstraint("right", "rack", "rack", family="f", taken=frozenset("0")),
        ]
    ),
    unique=True,
    max_size=2,
)
amounts = st.tuples(st.integers(1, 3), st.integers(1, 3))
pods = st.tuples(amounts, st.sampled_from([0, 0, 0, 80]), st.sampled_from([None, None, "0"]))
hosts = st.tuples(
    st.integers(2, 8), st.integers(2, 8), st.sampled_from("012"), st.sampled_from("01")
)


@settings(max_examples=600)
@given(
    st.lists(hosts, min_size=2, max_size=4),
    st.lists(st.tuples(pods, st.integers(1, 2), constraints), min_size=1, max_size=3),
)
def test_the_search_agrees_with_brute_force(nodes, pod_sets):
    cluster = ClusterCapacity()
    for name, (cpu, memory, rack, zone) in enumerate(nodes):
        labels = {"rack": rack, "zone": zone}
        cluster.set_node(str(name), Node(str(name), labels, {"cpu": cpu, "memory": memory}))
    items = [
        SearchItem(
            Shape(
                PodRequests(
                    (("cpu", cpu), ("memory", memory)), (Port("TCP", port),) if port else ()
                ),
                NodeConstraints((Requirement("zone", "In", (zone,)),) if zone else ()),
            ),
            size,
            tuple(own),
        )
        for ((cpu, memory), port, zone), size, own in pod_sets
    ]
    members = [(pod, own) for pod, size, own in pod_sets for _ in range(size)]

    def is_valid(homes):
        used, landed = Counter(), {}
        for (((cpu, memory), port, zone), own), home in zip(members, homes, strict=True):
            used.update({(home, 0): cpu, (home, 1): memory, (home, "port"): bool(port)})
            labels = {"rack": nodes[home][2], "zone": nodes[home][3]}
            if zone not in (None, labels["zone"]):
                return False
            for constraint in (constraint for constraint in own if constraint.required):
                value = labels[constraint.label]
                if (
                    landed.setdefault(constraint.id, constraint.value or value) != value
                    or value in constraint.taken
                ):
                    return False
        apart = landed.get("left", "x") != landed.get("right", "y")
        return apart and all(n <= (1 if k == "port" else nodes[h][k]) for (h, k), n in used.items())

    found = search.place(Trial(cluster), items)
    if found:
        assert is_valid([int(name) for names in found.nodes for name in names])
    else:
        assert not any(map(is_valid, itertools.product(range(len(nodes)), repeat=len(members))))
        assert explain.shortage(Trial(cluster), items).shortage.startswith("needs ")


def test_all_further_selectors_must_hold():
    def among(*racks):
        return tuple(NodeTerm((Requirement("rack", "In", (rack,)),), ()) for rack in racks)

    narrow = NodeConstraints(also=(among("r0", "r1"), among("r1", "r2")))
    shape = gpus(4)._replace(node_constraints=narrow)
    assert racks_used(room_of(4, 2, 4), SearchItem(shape, 2)) == [{"r1": 2}]
    assert racks_used(room_of(4, 2, 4), SearchItem(shape, 3)) is None


def test_pods_that_share_something_stay_in_one_domain():
    sharing = NodeConstraints(together=(("claim", "rack"),))
    items = [SearchItem(gpus(count)._replace(node_constraints=sharing), 2) for count in (3, 4)]
    assert racks_used(room_of(3, 4, 2), *items) == [{"r1": 2}, {"r1": 2}]
    assert racks_used(room_of(3, 3), *items) is None
    assert search.place(Trial(room_of(4)), items).domains == {}
