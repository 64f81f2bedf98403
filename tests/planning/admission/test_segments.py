"""Blocks of consecutive ranks that each keep to one domain."""

import itertools
import random

import pytest

from gangop.planning.spec.parsed_spec import read_spec
from gangop.sandbox.nodes import NVLINK, RACK
from tests.builders import (
    UNPINNABLE,
    clique,
    clique_set,
    environment,
    group,
    is_live,
    packed,
    pin,
    plain_pod,
    pod_spec,
    segmented,
    topology_binding,
    uids,
)
from tests.rig import Rig, both_paths, gated_path

ZONE = "topology.kubernetes.io/zone"
SEGMENTS = "spec.template.cliques[0].topologyConstraint.segments"


def with_racks(direct_launch=True, **sizes):
    rig = Rig(nodes=0, direct_launch=direct_launch)
    for name, size in sizes.items():
        rig.add_rack(name, size)
    return rig


def relabel(rig, racks, labels):
    for node in rig.all("Node"):
        if node["metadata"]["name"][0] in racks:
            node["metadata"]["labels"] |= labels
            rig.put(node)


def nodes(rig, prefix="s-0-w-"):
    """By pod index, with a dot for a pod that has none."""
    pods = sorted(rig.pods(prefix), key=lambda pod: int(pod["spec"]["hostname"].split("-")[-1]))
    return [pod["spec"].get("nodeName", ".") for pod in pods]


def racks(rig, prefix="s-0-w-"):
    return "".join(name[0] for name in nodes(rig, prefix))


def message(rig):
    return rig.status("PodGang", "s-0")["message"]


def occupy(rig, *names, priority=0):
    for name in names:
        rig.put(plain_pod(f"on-{name}", gpus=4, nodeName=name, priority=priority))


@both_paths
def test_nothing_binds_until_every_segment_fits(direct_launch):
    rig = with_racks(direct_launch, a=7, b=5, c=3, d=3)
    rig.put(segmented("s", 12))
    rig.schedule()
    assert racks(rig) == "." * 12
    assert message(rig).startswith(
        "The gang needs 3 segments of 4 pods with 4 nvidia.com/gpu, each in one nvlink domain; the "
        "cluster has capacity for 2 (pods that fit in each domain: 7, 5, 3, 3)."
    )
    rig.add_rack("d", 4)
    rig.run()
    assert racks(rig) == "aaaabbbbdddd"
    seen = [environment(rig.pod(f"s-0-w-{index}")) for index in range(12)]
    assert [(e["GANGOP_RANK"], e["GANGOP_WORLD_SIZE"]) for e in seen] == [
        (str(rank), "12") for rank in range(12)
    ]
    (domain,) = rig.status("PodGang", "s-0")["placement"]["domains"]
    assert (domain["constraint"], domain["values"], domain["met"]) == ("segments", [*"abd"], True)


@both_paths
@pytest.mark.parametrize(
    ("sizes", "expected"),
    [({"a": 4, "b": 18, "c": 12}, "c" * 12), ({"a": 9, "b": 6, "c": 4}, "aaaaaaaacccc")],
)
def test_segments_take_as_few_and_as_tight_domains_as_they_can(direct_launch, sizes, expected):
    rig = with_racks(direct_launch, **sizes)
    rig.put(segmented("s", 12))
    rig.run()
    assert racks(rig) == expected
    assert nodes(rig) == sorted(nodes(rig), key=lambda name: (name[0], int(name.split("-")[-1])))


@both_paths
def test_an_outer_pack_takes_a_domain_that_has_the_segments_and_not_just_the_nodes(direct_launch):
    rig = with_racks(direct_launch, a=5, b=3, c=6, d=3)
    relabel(rig, "cd", {ZONE: "east"})
    rig.put(segmented("s", 8, **packed("zone")))
    rig.schedule()
    assert "the best zone domain has capacity for 1" in message(rig)
    rig.add_rack("d", 4)
    relabel(rig, "d", {ZONE: "east"})
    rig.run()
    assert racks(rig) == "ccccdddd"


@both_paths
def test_each_replica_of_a_spread_group_has_segments_of_its_own(direct_launch):
    rig = with_racks(direct_launch, a=3, b=3, c=2, d=2)
    relabel(rig, "bd", {ZONE: "east"})
    groups = [group("g", ["w"], 2, 2, **packed("zone", key="spread"))]
    rig.put(segmented("s", 4, size=2, groups=groups))
    rig.run()
    assert {racks(rig, f"s-0-g-{index}") for index in range(2)} == {"aacc", "bbdd"}


