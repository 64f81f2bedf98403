"""A scratch copy of the cluster's capacity, on which a search can place pods and undo that."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set

from gangop.placement import device_order, fit, orders, storage
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.keys import OccupantKey, TrialPod
from gangop.placement.needs import PodRequests, Shape
from gangop.placement.neighbours import Neighbours
from gangop.placement.nodes import NodeState, occupant_of
from gangop.placement.probes import Probe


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
        self._limited: dict[Shape, tuple[dict[str, int], int]] = {}
        self.neighbours = Neighbours(cluster, self._states, self._log)

    def fork(self) -> "Trial":
        """A trial that starts as this one is now."""
        other = Trial(self.cluster)
        other._states.update((name, state.copy()) for name, state in self._states.items())
        other._log.extend(self._states)
        return other

    def barring(self, names: Set[str]) -> "Trial":
        """A fork that leaves these nodes alone too."""
        other = self.fork()
        other.barred = {*self.barred, *names}
        return other

    def state(self, name: str) -> NodeState:
        return self._states.get(name) or self.cluster.nodes[name]

    def capacity(self, shape: Shape, name: str) -> int:
        """How many pods of the shape the scheduler would put on the node, if they came next."""
        rules = self.neighbours.rules(shape)
        most = rules.limit(name, self._room(shape, name)) if rules.is_drawn(name) else 0
        for skew in rules.skews:
            slack = skew.slack(name)
            most = 0 if slack < 0 else min(most, slack) if skew.own else most
        if most and shape.requests.awaits_volumes:
            binder, node = self.binder(), self.state(name).node
            return next(
                (n for n in range(most) if not binder.take(shape.requests.storage, node)), most
            )
        return most

    def capacities(self, shape: Shape) -> Mapping[str, int]:
        """The most pods of the shape that each node could take, until the next change.

        Affinity, spread and volumes that several nodes reach may allow fewer: see `holds`.
        """
        if shape not in self._capacities:
            known = dict(self.cluster.capacities(shape).by_node)
            for name in self.barred:
                known.pop(name, None)
            if shape.requests.storage:
                counts = ((n, self._with_volumes(shape, n, most)) for n, most in known.items())
                known = {name: count for name, count in counts if count}
            self._capacities[shape] = known, 0
        known, seen = self._capacities[shape]
        for name in set(self._log[seen:]) - self.barred:
            known.pop(name, None)
            if count := self._room(shape, name):
                known[name] = count
        self._capacities[shape] = known, len(self._log)
        if not (rules := self.neighbours.rules(shape)):
            return known
        if shape not in self._limited or self._limited[shape][1] != len(self._log):
            self.cluster.catalog.checkpoint()
            counts = ((name, rules.limit(name, most)) for name, most in known.items())
            self._limited[shape] = {name: count for name, count in counts if count}, len(self._log)
        return self._limited[shape][0]

    def holds(self, placed: Sequence[tuple[Shape, str]]) -> bool:
        """Whether the scheduler will bind all these pods to these nodes.

        That must hold in any order, but for pods that compete for devices, which take turns.
        """
        groups, receipt = Counter(placed), []
        if not all(name in self.cluster.nodes for _, name in groups) or not self._serves(placed):
            return False
        if len({shape for shape, _ in groups if shape.requests.devices}) > 1:
            # Devices go first fit, so the choosiest pod must be first, as it is in the search.
            order = sorted(groups, key=lambda each: (self._room(*each), repr(each[0].requests)))
            groups = Counter({each: groups[each] for each in order})
            if not self._has_device_order(groups):
                return False
        try:
            for (shape, name), count in groups.items():
                if self.neighbours.rules(shape).limit(name, self._room(shape, name)) < count:
                    return False
                receipt += self.place(shape, [name] * count)
            if not orders.is_balanced(self.neighbours, groups):
                return False
            free = orders.unhindered(self.neighbours, groups)
        finally:
            self.undo(receipt)
        return orders.completes(self, groups, free)

    def binder(self) -> storage.Binder:
        """The volumes that are left once the occupants' unbound claims have theirs."""
        binder, waiting = storage.Binder(self.cluster.offers), Probe(unbound=True)
        for name in sorted({*self.cluster.tally(waiting), *self._states}):
            self.cluster.catalog.checkpoint()
            state = self.state(name)
            for occupant in state.occupants.values():
                if occupant.requests.awaits_volumes:
                    binder.take(occupant.requests.storage, state.node)
        return binder

    def place(self, shape: Shape, nodes: Iterable[str]) -> list[tuple[str, TrialPod]]:
        occupant, receipt = occupant_of(shape), []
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

    def _room(self, shape: Shape, name: str) -> int:
        """How many pods the node could take if there were no other node."""
        self.cluster.catalog.checkpoint()
        most = fit.capacity(shape, self.state(name), self.cluster.catalog)
        return self._with_volumes(shape, name, most) if most and shape.requests.storage else most

    def _with_volumes(self, shape: Shape, name: str, most: int) -> int:
        self.cluster.catalog.checkpoint()
        needs, state = shape.requests.storage, self.state(name)
        most = storage.attachable(needs, state, most)
        return storage.supplied(needs, state.node, self.cluster.offers, most)

    def _has_device_order(self, groups: Counter[orders.Group]) -> bool:
        """The fit itself tries both orders of two kinds of pod, but only some orders of more."""
        by_node: dict[str, Counter[PodRequests]] = {}
        for (shape, name), count in groups.items():
            if shape.requests.devices:
                by_node.setdefault(name, Counter())[shape.requests] += count
        return all(
            device_order.find(pods, self.state(name), self.cluster.catalog)
            for name, pods in by_node.items()
            if len(pods) > 2
        )

    def _serves(self, placed: Sequence[tuple[Shape, str]]) -> bool:
        """Whether every claim gets a volume, whichever of two pods comes first."""
        waiting = [(shape, name) for shape, name in placed if shape.requests.awaits_volumes]
        waiting.sort(key=lambda each: (each[1], repr(each[0].requests.storage)))
        for order in (waiting, waiting[::-1]) if waiting else ():
            binder = self.binder()
            for shape, name in order:
                self.cluster.catalog.checkpoint()
                if not binder.take(shape.requests.storage, self.state(name).node):
                    return False
        return True
