"""One node with its occupants."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, TypeVar

from gangop.placement.devices import Device
from gangop.placement.keys import OccupantKey
from gangop.placement.needs import PodRequests, Shape
from gangop.placement.selectors import Taint

K = TypeVar("K")
CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
# The keys of the taints with which a drain begins. Autoscalers set their own, and no cordon.
DRAINS = (CORDON.key, "karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler")
# Each node has its name under this key, which no real label can have.
OWN_NAME = ":name"
_EMPTY: Mapping[str, str] = MappingProxyType({})


def adjust(counter: Counter[K], keys: Iterable[K], step: int) -> None:
    for key in keys:
        counter[key] += step
        if not counter[key]:
            del counter[key]


class Node(NamedTuple):
    name: str
    labels: Mapping[str, str] = _EMPTY
    allocatable: Mapping[str, int] = MappingProxyType({})
    taints: tuple[Taint, ...] = ()
    """With CORDON among them if it is unschedulable."""
    features: frozenset[str] = frozenset()

    @property
    def is_draining(self) -> bool:
        return any(taint.key in DRAINS for taint in self.taints)


class Occupant(NamedTuple):
    requests: PodRequests
    namespace: str = ""
    labels: Mapping[str, str] = _EMPTY
    priority: int = 0
    leaving: bool = False
    """Whether it is terminating."""
    resizing: bool = False
    """Whether its requests come from its status, and not just from its spec."""


def occupant_of(shape: Shape) -> Occupant:
    return Occupant(shape.requests, shape.namespace, dict(shape.labels))


@dataclass(slots=True)
class NodeState:
    node: Node
    devices: tuple[Device, ...] = ()
    occupants: dict[OccupantKey, Occupant] = field(default_factory=dict)
    used: dict[str, int] = field(default_factory=dict)
    particular: int = 0
    """How many occupants have a host port or anti-affinity."""
    evicted: frozenset[OccupantKey] = frozenset()
    """In a trial, the pods that are taken to be gone, along with their devices."""
    repelling: int = 0
    """How many occupants have anti-affinity that reaches beyond the node."""
    attach_limits: Mapping[str, int] = field(default_factory=dict)
    """How many volumes each CSI driver can attach."""

    def add(self, key: OccupantKey, occupant: Occupant) -> None:
        self.occupants[key] = occupant
        self._account(occupant.requests, 1)

    def remove(self, key: OccupantKey) -> None:
        self._account(self.occupants.pop(key).requests, -1)

    def copy(self) -> "NodeState":
        own = self.node, self.devices, dict(self.occupants), dict(self.used), self.particular
        return NodeState(*own, self.evicted, self.repelling, self.attach_limits)

    def without(self, keys: Iterable[OccupantKey]) -> "NodeState":
        state, gone = self.copy(), frozenset(keys)
        state.evicted |= gone
        for key in gone:
            state.remove(key)
        return state

    def _account(self, requests: PodRequests, sign: int) -> None:
        for name, amount in requests.resources:
            self.used[name] = self.used.get(name, 0) + sign * amount
        self.particular += sign * bool(requests.ports or requests.repels)
        self.repelling += sign * bool(requests.repels_widely)
