"""The ways to put one search item's pods on the nodes that can take them."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set

from gangop.api.topology import BUILT_IN_LEVELS
from gangop.placement import fit
from gangop.placement.query import SearchItem
from gangop.placement.trial import Trial

NVLINK = BUILT_IN_LEVELS["nvlink"]
Rank = tuple[int, int, str, int]


class Ranking:
    """GPU pods are packed, to keep nodes and racks whole. Others spread, off GPU nodes."""

    def __init__(
        self, trial: Trial, item: SearchItem, unmet: Sequence[str], homes: Set[str]
    ) -> None:
        """`unmet` has the labels of the preferences given up, and `homes` all items' own nodes."""
        requests = item.shape.requests
        if (rule := requests.pairing) and rule.liked:
            strict = requests._replace(pairing=rule._replace(aligned=rule.liked))
            aligned = Counter(trial.capacities(item.shape._replace(requests=strict)))
            item = item._replace(homes=(*item.homes, *(aligned - Counter(item.homes)).elements()))
        self._item, self._nodes, self._homes = item, trial.cluster.nodes, homes
        self._own = Counter(item.homes)
        self._labels = unmet[:1] or (NVLINK, *reversed(item.levels))
        self._packed = requests.is_accelerated or bool(unmet)

    def candidates(self, available: Mapping[str, int]) -> Iterator[str]:
        """Each node once for every pod that it can take, best first.

        The item's own nodes lead. Then come free ones, then other items', and last the avoided.
        """
        if not (self._homes or self._own or self._item.avoided):
            yield from self._best_first(available, self._item.size)
            return
        own = Counter(
            {n: min(count, self._own[n]) for n, count in available.items() if n in self._own}
        )
        yield from (name for name in self._own for _ in range(own[name]))
        left, size = Counter(available) - own, self._item.size - own.total()
        for _, names in itertools.groupby(sorted(left, key=self._tier), key=self._tier):
            tier = {name: left[name] for name in names}
            yield from self._best_first(tier, size)
            size -= sum(tier.values())

    def order(self, available: Mapping[str, int]) -> list[str]:
        """Each node once, best first."""
        ranks = self._ranks(available, self._item.size)
        return sorted(available, key=lambda n: (n not in self._own, self._tier(n), ranks[n]))

    def _tier(self, name: str) -> tuple[bool, bool]:
        return name in self._item.avoided, name in self._homes and name not in self._own

    def _ranks(self, available: Mapping[str, int], size: int) -> dict[str, Rank]:
        constraints, nodes, packed = self._item.shape.node_constraints, self._nodes, self._packed
        domains = dict.fromkeys(available, "")
        for label in reversed(self._labels):  # The first that a node has counts.
            domains = {n: nodes[n].node.labels.get(label, value) for n, value in domains.items()}
        free = Counter[str]()
        for name, count in available.items():
            free[domains[name]] += count

        def rank(name: str) -> Rank:
            node, domain = nodes[name].node, domains[name]
            liking = -fit.appeal(constraints, node) if node.taints or constraints.preferences else 0
            if not packed:
                return liking, any("/" in key for key in node.allocatable), "", -available[name]
            # The tightest domain that holds them all, or else as few domains as can be.
            fullness = free[domain] if free[domain] >= size else (1 << 40) - free[domain]
            return liking, fullness, domain, available[name]

        return {name: rank(name) for name in available}

    def _best_first(self, available: Mapping[str, int], size: int) -> Iterator[str]:
        ranks = self._ranks(available, size)
        order = sorted(available, key=ranks.__getitem__)
        if self._packed:
            return (name for name in order for _ in range(available[name]))
        tiers = itertools.groupby(order, key=lambda name: ranks[name][:2])
        return (name for _, tier in tiers for name in _in_turns(list(tier), available))


def _in_turns(nodes: list[str], available: Mapping[str, int]) -> Iterator[str]:
    """Goes round the nodes, one pod at a time, until each is full."""
    for turn in itertools.count(1):
        if not nodes:
            return
        yield from nodes
        nodes = [name for name in nodes if available[name] > turn]


def every_way(available: Mapping[str, int], size: int) -> Iterator[tuple[str, ...]]:
    """Each way to share `size` pods among the nodes, fullest first."""
    names = sorted(available, key=available.__getitem__)
    limits = [available[name] for name in names]
    beyond = [*itertools.accumulate(reversed(limits), initial=0)][::-1]
    counts: list[int] = []
    left = size
    while True:
        while left:
            counts.append(min(limits[len(counts)], left))
            left -= counts[-1]
        yield tuple(name for name, count in zip(names, counts, strict=False) for _ in range(count))
        while counts and not (counts[-1] and left < beyond[len(counts)]):
            left += counts.pop()
        if not counts:
            return
        counts[-1] -= 1
        left += 1
