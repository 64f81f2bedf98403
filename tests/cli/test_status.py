"""How `gangop status` is laid out. Each run checks that it fits 100 columns."""

import pytest

from gangop.cli import fitting
from tests.builders import clique, clique_set, device_class, gang, group, packed, pod_spec
from tests.cli.served_rig import EXAMPLES, put_example, rig_of, serve, squeezed

# What NVIDIA's driver labels a rack with.
RACK = "7f2c9a1e-5b3d-4c8f-9e6a-0d1b2c3d4e5f.32766"


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_every_example_fits_while_it_waits_and_once_it_is_placed(monkeypatch, path):
    rig = rig_of()
    gangop = serve(monkeypatch, rig)
    rig.put(device_class())
    put_example(rig, path)
    for nodes in 0, 18:
        rig.add_rack(RACK, nodes)
        rig.run()
        words = gangop("status", "-A").split()
        for each in rig.all("PodGang"):
            assert each["metadata"]["name"] in words
            assert each["status"].get("reason", "NAME") in words


def test_a_level_is_named_once_and_an_unmet_constraint_by_what_it_is(monkeypatch):
    rig = rig_of(**{"rack-0": 4})
    both = {"pack": {"required": "nvlink"}, "spread": {"preferred": "nvlink"}}
    groups = [group("g", ["w"], 2, 2, topologyConstraint=both)]
    rig.put(clique_set("s", clique("w", 2, pod=pod_spec(4)), groups=groups))
    rig.converge()
    text = serve(monkeypatch, rig)("status")
    assert text.count("nvlink=") == 1
    assert squeezed(text)[2].endswith(" 4 nodes in nvlink=rack-0")
    assert squeezed(text)[3] == "│ unmet: preferred nvlink spread"


def test_a_gang_is_not_said_to_be_in_the_domain_of_only_some_of_its_cliques(monkeypatch):
    rig = rig_of(a=2, b=1)
    groups = [group("g", ["w"], 1, 1, **packed("nvlink"))]
    members = clique("w", 2, pod=pod_spec(4)), clique("g-1", 1, pod=pod_spec(4))
    rig.put(clique_set("s", *members, groups=groups))
    rig.converge()
    assert squeezed(serve(monkeypatch, rig)("status"))[2].endswith(" 3 nodes, partly in nvlink=a")


@pytest.mark.parametrize(("racks", "rest"), [(3, ""), (12, " +9"), (25, " and more")])
def test_the_racks_that_are_not_named_are_counted(monkeypatch, racks, rest):
    rig = rig_of(**{f"r{n:02}": 1 for n in range(racks)})
    rig.put(gang("s", racks, **packed(preferred="nvlink")))
    rig.run()
    line = squeezed(serve(monkeypatch, rig)("status"))[2]
    assert line.endswith(f"{racks} nodes in nvlink=r00,r01,r02{rest}")


def test_the_longest_names_stay_whole(monkeypatch):
    racks = [letter * 56 for letter in "abc"]
    rig = rig_of(**dict.fromkeys(racks, 1))
    name, namespace, member, refused = "s" * 56, "n" * 63, "c" * 56, "t" * 63
    rig.put(gang(name, 3, **packed(preferred="nvlink")))
    rig.put(clique_set("u", clique(member, 4, pod=pod_spec(4)), **packed("nvlink")))
    rig.put(gang(refused, 1))
    rig.schedule()
    rig.status("PodCliqueSet", "u")["message"] = f"{'日本 ' * 80}{'x' * 300} end"
    gangop = serve(monkeypatch, rig, elsewhere={name: namespace, refused: namespace})
    text = gangop("status", "-A")
    words = text.replace(",", " ").replace("=", " ").split()
    whole = f"{namespace}/", name, f"{name}-0", member, refused, *racks, f"{racks[0]}-node-0"
    assert not {*whole, "InsufficientCapacity", "InvalidSpec", "end"} - set(words)
    assert "x" * 300 in "".join(words)
    assert max(map(fitting.cell_len, text.splitlines())) <= 100


def test_a_tree_that_fits_has_all_its_columns(monkeypatch):
    rig = rig_of(a=2)
    rig.put(gang("s", 2))
    rig.converge()
    assert serve(monkeypatch, rig)("status").splitlines() == [
        "NAME       STATE    PROGRESS      BOUND  READY  MIN  PLACEMENT    REASON",
        "s          Ready    [━━━━━━━━━━]  2/2    2/2",
        "└── s-0    Running  [━━━━━━━━━━]  2/2    2/2    2    2 nodes",
        "    └── w           [━━━━━━━━━━]  2/2    2/2    2    a-node-0 +1",
    ]
