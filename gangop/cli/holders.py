"""`gangop release-holders`."""

from typing import TYPE_CHECKING

import click

from gangop.cli.options import Target, context_option, kubeconfig_option
from gangop.cli.run import namespaces

if TYPE_CHECKING:
    from gangop.kube.client import Client


@click.command()
@kubeconfig_option
@context_option
@click.option(
    "-n",
    "--namespace",
    multiple=True,
    callback=namespaces,
    help="Only in this namespace. It can be repeated. Defaults to all.",
)
def release_holders(
    kubeconfig: str | None, context: str | None, namespace: tuple[str, ...]
) -> None:
    """Take gangop's finalizer off the holders, once no operator is left."""
    from gangop.operator.reconcile.finalizers import drop_all

    async def job(client: "Client", _: str) -> int:
        return sum([await drop_all(client, each) for each in namespace or ("",)])

    click.echo(f"Took the finalizer off {Target(kubeconfig, context).run(job)} holders.")
