"""A model replica fails alone: the base gang is only the unit of the first start."""

import pytest

from tests.builders import (
    clique,
    clique_set,
    gang,
    group,
    homes,
    hostnames,
    is_ready,
    packed,
    pod_spec,
    serving,
    uids,
    versioned,
)
from tests.planning.rollout.helpers import SET, good, up
from tests.rig import Rig

GPU = pod_spec(gpus=4)
RESTART = {"onMemberLoss": "RestartGang"}


def service(replicas=2, minimum=1, *, of_group=None, of_router=None, **template):
    return clique_set(
        "s",
        clique("r", 2, 1, **(of_router or {})),
        clique("p", 2, pod=GPU),
        clique("d", 2, pod=GPU),
        groups=[group("p", ["p"], replicas, minimum, **(of_group or {})), group("d", ["d"])],
        **template,
    )


def replaced(rig, before):
    return hostnames(pod for pod in rig.pods("s-") if pod["metadata"]["uid"] not in uids(before))


def test_a_replacement_does_not_wait_for_a_base_gang_that_is_short():
    rig = up(service(), nodes=6)
    rig.lose("s-0-d-0-d-0", with_node=True)
    rig.lose("s-0-p-1-p-0")
    rig.converge()
    assert is_ready(rig.pod("s-0-p-1-p-0"))


def test_nor_does_it_after_both_have_restarted():
    manifest = clique_set(
        "s", clique("w", 2, pod=GPU), groups=[group("g", ["w"], 2)], recovery=RESTART
    )
    rig = up(manifest, nodes=4)
    rig.admit = lambda pod: "denied" if "-g-0-" in pod["metadata"]["name"] else None
    for name in ("s-0-g-0-w-0", "s-0-g-1-w-0"):
        rig.lose(name)
        rig.converge()
        rig.wait(10)
    rig.restart()
    rig.converge()
    assert hostnames(filter(is_ready, rig.pods())) == ["s-0-g-1-w-0", "s-0-g-1-w-1"]


@pytest.mark.parametrize(("lost", "starts"), [("s-0-p-0-p-0", True), ("s-0-d-0-d-0", False)])
def test_a_new_replica_waits_only_for_a_group_that_nothing_stands_for(lost, starts):
    rig = up(service())
    rig.admit = lambda pod: "denied" if pod["spec"]["hostname"] == lost else None
    rig.lose(lost)
    rig.scale("PodCliqueScalingGroup", "s-0-p", 3)
    rig.converge()
    assert bool(rig.released("s-0-p-2")) == starts


def test_two_lost_replicas_of_the_base_gang_come_back_one_by_one():
    rig = up(service(1), nodes=4)
    rig.cordon(homes(rig.pods())["s-0-p-0-p-0"])
    rig.lose(*hostnames([*rig.pods("s-0-p"), *rig.pods("s-0-d")]))
    rig.converge()
    assert len([pod for pod in rig.released() if "-r-" not in pod["spec"]["hostname"]]) == 2


@pytest.mark.parametrize(
    ("fields", "lost", "expected"),
    [
        ({"recovery": RESTART}, "s-0-p-0-p-1", ["s-0-p-0-p-0", "s-0-p-0-p-1"]),
        ({"recovery": RESTART}, "s-0-r-0", ["s-0-r-0", "s-0-r-1"]),
        ({"of_group": RESTART}, "s-0-p-0-p-1", ["s-0-p-0-p-0", "s-0-p-0-p-1"]),
        ({"of_group": RESTART}, "s-0-d-0-d-1", ["s-0-d-0-d-1"]),
        ({"of_router": RESTART}, "s-0-r-0", ["s-0-r-0", "s-0-r-1"]),
        (
            {"recovery": RESTART, "of_router": {"onMemberLoss": "ReplacePod"}},
            "s-0-r-0",
            ["s-0-r-0"],
        ),
    ],
)
def test_restart_gang_takes_one_model_replica(fields, lost, expected):
    rig = up(service(**fields))
    before = rig.pods()
    rig.lose(lost)
    rig.converge()
    rig.wait(10)
    rig.converge()
    assert replaced(rig, before) == expected
    assert rig.condition("Ready")["status"] == "True"


def test_a_replica_of_one_pod_that_fails_is_charged_once():
    rig = up(
        clique_set("s", clique("r"), clique("w"), groups=[group("g", ["w"])], recovery=RESTART)
    )
    rig.set_pod(rig.pod("s-0-g-0-w-0"), phase="Failed")
    rig.wait(10)
    rig.converge()
    assert (rig.status(SET, "s")["restarts"], rig.condition("Ready")["status"]) == (1, "True")


