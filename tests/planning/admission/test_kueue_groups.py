"""Corners of Kueue's pod groups. e2e/kueue has the main cases, with the real Kueue."""

import asyncio

import pytest

from gangop.backends import KUEUE
from gangop.backends.kueue import GROUP_LABEL, QUEUE_LABEL, ROLE, SERVING, TOTAL, WORKLOAD
from gangop.kube.client import ApiError
from gangop.planning.scheduling.kueue_groups import NO_ROLE
from tests.builders import gang, uids
from tests.simulator.world import World, simulated


@pytest.fixture(autouse=True)
def installed(rig):
    rig.put({"kind": "CustomResourceDefinition", "metadata": {"name": KUEUE.api.name}})


def queued(size, minimum=None, **fields):
    manifest = gang("s", size, minimum, **fields)
    manifest["metadata"]["labels"] = {QUEUE_LABEL: "q"}
    return manifest


def admit(rig, evicted=None):
    """Makes the Workload of the first pod's group, as Kueue would."""
    meta = rig.pod("s-0-w-0")["metadata"]
    name, marks = meta["labels"][GROUP_LABEL], meta["annotations"]
    condition = {"type": "Evicted", "status": "True", "reason": evicted, "message": "its words"}
    workload = {
        "metadata": {"name": name, "annotations": {"kueue.x-k8s.io/is-group-workload": "true"}},
        "spec": {"podSets": [{"name": marks[ROLE], "count": int(marks[TOTAL])}]},
        "status": {"conditions": [condition] if evicted else []},
    }
    rig.put(workload, WORKLOAD)
    return name


def group_of(pod):
    return pod["metadata"]["labels"].get(GROUP_LABEL)


def as_an_earlier_release_made_them(rig):
    def change(pod):
        pod["metadata"]["annotations"][ROLE] = "c0ffee00"
        del pod["metadata"]["annotations"][SERVING]

    for pod in rig.pods():
        rig.edit("Pod", pod["metadata"]["name"], change)


@pytest.mark.parametrize("phase", ["Failed", "Succeeded"])
def test_an_earlier_releases_group_keeps_its_pods_and_its_role(rig, phase):
    rig.put(queued(3))
    rig.converge()
    as_an_earlier_release_made_them(rig)
    name, pods, writes = admit(rig), uids(rig.pods()), rig.writes
    rig.restart()
    rig.settle()
    assert (uids(rig.pods()), rig.writes) == (pods, writes)
    rig.set_pod(old := rig.pod("s-0-w-1"), terminating=True)
    rig.settle()
    assert len(rig.pods()) == 2, "Kueue would delete a replacement as excess"
    rig.set_pod(rig.objects["Pod", old["metadata"]["name"]], phase=phase, terminating=True)
    rig.settle()
    new = rig.pod("s-0-w-1")
    # A pod that has succeeded keeps its place in such a group, and gives its quota back.
    joined = (name, "c0ffee00") if phase == "Failed" else (None, None)
    assert (group_of(new), new["metadata"]["annotations"].get(ROLE)) == joined
    assert SERVING not in new["metadata"]["annotations"]


def test_a_running_set_that_gets_a_queue_keeps_its_pods_and_replaces_one_alone(rig):
    rig.put(gang("s", 3))
    rig.converge()
    pods = uids(rig.pods())
    rig.put(queued(3))
    rig.converge()
    assert uids(rig.pods()) == pods
    rig.remove("Pod", rig.pod("s-0-w-1")["metadata"]["name"])
    rig.converge()
    new = rig.pod("s-0-w-1")
    assert (group_of(new), new["metadata"]["labels"][QUEUE_LABEL]) == (None, "q")


def test_an_eviction_that_leaves_the_minimum_takes_no_other_pod(rig):
    rig.put(queued(3, 1))
    rig.converge()
    admit(rig, evicted="Preempted")
    others = uids(rig.pods()) - uids([first := rig.pod("s-0-w-0")])
    rig.remove("Pod", first["metadata"]["name"])
    rig.converge()
    assert others < uids(rig.pods()) and group_of(rig.pod("s-0-w-0")) is None


def test_an_eviction_is_told_though_its_workload_has_gone_and_backs_off(rig):
    rig.put(queued(2))
    rig.converge()
    rig.remove(WORKLOAD, admit(rig, evicted="PodsReadyTimeout"))
    for pod in rig.pods():
        rig.remove("Pod", pod["metadata"]["name"])
    rig.settle()
    status = rig.status("PodGang", "s-0")
    assert status["reason"] == "EvictedByKueue" and "(its words)" in status["message"]
    assert not rig.released()
    rig.advance(10)
    rig.converge()
    assert len(rig.released()) == 2 and "restarts" not in rig.objects["PodGang", "s-0"]["spec"]


def test_a_workload_that_may_not_shrink_is_reported_and_holds_nothing_up(rig, monkeypatch):
    def refuse(kind, *rest):
        if kind == WORKLOAD:
            raise ApiError(403, "Forbidden", "podSets: field is immutable")
        return patch(kind, *rest)

    patch = rig._server._patch
    monkeypatch.setattr(rig._server, "_patch", refuse)
    rig.put(queued(3))
    rig.converge()
    admit(rig)
    rig.put(queued(2))
    rig.run()
    rig.reap()
    assert len(rig.pods()) == 2
    assert "keeps quota" in str(rig.status("PodCliqueSet", "s"))


@simulated
async def test_a_deleted_sets_stuck_pod_gives_up_its_place():
    def roles():
        return {pod["metadata"]["annotations"][ROLE] for pod in world.api.all("pods")}

    async with World().running() as world:
        world.add_node("n0", 0, plugin=8)
        definition = {"metadata": {"name": KUEUE.api.name}, "spec": {"versions": []}}
        world.api.create("customresourcedefinitions", definition)
        world.apply(queued(2))
        await world.until(lambda: len(world.ready()) == 2)
        world.controllers._stop = lambda pod: None  # Its kubelet has died.
        world.delete("podcliquesets", "s")
        await asyncio.sleep(20)
        assert NO_ROLE not in roles()
        await world.until(lambda: roles() == {NO_ROLE})
