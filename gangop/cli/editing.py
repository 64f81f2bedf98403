"""Changes a set's spec, and says so as kubectl would."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import click

from gangop.cli.arguments import some_sets
from gangop.cli.options import Command, Target, cluster_options, emit, output_option
from gangop.kube.resources import Json, Resource

if TYPE_CHECKING:
    from gangop.kube.client import Client
    from gangop.reports.scene import Scene


class Edit(NamedTuple):
    outcome: str
    patch: Json | list[Json] | None = None
    """Fields to merge into the spec, or a JSON patch. None if the set is as wanted."""
    note: str | None = None


Decide = Callable[["Scene"], Edit]


def edits_sets(decide: Decide) -> Command:
    """Turns a function that decides on one set into a command that edits each set it is given."""

    @some_sets
    @output_option
    @cluster_options
    @functools.wraps(decide)
    def command(target: Target, names: list[str], output: str | None) -> None:
        edit(target, names, decide, output)

    return command


def edit(
    target: Target, names: Sequence[str], decide: Decide, output: str | None, *kinds: Resource
) -> None:
    from gangop.cli.reading import Reader
    from gangop.terminal import clean

    async def job(client: "Client", namespace: str) -> list[Json]:
        scenes = await Reader(client, namespace, target).scenes(names, *kinds)
        results = []
        # All are decided first, so that a refusal of one changes none.
        for scene, change in [(scene, decide(scene)) for scene in scenes]:
            results.append(await _write(client, scene, change.patch))
            if not output:
                click.echo(clean(f"podcliqueset.gangop.io/{scene.name} {change.outcome}"))
            if change.note:
                click.echo(clean(change.note), err=True)
        return results

    results = target.run(job)
    if output:
        several = {"apiVersion": "v1", "kind": "List", "items": results}
        emit(results[0] if len(results) == 1 else several, output)


async def _write(client: "Client", scene: "Scene", patch: Json | list[Json] | None) -> Json:
    from gangop.cli.reading import SETS
    from gangop.kube.client import JSON_PATCH, MERGE_PATCH, ApiError

    path = SETS.path(scene.namespace, scene.name)
    if patch is None:
        return scene.owner
    if isinstance(patch, dict):
        return await client.patch(path, {"spec": patch}, MERGE_PATCH)
    try:
        return await client.patch(path, patch, JSON_PATCH)
    except ApiError as error:
        now = await client.get(SETS, scene.namespace, scene.name) if error.status == 422 else None
        if now and now["metadata"]["generation"] != scene.owner["metadata"]["generation"]:
            raise click.ClickException("The set has changed meanwhile. Try again.") from error
        raise


def quoted(scene: "Scene", *words: str) -> str:
    """A gangop command for this set, to stand in a sentence."""
    from gangop.reports.findings import Case

    return f"`{Case(scene).gangop(*words)}`"


def refuse_if_ended(scene: "Scene") -> None:
    if scene.status.finished_at:
        words = f"{scene.name} has ended, which is final. To run it anew, create it again."
        raise click.ClickException(words)
