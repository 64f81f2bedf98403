"""`gangop status`."""

from typing import TYPE_CHECKING

import click

from gangop.cli.arguments import any_sets
from gangop.cli.options import Target, all_namespaces_option, emit, operator_options, output_option
from gangop.cli.watching import begin_report, watch_option

if TYPE_CHECKING:
    from gangop.kube.client import Client
    from gangop.planning.scheduling.suspect_nodes import Suspect
    from gangop.reports.tree import SetRow


@click.command()
@any_sets
@watch_option
@all_namespaces_option
@output_option
@operator_options
def status(
    target: Target, names: list[str], watch: bool, all_namespaces: bool, output: str | None
) -> None:
    """Show sets, their gangs and their cliques as a tree, and the nodes that are suspect."""
    from gangop.cli.reading import GANGS, Reader
    from gangop.kube.resources import PODS
    from gangop.reports import tree

    def show(rows: "list[SetRow]", suspects: "list[Suspect]", namespace: str, again: bool) -> None:
        begin_report(watch, output, again=again)
        if output:
            nodes = [{"name": s.node, "until": f"{s.until:%Y-%m-%dT%H:%M:%SZ}"} for s in suspects]
            more = {"suspectNodes": nodes} if nodes else {}
            emit({"items": [row.to_json() for row in rows]} | more, output)
            return
        from gangop.cli import screen

        if rows:
            click.echo("\n".join(screen.trees(rows, namespaces=all_namespaces)))
        else:
            where = "any namespace" if all_namespaces else f"the namespace {namespace}"
            click.echo(f"There are no PodCliqueSets in {where}.", err=True)
        for line in screen.suspects(suspects):
            click.echo(line)

    async def job(client: "Client", namespace: str) -> None:
        reader, shown = Reader(client, "" if all_namespaces else namespace, target), None
        async for scenes in reader.follow(names, GANGS, PODS):
            if (found := (list(map(tree.of, scenes)), await reader.suspects())) != shown:
                show(*found, namespace, again=shown is not None)
                shown = found
            if not watch:
                return

    target.run(job)
