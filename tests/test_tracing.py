import os

import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from gangop.telemetry import tracing
from gangop.telemetry.tracing import GangTracer, TracingError
from tests.manifests import clique, clique_set, environment
from tests.rig import Rig


@pytest.fixture(autouse=True)
def no_otel_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


def traced(scenario):
    exporter = InMemorySpanExporter()
    tracer = GangTracer(lambda: rig.now, exporter)
    rig = Rig(samples=tracer.samples)
    rig.cache.gangs.on_change(tracer.on_change)
    rig.put(clique_set("s", clique("a")))
    rig.settle()
    pod = rig.pod("s-0-a-0")
    scenario(rig)
    tracer.close()
    return environment(pod)["TRACEPARENT"], exporter.get_finished_spans()


def test_each_phase_is_one_span_under_the_root_that_pods_point_to():
    def scenario(rig):
        rig.advance(3)
        rig.schedule()
        rig.advance(40)
        rig.run()
        rig.set_pod(rig.pod("s-0-a-0"), phase="Failed")
        rig.run()

    traceparent, spans = traced(scenario)
    assert [(span.name, (span.end_time - span.start_time) / 1e9) for span in spans] == [
        ("gang.create_pods", 0),
        ("gang.wait_for_release", 0),
        ("gang.schedule", 3),
        ("gang.start", 40),
        ("gang", 43),
    ]
    root = spans[-1].context
    assert traceparent == f"00-{root.trace_id:032x}-{root.span_id:016x}-01"
    assert {span.parent.span_id for span in spans[:-1]} == {root.span_id}


def test_a_gang_that_is_deleted_early_still_gets_its_root():
    _, spans = traced(lambda rig: rig.remove("PodGang", "s-0"))
    assert spans[-1].name == "gang"
    assert spans[-1].status.description == "deleted before it ran (WaitingForScheduler)"


def test_the_sampler_decides_for_the_pods_too(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    traceparent, spans = traced(Rig.run)
    assert (traceparent[-2:], spans) == ("00", ())


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, []),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, []),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "unused", "OTEL_TRACES_EXPORTER": "none"}, []),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "unused"}, ["http/protobuf"]),
        (
            {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "unused", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"},
            ["grpc"],
        ),
    ],
)
def test_there_is_an_exporter_only_with_an_endpoint(monkeypatch, variables, expected):
    monkeypatch.setattr(tracing, "_otlp_exporter", lambda protocol: protocol)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert list(tracing._exporters()) == expected


def test_an_unknown_exporter_is_refused(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "zipkin")
    with pytest.raises(TracingError, match="use otlp, console or none"):
        GangTracer(lambda: None)
