"""Puts the chosen nodes in the order of the topology, so that neighbouring ranks are side by side.

The pods of an item are alike and are listed by rank, so any order of its nodes fits.
"""

import itertools
import re
from collections.abc import Hashable, Mapping, Sequence

from gangop.placement.nodes import Node, NodeState
from gangop.placement.query import Placement, SearchItem

_NUMBER = re.compile(r"\d+")


def place_of(node: Node, levels: Sequence[str]) -> tuple[str, ...]:
    """A sort key that keeps each domain together, and has node-2 before node-10."""
    values = (*(node.labels.get(label, "") for label in levels), node.name)
    return tuple(f"{_NUMBER.sub(lambda n: n[0].zfill(12), each)} {each}" for each in values)


def side_by_side(
    nodes: Mapping[str, NodeState], items: Sequence[SearchItem], placement: Placement
) -> Placement:
    """An item begins where the one before it has ended, and ends where the next one is."""

    def run_of(position: int) -> Hashable:
        """Segments that follow each other in one domain can swap nodes."""
        item = items[position]
        if not (segment := item.segment) or item.homes:
            return position
        others = tuple(each.id for each in item.constraints if each is not segment)
        return item.shape, item.role, others, placement.domains.get(segment.id)

    if not any(item.levels for item in items):
        return placement
    runs = [list(run) for _, run in itertools.groupby(range(len(items)), run_of)]
    chosen = [[name for each in run for name in placement.nodes[each]] for run in runs]
    ordered, last = list[tuple[str, ...]](), list[str]()
    for run, own, following in zip(runs, chosen, [*chosen[1:], []], strict=True):
        if levels := items[run[0]].levels:
            places = {n: place_of(nodes[n].node, levels) for n in {*last, *own, *following}}
            before, after = (
                {pair for name in names for pair in enumerate(places[name])}
                for names in (last, following)
            )
            keys = {
                name: [(pair not in before, pair in after, pair) for pair in enumerate(place)]
                for name, place in places.items()
            }
            own.sort(key=keys.__getitem__)
        left, last = iter(own), own[-1:]
        ordered += (tuple(itertools.islice(left, items[each].size)) for each in run)
    return Placement(tuple(ordered), placement.domains)