def crash(rig, name):
    rig.set_pod(rig.pod(name), restarts=1)
    rig.converge()
    rig.wait(60)
    rig.converge()


def test_each_model_replica_has_its_own_restarts_and_fails_alone():
    rig = up(service(recovery=RESTART | {"maxRestarts": 1}))
    crash(rig, "s-0-p-0-p-0")
    crash(rig, "s-0-d-0-d-0")
    assert rig.condition("Ready")["status"] == "True"
    others = [pod for pod in rig.pods() if not pod["spec"]["hostname"].startswith("s-0-p-0")]
    crash(rig, "s-0-p-0-p-0")
    assert uids(rig.pods()) == uids(others)
    assert rig.gang("s-0-p-0")["status"]["phase"] == "Failed"
    assert (rig.status(SET, "s")["availableReplicas"], rig.condition("Failed")["status"]) == (
        1,
        "False",
    )

    crash(rig, "s-0-p-1-p-0")
    crash(rig, "s-0-p-1-p-0")
    assert (rig.pods(), rig.condition("Failed")["status"]) == ([], "True")
    rig.put(service(recovery=RESTART | {"maxRestarts": 5}))
    rig.converge()
    assert rig.status(SET, "s")["readyPods"] == 8


def test_a_first_replica_that_never_starts_does_not_take_the_service_down():
    rig = Rig()
    rig.put(service(startupTimeout="10m"))

    def starts(pod):
        return not pod["spec"]["hostname"].startswith("s-0-p-0")

    rig.converge(starts)
    before = rig.pods()
    rig.wait(700)
    rig.converge(starts)
    assert replaced(rig, before) == ["s-0-p-0-p-0", "s-0-p-0-p-1"]


def preempt(rig, *hostnames, name="high"):
    nodes = [homes(rig.pods())[each] for each in hostnames]
    term = {
        "matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]
    }
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    rig.put(gang(name, len(nodes), priority=10, pod={"affinity": {"nodeAffinity": required}}))
    rig.converge()
    assert rig.condition("Ready", name)["status"] == "True"


def test_preemption_takes_one_replica_of_the_base_gang():
    rig = up(service(), nodes=6)
    before = rig.pods()
    preempt(rig, "s-0-p-0-p-0")
    assert replaced(rig, before) == ["s-0-p-0-p-0", "s-0-p-0-p-1"]
    assert rig.gang("s-0")["status"]["reason"] == "Preempted"
    rig.delete_set("high")
    rig.converge()
    assert rig.condition("Ready")["status"] == "True"


@pytest.mark.parametrize("needed", [["s-0-d-0-d-0"], ["s-0-p-0-p-0", "s-0-p-1-p-0"]])
def test_preemption_takes_the_set_replica_if_too_few_would_remain(needed):
    rig = up(service(), nodes=6)
    before = rig.pods()
    preempt(rig, *needed)
    assert not uids(before) & uids(rig.pods())


def racks(count, size, manifest):
    rig = Rig(nodes=0)
    for number in range(count):
        rig.add_rack(f"r{number}", size)
    rig.put(manifest)
    rig.converge()
    return rig


def in_racks(**fields):
    groups = [group("g", ["w"], 2, **packed("nvlink"))]
    return clique_set("s", clique("r"), clique("w", 2, pod=GPU), groups=groups, **fields)


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("quota", [None, 5])
def test_a_replica_that_cannot_be_mended_in_its_rack_moves(index, quota):
    rig = racks(3, 2, in_racks(recovery={"maxRestarts": 0}))
    if quota:
        rig.limit_pods(quota)
    before, name = rig.pods(), f"s-0-g-{index}-w"
    rig.lose(f"{name}-0", with_node=True)
    rig.wait(29)
    assert replaced(rig, before) == [f"{name}-0"]
    rig.wait(1)
    rig.converge()
    assert replaced(rig, before) == [f"{name}-0", f"{name}-1"]
    assert rig.condition("Ready")["status"] == "True"
    assert not rig.placeholders()


def test_it_stays_until_it_fits_whole_elsewhere():
    rig = racks(2, 2, in_racks())
    rig.add_rack("small", 1)
    before = rig.pods()
    rig.lose("s-0-g-0-w-0", with_node=True)
    rig.wait(600)
    assert replaced(rig, before) == ["s-0-g-0-w-0"]
    rig.add_rack("large", 2)
    rig.converge()
    assert {node[:5] for node in homes(rig.pods("s-0-g-0")).values()} == {"large"}


