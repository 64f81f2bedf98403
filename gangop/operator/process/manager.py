"""Puts the operator's parts together, around a client and a clock."""

from collections.abc import Callable, Coroutine
from datetime import datetime

from gangop.kube.client import Client
from gangop.operator.cache.cache import Cache
from gangop.operator.devices.foreign_claims import ForeignClaimController
from gangop.operator.devices.reservation_controller import ReservationController
from gangop.operator.queue.admission_loop import AdmissionLoop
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
        self.watches: list[Job] = [informer.run for informer in cache.informers.values()]
        self.writers: list[Job] = [
            self.reconciler.run,
            ForeignClaimController(cache, executor).run,
            ReservationController(cache, admission.broker, executor, clock).run,
        ]

    def depths(self) -> dict[str, int]:
        return {"sets": self.reconciler.depth, "admission": len(self._admission.queue.requests)}
