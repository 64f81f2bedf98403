"""The nodes, and all that is on them or promised to them. Kept up to date one change at a time."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from gangop.placement import fit
from gangop.placement.devices import Device, DeviceClass, DeviceId
from gangop.placement.keys import OccupantKey
from gangop.placement.needs import NodeConstraints, PodRequests, Shape
from gangop.placement.nodes import Catalog, Node, NodeState, Occupant, adjust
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
        self._provisional: dict[str, frozenset[str]] = {}
        self._pools: dict[tuple[str, str], set[str]] = {}
        self._slices: dict[str, dict[str, tuple[Device, ...]]] = {}

    def set_node(self, name: str, node: Node | None) -> None:
        state, old = self._state(name), self.nodes.pop(name, None)
        if not (old and node and old.node.labels == node.labels):
            self._domains.clear()
        state.node = node or Node(name)
        if node:
            self.nodes[name] = state
        self._touch(name)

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
            self._touch(home)
        if node and occupant:
            self.homes[key] = node
            self._state(node).add(key, occupant)
            self._count(occupant, 1)
            self._touch(node)
        return old is not None

    def occupant(self, key: OccupantKey) -> Occupant:
        return self._states[self.homes[key]].occupants[key]

    def set_slice(self, node: str, name: str, devices: tuple[Device, ...]) -> None:
        """Replaces a ResourceSlice's devices. `node` is empty if several nodes can reach them."""
        slices = self._slices.setdefault(node, {})
        before = {device.id[:2] for device in slices.get(name, ())}
        slices[name] = devices
        if not devices:
            del slices[name]
        for device in devices:
            self._pools.setdefault(device.id[:2], set()).add(node)
        # While a driver republishes a pool, a device can be in two slices.
        merged = tuple({d.id: d for each in slices.values() for d in each}.values())
        for pool in before - {device.id[:2] for each in slices.values() for device in each}:
            self._pools[pool].discard(node)
            if not self._pools[pool]:
                del self._pools[pool]
        if not slices:
            del self._slices[node]
        self.catalog.forget_matches(node)
        if node:
            self._state(node).devices = merged
            self._touch(node)
        else:
            self.catalog.pooled = merged
            self._touch_all()

    def set_class(self, name: str, device_class: DeviceClass | None) -> None:
        self.catalog.set_class(name, device_class)
        self._touch_all()

    def set_claim(
        self,
        uid: str,
        devices: Iterable[DeviceId],
        users: frozenset[str],
        provisional: bool = False,
    ) -> None:
        """A provisional claim has placeholders, which will be swapped for the real devices."""
        before = self._provisional.pop(uid, frozenset[str]())
        if provisional:
            self._provisional[uid] = users
        if provisional or before:
            self.catalog.provisional = frozenset[str]().union(*self._provisional.values())
        changed, pods = self.catalog.set_claim(uid, () if provisional else tuple(devices), users)
        pods |= before
        if any("" in self._pools.get(device[:2], ()) for device in changed):
            self._touch_all()
        nodes = {node for device in changed for node in self._pools.get(device[:2], ())}
        for node in nodes | {self.homes[pod] for pod in pods if pod in self.homes}:
            if node in self._states:
                self._touch(node)

    def device(self, identity: DeviceId) -> Device | None:
        slices = (self._slices.get(node, {}) for node in list(self._pools.get(identity[:2], ())))
        found = (device for each in slices for devices in list(each.values()) for device in devices)
        return next((device for device in found if device.id == identity), None)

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

    def _state(self, name: str) -> NodeState:
        if name not in self._states:
            self._states[name] = NodeState(Node(name))
        return self._states[name]

    def _touch_all(self) -> None:
        self._capacities.clear()
        self.version += 1

    def _touch(self, name: str) -> None:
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
