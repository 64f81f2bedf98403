"""Hands finished spans to OpenTelemetry's exporters."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, Status, StatusCode, TraceFlags

from gangop.planning.model import trace_context
from gangop.telemetry import otlp
from gangop.telemetry.spans import Span


class GangTracer:
    def __init__(self, clock: Callable[[], datetime], exporter: SpanExporter | None = None) -> None:
        self._clock, self._resource = clock, otlp.resource()
        self._sampler = TracerProvider(shutdown_on_exit=False).sampler
        self._exporters = [exporter] if exporter else list(_exporters())

    @property
    def exports(self) -> bool:
        return bool(self._exporters)

    def close(self) -> None:
        for exporter in self._exporters:
            exporter.shutdown()

    def samples(self, trace: str) -> bool:
        result = self._sampler.should_sample(Context(), int(trace, 16), "gang")
        return result.decision is Decision.RECORD_AND_SAMPLE

    def export(self, spans: Sequence[Span]) -> bool:
        """It blocks, for as long as the exporter tries."""
        batch = list(map(self._readable, spans))
        return all(each.export(batch) is SpanExportResult.SUCCESS for each in self._exporters)

    def _readable(self, span: Span) -> ReadableSpan:
        return ReadableSpan(
            span.name,
            _context(span.trace, span.key),
            None if span.is_root else _context(span.trace),
            self._resource,
            span.attributes,
            links=[Link(_context(k), {"gangop.link": kind}) for k, kind in span.links.items()],
            status=Status(StatusCode.ERROR, span.error) if span.error else Status(),
            start_time=_nanoseconds(span.start),
            end_time=_nanoseconds(max(span.start, span.end or self._clock())),
            instrumentation_scope=InstrumentationScope("gangop"),
        )


def _context(trace: str, name: str = trace_context.ROOT_SPAN) -> SpanContext:
    span = trace_context.span_id(trace, name)
    return SpanContext(int(trace, 16), int(span, 16), False, TraceFlags(TraceFlags.SAMPLED))


def _nanoseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6) * 1000


def _exporters() -> Iterator[SpanExporter]:
    for each in otlp.destinations("TRACES"):
        yield ConsoleSpanExporter() if each == "console" else _otlp_exporter(each)


def _otlp_exporter(protocol: str) -> SpanExporter:
    # Imported late, as each costs memory that an operator without tracing should not pay.
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        return otlp.grpc_exporter(grpc.OTLPSpanExporter, "TRACES")
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return http.OTLPSpanExporter()
