import pytest

from tests.builders import clique, clique_set, condition, group, hostnames, uids

GROUP = "PodCliqueScalingGroup"


def service(front=2, groups=2):
    return clique_set(
        "s",
        clique("front", front, 1),
        clique("work", 2),
        groups=[group("g", ["work"], replicas=groups)],
    )


def indices(rig):
    return [int(name.rpartition("-")[2]) for name in hostnames(rig.pods())]


def test_a_childs_scale_stands_until_the_template_changes(rig):
    rig.put(service())
    rig.run()
    rig.scale("PodClique", "s-0-front", 4)
    rig.put(service(groups=3))
    rig.run()
    assert (len(rig.pods("s-0-front")), len(rig.pods("s-0-g"))) == (4, 6)
    rig.put(service(front=3, groups=3))
    rig.run()
    assert len(rig.pods("s-0-front")) == 3


@pytest.mark.parametrize(
    "child",
    [("PodClique", "s-0-front"), (GROUP, "s-0-g"), ("PodGang", "s-0"), ("Service", "s-0")],
)
def test_a_deleted_child_comes_back_and_no_pod_changes(rig, child):
    rig.put(service())
    rig.run()
    rig.scale("PodClique", "s-0-front", 4)
    rig.scale(GROUP, "s-0-g", 3)
    rig.run()
    before = uids(rig.pods())
    rig.remove(*child)
    rig.settle()
    assert child in rig.objects
    assert uids(rig.pods()) == before


def test_an_idle_role_leaves_the_minimum(rig):
    rig.put(service())
    rig.run()
    front = uids(rig.pods("s-0-front"))
    rig.scale(GROUP, "s-0-g", 0)
    rig.settle()
    status = rig.status("PodGang", "s-0")
    assert (status["phase"], status["minimumPods"]) == ("Running", 1)
    assert uids(rig.pods()) == front
    assert len(rig.all("PodGang")) == 1


def test_an_idle_set_keeps_nothing_and_says_so(rig):
    rig.put(service())
    rig.run()
    rig.scale("PodCliqueSet", "s", 0)
    rig.settle()
    assert {kind for kind, _ in rig.objects} == {
        "Node",
        "PodCliqueSet",
        "ControllerRevision",
        "Pod",
    }
    assert not rig.pods()
    assert condition(rig.objects["PodCliqueSet", "s"], "Ready")["reason"] == "Idle"


@pytest.mark.parametrize(
    ("unready", "replicas", "kept"),
    [
        ([], 3, [0, 1, 2]),
        ([2], 3, [0, 1, 3]),
        ([0], 3, [0, 1, 2]),  # Slots 1 and 2 still make the minimum of 2.
        ([0], 2, [1, 2]),
        ([0, 1], 3, [0, 2, 3]),
        ([0, 1, 2, 3, 4], 2, [0, 1]),
    ],
)
def test_scale_in_keeps_ranked_slots_unless_ready_pods_would_fall_short(
    rig, unready, replicas, kept
):
    rig.put(clique_set("s", clique("a", 5, 2)))
    rig.run()
    for index in unready:
        rig.set_pod(rig.pod(f"s-0-a-{index}"), ready=False)
    rig.scale("PodClique", "s-0-a", replicas)
    rig.settle()
    assert indices(rig) == kept


def test_a_hole_stays_on_a_loss_and_is_filled_on_growth(rig):
    rig.put(clique_set("s", clique("a", 4, 1)))
    rig.run()
    rig.set_pod(rig.pod("s-0-a-1"), ready=False)
    rig.scale("PodClique", "s-0-a", 3)
    rig.settle()
    rig.set_pod(rig.pod("s-0-a-3"), terminating=True)
    rig.settle()
    assert indices(rig) == [0, 2, 3]
    rig.scale("PodClique", "s-0-a", 4)
    rig.settle()
    assert indices(rig) == [0, 1, 2, 3]


def test_each_selector_matches_one_pod_for_each_unit_of_scale(rig):
    def selected(selector):
        wanted = dict(term.split("=") for term in selector.split(","))
        return sum(wanted.items() <= pod["metadata"]["labels"].items() for pod in rig.pods())

    rig.put(service(front=3, groups=4))
    rig.scale("PodCliqueSet", "s", 2)
    rig.run()
    assert selected(rig.status("PodClique", "s-1-front")["hpaPodSelector"]) == 3
    assert selected(rig.status(GROUP, "s-1-g")["selector"]) == 4
    assert selected(rig.status("PodCliqueSet", "s")["hpaPodSelector"]) == 2
    rig.scale("PodClique", "s-0-front", 0)
    rig.run()
    assert selected(rig.status("PodCliqueSet", "s")["hpaPodSelector"]) == 2


def test_a_groups_annotations_follow_the_template_and_leave_others_alone(rig):
    def apply(**annotations):
        rig.put(clique_set("s", clique("a"), groups=[group("g", ["a"], annotations=annotations)]))
        rig.settle()
        found = rig.objects[GROUP, "s-0-g"]["metadata"]["annotations"]
        return {key: value for key, value in found.items() if "/" not in key}

    assert apply(a="1", b="2") == {"a": "1", "b": "2"}
    rig.edit(GROUP, "s-0-g", lambda body: body["metadata"]["annotations"].update(mine="x"))
    assert apply(b="3") == {"b": "3", "mine": "x"}


def test_deleting_all_gangs_and_handles_at_once_changes_no_pod(rig):
    rig.put(service())
    rig.run()
    rig.scale("PodClique", "s-0-front", 4)
    rig.scale(GROUP, "s-0-g", 5)
    rig.run()
    before = uids(rig.pods())
    for kind, name in list(rig.objects):
        if kind in ("PodGang", "PodClique", GROUP):
            rig.remove(kind, name)
    rig.settle()
    assert uids(rig.pods()) == before
