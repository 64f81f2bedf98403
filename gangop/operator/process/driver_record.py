"""Stores the mode of NVIDIA's driver, for the times when nothing in the cluster shows it."""

import asyncio
import logging

from gangop.api import names
from gangop.backoff import Backoff
from gangop.kube.client import ApiError, Client
from gangop.kube.resources import CONFIG_MAPS
from gangop.operator.cache.cache import Cache
from gangop.operator.cache.nvidia_parsing import RECORD

logger = logging.getLogger(__name__)

BACKOFF = Backoff(1, 300)


async def keep(client: Client, cache: Cache) -> None:
    driver, namespace, due = cache.driver, cache.config.own_namespace, asyncio.Event()
    await cache.synced()
    driver.listeners.append(due.set)
    # An edit is not undone, as two operators that see the driver differently would never stop.
    driver.record.on_change(lambda _, new: None if new else due.set())
    failures = 0
    while True:
        due.clear()
        if (blocks := driver.mode.blocks) not in (None, driver.remembered.blocks):
            mode = "Blocking" if blocks else "NonBlocking"
            body = CONFIG_MAPS.manifest(RECORD, namespace, data={"mode": mode})
            body["metadata"]["labels"] = {names.MANAGED_BY: names.MANAGER}
            try:
                stored = await client.apply(CONFIG_MAPS.path(namespace, RECORD), body, "gangop")
            except ApiError as error:
                logger.warning("Cannot record the mode of NVIDIA's driver: %s", error)
                failures += 1
                await asyncio.sleep(BACKOFF.seconds(failures))
                continue
            logger.info("NVIDIA's driver is %s (source: %s)", mode, driver.mode.source)
            driver.record.observed(stored)
        failures = 0
        await due.wait()