def test_segments_leave_a_rack_to_a_clique_that_needs_all_of_it():
    rig = with_racks(a=8, **dict.fromkeys("bcdefghijk", 2))
    body = segmented("s", 20, size=2)
    body["spec"]["template"]["cliques"].append(clique("x", 8, pod=pod_spec(4), **packed("nvlink")))
    rig.put(body)
    rig.run()
    assert (racks(rig, "s-0-x"), racks(rig)) == ("a" * 8, "bbccddeeffgghhiijjkk")


@both_paths
def test_a_lost_pod_returns_to_the_domain_of_its_segment(direct_launch):
    rig = with_racks(direct_launch, a=5, b=5, c=1)
    rig.put(segmented("s", 8))
    rig.run()
    rig.lose("s-0-w-1", "s-0-w-6", with_node=True)
    rig.run()
    assert racks(rig) == "aaaabbbb"
    assert "a-node-4" in nodes(rig)


@both_paths
@pytest.mark.parametrize("minimum", [8, 4])
def test_a_segment_that_cannot_be_mended_moves_alone_once_it_fits(direct_launch, minimum):
    rig = with_racks(direct_launch, a=4, b=4, c=3)
    rig.put(segmented("s", 8, minimum))
    rig.run()
    rig.lose("s-0-w-5", with_node=True)
    before = uids(rig.pods())
    rig.wait(120)
    assert (racks(rig), uids(rig.pods())) == ("aaaab.bb", before)
    assert "in the nvlink domain b, where the rest of its segment is" in message(rig)
    rig.add_rack("c", 4)
    rig.converge()
    assert racks(rig) == "aaaacccc"
    assert uids(rig.pods()) & before == uids(rig.pod(f"s-0-w-{index}") for index in range(4))
    assert not rig.gang("s-0")["spec"].get("restarts")


def test_one_segment_is_mended_while_another_waits_for_its_move():
    rig = with_racks(a=4, b=5)
    rig.put(segmented("s", 8))
    rig.run()
    rig.add_rack("c", 4)
    rig.lose("s-0-w-0", "s-0-w-7", with_node=True)
    rig.wait(20)
    rig.run()
    assert racks(rig) == ".aaabbbb"
    rig.wait(20)
    rig.converge()
    assert racks(rig) == "ccccbbbb"


def test_a_minimum_that_lacks_one_pod_of_a_lost_segment_brings_back_all_of_it():
    rig = with_racks(a=4, b=4)
    rig.put(segmented("s", 8, 4))
    rig.run()
    for name, size in ("c", 1), ("d", 4):
        rig.add_rack(name, size)
    rig.lose(*(f"s-0-w-{index}" for index in range(5)), with_node=True)
    rig.run()
    assert racks(rig) == "dddd.bbb"


def test_the_whole_clique_moves_if_its_outer_domain_has_no_room_for_the_segment():
    rig = with_racks(a=4, b=4)
    rig.put(segmented("s", 8, **packed("zone")))
    rig.run()
    for name in "cd":
        rig.add_rack(name, 4)
    relabel(rig, "cd", {ZONE: "east"})
    rig.lose("s-0-w-0", with_node=True)
    rig.wait(40)
    rig.converge()
    assert racks(rig) == "ccccdddd"


@both_paths
def test_a_run_restarts_with_only_the_broken_segment_elsewhere(direct_launch):
    rig = with_racks(direct_launch, a=8, b=4)
    rig.put(segmented("s", 12, pod={"restartPolicy": "Never"}, spec={"completion": {}}))
    rig.run()
    before = nodes(rig)
    rig.add_rack("c", 4)
    rig.lose("s-0-w-1", with_node=True)
    rig.reap()
    rig.wait(30)
    rig.converge()
    assert (racks(rig), nodes(rig)[4:]) == ("ccccaaaabbbb", before[4:])


@both_paths
def test_surplus_comes_a_whole_segment_at_a_time(direct_launch):
    rig = with_racks(direct_launch, a=7, b=5, c=3)
    rig.put(segmented("s", 4, 4))
    rig.run()
    rig.scale("PodClique", "s-0-w", 14)
    rig.run()
    assert racks(rig)[:12] == "bbbbaaaa...."
    assert racks(rig)[12:] in ("aa", "cc")
    assert "The surplus needs 4 nodes with 4 nvidia.com/gpu in one nvlink" in message(rig)
    rig.add_rack("d", 4)
    rig.run()
    assert racks(rig)[:12] == "bbbbaaaadddd"


