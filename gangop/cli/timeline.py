"""`gangop timeline`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from gangop.cli.arguments import one_set
from gangop.cli.options import Target, emit, operator_options, output_option, plain_errors

if TYPE_CHECKING:
    from gangop.kube.client import Client
    from gangop.reports.scene import Scene


@click.command()
@one_set
@click.option(
    "--html",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write one self-contained page, with a map of the racks. With -, print it.",
)
@click.option(
    "--rack-label",
    metavar="KEY",
    help="The node label for the map. Defaults to the set's rack level, or to the NVLink domain.",
)
@output_option
@operator_options
def timeline(
    target: Target, name: str, html: Path | None, rack_label: str | None, output: str | None
) -> None:
    """Show where a set's start-up time went."""
    from gangop.cli import page
    from gangop.cli.reading import BINDINGS, GANGS, Reader
    from gangop.kube.resources import NODES
    from gangop.reports import liveness, startup

    if html and output:
        raise click.UsageError("Give either --html or --output.")

    async def job(client: "Client", namespace: str) -> "Scene":
        reader = Reader(client, namespace, target)
        scene = await reader.scene(name, GANGS)
        return await reader.around(scene, NODES, BINDINGS) if html else scene

    scene = target.run(job)
    if "PodGang" not in scene.objects:
        raise click.ClickException("You may not list PodGangs, which have the times.")
    if warning := liveness.warning(scene):
        click.echo(f"Warning: {warning}", err=True)
    if html == Path("-"):
        click.echo(page.render(scene, rack_label))
    elif html:
        with plain_errors():
            html.write_text(page.render(scene, rack_label), encoding="utf-8")
        click.echo(f"Wrote {html}.", err=True)
    elif output:
        emit(startup.of(scene).to_json(), output)
    else:
        from gangop.cli import screen

        click.echo("\n".join(screen.timeline(startup.of(scene))))
