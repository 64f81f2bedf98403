"""Runs the operator inside kopf, which brings signals and API discovery."""

import asyncio
import contextlib
import gc
import itertools
import logging
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, cast

import kopf

from gangop.api import names
from gangop.kube import resources
from gangop.kube.client import Client
from gangop.kube.connection import LONGEST_REQUEST_SECONDS
from gangop.kube.credentials import Credentials
from gangop.kube.lease import Lease, own_identity
from gangop.operator.process import endpoints
from gangop.operator.process.leadership import Leadership
from gangop.operator.process.lease_namespace import account_in, find
from gangop.operator.process.manager import Manager
from gangop.operator.process.observers import Observers
from gangop.operator.process.settings import Settings

logger = logging.getLogger(__name__)


def _now() -> datetime:
    return datetime.now(UTC)


def tune_collector() -> None:
    """Makes garbage collection rare and short, as most garbage goes by its reference count."""
    gc.freeze()
    gc.set_threshold(20_000)


async def run(settings: Settings) -> None:
    """Returns after SIGTERM or SIGINT. Raises if the cluster refuses us, or a task dies."""
    # A thread that plans a large set holds up the event loop this long after each system call.
    sys.setswitchinterval(0.0002)
    tune_collector()
    credentials = Credentials(settings.kubeconfig, settings.context)
    async with contextlib.AsyncExitStack() as stack:
        client = Client(credentials, settings.max_concurrent_writes)
        await stack.enter_async_context(client)
        # The Lease has a client of its own, so that a renewal never queues behind other writes.
        aside = await stack.enter_async_context(Client(credentials))
        version = await client.request("GET", "/version")
        logger.info("Connected to %s, Kubernetes %s", client.host, version.get("gitVersion"))
        home = settings.lease_namespace or await _home(aside, credentials)
        lease = Lease(aside, home, settings.lease_name, own_identity(), settings.lease_seconds)
        if settings.leader_election:
            client.before_write = lease.wait_until_safe
        observers = Observers(client, home, f"{settings.lease_name}-traces", _now)
        stack.callback(observers.close)
        config = settings.config(
            home, await account_in(aside, home), lru_cache(maxsize=256)(observers.tracer.samples)
        )
        leadership = Leadership(
            lease if settings.leader_election else None,
            lambda: Manager(client, config, _now, settings.max_concurrent_writes),
            observers.jobs,
        )
        if address := settings.health_address:
            silence, metrics = settings.watch_timeout.total_seconds(), observers.metrics.exposition
            server = endpoints.serving(address, leadership, silence, metrics)
            await stack.enter_async_context(server)

        async def wind_down() -> None:
            await leadership.manager.reconciler.drain()
            await observers.flush()

        await _host(aside, leadership, wind_down, lease.release)


async def _home(client: Client, credentials: Credentials) -> str:
    return credentials.namespace if credentials.is_service_account else await find(client)


async def _host(
    client: Client,
    leadership: Leadership,
    wind_down: Callable[[], Awaitable[None]],
    hand_over: Callable[[], Awaitable[None]],
) -> None:
    registry, stop = kopf.OperatorRegistry(), asyncio.Event()
    tasks: list[asyncio.Task[None]] = []

    @kopf.on.startup(registry=registry)
    async def start(**_: Any) -> None:
        tasks.append(asyncio.create_task(leadership.run()))
        # With a dead watch the operator would act on a frozen picture, so it exits.
        tasks[0].add_done_callback(lambda _: stop.set())

    @kopf.on.cleanup(registry=registry)
    async def finish(**_: Any) -> None:
        await wind_down()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await hand_over()

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.AiohttpSession:
        return kopf.AiohttpSession(server=client.host, aiohttp_session=client.connection.session())

    @kopf.on.event(resources.CRDS.qualified_name, registry=registry)
    async def api_changed(name: str | None, **_: Any) -> None:
        for informer in leadership.manager.cache.informers.values():
            if informer.resource.qualified_name == name:
                logger.debug("The API %s has changed", name)
                informer.wake()

    options = kopf.OperatorSettings()
    options.posting.enabled = False
    options.scanning.disabled = True
    # By default kopf gives up, and exits, about a minute into an outage of the API server.
    options.networking.error_backoffs = itertools.repeat(2.0)
    options.watching.server_timeout = LONGEST_REQUEST_SECONDS - 30
    await kopf.operator(
        registry=registry,
        settings=options,
        standalone=True,
        clusterwide=True,
        stop_flag=stop,
        # kopf would look its user up in /etc/passwd, and a pod may run under any UID.
        identity=cast(Any, names.MANAGER),
    )
    for task in tasks:
        if not task.cancelled():
            task.result()
    logger.info("Stopped")
