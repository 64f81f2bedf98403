"""What a pod is taken to hold, and which of its changes wake the queue."""

from fractions import Fraction

import pytest

from gangop.api.units import stored_quantity
from tests.builders import clique, clique_set, gang, pin, plain_pod, pod_spec
from tests.placement.test_volumes import pins, wakes
from tests.rig import Rig
from tests.rule_builders import HOST, ZONE, apart, near, spread, term

NODE = "rack-node-0"


def cpu(amount):
    return {"name": "main", "resources": {"requests": {"cpu": amount}}}


def test_a_resized_pod_holds_the_most_until_its_status_follows():
    rig = Rig(nodes=1)

    def held(written, actual, *conditions):
        state = cpu(actual) | {"allocatedResources": {"cpu": actual}}
        status = {"containerStatuses": [state], "conditions": list(conditions)}
        rig.put(plain_pod("p", nodeName=NODE, containers=[cpu(written)]) | {"status": status})
        return rig.operator.admission.tracker.cluster.nodes[NODE].used["cpu"] // 1000

    refused = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
    steps = [(8, 8), (2, 8), (2, 2), (500, 2), (500, 2, refused), (500, 2)]
    assert [held(*step) for step in steps] == [8, 8, 2, 500, 2, 500]


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("1e102", 2**63),
        ("1e" + "9" * 18, 2**63),
        ("1e-102", Fraction(1, 10**9)),
        ("0e102", 0),
        ("-1e102", -(2**63)),
        ("0." + "0" * 99 + "25e101", 25),
        ("0" * 70 + "2Ki", 2048),
    ],
)
def test_any_stored_quantity_has_its_size(text, amount):
    assert stored_quantity(text) == amount


@pytest.mark.parametrize(("amount", "released"), [("1e102", 0), ("1e-102", 1)])
def test_a_huge_request_fills_its_node_and_a_tiny_one_does_not(amount, released):
    rig = Rig(nodes=1)
    rig.put(plain_pod("p", nodeName=NODE, containers=[cpu(amount)]))
    rig.put(clique_set("s", clique("w", pod={"containers": [cpu(1)]})))
    assert len(pins(rig)) == released


def test_declared_features_count_once_any_node_declares_one():
    rig, rules = Rig(nodes=2), [{"action": "RestartAllContainers"}]
    pod = pod_spec(4)
    pod["containers"][0]["restartPolicyRules"] = rules
    rig.put(clique_set("s", clique("w", 2, pod=pod)))
    assert len(pins(rig)) == 2
    rig.delete_set("s")
    declared = ["RestartAllContainersOnContainerExits"]
    rig.edit("Node", "rack-node-1", lambda node: node["status"].update(declaredFeatures=declared))
    rig.put(clique_set("t", clique("w", 2, 1, pod=pod)))
    assert pins(rig, "t") == ["rack-node-1"]


def labelled(rig, **labels):
    pod = plain_pod("p", nodeName=NODE)
    pod["metadata"]["labels"] = labels
    return lambda: rig.put(pod)


def test_only_a_label_that_a_waiting_pod_reads_wakes_the_queue():
    rig = Rig(nodes=1)
    labelled(rig, app="y")()
    rig.put(gang("s", 1, pod=apart(term("y", HOST))))
    assert pins(rig) == []
    assert not wakes(rig, labelled(rig, app="y", **{ZONE: "sandbox-a"}))
    assert wakes(rig, labelled(rig, app="z"))
    assert pins(rig) == [NODE]


def test_the_coming_of_a_pod_that_is_sought_wakes_the_queue():
    rig = Rig(nodes=1)
    rig.put(gang("s", 1, pod=near(term("y"))))
    assert pins(rig) == []
    assert wakes(rig, labelled(rig, app="y"))
    assert pins(rig) == [NODE]


def test_a_change_of_a_namespaces_labels_wakes_the_queue():
    rig = Rig(nodes=1)
    labelled(rig, app="y")()
    rig.put(gang("s", 1, pod=near(term("y", namespaceSelector={"matchLabels": {"a": "b"}}))))
    assert pins(rig) == []
    namespace = {"metadata": {"name": "team", "labels": {"a": "b"}}}
    assert wakes(rig, lambda: rig.put(namespace, "Namespace"))
    assert pins(rig) == [NODE]


def test_a_pod_with_a_rule_about_others_is_created_with_its_gate():
    rig, first = Rig(nodes=1), []
    rig.on_pod_event = lambda pods: first.append(pin(pods[0]))
    rig.put(gang("s", 1, pod=spread(term("x"))))
    assert (pins(rig), first[0]) == ([NODE], None)
