"""The operator's metrics. No label names a namespace, a set or a node, so their number is fixed."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import CallbackOptions, Histogram, Observation
from opentelemetry.sdk.metrics import MeterProvider, export
from prometheus_client import generate_latest

from gangop.api import names
from gangop.api.podgang import Phase
from gangop.api.status import Reason
from gangop.planning.model.records import Pod, StoredGang
from gangop.telemetry import otlp

_BUCKETS = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600)
_REASONS = frozenset(reason.value for reason in Reason)
_Key = tuple[str, str]


class Metrics:
    def __init__(self) -> None:
        readers: list[export.MetricReader] = [PrometheusMetricReader()]
        for destination in otlp.destinations("METRICS"):
            interval = otlp.metric_interval_milliseconds()
            readers.append(export.PeriodicExportingMetricReader(_exporter(destination), interval))
        # The variable is to stop only what is pushed, as alerts rely on /metrics.
        with otlp.hidden("OTEL_SDK_DISABLED"):
            self._provider = MeterProvider(readers, otlp.resource(), shutdown_on_exit=False)
        meter = self._provider.get_meter("gangop")
        self._reset()
        self._idle_seconds, self._counted_at = 0.0, time.monotonic()
        gauge, counter = meter.create_observable_gauge, meter.create_observable_counter
        gauge("gangop.gangs", [self._gangs], "", "Gangs, by phase and reason")
        gauge("gangop.queue.depth", [self._queues], "", "Sets to plan, and admission requests")
        gauge("gangop.suspect_nodes", [self._suspects], "", "Nodes that all gangs take last")
        gauge("gangop.leader", [self._leader], "", "1 on the leader")
        counter("gangop.idle_gpu", [self._idle], "s", "GPU time held by gangs that are not running")

        def time_to(word: str, state: str) -> Histogram:
            name = f"gangop.gang.time_to_{word}"
            description = f"From the start of an attempt until its minimum is {state}"
            return meter.create_histogram(
                name, "s", description, explicit_bucket_boundaries_advisory=_BUCKETS
            )

        self._durations = {
            "scheduled": time_to("schedule", "bound"),
            "running": time_to("ready", "ready"),
        }
        self._restarts = meter.create_counter("gangop.gang.restarts", "", "Restarts, by reason")
        # Counted here, as an instrument's `add` would take a tenth of the time of a write.
        self._writes = Counter[tuple[str, str, int]]()
        counter("gangop.api.writes", [self._written], "", "Writes to the API server")
        for reason in _RESTARTS:  # Prometheus sees no increase in a series that starts at 1.
            self._restarts.add(0, {"reason": reason.value})

    def _reset(self) -> None:
        self._depths: Callable[[], Mapping[str, int]] | None = None
        self._count_suspects: Callable[[], int] | None = None
        self._states = Counter[_Key]({(phase.value, ""): 0 for phase in Phase})
        self._held: dict[_Key, dict[str, float]] = {}
        self._waiting: set[_Key] = set()
        self._idle_gpus = 0.0

    @contextlib.contextmanager
    def leading(
        self, depths: Callable[[], Mapping[str, int]], suspects: Callable[[], int]
    ) -> Iterator[None]:
        """A standby reports no gangs, so that a sum over replicas is right."""
        self._depths, self._count_suspects = depths, suspects
        try:
            yield
        finally:
            self._change_idle(0)
            self._reset()

    def exposition(self) -> bytes:
        return generate_latest()

    def close(self) -> None:
        """A collector that is down must not hold up the exit."""
        thread = threading.Thread(target=self._provider.shutdown, daemon=True)
        thread.start()
        thread.join(2)

    def count_write(self, method: str, resource: str, status: int) -> None:
        self._writes[method, resource, status] += 1

    def on_gang(self, old: StoredGang | None, new: StoredGang | None) -> None:
        for gang, step in (old, -1), (new, 1):
            if gang:
                phase, reason = _state(gang)
                self._states[phase, reason] += step
                if phase != Phase.RUNNING:
                    key = gang.namespace, gang.name
                    (self._waiting.add if step > 0 else self._waiting.discard)(key)
                    self._change_idle(step * sum(self._held.get(key, {}).values()))
        if old and new and old.uid == new.uid:
            before, after = (gang.milestones_of(new.spec.attempt) for gang in (old, new))
            for milestone, histogram in self._durations.items():
                if (end := getattr(after, milestone)) and not getattr(before, milestone):
                    histogram.record((end - new.spec.attempt_started_at).total_seconds())
            if cause := _restart(old, new):
                self._restarts.add(1, {"reason": cause if cause in _REASONS else "Other"})

    def on_pod(self, gpus: Callable[[Pod], float], old: Pod | None, new: Pod | None) -> None:
        for pod in filter(None, (old, new)):
            if pod.slot and pod.node:
                key = pod.namespace, pod.occupant.labels.get(names.GANG, "")
                held = self._held.setdefault(key, {})
                change = -held.pop(pod.uid, 0.0)
                if pod is new and not pod.finished and (count := gpus(pod)):
                    held[pod.uid], change = count, change + count
                if not held:
                    del self._held[key]
                if change and key in self._waiting:
                    self._change_idle(change)

    def _idle_total(self) -> float:
        return self._idle_seconds + self._idle_gpus * (time.monotonic() - self._counted_at)

    def _change_idle(self, change: float) -> None:
        self._idle_seconds, self._counted_at = self._idle_total(), time.monotonic()
        self._idle_gpus = max(round(self._idle_gpus + change, 9), 0.0)

    def _leader(self, _: CallbackOptions) -> Iterator[Observation]:
        yield Observation(int(self._depths is not None))

    def _suspects(self, _: CallbackOptions) -> Iterator[Observation]:
        if count := self._count_suspects:
            yield Observation(count())

    def _idle(self, _: CallbackOptions) -> Iterator[Observation]:
        yield Observation(self._idle_total())

    def _gangs(self, _: CallbackOptions) -> Iterator[Observation]:
        for (phase, reason), count in dict(self._states).items() if self._depths else ():
            yield Observation(count, {"phase": phase, "reason": reason or "None"})

    def _written(self, _: CallbackOptions) -> Iterator[Observation]:
        for (method, resource, status), count in dict(self._writes).items():
            yield Observation(count, {"method": method, "resource": resource, "code": str(status)})

    def _queues(self, _: CallbackOptions) -> Iterator[Observation]:
        for name, depth in self._depths().items() if self._depths else ():
            yield Observation(depth, {"queue": name})


_RESTARTS = (
    Reason.MIN_AVAILABLE_BREACHED,
    Reason.STARTUP_TIMEOUT,
    Reason.MEMBER_LOST,
    Reason.DEVICE_BINDING_FAILED,
    Reason.PREFLIGHT_FAILED,
    Reason.SCHEDULING_TIMEOUT,
    Reason.PREEMPTED,
)


def _state(gang: StoredGang) -> _Key:
    status = gang.status
    reason = status.reason if status and status.reason in _REASONS else None
    return (status.phase if status else Phase.PENDING).value, reason or ""


def _restart(old: StoredGang, new: StoredGang) -> str | None:
    """Rollouts and resumptions are not counted."""
    failure, before = new.spec.last_failure, old.spec.last_failure
    if failure and not (before and (before.at, before.message) == (failure.at, failure.message)):
        return None if new.spec.halt or failure.action == "Replace" else failure.reason
    setback = new.spec.setback if new.spec.setback != old.spec.setback else None
    return setback.reason if setback and new.spec.attempt > old.spec.attempt else None


def _exporter(destination: str) -> export.MetricExporter:
    if destination == "console":
        return export.ConsoleMetricExporter()
    if destination == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc

        return otlp.grpc_exporter(grpc.OTLPMetricExporter, "METRICS")
    from opentelemetry.exporter.otlp.proto.http import metric_exporter as http

    return http.OTLPMetricExporter()
