"""Watches on an API server that is loaded or restarting."""

import asyncio
import itertools

from gangop.kube.client import ApiError
from gangop.kube.informer import Informer
from gangop.kube.resources import PODS
from gangop.kube.store import Store
from tests.builders import plain_pod
from tests.simulator.api import Api
from tests.simulator.link import Link, Weather
from tests.simulator.world import simulated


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
