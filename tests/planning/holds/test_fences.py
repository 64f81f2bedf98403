"""Whom the fences of a place keep off, and how many writes that takes."""

from gangop.placement import needs
from tests.builders import plain_pod
from tests.planning.holds.test_holds import NODES, add_rival, fences, refuse, serving, with_dra


def rolling(*others):
    """A set with DRA devices, one of whose pods is leaving for a successor."""
    rig, pod = with_dra()
    rig.put(serving("1", **pod))
    rig.run()
    pods = rig.pods
    rig.pods = lambda prefix="": [each for each in pods(prefix) if "hostname" in each["spec"]]
    for each in others:
        rig.put(each)
    rig.put(serving("2", **pod))
    rig.settle()
    return rig, pod


def labelled(name, labels, **fields):
    return plain_pod(name, **fields) | {"metadata": {"name": name, "labels": labels}}


def is_kept_off(rig, labels):
    specs = (each["spec"] for each in fences(rig))
    terms = (term for spec in specs for term in needs.pod_requests(spec, "", {}).repels)
    return any(term.selects("team", labels) for term in terms)


def test_any_number_of_rivals_are_kept_off_and_no_write_lets_one_in():
    (rig, pod), seen = rolling(), []

    def check():
        assert all(is_kept_off(rig, {"app": each}) for each in seen) and len(fences(rig)) <= 4

    rig.after_write = check
    for name in "abcdefgh":
        add_rival(rig, name, {"app": name}, **pod)
        rig.wait(2)
        seen.append(name)
        check()
    rig.wait(6)
    assert len(fences(rig)) == 1


def test_a_burst_of_rivals_costs_few_writes():
    rig, pod = rolling()
    add_rival(rig, **pod)
    rig.settle()
    before = rig.writes
    for name in map(str, range(30)):
        add_rival(rig, name, {"app": name}, **pod)
        rig.settle()
    rig.wait(15)
    assert rig.writes - before <= 8 and is_kept_off(rig, {"app": "29"})


def test_a_fence_that_its_kubelet_rejects_replaces_no_other():
    rig, pod = rolling()
    for name in "ab":
        add_rival(rig, name, {"app": name}, **pod)
        rig.wait(1)
    first, second = fences(rig)
    rig.set_pod(second, phase="Failed")
    before = rig.writes
    rig.wait(15)
    assert first in fences(rig) and rig.writes == before


def test_the_next_revision_of_a_deployment_that_runs_with_devices_is_kept_off():
    labels = {"app": "web", "pod-template-hash": "1"}
    rig, pod = rolling(
        labelled("web", labels, claims=["gpu"], nodeName="other"),
        labelled("proxy", labels | {"role": "proxy"}, nodeName="other"),
    )
    add_rival(rig, **pod)
    rig.settle()
    assert is_kept_off(rig, labels | {"pod-template-hash": "2"})
    assert not is_kept_off(rig, labels | {"role": "proxy"})


def test_a_rival_with_no_labels_keeps_no_labelled_bystander_off():
    rig, pod = rolling(labelled("step", {"example.com/workflow": "a"}, nodeName=NODES[0]))
    refuse(rig, rig.put(plain_pod("bare", **pod)))
    rig.settle()
    assert is_kept_off(rig, {})
    for key in "example.com/workflow", "pod-template-hash", "job-name", "app", "run":
        assert not is_kept_off(rig, {key: "new"})


def test_a_pod_that_waits_behind_another_gate_is_fenced_against_new_rivals():
    rig, pod = with_dra()
    rig.put(serving("1", schedulingGates=[{"name": "example.com/gate"}], **pod))
    rig.settle()
    add_rival(rig, **pod)
    rig.settle()
    assert {each["spec"]["nodeName"] for each in fences(rig)} == set(NODES)
