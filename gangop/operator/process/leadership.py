"""Runs the operator as a standby, then as the leader, and as a standby again if it is ousted."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from gangop.kube.client import ApiError
from gangop.kube.lease import Lease
from gangop.operator.process.manager import Job, Manager

logger = logging.getLogger(__name__)


class Leadership:
    def __init__(
        self,
        lease: Lease | None,
        assemble: Callable[[], Manager],
        observers: Callable[[Manager], Sequence[Job]] = lambda manager: (),
    ) -> None:
        """`observers` gives jobs that only the leader runs."""
        self._lease, self._assemble, self._observers = lease, assemble, observers
        self.manager = assemble()
        self.is_leader = False

    async def run(self) -> None:
        # What is listed after the Lease has been taken lacks nothing that a leader wrote.
        # Only this first try may end the process, so that a wrong setting shows at once.
        first = self._lease is None or await self._lease.try_acquire()
        while True:
            async with asyncio.TaskGroup() as group:
                term = group.create_task(self._serve(first))
                # Each kind notices a restore in its own time. To act on some from before it and
                # some from after it would delete healthy pods, so all is read again first.
                for informer in self.manager.cache.informers.values():
                    informer.on_restore = term.cancel
            self.manager, self.is_leader, first = self._assemble(), False, False

    async def _serve(self, first: bool) -> None:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job()) for job in self.manager.watches]
            if self._lease and not first:
                logger.info("Standing by, as %s has the Lease", self._lease.holder or "nobody")
                await self.manager.cache.synced()
                await self._lease.acquire()
            tasks.append(group.create_task(self._lead(catch_up=not first)))
            await (self._lease.keep() if self._lease else asyncio.Future())
            for task in tasks:
                task.cancel()
        logger.warning("Lost the Lease")

    async def _lead(self, catch_up: bool) -> None:
        await self.manager.cache.synced()
        while catch_up:
            try:
                await self.manager.cache.catch_up()
                catch_up = False
            except ApiError as error:
                logger.warning("Cannot catch up with the last leader's writes: %s", error)
                await asyncio.sleep(1)
        self.is_leader = True
        async with asyncio.TaskGroup() as group:
            for job in (*self._observers(self.manager), *self.manager.writers):
                group.create_task(job())
