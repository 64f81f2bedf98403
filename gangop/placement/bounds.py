"""Quick tests that a group of nodes cannot hold some pods. Passing them proves nothing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gangop.placement.needs import Shape
from gangop.placement.query import SearchItem
from gangop.placement.trial import Trial


class Shortfall(NamedTuple):
    of: Shape | str
    """What is short: a shape, counted in pods, or a resource, counted in thousandths."""
    needed: int
    found: int


def by_shape(items: Iterable[SearchItem]) -> Counter[Shape]:
    load = Counter[Shape]()
    for item in items:
        load[item.shape] += item.size
    return load


def shortfall(trial: Trial, load: Counter[Shape], nodes: Sequence[str]) -> Shortfall | None:
    usable: set[str] = set()
    for shape, needed in load.items():
        trial.cluster.catalog.checkpoint()
        capacities = trial.capacities(shape)
        if (found := sum(capacities.get(name, 0) for name in nodes)) < needed:
            return Shortfall(shape, needed, found)
        if len(load) > 1:
            usable.update(name for name in nodes if name in capacities)
    if len(load) == 1:
        return None
    amounts = Counter[str]()
    for shape, count in load.items():
        amounts.update({name: amount * count for name, amount in shape.requests.resources})
    states = [trial.state(name) for name in usable]
    for resource, needed in sorted(amounts.items(), key=lambda item: "/" not in item[0]):
        if trial.cluster.catalog.class_behind(resource):
            continue
        spare = (s.node.allocatable.get(resource, 0) - s.used.get(resource, 0) for s in states)
        if (found := sum(max(amount, 0) for amount in spare)) < needed:
            return Shortfall(resource, needed, found)
    return None
