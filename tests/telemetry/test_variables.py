"""The OTEL_* variables, as the operator reads them at its start."""

import contextlib
import os
import socket
from types import SimpleNamespace
from unittest import mock

import pytest
from opentelemetry.sdk import environment_variables
from opentelemetry.sdk.metrics import export

from gangop.operator.process.observers import Observers
from gangop.telemetry import otlp

STANDARD = [name for name in vars(environment_variables) if name.startswith("OTEL_")]
# These name a place or a file, where the others have a set of values.
FREE = "ENDPOINT", "CERTIFICATE", "KEY", "PROVIDER"


@pytest.fixture
def start(monkeypatch):
    """Nothing is pushed, and the endpoint is a port that the test holds."""
    monkeypatch.setattr(export.PeriodicExportingMetricReader, "_receive_metrics", mock.Mock())

    @contextlib.contextmanager
    def started(**variables):
        others = {name: text for name, text in os.environ.items() if not name.startswith("OTEL_")}
        with mock.patch.dict(os.environ, others | endpoint | variables, clear=True):
            observers = Observers(SimpleNamespace(), "ns", "record", lambda: None)
            with contextlib.closing(observers):
                yield observers

    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{held.getsockname()[1]}"}
        yield started


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("value", ["unknown", "-1", "0", "", "None", "Deflate"])
def test_no_value_keeps_the_operator_from_starting(start, protocol, value):
    variables = {name: value for name in STANDARD if not name.endswith(FREE)}
    protocols = {
        f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL": protocol for signal in ("TRACES", "METRICS")
    }
    with start(**variables | protocols) as observers:
        assert observers.tracer.exports
        assert b"gangop_leader" in observers.metrics.exposition()


@pytest.mark.parametrize(
    ("name", "value", "destinations", "warnings"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", ["http/protobuf"], 1),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "GRPC", ["grpc"], 0),
        ("OTEL_TRACES_EXPORTER", "zipkin", ["http/protobuf"], 1),
        ("OTEL_TRACES_EXPORTER", "zipkin, Console", ["console"], 1),
        ("OTEL_TRACES_EXPORTER", "NONE", [], 0),
        ("OTEL_BSP_SCHEDULE_DELAY", "²", ["http/protobuf"], 1),
    ],
)
def test_case_is_free_and_the_unknown_is_named(start, caplog, name, value, destinations, warnings):
    with start(**{name: value}):
        assert list(otlp.destinations("TRACES")) == destinations
        assert otlp.span_delay_seconds() == 5
    assert sum(name in each for each in caplog.messages) == warnings


def test_a_disabled_sdk_pushes_nothing_and_keeps_the_scraped_metrics(start):
    with start(OTEL_SDK_DISABLED="True") as observers:
        assert not observers.tracer.exports
        assert not list(otlp.destinations("METRICS"))
        assert b"gangop_leader" in observers.metrics.exposition()
