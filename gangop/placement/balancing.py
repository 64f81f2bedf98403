"""Puts an item's pods down one at a time, where each pod changes what the next may do.

It only proposes a way. Whether the scheduler would accept it is for `Trial.holds` to say.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gangop.placement.keys import TrialPod
from gangop.placement.neighbours import Gauge
from gangop.placement.query import SearchItem
from gangop.placement.trial import Trial
from gangop.placement.ways import Ranking

# The counts that a leaf had when it was last looked at, its rank, and one of its nodes.
_Entry = tuple[tuple[int, ...], int, str]


class Balancer:
    """Gives each pod to the emptiest domain.

    Nodes that no gauge tells apart make a leaf. Leaves that differ only in the label with the most
    domains make a cell, which is a heap. So a pod costs one look at each cell, not at each node.
    """

    def __init__(
        self, trial: Trial, item: SearchItem, available: Mapping[str, int], watched: Sequence[Gauge]
    ) -> None:
        """`watched` are the gauges of other items' rules that count this item's pods."""
        self._trial, self._item, self._left = trial, item, Counter(available)
        self._rules = rules = trial.neighbours.rules(item.shape)
        own = [*(s.gauge for s in rules.skews), *(bar.gauge for bar in rules.bars if bar.own)]
        self._gauges = list(dict.fromkeys([*own, *watched]))
        finest = max(self._gauges, key=lambda gauge: gauge.size, default=None)
        self._fine = [gauge for gauge in self._gauges if finest and gauge.label == finest.label]
        self._coarse = [gauge for gauge in self._gauges if gauge not in self._fine]
        self._binder = trial.binder() if item.shape.requests.awaits_volumes else None
        self._receipt: list[tuple[str, TrialPod]] = []
        self.work = len(available)

    def way(self, ranking: Ranking) -> tuple[str, ...]:
        """A node for as many of the pods as it finds one for. It leaves the trial as it was."""
        try:
            for name in self._item.homes:
                if len(self._receipt) < self._item.size and not self._is_skewed(name):
                    self._take(name)
            self._deal(ranking)
            return tuple(name for name, _ in self._receipt)
        finally:
            self._trial.undo(self._receipt)

    def _deal(self, ranking: Ranking) -> None:
        members: dict[tuple[str | None, ...], dict[str, int]] = {}
        for name in ranking.order(+self._left):
            domains = tuple(gauge.domains.get(name) for gauge in self._gauges)
            members.setdefault(domains, {})[name] = self._left[name]
        leaves: list[Iterator[str]] = []
        cells: dict[tuple[str | None, ...], list[_Entry]] = {}
        for rank, nodes in enumerate(members.values()):
            leaves.append(ranking.candidates(nodes))
            name = next(iter(nodes))
            cell = cells.setdefault(tuple(gauge.domains.get(name) for gauge in self._coarse), [])
            heapq.heappush(cell, (_counts(self._fine, name), rank, name))
        heaps = list(cells.values())
        while len(self._receipt) < self._item.size and (heaps := list(filter(self._settle, heaps))):
            self._trial.cluster.catalog.checkpoint()
            self.work += len(heaps)
            best = min(heaps, key=self._merit)
            if not any(map(self._take, leaves[best[0][1]])):
                heapq.heappop(best)

    def _settle(self, heap: list[_Entry]) -> bool:
        """Brings the top of the heap up to date. Returns whether it has one."""
        while heap and (counts := _counts(self._fine, heap[0][2])) != heap[0][0]:
            heapq.heapreplace(heap, (counts, *heap[0][1:]))
        return bool(heap)

    def _merit(self, heap: list[_Entry]) -> tuple[bool, tuple[int, ...], _Entry]:
        """A domain that is too full already comes last, as other items may yet fill the rest."""
        return self._is_skewed(heap[0][2]), _counts(self._coarse, heap[0][2]), heap[0]

    def _is_skewed(self, name: str) -> bool:
        return any(skew.slack(name) < skew.own for skew in self._rules.skews)

    def _take(self, name: str) -> bool:
        if not self._left[name]:
            return False
        shape, node = self._item.shape, self._trial.state(name).node
        self._trial.cluster.catalog.checkpoint()
        if not self._rules.limit(name, 1) or (
            self._binder and not self._binder.take(shape.requests.storage, node)
        ):
            del self._left[name]
            return False
        self._left[name] -= 1
        self._receipt += self._trial.place(shape, [name])
        return True


def _counts(gauges: Sequence[Gauge], node: str) -> tuple[int, ...]:
    return tuple(gauge.at(node) for gauge in gauges)
