"""The nodes, and all that is on them or promised to them. Kept up to date one change at a time."""

import copy
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from gangop.placement import fit
from gangop.placement.catalog import Catalog
from gangop.placement.keys import OccupantKey
from gangop.placement.needs import NodeConstraints, PodRequests, Shape
from gangop.placement.nodes import Node, NodeState, Occupant, adjust
from gangop.placement.probes import Layout, Probe, Scope
from gangop.placement.selectors import PodTerm
from gangop.placement.storage import Offers, Supply, Terms

T = TypeVar("T")
MOST_SHAPES_CACHED = 2048
MOST_SHAPES_COPIED = 64
MOST_LAYOUTS_CACHED = 64


@dataclass
class Capacities:
    """A count for each node, such as how many pods of one shape it can still take."""

    by_node: dict[str, int] = field(default_factory=dict)
    version: int = -1
    stale: list[str] = field(default_factory=list)
    """Nodes that are yet to be counted, as a decision ran out of time."""


class ClusterCapacity:
    def __init__(self) -> None:
        self.nodes: dict[str, NodeState] = {}
        """The nodes that exist. `_states` also has those that only a pod or a slice names."""
        self.catalog = Catalog()
        self.homes: dict[OccupantKey, str] = {}
        """The node of each occupant."""
        self.priorities = Counter[int]()
        self.suspects = frozenset[str]()
        """The nodes that every gang takes last."""
        self.version = 0
        self._states: dict[str, NodeState] = {}
        self._changed = OrderedDict[str, int]()
        self._capacities = OrderedDict[Shape | Probe, Capacities]()
        self._domains: dict[str, dict[str | None, list[str]]] = {}
        self._repelled_keys = Counter[str]()
        self._wide_terms: dict[str | None, Counter[PodTerm]] = {}
        self._layouts: dict[Scope, Layout] = {}
        self._declaring = 0
        self.namespaces: dict[str, Mapping[str, str]] = {}
        """The labels of each namespace."""
        self._supplies: dict[str, Supply] = {}
        self._offers: dict[str, Offers] = {}

    def copy(self) -> "ClusterCapacity":
        """A copy that no later change of this one reaches, so another thread can use it."""
        other = copy.copy(self)
        recent = list(self._capacities.items())[-MOST_SHAPES_COPIED:]
        other._capacities, other._offers, other.nodes = OrderedDict(recent), {}, {}
        other.catalog = copy.copy(self.catalog)
        for each in (other, other.catalog):
            vars(each).update(_detached(vars(each)))
        other.nodes = {name: other._states[name] for name in self.nodes}
        other.catalog.checkpoint = Catalog().checkpoint
        return other

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        self.namespaces.pop(name, None)
        if labels is not None:
            self.namespaces[name] = labels
        for key in list(self._capacities):
            if isinstance(key, Probe) and any(term.namespace_selector for term in key.terms):
                del self._capacities[key]
        self.version += 1

    def set_supply(self, storage_class: str, supply: Supply | None) -> None:
        self._supplies.pop(storage_class, None)
        self._offers.pop(storage_class, None)
        if supply is not None:
            self._supplies[storage_class] = supply
        self.version += 1

    def set_attach_limits(self, name: str, limits: Mapping[str, int]) -> None:
        self.state(name).attach_limits = limits
        self.touch(name)

    def set_node(self, name: str, node: Node | None) -> None:
        state, old = self.state(name), self.nodes.pop(name, None)
        if not (old and node and old.node.labels == node.labels):
            self._domains.clear()
            self._offers.clear()
        if not (old and node and (old.node.labels, old.node.taints) == (node.labels, node.taints)):
            self._layouts.clear()
        self._declaring += bool(node and node.features) - bool(state.node.features)
        state.node = node or Node(name)
        if node:
            self.nodes[name] = state
        self.touch(name)

    def put(self, key: OccupantKey, node: str | None, occupant: Occupant | None) -> bool:
        """Moves, adds or removes an occupant. Returns whether that may have freed capacity.

        Its labels matter only to waiting pods with rules about them, which are not known here.
        """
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
        if old and occupant and home == node:
            return (old.requests, old.priority) != (occupant.requests, occupant.priority)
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
        """`keys` are the labels that the rules of the pod's own peers read."""
        if node_constraints.features and not self._declaring:  # The scheduler then asks for none.
            node_constraints = node_constraints._replace(features=frozenset())
        read = {*keys, *self._repelled_keys}
        labels = tuple(sorted((k, occupant.labels[k]) for k in read if k in occupant.labels))
        return Shape(requests, node_constraints, occupant.namespace, labels)

    def is_modelled(self, shape: Shape) -> bool:
        """Whether a node that the fit chooses is sure to suit the scheduler too."""
        if shape.node_constraints.unmodelled:
            return False
        return all(self.catalog.is_certain(need) for need in shape.requests.devices)

    def can_pin(self, shape: Shape) -> bool:
        """Whether the scheduler still accepts the pod once its node affinity names one node.

        A spread that honors node affinity then has one domain, which is fewer than `minDomains`.
        """
        return not any(s.honors_affinity and s.min_domains > 1 for s in shape.requests.spreads)

    def capacities(self, shape: Shape) -> Capacities:
        """Costs one step for each node that has changed since this shape was last asked for."""
        return self._counted(shape, lambda state: fit.capacity(shape, state, self.catalog))

    def tally(self, probe: Probe) -> Mapping[str, int]:
        """How many occupants the probe selects, on each node that has any."""
        return self._counted(probe, lambda state: probe.tally(state, self.namespaces)).by_node

    def wide_terms(self, namespace: str) -> list[PodTerm]:
        """The occupants' anti-affinity beyond their nodes that may concern this namespace."""
        return [term for key in (namespace, None) for term in self._wide_terms.get(key, ())]

    def layout(self, scope: Scope) -> Layout:
        if scope not in self._layouts:
            if len(self._layouts) >= MOST_LAYOUTS_CACHED:
                self._layouts.clear()
            by_node = {}
            for name, state in self.nodes.items():
                self.catalog.checkpoint()
                if (domain := scope.domain(state.node)) is not None:
                    by_node[name] = domain
            self._layouts[scope] = Layout(by_node, len(set(by_node.values())))
        return self._layouts[scope]

    def offers(self, storage_class: str) -> Offers:
        if storage_class not in self._offers:
            supply = self._supplies.get(storage_class, Supply())
            self._offers[storage_class] = Offers(supply, self._reach)
        return self._offers[storage_class]

    def domains(self, label: str) -> Mapping[str | None, list[str]]:
        """Node names by their value of a label."""
        if label not in self._domains:
            self.catalog.checkpoint()
            if len(self._domains) >= MOST_LAYOUTS_CACHED:
                self._domains.clear()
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
        if name not in self.nodes and not (state.occupants or state.devices or state.attach_limits):
            del self._states[name]
        if len(self._changed) > 2 * len(self._states) + 1000:  # Mostly nodes that are long gone.
            self._changed = OrderedDict.fromkeys(self._states, self.version)
            self._capacities.clear()

    def _counted(self, key: Shape | Probe, count: Callable[[NodeState], int]) -> Capacities:
        known = self._capacities.pop(key, None) or Capacities()
        self._capacities[key] = known
        if len(self._capacities) > MOST_SHAPES_CACHED:
            self._capacities.popitem(last=False)
        changed = []
        for name, version in reversed(self._changed.items()):
            if version <= known.version:
                break
            changed.append(name)
        stale = list(dict.fromkeys(known.stale + changed[::-1])) if known.stale else changed[::-1]
        known.version, known.stale, checkpoint = self.version, stale, self.catalog.checkpoint
        while stale:
            checkpoint()
            known.by_node.pop(name := stale[-1], 0)
            if (state := self.nodes.get(name)) and (found := count(state)):
                known.by_node[name] = found
            stale.pop()
        return known

    def _reach(self, terms: Terms) -> Sequence[str]:
        """The nodes that the terms select. It looks only at those that have a value asked for."""
        self.catalog.checkpoint()
        if not terms:
            return list(self.nodes)
        reached: dict[str, None] = {}
        for term in terms:
            listed = (each for each in term.labels if each.operator == "In")
            groups = ([self.domains(r.key).get(v, ()) for v in r.values] for r in listed)
            fewest = min(groups, key=lambda each: sum(map(len, each)), default=None)
            for name in self.nodes if fewest is None else (n for names in fewest for n in names):
                if term.selects(name, self.nodes[name].node.labels):
                    reached[name] = None
        return list(reached)

    def _count(self, occupant: Occupant, step: int) -> None:
        requests = occupant.requests
        adjust(self.priorities, [occupant.priority], step)
        if not (requests.repels or requests.repels_widely):
            return
        terms = requests.repels + requests.repels_widely
        adjust(self._repelled_keys, [each.key for term in terms for each in term.selector], step)
        for term in requests.repels_widely:
            named = None if term.namespace_selector else term.namespaces
            for namespace in [None] if named is None else named:
                adjust(self._wide_terms.setdefault(namespace, Counter()), [term], step)
                if not self._wide_terms[namespace]:
                    del self._wide_terms[namespace]


def repelled_keys(requests: PodRequests) -> list[str]:
    """The labels of other pods that any of the pod's rules reads."""
    return [each.key for term in requests.terms for each in term.selector]


def _detached(value: T) -> T:
    """Copies all that can change, and shares the rest."""
    copied: Any = value
    if isinstance(value, NodeState | set):
        copied = value.copy()
    elif isinstance(value, Capacities):
        copied = replace(value, by_node=dict(value.by_node), stale=list(value.stale))
    elif isinstance(value, list):
        copied = [_detached(each) if isinstance(each, _MUTABLE) else each for each in value]
    elif isinstance(value, dict):
        copied = value.copy()
        for key, each in value.items():
            if isinstance(each, _MUTABLE):
                copied[key] = _detached(each)
    return cast(T, copied)


_MUTABLE = (dict, list, set, NodeState, Capacities)
