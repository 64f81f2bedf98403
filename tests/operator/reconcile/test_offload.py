"""A pass that would hold the event loop runs in a thread, and only a few do so at a time."""

import asyncio
import threading

import pytest

from gangop.operator.reconcile import offload
from tests.builders import clique, clique_set, group
from tests.rig import NAMESPACE, Rig


def snapshot_of(rig):
    return rig.operator.snapshots.take([rig.cache.sets.get(NAMESPACE, "s")], rig.now)


def is_offloaded(rig):
    where = asyncio.run(offload.Offloader().run(snapshot_of(rig), threading.current_thread))
    return where is not threading.current_thread()


@pytest.mark.parametrize(("replicas", "large"), [(100, False), (1500, True)])
def test_many_small_gangs_are_large(replicas, large):
    rig = Rig(nodes=0)
    rig.put(clique_set("s", clique("a"), replicas=replicas))
    assert is_offloaded(rig) == large


def test_a_group_is_as_large_as_its_pods_when_it_is_scaled_out_and_in():
    rig = Rig(nodes=0)
    rig.put(clique_set("s", clique("a", 500, 1), groups=[group("g", ["a"])]))
    rig.step("s")
    assert not is_offloaded(rig)
    rig.scale("PodCliqueScalingGroup", "s-0-g", 10)
    assert is_offloaded(rig)
    rig.step("s")
    rig.scale("PodCliqueScalingGroup", "s-0-g", 1)
    assert is_offloaded(rig)


def test_large_passes_take_turns():
    rig, finish = Rig(nodes=0), threading.Event()
    rig.put(clique_set("s", clique("a"), replicas=5000))

    async def threads_at_once():
        offloader, before = offload.Offloader(), set(threading.enumerate())
        passes = asyncio.gather(*(offloader.run(snapshot_of(rig), finish.wait) for _ in range(8)))
        await asyncio.sleep(0)
        count = len(set(threading.enumerate()) - before)
        finish.set()
        await passes
        return count

    assert asyncio.run(threads_at_once()) == offload.MOST_THREADS
