"""A costly decision is made beside the event loop, and one namespace cannot have all the time."""

import asyncio
import threading

import pytest

from gangop.operator.queue import slow_lane
from gangop.placement import search
from tests.builders import clique, clique_set, device_class, gang, gpu_slice
from tests.rig import Rig


@pytest.fixture
def searches(monkeypatch):
    """No decision fits in its time on the event loop. Lists the thread of each search that ends."""
    threads, place = [], search.place

    def watched(trial, items):
        found = place(trial, items)
        threads.append(threading.current_thread())
        return found

    monkeypatch.setattr(search, "place", watched)
    monkeypatch.setattr(slow_lane, "QUICK_SECONDS", -1)
    monkeypatch.setattr(slow_lane, "RESTING_SECONDS", -1)
    return threads


def answers(rig, *names):
    """Runs the real loop until it has been through the sets' requests."""
    admission = rig.operator.admission
    for name in names:
        while rig.step(name):
            pass

    async def run():
        task, decided = asyncio.create_task(admission.run()), asyncio.Event()
        admission.tracker.mark = lambda uid: decided.set()
        await decided.wait()
        task.cancel()

    asyncio.run(run())
    return list(admission.queue.results.values())


def test_a_slow_decision_is_made_in_a_thread_with_the_same_result(searches):
    rig = Rig(nodes=2)
    rig.put(gang("s", 2))
    (grant,) = answers(rig, "s")
    assert sorted(grant.nodes.values()) == ["rack-node-0", "rack-node-1"]
    assert searches and threading.main_thread() not in searches


def test_one_that_is_too_slow_there_too_is_denied_and_its_namespace_rests(searches, monkeypatch):
    monkeypatch.setattr(slow_lane, "SLOW_SECONDS", -1)
    monkeypatch.setattr(slow_lane, "REST", 10**9)
    rig = Rig(nodes=2)
    rig.put(gang("s", 2))
    rig.put(gang("t", 1))
    (denial,) = answers(rig, "s", "t")
    assert "simpler device selectors" in denial.shortage and not searches


def test_shares_that_are_slow_to_place_are_planned_in_a_thread_or_back_off(monkeypatch):
    rig = Rig(nodes=1)
    rig.serve("GPUReservation")
    rig.put(device_class())
    rig.put(gpu_slice("rack-node-0", ["80Gi"]))
    rig.put(clique_set("s", clique("w", gpuShare={"fraction": "0.5"})))
    rig.settle()

    def answer():
        planned = asyncio.run(rig.operator.admission.broker.plan({}, rig.now))
        (only,) = planned.answers.values()
        return only.message

    usual = answer()
    monkeypatch.setattr(slow_lane, "QUICK_SECONDS", -1)
    assert answer() == usual
    monkeypatch.setattr(slow_lane, "SLOW_SECONDS", -1)
    assert "take too long" in answer()