def test_the_backlog_does_not_cut_a_segment_in_two():
    rig = Rig(nodes=0, most_waiting_pods=2)
    for name, size in ("a", 4), ("b", 3):
        rig.add_rack(name, size)
    rig.put(segmented("s", 40, 4))
    rig.run()
    assert racks(rig).rstrip(".") == "aaaa"


def test_a_rollout_keeps_each_pod_in_its_segment():
    rig = with_racks(a=5, b=5, c=1)
    rig.put(segmented("s", 8, 4))
    rig.run()
    before, old = racks(rig), uids(rig.pods())
    rig.put(segmented("s", 8, 4, pod={"dnsPolicy": "Default"}))
    rig.converge()
    assert racks(rig) == before
    assert old.isdisjoint(uids(rig.pods()))


def test_preemption_takes_only_the_pod_that_completes_a_segment():
    rig = with_racks(a=7, b=4, c=4)
    occupy(rig, "b-node-0", "b-node-1", "b-node-2", "c-node-0")
    rig.put(segmented("s", 8, pod={"priority": 5}))
    rig.converge()
    assert racks(rig) == "aaaacccc"
    assert sum(name.startswith("on-b") for _, name in rig.objects) == 3


def test_no_one_is_preempted_for_nodes_that_make_no_segment():
    rig = with_racks(a=7, b=5, c=3)
    occupy(rig, "a-node-0", "b-node-0", "c-node-0", "c-node-1")
    rig.put(segmented("s", 12, pod={"priority": 5}))
    rig.converge()
    assert racks(rig) == "." * 12
    assert sum(name.startswith("on-") for _, name in rig.objects) == 4


@gated_path
def test_a_loose_pod_is_held_to_the_domain_of_its_segment(direct_launch):
    rig = with_racks(direct_launch, a=2, b=2)
    rig.put(segmented("s", 4, size=2, pod=UNPINNABLE))
    rig.settle()
    selectors = [rig.pod(f"s-0-w-{index}")["spec"]["nodeSelector"] for index in range(4)]
    assert selectors == [{NVLINK: rack} for rack in "aabb"]


def test_a_managed_compute_domain_spans_the_racks_of_its_segments():
    rig = with_racks(a=4, b=4)
    rig.put(segmented("s", 8, computeDomain={}))
    rig.settle()
    (domain,) = rig.all("ComputeDomain")
    labels = {"resource.nvidia.com/computeDomain": domain["metadata"]["uid"]}
    name = domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
    rig.put({"metadata": {"name": name, "labels": labels}}, "ResourceClaimTemplate")
    rig.schedule()
    assert racks(rig) == "aaaabbbb"


def test_the_levels_of_a_binding_never_fall_open():
    def blocked(words):
        rig.schedule()
        return rig.status("PodGang", "s-0")["reason"] == "TopologyUnavailable" and (
            words in message(rig)
        )

    rig = with_racks(a=2, b=2)
    rig.put(topology_binding("site", zone=ZONE))
    rig.put(segmented("s", 4, size=2, level="rack", **packed("zone", topology="site")))
    assert blocked("segments.pack requires the level rack, but the ClusterTopologyBinding site")
    rig.put(topology_binding("site", rack=RACK, zone=ZONE))
    assert blocked(f"{SEGMENTS}.pack is rack, which is wider than the zone domain")
    rig.put(topology_binding("site", zone=ZONE, rack=RACK))
    rig.run()
    assert racks(rig) == "aabb"
    rig.edit("Node", "b-node-0", lambda node: node["metadata"]["labels"].pop(RACK))
    rig.lose("s-0-w-3")
    assert blocked("The nodes of segment 1 of s-0-w have lost the label")


@pytest.mark.parametrize("seed", range(4))
def test_no_segment_is_ever_split_and_all_are_whole_once_there_is_room(seed):
    def never_split(pods):
        found = {}
        for pod in (p for p in pods if is_live(p) and "hostname" in p["spec"] and pin(p)):
            number = int(pod["spec"]["hostname"].split("-")[-1]) // 2
            assert found.setdefault(number, pin(pod)[0]) == pin(pod)[0]

    rng = random.Random(seed)
    rig = with_racks(rng.random() < 0.5, **{name: rng.randint(1, 5) for name in "abcd"})
    rig.on_pod_event, size = never_split, rng.choice([4, 6])
    policy = {"onMemberLoss": rng.choice(["ReplacePod", "ReplacePod", "RestartGang"])}
    rig.put(segmented("s", size, 4, size=2, recovery=policy))
    for _ in range(5):
        rig.converge()
        bound = [pod["spec"]["hostname"] for pod in rig.released()]
        if rng.random() < 0.3:
            rig.scale("PodClique", "s-0-w", size := rng.randint(4, 8))
        else:
            rig.lose(*rng.sample(bound, min(len(bound), rng.randint(1, 2))), with_node=True)
        if rng.random() < 0.3:
            rig.restart()
        rig.wait(rng.choice([1, 40]))
    rig.add_rack("e", 8)
    for _ in range(4):
        rig.converge()
        rig.wait(100)
    rig.converge()
    assert len(racks(rig).replace(".", "")) == size


