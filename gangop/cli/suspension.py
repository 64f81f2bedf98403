"""`gangop suspend` and `gangop resume`."""

from typing import TYPE_CHECKING

import click

from gangop.cli.editing import Edit, edits_sets, quoted, refuse_if_ended

if TYPE_CHECKING:
    from gangop.reports.scene import Scene


@click.command()
@edits_sets
def suspend(scene: "Scene") -> Edit:
    """Delete every pod of a set, and keep the set."""
    if scene.spec.get("suspend"):
        return Edit("is already suspended")
    return Edit("suspended", {"suspend": True})


@click.command()
@edits_sets
def resume(scene: "Scene") -> Edit:
    """Start a suspended set again."""
    refuse_if_ended(scene)
    if scene.spec.get("suspend"):
        return Edit("resumed", {"suspend": None})
    note = f"Its rollout is paused, which {quoted(scene, 'rollout', 'resume')} ends."
    return Edit("is not suspended", note=note if scene.strategy.get("paused") else None)
