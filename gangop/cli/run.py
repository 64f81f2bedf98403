"""`gangop run`."""

import re
from collections.abc import Callable
from typing import Any

import click

from gangop.cli.options import Decorator, duration

_LEVELS = ["debug", "info", "warning", "error"]
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DNS_NAME = rf"{_LABEL}(\.{_LABEL})*"
_KEY = rf"({_DNS_NAME}/)?[A-Za-z0-9]([\w.-]{{0,61}}[A-Za-z0-9])?"


def _setting(flag: str, help: str, **details: Any) -> Decorator:
    variable = "GANGOP_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, help=help, **details)


def _duration(flag: str, default: str, help: str) -> Decorator:
    return _setting(flag, help, default=default, metavar="DURATION", callback=duration)


def _choice(flag: str, choices: list[str], default: str, help: str) -> Decorator:
    return _setting(flag, help, default=default, type=click.Choice(choices))


def _matching(pattern: str, remedy: str) -> Callable[[object, object, str | None], str | None]:
    def check(_context: object, _option: object, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(pattern, value):
            raise click.BadParameter(f"{value!r} is not {remedy}.")
        return value

    return check


def _annotations(_context: object, _option: object, given: tuple[str, ...]) -> object:
    for each in given:
        if not re.fullmatch(f"{_KEY}=.*", each):
            raise click.BadParameter(f"{each!r} is not KEY=VALUE, such as example.com/queue=gpu.")
    return tuple(each.partition("=")[::2] for each in given)


def namespaces(_context: object, _option: object, given: tuple[str, ...]) -> tuple[str, ...]:
    # An unset shell variable must not come to mean all namespaces.
    if not all(each.strip(",") for each in given):
        raise click.BadParameter("It is empty. Name a namespace.")
    found = tuple(dict.fromkeys(name for each in given for name in each.split(",") if name))
    for name in found:
        if len(name) > 63 or not re.fullmatch(_LABEL, name):
            raise click.BadParameter(f"{name!r} is not the name of a namespace.")
    return found


def _address(_context: object, _option: object, value: str | None) -> str | None:
    found = re.fullmatch(r"(?:[\w-]{1,63}(?:\.[\w-]{1,63})*|\[[\da-f:]+\])?:(\d{1,5})", value or "")
    if value is not None and not (found and 0 < int(found[1]) < 65536):
        raise click.BadParameter(f"{value!r} is not a host and a port, such as 127.0.0.1:8080.")
    return value


def _advice(status: int, message: str) -> str:
    if status == 404 and message.startswith("namespaces "):
        return "The Lease is kept there: create it, or pass another --lease-namespace."
    if status == 403 and "leases" in message:
        return (
            "`gangop install` allows only the Lease gangop, in its own namespace. "
            "Check --lease-namespace and --lease-name."
        )
    if status == 403:
        return "`gangop install` has the permissions that it needs."
    return "Check it with `kubectl version`."


@click.command()
@_setting("--kubeconfig", help="Defaults to KUBECONFIG, ~/.kube/config, or the in-cluster account.")
@_setting("--context", help="Defaults to the kubeconfig's current context.")
@_setting(
    "--watch-namespace",
    multiple=True,
    callback=namespaces,
    help="Act only in this namespace. It can be repeated. Defaults to all.",
)
@_setting("--leader-election", type=bool, default=True, help="Whether to wait for the Lease.")
@_setting(
    "--lease-namespace",
    callback=_matching(_LABEL, "the name of a namespace"),
    help="Defaults to the operator's own. Outside a cluster, to where gangop is installed, "
    "or else gangop-system if that exists, or else default.",
)
@_setting(
    "--lease-name",
    default="gangop",
    callback=_matching(_DNS_NAME, "the name of an object"),
    help="Of the operators that share it, one leads.",
)
@_setting(
    "--lease-seconds",
    type=click.IntRange(3, 3600),
    default=15,
    help="How long a standby waits for a silent leader.",
)
@_duration(
    "--watch-timeout",
    "3m",
    "How long a watch may be silent before /healthz fails. A healthy one is renewed every 75s.",
)
@_choice(
    "--compute-domain-mode",
    ["Auto", "Blocking", "NonBlocking"],
    "Auto",
    "Whether NVIDIA's driver holds every pod until a ComputeDomain has numNodes nodes. "
    "Auto reads that from the driver. A set's spec.computeDomainMode overrides it.",
)
@_setting(
    "--cluster-domain",
    default="cluster.local",
    callback=_matching(_DNS_NAME, "a DNS name, such as cluster.local"),
    help="The cluster's DNS suffix, for the addresses in each pod's environment.",
)
@_setting(
    "--coscheduling-scheduler-name",
    default="scheduler-plugins-scheduler",
    help="The schedulerName under which the coscheduling plugin runs.",
)
@_setting(
    "--barrier-image",
    default="busybox:1.37",
    callback=_matching(r"\S+", "an image, such as busybox:1.37"),
    help="The image of the init container that holds a pod's start. It needs sh, cat and sleep.",
)
@_setting(
    "--reschedule-conditions",
    default="FabricDeviceReschedule",
    help="Binding failure conditions that mean that a device was attached, separated by commas.",
)
@_setting(
    "--holder-scheduler-name",
    default="default-scheduler",
    callback=_matching(_DNS_NAME, "a scheduler's name, such as slurm-bridge-scheduler"),
    help="The scheduler that places the pods that hold shared GPUs.",
)
@_setting(
    "--holder-resource",
    callback=_matching(rf"{_DNS_NAME}/[\w.-]*", "an extended resource, such as example.com/gpu"),
    help="A DRA extended resource for holders to ask for, in place of a claim. "
    "After a final slash, the share's DeviceClass is added.",
)
@_setting(
    "--holder-annotation",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_annotations,
    help="An annotation for holders, such as a Slurm partition. It can be repeated.",
)
@_setting(
    "--holder-taint",
    default="slinky.slurm.net/managed-node",
    callback=_matching(f"({_KEY})?", "the key of a taint"),
    help="With another scheduler for holders, a taint that they and their fractions tolerate.",
)
@_duration("--holder-timeout", "5m", "How long a holder may be Pending before it counts as queued.")
@_setting(
    "--direct-launch",
    type=bool,
    default=True,
    help="Whether a base gang that fits at first sight gets its pods with no gate.",
)
@_setting(
    "--node-requests",
    type=bool,
    default=True,
    help="Whether a gang that does not fit asks a node autoscaler for nodes.",
)
@_duration("--node-request-timeout", "30m", "How long a gang waits for the nodes of one request.")
@_setting(
    "--max-concurrent-writes",
    type=click.IntRange(min=1),
    default=64,
    help="The most writes to have under way at once.",
)
@_setting(
    "--health-address",
    callback=_address,
    help="Where to serve /healthz, /readyz and /metrics. "
    "Defaults to 0.0.0.0:8080 in a cluster, and to none outside.",
)
@_choice("--log-level", _LEVELS, "info", "The least severe messages to log.")
@_choice("--log-format", ["text", "json"], "text", "In JSON, a gang's lines have its trace id.")
def run(log_level: str, log_format: str, **values: Any) -> None:
    """Run the operator."""
    import asyncio

    from gangop.kube.client import ApiError
    from gangop.kube.credentials import CredentialsError, in_cluster
    from gangop.operator.process import main
    from gangop.operator.process.settings import Settings
    from gangop.telemetry import logs
    from gangop.telemetry.otlp import TracingError
    from gangop.terminal import clean

    logs.configure(log_level, log_format)
    is_slurm = values["holder_scheduler_name"] == "slurm-bridge-scheduler"
    if is_slurm and not values["holder_resource"]:
        # slurm-bridge refuses a pod that has a claim, so holders ask for an extended resource.
        values["holder_resource"] = "deviceclass.resource.kubernetes.io/"
    if in_cluster():
        values["health_address"] = values["health_address"] or "0.0.0.0:8080"
    try:
        asyncio.run(main.run(Settings(**values)))
    except (CredentialsError, TracingError, OSError) as error:
        raise click.ClickException(str(error)) from error
    except ApiError as error:
        advice = _advice(error.status, error.message)
        raise click.ClickException(
            f"Cannot use the cluster: {clean(str(error))}. {advice}"
        ) from error
