"""Sends the outbox to the collector, and keeps its record in a ConfigMap for the next leader."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from datetime import datetime
from functools import partial

from gangop.api import names
from gangop.kube.client import ApiError, Client
from gangop.kube.resources import CONFIG_MAPS, Json
from gangop.operator.cache.cache import Cache
from gangop.operator.threads import in_thread
from gangop.telemetry.otlp import span_delay_seconds
from gangop.telemetry.outbox import Outbox
from gangop.telemetry.tracing import GangTracer

logger = logging.getLogger(__name__)

FLUSH_SECONDS = 3.0
LAST_SAVE_SECONDS = 1.0
RETRY_SECONDS = 5.0


class SpanSender:
    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        tracer: GangTracer,
        clock: Callable[[], datetime],
        cache: Cache,
    ) -> None:
        self._client, self._namespace, self._name = client, namespace, name
        self._tracer, self._clock, self._cache = tracer, clock, cache
        self._due, self._lock, self._delay = asyncio.Event(), asyncio.Lock(), span_delay_seconds()
        self._outbox: Outbox | None = None
        self._started = clock()

    async def run(self) -> None:
        while self._outbox is None:
            try:
                await self._open()
            except ApiError as error:
                logger.warning("Cannot read the record of sent spans: %s", error)
                await asyncio.sleep(RETRY_SECONDS)
        while await self._due.wait():
            await asyncio.sleep(self._delay)
            self._due.clear()
            if not await self._send():
                self._due.set()
                await asyncio.sleep(RETRY_SECONDS)

    async def flush(self) -> None:
        """Sends what it can before the operator stops. The next leader sends the rest."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._send(), FLUSH_SECONDS)
        if self._outbox:
            with contextlib.suppress(TimeoutError, ApiError):
                await asyncio.wait_for(self._save(self._outbox), LAST_SAVE_SECONDS)

    async def _open(self) -> None:
        stored = await self._client.get(CONFIG_MAPS, self._namespace, self._name)
        cache, text = self._cache, (stored or {}).get("data", {}).get("record")
        outbox = Outbox(text, self._started, self._clock, cache.gangs, self._tracer.samples)
        outbox.on_change = self._due.set
        outbox.resume(list(cache.sets))
        cache.gangs.on_change(outbox.on_gang)
        cache.sets.on_change(outbox.on_set)
        self._outbox = outbox
        await self._save(outbox)

    async def _send(self) -> bool:
        async with self._lock:
            if (outbox := self._outbox) is None:
                return True
            try:
                while batch := outbox.batch():
                    go_on = True
                    if await in_thread(partial(self._tracer.export, batch)):
                        outbox.mark_sent(batch)
                    elif outbox.mark_failed(batch):
                        message = "Dropped the span %s of the trace %s, which the collector refuses"
                        logger.warning(message, batch[0].name, batch[0].trace)
                    else:
                        go_on = len(batch) > 1
                    await self._save(outbox)
                    if not go_on:
                        return False
                await self._save(outbox)
            except ApiError as error:
                logger.warning("Cannot record which spans were sent: %s", error)
                return False
            return True

    async def _save(self, outbox: Outbox) -> None:
        if outbox.unsaved:
            outbox.unsaved = False
            meta = {"name": self._name, "labels": {names.MANAGED_BY: names.MANAGER}}
            body: Json = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta}
            body["data"] = {"record": outbox.record()}
            path = CONFIG_MAPS.path(self._namespace, self._name)
            try:
                await self._client.apply(path, body, "gangop")
            except (ApiError, asyncio.CancelledError):
                outbox.unsaved = True
                raise
