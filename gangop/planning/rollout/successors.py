"""Lets a ready unit go only once its successor is known to fit.

One that needs just what its predecessor has will fit on the same nodes. For any other, the stage
Move asks the admission queue, and a later pass finds the answer here.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from gangop.api.podgang import GangClique, Wave
from gangop.api.schema import Json
from gangop.placement import fit, needs
from gangop.placement.admission import Denial, Grant
from gangop.planning.gpu_sharing import fractions
from gangop.planning.model.ranks import World, world_of
from gangop.planning.model.records import Pod
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang, Successor
from gangop.planning.rollout.history import History
from gangop.planning.rollout.rollout_units import RolloutUnit
from gangop.planning.spec.parsed_spec import ParsedClique

MOST_PASSED_OVER = 8  # Each unit that does not fit costs a request.
# The fields of a container that have no bearing on where its pod fits.
_HARMLESS = {"image", "imagePullPolicy", "command", "args", "env", "envFrom", "workingDir"}
_HARMLESS |= {"lifecycle", "livenessProbe", "readinessProbe", "startupProbe"}


class Successors:
    def __init__(self, snapshot: Snapshot, history: History) -> None:
        self._snapshot, self._history = snapshot, history
        self._alike: dict[tuple[str, str], bool] = {}
        self.asked: list[Successor] = []

    def choose(self, units: Sequence[RolloutUnit], count: int) -> list[RolloutUnit]:
        """Up to `count` units that may go now. One that has to wait for its answer counts too."""
        sure = list(islice(filter(self._fits_in_place, units), count))
        others = (unit for unit in units if len(sure) < count and not self._fits_in_place(unit))
        chosen, left = list(sure), count - len(sure)
        for unit in islice(others, left + MOST_PASSED_OVER):
            self.asked.append(successor := self._successor(unit))
            answer = self._snapshot.results.get(frozenset(successor.keys.values()))
            if isinstance(answer, Grant) or (answer and _is_no_verdict(answer, successor)):
                chosen.append(unit)
                successor.is_confirmed = True
            left -= successor.is_confirmed or answer is None
            if not left:
                break
        return chosen

    def _fits_in_place(self, unit: RolloutUnit) -> bool:
        """Also where the fit is another scheduler's to know, or depends on a share of a GPU."""
        if not all(gang.is_fitted and not fractions.share_of(c) for gang, c in unit.parts):
            return True
        if any(clique.is_reshaped for _, clique in unit.parts):
            return not self._successor(unit).keys
        return all(self._can_stay(clique, pod) for clique, pod in _pods(unit))

    def _can_stay(self, clique: Clique, pod: Pod) -> bool:
        key, after = (clique.spec.name, pod.revision), clique.parsed
        if after is None or pod.node is None:
            return True
        if key not in self._alike:
            self._alike[key] = _demands(self._history.clique(*key)) == _demands(after)
        node, spec = self._snapshot.node(pod.node), after.template.spec.pod_spec
        return self._alike[key] and bool(
            node and not fit.exclusion(needs.node_constraints(spec), node)
        )

    def _successor(self, unit: RolloutUnit) -> Successor:
        worlds: dict[tuple[Gang, World], list[Clique]] = {}
        for gang, clique in unit.parts:
            worlds.setdefault((gang, world_of(clique.spec)), []).append(clique)
        parts: list[tuple[Gang, Clique]] = []
        for (gang, world), old in worlds.items():
            specs = list(self._next_shape(gang, world, old, unit.slot))
            cliques = [Clique(each, self._history.target.cliques[each.name], {}) for each in specs]
            host = replace(gang.amended(cliques=specs), cliques=cliques)
            parts += ((host, clique) for clique in cliques)
        leaving = frozenset(pod.uid for _, pod in _pods(unit))
        return Successor(parts, unit.slot, leaving, self._history.name)

    def _next_shape(
        self, gang: Gang, world: World, old: Sequence[Clique], slot: int | None
    ) -> Iterator[GangClique]:
        """The minimum of each clique that takes the old ones' place."""
        wanted, (group, index) = self._history.minimums.get(world[0], {}), world
        known = {each.name for each in gang.spec.cliques if world_of(each) == world}
        names = [c.spec.name for c in old if c.spec.replicas and c.parsed]
        if slot is None:
            names += (name for name in wanted if name not in names and (group or name not in known))
        for name in names:
            size = self._history.target.cliques[name].template.spec.minimum
            if name in wanted or not group:
                wave = Wave(number=0, pods=size, total=size)
                sizes: Json = {"replicas": size, "min_available": size, "wave": wave}
                yield GangClique(name=name, group=group, group_replica=index, **sizes)


def _pods(unit: RolloutUnit) -> Iterator[tuple[Clique, Pod]]:
    for _, clique in unit.parts:
        slots = clique.pods if unit.slot is None else clique.pods.keys() & {unit.slot}
        yield from ((clique, clique.pods[index]) for index in slots)


def _demands(clique: ParsedClique) -> object:
    spec = dict(clique.template.spec.pod_spec)
    for key in ("containers", "initContainers"):
        spec[key] = [
            {k: v for k, v in c.items() if k not in _HARMLESS} for c in spec.get(key) or ()
        ]
    return spec, clique.template.devices, clique.priority_class


def _is_no_verdict(denial: Denial, successor: Successor) -> bool:
    """Whether it lacks only a preferred alignment, or a claim that gangop has yet to make."""
    cliques = filter(None, (clique.parsed for _, clique in successor.parts))
    written = json.dumps([each.template.spec.pod_spec for each in cliques])
    missing = denial.missing
    return denial.fits_unaligned or bool(missing and json.dumps(missing.name) not in written)