_ON_A_WHOLE = {"topologyConstraint": {"segments": {"size": 2, "pack": "nvlink"}}}


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        (segmented("s", 10), f"{SEGMENTS}.size", "make replicas a multiple of 4"),
        (segmented("s", 8, 6), f"{SEGMENTS}.size", "make minAvailable a multiple of 4"),
        (segmented("s", 4, size=0), f"{SEGMENTS}.size", "greater than or equal to 1"),
        (segmented("s", 4, level="rack"), f"{SEGMENTS}.pack", "only region, zone, nvlink, host"),
        (segmented("s", 4, level="zone", **packed("nvlink")), f"{SEGMENTS}.pack", "below nvlink"),
        (
            segmented("s", 4, spec={"admission": "Optimistic"}),
            SEGMENTS.removesuffix(".segments"),
            "set spec.admission to Fit",
        ),
        (
            clique_set("s", clique("w", 4, gpuShare={"fraction": "0.5"}, **_ON_A_WHOLE)),
            SEGMENTS,
            "ask for whole GPUs",
        ),
        (
            clique_set("s", clique("w", 4), **_ON_A_WHOLE),
            "spec.template.topologyConstraint.segments",
            "with it on the clique",
        ),
        (
            clique_set("s", clique("w", 4), groups=[group("g", ["w"], **_ON_A_WHOLE)]),
            "spec.template.podCliqueScalingGroups[0].topologyConstraint.segments",
            "with it on the clique",
        ),
    ],
)
def test_bad_segments_are_refused_by_field_and_with_a_remedy(body, field, words):
    (problem,) = read_spec(body["spec"])[1]
    assert problem.field == field
    assert words in problem.message


def test_an_idle_clique_may_have_segments_and_they_are_no_part_of_its_revision():
    parsed, problems = read_spec(segmented("s", 0)["spec"])
    plain, _ = read_spec(clique_set("s", clique("w", 0, pod=pod_spec(4)))["spec"])
    assert (problems, parsed.cliques["w"].revision) == ((), plain.cliques["w"].revision)


@pytest.mark.parametrize("scheduler", ["kai-scheduler", "volcano"])
def test_a_scheduler_that_chooses_the_nodes_itself_is_refused(scheduler):
    rig = with_racks(a=4)
    rig.serve(*(kind for kind in rig.cache.informers if kind.startswith(("podgroups", "topolog"))))
    body = segmented("s", 4, pod={"schedulerName": scheduler})
    body["metadata"]["labels"] = {"kai.scheduler/queue": "q"}
    rig.put(body)
    rig.settle()
    assert f"{SEGMENTS} cannot be expressed to" in rig.status("PodCliqueSet", "s")["message"]
    assert not rig.pods()


@both_paths
@pytest.mark.parametrize("gpus", [0, 2, 4])
def test_under_any_constraint_neighbouring_ranks_are_side_by_side(direct_launch, gpus):
    rig = with_racks(direct_launch, a=4)
    for node in rig.all("Node"):  # The names say nothing of the racks.
        labels = node["metadata"]["labels"]
        labels[RACK] = "xy"[int(labels["kubernetes.io/hostname"][-1]) % 2]
        del labels[NVLINK]
        rig.put(node)
    rig.put(topology_binding("site", zone=ZONE, rack=RACK))
    cliques = (
        clique("l", pod=pod_spec(gpus)),
        clique("w", 3 if gpus == 4 else 7, pod=pod_spec(gpus)),
    )
    rig.put(clique_set("s", *cliques, **packed("zone", topology="site")))
    rig.run()
    order = [int(name[-1]) for name in nodes(rig, "s-0-l") + nodes(rig)]
    assert len(list(itertools.groupby(order))) == 4
    assert len(list(itertools.groupby(number % 2 for number in order))) == 2
