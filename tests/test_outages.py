"""What an API server does around a restart, and under load."""

import asyncio
import itertools

import pytest

from gangop.kube.client import ApiError
from gangop.kube.informer import Informer
from gangop.kube.resources import PODS
from gangop.kube.store import Store
from tests.manifests import clique, clique_set, plain_pod, uids
from tests.rig import both_paths
from tests.simulator.api import Api
from tests.simulator.link import Link, Weather
from tests.simulator.world import World, simulated

NO_ROLES = 'pods is forbidden: User "gangop" cannot create resource "pods" in API group ""'
NO_PLUGINS = 'pods "x" is forbidden: not yet ready to handle request'


@both_paths
@pytest.mark.parametrize(
    "answers",
    [
        [(403, NO_ROLES)] * 2,
        [(403, NO_PLUGINS)] * 2,
        [(0, "no answer")] * 4 + [(403, NO_ROLES)] * 2,
        [(502, "bad gateway")] * 5,
        [(503, "the server is shutting down")] * 5,
    ],
    ids=["roles", "plugins", "roles-at-the-last-try", "502", "503"],
)
@simulated
async def test_a_server_that_is_not_ready_has_not_refused_a_gang(answers, direct_launch):
    world, answers, made = World(direct_launch=direct_launch), list(answers), []
    world.add_node("n")

    def admit(plural, body):
        if plural == "pods" and answers and body["spec"]["hostname"] == "s-0-a-2":
            status, message = answers.pop(0)
            raise ApiError(status, "", message)

    world.api.admit = admit
    world.observe(lambda plural, old, new: plural == "pods" and not old and made.append(new))
    async with world.running():
        world.apply(clique_set("s", clique("a", 3)))
        await world.until(world.is_converged, 60)
    assert not answers
    assert uids(made) == uids(world.pods())


class Brief(Link):
    """Ends each watch after one event, as a loaded server does, unless it is to fail."""

    errors = iter(())

    async def watch(self, *arguments):
        if error := next(self.errors, None):
            raise error
        async for event in super().watch(*arguments):
            yield event
            return


async def seconds_to_see(api, store, name):
    loop, seen = asyncio.get_running_loop(), asyncio.Event()
    store.on_change(lambda old, new: new == name and seen.set())
    started = loop.time()
    api.create("pods", plain_pod(name), "team")
    await seen.wait()
    return loop.time() - started


async def watching(errors=()):
    api, store = Api(), Store(lambda raw, _: raw["metadata"]["name"])
    link = Brief(api, Weather(0))
    link.errors = iter(errors)
    informer = Informer(link, PODS, store)
    task = asyncio.create_task(informer.run())
    await informer.synced.wait()
    return api, store, task


@simulated
async def test_a_watch_that_is_often_closed_but_delivers_is_resumed_at_once():
    api, store, _task = await watching()
    assert max([await seconds_to_see(api, store, f"p{number}") for number in range(12)]) < 0.5


@simulated
async def test_an_expiry_after_an_outage_does_not_wait_out_another_backoff():
    outage = [ApiError(0, "", "no answer")] * 7  # The pauses add up to 12.7 s.
    api, store, _task = await watching([*outage, ApiError(410, "Expired", "too old")])
    assert await seconds_to_see(api, store, "p") < 13.5


@simulated
async def test_a_watch_that_always_expires_does_not_list_without_pause():
    tries = itertools.count()
    _task = await watching(ApiError(410, "Expired", "too old") for _ in tries)
    await asyncio.sleep(60)
    assert next(tries) < 15
