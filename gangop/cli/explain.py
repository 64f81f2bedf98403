"""`gangop explain`."""

from typing import TYPE_CHECKING

import click

from gangop.cli.arguments import one_set
from gangop.cli.options import WAITING, Target, emit, operator_options, output_option

if TYPE_CHECKING:
    from gangop.kube.client import Client
    from gangop.kube.resources import Resource
    from gangop.reports.scene import Scene

# Straight after `kubectl apply`, a status that is behind does not mean that the operator is down.
CATCH_UP_SECONDS = 3.0


def _in_the_way(scene: "Scene") -> "list[Resource]":
    """The kinds of the objects that have a name which the set needs."""
    from gangop.api import crds
    from gangop.api.status import Reason
    from gangop.kube import resources
    from gangop.operator.cache.cache import resource_of

    waits = [(gang.status.reason, gang.status.details) for gang in scene.gangs]
    waits.append((scene.status.reason, scene.status.details))
    named = {each.kind for reason, each in waits if each and reason == Reason.NAME_CONFLICT}
    own = map(resource_of, crds.KINDS)
    known = resources.SERVICES, resources.AUTOSCALERS, resources.DISRUPTION_BUDGETS, *own
    return [each for each in known if each.kind in named]


@click.command()
@one_set
@output_option
@operator_options
def explain(target: Target, name: str, output: str | None) -> None:
    """Say why a set waits, what to do about it, and what gangop will do next.

    Exits with 0 if it waits for nothing, and with 3 if it does.
    """
    import asyncio
    import time
    from dataclasses import replace

    from gangop.api.status import FLEETING, Reason
    from gangop.cli import reading
    from gangop.cli.rehearsals import Rehearsals
    from gangop.kube.resources import SERVICE_ACCOUNTS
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
        kinds = {*reading.SURROUNDINGS, *_in_the_way(scene)}
        if Reason.POD_CREATION_FAILED in (
            scene.status.reason,
            *(g.status.reason for g in scene.gangs),
        ):
            kinds |= {SERVICE_ACCOUNTS, reading.PRIORITY_CLASSES}
        return await reader.around(scene, *kinds, bound_pods=crowded)

    scene = target.run(job)
    report = explanation.explain(replace(scene, rehearse=Rehearsals(target, scene)))
    if output:
        emit(report.to_json(), output)
    else:
        from gangop.cli import screen

        click.echo("\n".join(screen.explanation(report)))
    if report.waiting:
        raise click.exceptions.Exit(WAITING)
