"""What traces and metrics have in common: the standard variables, and the resource."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import TypeVar

from opentelemetry.sdk.resources import OTELResourceDetector, Resource

logger = logging.getLogger(__name__)

T = TypeVar("T")

_OTLP = "OTEL_EXPORTER_OTLP_(TRACES_|METRICS_)?"
_EXPORTERS = "otlp, console or none"
# The variables whose bad values would raise: a name, its values in lower case, and the advice.
_RULES = (
    ("OTEL_TRACES_EXPORTER", "otlp|console|none", _EXPORTERS),
    ("OTEL_METRICS_EXPORTER", "otlp|console|none|prometheus", _EXPORTERS),
    (_OTLP + "PROTOCOL", "http/protobuf|grpc", "http/protobuf or grpc"),
    (_OTLP + "COMPRESSION", "gzip|deflate|none", "gzip, deflate or none"),
    (_OTLP + "TIMEOUT", r"[0-9]{1,10}(\.[0-9]+)?", "a number of seconds"),
    ("OTEL_BSP_SCHEDULE_DELAY", "[0-9]{1,10}", "a number of milliseconds"),
    (
        "OTEL_METRIC_EXPORT_(INTERVAL|TIMEOUT)",
        "(?!0+$)[0-9]{1,10}",
        "a number of milliseconds, from 1",
    ),
    (r"OTEL_\w*ATTRIBUTE_\w+_LIMIT|OTEL_SPAN_(EVENT|LINK)_COUNT_LIMIT", "[0-9]{1,10}", "a number"),
    (
        "OTEL_METRICS_EXEMPLAR_FILTER",
        "trace_based|always_on|always_off",
        "trace_based, always_on or always_off",
    ),
    ("OTEL_SDK_DISABLED", "true|false", "true or false"),
)


class TracingError(Exception):
    """The OTEL_* variables ask for something that gangop cannot do."""


def resource() -> Resource:
    return Resource.create({"service.name": "gangop"}).merge(OTELResourceDetector().detect())


def span_delay_seconds() -> float:
    return int(os.environ.get("OTEL_BSP_SCHEDULE_DELAY", 5000)) / 1000


def metric_interval_milliseconds() -> int:
    return int(os.environ.get("OTEL_METRIC_EXPORT_INTERVAL", 60_000))


def _mend(variables: MutableMapping[str, str]) -> list[str]:
    """Leaves only what can be used, in lower case. Returns what is wrong with the rest."""
    problems = []
    for names, values, advice in _RULES:
        for name in [each for each in variables if re.fullmatch(names, each)]:
            text = variables.pop(name).lower()
            given = map(str.strip, text.split(",") if name.endswith("_EXPORTER") else [text])
            usable = []
            for value in filter(None, given):
                if re.fullmatch(values, value):
                    usable.append(value)
                else:
                    problems.append(f"{name} is {value}: use {advice}.")
            if usable:
                variables[name] = ",".join(usable)
    return problems


def ignore_unusable() -> None:
    """OpenTelemetry's rule is to warn and go on. The SDK would raise, on reading os.environ."""
    for problem in _mend(os.environ):
        logger.warning("%s It is ignored.", problem)


def check(variables: Mapping[str, str]) -> None:
    """For an install, where the user is there to mend a value."""
    if problems := _mend(dict(variables)):
        raise TracingError(problems[0])


def _variable(signal: str, name: str, variables: Mapping[str, str]) -> str | None:
    """The one that is in force."""
    both = f"OTEL_EXPORTER_OTLP_{signal}_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return next(filter(variables.get, both), None)


def destinations(signal: str, variables: Mapping[str, str] = os.environ) -> Iterator[str]:
    """Each is `console`, or an OTLP protocol. The signal is TRACES or METRICS."""
    if variables.get("OTEL_SDK_DISABLED") == "true":
        return
    for name in variables.get(f"OTEL_{signal}_EXPORTER", "otlp").split(","):
        if name == "console":
            yield name
        # With no endpoint, the SDK would default to localhost.
        elif name == "otlp" and _variable(signal, "ENDPOINT", variables):
            protocol = _variable(signal, "PROTOCOL", variables)
            yield variables[protocol] if protocol else "http/protobuf"


@contextlib.contextmanager
def hidden(*names: str) -> Iterator[None]:
    """Keeps variables from the SDK, where it has no argument that overrides them."""
    saved = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(saved)


def grpc_exporter(kind: Callable[..., T], signal: str) -> T:
    """Left to read the variable, it would raise on anything but gzip, even on `none`."""
    from grpc import Compression

    name = _variable(signal, "COMPRESSION", os.environ)
    known = {"gzip": Compression.Gzip, "deflate": Compression.Deflate}
    compression = known.get(os.environ[name] if name else "", Compression.NoCompression)
    with hidden("OTEL_EXPORTER_OTLP_COMPRESSION"):
        return kind(compression=compression)
