"""`gangop status`."""

import sys
from typing import TYPE_CHECKING

import click

from gangop.cli.arguments import any_sets
from gangop.cli.options import Target, all_namespaces_option, emit, operator_options, output_option

if TYPE_CHECKING:
    from gangop.kube.client import Client
    from gangop.reports.tree import SetRow


@click.command()
@any_sets
@click.option("-w", "--watch", is_flag=True, help="Print again after each change, until Ctrl-C.")
@all_namespaces_option
@output_option
@operator_options
def status(
    target: Target, names: list[str], watch: bool, all_namespaces: bool, output: str | None
) -> None:
    """Show sets, their gangs and their cliques as a tree."""
    from gangop.cli.reading import GANGS, Reader
    from gangop.kube.resources import PODS
    from gangop.reports import tree

    def show(rows: "list[SetRow]", namespace: str, again: bool) -> None:
        if watch and not output and sys.stdout.isatty():
            click.clear()
        elif again and output != "json":
            click.echo("---" if output else "")
        if output:
            emit({"items": [row.to_json() for row in rows]}, output)
        elif rows:
            from gangop.cli import screen

            click.echo("\n".join(screen.trees(rows, namespaces=all_namespaces)))
        else:
            where = "any namespace" if all_namespaces else f"the namespace {namespace}"
            click.echo(f"There are no PodCliqueSets in {where}.", err=True)

    async def job(client: "Client", namespace: str) -> None:
        reader, shown = Reader(client, "" if all_namespaces else namespace, target), None
        async for scenes in reader.follow(names, GANGS, PODS):
            if (rows := list(map(tree.of, scenes))) != shown:
                show(rows, namespace, again=shown is not None)
                shown = rows
            if not watch:
                return

    target.run(job)
