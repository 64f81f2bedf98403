"""Divides a set replica into gangs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gangop.api import names
from gangop.api.crds import CLIQUE
from gangop.api.podgang import GangClique
from gangop.planning.model.workload import ScaleTarget
from gangop.planning.spec.parsed_spec import ParsedSpec

Shape = list[GangClique]


def shapes(
    parsed: ParsedSpec,
    base: str,
    targets: list[ScaleTarget],
    size: Callable[[ScaleTarget], int],
    built: Mapping[str, Sequence[int]],
    in_base: Mapping[str, Sequence[int]],
) -> Iterator[tuple[str, Shape]]:
    """The base gang and then the scaled gangs, by name. A gang with no pods does not exist.

    `built` has the group replicas to build, and `in_base` those of the base gang, by the name of
    their scale target.
    """

    def member(name: str, replicas: int, **place: Any) -> GangClique:
        minimum = parsed.cliques[name].template.spec.minimum
        return GangClique(name=name, replicas=replicas, min_available=minimum, **place)

    groups = {group.name: group for group in parsed.spec.template.groups}
    found: dict[str, Shape] = {base: []}
    for target in targets:
        if target.kind == CLIQUE.name:
            found[base].append(member(target.member, size(target)))
            continue
        group = groups[target.member]
        sizes = [(name, parsed.cliques[name].template.spec.replicas) for name in group.clique_names]
        first = set(in_base[target.name])
        for index in built[target.name]:
            name = base if index in first else names.join(target.name, index)
            cliques = (member(*each, group=group.name, group_replica=index) for each in sizes)
            found.setdefault(name, []).extend(cliques)
    return ((name, shape) for name, shape in found.items() if any(c.replicas for c in shape))
