import itertools
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from gangop.placement import explain, needs, search
from gangop.placement.devices import copies
from gangop.placement.needs import Footprint, Port, Shape, Wishes
from gangop.placement.nodes import CORDON, Node, Occupant
from gangop.placement.request import Leaf, Tie
from gangop.placement.room import Room
from gangop.placement.selectors import Requirement
from gangop.placement.trial import Trial

GPU = "nvidia.com/gpu"


def room_of(*racks, gpus=4):
    room = Room()
    for rack, size in enumerate(racks):
        for index in range(size):
            name = f"r{rack}-{index}"
            room.set_node(name, Node(name, {"rack": f"r{rack}"}, {GPU: gpus * 1000}))
    return room


def gpus(count):
    return Shape(Footprint(((GPU, count * 1000),)), namespace="team")


def racks_used(room, *leaves):
    found = search.place(Trial(room), leaves)
    return found and [Counter(name[:2] for name in nodes) for nodes in found.nodes]


RACK = Tie("t", "rack", "rack")


def test_the_tightest_domain_is_chosen():
    assert racks_used(room_of(8, 3, 5), Leaf(gpus(4), 4, (RACK,))) == [{"r2": 4}]


def test_a_domain_with_room_for_later_pods_is_preferred_to_a_tighter_one():
    hopeful = Leaf(gpus(4), 2, (RACK._replace(hopes=(("w", 5),)),), "w")
    assert racks_used(room_of(8, 3, 5), hopeful) == [{"r2": 2}]
    assert racks_used(room_of(2, 4, 3), hopeful) == [{"r1": 2}]


def test_a_preference_that_cannot_be_met_uses_the_fewest_domains():
    leaf = Leaf(gpus(4), 7, (RACK._replace(required=False),))
    assert racks_used(room_of(2, 4, 3), leaf) == [{"r1": 4, "r2": 3}]


def test_a_packing_that_greed_misses_is_found():
    room = room_of(2, gpus=7)
    assert racks_used(room, Leaf(gpus(3), 2), Leaf(gpus(2), 4))


def test_a_shortage_has_the_numbers():
    room = room_of(18, 9)
    room.set_node("r0-0", room.nodes["r0-0"].node._replace(taints=(CORDON,)))
    room.put("secret", "r0-1", Occupant(gpus(1).footprint, "other"))
    denial = explain.shortage(Trial(room), [Leaf(gpus(4), 18, (RACK._replace(level="nvlink"),))])
    assert denial.level == "nvlink"
    assert denial.shortage == (
        "needs 18 nodes with 4 nvidia.com/gpu in one nvlink domain; "
        "the best has 16 (1 cordoned, 1 held by another namespace). "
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
        assert needs.requests(spec) == {"cpu": expected, "pods": 1000}


def test_overlapping_device_requests_are_matched():
    large, either = ["a"], ["a", "b"]
    assert copies([either], [large], 9) == 1
    assert copies([large], [large], 9) == 0
    assert copies([], [either], 9) == 2


ties = st.lists(
    st.sampled_from(
        [
            Tie("zone", "zone", "zone"),
            Tie("rack", "rack", "rack"),
            Tie("settled", "rack", "rack", value="1"),
            Tie("wish", "rack", "rack", required=False),
            Tie("left", "rack", "rack", family="f"),
            Tie("right", "rack", "rack", family="f", taken=frozenset("0")),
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
    st.lists(st.tuples(pods, st.integers(1, 2), ties), min_size=1, max_size=3),
)
def test_the_search_agrees_with_brute_force(nodes, parties):
    room = Room()
    for name, (cpu, memory, rack, zone) in enumerate(nodes):
        labels = {"rack": rack, "zone": zone}
        room.set_node(str(name), Node(str(name), labels, {"cpu": cpu, "memory": memory}))
    leaves = [
        Leaf(
            Shape(
                Footprint((("cpu", cpu), ("memory", memory)), (Port("TCP", port),) if port else ()),
                Wishes((Requirement("zone", "In", (zone,)),) if zone else ()),
            ),
            size,
            tuple(own),
        )
        for ((cpu, memory), port, zone), size, own in parties
    ]
    members = [(pod, own) for pod, size, own in parties for _ in range(size)]

    def is_valid(homes):
        used, landed = Counter(), {}
        for (((cpu, memory), port, zone), own), home in zip(members, homes, strict=True):
            used.update({(home, 0): cpu, (home, 1): memory, (home, "port"): bool(port)})
            labels = {"rack": nodes[home][2], "zone": nodes[home][3]}
            if zone not in (None, labels["zone"]):
                return False
            for tie in (tie for tie in own if tie.required):
                value = labels[tie.label]
                if landed.setdefault(tie.id, tie.value or value) != value or value in tie.taken:
                    return False
        apart = landed.get("left", "x") != landed.get("right", "y")
        return apart and all(n <= (1 if k == "port" else nodes[h][k]) for (h, k), n in used.items())

    found = search.place(Trial(room), leaves)
    if found:
        assert is_valid([int(name) for names in found.nodes for name in names])
    else:
        assert not any(map(is_valid, itertools.product(range(len(nodes)), repeat=len(members))))
        assert explain.shortage(Trial(room), leaves).shortage.startswith("needs ")