def test_its_new_nodes_are_held_before_its_pods_go_and_across_a_restart():
    rig = racks(3, 2, in_racks())
    peer = rig.pod("s-0-g-0-w-1")["metadata"]["name"]
    (free,) = {f"r{n}" for n in range(3)} - {node[:2] for node in homes(rig.pods("s-0-g")).values()}

    def held():
        return sorted(
            p.get("status", {}).get("nominatedNodeName", "")[:2] for p in rig.placeholders()
        )

    def check():
        if "deletionTimestamp" in rig.objects["Pod", peer]["metadata"]:
            assert held() == [free, free]

    rig.lose("s-0-g-0-w-0", with_node=True)
    rig.after_write = check
    rig.wait(30)
    rig.after_write = lambda: None
    rig.restart()
    rig.put(gang("other", 2, **packed("nvlink")))
    rig.settle()
    assert held() == [free, free]
    rig.converge()
    assert (rig.condition("Ready")["status"], rig.released("other")) == ("True", [])


@pytest.mark.parametrize(("minimum", "moves"), [(1, False), (2, True)])
def test_a_set_replica_in_one_rack_moves_whole_only_if_it_cannot_serve(minimum, moves):
    rig = racks(2, 6, service(2, minimum, **packed("nvlink")))
    before = rig.pods()
    rig.lose("s-0-p-0-p-0", with_node=True)
    rig.wait(60)
    rig.converge()
    assert len(replaced(rig, before)) == (8 if moves else 1)
    assert rig.status(SET, "s")["availableReplicas"] == 1


def test_a_loss_that_can_be_mended_in_place_moves_no_set_replica():
    rig = racks(2, 6, service(**packed("nvlink")))
    decode = uids(rig.pods("s-0-d"))
    rig.lose("s-0-p-0-p-0", with_node=True)
    rig.wait(60)
    rig.lose("s-0-p-1-p-0")
    rig.converge()
    assert uids(rig.pods("s-0-d")) == decode


@pytest.mark.parametrize("how", ["group woken", "group added", "clique added"])
def test_a_failed_base_gang_does_not_swallow_what_comes_later(how):
    def manifest(later):
        cliques, groups = [clique("w", 2, pod=GPU)], [group("g", ["w"], 3)]
        if later or how == "group woken":
            cliques.append(clique("y"))
            groups[:0] = [] if how == "clique added" else [group("h", ["y"], int(later))]
        return clique_set("s", *cliques, groups=groups, recovery=RESTART | {"maxRestarts": 0})

    rig = up(manifest(False))
    crash(rig, "s-0-g-0-w-0")
    before = serving(rig)
    assert len(before) == 4
    rig.put(manifest(True))
    rig.converge()
    assert serving(rig, "s-0-g") == before
    assert len(serving(rig)) == 5


def test_preempted_replicas_of_the_base_gang_come_back_one_by_one():
    rig = up(clique_set("s", clique("w", pod=GPU), groups=[group("g", ["w"], 4, 2)]), nodes=4)
    for index in range(2):
        preempt(rig, f"s-0-g-{index}-w-0", name=f"high{index}")
    rig.delete_set("high0")
    rig.converge()
    before = rig.pods("s-")
    assert len(serving(rig, "s-")) == 3
    rig.wait(1000)
    assert not replaced(rig, before)


def test_a_set_replica_that_is_preempted_whole_starts_again_in_order():
    rig = up(clique_set("s", clique("w", pod=GPU), groups=[group("g", ["w"], 4, 2)]), nodes=4)
    for index in range(3):
        preempt(rig, f"s-0-g-{index}-w-0", name=f"high{index}")
    assert rig.released("s-") == []


def test_a_successor_that_is_ready_does_not_restart_with_another_groups_that_is_not():
    def manifest(good_version, bad_version):
        cliques = clique("p", pod=versioned(good_version)), clique("d", pod=versioned(bad_version))
        groups = [group("p", ["p"], 2), group("d", ["d"])]
        return clique_set("s", clique("r"), *cliques, groups=groups, startupTimeout="15s")

    rig = up(manifest("1", "1"))
    rig.put(manifest("3", "2"))
    rig.converge(good)
    before = uids(rig.pods("s-0-p"))
    rig.wait(60)
    assert uids(rig.pods("s-0-p")) == before
