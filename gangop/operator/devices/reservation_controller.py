"""The loop that plans reservations, and has their writes carried out."""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import datetime

from gangop.backoff import Backoff
from gangop.kube.client import ApiError
from gangop.kube.workqueue import WorkQueue
from gangop.operator.cache.cache import Cache
from gangop.operator.queue.broker import Broker
from gangop.operator.reconcile.executor import Executor
from gangop.planning.model.actions import Write, subject

logger = logging.getLogger(__name__)

BACKOFF = Backoff(0.5, 30)


Subject = tuple[str, str, str]


class ReservationController:
    def __init__(
        self, cache: Cache, broker: Broker, executor: Executor, clock: Callable[[], datetime]
    ) -> None:
        self._cache, self._broker, self._executor, self._clock = cache, broker, executor, clock
        self._queue = WorkQueue[None]()
        self._refusals: dict[Subject, str] = {}
        self._retries: dict[Subject, tuple[int, float]] = {}
        self._under_way: dict[Subject, asyncio.Task[None]] = {}
        broker.wake = lambda: self._queue.add(None)

    async def run(self) -> None:
        await self._cache.synced()
        self._queue.add(None)
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._queue.get()
                started = time.process_time()
                try:
                    await self._pass(tasks)
                except ApiError as error:
                    logger.warning("Cannot look after the GPU reservations: %s", error)
                    self._queue.add_after(None, 1)
                except Exception:  # The sets that share no GPU must go on.
                    logger.exception("Cannot look after the GPU reservations")
                    self._queue.add_after(None, BACKOFF.longest_seconds)
                self._queue.done(None)
                await asyncio.sleep(min(2 * (time.process_time() - started), 1))

    async def _pass(self, tasks: asyncio.TaskGroup) -> None:
        planned = await self._broker.plan(self._refusals, self._clock())
        if missing := planned.missing:
            for key in missing:
                await self._cache.refresh(*key)
            planned = await self._broker.plan(self._refusals, self._clock())
            if planned.missing - missing:
                self._queue.add(None)
                return
        if self._broker.adopt(planned):
            self._queue.add(None)
        if requeue_at := planned.clock.requeue_at:
            self._queue.add_after(None, (requeue_at - self._clock()).total_seconds())
        due = {subject(write): write for write in planned.writes}
        self._refusals = {key: words for key, words in self._refusals.items() if key in due}
        self._retries = {key: retry for key, retry in self._retries.items() if key in due}
        for key, write in due.items():
            if (wait := self._retries.get(key, (0, 0.0))[1] - time.monotonic()) > 0:
                self._queue.add_after(None, wait)
            elif key not in self._under_way:
                self._under_way[key] = tasks.create_task(self._write(key, write))
        # One namespace's slow webhook must not hold up the others.
        if self._under_way:
            await asyncio.wait(self._under_way.values(), timeout=1)

    async def _write(self, key: Subject, write: Write) -> None:
        try:
            try:
                await self._executor.write(write)
            except ApiError as error:
                if error.transient:  # It may have happened, so the next pass must see the truth.
                    await self._cache.refresh(*key)
                raise
            self._refusals.pop(key, None)
            self._retries.pop(key, None)
        except ApiError as error:
            logger.warning("Cannot write the %s %s/%s for a GPU reservation: %s", *key, error)
            words = error.message.rstrip(". ")
            self._refusals[key] = f"The API server refused the {key[0]} {key[2]}: {words}."
            tries = self._retries.get(key, (0, 0.0))[0] + 1
            self._retries[key] = tries, time.monotonic() + BACKOFF.seconds(tries)
        finally:
            del self._under_way[key]
            self._queue.add(None)
