"""The PodDisruptionBudgets that gangop makes."""

from tests.builders import ten_pods

BUDGET = "PodDisruptionBudget"
BLOCK = {"disruptionBudget": {}}


def selecting(rig, pod):
    labels = pod["metadata"]["labels"].items()
    return [b for b in rig.all(BUDGET) if b["spec"]["selector"]["matchLabels"].items() <= labels]


def test_each_pod_has_exactly_one_budget_for_as_long_as_they_are_asked_for(rig):
    for spec, count in (({}, 0), (BLOCK, 1), ({}, 0)):
        rig.put(ten_pods(True, replicas=2, spec=spec))
        rig.converge()
        assert {len(selecting(rig, pod)) for pod in rig.pods()} == {count}


def test_a_users_own_budget_is_left_to_stand_alone(rig):
    rig.put(ten_pods(True, spec=BLOCK))
    rig.converge()
    spec = {"selector": {"matchLabels": {"gangop.io/clique": "c"}}}
    rig.put({"kind": BUDGET, "metadata": {"name": "mine"}, "spec": spec})
    rig.settle()
    assert {len(selecting(rig, pod)) for pod in rig.pods()} == {1}
    assert "mine also selects" in rig.status("PodCliqueSet", "s")["message"]
