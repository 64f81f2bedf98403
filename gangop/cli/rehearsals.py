"""Lets `gangop explain` try a remedy on a copy of the cluster, which is read only if one is."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import click

from gangop.api import crds
from gangop.api.schema import Json
from gangop.cli.options import Target
from gangop.planning.model.snapshot import Config
from gangop.reports.scene import Changes, Scene

if TYPE_CHECKING:
    from gangop.check.world import World

# Each rehearsal loads the whole cluster, which at this size takes seconds.
MOST_BOUND_PODS = 20_000


class Rehearsals:
    def __init__(self, target: Target, scene: Scene) -> None:
        self._target, self._scene = target, scene

    def __call__(self, changes: Changes) -> Iterable[Scene]:
        return self._after(changes) if changes else self._unchanged

    @cached_property
    def _unchanged(self) -> list[Scene]:
        return list(self._after({}))

    @cached_property
    def _world(self) -> "World":
        from gangop.check.survey import survey
        from gangop.check.world import World

        if len(self._scene.bound_pods) > MOST_BOUND_PODS:
            return World()
        try:
            return self._target.run(lambda client, _: survey(client, [self._scene.namespace]))
        except click.ClickException:  # The explanation is still of use, with remedies unchecked.
            return World()

    def _after(self, changes: Changes) -> Iterator[Scene]:
        from gangop.check import what_if

        scene = self._scene
        modes = (each.mode for each in scene.status.compute_domains or () if each.mode)
        config = Config(
            compute_domain_mode=next(modes, "Auto"), own_namespace=scene.operator_namespace
        )
        key = crds.SET.name, scene.namespace, scene.name
        for objects in what_if.outcomes(self._world, config, scene.now, key, changes):
            nearby: dict[str, list[Json]] = {}
            for (kind, namespace, _), body in objects.items():
                if namespace == scene.namespace:
                    nearby.setdefault(kind, []).append(body)
            yield Scene(objects[key], scene.now, nearby)
