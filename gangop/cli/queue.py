"""`gangop queue`."""

from typing import TYPE_CHECKING

import click

from gangop.cli.arguments import any_sets
from gangop.cli.options import Target, all_namespaces_option, emit, operator_options, output_option
from gangop.cli.watching import begin_report, redraws, watch_option

if TYPE_CHECKING:
    from gangop.kube.client import Client

# Each report lists the pods of the whole cluster, so a watch rests for longer than that of status.
LEAST_PAUSE_SECONDS = 2.0


@click.command()
@any_sets
@watch_option
@all_namespaces_option
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    default=20,
    metavar="N",
    help="The most gangs and racks to list. With 0, or with -o, all are.",
)
@click.option(
    "--rack-label",
    metavar="KEY",
    help="The node label of a rack. Defaults to a topology's rack level, or to the NVLink domain.",
)
@output_option
@operator_options
def queue(
    target: Target,
    names: list[str],
    watch: bool,
    all_namespaces: bool,
    limit: int,
    rack_label: str | None,
    output: str | None,
) -> None:
    """Show the gangs that wait for nodes, in order, and the free GPUs by rack.

    A gang's place counts the gangs of all namespaces. A gang that fits may pass one that does not.
    What you may not read is left out, along with each figure that depends on it.
    """
    import time
    from datetime import UTC, datetime

    from gangop.cli import queue_reading, queue_screen
    from gangop.cli.reading import Reader

    async def job(client: "Client", namespace: str) -> None:
        reader, shown = Reader(client, namespace, target), None
        scope = "" if all_namespaces else namespace
        while True:
            started = time.monotonic()
            report = await queue_reading.read(reader, scope, names, rack_label)
            if report != shown or redraws(watch, output):  # On a screen, the waits count up.
                begin_report(watch, output, again=shown is not None)
                if output:
                    emit(report.to_json(), output)
                else:
                    now = datetime.now(UTC)
                    lines = queue_screen.lines(report, now, target, namespace=scope, limit=limit)
                    click.echo("\n".join(lines))
                shown = report
            if not watch:
                return
            await reader.changed(max(LEAST_PAUSE_SECONDS, 2 * (time.monotonic() - started)))

    target.run(job)
