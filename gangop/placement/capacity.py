"""The nodes, and all that is on them or promised to them. Kept up to date one change at a time."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gangop.placement import fit
from gangop.placement.catalog import Catalog
from gangop.placement.keys import OccupantKey
from gangop.placement.needs import NodeConstraints, PodRequests, Shape
from gangop.placement.nodes import Node, NodeState, Occupant, adjust
from gangop.placement.selectors import PodTerm

MOST_SHAPES_CACHED = 2048


@dataclass
class Capacities:
    """How many pods of one shape each node can still take."""

    by_node: dict[str, int] = field(default_factory=dict)
    version: int = -1


class ClusterCapacity:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeState] = {}
        """The nodes that exist. `_states` also has those that only a pod or a slice names."""
        self.catalog = Catalog()
        self.homes: dict[OccupantKey, str] = {}
        """The node of each occupant."""
        self.priorities = Counter[int]()
        self.version = 0
        self._states: dict[str, NodeState] = {}
        self._changed = OrderedDict[str, int]()
        self._capacities = OrderedDict[Shape, Capacities]()
        self._domains: dict[str, dict[str | None, list[str]]] = {}
        self._repelled_keys = Counter[str]()
        self._wide_terms = Counter[PodTerm]()

    def set_node(self, name: str, node: Node | None) -> None:
        state, old = self.state(name), self.nodes.pop(name, None)
        if not (old and node and old.node.labels == node.labels):
            self._domains.clear()
        state.node = node or Node(name)
        if node:
            self.nodes[name] = state
        self.touch(name)

    def put(self, key: OccupantKey, node: str | None, occupant: Occupant | None) -> bool:
        """Moves, adds or removes an occupant. Returns whether that may have freed capacity."""
        home = self.homes.get(key)
        old = self._states[home].occupants[key] if home else None
        if (home, old) == (node, occupant):
            return False
        if home and old:
            del self.homes[key]
            self._states[home].remove(key)
            self._count(old, -1)
            self.touch(home)
        if node and occupant:
            self.homes[key] = node
            self.state(node).add(key, occupant)
            self._count(occupant, 1)
            self.touch(node)
        return old is not None

    def occupant(self, key: OccupantKey) -> Occupant:
        return self._states[self.homes[key]].occupants[key]

    def shape(
        self,
        requests: PodRequests,
        node_constraints: NodeConstraints,
        occupant: Occupant,
        keys: Iterable[str] = (),
    ) -> Shape:
        """`keys` are the labels that anti-affinity among the pod's own peers reads."""
        read = {*keys, *self._repelled_keys}
        labels = tuple(sorted((k, occupant.labels[k]) for k in read if k in occupant.labels))
        return Shape(requests, node_constraints, occupant.namespace, labels)

    def is_modelled(self, shape: Shape) -> bool:
        """Whether a node that the fit chooses is sure to suit the scheduler too."""
        labels = dict(shape.labels)
        if shape.node_constraints.unmodelled or shape.requests.repels_widely:
            return False
        if any(term.selects(shape.namespace, labels) for term in self._wide_terms):
            return False
        return all(self.catalog.is_certain(need) for need in shape.requests.devices)

    def capacities(self, shape: Shape) -> Capacities:
        """Costs one step for each node that has changed since this shape was last asked for."""
        known = self._capacities.pop(shape, None) or Capacities()
        self._capacities[shape] = known
        if len(self._capacities) > MOST_SHAPES_CACHED:
            self._capacities.popitem(last=False)
        for name, version in reversed(self._changed.items()):
            if version <= known.version:
                break
            known.by_node.pop(name, 0)
            state = self.nodes.get(name)
            if state and (count := fit.capacity(shape, state, self.catalog)):
                known.by_node[name] = count
        known.version = self.version
        return known

    def domains(self, label: str) -> Mapping[str | None, list[str]]:
        """Node names by their value of a label."""
        if label not in self._domains:
            grouped = self._domains[label] = {}
            for name in sorted(self.nodes):
                grouped.setdefault(self.nodes[name].node.labels.get(label), []).append(name)
        return self._domains[label]

    def state(self, name: str) -> NodeState:
        if name not in self._states:
            self._states[name] = NodeState(Node(name))
        return self._states[name]

    def touch_all(self) -> None:
        self._capacities.clear()
        self.version += 1

    def touch(self, name: str) -> None:
        """Notes that a node has changed, so that `capacities` counts it again."""
        self.version += 1
        self._changed[name] = self.version
        self._changed.move_to_end(name)
        state = self._states[name]
        if name not in self.nodes and not state.occupants and not state.devices:
            del self._states[name]
        if len(self._changed) > 2 * len(self._states) + 1000:  # Mostly nodes that are long gone.
            self._changed = OrderedDict.fromkeys(self._states, self.version)
            self._capacities.clear()

    def _count(self, occupant: Occupant, step: int) -> None:
        requests = occupant.requests
        adjust(self.priorities, [occupant.priority], step)
        if requests.repels or requests.repels_widely:
            adjust(self._wide_terms, requests.repels_widely, step)
            adjust(self._repelled_keys, repelled_keys(requests), step)


def repelled_keys(requests: PodRequests) -> list[str]:
    return [each.key for term in requests.repels + requests.repels_widely for each in term.selector]
