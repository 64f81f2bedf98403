"""Puts the operator's parts together, around a client and a clock."""

from collections.abc import Callable, Coroutine
from datetime import datetime
from functools import partial

from gangop.kube.client import Client
from gangop.operator.cache.cache import Cache
from gangop.operator.devices.foreign_claims import ForeignClaimController
from gangop.operator.devices.reservation_controller import ReservationController
from gangop.operator.process import driver_record
from gangop.operator.process.suspect_record import SuspectRecord
from gangop.operator.queue.admission_loop import AdmissionLoop
from gangop.operator.reconcile.abandoned_groups import AbandonedGroups
from gangop.operator.reconcile.executor import Executor
from gangop.operator.reconcile.reconciler import Reconciler
from gangop.operator.reconcile.refusals import Refusals
from gangop.planning.model.snapshot import Config

Job = Callable[[], Coroutine[None, None, None]]


class Manager:
    def __init__(
        self, client: Client, config: Config, clock: Callable[[], datetime], max_writes: int
    ) -> None:
        self.cache = cache = Cache(client, config)
        self._admission = admission = AdmissionLoop(cache, clock)
        refusals = Refusals()
        executor = Executor(client, cache, refusals, clock, max_writes)
        self.reconciler = Reconciler(cache, executor, refusals, admission, clock)
        self.suspects = admission.tracker.suspects
        self._record = SuspectRecord(client, config.own_namespace, self.suspects, clock)
        self.watches: list[Job] = [informer.run for informer in cache.informers.values()]
        self.writers: list[Job] = [
            self._reconcile,
            self._keep_record,
            ForeignClaimController(cache, executor).run,
            AbandonedGroups(cache, executor, clock).run,
            ReservationController(cache, admission.broker, executor, clock).run,
            partial(driver_record.keep, client, cache),
        ]

    async def _keep_record(self) -> None:
        await self.cache.synced()
        await self._record.keep()

    async def _reconcile(self) -> None:
        await self.cache.synced()
        await self._record.recalled()
        await self.reconciler.run()

    def depths(self) -> dict[str, int]:
        return {"sets": self.reconciler.depth, "admission": len(self._admission.queue.requests)}
