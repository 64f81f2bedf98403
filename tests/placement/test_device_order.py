"""Pods whose device requests compete reach the scheduler in an order that serves them all."""

import itertools
import random

import pytest

from tests import dra
from tests.builders import clique, clique_set, is_gated, plain_pod, pod_spec
from tests.dra import DRIVER, OWN, claim_spec, device, resource_slice, wanted
from tests.placement.test_allocation import NODE, equipped


def with_templates(devices, **selected):
    """Each template takes one of the devices with these indices."""
    rig = equipped([device(f"d{k}", index=k) for k in range(devices)])
    for name, indices in selected.items():
        rig.put(dra.template(name, claim_spec(wanted(f"{OWN}.index in {indices}"))))
    return rig


def gang_of(*names, name="s"):
    return clique_set(name, *(clique(each, pod=pod_spec(claims=[each])) for each in names))


def waiting(rig):
    return {p["spec"]["hostname"].split("-")[2]: p for p in rig.released() if not bound(p)}


def bound(pod):
    return "nodeName" in pod["spec"]


def allocate(rig, pod, index):
    claim = pod["spec"]["resourceClaims"][0]["name"]
    rig.allocate(pod, claim, (DRIVER, "s0", f"d{index}"))


def test_a_pod_keeps_its_gate_until_the_choosier_one_is_allocated():
    rig = with_templates(2, any=[0, 1], best=[0])
    rig.put(gang_of("any", "best"))
    rig.settle()
    rig.restart()
    rig.settle()
    assert list(waiting(rig)) == ["best"]
    assert rig.status("PodGang", "s-0")["reason"] == "WaitingForScheduler"
    allocate(rig, waiting(rig)["best"], 0)
    rig.settle()
    assert len(rig.released()) == 2


@pytest.mark.parametrize("other", [[0, 1], [2, 3]])
def test_pods_with_the_same_devices_or_with_none_in_common_go_together(other):
    rig = with_templates(4, a=[0, 1], b=[*other, 9])
    rig.put(gang_of("a", "b"))
    rig.settle()
    assert len(rig.released()) == 2


def test_a_gang_waits_for_the_choosier_pod_that_another_has_released():
    rig = with_templates(2, any=[0, 1], best=[0])
    for name in "best", "any":
        rig.put(gang_of(name, name=name))
        rig.settle()
    assert list(waiting(rig)) == ["best"]
    allocate(rig, waiting(rig)["best"], 0)
    rig.settle()
    assert len(rig.released()) == 2


def test_pods_on_different_nodes_take_turns_at_a_pool():
    rig = equipped([], nodes=2)
    devices = [device(f"d{k}", index=k) for k in range(2)]
    rig.put(resource_slice("pool", None, devices, allNodes=True))
    rig.put(dra.template("any", claim_spec(wanted())))
    rig.put(dra.template("best", claim_spec(wanted(f"{OWN}.index == 0"))))
    rig.put(clique_set("s", *(clique(n, pod=pod_spec(4, claims=[n])) for n in ("any", "best"))))
    rig.settle()
    assert list(waiting(rig)) == ["best"]


def test_a_gang_whose_later_pod_loses_its_device_is_taken_back_at_once():
    rig = with_templates(2, any=[0, 1], best=[0])
    rig.put(gang_of("any", "best"))
    rig.settle()
    allocate(rig, waiting(rig)["best"], 0)
    rig.bind()
    allocate(rig, rig.put(plain_pod("other", claims=["any"], nodeName=NODE)), 1)
    rig.settle()
    rig.reap()
    assert all(map(is_gated, rig.pods("s")))
    assert rig.status("PodGang", "s-0")["reason"] == "PlacementLost"


@pytest.mark.parametrize("seed", range(25))
def test_a_gang_binds_whole_or_not_at_all_whichever_pod_the_scheduler_takes(seed):
    def first_fit(order, taken=()):
        taken = list(taken)
        for name in order:
            taken.append(next((k for k in selected[name] if k not in taken), None))
        return taken

    rng = random.Random(seed)
    selected = {n: sorted(rng.sample(range(4), rng.randint(1, 3))) for n in "abcd"[: 3 + seed % 2]}
    rig, taken = with_templates(4, **selected), []
    rig.put(gang_of(*selected))
    rig.settle()
    while pods := waiting(rig):
        assert all(None not in first_fit(each, taken) for each in itertools.permutations(pods))
        name = rng.choice(sorted(pods))
        taken = first_fit([name], taken)
        allocate(rig, pods[name], taken[-1])
        rig.set_pod(pods[name])
        rig.settle()
    assert len(taken) in (0, len(selected)) and "setback" not in rig.gang("s-0")["spec"]
