"""`gangop explain`."""

from typing import TYPE_CHECKING

import click

from gangop.cli.arguments import one_set
from gangop.cli.options import WAITING, Target, emit, operator_options, output_option

if TYPE_CHECKING:
    from gangop.kube.client import Client
    from gangop.reports.scene import Scene

# Straight after `kubectl apply`, a status that is behind does not mean that the operator is down.
CATCH_UP_SECONDS = 3.0


@click.command()
@one_set
@output_option
@operator_options
def explain(target: Target, name: str, output: str | None) -> None:
    """Say why a set waits, and what to do about it.

    Exits with 0 if it waits for nothing, and with 3 if it does.
    """
    import asyncio
    import time

    from gangop.api.status import FLEETING
    from gangop.cli import reading
    from gangop.reports import explanation, liveness, reasons

    async def job(client: "Client", namespace: str) -> "Scene":
        reader = reading.Reader(client, namespace, target)
        deadline = time.monotonic() + CATCH_UP_SECONDS
        while True:
            scene = await reader.scene(name, reading.GANGS)
            settled = scene.is_current and scene.status.reason not in FLEETING
            if settled or liveness.lapse(scene) or time.monotonic() >= deadline:
                break
            await asyncio.sleep(reading.LEAST_PAUSE_SECONDS)
        if not scene.status.reason:
            return scene
        crowded = any(gang.status.reason in reasons.ABOUT_CAPACITY for gang in scene.gangs)
        return await reader.around(scene, *reading.SURROUNDINGS, bound_pods=crowded)

    report = explanation.explain(target.run(job))
    if output:
        emit(report.to_json(), output)
    else:
        from gangop.cli import screen

        click.echo("\n".join(screen.explanation(report)))
    if report.waiting:
        raise click.exceptions.Exit(WAITING)
