"""The variables of `gangop install --env`. It refuses those that would break the Deployment."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import click

from gangop.cli.run import run

# A healthy watch is silent for up to 75 s, and a dead one is replaced after 90 s.
SHORTEST_WATCH_TIMEOUT = timedelta(seconds=90)
_PERMISSIONS = "needs other permissions: use --watch-namespace or -n"
_ACCOUNT = "cannot be set, as the Deployment uses its service account"
_FIXED = {
    "GANGOP_WATCH_NAMESPACE": _PERMISSIONS,
    "GANGOP_LEASE_NAME": _PERMISSIONS,
    "GANGOP_LEASE_NAMESPACE": _PERMISSIONS,
    "GANGOP_KUBECONFIG": _ACCOUNT,
    "GANGOP_CONTEXT": _ACCOUNT,
    "GANGOP_HEALTH_ADDRESS": "cannot be set, as the Deployment's probes use the port 8080",
    "HOME": "cannot be set, as only /tmp can be written",
}


def parse(_context: object, _option: object, given: tuple[str, ...]) -> dict[str, str | None]:
    """As with `kubectl set env`, NAME- removes one. That gives None."""
    found: dict[str, str | None] = {}
    for each in given:
        if not (match := re.fullmatch(r"([A-Za-z_]\w*)(?:=(.*)|-)", each, re.DOTALL)):
            raise click.BadParameter(f"{each!r} is not NAME=VALUE, such as GANGOP_LOG_FORMAT=json.")
        found[match[1]] = match[2]
    return found


def objection(variables: Mapping[str, str], replicas: int) -> str | None:
    from gangop.telemetry import otlp

    options = {str(option.envvar): option for option in run.params}
    settings: dict[str, Any] = {}
    for name, text in variables.items():
        if name in _FIXED:
            return f"{name} {_FIXED[name]}."
        if name.startswith("GANGOP_") and name not in options:
            return f"{name} is not a setting. `gangop run --help` lists them."
        if text and (option := options.get(name)):
            try:
                value = text.split() if option.multiple else text
                settings[name] = option.process_value(click.Context(run), value)
            except click.BadParameter as error:
                return f"{name}: {error.message}"
    if settings.get("GANGOP_LEADER_ELECTION") is False and replicas > 1:
        return f"With GANGOP_LEADER_ELECTION off, all {replicas} replicas lead. Pass --replicas=1."
    if settings.get("GANGOP_WATCH_TIMEOUT", SHORTEST_WATCH_TIMEOUT) < SHORTEST_WATCH_TIMEOUT:
        return "A GANGOP_WATCH_TIMEOUT under 90s would have a healthy operator restarted."
    try:
        otlp.check(variables)
    except otlp.TracingError as error:
        return str(error)
    return None
