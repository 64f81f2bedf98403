"""`gangop rollout`."""

from typing import TYPE_CHECKING

import click

from gangop.cli import options
from gangop.cli.arguments import one_set
from gangop.cli.editing import Edit, edit, edits_sets, quoted, refuse_if_ended
from gangop.cli.options import Target, cluster_options, emit, operator_options, output_option
from gangop.kube.resources import REVISIONS

if TYPE_CHECKING:
    from gangop.kube.client import Client
    from gangop.reports.scene import Scene

_ON_DELETE = "Under OnDelete, a pod changes only when you delete it."
_NO_REVISIONS = "You may not list ControllerRevisions."


def _paused(scene: "Scene") -> str:
    return f"Its rollout is paused. {quoted(scene, 'rollout', 'resume')} lets it go on."


def _pinned(scene: "Scene") -> str:
    release = quoted(scene, "rollout", "undo", "--clear")
    return f"It is pinned to an earlier revision. {release} releases it."


def _seconds(context: object, option: object, value: str) -> float | None:
    if value in ("0", "0s"):
        return None
    return options.duration(context, option, value).total_seconds()


@click.group(cls=options.KubectlGroup)
def rollout() -> None:
    """Follow, pause, undo or begin a set's rollout."""


@rollout.command()
@one_set
@click.option("-w", "--watch/--no-watch", default=True, help="Wait until it is done.")
@click.option(
    "--timeout", default="0s", metavar="DURATION", callback=_seconds, help="0s means for ever."
)
@output_option
@operator_options
def status(
    target: Target, name: str, watch: bool, timeout: float | None, output: str | None
) -> None:
    """Wait until every pod has the template, and the set is ready.

    Exits with 3 if the rollout is stalled or paused, or is not done in time.
    """
    import asyncio

    from gangop.cli.reading import Reader
    from gangop.reports import liveness, revisions
    from gangop.terminal import clean

    async def job(client: "Client", namespace: str) -> tuple[revisions.Progress, str]:
        last, warned = None, False
        try:
            async with asyncio.timeout(timeout):
                async for (scene,) in Reader(client, namespace, target).follow([name]):
                    if liveness.lapse(scene) and not warned:
                        click.echo(f"Warning: {liveness.warning(scene)}", err=True)
                        warned = True
                    before, last = last, revisions.progress(scene)
                    if last != before and not output:
                        click.echo(clean(last.message))
                    if last.state != "Progressing" or not watch:
                        break
        except TimeoutError:
            click.echo("Timed out.", err=True)
        return last or revisions.Progress("Progressing", "The set was not read in time."), namespace

    progress, namespace = target.run(job)
    if output:
        emit(progress._asdict(), output)
    if progress.state != "Done":
        explain = target.command("gangop", "explain", name, "-n", namespace)
        click.echo(f"It is not rolled out. `{explain}` says why.", err=True)
        raise click.exceptions.Exit(options.WAITING)


@rollout.command()
@one_set
@output_option
@cluster_options
def history(target: Target, name: str, output: str | None) -> None:
    """List a set's revisions, with what each changed."""
    from gangop.cli.reading import Reader
    from gangop.reports import revisions
    from gangop.reports.words import listed

    scene = target.run(lambda client, home: Reader(client, home, target).scene(name, REVISIONS))
    if REVISIONS.kind not in scene.objects:
        raise click.ClickException(_NO_REVISIONS)
    found = revisions.history(scene)
    if output:
        emit({"items": [each.to_json() for each in found]}, output)
        return
    from gangop.cli import drawing

    rows = [["REVISION", "NAME", "CREATED", "ROLE", "IMAGES", "CHANGES"]]
    for each in found:
        details = ",".join(each.roles), listed(each.images, 3), listed(each.changes, 3)
        rows.append([str(each.revision), each.name, each.created, *details])
    click.echo("\n".join(drawing.table(rows)))


@rollout.command()
@one_set
@click.option(
    "--to-revision",
    metavar="NUMBER|NAME",
    help="Defaults to the last revision that ran, or else to the one before the current.",
)
@click.option("--clear", is_flag=True, help="Follow the template again.")
@output_option
@cluster_options
def undo(
    target: Target, name: str, to_revision: str | None, clear: bool, output: str | None
) -> None:
    """Go back to an earlier revision, and stay there until --clear.

    It sets spec.updateStrategy.rollbackTo, and leaves the template as it is.
    """
    from gangop.reports import revisions

    if clear and to_revision:
        raise click.UsageError("Give either --to-revision or --clear.")

    def decide(scene: "Scene") -> Edit:
        if clear and not scene.strategy.get("rollbackTo"):
            return Edit("already follows its template")
        if clear:
            return Edit("follows its template again", {"updateStrategy": {"rollbackTo": None}})
        refuse_if_ended(scene)
        if REVISIONS.kind not in scene.objects:
            raise click.ClickException(_NO_REVISIONS)
        chosen, which = revisions.previous(scene), "earlier revision"
        if to_revision not in (None, "0"):
            known = revisions.history(scene)
            chosen = next((r for r in known if to_revision in (r.name, str(r.revision))), None)
            which = f"revision {to_revision!r}"
        if chosen is None:
            remedy = f"{quoted(scene, 'rollout', 'history')} lists them."
            raise click.ClickException(f"{name} has no {which}. {remedy}")
        if not revisions.has_the_same_cliques(scene, chosen):
            remedy = "Apply the template that it had."
            raise click.ClickException(f"{chosen.name} has other cliques than {name}. {remedy}")
        note = f"Edits to its pods wait until {quoted(scene, 'rollout', 'undo', '--clear')}."
        note += f" {_paused(scene)}" if scene.strategy.get("paused") else ""
        note += f" {_ON_DELETE}" if scene.strategy.get("type") == "OnDelete" else ""
        patch = {"updateStrategy": {"rollbackTo": chosen.name}}
        return Edit(f"rolled back to {chosen.name}", patch, note)

    edit(target, [name], decide, output, REVISIONS)


@rollout.command()
@edits_sets
def pause(scene: "Scene") -> Edit:
    """Hold a rollout, and later edits. Scaling and recovery go on."""
    if scene.strategy.get("paused"):
        return Edit("is already paused")
    return Edit("paused", {"updateStrategy": {"paused": True}})


@rollout.command()
@edits_sets
def resume(scene: "Scene") -> Edit:
    """Let a paused rollout go on."""
    note = _pinned(scene) if scene.strategy.get("rollbackTo") else None
    if not scene.strategy.get("paused"):
        return Edit("is not paused", note=note)
    return Edit("resumed", {"updateStrategy": {"paused": None}}, note)


@rollout.command()
@edits_sets
def restart(scene: "Scene") -> Edit:
    """Replace every pod, within the rollout's budgets."""
    from gangop.reports import revisions

    refuse_if_ended(scene)
    for field, words in (("paused", _paused), ("rollbackTo", _pinned)):
        if scene.strategy.get(field):
            raise click.ClickException(f"{scene.name} cannot restart. {words(scene)}")
    note = _ON_DELETE if scene.strategy.get("type") == "OnDelete" else None
    return Edit("restarted", revisions.restart_patch(scene), note)
