"""`gangop sandbox`."""

import contextlib
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from gangop.sandbox.lifecycle import Options

_directory = click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the sandbox keeps its state. Defaults to ~/.cache/gangop/sandbox.",
)
_driver = click.option(
    "--driver",
    type=click.Choice(["blocking", "default", "none"]),
    default="blocking",
    help="The mode of the simulated ComputeDomain driver.",
)
_start_seconds = click.option(
    "--start-seconds",
    type=click.FloatRange(min=0),
    default=0.5,
    help="How long a simulated pod takes to become ready.",
)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    from gangop.kube.client import ApiError
    from gangop.kube.credentials import CredentialsError
    from gangop.sandbox.processes import SandboxError

    try:
        yield
    except (SandboxError, ApiError, CredentialsError, OSError) as error:
        raise click.ClickException(str(error)) from error


def prepare(**choices: Any) -> "Options":
    """Fetches the binaries, and gives the options for a sandbox that has gangop's API."""
    from importlib.util import find_spec

    from gangop.api import crds
    from gangop.sandbox import binaries, lifecycle

    if not (find_spec("rattler") and find_spec("cryptography")):
        remedy = "In a clone of gangop, run: pip install '.[sandbox]'"
        raise click.ClickException(f"The sandbox needs an extra. {remedy}")
    definitions = [crds.definition(kind) for kind in crds.KINDS]
    return lifecycle.Options(binaries=str(binaries.fetch()), definitions=definitions, **choices)


def _or_default(directory: Path | None) -> Path:
    from gangop.sandbox.binaries import cache_directory

    return directory or cache_directory() / "sandbox"


@click.group()
def sandbox() -> None:
    """A real control plane on loopback, with simulated GPU nodes."""


@sandbox.command()
@_directory
@click.option("--racks", type=click.IntRange(0, 1000), default=1, help="NVLink domains.")
@click.option("--nodes-per-rack", type=click.IntRange(1, 1000), default=18, help="Nodes in each.")
@click.option("--gpus-per-node", type=click.IntRange(0, 1000), default=4, help="nvidia.com/gpu.")
@click.option(
    "--rdma",
    type=click.Choice(["plain", "conditions", "gang"]),
    help="Publish the GPUs through DRA too, each with a NIC: one with no binding conditions, one "
    "with its driver's, or one that lists gangop's as well.",
)
@click.option(
    "--fabric",
    type=click.Choice(["reschedule", "autoscaler", "vendor"]),
    help="Give each rack a pool of 16 composable GPUs, of this design.",
)
@click.option("--slurm", is_flag=True, help="Put the nodes under a simulated slurm-bridge.")
@click.option(
    "--feature-gates",
    default="DRADeviceBindingConditions=true,DRAExtendedResource=true",
    help="Of the API server and the scheduler.",
)
@_driver
@_start_seconds
def up(directory: Path | None, **choices: Any) -> None:
    """Start a sandbox in the background, and print the shell commands to use it."""
    from gangop.sandbox import lifecycle

    with plain_errors():
        layout = lifecycle.up(_or_default(directory), prepare(**choices))
    click.echo("The sandbox is up, with gangop's CRDs. `gangop run` starts the operator.", err=True)
    click.echo(f"export KUBECONFIG={shlex.quote(str(layout.kubeconfig))}")
    click.echo(f'export PATH={shlex.quote(str(layout.bin))}:"$PATH"')


@sandbox.command()
@_directory
def down(directory: Path | None) -> None:
    """Stop a sandbox and delete its state."""
    from gangop.sandbox import lifecycle

    with plain_errors():
        was_up = lifecycle.down(_or_default(directory))
    click.echo("The sandbox is down." if was_up else "No sandbox was up.", err=True)


@sandbox.command()
@click.option(
    "--kubeconfig",
    required=True,
    type=click.Path(exists=True, dir_okay=False),
    help="A cluster for tests.",
)
@_driver
@_start_seconds
def simulate(kubeconfig: str, driver: str, start_seconds: float) -> None:
    """Run only the simulated kubelets and driver, against a cluster that is already up."""
    import asyncio

    from gangop.kube.client import Client
    from gangop.kube.credentials import Credentials
    from gangop.sandbox import simulators

    async def serve() -> None:
        async with Client(Credentials(kubeconfig)) as client:
            if driver != "none":
                await simulators.install_driver(client, driver)
            await simulators.simulate(client, driver, start_seconds)

    with plain_errors():
        asyncio.run(serve())
