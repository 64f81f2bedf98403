"""Watches on an API server that is loaded or restarting."""

import asyncio
import contextlib
import itertools

import pytest

from gangop.kube.client import WATCH_SECONDS, ApiError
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


class Guarded(Link):
    """Refuses some verbs. Like the server, it ends a watch in time and judges only its start."""

    denied = frozenset()

    def authorize(self, verb):
        if verb in self.denied:
            raise ApiError(403, "Forbidden", f'User "gangop" cannot {verb} resource "pods"')

    async def pages(self, *arguments):
        self.authorize("list")
        async for page in super().pages(*arguments):
            yield page

    async def watch(self, resource, version, query, namespace):
        self.authorize("watch")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(int(query.get("timeoutSeconds", WATCH_SECONDS))):
                async for event in super().watch(resource, version):
                    yield event


def guarded(denied, optional=True):
    api, changes = Api(), []
    api.create("pods", plain_pod("old"), "team")
    link = Guarded(api, Weather(0))
    link.denied = denied
    informer = Informer(link, PODS, Store(lambda raw, _: raw["metadata"]["name"]))
    informer.optional = optional
    informer.on_served_change = lambda: changes.append((informer.served, informer.forbidden))
    return api, link, informer, changes, asyncio.create_task(informer.run())


@pytest.mark.parametrize("denied", [{"list", "watch"}, {"watch"}])
@simulated
async def test_a_forbidden_optional_kind_syncs_warns_once_and_recovers(denied, caplog):
    _, link, informer, changes, _task = guarded(denied)
    await asyncio.sleep(600)
    assert (informer.synced.is_set(), informer.forbidden, informer.silent_for) == (True, True, 0)
    assert [forbidden for _, forbidden in changes].count(True) == 1
    assert len(caplog.messages) == 1
    assert "ClusterRole" in caplog.text
    link.denied = set()
    await asyncio.sleep(15)
    assert (changes[-1], list(informer.store)) == ((True, False), ["old"])


@simulated
async def test_a_lost_permission_deletes_nothing_and_does_not_fail_a_catch_up():
    _, link, informer, changes, _task = guarded(set())
    await informer.synced.wait()
    link.denied = {"list", "watch"}
    await informer.refresh()
    assert informer.forbidden
    await asyncio.sleep(600)
    assert (changes, list(informer.store)) == ([(True, False), (True, True)], ["old"])


@simulated
async def test_a_forbidden_required_kind_never_syncs():
    _, _, informer, _, _task = guarded({"list", "watch"}, optional=False)
    await asyncio.sleep(600)
    assert not informer.synced.is_set()
    with pytest.raises(ApiError):
        await informer.refresh()
