"""A scratch copy of the cluster's capacity, on which a search can place pods and undo that."""

from collections.abc import Iterable, Mapping, Set

from gangop.placement import fit
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.keys import OccupantKey, TrialPod
from gangop.placement.needs import Shape
from gangop.placement.nodes import NodeState, Occupant


class Trial:
    def __init__(
        self,
        cluster: ClusterCapacity,
        evicted: Iterable[OccupantKey] = (),
        barred: Set[str] = frozenset(),
    ):
        """Takes the `evicted` pods to be gone, and leaves the `barred` nodes alone."""
        self.cluster = cluster
        self.barred = barred
        leaving: dict[str, list[OccupantKey]] = {}
        for key in evicted:
            if (home := cluster.homes.get(key)) in cluster.nodes:
                leaving.setdefault(home or "", []).append(key)
        self._states = {name: cluster.nodes[name].without(keys) for name, keys in leaving.items()}
        self._log = list(self._states)  # The changed nodes, in order, so only they are recounted.
        self._capacities: dict[Shape, tuple[dict[str, int], int]] = {}

    def state(self, name: str) -> NodeState:
        return self._states.get(name) or self.cluster.nodes[name]

    def capacity(self, shape: Shape, name: str) -> int:
        return fit.capacity(shape, self.state(name), self.cluster.catalog)

    def capacities(self, shape: Shape) -> Mapping[str, int]:
        """How many pods of the shape fit on each node that takes any, until the next change."""
        if shape not in self._capacities:
            known = dict(self.cluster.capacities(shape).by_node)
            for name in self.barred:
                known.pop(name, None)
            self._capacities[shape] = known, 0
        known, seen = self._capacities[shape]
        for name in set(self._log[seen:]) - self.barred:
            known.pop(name, None)
            if count := self.capacity(shape, name):
                known[name] = count
        self._capacities[shape] = known, len(self._log)
        return known

    def place(self, shape: Shape, nodes: Iterable[str]) -> list[tuple[str, TrialPod]]:
        occupant, receipt = Occupant(shape.requests, shape.namespace, dict(shape.labels)), []
        for name in nodes:
            if name not in self._states:
                self._states[name] = self.cluster.nodes[name].copy()
            receipt.append((name, TrialPod()))
            self._states[name].add(receipt[-1][1], occupant)
            self._log.append(name)
        return receipt

    def undo(self, receipt: Iterable[tuple[str, TrialPod]]) -> None:
        for name, key in receipt:
            self._states[name].remove(key)
            self._log.append(name)
