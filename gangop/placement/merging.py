"""Lets items that are alike be searched as one, which saves a look at every node for each."""

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence

from gangop.placement.query import Placement, SearchItem


class Merger:
    """It leaves items without rules apart, as each is packed into a rack of its own."""

    def __init__(self, items: Sequence[SearchItem]) -> None:
        alike: dict[Hashable, list[int]] = {}
        for position, item in enumerate(items):
            ruled = item.shape.requests.reaches_beyond_its_node
            key = (item.shape, item.constraints, item.role, item.avoided) if ruled else position
            alike.setdefault(key, []).append(position)
        self._parts, self._groups = items, list(alike.values())
        self.items = [self._merged([items[each] for each in group]) for group in self._groups]

    @staticmethod
    def _merged(parts: Sequence[SearchItem]) -> SearchItem:
        if len(parts) == 1:
            return parts[0]
        homes = tuple(name for part in parts for name in part.homes)
        return parts[0]._replace(size=sum(part.size for part in parts), homes=homes)

    def split(self, placement: Placement) -> Placement:
        """Deals the nodes out to the items as they were given. Each gets its own nodes back."""
        if len(self.items) == len(self._parts):
            return placement
        nodes: dict[int, tuple[str, ...]] = {}
        for group, chosen in zip(self._groups, placement.nodes, strict=True):
            left = Counter(chosen)
            for position in group:
                part = self._parts[position]
                nodes[position] = tuple((Counter(part.homes) & left).elements())[: part.size]
                left.subtract(nodes[position])
            rest = left.elements()
            for position in group:
                lacking = self._parts[position].size - len(nodes[position])
                nodes[position] += tuple(itertools.islice(rest, lacking))
        return Placement(tuple(nodes[each] for each in sorted(nodes)), placement.domains)
