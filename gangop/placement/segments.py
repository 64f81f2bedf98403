"""Counts how many segments fit, and deals them out to domains.

The segments of a clique are alike, so one look at each node serves for all of them.
"""

import bisect
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from gangop.placement import rank_order
from gangop.placement.needs import Shape
from gangop.placement.query import DomainConstraint, SearchItem
from gangop.placement.trial import Trial


class Segment(NamedTuple):
    """The pods of one segment that a search has to place."""

    constraint: DomainConstraint
    size: int
    shape: Shape | None
    """A shape that fits wherever any of them does. None if they have too little in common."""
    homes: tuple[str, ...]
    series: Hashable
    """Equal for the segments of one clique."""


class Shortfall(NamedTuple):
    segment: Segment
    needed: int
    found: int
    free: Mapping[str, int]
    """How many of its pods each domain can take."""


def of(items: Iterable[SearchItem]) -> list[Segment]:
    parts: dict[DomainConstraint, list[SearchItem]] = {}
    for item in items:
        if constraint := item.segment:
            parts.setdefault(constraint, []).append(item)
    found = []
    for constraint, own in parts.items():
        shapes = {own[0].shape} if len(own) == 1 else {_without_claims(i.shape) for i in own}
        size, homes = sum(i.size for i in own), tuple(name for i in own for name in i.homes)
        outer = own[0].constraints[: own[0].constraints.index(constraint)]
        shape = shapes.pop() if len(shapes) == 1 else None
        series = own[0].role, shape, tuple(each.id for each in outer)
        found.append(Segment(constraint, size, shape, homes, series))
    return found


def _without_claims(shape: Shape) -> Shape:
    """Pods of one clique differ by the claims of their slots, which only ever rule nodes out."""
    return shape._replace(
        requests=shape.requests._replace(volumes=(), storage=()),
        node_constraints=shape.node_constraints._replace(also=(), together=()),
    )


def by_domain(trial: Trial, label: str, nodes: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in nodes:
        if (value := trial.cluster.nodes[name].node.labels.get(label)) is not None:
            groups.setdefault(value, []).append(name)
    return groups


def shortfall(trial: Trial, segments: Iterable[Segment], nodes: Sequence[str]) -> Shortfall | None:
    """A quick test that the nodes cannot hold the segments. It is exact for those of one kind."""
    alike: dict[tuple[Shape | None, str], list[Segment]] = {}
    for segment in segments:
        alike.setdefault((segment.shape, segment.constraint.label), []).append(segment)
    for (shape, label), own in alike.items():
        if shape is None:
            continue
        free = _left(trial, shape, own, by_domain(trial, label, nodes))
        open_ones, needed = [each for each in own if each.constraint.value is None], 0
        samples = {each.size: each for each in open_ones}
        for size, count in sorted(Counter(each.size for each in open_ones).items(), reverse=True):
            needed += count
            if (found := sum(pods // size for pods in free.values())) < needed:
                return Shortfall(samples[size], needed, found, free)
    return None


def deal(
    trial: Trial, series: Sequence[Segment], groups: Mapping[str, list[str]], *, tight: bool
) -> dict[Hashable, str]:
    """Proposes a domain for each segment, by the id of its constraint.

    Segments go back to their own nodes if they can. The others take the tightest domain that holds
    them all, or else as few as can be. With `tight` they leave the roomiest to other pods.
    """
    dealt = {s.constraint.id: s.constraint.value for s in series if s.constraint.value is not None}
    if (shape := series[0].shape) is None:
        return dealt
    free, domain_of = _left(trial, shape, series, groups), dict[str, str]()
    if any(each.homes for each in series):
        domain_of = {name: value for value, names in groups.items() for name in names}
    capacities = trial.capacities(shape)
    claims = [
        (-count, position, value)
        for position, each in enumerate(series)
        for value, count in Counter(domain_of.get(n) for n in each.homes if n in capacities).items()
        if value is not None
    ]
    for _, position, value in sorted(claims):
        segment = series[position]
        if segment.constraint.id not in dealt and free[value] >= segment.size:
            dealt[segment.constraint.id] = value
            free[value] -= segment.size
    if rest := [each for each in series if each.constraint.id not in dealt]:
        levels, nodes = rest[0].constraint.levels, trial.cluster.nodes
        places = {v: rank_order.place_of(nodes[groups[v][0]].node, levels) for v in free}
        order = sorted(free, key=lambda v: (free[v] if tight else -free[v], places[v]))
        taken = _fewest(order, free, max(each.size for each in rest), len(rest), tight)
        values = (value for value in sorted(taken, key=places.__getitem__) for _ in taken[value])
        dealt.update(zip((each.constraint.id for each in rest), values, strict=False))
    return dealt


def _fewest(
    order: Sequence[str], free: Mapping[str, int], size: int, count: int, tight: bool
) -> dict[str, range]:
    """Fills domains in order. The last is the tightest that holds all that is left."""
    taken: dict[str, range] = {}
    for position, value in enumerate(order):
        if free[value] >= size * count:
            if not tight:
                end = bisect.bisect_right(order, -size * count, position, key=lambda v: -free[v])
                value = min(order[position:end], key=free.__getitem__)
            return taken | {value: range(count)}
        taken[value] = range(free[value] // size)
        count -= len(taken[value])
    return taken


def _left(
    trial: Trial, shape: Shape, segments: Iterable[Segment], groups: Mapping[str, list[str]]
) -> dict[str, int]:
    """The pods that each domain can take, once the segments that are tied to it have theirs."""
    trial.cluster.catalog.checkpoint()
    capacities = trial.capacities(shape)
    free = {value: sum(capacities.get(n, 0) for n in names) for value, names in groups.items()}
    for segment in segments:
        if (value := segment.constraint.value) is not None and value in free:
            free[value] = max(free[value] - segment.size, 0)
    return free
