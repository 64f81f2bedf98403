"""Connects the leader's cache to traces and metrics."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import datetime
from fractions import Fraction
from functools import partial

from gangop.kube.client import Client
from gangop.operator.cache.cache import Cache
from gangop.operator.process.manager import Job, Manager
from gangop.operator.process.span_sender import SpanSender
from gangop.placement.devices import TWINS
from gangop.placement.needs import MILLI
from gangop.planning.model.records import Pod
from gangop.telemetry import otlp
from gangop.telemetry.metrics import Metrics
from gangop.telemetry.tracing import GangTracer


class Observers:
    def __init__(
        self, client: Client, namespace: str, record_name: str, clock: Callable[[], datetime]
    ) -> None:
        otlp.ignore_unusable()
        try:
            self.tracer, self.metrics = GangTracer(clock), Metrics()
        except Exception as error:  # The SDK has no one type for a file that it cannot use.
            raise otlp.TracingError(f"Check the OTEL_* variables: {error}") from error
        client.on_write = self.metrics.count_write
        self._new_sender = partial(SpanSender, client, namespace, record_name, self.tracer, clock)
        self._sender: SpanSender | None = None

    def jobs(self, manager: Manager) -> Sequence[Job]:
        self._sender = self._new_sender(manager.cache) if self.tracer.exports else None
        return [partial(self._measure, manager), *([self._sender.run] if self._sender else [])]

    async def _measure(self, manager: Manager) -> None:
        cache, metrics = manager.cache, self.metrics
        with metrics.leading(manager.depths, lambda: len(manager.suspects.suspects)):
            cache.gangs.on_change(metrics.on_gang)
            cache.pods.on_change(partial(metrics.on_pod, partial(_gpus, cache)))
            for gang in cache.gangs:
                metrics.on_gang(None, gang)
            for pod in cache.pods:
                metrics.on_pod(partial(_gpus, cache), None, pod)
            await asyncio.Future()

    async def flush(self) -> None:
        if self._sender:
            await self._sender.flush()

    def close(self) -> None:
        self.tracer.close()
        self.metrics.close()


def _gpus(cache: Cache, pod: Pod) -> float:
    """How many GPUs the pod holds. A DRA device counts if its class has `gpu` in its name."""
    count = sum(n for name, n in pod.occupant.requests.resources if name in TWINS) / MILLI
    for name in pod.claim_templates:
        template = cache.claim_templates.get(pod.namespace, name)
        needs = template.devices if template else ()
        count += sum(need.number for need in needs if "gpu" in need.device_class)
    held = pod.tenancy and cache.reservations.get(pod.namespace, pod.tenancy.reservation_name)
    shares = (held.spec.shares if held else None) or ()
    return count + sum(float(Fraction(each.fraction)) for each in shares if each.pod == pod.uid)
