"""Leader election, on the virtual clock."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from gangop.kube.client import ApiError
from gangop.kube.lease import Lease
from gangop.kube.resources import LEASES
from gangop.operator.process.leadership import Leadership
from tests.simulator.api import Api
from tests.simulator.link import Link, Weather
from tests.simulator.world import simulated


class Contender:
    def __init__(self, api, name, log):
        self.link = Link(api, Weather(0))
        self.lease, self.name, self.log = Lease(self.link, "ns", "l", f"{name}_{name}_1"), name, log
        self.task = asyncio.create_task(self.contend())

    async def contend(self):
        while True:
            await self.lease.acquire()
            writer = asyncio.create_task(self.write())
            await self.lease.keep()
            writer.cancel()

    async def write(self):
        while True:
            await self.lease.wait_until_safe()
            self.log.append((asyncio.get_running_loop().time(), self.name))
            await asyncio.sleep(0.1)

    @contextlib.contextmanager
    def cut_off(self):
        async def refuse(*_):
            raise ApiError(503, "", "down")

        self.link._once = refuse
        yield
        del self.link._once


async def two():
    api, log = Api(), []
    first = Contender(api, "a", log)
    await asyncio.sleep(1)
    second = Contender(api, "b", log)
    await asyncio.sleep(60)
    assert {name for _, name in log} == {"a"}
    return api, log, first, second


def gap(log):
    """From the last write of a to the first of b."""
    return min(t for t, name in log if name == "b") - max(t for t, name in log if name == "a")


@simulated
async def test_a_leader_that_cannot_renew_stops_five_seconds_before_the_next_begins():
    _, log, first, _ = await two()
    with first.cut_off():
        await asyncio.sleep(16)
    await asyncio.sleep(60)
    assert 4.9 < gap(log) < 6


@simulated
async def test_a_lease_that_is_given_back_is_taken_at_once():
    _, log, first, _ = await two()
    first.task.cancel()
    await first.lease.release()
    await asyncio.sleep(1)
    assert 0 < gap(log) < 0.2


@simulated
async def test_deleting_the_lease_makes_no_second_leader():
    api, log, _, _ = await two()
    api.delete("leases", api.get("leases", "ns", "l"))
    await asyncio.sleep(60)
    assert {name for _, name in log} == {"a"}


@simulated
async def test_a_lone_leader_carries_on_after_an_outage():
    api, log = Api(), []
    only = Contender(api, "a", log)
    await asyncio.sleep(1)
    with only.cut_off():
        await asyncio.sleep(600)
    assert log[-1][0] < 11
    await asyncio.sleep(5)
    assert log[-1][0] > 600


@pytest.mark.parametrize("gives_it_back", [False, True])
@simulated
async def test_a_deleted_lease_that_a_fresh_process_took_is_lost(gives_it_back):
    api = Api()
    old, fresh = (Lease(Link(api, Weather(0)), "ns", "l", f"{n}_{n}_1") for n in "ab")
    await old.acquire()
    api.delete("leases", api.get("leases", "ns", "l"))
    await fresh.acquire()
    if gives_it_back:
        await fresh.release()
    await asyncio.wait_for(old.keep(), 60)
    assert not old.is_safe
    assert api.get("leases", "ns", "l")["spec"]["holderIdentity"] != "a_a_1"


@simulated
async def test_an_ousted_leader_waits_out_an_outage():
    api, down, terms = Api(), asyncio.Event(), []

    async def tap(*_):
        if down.is_set():
            raise ApiError(503, "", "down")

    async def nothing():
        pass

    def assemble():
        terms.append(SimpleNamespace(synced=nothing, catch_up=nothing, informers={}))
        if len(terms) == 2:
            down.set()
        return SimpleNamespace(watches=(), writers=(), cache=terms[-1])

    leadership = Leadership(Lease(Link(api, Weather(0), [tap]), "ns", "l", "a_a_1"), assemble)
    task = asyncio.create_task(leadership.run())
    await asyncio.sleep(1)
    api.request("PATCH", LEASES.path("ns", "l"), {"spec": {"holderIdentity": "b_b_1"}})
    await asyncio.sleep(60)
    assert (task.done(), leadership.is_leader) == (False, False)
    down.clear()
    await asyncio.sleep(20)
    assert leadership.is_leader
