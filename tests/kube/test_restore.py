"""etcd is restored from a backup, so that versions and objects go back in time."""

import asyncio
from types import SimpleNamespace

import pytest

from gangop.kube.client import ApiError
from gangop.kube.informer import Informer
from gangop.kube.resources import PODS
from gangop.kube.store import Store
from gangop.operator.process.leadership import Leadership
from tests.simulator.world import simulated


def pod(name, version, text=""):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": str(version)}, "text": text}


class Server:
    """Its watches are silent, as is one from a future version."""

    def __init__(self, version, *items):
        self.lists, self.errors = 0, asyncio.Queue()
        self.hold(version, *items)

    def hold(self, version, *items):
        self.page = {"metadata": {"resourceVersion": str(version)}, "items": list(items)}

    async def request(self, method, path, query):
        return self.page | {"items": self.page["items"][: int(query["limit"])]}

    async def pages(self, *_):
        self.lists += 1
        yield self.page

    async def watch(self, *_):
        try:
            raise await asyncio.wait_for(self.errors.get(), 75)
        except TimeoutError:
            return
        yield


def informer_of(server):
    """Like the operator's parsers, this one keeps what it has parsed before."""
    return Informer(
        server, PODS, Store(lambda raw, old: old or raw["metadata"]["name"] + raw["text"])
    )


@pytest.mark.parametrize(
    ("version", "error", "seconds"),
    [
        (5, None, 76),
        (5, ApiError(0, "", "no answer"), 1),
        (5, ApiError(504, "Timeout", "Too large resource version"), 1),
        (10**9, ApiError(410, "Expired", "restored with a bumped revision"), 1),
    ],
)
@simulated
async def test_the_store_follows_and_never_looks_empty(version, error, seconds):
    server = Server(20, pod("kept", 1), pod("edited", 11, " later"), pod("new", 12), pod("gone", 3))
    informer, deleted = informer_of(server), []
    task = asyncio.create_task(informer.run())
    await informer.synced.wait()
    informer.store.deleted("", "gone", "gone")
    informer.store.on_change(lambda old, new: new or deleted.append(old))
    server.hold(version, pod("kept", 1), pod("edited", 2), pod("gone", 3))
    if error:
        server.errors.put_nowait(error)
    await asyncio.sleep(seconds)
    assert (sorted(informer.store), deleted) == (["edited", "gone", "kept"], ["new"])
    informer.store.observed(pod("written", version + 1))
    assert informer.store.get("", "written")
    assert not task.done()


@simulated
async def test_silence_and_outages_alone_cost_no_list():
    server = Server(20, pod("kept", 1))
    task = asyncio.create_task(informer_of(server).run())
    server.errors.put_nowait(ApiError(0, "", "no answer"))
    await asyncio.sleep(600)
    assert (server.lists, task.done()) == (1, False)


@simulated
async def test_the_leader_never_acts_on_kinds_from_both_sides_of_a_restore():
    quick, slow, seen = Server(20, pod("later", 11)), Server(20, pod("later", 12)), set()

    def assemble():
        informers = {"quick": informer_of(quick), "slow": informer_of(slow)}

        async def synced():
            for each in informers.values():
                await each.synced.wait()

        async def act():
            while True:
                seen.add(tuple(name for each in informers.values() for name in each.store))
                await asyncio.sleep(0.05)

        cache = SimpleNamespace(informers=informers, synced=synced, catch_up=synced)
        watches = [each.run for each in informers.values()]
        return SimpleNamespace(cache=cache, watches=watches, writers=[act])

    task = asyncio.create_task(Leadership(None, assemble).run())
    await asyncio.sleep(1)
    for server in quick, slow:
        server.hold(5, pod("earlier", 1))
    quick.errors.put_nowait(ApiError(0, "", "no answer"))
    await asyncio.sleep(100)
    assert seen == {("later", "later"), ("earlier", "earlier")}
    assert not task.done()
